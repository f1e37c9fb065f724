"""How a call arranges a tensor and its parts. Dynamo traces this."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

Packed = bool | Literal["ggml"]
Directions = Literal["rows", "columns", "transposed", "rows+columns", "rows+transposed"]


class Form(NamedTuple):
    packed: Packed | None = True
    """None leaves it to the framework."""
    scale_layout: str = "row-major"
    directions: str = "rows"
    grouping: str = "none"
    """Or "stack", or "ends"."""
    axis: int = -1

    def packing(self, packed: Packed) -> "Form":
        return Form(packed, self.scale_layout, self.directions, self.grouping, self.axis)

    def only(self, direction: str) -> "Form":
        return Form(self.packed, self.scale_layout, direction, self.grouping, self.axis)

    def ungrouped(self) -> "Form":
        return Form(self.packed, self.scale_layout, self.directions, "none", self.axis)

    def along_last(self) -> "Form":
        return Form(self.packed, self.scale_layout, self.directions, self.grouping, -1)

    def direction(self, columns: bool) -> str:
        """The output to dequantize: the first, or with `columns` the column output."""
        directions = self.directions.split("+")
        if columns and directions == ["rows"]:
            raise ValueError('there is no column output: quantize with `outputs="rows+transposed"`')
        return directions[-1 if columns else 0]

    def order(self, dimensions: int) -> list[int]:
        """A tensor's dimensions as the kernel sees them, with `axis` last."""
        if self.axis == -1:
            return list(range(dimensions))
        if not -dimensions <= self.axis < dimensions:
            raise ValueError(f"a tensor of {dimensions} dimensions has no axis {self.axis}")
        axis = self.axis % dimensions
        if self.grouping == "stack" and axis < dimensions - 2:
            raise ValueError(f"in a stack, `axis` is one of the last two, not {self.axis}")
        return [*range(axis), *range(axis + 1, dimensions), axis]

    def moved_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple([shape[own] for own in self.order(len(shape))])

    def split(self, shape: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, int]]:
        """The dimensions that count a stack's matrices, and the rows and columns of each."""
        moved = self.moved_shape(shape)
        stack = moved[:-2] if self.grouping == "stack" else ()
        return stack, as_matrix(moved[len(stack) :])

    def written_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape in which a kernel writes the values of a tensor."""
        if self.directions != "transposed":
            return self.moved_shape(shape)
        stack, (rows, columns) = self.split(shape)
        return (*stack, columns, rows)

    def moved(self, array: Any) -> Any:
        return array if self.axis == -1 else _permuted(array, self.order(array.ndim))

    def restored(self, values: Any, shape: Sequence[int]) -> Any:
        """A view in the tensor's own shape, of values in their `written_shape`."""
        if self.directions == "transposed":
            values = values.swapaxes(-1, -2).reshape(self.moved_shape(shape))
        if self.axis == -1:
            return values
        order = self.order(len(shape))
        return _permuted(values, [order.index(own) for own in range(len(shape))])


def form_of(
    packed: Packed | None, scale_layout: str, outputs: str, stack: bool, group_ends: object, axis: int
) -> Form:
    if stack is not True and stack is not False:
        raise TypeError(f"`stack` is True or False, not {stack!r}: the leading dimensions count the matrices")
    if not isinstance(outputs, str):
        raise TypeError(f'`outputs` is text such as "rows+transposed", not {outputs!r}')
    if stack and group_ends is not None:
        raise ValueError("`stack` and `group_ends` do not go together")
    grouping = "stack" if stack else "none" if group_ends is None else "ends"
    return Form(packed, scale_layout, outputs.lower(), grouping, operator.index(axis))


def as_matrix(shape: Sequence[int]) -> tuple[int, int]:
    rows = 1
    for size in shape[:-1]:
        rows *= size
    return rows, shape[-1] if shape else 1


def _permuted(array: Any, order: list[int]) -> Any:
    return array.permute(order) if hasattr(array, "permute") else array.transpose(order)

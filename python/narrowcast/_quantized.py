"""A quantized tensor."""

import copy
import math
from typing import Any, Self

from . import _eager, _saving, _stored
from ._detect import framework_of
from ._dispatch import needs_operator
from ._parts import COLUMN_PARTS, PARTS, PYTREE_TYPES, ArrayT, QuantizedParts
from ._recipe import Recipe

_PICKLE_VERSION = 2
# What the first release's pickles lack.
_LATER_ATTRIBUTES = dict.fromkeys((*COLUMN_PARTS, "group_ends")) | {
    "directions": "rows",
    "stack": False,
    "axis": -1,
}


class Quantized(QuantizedParts[ArrayT]):
    """The parts of a quantized tensor, and what it takes to read them. A part that the recipe lacks is None.

    `quantize` makes one. To make one from stored parts, give the recipe and the original tensor's shape and type.
    A part or a field may then also hold unsigned integers of its entries' width. Nothing is checked before it is
    used.

    Attributes:
        codes: One for each element, in the tensor's shape. If packed, the last dimension counts bytes.
        scales: One for each tile, in a matrix of the tiles; flat in any other scale layout.
        zero_points: One for each tile, in a matrix of the tiles.
        global_scale: One value, of shape ().
        residuals: A second code for each element.
        column_codes: With `column_scales` and the like, the parts of a column output. Transposed codes are a matrix.
        fields: An array for each `store` of the recipe, by name. It is shaped like `codes`, as a matrix of its
            tiles, or ().
        outputs: An array for each `output` of the recipe, by name.
        packed: Whether codes of fewer than 8 bits share bytes. None means that they do, unless they are of a
            type that takes a byte each. "ggml" means that `codes` holds all parts, in the blocks of a GGUF file.
        directions: The `outputs` that it was quantized with. Without "rows", `codes` is None.
        stack: Whether it is a stack of matrices. Each array then starts with the stack's dimensions.
        group_ends: The row after each group's last, in int32. Each array then holds one group after another.
        axis: The dimension that tiles lie along. In the arrays it comes last.
    """

    # Indices select tiles, so counting through them would not do.
    __iter__ = None

    def dequantize(
        self,
        dtype: Any = None,
        *,
        backend: str = "auto",
        threads: int | None = None,
        out: ArrayT | None = None,
        rotated: bool = False,
        columns: bool = False,
    ) -> ArrayT:
        """The values that the parts stand for, in the original shape.

        `dtype` is the framework's float32, bfloat16 or float16: by default that of `out`, or else the original's.
        A recipe's rotation is undone, unless `rotated` is set. `columns` reads the column output, where there is
        also a row output.
        """
        result: ArrayT
        if needs_operator(self._any_codes(), (*self._stored().values(), self.group_ends)):
            from .torch import _dequantize

            result = _dequantize(self, dtype, backend, threads, out, rotated, columns)
        else:
            result = _eager.dequantize(self, dtype, backend, threads, out, rotated, columns)
        return result

    @property
    def nbytes(self) -> int:
        """The size of all its arrays."""
        arrays: list[Any] = [*self._stored().values(), *self.outputs.values(), self.group_ends]
        return sum(math.prod(own.shape) * own.dtype.itemsize for own in arrays if hasattr(own, "shape"))

    def to(self, device: Any, *, non_blocking: bool = False) -> Self:
        """The same on another device of its framework. Arrays that are there already are shared."""
        framework = framework_of(self._any_codes(), "codes")

        def move(array: Any) -> Any:
            return framework.to(array, device, non_blocking) if hasattr(array, "shape") else array

        moved = copy.copy(self)
        for name in (*PARTS, "group_ends"):
            setattr(moved, name, move(getattr(self, name)))
        moved.fields = {name: move(array) for name, array in self.fields.items()}
        moved.outputs = {name: move(array) for name, array in self.outputs.items()}
        return moved

    def __getitem__(self, key: Any) -> Self:
        """A slice of the original tensor, such as `q[:128]`, `q[..., 64:]`, or `q[3]` of a stack.

        It must take whole tiles and runs of a rotation, or it raises `IndexError`. A side that is `*` may be cut
        anywhere. The result dequantizes to that slice of the values, and shares what memory it can.
        """
        from . import _slices

        return _slices.select(self, key)

    def groups(self) -> list[Self]:
        """Each group, or each matrix of a stack, as a matrix of its own with `axis` last. They share its memory."""
        return _stored.groups_of(self)

    def __getstate__(self) -> dict[str, Any]:
        # A recipe file may have changed or be missing by the time that the parts are read.
        state = vars(self) | {"_recipe": self.recipe, "_version": _PICKLE_VERSION}
        return _saving.with_plain_types(_saving.with_flat_fields(state))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_LATER_ATTRIBUTES | _saving.with_nested_fields(_saving.with_own_types(state)))
        if vars(self).pop("_version", 1) == 1 and self.scale_layout != "row-major":
            from . import _scale_layouts

            _scale_layouts.upgrade(self)

    def __repr__(self) -> str:
        parts: dict[str, Any] = self._stored()
        listed = (
            f"{name}: {part.dtype}{list(part.shape)}" for name, part in parts.items() if part is not None
        )
        return f"<Quantized {self.recipe.name} of {self.dtype}{list(self.shape)}; {', '.join(listed)}>"


# Pickles name the class by this, so that private modules can move.
Quantized.__module__ = "narrowcast"
_saving.allow_in_torch_load(Quantized, Recipe)
PYTREE_TYPES.append(Quantized)

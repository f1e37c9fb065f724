"""The data of a quantized tensor, for the modules that `Quantized` calls and that therefore cannot import it."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from ._form import Form, Packed, form_of
from ._recipe import Recipe, RecipeLike, as_recipe

ArrayT = TypeVar("ArrayT")

ROW_PARTS = ("codes", "scales", "zero_points", "global_scale", "residuals")
COLUMN_PARTS = tuple(f"column_{name}" for name in ROW_PARTS)
PARTS = ROW_PARTS + COLUMN_PARTS


class QuantizedParts(Generic[ArrayT]):
    """The attributes of a `Quantized`, which documents them.

    Calls that make one take its class as `result_type`.
    """

    codes: ArrayT

    def __init__(
        self,
        recipe: RecipeLike,
        shape: Sequence[int],
        dtype: Any,
        *,
        codes: ArrayT | None = None,
        scales: ArrayT | None = None,
        zero_points: ArrayT | None = None,
        global_scale: ArrayT | None = None,
        residuals: ArrayT | None = None,
        column_codes: ArrayT | None = None,
        column_scales: ArrayT | None = None,
        column_zero_points: ArrayT | None = None,
        column_global_scale: ArrayT | None = None,
        column_residuals: ArrayT | None = None,
        fields: Mapping[str, ArrayT] | None = None,
        outputs: Mapping[str, ArrayT] | None = None,
        packed: Packed | None = None,
        scale_layout: str = "row-major",
        directions: str = "rows",
        stack: bool = False,
        group_ends: ArrayT | None = None,
        axis: int = -1,
    ) -> None:
        # Only assignments, so that torch.compile can trace them.
        self._recipe = recipe
        self.shape = tuple(shape)
        self.dtype = dtype
        self.codes = codes  # type: ignore[assignment]
        self.scales = scales
        self.zero_points = zero_points
        self.global_scale = global_scale
        self.residuals = residuals
        self.column_codes = column_codes
        self.column_scales = column_scales
        self.column_zero_points = column_zero_points
        self.column_global_scale = column_global_scale
        self.column_residuals = column_residuals
        self.fields = {} if fields is None else dict(fields)
        self.outputs = {} if outputs is None else dict(outputs)
        self.packed = packed
        self.scale_layout = scale_layout
        self.directions = directions
        self.stack = stack
        self.group_ends = group_ends
        self.axis = axis

    @property
    def recipe(self) -> Recipe:
        """The recipe that made it."""
        return as_recipe(self._recipe)

    def _form(self) -> Form:
        return form_of(
            self.packed, self.scale_layout, self.directions, self.stack, self.group_ends, self.axis
        )

    def _any_codes(self) -> Any:
        return self.column_codes if self.codes is None else self.codes

    def _stored(self) -> dict[str, ArrayT]:
        """The parts that it has, and its fields."""
        parts = {name: getattr(self, name) for name in PARTS if getattr(self, name) is not None}
        return {**parts, **self.fields} if self.fields else parts


PartsT = TypeVar("PartsT", bound=QuantizedParts[Any])


def assemble(
    result_type: type[PartsT],
    recipe: RecipeLike,
    shape: Sequence[int],
    dtype: Any,
    form: Form,
    stored: Mapping[str, Any],
    outputs: Mapping[str, Any] | None = None,
    group_ends: Any = None,
) -> PartsT:
    """`stored` has parts and fields. No field has a part's name."""
    return result_type(
        recipe,
        shape,
        dtype,
        **{name: array for name, array in stored.items() if name in PARTS},
        fields={name: array for name, array in stored.items() if name not in PARTS},
        outputs=outputs,
        packed=form.packed,
        scale_layout=form.scale_layout,
        directions=form.directions,
        stack=form.grouping == "stack",
        group_ends=group_ends,
        axis=form.axis,
    )


PYTREE_TYPES: list[type[QuantizedParts[Any]]] = []
"""The classes to register with JAX when its first array arrives."""

"""The data of a quantized tensor, for the modules that `Quantized` calls and that therefore cannot import it."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from ._arrays import Packed
from ._recipe import Recipe, RecipeLike, as_recipe

ArrayT = TypeVar("ArrayT")

PARTS = ("codes", "scales", "zero_points", "global_scale", "residuals")


class QuantizedParts(Generic[ArrayT]):
    """The attributes of a `Quantized`, which documents them.

    Calls that make one take its class as `result_type`.
    """

    def __init__(
        self,
        recipe: RecipeLike,
        shape: Sequence[int],
        dtype: Any,
        *,
        codes: ArrayT,
        scales: ArrayT | None = None,
        zero_points: ArrayT | None = None,
        global_scale: ArrayT | None = None,
        residuals: ArrayT | None = None,
        fields: Mapping[str, ArrayT] | None = None,
        outputs: Mapping[str, ArrayT] | None = None,
        packed: Packed | None = None,
        scale_layout: str = "row-major",
    ) -> None:
        # Only assignments, so that torch.compile can trace them.
        self._recipe = recipe
        self.shape = tuple(shape)
        self.dtype = dtype
        self.codes = codes
        self.scales = scales
        self.zero_points = zero_points
        self.global_scale = global_scale
        self.residuals = residuals
        self.fields = {} if fields is None else dict(fields)
        self.outputs = {} if outputs is None else dict(outputs)
        self.packed = packed
        self.scale_layout = scale_layout

    @property
    def recipe(self) -> Recipe:
        """The recipe that made it."""
        return as_recipe(self._recipe)


def as_keywords(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Sorts parts and fields into the constructor's keywords. No field has a part's name."""
    parts = {name: array for name, array in stored.items() if name in PARTS}
    return {**parts, "fields": {name: array for name, array in stored.items() if name not in PARTS}}


PartsT = TypeVar("PartsT", bound=QuantizedParts[Any])

PYTREE_TYPES: list[type[QuantizedParts[Any]]] = []
"""The classes to register with JAX when its first array arrives."""

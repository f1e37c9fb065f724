"""A quantized tensor."""

from typing import Any

from . import _eager, _native, _saving
from ._detect import framework_of
from ._dispatch import needs_operator
from ._parts import PARTS, PYTREE_TYPES, ArrayT, QuantizedParts
from ._recipe import Recipe

_PICKLE_VERSION = 2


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
        fields: An array for each `store` of the recipe, by name. It is shaped like `codes`, as a matrix of its
            tiles, or ().
        outputs: An array for each `output` of the recipe, by name.
        packed: Whether codes of fewer than 8 bits share bytes. None means that they do, unless they are of a
            type that takes a byte each. "ggml" means that `codes` holds all parts, in the blocks of a GGUF file.
    """

    def dequantize(
        self,
        dtype: Any = None,
        *,
        backend: str = "auto",
        threads: int | None = None,
        out: ArrayT | None = None,
        rotated: bool = False,
    ) -> ArrayT:
        """The values that the parts stand for, in the original shape.

        `dtype` is the framework's float32, bfloat16 or float16: by default that of `out`, or else the original's.
        A recipe's rotation is undone, unless `rotated` is set.
        """
        result: ArrayT
        others = (self.scales, self.zero_points, self.global_scale, self.residuals)
        if needs_operator(self.codes, (*others, *self.fields.values()) if self.fields else others):
            from .torch import _dequantize

            result = _dequantize(self, dtype, backend, threads, out, rotated)
        else:
            result = _eager.dequantize(self, dtype, backend, threads, out, rotated)
        return result

    def __getstate__(self) -> dict[str, Any]:
        # A recipe file may have changed or be missing by the time that the parts are read.
        state = vars(self) | {"_recipe": self.recipe, "_version": _PICKLE_VERSION}
        return _saving.with_plain_types(_saving.with_flat_fields(state))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_saving.with_nested_fields(_saving.with_own_types(state)))
        if vars(self).pop("_version", 1) == 1:
            self._move_scales_of_version_1()

    def _move_scales_of_version_1(self) -> None:
        """The first release laid out one scale for each tile, where matrix kernels read one for each row."""
        if self.scales is None or self.scale_layout == "row-major":
            return
        framework = framework_of(self.scales, "scales")
        wide = framework.wide(self.dtype)
        positions = _native.scale_positions_in_version_1(
            self.recipe._native, wide, self.shape, self.scale_layout
        )
        if positions:
            self.scales = framework.take(self.scales, positions)

    def __repr__(self) -> str:
        parts: dict[str, Any] = {name: getattr(self, name) for name in PARTS} | self.fields
        listed = (
            f"{name}: {part.dtype}{list(part.shape)}" for name, part in parts.items() if part is not None
        )
        return f"<Quantized {self.recipe.name} of {self.dtype}{list(self.shape)}; {', '.join(listed)}>"


# Pickles name the class by this, so that private modules can move.
Quantized.__module__ = "narrowcast"
_saving.allow_in_torch_load(Quantized, Recipe)
PYTREE_TYPES.append(Quantized)

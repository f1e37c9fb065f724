"""The arrays of a recipe, and how their shapes follow from a tensor's."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from . import _native
from ._recipe import Recipe

# What ml_dtypes, JAX and PyTorch call the formats, where they have them.
TYPE_NAMES = {
    "f32": "float32",
    "bf16": "bfloat16",
    "f16": "float16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e3m4": "float8_e3m4",
    "e8m0": "float8_e8m0fnu",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
    "e2m1": "float4_e2m1fn",
    **{name: name for name in ("int8", "uint8", "int4", "uint4", "int2", "uint2")},
}
WIDE_FORMATS = ("f32", "bf16", "f16")

Packed = bool | Literal["ggml"]


class ArrayRule(NamedTuple):
    """One part, field, input or output of a recipe."""

    name: str
    role: Literal["part", "field", "input", "output"]
    per: Literal["element", "column", "tile", "tensor", "block"]
    """A block is one of ggml's, and an array of them is one of bytes."""
    format: str
    bits: int
    """From one entry to the next: fewer than 8 if entries share bytes."""
    tile: tuple[int | None, int | None]
    """The tile or outer tile that shares an entry. A side is None for a whole axis."""
    padding: tuple[int, int] | None
    """For scales in a layout of their own, what the grid's sides are padded to multiples of."""

    def shape(self, tensor: Sequence[int]) -> tuple[int, ...]:
        """The array's shape for a tensor of this shape, whose sizes may be PyTorch's symbols."""
        *leading, columns = tensor or (1,)
        if self.per == "tensor" or (self.per == "element" and not tensor):
            return ()
        if self.per == "column":
            return (columns,)
        if self.per == "block":
            elements = self.tile[1] or 1
            if columns % elements:
                raise ValueError(f"rows of {columns} elements are not whole blocks of {elements}")
            return (*leading, columns // elements * (self.bits // 8))
        if self.per == "element":
            return (*leading, _count(columns * self.bits, 8) if self.bits < 8 else columns)
        rows = 1
        for size in leading:
            rows *= size
        down, across = _count(rows, self.tile[0]), _count(columns, self.tile[1])
        if self.padding is None:
            return (down, across)
        height, width = self.padding
        return (_count(down, height) * height * _count(across, width) * width,)


def _count(length: int, side: int | None) -> int:
    return min(length, 1) if side is None else (length + side - 1) // side


def describe(recipe: Recipe, wide: str, packed: Packed, scale_layout: str) -> tuple[ArrayRule, ...]:
    """The parts, the fields, and then the recipe's inputs and outputs. It compiles nothing."""
    return rules_of(recipe._native, wide, packed, scale_layout)


@functools.lru_cache(maxsize=256)
def rules_of(recipe: _native.Recipe, wide: str, packed: Packed, scale_layout: str) -> tuple[ArrayRule, ...]:
    return tuple(ArrayRule(**rule) for rule in _native.describe(recipe, wide, packed, scale_layout))

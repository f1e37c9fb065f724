"""The arrays of a recipe, and how their shapes follow from a tensor's."""

import functools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from . import _native
from ._form import Form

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
    """The elements that share an entry, along the array's own axes. A side is None for a whole axis."""
    is_transposed: bool
    padding: tuple[int, int] | None
    """For scales in a layout of their own, what the grid's sides are padded to multiples of."""
    ratio: tuple[int, int] | None
    """A group of `m` rows takes `ceil(m * ratio[0] / ratio[1])` times the room of one row. None stands for once."""

    @property
    def follows_rows(self) -> bool:
        """Whether the array has the tensor's leading dimensions."""
        return self.per in ("element", "block") and not self.is_transposed

    def shape(self, tensor: Sequence[int], form: Form, groups: int = 1) -> tuple[int, ...]:
        """The array's shape for a tensor of this shape, whose sizes may be PyTorch's symbols."""
        moved = form.moved_shape(tensor)
        stack, (rows, columns) = form.split(tensor)
        if self.per == "column":
            return (columns,)
        if self.follows_rows:
            return (*moved[:-1], self.grid(rows, columns)[1]) if moved else ()
        if form.grouping == "none":
            return self._of_matrix(rows, columns)
        if form.grouping == "stack":
            return (*stack, *self._of_matrix(1 if self.ratio is None else rows, columns))
        one_row = self._of_matrix(1, columns)
        if self.ratio is not None:
            groups = (rows * self.ratio[0] + groups * (self.ratio[1] - 1)) // self.ratio[1]
        if len(one_row) == 2:
            return (groups * one_row[0] * one_row[1],) if self.is_transposed else (groups, one_row[1])
        return (groups * one_row[0],) if one_row else (groups,)

    def grid(self, rows: int, columns: int) -> tuple[int, int]:
        """The array's rows and columns for one matrix, without a layout's padding."""
        if self.is_transposed:
            rows, columns = columns, rows
        if self.per == "block" and columns % (self.tile[1] or 1):
            raise ValueError(f"rows of {columns} elements are not whole blocks of {self.tile[1]}")
        down, across = _count(rows, self.tile[0]), _count(columns, self.tile[1])
        return down, _count(across * self.bits, 8) if self.bits < 8 or self.per == "block" else across

    def group_entries(self, rows: int, columns: int) -> int:
        """The entries from the start of a group with so many rows to the start of the next."""
        steps = 1 if self.ratio is None else _count(rows * self.ratio[0], self.ratio[1])
        return steps * math.prod(self._of_matrix(1, columns))

    def cells(self) -> list[tuple[int | None, int]]:
        """Along each of its axes, the fewest elements that have entries to themselves, and how many entries."""
        height, width = self.tile
        if self.per == "block":
            return [(height, 1), (width, self.bits // 8)]
        sharers = 8 // math.gcd(self.bits, 8)
        return [(height, 1), (sharers, sharers * self.bits // 8) if self.bits < 8 else (width, 1)]

    def _of_matrix(self, rows: int, columns: int) -> tuple[int, ...]:
        if self.per == "tensor":
            return ()
        down, across = self.grid(rows, columns)
        if self.padding is None:
            return down, across
        height, width = self.padding
        return (_count(down, height) * height * _count(across, width) * width,)


def _count(length: int, side: int | None) -> int:
    if side is not None:
        return (length + side - 1) // side
    # `min` would ask for the value of one of PyTorch's symbols.
    is_plain = isinstance(length, int) or not hasattr(length, "__sym_min__")
    return min(length, 1) if is_plain else length.__sym_min__(1)  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=256)
def rules_of(recipe: _native.Recipe, wide: str, form: Form) -> tuple[ArrayRule, ...]:
    """The parts, the fields, and then the recipe's inputs and outputs. It compiles nothing."""
    return tuple(ArrayRule(**rule) for rule in _native.describe(recipe, wide, form))


def grain(recipe: _native.Recipe, wide: str, form: Form) -> list[int]:
    """The fewest rows and columns that are whole tiles, runs of a rotation and bytes of codes in every output.

    A tile's side that is `*` counts as 1.
    """
    sides = [1, 1]
    for direction in form.directions.split("+"):
        along = int(direction == "rows")
        height, width = recipe.grain()
        run = (recipe.rotations()[1 - along] or (1,))[0]
        sides[along] = math.lcm(sides[along], width, run)
        sides[1 - along] = math.lcm(sides[1 - along], height)
    for rule in rules_of(recipe, wide, form):
        if rule.bits < 8 or rule.per == "block":
            along = int(not rule.is_transposed)
            sides[along] = math.lcm(sides[along], rule.cells()[1][0] or 1)
    return sides

"""Moves scales that lie in a matrix kernel's order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native
from ._arrays import ArrayRule, rules_of
from ._detect import framework_of
from ._form import Form
from ._parts import QuantizedParts
from ._recipe import Recipe


def positions(
    recipe: Recipe, wide: str, form: Form, rule: ArrayRule, matrix: Sequence[int], in_version_1: bool = False
) -> Any:
    """For each entry of the grid of scales, where the layout has it."""
    found = _native.scale_positions(recipe._native, wide, form, rule.name, matrix, in_version_1)
    return np.frombuffer(found, np.int64).reshape(rule.grid(*matrix))


def sources(recipe: Recipe, wide: str, form: Form, rule: ArrayRule, matrix: Sequence[int], grid: Any) -> Any:
    """Puts a grid of positions in another array into the layout's order. Its padding gets -1."""
    laid_out = np.full(rule.shape(matrix, Form()), -1)
    laid_out[positions(recipe, wide, form, rule, matrix)] = grid
    return laid_out


def upgrade(quantized: QuantizedParts[Any]) -> None:
    """The first release laid out one scale for each tile, where matrix kernels read one for each row."""
    framework = framework_of(quantized._any_codes(), "codes")
    recipe, wide, form = quantized.recipe, framework.wide(quantized.dtype), quantized._form().packing(True)
    stack, matrix = form.split(quantized.shape)
    for rule in rules_of(recipe._native, wide, form):
        if rule.padding is not None:
            old = positions(recipe, wide, form, rule, matrix, in_version_1=True)
            scales = framework.reshape(getattr(quantized, rule.name), (*stack, -1))
            setattr(
                quantized, rule.name, framework.take(scales, sources(recipe, wide, form, rule, matrix, old))
            )

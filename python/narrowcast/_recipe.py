"""Recipes, and the ways to name one."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Literal, TypeAlias

from . import _native, _triton

OPERATIONS = ("quantize", "dequantize", "fake_quantize")


class RecipeWarning(UserWarning):
    """A recipe is legal but probably not meant. The message underlines the place."""


class Recipe:
    """A checked description of a quantizer.

    `spec` is a preset's name, recipe text or the path of a recipe file. Keywords set the recipe's parameters.
    `str` gives canonical text, and recipes are equal when that text is.
    """

    __slots__ = ("_is_stochastic", "_native", "_text")
    _native: _native.Recipe
    _text: str
    _is_stochastic: bool

    def __init__(self, spec: RecipeLike, /, **params: float | bool) -> None:
        if isinstance(spec, Recipe):
            recipe = spec._native
        elif isinstance(spec, str):
            recipe = _native.Recipe.load(spec)
        elif isinstance(spec, os.PathLike):
            recipe = _native.Recipe.from_file(spec)
        else:
            kind = type(spec).__name__
            raise TypeError(f"a recipe is a preset's name, recipe text, a path or a Recipe, not {kind}")
        for name, value in params.items():
            if not hasattr(value, "__float__"):
                raise TypeError(f"the parameter `{name}` is a number or a bool, not {type(value).__name__}")
            recipe = _native.in_default_float_mode(recipe.with_param, name, value)
        self._native = recipe
        self._text = recipe.text()
        self._is_stochastic = recipe.is_stochastic()
        for message in recipe.warnings():
            warnings.warn(message, RecipeWarning, stacklevel=_callers_level())

    @property
    def name(self) -> str:
        """The name after `recipe`."""
        return self._native.name()

    def _rotates(self, direction: str) -> bool:
        return self._native.rotations()[direction != "rows"] is not None

    def source(
        self,
        language: Literal["c", "triton"],
        *,
        name: str | None = None,
        operations: Sequence[str] = OPERATIONS,
        input: str = "f32",
        output: str | None = None,
        packed: bool = True,
        chip: str | None = None,
    ) -> str:
        """The recipe as functions for your own kernel: a header for C, CUDA and HIP, or a Triton module.

        Args:
            name: What the names of C's functions start with; the recipe's name by default.
            operations: Some of "quantize", "dequantize" and "fake_quantize".
            input: The type that is quantized: "f32", "bf16" or "f16".
            output: The type that dequantizing rounds to; `input` by default.
            packed: Whether codes of fewer than 8 bits share bytes.
            chip: A GPU such as "sm_90", whose conversions C then uses.
        """
        wanted = [operations] if isinstance(operations, str) else list(operations)
        return self._native.source(
            language, name or self.name, wanted, (input, output or input), packed, chip
        )

    def triton(
        self,
        *,
        operations: Sequence[str] = OPERATIONS,
        input: str = "f32",
        output: str | None = None,
        packed: bool = True,
    ) -> ModuleType:
        """A module of `@triton.jit` functions for your own kernel, such as `quantize` and `dequantize`.

        The arguments are those of `source`. Keep the module in a global variable, where Triton looks for it.
        """
        return _triton.load(
            self.source(
                "triton", name="recipe", operations=operations, input=input, output=output, packed=packed
            )
        )

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Recipe({self._text!r})"

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Recipe) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[type[Recipe], tuple[str]]:
        return type(self), (self._text,)


# Pickles name the class by this, so that private modules can move.
Recipe.__module__ = RecipeWarning.__module__ = "narrowcast"

RecipeLike: TypeAlias = Recipe | str | os.PathLike[str]


def presets() -> dict[str, str]:
    """The presets' names, each with a line on what it matches."""
    return dict(_native.presets())


def as_recipe(spec: RecipeLike) -> Recipe:
    """Remembers presets and text. A file may change, so it is read each time."""
    if isinstance(spec, Recipe):
        return spec
    return (isinstance(spec, str) and _remembered(spec)) or Recipe(spec)


@functools.lru_cache(maxsize=256)
def _remembered(spec: str) -> Recipe | None:
    return None if _native.Recipe.parse(spec) is None else Recipe(spec)


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    return level

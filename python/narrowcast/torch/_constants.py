"""Facts about recipes that Dynamo takes as constants, since it cannot trace the extension."""

import os

import torch

from .._arrays import ArrayRule
from .._form import Form
from .._recipe import Recipe, RecipeLike, as_recipe
from . import _operators


def text(recipe: RecipeLike) -> str:
    """A graph holds the recipe itself, so that no cache of graphs outlives a change to a file or a preset."""
    if isinstance(recipe, Recipe):
        return recipe._text
    loaded: str = _load(os.fspath(recipe))
    return loaded


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _load(spec: str) -> str:
    return as_recipe(spec)._text


def rules(role: str, recipe: str, dtype: torch.dtype, form: Form) -> tuple[ArrayRule, ...]:
    found: tuple[ArrayRule, ...] = _rules(role, recipe, dtype, *form)
    return found


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _rules(role: str, recipe: str, dtype: torch.dtype, *form: str) -> tuple[ArrayRule, ...]:
    return _operators.rules(role, recipe, dtype, Form._make(form))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_stochastic(recipe: str) -> bool:
    return as_recipe(recipe)._is_stochastic

"""`compare`, `explain` and `diff`: what the commands of those names find, as data."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._arrays import ArrayRule, rules_of
from ._detect import framework_of
from ._form import Form, as_matrix
from ._framework import Array
from ._recipe import Recipe, RecipeLike, as_recipe

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_EXPLAINED = 1 << 16


@dataclass(frozen=True)
class Comparison:
    """What one recipe does to the arrays. Errors cover the values that are finite before and after.

    Attributes:
        recipe: The recipe as it was given.
        bits_per_value: Of all parts and outputs, densely packed.
        sqnr_db: Signal over quantization noise. It is infinite without error, and NaN without signal.
        max_error: The largest difference between a value and what comes back.
        clipped_share: The values beyond the format's range.
        flushed_share: The values that were not zero, and came back as zero.
        lost_values: How many finite values came back as NaN or infinite.
        gb_per_s: The input quantized each second, on the CPU.
        tensors: The `sqnr_db` of each array that has values, by its name.
    """

    recipe: RecipeLike
    bits_per_value: float
    sqnr_db: float
    max_error: float
    clipped_share: float
    flushed_share: float
    lost_values: int
    gb_per_s: float
    tensors: dict[str, float]


@dataclass(frozen=True)
class Example:
    """A matrix that is cut down to the few values for which two recipes differ.

    Attributes:
        x: The matrix, in float32.
        element: The row and column of a value whose results differ.
        array: The part or output in which they do, or "values".
        results: What the two recipes give there.
    """

    x: NDArray[Any]
    element: tuple[int, int]
    array: str
    results: tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """How two recipes differ.

    Attributes:
        unlike: A line for each part or output that one lacks, or stores in another format or for another tile.
        counts: For each array that both have, and for the "values" that come back, how many entries differ and
            how many there are.
        example: A small case, if any entry differs.
    """

    unlike: list[str]
    counts: dict[str, tuple[int, int]]
    example: Example | None

    @property
    def is_same(self) -> bool:
        """Whether they store the same parts, with the same bytes and values."""
        return not self.unlike and self.example is None


def compare(
    x: Any,
    recipes: Sequence[RecipeLike] | RecipeLike | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    backend: str = "auto",
    threads: int | None = None,
) -> list[Comparison]:
    """Measures each recipe's error, size and speed, on a copy of the arrays on the CPU.

    Args:
        x: An array, or a mapping from names to arrays. Of a mapping, such as a `state_dict`, it takes those of
            float32, bfloat16 and float16.
        recipes: One for each result, in order; common presets by default.
        inputs: A number or an array for each `input` of the recipes. It serves every array of `x`.
        seed: The seed of stochastic rounding.
        backend: What runs the kernels.
        threads: The most threads to use; all by default.
    """
    if recipes is None:
        recipes = _native.default_recipes()
    listed = [recipes] if isinstance(recipes, str) or not isinstance(recipes, Sequence) else list(recipes)
    checked = [as_recipe(recipe) for recipe in listed]
    arrays = {name: own for name, own in x.items() if _is_wide(own)} if isinstance(x, Mapping) else {"x": x}
    for name, array in list(arrays.items())[:1]:
        framework_of(array, name).checked_options(threads, seed, (0, 0))
    found = _native.compare(
        ((name, _wide(array, name)) for name, array in arrays.items()),
        [recipe._native for recipe in checked],
        _numbers(checked, inputs or {}),
        backend,
        threads or 0,
        seed,
    )
    return [Comparison(recipe, tensors=dict(own.pop("tensors")), **own) for recipe, own in zip(listed, found)]


def explain(
    x: Any, recipe: RecipeLike, *, inputs: Mapping[str, Any] | None = None, seed: int = 0
) -> dict[str, NDArray[Any]]:
    """Each step that a recipe takes for `x`, in order, as NumPy arrays by name. `x` has at most 65,536 values.

    The steps are the reductions and `let`s, the parts, and then "value" and "error". Each is shaped like `x`, as the
    matrix of its tiles, or (). A part such as "scale" also has "scale.exact", before it is rounded, and
    "scale.bits". For "code" those are "element" and "code.bits". A search adds "candidate 1", "candidate 1.error"
    and so on, and a loop "round 1.NAME". The other arguments are those of `quantize`.
    """
    import numpy as np

    recipe, framework = as_recipe(recipe), framework_of(x, "x")
    framework.checked_options(None, seed, (0, 0))
    if math.prod(x.shape) > MAX_EXPLAINED:
        raise ValueError(
            f"`explain` takes at most {MAX_EXPLAINED} values, not {math.prod(x.shape)}: give a slice"
        )
    given = _numbers([recipe], inputs or {})
    for rule in _inputs_of(recipe):
        count = math.prod(rule.shape(x.shape, Form()))
        if len(given[rule.name]) not in (1, count):
            raise ValueError(f"`{rule.name}` takes one value or {count}, not {len(given[rule.name])}")
    height = recipe._native.tile()[0]
    tiles = (1 if height is None else -(-as_matrix(x.shape)[0] // height), -1)
    shapes = {"element": x.shape, "tile": tiles, "tensor": ()}
    steps = _native.explain(_wide(x, "x"), recipe._native, given, seed)
    return {name: np.array(values).astype(dtype).reshape(shapes[per]) for name, per, dtype, values in steps}


def diff(
    a: RecipeLike,
    b: RecipeLike,
    x: Any = None,
    *,
    inputs: Mapping[str, float] | None = None,
    input: str = "bf16",
) -> Difference:
    """Finds whether two recipes give the same bytes, and a small case in which they do not.

    Args:
        x: The array to try. By default it tries ordinary data and edge cases.
        inputs: A number for each `input` of the recipes.
        input: The type of those default values: "f32", "bf16" or "f16".
    """
    import numpy as np

    recipes = [as_recipe(a), as_recipe(b)]
    given = _numbers(recipes, inputs or {})
    if any(len(values) != 1 for values in given.values()):
        raise ValueError("`diff` cuts the tensor down, so each of `inputs` is one number")
    wide = None if x is None else _wide(x, "x")
    unlike, counts, case = _native.diff(
        [recipe._native for recipe in recipes],
        wide,
        input if wide is None else wide[0],
        {name: values[0] for name, values in given.items()},
    )
    example = None
    if case is not None:
        shape, values, (row, column), array, (first, second) = case
        example = Example(np.array(values, np.float32).reshape(shape), (row, column), array, (first, second))
    return Difference(unlike, {name: (differing, count) for name, (differing, count) in counts}, example)


def _is_wide(array: Array) -> bool:
    try:
        framework_of(array, "x").wide(array.dtype)
    except TypeError:
        return False
    return True


def _wide(array: Array, name: str) -> tuple[str, Sequence[int], bytes]:
    framework = framework_of(array, name)
    return framework.wide(array.dtype), array.shape, framework.to_bytes(array)


def _inputs_of(recipe: Recipe) -> list[ArrayRule]:
    return [rule for rule in rules_of(recipe._native, "f32", Form()) if rule.role == "input"]


def _numbers(recipes: Sequence[Recipe], given: Mapping[str, Any]) -> dict[str, list[float]]:
    names = sorted({rule.name for recipe in recipes for rule in _inputs_of(recipe)})
    if sorted(given) != names:
        raise ValueError(f"the inputs are {names}, but `inputs` has {list(given)}")

    def listed(name: str, value: Any) -> list[float]:
        if isinstance(value, numbers.Real):
            return [float(value)]
        return [float(own) for own in framework_of(value, name).reshape(value, (-1,)).tolist()]

    return {name: listed(name, value) for name, value in given.items()}


# Pickles name the classes by this, so that private modules can move.
Comparison.__module__ = Difference.__module__ = Example.__module__ = "narrowcast"

"""What a recipe needs for a shard to get the bytes of the whole tensor."""

import functools
from typing import NamedTuple

import torch

from .._arrays import grain, rules_of
from .._form import Form
from .._recipe import as_recipe
from .._torch_arrays import FRAMEWORK


class ShardRules(NamedTuple):
    multiples: tuple[int, int]
    """What a shard's rows and its columns must be multiples of. No shard has a multiple of 0."""
    recipe: str
    """The recipe for a shard, which takes the whole tensor's extremes as inputs."""
    extremes: tuple[tuple[str, str], ...]
    """The name of each of those, and of its input."""
    probes: tuple[tuple[str, str, str], ...]
    """For each set of outputs that see the same elements: those outputs, a recipe whose own outputs are a shard's
    extremes, and the direction to run that in."""


def rules(recipe: str, dtype: torch.dtype, form: Form) -> ShardRules:
    found: ShardRules = _rules(recipe, dtype, *form)
    return found


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _rules(recipe: str, dtype: torch.dtype, *form: str) -> ShardRules:
    return _derive(recipe, FRAMEWORK.wide(dtype), Form._make(form))


@functools.lru_cache(maxsize=256)
def _derive(recipe: str, wide: str, form: Form) -> ShardRules:
    """It builds new recipes, which would be too slow for every call."""
    native = as_recipe(recipe)._native
    arrays = rules_of(native, wide, form)
    derived = native.for_shards()
    has_extra_grids = any(rule.role in ("input", "output") and rule.per != "tensor" for rule in arrays)
    if derived is None or has_extra_grids or native.has_x() or any(rule.padding for rule in arrays):
        return ShardRules((0, 0), recipe, (), ())

    multiples, directions = grain(native, wide, form), form.directions.split("+")
    for tile in (native.tile(), native.outermost_tile()):
        # One whole side makes a reduction across the shards. With two, that is the tensor's.
        for direction in directions if tile.count(None) == 1 else ():
            multiples[tile.index(None) ^ (direction != "rows")] = 0

    text, extremes = derived
    rotations = [native.rotations()[direction != "rows"] for direction in directions]
    sets = zip(directions, rotations) if any(rotations) else [(form.directions, None)]
    probes = [
        (
            outputs,
            probe([name for name, _ in extremes], rotation and rotation[1]),
            outputs if rotation else "rows",
        )
        for outputs, rotation in sets
    ]
    return ShardRules((multiples[0], multiples[1]), text, tuple(extremes), tuple(probes) if extremes else ())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def probe(extremes: list[str], rotation: str | None) -> str:
    fields = ["format: e4m3", *(f"output seen_{name} per tensor = tensor.{name}" for name in extremes)]
    fields += [f"rotation: {rotation}"] if rotation else []
    return as_recipe(f"recipe extremes {{ {', '.join(fields)} }}")._text

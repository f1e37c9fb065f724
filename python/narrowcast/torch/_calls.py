"""The package's calls in terms of the operators. Dynamo traces this, except what is marked as constant."""

import numbers
import os
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .. import _checks
from .._arrays import ArrayRule, Packed
from .._framework import Array, Slot
from .._parts import PARTS, PartsT, QuantizedParts, as_keywords
from .._recipe import Recipe, RecipeLike, as_recipe
from .._torch_arrays import FRAMEWORK, draw_seed
from . import _operators
from ._operators import WORD


def quantize(
    result_type: type[PartsT],
    x: Array,
    recipe: RecipeLike,
    backend: str,
    threads: int | None,
    out: PartsT | None,
    inputs: Mapping[str, object] | None,
    seed: int | Tensor | None,
    origin: Sequence[int],
    packed: Packed | None,
    scale_layout: str,
) -> PartsT:
    _refuse(out)
    text, packed = _text(recipe), packed is None or packed
    given = _inputs(x, text, inputs or {})
    arrays = _operators.quantize(
        x,
        text,
        given,
        *_seeds(x, seed, text),
        origin,
        backend,
        threads,
        bool(packed),
        scale_layout,
        packed == "ggml",
    )
    parts = {rule.name: array for rule, array in zip(_rules("part", text, x.dtype, packed), arrays)}
    outputs = {rule.name: array for rule, array in zip(_rules("output", text, x.dtype), arrays[len(parts) :])}
    return result_type(
        text,
        x.shape,
        x.dtype,
        outputs=outputs,
        packed=packed,
        scale_layout=scale_layout,
        **as_keywords(parts),
    )


def fake_quantize(
    x: Array,
    recipe: RecipeLike,
    backend: str,
    threads: int | None,
    out: Array | None,
    inputs: Mapping[str, object] | None,
    seed: int | Tensor | None,
    origin: Sequence[int],
    rotated: bool,
) -> Array:
    _refuse(out)
    text = _text(recipe)
    given = _inputs(x, text, inputs or {})
    transformed = not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )
    call = _operators.Transformable.apply if transformed else _operators.fake_quantize
    values: Tensor = call(x, text, given, *_seeds(x, seed, text), list(origin), backend, threads, rotated)
    return values


def dequantize(
    quantized: QuantizedParts[Array],
    dtype: torch.dtype | None,
    backend: str,
    threads: int | None,
    out: Array | None,
    rotated: bool,
) -> Array:
    _refuse(out)
    text, packed = _text(quantized._recipe), quantized.packed is None or quantized.packed
    rules = _rules("part", text, quantized.dtype, packed)
    names = [rule.name for rule in rules if rule.role == "part"]
    fields = [rule.name for rule in rules if rule.role == "field"]
    present = [name for name in PARTS if getattr(quantized, name) is not None]
    if set(present) != set(names):
        raise ValueError(f"the recipe stores {names}, but there are {present}")
    _checks.field_names(fields, quantized.fields)
    parts = [getattr(quantized, name) for name in names] + [quantized.fields[name] for name in fields]
    types = quantized.dtype, dtype or quantized.dtype
    values: Tensor = _operators.dequantize(
        parts,
        text,
        quantized.shape,
        *types,
        backend,
        threads,
        bool(packed),
        quantized.scale_layout,
        rotated,
        packed == "ggml",
    )
    return values


def _refuse(out: object) -> None:
    if out is not None:
        raise ValueError(
            "`out` does not go with a call that PyTorch traces or differentiates, or that takes a tensor "
            "subclass: use the result"
        )


def _text(recipe: RecipeLike) -> str:
    """A graph holds the recipe itself, so that no cache of graphs outlives a change to a file or a preset."""
    if isinstance(recipe, Recipe):
        return recipe._text
    text: str = _load(os.fspath(recipe))
    return text


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _load(spec: str) -> str:
    return as_recipe(spec)._text


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _rules(role: str, recipe: str, dtype: torch.dtype, packed: Packed = True) -> tuple[ArrayRule, ...]:
    return _operators.rules(role, recipe, dtype, packed)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_stochastic(recipe: str) -> bool:
    return as_recipe(recipe)._is_stochastic


def _inputs(x: Tensor, recipe: str, given: Mapping[str, object]) -> list[Tensor]:
    rules = _rules("input", recipe, x.dtype)
    names = [rule.name for rule in rules]
    if set(given) != set(names):
        raise ValueError(f"the recipe's inputs are {names}, but `inputs` has {list(given)}")
    return [_tensor(x, rule, given[rule.name]) for rule in rules]


def _tensor(x: Tensor, rule: ArrayRule, value: object) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{rule.name}` must be a tensor or a number, not {type(value).__name__}")
    slot = Slot(rule.name, rule.shape(x.shape), FRAMEWORK.dtype_of(rule))
    if torch.compiler.is_compiling():
        return x.new_full(slot.shape, float(value), dtype=slot.dtype)
    tensor: Tensor = _checks.full(FRAMEWORK, x, slot, value)
    return tensor


def _seeds(x: Tensor, seed: int | Tensor | None, recipe: str) -> tuple[int | None, Tensor | None]:
    """The operators' `seed` and `seed_tensor`. A new seed is a step of the graph, so that PyTorch can replay it."""
    if seed is None:
        return None, draw_seed(x) if _is_stochastic(recipe) else None
    if isinstance(seed, Tensor):
        return None, seed
    if not 0 <= seed < WORD:
        raise ValueError(f"`seed` is from 0 to 2**64 - 1, not {seed}")
    return seed - WORD if seed >= WORD // 2 else seed, None

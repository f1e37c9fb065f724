"""The package's calls in terms of the operators. Dynamo traces this."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _checks
from .._arrays import ArrayRule
from .._form import Form
from .._framework import Slot
from .._parts import PartsT, QuantizedParts, assemble
from .._torch_arrays import FRAMEWORK, draw_seed
from . import _constants, _operators
from ._operators import WORD


def quantize(
    result_type: type[PartsT],
    x: Tensor,
    recipe: str,
    backend: str,
    threads: int | None,
    inputs: Mapping[str, object],
    seed: int | Tensor | None,
    origin: Sequence[int],
    form: Form,
    group_ends: object,
) -> PartsT:
    ends = _checks.group_ends(FRAMEWORK, x, x.shape, form, group_ends)
    arrays = _operators.quantize(
        x,
        recipe,
        _inputs(x, recipe, form, ends, inputs),
        *_seeds(x, seed, recipe),
        origin,
        backend,
        threads,
        bool(form.packed),
        form.scale_layout,
        form.packed == "ggml",
        *_arrangement(form, ends),
    )
    parts, outputs = (_constants.rules(role, recipe, x.dtype, form) for role in ("part", "output"))
    stored = {rule.name: array for rule, array in zip(parts, arrays)}
    written = {rule.name: array for rule, array in zip(outputs, arrays[len(parts) :])}
    return assemble(result_type, recipe, x.shape, x.dtype, form, stored, written, ends)


def fake_quantize(
    x: Tensor,
    recipe: str,
    backend: str,
    threads: int | None,
    inputs: Mapping[str, object],
    seed: int | Tensor | None,
    origin: Sequence[int],
    rotated: bool,
    form: Form,
    group_ends: object,
) -> Tensor:
    ends = _checks.group_ends(FRAMEWORK, x, x.shape, form, group_ends)
    given = _inputs(x, recipe, form, ends, inputs)
    transformed = not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )
    call = _operators.Transformable.apply if transformed else _operators.fake_quantize
    options = list(origin), backend, threads, rotated, *_arrangement(form, ends)
    values: Tensor = call(x, recipe, given, *_seeds(x, seed, recipe), *options)
    return values


def one_output(quantized: QuantizedParts[Any], columns: bool) -> tuple[str, Form, dict[str, Tensor]]:
    """The recipe, and the form and parts of the output that is to be dequantized, in the operator's order."""
    recipe, form = _constants.text(quantized._recipe), with_packing(quantized._form())
    rules = _constants.rules("part", recipe, quantized.dtype, form)
    _checks.part_names([rule.name for rule in rules if rule.role == "part"], quantized)
    _checks.field_names([rule.name for rule in rules if rule.role == "field"], quantized.fields)
    form, stored = form.only(form.direction(columns)), quantized._stored()
    wanted = _constants.rules("part", recipe, quantized.dtype, form)
    return recipe, form, {rule.name: stored[rule.name] for rule in wanted}


def dequantize(
    quantized: QuantizedParts[Any],
    dtype: torch.dtype | None,
    backend: str,
    threads: int | None,
    rotated: bool,
    columns: bool,
) -> Tensor:
    recipe, form, parts = one_output(quantized, columns)
    ends = _checks.group_ends(FRAMEWORK, quantized._any_codes(), quantized.shape, form, quantized.group_ends)
    values: Tensor = _operators.dequantize(
        list(parts.values()),
        recipe,
        quantized.shape,
        quantized.dtype,
        dtype or quantized.dtype,
        backend,
        threads,
        bool(form.packed),
        form.scale_layout,
        rotated,
        form.packed == "ggml",
        *_arrangement(form, ends),
    )
    return values


def with_packing(form: Form) -> Form:
    """PyTorch has no type that takes a byte for a narrower code."""
    return form.packing(True) if form.packed is None else form


def _arrangement(form: Form, ends: Tensor | None) -> tuple[str, bool, Tensor | None, int]:
    """The arguments with which every operator ends."""
    return form.directions, form.grouping == "stack", ends, form.axis


def _inputs(
    x: Tensor, recipe: str, form: Form, ends: Tensor | None, given: Mapping[str, object]
) -> list[Tensor]:
    rules = _constants.rules("input", recipe, x.dtype, form)
    names = [rule.name for rule in rules]
    if set(given) != set(names):
        raise ValueError(f"the recipe's inputs are {names}, but `inputs` has {list(given)}")
    groups = 1 if ends is None else ends.shape[0]
    return [_tensor(x, rule, form, groups, given[rule.name]) for rule in rules]


def _tensor(x: Tensor, rule: ArrayRule, form: Form, groups: int, value: object) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{rule.name}` must be a tensor or a number, not {type(value).__name__}")
    shape = tuple(x.shape) if rule.per == "element" else rule.shape(x.shape, form, groups)
    slot = Slot(rule.name, shape, FRAMEWORK.dtype_of(rule))
    if torch.compiler.is_compiling():
        return x.new_full(slot.shape, float(value), dtype=slot.dtype)
    tensor: Tensor = _checks.full(FRAMEWORK, x, slot, value)
    return tensor


def _seeds(x: Tensor, seed: int | Tensor | None, recipe: str) -> tuple[int | None, Tensor | None]:
    """The operators' `seed` and `seed_tensor`. A new seed is a step of the graph, so that PyTorch can replay it."""
    if seed is None:
        return None, draw_seed(x) if _constants.is_stochastic(recipe) else None
    if isinstance(seed, Tensor):
        return None, seed
    if not 0 <= seed < WORD:
        raise ValueError(f"`seed` is from 0 to 2**64 - 1, not {seed}")
    return seed - WORD if seed >= WORD // 2 else seed, None

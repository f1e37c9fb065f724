"""Sends a call that PyTorch has to see to the operators, by way of the shards for a `DTensor`. Dynamo traces this."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._form import Form
from .._framework import Array
from .._parts import PartsT, QuantizedParts
from .._recipe import RecipeLike
from . import _calls, _constants


def quantize(
    result_type: type[PartsT],
    x: Array,
    recipe: RecipeLike,
    backend: str,
    threads: int | None,
    out: PartsT | None,
    inputs: Mapping[str, object] | None,
    seed: int | None,
    origin: Sequence[int],
    form: Form,
    group_ends: object,
) -> PartsT:
    text, form = _constants.text(recipe), _calls.with_packing(form)
    result: PartsT = _calls_for(x, out).quantize(
        result_type, x, text, backend, threads, inputs or {}, seed, origin, form, group_ends
    )
    return result


def fake_quantize(
    x: Array,
    recipe: RecipeLike,
    backend: str,
    threads: int | None,
    out: Array | None,
    inputs: Mapping[str, object] | None,
    seed: int | None,
    origin: Sequence[int],
    rotated: bool,
    form: Form,
    group_ends: object,
) -> Array:
    return _calls_for(x, out).fake_quantize(
        x, _constants.text(recipe), backend, threads, inputs or {}, seed, origin, rotated, form, group_ends
    )


def dequantize(
    quantized: QuantizedParts[Array],
    dtype: torch.dtype | None,
    backend: str,
    threads: int | None,
    out: Array | None,
    rotated: bool,
    columns: bool,
) -> Array:
    return _calls_for(quantized._any_codes(), out).dequantize(
        quantized, dtype, backend, threads, rotated, columns
    )


def is_distributed(tensor: object) -> bool:
    """Whether it is a `DTensor`, whose module takes a second to import."""
    return hasattr(tensor, "device_mesh")


def _calls_for(tensor: Array, out: object) -> Any:
    if out is not None:
        raise ValueError(
            "`out` does not go with a call that PyTorch traces or differentiates, or that takes a tensor "
            "subclass: use the result"
        )
    if is_distributed(tensor):
        from . import _distributed

        return _distributed
    return _calls

"""All that a call works out from its recipe, types and shape, so that the next such call need not."""

import functools
from typing import NamedTuple

from . import _native
from ._arrays import rules_of
from ._form import Form
from ._framework import Dtype, Framework, Slot


class CallPlan(NamedTuple):
    kernel: _native.Kernel
    parts: tuple[Slot, ...]
    fields: tuple[Slot, ...]
    inputs: tuple[Slot, ...]
    inputs_per_element: tuple[str, ...]
    outputs: tuple[Slot, ...]
    results: tuple[Slot, ...]
    """What the kernel writes, in its order."""
    form: Form
    """It says whether codes are packed."""


@functools.lru_cache(maxsize=1024)
def plan_for(
    framework: Framework,
    operation: str,
    recipe: _native.Recipe,
    shape: tuple[int, ...],
    dtype: Dtype,
    result_dtype: Dtype,
    backend: str,
    form: Form,
    groups: int,
    rotated: bool = False,
) -> CallPlan:
    wide, result_wide = framework.wide(dtype), framework.wide(result_dtype)
    if any(size < 0 for size in shape):
        raise ValueError(f"a shape has no negative sizes, but this one is {shape}")
    if form.packed is None:
        form = form.packing(not _has_own_bytes(framework, recipe))
    if operation == "fake-quantize" and form.directions not in ("rows", "columns"):
        raise ValueError(f'`fake_quantize` takes the outputs "rows" or "columns", not {form.directions!r}')
    rules = rules_of(recipe, wide, form)
    parts, fields, inputs, outputs = (
        tuple(
            Slot(rule.name, rule.shape(shape, form, groups), framework.dtype_of(rule))
            for rule in rules
            if rule.role == role
        )
        for role in ("part", "field", "input", "output")
    )
    values = Slot("out", form.written_shape(shape), framework.types[result_wide])
    results = {
        "quantize": parts + fields + outputs,
        "fake-quantize": (values, *outputs),
        "dequantize": (values,),
    }
    kernel = _native.Kernel(recipe, operation, wide, result_wide, form, rotated, backend)
    per_element = tuple(rule.name for rule in rules if rule.role == "input" and rule.per == "element")
    return CallPlan(kernel, parts, fields, inputs, per_element, outputs, results[operation], form)


def _has_own_bytes(framework: Framework, recipe: _native.Recipe) -> bool:
    """Whether the codes could share bytes, but the framework's type for them takes a byte each."""
    codes = next(rule for rule in rules_of(recipe, "f32", Form()) if rule[:2] == ("codes", "part"))
    return codes.bits < 8 and codes.format in framework.types

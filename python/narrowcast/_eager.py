"""The calls on arrays that have memory, and on those that JAX traces."""

from collections.abc import Mapping, Sequence

from . import _checks
from ._arrays import Packed
from ._detect import framework_of
from ._framework import Array, Dtype, Framework, Options
from ._parts import PARTS, PartsT, QuantizedParts
from ._plan import CallPlan, plan_for
from ._recipe import Recipe, RecipeLike, as_recipe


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
    packed: Packed | None,
    scale_layout: str,
) -> PartsT:
    framework, recipe = framework_of(x, "x"), as_recipe(recipe)
    shape, dtype = x.shape, x.dtype
    plan = plan_for(framework, "quantize", recipe._native, shape, dtype, dtype, backend, packed, scale_layout)
    given = [x, *_checks.inputs(framework, x, plan.inputs, inputs or {})] if inputs or plan.inputs else [x]
    options = _options(framework, recipe, given, threads, seed, origin)
    if out is not None:
        if not isinstance(out, result_type):
            raise TypeError(f"`out` must be a Quantized, not {type(out).__name__}")
        framework.run_into(
            plan.kernel, given, _arrays_of(out, framework, plan, recipe, x, scale_layout), options
        )
        return out

    arrays = framework.run(plan.kernel, given, plan.results, options)
    result = result_type(recipe, shape, dtype, codes=None, packed=plan.packed, scale_layout=scale_layout)
    for slot, array in zip(plan.parts, arrays):
        setattr(result, slot.name, array)
    if plan.fields:
        result.fields = {slot.name: array for slot, array in zip(plan.fields, arrays[len(plan.parts) :])}
    if plan.outputs:
        result.outputs = {slot.name: array for slot, array in zip(plan.outputs, arrays[-len(plan.outputs) :])}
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
) -> Array:
    framework = framework_of(x, "x")
    recipe = as_recipe(recipe)
    dtype = x.dtype
    plan = plan_for(
        framework, "fake-quantize", recipe._native, x.shape, dtype, dtype, backend, True, "row-major", rotated
    )
    given = [x, *_checks.inputs(framework, x, plan.inputs, inputs or {})] if inputs or plan.inputs else [x]
    options = _options(framework, recipe, given, threads, seed, origin)
    if out is None:
        return framework.run_straight_through(
            plan.kernel, given, plan.results, options, recipe._native, rotated
        )
    written = [_checks.exact(framework, out, plan.results[0])]
    for slot in plan.outputs:
        written.append(framework.full(x, slot, 0.0))
    framework.run_into(plan.kernel, given, written, options)
    return out


def dequantize(
    quantized: QuantizedParts[Array],
    dtype: Dtype,
    backend: str,
    threads: int | None,
    out: Array | None,
    rotated: bool,
) -> Array:
    framework = framework_of(quantized.codes, "codes")
    options = framework.checked_options(threads, 0, (0, 0))
    if dtype is None:
        dtype = getattr(out, "dtype", quantized.dtype)
    recipe, shape, packed = quantized.recipe._native, quantized.shape, _is_packed(quantized, framework)
    plan = plan_for(
        framework,
        "dequantize",
        recipe,
        shape,
        quantized.dtype,
        dtype,
        backend,
        packed,
        quantized.scale_layout,
        rotated,
    )
    given = _parts_of(quantized, framework, plan)
    if out is None:
        return framework.run(plan.kernel, given, plan.results, options)[0]
    framework.run_into(plan.kernel, given, [_checks.exact(framework, out, plan.results[0])], options)
    return out


def _options(
    framework: Framework,
    recipe: Recipe,
    given: list[Array],
    threads: int | None,
    seed: int | None,
    origin: Sequence[int],
) -> Options:
    if seed is None and recipe._is_stochastic:
        seed = framework.new_seed(given)
    return framework.checked_options(threads, seed, origin)


def _is_packed(quantized: QuantizedParts[Array], framework: Framework) -> Packed | None:
    """None leaves it to the framework's type for the codes, which they then have."""
    if quantized.packed is None and getattr(quantized.codes, "dtype", None) == framework.unsigned_types[8]:
        return True
    return quantized.packed


def _parts_of(quantized: QuantizedParts[Array], framework: Framework, plan: CallPlan) -> list[Array]:
    """The parts and then the fields, in the kernel's order."""
    parts = [_checks.part(framework, getattr(quantized, slot.name), slot) for slot in plan.parts]
    present = [name for name in PARTS if getattr(quantized, name) is not None]
    if len(present) > len(parts):
        raise ValueError(f"the recipe stores {[slot.name for slot in plan.parts]}, but there are {present}")
    if plan.fields or quantized.fields:
        _checks.field_names([slot.name for slot in plan.fields], quantized.fields)
        parts += [_checks.part(framework, quantized.fields[slot.name], slot) for slot in plan.fields]
    return parts


def _arrays_of(
    out: QuantizedParts[Array],
    framework: Framework,
    plan: CallPlan,
    recipe: Recipe,
    x: Array,
    scale_layout: str,
) -> list[Array]:
    """The arrays of `out`, if it would describe them truly once they are written."""
    packed = _is_packed(out, framework)
    facts = (
        ("recipe", out.recipe._text, recipe._text),
        ("shape", out.shape, tuple(x.shape)),
        ("dtype", x.dtype if x.dtype == out.dtype else out.dtype, x.dtype),
        ("packed", plan.packed if packed is None else packed, plan.packed),
        ("scale_layout", out.scale_layout, scale_layout),
    )
    for name, found, expected in facts:
        if found is not expected and found != expected:
            raise ValueError(f"`out.{name}` is {found}, but this call's is {expected}")
    arrays = _parts_of(out, framework, plan)
    for slot in plan.outputs:
        arrays.append(_checks.exact(framework, out.outputs.get(slot.name), slot))
    return arrays

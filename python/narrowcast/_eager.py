"""The calls on arrays that have memory, and on those that JAX traces."""

from collections.abc import Mapping, Sequence

from . import _checks, _stored
from ._detect import framework_of
from ._form import Form
from ._framework import Array, Dtype, Framework, Options
from ._parts import PartsT, QuantizedParts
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
    form: Form,
    group_ends: object,
) -> PartsT:
    framework, recipe = framework_of(x, "x"), as_recipe(recipe)
    shape, dtype = x.shape, x.dtype
    ends, groups = _ends(framework, x, shape, form, group_ends)
    plan = plan_for(framework, "quantize", recipe._native, shape, dtype, dtype, backend, form, groups)
    given = _given(framework, plan, x, inputs, ends)
    options = _options(framework, recipe, given, threads, seed, origin)
    if out is not None:
        if not isinstance(out, result_type):
            raise TypeError(f"`out` must be a Quantized, not {type(out).__name__}")
        framework.run_into(plan.kernel, given, _arrays_of(out, framework, plan, recipe, x), options)
        out.group_ends = ends
        return out

    arrays = framework.run(plan.kernel, given, plan.results, options)
    # `assemble` would cost a small call a tenth more.
    result = result_type(
        recipe,
        shape,
        dtype,
        packed=plan.form.packed,
        scale_layout=form.scale_layout,
        directions=form.directions,
        stack=form.grouping == "stack",
        group_ends=ends,
        axis=form.axis,
    )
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
    form: Form,
    group_ends: object,
) -> Array:
    framework, recipe = framework_of(x, "x"), as_recipe(recipe)
    shape, dtype = x.shape, x.dtype
    ends, groups = _ends(framework, x, shape, form, group_ends)
    plan = plan_for(
        framework, "fake-quantize", recipe._native, shape, dtype, dtype, backend, form, groups, rotated
    )
    given = _given(framework, plan, x, inputs, ends)
    options = _options(framework, recipe, given, threads, seed, origin)
    if out is None:
        stays_rotated = rotated and recipe._rotates(form.directions)
        values = framework.run_straight_through(
            plan.kernel, given, plan.results, options, recipe._native, stays_rotated
        )
        return form.restored(values, shape)
    written = [_target(framework, plan, out, shape)]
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
    columns: bool,
) -> Array:
    codes, shape = quantized._any_codes(), quantized.shape
    framework = framework_of(codes, "codes")
    options = framework.checked_options(threads, 0, (0, 0))
    if dtype is None:
        dtype = getattr(out, "dtype", quantized.dtype)
    stored = _stored.form_of(quantized, framework)
    form = stored if stored.directions == "rows" and not columns else stored.only(stored.direction(columns))
    ends, groups = _ends(framework, codes, shape, form, quantized.group_ends)
    recipe = quantized.recipe._native
    plan = plan_for(
        framework, "dequantize", recipe, shape, quantized.dtype, dtype, backend, form, groups, rotated
    )
    _stored.check_names(quantized, plan if form is stored else _stored.plan_of(quantized, framework))
    given = _stored.arrays_for(quantized, framework, plan)
    if ends is not None:
        given.append(ends)
    if out is not None:
        framework.run_into(plan.kernel, given, [_target(framework, plan, out, shape)], options)
        return out
    if ends is not None and form.directions == "transposed":
        # Each group is a transposed matrix of another width, so no one kernel reads them all.
        each = [
            dequantize(own, dtype, backend, threads, None, rotated, True)
            for own in _stored.groups_of(quantized)
        ]
        values = framework.concatenate([own.swapaxes(0, 1) for own in each])
    else:
        values = framework.run(plan.kernel, given, plan.results, options)[0]
    return form.restored(values, shape)


def _ends(
    framework: Framework, like: Array, shape: Sequence[int], form: Form, given: object
) -> tuple[Array, int]:
    """The groups' ends as the kernel takes them, or None, and how many groups there are."""
    ends = _checks.group_ends(framework, like, shape, form, given)
    return ends, 1 if ends is None else ends.shape[0]


def _given(
    framework: Framework, plan: CallPlan, x: Array, inputs: Mapping[str, object] | None, ends: Array
) -> list[Array]:
    given = [plan.form.moved(x)]
    if inputs or plan.inputs:
        given += _checks.inputs(framework, x, plan, inputs or {})
    return given if ends is None else [*given, ends]


def _target(framework: Framework, plan: CallPlan, out: Array, shape: Sequence[int]) -> Array:
    if plan.form.directions == "transposed" or plan.form.axis not in (-1, len(shape) - 1):
        raise ValueError("`out` goes with neither another `axis` nor a transposed output: use the result")
    return _checks.exact(framework, out, plan.results[0])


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


def _arrays_of(
    out: QuantizedParts[Array], framework: Framework, plan: CallPlan, recipe: Recipe, x: Array
) -> list[Array]:
    """The arrays of `out`, if it would describe them truly once they are written."""
    framework_of(out._any_codes(), "codes")
    own, form = _stored.form_of(out, framework), plan.form
    facts = (
        ("recipe", out.recipe._text, recipe._text),
        ("shape", out.shape, tuple(x.shape)),
        ("dtype", x.dtype if x.dtype == out.dtype else out.dtype, x.dtype),
        ("packed", form.packed if own.packed is None else own.packed, form.packed),
        ("scale_layout", own.scale_layout, form.scale_layout),
        ("directions", own.directions, form.directions),
        ("stack", out.stack, form.grouping == "stack"),
        ("axis", own.axis, form.axis),
    )
    for name, found, expected in facts:
        if found is not expected and found != expected:
            raise ValueError(f"`out.{name}` is {found}, but this call's is {expected}")
    _stored.check_names(out, plan)
    arrays = _stored.arrays_for(out, framework, plan)
    for slot in plan.outputs:
        arrays.append(_checks.exact(framework, out.outputs.get(slot.name), slot))
    return arrays

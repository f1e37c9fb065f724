"""A `Quantized`'s arrays, checked against its recipe and shape."""

import math
from typing import Any

from . import _checks
from ._arrays import ArrayRule, rules_of
from ._detect import framework_of
from ._form import Form
from ._framework import Array, Framework
from ._parts import PartsT, QuantizedParts, assemble
from ._plan import CallPlan, plan_for


def form_of(quantized: QuantizedParts[Array], framework: Framework) -> Form:
    """Where `packed` stays None, the codes have the framework's type for them."""
    form = quantized._form()
    has_bytes = form.packed is None and quantized._any_codes().dtype == framework.unsigned_types[8]
    return form.packing(True) if has_bytes else form


def plan_of(quantized: QuantizedParts[Array], framework: Framework) -> CallPlan:
    """The plan of a call that would give it."""
    recipe, dtype = quantized.recipe._native, quantized.dtype
    groups = 1 if quantized.group_ends is None else len(quantized.group_ends)
    form = form_of(quantized, framework)
    return plan_for(framework, "quantize", recipe, quantized.shape, dtype, dtype, "auto", form, groups)


def check_names(quantized: QuantizedParts[Array], plan: CallPlan) -> None:
    _checks.part_names([slot.name for slot in plan.parts], quantized)
    if plan.fields or quantized.fields:
        _checks.field_names([slot.name for slot in plan.fields], quantized.fields)


def arrays_for(quantized: QuantizedParts[Array], framework: Framework, plan: CallPlan) -> list[Array]:
    """The parts and then the fields, in the kernel's order."""
    parts = [_checks.part(framework, getattr(quantized, slot.name), slot) for slot in plan.parts]
    return parts + [_checks.part(framework, quantized.fields[slot.name], slot) for slot in plan.fields]


class Contents:
    """Each array of a `Quantized` with its rule, and in the shape that the rule gives it."""

    def __init__(self, quantized: QuantizedParts[Array]) -> None:
        self.framework = framework = framework_of(quantized._any_codes(), "codes")
        plan = plan_of(quantized, framework)
        check_names(quantized, plan)
        self.recipe, self.dtype, self.form = quantized.recipe, quantized.dtype, plan.form
        self.wide = framework.wide(self.dtype)
        outputs = [slot for slot in plan.outputs if slot.name in quantized.outputs]
        arrays = arrays_for(quantized, framework, plan)
        arrays += [_checks.exact(framework, quantized.outputs[slot.name], slot) for slot in outputs]
        rules = {rule[:2]: rule for rule in rules_of(self.recipe._native, self.wide, self.form)}
        roles = ["part"] * len(plan.parts) + ["field"] * len(plan.fields) + ["output"] * len(outputs)
        slots = zip(roles, (*plan.parts, *plan.fields, *outputs), arrays)
        self.arrays: dict[ArrayRule, Array] = {
            rules[slot.name, role]: framework.reshape(array, slot.shape)  # type: ignore[index]
            for role, slot, array in slots
        }

    def like(
        self, result_type: type[PartsT], shape: tuple[int, ...], form: Form, arrays: dict[ArrayRule, Array]
    ) -> PartsT:
        """Another tensor of the same recipe and type."""
        stored = {rule.name: array for rule, array in arrays.items() if rule.role != "output"}
        outputs = {rule.name: array for rule, array in arrays.items() if rule.role == "output"}
        return assemble(result_type, self.recipe, shape, self.dtype, form, stored, outputs)


def groups_of(quantized: PartsT) -> list[PartsT]:
    """Each group as a matrix of its own, whose arrays are views."""
    contents = Contents(quantized)
    framework = contents.framework
    stack, (rows, columns) = contents.form.split(quantized.shape)
    if quantized.group_ends is None:
        sizes = [rows] * math.prod(stack)
    else:
        ends: list[int] = framework.ends(quantized._any_codes(), quantized.group_ends).tolist()
        _checks.listed_ends(ends, rows)
        sizes = [end - start for start, end in zip([0, *ends], ends)]
    form = contents.form.ungrouped().along_last()
    flat = {rule: framework.reshape(array, (-1,)) for rule, array in contents.arrays.items()}
    starts = dict.fromkeys(flat, 0)

    def take(rule: ArrayRule, size: int) -> Any:
        start, shape = starts[rule], rule.shape((size, columns), form)
        starts[rule] += rule.group_entries(size, columns)
        return framework.reshape(flat[rule][start : start + math.prod(shape)], shape)

    return [
        contents.like(type(quantized), (size, columns), form, {rule: take(rule, size) for rule in flat})
        for size in sizes
    ]

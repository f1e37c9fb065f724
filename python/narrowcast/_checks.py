"""Checks of the arrays that a caller gives. The extension checks their memory."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._detect import framework_of
from ._form import Form
from ._framework import Array, Framework, Slot
from ._parts import PARTS, QuantizedParts
from ._plan import CallPlan


def inputs(framework: Framework, x: Array, plan: CallPlan, given: Mapping[str, Any]) -> list[Array]:
    """The recipe's inputs in its order. The library checks their shapes."""
    slots = plan.inputs
    names = [slot.name for slot in slots]
    if set(given) != set(names):
        raise ValueError(f"the recipe's inputs are {names}, but `inputs` has {list(given)}")
    arrays = []
    for slot in slots:
        value = given[slot.name]
        if isinstance(value, numbers.Real):
            value = full(framework, x, slot, value)
        else:
            _check_type(framework, value, slot, allows_codes=False)
            if slot.name in plan.inputs_per_element and value.ndim == x.ndim:
                value = plan.form.moved(value)
        arrays.append(value)
    return arrays


def full(framework: Framework, like: Array, slot: Slot, value: numbers.Real) -> Array:
    """An input that is given as a number. A subnormal one is kept on a thread that flushes them."""
    return _native.in_default_float_mode(lambda: framework.full(like, slot, float(value)))


def group_ends(framework: Framework, like: Array, shape: Sequence[int], form: Form, given: object) -> Array:
    """The groups' ends as the kernel takes them, or None. Dynamo traces this."""
    if given is None:
        return None
    ends = framework.ends(like, given)
    if isinstance(given, (list, tuple)):
        listed_ends(given, form.split(shape)[1][0])
    return ends


def listed_ends(ends: Sequence[int], rows: int) -> None:
    """A GPU cannot refuse wrong ends, so those that the host sees are checked here. Dynamo traces this."""
    if not ends or ends[0] < 0 or ends[-1] != rows or any(a > b for a, b in zip(ends, ends[1:])):  # noqa: RUF007
        raise ValueError(f"`group_ends` must rise from 0 or more to the tensor's {rows} rows, but is {ends}")


def part_names(names: Sequence[str], quantized: QuantizedParts[Array]) -> None:
    """Dynamo traces this."""
    present = [name for name in PARTS if getattr(quantized, name) is not None]
    for name in names:
        if name not in present:
            raise ValueError(f"the recipe stores `{name}`, but it is None")
    if len(present) > len(names):
        raise ValueError(f"the recipe stores {list(names)}, but there are {list(present)}")


def field_names(names: Sequence[str], given: Mapping[str, Array]) -> None:
    """Dynamo traces this."""
    for name in given:
        if name not in names:
            raise ValueError(f"`fields` has `{name}`, but the recipe's fields are {names}")
    for name in names:
        if given.get(name) is None:
            raise ValueError(f"the recipe stores `{name}`, but `fields` has no array of that name")


def part(framework: Framework, array: Array, slot: Slot) -> Array:
    """A part or a field may be stored as unsigned integers, or with its rows in other dimensions."""
    _check_type(framework, array, slot, allows_codes=True)
    shape = array.shape
    if shape != slot.shape:
        has_other_rows = len(shape) > 1 and len(slot.shape) > 1 and shape[-1] != slot.shape[-1]
        if has_other_rows or math.prod(shape) != math.prod(slot.shape):
            raise _wrong_shape(array, slot)
    return array


def exact(framework: Framework, array: Array, slot: Slot) -> Array:
    _check_type(framework, array, slot, allows_codes=False)
    if array.shape != slot.shape:
        raise _wrong_shape(array, slot)
    return array


def _wrong_shape(array: Array, slot: Slot) -> ValueError:
    return ValueError(f"`{slot.name}` must have the shape {slot.shape}, but has {tuple(array.shape)}")


def _check_type(framework: Framework, array: Array, slot: Slot, *, allows_codes: bool) -> None:
    own = framework_of(array, slot.name)
    if own is not framework:
        raise TypeError(f"`{slot.name}` must be an array of {framework.name} too, not of {own.name}")
    if array.dtype == slot.dtype or (dtype := framework.native(array.dtype)) == slot.dtype:
        return
    if not allows_codes or dtype != framework.unsigned_types[8 * slot.dtype.itemsize]:
        raise TypeError(f"`{slot.name}` must hold {slot.dtype}, not {dtype}")

"""Checks of the arrays and options that a caller gives. The extension checks their memory."""

import math
import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._framework import Array, Framework, Options, Slot, framework_of

_NO_ORIGIN = (0, 0)


def options(framework: Framework, threads: int | None, seed: int | None, origin: Sequence[int]) -> Options:
    if threads is not None and operator.index(threads) < 1:
        raise ValueError(f"`threads` is None or at least 1, not {threads}")
    if seed is not None and not framework.is_traced(seed) and not _is_word(seed):
        raise ValueError(f"`seed` is from 0 to 2**64 - 1, not {seed}")
    if origin != _NO_ORIGIN and (len(origin) != 2 or not all(map(_is_word, origin))):
        raise ValueError(f"`origin` is a row and a column, each from 0 to 2**64 - 1, not {origin}")
    return threads, seed, origin


def _is_word(number: int) -> bool:
    return 0 <= operator.index(number) < 1 << 64


def inputs(framework: Framework, x: Array, slots: Sequence[Slot], given: Mapping[str, Any]) -> list[Array]:
    """The recipe's inputs in its order. The library checks their shapes."""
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
        arrays.append(value)
    return arrays


def full(framework: Framework, like: Array, slot: Slot, value: numbers.Real) -> Array:
    """An input that is given as a number. A subnormal one is kept on a thread that flushes them."""
    return _native.in_default_float_mode(lambda: framework.full(like, slot, float(value)))


def part(framework: Framework, array: Array, slot: Slot) -> Array:
    """A part may be stored as unsigned integers, or with its rows in other dimensions."""
    if array is None:
        raise ValueError(f"the recipe stores `{slot.name}`, but it is None")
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

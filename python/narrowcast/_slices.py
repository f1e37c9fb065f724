"""Slices of a quantized tensor."""

import operator
from typing import Any

import numpy as np

from . import _scale_layouts
from ._arrays import ArrayRule, grain
from ._form import Form
from ._framework import Array
from ._parts import PartsT
from ._stored import Contents

Index = int | slice


def select(quantized: PartsT, key: object) -> PartsT:
    if quantized.group_ends is not None:
        raise IndexError("a tensor with `group_ends` has no slices: take one of its `groups()`")
    contents, shape = Contents(quantized), quantized.shape
    form = contents.form
    indices = _for_each_dimension(key, shape)
    sizes = [
        len(range(size)[index]) if isinstance(index, slice) else None for size, index in zip(shape, indices)
    ]
    order = form.order(len(shape))
    stack, matrix = form.split(shape)
    *of_rows, of_columns = [indices[own] for own in order[len(stack) :]] or [slice(None)]
    if isinstance(of_columns, int) or (stack and isinstance(of_rows[0], int)):
        raise IndexError("an integer would remove a dimension that tiles need: take a slice there")

    leading = form.moved_shape(shape)[len(stack) : -1]
    rows = np.arange(matrix[0]).reshape(leading)[tuple(of_rows)].reshape(-1)
    lines = [rows, np.arange(matrix[1])[of_columns]]
    sides = grain(contents.recipe._native, contents.wide, form)
    for name, chosen, side, length in zip(("rows", "columns"), lines, sides, matrix):
        if not _are_whole(chosen, side, length):
            raise IndexError(f"the slice cuts through tiles: it must take {name} in whole runs of {side}")

    new_shape = tuple(size for size in sizes if size is not None)
    if form.axis != -1:
        form = form._replace(axis=sum(size is not None for size in sizes[: order[-1]]))
    if len(new_shape) <= 2 and form.grouping == "stack":
        form = form.ungrouped()
    of_stack = tuple(indices[: len(stack)])
    arrays = {
        rule: contents.framework.reshape(
            _cut(contents, rule, shape, of_stack, lines, form), rule.shape(new_shape, form)
        )
        for rule in contents.arrays
    }
    return contents.like(type(quantized), new_shape, form, arrays)


def _for_each_dimension(key: object, shape: tuple[int, ...]) -> list[Index]:
    given: list[Any] = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, index in enumerate(given) if index is ...]
    if len(ellipses) > 1 or len(given) - len(ellipses) > len(shape):
        raise IndexError(f"there are too many indices for {len(shape)} dimensions")
    place = ellipses[0] if ellipses else len(given)
    given[place : place + 1] = [slice(None)] * (len(shape) - len(given) + len(ellipses))

    def checked(index: Any, size: int) -> Index:
        if isinstance(index, slice):
            start, stop, step = index.indices(size)
            if step != 1:
                raise IndexError(f"a slice of a Quantized has the step 1, not {step}")
            return slice(start, stop)
        if isinstance(index, bool) or not hasattr(index, "__index__") or np.ndim(index) > 0:
            raise TypeError(f"a Quantized takes integers, slices and `...`, not {type(index).__name__}")
        if not -size <= operator.index(index) < size:
            raise IndexError(f"a dimension of size {size} has no index {index}")
        return operator.index(index) % size

    return [checked(index, size) for index, size in zip(given, shape)]


def _are_whole(chosen: Any, side: int, length: int) -> bool:
    """Whether these of so many lines are whole runs, of which only the tensor's last may be short."""
    whole = (chosen[::side, None] // side * side + np.arange(side)).reshape(-1)
    return np.array_equal(chosen, whole[whole < length])


def _cut(
    contents: Contents,
    rule: ArrayRule,
    shape: tuple[int, ...],
    of_stack: tuple[Index, ...],
    lines: list[Any],
    new_form: Form,
) -> Array:
    """An array's entries for some matrices of a stack, and for some rows and columns of those."""
    framework, form = contents.framework, contents.form
    array = framework.select(contents.arrays[rule], of_stack)
    if rule.per == "tensor":
        return array
    matrix = form.split(shape)[1]
    if form.grouping == "stack" and rule.ratio is None:
        # In a stack, a matrix has these entries even without rows.
        matrix = 1, matrix[1]
        lines = [np.arange(1 if new_form.grouping == "stack" or len(lines[0]) else 0), lines[1]]
    grid = rule.grid(*matrix)
    own = lines[::-1] if rule.is_transposed else lines
    down, across = (_entries(*each) for each in zip(own, rule.cells(), grid))
    if rule.padding is not None:
        facts = contents.recipe, contents.wide, form, rule
        positions = _scale_layouts.positions(*facts, matrix)[np.ix_(down, across)]
        return framework.take(array, _scale_layouts.sources(*facts, [len(own) for own in lines], positions))
    kept = sum(isinstance(index, slice) for index in of_stack)
    array = framework.reshape(array, (*array.shape[:kept], *grid))
    return framework.select(array, (*[slice(None)] * kept, _as_index(down), _as_index(across)))


def _entries(lines: Any, cell: tuple[int | None, int], length: int) -> Any:
    elements, entries = cell
    if elements is None:
        return np.arange(min(len(lines), 1))
    found = (lines[::elements, None] // elements * entries + np.arange(entries)).reshape(-1)
    return found[found < length]


def _as_index(entries: Any) -> Any:
    """Neighbours become a slice, which gives a view."""
    if len(entries) == 0:
        return slice(0, 0)
    first, last = int(entries[0]), int(entries[-1])
    return slice(first, last + 1) if last - first + 1 == len(entries) else entries

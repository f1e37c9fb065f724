"""NumPy's arrays, with the types of ml_dtypes."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from . import _native
from ._arrays import TYPE_NAMES
from ._framework import Array, Dtype, Framework, Options, Slot, check_ends

_CACHE_LINE = 64
# NumPy aligns to 16 bytes, but a kernel streams a large result only to whole cache lines.
_ALIGNED_FROM = 1 << 22


def aligned_empty(slot: Slot) -> Array:
    room = np.empty(math.prod(slot.shape) * slot.dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(slot.shape, slot.dtype, room, -room.ctypes.data % _CACHE_LINE)


def _empty(slot: Slot) -> Array:
    is_large = math.prod(slot.shape) >= _ALIGNED_FROM
    return aligned_empty(slot) if is_large else np.empty(slot.shape, slot.dtype)


class NumPy(Framework):
    name = "NumPy"

    def __init__(self) -> None:
        self.types = {format: self.type_named(name) for format, name in TYPE_NAMES.items()}
        self.unsigned_types = {bits: np.dtype(f"uint{bits}") for bits in (8, 16, 32)}

    def native(self, dtype: Dtype) -> Dtype:
        return np.dtype(dtype).newbyteorder("=")

    def run(
        self, kernel: _native.Kernel, given: list[Array], results: Sequence[Slot], options: Options
    ) -> list[Array]:
        out = [*map(_empty, results)]
        kernel.run(self, [*map(_readable, given), *out], *options)
        return out

    def run_into(
        self, kernel: _native.Kernel, given: list[Array], out: list[Array], options: Options
    ) -> None:
        for array in out:
            if not array.dtype.isnative:
                raise TypeError("`out` must be in this machine's byte order")
        kernel.run(self, [*map(_readable, given), *out], *options)

    def full(self, like: Array, slot: Slot, value: float) -> Array:
        return np.full(slot.shape, value, slot.dtype)

    def ends(self, like: Array, given: Any) -> Array:
        ends = np.asarray(given)
        check_ends(ends.dtype.kind in "iu", ends)
        return ends.astype(np.int64).clip(-1, 2**31 - 1).astype(np.int32)

    def take(self, array: Array, positions: Any) -> Array:
        bits = np.asarray(array).view(f"u{array.itemsize}")
        padded = np.concatenate([bits, np.zeros((*bits.shape[:-1], 1), bits.dtype)], -1)
        return padded.take(positions, -1).view(array.dtype)

    def concatenate(self, matrices: Sequence[Array]) -> Array:
        return np.concatenate(matrices, 1)

    def to(self, array: Array, device: Any, non_blocking: bool) -> Array:
        if device != "cpu":
            raise ValueError(f"NumPy's arrays are on the CPU, and cannot move to {device!r}")
        return array

    def type_named(self, name: str) -> Dtype:
        return np.dtype(getattr(ml_dtypes, name, name))

    def to_bytes(self, array: Array) -> bytes:
        data: bytes = _readable(array).tobytes()
        return data

    def from_bytes(self, data: bytearray, dtype: Dtype, shape: Sequence[int]) -> Array:
        return np.frombuffer(data, dtype).reshape(shape)

    def copy(self, array: Array) -> Array:
        return array.copy(order="C")


def _readable(array: Array) -> Array:
    # A scalar's buffer does not have its shape.
    array = np.asarray(array)
    if array.dtype.isnative:
        return array
    # By way of integers, since not every release of ml_dtypes swaps its own types.
    return array.view(f"u{array.itemsize}").byteswap().view(array.dtype.newbyteorder("="))


FRAMEWORK = NumPy()

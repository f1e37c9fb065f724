"""What the calls need of NumPy, PyTorch and JAX."""

from __future__ import annotations

import abc
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._arrays import WIDE_FORMATS, ArrayRule

Array: TypeAlias = Any
Dtype: TypeAlias = Any
Options: TypeAlias = tuple[int | None, Any, Sequence[int]]
"""The threads, the seed and the origin. The seed is None, a number, or an array whose value the host cannot see."""


class Slot(NamedTuple):
    """One array of a call."""

    name: str
    shape: tuple[int, ...]
    dtype: Dtype


class Framework(abc.ABC):
    name: str
    types: Mapping[str, Dtype]
    """By format, the types that hold one value in each entry."""
    packed_types: Mapping[str, Dtype] = {}
    unsigned_types: Mapping[int, Dtype]
    """By their bits."""

    def wide(self, dtype: Dtype) -> str:
        """The name of a type that can be quantized."""
        for name in WIDE_FORMATS:
            if self.native(dtype) == self.types[name]:
                return name
        found = f"the string {dtype!r}" if isinstance(dtype, str) else self.native(dtype)
        raise TypeError(f"narrowcast takes {self.name}'s float32, bfloat16 and float16, not {found}")

    def native(self, dtype: Dtype) -> Dtype:
        """The type in this machine's byte order."""
        return dtype

    def is_traced(self, value: object) -> bool:
        """Whether it has no value before the call runs."""
        return False

    def new_seed(self, given: Sequence[Array]) -> int | Array | None:
        """The seed for a call on these arrays that has none. None leaves the drawing to the library."""
        return None

    def checked_options(self, threads: int | None, seed: int | None, origin: Sequence[int]) -> Options:
        if threads is not None and operator.index(threads) < 1:
            raise ValueError(f"`threads` is None or at least 1, not {threads}")
        if seed is not None and not self.is_traced(seed) and not _is_word(seed):
            raise ValueError(f"`seed` is from 0 to 2**64 - 1, not {seed}")
        if origin != (0, 0) and (len(origin) != 2 or not all(map(_is_word, origin))):
            raise ValueError(f"`origin` is a row and a column, each from 0 to 2**64 - 1, not {origin}")
        return threads, seed, origin

    def dtype_of(self, rule: ArrayRule) -> Dtype:
        if rule.per == "block":
            return self.unsigned_types[8]
        own = self.packed_types if rule.bits < 8 else self.types
        return own.get(rule.format, self.unsigned_types[max(rule.bits, 8)])

    @abc.abstractmethod
    def run(
        self, kernel: _native.Kernel, given: list[Array], results: Sequence[Slot], options: Options
    ) -> list[Array]:
        """Runs the kernel into new arrays."""

    def run_straight_through(
        self,
        kernel: _native.Kernel,
        given: list[Array],
        results: Sequence[Slot],
        options: Options,
        recipe: _native.Recipe,
        stays_rotated: bool,
    ) -> Array:
        """Runs a kernel that fake-quantizes. A framework that traces this call adds the gradient."""
        return self.run(kernel, given, results, options)[0]

    @abc.abstractmethod
    def run_into(
        self, kernel: _native.Kernel, given: list[Array], out: list[Array], options: Options
    ) -> None:
        """Runs the kernel into the caller's arrays."""

    @abc.abstractmethod
    def full(self, like: Array, slot: Slot, value: float) -> Array:
        """An array of one value, on the device of `like`."""

    @abc.abstractmethod
    def ends(self, like: Array, given: Any) -> Array:
        """A copy of the groups' ends in int32, on the device of `like`. One that does not fit stays wrong."""

    @abc.abstractmethod
    def take(self, array: Array, positions: Any) -> Array:
        """The entries at a NumPy array of positions along the last axis. Position -1 gives zero bits."""

    def select(self, array: Array, key: tuple[Any, ...]) -> Array:
        """`array[key]`, which stays an array. The key has integers, slices and at most one NumPy array."""
        return array[(*key, ...)]

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        return array.reshape(shape)

    @abc.abstractmethod
    def concatenate(self, matrices: Sequence[Array]) -> Array:
        """The matrices side by side."""

    @abc.abstractmethod
    def to(self, array: Array, device: Any, non_blocking: bool) -> Array:
        """The array on another device."""

    @abc.abstractmethod
    def type_named(self, name: str) -> Dtype:
        """The type that NumPy or ml_dtypes has under this name."""

    @abc.abstractmethod
    def to_bytes(self, array: Array) -> bytes:
        """The values in row-major order."""

    @abc.abstractmethod
    def from_bytes(self, data: bytearray, dtype: Dtype, shape: Sequence[int]) -> Array:
        """An array on the CPU, which may share the memory."""


def check_ends(is_integer: bool, array: Array) -> None:
    if array.shape == (0,):
        raise ValueError("`group_ends` is empty")
    if not is_integer or array.ndim != 1:
        raise TypeError(f"`group_ends` must be a list of integers, not {array.dtype}{list(array.shape)}")


def _is_word(number: int) -> bool:
    return 0 <= operator.index(number) < 1 << 64

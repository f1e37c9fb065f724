"""JAX's arrays, which on the CPU share their memory with NumPy's."""

import functools
import itertools
import operator
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from . import _jax_traced, _native, _numpy_arrays
from ._framework import Array, Dtype, Options, Slot, check_ends
from ._parts import PARTS, PYTREE_TYPES, PartsT, QuantizedParts

# Wrapping a result costs more than a jitted call. So many calls on one shape repay compiling a program for it.
_CALLS_BEFORE_JIT = 500
_MOST_JITTED_ELEMENTS = 1 << 18
_HOST = _numpy_arrays.FRAMEWORK
_FACTS = ("shape", "dtype", "packed", "scale_layout", "directions", "stack", "axis")
_CHILDREN = (*PARTS, "outputs", "fields", "group_ends")
_ATTRIBUTES = ("_recipe", *_FACTS, *_CHILDREN)
_facts, _children = operator.attrgetter("recipe", *_FACTS), operator.attrgetter(*_CHILDREN)


class Jax(_numpy_arrays.NumPy):
    name = "JAX"

    def __init__(self) -> None:
        super().__init__()
        # XLA has no arrays of FP6.
        self.types = {format: dtype for format, dtype in self.types.items() if "float6" not in dtype.name}

    def is_traced(self, value: object) -> bool:
        return isinstance(value, jax.core.Tracer)

    def new_seed(self, given: Sequence[Array]) -> int:
        # Under `jax.jit` a new array is traced even if the call's own are constants.
        if any(map(self.is_traced, given)) or self.is_traced(jax.device_put(0)):
            raise ValueError(
                "stochastic rounding needs a `seed` where JAX traces it: pass a new one for each step, such as "
                "`jax.random.bits(key)`"
            )
        return secrets.randbits(64)

    def checked_options(self, threads: int | None, seed: Any, origin: Sequence[int]) -> Options:
        if self.is_traced(seed) and (seed.shape or not jax.numpy.issubdtype(seed.dtype, np.integer)):
            raise TypeError(
                f"`seed` must be one integer, such as `jax.random.bits(key)`, not {seed.dtype}{list(seed.shape)}"
            )
        return super().checked_options(threads, seed, origin)

    def run(
        self, kernel: _native.Kernel, given: list[Array], results: Sequence[Slot], options: Options
    ) -> list[Array]:
        if self._traces(given, options):
            return _jax_traced.run(kernel, given, results, options)
        threads, seed, (row, column) = options
        if not seed and _suits_jit(given):
            calls, jitted = _repeated(kernel, tuple(results), threads and int(threads), int(row), int(column))
            if next(calls) >= _CALLS_BEFORE_JIT:
                return jitted(*given)
        device, *others = given[0].devices()
        if device.platform != "cpu" or others:
            raise TypeError(
                "narrowcast takes JAX arrays that are on one CPU device: move this one with jax.device_put, or "
                "keep it on its GPU with torch.from_dlpack"
            )
        # XLA copies a buffer that is less aligned.
        out = [_numpy_arrays.aligned_empty(slot) for slot in results]
        _HOST.run_into(kernel, given, out, options)
        return list(jax.device_put(out, device if given[0].committed else None, may_alias=True))

    def run_straight_through(
        self,
        kernel: _native.Kernel,
        given: list[Array],
        results: Sequence[Slot],
        options: Options,
        recipe: _native.Recipe,
        stays_rotated: bool,
    ) -> Array:
        if self._traces(given, options):
            return _jax_traced.run_straight_through(kernel, given, results, options, recipe, stays_rotated)
        return self.run(kernel, given, results, options)[0]

    def _traces(self, given: Sequence[Array], options: Options) -> bool:
        return self.is_traced(options[1]) or any(map(self.is_traced, given))

    def ends(self, like: Array, given: Any) -> Array:
        if not any(map(self.is_traced, jax.tree.leaves(given))):
            return jax.numpy.asarray(super().ends(like, given))
        ends = jax.numpy.asarray(given)
        check_ends(jax.numpy.issubdtype(ends.dtype, np.integer), ends)
        narrow = ends.astype(np.int32)
        return jax.numpy.where(narrow == ends, narrow, -1)

    def take(self, array: Array, positions: Any) -> Array:
        return jax.device_put(super().take(array, positions), array.sharding)

    def concatenate(self, matrices: Sequence[Array]) -> Array:
        return jax.numpy.concatenate(matrices, 1)

    def to(self, array: Array, device: Any, non_blocking: bool) -> Array:
        return jax.device_put(array, jax.devices(device)[0] if isinstance(device, str) else device)

    def from_bytes(self, data: bytearray, dtype: Dtype, shape: Sequence[int]) -> Array:
        array = super().from_bytes(data, dtype, shape)
        # Unless it is asked for 64 bits, JAX would cut such values short.
        is_kept = jax.dtypes.canonicalize_dtype(dtype) == dtype
        return jax.device_put(array, jax.devices("cpu")[0]) if is_kept else array

    def run_into(
        self, kernel: _native.Kernel, given: list[Array], out: list[Array], options: Options
    ) -> None:
        raise TypeError("JAX's arrays cannot be written, so `out` does not go with them")


def _suits_jit(given: Sequence[Array]) -> bool:
    """Whether the arrays are small, and a program would run on their one CPU device."""
    sharding = given[0].sharding
    return (
        given[0].size <= _MOST_JITTED_ELEMENTS
        and _is_one_cpu(sharding)
        and all(getattr(array, "sharding", None) == sharding for array in given[1:])
        and jax.sharding.get_abstract_mesh().empty
    )


@functools.lru_cache(maxsize=64)
def _is_one_cpu(sharding: Any) -> bool:
    is_single = isinstance(sharding, jax.sharding.SingleDeviceSharding)
    return is_single and all(device.platform == "cpu" for device in sharding.device_set)


@functools.lru_cache(maxsize=1024)
def _repeated(
    kernel: _native.Kernel, results: tuple[Slot, ...], threads: int | None, row: int, column: int
) -> tuple[Iterator[int], Callable[..., list[Array]]]:
    """A count of such calls, and the call as a program, which compiles when it first runs."""

    def narrowcast(*given: Array) -> list[Array]:
        return _jax_traced.run(kernel, given, results, (threads, 0, (row, column)))

    return itertools.count(), jax.jit(narrowcast)


def _flatten(quantized: QuantizedParts[Array]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    return _children(quantized), _facts(quantized)


def _unflatten(kind: type[PartsT], facts: tuple[Any, ...], arrays: Sequence[Any]) -> PartsT:
    # Every jitted call that returns a `Quantized` runs this, and the constructor's keywords would slow it.
    quantized = kind.__new__(kind)
    vars(quantized).update(zip(_ATTRIBUTES, (*facts, *arrays)))
    return quantized


# So that a function under `jax.jit` can take and return a `Quantized`.
for _kind in PYTREE_TYPES:
    jax.tree_util.register_pytree_node(_kind, _flatten, functools.partial(_unflatten, _kind))

FRAMEWORK = Jax()

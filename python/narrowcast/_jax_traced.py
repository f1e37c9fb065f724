"""A kernel as a step of a JAX program: a custom call on the CPU, and a host callback on other devices.

python/src/xla/mod.rs gives the custom call's convention.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import _gradient, _native, _numpy_arrays
from ._framework import Array, Options, Slot

TARGET = "narrowcast"
_HOST = _numpy_arrays.FRAMEWORK

jax.ffi.register_ffi_target(TARGET, _native.xla_handler(), platform="cpu")


def run(
    kernel: _native.Kernel, given: Sequence[Array], results: Sequence[Slot], options: Options
) -> list[Array]:
    """The results are constants to JAX's derivatives."""
    threads, seed, (row, column) = options
    arrays = [*map(jax.lax.stop_gradient, given), _seed_array(seed)]
    return _step(kernel, tuple(results), int(threads or 0), int(row), int(column))(*arrays)


def run_straight_through(
    kernel: _native.Kernel,
    given: Sequence[Array],
    results: Sequence[Slot],
    options: Options,
    recipe: _native.Recipe,
    stays_rotated: bool,
) -> Array:
    """The first result, whose tangent is that of the first array."""
    threads, seed, origin = options

    @jax.custom_jvp
    def fake_quantize(arrays: Sequence[Array], seed: Array) -> Array:
        return run(kernel, arrays, results, (threads, seed, origin))[0]

    @fake_quantize.defjvp
    def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        _gradient.expect_estimate(
            recipe, stays_rotated, "JAX", "pass the arrays through `jax.lax.stop_gradient`"
        )
        values = fake_quantize(*primals)
        return values, _placed_like(values, tangents[0][0])

    return fake_quantize(list(given), _seed_array(seed))


def _seed_array(seed: Any) -> Array:
    """A constant seed is an argument too, so that a new one compiles nothing."""
    if isinstance(seed, jax.core.Tracer) or np.ndim(seed):
        return seed
    high, low = divmod(int(seed or 0), 1 << 32)
    return np.array([low, high] if high else low, np.uint32)


@functools.lru_cache(maxsize=1024)
def _step(
    kernel: _native.Kernel, results: tuple[Slot, ...], threads: int, row: int, column: int
) -> Callable[..., list[Array]]:
    """It is jitted so that the arrays' device picks the branch, also under a bare `jax.vmap` or `jax.grad`."""
    # A batch is not just more rows, since tiles and reductions end with each tensor.
    batching = "sequential"
    types = [jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in results]  # type: ignore[no-untyped-call]

    def custom_call(*arrays: Array) -> list[Array]:
        words = np.array([threads, row, column], np.uint64).view(np.int64)
        call = jax.ffi.ffi_call(TARGET, types, vmap_method=batching)
        return list(
            call(*arrays, kernel=kernel.description(), threads=words[0], row=words[1], column=words[2])
        )

    def on_host(*arrays: Array) -> list[Array]:
        *given, seed = map(np.asarray, arrays)
        number = int(seed.view("<u8")[0] if seed.ndim else seed)
        return _HOST.run(
            kernel, given, results, _HOST.checked_options(threads or None, number, (row, column))
        )

    def callback(*arrays: Array) -> list[Array]:
        return list(jax.pure_callback(on_host, types, *arrays, vmap_method=batching))

    def narrowcast(*arrays: Array) -> list[Array]:
        written = jax.lax.platform_dependent(*arrays, cpu=custom_call, default=callback)
        return [_varying_like(arrays, array) for array in written]

    return jax.jit(narrowcast)


def _varying_like(arrays: Sequence[Array], result: Array) -> Array:
    """Under `jax.shard_map` a type tells whether devices hold different values, and JAX takes a call's for equal."""
    for array in arrays:
        # XLA drops this, but the result's type takes on how the condition varies.
        result = jax.lax.select(jnp.full_like(array, True, bool, shape=()), result, result)
    return result


def _placed_like(values: Array, tangent: Array) -> Array:
    """A tangent must have its value's type, which on a mesh tells how it is sharded."""
    sharding = jax.typeof(values).sharding
    if jax.typeof(tangent).sharding.spec != sharding.spec:
        tangent = jax.sharding.reshard(tangent, sharding)  # type: ignore[no-untyped-call]
    return _varying_like([values], tangent)

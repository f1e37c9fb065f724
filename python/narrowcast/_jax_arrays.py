"""JAX's arrays, which on the CPU share their memory with NumPy's."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from . import _native, _numpy_arrays
from ._framework import Array, Options, Slot
from ._parts import PARTS, PYTREE_TYPES, PartsT, QuantizedParts

# XLA copies a buffer that is less aligned.
_ALIGNMENT = 64
_HOST = _numpy_arrays.FRAMEWORK
_CHILDREN = (*PARTS, "outputs", "fields")


class Jax(_numpy_arrays.NumPy):
    name = "JAX"

    def __init__(self) -> None:
        super().__init__()
        # XLA has no arrays of FP6.
        self.types = {format: dtype for format, dtype in self.types.items() if "float6" not in dtype.name}

    def is_traced(self, value: object) -> bool:
        return isinstance(value, jax.core.Tracer)

    def new_seed(self, given: Sequence[Array]) -> None:
        # Under `jax.jit` a new array is traced even if the call's own are constants.
        if any(map(self.is_traced, given)) or self.is_traced(jax.device_put(0)):
            raise ValueError(
                "stochastic rounding needs a `seed` where JAX traces it: pass a new one for each step, such as "
                "`jax.random.bits(key)`"
            )

    def run(
        self, kernel: _native.Kernel, given: list[Array], results: Sequence[Slot], options: Options
    ) -> list[Array]:
        threads, seed, origin = options

        def on_host(*arrays: Array, seed: int | None = seed) -> list[Array]:
            out = [_aligned_empty(slot) for slot in results]
            _HOST.run_into(kernel, list(arrays), out, _HOST.checked_options(threads, seed, origin))
            return out

        traced: dict[str, Any] = {"seed": seed} if self.is_traced(seed) else {}
        if traced or any(map(self.is_traced, given)):
            shapes = [jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in results]  # type: ignore[no-untyped-call]
            return list(jax.pure_callback(on_host, shapes, *given, vmap_method="sequential", **traced))
        device, *others = given[0].devices()
        if device.platform != "cpu" or others:
            raise TypeError(
                "narrowcast takes JAX arrays that are on one CPU device: move this one with jax.device_put, or "
                "keep it on its GPU with torch.from_dlpack"
            )
        return list(jax.device_put(on_host(*given), device if given[0].committed else None, may_alias=True))

    def take(self, array: Array, positions: list[int]) -> Array:
        return jax.device_put(super().take(array, positions), array.sharding)

    def run_into(
        self, kernel: _native.Kernel, given: list[Array], out: list[Array], options: Options
    ) -> None:
        raise TypeError("JAX's arrays cannot be written, so `out` does not go with them")


def _aligned_empty(slot: Slot) -> Array:
    room = np.empty(math.prod(slot.shape) * slot.dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(slot.shape, slot.dtype, room, -room.ctypes.data % _ALIGNMENT)


def _flatten(quantized: QuantizedParts[Array]) -> tuple[list[Any], tuple[Any, ...]]:
    arrays = [getattr(quantized, name) for name in _CHILDREN]
    return arrays, (
        quantized.recipe,
        quantized.shape,
        quantized.dtype,
        quantized.packed,
        quantized.scale_layout,
    )


def _unflatten(kind: type[PartsT], facts: tuple[Any, ...], arrays: Sequence[Any]) -> PartsT:
    recipe, shape, dtype, packed, scale_layout = facts
    named = dict(zip(_CHILDREN, arrays, strict=True))
    return kind(recipe, shape, dtype, packed=packed, scale_layout=scale_layout, **named)


# So that a function under `jax.jit` can take and return a `Quantized`.
for _kind in PYTREE_TYPES:
    jax.tree_util.register_pytree_node(_kind, _flatten, functools.partial(_unflatten, _kind))

FRAMEWORK = Jax()

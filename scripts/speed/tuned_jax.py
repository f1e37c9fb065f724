"""The cases as integer arithmetic for `jax.jit`, which is several times faster than JAX's own narrow types.

It gives no care to NaN, infinity or tiles of zeros, so it does less than a library must.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from cases import Case


class Float(NamedTuple):
    bits: int
    mantissa: int
    least_field: int
    """The exponent field of its least normal value, as an f32."""
    largest: float


FLOATS = {"e4m3": Float(8, 3, 121, 448), "e2m1": Float(4, 1, 127, 6)}


def as_bits(x: Any) -> Any:
    return x.view(np.int32)


def power(field: Any) -> Any:
    return (field.astype(np.int32) << 23).view(np.float32)


def cast(x: Any, format: Float) -> tuple[Any, Any]:
    """The codes and their values. Adding a number whose last place is the format's step does the rounding."""
    size = jnp.minimum(as_bits(x) & ~np.int32(-(2**31)), as_bits(np.float32(format.largest)))
    field = jnp.maximum(size >> 23, format.least_field)
    adder = power(field + 23 - format.mantissa)
    count = as_bits(size.view(np.float32) + adder) - as_bits(adder)
    sign = as_bits(x) >> 31 & 1 << format.bits - 1
    value = jnp.copysign(count.astype(np.float32) * power(field - format.mantissa), x)
    return (field - format.least_field << format.mantissa) + count | sign, value


def scales_of(case: Case, tiles: Any) -> tuple[Any, Any]:
    """As they are stored, and as f32."""
    if case.input == "bf16" and tiles.shape[3] <= 32:
        keys = jnp.max(tiles.view(np.uint16) & 0x7FFF, (1, 3), keepdims=True)
        amax = (keys.astype(np.int32) << 16).view(np.float32)
    else:
        amax = jnp.max(abs(tiles.astype(np.float32)), (1, 3), keepdims=True)
    step = amax / (127 if case.format == "int8" else FLOATS[case.format].largest)
    if case.scale == "e8m0":
        field = as_bits(step) + (2**23 - 1) >> 23
        return field.astype(np.uint8), power(field)
    if case.scale == "e4m3":
        overall = jnp.max(step) / FLOATS["e4m3"].largest
        codes, values = cast(step / overall, FLOATS["e4m3"])
        return codes.astype(np.uint8), values * overall
    return step, step


def quantize(case: Case, x: Any) -> Any:
    if case.scale is None:
        return cast(x, FLOATS[case.format])[0].astype(np.uint8)
    tiles = x.reshape(case.tiled(len(x)))
    stored, step = scales_of(case, tiles)
    gain = 1 / step
    if case.format == "e2m1":
        # A word holds the two values of one byte.
        words = as_bits(tiles)
        even, odd = (
            cast(bits.view(np.float32) * gain, FLOATS["e2m1"])[0] for bits in (words << 16, words >> 16 << 16)
        )
        return stored, (odd << 4 | even).astype(np.uint8)
    elements = tiles.astype(np.float32) * gain
    if case.format == "int8":
        return stored, jnp.rint(elements).astype(np.int8)
    codes, values = cast(elements, FLOATS[case.format])
    if case.op == "fake-quantize":
        return (as_bits(values * step) >> 16).astype(np.uint16)
    return stored, codes.astype(np.uint8)


def dequantize_mxfp4(scales: Any, codes: Any) -> Any:
    """Pairs of bf16 values, as words."""
    base, words = scales.astype(np.int32) - 1 << 7, 0
    for place in (0, 1):
        code = codes.astype(np.int32) >> 4 * place
        size = jnp.where(code & 7 == 0, 0, base + jnp.where(code & 6 == 0, 0, (code & 7) << 6))
        words = words | (size | (code & 8) << 12) << 16 * place
    return words


def prepare(case: Case, values: Any) -> Callable[[], object]:
    function: Any = jax.jit(partial(quantize, case))
    arguments = [jax.device_put(values)]
    if case.op == "dequantize":
        function, arguments = jax.jit(dequantize_mxfp4), function(*arguments)
    return lambda: jax.block_until_ready(function(*arguments))  # type: ignore[no-untyped-call]

"""NumPy's arrays, with the types of ml_dtypes."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from . import _native
from ._arrays import TYPE_NAMES
from ._framework import Array, Dtype, Framework, Options, Slot


class NumPy(Framework):
    name = "NumPy"

    def __init__(self) -> None:
        self.types = {format: np.dtype(getattr(ml_dtypes, name, name)) for format, name in TYPE_NAMES.items()}
        self.unsigned_types = {bits: np.dtype(f"uint{bits}") for bits in (8, 16, 32)}

    def describe_type(self, dtype: Dtype) -> str:
        own = np.dtype(dtype)
        return str(own) if own.isnative else f"{own.name} in the other byte order"

    def run(
        self, kernel: _native.Kernel, given: list[Array], results: Sequence[Slot], options: Options
    ) -> list[Array]:
        out = [np.empty(shape, dtype) for _, shape, dtype in results]
        self.run_into(kernel, given, out, options)
        return out

    def run_into(
        self, kernel: _native.Kernel, given: list[Array], out: list[Array], options: Options
    ) -> None:
        # A scalar's buffer does not have its shape.
        kernel.run(self, [*map(np.asarray, given), *out], *options)

    def full(self, like: Array, slot: Slot, value: float) -> Array:
        return np.full(slot.shape, value, slot.dtype)

    def copy(self, array: Array) -> Array:
        return array.copy(order="C")


FRAMEWORK = NumPy()

"""Finds an array's framework. Each framework's module is imported with its first array."""

import sys

from ._framework import Array, Framework

_by_type: dict[type, Framework] = {}


def framework_of(array: Array, name: str) -> Framework:
    """`name` is what an error calls the array."""
    kind = type(array)
    if kind not in _by_type:
        framework = _import_framework(array)
        if framework is None:
            raise TypeError(f"`{name}` must be a NumPy, PyTorch or JAX array, not {kind.__name__}")
        if hasattr(kind, "mask"):
            raise TypeError(
                f"`{name}` is a {kind.__name__}, and a kernel would ignore its mask: pass a plain array, "
                "such as `.filled(0)` gives"
            )
        _by_type[kind] = framework
    return _by_type[kind]


def _import_framework(array: Array) -> Framework | None:
    def is_a(package: str, base: str) -> bool:
        # A package that has not been imported cannot have made the array.
        return isinstance(array, getattr(sys.modules.get(package), base, ()))

    if is_a("numpy", "ndarray") or is_a("numpy", "generic"):
        from . import _numpy_arrays

        return _numpy_arrays.FRAMEWORK
    if is_a("torch", "Tensor"):
        from . import _torch_arrays

        return _torch_arrays.FRAMEWORK
    if is_a("jax", "Array"):
        from . import _jax_arrays

        return _jax_arrays.FRAMEWORK
    return None

"""The same values in each framework, and the bytes of what comes back."""

import ml_dtypes
import numpy as np
import pytest

PARTS = ("codes", "scales", "zero_points", "global_scale", "residuals")
FRAMEWORKS = ("numpy", "torch", "jax")
WIDE_TYPES = (np.float32, ml_dtypes.bfloat16, np.float16)


def sample(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * 3).astype(dtype)


def convert(framework, array):
    """A copy of a contiguous NumPy array."""
    if framework == "numpy":
        return array.copy()
    if framework == "jax":
        jax = pytest.importorskip("jax")
        return jax.device_put(array.copy(), jax.devices("cpu")[0])
    torch = pytest.importorskip("torch")
    integers = torch.from_numpy(array.view(f"i{array.itemsize}").copy())
    return integers.view(getattr(torch, array.dtype.name))


def bytes_of(array):
    if type(array).__module__.startswith("torch"):
        torch = pytest.importorskip("torch")
        array = array.detach().view(getattr(torch, f"int{8 * array.element_size()}")).cpu().numpy()
    return np.asarray(array).tobytes()


def parts_of(quantized):
    """The bytes of each part and output that it has."""
    arrays = {name: getattr(quantized, name) for name in PARTS} | quantized.outputs
    return {name: bytes_of(array) for name, array in arrays.items() if array is not None}


def type_name(array):
    return str(array.dtype).removeprefix("torch.")

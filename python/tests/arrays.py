"""The same values in each framework, and the bytes of what comes back."""

import ml_dtypes
import numpy as np
import pytest

ROW_PARTS = ("codes", "scales", "zero_points", "global_scale", "residuals")
PARTS = (*ROW_PARTS, *(f"column_{name}" for name in ROW_PARTS))
FRAMEWORKS = ("numpy", "torch", "jax")
WIDE_TYPES = (np.float32, ml_dtypes.bfloat16, np.float16)
LAYERED = """recipe layered {
    tile: [1, 8],
    tile block: [2, 32],
    format: uint4,
    output seen per tensor = 2 * tensor.amax,
    store top: f32 per tensor = tensor.amax,
    store step: e8m0 per block = pow2_ceil(block.amax / 15),
    store low: bf16 per tile = tile.min(abs(x)),
    store negative: uint1 per element = select(x < 0, 1, 0),
    element: (abs(x) - low) / step,
    value: (1 - 2 * negative) * min(code * step + low, top),
}"""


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
    """The bytes of each part, field and output that it has."""
    arrays = {name: getattr(quantized, name) for name in PARTS} | quantized.fields | quantized.outputs
    return {name: bytes_of(array) for name, array in arrays.items() if array is not None}


def type_name(array):
    return str(array.dtype).removeprefix("torch.")

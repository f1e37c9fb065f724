"""What the tests of the PyTorch operators share."""

import torch
from arrays import PARTS

DITHER = "recipe dither { tile: [1, 32], format: e2m1, rounding: stochastic, scale: f32 = amax / 6 }"
ROTATED = "recipe rotated { rotation: hadamard(32), format: e4m3 }"
GIVEN = """recipe given {
    input step per tensor,
    output seen per tensor = tensor.amax,
    format: int8,
    scale: f32 = step,
}"""
FUSED = """recipe fused {
    input skip per element,
    input weight per column,
    output sum per element = input + skip,
    x: sum * weight,
    tile: [1, 32],
    format: e4m3,
    scale: f32 = amax / 448,
}"""


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def arrays(quantized):
    parts = {name: getattr(quantized, name) for name in PARTS}
    present = {name: part for name, part in parts.items() if part is not None}
    return present | quantized.fields | quantized.outputs


def facts(tensor):
    return tensor.dtype, tensor.shape


def assert_same(found, expected):
    """The types, shapes and bytes of two tensors, or of two quantized ones."""
    if isinstance(expected, torch.Tensor):
        assert facts(found) == facts(expected)
        assert torch.equal(*(tensor.detach().flatten().view(torch.uint8) for tensor in (found, expected)))
        return
    for name in ("recipe", "shape", "dtype", "packed", "scale_layout", "directions", "stack", "axis"):
        assert getattr(found, name) == getattr(expected, name)
    assert arrays(found).keys() == arrays(expected).keys()
    for name, array in arrays(expected).items():
        assert_same(arrays(found)[name], array)

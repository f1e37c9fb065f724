"""The layers' calls of `scaled_mm`, on devices that pass for NVIDIA's. No GPU runs them here."""

import re

import pytest
import torch
from narrowcast.torch import _products, convert
from torch import nn
from torch.nn.functional import ScalingType, SwizzleType, scaled_mm
from torch_checks import normal
from torchao.prototype.mx_formats.kernels import f4_unpacked_to_f32, unpack_uint4
from torchao.prototype.mx_formats.utils import from_blocked

E4M3, FP4 = torch.float8_e4m3fn, torch.float4_e2m1fn_x2
ROWS, INPUTS, OUTPUTS = 384, 256, 640
# PyTorch checks a call's shapes and types for every device, before a kernel says one of these.
NO_KERNEL = "CPU does not support swizzle|Invalid scaling configuration"


def values(codes, scales, types, swizzles):
    """What an operand stands for, by the layouts that PyTorch documents. The side that is summed along is last."""
    assert codes.is_contiguous()
    elements = (
        f4_unpacked_to_f32(unpack_uint4(codes.view(torch.uint8))) if codes.dtype == FP4 else codes.float()
    )
    (rows, columns), grid = elements.shape, scales[0]
    if types[0] in (ScalingType.BlockWise1x32, ScalingType.BlockWise1x16):
        assert swizzles[0] == SwizzleType.SWIZZLE_32_4_4 and grid.is_contiguous()
        grid = from_blocked(grid, rows, columns // (16 if codes.dtype == FP4 else 32)).float()
    elif types[0] == ScalingType.BlockWise1x128:
        assert (grid.shape, grid.stride()) == ((rows, columns // 128), (1, rows))
    elif types[0] == ScalingType.BlockWise128x128:
        padded = -(-columns // 512) * 4
        assert (grid.shape, grid.stride()) == ((padded, rows // 128), (1, padded))
        grid = grid.T[:, : columns // 128].repeat_interleave(128, 0)
    else:
        grid = grid.reshape(-1, 1)
    factor = scales[1] if len(scales) > 1 else 1
    return elements * grid.repeat_interleave(columns // grid.shape[1], 1) * factor


@pytest.fixture
def calls(monkeypatch):
    seen = []

    def stand_in(a, b, scales_a, types_a, scales_b, types_b, swizzles_a, swizzles_b, **options):
        seen.append((a.dtype, b.dtype, types_a[0].name, types_b[0].name))
        try:
            return scaled_mm(a, b, scales_a, types_a, scales_b, types_b, swizzles_a, swizzles_b, **options)
        except (RuntimeError, ValueError) as error:
            assert not a.is_meta and re.search(NO_KERNEL, str(error)), error
        first, second = values(a, scales_a, types_a, swizzles_a), values(b.T, scales_b, types_b, swizzles_b)
        return (first @ second.T).to(options["output_dtype"])

    monkeypatch.setattr(torch.nn.functional, "scaled_mm", stand_in)
    return seen


def step(recipe, device="cpu", rows=ROWS, inputs=INPUTS):
    torch.manual_seed(0)
    layer = convert(nn.Linear(inputs, OUTPUTS, False, device, torch.bfloat16), recipe)
    # Scales that differ from tile to tile show a wrong order.
    x, upstream = (
        (normal(rows, width) * normal(rows, 1).exp() * normal(width).exp()).to(device, torch.bfloat16)
        for width in (inputs, OUTPUTS)
    )
    output = layer(x.requires_grad_())
    return [output, *torch.autograd.grad(output, [x, layer.weight], upstream)]


CASES = [
    ("mxfp8", 100, E4M3, ["BlockWise1x32"] * 2),
    ("nvfp4", 100, FP4, ["BlockWise1x16"] * 2),
    ("mxfp8", 120, E4M3, ["BlockWise1x32"] * 2),
    ("fp8-blockwise", 90, E4M3, ["BlockWise1x128", "BlockWise128x128"]),
    ("fp8-rowwise", 90, E4M3, ["RowWise"] * 2),
    ("torchao/float8-tensorwise", 89, E4M3, ["TensorWise"] * 2),
]


@pytest.mark.parametrize(("recipe", "capability", "dtype", "scalings"), CASES)
def test_meta_tensors(monkeypatch, calls, recipe, capability, dtype, scalings):
    monkeypatch.setattr(_products, "capability_of", lambda _: capability)
    found = step(recipe, "meta")
    assert [own.shape for own in found] == [(ROWS, OUTPUTS), (ROWS, INPUTS), (OUTPUTS, INPUTS)]
    assert all(own.is_meta and own.dtype == torch.bfloat16 for own in found)
    # The weights' gradient is the product of two tensors that are no weights.
    assert calls == [(dtype, dtype, *scalings)] * 2 + [(dtype, dtype, scalings[0], scalings[0])]


@pytest.mark.parametrize(("recipe", "capability"), [case[:2] for case in CASES])
def test_the_scales_mean_what_dequantizing_does(monkeypatch, calls, recipe, capability):
    expected = step(recipe)
    assert not calls
    monkeypatch.setattr(_products, "capability_of", lambda _: capability)
    for found, own in zip(step(recipe), expected):
        assert (found - own).float().norm() < 0.005 * own.float().norm()
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("recipe", "capability", "sizes", "native"),
    [
        ("mxfp8", 90, {}, 0),
        ("fp8-blockwise", 100, {}, 0),
        ("fp8-rowwise", 80, {}, 0),
        ("mxfp4", 100, {}, 0),
        ("mxfp8", 100, {"rows": 37}, 2),
        ("nvfp4", 100, {"inputs": 48}, 0),
        ("fp8-blockwise", 90, {"rows": 64}, 0),
        ("fp8-rowwise", 90, {"rows": 0}, 0),
    ],
)
def test_other_products_take_dequantized_operands(monkeypatch, calls, recipe, capability, sizes, native):
    expected = step(recipe, **sizes)
    monkeypatch.setattr(_products, "capability_of", lambda _: capability)
    for found, own in zip(step(recipe, **sizes), expected):
        assert (found - own).float().norm() <= 0.005 * own.float().norm()
    assert len(calls) == native


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["mxfp8", "nvfp4", "fp8-blockwise", "fp8-rowwise"])
def test_a_real_gpu_agrees_with_dequantized_operands(monkeypatch, recipe):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    found = step(recipe, "cuda")
    monkeypatch.setattr(_products, "capability_of", lambda _: 0)
    for own, expected in zip(found, step(recipe, "cuda")):
        assert (own - expected).float().norm() < 0.01 * expected.float().norm()

"""torchao's dequantizers, given narrowcast's parts with no byte moved."""

import narrowcast
import pytest
import torch
from samples import assert_same_bytes, samples
from torchao.prototype.mx_formats.constants import DTYPE_FP6_E2M3, DTYPE_FP6_E3M2
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from torchao.quantization.quantize_.common import KernelPreference

LAYOUTS = pytest.mark.parametrize("layout", ["row-major", "128x4"])


@LAYOUTS
@pytest.mark.parametrize(
    "preset, element",
    [
        ("mxfp8", torch.float8_e4m3fn),
        ("ocp/mxfp8-e5m2", torch.float8_e5m2),
        ("mxfp6", DTYPE_FP6_E2M3),
        ("ocp/mxfp6-e3m2", DTYPE_FP6_E3M2),
        ("mxfp4", torch.float4_e2m1fn_x2),
    ],
    ids=str,
)
def test_mx(preset, element, layout):
    is_fp6 = isinstance(element, str)
    for x, context in samples(preset, torch.bfloat16, (1, 32), (-100, 100)):
        q = narrowcast.quantize(x, preset, packed=not is_fp6, scale_layout=layout)
        # torchao types FP4 as bytes.
        codes = q.codes.view(torch.uint8) if element == torch.float4_e2m1fn_x2 else q.codes
        theirs = MXTensor(
            codes, q.scales, element, 32, x.dtype, KernelPreference.EMULATED, None, layout == "128x4"
        )
        assert_same_bytes(q.dequantize(), theirs.dequantize(), context)


@LAYOUTS
@pytest.mark.parametrize("preset", ["nvfp4", "torchao/nvfp4", "torchao/nvfp4-one-level"])
def test_nvfp4(preset, layout):
    for x, context in samples(preset, torch.float32, (1, 16), (-80, 100)):
        q = narrowcast.quantize(x, preset, scale_layout=layout)
        theirs = NVFP4Tensor(
            q.codes, q.scales, 16, x.dtype, q.global_scale, is_swizzled_scales=layout == "128x4"
        )
        # torchao computes code * (scale * global_scale), with two roundings. The presets round once.
        roundings = 0 if q.global_scale is None else 3
        torch.testing.assert_close(
            q.dequantize(),
            theirs.dequantize(),
            rtol=roundings * 2**-24,
            atol=0,
            msg=lambda why, context=context: f"{context}: {why}",
        )
        # The same bytes, with torchao's order as the way back.
        if q.global_scale is not None:
            text = str(q.recipe).removesuffix("}") + "value: code * (scale * global_scale) }"
            reordered = narrowcast.fake_quantize(x, text)
            assert_same_bytes(reordered, theirs.dequantize(), context)

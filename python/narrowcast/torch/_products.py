"""Products of quantized matrices: by PyTorch's scaled multiplication where it can, and else of their values.

Dynamo traces this, except what is marked as constant. The layouts are those that `ScaledBlas.cpp` checks in PyTorch.
"""

from typing import Any

import torch
from torch import Tensor

from .._parts import QuantizedParts
from ._operands import Operand, dequantize
from ._quantizers import BLOCKWISE

# The bits of the value 1.
_ONES = {"e4m3": 0x38, "e5m2": 0x3C, "e2m1": 0x2}


def product(a: Operand, b: Operand, dtype: torch.dtype) -> Tensor:
    """`A @ B.T`, where each has the side that is summed along last."""
    # The same rotation on both sides cancels.
    rotated = a.quantizer.rotations[a.is_turned] == b.quantizer.rotations[b.is_turned]
    if rotated and _multiplies_natively(a, b, dtype):
        return _scaled_product(a, b, dtype)
    first, second = (dequantize(own.parts, dtype, rotated) for own in (a, b))
    return (first.t() if a.is_turned else first) @ (second if b.is_turned else second.t())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def capability_of(device: torch.device) -> int:
    """90 for an H100, and 0 where `scaled_mm` is not to be used."""
    has_all = hasattr(torch.nn.functional, "scaled_mm") and torch.version.cuda is not None
    if (
        device.type != "cuda"
        or not has_all
        or torch.torch_version.TorchVersion(str(torch.version.cuda)) < "12.9"
    ):
        return 0
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def _multiplies_natively(a: Operand, b: Operand, dtype: torch.dtype) -> bool:
    first, second = a.quantizer.scaling, b.quantizer.scaling
    if (
        first is None
        or second is None
        or not (a.is_scaled and b.is_scaled)
        or second.name not in first.partners
    ):
        return False
    if a.quantizer.format == b.quantizer.format == "e5m2" or (
        first.name == "RowWise" and dtype != torch.bfloat16
    ):
        return False
    sides = (*a.shape(), b.shape()[0])
    # Only blockwise scales tie down the first operand's rows.
    tied = sides if first.name in BLOCKWISE else sides[1:]
    return all(side > 0 for side in sides) and all(side % first.multiple == 0 for side in tied)


def _scaled_product(a: Operand, b: Operand, dtype: torch.dtype) -> Tensor:
    functional: Any = torch.nn.functional
    (scales_a, types_a, swizzles_a), (scales_b, types_b, swizzles_b) = _scales(a, False), _scales(b, True)
    result: Tensor = functional.scaled_mm(
        a.part("codes"),
        b.part("codes").t(),
        scales_a,
        [getattr(functional.ScalingType, name) for name in types_a],
        scales_b,
        [getattr(functional.ScalingType, name) for name in types_b],
        [getattr(functional.SwizzleType, name) for name in swizzles_a],
        [getattr(functional.SwizzleType, name) for name in swizzles_b],
        output_dtype=dtype,
    )
    return result


def _scales(operand: Operand, is_second: bool) -> tuple[list[Tensor], list[str], list[str]]:
    """The scales as `scaled_mm` takes them, with the names of their types and swizzles."""
    assert operand.quantizer.scaling is not None
    name, scales = operand.quantizer.scaling.name, operand.part("scales")
    if name == "TensorWise":
        return [_value_of_one(operand, scales)], [name], []
    if name == "BlockWise1x32":
        return [scales], [name], ["SWIZZLE_32_4_4"]
    if name == "BlockWise1x16":
        factor = _value_of_one(operand, scales.new_full((1, 1), _ONES["e4m3"], dtype=torch.uint8))
        return [scales, factor], [name, "TensorWise"], ["SWIZZLE_32_4_4", "NO_SWIZZLE"]
    scales = scales.reciprocal() if operand.quantizer.divides else scales
    if name == "RowWise":
        return [scales.view(1, -1) if is_second else scales], [name], []
    if name == "BlockWise1x128":
        return [scales.view(-1, operand.shape()[0]).t()], [name], []
    return [torch.nn.functional.pad(scales, (0, -scales.shape[1] % 4)).t()], [name], []


def _value_of_one(operand: Operand, scale: Tensor | None) -> Tensor:
    """What the code for 1 stands for under a scale. The recipe's own kernel says so, without leaving the device."""
    code = operand.part("codes").new_full((1, 1), _ONES[operand.quantizer.format], dtype=torch.uint8)
    one: QuantizedParts[Tensor] = QuantizedParts(
        operand.quantizer.recipe,
        (1, 1),
        operand.parts.dtype,
        codes=code,
        scales=scale,
        global_scale=operand.part("global_scale"),
        packed=True,
    )
    return dequantize(one, torch.float32, True).view(())

"""Products of quantized matrices: by PyTorch's scaled multiplication where it can, and else of their values.

Dynamo traces this, except what is marked as constant. The layouts are those that `ScaledBlas.cpp` checks in PyTorch.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _eager
from .._arrays import rules_of
from .._dispatch import needs_operator
from .._form import Form
from .._parts import QuantizedParts, assemble
from .._recipe import Recipe
from . import _routes


class Scaling(NamedTuple):
    """One of the ways in which `scaled_mm` takes scales."""

    name: str
    """In `torch.nn.functional.ScalingType`."""
    tiles: tuple[tuple[int | None, int | None], ...]
    formats: tuple[str, ...]
    scale_format: str | None
    """None stands for any."""
    scale_layout: str
    capabilities: tuple[int, int]
    """The first and the last of NVIDIA's that have it."""
    multiple: int
    """What the sides of a product must be multiples of."""
    partners: tuple[str, ...]
    """What the second operand may have, if the first has this."""


_FP8 = ("e4m3", "e5m2")
_BLOCKWISE = ("BlockWise1x128", "BlockWise128x128")
_SCALINGS = (
    Scaling("TensorWise", ((None, None),), _FP8, None, "row-major", (89, 129), 16, ("TensorWise",)),
    Scaling("RowWise", ((1, None),), ("e4m3",), "f32", "row-major", (89, 129), 16, ("RowWise",)),
    Scaling("BlockWise1x128", ((1, 128),), _FP8, "f32", "deepgemm", (90, 90), 128, _BLOCKWISE),
    Scaling("BlockWise128x128", ((128, 128),), _FP8, "f32", "row-major", (90, 90), 128, ()),
    Scaling("BlockWise1x32", ((1, 32), (32, 32)), _FP8, "e8m0", "128x4", (100, 129), 32, ("BlockWise1x32",)),
    Scaling(
        "BlockWise1x16", ((1, 16), (16, 16)), ("e2m1",), "e4m3", "128x4", (100, 129), 32, ("BlockWise1x16",)
    ),
)
# The bits of the value 1.
_ONES = {"e4m3": 0x38, "e5m2": 0x3C, "e2m1": 0x2}


class Quantizer(NamedTuple):
    """All that a layer needs to know about the recipe for one of its tensors."""

    recipe: str
    name: str
    format: str
    has_transposed: bool
    """Whether one kernel gives both directions."""
    rotations: tuple[str | None, str | None]
    """Along the rows, and along the columns."""
    scaling: Scaling | None
    divides: bool
    """Whether a value is its code over its scale."""


def quantizer_for(recipe: Recipe) -> Quantizer:
    native = recipe._native
    rules = {rule.name: rule for rule in rules_of(native, "bf16", Form())}
    if native.has_x() or any(rule.role == "input" for rule in rules.values()):
        raise ValueError(
            f"the recipe `{recipe.name}` has `x` or an `input`, which a layer cannot give a meaning"
        )
    try:
        has_transposed = bool(rules_of(native, "bf16", Form().only("rows+transposed")))
    except ValueError:
        has_transposed = False
    of_rows, of_columns = (own and own[1] for own in native.rotations())
    power, has_factor = native.scaling() or (None, False)

    def suits(scaling: Scaling) -> bool:
        if (
            power is None
            or rules["codes"].format not in scaling.formats
            or tuple(native.tile()) not in scaling.tiles
        ):
            return False
        if scaling.scale_format is None:
            return True
        # A scale of the input's type is never f32 here, since the rules are those for bf16.
        is_plain = power == 1 or (power == -1 and scaling.scale_format == "f32")
        has_room = not has_factor or scaling.name == "BlockWise1x16"
        return is_plain and has_room and rules["scales"].format == scaling.scale_format

    scaling = next(filter(suits, _SCALINGS), None)
    rotations = of_rows, of_columns if has_transposed else of_rows
    return Quantizer(
        recipe._text, recipe.name, rules["codes"].format, has_transposed, rotations, scaling, power == -1
    )


class Operand(NamedTuple):
    """A quantized matrix, as one side of a product that sums along its rows or, if it is turned, its columns."""

    quantizer: Quantizer
    parts: QuantizedParts[Tensor]
    is_turned: bool
    is_scaled: bool
    """Whether its scales lie as `scaled_mm` takes them on its device."""

    def shape(self) -> tuple[int, int]:
        """The side that the product keeps, and the one that it sums along."""
        rows, columns = self.parts.shape
        return (columns, rows) if self.is_turned else (rows, columns)

    def part(self, name: str) -> Any:
        return getattr(self.parts, name if self.parts.directions == "rows" else f"column_{name}")


def operands(x: Tensor, quantizer: Quantizer, by_rows: bool, by_columns: bool, capability: int) -> list[Any]:
    """The matrix as an operand along its rows and along its columns, or None for a direction that is not wanted."""
    scaling = quantizer.scaling
    is_scaled = scaling is not None and scaling.capabilities[0] <= capability <= scaling.capabilities[1]
    form = Form(True, scaling.scale_layout if scaling is not None and is_scaled else "row-major")
    if not (by_columns and quantizer.has_transposed):
        rows = _quantize(x, quantizer.recipe, form) if by_rows else None
        turned = Form(True, form.scale_layout, axis=0)
        columns = _quantize(x, quantizer.recipe, turned) if by_columns else None
    elif by_rows:
        stored = _quantize(x, quantizer.recipe, form.only("rows+transposed"))._stored()
        rows, columns = (
            assemble(
                QuantizedParts,
                quantizer.recipe,
                x.shape,
                x.dtype,
                form.only(direction),
                {
                    name: own
                    for name, own in stored.items()
                    if name.startswith("column_") == (direction != "rows")
                },
            )
            for direction in ("rows", "transposed")
        )
    else:
        rows, columns = None, _quantize(x, quantizer.recipe, form.only("transposed"))
    return [
        None if parts is None else Operand(quantizer, parts, is_turned, is_scaled)
        for parts, is_turned in ((rows, False), (columns, True))
    ]


def product(a: Operand, b: Operand, dtype: torch.dtype) -> Tensor:
    """`A @ B.T`, where each has the side that is summed along last."""
    # The same rotation on both sides cancels.
    rotated = a.quantizer.rotations[a.is_turned] == b.quantizer.rotations[b.is_turned]
    if rotated and _multiplies_natively(a, b, dtype):
        return _scaled_product(a, b, dtype)
    first, second = (_dequantize(own.parts, dtype, rotated) for own in (a, b))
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
    tied = sides if first.name in _BLOCKWISE else sides[1:]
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
    return _dequantize(one, torch.float32, True).view(())


def _quantize(x: Tensor, recipe: str, form: Form) -> QuantizedParts[Tensor]:
    call = _routes.quantize if needs_operator(x, ()) else _eager.quantize
    return call(QuantizedParts, x, recipe, "auto", None, None, None, None, (0, 0), form, None)


def _dequantize(parts: QuantizedParts[Tensor], dtype: torch.dtype, rotated: bool) -> Tensor:
    call = _routes.dequantize if needs_operator(parts._any_codes(), ()) else _eager.dequantize
    # A kernel saturates, but a loss scaler has to see what overflows f16.
    wide = torch.float32 if dtype is torch.float16 else dtype
    values: Tensor = call(parts, wide, "auto", None, None, rotated, False)
    return values.to(dtype)

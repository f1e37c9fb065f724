"""Quantizes a matrix for the products that take it. Dynamo traces this."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _eager
from .._dispatch import needs_operator
from .._form import Form
from .._parts import QuantizedParts, assemble
from . import _routes
from ._quantizers import Quantizer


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
        both = _quantize(x, quantizer.recipe, form.only("rows+transposed"))
        rows, columns = _output_of(both, "rows"), _output_of(both, "transposed")
    else:
        rows, columns = None, _quantize(x, quantizer.recipe, form.only("transposed"))
    return [
        None if parts is None else Operand(quantizer, parts, is_turned, is_scaled)
        for parts, is_turned in ((rows, False), (columns, True))
    ]


def _output_of(both: QuantizedParts[Tensor], direction: str) -> QuantizedParts[Tensor]:
    is_column = direction != "rows"
    stored = {name: own for name, own in both._stored().items() if name.startswith("column_") == is_column}
    return assemble(
        QuantizedParts, both._recipe, both.shape, both.dtype, both._form().only(direction), stored
    )


def _quantize(x: Tensor, recipe: str, form: Form) -> QuantizedParts[Tensor]:
    call = _routes.quantize if needs_operator(x, ()) else _eager.quantize
    return call(QuantizedParts, x, recipe, "auto", None, None, None, None, (0, 0), form, None)


def dequantize(parts: QuantizedParts[Tensor], dtype: torch.dtype, rotated: bool) -> Tensor:
    call = _routes.dequantize if needs_operator(parts._any_codes(), ()) else _eager.dequantize
    # A kernel saturates, but a loss scaler has to see what overflows f16.
    wide = torch.float32 if dtype is torch.float16 else dtype
    values: Tensor = call(parts, wide, "auto", None, None, rotated, False)
    return values.to(dtype)

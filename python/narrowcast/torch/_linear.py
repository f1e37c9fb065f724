"""A linear layer whose products take quantized operands. Dynamo traces this."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._form import Form
from .._parts import QuantizedParts, assemble
from . import _products, _routes
from ._operands import Operand, operands
from ._products import product
from ._quantizers import Quantizer


class Quantizers(NamedTuple):
    """Without one for the gradients, only the forward pass is quantized. There the others may be None too."""

    weights: Quantizer | None
    inputs: Quantizer | None
    gradients: Quantizer | None


class QuantizedLinear(nn.Linear):
    """What `convert` makes of a `Linear`. Its parameters stay as they were, and are quantized in each call."""

    _quantizers: Quantizers

    def forward(self, input: Tensor) -> Tensor:
        weights, inputs, gradients = self._quantizers
        if gradients is None:
            return nn.functional.linear(_estimate(input, inputs), _estimate(self.weight, weights), self.bias)
        if input.shape[-1:] != self.weight.shape[1:]:
            raise RuntimeError(
                f"the layer takes rows of {self.weight.shape[1]}, not the shape {list(input.shape)}"
            )
        device = input.device.type
        is_autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if is_autocast else input.dtype
        matrix = input.reshape(-1, input.shape[-1])
        # An exported program holds only the forward pass.
        has_backward = torch.is_grad_enabled() and not torch.compiler.is_exporting()
        rows = _Products.apply(matrix, self.weight, self._quantizers, dtype, has_backward)
        # As in `matmul`. Changing a true view in place would drop the hooks that FSDP puts on it.
        output: Tensor = torch.ops.aten._unsafe_view(rows, [*input.shape[:-1], rows.shape[-1]])
        return output if self.bias is None else output + self.bias.to(dtype)

    def extra_repr(self) -> str:
        names = (f"{role}={own.name}" for role, own in self._quantizers._asdict().items() if own is not None)
        return ", ".join([super().extra_repr(), *names])


QuantizedLinear.__module__ = "narrowcast.torch"


def _estimate(x: Tensor, quantizer: Quantizer | None) -> Tensor:
    if quantizer is None:
        return x
    values: Tensor = _routes.fake_quantize(
        x, quantizer.recipe, "auto", None, None, None, None, (0, 0), False, Form(), None
    )
    return values


def _capability(x: Tensor) -> int:
    """A matrix kernel's order of scales cannot be cut into shards."""
    return 0 if _routes.is_distributed(x) else _products.capability_of(x.device)


class _Products(torch.autograd.Function):
    """`x @ weight.T`, and the two products of its gradients. Those take the columns that the forward pass leaves."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, quantizers: Any, dtype: torch.dtype, has_backward: bool
    ) -> Tensor:
        for_x, for_weight = (has_backward and own for own in ctx.needs_input_grad[:2])
        x_rows, x_columns = operands(x, quantizers.inputs, True, for_weight, _capability(x))
        weight_rows, weight_columns = operands(weight, quantizers.weights, True, for_x, _capability(x))
        kept = [x_columns, weight_columns]
        # Only what is saved so can be dropped by activation checkpointing, or be moved by a hook.
        ctx.save_for_backward(
            *[part for own in kept if own is not None for part in own.parts._stored().values()]
        )
        ctx.kept = [None if own is None else _outline(own) for own in kept]
        ctx.gradients, ctx.dtype = quantizers.gradients, dtype
        ctx.placements = getattr(weight, "placements", None)
        return product(x_rows, weight_rows, dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "quantized gradients have no derivative: for `create_graph`, use `forward_only`"
            )
        saved = iter(ctx.saved_tensors)
        x_columns, weight_columns = (None if own is None else _filled(own, saved) for own in ctx.kept)
        rows, columns = operands(
            gradient, ctx.gradients, weight_columns is not None, x_columns is not None, _capability(gradient)
        )
        of_x = None if weight_columns is None else product(rows, weight_columns, ctx.dtype)
        of_weight = None if x_columns is None else product(columns, x_columns, ctx.dtype)
        if of_weight is not None and ctx.placements is not None:
            of_weight = _cut_like(of_weight, ctx.placements)
        return of_x, of_weight, None, None, None


def _cut_like(gradient: Any, placements: Any) -> Any:
    """Where an operand had to be gathered, each rank keeps only the gradient of its own shard."""
    kept = [wanted if own.is_replicate() else own for own, wanted in zip(gradient.placements, placements)]
    return gradient.redistribute(gradient.device_mesh, kept)


def _outline(operand: Operand) -> tuple[Any, ...]:
    """All of a turned operand but its tensors."""
    parts = operand.parts
    return (
        operand.quantizer,
        operand.is_scaled,
        parts.shape,
        parts.dtype,
        parts._form(),
        list(parts._stored()),
    )


def _filled(outline: tuple[Any, ...], tensors: Any) -> Operand:
    quantizer, is_scaled, shape, dtype, form, names = outline
    stored = {name: next(tensors) for name in names}
    return Operand(
        quantizer, assemble(QuantizedParts, quantizer.recipe, shape, dtype, form, stored), True, is_scaled
    )

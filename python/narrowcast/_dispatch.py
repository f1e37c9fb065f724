"""Tells which calls PyTorch has to see as operators. Dynamo traces this."""

import sys
from collections.abc import Mapping


def needs_operator(
    x: object, differentiable: bool = False, inputs: Mapping[str, object] | None = None
) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor):
        return False
    if (
        torch.compiler.is_compiling()
        or (type(x) is not torch.Tensor and type(x) is not torch.nn.Parameter)
        or x.is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return True
    if differentiable and torch.autograd.forward_ad._current_level >= 0:
        return True
    if not differentiable or not torch.is_grad_enabled():
        return False
    return bool(
        x.requires_grad or (inputs and any(getattr(v, "requires_grad", False) for v in inputs.values()))
    )

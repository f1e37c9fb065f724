"""Tells which calls PyTorch has to see as operators. Dynamo traces this."""

import sys
from collections.abc import Collection


def needs_operator(x: object, others: Collection[object], differentiable: bool = False) -> bool:
    """`others` are the rest of what the call reads."""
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
        or any(map(defines_operators, others))
    ):
        return True
    if differentiable and torch.autograd.forward_ad._current_level >= 0:
        return True
    if not differentiable or not torch.is_grad_enabled():
        return False
    return bool(x.requires_grad or any(getattr(other, "requires_grad", False) for other in others))


def defines_operators(value: object) -> bool:
    """Whether it is a tensor such as a `DTensor`, whose class decides what its values are."""
    if value is None:
        return False
    plain = sys.modules["torch"].Tensor.__torch_dispatch__
    return getattr(type(value), "__torch_dispatch__", plain) is not plain

"""PyTorch's tensors, as plain memory. Gradients and tracing are in `narrowcast.torch`."""

from collections.abc import Sequence

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _native
from ._arrays import TYPE_NAMES
from ._framework import Array, Framework, Options, Slot

# With deterministic algorithms PyTorch fills new memory, and it cannot fill this type.
_FP4 = torch.float4_e2m1fn_x2


class PyTorch(Framework):
    name = "PyTorch"

    def __init__(self) -> None:
        # Its integers of fewer than 8 bits are names only: no operation takes them.
        known = {format: name for format, name in TYPE_NAMES.items() if not name.endswith(("int2", "int4"))}
        self.types = {format: getattr(torch, name) for format, name in known.items() if hasattr(torch, name)}
        self.packed_types = {"e2m1": _FP4}
        self.unsigned_types = {8: torch.uint8, 16: torch.uint16, 32: torch.uint32}

    def run(
        self, kernel: _native.Kernel, given: list[Array], results: Sequence[Slot], options: Options
    ) -> list[Array]:
        device = given[0].device
        out = [_empty(shape, dtype, device) for _, shape, dtype in results]
        kernel.run(self, given + out, *options)
        return out

    def run_into(
        self, kernel: _native.Kernel, given: list[Array], out: list[Array], options: Options
    ) -> None:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in out):
            raise ValueError("`out` requires a gradient: write it under torch.no_grad()")
        kernel.run(self, given + out, *options)
        # So that a backward pass that saved the old values notices.
        torch.autograd.graph.increment_version(out)

    def full(self, like: Array, slot: Slot, value: float) -> Array:
        return torch.full(slot.shape, value, dtype=slot.dtype, device=like.device)

    def export(self, tensor: Array) -> object:
        """A DLPack capsule, or None if the memory does not hold the values."""
        try:
            return None if tensor.is_neg() else to_dlpack(tensor)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"narrowcast takes dense tensors, not {tensor.layout} on {tensor.device}"
            ) from error

    def copy(self, tensor: Array) -> Array:
        plain = tensor.view(torch.uint8) if tensor.dtype is _FP4 else tensor.detach()
        return plain.clone(memory_format=torch.contiguous_format)

    def stream(self, like: Array) -> int:
        return int(torch.cuda.current_stream(like.device).cuda_stream)

    def workspace(self, like: Array, size: int) -> Array:
        return torch.empty(size=(size,), dtype=torch.uint8, device=like.device)


def _empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Array:
    if dtype is _FP4 and torch.are_deterministic_algorithms_enabled():
        return _empty(shape, torch.uint8, device).view(dtype)
    # PyTorch parses a positional shape more slowly.
    return torch.empty(size=shape, dtype=dtype, device=device)


FRAMEWORK = PyTorch()

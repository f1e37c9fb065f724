"""PyTorch's tensors, as plain memory. Gradients and tracing are in `narrowcast.torch`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _native
from ._arrays import TYPE_NAMES
from ._dispatch import defines_operators
from ._framework import Array, Dtype, Framework, Options, Slot, check_ends

# With deterministic algorithms PyTorch fills new memory, and it cannot fill this type.
_FP4 = torch.float4_e2m1fn_x2


class PyTorch(Framework):
    name = "PyTorch"

    def __init__(self) -> None:
        # PyTorch's integers of fewer than 8 bits are names only: no operation takes them.
        known = {format: name for format, name in TYPE_NAMES.items() if not name.endswith(("int2", "int4"))}
        self.types = {format: getattr(torch, name) for format, name in known.items() if hasattr(torch, name)}
        self.packed_types = {"e2m1": _FP4}
        self.unsigned_types = {8: torch.uint8, 16: torch.uint16, 32: torch.uint32}

    def new_seed(self, given: Sequence[Array]) -> torch.Tensor:
        return draw_seed(given[0])

    def checked_options(self, threads: int | None, seed: Any, origin: Sequence[int]) -> Options:
        """A tensor's value is checked when it is read."""
        threads, _, origin = super().checked_options(
            threads, None if isinstance(seed, torch.Tensor) else seed, origin
        )
        return threads, seed, origin

    def run(
        self, kernel: _native.Kernel, given: list[Array], results: Sequence[Slot], options: Options
    ) -> list[Array]:
        device = given[0].device
        out = [_empty(shape, dtype, device) for _, shape, dtype in results]
        self._launch(kernel, given + out, options)
        return out

    def run_into(
        self, kernel: _native.Kernel, given: list[Array], out: list[Array], options: Options
    ) -> None:
        for tensor in filter(defines_operators, out):
            raise TypeError(f"`out` must be a plain tensor, not a {type(tensor).__name__}")
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in out):
            raise ValueError("`out` requires a gradient: write it under torch.no_grad()")
        self._launch(kernel, given + out, options)
        # So that a backward pass that saved the old values notices.
        torch.autograd.graph.increment_version(out)

    def _launch(self, kernel: _native.Kernel, arrays: list[Array], options: Options) -> None:
        threads, seed, origin = options
        if isinstance(seed, torch.Tensor):
            seed = read_seed(seed, arrays[0])
        if isinstance(seed, torch.Tensor):
            kernel.run(self, arrays, threads, None, origin, seed.data_ptr())
        else:
            kernel.run(self, arrays, threads, seed, origin)

    def full(self, like: Array, slot: Slot, value: float) -> Array:
        return torch.full(slot.shape, value, dtype=slot.dtype, device=like.device)

    def ends(self, like: Array, given: Any) -> Array:
        ends = given if isinstance(given, torch.Tensor) else torch.tensor(given)
        check_ends(not (ends.is_floating_point() or ends.is_complex() or ends.dtype is torch.bool), ends)
        if ends.dtype is not torch.int32:
            ends = ends.long().clamp(-1, 2**31 - 1)
        return ends.to(like.device, torch.int32, copy=True)

    def take(self, array: Array, positions: Any) -> Array:
        return torch.nn.functional.pad(as_bits(array), (0, 1))[..., positions].view(array.dtype)

    def select(self, array: Array, key: tuple[Any, ...]) -> Array:
        return as_bits(array)[key].view(array.dtype)

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        return as_bits(array).reshape(shape).view(array.dtype)

    def concatenate(self, matrices: Sequence[Array]) -> Array:
        return torch.cat(list(matrices), 1)

    def to(self, array: Array, device: Any, non_blocking: bool) -> Array:
        if isinstance(device, torch.dtype):
            raise TypeError("`to` takes a device: for values of a type, call `dequantize`")
        return as_bits(array).to(torch.device(device), non_blocking=non_blocking).view(array.dtype)

    def type_named(self, name: str) -> Dtype:
        return getattr(torch, name)

    def to_bytes(self, array: Array) -> bytes:
        if defines_operators(array) or array.is_meta:
            raise TypeError(f"a {type(array).__name__} on {array.device} has no values of its own")
        values = array.detach().resolve_conj().resolve_neg()
        flat = self.copy(values.cpu()).view(-1)
        data: bytes = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        return data

    def from_bytes(self, data: bytearray, dtype: Dtype, shape: Sequence[int]) -> Array:
        if not data:
            return _empty(tuple(shape), dtype, torch.device("cpu"))
        return torch.frombuffer(data, dtype=dtype).view(tuple(shape))

    def export(self, tensor: Array) -> object:
        """A DLPack capsule, or None if the memory does not hold the values."""
        try:
            capsule = None if tensor.is_neg() else to_dlpack(tensor)
            has_memory = _has_memory(tensor)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"narrowcast takes dense tensors, not a {type(tensor).__name__} of {tensor.layout} on {tensor.device}"
            ) from error
        if not has_memory:
            raise TypeError(
                f"the {type(tensor).__name__} has a shape, but no memory of its own that holds it"
            )
        return capsule

    def copy(self, tensor: Array) -> Array:
        plain = tensor.view(torch.uint8) if tensor.dtype is _FP4 else tensor.detach()
        return plain.clone(memory_format=torch.contiguous_format)

    def stream(self, like: Array) -> int:
        return int(torch.cuda.current_stream(like.device).cuda_stream)

    def workspace(self, like: Array, size: int) -> Array:
        return torch.empty(size=(size,), dtype=torch.uint8, device=like.device)


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    """A view as integers. Many operations lack PyTorch's narrow floats and its unsigned integers."""
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))


def draw_seed(x: torch.Tensor) -> torch.Tensor:
    """From a generator that `torch.manual_seed` sets and activation checkpointing restores.

    The CPU's costs no launch, but only the GPU's goes on in each replay of a graph. Compiled code may become one.
    """
    is_replayed = x.is_cuda and (torch.compiler.is_compiling() or torch.cuda.is_current_stream_capturing())
    return torch.randint(2**63 - 1, (), dtype=torch.int64, device=x.device if is_replayed else "cpu")


def read_seed(seed: torch.Tensor, x: torch.Tensor) -> int | torch.Tensor:
    """The seed as a number, or as a word on the GPU of `x` for the kernel to read."""
    if seed.is_cuda and seed.device == x.device:
        if seed.numel() != 1 or seed.is_floating_point() or seed.is_complex():
            raise TypeError(f"`seed` must be one integer, not {seed.dtype}{list(seed.shape)}")
        return seed.resolve_neg().to(torch.int64)
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        raise ValueError(
            f"a CUDA graph would keep the value that `seed` has now: put it on {x.device}, or pass an integer"
        )
    number = seed.__index__()
    FRAMEWORK.checked_options(None, number, (0, 0))
    return number


def _has_memory(tensor: Array) -> bool:
    """A tensor that wraps another has none, and FSDP frees a parameter's. DLPack gives an address all the same."""
    values = tensor.numel()
    if values == 0:
        return True
    if not tensor.is_contiguous():
        values = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    storage = tensor.untyped_storage()
    end = (tensor.storage_offset() + values) * tensor.itemsize
    return bool(storage.data_ptr() and end <= storage.nbytes())


def _empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Array:
    if dtype is _FP4 and torch.are_deterministic_algorithms_enabled():
        return _empty(shape, torch.uint8, device).view(dtype)
    # PyTorch parses a positional shape more slowly.
    return torch.empty(size=shape, dtype=dtype, device=device)


FRAMEWORK = PyTorch()

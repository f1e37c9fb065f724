"""Passes CPU tensors off as a GPU's, and prints as JSON what the stand-in driver is then asked to do.

The argument is the driver's library. Its kernels compute nothing.
"""

import ctypes
import json
import os
import sys
import types
from pathlib import Path
from unittest import mock

import narrowcast
import torch
from arrays import LAYERED
from narrowcast import _torch_arrays

CPU, CUDA = 1, 2
LOG = Path(os.environ["FAKE_LOG"])

# Loading a library by its path makes it the one that its name finds.
driver = ctypes.CDLL(sys.argv[1])
driver.fake_stream.restype = ctypes.c_size_t
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
current = types.SimpleNamespace(device=0, cuda_stream=0)
left_on_cpu, seed_on_cpu = torch.ones(64), torch.tensor(5)


class TensorHead(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


def to_dlpack(tensor):
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    head = TensorHead.from_address(capsule_pointer(capsule, b"dltensor"))
    head.device_type, head.device_id = (CPU, 0) if tensor is left_on_cpu else (CUDA, current.device)
    return capsule


def new_stream(device):
    driver.fake_bind(device)
    stream = driver.fake_stream()
    # The thread's context is never the tensors'.
    driver.fake_bind(1 - device)
    return stream


def observe(call, device=1):
    current.device, current.cuda_stream = device, new_stream(device)
    LOG.write_text("")
    seen = {"stream": current.cuda_stream}
    try:
        seen["addresses"] = [tensor.data_ptr() for tensor in call()]
    except (RuntimeError, ValueError) as error:
        seen["error"] = f"{type(error).__name__}: {error}"
    lines = [line.split() for line in LOG.read_text().splitlines()]
    seen["calls"] = [dict((field.split("=") for field in fields), name=name) for name, *fields in lines]
    return seen | {"bound_after": driver.fake_bound()}


def quantize(x, recipe="mxfp8", **options):
    result = narrowcast.quantize(x, recipe, **options)
    tensors = (x, result.codes, result.scales, result.global_scale, *result.fields.values())
    return [tensor for tensor in tensors if tensor is not None]


def dequantize(codes, scales):
    quantized = narrowcast.Quantized("mxfp8", codes.shape, torch.float32, codes=codes, scales=scales)
    return codes, scales, quantized.dequantize()


def grouped(x):
    """The ends are never read on the host, so these wrong ones pass."""
    result = narrowcast.quantize(x, "mxfp8", outputs="rows+transposed", group_ends=torch.tensor([9, 2]))
    return x, result.codes, result.column_codes, result.column_scales, result.group_ends


def dequantize_fields(x):
    quantized = narrowcast.quantize(x, LAYERED)
    return quantized.codes, *quantized.fields.values(), quantized.dequantize()


def captured(x, seed=None):
    """Tensors claim to be on a GPU whose stream is being captured, all but `seed_on_cpu`."""
    drawn = []

    def randint(*arguments, device, **options):
        assert device == x.device
        drawn.append(torch.zeros((), dtype=torch.int64))
        return drawn[-1]

    with (
        mock.patch.object(torch.Tensor, "is_cuda", property(lambda own: own is not seed_on_cpu), create=True),
        mock.patch.object(torch.cuda, "is_current_stream_capturing", lambda: True),
        mock.patch.object(torch, "randint", randint),
    ):
        narrowcast.fake_quantize(x, "recipe r { format: e4m3, rounding: stochastic }", seed=seed)
    (word,) = drawn or [seed]
    return x, word


def main():
    assert driver.cuInit(0) == 0
    _torch_arrays.to_dlpack, torch.cuda.current_stream = to_dlpack, lambda device: current
    x, codes = torch.ones(4, 64), torch.zeros(4, 64, dtype=torch.uint8)
    scaled = "recipe r { input gain per column, x: input * gain, format: int8 }"
    seen = {
        "first": observe(lambda: quantize(x)),
        "again": observe(lambda: quantize(x)),
        "other device": observe(lambda: quantize(x), device=0),
        "columns": observe(lambda: quantize(x[:, 32:])),
        "workspace": observe(lambda: quantize(x, "torchao/float8-tensorwise")),
        "dequantize": observe(lambda: dequantize(codes, torch.zeros(4, 2, dtype=torch.uint8))),
        "fields": observe(lambda: quantize(x, LAYERED)),
        "dequantize fields": observe(lambda: dequantize_fields(x)),
        "fake_quantize": observe(lambda: (x, narrowcast.fake_quantize(x, "mxfp8"))),
        "groups": observe(lambda: grouped(x)),
        "drawn seed": observe(lambda: captured(x)),
        "given seed": observe(lambda: captured(x, torch.tensor(5))),
        "CPU seed": observe(lambda: captured(x, seed_on_cpu)),
        "empty": observe(lambda: quantize(x[:0])),
        "CPU back end": observe(lambda: quantize(x, backend="cranelift")),
        "CPU input": observe(lambda: quantize(x, scaled, inputs={"gain": left_on_cpu})),
    }
    print(json.dumps(seen))


if __name__ == "__main__":
    main()

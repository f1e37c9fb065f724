"""A tensor that has no memory of its own gives values or an exception, in every argument."""

import contextlib

import narrowcast
import pytest
import torch
from arrays import LAYERED
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, init_device_mesh
from torch.testing._internal.two_tensor import TwoTensor
from torch_checks import assert_same, normal

GATED = "recipe gated { input gate per element, x: input * gate, tile: [1, 32], format: int8, scale: f32 = amax / 127 }"
X = normal(4, 64)


@pytest.fixture(scope="module")
def mesh():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    torch.distributed.destroy_process_group()


def freed(tensor):
    """Mimics the view of a parameter that FSDP leaves."""
    view = tensor[1:]
    tensor.untyped_storage().resize_(0)
    return view


def fake(tensor):
    return torch._subclasses.FakeTensorMode().from_tensor(tensor)[1:]


# Each gives all rows but the first, so that its address is not null even without memory.
KINDS = {
    "DTensor": lambda tensor, mesh: DTensor.from_local(tensor, mesh)[1:],
    "AsyncCollectiveTensor": lambda tensor, _: AsyncCollectiveTensor(tensor[1:]),
    "TwoTensor": lambda tensor, _: TwoTensor(tensor, tensor.clone())[1:],
    "freed": lambda tensor, _: freed(tensor),
    "meta": lambda tensor, _: tensor.to("meta")[1:],
    "fake": lambda tensor, _: fake(tensor),
    "zero": lambda tensor, _: torch._efficientzerotensor(tensor.shape, dtype=tensor.dtype)[1:],
}


def with_part(name, wrap, call):
    quantized = narrowcast.quantize(X, GATED, inputs={"gate": X})
    setattr(quantized, name, wrap(getattr(quantized, name)))
    return call(quantized)


def with_field(wrap):
    quantized = narrowcast.quantize(X, LAYERED)
    quantized.fields["low"] = wrap(quantized.fields["low"])
    return quantized.dequantize()


CALLS = {
    "inputs": lambda wrap: narrowcast.fake_quantize(X, GATED, inputs={"gate": wrap(X)}),
    "inputs of quantize": lambda wrap: narrowcast.quantize(X, GATED, inputs={"gate": wrap(X)}).scales,
    "out": lambda wrap: narrowcast.fake_quantize(X, "mxfp8", out=wrap(X)),
    "out of dequantize": lambda wrap: narrowcast.quantize(X, "mxfp8").dequantize(out=wrap(X)),
    "scales": lambda wrap: with_part("scales", wrap, lambda q: q.dequantize()),
    "field": with_field,
    "scales of out": lambda wrap: with_part(
        "scales", wrap, lambda q: narrowcast.quantize(X, GATED, inputs={"gate": X}, out=q).scales
    ),
}


def wrapper(kind, mesh):
    return lambda tensor: KINDS[kind](torch.cat([tensor[:1], tensor]), mesh)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", KINDS)
def test_another_argument(mesh, kind, call):
    has_values = kind in ("AsyncCollectiveTensor", "TwoTensor") and "out" not in call
    refusal = pytest.raises((TypeError, ValueError, RuntimeError, AssertionError))
    with contextlib.nullcontext() if has_values else refusal:
        found = CALLS[call](wrapper(kind, mesh))
    if has_values:
        assert_same(getattr(found, "a", found), CALLS[call](torch.clone))


def test_the_tensor_itself(mesh):
    with pytest.raises(TypeError, match="no memory"):
        narrowcast.fake_quantize(wrapper("freed", mesh)(X), "mxfp8")
    values = narrowcast.fake_quantize(wrapper("DTensor", mesh)(X), "mxfp8")
    assert_same(values.full_tensor(), narrowcast.fake_quantize(X, "mxfp8"))


def test_a_subclass_with_memory_of_its_own_is_read_and_written():
    class Tagged(torch.Tensor):
        pass

    out = torch.empty_like(X).as_subclass(Tagged)
    narrowcast.fake_quantize(X, GATED, inputs={"gate": X.as_subclass(Tagged)}, out=out)
    assert_same(out, narrowcast.fake_quantize(X, GATED, inputs={"gate": X}))

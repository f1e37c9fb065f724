"""Runs each `check_` function on two gloo ranks, and prints as JSON what each one raised."""

import copy
import json
import os
import sys
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import narrowcast
import torch
import torch.distributed as dist
from arrays import LAYERED
from narrowcast.torch import convert
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch_checks import DITHER, FUSED, arrays, assert_same, normal

GRADIENTS = "transformer-engine/nvfp4-gradients"
RANGE = "recipe range { format: uint8, scale: f32 = (tensor.max - tensor.min) / 255, zero_point: -tensor.min / scale }"


def uneven(*shape):
    """Each half of each dimension has other extremes."""
    x = normal(*shape)
    for dimension, size in enumerate(shape):
        x.narrow(dimension, size // 2, size - size // 2).mul_(2 + dimension)
    return x


def whole(tensor):
    """Collectives lack the narrow floats."""
    if tensor.itemsize > 1:
        return tensor.full_tensor()
    local = tensor.to_local().view(torch.uint8)
    return DTensor.from_local(local, tensor.device_mesh, tensor.placements).full_tensor().view(tensor.dtype)


def assert_whole_bytes(mesh, x, placement, recipe, **options):
    shards = distribute_tensor(x, mesh, [placement], src_data_rank=None)
    found, expected = (narrowcast.quantize(own, recipe, seed=5, **options) for own in (shards, x))
    assert arrays(found).keys() == arrays(expected).keys()
    for name, own in arrays(found).items():
        assert_same(whole(own), arrays(expected)[name])
    for columns in {False, "+" in options.get("outputs", "")}:
        assert_same(found.dequantize(columns=columns).full_tensor(), expected.dequantize(columns=columns))
    if not options.keys() & {"outputs", "scale_layout", "packed"}:
        values = narrowcast.fake_quantize(shards, recipe, seed=5, **options)
        assert values.placements == shards.placements
        assert_same(values.full_tensor(), narrowcast.fake_quantize(x, recipe, seed=5, **options))


def check_shards_get_the_bytes_of_the_whole(mesh):
    x = uneven(2, 32, 128)
    for placement in (Shard(0), Shard(1), Shard(2), Replicate()):
        for recipe in ("nvfp4", DITHER, RANGE, LAYERED, "torchao/float8-rowwise", "bitnet/absmean"):
            assert_whole_bytes(mesh, x, placement, recipe)
        for recipe in (GRADIENTS, "torchao/float8-rowwise", "torchao/float8-tensorwise"):
            assert_whole_bytes(mesh, x, placement, recipe, outputs="rows+transposed")
        assert_whole_bytes(mesh, x, placement, GRADIENTS, outputs="rows+columns")
        assert_whole_bytes(mesh, x, placement, GRADIENTS, stack=True)
        assert_whole_bytes(mesh, x, placement, GRADIENTS, axis=1)
        assert_whole_bytes(mesh, x, placement, GRADIENTS, group_ends=[5, 64])
        assert_whole_bytes(mesh, x, placement, "nvfp4", scale_layout="128x4")
        assert_whole_bytes(mesh, x, placement, FUSED, inputs={"skip": x.flip(0), "weight": normal(128)})


def check_shards_that_cut_tiles_or_are_uneven(mesh):
    for shape in ((24, 48), (7, 33), (1, 16), (0, 32)):
        for placement in (Shard(0), Shard(1)):
            assert_whole_bytes(mesh, uneven(*shape), placement, GRADIENTS, outputs="rows+transposed")
            assert_whole_bytes(mesh, uneven(*shape), placement, DITHER)


def check_a_nan_in_one_shard(mesh):
    for row in (0, 3):
        x = uneven(4, 32)
        x[row, 5] = torch.nan
        assert_whole_bytes(mesh, x, Shard(0), "torchao/float8-tensorwise")


def check_a_partial_sum(mesh):
    x = uneven(4, 32)
    values = narrowcast.fake_quantize(DTensor.from_local(x, mesh, [Partial()]), "nvfp4")
    assert_same(values.full_tensor(), narrowcast.fake_quantize(2 * x, "nvfp4"))


def check_only_an_amax_crosses(mesh):
    x = distribute_tensor(uneven(64, 64), mesh, [Shard(0)])
    for recipe, collectives in (("mxfp8", 0), ("nvfp4", 1)):
        with CommDebugMode() as traffic:
            made = narrowcast.quantize(x, recipe, outputs="rows+transposed")
        assert traffic.get_total_counts() == collectives
        assert (made.codes.placements, made.column_scales.placements) == ((Shard(0),), (Shard(1),))


def check_ranks_agree_on_a_drawn_seed(mesh):
    x = uneven(8, 64)
    torch.manual_seed(0)
    expected = narrowcast.fake_quantize(x, DITHER)
    for placement in (Shard(0), Replicate()):
        shards = distribute_tensor(x, mesh, [placement])
        torch.manual_seed(dist.get_rank())
        assert_same(narrowcast.fake_quantize(shards, DITHER).full_tensor(), expected)


def check_compiled_with_a_gradient(mesh):
    x = uneven(32, 64)
    shards = distribute_tensor(x, mesh, [Shard(0)]).requires_grad_()
    call = torch.compile(narrowcast.fake_quantize, fullgraph=True, backend="aot_eager")
    values = call(shards, GRADIENTS, seed=3)
    assert_same(values.full_tensor(), narrowcast.fake_quantize(x, GRADIENTS, seed=3))
    values.backward(shards.detach())
    assert_same(shards.grad.full_tensor(), x)


def network(recipe):
    torch.manual_seed(0)
    return convert(nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32)), recipe)


def gradients(model, x, call=None):
    torch.manual_seed(1)
    model.zero_grad()
    (call or model)(x).square().sum().backward()
    return [
        own.grad.full_tensor() if isinstance(own.grad, DTensor) else own.grad for own in model.parameters()
    ]


def check_fsdp2(mesh):
    batches = uneven(64, 64).chunk(2)
    for recipe in ("mxfp8", "nvfp4"):
        plain = network(recipe)
        sharded = copy.deepcopy(plain)
        for module in (sharded[0], sharded[2], sharded):
            fully_shard(module, mesh=mesh)
        expected = [(a + b) / 2 for a, b in zip(*(gradients(plain, own) for own in batches))]
        torch.testing.assert_close(gradients(sharded, batches[dist.get_rank()]), expected)
        assert list(sharded.state_dict()) == list(plain.state_dict())


def check_fsdp2_before_convert_with_mixed_precision(mesh):
    torch.manual_seed(0)
    plain, x = nn.Sequential(nn.Linear(64, 32, bias=False)), uneven(32, 64).bfloat16()
    sharded = convert(
        fully_shard(copy.deepcopy(plain), mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16)), "mxfp8"
    )
    expected = gradients(convert(plain, "mxfp8").bfloat16(), x)
    torch.testing.assert_close(gradients(sharded, x), [own.float() for own in expected])


def check_tensor_parallelism(mesh):
    x = uneven(32, 64)
    for recipe in ("mxfp8", "nvfp4", "fp8-rowwise", "torchao/float8-tensorwise"):
        split = parallelize_module(network(recipe), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
        expected = gradients(network(recipe), x)
        torch.testing.assert_close(gradients(split, x), expected, rtol=1e-4, atol=1e-3)
        assert all(own.weight.grad.placements == own.weight.placements for own in split[::2])
    compiled = torch.compile(split, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(gradients(split, x, compiled), expected, rtol=1e-4, atol=1e-3)


def run(rank, folder):
    dist.init_process_group("gloo", Path(folder, "store").as_uri(), timedelta(minutes=1), 2, rank)
    mesh, outcomes = init_device_mesh("cpu", (2,)), {}
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            try:
                outcomes[name] = check(mesh)
            except Exception:  # noqa: BLE001
                outcomes[name] = traceback.format_exc()
    Path(folder, str(rank)).write_text(json.dumps(outcomes))
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        # A fork spares each rank the imports.
        torch.multiprocessing.start_processes(run, (folder,), 2, start_method="fork")
        print(json.dumps([json.loads(Path(folder, str(rank)).read_text()) for rank in range(2)]))

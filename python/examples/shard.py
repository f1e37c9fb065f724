"""Two ranks quantize half a tensor each to NVFP4, and together get the bytes of the whole.

Only the tensor's amax crosses between them before they quantize.
"""

import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import narrowcast
import torch
import torch.distributed as dist
from torch import Tensor

RANKS = 2
FIELDS = """
    tile: [1, 16],
    format: e2m1,
    rounding: stochastic,
    global_scale: f32 = max(whole_amax / (format.max * e4m3.max), f32.tiny),
    scale: e4m3 = amax / format.max / global_scale,
"""
UNSHARDED = "recipe unsharded { let whole_amax = tensor.amax," + FIELDS + "}"
SHARDED = "recipe sharded { input whole_amax per tensor," + FIELDS + "}"


def gather(part: Tensor) -> Tensor:
    """Every rank's bytes, as one matrix."""
    own = part.view(torch.uint8)
    shards = [torch.empty_like(own) for _ in range(RANKS)]
    dist.all_gather(shards, own)
    return torch.cat(shards)


def run(rank: int, store: str) -> None:
    dist.init_process_group("gloo", store, timedelta(minutes=2), RANKS, rank)
    # Each rank makes the whole tensor only to check the result. Later rows are larger, so the shards' amaxes differ.
    torch.manual_seed(0)
    whole = (torch.randn(256, 512) * torch.linspace(1, 5, 256)[:, None]).bfloat16()
    shard = whole.chunk(RANKS)[rank]

    amax = shard.abs().amax().float()
    dist.all_reduce(amax, dist.ReduceOp.MAX)
    # With its origin, a shard draws the random bits that it would in the whole.
    own = narrowcast.quantize(
        shard, SHARDED, inputs={"whole_amax": amax}, seed=7, origin=(rank * len(shard), 0)
    )

    expected = narrowcast.quantize(whole, UNSHARDED, seed=7)
    assert own.global_scale == expected.global_scale
    for name in ("codes", "scales"):
        gathered = gather(getattr(own, name))
        assert torch.equal(gathered, getattr(expected, name).view(torch.uint8))
        if rank == 0:
            print(f"{name}: the {gathered.numel()} bytes of {RANKS} shards are those of the whole")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (Path(folder, "store").as_uri(),), RANKS)  # type: ignore[attr-defined, no-untyped-call]

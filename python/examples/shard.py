"""Two ranks quantize half a tensor each to stochastic NVFP4, and together get the bytes of the whole."""

import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import narrowcast
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

RANKS = 2
RECIPE = "transformer-engine/nvfp4-gradients"


def run(rank: int, store: str) -> None:
    dist.init_process_group("gloo", store, timedelta(minutes=2), RANKS, rank)
    # Each rank makes the whole tensor only to check the result. Later rows are larger, so the shards' amaxes differ.
    torch.manual_seed(0)
    whole = (torch.randn(256, 512) * torch.linspace(1, 5, 256)[:, None]).bfloat16()
    sharded = distribute_tensor(whole, init_device_mesh("cpu", (RANKS,)), [Shard(0)])

    found = narrowcast.quantize(sharded, RECIPE, seed=7)

    expected = narrowcast.quantize(whole, RECIPE, seed=7)
    for name in ("codes", "scales"):
        own = getattr(found, name).to_local().view(torch.uint8)
        assert torch.equal(own, getattr(expected, name).view(torch.uint8).chunk(RANKS)[rank])
        if rank == 0:
            print(f"{name}: the {own.numel()} bytes of a shard are those of the whole")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (Path(folder, "store").as_uri(),), RANKS)  # type: ignore[attr-defined, no-untyped-call]

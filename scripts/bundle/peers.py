"""The timed recipes in PyTorch. `peers.py JOBS` times them under torch.compile.

JOBS is JSON that gives each label a recipe's name, the rows and columns, and whether to launch from a graph.

Each returns narrowcast's codes and scales for ordinary values; check_peers.py tests that. None spends work on
NaN or on tiles of zeros, which is to PyTorch's advantage.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch

Parts = dict[str, torch.Tensor]
Recipe = Callable[..., Parts]
OUTER_SCALE = 0.125
ROUNDS = 15
MIN_BATCH_SECONDS = 0.01
# How many inputs take turns, and so how many calls a graph has.
LARGE_SETS, SMALL_SETS = 2, 64


def e4m3(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(-448.0, 448.0).to(torch.float8_e4m3fn)


def e2m1(x: torch.Tensor) -> torch.Tensor:
    """Two codes in a byte. A code counts the midpoints passed, and a tie goes to the even one."""
    size = x.abs()
    passed = [size > 0.25, size >= 0.75, size > 1.25, size >= 1.75, size > 2.5, size >= 3.5, size > 5.0]
    codes = sum((step.to(torch.uint8) for step in passed), x.signbit().to(torch.uint8) << 3)
    return codes[..., 0::2] | codes[..., 1::2] << 4


def mx(encode: Callable[[torch.Tensor], torch.Tensor], emax: int, height: int, x: torch.Tensor) -> Parts:
    """Each row has its own copy of a taller tile's scale."""
    rows = x.shape[0]
    tiles = x.reshape(rows // height, height, -1, 32).float()
    exponent = ((tiles.abs().amax((1, 3), keepdim=True).view(torch.int32) >> 23) - emax).clamp(min=0)
    inverse = ((254 - exponent) << 23).view(torch.float32)
    scales = exponent.to(torch.uint8).expand(-1, height, -1, -1).reshape(rows, -1)
    return {"codes": encode(tiles * inverse), "scales": scales}


def nvfp4(x: torch.Tensor, global_scale: torch.Tensor | None = None) -> Parts:
    tiles = x.reshape(x.shape[0], -1, 16).float()
    amax = tiles.abs().amax(2, keepdim=True)
    if global_scale is None:
        global_scale = amax.amax() / (6.0 * 448.0)
    scales = e4m3((amax / (6.0 * global_scale)).clamp(min=2.0**-9))
    codes = e2m1(tiles / (scales.float() * global_scale))
    return {"codes": codes, "scales": scales.squeeze(2), "global_scale": global_scale}


def fp8_multiplied(axes: tuple[int, ...], x: torch.Tensor) -> Parts:
    amax = x.abs().amax(axes, keepdim=True).float().clamp(min=1e-12)
    # A number over a tensor would be computed through a reciprocal.
    scales = torch.full_like(amax, 448.0) / amax
    return {"codes": e4m3(x.float() * scales), "scales": scales}


def fp8_blocks(height: int, x: torch.Tensor) -> Parts:
    tiles = x.reshape(x.shape[0] // height, height, -1, 128)
    scales = (tiles.abs().amax((1, 3), keepdim=True) / 448.0).float()
    return {"codes": e4m3(tiles.float() / scales), "scales": scales}


def in_128x4(recipe: Recipe, *arguments: torch.Tensor) -> Parts:
    parts = recipe(*arguments)
    rows, columns = parts["scales"].shape
    padded = torch.nn.functional.pad(parts["scales"].view(torch.uint8), (0, -columns % 4, 0, -rows % 128))
    blocks = padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).permute(0, 3, 2, 1, 4)
    return {**parts, "scales": blocks.contiguous()}


def transposed(recipe: Recipe, x: torch.Tensor) -> Parts:
    return {f"column_{name}": part.contiguous() for name, part in recipe(x.t()).items()}


def both(recipe: Recipe, x: torch.Tensor) -> Parts:
    return {**recipe(x), **transposed(recipe, x)}


MXFP8, FP8_ROW = partial(mx, e4m3, 8, 1), partial(fp8_multiplied, (1,))
MXFP8_128X4 = partial(in_128x4, MXFP8)
RECIPES: dict[str, Recipe] = {
    "mxfp8": MXFP8,
    "mxfp4": partial(mx, e2m1, 2, 1),
    "nvfp4": nvfp4,
    "fp8 row": FP8_ROW,
    "fp8 column": partial(fp8_multiplied, (0,)),
    "fp8 1x128": partial(fp8_blocks, 1),
    "fp8 128x128": partial(fp8_blocks, 128),
    "fp8 tensor": partial(fp8_multiplied, (0, 1)),
    "mxfp8-128x4": MXFP8_128X4,
    "mxfp8-transposed": partial(transposed, MXFP8_128X4),
    "mxfp8-128x4-both": partial(both, MXFP8_128X4),
    "mxfp8-32x32": partial(in_128x4, partial(mx, e4m3, 8, 32)),
    "fp8-transposed": partial(transposed, FP8_ROW),
    "fp8-row-both": partial(both, FP8_ROW),
    "nvfp4-given": partial(in_128x4, nvfp4),
}


def given(name: str, x: torch.Tensor) -> list[torch.Tensor]:
    """What a recipe takes beside `x`."""
    return [torch.full((), OUTER_SCALE, device=x.device)] if name == "nvfp4-given" else []


def seconds_per_call(name: str, inputs: list[torch.Tensor], in_graph: bool = False) -> float:
    """As `narrowcast bench` times: the median of synchronized batches, over inputs that take turns."""
    torch.compiler.reset()
    compiled = torch.compile(RECIPES[name], fullgraph=True, dynamic=False)
    others = given(name, inputs[0])

    def call_all() -> object:
        # Each result is kept, so that the outputs take turns too.
        return [compiled(x, *others) for x in inputs]

    def batch(turns: int) -> float:
        start = time.perf_counter()
        for _ in range(turns):
            turn()
        if inputs[0].is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    turn = call_all
    batch(1)
    if in_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call_all()
        turn = graph.replay
    turns = 1
    while batch(turns) < MIN_BATCH_SECONDS:
        turns *= 2
    return statistics.median(batch(turns) for _ in range(ROUNDS)) / (turns * len(inputs))


def main() -> None:
    for label, (name, rows, columns, in_graph) in json.loads(sys.argv[1]).items():
        result: dict[str, object] = {"label": label, "torch": torch.__version__}
        try:
            sets = range(SMALL_SETS if in_graph else LARGE_SETS)
            inputs = [torch.randn(rows, columns, dtype=torch.bfloat16, device="cuda") for _ in sets]
            result["seconds"] = seconds_per_call(name, inputs, in_graph)
        except Exception as error:  # noqa: BLE001 (one recipe that PyTorch cannot compile must not cost the rest)
            result["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()

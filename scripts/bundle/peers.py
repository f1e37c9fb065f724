"""The timed recipes in PyTorch. `peers.py ROWS COLUMNS LABEL...` times them under torch.compile.

Each returns narrowcast's codes and scales for ordinary values; check_peers.py tests that. None spends work on
NaN or on tiles of zeros, which is to PyTorch's advantage.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch

Parts = dict[str, torch.Tensor]
ROUNDS = 15
MIN_BATCH_SECONDS = 0.01


def e4m3(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(-448.0, 448.0).to(torch.float8_e4m3fn)


def e2m1(x: torch.Tensor) -> torch.Tensor:
    """Two codes in a byte. A code counts the midpoints passed, and a tie goes to the even one."""
    size = x.abs()
    passed = [size > 0.25, size >= 0.75, size > 1.25, size >= 1.75, size > 2.5, size >= 3.5, size > 5.0]
    codes = sum((step.to(torch.uint8) for step in passed), x.signbit().to(torch.uint8) << 3)
    return codes[..., 0::2] | codes[..., 1::2] << 4


def mx(encode: Callable[[torch.Tensor], torch.Tensor], emax: int, x: torch.Tensor) -> Parts:
    tiles = x.reshape(-1, 32).float()
    exponent = ((tiles.abs().amax(1, keepdim=True).view(torch.int32) >> 23) - emax).clamp(min=0)
    inverse = ((254 - exponent) << 23).view(torch.float32)
    return {"codes": encode(tiles * inverse), "scales": exponent.to(torch.uint8)}


def nvfp4(x: torch.Tensor) -> Parts:
    tiles = x.reshape(-1, 16).float()
    amax = tiles.abs().amax(1, keepdim=True)
    global_scale = amax.amax() / (6.0 * 448.0)
    scales = e4m3((amax / (6.0 * global_scale)).clamp(min=2.0**-9))
    codes = e2m1(tiles / (scales.float() * global_scale))
    return {"codes": codes, "scales": scales, "global_scale": global_scale}


def fp8_multiplied(axes: tuple[int, ...], x: torch.Tensor) -> Parts:
    amax = x.abs().amax(axes, keepdim=True).float().clamp(min=1e-12)
    # A number over a tensor would be computed through a reciprocal.
    scales = torch.full_like(amax, 448.0) / amax
    return {"codes": e4m3(x.float() * scales), "scales": scales}


def fp8_blocks(height: int, x: torch.Tensor) -> Parts:
    tiles = x.reshape(x.shape[0] // height, height, -1, 128)
    scales = (tiles.abs().amax((1, 3), keepdim=True) / 448.0).float()
    return {"codes": e4m3(tiles.float() / scales), "scales": scales}


RECIPES: dict[str, Callable[[torch.Tensor], Parts]] = {
    "mxfp8": partial(mx, e4m3, 8),
    "mxfp4": partial(mx, e2m1, 2),
    "nvfp4": nvfp4,
    "fp8 row": partial(fp8_multiplied, (1,)),
    "fp8 column": partial(fp8_multiplied, (0,)),
    "fp8 1x128": partial(fp8_blocks, 1),
    "fp8 128x128": partial(fp8_blocks, 128),
    "fp8 tensor": partial(fp8_multiplied, (0, 1)),
}


def seconds_per_call(label: str, inputs: list[torch.Tensor]) -> float:
    """As `narrowcast bench` times: the median of synchronized batches, over inputs that take turns."""
    torch.compiler.reset()
    compiled = torch.compile(RECIPES[label], fullgraph=True, dynamic=False)

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for call in range(calls):
            compiled(inputs[call % len(inputs)])
        if inputs[0].is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    calls = len(inputs)
    batch(calls)
    while batch(calls) < MIN_BATCH_SECONDS:
        calls *= 2
    return statistics.median(batch(calls) for _ in range(ROUNDS)) / calls


def main() -> None:
    rows, columns, *labels = sys.argv[1:]
    inputs = [torch.randn(int(rows), int(columns), dtype=torch.bfloat16, device="cuda") for _ in range(2)]
    for label in labels:
        result: dict[str, object] = {"label": label, "torch": torch.__version__}
        try:
            result["seconds"] = seconds_per_call(label, inputs)
        except Exception as error:  # noqa: BLE001 (one recipe that PyTorch cannot compile must not cost the rest)
            result["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()

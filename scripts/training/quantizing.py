"""Times what an MXFP8 training step spends on quantizing, beside torchao's eager emulated step.

That is all the time in the layers' forward and backward passes except their matrix products, so it includes dequantizing.
Fails if ours is over a fifth of torchao's.
"""

import argparse
import copy
import os
import statistics
import sys
import time

import narrowcast.torch
import torch
from torch import Tensor, nn
from torchao.prototype.moe_training.mxfp8_linear import MXFP8Linear
from torchao.quantization.quantize_.common import KernelPreference
from transformer import Transformer, batches

MOST_SHARE = 1 / 5
# The profiler's names for the layers' autograd functions.
FUNCTIONS = {"narrowcast": "_Products", "torchao": "mx_mm"}


def with_torchao(model: Transformer) -> Transformer:
    for block in model.blocks:
        for name, layer in block.named_children():
            if isinstance(layer, nn.Linear):
                theirs = MXFP8Linear(
                    *layer.weight.T.shape, False, kernel_preference=KernelPreference.EMULATED
                )
                theirs.weight = layer.weight
                setattr(block, name, theirs)
    return model


def step(model: Transformer, windows: Tensor, function: str) -> tuple[float, float]:
    """The milliseconds of a forward and backward pass, and those spent on quantizing."""
    model.zero_grad()
    with torch.profiler.profile() as profile:
        start = time.perf_counter()
        model(windows).backward()
        seconds = time.perf_counter() - start
    pending = [own for own in profile.events() or () if own.name in (function, f"{function}Backward")]
    assert len(pending) == 2 * sum(isinstance(own, nn.Linear) for own in model.blocks.modules())
    microseconds = 0.0
    while pending:
        event = pending.pop()
        microseconds += 0 if event.name == "aten::mm" else event.self_cpu_time_total
        pending += event.cpu_children
    return 1e3 * seconds, microseconds / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    # The profiler would log each start and stop.
    os.environ["KINETO_LOG_LEVEL"] = "6"

    torch.manual_seed(0)
    ours = Transformer(width=128).bfloat16()
    models = {"narrowcast": ours, "torchao": with_torchao(copy.deepcopy(ours))}
    narrowcast.torch.convert(ours.blocks, "mxfp8")
    rounds = [
        {name: step(model, windows, FUNCTIONS[name]) for name, model in models.items()}
        for _, windows in zip(range(steps), batches(0))
    ]
    quantizing = {}
    for name in models:
        whole, quantizing[name] = (statistics.median(own[name][kind] for own in rounds) for kind in (0, 1))
        print(f"{name:10} {quantizing[name]:7.1f} ms of {whole:.1f} ms, on {torch.get_num_threads()} threads")
    share = quantizing["narrowcast"] / quantizing["torchao"]
    print(f"narrowcast takes {share:.3f} of torchao's time")
    if share > MOST_SHARE:
        sys.exit("that is over a fifth")


if __name__ == "__main__":
    main()

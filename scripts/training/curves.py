"""Trains one small transformer in bf16 and with each set of recipes. Fails if a loss ends too far from bf16's."""

import argparse
import itertools
import math
import sys
from pathlib import Path

import narrowcast.torch
import torch
from matplotlib import pyplot
from transformer import Transformer, batches

# How far above or below bf16's loss each may end.
TOLERANCES = {"mxfp8": 0.01, "fp8-blockwise": 0.01, "fp8-rowwise": 0.01, "nvfp4": 0.05}
LEARNING_RATE, WARM_UP, STEPS_PER_POINT = 3e-3, 20, 25


def held_out_loss(model: Transformer) -> float:
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        return float(
            torch.stack([model(own) for own in itertools.islice(batches(0, held_out=True), 8)]).mean()
        )


def train(recipe: str, width: int, steps: int, seed: int) -> list[float]:
    """The held-out loss after every `STEPS_PER_POINT` steps. All runs have the same first weights and batches."""
    torch.manual_seed(seed)
    model = Transformer(width)
    if recipe != "bf16":
        narrowcast.torch.convert(model.blocks, recipe)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP, 0.55 + 0.45 * math.cos(math.pi * step / steps))
    )
    losses = []
    for step, windows in zip(range(1, steps + 1), batches(seed)):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(windows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % STEPS_PER_POINT == 0:
            losses.append(held_out_loss(model))
    return losses


def draw(curves: dict[str, list[float]], path: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    figure, (losses, gaps) = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    steps = [STEPS_PER_POINT * (point + 1) for point in range(len(curves["bf16"]))]
    for name, curve in curves.items():
        losses.plot(steps, curve, label=name)
        gaps.plot(steps, [100 * (own / plain - 1) for own, plain in zip(curve, curves["bf16"])])
    losses.set(xlabel="Step", ylabel="Held-out loss, nats per byte")
    gaps.set(xlabel="Step", ylabel="Above bf16's loss, %")
    losses.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=128, choices=(128, 256, 512))
    parser.add_argument("--steps", type=int, default=400, help=f"a multiple of {STEPS_PER_POINT}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the curves in")
    options = parser.parse_args()
    if options.steps <= 0 or options.steps % STEPS_PER_POINT:
        parser.error(f"--steps is a positive multiple of {STEPS_PER_POINT}")

    curves, gaps = {}, {}
    for recipe in ("bf16", *TOLERANCES):
        curves[recipe] = train(recipe, options.width, options.steps, options.seed)
        gaps[recipe] = curves[recipe][-1] / curves["bf16"][-1] - 1
        print(f"{recipe:14} {curves[recipe][-1]:.4f} {gaps[recipe]:+.2%}", flush=True)
    if options.chart:
        draw(curves, options.chart)
    if missed := [recipe for recipe, most in TOLERANCES.items() if not abs(gaps[recipe]) <= most]:
        sys.exit(f"too far from bf16's loss: {', '.join(missed)}")


if __name__ == "__main__":
    main()

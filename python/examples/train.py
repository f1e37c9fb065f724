"""Trains a small network whose weights and activations are MXFP4, and then runs it from stored codes."""

import narrowcast.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

RECIPE = "mxfp4"


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return (logits.argmax(1) == labels).float().mean().item()


def main() -> None:
    torch.manual_seed(0)
    # Ten noisy clusters in 64 dimensions.
    labels = torch.randint(10, (3072,))
    points = torch.randn(10, 64)[labels] + 2 * torch.randn(3072, 64)
    held_out, answers = points[2048:], labels[2048:]

    first, last = nn.Linear(64, 64), nn.Linear(64, 10)
    # The optimizer keeps full-precision weights, and each layer multiplies by what they would be stored as.
    model = narrowcast.torch.convert(nn.Sequential(first, nn.ReLU(), last), RECIPE, forward_only=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    print(f"before training: {accuracy(model(held_out), answers):.1%}")
    for batch in torch.randint(2048, (150, 64)):
        optimizer.zero_grad()
        cross_entropy(model(points[batch]), labels[batch]).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
    print(f"after training: {accuracy(model(held_out), answers):.1%}")

    # Training saw exactly what is stored, so storing costs no accuracy.
    for layer in (first, last):
        stored = narrowcast.quantize(layer.weight, RECIPE)
        layer.weight = nn.Parameter(stored.dequantize())
    print(f"from 4-bit weights: {accuracy(model(held_out), answers):.1%}")


if __name__ == "__main__":
    main()

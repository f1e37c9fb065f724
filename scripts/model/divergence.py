"""`divergence.py ORIGINAL FOLDER...` prints a line of JSON for each folder: its KL divergence from the original, and its perplexity.

The models run in stock transformers, on the language reference that comes with Python.
"""

import json
import sys
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOWS = 8
WINDOW_TOKENS = 512


def load(folder: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(folder)
    # The first call expands the weights. In f32, the arithmetic then adds no noise of its own.
    # transformers refuses `float` for a quantized model, so PyTorch's is called.
    model(torch.zeros(1, 1, dtype=torch.long))
    torch.nn.Module.float(model)
    return model


@torch.no_grad()
def main() -> None:
    original, *folders = sys.argv[1:]
    text = "\n\n".join(dict.fromkeys(topics.values()))
    tokens = torch.tensor(AutoTokenizer.from_pretrained(original).encode(text, verbose=False))
    rows = tokens[: len(tokens) // WINDOW_TOKENS * WINDOW_TOKENS].view(-1, 1, WINDOW_TOKENS)
    rows = rows[:: len(rows) // WINDOWS][:WINDOWS]
    expected: list[torch.Tensor] = []
    for folder in (original, *folders):
        model = load(folder)
        divergence = loss = 0.0
        for number, row in enumerate(rows):
            found = model(row).logits[0].log_softmax(-1)
            if number == len(expected):
                expected.append(found)
            divergence += (expected[number].exp() * (expected[number] - found)).sum(-1).mean().item()
            loss += torch.nn.functional.nll_loss(found[:-1], row[0, 1:]).item()
        print(json.dumps([divergence / len(rows), torch.tensor(loss / len(rows)).exp().item()]), flush=True)


if __name__ == "__main__":
    main()

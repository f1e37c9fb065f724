"""Loads model folders in stock transformers, and prints the perplexity of each and its answer to a question.

Fails if a folder's perplexity is over twice that of the first, as that of a misread checkpoint is by far.
"""

import argparse
import math
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOW = 1024
QUESTION = "What is the capital of France?"


def perplexity(model: Any, tokens: torch.Tensor, windows: int) -> float:
    """Over windows that are spread evenly through the text."""
    rows = tokens[: len(tokens) // WINDOW * WINDOW].view(-1, 1, WINDOW)
    if len(rows) < windows:
        sys.exit(f"the text has only {len(rows)} windows of {WINDOW} tokens")
    chosen = rows[:: len(rows) // windows][:windows]
    return math.exp(sum(model(row, labels=row).loss.item() for row in chosen) / windows)


def answer(model: Any, tokenizer: Any) -> str:
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=16, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    return " ".join(tokenizer.decode(tokens, skip_special_tokens=True).split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="the original, then its conversions")
    parser.add_argument("--text", type=Path, help="default: the language reference that comes with Python")
    parser.add_argument("--windows", type=int, default=32, help=f"how many runs of {WINDOW} tokens to score")
    args = parser.parse_args()
    text = args.text.read_text("utf-8") if args.text else "\n\n".join(dict.fromkeys(topics.values()))

    print(f"| Folder | Weights | Perplexity | {QUESTION} |\n|---|---|---|---|")
    results = []
    for folder in args.folders:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        model = AutoModelForCausalLM.from_pretrained(folder)
        tokens = torch.tensor(tokenizer.encode(text, verbose=False))
        size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        with torch.no_grad():
            results.append(perplexity(model, tokens, args.windows))
            print(f"| {folder.name} | {size / 1e6:.0f} MB | {results[-1]:.2f} | {answer(model, tokenizer)} |")
    if not all(result < 2 * results[0] for result in results):
        sys.exit("a perplexity is over twice the original's")


if __name__ == "__main__":
    main()

"""Writes what `narrowcast checkpoint` knows of its loaders, from the installed transformers and a wheel of vLLM.

`pip download --no-deps vllm` fetches the wheel, which is only read. src/checkpoint/tables.rs says what each kind of
row means.
"""

import argparse
import difflib
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import tables_transformers
import tables_vllm
from tables_rows import EVERY, Row

TABLE = Path(__file__).parents[2] / "src/checkpoint/tables.txt"


def lines(facts: Iterable[tuple[Row, str]]) -> list[str]:
    """A line for each row, with the models for which it holds."""
    models: dict[Row, set[str]] = defaultdict(set)
    for row, model in facts:
        models[row].add(model)
    return [
        f"{' '.join(row)} : {EVERY if EVERY in own else ' '.join(sorted(own))}"
        for row, own in sorted(models.items())
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="vLLM's wheel")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a row would change")
    args = parser.parse_args()

    vllm = tables_vllm.Sources(args.wheel)
    facts = list(tables_transformers.facts())
    # vLLM goes by a config's `architectures`, which a config may lack.
    types = tables_transformers.types_of_architectures()
    for row, architecture in tables_vllm.facts(vllm):
        facts += [(row, model) for model in (architecture, *types.get(architecture, ()))]
    rows = lines(facts)

    if args.check:
        changes = list(difflib.unified_diff(TABLE.read_text().splitlines()[1:], rows, lineterm="", n=0))
        if changes:
            sys.exit("\n".join([*changes, f"{TABLE.name} is out of date; run this without --check"]))
    else:
        versions = f"transformers {tables_transformers.VERSION} and vLLM {vllm.version}"
        TABLE.write_text("\n".join([f"# Made by scripts/model/tables.py from {versions}.", *rows, ""]))


if __name__ == "__main__":
    main()

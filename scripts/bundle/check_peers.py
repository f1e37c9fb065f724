"""`check_peers.py NARROWCAST` checks on the CPU that peers.py gives narrowcast's bytes, and compiles."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from fused import FUSED
from make import TIMED, text_of
from peers import OUTER_SCALE, RECIPES, given, seconds_per_call
from safetensors.torch import load_file, save_file


def raw(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().view(torch.uint8)


def main() -> None:
    torch.manual_seed(0)
    x = (torch.randn(256, 1024) * torch.randn(256, 1).exp()).to(torch.bfloat16)
    with tempfile.TemporaryDirectory() as folder:
        wide, narrow = Path(folder, "wide"), Path(folder, "narrow")
        save_file({"x": x}, wide)
        for label, recipe in (TIMED | {name: name for name, own in FUSED.items() if own.has_peer}).items():
            command = [sys.argv[1], "quantize", str(wide), "-o", str(narrow), "-r", text_of(recipe)]
            command += FUSED[label].flags if label in FUSED else ()
            command += [f"--with=outer={OUTER_SCALE}" for _ in given(label, x)]
            subprocess.run(command, check=True, capture_output=True)
            expected = {name.removeprefix("x."): raw(part) for name, part in load_file(narrow).items()}
            found = {name: raw(part) for name, part in RECIPES[label](x, *given(label, x)).items()}
            if found.keys() != expected.keys() or not all(
                found[name].equal(expected[name]) for name in found
            ):
                sys.exit(f"{label}: PyTorch's bytes differ from narrowcast's")
            print(f"{label}: the same bytes; compiled, a call takes {seconds_per_call(label, [x]):.2g} s")


if __name__ == "__main__":
    main()

"""Converts a model with narrowcast and with llm-compressor, and prints the time and peak memory of each.

Fails unless both write the same tensors.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import safetensors

# narrowcast's name for each form, and llm-compressor's.
SCHEMES = {"fp8": "FP8_DYNAMIC", "mxfp4": "MXFP4A16", "nvfp4": "NVFP4A16"}


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    stdout: str


def measure(command: list[str | Path], out: Path) -> Run:
    shutil.rmtree(out, ignore_errors=True)
    # What the last run left unwritten would slow this one down.
    os.sync()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        # A child's peak starts at its parent's, so this script imports nothing large.
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=stdout, stderr=stderr).pid, 0)
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if status != 0:
            sys.exit(f"{command[0]} failed:\n{stderr.read()}")
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, stdout.read())


def tensors(folder: Path) -> dict[str, object]:
    files = folder.glob("*.safetensors")
    return {name: tensor for file in files for name, tensor in safetensors.deserialize(file.read_bytes())}  # type: ignore[no-untyped-call]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("out", type=Path, help="gets the folders FORM and FORM-peer")
    parser.add_argument("--narrowcast", type=Path, required=True, help="the command")
    parser.add_argument("--peer", type=Path, required=True, help="a Python that has llmcompressor")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    # With it, the peer would compile PyTorch's Python code in every run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    print("| Form | narrowcast | llm-compressor | Ratio | Without its imports | Ratio | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    for form, scheme in SCHEMES.items():
        ours, theirs = args.out / form, args.out / f"{form}-peer"
        our_runs, their_runs = [], []
        for _ in range(args.runs):
            our_runs.append(
                measure([args.narrowcast, "checkpoint", args.model, "-o", ours, "-r", form], ours)
            )
            peer = [args.peer, Path(__file__).with_name("peer.py"), args.model, theirs, scheme]
            their_runs.append(measure(peer, theirs))
        own = statistics.median(run.seconds for run in our_runs)
        whole = statistics.median(run.seconds for run in their_runs)
        work = statistics.median(float(run.stdout.split()[-1]) for run in their_runs)
        peaks = [f"{max(run.peak_mb for run in runs):.0f} MB" for runs in (our_runs, their_runs)]
        print(
            f"| `{form}` | {own:.2f} s | {whole:.1f} s | {whole / own:.0f} | {work:.2f} s | {work / own:.1f} "
            f"| {' against '.join(peaks)} |",
            flush=True,
        )
    for form in SCHEMES:
        if tensors(args.out / form) != tensors(args.out / f"{form}-peer"):
            sys.exit(f"the tensors of {form} differ from llm-compressor's")


if __name__ == "__main__":
    main()

"""Calibrates and converts a model with narrowcast and with llm-compressor, and prints the quality, time and memory of each.

Fails unless calibration takes 40% off NVFP4's KL divergence, and 30% off that of W4A16 in groups of 64. The calibration text is
the two licences of this repository and those of Python, which share nothing with the text that divergence.py scores.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from convert import Run, measure

HERE = Path(__file__).parent
TEXTS = (
    HERE / "../../LICENSE-APACHE",
    HERE / "../../LICENSE-MIT",
    Path(sysconfig.get_path("stdlib"), "LICENSE.txt"),
)
WINDOWS = 16
# The options of each row, and the least share of its KL divergence that calibration must remove.
OURS = {"nvfp4": 0.4, "w4a16 --group-size 64": 0.3, "mxfp4": 0.0, "fp8": 0.0}
WITH_SCALES = ("nvfp4 --activations", "nvfp4 --activations --kv-cache", "fp8 --activations")
THEIRS = {
    "NVFP4A16, imatrix_mse": {"name": "NVFP4A16", "weights": {"observer": "imatrix_mse"}},
    "W4A16 in groups of 64, imatrix_mse": {
        "name": "W4A16",
        "weights": {"observer": "imatrix_mse", "group_size": 64},
    },
}
# It tries 112 scales, which takes a quarter of an hour on a CPU.
SLOW = {
    "NVFP4A16, nvfp4_expanded_imatrix": {
        "name": "NVFP4A16",
        "weights": {"observer": "nvfp4_expanded_imatrix"},
    }
}
# It prints the windows that the command runs, for the peer.
TOKENIZE = """
import json, pathlib, sys, transformers
from narrowcast._calibrate_command import token_windows
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
print(json.dumps(token_windows(tokenizer, pathlib.Path(sys.argv[2]).read_text("utf-8"), int(sys.argv[3]), 512)))
"""


def cost(run: Run) -> str:
    return f"{run.seconds:.1f} s | {run.cpu_seconds:.1f} s | {run.peak_mb:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("out", type=Path, help="gets a folder for each row")
    parser.add_argument("--narrowcast", type=Path, required=True, help="the command that converts")
    parser.add_argument(
        "--peer", type=Path, help="a Python that has llmcompressor; without it, its rows are left out"
    )
    parser.add_argument("--slow", action="store_true", help="also run llm-compressor's widest search")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    # With it, every run would compile PyTorch's Python code.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    text, tokens, statistics = (
        args.out / name for name in ("text.txt", "tokens.json", "statistics.safetensors")
    )
    text.write_text("\n".join(path.read_text("utf-8") for path in TEXTS), "utf-8")
    tokens.write_bytes(
        subprocess.check_output([sys.executable, "-c", TOKENIZE, args.model, text, str(WINDOWS)])
    )

    calibrate = [
        sys.executable,
        "-m",
        "narrowcast",
        "calibrate",
        args.model,
        "--text",
        text,
        "-o",
        statistics,
    ]
    recording = measure([*calibrate, "--windows", str(WINDOWS)], statistics)
    print(recording.stdout.strip(), cost(recording), sep=": ", file=sys.stderr)
    runs: dict[str, Run] = {}
    calibrated = [f"{options} --calibration" for options in (*OURS, *WITH_SCALES)]
    for label in (*OURS, *calibrated):
        out = args.out / str(len(runs))
        command = [args.narrowcast, "checkpoint", args.model, "-o", out, "-r", *label.split()]
        runs[label] = measure(command + [statistics] * (label in calibrated), out)
    for label, scheme in (THEIRS | SLOW if args.slow else THEIRS).items() if args.peer else ():
        out = args.out / str(len(runs))
        command = [args.peer, HERE / "peer_calibrated.py", args.model, out, tokens, json.dumps(scheme)]
        runs[f"llm-compressor's {label}"] = measure(command, out)

    # Scoring takes minutes, and may fail.
    for label, run in runs.items():
        print(label, cost(run), sep=": ", file=sys.stderr)
    folders = [args.out / str(number) for number in range(len(runs))]
    lines = subprocess.check_output(
        [sys.executable, HERE / "divergence.py", args.model, *folders]
    ).splitlines()
    original, *scores = (json.loads(line) for line in lines)
    print("| Run | KL divergence | Perplexity | Time | CPU time | Peak memory |\n|---|--:|--:|--:|--:|--:|")
    print(f"| calibrate, on the original | 0 | {original[1]:.2f} | {cost(recording)} |")
    divergences = {}
    for (label, run), (divergences[label], perplexity) in zip(runs.items(), scores, strict=True):
        print(f"| {label} | {divergences[label]:.4f} | {perplexity:.2f} | {cost(run)} |")
    misses = []
    for options, goal in OURS.items():
        share = 1 - divergences[f"{options} --calibration"] / divergences[options]
        print(f"calibration takes {share:.0%} off {options}")
        misses += [f"{options} misses its goal of {goal:.0%}"] * (not share >= goal)
    if misses:
        sys.exit("\n".join(misses))


if __name__ == "__main__":
    main()

"""Prints the tables of docs/performance.md that come from the command. `scripts/bench` runs it."""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import chart
import ml_dtypes
import numpy as np
import rivals
import searches
from cases import CASES, COLUMNS
from safetensors.numpy import save_file
from searches import seconds

BACKENDS = ("cranelift", "llvm")
PEERS_MIB = 64
SHARE = "Of memory speed (goal)"
# Each with the shares of memory speed that Cranelift and LLVM aim for.
LIMITS = [
    ("`mxfp8`", "mxfp8", (0.45, 0.85)),
    ("`mxfp4`", "mxfp4", (0.4, 0.8)),
    ("`torchao/float8-per-row`", "torchao/float8-per-row", (0.4, 0.85)),
    ("`nvfp4`, both passes", "nvfp4", (0.27, 0.43)),
    ("`compressed-tensors/w4a16`", "compressed-tensors/w4a16", (0.3, 0.6)),
    ("`gguf/q8-0`, from f32", "gguf/q8-0 --input f32", (0.55, 0.9)),
    ("Dequantizing `mxfp4`", "mxfp4 --op dequantize", (0.45, 0.85)),
    ("`mxfp8`, `rows+transposed`", "mxfp8 --outputs rows+transposed", (0.2, 0.4)),
    ("`search/nvfp4-four-over-six`", "search/nvfp4-four-over-six", (0.06, 0.2)),
]
NARROW = ("mxfp8", "mxfp4", "nvfp4", "torchao/float8-per-row", "compressed-tensors/w4a16")
NARROW_COLUMNS, NARROW_GOAL = (1, 2, 3, 17, 129), 10
SLOWEST_GOALS, COMPILE_GOALS = (0.1, 0.15), (5, 100)
# The presets that copy no library's plain kernel: they search, sum, have outer tiles, or rotate.
UNRANKED = (
    "search/",
    "ggml/",
    "bitnet/",
    "bitsandbytes/nf4-double",
    "microsoft/mx9",
    "modelopt/nvfp4-per-row",
    "transformer-engine/nvfp4-inputs",
    "transformer-engine/nvfp4-gradients",
)


def bench(args: argparse.Namespace, backend: str, recipe: str, *flags: str) -> Any:
    command = [args.narrowcast, "bench", "--json", "--backend", backend, "--recipe", recipe, *flags]
    return json.loads(subprocess.check_output(command + ["--threads", "1"] * ("--threads" not in flags)))


def table(*columns: str, texts: int = 1) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * texts}{'--:|' * (len(columns) - texts)}")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def against(figure: float, goal: float, *, is_time: bool = False) -> str:
    """A miss is bold."""
    text = f"{figure:.1f}" if is_time else f"{figure:.2f}"
    is_met = figure <= goal if is_time else figure >= goal
    return f"{text if is_met else f'**{text}**'} ({goal})"


def percent_against(share: float, goal: float) -> str:
    """A miss is bold."""
    text = f"{share:.0%}"
    return f"{text if share >= goal else f'**{text}**'} ({goal:.0%})"


def gaussian(rows: int, dtype: str) -> Any:
    values = np.random.default_rng(0).standard_normal((rows, COLUMNS), np.float32)
    return values if dtype == "f32" else values.astype(ml_dtypes.bfloat16)


def peers(args: argparse.Namespace) -> None:
    # Peers allocate their results. A heap that keeps what they free spares them page faults, as narrowcast's reused
    # buffers do. The numbers are glibc's M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX.
    for setting in ((-1, -1), (-4, 0), (-8, 1)):
        ctypes.CDLL(None).mallopt(*setting)
    cpus = os.sched_getaffinity(0)
    # XLA starts a thread for each.
    os.sched_setaffinity(0, [min(cpus)])
    os.environ["JAX_PLATFORMS"] = "cpu"
    speedup = "Speedup (goal)"
    table("Case", "Fastest peer", "GB/s", "`cranelift`", speedup, "`llvm`", speedup, texts=2)
    speeds = {}
    for name, case in CASES.items():
        values = gaussian((PEERS_MIB << 20) // COLUMNS // (4 if case.input == "f32" else 2), case.input)
        calls = {
            peer: call
            for peer, prepare in rivals.all_peers(args.ggml).items()
            if (call := prepare(case, values))
        }
        times = {peer: min(seconds(call) for _ in range(3)) for peer, call in calls.items()}
        best, ours = min(times, key=times.__getitem__), [0.0, 0.0]
        # In turns, since the machine's speed drifts.
        for number in (0, 1) * args.runs:
            times[best] = min(times[best], *(seconds(calls[best]) for _ in range(25)))
            flags = "--input", case.input, "--op", case.op, "--size", f"{PEERS_MIB}MiB"
            ours[number] = max(ours[number], bench(args, BACKENDS[number], case.recipe, *flags)["gb_per_s"])
        theirs = values.nbytes / times[best] / 1e9
        cells = (
            cell
            for own, goal in zip(ours, case.goals)
            for cell in (f"{own:.1f}", against(own / theirs, goal))
        )
        row(name, best, f"{theirs:.1f}", *cells)
        speeds[name] = theirs, ours[0], ours[1]
    os.sched_setaffinity(0, cpus)
    args.plain = speeds


def searched(args: argparse.Namespace) -> None:
    speeds = searches.table(args.narrowcast, args.ggml.with_name("libggml-base.so"), args.searches)
    args.searched = {name: (own[0], own[1], own[-1]) for name, own in speeds.items() if name.endswith("-k")}


def limits(args: argparse.Namespace) -> None:
    table("Work", *(column for own in BACKENDS for column in (f"`{own}`, GB/s", SHARE, "Two threads")))
    # One run of every case after the other, so that a slow minute spoils no median.
    cases = [(backend, *work.split()) for _, work, _ in LIMITS for backend in BACKENDS]
    runs = dict(zip(cases, zip(*([bench(args, *case) for case in cases] for _ in range(args.runs)))))
    for name, work, goals in LIMITS:
        cells = []
        for backend, goal in zip(BACKENDS, goals):
            own = runs[backend, *work.split()]
            speed, share = (statistics.median(run[key] for run in own) for key in ("gb_per_s", "ratio"))
            on_two = bench(args, backend, *work.split(), "--threads", "2")["ratio"]
            cells += [f"{speed:.1f}", percent_against(share, goal), f"{on_two:.0%}"]
        row(name, *cells)


def narrow(args: argparse.Namespace) -> None:
    def cost(backend: str, recipe: str) -> list[str]:
        speeds = [
            bench(args, backend, recipe, "--size", "16MiB", "--columns", str(columns))["gb_per_s"]
            for columns in (COLUMNS, *NARROW_COLUMNS)
        ]
        ratios = (speeds[0] / speed for speed in speeds[1:])
        return [f"{ratio:.1f}" if ratio <= NARROW_GOAL else f"**{ratio:.1f}**" for ratio in ratios]

    table("Columns", *map(str, NARROW_COLUMNS))
    for recipe in NARROW:
        row(f"`{recipe}`", *map(" / ".join, zip(*(cost(backend, recipe) for backend in BACKENDS))))


def presets(args: argparse.Namespace) -> None:
    lines = subprocess.check_output([args.narrowcast, "recipes"], text=True).splitlines()[1:]
    names = [line.split()[0] for line in lines if not line.startswith(UNRANKED)]
    table("Back end", "Slowest preset", SHARE, "Median preset", "Median compile, ms (goal)", texts=2)
    for backend, least, most in zip(BACKENDS, SLOWEST_GOALS, COMPILE_GOALS):
        runs = {name: bench(args, backend, name, "--input", "bf16") for name in names}
        for name, run in runs.items():
            print(f"{backend} {name}: {run['ratio']:.2f}, {run['compile_ms']:.1f} ms", file=sys.stderr)
        slowest = min(runs, key=lambda name: runs[name]["ratio"])
        share, compile_ms = (
            statistics.median(run[key] for run in runs.values()) for key in ("ratio", "compile_ms")
        )
        figures = (
            percent_against(runs[slowest]["ratio"], least),
            f"{share:.0%}",
            against(compile_ms, most, is_time=True),
        )
        row(f"`{backend}`", f"`{slowest}`", *figures)


def files(args: argparse.Namespace) -> None:
    table("Recipe", "`quantize`, s", "`cp`, s", "Ratio (goal)")
    with tempfile.TemporaryDirectory(dir=args.narrowcast.parent) as folder:
        source, out, layer = Path(folder, "in"), Path(folder, "out"), gaussian(4096, "bf16")
        save_file({f"layer{number}": layer for number in range(60)}, source)

        def timed(*command: str | Path) -> float:
            out.unlink(missing_ok=True)
            os.sync()
            return seconds(lambda: subprocess.run([*command, out], check=True, stdout=subprocess.DEVNULL))

        for recipe in ("mxfp8", "nvfp4"):
            quantize = args.narrowcast, "quantize", source, "--recipe", recipe, "-o"
            pairs = [(timed(*quantize), timed("cp", "--reflink=never", source)) for _ in range(args.runs)]
            ours, copy = map(statistics.median, zip(*pairs))
            row(f"`{recipe}`", f"{ours:.2f}", f"{copy:.2f}", against(ours / copy, 1.5, is_time=True))


def main() -> None:
    sections = {section.__name__: section for section in (peers, limits, presets, searched, narrow, files)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(sections), help="all by default")
    parser.add_argument("--narrowcast", type=Path, required=True, help="a release build with MLIR")
    parser.add_argument("--ggml", type=Path, required=True, help="libggml-cpu.so, built for this CPU")
    parser.add_argument("--chart", type=Path, help="the SVG file to draw the peers' table in")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--searches", default="*", help="which of ggml's presets to time, such as 'q4-k*'")
    parser.set_defaults(plain=None, searched=None)
    args = parser.parse_args()
    for name in args.only or sections:
        sections[name](args)
    if args.chart and args.plain and args.searched:
        chart.draw(args.plain, args.searched, args.chart)


if __name__ == "__main__":
    main()

"""Times the `ggml/*` presets that search beside ggml's own quantizers, on one thread."""

import ctypes
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

ROWS, COLUMNS, ROUNDS = 128, 4096, 9
# ggml's number for each type.
TYPES = {
    "q4-0": 2,
    "q4-1": 3,
    "q5-0": 6,
    "q5-1": 7,
    "q2-k": 10,
    "q3-k": 11,
    "q4-k": 12,
    "q5-k": 13,
    "q6-k": 14,
    "iq4-nl": 20,
    "iq4-xs": 23,
}
SEARCH_ONLY_WITH_IMPORTANCE = ("q4-0", "q4-1", "q5-0", "q5-1")
# Each with a CPU feature that it needs.
BUILDS = {
    "Cranelift": ("cranelift", "x86-64-v3", "avx2"),
    "LLVM, AVX2": ("llvm", "x86-64-v3", "avx2"),
    "LLVM, AVX-512": ("llvm", "x86-64-v4", "avx512bw"),
}
GOALS, OTHER_GOALS = {"q4-k": (3, 6, 9), "q6-k": (2.5, 5, 7)}, (2, 4, 5)
# Where `narrowcast_args` has the address of each buffer, in words, by the buffer's number.
WORDS = {0: 3} | {2 + n: 7 + n for n in range(5)} | {12: 21} | {21 + n: 39 + n for n in range(8)}
ARGS_WORDS = 47


def ours(narrowcast: Path, preset: str, build: str, values: Any, importance: Any) -> Callable[[], None]:
    """Compiles a kernel ahead of time, since only that chooses the CPU's instructions."""
    backend, cpu, _ = BUILDS[build]
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--backend={backend}", f"--cpu={cpu}", "--input=f32", "--op=quantize", "--library=shared"]
        command = [str(narrowcast), "compile", "-r", preset, "--name", "k", "-o", folder, *flags]
        subprocess.run(command, check=True, capture_output=True)
        library = ctypes.CDLL(str(Path(folder, "libk.so")))
        numbers = [
            buffer["number"] for buffer in json.loads(Path(folder, "k.json").read_text())["cpu"]["buffers"]
        ]
    args = (ctypes.c_uint64 * ARGS_WORDS)(8 * ARGS_WORDS, *values.shape)
    given = {0: values, 12: importance}
    buffers = {n: given.get(n, np.zeros(library.k_bytes(args, n), np.uint8)) for n in numbers}

    def call() -> None:
        for number, buffer in buffers.items():
            args[WORDS[number]] = buffer.ctypes.data
        if status := library.k_quantize(args):
            raise RuntimeError(f"{preset} returned {status}")

    return call


def address(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if array is None else array.ctypes.data)


def theirs(ggml: ctypes.CDLL, kind: str, values: Any, importance: Any) -> Callable[[], None]:
    blocks = np.zeros(values.size, np.uint8)
    sizes = [ctypes.c_int64(size) for size in (0, *values.shape)]
    return lambda: ggml.ggml_quantize_chunk(
        TYPES[kind], address(values), address(blocks), *sizes, address(importance)
    )


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def table(narrowcast: Path, ggml_path: Path, glob: str) -> dict[str, list[float]]:
    """Prints a row for each preset that matches. Returns the MB/s of ggml, and of each build that runs here."""
    ggml = ctypes.CDLL(str(ggml_path))
    features = Path("/proc/cpuinfo").read_text().split()
    builds = [build for build, (*_, feature) in BUILDS.items() if feature in features]
    generator = np.random.default_rng(0)
    values = (generator.standard_t(8, (ROWS, COLUMNS)) * 0.02).astype(np.float32)
    weights = generator.lognormal(0, 1, COLUMNS).astype(np.float32)

    print(f"\n| Preset | ggml, MB/s | {' | '.join(f'{build} (goal)' for build in builds)} |")
    print("|---|" + "--:|" * (1 + len(builds)))
    speeds = {}
    for kind in TYPES:
        for name, importance in ((kind, None), (f"{kind}-imatrix", weights)):
            if name in SEARCH_ONLY_WITH_IMPORTANCE or not fnmatchcase(name, glob):
                continue
            calls = [theirs(ggml, kind, values, importance)]
            calls += [ours(narrowcast, f"ggml/{name}", build, values, importance) for build in builds]
            rounds = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
            speed = values.nbytes / statistics.median(times[0] for times in rounds) / 1e6
            ratios = [
                statistics.median(times[0] / times[n] for times in rounds) for n in range(1, len(calls))
            ]
            goals = GOALS.get(kind, OTHER_GOALS)
            cells = [
                f"{ratio:.1f} ({goal})" if ratio >= goal else f"**{ratio:.1f}** ({goal})"
                for ratio, goal in zip(ratios, goals)
            ]
            print(f"| `ggml/{name}` | {speed:.0f} | {' | '.join(cells)} |", flush=True)
            speeds[name] = [speed, *(speed * ratio for ratio in ratios)]
    return speeds

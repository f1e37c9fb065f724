"""Writes a folder whose `run` checks and times narrowcast's kernels on a machine with an NVIDIA GPU."""

import argparse
import io
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fused import FUSED, GROUPED

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CHIPS = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100f", "sm_120f"]
# A family's code runs on these too, but needs the driver of CUDA 12.9.
CHIPS_ON_REQUEST = ["sm_100a", "sm_120"]
MAX_BYTES = 40_000_000

# What no preset has: tiles down a column, random bits, and tiles that straddle a thread's chunks.
EXTRA = {
    "fp8-column": "recipe fp8_column { tile: [*, 1], format: e4m3, scale: f32 = format.max / max(amax, 1e-12), "
    "element: x * scale, value: code / scale }",
    "stochastic": "recipe stochastic { tile: [1, 32], format: e2m1, rounding: stochastic, "
    "scale: e8m0 = pow2_ceil(amax / format.max) }",
    "odd-tile": "recipe odd_tile { tile: [3, 5], format: int3, scale: f16 = amax / 3 }",
}
# The labels are those of peers.py.
TIMED = {
    "mxfp8": "ocp/mxfp8-e4m3",
    "mxfp4": "ocp/mxfp4",
    "nvfp4": "modelopt/nvfp4",
    "fp8 row": "torchao/float8-rowwise",
    "fp8 column": "fp8-column",
    "fp8 1x128": "torchao/float8-1x128",
    "fp8 128x128": "torchao/float8-128x128",
    "fp8 tensor": "torchao/float8-tensorwise",
}
# One for each kind of schedule, since each moves gigabytes to the device and back.
LARGE = {
    ("modelopt/nvfp4", "quantize"),
    ("modelopt/nvfp4", "dequantize"),
    ("torchao/float8-rowwise", "quantize"),
    ("torchao/float8-128x128", "quantize"),
    ("fp8-column", "quantize"),
}
TIMED_GROUPS = 64
# These are also timed on the few rows that serving has.
SERVED = ("mxfp8-128x4", "nvfp4", "fp8 row", "fp8 1x128")
# ggml's presets are large and much alike. These have each kind of loop.
GGML = ("ggml/q4-1", "ggml/q4-0-imatrix", "ggml/q3-k", "ggml/q4-k-imatrix", "ggml/iq4-xs")


class Kernel(NamedTuple):
    recipe: str
    op: str
    input: str
    flags: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return re.sub(r"\W", "_", f"{self.recipe}_{self.op}_{self.input}")


def kernels_of(recipe: str, index: int) -> list[Kernel]:
    """The first quantizes bf16. A plain recipe has each operation and input type, which neighbours pair differently."""
    first, second = ("f32", "f16") if index % 2 else ("f16", "f32")
    if fused := FUSED.get(recipe):
        others = [Kernel(recipe, fused.second, first, fused.flags)] if fused.second else []
        return [Kernel(recipe, "quantize", "bf16", fused.flags), *others]
    return [
        Kernel(recipe, "quantize", "bf16"),
        Kernel(recipe, "dequantize", "bf16", ("--dtype=f32",) if index % 3 == 2 else ()),
        Kernel(recipe, "quantize", first, ("--unpacked",) if index % 3 == 1 else ()),
        Kernel(recipe, "fake-quantize", second),
    ]


def text_of(recipe: str) -> str:
    return FUSED[recipe].recipe if recipe in FUSED else EXTRA.get(recipe, recipe)


def timing(label: str, kernel: Kernel) -> dict[str, object]:
    flags = [f"--groups={TIMED_GROUPS}"] if GROUPED in kernel.flags else []
    has_peer = label not in FUSED or FUSED[label].has_peer
    return {"kernel": kernel.name, "flags": flags, "has_peer": has_peer, "is_served": label in SERVED}


def output_of(*command: str | Path) -> str:
    try:
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    except subprocess.CalledProcessError:
        sys.exit(f"error: this command failed: {' '.join(map(str, command))}")


def build(*flags: str) -> Path:
    command = ["cargo", "build", "--locked", "--bin=narrowcast", "--message-format=json-render-diagnostics"]
    # Flags such as `-C target-cpu=native` would tie the program to this machine.
    environment = {name: value for name, value in os.environ.items() if not name.endswith("RUSTFLAGS")}
    cargo = subprocess.run([*command, *flags], check=False, cwd=ROOT, env=environment, stdout=subprocess.PIPE)
    if cargo.returncode:
        sys.exit("error: cannot build narrowcast; docs/gpu.md says how to install MLIR")
    messages = map(json.loads, cargo.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def compile_archive(
    compiler: Path, chip: str, kernels: list[Kernel], selftest: list[str] | None, archive: Path, jobs: int
) -> None:
    """`selftest` names that command's kernels, as its arguments do."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:

        def compile_one(kernel: Kernel) -> str:
            what = ["--recipe", text_of(kernel.recipe), "--op", kernel.op, *kernel.flags]
            where = ["--input", kernel.input, "--target", chip, "--name", kernel.name, "-o", folder]
            output_of(compiler, "compile", *what, *where)
            return kernel.name

        files = io.BytesIO()
        with zipfile.ZipFile(files, "w") as zipped:
            if selftest is not None:
                own = Path(folder, "selftest")
                output_of(compiler, "selftest", *selftest, "--compile-for", chip, "--kernels", own)
                for path in sorted(own.iterdir()):
                    zipped.write(path, path.relative_to(folder))
            for name in pool.map(compile_one, kernels):
                for file in (f"{name}.json", f"{name}.ptx"):
                    zipped.write(Path(folder, file), file)
    # Kernels are much alike, so together they take half of what they would one by one.
    archive.write_bytes(lzma.compress(files.getvalue()))


def write(folder: Path, arguments: argparse.Namespace) -> None:
    compiler: Path = arguments.narrowcast.resolve() if arguments.narrowcast else build("--features=mlir")
    presets = re.findall(r"^ *(\S+/\S+)", output_of(compiler, "recipes"), re.MULTILINE)
    presets = [name for name in presets if not name.startswith("ggml/") or name in GGML]
    # A deadline cuts off the last, and presets are much alike.
    known = [*FUSED, *EXTRA, *presets]
    if unknown := set(arguments.recipe or []) - set(known):
        sys.exit(f"error: unknown recipe `{min(unknown)}`: the choices are {', '.join(known)}")
    is_whole = not (arguments.recipe or arguments.selftest)
    chosen = known if is_whole else arguments.recipe or []
    selftest = [] if is_whole else arguments.selftest
    checks = {recipe: kernels_of(recipe, index) for index, recipe in enumerate(known) if recipe in chosen}
    kernels = [kernel for own in checks.values() for kernel in own]

    if arguments.narrowcast:
        (folder / "narrowcast").symlink_to(compiler)
    else:
        output_of("strip", "-o", folder / "narrowcast", build("--release"))
    chips = list(dict.fromkeys(arguments.chip or CHIPS))
    for chip in chips:
        print(f"compiling {len(kernels)} kernels for {chip}", flush=True)
        compile_archive(compiler, chip, kernels, selftest, folder / f"{chip}.zip.xz", arguments.jobs)

    shutil.copy(HERE / "peers.py", folder)
    shutil.copy(HERE / "run.py", folder / "run")
    timed = TIMED | {name: name for name, fused in FUSED.items() if fused.is_timed}
    contents = {
        "version": 1,
        "narrowcast": output_of(compiler, "--version").strip(),
        "chips": chips,
        "selftest": selftest,
        "checks": {recipe: [kernel.name for kernel in own] for recipe, own in checks.items()},
        "large": [k.name for k in kernels if (k.recipe, k.op) in LARGE and k.input == "bf16"],
        "timed": {
            label: timing(label, checks[recipe][0]) for label, recipe in timed.items() if recipe in checks
        },
    }
    (folder / "bundle.json").write_text(json.dumps(contents, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-bundle", description=__doc__)
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="a new or empty folder, or an earlier bundle")
    add("--chip", action="append", choices=CHIPS + CHIPS_ON_REQUEST, help="only this chip; may be repeated")
    add(
        "--recipe",
        action="append",
        metavar="NAME",
        help="only this preset by its full name, or this fused case; may be repeated",
    )
    add("--selftest", action="append", metavar="KERNEL", help="only this kernel of selftest; may be repeated")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="how many kernels to compile at once")
    add("--narrowcast", type=Path, metavar="PATH", help="build nothing, and link to this build with MLIR")
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    if arguments.jobs < 1:
        parser.error("--jobs is at least 1")
    is_empty = all(file.name.startswith(".new-") for file in folder.glob("*"))
    if not is_empty and not (folder / "bundle.json").exists():
        parser.error(f"{folder} holds other files than a bundle")

    # An earlier bundle stays as it is until the new one is whole.
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".new-") as staging:
        write(Path(staging), arguments)
        files = list(Path(staging).iterdir())
        size = sum(file.lstat().st_size for file in files)
        if size >= MAX_BYTES:
            sys.exit(f"error: {size / 1e6:.1f} MB is too much for a bundle: choose chips with --chip")
        for chip in CHIPS + CHIPS_ON_REQUEST:
            (folder / f"{chip}.zip.xz").unlink(missing_ok=True)
        for file in files:
            file.replace(folder / file.name)
    print(f"wrote {folder}, {size / 1e6:.1f} MB: copy it to a machine with a GPU, and start {folder / 'run'}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"error: {error}")

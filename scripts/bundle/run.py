#!/usr/bin/env python3
"""Checks this folder's kernels against the reference evaluator on the GPU, and times them.

The exit status is 0 if all was done and right, 1 if anything failed, and 3 if anything was left out.
"""

from __future__ import annotations

import argparse
import io
import json
import lzma
import math
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
NARROWCAST = HERE / "narrowcast"
# The share of the time by which each stage ends, so that a slow one leaves some for the others.
SELFTEST_END, CHECKS_END, LARGE_END, TIMING_END = 0.15, 0.42, 0.5, 0.65
# The default size is then the square that published figures use. Served rows are DeepSeek-V3's.
COLUMNS, SERVED_COLUMNS = 16384, 7168
FAILED, UNFINISHED = 1, 3
# The status of a program that is taken to hang, as `timeout` gives it.
HUNG = 124

Json = dict[str, Any]


class Outcome(NamedTuple):
    status: int | None  # None if time ran out.
    stdout: str
    stderr: str


class Session:
    def __init__(self, arguments: argparse.Namespace, kernels: Path) -> None:
        self.arguments, self.kernels, self.start = arguments, kernels, time.monotonic()
        self.selftest_report = ""
        self.checks: list[Json] = []
        self.timings: dict[str, Json] = {}
        self.failures: list[str] = []
        self.not_done: list[str] = []

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def execute(self, command: list[str | Path], end: float, patience: float = math.inf) -> Outcome:
        """Runs a program until this share of the time is spent. What it printed by then is kept."""
        left = end * self.arguments.seconds - self.elapsed()
        if left <= 0:
            return Outcome(None, "", "")
        # A pipe would stay open for as long as any child of the program lives.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                timeout = min(left, patience)
                done = subprocess.run(command, check=False, stdout=stdout, stderr=stderr, timeout=timeout)
                status: int | None = done.returncode
            except subprocess.TimeoutExpired:
                status = HUNG if patience < left else None
                stderr.seek(0, os.SEEK_END)
                stderr.write(f"stopped after {timeout:.0f} s without an end\n".encode())
            stdout.seek(0)
            stderr.seek(0)
            return Outcome(status, *(file.read().decode(errors="replace") for file in (stdout, stderr)))

    def narrowcast(self, command: str, kernels: list[str], flags: list[str], end: float) -> Outcome:
        manifests = [self.kernels / f"{kernel}.json" for kernel in kernels]
        backend = f"--backend={self.arguments.backend}"
        patience = self.arguments.patience or max(45, self.arguments.seconds / 12)
        return self.execute([NARROWCAST, command, backend, *flags, "--kernel", *manifests], end, patience)

    def selftest(self, names: list[str]) -> None:
        arguments = self.arguments
        flags = [f"--backend={arguments.backend}", f"--size={arguments.mib}MiB"]
        flags += [f"--rows={rows}" for rows in arguments.rows]
        status, stdout, stderr = self.execute(
            [NARROWCAST, "selftest", *names, *flags, "--kernels", self.kernels / "selftest"], SELFTEST_END
        )
        self.selftest_report = stdout + (stderr if status else "")
        print(self.selftest_report, flush=True)
        if status is None:
            self.not_done.append("selftest")
        if status or "FAILED" in stdout:
            self.failures.append("selftest")

    def check(self, name: str, kernels: list[str], flags: list[str], end: float) -> None:
        status, stdout, stderr = self.narrowcast("verify", kernels, flags, end)
        if status is None:
            result = "cut off" if stderr else "not reached"
            self.not_done.append(f"checking {name}" + (" (cut off)" if stderr else ""))
        elif status == 0 and stdout.count(" ok\n") == len(kernels):
            result = "ok"
        elif status == 0 and " skipped: " in stdout:
            result = "skipped: " + stdout.split(" skipped: ")[1].splitlines()[0]
        else:
            result = "FAILED"
            self.failures.append(f"checking {name}")
        self.checks.append(
            {"name": name, "kernels": len(kernels), "result": result, "output": stdout + stderr}
        )
        if status is not None:
            details = stdout + stderr if result == "FAILED" else ""
            print(f"[{self.elapsed():3.0f} s] {name}: {result}\n{details}", end="", flush=True)

    def check_all(self, bundle: Json) -> None:
        jobs, large = self.arguments.jobs, [f"--large={self.arguments.large}"]
        threads = [f"--threads={max(cores() // jobs, 1)}"]
        # Processes, since a kernel that faults takes its context with it.
        with ThreadPoolExecutor(jobs) as pool:
            recipes = bundle["checks"]
            list(pool.map(lambda name: self.check(name, recipes[name], threads, CHECKS_END), recipes))
        for kernel in bundle["large"]:
            self.check(f"large {kernel}", [kernel], large, LARGE_END)

    def time_kernels(self, timed: dict[str, Json]) -> None:
        # If time runs out, it is the cases without a peer that go.
        for name, case in sorted(
            timed.items(), key=lambda item: not (item[1]["has_peer"] or item[1]["is_served"])
        ):
            self.time(name, name, case, [f"--size={self.arguments.mib}MiB", f"--columns={COLUMNS}"])
            for rows in self.arguments.rows if case["is_served"] else ():
                shape = [f"--size={2 * rows * SERVED_COLUMNS}", f"--columns={SERVED_COLUMNS}"]
                self.time(f"{name} x {rows}", name, case, [*shape, "--graph"])

    def time(self, label: str, name: str, case: Json, flags: list[str]) -> None:
        status, stdout, stderr = self.narrowcast(
            "bench", [case["kernel"]], ["--json", *flags, *case["flags"]], TIMING_END
        )
        if status == 0:
            self.timings[label] = json.loads(stdout) | {"case": name, "graph": "--graph" in flags}
        elif status is None:
            self.not_done.append(f"timing {label}")
        else:
            self.failures.append(f"timing {label}")
            print(f"timing {label}: FAILED\n{stderr}", end="", flush=True)

    def time_torch(self, timed: dict[str, Json]) -> None:
        timings = {label: own for label, own in self.timings.items() if timed[own["case"]]["has_peer"]}
        if not timings:
            return
        jobs = {
            label: [timing[key] for key in ("case", "rows", "columns", "graph")]
            for label, timing in timings.items()
        }
        status, stdout, stderr = self.execute([sys.executable, HERE / "peers.py", json.dumps(jobs)], 1)
        for line in stdout.splitlines():
            if line.startswith('{"label"') and line.endswith("}"):
                peer = json.loads(line)
                timings[peer.pop("label")]["torch_compile"] = peer
        cause = "out of time" if status is None else (stderr.strip().splitlines() or ["no result"])[-1]
        causes: dict[str, list[str]] = {}
        for label, timing in timings.items():
            peer = timing.get("torch_compile", {"error": cause})
            if "error" in peer:
                causes.setdefault(peer["error"], []).append(label)
        self.not_done += [f"torch.compile of {', '.join(own)} ({cause})" for cause, own in causes.items()]


def cores() -> int:
    return len(os.sched_getaffinity(0))


def find_device(backend: str, bundled: list[str]) -> tuple[str, str]:
    """The device's name, and the best of the bundle's chips for it."""
    if backend == "cuda":
        listing = subprocess.run([NARROWCAST, "devices", "--json"], check=False, stdout=subprocess.PIPE)
        if listing.returncode:
            sys.exit(f"error: {NARROWCAST} does not run on this machine")
        device = json.loads(listing.stdout)["cuda"]
        if "error" in device:
            sys.exit(f"error: {device['error']}")
    else:
        device = {"name": f"no GPU: {backend}", "chips": [backend.removeprefix("emulated-")]}
    for chip in device["chips"]:
        if chip in bundled:
            return device["name"], chip
    sys.exit(f"error: {device['name']} runs none of this bundle's chips, which are {', '.join(bundled)}")


ROW = "{:18}{:>11}{:>9}{:>15}{:>9}{:>9}".format


def table(timings: dict[str, Json], in_graph: bool) -> list[str]:
    """The speeds of large tensors, or the times of small ones. A ratio over 1 is in narrowcast's favour."""
    title = "us in a graph" if in_graph else "GB/s moved"
    lines = [ROW(title, "narrowcast", "copy", "torch.compile", "/ copy", "/ torch")]
    for label, timing in timings.items():
        if timing["graph"] != in_graph:
            continue
        moved = timing["bytes_read"] + timing["bytes_written"]
        own = timing["microseconds"] / 1e6
        rivals = [own * timing["ratio"], timing.get("torch_compile", {}).get("seconds")]
        figures = [
            "-" if not seconds else f"{seconds * 1e6:.1f}" if in_graph else f"{moved / seconds / 1e9:.0f}"
            for seconds in (own, *rivals)
        ]
        lines.append(
            ROW(label, *figures, *(f"{seconds / own:.2f}" if seconds else "-" for seconds in rivals))
        )
    return lines if len(lines) > 1 else []


def summary(session: Session, device: str, chip: str) -> list[str]:
    def brief(items: list[str]) -> str:
        return "; ".join(items[:6]) + (f"; and {len(items) - 6} more" if len(items) > 6 else "")

    passed = sum(check["kernels"] for check in session.checks if check["result"] == "ok")
    total = sum(check["kernels"] for check in session.checks)
    skipped = [check["name"] for check in session.checks if check["result"].startswith("skipped")]
    lists = {"skipped": skipped, "not done": session.not_done, "FAILED": session.failures}
    return [
        f"{device}, kernels for {chip}, {session.elapsed():.0f} s",
        *table(session.timings, in_graph=False),
        *table(session.timings, in_graph=True),
        f"{passed} of {total} checks of a kernel gave the reference's bytes",
        *(f"{heading}: {brief(items)}" for heading, items in lists.items() if items),
    ]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    results = Path(os.environ.get("OUT") or ".", "narrowcast-gpu.json")
    add("--json", type=Path, default=results, metavar="FILE", help="where to write all results")
    add("--seconds", type=float, default=570, metavar="S", help="the deadline (570)")
    add("--patience", type=float, metavar="S", help="when one check or timing counts as hung, and fails")
    add("--jobs", type=positive, default=min(cores(), 8), metavar="N", help="how many checks run at once")
    add("--mib", type=positive, default=512, metavar="N", help="the size of a timed tensor (512)")
    add("--rows", type=positive, nargs="+", default=[1, 16, 256], metavar="N", help="the small batches")
    add("--large", type=positive, default=2**31, metavar="N", help="the elements of a large tensor (2^31)")
    add("--chip", metavar="CHIP", help="whose kernels to run, if not the best for the GPU")
    add("--backend", default="cuda", metavar="B", help="or emulated-CHIP, in a bundle made with --narrowcast")
    arguments = parser.parse_args()
    # Minutes of results must not be lost to a wrong path.
    arguments.json.open("a").close()

    bundle = json.loads((HERE / "bundle.json").read_text())
    # Some ways of copying a folder drop the right to execute.
    if not os.access(NARROWCAST, os.X_OK):
        NARROWCAST.chmod(0o755)
    if arguments.chip not in (None, *bundle["chips"]):
        sys.exit(f"error: this bundle's chips are {', '.join(bundle['chips'])}")
    device, chip = find_device(arguments.backend, [arguments.chip] if arguments.chip else bundle["chips"])
    files = io.BytesIO(lzma.decompress((HERE / f"{chip}.zip.xz").read_bytes()))
    with tempfile.TemporaryDirectory() as kernels, zipfile.ZipFile(files) as archive:
        session = Session(arguments, Path(kernels))
        archive.extractall(kernels)
        if bundle["selftest"] is not None:
            session.selftest(bundle["selftest"])
        session.check_all(bundle)
        # An emulator's times would mean nothing.
        if arguments.backend == "cuda":
            session.time_kernels(bundle["timed"])
            session.time_torch(bundle["timed"])

    report = {"version": 1, "narrowcast": bundle["narrowcast"], "device": device, "chip": chip}
    report |= {"backend": arguments.backend, "seconds": session.elapsed(), "failures": session.failures}
    report |= {"not_done": session.not_done, "checks": session.checks, "timings": session.timings}
    report |= {"selftest": session.selftest_report}
    print("", *summary(session, device, chip), f"all results: {arguments.json}", sep="\n")
    arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    is_whole = not session.not_done and all(check["result"] == "ok" for check in session.checks)
    return FAILED if session.failures else 0 if is_whole else UNFINISHED


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, lzma.LZMAError, zipfile.BadZipFile) as error:
        sys.exit(f"error: {error}")

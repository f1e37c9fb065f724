"""Prints the table of docs/limits.md: how compile time grows up to the largest recipes. It needs Linux."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path

MEMORY_BYTES = 10**9
TARGETS = {
    "cranelift": ["--backend", "cranelift"],
    "llvm": ["--backend", "llvm"],
    "sm_90": ["--target", "sm_90"],
    "gfx942": ["--target", "gfx942"],
}
MX = "format: e4m3, scale: e8m0 = pow2_ceil(amax / 448)"


def steps(count: int, first: str, step: str) -> str:
    """Defines `a0` to `aCOUNT`. In `step`, `@` stands for the one before and `#` for the step's number."""
    later = (step.replace("@", f"a{n - 1}").replace("#", str(n)) for n in range(1, count + 1))
    return ", ".join(f"let a{n} = {value}" for n, value in enumerate([first, *later]))


def of_elements(step: str, tile: str = "1, 32") -> Callable[[int], str]:
    return lambda count: f"tile: [{tile}], {MX}, {steps(count, 'x / scale', step)}, element: a{count}"


def of_tiles(tile: str, more: str = "") -> Callable[[int], str]:
    return lambda count: (
        f"tile: [{tile}], format: e4m3, {steps(count, 'amax', 'round(@ * 1.#, e5m2)')}, "
        f"scale: f32 = a{count}{more}"
    )


def shared(count: int) -> str:
    """Every step is used again after the last, so all are alive at once."""
    back = ", ".join(f"let b{n} = b{n + 1} * a{n}" for n in reversed(range(count)))
    forth = steps(count, "x / scale", "@ * @ + x")
    return f"tile: [1, 32], {MX}, {forth}, let b{count} = a{count}, {back}, element: b0"


def fused(count: int) -> str:
    return (
        f"tile: [1, 32], {MX}, {steps(count, 'input', 'silu(@)')}, "
        f"x: rms_norm(a{count}, 1e-6), rotation: hadamard(32)"
    )


def searched(count: int) -> str:
    return (
        "tile: [1, 16], format: e2m1, search top = [1, 2, 3, 4, 5, 6, 7, 8], scale: e4m3 = amax / top, "
        f"{steps(count, 'x / scale', 'round(@ * 1.#, e5m2)')}, element: a{count}"
    )


FORMS = {
    "A chain": of_elements("sqrt(@ + x)"),
    "A wide sum": of_elements("@ + max(x, #)"),
    "Shared values": shared,
    "Nested casts": of_elements("round(@ * 1.#, e5m2)"),
    "Many names": of_elements("@"),
    "Work for each tile": of_tiles("1, 32"),
    "The same in `[3, 5]`": of_tiles("3, 5"),
    "Casts in `[2^30, 2^30 - 1]`": of_elements("round(@ * 1.#, e5m2)", f"{2**30}, {2**30 - 1}"),
    "Fused work": fused,
    "Eight candidates": searched,
}


def run(narrowcast: str, fields: str, flags: list[str]) -> resource.struct_rusage | None:
    """What compiling took, or `None` if the recipe is past a limit."""
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "r.recipe")
        recipe.write_text(f"recipe r {{ {fields} }}")
        command = [narrowcast, "compile", "--recipe", str(recipe), "--input", "bf16", "--op", "quantize"]
        child = subprocess.Popen(
            ["prlimit", f"--as={MEMORY_BYTES}", *command, "-o", folder, *flags],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        message = "".join(child.stderr or [])
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0 and not any(words in message for words in ("at most", "too complex")):
        sys.exit(f"{' '.join(flags)} failed with status {status}: {message}")
    return None if status else usage


def cell(narrowcast: str, form: Callable[[int], str], flags: list[str]) -> tuple[str, int]:
    """The largest recipe's seconds, and their ratio to those of a quarter of its steps; and its KiB."""
    listing = [*flags, "--emit", "clif" if "cranelift" in flags else "mlir"]
    most = bisect_left(range(2049), True, key=lambda count: not run(narrowcast, form(count), listing)) - 1
    quarter, whole = (run(narrowcast, form(count), flags) for count in (most // 4, most))
    assert quarter and whole
    short, long = (usage.ru_utime + usage.ru_stime for usage in (quarter, whole))
    return f"{long:.2f} ({long / short:.1f})", whole.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("narrowcast", help="the command, built with the feature mlir")
    narrowcast = parser.parse_args().narrowcast
    print(f"| Form | `{'` | `'.join(TARGETS)}` | Most memory, MB |\n|---|{'--:|' * (len(TARGETS) + 1)}")
    for name, form in FORMS.items():
        times, sizes = zip(*(cell(narrowcast, form, flags) for flags in TARGETS.values()), strict=True)
        print(f"| {name} | {' | '.join(times)} | {max(sizes) * 1024 / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()

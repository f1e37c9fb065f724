"""Prints what a cached call on a small tensor costs, in microseconds, beside the framework's own `x + x`.

The tensor is one tile, so nearly all of the time is the package's and the framework's.
"""

import argparse
import functools
import importlib
import operator
import timeit
from collections.abc import Callable
from typing import Any

import narrowcast

MODULES = {"numpy": "numpy", "torch": "torch", "jax": "jax.numpy"}
CALLS, ROUNDS = 200, 300


def microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The best round of each. They take turns, so that a slow spell of the machine hits all alike."""
    rounds = [
        {name: timeit.timeit(call, number=CALLS) for name, call in calls.items()} for _ in range(ROUNDS)
    ]
    return {name: min(seconds[name] for seconds in rounds) / CALLS * 1e6 for name in calls}


def calls_on(x: Any, recipe: str, *, takes_out: bool) -> dict[str, Callable[[], object]]:
    quantized, values = narrowcast.quantize(x, recipe), narrowcast.fake_quantize(x, recipe)
    calls: dict[str, Callable[[], object]] = {
        "x + x": functools.partial(operator.add, x, x),
        "quantize": lambda: narrowcast.quantize(x, recipe),
        "dequantize": quantized.dequantize,
        "fake_quantize": lambda: narrowcast.fake_quantize(x, recipe),
    }
    if takes_out:
        calls["quantize, out"] = lambda: narrowcast.quantize(x, recipe, out=quantized)
        calls["fake_quantize, out"] = lambda: narrowcast.fake_quantize(x, recipe, out=values)
    return calls


def jitted_calls(x: Any, recipe: str) -> dict[str, Callable[[], object]]:
    """Each waits for its results, since XLA may otherwise still be running when the clock stops."""
    jit = importlib.import_module("jax").jit
    add = jit(lambda x: x + x)
    quantize = jit(lambda x: narrowcast.quantize(x, recipe))
    dequantize = jit(narrowcast.Quantized.dequantize)
    fake_quantize = jit(lambda x: narrowcast.fake_quantize(x, recipe))
    quantized = quantize(x)
    return {
        "x + x": lambda: add(x).block_until_ready(),
        "quantize": lambda: quantize(x).codes.block_until_ready(),
        "dequantize": lambda: dequantize(quantized).block_until_ready(),
        "fake_quantize": lambda: fake_quantize(x).block_until_ready(),
    }


def report(label: str, calls: dict[str, Callable[[], object]]) -> None:
    costs = microseconds(calls)
    for name, cost in costs.items():
        print(f"{label:7} {name:19} {cost:6.1f} {cost / costs['x + x']:5.1f} times x + x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", action="append", choices=list(MODULES), help="all by default")
    parser.add_argument("--recipe", default="mxfp8")
    arguments = parser.parse_args()
    for framework in arguments.framework or MODULES:
        module = importlib.import_module(MODULES[framework])
        x = module.ones((1, 32), dtype=module.float32)
        report(framework, calls_on(x, arguments.recipe, takes_out=framework != "jax"))
        if framework == "jax":
            report("jax.jit", jitted_calls(x, arguments.recipe))


if __name__ == "__main__":
    main()

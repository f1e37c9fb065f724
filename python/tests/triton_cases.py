"""Runs recipes' Triton functions under Triton's interpreter, which must be chosen before Triton is imported.

With arguments, it takes the recipes in those files in place of its own.
"""

import inspect
import itertools
import os
import sys
import warnings

os.environ["TRITON_INTERPRET"] = "1"

import ml_dtypes
import narrowcast
import numpy as np
import triton
import triton.language as tl
from narrowcast._arrays import rules_of
from narrowcast._form import Form

FUSED = [
    """input up per element, input weight: f32 per column, x: silu(input) * up * weight, tile: [1, 16],
    rotation: hadamard(+--+-+++-+---+-+), format: e2m1, rounding: stochastic, scale: e4m3 = amax / 6,
    output kept: f32 per element = input * 2, output largest: f16 per tile = amax""",
    "input given per tile, tile: [4, 8], format: int2, rounding: down, scale: bf16 = given, element: sqrt(x) / scale",
    """tile: [2, 4], tile b_add: [2, 8], tile lambda: [4, *], format: uint1, store class: f16 per lambda = lambda.max(amax),
    scale: f32 = tile.amax(x - tile.min) + class + b_add.max, element: ceil(x) + trunc(x * 3) + floor(x / scale)""",
]
DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}
SEED, ORIGIN = 2**63 + 5, (2**32 - 2, 7)


def as_block(array):
    """A NumPy array as a tensor of the interpreter's. Wide values pass as f32."""
    dtype = {"float32": tl.float32, "uint8": tl.uint8, "uint16": tl.uint16}[array.dtype.name]
    handle = triton.runtime.interpreter.TensorHandle(array.reshape(array.shape or 1), dtype)
    return tl.tensor(handle, tl.block_type(dtype, list(array.shape)) if array.shape else dtype)


@triton.jit
def kernel(work: tl.constexpr):
    work()


def call(function, known):
    """Calls a function inside a kernel, and gives each parameter what its name says."""
    results = []
    arguments = [known[name] for name in inspect.signature(function.fn).parameters]
    kernel[(1,)](lambda: results.append(function(*arguments)))
    return results[0]


def as_list(result):
    return list(result) if isinstance(result, tuple | tl.tuple) else [result]


def stored(array):
    """A part as a kernel would load it."""
    return array if array.dtype == np.float32 else array.view(f"u{array.itemsize}")


def same(got, wanted, context):
    got = got.handle.data.reshape(wanted.shape)
    if got.dtype == np.float32 and wanted.dtype != np.float32:
        wanted = np.where(np.isnan(wanted), got, wanted.astype(np.float32))
    assert got.tobytes() == wanted.tobytes(), f"{context}\n{got}\n{wanted}"


def sample(shape, dtype, is_tame, rng):
    values = rng.standard_normal(shape) * np.exp2(rng.integers(-3, 3, shape))
    if not is_tame:
        rows = np.exp2(rng.integers(-150, 128, (*shape[:-1], 1) if shape else ()).astype(float))
        rare = rng.choice([0.0, -0.0, 0.0, np.inf, np.nan, 1.5, -0.75, 2.5], shape)
        values = np.where(rng.random(shape) < 0.02, rare, values * rows)
    return np.asarray(values, dtype)


def check(recipe, operations, wide, is_tame, rng):
    rules = rules_of(recipe._native, wide, Form())
    packed = all(8 % rule.bits == 0 for rule in rules if rule.bits < 8)
    module = recipe.triton(operations=operations, input=wide, packed=packed)
    shape = [max(least, *(rule.tile[axis] or 1 for rule in rules)) for axis, least in enumerate((8, 128))]
    x = sample(shape, DTYPES[wide], is_tame, rng)
    given = [rule for rule in rules if rule.role == "input"]
    inputs = {
        rule.name: sample(rule.shape(shape, Form()), DTYPES[rule.format], is_tame, rng) for rule in given
    }
    options = {"inputs": inputs, "seed": SEED, "origin": ORIGIN, "backend": "reference"}
    wanted = narrowcast.quantize(x, recipe, packed=packed, **options)
    arrays = {rule.name: stored(getattr(wanted, rule.name)) for rule in rules if rule.role == "part"}
    arrays |= {f"field_{name}": stored(array) for name, array in wanted.fields.items()}

    known = {"input": x, "x": x} | {f"in_{name}": array for name, array in inputs.items()}
    known = {name: as_block(array.astype(np.float32)) for name, array in known.items()}
    known |= {"seed": SEED, "row": ORIGIN[0], "column": ORIGIN[1]}
    for name, function in list(vars(module).items()):
        if name.endswith("_summarize"):
            known[name.replace("summarize", "summary")] = call(function, known)
    expected = arrays | {f"out_{name}": array for name, array in wanted.outputs.items()}
    expected["values"] = narrowcast.fake_quantize(x, recipe, rotated=True, **options)
    for name in ("quantize", "tensor_scales", "fake_quantize"):
        if function := getattr(module, name, None):
            returned = function.fn.__doc__.split("Returns ")[1].split(".")[0].split(", ")
            for array, got in zip(returned, as_list(call(function, known)), strict=True):
                array = array if array in expected else f"{array}s"
                if not array.startswith("shared_"):
                    same(
                        got,
                        expected.pop(array) if name == "quantize" and array in arrays else expected[array],
                        f"{array} of {name}: {recipe}",
                    )
    assert ("codes" not in expected) == ("quantize" in operations)
    got = call(module.dequantize, {name: as_block(array) for name, array in arrays.items()})
    same(got, wanted.dequantize(backend="reference", rotated=True), f"dequantizing {recipe}")


def main():
    warnings.simplefilter("ignore")
    specs = sys.argv[1:] or [*narrowcast.presets(), *(f"recipe r {{ {fields} }}" for fields in FUSED)]
    taken = 0
    for number, (spec, wide) in enumerate(zip(specs, itertools.cycle(DTYPES))):
        recipe = narrowcast.Recipe(spec)
        try:
            recipe.triton()
            operations = ["quantize", "dequantize", "fake_quantize"]
        except ValueError as refusal:
            assert "only dequantize" in str(refusal), refusal
            operations = ["dequantize"]
        has_blocks = hasattr(recipe.triton(operations=operations), "dequantize")
        rounds = (True, False) if "quantize" in operations else (number % 2 == 0,)
        for is_tame in rounds if has_blocks else ():
            check(recipe, operations, wide, is_tame, np.random.default_rng(number))
        taken += has_blocks
    print(taken)


if __name__ == "__main__":
    main()

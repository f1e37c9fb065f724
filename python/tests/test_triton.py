"""Recipes as Triton functions: under Triton's interpreter, and compiled for GPUs that need not be there."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import narrowcast
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TESTS = Path(__file__).parent
EXAMPLE = TESTS.parent / "examples" / "triton_matmul.py"
TARGETS = [GPUTarget("cuda", 90, 32), GPUTarget("cuda", 100, 32), GPUTarget("hip", "gfx950", 64)]

fused = narrowcast.Recipe("""recipe r {
    input up per element, x: input * up + 1, rotation: hadamard(16), tile: [1, 16], tile block: [2, 32], format: int2,
    rounding: stochastic, store top: f16 per block = sqrt(block.amax), scale: bf16 = floor(tile.max - tile.min) * top,
}""").triton(input="bf16")


@triton.jit
def round_trip(values, seed):
    places = values + tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :]
    x = tl.load(places)
    codes, scales, _ = fused.quantize(x, x, seed, 0, 0)
    tl.store(places, fused.dequantize(codes, scales))


def interpret(script):
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    return subprocess.check_output([sys.executable, script], text=True, env=environment, timeout=600)


def test_each_recipe_that_takes_any_order_gives_the_references_bytes():
    assert int(interpret(TESTS / "triton_cases.py")) >= 80


def test_the_example_gives_the_references_bytes():
    assert interpret(EXAMPLE).count("the reference's bytes") == 2


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("triton_matmul", EXAMPLE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assembly(kernel, types, target):
    compiled = triton.compile(
        ASTSource(kernel, dict(zip(kernel.arg_names, types.split(), strict=True))), target
    )
    return compiled.asm["ptx" if target.backend == "cuda" else "amdgcn"]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: str(target.arch))
def test_the_example_compiles_with_exact_arithmetic(example, target, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    texts = [
        assembly(example.matmul_mxfp8, "*fp16 *fp16 i32 i32 *u8 *u8", target),
        assembly(example.matmul_nvfp4, "*fp16 *fp16 i32 i32 *i32 *u8 *u8 *fp32", target),
    ]
    if target.backend == "cuda":
        assert "div.rn.f32" in texts[1]
        assert not re.findall(r"div\.full|\.approx|\.ftz|fma\.", "".join(texts))
    else:
        assert "v_div_fixup_f32" in texts[1]
        assert ".amdhsa_float_denorm_mode_32 3" in texts[1]


def test_all_kinds_of_pieces_compile_and_nothing_is_fused(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    text = assembly(round_trip, "*bf16 i64", TARGETS[0])
    assert "sqrt.rn.f32" in text
    assert not re.findall(r"div\.full|\.approx|\.ftz|fma\.", text)


def test_a_recipe_that_keeps_an_order_is_refused():
    with pytest.raises(ValueError, match="has a `sweep`.* only dequantize"):
        narrowcast.Recipe("ggml/q4-k").triton()


def test_parameters_stand_in_the_order_of_their_declarations():
    module = narrowcast.Recipe("""recipe r {
        input a per element, input b per element, tile: [1, 16], format: int8, rounding: stochastic,
        scale: f32 = tile.amax(x * b) + tensor.amax + 1, element: x * b / scale + a,
    }""").triton()
    assert module.quantize.arg_names == ["x", "in_a", "in_b", "tensor_summary", "seed", "row", "column"]

"""A package with MLIR needs no other part of LLVM, and lives beside the libraries that bring their own."""

import subprocess
import sys

import narrowcast
import pytest

pytestmark = pytest.mark.skipif(not narrowcast._native.HAS_MLIR, reason="this build has no MLIR")

USE = """
import narrowcast, numpy as np
x = np.random.default_rng(0).standard_normal((64, 64), np.float32)
def use(recipe):
    ours, wanted = (narrowcast.fake_quantize(x, recipe, backend=name) for name in ("llvm", "reference"))
    assert ours.tobytes() == wanted.tobytes()
    for chip in ("sm_90", "gfx942"):
        options = f"--recipe {recipe} --input f32 --name {chip} --target {chip} -o ."
        assert narrowcast._native.run_command(["narrowcast", "compile", *options.split()]) == 0
"""

ALONE = """
import resource
use("mxfp8")
assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss == 0, "it ran another program"
mapped = open("/proc/self/maps").read().lower()
assert "libllvm" not in mapped and "libmlir" not in mapped and "/llvm-" not in mapped
"""

WITH_PEERS = """
import jax, torch, triton
from triton.backends.compiler import GPUTarget

@triton.jit
def double(values):
    triton.language.store(values, triton.language.load(values) * 2)

def use_peers(factor, target):
    assert triton.compile(triton.compiler.ASTSource(double, {"values": "*fp32"}), target).kernel
    assert (jax.jit(lambda x: x * factor)(x) == (torch.from_numpy(x) * factor).numpy()).all()

use_peers(2, GPUTarget("cuda", 90, 32))
use("mxfp8")
use_peers(3, GPUTarget("hip", "gfx942", 64))
use("mxfp4")
"""


def run(text, folder, environment):
    (folder / "program.py").write_text(USE + text)
    subprocess.run([sys.executable, "program.py"], cwd=folder, env=environment, check=True, timeout=300)
    assert b".entry narrowcast_" in (folder / "sm_90.ptx").read_bytes()
    assert (folder / "gfx942.hsaco").read_bytes().startswith(b"\x7fELF")


def test_llvm_and_both_vendors_need_no_program_or_library(tmp_path):
    run(ALONE, tmp_path, {"PATH": ""})


def test_one_process_has_pytorch_triton_and_jax_too(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    run(WITH_PEERS, tmp_path, None)

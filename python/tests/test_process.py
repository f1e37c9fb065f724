"""The GIL, threads and `fork`."""

import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import narrowcast
import numpy as np
import pytest
from arrays import bytes_of, parts_of, sample

numbers = itertools.count(1)


def new_recipe():
    return f"recipe r {{ format: e4m3, scale: f32 = amax / {next(numbers)} }}"


def lets_other_threads_run(call):
    """Python is told never to take the GIL from a thread, so this one runs early only if `call` gives it up."""
    seen, gave_up = [], []

    def work():
        for _ in range(1000):
            if seen:
                return
            call()
        gave_up.append(True)

    interval, worker = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1000)
    try:
        worker.start()
        seen.append(True)
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    return not gave_up


@pytest.mark.parametrize("threads", [1, None])
def test_a_kernel_runs_without_the_gil(threads):
    x = sample(512, 512)
    # With `out`, NumPy does nothing that might release it.
    out = narrowcast.quantize(x, "mxfp8", threads=threads)
    assert lets_other_threads_run(lambda: narrowcast.quantize(x, "mxfp8", threads=threads, out=out))
    assert not lets_other_threads_run(lambda: sum(range(1000)))


def test_many_threads_compile_and_run():
    x, recipes = sample(512, 300), [new_recipe() for _ in range(4)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda recipe: parts_of(narrowcast.quantize(x, recipe)), recipes))
    assert results == [parts_of(narrowcast.quantize(x, recipe, threads=1)) for recipe in recipes]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("when", ["before_any_call", "after_threads_ran", "while_compiling", "while_running"])
def test_fork(when):
    # In a process of its own, since JAX's and PyTorch's threads do not survive a fork.
    script = Path(__file__).with_name("forking.py")
    subprocess.run([sys.executable, script, when], check=True, env=os.environ | {"RAYON_NUM_THREADS": "3"})


def test_numpy_needs_no_other_framework():
    code = """import sys, narrowcast
assert "numpy" not in sys.modules
import numpy
narrowcast.quantize(numpy.ones(32, "float32"), "nvfp4").dequantize()
assert not {"torch", "jax"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_flushing_subnormals_changes_no_byte():
    # In a process of its own, so that the threads and the kernel come about under that mode.
    code = """import narrowcast, sys, torch
x = torch.arange(1 << 18, dtype=torch.int32).mul(61).view(torch.float32).reshape(-1, 64)
assert torch.set_flush_denormal(True) and not x[0, 1].mul(3).view(torch.int32)
flushed = narrowcast.fake_quantize(x, "bitsandbytes/nf4").view(torch.int32)
assert not x[0, 1].mul(3).view(torch.int32) and torch.set_flush_denormal(False)
wanted = narrowcast.fake_quantize(x, "bitsandbytes/nf4", backend="reference").view(torch.int32)
assert flushed[1000].any() and torch.equal(flushed, wanted)"""
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@pytest.mark.parametrize("tiny", [1e-40, np.float32(1e-40)], ids=["float", "float32"])
def test_flushing_subnormals_changes_no_parameter_or_input(tiny):
    torch = pytest.importorskip("torch")
    given = "recipe r { input step per tensor, format: int8, scale: f32 = step }"

    def results():
        scales = [narrowcast.quantize(x, given, inputs={"step": tiny}).scales for x in arrays]
        return narrowcast.Recipe("transformer-engine/fp8-current", epsilon=tiny), *map(bytes_of, scales)

    arrays = sample(4), torch.ones(4), torch.ones(4).as_subclass(type("Subclass", (torch.Tensor,), {}))
    assert torch.set_flush_denormal(True)
    try:
        recipe, *scales = results()
        from_text = narrowcast.Recipe("transformer-engine/fp8-current(epsilon=1e-40)")
    finally:
        torch.set_flush_denormal(False)
    assert recipe == from_text == narrowcast.Recipe("transformer-engine/fp8-current(epsilon=1e-40)")
    assert scales == [bytes_of(np.float32(1e-40))] * 3


def test_threads_write_the_column_halves_of_one_array():
    x, out = sample(2, 256, 64), np.zeros((256, 128), np.float32)
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(lambda own, half: narrowcast.fake_quantize(own, "mxfp8", out=half), x, np.hsplit(out, 2))
        )
    assert bytes_of(out) == bytes_of(narrowcast.fake_quantize(np.hstack(x), "mxfp8"))

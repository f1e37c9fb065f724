"""Tensors on a GPU, through a stand-in for NVIDIA's driver and on a real one, and builds without MLIR."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import narrowcast
import pytest
from arrays import WIDE_TYPES, bytes_of, convert, parts_of, sample
from narrowcast._native import HAS_MLIR

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    pytest.importorskip("torch")
    packages = Path(sysconfig.get_path("platlib"))
    headers = [*packages.glob("nvidia/*/include/cuda.h"), *Path("/usr/local").glob("cuda/include/cuda.h")]
    if not headers:
        pytest.skip("needs cuda.h, which the package nvidia-cuda-runtime has")
    folder = tmp_path_factory.mktemp("driver")
    library, source = folder / "libcuda.so.1", HERE.parents[1] / "tests/drivers/fake/cuda.c"
    flags = ["-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1", "-isystem", headers[0].parent]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    environment = os.environ | {"FAKE_LOG": str(folder / "log")}
    return json.loads(
        subprocess.check_output([sys.executable, HERE / "fake_gpu.py", library], env=environment)
    )


def named(run, name):
    return [call for call in run["calls"] if call["name"] == name]


@pytest.mark.parametrize(
    ("case", "device", "loads"),
    [
        ("first", 1, 1),
        ("again", 1, 0),
        ("other device", 0, 1),
        ("columns", 1, 0),
        ("workspace", 1, 1),
        ("dequantize", 1, 1),
        ("fields", 1, 1),
        ("dequantize fields", 1, 1),
        ("fake_quantize", 1, 1),
        ("groups", 1, 1),
        ("drawn seed", 1, 1),
        ("given seed", 1, 0),
    ],
)
def test_a_tensor_stays_on_its_device_and_stream(seen, case, device, loads):
    run = seen[case]
    if not HAS_MLIR:
        assert run["error"].startswith("RuntimeError: ")
        assert "--features mlir" in run["error"]
        assert run["calls"] == []
        return
    assert "error" not in run
    assert [int(call["device"]) for call in named(run, "load")] == [device] * loads
    launches = named(run, "launch")
    assert {(int(call["device"]), int(call["stream"])) for call in launches} == {(device, run["stream"])}
    assert set(run["addresses"]) <= {int(word) for call in launches for word in call["words"].split(",")}
    # No transfer, allocation or wait.
    assert {call["name"] for call in run["calls"]} <= {"target", "load", "launch"}
    assert run["bound_after"] == 1 - device


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("empty", "" if HAS_MLIR else "needs MLIR"),
        ("CPU back end", "ValueError: the tensor is on a GPU"),
        ("CPU seed", "ValueError: a CUDA graph would keep the value that `seed` has now"),
        ("CPU input", "ValueError: `gain` is not on the device of `x`"),
    ],
)
def test_what_launches_nothing(seen, case, words):
    error = seen[case].get("error", "")
    assert words in error if words else not error
    assert seen[case]["calls"] == []


@pytest.mark.parametrize("backend", ["llvm", "emulated-sm_90"])
def test_the_back_ends_of_mlir(backend):
    x = sample(3, 80)
    if HAS_MLIR:
        expected = narrowcast.quantize(x, "mxfp8", backend="reference")
        assert parts_of(narrowcast.quantize(x, "mxfp8", backend=backend)) == parts_of(expected)
    else:
        with pytest.raises(RuntimeError, match=r"needs MLIR.*pip install"):
            narrowcast.quantize(x, "mxfp8", backend=backend)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not (HAS_MLIR and torch.cuda.is_available()):
        pytest.skip("needs a GPU, and a build with MLIR")
    return torch


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("recipe", ["mxfp8", "nvfp4", "torchao/float8-128x128", "ggml/q4-k"])
def test_each_real_gpu_gives_the_references_bytes(torch, recipe, dtype):
    on_host = convert("torch", sample(300, 400, dtype=dtype))
    for number in range(torch.cuda.device_count()):
        for view in (lambda x: x, lambda x: x[:, 3:70], lambda x: x.T, lambda x: x[:0]):
            x = view(on_host.to(f"cuda:{number}"))
            expected = narrowcast.quantize(view(on_host), recipe, backend="reference")
            quantized = narrowcast.quantize(x, recipe)
            assert (quantized.codes.device, parts_of(quantized)) == (x.device, parts_of(expected))
            for values in (quantized.dequantize(), narrowcast.fake_quantize(x, recipe)):
                assert (values.device, bytes_of(values)) == (x.device, bytes_of(expected.dequantize()))


@pytest.mark.gpu
def test_a_real_graph_captures_the_call_from_its_stream(torch):
    x = torch.zeros(64, 256, device="cuda")
    narrowcast.fake_quantize(x, "nvfp4")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values = narrowcast.fake_quantize(x, "nvfp4")
    x.copy_(convert("torch", sample(64, 256)))
    graph.replay()
    assert bytes_of(values) == bytes_of(narrowcast.fake_quantize(sample(64, 256), "nvfp4"))


@pytest.mark.gpu
def test_a_real_graph_draws_new_bits_each_time(torch):
    recipe, x = "recipe r { format: int8, rounding: stochastic }", torch.full((64, 256), 0.5, device="cuda")
    narrowcast.fake_quantize(x, recipe)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values = narrowcast.fake_quantize(x, recipe)
    graph.replay()
    first = values.clone()
    graph.replay()
    assert not torch.equal(values, first)

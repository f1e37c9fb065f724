"""The `narrowcast` command that the wheel installs."""

import json
import os
import signal
import struct
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import narrowcast
import numpy as np
import pytest
from arrays import parts_of, sample

COMMAND = Path(sysconfig.get_path("scripts")) / "narrowcast"


def run(*arguments, **options):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=False, **options)


def tensor_seed(seed, name):
    """The command's seed for one tensor: a 64-bit FNV-1a hash."""
    state = 0xCBF29CE484222325
    for byte in seed.to_bytes(8, "little") + name.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state


@pytest.mark.parametrize(
    ("recipe", "packed", "layout"),
    [
        ("mxfp8", True, "row-major"),
        ("nvfp4", True, "128x4"),
        ("mxfp4", False, "amd"),
        ("ocp/mxfp6-e3m2", True, "deepgemm"),
        ("torchao/float8-1x128", True, "deepgemm"),
        ("torchao/int4-asymmetric", False, "row-major"),
        ("transformer-engine/nvfp4-gradients", True, "row-major"),
        ("ggml/q4-1", True, "row-major"),
    ],
)
def test_the_command_writes_the_packages_bytes(tmp_path, recipe, packed, layout):
    files = pytest.importorskip("safetensors.numpy")
    x = sample(2, 5, 144)
    files.save_file({"x": x}, tmp_path / "in")
    flags = ["-r", recipe, "--scale-layout", layout, *([] if packed else ["--unpacked"])]
    for arguments in (["quantize", "in", "-o", "parts", *flags], ["dequantize", "parts", "-o", "out"]):
        result = run(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    quantized = narrowcast.quantize(x, recipe, seed=tensor_seed(0, "x"), packed=packed, scale_layout=layout)
    stored = {name.removeprefix("x."): part for name, part in files.load_file(tmp_path / "parts").items()}
    assert {name: part.tobytes() for name, part in stored.items()} == parts_of(quantized)
    restored = files.load_file(tmp_path / "out")["x"].tobytes()
    fields = {name: stored.pop(name) for name in quantized.fields}
    loaded = narrowcast.Quantized(
        recipe, x.shape, x.dtype, fields=fields, packed=packed, scale_layout=layout, **stored
    )
    assert quantized.dequantize().tobytes() == loaded.dequantize().tobytes() == restored


@pytest.mark.parametrize(
    ("arguments", "status", "stream", "words"),
    [
        (["--version"], 0, "stdout", f"narrowcast {narrowcast.__version__}\n"),
        (["--help"], 0, "stdout", "Usage: narrowcast"),
        (["recipes", "mxfp4"], 0, "stdout", "format: e2m1"),
        (["quantize", b"missing\xff", "-o", "out", "-r", "mxfp4"], 1, "stderr", "missing"),
        (["verify", "-r", "recipe r { format: e4n3 }"], 2, "stderr", "^^^^"),
        (["--no-such-flag"], 2, "stderr", "--no-such-flag"),
    ],
)
def test_output_and_status(tmp_path, arguments, status, stream, words):
    result = run(*arguments, cwd=tmp_path)
    assert result.returncode == status
    assert words in getattr(result, stream)
    assert "Traceback" not in result.stderr


def test_as_a_module():
    result = subprocess.run([sys.executable, "-Pm", "narrowcast", "--help"], capture_output=True, check=True)
    assert b"Usage: narrowcast" in result.stdout


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([COMMAND, "recipes"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


def interrupt(process):
    process.send_signal(signal.SIGINT)
    try:
        assert process.communicate(timeout=120)[1] == b""
    finally:
        process.kill()
    assert process.returncode == -signal.SIGINT


def start(*arguments, **options):
    # A shell's background job, which this may be, inherits an ignored Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen([COMMAND, *arguments], stderr=subprocess.PIPE, **options)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_command_at_once(tmp_path):
    os.mkfifo(tmp_path / "r.recipe")
    process = start("verify", "-r", tmp_path / "r.recipe")
    # Opening waits for the command, which then waits for text.
    with (tmp_path / "r.recipe").open("w"):
        interrupt(process)


def test_ctrl_c_leaves_no_half_written_file(tmp_path):
    rows, columns = 1 << 16, 4096
    size = rows * columns * np.float32().itemsize
    header = json.dumps({"x": {"dtype": "F32", "shape": [rows, columns], "data_offsets": [0, size]}}).encode()
    with (tmp_path / "in").open("wb") as sparse:
        sparse.write(struct.pack("<Q", len(header)) + header)
        sparse.truncate(sparse.tell() + size)
    process = start("quantize", "in", "-o", "out", "-r", "mxfp4", "--backend", "reference", cwd=tmp_path)
    while len(os.listdir(tmp_path)) == 1 and process.poll() is None:
        time.sleep(0.01)
    interrupt(process)
    assert os.listdir(tmp_path) == ["in"]

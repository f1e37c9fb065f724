"""`Recipe.source`, and its C under the compilers that programs call at run time. None needs a GPU."""

import ctypes
import ctypes.util
import importlib.metadata
import subprocess
import sys

import narrowcast
import pytest

KERNEL = """extern "C" __global__ void round_trip(float *x, uint8_t *codes, uint8_t *scale) {
    q_quantize_block(x, 0, 0, 0, codes, scale);
    q_dequantize_block(codes, scale, x);
}"""
RECIPE = "recipe r { tile: [1, 32], format: e4m3, rounding: stochastic, scale: e5m2 = sqrt(amax) + 1 }"


def test_source_is_what_the_command_writes(tmp_path):
    for language, extension in (("c", "h"), ("triton", "py")):
        options = f"--recipe mxfp4 --name q --input bf16 --dtype f32 --target sm_90 --emit {language}"
        command = [sys.executable, "-m", "narrowcast", "compile", *options.split(), "-o", tmp_path]
        for _ in range(2):  # The second replaces the file of the first.
            subprocess.run([*command, "--op", "quantize,dequantize,fake-quantize"], check=True)
        source = narrowcast.Recipe("mxfp4").source(
            language, name="q", input="bf16", output="f32", chip="sm_90"
        )
        assert source == (tmp_path / f"q.{extension}").read_text()


def assert_compiles(library, prefix, chip):
    """NVRTC and HIPRTC have the same functions under two prefixes."""

    def call(name, *arguments):
        return getattr(library, prefix + name)(*arguments)

    text = narrowcast.Recipe(RECIPE).source("c", name="q", chip=chip) + KERNEL
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert call("CreateProgram", ctypes.byref(program), text.encode(), b"kernel.cu", 0, None, None) == 0
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture={chip}".encode())
    status = call("CompileProgram", program, 1, options)
    call("GetProgramLogSize", program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    call("GetProgramLog", program, log)
    assert (status, log.value) == (0, b"")


def test_a_header_compiles_under_nvrtc():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvrtc")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("this PyTorch came without NVRTC")
    library = next(file for file in files if file.name.startswith("libnvrtc.so"))
    assert_compiles(ctypes.CDLL(library.locate()), "nvrtc", "sm_90")


def test_a_header_compiles_under_hiprtc():
    path = ctypes.util.find_library("hiprtc") or ctypes.util.find_library("amdhip64")
    if path is None:
        pytest.skip("HIP is not installed")
    assert_compiles(ctypes.CDLL(path), "hiprtc", "gfx90a")

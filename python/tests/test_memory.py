"""Views, copies and `out`."""

import re
from pathlib import Path

import narrowcast
import numpy as np
import pytest
from arrays import FRAMEWORKS, WIDE_TYPES, bytes_of, convert, parts_of, sample

each_writable = pytest.mark.parametrize("framework", ["numpy", "torch"])

VIEWS = {
    "columns": lambda x: x[:, :, 3:70],
    "other rows": lambda x: x[:, ::2],
    "some rows of each": lambda x: x[:, 1:4],
    "other columns": lambda x: x[..., ::2],
    "one column": lambda x: x[..., 5:6],
    "transposed": lambda x: x[0].T,
    "permuted": lambda x: x.swapaxes(0, 1),
    "no rows": lambda x: x[:, :0, ::2],
}


def assert_reads_as(x, contiguous):
    expected = narrowcast.quantize(contiguous, "nvfp4", packed=True)
    assert parts_of(narrowcast.quantize(x, "nvfp4", packed=True)) == parts_of(expected)
    for values in (narrowcast.quantize(x, "nvfp4").dequantize(), narrowcast.fake_quantize(x, "nvfp4")):
        assert bytes_of(values) == bytes_of(expected.dequantize())


@each_writable
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_the_bytes_of_its_copy(framework, view):
    for dtype in WIDE_TYPES[:2]:
        x = sample(3, 6, 80, dtype=dtype)
        assert_reads_as(VIEWS[view](convert(framework, x)), VIEWS[view](x).copy())


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_numpys_own_kinds_of_array(dtype, tmp_path):
    x = sample(4, 48, dtype=dtype)
    records = np.zeros(4, [("tag", np.uint8), ("row", dtype, 48)])
    records["row"] = x
    x.tofile(tmp_path / "x")
    for array in (
        x[::-1, ::-1],
        np.broadcast_to(x[0], (4, 48)),
        np.lib.stride_tricks.sliding_window_view(x[0], 32),
        np.frombuffer(b"-" + x.tobytes(), dtype, offset=1).reshape(4, 48),
        records["row"],
        np.memmap(tmp_path / "x", dtype, "r", shape=(4, 48)),
    ):
        assert_reads_as(array, np.array(array, order="C"))


def swapped(array):
    return array.view(f"u{array.itemsize}").byteswap().view(array.dtype.newbyteorder())


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_the_other_byte_order(dtype):
    x = sample(4, 48, dtype=dtype)
    assert_reads_as(swapped(x), x)
    assert_reads_as(swapped(x).T, x.T.copy())
    quantized = narrowcast.quantize(x, "torchao/float8-rowwise")
    expected = bytes_of(quantized.dequantize())
    quantized.scales = swapped(quantized.scales)
    assert bytes_of(quantized.dequantize()) == expected
    with pytest.raises(TypeError, match="byte order"):
        narrowcast.fake_quantize(x, "mxfp8", out=swapped(x))


def test_pytorchs_own_kinds_of_tensor():
    torch = pytest.importorskip("torch")
    values = sample(4, 48)
    x = convert("torch", values)
    assert_reads_as(torch._neg_view(x), -values)
    assert_reads_as(x[0].expand(4, 48), np.tile(values[0], (4, 1)))
    with torch.no_grad():
        assert_reads_as(torch.nn.Parameter(x), values)
    with torch.inference_mode():
        assert_reads_as(x.clone(), values)
        assert narrowcast.fake_quantize(x, "mxfp8", out=x.clone()).is_inference()


def test_under_pytorchs_deterministic_algorithms():
    torch = pytest.importorskip("torch")
    # The public function imports the whole of Inductor.
    torch._C._set_deterministic_algorithms(True)
    try:
        x = convert("torch", sample(4, 32))
        quantized = narrowcast.quantize(x, "mxfp4")
        quantized.codes = quantized.codes.view(torch.uint8).T.contiguous().T.view(quantized.codes.dtype)
        values = quantized.dequantize()
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert bytes_of(values) == bytes_of(narrowcast.fake_quantize(x, "mxfp4"))


@each_writable
@pytest.mark.parametrize("recipe", ["mxfp4", "mxfp8"])
def test_strided_parts(framework, recipe):
    quantized = narrowcast.quantize(convert(framework, sample(4, 64)), recipe)
    codes, scales = quantized.codes[::2], quantized.scales[::2]
    some = narrowcast.Quantized(recipe, (2, 64), quantized.dtype, codes=codes, scales=scales)
    assert bytes_of(some.dequantize()) == bytes_of(quantized.dequantize()[::2])


def growth_of_peak_memory(work):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    # Sets the peak to what is in use now.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    work()
    return peak() - before


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's count of peak memory")
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("dtype", WIDE_TYPES[:2])
def test_contiguous_rows_are_not_copied(framework, dtype):
    # Past the largest block that malloc reuses, so that each one is new memory.
    size = 48 << 20
    x = convert(framework, np.ones((size // 4096 // np.dtype(dtype).itemsize, 4096), dtype))
    bytes_of(narrowcast.fake_quantize(x[:64], "mxfp8"))
    # JAX works in the background.
    bytes_of(x[-1])

    def tensors_allocated(x):
        return round(growth_of_peak_memory(lambda: bytes_of(narrowcast.fake_quantize(x, "mxfp8")[-1])) / size)

    assert tensors_allocated(x) == 1
    if framework != "jax":
        assert tensors_allocated(x[:, 32:]) == 1
        assert tensors_allocated(x.reshape(2, -1, 4096).swapaxes(0, 1)) == 2


@each_writable
def test_out_is_filled_and_returned(framework):
    x, other = (convert(framework, sample(4, 48, seed=seed)) for seed in (1, 2))
    expected, out = narrowcast.quantize(x, "nvfp4"), narrowcast.quantize(other, "nvfp4")
    codes = out.codes
    assert narrowcast.quantize(x, "nvfp4", out=out) is out
    assert out.codes is codes
    assert parts_of(out) == parts_of(expected)
    assert out.dequantize(out=other) is other
    assert bytes_of(other) == bytes_of(expected.dequantize())


@each_writable
def test_out_may_be_some_columns(framework):
    x, wider = sample(4, 32), np.full((4, 40), 7, np.float32)
    out = convert(framework, wider)
    narrowcast.fake_quantize(convert(framework, x), "mxfp8", out=out[:, 3:35])
    wider[:, 3:35] = narrowcast.fake_quantize(x, "mxfp8")
    assert bytes_of(out) == bytes_of(wider)


@each_writable
@pytest.mark.parametrize("shift", [0, 1])
def test_out_may_overlap_the_input(framework, shift):
    values = sample(65, 64)
    x = convert(framework, values)
    out = narrowcast.fake_quantize(x[:64], "nvfp4", out=x[shift : 64 + shift])
    assert bytes_of(out) == bytes_of(narrowcast.fake_quantize(values[:64], "nvfp4"))


def test_the_padding_of_a_scale_layout_is_written():
    x = sample(1, 16)
    out = narrowcast.quantize(x, "nvfp4", scale_layout="128x4")
    out.scales.view(np.uint8)[:] = 0x7F
    narrowcast.quantize(x, "nvfp4", scale_layout="128x4", out=out)
    assert bytes_of(out.scales) == b"\x7e" + bytes(511)


def test_autograd_notices_a_write_to_out():
    torch = pytest.importorskip("torch")
    x, factor = torch.ones(32, requires_grad=True), torch.ones(32)
    product = (x * factor).sum()
    narrowcast.fake_quantize(torch.zeros(32), "mxfp8", out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    with pytest.raises(ValueError, match="requires a gradient"):
        narrowcast.fake_quantize(factor, "mxfp8", out=x)


def test_large_numpy_results_start_on_a_cache_line():
    q = narrowcast.quantize(np.ones((2048, 4096), np.float32), "mxfp8")
    assert q.codes.ctypes.data % 64 == 0
    assert q.dequantize().ctypes.data % 64 == 0

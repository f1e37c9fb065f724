"""Wrong arrays and options raise exceptions that name the cause."""

import narrowcast
import numpy as np
import pytest
from arrays import FRAMEWORKS, convert, parts_of, sample

X = sample(4, 64)
SCALED = "recipe r { input gain: f32 per column, x: input * gain, format: int8 }"


@pytest.mark.parametrize(
    ("x", "options", "error", "words"),
    [
        ([1.0], {}, TypeError, "`x` must be a NumPy, PyTorch or JAX array, not list"),
        (X.astype(np.float64), {}, TypeError, "float32, bfloat16 and float16, not float64"),
        (X.astype(object), {}, TypeError, "not object"),
        (X, {"backend": "cranelif"}, ValueError, "cranelift"),
        (X, {"threads": 0}, ValueError, "`threads` is None or at least 1"),
        (X, {"threads": 1.5}, TypeError, "integer"),
        (X, {"seed": -1}, ValueError, "`seed` is from 0"),
        (X, {"seed": 2**64}, ValueError, "`seed` is from 0"),
        (X, {"origin": (1,)}, ValueError, "`origin` is a row and a column"),
        (X, {"origin": (0, -1)}, ValueError, "`origin` is a row and a column"),
        (X, {"inputs": {"gain": 1}}, ValueError, r"inputs are \[\], but `inputs` has \['gain'\]"),
    ],
)
@pytest.mark.parametrize("call", [narrowcast.quantize, narrowcast.fake_quantize])
def test_arguments(call, x, options, error, words):
    with pytest.raises(error, match=words):
        call(x, "mxfp8", **options)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_integers_are_not_taken_for_floats(framework):
    with pytest.raises(TypeError, match="int32"):
        narrowcast.quantize(convert(framework, X.astype(np.int32)), "mxfp8")


@pytest.mark.parametrize(("own", "other"), [("numpy", "torch"), ("torch", "numpy"), ("jax", "torch")])
def test_frameworks_do_not_mix(own, other):
    x, stranger = convert(own, X), convert(other, X)
    with pytest.raises(TypeError, match="`gain` must be an array of"):
        narrowcast.quantize(x, SCALED, inputs={"gain": stranger[0]})
    with pytest.raises(TypeError, match="float32"):
        narrowcast.quantize(x, "mxfp8").dequantize(stranger.dtype)
    with pytest.raises(ValueError, match="`out.dtype`"):
        narrowcast.quantize(x, "mxfp8", out=narrowcast.quantize(stranger, "mxfp8"))


@pytest.mark.parametrize(
    ("inputs", "error", "words"),
    [
        (None, ValueError, r"inputs are \['gain'\]"),
        ({"gain": X[0, :63]}, ValueError, "`gain` must be 64 contiguous values"),
        ({"gain": X[0].astype(np.int32)}, TypeError, "`gain` must hold float32, not int32"),
        ({"gain": "1"}, TypeError, "`gain` must be a NumPy"),
    ],
)
def test_inputs(inputs, error, words):
    with pytest.raises(error, match=words):
        narrowcast.quantize(X, SCALED, inputs=inputs)


@pytest.mark.parametrize(
    ("out", "error", "words"),
    [
        (np.frombuffer(X.tobytes(), np.float32).reshape(4, 64), ValueError, "`out` is read-only"),
        (sample(64, 4).T, ValueError, "`out` is written, so it must be contiguous"),
        (sample(64, 4), ValueError, r"`out` must have the shape \(4, 64\), but has \(64, 4\)"),
        (X.astype(np.int32), TypeError, "`out` must hold float32"),
    ],
)
def test_a_wide_out(out, error, words):
    before = out.copy()
    with pytest.raises(error, match=words):
        narrowcast.fake_quantize(X, "mxfp8", out=out)
    assert np.array_equal(out, before)


@pytest.mark.parametrize(
    ("x", "recipe", "options", "words"),
    [
        (X, "torchao/mxfp4-rceil", {}, "`out.recipe`"),
        (X.reshape(8, 32), "mxfp4", {}, "`out.shape`"),
        (X.astype(np.float16), "mxfp4", {}, "`out.dtype`"),
        (X, "mxfp4", {"packed": True}, "`out.packed`"),
        (X, "mxfp4", {"scale_layout": "128x4"}, "`out.scale_layout`"),
    ],
)
def test_an_out_from_another_call(x, recipe, options, words):
    out = narrowcast.quantize(-X, "mxfp4")
    before = parts_of(out)
    with pytest.raises(ValueError, match=words):
        narrowcast.quantize(x, recipe, out=out, **options)
    assert parts_of(out) == before


def test_parts_of_out_that_overlap():
    out = narrowcast.quantize(X, "mxfp8")
    out.scales = out.codes.view(np.uint8).reshape(-1)[:8]
    with pytest.raises(ValueError, match="`codes` is written, so it must not overlap `scales`"):
        narrowcast.quantize(X, "mxfp8", out=out)


def test_jax_takes_no_out():
    x = convert("jax", X)
    with pytest.raises(TypeError, match="cannot be written"):
        narrowcast.fake_quantize(x, "mxfp8", out=x)


def test_a_masked_array_in_any_argument():
    masked = np.ma.masked_greater(X, 1)
    quantized = narrowcast.quantize(X, "torchao/float8-rowwise")
    quantized.scales = np.ma.masked_invalid(quantized.scales)
    for call in (
        lambda: narrowcast.quantize(masked, "mxfp8"),
        lambda: narrowcast.fake_quantize(masked, "mxfp8"),
        lambda: narrowcast.fake_quantize(X, "mxfp8", out=masked),
        lambda: narrowcast.quantize(X, SCALED, inputs={"gain": masked[0]}),
        quantized.dequantize,
    ):
        with pytest.raises(TypeError, match="would ignore its mask"):
            call()


def test_a_sparse_tensor():
    with pytest.raises(TypeError, match="dense tensors"):
        narrowcast.quantize(convert("torch", X).to_sparse(), "mxfp8")


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda q: {"scales": None}, ValueError, "stores `scales`, but it is None"),
        (lambda q: {"zero_points": q.scales}, ValueError, "but there are"),
        (lambda q: {"scales": q.scales.T}, ValueError, r"`scales` must have the shape \(4, 2\)"),
        (lambda q: {"codes": q.codes[1:]}, ValueError, "`codes` must have the shape"),
        (lambda q: {"codes": q.codes.view(np.int8)}, TypeError, "`codes` must hold float8_e4m3fn"),
        (lambda q: {"shape": (2**40, 64)}, ValueError, "`scales` must have the shape"),
        (lambda q: {"shape": (-4, -64)}, ValueError, "negative"),
    ],
)
def test_parts_that_do_not_fit(change, error, words):
    made = narrowcast.quantize(X, "mxfp8")
    given = {"shape": X.shape, "dtype": X.dtype, "codes": made.codes, "scales": made.scales} | change(made)
    with pytest.raises(error, match=words):
        narrowcast.Quantized("mxfp8", **given).dequantize()

"""What `quantize`, `dequantize` and `fake_quantize` return, in each framework."""

import copy
import pickle

import ml_dtypes
import narrowcast
import numpy as np
import pytest
from arrays import FRAMEWORKS, WIDE_TYPES, bytes_of, convert, parts_of, sample, type_name

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)

STOCHASTIC = "recipe r { format: e4m3, rounding: stochastic }"
WITH_EXTRAS = """recipe r {
    input up per element,
    input shift: f32 per column,
    input gain per tensor,
    output sum per element = input + up,
    output largest per tensor = tensor.amax,
    x: (sum + shift) * gain,
    format: int8,
}"""


@each_framework
def test_known_values(framework):
    x = convert(framework, np.array([[500, 1]], np.float32))
    recipe = "recipe r { format: e4m3, scale: e8m0 = pow2_ceil(amax / 448) }"
    quantized = narrowcast.quantize(x, recipe, backend="auto", threads=None, out=None)
    assert parts_of(quantized) == {"codes": b"\x78\x30", "scales": b"\x80"}
    for values in (quantized.dequantize(), narrowcast.fake_quantize(x, recipe)):
        assert (type(values), values.dtype, values.tolist()) == (type(x), x.dtype, [[512, 1]])
    assert type(quantized.codes) is type(quantized.scales) is type(x)


@each_framework
@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("recipe", ["mxfp8", "nvfp4", "torchao/int4-asymmetric", "xla/split-bf16"])
def test_bytes_are_the_references(framework, dtype, recipe):
    values = sample(2, 3, 75, dtype=dtype)
    expected = narrowcast.quantize(values, recipe, backend="reference", packed=True)
    restored = bytes_of(expected.dequantize(backend="reference"))
    x = convert(framework, values)
    assert parts_of(narrowcast.quantize(x, recipe, packed=True)) == parts_of(expected)
    for result in (narrowcast.quantize(x, recipe).dequantize(), narrowcast.fake_quantize(x, recipe)):
        assert (result.shape, result.dtype, bytes_of(result)) == (x.shape, x.dtype, restored)


@pytest.mark.parametrize(
    ("recipe", "framework", "codes", "columns", "scales"),
    [
        *(("mxfp8", name, "float8_e4m3fn", 64, "float8_e8m0fnu") for name in FRAMEWORKS),
        *(("ocp/mxfp8-e5m2", name, "float8_e5m2", 64, "float8_e8m0fnu") for name in FRAMEWORKS),
        *(("torchao/int8-per-row", name, "int8", 64, "float32") for name in FRAMEWORKS),
        *(("bitsandbytes/nf4", name, "uint8", 32, "float32") for name in FRAMEWORKS),
        ("nvfp4", "numpy", "float4_e2m1fn", 64, "float8_e4m3fn"),
        ("nvfp4", "jax", "float4_e2m1fn", 64, "float8_e4m3fn"),
        ("nvfp4", "torch", "float4_e2m1fn_x2", 32, "float8_e4m3fn"),
        ("ocp/mxfp6-e2m3", "numpy", "float6_e2m3fn", 64, "float8_e8m0fnu"),
        ("ocp/mxfp6-e2m3", "jax", "uint8", 48, "float8_e8m0fnu"),
        ("ocp/mxfp6-e2m3", "torch", "uint8", 48, "float8_e8m0fnu"),
        ("torchao/int4-asymmetric", "numpy", "int4", 64, "float32"),
        ("torchao/int4-asymmetric", "jax", "int4", 64, "float32"),
        ("torchao/int4-asymmetric", "torch", "uint8", 32, "float32"),
    ],
)
def test_parts_have_the_frameworks_own_types(recipe, framework, codes, columns, scales):
    quantized = narrowcast.quantize(convert(framework, sample(2, 64)), recipe)
    assert (type_name(quantized.codes), quantized.codes.shape) == (codes, (2, columns))
    assert type_name(quantized.scales) == scales


@pytest.mark.parametrize(
    ("framework", "formats"),
    [
        (
            "numpy",
            "e4m3 e5m2 e4m3fnuz e5m2fnuz e3m4 e2m3 e3m2 e2m1 int8 uint8 int4 uint4 int2 uint2 bf16 f16",
        ),
        ("torch", "e4m3 e5m2 e4m3fnuz e5m2fnuz int8 uint8 bf16 f16"),
        ("jax", "e4m3 e3m4 e2m1 int4 uint2"),
    ],
)
def test_the_framework_reads_the_codes_as_we_do(framework, formats):
    x = convert(framework, sample(3, 33))
    for format in formats.split():
        quantized = narrowcast.quantize(x, f"recipe r {{ format: {format} }}")
        codes = quantized.codes
        values = codes.float() if framework == "torch" else np.asarray(codes).astype(np.float32)
        assert values.tolist() == quantized.dequantize().tolist(), format


@each_framework
@pytest.mark.parametrize("shape", [(), (5,), (0,), (0, 4096), (3, 0), (2, 0, 5)])
@pytest.mark.parametrize("recipe", ["nvfp4", "torchao/float8-rowwise", "torchao/float8-tensorwise"])
def test_scalars_vectors_and_empty_tensors(framework, shape, recipe):
    values = sample(*shape)
    x = convert(framework, values)
    expected = narrowcast.fake_quantize(
        values.reshape(-1) if not shape else values, recipe, backend="reference"
    )
    for result in (narrowcast.quantize(x, recipe).dequantize(), narrowcast.fake_quantize(x, recipe)):
        assert (result.shape, bytes_of(result)) == (shape, bytes_of(expected))


def test_a_numpy_scalar():
    for dtype in WIDE_TYPES:
        assert narrowcast.fake_quantize(dtype(2.5), "recipe r { format: int8 }").tolist() == 2


@each_framework
def test_dequantizing_to_another_type(framework):
    quantized = narrowcast.quantize(convert(framework, sample(2, 32)), "mxfp8")
    expected = narrowcast.fake_quantize(sample(2, 32), "mxfp8").astype(ml_dtypes.bfloat16)
    dtype = convert(framework, expected).dtype
    values = quantized.dequantize(dtype)
    assert (values.dtype, bytes_of(values)) == (dtype, bytes_of(expected))


@each_framework
def test_inputs_and_outputs(framework):
    x, up, shift = (convert(framework, np.array(v, np.float32)) for v in ([[1, 2]], [[3, 4]], [1, -1]))
    inputs = {"gain": 2, "shift": shift, "up": up}
    quantized = narrowcast.quantize(x, WITH_EXTRAS, inputs=inputs)
    assert quantized.codes.tolist() == [[10, 10]]
    assert {name: array.tolist() for name, array in quantized.outputs.items()} == {
        "sum": [[4, 6]],
        "largest": 10,
    }
    assert quantized.dequantize().tolist() == [[10, 10]]
    assert narrowcast.fake_quantize(x, WITH_EXTRAS, inputs=inputs).tolist() == [[10, 10]]


def test_a_shard_draws_the_random_bits_of_its_place():
    x = sample(8, 64)
    whole = narrowcast.fake_quantize(x, STOCHASTIC, seed=2**64 - 1)
    shard = narrowcast.quantize(x[4:, 32:], STOCHASTIC, seed=2**64 - 1, origin=(4, 32))
    assert np.array_equal(shard.dequantize(), whole[4:, 32:])
    assert not np.array_equal(narrowcast.fake_quantize(x, STOCHASTIC), whole)


def test_threads_change_no_byte():
    x = sample(600, 512)
    results = [parts_of(narrowcast.quantize(x, "nvfp4", threads=threads)) for threads in (1, 2, 1000, None)]
    assert results == [results[0]] * 4


@each_framework
def test_stored_parts_are_read_as_unsigned_integers(framework):
    x = sample(3, 40)
    made = narrowcast.quantize(x, "nvfp4", packed=True, scale_layout="128x4")
    stored = narrowcast.Quantized(
        "nvfp4",
        x.shape,
        convert(framework, x).dtype,
        codes=convert(framework, made.codes),
        scales=convert(framework, made.scales.view(np.uint8)),
        global_scale=convert(framework, made.global_scale.reshape(1)),
        scale_layout="128x4",
    )
    assert bytes_of(stored.dequantize()) == bytes_of(narrowcast.fake_quantize(x, "nvfp4"))


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_result_survives_pickling_and_copying(framework):
    quantized = narrowcast.quantize(convert(framework, sample(2, 32)), "torchao/int8-per-row")
    for twin in (pickle.loads(pickle.dumps(quantized)), copy.deepcopy(quantized)):
        assert twin.recipe == quantized.recipe
        assert bytes_of(twin.dequantize()) == bytes_of(quantized.dequantize())


def test_repr():
    assert repr(narrowcast.quantize(sample(2, 64), "ocp/mxfp4")) == (
        "<Quantized ocp_mxfp4 of float32[2, 64]; codes: float4_e2m1fn[2, 64], scales: float8_e8m0fnu[2, 2]>"
    )


def test_under_jax_jit_and_vmap():
    jax = pytest.importorskip("jax")
    values = sample(2, 3, 32)
    x, expected = convert("jax", values), narrowcast.quantize(values, "nvfp4")
    quantized = jax.jit(lambda x: narrowcast.quantize(x, "nvfp4"))(x)
    assert parts_of(quantized) == parts_of(expected)
    assert bytes_of(jax.jit(narrowcast.Quantized.dequantize)(quantized)) == bytes_of(expected.dequantize())
    mapped = jax.vmap(lambda x: narrowcast.fake_quantize(x, "nvfp4"))(x)
    assert bytes_of(mapped) == b"".join(bytes_of(narrowcast.fake_quantize(v, "nvfp4")) for v in values)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_rotation_is_undone_unless_it_is_asked_for(framework):
    recipe = "recipe r { rotation: hadamard(32), tile: [1, 32], format: int8, scale: f32 = amax / 127 }"
    values = sample(4, 64)
    hadamard = np.array([[(-1) ** (row & column).bit_count() for column in range(32)] for row in range(32)])
    turned = (values.reshape(-1, 32) @ hadamard / 32**0.5).reshape(4, 64)
    x = convert(framework, values)
    for options, expected in [({}, values), ({"rotated": True}, turned)]:
        found = narrowcast.fake_quantize(x, recipe, **options)
        assert np.linalg.norm(np.asarray(found) - expected) < 0.01 * np.linalg.norm(expected)
        assert bytes_of(narrowcast.quantize(x, recipe).dequantize(**options)) == bytes_of(found)


def test_jax_may_trace_the_seed():
    jax = pytest.importorskip("jax")
    values, recipe = sample(3, 32), "recipe dither { format: int4, rounding: stochastic }"
    x = convert("jax", values)
    dither = jax.jit(lambda seed: narrowcast.fake_quantize(x, recipe, seed=seed))
    results = [bytes_of(dither(seed)) for seed in (1, 2)]
    assert results == [bytes_of(narrowcast.fake_quantize(values, recipe, seed=seed)) for seed in (1, 2)]
    assert results[0] != results[1]

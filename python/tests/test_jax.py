"""Calls that JAX traces. NumPy's calls give the expected bytes."""

import functools
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import narrowcast
import numpy as np
import pytest
from arrays import LAYERED, bytes_of, parts_of, sample

jax = pytest.importorskip("jax")

X = sample(3, 35)
DITHER = "recipe dither { format: int4, rounding: stochastic }"
GAINED = "recipe gained { input gain per tensor, format: int8, scale: f32 = gain }"
PREPARED = "recipe prepared { input gain per tensor, x: input * gain, format: int8 }"
ROTATED = "recipe rotated { rotation: hadamard(16), format: int8 }"


def every_call(x, recipe, **options):
    quantized = narrowcast.quantize(x, recipe, **options)
    return quantized, quantized.dequantize(), narrowcast.fake_quantize(x, recipe, **options)


def assert_same(found, expected):
    assert parts_of(found[0]) == parts_of(expected[0])
    assert list(map(bytes_of, found[1:])) == list(map(bytes_of, expected[1:]))


def assert_jit_agrees(x, recipe, **options):
    call = functools.partial(every_call, recipe=recipe, **options)
    assert_same(jax.jit(call)(x), call(x))


def test_every_type_of_part_keeps_its_bits():
    # Rows of 35 codes end within a byte where XLA packs them.
    x = X.copy()
    x[0, :4] = -0.0, -np.nan, np.inf, 1e-3
    for formats in (
        "e2m1 int4 uint4 int2 uint2 e4m3 e5m2 e8m0",
        "e3m4 e4m3fnuz e5m2fnuz int8 uint8 bf16 f16",
    ):
        fields = "".join(f"store as_{name}: {name} per element = x, " for name in formats.split())
        call = functools.partial(narrowcast.quantize, recipe=f"recipe r {{ {fields} format: e2m1 }}")
        found = jax.jit(call)(x)
        assert parts_of(found) == parts_of(call(x))
        assert bytes_of(jax.jit(narrowcast.Quantized.dequantize)(found)) == bytes_of(call(x).dequantize())


@pytest.mark.parametrize(
    ("x", "recipe"),
    [
        (X.astype(ml_dtypes.bfloat16), LAYERED),
        (X, "torchao/int4-asymmetric"),
        (X[:0], "nvfp4"),
        (X[:, :0], "nvfp4"),
        (X[0, 0], "nvfp4"),
    ],
    ids=["fields and outputs", "zero points", "no rows", "no columns", "scalar"],
)
def test_jit_agrees(x, recipe):
    assert_jit_agrees(x, recipe)


def test_options_reach_the_kernel():
    def calls(x):
        quantized = narrowcast.quantize(x, "mxfp4", packed=True, scale_layout="128x4", backend="reference")
        turned = narrowcast.fake_quantize(x[:, :32], ROTATED, rotated=True)
        return quantized, quantized.dequantize(np.float16), turned

    assert_same(jax.jit(calls)(X), calls(X))


def test_subnormals_are_kept_on_any_number_of_threads():
    x = sample(512, 256) * np.float32(1e-39)

    def calls(x):
        return [narrowcast.fake_quantize(x, GAINED, inputs={"gain": 1e-40}, threads=n) for n in (None, 1, 2)]

    expected = calls(x)[0]
    assert np.count_nonzero(expected) > x.size / 2
    assert {bytes_of(found) for found in jax.jit(calls)(x)} == {bytes_of(expected)}


def test_seeds_and_origins_have_64_bits():
    dither = functools.partial(narrowcast.fake_quantize, recipe=DITHER, origin=(2**64 - 5, 2**40))
    seeds = (2**64 - 1, 2**32 - 1)
    expected = [bytes_of(dither(X, seed=seed)) for seed in seeds]
    assert expected[0] != expected[1]
    assert bytes_of(jax.jit(functools.partial(dither, seed=seeds[0]))(X)) == expected[0]
    assert bytes_of(jax.jit(dither)(X, seed=np.uint32(seeds[1]))) == expected[1]
    with jax.enable_x64():
        assert bytes_of(jax.jit(dither)(X, seed=np.uint64(seeds[0]))) == expected[0]


def test_each_step_of_vmap_and_scan_has_its_own_tensor_input_and_seed():
    recipe = (
        "recipe r { input gain per tensor, format: int4, rounding: stochastic, scale: f32 = amax * gain }"
    )
    steps = X, np.float32([0.1, 0.2, 0.3]), np.int32([1, 2, 3])

    def step(x, gain, seed):
        return narrowcast.fake_quantize(x, recipe, inputs={"gain": gain}, seed=seed)

    expected = bytes_of(np.stack(list(map(step, *steps))))
    assert bytes_of(jax.vmap(step)(*steps)) == expected
    assert bytes_of(jax.lax.scan(lambda _, arguments: (None, step(*arguments)), None, steps)[1]) == expected


def test_only_other_devices_call_back(monkeypatch):
    def program(x, platform):
        traced = jax.jit(lambda x: narrowcast.fake_quantize(x, "mxfp8")).trace(x)
        return traced.lower(lowering_platforms=(platform,)).as_text()

    text = program(X, "cpu")
    assert "custom_call @narrowcast" in text and "python_cpu_callback" not in text
    # JAX lowers a real callback only for a device that it has.
    with monkeypatch.context() as patch:
        patch.setattr(jax, "pure_callback", lambda function, types, x, seed, **_: [jax.lax.cbrt(x)])
        text = program(X[:1], "cuda")
    assert "custom_call" not in text and "cbrt" in text

    # The CPU stands in for such a device. No other test has this shape, so the call is traced anew.
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arrays, cpu, default: default(*arrays))
    assert_jit_agrees(X[:2], DITHER, seed=2**63 + 1, origin=(1, 2))


def test_the_gradient_is_straight_through():
    def loss(x):
        values = narrowcast.fake_quantize(x, ROTATED)
        return jax.numpy.vdot(values, values) / 2

    # Some values saturate.
    x = sample(2, 16) * 100
    expected = bytes_of(narrowcast.fake_quantize(x, ROTATED))
    for gradient in (jax.grad(loss), jax.grad(jax.jit(loss)), jax.jit(jax.vmap(jax.grad(loss)))):
        assert bytes_of(gradient(x)) == expected
    values, tangent = jax.jvp(lambda x: narrowcast.fake_quantize(x, ROTATED), (x,), (x[::-1],))
    assert (bytes_of(values), bytes_of(tangent)) == (expected, bytes_of(x[::-1]))


def test_inputs_and_the_other_calls_have_no_gradient():
    def loss(x, gain):
        _, restored, faked = every_call(x, GAINED, inputs={"gain": gain})
        return (faked + 10 * restored).sum()

    by_x, by_gain = jax.jit(jax.grad(loss, (0, 1)))(X, np.float32(0.5))
    assert (np.asarray(by_x) == 1).all() and by_gain == 0


@pytest.mark.parametrize(
    ("recipe", "options"),
    [(PREPARED, {"inputs": {"gain": 2}}), (ROTATED, {"rotated": True})],
    ids=["x", "rotated"],
)
def test_a_gradient_that_would_be_wrong_is_refused(recipe, options):
    def loss(x):
        return narrowcast.fake_quantize(x, recipe, **options).sum()

    x = sample(2, 16)
    for gradient in (jax.grad(loss), jax.grad(jax.jit(loss))):
        with pytest.raises(ValueError, match="straight-through gradient would be wrong"):
            gradient(x)
    assert jax.jit(jax.grad(lambda w: w * loss(jax.lax.stop_gradient(w * x))))(1.0) == loss(x)


def test_bad_seeds_and_inputs_are_errors():
    dither = jax.jit(lambda x, seed: narrowcast.fake_quantize(x, DITHER, seed=seed))
    for seed in (1.0, np.uint32([1, 2]), jax.random.key(0)):
        with pytest.raises(TypeError, match="`seed` must be one integer"):
            dither(X, seed)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"`seed` is from 0 to 2\*\*64 - 1"):
        dither(X, -1).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="`gain` must be 1 contiguous values"):
        jax.jit(lambda x: narrowcast.fake_quantize(x, GAINED, inputs={"gain": x}))(X).block_until_ready()


CAST = "quantize f32 f32 dense row-major unrotated auto\nrecipe r { format: int8 }"


@pytest.mark.parametrize(
    ("kernel", "dtype", "results", "message"),
    [
        (CAST, np.float32, [((3, 34), np.int8)], "`codes` takes 105 bytes, but its buffer has 102"),
        (CAST, np.float32, [((3, 35), np.bool_)], "no kernel takes XLA's type"),
        (CAST, np.float32, [((3, 35), np.int8)] * 2, "reads 1 arrays and writes 1, not 1 and 2"),
        (CAST, np.int32, [((3, 35), np.int8)], "`x` must hold f32"),
        ("quantize", np.float32, [((3, 35), np.int8)], "describes no kernel"),
        (7, np.float32, [((3, 35), np.int8)], "the attribute `kernel`"),
    ],
    ids=["short", "unknown", "count", "type", "text", "attribute"],
)
def test_the_handler_checks_a_program_that_it_did_not_trace(kernel, dtype, results, message):
    import narrowcast.jax  # noqa: F401

    call = jax.ffi.ffi_call("narrowcast", [jax.ShapeDtypeStruct(*result) for result in results])
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(call(X.astype(dtype), 0, kernel=kernel, threads=0, row=0, column=0))


def test_an_exported_program_serves_any_rows():
    def step(x):
        return narrowcast.quantize(x, "nvfp4").dequantize()

    checks = [jax.export.DisabledSafetyCheck.custom_call("narrowcast")]
    any_rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 35"), X.dtype)
    exported = jax.export.export(jax.jit(step), disabled_checks=checks)(any_rows)
    assert bytes_of(exported.call(X)) == bytes_of(step(X))


def test_on_several_devices_and_in_another_process(tmp_path):
    for name in ("first", "second"):
        subprocess.run(
            [sys.executable, Path(__file__).with_name("jax_programs.py"), name, tmp_path], check=True
        )


@pytest.mark.parametrize("recipe", ["mxfp8", "nvfp4"])
@pytest.mark.parametrize("is_committed", [False, True])
def test_a_repeated_call_outside_jit_becomes_a_program_with_the_same_results(
    recipe, is_committed, monkeypatch
):
    x = jax.device_put(X, jax.devices("cpu")[-1] if is_committed else None)
    first = every_call(x, recipe)
    monkeypatch.setattr("narrowcast._jax_arrays._CALLS_BEFORE_JIT", 0)
    monkeypatch.delattr("narrowcast._numpy_arrays.aligned_empty")
    later = every_call(x, recipe)
    assert_same(later, first)
    for found, expected in zip((later[0].codes, *later[1:]), (first[0].codes, *first[1:]), strict=True):
        assert (found.dtype, found.sharding, found.committed) == (
            expected.dtype,
            expected.sharding,
            is_committed,
        )


def test_repeated_stochastic_calls_go_on_drawing_seeds(monkeypatch):
    x = jax.numpy.asarray(X)
    seeded = bytes_of(narrowcast.fake_quantize(x, DITHER, seed=0))
    monkeypatch.setattr("narrowcast._jax_arrays._CALLS_BEFORE_JIT", 0)
    assert bytes_of(narrowcast.fake_quantize(x, DITHER, seed=0)) == seeded
    assert len({seeded, *(bytes_of(narrowcast.fake_quantize(x, DITHER)) for _ in range(3))}) == 4

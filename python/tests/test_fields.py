"""Recipes with `store` and outer tiles, in each framework."""

import copy
import pickle

import narrowcast
import numpy as np
import pytest
from arrays import FRAMEWORKS, LAYERED, bytes_of, convert, parts_of, sample, type_name

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)

X = sample(3, 44)


@each_framework
def test_a_field_of_each_scope(framework):
    x = convert(framework, X)
    quantized = narrowcast.quantize(x, LAYERED, packed=True)
    assert [(name, type_name(array), array.shape) for name, array in quantized.fields.items()] == [
        ("top", "float32", ()),
        ("step", "float8_e8m0fnu", (2, 2)),
        ("low", "bfloat16", (3, 6)),
        ("negative", "uint8", (3, 6)),
    ]
    assert {type(array) for array in quantized.fields.values()} == {type(x)}
    assert quantized.fields["top"] == quantized.outputs["seen"] / 2 == abs(X).max()
    assert bytes_of(quantized.fields["negative"]) == np.packbits(X < 0, 1, bitorder="little").tobytes()
    expected = narrowcast.quantize(X, LAYERED, packed=True, backend="reference")
    assert parts_of(quantized) == parts_of(expected)
    for values in (quantized.dequantize(), narrowcast.fake_quantize(x, LAYERED)):
        assert bytes_of(values) == bytes_of(expected.dequantize(backend="reference"))


def test_a_field_per_element_is_packed_as_the_codes_are():
    quantized = narrowcast.quantize(X, LAYERED)
    assert (type_name(quantized.codes), quantized.packed) == ("uint4", False)
    assert np.array_equal(quantized.fields["negative"], X < 0)
    assert repr(quantized).endswith("low: bfloat16[3, 6], negative: uint8[3, 44]>")


def test_other_recipes_have_no_fields():
    quantized = narrowcast.quantize(X, "mxfp8")
    assert quantized.fields == pickle.loads(pickle.dumps(quantized)).fields == {}


@pytest.mark.parametrize("shape", [(), (5,), (0, 64), (3, 0), (2, 3, 33)], ids=str)
def test_other_shapes(shape):
    x = sample(*shape)
    values = narrowcast.quantize(x, LAYERED).dequantize()
    expected = narrowcast.fake_quantize(x, LAYERED, backend="reference")
    assert (values.shape, bytes_of(values)) == (shape, bytes_of(expected))


def test_a_scale_layout_leaves_the_fields_alone():
    x = sample(3, 256)
    plain, tiled = (
        narrowcast.quantize(x, "ggml/q6-k", backend="reference", scale_layout=layout)
        for layout in ("row-major", "128x4")
    )
    assert np.array_equal(tiled.fields["d"], plain.fields["d"])
    assert np.array_equal(tiled.dequantize(backend="reference"), plain.dequantize(backend="reference"))


@each_framework
@pytest.mark.parametrize("format", ["int1", "uint1", "codebook(-1, 1)"])
def test_codes_of_one_bit(framework, format):
    recipe = f"recipe r {{ format: {format} }}"
    quantized = narrowcast.quantize(convert(framework, X), recipe, backend="reference")
    assert (type_name(quantized.codes), quantized.codes.shape) == ("uint8", (3, 6))
    assert len(np.unique(np.asarray(quantized.dequantize(backend="reference")))) == 2


@each_framework
def test_stored_fields_in_any_order_and_as_unsigned_integers(framework):
    made = narrowcast.quantize(X, LAYERED, packed=True)
    fields = {name: array.view(f"u{array.itemsize}") for name, array in reversed(made.fields.items())}
    stored = narrowcast.Quantized(
        LAYERED,
        X.shape,
        convert(framework, X).dtype,
        codes=convert(framework, made.codes),
        fields={name: convert(framework, array) for name, array in fields.items()},
    )
    assert bytes_of(stored.dequantize()) == bytes_of(made.dequantize())


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_out(framework):
    x = convert(framework, X)
    out = narrowcast.quantize(x * -5, LAYERED, packed=True)
    low = out.fields["low"]
    assert narrowcast.quantize(x, LAYERED, packed=True, out=out).fields["low"] is low
    assert parts_of(out) == parts_of(narrowcast.quantize(x, LAYERED, packed=True))


@each_framework
def test_pickle_and_copy(framework):
    quantized = narrowcast.quantize(convert(framework, X), LAYERED, packed=True)
    for twin in (pickle.loads(pickle.dumps(quantized)), copy.copy(quantized), copy.deepcopy(quantized)):
        assert (repr(twin), parts_of(twin)) == (repr(quantized), parts_of(quantized))


def test_under_jax_jit():
    jax = pytest.importorskip("jax")
    expected = narrowcast.quantize(X, LAYERED)
    quantized = jax.jit(lambda x: narrowcast.quantize(x, LAYERED))(convert("jax", X))
    assert parts_of(quantized) == parts_of(expected)
    assert len(jax.tree.leaves(quantized)) == len(parts_of(expected))
    assert bytes_of(jax.jit(narrowcast.Quantized.dequantize)(quantized)) == bytes_of(expected.dequantize())


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda own: own.pop("low"), ValueError, "stores `low`, but `fields` has no array of that name"),
        (lambda own: own.update(low=None), ValueError, "stores `low`, but `fields` has no array"),
        (lambda own: own.update(lo=own.pop("low")), ValueError, r"has `lo`, but .* are \['top', 'step'"),
        (lambda own: own.update(low=own["low"].T), ValueError, r"`low` must have the shape \(3, 6\)"),
        (lambda own: own.update(low=own["top"]), TypeError, "`low` must hold bfloat16, not float32"),
        (lambda own: own.update(top=1.0), TypeError, "`top` must be a NumPy"),
    ],
)
def test_fields_that_do_not_fit(change, error, words):
    quantized = narrowcast.quantize(X, LAYERED)
    change(quantized.fields)
    for call in (quantized.dequantize, lambda: narrowcast.quantize(X, LAYERED, out=quantized)):
        with pytest.raises(error, match=words):
            call()


def test_a_field_for_a_recipe_that_has_none():
    quantized = narrowcast.quantize(X, "mxfp8")
    quantized.fields["d"] = quantized.scales
    with pytest.raises(ValueError, match=r"`fields` has `d`, but the recipe's fields are \[\]"):
        quantized.dequantize()


def test_a_field_of_out_that_cannot_be_written():
    out = narrowcast.quantize(X, LAYERED)
    out.fields["low"].flags.writeable = False
    with pytest.raises(ValueError, match="`low` is read-only"):
        narrowcast.quantize(X, LAYERED, out=out)


@each_framework
def test_importance_lowers_the_error_of_its_columns(framework):
    values, importance = sample(4, 256), np.where(np.arange(256) % 8, 1, 1000).astype(np.float32)
    x, recipe = convert(framework, values), "ggml/q4-k-imatrix"

    def error(importance):
        restored = narrowcast.quantize(x, recipe, inputs={"importance": importance}).dequantize()
        return np.square(np.asarray(restored) - values)[:, ::8].sum()

    assert error(convert(framework, importance)) < 0.8 * error(1)

"""`compare`, `explain` and `diff`, against what the plain calls give."""

import math

import narrowcast
import numpy as np
import pytest
from arrays import FRAMEWORKS, WIDE_TYPES, convert, sample

GIVEN = "recipe given { input step per tensor, format: int8, scale: f32 = step }"


def sqnr(x, values):
    x, values = np.float64(x), np.float64(values)
    return 10 * math.log10(np.square(x).sum() / np.square(x - values).sum())


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_compare(framework):
    x = sample(16, 64)
    found = narrowcast.compare(convert(framework, x), ["mxfp8", "nvfp4"])
    assert [(own.recipe, own.bits_per_value) for own in found] == [
        ("mxfp8", 8.25),
        ("nvfp4", 4.5 + 32 / 1024),
    ]
    for own in found:
        values = narrowcast.fake_quantize(x, own.recipe)
        assert own.sqnr_db == pytest.approx(sqnr(x, values))
        assert own.max_error == pytest.approx(abs(x - values).max())
        assert own.flushed_share == (values == 0).mean()
        assert own.lost_values == 0 < own.gb_per_s


def test_compare_takes_the_floats_of_a_mapping():
    arrays = {"a": sample(4, 64), "b": sample(70, seed=1), "steps": np.int32([1]), "note": "text"}
    (found,) = narrowcast.compare(arrays, GIVEN, inputs={"step": 0.02})
    for name in "ab":
        values = narrowcast.fake_quantize(arrays[name], GIVEN, inputs={"step": 0.02})
        assert found.tensors.pop(name) == pytest.approx(sqnr(arrays[name], values))
    assert not found.tensors and 0.3 < found.clipped_share < 0.5


def test_compare_has_default_recipes():
    assert len({own.recipe for own in narrowcast.compare(sample(4, 64), backend="reference")}) > 5


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_explain(framework):
    x = sample(2, 3, 40, dtype=WIDE_TYPES[1])
    steps, made = narrowcast.explain(convert(framework, x), "nvfp4"), narrowcast.quantize(x, "nvfp4")
    assert steps["amax"][5].tolist() == [abs(x[1, 2, start : start + 16]).max() for start in (0, 16, 32)]
    for name, part in (("scale", made.scales), ("code", made.codes), ("global_scale", made.global_scale)):
        np.testing.assert_array_equal(steps[name], part.astype(np.float32), strict=True)
    np.testing.assert_array_equal(steps["scale.bits"], made.scales.view(np.uint8))
    np.testing.assert_array_equal(steps["value"], made.dequantize(np.float32))


def test_diff_finds_a_case_that_the_calls_repeat():
    pair = "torchao/mxfp8-e4m3-floor", "torchao/mxfp8-e4m3-rceil"
    found = narrowcast.diff(*pair, sample(16, 64))
    first, second = (narrowcast.quantize(sample(16, 64), recipe) for recipe in pair)
    assert not found.is_same and found.unlike == []
    assert found.counts["scales"] == ((first.scales != second.scales).sum(), 32)
    example = found.example
    assert example.x.size < 8
    first, second = (narrowcast.quantize(example.x, recipe) for recipe in pair)
    results = [
        own.dequantize() if example.array == "values" else getattr(own, example.array)
        for own in (first, second)
    ]
    assert tuple(float(own[example.element]) for own in results) == example.results


def test_diff_of_equal_and_of_unlike_recipes():
    assert narrowcast.diff("mxfp8", narrowcast.Recipe("mxfp8")).is_same
    assert any("global_scale" in line for line in narrowcast.diff("mxfp4", "nvfp4").unlike)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: narrowcast.compare(np.zeros(4), "mxfp8"), TypeError, "float64"),
        (lambda: narrowcast.compare(sample(4), GIVEN), ValueError, "step"),
        (lambda: narrowcast.compare({"steps": np.int32([1])}, "mxfp8"), ValueError, "no "),
        (lambda: narrowcast.explain(sample(300, 300), "mxfp8"), ValueError, "give a slice"),
        (lambda: narrowcast.explain(sample(4), GIVEN, inputs={"step": sample(2)}), ValueError, "one value"),
        (lambda: narrowcast.diff("mxfp8", "mxfp4", input="f64"), ValueError, "f64"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()

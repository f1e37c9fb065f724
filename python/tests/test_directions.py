"""`outputs`, `stack`, `group_ends` and `axis`, each against plain calls on the matrices that it stands for."""

import pickle

import narrowcast
import numpy as np
import pytest
from arrays import FRAMEWORKS, LAYERED, ROW_PARTS, bytes_of, convert, parts_of, sample

RECIPES = ["mxfp8", "nvfp4", "torchao/float8-rowwise", "torchao/int4-asymmetric"]
ENDS = [3, 3, 40, 70]


def column_parts(quantized):
    found = parts_of(quantized)
    return {name: found[f"column_{name}"] for name in ROW_PARTS if f"column_{name}" in found}


def experts(x, ends=ENDS):
    return [x[start:end] for start, end in zip([0, *ends], ends)]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_both_outputs_are_those_of_the_matrix_and_of_its_transpose(framework, recipe):
    x = sample(2, 35, 48)
    both = narrowcast.quantize(convert(framework, x), recipe, outputs="rows+transposed", packed=True)
    rows = narrowcast.quantize(x, recipe, packed=True)
    turned = narrowcast.quantize(x.reshape(70, 48).T, recipe, packed=True)
    assert {name: own for name, own in parts_of(both).items() if name in ROW_PARTS} == parts_of(rows)
    assert column_parts(both) == parts_of(turned)
    assert (both.column_codes.shape, both.column_scales.shape) == (turned.codes.shape, turned.scales.shape)
    assert bytes_of(both.dequantize()) == bytes_of(rows.dequantize())
    values = both.dequantize(columns=True)
    assert (values.shape, bytes_of(values)) == (x.shape, bytes_of(turned.dequantize().T))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_column_output_alone(framework):
    x = sample(70, 48)
    turned = narrowcast.quantize(x.T, "mxfp8")
    columns = narrowcast.quantize(convert(framework, x), "mxfp8", outputs="columns")
    assert columns.codes is None
    assert column_parts(columns) == {"codes": bytes_of(turned.codes.T), "scales": bytes_of(turned.scales.T)}
    fake = narrowcast.fake_quantize(convert(framework, x), "mxfp8", outputs="columns")
    assert bytes_of(fake) == bytes_of(columns.dequantize()) == bytes_of(turned.dequantize().T)


def test_a_rotation_of_the_columns_is_undone_unless_it_is_wanted():
    x = sample(64, 32)
    both = narrowcast.quantize(x, "transformer-engine/nvfp4-inputs", outputs="rows+transposed")
    undone, rotated = both.dequantize(columns=True), both.dequantize(columns=True, rotated=True)
    assert np.linalg.norm(undone - x) < 0.15 * np.linalg.norm(x) < 0.15 * np.linalg.norm(rotated - x)
    assert np.allclose(rotated.T @ rotated, undone.T @ undone, atol=0.01)


@pytest.mark.parametrize("outputs", ["rows", "rows+transposed"])
@pytest.mark.parametrize("recipe", ["nvfp4", "torchao/float8-rowwise"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_group_is_a_tensor_of_its_own(framework, recipe, outputs):
    x = sample(70, 48) * np.float32(2) ** np.arange(70, dtype=np.float32)[:, None] ** 0.5
    options = {"outputs": outputs, "packed": True}
    for ends in (ENDS, convert(framework, np.int32(ENDS))):
        grouped = narrowcast.quantize(convert(framework, x), recipe, group_ends=ends, **options)
        alone = [narrowcast.quantize(own, recipe, **options) for own in experts(x)]
        assert [own.shape for own in grouped.groups()] == [own.shape for own in alone]
        for found, expected in zip(grouped.groups(), alone):
            assert expected.shape[0] == 0 or parts_of(found) == parts_of(expected)
        for columns in {False, outputs != "rows"}:
            expected = np.concatenate([own.dequantize(columns=columns) for own in alone])
            assert bytes_of(grouped.dequantize(columns=columns)) == bytes_of(expected)
    fake = narrowcast.fake_quantize(convert(framework, x), recipe, group_ends=ENDS)
    assert bytes_of(fake) == bytes_of(grouped.dequantize())


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("nvfp4", {"outputs": "rows+transposed", "scale_layout": "128x4"}),
        ("mxfp8", {"outputs": "rows+columns"}),
        ("nvfp4", {"axis": -2}),
        pytest.param(LAYERED, {}, id="fields"),
    ],
)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_matrix_of_a_stack_is_a_tensor_of_its_own(framework, recipe, options):
    x = sample(2, 3, 20, 40) * np.float32([1, 100, 0.01])[:, None, None]
    stack = narrowcast.quantize(convert(framework, x), recipe, stack=True, packed=True, **options)
    alone = [narrowcast.quantize(own, recipe, packed=True, **options) for own in x.reshape(6, 20, 40)]
    assert parts_of(stack) == {
        name: b"".join(parts_of(own)[name] for own in alone) for name in parts_of(alone[0])
    }
    assert stack.codes.shape == (2, 3, *alone[0].codes.shape)
    assert stack.scales is None or stack.scales.shape == (2, 3, *alone[0].scales.shape)
    assert bytes_of(stack.dequantize()) == b"".join(bytes_of(own.dequantize()) for own in alone)
    assert parts_of(stack[1, 2]) == parts_of(stack.groups()[5]) == parts_of(alone[5])


@pytest.mark.parametrize("axis", [0, 1, -3, 2])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_axis_is_moved_to_the_end(framework, axis):
    x = sample(33, 5, 40)
    found = narrowcast.quantize(convert(framework, x), "nvfp4", axis=axis, packed=True)
    expected = narrowcast.quantize(np.moveaxis(x, axis, -1), "nvfp4", packed=True)
    assert (found.shape, parts_of(found)) == (x.shape, parts_of(expected))
    for values in (found.dequantize(), narrowcast.fake_quantize(convert(framework, x), "nvfp4", axis=axis)):
        assert (values.shape, bytes_of(values)) == (
            x.shape,
            bytes_of(np.moveaxis(expected.dequantize(), -1, axis)),
        )


def test_an_input_per_element_moves_with_the_axis():
    recipe = "recipe r { input gate per element, x: input * gate, tile: [1, 8], format: int8, scale: f32 = amax / 127 }"
    x, gate = sample(16, 16), sample(16, 16, seed=1)
    found = narrowcast.quantize(x, recipe, inputs={"gate": gate}, axis=0)
    assert parts_of(found) == parts_of(narrowcast.quantize(x.T, recipe, inputs={"gate": gate.T}))


def test_out_and_pickles_keep_the_arrangement():
    options = {"outputs": "rows+transposed", "group_ends": ENDS}
    out = narrowcast.quantize(sample(70, 48), "nvfp4", **options | {"group_ends": [10, 20, 30, 70]})
    expected = narrowcast.quantize(sample(70, 48, seed=1), "nvfp4", **options)
    assert narrowcast.quantize(sample(70, 48, seed=1), "nvfp4", out=out, **options) is out
    for found in (out, pickle.loads(pickle.dumps(out))):
        assert parts_of(found) == parts_of(expected)
        assert bytes_of(found.dequantize(columns=True)) == bytes_of(expected.dequantize(columns=True))


def test_later_changes_to_the_ends_do_not_reach_the_result():
    for framework in ("numpy", "torch"):
        ends = convert(framework, np.int32(ENDS))
        grouped = narrowcast.quantize(convert(framework, sample(70, 48)), "nvfp4", group_ends=ends)
        ends[0] = 1
        assert grouped.group_ends.tolist() == ENDS


def test_jax_traces_the_ends_and_returns_both_outputs():
    jax, x = pytest.importorskip("jax"), sample(70, 48)

    def both(x, ends):
        grouped = narrowcast.quantize(x, "nvfp4", outputs="rows+columns", group_ends=ends, packed=True)
        return grouped, grouped.dequantize(columns=True), narrowcast.fake_quantize(x, "nvfp4", axis=0)

    found, expected = jax.jit(both)(convert("jax", x), convert("jax", np.int32(ENDS))), both(x, ENDS)
    assert parts_of(found[0]) == parts_of(expected[0])
    assert [bytes_of(own) for own in found[1:]] == [bytes_of(own) for own in expected[1:]]
    gradient = jax.grad(lambda x: narrowcast.fake_quantize(x, "nvfp4", group_ends=ENDS).sum())
    assert (gradient(convert("jax", x)) == 1).all()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"outputs": "both"}, ValueError, r"rows\+transposed"),
        ({"outputs": None}, TypeError, "`outputs`"),
        ({"axis": 3}, ValueError, "no axis 3"),
        ({"axis": 1.0}, TypeError, "float"),
        ({"axis": 0, "stack": True}, ValueError, "one of the last two"),
        ({"stack": 2}, TypeError, "True or False"),
        ({"stack": True, "group_ends": [8]}, ValueError, "do not go together"),
        ({"group_ends": []}, ValueError, "is empty"),
        ({"group_ends": [[8]]}, TypeError, "a list of integers"),
        ({"axis": None}, TypeError, "as an integer"),
        ({"group_ends": [5, 4, 8]}, ValueError, "must rise"),
        ({"group_ends": [4, 9]}, ValueError, "8 rows"),
        ({"group_ends": [4.0, 8.0]}, TypeError, "integers"),
        ({"group_ends": np.int32([5, 4, 8])}, ValueError, "group"),
        ({"group_ends": np.int32([-1, 8])}, ValueError, "group"),
        ({"group_ends": np.int64([2**32 + 4, 8])}, ValueError, "group"),
        ({"group_ends": np.int32([[4, 8]])}, TypeError, "group_ends"),
    ],
)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_refusals(framework, options, error, words):
    with pytest.raises(error, match=words):
        narrowcast.quantize(convert(framework, sample(2, 4, 32)), "mxfp8", **options)


def test_what_a_result_lacks():
    with pytest.raises(ValueError, match="no column output"):
        narrowcast.quantize(sample(4, 32), "mxfp8").dequantize(columns=True)
    with pytest.raises(ValueError, match='"rows" or "columns"'):
        narrowcast.fake_quantize(sample(4, 32), "mxfp8", outputs="rows+columns")

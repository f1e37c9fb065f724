"""Slices of a `Quantized`, its size, and its device."""

import narrowcast
import numpy as np
import pytest
import torch
from arrays import FRAMEWORKS, LAYERED, bytes_of, convert, parts_of, sample

S = np.s_


@pytest.mark.parametrize(
    ("recipe", "options", "keys"),
    [
        ("mxfp8", {}, [S[3:9], S[:, 32:], S[..., 64:96], S[-1], S[5:5], S[...]]),
        ("ocp/mxfp6-e3m2", {"packed": True}, [S[1:, 32:], S[:, :64]]),
        ("mxfp4", {"packed": True, "scale_layout": "128x4"}, [S[100:, 32:], S[7]]),
        ("mxfp8", {"scale_layout": "amd"}, [S[33:140, 64:]]),
        ("torchao/float8-1x128", {"scale_layout": "deepgemm"}, [S[3:10, 128:]]),
        ("torchao/float8-128x128", {}, [S[128:], S[:128, 128:]]),
        ("torchao/int4-asymmetric", {"packed": True}, [S[2:4, 128:]]),
        ("mxfp8", {"outputs": "rows+transposed", "scale_layout": "128x4"}, [S[32:96, 64:], S[128:]]),
        ("mxfp4", {"outputs": "rows+columns", "packed": True}, [S[32:, :32]]),
        ("mxfp8", {"axis": 0}, [S[32:, 5:7], S[:, 9]]),
    ],
)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_slice_is_what_quantizing_the_slice_gives(framework, recipe, options, keys):
    x = sample(150, 200)
    whole = narrowcast.quantize(convert(framework, x), recipe, **options)
    for key in keys:
        expected = narrowcast.quantize(convert(framework, x[key].copy()), recipe, **options)
        assert (repr(whole[key]), parts_of(whole[key])) == (repr(expected), parts_of(expected)), key
        assert bytes_of(whole[key].dequantize()) == bytes_of(expected.dequantize())


@pytest.mark.parametrize(
    ("recipe", "options", "keys"),
    [
        ("nvfp4", {}, [S[1], S[:, 2:6], S[..., 16:48], S[1:, 3, 32:]]),
        ("torchao/float8-rowwise", {}, [S[..., 5:9]]),
        ("torchao/float8-tensorwise", {}, [S[1:, 2:5, 7:]]),
        ("ggml/q4-k", {"packed": "ggml"}, [S[1, 2:, 256:]]),
        ("ggml/q4-k", {}, [S[..., :256]]),
        ("nvfp4", {"stack": True, "scale_layout": "128x4"}, [S[1:], S[0, 2:], S[:, :4, 16:]]),
        ("recipe r { rotation: hadamard(64), format: e4m3 }", {}, [S[..., 64:]]),
        pytest.param(LAYERED, {}, [S[:, 2:, 32:]], id="fields"),
    ],
)
def test_a_slice_keeps_the_scales_that_it_shares(recipe, options, keys):
    whole = narrowcast.quantize(sample(3, 8, 512), recipe, **options)
    for key in keys:
        np.testing.assert_array_equal(whole[key].dequantize(), whole.dequantize()[key], strict=True)


@pytest.mark.parametrize(
    ("recipe", "options", "key", "words"),
    [
        ("mxfp8", {}, S[:, 16:], "columns in whole runs of 32"),
        ("mxfp8", {}, S[:, :40], "columns in whole runs of 32"),
        ("mxfp8", {"outputs": "rows+columns"}, S[3:], "rows in whole runs of 32"),
        ("torchao/float8-128x128", {}, S[0], "rows in whole runs of 128"),
        ("recipe r { format: int4 }", {"packed": True}, S[:, 1:], "whole runs of 2"),
        ("recipe r { rotation: hadamard(64), format: e4m3 }", {}, S[:, 32:], "whole runs of 64"),
        ("mxfp8", {}, S[::2], "the step 1"),
        ("mxfp8", {}, S[:, 0], "take a slice"),
        ("mxfp8", {}, S[64], "no index 64"),
        ("mxfp8", {}, S[0, 0, 0], "too many"),
        ("mxfp8", {"group_ends": [64]}, S[:32], r"groups\(\)"),
    ],
)
def test_a_slice_that_is_refused(recipe, options, key, words):
    with pytest.raises(IndexError, match=words):
        narrowcast.quantize(sample(64, 128), recipe, **options)[key]


@pytest.mark.parametrize("key", [[0, 1], np.arange(2), None, True, 1.0], ids=repr)
def test_other_indices_are_refused(key):
    with pytest.raises(TypeError, match="integers, slices"):
        narrowcast.quantize(sample(4, 32), "mxfp8")[key]


def test_rows_share_memory():
    whole = narrowcast.quantize(sample(8, 64), "mxfp8")
    assert np.shares_memory(whole[2:].codes, whole.codes) and np.shares_memory(whole[2:].scales, whole.scales)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_nbytes(framework):
    x = convert(framework, sample(32, 64))
    assert narrowcast.quantize(x, "nvfp4", packed=True).nbytes == 1024 + 128 + 4
    assert narrowcast.quantize(x, "mxfp8", outputs="rows+transposed").nbytes == 2 * (2048 + 64)
    assert narrowcast.quantize(x, "mxfp8", group_ends=[8, 32]).nbytes == 2048 + 64 + 8


def test_to_moves_every_array():
    made = narrowcast.quantize(torch.ones(4, 64), LAYERED, group_ends=[1, 4])
    moved = made.to("meta")
    arrays = [moved.codes, moved.group_ends, *moved.fields.values(), *moved.outputs.values()]
    assert all(own.is_meta for own in arrays) and not made.codes.is_meta
    assert repr(moved) == repr(made)
    assert made.to("cpu").codes.data_ptr() == made.codes.data_ptr()
    with pytest.raises(TypeError):
        made.to(torch.bfloat16)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_to_the_cpu(framework):
    made = narrowcast.quantize(convert(framework, sample(4, 64)), "nvfp4")
    assert parts_of(made.to("cpu")) == parts_of(made)

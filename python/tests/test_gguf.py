"""ggml's blocks and GGUF files, as llama.cpp's own Python package reads them."""

import pickle

import gguf
import jax
import narrowcast
import numpy as np
import pytest
import torch
from arrays import FRAMEWORKS, bytes_of, convert, sample, type_name
from narrowcast.__main__ import run_command
from torch_checks import assert_same, normal

Type = gguf.GGMLQuantizationType
PRESETS = [name for name in narrowcast.presets() if name.startswith("ggml/") and "imatrix" not in name]


@pytest.mark.parametrize("preset", [*PRESETS, "gguf/mxfp4"])
def test_gguf_reads_the_blocks(preset):
    kind = Type[preset.split("/")[1].upper().replace("-", "_")]
    x = sample(2, 3, 512)
    quantized = narrowcast.quantize(x, preset, packed="ggml")
    assert quantized.codes.shape == gguf.quant_shape_to_byte_shape(x.shape, kind)
    assert (quantized.scales, quantized.fields) == (None, {})
    values = gguf.dequantize(quantized.codes, kind)
    assert np.array_equal(values, quantized.dequantize())
    assert np.abs(values - x).mean() < np.abs(x).mean()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_blocks_in_each_framework(framework):
    x = sample(3, 64)
    expected = gguf.quantize(x, Type.Q5_1)
    quantized = narrowcast.quantize(convert(framework, x), "ggml/q5-1", packed="ggml")
    assert (type_name(quantized.codes), bytes_of(quantized.codes)) == ("uint8", expected.tobytes())
    blocks = convert(framework, expected)
    stored = narrowcast.Quantized("ggml/q5-1", x.shape, quantized.dtype, codes=blocks, packed="ggml")
    for own in (stored, pickle.loads(pickle.dumps(quantized))):
        assert np.array_equal(np.asarray(own.dequantize()), gguf.dequantize(expected, Type.Q5_1))


def round_trip(x):
    quantized = narrowcast.quantize(x, "ggml/q4-1", packed="ggml")
    return quantized, quantized.dequantize()


def test_blocks_are_traced():
    x = normal(3, 64)
    compiled = torch.compile(round_trip, fullgraph=True, dynamic=True, backend="aot_eager")
    for found, expected in zip(compiled(x), round_trip(x), strict=True):
        assert_same(found, expected)
    quantized, values = jax.jit(round_trip)(convert("jax", x.numpy()))
    assert bytes_of(quantized.codes) == bytes_of(round_trip(x)[0].codes)
    assert bytes_of(values) == bytes_of(round_trip(x)[1])


@pytest.mark.parametrize(
    "shape, recipe, packed, cause",
    [
        ((2, 48), "ggml/q8-0", "ggml", "rows of 48 elements are not whole blocks of 32"),
        ((), "ggml/q8-0", "ggml", "not whole blocks"),
        ((2, 64), "nvfp4", "ggml", "none of ggml's blocks"),
        ((2, 64), "ggml/q8-0", "gguf", 'True, False, None or "ggml"'),
    ],
)
def test_blocks_that_cannot_be(shape, recipe, packed, cause):
    with pytest.raises(ValueError, match=cause):
        narrowcast.quantize(sample(*shape), recipe, packed=packed)


WEIGHTS = {
    "token_embd.weight": sample(4, 256, dtype=np.float16, seed=1),
    "output.weight": sample(4, 256, dtype=np.float16, seed=2),
    "blk.0.attn_q.weight": sample(2, 256, dtype=np.float16, seed=3),
    "blk.0.ffn_up_exps.weight": sample(3, 2, 256, dtype=np.float16, seed=4),
}
IMPORTANCE = np.square(sample(3, 256, seed=5))


def write(path, architecture, tensors):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(1)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "model.gguf", "llama", WEIGHTS)


def test_each_expert_has_its_own_importance(model, tmp_path):
    name, output = "blk.0.ffn_up_exps.weight", tmp_path / "out.gguf"
    entry = {f"{name}.in_sum2": 4 * IMPORTANCE, f"{name}.counts": np.full((3, 1), 4, np.float32)}
    imatrix = write(tmp_path / "imatrix.gguf", "imatrix", entry)
    steps = []
    with pytest.warns(narrowcast.ConversionWarning, match='attn_q.weight" is quantized without importance'):
        summary = narrowcast.convert_gguf(
            model, output, "Q4_K_M", imatrix=imatrix, progress=lambda *step: steps.append(step)
        )
    assert steps[-1] == (sum(weight.nbytes for weight in WEIGHTS.values()),) * 2
    assert (summary.mix, summary.output_bytes) == ("Q4_K_M", output.stat().st_size)
    assert summary.tensors[-1] == (name, (3, 2, 256), "F16", "Q4_K", 6 * 144, True)

    tensors = gguf.GGUFReader(output).tensors
    assert [(own.name, own.tensor_type.name) for own in tensors] == [
        (own.name, own.output_type) for own in summary.tensors
    ]
    for blocks, weight, importance in zip(tensors[-1].data, WEIGHTS[name], IMPORTANCE, strict=True):
        expected = narrowcast.quantize(
            weight, "ggml/q4-k-imatrix", inputs={"importance": importance}, packed="ggml"
        )
        assert np.array_equal(blocks, expected.codes)


@pytest.mark.parametrize(
    "options, flags",
    [
        ({"pure": True}, ["--pure"]),
        ({"leave_output_tensor": True}, ["--leave-output-tensor"]),
        ({"tensor_types": {"attn": "q8_0"}}, ["--tensor-type=attn=q8_0"]),
        ({"output_tensor_type": "q5_0"}, ["--output-tensor-type=q5_0"]),
        ({"token_embedding_type": "q5_0"}, ["--token-embedding-type=q5_0"]),
    ],
)
def test_each_option_is_its_flag(model, tmp_path, options, flags):
    ours, plain, commands = (tmp_path / f"{name}.gguf" for name in "abc")
    planned = narrowcast.convert_gguf(model, ours, "Q4_0", dry_run=True, **options)
    assert not ours.exists()
    assert narrowcast.convert_gguf(model, ours, "Q4_0", **options) == planned
    narrowcast.convert_gguf(model, plain, "Q4_0")
    assert run_command(["narrowcast", "gguf", str(model), "-o", str(commands), "-t", "Q4_0", *flags]) == 0
    assert plain.read_bytes() != ours.read_bytes() == commands.read_bytes()


def test_refusals_are_exceptions(model, tmp_path):
    with pytest.raises(FileNotFoundError):
        narrowcast.convert_gguf(tmp_path / "missing.gguf", tmp_path / "out.gguf", "Q8_0")
    with pytest.raises(ValueError, match="cannot write the type `IQ1_S`"):
        narrowcast.convert_gguf(model, tmp_path / "out.gguf", "IQ1_S")
    with pytest.raises(ValueError, match="it is an input"):
        narrowcast.convert_gguf(model, model, "Q8_0")
    assert list(tmp_path.iterdir()) == [model]

"""`save_file` and `load_file`, with each other and with the command."""

import os
import subprocess
import sys
from pathlib import Path

import narrowcast
import numpy as np
import pytest
import safetensors.numpy
from arrays import FRAMEWORKS, LAYERED, WIDE_TYPES, bytes_of, convert, parts_of, sample, type_name

RELEASED = Path(__file__).parents[2] / "tests/cli/fixtures/v1"
CASES = {
    "plain": ("nvfp4", {}),
    "unpacked": ("torchao/int4-asymmetric", {"packed": False}),
    "both": ("mxfp4", {"outputs": "rows+transposed", "scale_layout": "128x4", "packed": True}),
    "columns": ("mxfp8", {"outputs": "columns"}),
    "stack": ("nvfp4", {"stack": True}),
    "fields": (LAYERED, {}),
}


def command(*arguments):
    subprocess.run([sys.executable, "-Pm", "narrowcast", *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_what_is_saved_comes_back(tmp_path, framework):
    saved = {
        name: narrowcast.quantize(convert(framework, sample(2, 5, 70, dtype=dtype)), recipe, **options)
        for (name, (recipe, options)), dtype in zip(CASES.items(), WIDE_TYPES * 2)
    }
    saved["empty"] = narrowcast.quantize(convert(framework, sample(0, 32)), "nvfp4")
    plain = {"bias": sample(3, dtype=WIDE_TYPES[1]), "steps": np.array(7, np.int32)}
    plain = {name: convert(framework, own) for name, own in plain.items()}
    narrowcast.save_file(saved | plain, tmp_path / "q.safetensors")
    loaded = narrowcast.load_file(tmp_path / "q.safetensors", framework)
    assert loaded.keys() == saved.keys() | plain.keys()
    for name, own in saved.items():
        assert (repr(loaded[name]), parts_of(loaded[name])) == (repr(own), parts_of(own))
        assert bytes_of(loaded[name].dequantize()) == bytes_of(own.dequantize())
    for name, own in plain.items():
        found = loaded[name]
        assert (type_name(found), found.shape, bytes_of(found)) == (type_name(own), own.shape, bytes_of(own))


def test_the_command_reads_what_is_saved(tmp_path):
    saved = {
        name: narrowcast.quantize(sample(2, 5, 70), recipe, **options)
        for name, (recipe, options) in CASES.items()
    }
    narrowcast.save_file(saved, tmp_path / "q.safetensors", {"format": "pt"})
    command("dequantize", tmp_path / "q.safetensors", "-o", tmp_path / "out.safetensors")
    with safetensors.safe_open(tmp_path / "out.safetensors", "numpy") as restored:
        assert restored.metadata() == {"format": "pt"}
        for name, own in saved.items():
            np.testing.assert_array_equal(restored.get_tensor(name), own.dequantize(), strict=True)


def test_the_command_writes_the_same_file(tmp_path):
    x, paths = sample(2, 5, 70), [tmp_path / f"{name}.safetensors" for name in ("in", "theirs", "ours")]
    safetensors.numpy.save_file({"w": x}, paths[0])
    command("quantize", paths[0], "-o", paths[1], "-r", "nvfp4", "--stack", "--outputs", "rows+transposed")
    ours = narrowcast.quantize(x, "nvfp4", stack=True, outputs="rows+transposed", packed=True)
    narrowcast.save_file({"w": ours}, paths[2])
    assert paths[1].read_bytes() == paths[2].read_bytes()


@pytest.mark.parametrize(
    "restored", sorted(RELEASED.glob("*.restored.safetensors")), ids=lambda own: own.stem
)
def test_the_first_releases_files(restored):
    values = narrowcast.load_file(str(restored).replace(".restored", ""))
    for name, own in list(values.items()):
        if isinstance(own, narrowcast.Quantized):
            # That release left a rotation in place.
            values[name] = own.dequantize(rotated=True)
            values |= {f"{name}.{output}": array for output, array in own.outputs.items()}
    assert {name: bytes_of(own) for name, own in values.items()} == {
        name: bytes_of(own) for name, own in narrowcast.load_file(restored).items()
    }


@pytest.mark.parametrize("shape", [(0, 32), (32, 0), (2, 0, 32), (2, 32, 0), (0, 4, 32)], ids=str)
@pytest.mark.parametrize("outputs", ["rows", "transposed", "rows+columns"])
@pytest.mark.parametrize("recipe", ["torchao/float8-rowwise", "transformer-engine/fp8-current", "nvfp4"])
def test_an_empty_stack(tmp_path, recipe, outputs, shape):
    made = narrowcast.quantize(sample(*shape), recipe, stack=True, outputs=outputs)
    narrowcast.save_file({"w": made}, tmp_path / "q.safetensors")
    loaded = narrowcast.load_file(tmp_path / "q.safetensors")["w"]
    assert parts_of(loaded) == parts_of(made)
    assert loaded.dequantize().shape == made[...].dequantize().shape == shape
    if 0 in shape[1:] and len(shape) == 3:
        whole = narrowcast.quantize(sample(2, 32, 32), recipe, stack=True, outputs=outputs)
        for key in (np.s_[:, : shape[1], : shape[2]], np.s_[1, : shape[1], : shape[2]]):
            assert whole[key].dequantize().shape == whole.dequantize()[key].shape


def test_a_slice_and_a_view_are_saved_by_their_values(tmp_path):
    x = convert("torch", sample(8, 64))
    cut = narrowcast.quantize(x, "nvfp4")[2:, 16:]
    narrowcast.save_file({"cut": cut, "turned": x.T}, tmp_path / "q.safetensors")
    loaded = narrowcast.load_file(tmp_path / "q.safetensors", "torch")
    assert loaded["cut"].dequantize().equal(cut.dequantize()) and loaded["turned"].equal(x.T)


@pytest.mark.parametrize(
    ("options", "others", "words"),
    [
        ({"group_ends": [4]}, {}, "group_ends"),
        ({"axis": 0}, {}, "axis"),
        ({"packed": "ggml"}, {}, "ggml"),
        ({}, {"w.codes": sample(2)}, "w.codes"),
    ],
)
def test_a_refused_save_keeps_the_old_file(tmp_path, options, others, words):
    path = tmp_path / "q.safetensors"
    narrowcast.save_file({"old": sample(3)}, path)
    with pytest.raises(ValueError, match=words):
        narrowcast.save_file(
            {"w": narrowcast.quantize(sample(4, 64), "ggml/q4-0", **options), **others}, path
        )
    assert (os.listdir(tmp_path), list(narrowcast.load_file(path))) == ([path.name], ["old"])


def test_a_missing_or_cut_file(tmp_path):
    path = tmp_path / "q.safetensors"
    with pytest.raises(FileNotFoundError):
        narrowcast.load_file(path)
    narrowcast.save_file({"w": narrowcast.quantize(sample(4, 64), "mxfp8")}, path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"q\.safetensors"):
        narrowcast.load_file(path)

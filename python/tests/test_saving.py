"""A `Quantized` comes back from `pickle` and from `torch.load`."""

import copy
import io
import pickle
import subprocess
import sys
from pathlib import Path

import narrowcast
import pytest
import torch
from arrays import FRAMEWORKS, LAYERED, bytes_of, convert, parts_of, sample, type_name
from safetensors.numpy import load_file

RECIPES = [
    "mxfp8",
    "nvfp4",
    "torchao/int4-asymmetric",
    "recipe r { format: float(exponent = 5, mantissa = 6, specials = ieee) }",
]
RELEASED = Path(__file__).with_name("fixtures") / "v1" / "nvfp4.pt"
FILES = Path(__file__).parents[2] / "tests/cli/fixtures/v1"


def by_torch(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file)


def assert_restored(found, expected):
    assert repr(found) == repr(expected)
    assert parts_of(found) == parts_of(expected)
    assert bytes_of(found.dequantize()) == bytes_of(expected.dequantize())


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_pickle_and_copy(framework, recipe):
    quantized = narrowcast.quantize(convert(framework, sample(4, 64)), recipe)
    for restored in (pickle.loads(pickle.dumps(quantized)), copy.copy(quantized), copy.deepcopy(quantized)):
        assert_restored(restored, quantized)


@pytest.mark.parametrize("recipe", [*RECIPES, pytest.param(LAYERED, id="fields")])
def test_torch_load(recipe):
    quantized = narrowcast.quantize(convert("torch", sample(4, 64)), recipe)
    assert_restored(by_torch({"weight": quantized})["weight"], quantized)


def test_a_pickle_holds_the_text_of_a_recipe_file(tmp_path):
    path = tmp_path / "own.recipe"
    path.write_text("recipe own { format: e4m3 }")
    made = narrowcast.quantize(torch.ones(4), path)
    stored = pickle.dumps(narrowcast.Quantized(path, (4,), torch.float32, codes=made.codes))
    path.unlink()
    assert_restored(pickle.loads(stored), made)


def test_what_the_first_release_saved():
    restored = torch.load(RELEASED)
    assert type_name(restored.scales) == "float8_e4m3fn"
    assert_restored(restored, narrowcast.quantize(torch.arange(64.0).reshape(2, 32), "nvfp4"))


def test_tall_tiles_of_version_2_keep_their_scales():
    restored = torch.load(RELEASED.parents[1] / "v2" / "tall.pt")
    recipe = "recipe tall { tile: [16, 16], format: e4m3, scale: e8m0 = amax }"
    values = torch.arange(1024.0).reshape(32, 32)
    assert_restored(restored, narrowcast.quantize(values, recipe, scale_layout="128x4"))


@pytest.mark.parametrize("imports", ["narrowcast, torch", "torch, narrowcast"])
def test_torch_load_in_a_process_that_has_made_no_call(imports):
    code = f"import sys, {imports}; assert isinstance(torch.load(sys.argv[1]), narrowcast.Quantized)"
    subprocess.run([sys.executable, "-P", "-c", code, RELEASED], check=True)


@pytest.mark.parametrize("layout", ["128x4", "amd", "deepgemm"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_tall_tiles_that_the_first_release_pickled(framework, layout):
    stored = load_file(FILES / f"tall-{layout}.safetensors")
    values = convert(framework, load_file(FILES / "tall.safetensors")["w"])
    scale = "f32" if layout == "deepgemm" else "e8m0"
    recipe = f"recipe tall {{ tile: [16, 16], format: e4m3, scale: {scale} = amax }}"
    expected = narrowcast.quantize(values, recipe, scale_layout=layout)
    assert_restored(pickle.loads(pickle.dumps(expected)), expected)

    # That release pickled the attributes alone, and its files had the same scales.
    scales = convert(framework, stored["w.scales"]).view(expected.scales.dtype)
    restored = narrowcast.Quantized.__new__(narrowcast.Quantized)
    state = vars(expected) | {"scales": scales}
    del state["fields"]
    restored.__setstate__(state)
    assert_restored(restored, expected)

"""The ways to name a recipe, and its errors."""

import pickle

import narrowcast
import numpy as np
import pytest
from narrowcast import Recipe, RecipeError

X = np.array([10], np.float32)
SCALED = "recipe scaled { param gain = 1, param on = true, format: int8, element: select(on, x * gain, 0) }"


def code(recipe):
    return narrowcast.quantize(X, recipe).codes.item()


def test_an_error_underlines_its_place():
    with pytest.raises(RecipeError) as caught:
        code("recipe r {\n    format: e4m3,\n    scale: f32 = amx / 448,\n}")
    lines = str(caught.value).splitlines()
    at = next(at for at, line in enumerate(lines) if "scale: f32 = amx / 448," in line)
    assert (lines[at + 1].index("^"), lines[at + 1].count("^")) == (lines[at].index("amx"), 3)
    assert "amax" in str(caught.value)
    assert "\x1b" not in str(caught.value)
    assert isinstance(caught.value, ValueError)
    # As a worker process sends it.
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_error_in_a_file_names_it(tmp_path):
    (tmp_path / "bad.recipe").write_text("recipe r {\n  format: e4n3 }")
    with pytest.raises(RecipeError, match=r"bad\.recipe:2:11"):
        Recipe(tmp_path / "bad.recipe")


def test_a_warning_underlines_its_place_and_blames_the_caller():
    with pytest.warns(narrowcast.RecipeWarning, match=r"\^\^\^") as caught:
        code("recipe r { format: e4m3, scale: f32 = amax / 448, element: x / scale }")
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("spec", "params", "error", "words"),
    [
        ("mxfp9", {}, RecipeError, "mxfp8"),
        ("", {}, RecipeError, "recipe|preset"),
        ("missing.recipe", {}, FileNotFoundError, "missing.recipe"),
        (None, {}, TypeError, "not NoneType"),
        (SCALED, {"gian": 2}, RecipeError, "gain"),
        (SCALED, {"gain": "2"}, TypeError, "`gain` is a number or a bool"),
        (SCALED, {"gain": True}, RecipeError, "gain"),
    ],
)
def test_what_is_no_recipe(spec, params, error, words):
    with pytest.raises(error, match=words):
        Recipe(spec, **params)


def test_parameters():
    assert [code(Recipe(SCALED, **params)) for params in ({}, {"gain": 2}, {"on": False})] == [10, 20, 0]
    assert code(Recipe(SCALED, gain=np.float32(3), on=np.True_)) == 30
    assert code(pickle.loads(pickle.dumps(Recipe(SCALED, gain=2)))) == 20


@pytest.mark.parametrize("spell", [str, lambda path: path])
def test_a_file_is_read_again_for_each_call(tmp_path, spell):
    path = tmp_path / "my (own).recipe"
    path.write_text(SCALED)
    assert code(spell(path)) == 10
    path.write_bytes(SCALED.replace("gain = 1,", "gain = 2,\r\n").encode())
    assert code(spell(path)) == 20


def test_presets_and_their_text():
    presets = narrowcast.presets()
    assert "MXFP4" in presets["ocp/mxfp4"]
    recipes = {Recipe(name) for name in presets}
    assert len(recipes) == len(presets)
    assert {Recipe(str(recipe)) for recipe in recipes} == recipes
    assert Recipe(" MXFP4 ") == Recipe("ocp/mxfp4")

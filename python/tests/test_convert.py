"""`convert_checkpoint`, on folders that need no framework."""

import json
import os
import signal
import subprocess
import sys

import ml_dtypes
import narrowcast
import numpy as np
import pytest
from safetensors.numpy import save_file

DOWN = "model.layers.0.mlp.down_proj"


def write_model(folder, rows=64):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "dtype": "bfloat16"}))
    values = np.random.default_rng(0).normal(size=(rows, 128)).astype(ml_dtypes.bfloat16)
    names = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj", "self_attn.o_proj"]
    save_file({f"model.layers.0.{name}.weight": values for name in names}, folder / "model.safetensors")
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_writes_what_the_command_writes(tmp_path):
    model = write_model(tmp_path / "model")
    options = {
        "group_size": 64,
        "ignore": "o_proj",
        "layers": {"down_proj": narrowcast.Recipe("torchao/nvfp4")},
    }
    plan = narrowcast.convert_checkpoint(model, tmp_path / "ours", "w4a16", dry_run=True, **options)
    assert os.listdir(tmp_path) == ["model"]
    heard = []
    summary = narrowcast.convert_checkpoint(
        model, str(tmp_path / "ours"), "w4a16", progress=lambda *counts: heard.append(counts), **options
    )
    flags = "-r w4a16 --group-size 64 --ignore o_proj --layer down_proj=torchao/nvfp4"
    command = [sys.executable, "-m", "narrowcast", "checkpoint", model, "-o", tmp_path / "theirs"]
    subprocess.run([*command, *flags.split()], check=True)
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs")
    assert summary == plan
    assert summary.quantized[1].layers == [DOWN]
    assert summary.kept == {"--ignore": ["model.layers.0.self_attn.o_proj"]}
    assert heard[-1] == (4 * 64 * 128 * 2,) * 2


@pytest.mark.parametrize(
    "recipe, options, error, cause",
    [
        ("nvfp5", {}, narrowcast.RecipeError, "nvfp5"),
        ("missing.recipe", {}, FileNotFoundError, "recipe file"),
        ("nvfp4", {"group_size": 32}, ValueError, "no choice of tile"),
        ("w4a16", {"group_size": -1}, ValueError, "at least 1"),
        ("fp8", {"container": "gguf"}, ValueError, "unknown container"),
        ("fp8", {"ignore": ["re:("]}, ValueError, "not a pattern"),
        ("fp8", {"ignore": "up_proj"}, ValueError, "vLLM would not load"),
        (8, {}, TypeError, "a recipe is"),
    ],
)
def test_a_refusal_is_a_fitting_exception(tmp_path, recipe, options, error, cause):
    with pytest.raises(error, match=cause):
        narrowcast.convert_checkpoint(write_model(tmp_path / "model"), tmp_path / "out", recipe, **options)
    assert os.listdir(tmp_path) == ["model"]


def test_the_systems_errors_keep_their_kind(tmp_path):
    model = write_model(tmp_path / "model")
    with pytest.raises(NotADirectoryError) as caught:
        narrowcast.convert_checkpoint(model, model / "config.json/out", "fp8")
    assert caught.value.filename == str(model / "config.json/out")


def test_a_skipped_check_is_a_warning(tmp_path):
    model = write_model(tmp_path / "model")
    with pytest.warns(narrowcast.ConversionWarning, match="vLLM would not load"):
        narrowcast.convert_checkpoint(model, tmp_path / "out", "fp8", ignore="up_proj", skip_load_checks=True)


def test_ctrl_c_stops_it_and_leaves_nothing(tmp_path, request):
    # A shell's background job, which this may be, inherits an ignored Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    # The reference evaluator is slow enough to have most of these layers still before it.
    model = write_model(tmp_path / "model", rows=8192)
    with pytest.raises(KeyboardInterrupt):
        narrowcast.convert_checkpoint(
            model,
            tmp_path / "out",
            "fp8",
            backend="reference",
            threads=1,
            progress=lambda *_: os.kill(os.getpid(), signal.SIGINT),
        )
    assert os.listdir(tmp_path) == ["model"]

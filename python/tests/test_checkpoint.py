"""Small models that stock transformers saves, the command converts, and stock transformers loads again."""

import copy
import json
import subprocess
import sys

import narrowcast
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

SIZES = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "bos_token_id": 0,
    "eos_token_id": None,
    "pad_token_id": None,
}
# With every expert chosen, no rounding changes a route.
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
MODELS = {
    "tied": ("llama", {"tie_word_embeddings": True}),
    "untied": ("qwen2", {"tie_word_embeddings": False}),
    "mixtral": ("mixtral", EXPERTS),
    "qwen3_moe": ("qwen3_moe", {**EXPERTS, "moe_intermediate_size": 128}),
    "olmo_hybrid": ("olmo_hybrid", {}),
}
PRESETS = {
    "fp8": "compressed-tensors/fp8-channel",
    "fp8-block": "compressed-tensors/fp8-block",
    "mxfp8": "compressed-tensors/mxfp8",
    "mxfp4": "compressed-tensors/mxfp4",
    "nvfp4": "compressed-tensors/nvfp4",
    "w4a16": "compressed-tensors/w4a16",
}
TOKENS = torch.arange(48).view(2, 24) * 7 % 96


def make(kind):
    model_type, options = MODELS[kind]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **options)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    # Rows and layers differ in magnitude, so that a scale in the wrong place shows.
    for weight in model.requires_grad_(False).parameters():
        if weight.ndim > 1:
            weight *= torch.rand(*weight.shape[:-1], 1) * 2 ** torch.rand(()) + 0.5
    return model


def convert(source, *options):
    out = source.with_name(source.name + "-converted")
    command = [sys.executable, "-m", "narrowcast", "checkpoint", source, "-o", out, *options]
    return out, subprocess.run(command, capture_output=True, text=True, check=False)


def converted(source, *options):
    out, result = convert(source, *options)
    assert result.returncode == 0, result.stderr
    return out


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def rounded(model, recipe_of):
    """The model with the weights that a checkpoint should stand for."""
    model = copy.deepcopy(model)
    weights = dict(model.named_parameters())
    for name, weight in weights.items():
        recipe = recipe_of(name) if weight.ndim > 1 and "embed" not in name and ".gate." not in name else None
        if recipe is None:
            continue
        sets = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")
        own = name.split(".")[-2]
        fused = next((names for names in sets if own in names and "nvfp4" in recipe), [own])
        parts = [weights[name.replace(own, other)] for other in fused]
        if own == fused[0]:
            for group in zip(*parts) if weight.ndim == 3 else [parts]:
                values = narrowcast.fake_quantize(torch.cat(group), recipe).split(
                    [len(part) for part in group]
                )
                torch._foreach_copy_(group, values)
    return model


def in_blocks(recipe):
    return lambda name: None if "lm_head" in name else recipe


@torch.no_grad()
def assert_computes_like(found, expected, *, rounds_inputs):
    """Four-bit weights alone move these logits by over 10%, and FP8 weights by over 3%."""
    ours, theirs = found(TOKENS).logits.float(), expected(TOKENS).logits.float()
    assert (ours - theirs).norm() / theirs.norm() < (0.08 if rounds_inputs else 0.015)
    assert found.generate(TOKENS[:1], max_new_tokens=2, do_sample=False).shape == (1, 26)


@pytest.mark.parametrize("recipe", PRESETS)
def test_each_format_loads_from_shards_with_tied_embeddings(tmp_path, recipe):
    model = make("tied")
    model.save_pretrained(tmp_path / "model", max_shard_size="70KB")
    found = load(converted(tmp_path / "model", "-r", recipe))
    expected = rounded(model, in_blocks(PRESETS[recipe]))
    assert_computes_like(found, expected, rounds_inputs=recipe.startswith("fp8"))


@pytest.mark.parametrize(
    "options, preset",
    [
        (["-r", "fp8-block", "--container", "transformers"], "transformers/fp8-128x128"),
        (["-r", "torchao/nvfp4"], "torchao/nvfp4"),
        (["-r", "torchao/mxfp4-floor"], "torchao/mxfp4-floor"),
    ],
)
def test_other_conventions_load(tmp_path, options, preset):
    model = make("untied")
    model.save_pretrained(tmp_path / "model")
    found = load(converted(tmp_path / "model", *options))
    assert_computes_like(found, rounded(model, in_blocks(preset)), rounds_inputs=False)


@pytest.mark.parametrize("dtype, recipe", [(torch.float16, "nvfp4"), (torch.float32, "mxfp8")], ids=str)
def test_a_model_of_another_type_runs_in_bf16(tmp_path, dtype, recipe):
    model = make("tied").to(dtype)
    model.save_pretrained(tmp_path / "model")
    out, result = convert(tmp_path / "model", "-r", recipe)
    assert "only to bfloat16" in result.stderr
    assert_computes_like(
        load(out), rounded(model, in_blocks(PRESETS[recipe])).bfloat16(), rounds_inputs=False
    )


def test_each_layer_loads_in_its_own_format(tmp_path):
    def recipe_of(name):
        if "layers.0.self_attn" in name:
            return None
        return PRESETS["mxfp8" if "down_proj" in name else "w4a16" if "lm_head" in name else "nvfp4"]

    model = make("untied")
    model.save_pretrained(tmp_path / "model")
    options = (
        "-r nvfp4 --ignore layers.0.self_attn --include lm_head --layer down_proj=mxfp8 --layer lm_head=w4a16"
    )
    found = load(converted(tmp_path / "model", *options.split()))
    assert_computes_like(found, rounded(model, recipe_of), rounds_inputs=False)


@pytest.mark.parametrize(
    "kind, is_stacked, recipe",
    [
        ("mixtral", False, "mxfp4"),
        ("mixtral", True, "w4a16"),
        ("qwen3_moe", True, "mxfp4"),
        ("qwen3_moe", False, "fp8"),
    ],
)
def test_experts_load(tmp_path, kind, is_stacked, recipe):
    model = make(kind)
    model.save_pretrained(tmp_path / "model", save_original_format=not is_stacked)
    stored = load_file(tmp_path / "model/model.safetensors")
    assert any(tensor.ndim == 3 for tensor in stored.values()) == is_stacked
    found = load(converted(tmp_path / "model", "-r", recipe))
    assert_computes_like(found, rounded(model, in_blocks(PRESETS[recipe])), rounds_inputs=recipe == "fp8")


def test_experts_that_are_left_out_load(tmp_path):
    model = make("qwen3_moe")
    model.save_pretrained(tmp_path / "model")
    found = load(converted(tmp_path / "model", "-r", "nvfp4", "--ignore", "experts"))
    expected = rounded(model, lambda name: PRESETS["nvfp4"] if "self_attn" in name else None)
    assert_computes_like(found, expected, rounds_inputs=False)


def test_an_fp8_checkpoint_is_a_source(tmp_path):
    model = make("tied")
    model.save_pretrained(tmp_path / "model")
    fp8 = converted(tmp_path / "model", "-r", "fp8-block", "--container", "transformers")
    expected = rounded(rounded(model, in_blocks("transformers/fp8-128x128")), in_blocks(PRESETS["mxfp4"]))
    assert_computes_like(load(converted(fp8, "-r", "mxfp4")), expected, rounds_inputs=False)


def test_small_f16_weights_survive(tmp_path):
    model = make("tied").half()
    layer = model.model.layers[0].mlp.down_proj
    layer.weight *= 0.005 / layer.weight.abs().max()
    model.save_pretrained(tmp_path / "model")
    found = load(converted(tmp_path / "model", "-r", "nvfp4"))
    # The first run expands the weights.
    found(TOKENS)
    error = found.model.layers[0].mlp.down_proj.weight.float() - layer.weight.float()
    assert error.norm() / layer.weight.float().norm() < 0.105


def test_the_cache_scales_of_modelopt_load(tmp_path):
    model = make("tied")
    model.save_pretrained(tmp_path / "model")
    source = converted(tmp_path / "model", "-r", "transformer-engine/fp8-current")
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("k_proj.weight", "v_proj.weight"))]:
        tensors[name.replace("weight", name.split(".")[-2][0] + "_scale")] = torch.tensor(2.0**-6)
    save_file(tensors, source / "model.safetensors")
    model.config.save_pretrained(source)
    described = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (source / "hf_quant_config.json").write_text(json.dumps(described))
    found = load(converted(source, "-r", "fp8"))
    assert found.model.layers[1].self_attn.v_scale.tolist() == [2.0**-6]
    assert_computes_like(
        found, rounded(model, in_blocks("transformer-engine/fp8-current")), rounds_inputs=True
    )


def test_a_weight_that_is_joined_on_loading_survives_packed_layers(tmp_path):
    model = make("olmo_hybrid")
    model.save_pretrained(tmp_path / "model")
    found = load(converted(tmp_path / "model", "-r", "mxfp4"))
    ours, theirs = (own.model.layers[0].linear_attn for own in (found, model))
    assert torch.equal(ours.conv1d.weight, theirs.conv1d.weight)
    assert ours.g_proj.weight_packed.shape == ours.v_proj.weight_packed.shape


def test_conv1d_is_refused(tmp_path):
    config = transformers.GPT2Config(vocab_size=96, n_embd=64, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "model")
    out, result = convert(tmp_path / "model", "-r", "fp8")
    assert result.returncode != 0 and "is a Conv1D" in result.stderr
    assert not out.exists()

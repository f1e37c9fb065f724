"""`narrowcast.torch.calibrate`, its command, and what stock transformers makes of calibrated checkpoints."""

import copy
import json
import os
import subprocess
import sys

import narrowcast
import narrowcast.torch
import pytest
import tokenizers
import torch
import transformers
from narrowcast._calibrate_command import calibrate_folder, token_windows
from safetensors.torch import load_file
from test_checkpoint import SIZES, TOKENS, load, make
from torch import nn

ATTENTION = "model.layers.1.self_attn"
WORDS = [f"w{number}" for number in range(90)]


@pytest.fixture
def record(tmp_path):
    def record(model, batches):
        narrowcast.torch.calibrate(model, batches, tmp_path / "stats.safetensors")
        return {name: own.clone() for name, own in load_file(tmp_path / "stats.safetensors").items()}

    return record


def tiny(model_type, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **options)
    return transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False).eval()


def assert_describes(found, name, rows, index=()):
    torch.testing.assert_close(found[f"{name}_mean_square"][index], rows.square().mean(0))
    torch.testing.assert_close(found[f"{name}_amax"][index], rows.abs().max())
    assert found[f"{name}_count"][index] == len(rows)


def test_each_layer_has_the_statistics_of_all_its_inputs(record):
    model = nn.Sequential(nn.Linear(5, 40), nn.ReLU(), nn.Dropout(), nn.Linear(40, 3))
    batches = [torch.randn(2, 7, 5), torch.randn(0, 5), torch.randn(5)]
    found = record(model, iter(batches))
    rows = torch.cat([batch.view(-1, 5) for batch in batches])
    assert_describes(found, "0.input", rows)
    assert_describes(found, "3.input", model[:2](rows).detach())
    assert torch.equal(found["3.weight_sample"], model[3].weight[:2, :32])


def test_squares_do_not_overflow_in_f16(record):
    found = record(nn.Sequential(nn.Linear(2, 2)).half(), [torch.full((3, 2), 1024.0).half()])
    assert found["0.input_mean_square"].tolist() == [2.0**20] * 2


def test_keys_and_values_are_those_in_the_cache(record):
    model = tiny("llama", use_cache=False).train()
    found = record(model, [TOKENS])
    assert model.training and model.config.use_cache is False
    cached = model.eval()(TOKENS, use_cache=True).cache.layers[1]
    for name, states in (("key", cached.keys), ("value", cached.values)):
        assert_describes(found, f"{ATTENTION}.{name}", states.transpose(1, 2).reshape(48, -1))


@pytest.mark.parametrize("model_type", ["llama", "mixtral", "llama4_text"])
def test_padding_does_not_count(record, model_type):
    experts = {"num_local_experts": 4, "intermediate_size_mlp": 64, "head_dim": 32}
    model = tiny(model_type, **experts)
    mask = torch.ones_like(TOKENS)
    mask[1, 9:] = 0
    padded = transformers.BatchEncoding({"input_ids": TOKENS, "attention_mask": mask})
    torch.testing.assert_close(record(model, [padded]), record(model, [TOKENS[:1], TOKENS[1:, :9]]))


@pytest.mark.parametrize("model_type", ["mixtral", "llama4_text"])
def test_each_expert_has_the_statistics_of_what_it_multiplies(record, model_type):
    model = tiny(model_type, num_local_experts=8, intermediate_size_mlp=64, head_dim=32)
    found = record(model, [TOKENS[:1, :3]])
    stacks = {name: own for name, own in model.named_parameters() if own.ndim == 3}
    seen = {}

    class Products(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            for name, stack in stacks.items() if function in (nn.functional.linear, torch.bmm) else ():
                for expert, weight in enumerate(stack):
                    if arguments[1] is stack and arguments[0][expert].any():
                        seen[name, expert] = arguments[0][expert][arguments[0][expert].any(-1)]
                    elif arguments[1] is not stack and arguments[1].data_ptr() == weight.data_ptr():
                        seen[name, expert] = arguments[0]
            return function(*arguments, **keywords or {})

    model.config._experts_implementation = "eager"
    with Products():
        model(TOKENS[:1, :3])
    assert len(stacks) == 4 and 4 <= len(seen) < 4 * 8
    for name in stacks:
        for expert in range(8):
            if (name, expert) in seen:
                assert_describes(found, f"{name}.input", seen[name, expert], expert)
            else:
                assert found[f"{name}.input_count"][expert] == 0


def test_a_model_may_take_the_mapping_itself_and_be_compiled(record):
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)

        def forward(self, batch):
            return self.layer(input=batch["x"])

    rows = torch.randn(3, 4)
    model = torch.compile(Own(), backend="eager")
    model({"x": rows})
    assert_describes(record(model, [{"x": rows}]), "layer.input", rows)


def test_offloaded_weights_change_nothing(record, tmp_path):
    tiny("mixtral", num_local_experts=2).save_pretrained(tmp_path / "model")
    places = {"model.layers": "disk"} | dict.fromkeys(
        ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    loader = transformers.AutoModelForCausalLM.from_pretrained
    offloaded = loader(tmp_path / "model", device_map=places, offload_folder=tmp_path / "offload")
    assert offloaded.model.layers[0].mlp.experts.down_proj.is_meta
    torch.testing.assert_close(record(offloaded, [TOKENS]), record(loader(tmp_path / "model"), [TOKENS]))


def test_a_failure_leaves_the_model_and_the_file_as_they_were(record, tmp_path):
    model = tiny("llama").train()
    model.lm_head.eval()
    record(model, [TOKENS])
    before = (tmp_path / "stats.safetensors").read_bytes()
    cache = transformers.DynamicCache(config=model.config)

    def fail(*_):
        raise KeyboardInterrupt

    with model.get_submodule(ATTENTION).o_proj.register_forward_hook(fail), pytest.raises(KeyboardInterrupt):
        record(model, [{"input_ids": TOKENS, "cache": cache}])
    assert "update" not in vars(cache)
    assert not any(own._forward_hooks or own._forward_pre_hooks for own in model.modules())
    assert model.training and not model.lm_head.training

    with pytest.raises(ValueError, match="batches are empty"):
        record(model, [])
    with pytest.raises(TypeError, match="pass a list"):
        record(model, {"input_ids": TOKENS})
    model.model.layers[1].mlp.up_proj.weight[3, 3] = float("nan")
    with pytest.raises(ValueError, match=r"'model\.layers\.1\.mlp\.down_proj': its input_mean_square is NaN"):
        record(model, [TOKENS])
    assert (tmp_path / "stats.safetensors").read_bytes() == before


def test_weights_are_not_replaced_and_that_shows_before_the_model_runs(tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path)
    batches = iter([TOKENS])
    with pytest.raises(OSError, match="not a calibration file, and would be lost"):
        narrowcast.torch.calibrate(model, batches, tmp_path / "model.safetensors")
    assert next(batches) is TOKENS


def calibrated(tmp_path, model, recipe, **options):
    model.save_pretrained(tmp_path / "model")
    # In another type than the file's.
    narrowcast.torch.calibrate(copy.deepcopy(model).half(), [TOKENS], tmp_path / "stats")
    out = tmp_path / "out"
    summary = narrowcast.convert_checkpoint(
        tmp_path / "model", out, recipe, calibration=tmp_path / "stats", **options
    )
    assert summary.unreached == []
    return out


def error_of(found, model):
    with torch.no_grad():
        ours, theirs = found(TOKENS).logits.float(), model(TOKENS).logits.float()
    return (ours - theirs).norm() / theirs.norm()


@pytest.mark.parametrize(
    "recipe, field, most", [("fp8", "input_scale", 0.1), ("nvfp4", "input_global_scale", 0.35)]
)
def test_activations_and_the_cache_load(tmp_path, recipe, field, most):
    model = make("tied")
    found = load(calibrated(tmp_path, model, recipe, activations=True, kv_cache=True))
    assert error_of(found, model) < most
    recorded = {name: own.item() for name, own in load_file(tmp_path / "stats").items() if own.ndim == 0}
    attention = found.get_submodule(ATTENTION)
    amax = recorded[f"{ATTENTION}.o_proj.input_amax"]
    expected = amax / 448 if recipe == "fp8" else 2688 / amax
    assert getattr(attention.o_proj, field).item() == pytest.approx(expected, rel=0.02)
    assert attention.k_scale.item() == pytest.approx(recorded[f"{ATTENTION}.key_amax"] / 448, rel=0.02)


def test_experts_with_other_names_in_the_file_are_found_and_load(tmp_path):
    model = make("mixtral")
    out = calibrated(tmp_path, model, "fp8", activations=True)
    assert "model.layers.0.block_sparse_moe.experts.1.w3.input_scale" in load_file(out / "model.safetensors")
    assert error_of(transformers.AutoModelForCausalLM.from_pretrained(out), model) < 0.1


def test_a_model_of_the_same_shapes_is_refused(tmp_path):
    narrowcast.torch.calibrate(tiny("llama"), [TOKENS], tmp_path / "stats")
    transformers.AutoModelForCausalLM.from_config(tiny("llama").config).save_pretrained(tmp_path / "model")
    with pytest.raises(ValueError, match="was recorded on another model"):
        narrowcast.convert_checkpoint(
            tmp_path / "model", tmp_path / "out", "nvfp4", calibration=tmp_path / "stats"
        )


def word_tokenizer():
    """Has a token for each word, and for each kind of line end. It starts a text with token 0."""
    vocabulary = {word: number for number, word in enumerate(["<s>", "?", "\n", "\r", *WORDS])}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        tokenizers.Regex(r"[\r\n]|\S+"), "removed", invert=True
    )
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>")


def test_windows_are_spread_through_the_text():
    text = " ".join(WORDS[10:])
    assert token_windows(word_tokenizer(), text, 100, 51) == [[0, *range(14, 64)], [0, *range(64, 94)]]
    assert token_windows(word_tokenizer(), text, 2, 3) == [[0, 14, 15], [0, 54, 55]]
    assert [row[1] for row in token_windows(word_tokenizer(), text, 4, 11)] == [14, 34, 54, 74]


def run_command(folder, text, *options):
    (folder / "text").write_bytes(text)
    command = [
        sys.executable,
        "-m",
        "narrowcast",
        "calibrate",
        "model",
        "--text",
        "text",
        "-o",
        "stats",
        *options,
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_command_calibrates_a_folder(record, tmp_path):
    model = tiny("llama", max_position_embeddings=40)
    model.save_pretrained(tmp_path / "model")
    word_tokenizer().save_pretrained(tmp_path / "model")
    text = "\n".join(WORDS[:30])
    result = run_command(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert result.stdout.startswith("wrote stats from 61 tokens"), result.stderr
    tokens = word_tokenizer().encode(text)
    expected = record(model, [torch.tensor([tokens[:40]]), torch.tensor([[0, *tokens[40:]]])])
    torch.testing.assert_close(load_file(tmp_path / "stats"), expected)


def test_the_command_needs_a_tokenizer_and_enough_text(tmp_path):
    tiny("llama").config.save_pretrained(tmp_path)
    job = {
        "folder": tmp_path,
        "text": "w1 w2",
        "output": tmp_path / "stats",
        "windows": 4,
        "window_tokens": 9,
    }
    job |= {"least_tokens": 4, "device": "cpu", "dtype": None, "trust_remote_code": False, "progress": print}
    with pytest.raises(ValueError, match="tokenizer"):
        calibrate_folder(**job)
    word_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="the text gives only 3 tokens"):
        calibrate_folder(**job)


@pytest.mark.parametrize(
    "text, options, cause",
    [
        (b"\xef\xbb\xbf \r\n", [], "text has no text"),
        (b"caf\xe9", [], "it is not UTF-8 text"),
        (b"w1", ["--windows", "0"], "invalid value"),
    ],
)
def test_the_command_checks_its_arguments(tmp_path, text, options, cause):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps({"model_type": "llama"}))
    result = run_command(tmp_path, text, *options)
    assert result.returncode != 0 and cause in result.stderr
    assert sorted(os.listdir(tmp_path)) == ["model", "text"]

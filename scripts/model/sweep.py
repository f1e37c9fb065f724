"""Converts a tiny random model of each type that transformers has, and loads the result in stock transformers.

Fails if the command writes a faulty checkpoint. A type whose config does not shrink, or whose original does not load, is
left out.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import narrowcast.torch
import torch
import transformers

SIZES = {
    key: size
    for size, keys in {
        0: "pad_token_id decoder_start_token_id",
        1: "bos_token_id n_group topk_group first_k_dense_replace",
        2: """eos_token_id num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers
            decoder_layers depth num_local_experts num_experts n_routed_experts num_experts_per_tok""",
        4: """num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads
            decoder_attention_heads""",
        16: "rotary_dim",
        32: "head_dim d_kv qk_rope_head_dim qk_nope_head_dim v_head_dim",
        96: "vocab_size vocab_size_per_layer_input",
        128: """hidden_size d_model n_embd dim embed_dim embedding_size word_embed_proj_dim out_hidden_size
            moe_intermediate_size shared_expert_intermediate_size kv_lora_rank q_lora_rank""",
        256: """intermediate_size intermediate_size_mlp ffn_dim d_ff hidden_dim ffn_hidden_size encoder_ffn_dim
            decoder_ffn_dim""",
    }.items()
    for key in keys.split()
}
HEADS = ("CausalLM", "Seq2SeqLM", "MaskedLM", "ImageTextToText")
MOST_PARAMETERS = 3e7
# The last three leave out the experts, a block, and one kind of layer in each block's attention.
OPTIONS = (
    "-r fp8",
    "-r mxfp4",
    "-r w4a16",
    "-r fp8-block --container transformers",
    "-r mxfp4 --ignore re:.*(experts|moe)",
    "-r fp8 --ignore re:[^0-9]*\\.0\\.",
    "-r fp8 --ignore re:.*\\.(o|o_proj|out_proj|qkv|qkv_proj|query_key_value|q_b_proj|attention.output.dense)$",
)
# These also get --calibration.
CALIBRATED_OPTIONS = ("-r fp8 --activations --kv-cache", "-r nvfp4 --activations")
# Misread scales give NaN or an error near 1. Four-bit weights give about 0.2.
MOST_ERROR = 0.6
# Four bits give about 0.12.
MOST_WEIGHT_ERROR = 0.2
TOKENS = torch.arange(24).view(1, 24) * 7 % 80 + 3


def small_sizes(config: Any) -> dict[str, Any]:
    own = config.to_dict()
    sizes: dict[str, Any] = {key: SIZES[key] for key in SIZES if not isinstance(own.get(key, []), list)}
    if config.model_type in ("qwen2_vl_text", "qwen2_5_vl_text"):
        # Their rotary sections need heads of 128.
        sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    for key in config.sub_configs:
        if (inner := getattr(config, key)) is not None:
            sizes[key] = {"model_type": inner.model_type, **small_sizes(inner)}
    return sizes


def batch(model: Any) -> dict[str, torch.Tensor]:
    return {"input_ids": TOKENS} | ({"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {})


def logits(model: Any, *, use_cache: bool = False) -> torch.Tensor:
    # An encoder may refuse to be asked for a cache, so that is left to the model's default.
    options = {} if use_cache else {"use_cache": False}
    result: torch.Tensor = model(**batch(model), **options).logits.float()
    return result


def save_small(kind: type, loader: Any, folder: Path) -> torch.Tensor:
    config = kind(**small_sizes(kind()))
    with torch.device("meta"):
        if loader.from_config(config).num_parameters() > MOST_PARAMETERS:
            raise ValueError("the config does not shrink")
    torch.manual_seed(0)
    loader.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    model, report = loader.from_pretrained(folder, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError("the original does not load")
    return logits(model)


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-30))


def with_weights_of(expanded: Any, original: Any) -> Any:
    """The original with a converted model's weights, each of which must be its own but for rounding."""
    for name, weight in original.named_parameters():
        rounded = expanded.get_parameter(name)
        if not relative_error(rounded, weight) < MOST_WEIGHT_ERROR:
            raise ValueError(f"{name} is misread")
        weight.copy_(rounded)
    return original


def fault(loader: Any, source: Path, folder: Path, expected: torch.Tensor, *, use_cache: bool) -> str | None:
    try:
        model, report = loader.from_pretrained(folder, output_loading_info=True)
        found = logits(model, use_cache=use_cache)
        if not (error := relative_error(found, expected)) < MOST_ERROR:
            # In some random models, such as Gemma 4, rounding alone moves the logits that far.
            error = relative_error(found, logits(with_weights_of(model, loader.from_pretrained(source))))
    except Exception as failure:  # noqa: BLE001
        return repr(failure)[:100]
    if report["missing_keys"]:
        return f"lacks {min(report['missing_keys'])}"
    return None if error < MOST_ERROR else f"the logits are off by {error:.2f}"


def calibration_fault(loader: Any, source: Path, file: Path) -> str | None:
    model = loader.from_pretrained(source)
    try:
        model(**batch(model))
    except Exception:  # noqa: BLE001
        # With so few blocks, a hybrid model has no attention, and its cache fails.
        inputs: dict[str, Any] = {**batch(model), "use_cache": False}
    else:
        inputs = batch(model)
    try:
        narrowcast.torch.calibrate(model, [inputs], file)
    except Exception as failure:  # noqa: BLE001
        return repr(failure)[:100]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", help="default: all")
    parser.add_argument("--narrowcast", type=Path, required=True, help="the command")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()

    sound, faulty = 0, 0
    for name in args.types or sorted(transformers.CONFIG_MAPPING):
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            source, out, expected = Path(folder, "model"), Path(folder, "out"), None
            with contextlib.suppress(Exception):
                kind = transformers.CONFIG_MAPPING[name]
                loaders = (getattr(transformers, f"AutoModelFor{head}") for head in HEADS)
                loader = next(loader for loader in loaders if kind in loader._model_mapping)
                expected = save_small(kind, loader, source)
            if expected is None:
                continue
            faults: dict[str, str | None] = {}
            file = Path(folder, "calibration.safetensors")
            if failure := calibration_fault(loader, source, file):
                faults["calibrate"] = failure
            for options in OPTIONS + CALIBRATED_OPTIONS:
                shutil.rmtree(out, ignore_errors=True)
                command = [args.narrowcast, "checkpoint", source, "-o", out, *options.split()]
                command += ["--calibration", file] if options in CALIBRATED_OPTIONS else []
                result = subprocess.run(command, capture_output=True, text=True, check=False)
                if result.returncode == 0:
                    faults[options] = fault(loader, source, out, expected, use_cache="--kv-cache" in options)
                elif "another model" in result.stderr:
                    faults[options] = result.stderr.strip()
        for options, found in faults.items():
            if found:
                print(f"{name} {options[:40]}: {found}", flush=True)
        faulty += any(faults.values())
        sound += bool(faults) and not any(faults.values())
    print(f"{sound} types are sound, and {faulty} are not")
    sys.exit(faulty > 0)


if __name__ == "__main__":
    main()

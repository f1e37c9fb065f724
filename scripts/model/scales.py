"""Calibrates a tiny random model with narrowcast and with llm-compressor, as W4A4 NVFP4 and as static FP8, with an FP8 cache.

Fails unless the configs mean the same and the tensors are equal. Only NVFP4's codes and the scales of their groups may differ,
since narrowcast searches those.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import narrowcast.torch
import torch
import transformers
from compressed_tensors.quantization import QuantizationConfig
from safetensors.torch import load_file

# narrowcast's name for each scheme, and llm-compressor's.
SCHEMES = {"nvfp4": "NVFP4", "fp8": "FP8"}
# By default llm-compressor takes a moving average of the batches' extremes here, which clips values that it has seen.
CACHE = {
    "observer": "static_minmax",
    "num_bits": 8,
    "type": "float",
    "strategy": "tensor",
    "dynamic": False,
    "symmetric": True,
}
# These say how scales were found, or describe zero points that a symmetric scheme lacks.
UNREAD = {"observer", "observer_kwargs", "zp_dtype"}
SIZES = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}


def meaning(folder: Path) -> dict[str, Any]:
    """The config with compressed-tensors' defaults filled in."""
    text = json.loads((folder / "config.json").read_text())["quantization_config"]
    config = QuantizationConfig.model_validate(text).model_dump(include=set(text) - {"ignore"})
    (group,) = config["config_groups"].values()
    parts = {
        "weights": group["weights"],
        "inputs": group["input_activations"],
        "cache": config["kv_cache_scheme"],
    }
    arguments = {f"{part}.{key}": own[key] for part, own in parts.items() for key in own.keys() - UNREAD}
    return {
        "format": config["format"],
        "group_format": group["format"],
        "targets": group["targets"],
        **arguments,
    }


def differences(ours: Path, theirs: Path, *, is_searched: bool) -> Iterator[str]:
    configs = meaning(ours), meaning(theirs)
    for key in configs[0].keys() | configs[1].keys():
        if configs[0].get(key) != configs[1].get(key):
            yield f"{key} is {configs[0].get(key)}, not {configs[1].get(key)}"
    found, expected = (load_file(folder / "model.safetensors") for folder in (ours, theirs))
    yield from (f"only one has {name}" for name in found.keys() ^ expected.keys())
    for name in found.keys() & expected.keys():
        own, other = found[name], expected[name]
        if (own.dtype, own.shape) != (other.dtype, other.shape):
            yield f"{name} is {own.dtype} {own.shape}, not {other.dtype} {other.shape}"
        elif not (
            is_searched
            and name.endswith(("weight_packed", "weight_scale"))
            or own.float().equal(other.float())
        ):
            yield f"{name} starts with {own.flatten()[0]}, not {other.flatten()[0]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="a Python that has llmcompressor")
    args = parser.parse_args()
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, num_attention_heads=4, num_key_value_heads=2)
    windows = torch.randint(SIZES["vocab_size"], (4, 1, 32))
    faults = []
    with tempfile.TemporaryDirectory() as name:
        model, tokens, statistics = (Path(name, own) for own in ("model", "tokens.json", "statistics"))
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(model)
        tokens.write_text(json.dumps(windows[:, 0].tolist()))
        narrowcast.torch.calibrate(
            transformers.AutoModelForCausalLM.from_pretrained(model), windows, statistics
        )
        for recipe, scheme in SCHEMES.items():
            ours, theirs = Path(name, recipe), Path(name, f"{recipe}-peer")
            summary = narrowcast.convert_checkpoint(
                model, ours, recipe, calibration=statistics, activations=True, kv_cache=True
            )
            options = json.dumps({"name": scheme, "kv_cache_scheme": CACHE})
            script = Path(__file__).with_name("peer_calibrated.py")
            subprocess.run([args.peer, script, model, theirs, tokens, options], check=True)
            found = differences(ours, theirs, is_searched=summary.quantized[0].is_searched)
            faults += [f"{scheme}: {difference}" for difference in sorted(found)]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{' and '.join(SCHEMES.values())} agree with llm-compressor")


if __name__ == "__main__":
    main()

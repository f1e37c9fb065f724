"""`peer_calibrated.py MODEL OUT WINDOWS SCHEME` is llm-compressor's calibrated run.

WINDOWS is a JSON file with lists of tokens. SCHEME is JSON with a preset's `name`, and optionally `weights`, which changes
the preset's arguments for them, and `kv_cache_scheme`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import AutoModelForCausalLM, ByT5Tokenizer

folder, out, windows, options = *sys.argv[1:4], json.loads(sys.argv[4])
scheme = preset_name_to_scheme(options["name"], ["Linear"])
for key, value in options.get("weights", {}).items():
    setattr(scheme.weights, key, value)
recipe = QuantizationModifier(
    config_groups={"group_0": scheme}, ignore=["lm_head"], kv_cache_scheme=options.get("kv_cache_scheme")
)
rows = [{"input_ids": torch.tensor(row)} for row in json.loads(Path(windows).read_text())]
model = AutoModelForCausalLM.from_pretrained(folder)
loader: Any = torch.utils.data.DataLoader(rows)  # type: ignore[arg-type]
# The basic pipeline runs each window once, through the unquantized model. It wants a tokenizer, which it does not use.
oneshot(model=model, processor=ByT5Tokenizer(), dataset=loader, recipe=recipe, pipeline="basic")
model.save_pretrained(out, save_compressed=True)

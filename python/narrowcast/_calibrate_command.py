"""The half of `narrowcast calibrate` that loads and runs the model. The command checks the arguments."""

import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

TORCH_TYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
# More than nearly any text has in a token. It bounds how much of a long text is tokenized.
CHARACTERS_PER_TOKEN = 16


def calibrate_folder(
    *,
    folder: Path,
    text: str,
    output: Path,
    windows: int,
    window_tokens: int,
    least_tokens: int,
    device: str,
    dtype: str | None,
    trust_remote_code: bool,
    progress: Callable[[int, int], None],
) -> int:
    """Returns the number of tokens that the model saw."""
    missing = [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]
    if missing:
        raise ImportError(f"calibrating runs the model, which needs `pip install {' '.join(missing)}`")
    # They take seconds to import, which the other commands must not pay.
    import torch
    import transformers

    from .torch import calibrate

    transformers.logging.disable_progress_bar()
    options = {"trust_remote_code": trust_remote_code, "local_files_only": True}
    config = transformers.AutoConfig.from_pretrained(folder, **options)
    tokenizer = _tokenizer(folder, options)
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or window_tokens
    rows = token_windows(tokenizer, text, windows, min(window_tokens, positions))
    tokens = sum(map(len, rows))
    if tokens < least_tokens:
        raise ValueError(f"the text gives only {tokens} tokens; calibrating takes {least_tokens} or more")
    model = _model(folder, config, device, {"dtype": TORCH_TYPES.get(dtype or "", "auto"), **options})

    def batches() -> Iterator[Any]:
        for done, row in enumerate(rows):
            progress(done, len(rows))
            yield torch.tensor([row], device=model.device)

    calibrate(model, batches(), output)
    return tokens


def _tokenizer(folder: Path, options: dict[str, Any]) -> Any:
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
    except Exception as error:
        raise ValueError(f"cannot load a tokenizer from {folder}: {error}") from error
    # Without its files, a tokenizer may load with only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"{folder} has no tokenizer")
    return tokenizer


def _model(folder: Path, config: Any, device: str, options: dict[str, Any]) -> Any:
    import torch
    import transformers

    # A model that also sees images may have no class for text alone.
    is_multimodal = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    loader = transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM
    if device == "auto":
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is not None and importlib.util.find_spec("accelerate") is not None:
            return loader.from_pretrained(folder, device_map="auto", **options)
        device = str(accelerator or "cpu")
    place = torch.device(device)
    return loader.from_pretrained(folder, **options).to(place)


def token_windows(tokenizer: Any, text: str, count: int, length: int) -> list[list[int]]:
    """Up to `count` runs of up to `length` tokens, spread evenly through the text."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))

    # Models that expect a first token behave quite differently without it.
    start = [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]
    length = max(length - len(start), 1)
    span = length * CHARACTERS_PER_TOKEN
    if len(text) >= count * span:
        places = [number * len(text) // count for number in range(count)]
        rows = [encode(text[place : place + span])[:length] for place in places]
    else:
        tokens = encode(text)
        rows = [tokens[place : place + length] for place in range(0, len(tokens), length)]
        if len(rows) > count:
            rows = [rows[number * len(rows) // count] for number in range(count)]
    return [start + row for row in rows if row]

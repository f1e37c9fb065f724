"""Runs a model on sample inputs, and writes the statistics that conversions take."""

import contextlib
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .. import _native
from ._recorders import Recorder, recorders_of
from ._statistics import Padding

# torch.compile wraps a module in one that holds it under this name.
COMPILED = "_orig_mod"


def calibrate(model: nn.Module, batches: Iterable[Any], path: str | os.PathLike[str]) -> None:
    """Runs `model(batch)` for each batch, and writes a safetensors file of statistics.

    They are the mean square of each input of each `Linear` layer and each expert, with the inputs' largest
    magnitude, and the same for the keys and values that go into transformers' cache. `narrowcast checkpoint` and
    `compare` take the file as `--calibration`.

    The model runs in evaluation mode and without gradients, and is left as it was.

    Args:
        model: The unquantized model.
        batches: Its inputs, on its device. A mapping, such as a tokenizer returns, is passed as keywords, and
            tokens whose `attention_mask` is zero do not count.
        path: The file to write. It may replace an earlier calibration, but nothing else.

    Raises:
        OSError: The file cannot be written. This is checked before the model runs.
        ValueError: No layer got an input, or one got a NaN or an infinity. Nothing is written.
    """
    if isinstance(batches, (str, Mapping)):
        raise TypeError(f"`batches` is a {type(batches).__name__}; pass a list of the model's inputs")
    _native.expect_room_for_calibration(path)
    padding = Padding()
    recorders = list(recorders_of(model, padding))
    with contextlib.ExitStack() as changes:
        changes.enter_context(torch.no_grad())
        # Compiled code does not call hooks that were added later.
        changes.enter_context(torch.compiler.set_stance("force_eager"))
        _prepare(model, changes)
        for _, recorder in recorders:
            recorder.attach(changes)
        for batch in batches:
            _run(model, batch, padding)
        tensors = _tensors(recorders)
    if not any(tensor.any() for name, tensor in tensors.items() if name.endswith("input_count")):
        raise ValueError(
            "no `Linear` layer or expert got an input: the batches are empty, or the model has none"
        )
    _native.write_calibration(
        path,
        [
            (name, not tensor.is_floating_point(), tuple(tensor.shape), tensor.numpy().tobytes())
            for name, tensor in tensors.items()
        ],
    )


def _prepare(model: nn.Module, changes: contextlib.ExitStack) -> None:
    """Turns training off, and on the cache, which a config that was saved for training has off."""
    for module in model.modules():
        changes.callback(setattr, module, "training", module.training)
        generator: Any = module
        if hasattr(type(module), "can_generate") and generator.can_generate():
            for config in (generator.config, generator.config.get_text_config(decoder=True)):
                if getattr(config, "use_cache", None) is False:
                    changes.callback(setattr, config, "use_cache", False)
                    config.use_cache = True
    model.eval()


def _run(model: nn.Module, batch: Any, padding: Padding) -> None:
    is_mapping = isinstance(batch, Mapping)
    tokens = batch.get("input_ids") if is_mapping else batch
    if isinstance(tokens, Tensor) and tokens.numel() == 0:
        return
    mask = batch.get("attention_mask") if is_mapping else None
    padding.mask = mask != 0 if isinstance(mask, Tensor) and mask.ndim == 2 and not mask.all() else None
    if is_mapping and _takes_keywords(model, batch):
        model(**batch)
    else:
        model(batch)


def _takes_keywords(model: nn.Module, batch: Mapping[str, Any]) -> bool:
    """A model of the user's own may take the mapping itself."""
    try:
        inspect.signature(getattr(model, COMPILED, model).forward).bind(**batch)
    except TypeError:
        return False
    return True


def _tensors(recorders: list[tuple[str, Recorder]]) -> dict[str, Tensor]:
    tensors = {}
    for module, recorder in recorders:
        name = ".".join(part for part in module.split(".") if part != COMPILED)
        try:
            for field, tensor in recorder.fields():
                if not tensor.isfinite().all():
                    raise ValueError(
                        f"its {field} is NaN or infinite; a model that overflows in f16 may run in bf16 or f32"
                    )
                tensors[f"{name}.{field}"] = tensor
        except ValueError as error:
            raise ValueError(f"cannot calibrate {name!r}: {error}") from None
    return tensors

"""Conversions of model files, which the command does too."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from . import _native
from ._recipe import Recipe, RecipeLike

PathLike: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int], object]


class ConversionWarning(UserWarning):
    """A conversion wrote something that is probably not meant."""


class QuantizedLayers(NamedTuple):
    """The layers that have one recipe.

    `activations` says what loaders do with their inputs, and `is_searched` whether calibration chose their scales.
    """

    recipe: str
    format: str
    activations: str
    is_searched: bool
    layers: list[str]


@dataclass(frozen=True, kw_only=True)
class CheckpointSummary:
    """What `convert_checkpoint` wrote, or would write.

    Attributes:
        container: "compressed-tensors" or "transformers".
        input_bytes: The size of the input's files of tensors.
        output_bytes: The size of the output's tensors.
        quantized: The quantized layers, by recipe.
        kept: The other layers' names, by the reason that they are kept.
        unreached: The layers, experts and attention modules that calibration never reached.
        cache_scales: The number of scales of attention's cache.
        copied: The other files that are copied, relative to the input.
        other_weights: Copies of the model in other formats, and calibration files, which are left out.
        old_settings: The settings of the input's own quantization, which are left out.
        warnings: What is probably not meant. Each is a `ConversionWarning` too.
        notes: What loads, but not quite as one may think.
    """

    container: str
    input_bytes: int
    output_bytes: int
    quantized: list[QuantizedLayers]
    kept: dict[str, list[str]]
    unreached: list[str]
    cache_scales: int
    copied: list[Path]
    other_weights: list[Path]
    old_settings: list[Path]
    warnings: list[str]
    notes: list[str]


def convert_checkpoint(
    input: PathLike,
    output: PathLike,
    recipe: RecipeLike,
    *,
    group_size: int | None = None,
    container: Literal["compressed-tensors", "transformers"] | None = None,
    ignore: str | Iterable[str] = (),
    include: str | Iterable[str] = (),
    layers: Mapping[str, RecipeLike] | None = None,
    calibration: PathLike | None = None,
    activations: bool = False,
    kv_cache: bool = False,
    skip_load_checks: bool = False,
    dry_run: bool = False,
    backend: str = "auto",
    threads: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> CheckpointSummary:
    """Quantizes a Hugging Face model folder, as `narrowcast checkpoint` does.

    Other Python threads run meanwhile. A conversion that fails or is interrupted leaves no output.

    Args:
        input: A folder with config.json and safetensors weights.
        output: The folder to write; it must be new or empty.
        recipe: "fp8", "fp8-block", "mxfp8", "mxfp4", "nvfp4" or "w4a16", or a recipe that stores the same.
        group_size: The size of W4A16's groups, or the side of FP8's blocks.
        container: How the folder describes its weights; by default, the one that holds the recipe exactly.
        ignore: Patterns of layers to leave as they are, such as "layers.0" or "re:.*down_proj".
        include: Patterns of further `Linear` layers to quantize, such as an untied "lm_head".
        layers: Other recipes, by pattern. The first match wins.
        calibration: A file from `narrowcast.torch.calibrate`. Each scale is then searched by weighted error.
        activations: Whether to store the scales of the layers' inputs too, which makes "nvfp4" W4A4 and "fp8" static.
        kv_cache: Whether to store the scales of an FP8 cache for keys and values too.
        skip_load_checks: Whether to write what transformers or vLLM would not load correctly.
        dry_run: Whether to only make the checks and the summary.
        backend: What runs the kernels.
        threads: How many threads to start; one for each core by default.
        seed: The seed of stochastic rounding.
        progress: Gets the bytes that are done and their total, on the caller's thread. An exception from it
            stops the conversion.

    Raises:
        OSError: A file could not be read or written.
        ValueError: The input, the output or a choice does not suit the job.
    """
    fields = _native.convert_checkpoint(
        input=input,
        output=output,
        recipe=_recipe_argument(recipe),
        group_size=None if group_size is None else _positive("group_size", group_size),
        container=container,
        ignore=_patterns(ignore),
        include=_patterns(include),
        layers=[(pattern, _recipe_argument(own)) for pattern, own in (layers or {}).items()],
        calibration=calibration,
        activations=activations,
        kv_cache=kv_cache,
        skip_load_checks=skip_load_checks,
        dry_run=dry_run,
        backend=backend,
        threads=_thread_count(threads),
        seed=seed,
        progress=progress,
    )
    fields["quantized"] = [QuantizedLayers(*group) for group in fields["quantized"]]
    fields["kept"] = dict(fields["kept"])
    summary = CheckpointSummary(**fields)
    _warn(summary.warnings)
    return summary


def _recipe_argument(recipe: RecipeLike) -> str | _native.Recipe:
    """A string stays one, since a short name has its own meaning in a conversion."""
    return recipe if isinstance(recipe, str) else Recipe(recipe)._native


def _patterns(patterns: str | Iterable[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _positive(name: str, count: int) -> int:
    if count < 1:
        raise ValueError(f"`{name}` must be at least 1, not {count}")
    return count


def _thread_count(threads: int | None) -> int:
    """Zero stands for one for each core."""
    return _positive("threads", threads) if threads else 0


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, ConversionWarning, stacklevel=3)


# Pickles and messages name the classes by this, so that private modules can move.
CheckpointSummary.__module__ = QuantizedLayers.__module__ = ConversionWarning.__module__ = "narrowcast"

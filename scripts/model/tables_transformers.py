"""What transformers does with each model type's layers, from a model of that type that has no memory behind it."""

import contextlib
import functools
import inspect
import itertools
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

# Some default configs would fetch another's.
os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers
from compressed_tensors.quantization import is_cached_attention_module
from compressed_tensors.utils import get_head_dim, get_num_attn_heads, get_num_kv_heads
from sweep import small_sizes
from tables_rows import EVERY, WRAPPERS, Row, plain
from transformers import conversion_mapping, core_model_loading
from transformers.models.auto import modeling_auto
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

VERSION: str = transformers.__version__
HEADS = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM")
# The names of an expert's gate, up and down projections.
PROJECTIONS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


def classes_of_types() -> dict[str, list[str]]:
    """The names of each type's models, with those that generate text first."""
    tables = [f"MODEL_FOR_{head}_MAPPING_NAMES" for head in HEADS] + ["MODEL_MAPPING_NAMES"]
    tables += sorted(
        name for name in vars(modeling_auto) if name.endswith("_MAPPING_NAMES") and name[0] == "M"
    )
    classes: dict[str, list[str]] = defaultdict(list)
    for table in tables:
        for kind, names in getattr(modeling_auto, table).items():
            classes[kind] += [names] if isinstance(names, str) else names
    return classes


def types_of_architectures() -> dict[str, set[str]]:
    types = defaultdict(set)
    for kind, names in classes_of_types().items():
        for name in names:
            types[name].add(kind)
    return types


def build(kind: str, names: list[str]) -> Any:
    """None for a type whose config cannot be completed, or that needs a package which is not installed."""
    config = transformers.CONFIG_MAPPING[kind]
    for name, is_small in itertools.product(dict.fromkeys(names), (False, True)):
        # Some default configs lack sizes.
        with contextlib.suppress(Exception), torch.device("meta"):
            sizes = small_sizes(config()) if is_small else {}
            return getattr(transformers, name)._from_config(config(**sizes))
    return None


def transform_rows(transforms: list[Any]) -> Iterator[Row]:
    for transform in transforms:
        if isinstance(transform, core_model_loading.WeightConverter):
            operations = {type(operation).__name__ for operation in transform.operations}
            sources = [
                source.replace("\\", "").strip("^$.") for source in transform._original_source_patterns
            ]
            if operations <= {"MergeModulelist", "Concatenate"} and "MergeModulelist" in operations:
                for names in PROJECTIONS:
                    if re.search(rf"experts\.+\*\.{names[0]}\.weight", sources[0]):
                        yield ("experts", *names)
            elif all(source.endswith(".weight") for source in transform._original_source_patterns):
                if len(transform.target_patterns) > 1:
                    yield ("splits",)
                for source in sources:
                    # What follows a pattern's last piece of regex syntax is the end of a name.
                    end = re.split(r"[^\w.]", source.removesuffix(".weight").replace("*", "0"))[-1]
                    yield ("expanded", plain(end.strip(".")))
        elif type(transform).__name__ in ("LayerPairCollapse", "Inkling2IndexOffsetWeightRename"):
            yield ("renumbered",)


def stored_names(names: list[str], transforms: list[Any]) -> Iterator[tuple[str, str, bool]]:
    """Each module's name, its name in a file, and whether its weight is rearranged between them."""
    backwards = [
        own.reverse_transform()
        for own in transforms[::-1]
        if not isinstance(own, core_model_loading.PrefixChange)
    ]
    renamings = [own for own in backwards if isinstance(own, core_model_loading.WeightRenaming)]
    converters = [own for own in backwards if isinstance(own, core_model_loading.WeightConverter)]
    for name in names:
        key, pattern = core_model_loading.rename_source_key(
            f"{name}.weight", renamings, converters, reverse=True
        )
        yield name, key.removesuffix(".weight"), pattern is not None


def read_at_initialization(model: Any, layers: dict[str, Any]) -> set[str]:
    """The layers whose `weight` the model reads as it is loaded. A packed layer has none."""
    taken = {layer: (name, layer._parameters.pop("weight")) for name, layer in layers.items()}
    read = set()

    def visit(module: Any, owner: Any) -> None:
        owner = module if isinstance(module, transformers.PreTrainedModel) else owner
        for child in module.children():
            visit(child, owner)
        lent = []
        while True:
            try:
                owner._init_weights(module)
                break
            except AttributeError as error:
                if error.name != "weight" or error.obj not in taken or error.obj in lent:
                    raise
                layer: Any = error.obj
                name, layer._parameters["weight"] = taken[layer]
                read.add(name)
                lent.append(layer)
        for layer in lent:
            del layer._parameters["weight"]

    with torch.no_grad(), torch.device("meta"):
        visit(model, model)
    for layer, (_, weight) in taken.items():
        layer._parameters["weight"] = weight
    return read


@functools.cache
def recast_attributes(module: str) -> set[str]:
    """The attributes that a file's code replaces with themselves in the type of another tensor."""
    source = inspect.getsource(sys.modules[module]) if module.startswith("transformers.") else ""
    return set(re.findall(r"self\.(\w+) = self\.\1\.to\((?:\w+\)|.*dtype)", source))


def from_block(name: str) -> str:
    """A name from its list of blocks on, with `*` for the block's number. Outside blocks, its last part."""
    parts = name.split(".")
    at = next((at for at, part in enumerate(parts) if part.isdigit() and at > 0), None)
    return parts[-1] if at is None else ".".join([parts[at - 1], EVERY, *parts[at + 1 :]])


def loaded_end(stored: str, name: str) -> str:
    """What takes the place of `from_block(stored)`. Blocks at the top of a file may get a parent, such as a tower."""
    if not re.match(r"\w+\.\d+\.", stored):
        return from_block(name)
    parents = name.split(".")[: -len(from_block(name).split("."))]
    return ".".join([*(part for part in parents if part not in WRAPPERS), from_block(name)])


def takes_cache_scales(model: Any) -> bool:
    """compressed-tensors reads the heads' sizes, and its stand-in for the cache lacks what sparse attention calls."""
    for attention in filter(is_cached_attention_module, model.modules()):
        try:
            for read in (get_num_attn_heads, get_num_kv_heads, get_head_dim):
                read(model.config.get_text_config(decoder=True))
        except Exception:  # noqa: BLE001
            return False
        forwards = (inspect.unwrap(type(module).forward) for module in attention.modules())
        if any("update_compressed_states" in forward.__code__.co_names for forward in forwards):
            return False
    return True


def model_rows(model: Any, transforms: list[Any]) -> Iterator[Row]:
    modules = {
        name: module
        for name, module in model.named_modules()
        if getattr(module._parameters.get("weight"), "ndim", 0) == 2
    }
    linear = {name: module for name, module in modules.items() if isinstance(module, torch.nn.Linear)}
    in_blocks = {name for name in linear if re.search(r"\.\d+\.", name)}
    read = read_at_initialization(model, linear)
    if in_blocks and in_blocks <= read:
        yield ("initialized", EVERY)
        read = set()
    precise = [
        pattern
        for module in model.modules()
        for attribute in ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
        for pattern in getattr(module, attribute, None) or ()
    ]
    is_precise = re.compile(rf"(^|\.)({'|'.join(precise)})(\.|$)").search

    for name, stored, is_rearranged in stored_names(list(modules), transforms):
        module = modules[name]
        own = plain(stored.removeprefix(f"{model.base_model_prefix}."))
        if not own:
            continue
        if name not in linear:
            # Shapes give a Conv1D away, which has a message of its own.
            if not isinstance(module, torch.nn.Embedding | transformers.pytorch_utils.Conv1D):
                yield ("not-linear", own)
            continue
        if is_rearranged:
            yield ("rearranged", own)
        elif from_block(stored) != (loaded := loaded_end(stored, name)):
            yield ("renamed", from_block(stored), loaded)
        if name in read:
            yield ("initialized", own)
        if precise and is_precise(f"{name}.weight"):
            yield ("precise", own)
        if type(module) is not torch.nn.Linear and "GroupedLinear" not in type(module).__name__:
            yield ("subclassed", own)

    for module in model.modules():
        if module._buffers.keys() & recast_attributes(type(module).__module__):
            yield ("recast",)
        patch = MODULES_TO_PATCH_FOR_QUANTIZATION.get(type(module).__name__)
        if patch and "compressed-tensors" in patch["quantization_methods"]:
            yield ("sequential",)
    if not takes_cache_scales(model):
        yield ("wide-cache",)


def facts() -> Iterator[tuple[Row, str]]:
    """Each row, with a model type for which it holds."""
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    classes, unbuilt = classes_of_types(), []
    for kind in sorted(transformers.CONFIG_MAPPING):
        transforms = conversion_mapping.get_checkpoint_conversion_mapping(kind) or []
        rows = set(transform_rows(transforms))
        if (model := build(kind, classes[kind])) is not None:
            transforms = conversion_mapping.get_model_conversion_mapping(model, add_legacy=False)
            rows |= {*transform_rows(transforms), *model_rows(model, transforms)}
        elif classes[kind]:
            unbuilt.append(kind)
        yield from ((row, kind) for row in rows)
    print("Only the conversions are known of:", *unbuilt, file=sys.stderr)

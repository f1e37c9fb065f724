"""Safetensors files, as the command `narrowcast quantize` writes them."""

import importlib
import math
import os
from collections.abc import Mapping
from typing import Any, Literal

from . import _native
from ._arrays import rules_of
from ._detect import framework_of
from ._form import Form, form_of
from ._framework import Array, Framework
from ._parts import assemble
from ._quantized import Quantized
from ._recipe import as_recipe
from ._stored import Contents

# What safetensors calls each type.
_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_FRAMEWORKS = ("numpy", "torch", "jax")


def save_file(
    tensors: Mapping[str, Any], path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a file that `load_file` and the command `narrowcast dequantize` read.

    Each tensor is a `Quantized` or a plain array, on any device. An older file is replaced only once the new one is
    whole. Files have no `group_ends`, no other `axis` than the last, and none of ggml's blocks.
    """
    quantized, plain, arrays = [], [], {}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Quantized):
            plain.append((name, _stored_type(name, tensor), tensor.shape))
            arrays[name] = tensor
            continue
        if tensor.group_ends is not None:
            raise ValueError(f"`{name}` has `group_ends`, which files lack: save each of its `groups()`")
        if tensor.axis not in (-1, len(tensor.shape) - 1):
            raise ValueError(
                f'`{name}` has an `axis`, which files lack: quantize with `outputs="transposed"`'
            )
        contents = Contents(tensor)
        quantized.append((name, contents.recipe._native, contents.wide, tensor.shape, contents.form))
        matrix = contents.form.split(tensor.shape)[1]
        for rule, array in contents.arrays.items():
            # A file lacks the zeros that a stack has for matrices without rows.
            is_stored = 0 not in rule.shape(matrix, Form())
            arrays[f"{name}.{rule.name}"] = array if is_stored else None

    def bytes_of(name: str) -> bytes:
        if name not in arrays:
            raise ValueError(f"the recipe's output `{name}` is missing")
        return b"" if arrays[name] is None else framework_of(arrays[name], name).to_bytes(arrays[name])

    _native.write_file(path, quantized, plain, dict(metadata or {}), bytes_of)


def load_file(
    path: str | os.PathLike[str], framework: Literal["numpy", "torch", "jax"] = "numpy"
) -> dict[str, Any]:
    """Reads a safetensors file onto the CPU. What narrowcast has quantized comes as a `Quantized`."""
    if framework not in _FRAMEWORKS:
        raise ValueError(f"`framework` is one of {_FRAMEWORKS}, not {framework!r}")
    own: Framework = importlib.import_module(f"._{framework}_arrays", __package__).FRAMEWORK
    described, contents = _native.read_file(path)
    stored = {name: (dtype, shape, data) for (name, dtype, shape), data in contents}
    tensors: dict[str, Any] = {entry["name"]: _quantized(own, entry, stored) for entry in described}
    for name, (dtype, shape, data) in stored.items():
        if dtype not in _TYPES or name in tensors:
            raise ValueError(
                f"{os.fspath(path)} has a tensor {name!r} of {dtype}, which narrowcast cannot load"
            )
        tensors[name] = own.from_bytes(data, own.type_named(_TYPES[dtype]), shape)
    return dict(sorted(tensors.items()))


def _stored_type(name: str, array: Array) -> str:
    framework = framework_of(array, name)
    for stored, type_name in _TYPES.items():
        if str(framework.native(array.dtype)).removeprefix("torch.") == type_name:
            return stored
    raise TypeError(f"`{name}` holds {array.dtype}, which a safetensors file cannot")


def _quantized(
    framework: Framework, entry: dict[str, Any], stored: dict[str, tuple[str, list[int], bytearray]]
) -> Quantized[Any]:
    """Takes a tensor's arrays out of `stored`."""
    recipe, shape = as_recipe(entry["recipe"]), entry["shape"]
    form = form_of(entry["packed"], entry["scale_layout"], entry["directions"], entry["stack"], None, -1)
    arrays: dict[str, dict[str, Array]] = {"part": {}, "field": {}, "output": {}}
    for rule in rules_of(recipe._native, entry["dtype"], form):
        name, dtype, own_shape = (
            f"{entry['name']}.{rule.name}",
            framework.dtype_of(rule),
            rule.shape(shape, form),
        )
        if rule.role == "input" or name not in stored:
            continue
        # The parts have been checked. Nothing reads an output, so the file may have anything there.
        if rule.role == "output" and len(stored[name][2]) != math.prod(own_shape) * dtype.itemsize:
            continue
        data = stored.pop(name)[2] or bytearray(math.prod(own_shape) * dtype.itemsize)
        if rule.padding is not None and entry["is_version_1"]:
            own_shape = (len(data) // dtype.itemsize,)
        arrays[rule.role][rule.name] = framework.from_bytes(data, dtype, own_shape)
    dtype = framework.types[entry["dtype"]]
    quantized: Quantized[Any] = assemble(
        Quantized, recipe, shape, dtype, form, arrays["part"] | arrays["field"], arrays["output"]
    )
    if entry["is_version_1"] and form.scale_layout != "row-major":
        from . import _scale_layouts

        _scale_layouts.upgrade(quantized)
    return quantized

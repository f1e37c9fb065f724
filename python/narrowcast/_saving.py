"""What `pickle` and `torch.load` need to give a `Quantized` back. Nothing here imports PyTorch."""

import sys
from collections.abc import Sequence
from typing import Any

# PyTorch pickles tensors of its newer types, such as FP8, in a form that it cannot read.
_OLDER_TYPES = ("float32", "bfloat16", "float16", "int8", "uint8")
_TYPES_KEY = "_torch_types"
_FIELD_PREFIX = "fields."


def with_flat_fields(state: dict[str, Any]) -> dict[str, Any]:
    """Gives each field an entry of its own, so that it is saved as a part is."""
    flat = dict(state)
    fields = flat.pop("fields")
    return flat | {_FIELD_PREFIX + name: array for name, array in fields.items()}


def with_nested_fields(state: dict[str, Any]) -> dict[str, Any]:
    nested = dict(state)
    keys = [key for key in state if key.startswith(_FIELD_PREFIX)]
    nested["fields"] = {key.removeprefix(_FIELD_PREFIX): nested.pop(key) for key in keys}
    return nested


def with_plain_types(state: dict[str, Any]) -> dict[str, Any]:
    """Views PyTorch's tensors of the newer types as integers, and notes the types that they had."""
    torch = sys.modules.get("torch")
    if torch is None:
        return state
    tensors = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
    types = {name: str(tensor.dtype).removeprefix("torch.") for name, tensor in tensors.items()}
    types = {name: dtype for name, dtype in types.items() if dtype not in _OLDER_TYPES}
    views = {name: state[name].view(getattr(torch, f"int{8 * state[name].itemsize}")) for name in types}
    return state | views | {_TYPES_KEY: types}


def with_own_types(state: dict[str, Any]) -> dict[str, Any]:
    own = dict(state)
    for name, dtype in own.pop(_TYPES_KEY, {}).items():
        own[name] = own[name].view(getattr(sys.modules["torch"], dtype))
    return own


def allow_in_torch_load(*classes: type) -> None:
    """`torch.load` builds only classes that it has been told of, whichever package is imported first."""
    waiting = _SafeClasses(classes)
    waiting.register()
    if waiting.classes:
        sys.meta_path.insert(0, waiting)


class _SafeClasses:
    """A finder of no modules. Python asks it about each import, so it learns when PyTorch has arrived."""

    def __init__(self, classes: Sequence[type]) -> None:
        self.classes = list(classes)

    def register(self) -> None:
        add = getattr(sys.modules.get("torch.serialization"), "add_safe_globals", None)
        if add is not None:
            classes, self.classes = self.classes, []
            add(classes)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self.classes and name.startswith("torch."):
            self.register()

"""`convert`, which makes a model's linear layers train in low precision."""

import difflib
import warnings
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from torch import nn
from torch.nn.parameter import is_lazy

from .._convert import ConversionWarning
from .._native import RecipeError
from .._recipe import RecipeLike, as_recipe
from ._linear import QuantizedLinear, Quantizers
from ._quantizers import quantizer_for

ModuleT = TypeVar("ModuleT", bound=nn.Module)

# The recipes for weights, inputs and gradients.
_SETS = {
    "mxfp8": ("torchao/mxfp8-e4m3-rceil",) * 3,
    "fp8-blockwise": ("torchao/float8-128x128", "torchao/float8-1x128", "torchao/float8-1x128"),
    "fp8-rowwise": ("torchao/float8-rowwise-pow2",) * 3,
    "nvfp4": tuple(f"transformer-engine/nvfp4-{role}" for role in ("16x16", "inputs", "gradients")),
}
_PRESETS_TOO = ("mxfp8", "nvfp4")


def convert(
    model: ModuleT,
    recipe: RecipeLike | None = None,
    *,
    weights: RecipeLike | None = None,
    inputs: RecipeLike | None = None,
    gradients: RecipeLike | None = None,
    filter: Callable[[nn.Linear, str], bool] | None = None,
    forward_only: bool = False,
) -> ModuleT:
    """Turns each `Linear` of a model into a `QuantizedLinear`, in place, and returns the model.

    The parameters, hooks and `state_dict` stay as they are. Call it before `fully_shard` and `torch.compile`.

    Args:
        recipe: "mxfp8", "fp8-blockwise", "fp8-rowwise" or "nvfp4" for the usual set of three recipes. Any other
            recipe serves all three tensors.
        weights: The recipe for the weights, in place of that one.
        inputs: The same for the layers' inputs.
        gradients: The same for the gradients of their outputs.
        filter: Takes a layer and its name, and says whether to convert it.
        forward_only: Whether to fake-quantize only the forward pass, with straight-through gradients. "mxfp8" and
            "nvfp4" are then the presets of those names, and a tensor without a recipe stays as it is.
    """
    quantizers = _quantizers(recipe, (weights, inputs, gradients), forward_only)
    linear = {name: own for name, own in model.named_modules() if isinstance(own, nn.Linear)}
    chosen = {name: own for name, own in linear.items() if filter is None or filter(own, name)}
    # A subclass has behaviour of its own, or a parent that reads its weight without calling it.
    left = [name for name, own in chosen.items() if type(own) not in (nn.Linear, QuantizedLinear)]
    kinds = ", ".join(sorted({type(chosen[name]).__name__ for name in left}))
    if len(left) == len(chosen):
        cause = (
            f"only subclasses of it: {kinds}" if left else "none that `filter` takes" if linear else "none"
        )
        raise ValueError(f"there is no `Linear` to convert: the model has {cause}")
    for name, layer in chosen.items():
        if type(layer) is nn.Linear and "forward" in vars(layer):
            raise ValueError(
                f"the `forward` of `{name}` has been replaced, so it would stay unquantized: convert the model "
                "before it is wrapped, as by accelerate's `device_map`"
            )
    if left:
        message = (
            f"{len(left)} layers, such as `{left[0]}`, stay unquantized: they are of a subclass ({kinds})"
        )
        warnings.warn(message, ConversionWarning, stacklevel=2)
    if others := _kinds_with_most_weights(model):
        message = f"most weights stay unquantized, since they are in no `Linear`: {', '.join(others)}"
        warnings.warn(message, ConversionWarning, stacklevel=2)
    for name in chosen.keys() - left:
        chosen[name].__class__ = QuantizedLinear
        chosen[name]._quantizers = quantizers  # type: ignore[assignment]
    _leave_fused_paths(model)
    return model


def _kinds_with_most_weights(model: nn.Module) -> list[str]:
    """The other kinds of layers, such as stacks of experts, if their matrices outweigh the linear ones."""
    sizes = Counter[str]()
    for module in model.modules():
        if not isinstance(module, nn.Embedding):
            kind = "Linear" if isinstance(module, nn.Linear) else type(module).__name__
            matrices = (own for own in module.parameters(recurse=False) if not is_lazy(own) and own.ndim > 1)
            sizes[kind] += sum(own.numel() for own in matrices)
    linear = sizes.pop("Linear")
    return sorted(+sizes) if sizes.total() > linear else []


def _quantizers(
    recipe: RecipeLike | None, own: tuple[RecipeLike | None, ...], forward_only: bool
) -> Quantizers:
    name = recipe.strip().lower() if isinstance(recipe, str) else None
    is_set = name in _SETS and not (forward_only and name in _PRESETS_TOO)
    usual = _SETS[name] if name and is_set else (recipe,) * 3
    recipes = [default if given is None else given for given, default in zip(own, usual)]
    if forward_only:
        if own[2] is not None:
            raise ValueError("`gradients` does not go with `forward_only`")
        recipes[2] = None
    if recipes.count(None) > (2 if forward_only else 0):
        raise ValueError(
            f"give `recipe`, such as one of {list(_SETS)}, or else `weights`, `inputs` and `gradients`"
        )
    try:
        return Quantizers(*(None if own is None else quantizer_for(as_recipe(own)) for own in recipes))
    except RecipeError:
        if close := difflib.get_close_matches(name or "", _SETS.keys() - {name}, 1, 0.85):
            raise RecipeError(f"unknown recipe `{recipe}`: did you mean `{close[0]}`?") from None
        raise


def _leave_fused_paths(model: nn.Module) -> None:
    """Without gradients, PyTorch's encoder would run a fused kernel on the weights, and call no layer."""
    for module in model.modules():
        if not isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer):
            continue
        if any(isinstance(own, QuantizedLinear) for own in module.modules()):
            flag = (
                "use_nested_tensor"
                if isinstance(module, nn.TransformerEncoder)
                else "activation_relu_or_gelu"
            )
            setattr(module, flag, False)

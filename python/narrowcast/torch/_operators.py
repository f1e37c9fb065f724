"""The operators. Exported programs store their schemas, so an argument can only be added last, with a default."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _eager, _gradient
from .._arrays import ArrayRule, Packed, describe
from .._parts import PARTS, QuantizedParts, as_keywords
from .._recipe import as_recipe
from .._torch_arrays import FRAMEWORK

WORD = 1 << 64


def rules(
    role: str, recipe: str, dtype: torch.dtype, packed: Packed = True, scale_layout: str = "row-major"
) -> tuple[ArrayRule, ...]:
    """The recipe's parts, inputs or outputs, in the order of the operators' lists. Fields are the last parts."""
    arrays = describe(as_recipe(recipe), FRAMEWORK.wide(dtype), packed, scale_layout)
    own = [rule for rule in arrays if rule.role == role]
    if role == "part":
        own.sort(key=lambda rule: PARTS.index(rule.name))
        own += [rule for rule in arrays if rule.role == "field"]
    return tuple(own)


def _packing(packed: bool, ggml_blocks: bool) -> Packed:
    return "ggml" if ggml_blocks else packed


def _by_name(
    role: str, recipe: str, dtype: torch.dtype, tensors: Sequence[Tensor], packed: Packed = True
) -> dict[str, Any]:
    names = [rule.name for rule in rules(role, recipe, dtype, packed)]
    if len(names) != len(tensors):
        raise ValueError(f"the recipe's {role}s are {names}, but the list holds {len(tensors)}")
    return dict(zip(names, tensors))


def _randomness(
    seed: int | None, seed_tensor: Tensor | None, origin: Sequence[int] | None
) -> tuple[Any, Sequence[int]]:
    """An operator's integers are signed, so the upper half of the seeds arrives as negative numbers."""
    number = None if seed is None else seed % WORD
    return number if seed_tensor is None else seed_tensor, origin or (0, 0)


def _check_traced(
    x: Tensor, recipe: str, inputs: Sequence[Tensor], seed: int | None, seed_tensor: Tensor | None
) -> None:
    _check_devices(x, _by_name("input", recipe, x.dtype, inputs))
    if seed_tensor is not None and seed_tensor.is_meta:
        _check_devices(x, {"seed": seed_tensor})
    # A compiler may merge or repeat calls whose arguments are the same.
    if seed is None and seed_tensor is None and as_recipe(recipe)._is_stochastic:
        raise ValueError("an operator that is traced needs `seed` or `seed_tensor` to round stochastically")


def _check_devices(first: Tensor, others: Mapping[str, Tensor]) -> None:
    """A single meta tensor keeps the kernel from running, so the results would be uninitialized."""
    for name, tensor in others.items():
        if tensor.device != first.device:
            raise ValueError(f"`{name}` must be on {first.device} too, not on {tensor.device}")


@torch.library.custom_op("narrowcast::quantize", mutates_args=())
def quantize(
    x: Tensor,
    recipe: str,
    inputs: Sequence[Tensor],
    seed: int | None = None,
    seed_tensor: Tensor | None = None,
    origin: Sequence[int] | None = None,
    backend: str = "auto",
    threads: int | None = None,
    packed: bool = True,
    scale_layout: str = "row-major",
    ggml_blocks: bool = False,
) -> list[Tensor]:
    given, random = _by_name("input", recipe, x.dtype, inputs), _randomness(seed, seed_tensor, origin)
    result: QuantizedParts[Tensor] = _eager.quantize(
        QuantizedParts,
        x,
        recipe,
        backend,
        threads,
        None,
        given,
        *random,
        _packing(packed, ggml_blocks),
        scale_layout,
    )
    parts = [part for name in PARTS if (part := getattr(result, name)) is not None]
    return [*parts, *result.fields.values(), *result.outputs.values()]


@quantize.register_fake
def _(
    x: Tensor,
    recipe: str,
    inputs: Sequence[Tensor],
    seed: int | None = None,
    seed_tensor: Tensor | None = None,
    origin: Sequence[int] | None = None,
    backend: str = "auto",
    threads: int | None = None,
    packed: bool = True,
    scale_layout: str = "row-major",
    ggml_blocks: bool = False,
) -> list[Tensor]:
    _check_traced(x, recipe, inputs, seed, seed_tensor)
    return [
        x.new_empty(rule.shape(x.shape), dtype=FRAMEWORK.dtype_of(rule))
        for role in ("part", "output")
        for rule in rules(role, recipe, x.dtype, _packing(packed, ggml_blocks), scale_layout)
    ]


@torch.library.custom_op("narrowcast::dequantize", mutates_args=())
def dequantize(
    parts: Sequence[Tensor],
    recipe: str,
    shape: Sequence[int],
    input_dtype: torch.dtype,
    dtype: torch.dtype,
    backend: str = "auto",
    threads: int | None = None,
    packed: bool = True,
    scale_layout: str = "row-major",
    rotated: bool = False,
    ggml_blocks: bool = False,
) -> Tensor:
    packing = _packing(packed, ggml_blocks)
    named = _by_name("part", recipe, input_dtype, parts, packing)
    quantized: QuantizedParts[Tensor] = QuantizedParts(
        recipe, shape, input_dtype, packed=packing, scale_layout=scale_layout, **as_keywords(named)
    )
    values: Tensor = _eager.dequantize(quantized, dtype, backend, threads, None, rotated)
    return values


@dequantize.register_fake
def _(
    parts: Sequence[Tensor],
    recipe: str,
    shape: Sequence[int],
    input_dtype: torch.dtype,
    dtype: torch.dtype,
    backend: str = "auto",
    threads: int | None = None,
    packed: bool = True,
    scale_layout: str = "row-major",
    rotated: bool = False,
    ggml_blocks: bool = False,
) -> Tensor:
    FRAMEWORK.wide(dtype)
    named: dict[str, Tensor] = _by_name("part", recipe, input_dtype, parts, _packing(packed, ggml_blocks))
    _check_devices(named["codes"], named)
    return named["codes"].new_empty(shape, dtype=dtype)


@torch.library.custom_op("narrowcast::fake_quantize", mutates_args=())
def fake_quantize(
    x: Tensor,
    recipe: str,
    inputs: Sequence[Tensor],
    seed: int | None = None,
    seed_tensor: Tensor | None = None,
    origin: Sequence[int] | None = None,
    backend: str = "auto",
    threads: int | None = None,
    rotated: bool = False,
) -> Tensor:
    given, random = _by_name("input", recipe, x.dtype, inputs), _randomness(seed, seed_tensor, origin)
    values: Tensor = _eager.fake_quantize(x, recipe, backend, threads, None, given, *random, rotated)
    return values


@fake_quantize.register_fake
def _(
    x: Tensor,
    recipe: str,
    inputs: Sequence[Tensor],
    seed: int | None = None,
    seed_tensor: Tensor | None = None,
    *options: object,
) -> Tensor:
    _check_traced(x, recipe, inputs, seed, seed_tensor)
    return x.new_empty(x.shape)


@fake_quantize.register_vmap
def _(info: Any, dimensions: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
    def select(argument: Any, dimension: Any, number: int) -> Any:
        if isinstance(dimension, list):
            return [select(*pair, number) for pair in zip(argument, dimension)]
        return argument if dimension is None else argument.select(dimension, number)

    # Tiles and reductions end with each tensor, so the batch is not just more rows.
    calls = (select(arguments, list(dimensions), number) for number in range(info.batch_size))
    return torch.stack([fake_quantize(*call) for call in calls]), 0


def _check_straight_through(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _expect_estimate(*_recipe_and_rotated(inputs))


def _recipe_and_rotated(arguments: tuple[Any, ...]) -> tuple[str, bool]:
    return arguments[1], arguments[8]


def _expect_estimate(text: str, rotated: bool) -> None:
    _gradient.expect_estimate(as_recipe(text)._native, rotated, "PyTorch", "detach the tensors")


def _straight_through(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    # Autograd wants a list for each list of tensors.
    rest = ([None] * len(needs) if isinstance(needs, list) else None for needs in ctx.needs_input_grad[1:])
    return gradient, *rest


class Transformable(torch.autograd.Function):
    """`fake_quantize` for `torch.func` and forward mode, which do not take the gradient that an operator registers."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return fake_quantize(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.recipe, ctx.rotated = _recipe_and_rotated(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        _expect_estimate(ctx.recipe, ctx.rotated)
        return gradients[0], *(None for _ in ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        _expect_estimate(ctx.recipe, ctx.rotated)
        return tangents[0]


def _mark_constant(ctx: Any, inputs: tuple[Any, ...], output: Tensor | list[Tensor]) -> None:
    ctx.mark_non_differentiable(*(output if isinstance(output, list) else [output]))


def _never_called(ctx: Any, gradient: object) -> None:
    raise AssertionError("a result without a gradient got one")


fake_quantize.register_autograd(_straight_through, setup_context=_check_straight_through)
quantize.register_autograd(_never_called, setup_context=_mark_constant)
dequantize.register_autograd(_never_called, setup_context=_mark_constant)

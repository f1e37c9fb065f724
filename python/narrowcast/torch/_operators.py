"""The operators. Exported programs store their schemas, so an argument can only be added last, with a default."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _eager, _gradient
from .._arrays import ArrayRule, rules_of
from .._form import Form, form_of
from .._parts import PARTS, QuantizedParts, assemble
from .._recipe import as_recipe
from .._torch_arrays import FRAMEWORK

WORD = 1 << 64


def rules(role: str, recipe: str, dtype: torch.dtype, form: Form) -> tuple[ArrayRule, ...]:
    """The recipe's parts, inputs or outputs, in the order of the operators' lists. Fields are the last parts."""
    arrays = rules_of(as_recipe(recipe)._native, FRAMEWORK.wide(dtype), form)
    own = [rule for rule in arrays if rule.role == role]
    if role == "part":
        own.sort(key=lambda rule: PARTS.index(rule.name))
        own += [rule for rule in arrays if rule.role == "field"]
    return tuple(own)


def _by_name(
    role: str, recipe: str, dtype: torch.dtype, form: Form, tensors: Sequence[Tensor]
) -> dict[str, Any]:
    names = [rule.name for rule in rules(role, recipe, dtype, form)]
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
    x: Tensor,
    recipe: str,
    form: Form,
    inputs: Sequence[Tensor],
    seed: int | None,
    seed_tensor: Tensor | None,
    group_ends: Tensor | None,
) -> None:
    _check_devices(x, _by_name("input", recipe, x.dtype, form, inputs))
    _check_moved(x, {"seed": seed_tensor, "group_ends": group_ends})
    # A compiler may merge or repeat calls whose arguments are the same.
    if seed is None and seed_tensor is None and as_recipe(recipe)._is_stochastic:
        raise ValueError("an operator that is traced needs `seed` or `seed_tensor` to round stochastically")


def _check_devices(first: Tensor, others: Mapping[str, Tensor]) -> None:
    """A single meta tensor keeps the kernel from running, so the results would be uninitialized."""
    for name, tensor in others.items():
        if tensor.device != first.device:
            raise ValueError(f"`{name}` must be on {first.device} too, not on {tensor.device}")


def _check_moved(first: Tensor, others: Mapping[str, Tensor | None]) -> None:
    """A call moves these to its device, if they have values."""
    _check_devices(first, {name: own for name, own in others.items() if own is not None and own.is_meta})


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
    outputs: str = "rows",
    stack: bool = False,
    group_ends: Tensor | None = None,
    axis: int = -1,
) -> list[Tensor]:
    form = form_of("ggml" if ggml_blocks else packed, scale_layout, outputs, stack, group_ends, axis)
    given, random = _by_name("input", recipe, x.dtype, form, inputs), _randomness(seed, seed_tensor, origin)
    result: QuantizedParts[Tensor] = _eager.quantize(
        QuantizedParts, x, recipe, backend, threads, None, given, *random, form, group_ends
    )
    return [*result._stored().values(), *result.outputs.values()]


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
    outputs: str = "rows",
    stack: bool = False,
    group_ends: Tensor | None = None,
    axis: int = -1,
) -> list[Tensor]:
    form = form_of("ggml" if ggml_blocks else packed, scale_layout, outputs, stack, group_ends, axis)
    _check_traced(x, recipe, form, inputs, seed, seed_tensor, group_ends)
    groups = 1 if group_ends is None else group_ends.shape[0]
    return [
        x.new_empty(rule.shape(x.shape, form, groups), dtype=FRAMEWORK.dtype_of(rule))
        for role in ("part", "output")
        for rule in rules(role, recipe, x.dtype, form)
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
    outputs: str = "rows",
    stack: bool = False,
    group_ends: Tensor | None = None,
    axis: int = -1,
) -> Tensor:
    form = form_of("ggml" if ggml_blocks else packed, scale_layout, outputs, stack, group_ends, axis)
    named = _by_name("part", recipe, input_dtype, form, parts)
    quantized: QuantizedParts[Tensor] = assemble(
        QuantizedParts, recipe, shape, input_dtype, form, named, None, group_ends
    )
    values: Tensor = _eager.dequantize(quantized, dtype, backend, threads, None, rotated, False)
    return _own(values)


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
    outputs: str = "rows",
    stack: bool = False,
    group_ends: Tensor | None = None,
    axis: int = -1,
) -> Tensor:
    FRAMEWORK.wide(dtype)
    form = form_of("ggml" if ggml_blocks else packed, scale_layout, outputs, stack, group_ends, axis)
    _check_devices(parts[0], _by_name("part", recipe, input_dtype, form, parts))
    _check_moved(parts[0], {"group_ends": group_ends})
    return _empty_values(parts[0], shape, dtype, form.only(form.direction(False)))


def _empty_values(like: Tensor, shape: Sequence[int], dtype: torch.dtype, form: Form) -> Tensor:
    values: Tensor = form.restored(like.new_empty(form.written_shape(shape), dtype=dtype), shape)
    return _own(values)


def _own(values: Tensor) -> Tensor:
    """Autograd lets nobody change a view that an operator has made."""
    return values.detach()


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
    outputs: str = "rows",
    stack: bool = False,
    group_ends: Tensor | None = None,
    axis: int = -1,
) -> Tensor:
    form = form_of(True, "row-major", outputs, stack, group_ends, axis)
    given, random = _by_name("input", recipe, x.dtype, form, inputs), _randomness(seed, seed_tensor, origin)
    values: Tensor = _eager.fake_quantize(
        x, recipe, backend, threads, None, given, *random, rotated, form, group_ends
    )
    return _own(values)


@fake_quantize.register_fake
def _(
    x: Tensor,
    recipe: str,
    inputs: Sequence[Tensor],
    seed: int | None = None,
    seed_tensor: Tensor | None = None,
    origin: Sequence[int] | None = None,
    backend: str = "auto",
    threads: int | None = None,
    rotated: bool = False,
    outputs: str = "rows",
    stack: bool = False,
    group_ends: Tensor | None = None,
    axis: int = -1,
) -> Tensor:
    form = form_of(True, "row-major", outputs, stack, group_ends, axis)
    _check_traced(x, recipe, form, inputs, seed, seed_tensor, group_ends)
    return _empty_values(x, x.shape, x.dtype, form)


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
    """The recipe, and whether the values stay rotated."""
    return arguments[1], arguments[8] and as_recipe(arguments[1])._rotates(arguments[9])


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

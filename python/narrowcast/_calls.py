"""`quantize` and `fake_quantize`."""

from collections.abc import Mapping, Sequence
from typing import Literal

from . import _eager
from ._dispatch import needs_operator
from ._form import Directions, Packed, form_of
from ._parts import ArrayT
from ._quantized import Quantized
from ._recipe import RecipeLike


def quantize(
    x: ArrayT,
    recipe: RecipeLike,
    *,
    backend: str = "auto",
    threads: int | None = None,
    out: Quantized[ArrayT] | None = None,
    inputs: Mapping[str, object] | None = None,
    seed: int | None = None,
    origin: tuple[int, int] = (0, 0),
    packed: Packed | None = None,
    scale_layout: str = "row-major",
    outputs: Directions = "rows",
    stack: bool = False,
    group_ends: ArrayT | Sequence[int] | None = None,
    axis: int = -1,
) -> Quantized[ArrayT]:
    """Quantizes `x`, which is seen as rows by its last dimension.

    Args:
        x: A NumPy, PyTorch or JAX array, or a `DTensor`, of float32, bfloat16 or float16. The results are of its framework and
            on its device.
        recipe: A preset's name, recipe text, the path of a recipe file, or a `Recipe`.
        backend: What runs the kernel. All give the same bytes.
        threads: The most threads to use; all by default.
        out: An earlier result for the same recipe, shape, type and layout. It is overwritten and returned.
        inputs: An array or a number for each `input` of the recipe.
        seed: The seed of stochastic rounding. By default each call draws a new one: for a PyTorch tensor, from
            PyTorch's generator for the CPU. A call that JAX traces needs one.
        origin: The row and column of `x` in a larger tensor, whose random bits it then draws.
        packed: Whether codes of fewer than 8 bits share bytes. By default they do, unless the framework has a
            type for them that takes a byte each. With "ggml", `codes` holds all parts in the blocks of a GGUF file.
        scale_layout: "row-major", or a matrix kernel's order: "128x4", "deepgemm" or "amd".
        outputs: The directions to quantize in, all from one kernel. "columns" turns the tile, and "transposed"
            also transposes the codes. Their parts are `column_codes`, `column_scales` and so on.
        stack: Whether each matrix in the last two dimensions is quantized as a tensor of its own.
        group_ends: For groups of rows that are each quantized as a tensor of their own, the row after each one's
            last. A list, or integers on any device. Those on a GPU are not read by the host, nor checked.
        axis: The dimension that tiles lie along. The parts are those of `x` with it moved to the end.
    """
    form = form_of(packed, scale_layout, outputs, stack, group_ends, axis)
    if stack and getattr(x, "ndim", 0) <= 2:
        # One matrix is no stack, in a file either.
        form = form.ungrouped()
    if needs_operator(x, (*inputs.values(), group_ends) if inputs else (group_ends,)):
        from .torch import _quantize

        return _quantize(Quantized, x, recipe, backend, threads, out, inputs, seed, origin, form, group_ends)
    return _eager.quantize(
        Quantized, x, recipe, backend, threads, out, inputs, seed, origin, form, group_ends
    )


def fake_quantize(
    x: ArrayT,
    recipe: RecipeLike,
    *,
    backend: str = "auto",
    threads: int | None = None,
    out: ArrayT | None = None,
    inputs: Mapping[str, object] | None = None,
    seed: int | None = None,
    origin: tuple[int, int] = (0, 0),
    rotated: bool = False,
    outputs: Literal["rows", "columns"] = "rows",
    stack: bool = False,
    group_ends: ArrayT | Sequence[int] | None = None,
    axis: int = -1,
) -> ArrayT:
    """The values that quantizing `x` and dequantizing it again would give, from one fused kernel.

    The result has the framework, device, type and shape of `x`, as `out` must. In PyTorch and JAX its gradient
    is straight-through. A recipe's rotation is undone, unless `rotated` asks for the values that a matrix product
    of two rotated tensors takes. The other arguments are those of `quantize`.
    """
    result: ArrayT
    form = form_of(True, "row-major", outputs, stack, group_ends, axis)
    if needs_operator(x, (*inputs.values(), group_ends) if inputs else (group_ends,), differentiable=True):
        from .torch import _fake_quantize

        result = _fake_quantize(
            x, recipe, backend, threads, out, inputs, seed, origin, rotated, form, group_ends
        )
    else:
        result = _eager.fake_quantize(
            x, recipe, backend, threads, out, inputs, seed, origin, rotated, form, group_ends
        )
    return result

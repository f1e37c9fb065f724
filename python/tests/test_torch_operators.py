"""The operators without a compiler: their contracts, their gradients, and tensors without memory."""

import narrowcast
import narrowcast.torch
import pytest
import torch
from arrays import LAYERED
from torch_checks import DITHER, FUSED, GIVEN, ROTATED, arrays, assert_same, facts, normal

ops = torch.ops.narrowcast

CASES = {
    "fp8": (normal(5, 70, dtype=torch.bfloat16), "mxfp8", {}, {}),
    "fp4, swizzled": (normal(2, 3, 48), "nvfp4", {}, {"scale_layout": "128x4"}),
    "transposed, unpacked": (normal(64, 6).T, "torchao/int4-asymmetric", {}, {"packed": False}),
    "given scale": (normal(9), GIVEN, {"step": torch.tensor(0.02)}, {}),
    "fields": (normal(3, 44), LAYERED, {}, {}),
    "empty": (normal(0, 32, dtype=torch.bfloat16), "mxfp8", {}, {}),
}
ARRANGEMENTS = {
    "groups": {"outputs": "rows+transposed", "group_ends": torch.tensor([3, 3, 40, 70], dtype=torch.int32)},
    "transposed groups": {"outputs": "transposed", "group_ends": torch.tensor([40, 70], dtype=torch.int32)},
    "stack": {"outputs": "columns", "stack": True},
    "axis": {"axis": 1},
}


@pytest.mark.parametrize("case", CASES)
def test_opcheck(case):
    x, recipe, inputs, storage = CASES[case]
    arguments = (x.detach().requires_grad_(), recipe, list(inputs.values()))
    torch.library.opcheck(ops.quantize.default, arguments, storage)
    torch.library.opcheck(ops.fake_quantize.default, arguments)
    q = narrowcast.quantize(x, recipe, inputs=inputs, **storage)
    parts = [array for name, array in arrays(q).items() if name not in q.outputs]
    rest = (recipe, x.shape, x.dtype, torch.float32)
    as_bytes = [part.view(torch.uint8) if part.itemsize == 1 else part for part in parts]
    torch.library.opcheck(ops.dequantize.default, (as_bytes, *rest), storage)
    # The test of the schema does arithmetic on the arguments, which PyTorch lacks for FP8 and FP4.
    others = ("test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic")
    torch.library.opcheck(ops.dequantize.default, (parts, *rest), storage, test_utils=others)


@pytest.mark.parametrize("options", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_opcheck_of_directions_and_groups(options):
    x = normal(2, 35, 48)
    torch.library.opcheck(ops.quantize.default, (x, "nvfp4", []), options)
    parts, expected = ops.quantize(x, "nvfp4", [], **options), narrowcast.quantize(x, "nvfp4", **options)
    for found, own in zip(parts, arrays(expected).values(), strict=True):
        assert_same(found, own)
    rest = ("nvfp4", x.shape, x.dtype, x.dtype)
    assert ops.dequantize(parts, *rest, **options).equal(expected.dequantize())
    torch.library.opcheck(ops.dequantize.default, (parts, *rest), options, test_utils="test_faketensor")
    if "transposed" not in options.get("outputs", ""):
        torch.library.opcheck(ops.fake_quantize.default, (x.requires_grad_(), "nvfp4", []), options)


@pytest.mark.parametrize("seeds", [{"seed": -5}, {"seed_tensor": torch.tensor(5)}], ids=str)
def test_opcheck_with_a_seed(seeds):
    torch.library.opcheck(
        ops.fake_quantize.default, (normal(4, 32), DITHER, []), {"origin": [3, 64], **seeds}
    )


@pytest.mark.parametrize("shape", [(), (7,), (0, 33), (3, 0), (2, 65, 33)], ids=str)
@pytest.mark.parametrize(
    "recipe",
    ["mxfp6", "nvfp4", "torchao/float8-per-row", "xla/split-bf16", pytest.param(LAYERED, id="fields")],
)
def test_meta_tensors_get_the_real_types_and_shapes(recipe, shape):
    real, meta = (narrowcast.quantize(torch.ones(shape, device=device), recipe) for device in ("cpu", "meta"))
    assert arrays(real).keys() == arrays(meta).keys()
    for found, expected in zip(
        [meta.dequantize(), *arrays(meta).values()], [real.dequantize(), *arrays(real).values()]
    ):
        assert found.is_meta and facts(found) == facts(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_gradient_is_straight_through_even_where_values_saturate(dtype):
    weight, upstream = torch.nn.Parameter(normal(40, 6, dtype=dtype)), normal(6, 40, dtype=dtype)
    step = torch.tensor(0.005, requires_grad=True)
    values = narrowcast.fake_quantize(weight.T, GIVEN, inputs={"step": step})
    assert weight.max() > 2 * values.max()
    assert_same(values, narrowcast.fake_quantize(weight.detach().T, GIVEN, inputs={"step": 0.005}))
    values.backward(upstream)
    assert torch.equal(weight.grad, upstream.T)
    assert step.grad is None


def test_the_gradient_passes_a_rotation_that_is_undone():
    x, upstream = normal(4, 64).requires_grad_(), normal(64, 4).T
    values = narrowcast.fake_quantize(x, ROTATED)
    assert_same(values, narrowcast.fake_quantize(x.detach(), ROTATED))
    values.backward(upstream)
    assert torch.equal(x.grad, upstream)
    assert torch.equal(
        torch.func.grad(lambda x: narrowcast.fake_quantize(x, ROTATED).sum())(x), torch.ones(4, 64)
    )


def test_values_along_another_axis_can_be_changed_in_place():
    x = normal(64, 4).requires_grad_()
    narrowcast.fake_quantize(x, "mxfp8", axis=0).mul_(2).sum().backward()
    assert (x.grad == 2).all()


def test_a_tangent_passes_through():
    x, tangent, forward = normal(2, 32), normal(32, 2).T, torch.autograd.forward_ad
    with forward.dual_level():
        dual = forward.unpack_dual(narrowcast.fake_quantize(forward.make_dual(x, tangent), "mxfp4"))
    for values, found in (
        dual,
        torch.func.jvp(lambda x: narrowcast.fake_quantize(x, "mxfp4"), (x,), (tangent,)),
    ):
        assert_same(values, narrowcast.fake_quantize(x, "mxfp4"))
        assert torch.equal(found, tangent)


def test_second_derivatives():
    x = normal(2, 32).requires_grad_()
    values = narrowcast.fake_quantize(x, "mxfp4")
    (first,) = torch.autograd.grad(values.square().sum(), x, create_graph=True)
    assert torch.equal(first, 2 * values)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], torch.full_like(x, 2))


def test_the_gradient_passes_a_recipe_with_importance():
    x, inputs = normal(2, 32).requires_grad_(), {"importance": normal(32).abs()}
    values = narrowcast.fake_quantize(x, "ggml/q4-1-imatrix", inputs=inputs, backend="reference")
    expected = narrowcast.quantize(x, "ggml/q4-1-imatrix", inputs=inputs, backend="reference")
    assert_same(values, expected.dequantize())
    values.sum().backward()
    assert torch.equal(x.grad, torch.ones(2, 32))


def test_the_operator_names_a_field_that_is_missing():
    q = narrowcast.quantize(torch.ones(3, 44, device="meta"), LAYERED)
    with pytest.raises(ValueError, match=r"parts are \['codes', 'top', 'step', 'low', 'negative'\]"):
        ops.dequantize([q.codes], LAYERED, q.shape, q.dtype, q.dtype)
    del q.fields["low"]
    with pytest.raises(ValueError, match="stores `low`, but `fields` has no array"):
        q.dequantize()


def test_parts_and_their_values_have_no_gradient():
    x = normal(2, 32).requires_grad_()
    parts = ops.quantize(x, "nvfp4", [])
    assert not any(part.requires_grad for part in parts)
    parts[-1].requires_grad_()
    assert not ops.dequantize(parts, "nvfp4", x.shape, x.dtype, x.dtype).requires_grad


@pytest.mark.parametrize(
    "recipe, options",
    [(FUSED, {"inputs": {"skip": 1, "weight": 2}}), (ROTATED, {"rotated": True})],
    ids=["x", "rotation"],
)
def test_a_gradient_through_work_before_the_cast_is_refused(recipe, options):
    x = normal(2, 32).requires_grad_()
    with pytest.raises(ValueError, match="straight-through gradient would be wrong"):
        narrowcast.fake_quantize(x, recipe, **options)
    with pytest.raises(ValueError, match="straight-through gradient would be wrong"):
        torch.func.grad(lambda x: narrowcast.fake_quantize(x, recipe, **options).sum())(x)
    with torch.no_grad():
        assert narrowcast.fake_quantize(x, recipe, **options).shape == x.shape


@pytest.mark.parametrize("seed", [5, 2**63, 2**64 - 1, torch.tensor(9)], ids=str)
def test_a_gradient_does_not_change_the_random_bits(seed):
    x, options = normal(4, 32), {"seed": seed, "origin": (3, 64)}
    expected = narrowcast.fake_quantize(x, DITHER, **options)
    assert_same(narrowcast.fake_quantize(x.requires_grad_(), DITHER, **options), expected)


def test_autocast_leaves_the_type_alone():
    weight = torch.nn.Parameter(normal(8, 32))
    with torch.autocast("cpu", torch.bfloat16):
        values = narrowcast.fake_quantize(weight, "mxfp4")
        torch.nn.functional.linear(torch.ones(3, 32), values).sum().backward()
    assert_same(values, narrowcast.fake_quantize(weight.detach(), "mxfp4"))
    assert torch.equal(weight.grad, torch.full((8, 32), 3.0))


def test_vmap_quantizes_each_tensor_alone_and_func_grad_passes_through():
    x = normal(4, 3, 32)
    values = torch.vmap(lambda one: narrowcast.fake_quantize(one, "nvfp4"), in_dims=1)(x)
    assert_same(values, torch.stack([narrowcast.fake_quantize(one, "nvfp4") for one in x.unbind(1)]))
    gradients = torch.vmap(
        torch.func.grad(lambda one: narrowcast.fake_quantize(one, "nvfp4").square().sum()), 1
    )(x)
    assert torch.equal(gradients, 2 * values)


@pytest.mark.parametrize(
    "recipe, options, error, message",
    [
        ("mxfp9", {}, narrowcast.RecipeError, "mxfp9"),
        (GIVEN, {}, ValueError, r"inputs are \['step'\]"),
        (GIVEN, {"inputs": {"step": "1"}}, TypeError, "`step` must be"),
        (GIVEN, {"inputs": {"step": torch.ones((), dtype=torch.float64)}}, TypeError, "`step` must hold"),
        ("mxfp8", {"seed": -1}, ValueError, "`seed` is from 0"),
        ("mxfp8", {"seed": 2**64}, ValueError, "`seed` is from 0"),
        ("mxfp8", {"out": torch.empty(2, 32)}, ValueError, "`out` does not go"),
    ],
)
def test_mistakes_are_named(recipe, options, error, message):
    with pytest.raises(error, match=message):
        narrowcast.fake_quantize(normal(2, 32).requires_grad_(), recipe, **options)

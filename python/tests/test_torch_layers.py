"""`convert`, and the layers that it makes, in one process."""

import copy
import pickle
import warnings

import narrowcast
import pytest
import torch
from narrowcast.torch import QuantizedLinear, convert
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_checks import assert_same, normal
from torchao.prototype.moe_training.mxfp8_linear import MXFP8Linear
from torchao.quantization.quantize_.common import KernelPreference

SETS = ("mxfp8", "fp8-blockwise", "fp8-rowwise", "nvfp4")


def network(dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 32, bias=False)).to(dtype)


def step(model, x, call=None):
    """The output, and the gradients of the input and of each parameter."""
    x = x.detach().requires_grad_()
    torch.manual_seed(1)
    output = (call or model)(x)
    upstream = normal(*output.shape, dtype=output.dtype)
    return [output, *torch.autograd.grad(output, [x, *model.parameters()], upstream)]


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def assert_same_steps(found, expected):
    for own in zip(found, expected, strict=True):
        assert_same(*own)


@pytest.mark.parametrize("bias", [False, True])
def test_mxfp8_is_torchaos_emulated_layer(bias):
    theirs = MXFP8Linear(128, 96, bias, dtype=torch.bfloat16, kernel_preference=KernelPreference.EMULATED)
    ours = convert(nn.Linear(128, 96, bias, dtype=torch.bfloat16), "mxfp8")
    ours.load_state_dict(theirs.state_dict())
    x = normal(2, 32, 128, dtype=torch.bfloat16)
    assert_same_steps(step(ours, x), step(theirs, x))


@pytest.mark.parametrize(
    "recipes",
    [
        ("mxfp4", "torchao/float8-rowwise", "ocp/mxfp8-e5m2"),
        ("torchao/float8-128x128", "ggml/q4-k", "torchao/float8-tensorwise"),
    ],
)
def test_each_product_takes_operands_that_are_quantized_along_its_sum(recipes):
    weights, inputs, gradients = recipes
    layer = convert(nn.Linear(70, 50, bias=False), weights=weights, inputs=inputs, gradients=gradients)
    x, weight, upstream, fake = (
        normal(37, 70),
        layer.weight.detach(),
        normal(37, 50),
        narrowcast.fake_quantize,
    )
    expected = [
        fake(x, inputs) @ fake(weight, weights).T,
        fake(upstream, gradients) @ fake(weight.T, weights).T,
        fake(upstream.T, gradients) @ fake(x.T, inputs).T,
    ]
    torch.testing.assert_close(step(layer, x), expected)


@pytest.mark.parametrize(
    ("recipe", "least", "most"), [*((own, 0.02, 0.06) for own in SETS[:3]), ("nvfp4", 0.1, 0.25)]
)
def test_each_set_is_near_the_plain_layer(recipe, least, most):
    plain, x = nn.Linear(160, 144, bias=False), normal(3, 50, 160)
    for found, expected in zip(step(convert(copy.deepcopy(plain), recipe), x), step(plain, x)):
        assert least < error(found, expected) < most


def test_nvfp4_rotates_for_the_weights_gradient_and_rounds_gradients_without_bias():
    layer, x = convert(nn.Linear(32, 32, bias=False), "nvfp4"), normal(64, 32).requires_grad_()
    output, upstream = layer(x), normal(64, 32).flip(0)
    draws = [torch.autograd.grad(output, layer.weight, upstream, retain_graph=True)[0] for _ in range(200)]
    columns = narrowcast.quantize(x, "transformer-engine/nvfp4-inputs", outputs="transposed").dequantize()
    unrotated = narrowcast.fake_quantize(x.detach(), "nvfp4", axis=0)
    mean = torch.stack(draws).mean(0)
    assert error(mean, upstream.T @ columns) < 0.025
    assert error(draws[0], upstream.T @ columns) > 0.1 < error(mean, upstream.T @ unrotated)


@pytest.mark.parametrize("recipe", SETS)
def test_one_call_reads_each_tensor(recipe):
    class Calls(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function is torch.ops.narrowcast.quantize.default:
                seen.append((arguments[0].shape, arguments[11] if len(arguments) > 11 else "rows"))
            return function(*arguments, **options or {})

    seen, layer = [], convert(nn.Linear(64, 96), recipe)
    with Calls():
        step(layer, normal(32, 64))
        assert seen == [(shape, "rows+transposed") for shape in ((32, 64), (96, 64), (32, 96))]
        seen.clear()
        layer(normal(32, 64)).sum().backward()
        assert [outputs for _, outputs in seen] == ["rows+transposed", "rows", "transposed"]
        seen.clear()
        with torch.no_grad():
            layer(normal(32, 64))
        assert [outputs for _, outputs in seen] == ["rows", "rows"]


def test_the_state_dict_parameters_and_hooks_stay():
    model, calls = network(), []
    before, state = list(model.parameters()), copy.deepcopy(model.state_dict())
    model[0].register_forward_hook(lambda *_: calls.append(1))
    assert convert(model, "NVFP4") is model and type(model[0]) is type(model[2]) is QuantizedLinear
    assert all(own is old for own, old in zip(model.parameters(), before, strict=True))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    for restored in (copy.deepcopy(model[2]), pickle.loads(pickle.dumps(model[2]))):
        assert_same_steps(step(restored, normal(8, 96)), step(model[2], normal(8, 96)))
    model(normal(64))
    assert calls == [1] and "gradients=transformer_engine_nvfp4_gradients" in repr(model)


@pytest.mark.parametrize("shape", [(64,), (0, 64), (1, 64), (2, 0, 64)], ids=str)
@pytest.mark.parametrize("recipe", SETS)
def test_few_rows(recipe, shape):
    found, expected = step(convert(network(), recipe), normal(*shape)), step(network(), normal(*shape))
    assert [own.shape for own in found] == [own.shape for own in expected]
    assert all(own.isfinite().all() for own in found)


def test_a_filter():
    model = convert(network(), "mxfp8", filter=lambda layer, name: name != "2" and layer.in_features == 64)
    assert [type(own) for own in model[::2]] == [QuantizedLinear, nn.Linear]


def test_forward_only():
    layer, x, upstream = convert(nn.Linear(64, 32), "nvfp4", forward_only=True), normal(8, 64), normal(8, 32)
    fake_x, fake_weight = (narrowcast.fake_quantize(own.detach(), "nvfp4") for own in (x, layer.weight))
    expected = [
        fake_x @ fake_weight.T + layer.bias,
        upstream @ fake_weight,
        upstream.T @ fake_x,
        upstream.sum(0),
    ]
    torch.testing.assert_close(step(layer, x), expected)
    convert(layer, weights="nvfp4", forward_only=True)
    torch.testing.assert_close(layer(x), x @ fake_weight.T + layer.bias)


@pytest.mark.parametrize("forward_only", [False, True])
def test_autocast(forward_only):
    model, x = convert(network(), "mxfp8", forward_only=forward_only), normal(32, 64)
    found = step(model, x, torch.autocast("cpu", torch.bfloat16)(model.forward))
    assert [own.dtype for own in found] == [torch.bfloat16, *[torch.float32] * 4]
    assert all(error(*own) < 0.05 for own in zip(found, step(model, x)))


@pytest.mark.parametrize("recipe", SETS)
def test_a_loss_scaler_sees_an_overflow(recipe):
    model, scaler = convert(network(), recipe), torch.amp.GradScaler("cpu", init_scale=2.0**16)
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), copy.deepcopy(model.state_dict())
    with torch.autocast("cpu", torch.float16):
        output = model(normal(32, 64) / 10)
    scaler.scale(output.float()[3, 4] * 100).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2.0**15
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_output_is_no_view_and_has_no_second_derivative():
    x = normal(2, 4, 64).requires_grad_()
    output = convert(network(), "mxfp8")(x)
    assert not output._is_view()
    with pytest.raises(RuntimeError, match="no derivative"):
        torch.autograd.grad(output.relu_().sum(), x, create_graph=True)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    def gradients(call):
        model, x = convert(network(), "nvfp4"), normal(32, 64).requires_grad_()
        call(model, x).square().sum().backward()
        return [x.grad, *(own.grad for own in model.parameters())]

    found = gradients(lambda model, x: checkpoint(model, x, use_reentrant=reentrant))
    # A reentrant checkpoint restores the generator before the backward pass draws.
    assert_same_steps(found, gradients(lambda model, x: model(x)))


def test_only_quantized_columns_are_kept_for_the_backward_pass():
    layer, kept = convert(nn.Linear(64, 96), "mxfp8"), []
    with torch.autograd.graph.saved_tensors_hooks(lambda own: kept.append(own.nbytes), lambda _: None):
        layer(normal(32, 64).requires_grad_())
    assert sum(kept) == (32 + 96) * 64 * 33 // 32


@pytest.mark.parametrize(
    ("recipe", "backend", "options"),
    [
        ("mxfp8", "inductor", {}),
        ("nvfp4", "aot_eager", {}),
        ("fp8-rowwise", "aot_eager", {"forward_only": True}),
    ],
)
def test_one_graph(recipe, backend, options):
    torch.compiler.reset()
    model = convert(network(), recipe, **options)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    step(model, normal(2, 33, 64), compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        found = step(model, normal(3, 40, 64), compiled)
    torch.testing.assert_close(found, step(model, normal(3, 40, 64)))


def test_a_batch_of_unknown_size():
    model, x = convert(nn.Linear(64, 32), "fp8-rowwise"), normal(40, 64).requires_grad_()
    torch._dynamo.decorators.mark_unbacked(x, 0)
    assert_same(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))


def test_an_exported_model_takes_any_batch():
    model, batch = convert(network(), "mxfp8"), {0: torch.export.Dim("batch")}
    exported = torch.export.export(model, (normal(4, 64),), dynamic_shapes=(batch,)).module()
    assert_same(exported(normal(40, 64)), model(normal(40, 64)))


def test_compiled_with_autocast_and_checkpointing():
    def call(x):
        with torch.autocast("cpu", torch.bfloat16):
            return checkpoint(model, x, use_reentrant=False)

    model, x = convert(network(), "mxfp8"), normal(32, 64)
    found = step(model, x, torch.compile(call, fullgraph=True, backend="aot_eager"))
    assert_same_steps(found, step(model, x, call))


def test_each_compiled_backward_pass_draws_new_bits():
    layer, x = convert(nn.Linear(64, 32, bias=False), "nvfp4"), normal(32, 64)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    first, second = (torch.autograd.grad(compiled(x), layer.weight, normal(32, 32))[0] for _ in range(2))
    assert not first.equal(second)


def test_an_encoder_is_quantized_without_gradients_too():
    plain = nn.TransformerEncoderLayer(32, 2, 64, 0, batch_first=True).eval()
    with pytest.warns(narrowcast.ConversionWarning, match="self_attn.out_proj"):
        model = convert(copy.deepcopy(plain), "nvfp4")
    x = normal(2, 8, 32)
    expected = model(x)
    with torch.no_grad():
        assert error(model(x), expected) < 1e-3 and error(plain(x), expected) > 0.01


def test_weights_that_are_mostly_elsewhere_get_a_warning():
    with pytest.warns(narrowcast.ConversionWarning, match="most weights stay unquantized.*Conv1d"):
        convert(nn.Sequential(nn.Conv1d(32, 32, 3), nn.Linear(32, 32)), "mxfp8")
    with warnings.catch_warnings(action="error"):
        convert(nn.Sequential(nn.Embedding(999, 32), nn.Conv1d(32, 32, 1), nn.Linear(32, 64)), "mxfp8")


def wrapped():
    model = network()
    model[2].forward = model[2].forward
    return model


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (wrapped, {"recipe": "mxfp8"}, "`forward` of `2` has been replaced"),
        (network, {"recipe": "fp8-rowise"}, "did you mean `fp8-rowwise`"),
        (network, {}, "give `recipe`"),
        (network, {"weights": "mxfp8"}, "give `recipe`"),
        (network, {"recipe": "fp8-colwise"}, "fp8-colwise"),
        (network, {"recipe": "ggml/q4-k-imatrix"}, "an `input`"),
        (network, {"recipe": "mxfp8", "gradients": "mxfp8", "forward_only": True}, "does not go with"),
        (network, {"recipe": "mxfp8", "filter": lambda *_: False}, "none that `filter` takes"),
        (nn.ReLU, {"recipe": "mxfp8"}, "no `Linear`"),
    ],
)
def test_refusals(model, options, words):
    model = model()
    with pytest.raises(ValueError, match=words):
        convert(model, **options)
    assert not any(isinstance(own, QuantizedLinear) for own in model.modules())

"""The package's calls under torch.compile and torch.export give what they give without."""

import subprocess
import sys

import narrowcast
import pytest
import torch
from arrays import LAYERED
from torch._dynamo.testing import CompileCounterWithBackend
from torch_checks import DITHER, FUSED, GIVEN, ROTATED, assert_same, normal


@pytest.fixture
def counter():
    torch.compiler.reset()
    return CompileCounterWithBackend("aot_eager")


def test_inductor_with_dynamic_shapes_and_a_gradient():
    def step(x):
        fp8, fp4 = (
            narrowcast.quantize(x * 2, "mxfp8"),
            narrowcast.quantize(x.T, "nvfp4", scale_layout="128x4"),
        )
        return narrowcast.fake_quantize(x, "mxfp4") * 3, fp8, fp4, fp8.dequantize(), fp4.dequantize()

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for shape, stance in [((40, 70), "default"), ((130, 96), "fail_on_recompile")]:
        x = normal(*shape).requires_grad_()
        with torch.compiler.set_stance(stance):
            results = compiled(x)
        for found, expected in zip(results, step(x), strict=True):
            assert_same(found, expected)
        results[0].sum().backward()
        assert torch.equal(x.grad, torch.full(shape, 3.0))


@pytest.mark.parametrize(
    "recipe, options",
    [
        ("mxfp6", {}),
        ("torchao/int4-asymmetric", {"packed": False, "threads": 1, "backend": "reference"}),
        ("torchao/float8-per-row", {"scale_layout": "deepgemm"}),
        ("transformer-engine/fp8-current(epsilon=100)", {}),
        (narrowcast.Recipe("xla/split-bf16"), {}),
        (GIVEN, {"inputs": {"step": torch.tensor(0.02)}}),
        (FUSED, {"inputs": {"weight": 7, "skip": 0.5}}),
        (LAYERED, {}),
    ],
    ids=["packed", "options", "whole rows", "parameter", "object", "tensor input", "number inputs", "fields"],
)
def test_one_graph_serves_every_shape(counter, recipe, options):
    def both_ways(x):
        q = narrowcast.quantize(x, recipe, **options)
        return q, q.dequantize(torch.bfloat16)

    compiled = torch.compile(both_ways, backend=counter, fullgraph=True, dynamic=True)
    for x, stance in [(normal(2, 3, 45), "default"), (normal(5, 27, 128), "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            results = compiled(x)
        for found, expected in zip(results, both_ways(x)):
            assert_same(found, expected)
    assert counter.frame_count > 0


@pytest.mark.parametrize("rotated", [False, True])
def test_a_rotation(counter, rotated):
    def both_ways(x):
        values = narrowcast.fake_quantize(x, ROTATED, rotated=rotated)
        return values, narrowcast.quantize(x, ROTATED).dequantize(rotated=rotated)

    x = normal(3, 64)
    for found, expected in zip(torch.compile(both_ways, backend=counter, fullgraph=True)(x), both_ways(x)):
        assert_same(found, expected)


def test_a_quantized_argument_and_a_change_of_recipe(counter):
    compiled = torch.compile(lambda q: q.dequantize(), backend=counter, fullgraph=True)
    # Their parts have the same types and shapes.
    for recipe in ("torchao/float8-rowwise", "torchao/float8-per-row"):
        q = narrowcast.quantize(normal(3, 64), recipe)
        assert_same(compiled(q), q.dequantize())


def test_a_quantized_argument_with_fields(counter):
    q = narrowcast.quantize(normal(3, 44), LAYERED)
    assert_same(torch.compile(lambda q: q.dequantize(), backend=counter, fullgraph=True)(q), q.dequantize())


@pytest.mark.parametrize("kind", [str, lambda path: path], ids=["str", "Path"])
def test_a_graph_holds_the_text_of_a_recipe_file(counter, tmp_path, kind):
    (tmp_path / "dither.recipe").write_text(DITHER)
    x, path = normal(3, 64), kind(tmp_path / "dither.recipe")
    compiled = torch.compile(
        lambda x: narrowcast.fake_quantize(x, path, seed=1), backend=counter, fullgraph=True
    )
    compiled(x)
    (tmp_path / "dither.recipe").unlink()
    assert_same(compiled(x), narrowcast.fake_quantize(x, DITHER, seed=1))


@pytest.mark.parametrize(
    "seeds, graphs",
    [([torch.tensor(n) for n in range(6)], 1), (range(6), 2), ([7, 8, 2**63 + 1, 2**64 - 1, 9, 2**63], 3)],
    ids=["tensors", "integers", "both halves"],
)
def test_a_new_seed_needs_no_new_graph(counter, seeds, graphs):
    def dither(x, seed):
        return narrowcast.fake_quantize(x, DITHER, seed=seed, origin=(1, 32))

    x, compiled = normal(4, 64), torch.compile(dither, backend=counter, fullgraph=True)
    results = [compiled(x, seed) for seed in seeds]
    for found, seed in zip(results, seeds):
        assert_same(found, dither(x, int(seed)))
    assert len({tuple(values.flatten().tolist()) for values in results}) == len(seeds)
    assert counter.frame_count <= graphs


def test_a_wrong_recipe_is_underlined(counter):
    compiled = torch.compile(narrowcast.fake_quantize, backend=counter, fullgraph=True)
    with pytest.raises(Exception, match=r"format: e9m9 }\n.*\^\^\^\^"):
        compiled(normal(3), "recipe r { format: e9m9 }")


def test_export_with_a_dynamic_batch(tmp_path):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            x = narrowcast.quantize(x, "nvfp4", packed=False).dequantize()
            x = narrowcast.quantize(x, "ggml/q4-k").dequantize()
            return x @ narrowcast.fake_quantize(self.weight, "mxfp4").T

    layer = Layer(64, 8)
    exported = torch.export.export(layer, (normal(4, 64),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.export.save(exported, tmp_path / "layer.pt2")
    x = normal(9, 64)
    assert_same(torch.export.load(tmp_path / "layer.pt2").module()(x), layer(x))


def test_the_first_call_of_a_process_may_be_compiled():
    program = """
import narrowcast, torch
def both_ways(x):
    return narrowcast.quantize(x, "mxfp8").dequantize()
print(torch.compile(both_ways, backend="eager", fullgraph=True)(torch.tensor([0.1, 4.875, 13.0])).tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[0.1015625, 5.0, 13.0]\n"


def test_new_ends_and_sizes_need_no_new_graph():
    def both(x, ends):
        grouped = narrowcast.quantize(x, "nvfp4", outputs="rows+transposed", group_ends=ends)
        return grouped, grouped.dequantize(columns=True), narrowcast.fake_quantize(x, "nvfp4", axis=0)

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(normal(70, 48), torch.tensor([3, 40, 70]))
    with torch.compiler.set_stance("fail_on_recompile"):
        arguments = normal(100, 80), torch.tensor([0, 17, 64, 100])
        for found, expected in zip(compiled(*arguments), both(*arguments), strict=True):
            assert_same(found, expected)

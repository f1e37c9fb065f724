"""A call without a seed draws a new one."""

import subprocess
import sys

import narrowcast
import narrowcast.torch
import numpy as np
import pytest
import torch
from arrays import FRAMEWORKS, bytes_of, convert
from torch.utils.checkpoint import checkpoint

DITHER = "recipe dither { format: int8, rounding: stochastic }"
HALVES = np.full(128, 0.5, np.float32)


def dither(x):
    return narrowcast.fake_quantize(x, DITHER)


def thrice(x):
    return torch.stack([dither(x), narrowcast.quantize(x, DITHER).dequantize(), dither(x)])


def compiled(function, backend):
    torch.compiler.reset()
    return function if backend is None else torch.compile(function, backend=backend, fullgraph=True)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_small_steps_add_up(framework):
    weights = convert(framework, np.zeros(1000, np.float32))
    for _ in range(100):
        weights = dither(weights + 0.1)
    # Each is binomial. Both bounds are ten standard errors wide.
    assert abs(np.asarray(weights).mean() - 10) < 1
    assert abs(np.asarray(weights).std() - 3) < 0.7


def test_children_of_fork_draw_other_seeds():
    # In a process of its own, since PyTorch's threads do not survive a fork.
    code = f"""import narrowcast, numpy, os
draw = lambda: narrowcast.quantize(numpy.full(128, 0.5, "float32"), {DITHER!r}).codes.tobytes().hex()
draw()
for _ in range(2):
    if os.fork() == 0:
        os._exit(not os.write(1, draw().encode() + b" "))
    os.wait()"""
    first, second = subprocess.check_output([sys.executable, "-P", "-c", code]).split()
    assert first != second


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_manual_seed_replays_the_draws(backend):
    step, x = compiled(thrice, backend), torch.from_numpy(HALVES)

    def draws(seed):
        torch.manual_seed(seed)
        return [bytes_of(values) for _ in range(2) for values in step(x)]

    assert draws(1) == draws(1)
    assert len({*draws(1), *draws(2)}) == 12


def test_a_gradient_does_not_change_the_draws():
    def draw(x):
        torch.manual_seed(1)
        return bytes_of(dither(x))

    assert draw(torch.tensor(HALVES)) == draw(torch.tensor(HALVES, requires_grad=True))


def test_a_call_that_needs_no_new_seed_leaves_the_generator_alone():
    before = torch.get_rng_state()
    for x in (torch.tensor(HALVES), torch.tensor(HALVES, requires_grad=True)):
        narrowcast.fake_quantize(x, "mxfp8")
        narrowcast.quantize(x, DITHER, seed=0).dequantize()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "backend, reentrant", [(None, False), (None, True), ("aot_eager", False), ("inductor", False)]
)
def test_activation_checkpointing_replays_the_draws(backend, reentrant):
    step = compiled(lambda x: checkpoint(lambda x: dither(x).square(), x, use_reentrant=reentrant), backend)
    x = torch.tensor(HALVES, requires_grad=True)
    squares = step(x)
    squares.sum().backward()
    # The values are 0 and 1, and so their own squares.
    assert torch.equal(x.grad, 2 * squares)
    assert not torch.equal(step(x), squares)


@pytest.mark.parametrize("randomness, rows", [("same", 1), ("different", 3)])
def test_vmap_says_whether_a_batch_shares_a_seed(randomness, rows):
    values = torch.vmap(dither, randomness=randomness)(torch.tensor(HALVES).expand(3, -1))
    assert len(values.unique(dim=0)) == rows


def test_an_operator_draws_unless_it_is_traced():
    def call(x):
        return torch.ops.narrowcast.fake_quantize(x, DITHER, [])

    x = torch.tensor(HALVES)
    assert not torch.equal(call(x), call(x))
    with pytest.raises(Exception, match="needs `seed` or `seed_tensor`"):
        compiled(call, "eager")(x)


def test_traced_jax_asks_for_a_seed():
    jax = pytest.importorskip("jax")
    x = convert("jax", HALVES)
    for call in (lambda: jax.jit(dither)(x), jax.jit(lambda: dither(x)), lambda: jax.vmap(dither)(x[None])):
        with pytest.raises(ValueError, match="needs a `seed`"):
            call()
    keyed = jax.jit(lambda key: narrowcast.fake_quantize(x, DITHER, seed=jax.random.bits(key)))
    assert bytes_of(keyed(jax.random.key(1))) != bytes_of(keyed(jax.random.key(2)))

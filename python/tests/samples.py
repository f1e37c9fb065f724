"""Seeded random tensors. NARROWCAST_PARITY_SEED draws other ones."""

import os
import random

import torch

SEED = int(os.environ.get("NARROWCAST_PARITY_SEED", "1"))


def gaussian(shape, generator):
    return torch.randn(shape, generator=generator).clamp(-8, 8) / 8


def spread(shape, generator):
    """Magnitudes that fall by up to 2^-12 from row to row, and again within a row."""
    rows = torch.rand(*shape[:-1], 1, generator=generator)
    return gaussian(shape, generator) * torch.exp2(-12 * (rows + torch.rand(shape, generator=generator)))


def ties(shape, generator):
    """Values of few bits, many of which fall midway between two codes or equal their tile's amax."""
    steps = torch.randint(-32, 33, shape, generator=generator)
    return steps / 32 * torch.exp2(-torch.randint(3, shape, generator=generator).float())


def sparse(shape, generator):
    """Zeros of both signs, singly and in whole rows."""
    kept = torch.rand(shape, generator=generator) < torch.rand(*shape[:-1], 1, generator=generator) * 2 - 1
    kept.view(-1)[0] = True
    return gaussian(shape, generator) * kept


def samples(label, dtype, multiple, exponents):
    """Yields matrices of each kind, with the words that say how to see each again.

    Their sides are multiples of `multiple`. Their values are at most 2^e, with e near zero or in `exponents`.
    """
    choices = random.Random(f"{SEED} {label} {dtype}")
    generator = torch.Generator().manual_seed(choices.getrandbits(63))
    for kind in (gaussian, spread, ties, sparse):
        for exponent in (choices.randint(-4, 4), choices.randint(*exponents), choices.choice(exponents)):
            shape = [step * choices.randint(1, most // step) for step, most in zip(multiple, (256, 512))]
            # torchao fails on a row of one element.
            shape[1] = max(shape[1], 2)
            x = (kind(shape, generator) * 2.0**exponent).to(dtype)
            yield x, f"NARROWCAST_PARITY_SEED={SEED}: {kind.__name__} {shape} times 2^{exponent}"


def assert_same_bytes(found, expected, context):
    found, expected = (tensor.contiguous().flatten().view(torch.uint8) for tensor in (found, expected))
    assert len(found) == len(expected), context
    wrong = (found != expected).nonzero().flatten().tolist()
    assert not wrong, (
        f"{context}: {len(wrong)} of {len(found)} bytes differ; "
        f"byte {wrong[0]} is {int(found[wrong[0]]):#04x}, not {int(expected[wrong[0]]):#04x}"
    )

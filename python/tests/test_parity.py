"""Presets against the libraries that they copy, called here and now on random data."""

import narrowcast
import pytest
import torch
from arrays import ROW_PARTS
from peers import PEERS
from samples import assert_same_bytes, samples


def test_every_preset_of_these_libraries_has_a_peer():
    libraries = ("torchao/", "compressed-tensors/", "gguf/")
    assert {name for name in narrowcast.presets() if name.startswith(libraries)} == set(PEERS)


def rows_beside_a_power_of_two(numbers):
    """Within 2^-16 of a power of two, and not on it, an f32 log2 can round to a whole number."""
    fraction = torch.frexp(numbers).mantissa
    return ((fraction > 0.5) & (fraction < 0.5 + 2**-17) | (fraction > 1 - 2**-16)).any(1)


@pytest.mark.parametrize(
    "preset, dtype", [(name, dtype) for name, peer in PEERS.items() for dtype in peer.dtypes], ids=str
)
def test_a_preset_gives_the_bytes_of_its_library(preset, dtype):
    peer = PEERS[preset]
    exponents = (-16, 14) if dtype == torch.float16 else peer.exponents
    for x, context in samples(preset, dtype, peer.multiple, exponents):
        if peer.log2_of:
            x[rows_beside_a_power_of_two(peer.log2_of(x))] = 1
        ours, theirs = narrowcast.quantize(x, preset, packed=not peer.unpacked), peer.quantize(x)
        arrays = ours.fields | {part: getattr(ours, part) for part in reversed(ROW_PARTS)}
        for part in arrays | theirs:
            found, expected = arrays.get(part), theirs.get(part)
            assert (found is None) == (expected is None), part
            if found is not None:
                assert_same_bytes(found, expected, f"{context}: {part}")


@pytest.mark.parametrize(
    "preset, amax, exact, theirs",
    [
        ("torchao/mxfp8-e4m3-rceil", 448 * 2**20 * (1 + 2**-22), 148, 147),
        ("torchao/mxfp4-rceil", 6 * 2**20 * (1 + 2**-22), 148, 147),
        ("torchao/float8-rowwise-pow2", 448 * 2**-20 * (1 + 2**-22), 2**19, 2**20),
        ("gguf/mxfp4", 2**20 * (1 - 2**-22), 144, 145),
    ],
)
def test_rows_that_are_left_out_do_differ(preset, amax, exact, theirs):
    x, peer = torch.full((1, 32), amax), PEERS[preset]
    assert rows_beside_a_power_of_two(peer.log2_of(x)).all()
    scales = narrowcast.quantize(x, preset).scales, peer.quantize(x)["scales"]
    numbers = [scale.view(torch.uint8) if scale.itemsize == 1 else scale for scale in scales]
    assert [number.item() for number in numbers] == [exact, theirs]

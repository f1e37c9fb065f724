import triton
import triton.language as tl


@triton.jit
def _bits(value):
    return tl.cast(value, tl.uint32, bitcast=True)


@triton.jit
def _float(bits):
    return tl.cast(bits, tl.float32, bitcast=True)


@triton.jit
def _rounded(value):
    """The same value, but no compiler can tell, since none knows that the quotient is 0. So none fuses it with a sum."""
    zero = tl.program_id(0) // tl.num_programs(0)
    return _float(_bits(tl.cast(value, tl.float32)) ^ zero.to(tl.uint32))


@triton.jit
def _add(a, b):
    return _rounded(a) + _rounded(b)


@triton.jit
def _sub(a, b):
    return _rounded(a) - _rounded(b)


@triton.jit
def _div(a, b):
    """Triton's `/` is approximate."""
    return tl.div_rn(tl.cast(a, tl.float32), tl.cast(b, tl.float32))


@triton.jit
def _look_up(index, low: tl.constexpr, high: tl.constexpr):
    """An entry of a table of 16 bytes, which two words hold from their lowest bits on, or 0 past its end."""
    word = tl.where(index < 8, tl.full((), low, tl.uint64), tl.full((), high, tl.uint64))
    return tl.where(index < 16, word >> tl.cast(index & 7, tl.uint64) * 8, 0).to(tl.uint8)


@triton.jit
def _butterfly(x, distance: tl.constexpr):
    """Of each two elements that lie `distance` apart, the first gets the sum and the second the difference."""
    pairs = tl.reshape(x, (x.numel // (2 * distance), 2, distance))
    first, second = tl.split(tl.permute(pairs, (0, 2, 1)))
    pairs = tl.join(_add(first, second), _sub(first, second))
    return tl.reshape(tl.permute(pairs, (0, 2, 1)), x.shape)


@triton.jit
def _spread(grid, rows: tl.constexpr, columns: tl.constexpr):
    """Repeats each entry of a coarser grid, to fill a finer one."""
    if len(grid.shape) < 2:
        finer = tl.broadcast_to(grid, (rows, columns))
    else:
        down: tl.constexpr = grid.shape[0]
        across: tl.constexpr = grid.shape[1]
        tiles = tl.broadcast_to(grid[:, None, :, None], (down, rows // down, across, columns // across))
        finer = tl.reshape(tiles, (rows, columns))
    return finer


@triton.jit
def _greatest(keys, rows: tl.constexpr, columns: tl.constexpr):
    """The greatest key within each entry of a coarser grid."""
    tiles = tl.reshape(keys, (rows, keys.shape[0] // rows, columns, keys.shape[1] // columns))
    return tl.max(tl.max(tiles, 3), 1)


@triton.jit
def _pack(codes, bits: tl.constexpr):
    """Puts neighbouring codes into one byte, the first in the lowest bits."""
    groups = tl.reshape(codes, (codes.shape[0], codes.shape[1] * bits // 8, 8 // bits))
    return tl.sum(groups.to(tl.int32) << tl.arange(0, 8 // bits) * bits, 2).to(tl.uint8)


@triton.jit
def _unpack(packed, bits: tl.constexpr):
    """The reverse of `_pack`, but for the bits above each code."""
    groups = (
        tl.cast(packed, tl.uint8, bitcast=True).to(tl.int32)[:, :, None] >> tl.arange(0, 8 // bits) * bits
    )
    return tl.reshape(groups, (packed.shape[0], packed.shape[1] * 8 // bits)).to(tl.uint8)

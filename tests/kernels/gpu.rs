//! Shapes at which a GPU's kernel changes its ways: the edges of warps, of blocks and of what a
//! block can hold.

use narrowcast::{Dtype, RunOptions};

use crate::backends::half;
use crate::support::*;

const AMAX: &str = "format: e4m3, scale: f32 = amax / 448";
const PEAK: &str = "format: int4, scale: bf16 = tile.peak / -8";
const RANGE: &str =
    "format: uint3, scale: f16 = (tile.max - tile.min) / 7, zero_point: -tile.min / scale";
const TWO_LEVELS: &str =
    "format: e2m1, rounding: stochastic, global_scale: f32 = tensor.peak, scale: e4m3 = amax";

/// Magnitudes are spread so thinly at the top that a tile's greatest is rarely repeated, and so may
/// not be missed. It does come back with the other sign, which `peak` must tell apart.
fn spiky(dtype: Dtype, shape: [usize; 2]) -> Wide {
    let value = |index: usize| {
        let hash = (index as u64 / 2 + 1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xd6e8_feb8_6659_fd93);
        let magnitude = 256.0 / (1 + (hash >> 40) % 50_000) as f32;
        if (hash >> 39 ^ index as u64) & 1 == 0 {
            magnitude
        } else {
            -magnitude
        }
    };
    let count = shape[0] * shape[1];
    // Equal magnitudes lie half the tensor apart, and also side by side.
    let values: Vec<f32> = (0..count)
        .map(|index| value(index % (count / 2 + 2) + index / (count / 2 + 2)))
        .collect();
    Wide::from_values(dtype, &shape, &values)
}

/// Tries each tile with [`half`] of the kinds of reductions in turn, on each of the shapes.
fn assert_agree(tiles: &[&str], shapes: &[[usize; 2]]) {
    let mut sweep = Sweep::new(1);
    let mut dtypes = Dtype::ALL.iter().cycle();
    for (turn, tile) in tiles.iter().enumerate() {
        for (fields, &dtype) in half([AMAX, PEAK, RANGE, TWO_LEVELS], turn).zip(&mut dtypes) {
            let setup = Setup {
                options: RunOptions::new().seed(3).origin(5, 7),
                ..Setup::dealt(&recipe(&format!("tile: {tile}, {fields}")), &mut sweep)
            };
            shapes
                .iter()
                .for_each(|&shape| _ = assert_backends_agree(&setup, &spiky(dtype, shape), dtype));
        }
    }
}

#[test]
fn rows_around_what_a_block_holds() {
    let widths = [
        7, 24, 33, 250, 2048, 2056, 4097, 8192, 16_384, 16_385, 32_760, 32_768, 32_769, 32_776,
        70_001,
    ];
    assert_agree(&["[1, *]"; 3], &widths.map(|columns| [3, columns]));
}

#[test]
fn wide_tiles_around_what_a_block_holds() {
    let tiles = [
        "[1, 256]",
        "[1, 512]",
        "[1, 520]",
        "[1, 4104]",
        "[1, 16384]",
        "[1, 32768]",
        "[1, 32776]",
        "[1, 1001]",
    ];
    assert_agree(&tiles, &[[2, 65_536], [3, 33_001]]);
}

#[test]
fn tall_tiles() {
    let tiles = [
        "[5, 8]",
        "[9, 1]",
        "[32, 1]",
        "[128, 1]",
        "[129, 2]",
        "[128, 128]",
        "[256, 256]",
        "[600, 24]",
        "[1000, 3]",
    ];
    assert_agree(&tiles, &[[256, 264], [1027, 35]]);
}

#[test]
fn whole_columns_and_whole_tensors() {
    assert_agree(
        &["[*, 1]", "[*, 5]", "[*, 16]", "[*, *]", "[3, *]", "[64, *]"],
        &[[2051, 16], [67, 523], [1, 9]],
    );
}

/// A grid is at most 65535 blocks high, and a reduction over the tensor has each of 2048 blocks
/// take several turns.
#[test]
fn more_blocks_than_a_grid_has() {
    let mut sweep = Sweep::new(1);
    for (tile, fields, shape) in [
        ("[1, 32]", AMAX, [2_100_001, 1]),
        ("[1, *]", AMAX, [66_001, 3]),
        ("[*, *]", PEAK, [1, 17_000_000]),
        ("[*, 1]", PEAK, [140_000, 2]),
        ("[2, 2]", TWO_LEVELS, [140_001, 3]),
    ] {
        let recipe = recipe(&format!("tile: {tile}, {fields}"));
        let setup = Setup::dealt(&recipe, &mut sweep);
        assert_quantizes_alike(&setup, &spiky(Dtype::Bf16, shape));
    }
}

//! Tiles whose scale is hard to get right.

use narrowcast::{Dtype, Extent, Part, Recipe};

use crate::support::*;

const ROUNDED_UP: &str = "tile: [1, 32], format: e4m3, scale: e8m0 = pow2_ceil(amax / 448)";

fn preset(name: &str) -> Recipe {
    name.parse().unwrap()
}

fn pow2(exponent: i32) -> f32 {
    2_f64.powi(exponent) as f32
}

/// What became of a few values that share a tile.
#[derive(Debug, PartialEq)]
struct Outcome {
    scale: u32,
    codes: Vec<u32>,
    restored: Vec<f32>,
}

/// Puts `values` at both ends of the first tile, the sixteenth and a ragged one, in a row of ones.
/// The last value fills the rest of their tile. The outcome must be the same in each place, on each
/// back end and when fused.
#[track_caller]
fn in_a_tile(recipe: &Recipe, dtype: Dtype, values: &[f32]) -> Outcome {
    let (width, columns, tiles) = match recipe.tile().columns {
        Extent::Fixed(width) => (width, 16 * width + 11, &[0, 15, 16][..]),
        _ => (75, 75, &[0][..]),
    };
    let mut outcomes = Vec::new();
    for &tile in tiles {
        let span = tile * width..columns.min((tile + 1) * width);
        for start in [span.start, span.end - values.len()] {
            let mut row = vec![1.0; columns];
            let place = start..start + values.len();
            row[span.clone()].fill(values[values.len() - 1]);
            row[place.clone()].copy_from_slice(values);
            let input = Wide::from_values(dtype, &[columns], &row);
            for setup in backends().map(|backend| Setup::new(recipe, backend)) {
                let narrow = setup.quantize(&input);
                let restored = setup.dequantize(&narrow, &input, Dtype::F32);
                assert_eq!(
                    setup.fake_quantize(&input, Dtype::F32),
                    restored,
                    "{setup:?}"
                );
                outcomes.push(Outcome {
                    scale: narrow.codes(Part::Scales)[tile],
                    codes: narrow.codes(Part::Codes)[place.clone()].to_vec(),
                    restored: restored.values()[place.clone()].to_vec(),
                });
                assert_eq!(
                    outcomes.last(),
                    outcomes.first(),
                    "at column {start} with {setup:?}"
                );
            }
        }
    }
    outcomes.remove(0)
}

#[test]
fn a_scale_saturates() {
    let recipe = recipe("tile: [1, 16], format: e2m1, scale: e4m3 = amax / 6");
    assert_eq!(in_a_tile(&recipe, Dtype::F32, &[3000.0, 0.0]).scale, 0x7e);
}

#[test]
fn a_row_of_zeros_comes_back_as_zeros() {
    let recipe = recipe("tile: [1, *], format: e4m3, scale: f32 = amax / format.max");
    assert!(recipe.warnings().is_empty());
    let input = Wide::from_values(Dtype::F32, &[2, 2], &[0.0, 0.0, 1.0, 2.0]);
    for backend in backends() {
        let setup = Setup::new(&recipe, backend);
        assert_eq!(
            setup.quantize(&input).codes(Part::Codes),
            [0, 0, 0x76, 0x7e],
            "{backend}"
        );
        assert_eq!(setup.round_trip(&input), [0.0, 0.0, 1.0, 2.0], "{backend}");
    }
    assert_eq!(in_a_tile(&recipe, Dtype::F32, &[0.0]).restored, [0.0]);
}

#[test]
fn dividing_a_tile_of_zeros_by_its_scale_is_warned_of() {
    let warnings =
        recipe("tile: [1, *], format: e4m3, scale: f32 = amax / 448, element: x / scale")
            .warnings();
    assert!(
        warnings[0]
            .to_string()
            .contains("a tile of zeros becomes NaN"),
        "{warnings:?}"
    );
}

#[test]
fn zeros_come_back_under_two_levels_of_scale() {
    let mut sweep = Sweep::new(1);
    for library in [
        "modelopt",
        "torchao",
        "transformer-engine",
        "compressed-tensors",
    ] {
        let recipe = preset(&format!("{library}/nvfp4"));
        for &dtype in Dtype::ALL {
            let Outcome {
                codes, restored, ..
            } = in_a_tile(&recipe, dtype, &[0.0]);
            assert_eq!((codes, restored), (vec![0], vec![0.0]), "{library} {dtype}");
            let zeros = Wide::from_values(dtype, &[2, 75], &[0.0; 150]);
            for backend in sweep.deal() {
                assert_eq!(
                    Setup::new(&recipe, backend).round_trip(&zeros),
                    [0.0; 150],
                    "{library} {dtype} {backend}"
                );
            }
        }
    }
}

#[test]
fn a_floor_leaves_a_scale_a_power_of_two() {
    let floored =
        recipe("tile: [1, 32], format: e4m3, scale: f32 = pow2_ceil(max(amax / 448, 1e-10))");
    assert_eq!(
        in_a_tile(&floored, Dtype::F32, &[0.0]).scale,
        pow2(-33).to_bits()
    );
    let floored = preset("transformer-engine/fp8-current-pow2(epsilon = 1e-10)");
    assert_eq!(
        in_a_tile(&floored, Dtype::F32, &[0.0]).scale,
        pow2(-42).to_bits()
    );
}

#[test]
fn a_tiny_tile_stays_finite_and_its_zeros_stay_zero() {
    let presets = [
        "transformer-engine/fp8-current",
        "torchao/float8-rowwise",
        "torchao/float8-per-row",
        "gguf/q8-0",
        "nvfp4",
    ];
    let plain = recipe("tile: [1, 32], format: e4m3, scale: f32 = amax / 448");
    for recipe in presets.map(preset).into_iter().chain([plain]) {
        let Outcome {
            codes, restored, ..
        } = in_a_tile(&recipe, Dtype::F32, &[1e-38, 0.0]);
        assert!(
            (0.0..=1.1e-38).contains(&restored[0]),
            "{restored:?} from {recipe}"
        );
        assert_eq!((codes[1], restored[1]), (0, 0.0), "{recipe}");
    }
}

#[test]
fn the_scale_byte_zero_is_a_power_of_two() {
    let values = [pow2(-120), pow2(-130), 0.0];
    for dtype in [Dtype::F32, Dtype::Bf16] {
        let wanted = Outcome {
            scale: 0,
            codes: vec![0x70, 0x20, 0],
            restored: values.to_vec(),
        };
        assert_eq!(in_a_tile(&preset("mxfp8"), dtype, &values), wanted);
    }
}

#[test]
fn a_nan_anywhere_in_a_block_is_kept_in_its_scale() {
    // Row `r` has its NaN in column `r`, of a whole block and a ragged one.
    const SIDE: usize = 43;
    let values: Vec<f32> = (0..SIDE * SIDE)
        .map(|at| {
            if at / SIDE == at % SIDE {
                f32::NAN
            } else {
                1.0
            }
        })
        .collect();
    let floored =
        recipe("tile: [1, 32], format: e2m1, scale: e8m0 = pow2_floor(max(amax, 1e-8)) / 4");
    let mut sweep = Sweep::new(1);
    for (recipe, of_ones) in [
        (preset("mxfp8"), 119),
        (preset("mxfp6"), 125),
        (preset("mxfp4"), 125),
        (floored, 125),
    ] {
        let scales = [
            [0xff, of_ones].repeat(32),
            [of_ones, 0xff].repeat(SIDE - 32),
        ]
        .concat();
        let restored = |at: usize| {
            if at / SIDE / 32 == at % SIDE / 32 {
                0x7fff_ffff
            } else {
                1_f32.to_bits()
            }
        };
        let restored: Vec<u32> = (0..SIDE * SIDE).map(restored).collect();
        for &dtype in Dtype::ALL {
            let input = Wide::from_values(dtype, &[SIDE, SIDE], &values);
            for backend in sweep.deal() {
                let setup = Setup::new(&recipe, backend);
                let narrow = setup.quantize(&input);
                let context = format!("{dtype} with {setup:?}");
                assert_eq!(narrow.bytes(Part::Scales), scales, "{context}");
                assert_same_codes(
                    &setup.dequantize(&narrow, &input, Dtype::F32).bits(),
                    &restored,
                    &[],
                    &context,
                );
                assert_same_codes(
                    &setup.fake_quantize(&input, Dtype::F32).bits(),
                    &restored,
                    &[],
                    &context,
                );
            }
        }
    }
}

#[test]
fn a_scale_exponent_is_exact_beside_a_power_of_two() {
    let scale = |recipe: &Recipe, amax: f32| in_a_tile(recipe, Dtype::F32, &[amax, 0.0]).scale;
    assert_eq!(scale(&recipe(ROUNDED_UP), 458_752.0), 137);
    assert_eq!(scale(&recipe(ROUNDED_UP), 458_752_f32.next_up()), 138);
    assert_eq!(scale(&preset("ocp/mxfp4"), 5.5), 127);
}

#[test]
fn codes_are_made_with_the_scale_that_is_stored() {
    let rounded_by_storing =
        "tile: [1, 32], format: e4m3, scale: e8m0 = amax / 300, element: x / scale";
    for fields in [ROUNDED_UP, rounded_by_storing] {
        for &dtype in Dtype::ALL {
            let wanted = Outcome {
                scale: 128,
                codes: vec![0x78, 0x30],
                restored: vec![512.0, 1.0],
            };
            assert_eq!(in_a_tile(&recipe(fields), dtype, &[500.0, 1.0]), wanted);
        }
    }
}

#[test]
fn a_one_sided_range_comes_back() {
    let tiled = recipe(
        "tile: [1, 32], format: uint8, let low = min(tile.min, 0),
         scale: f32 = (max(tile.max, 0) - low) / 255, zero_point: -low / scale",
    );
    for recipe in [preset("onnxruntime/dynamic-quantize-linear"), tiled] {
        for values in [
            &[-22.0, -21.0, -20.0, -19.0, -18.0, -17.0, -16.0, -15.0][..],
            &[500.0],
        ] {
            let restored = in_a_tile(&recipe, Dtype::F32, values).restored;
            assert!(
                values
                    .iter()
                    .zip(&restored)
                    .all(|(a, b)| (a - b).abs() <= 0.05),
                "{restored:?} from {recipe}"
            );
        }
    }
}

//! Each code is a fixed function of its value, the seed and its position.

use std::ops::Range;

use narrowcast::{Backend, Dtype, Format, Part, Recipe, RunOptions, random_bits};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::stochastic;
use crate::recipes::CUSTOM_FORMATS;
use crate::support::*;

/// These come from a separate implementation in Python. Stored files depend on them: never renew
/// them.
#[test]
fn the_generator_never_changes() {
    let known = [
        ((0, 0, 0, 0), 0x8aef_5256),
        ((0, 0, 0, 1), 0x39f0_bbb8),
        ((0, 0, 0, 2), 0xde7e_5408),
        ((0, 0, 0, 3), 0x97c2_499d),
        ((0, 0, 1, 0), 0xb4be_b7f6),
        ((0, 1, 0, 0), 0x8948_83fc),
        ((1, 0, 0, 0), 0xa9ad_06b8),
        ((42, 0, 7, 1001), 0x04d1_d554),
        ((1 << 32, 0, 0, 0), 0x5ab9_ecaf),
        ((0, 0, 1 << 32, 0), 0x0a82_ef6f),
        ((0, 0, 0, (1 << 32) - 1), 0x90af_8a90),
        ((0, 0, 0, (1 << 32) + 1), 0x39f0_bbb8),
        (
            (0x0123_4567_89ab_cdef, 3, 0xfedc_ba98_7654_3210, 0x89ab_cdef),
            0x8e95_77fc,
        ),
        ((u64::MAX, u32::MAX, u64::MAX, u64::MAX), 0xb345_9c96),
    ];
    for (place @ (seed, output, row, column), bits) in known {
        assert_eq!(random_bits(seed, output, row, column), bits, "{place:x?}");
    }
}

fn every_format() -> impl Iterator<Item = Recipe> {
    let named = Format::named()
        .filter(|(_, format)| format.bits() <= 16)
        .map(|(name, _)| name);
    named.chain(CUSTOM_FORMATS).map(stochastic)
}

/// The finite values in increasing order, each with its code.
fn ladder(format: &Format) -> Vec<(f32, u32)> {
    let mut ladder: Vec<_> = (0..1 << format.bits())
        .map(|code| (format.decode(code), code))
        .collect();
    ladder.retain(|(value, _)| value.is_finite());
    if matches!(format, Format::Codebook(_)) {
        // A repeated value gets its first code.
        ladder.retain(|&(value, code)| (0..code).all(|earlier| format.decode(earlier) != value));
    }
    ladder.sort_by(|a, b| a.0.total_cmp(&b.0));
    ladder
}

#[test]
fn codes_are_the_scalar_cast_with_the_generators_bits() {
    let mut sweep = Sweep::new(1);
    const SHAPE: [usize; 2] = [96, 203];
    let mut rng = Pcg64::seed_from_u64(1);
    for recipe in every_format() {
        let ladder = ladder(recipe.format());
        let seed = rng.random();
        let random =
            |at: usize| random_bits(seed, 0, (at / SHAPE[1]) as u64, (at % SHAPE[1]) as u64);
        // A row stays between two neighbours, so that some rows pass a kernel's guards. In a third
        // of the rows each value lies just where its own random bits tip it, and a third hold any
        // bit pattern.
        let mut values = Vec::new();
        for row in 0..SHAPE[0] {
            let step = rng.random_range(1..ladder.len());
            let low = f64::from(ladder[step - 1].0);
            let high = f64::from(ladder[step].0);
            let (near, far) =
                if high <= 0.0 && matches!(recipe.format(), Format::Float(_) | Format::Int(_)) {
                    (high, low)
                } else {
                    (low, high)
                };
            let between = |fraction: f64| (near + (far - near) * fraction) as f32;
            for _ in 0..SHAPE[1] {
                let tipping = between(1.0 - f64::from(random(values.len())) / 2_f64.powi(32));
                values.push(match row % 3 {
                    0 => between(rng.random()),
                    1 => [tipping.next_down(), tipping, tipping.next_up()][rng.random_range(0..3)],
                    _ => f32::from_bits(rng.random()),
                });
            }
        }
        for &dtype in Dtype::ALL {
            let input = Wide::from_values(dtype, &SHAPE, &values);
            let cast = |(at, x): (usize, f32)| {
                recipe
                    .format()
                    .encode_with_random(x.into(), recipe.cast(), random(at))
            };
            let wanted: Vec<u32> = input.values().into_iter().enumerate().map(cast).collect();
            for backend in sweep.deal() {
                let setup = Setup {
                    options: RunOptions::new().seed(seed),
                    ..Setup::new(&recipe, backend)
                };
                let codes = setup.quantize(&input).codes(Part::Codes);
                assert_same_codes(
                    &codes,
                    &wanted,
                    &input.bits(),
                    format!("{dtype} with {setup:?}"),
                );
            }
        }
    }
}

#[test]
fn exact_values_never_move() {
    let mut sweep = Sweep::new(1);
    for recipe in every_format() {
        let ladder = ladder(recipe.format());
        let (values, codes): (Vec<f32>, Vec<u32>) =
            ladder.into_iter().cycle().take(1 << 18).unzip();
        for (&value, &code) in values.iter().zip(&codes).take(1 << recipe.format().bits()) {
            for random in [0, u32::MAX] {
                assert_eq!(
                    recipe
                        .format()
                        .encode_with_random(value.into(), recipe.cast(), random),
                    code,
                    "{recipe}"
                );
            }
        }
        let input = Wide::from_values(Dtype::F32, &[512, 512], &values);
        for backend in compiled(sweep.deal()) {
            let got = Setup::new(&recipe, backend)
                .quantize(&input)
                .codes(Part::Codes);
            assert_same_codes(
                &got,
                &codes,
                &input.bits(),
                format!("{recipe} on {backend}"),
            );
        }
    }
}

fn cut<T: Copy>(whole: &[T], width: usize, rows: &Range<usize>, columns: &Range<usize>) -> Vec<T> {
    whole
        .chunks(width)
        .take(rows.end)
        .skip(rows.start)
        .flat_map(|row| &row[columns.clone()])
        .copied()
        .collect()
}

#[test]
fn a_shard_gets_the_codes_that_it_has_in_the_whole() {
    let mut sweep = Sweep::new(1);
    const SHAPE: [usize; 2] = [9, 300];
    let values: Vec<f32> = varied(SHAPE[0] * SHAPE[1])
        .iter()
        .map(|value| value * 0.97)
        .collect();
    let whole = Wide::from_values(Dtype::F32, &SHAPE, &values);
    let anywhere = [
        (0..4, 0..300),
        (4..9, 0..300),
        (0..9, 128..300),
        (2..7, 1..200),
        (8..9, 77..78),
        (3..9, 151..300),
    ];
    let whole_tiles = [(4..9, 0..300), (0..9, 32..160), (3..5, 160..300)];
    let scaled = recipe(
        "tile: [1, 32], format: e2m1, rounding: stochastic, scale: e8m0 = pow2_floor(amax) / 4",
    );
    let casts = ["e4m3", "e2m1", "bf16", "int4", "codebook(-3, -1, 0.5, 4)"]
        .map(|name| (stochastic(name), &anywhere[..]));
    for (recipe, shards) in casts.into_iter().chain([(scaled, &whole_tiles[..])]) {
        // The third and fourth cross 2^32 within the tensor.
        for (top, left) in [
            (0, 0),
            (5, 3),
            ((1 << 32) - 4, (1 << 32) - 100),
            ((1 << 32) - 1, (1 << 32) - 37),
            (1 << 40, 1 << 40),
        ] {
            let compared = sweep.deal();
            let setup = |backend, row: usize, column: usize| Setup {
                options: RunOptions::new()
                    .seed(7)
                    .origin(top + row as u64, left + column as u64),
                compared: compared.clone(),
                ..Setup::new(&recipe, backend)
            };
            let narrow =
                assert_backends_agree(&setup(Backend::Reference, 0, 0), &whole, Dtype::F32);
            for &backend in &compared {
                for (rows, columns) in shards {
                    let values = cut(&values, SHAPE[1], rows, columns);
                    let shard =
                        Wide::from_values(Dtype::F32, &[rows.len(), columns.len()], &values);
                    let setup = setup(backend, rows.start, columns.start);
                    let wanted = cut(&narrow.codes(Part::Codes), SHAPE[1], rows, columns);
                    assert_same_codes(
                        &setup.quantize(&shard).codes(Part::Codes),
                        &wanted,
                        &[],
                        format!("{setup:?}"),
                    );
                }
            }
        }
    }
}

#[test]
fn an_origin_is_added_to_each_position() {
    let halves = Wide::from_values(Dtype::F32, &[4, 75], &[0.5; 300]);
    for (top, left) in [
        (3, 8),
        (3, 9),
        ((1 << 32) - 2, (1 << 32) - 21),
        (1 << 40, 1 << 40),
    ] {
        let wanted: Vec<u32> = (0..300)
            .map(|at| random_bits(7, 0, top + at / 75, left + at % 75) >> 31)
            .collect();
        for backend in backends() {
            let options = RunOptions::new().seed(7).origin(top, left);
            let setup = Setup {
                options,
                ..Setup::new(&stochastic("int8"), backend)
            };
            assert_same_codes(
                &setup.quantize(&halves).codes(Part::Codes),
                &wanted,
                &[],
                format!("{setup:?}"),
            );
        }
    }
}

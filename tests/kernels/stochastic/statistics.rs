//! Compiled kernels round without bias or correlation. Seeds are fixed, so no test passes or fails
//! by chance.

use narrowcast::{Backend, Dtype, Operation, Recipe, RunOptions, Tensor, TensorMut};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::stochastic;
use crate::support::*;

/// In standard deviations. A perfect source exceeds it once in 150,000 statistics.
const Z_BOUND: f64 = 4.5;
const SIDE: usize = 1024;

/// Which of `SIDE` by `SIDE` copies of `value` come back as `high`. The others must come back as
/// `low`.
fn goes_up(
    recipe: &Recipe,
    backend: Backend,
    seed: u64,
    value: f32,
    (low, high): (f32, f32),
) -> Vec<bool> {
    let kernel =
        Setup::new(recipe, backend).kernel(Operation::FakeQuantize, Dtype::F32, Dtype::F32);
    let values = vec![value; SIDE * SIDE];
    let mut restored = vec![f32::NAN; SIDE * SIDE];
    let input = Tensor::new(&values, &[SIDE, SIDE]).unwrap();
    let output = TensorMut::new(&mut restored, &[SIDE, SIDE]).unwrap();
    kernel
        .fake_quantize_into(input, output, &RunOptions::new().seed(seed))
        .unwrap();
    assert!(
        restored.iter().all(|&got| (got == low) | (got == high)),
        "{value} left its neighbours in {recipe}"
    );
    restored.iter().map(|&got| got == high).collect()
}

/// Tries values from just above the lower of each two neighbours to just below the upper.
fn assert_unbiased(
    sweep: &mut Sweep,
    format: &str,
    neighbours: impl IntoIterator<Item = (f64, f64)>,
) {
    let recipe = stochastic(format);
    for (low, high) in neighbours {
        for fraction in [0.0002, 0.3, 0.999] {
            let value = (low + (high - low) * fraction) as f32;
            let chance = (f64::from(value) - low) / (high - low);
            let seed = value.to_bits().into();
            for backend in compiled(sweep.deal()) {
                let ups = goes_up(&recipe, backend, seed, value, (low as f32, high as f32));
                let count = ups.iter().filter(|&&up| up).count();
                let expected = ups.len() as f64 * chance;
                let z = (count as f64 - expected) / (expected * (1.0 - chance)).sqrt();
                assert!(
                    z.abs() < Z_BOUND,
                    "{value} in {format} on {backend} has a bias of z = {z}"
                );
            }
        }
    }
}

#[test]
fn floats_are_unbiased_in_subnormals_and_beside_binade_edges() {
    let mut sweep = Sweep::new(13);
    for name in [
        "e4m3", "e5m2", "e4m3fnuz", "e3m4", "e2m3", "e3m2", "e2m1", "bf16", "f16",
    ] {
        let narrowcast::Format::Float(format) = name.parse().unwrap() else {
            panic!("{name} is no float")
        };
        let binade = 1 << format.mantissa_bits();
        // Below the least subnormal, both sides of the least normal and of the next binade, and
        // below the largest.
        let codes = [
            0,
            binade - 1,
            binade,
            2 * binade - 1,
            2 * binade,
            format.max_code() - 1,
        ];
        let neighbours = codes.map(|code| {
            (
                f64::from(format.decode(code)),
                f64::from(format.decode(code + 1)),
            )
        });
        assert_unbiased(
            &mut sweep,
            name,
            neighbours
                .into_iter()
                .flat_map(|(low, high)| [(low, high), (-high, -low)]),
        );
    }
    assert_unbiased(
        &mut sweep,
        "e8m0",
        [(0.5, 1.0), (1.0, 2.0), (2_f64.powi(-127), 2_f64.powi(-126))],
    );
}

#[test]
fn integers_are_unbiased() {
    let mut sweep = Sweep::new(5);
    assert_unbiased(
        &mut sweep,
        "int8",
        [
            (-128.0, -127.0),
            (-1.0, 0.0),
            (0.0, 1.0),
            (63.0, 64.0),
            (64.0, 65.0),
            (126.0, 127.0),
        ],
    );
    assert_unbiased(&mut sweep, "int4", [(-8.0, -7.0), (0.0, 1.0), (6.0, 7.0)]);
    assert_unbiased(&mut sweep, "uint8", [(0.0, 1.0), (254.0, 255.0)]);
}

#[test]
fn codebooks_are_unbiased() {
    let mut sweep = Sweep::new(2);
    assert_unbiased(
        &mut sweep,
        "codebook(-1, -0.25, 0.125, 0.5, 7)",
        [(-1.0, -0.25), (-0.25, 0.125), (0.125, 0.5), (0.5, 7.0)],
    );
}

/// From each element in an even column, or each in an odd one, to another element.
#[derive(Clone, Copy, Debug)]
struct Lag {
    parity: usize,
    seeds: usize,
    rows: usize,
    columns: isize,
}

impl Lag {
    fn all() -> impl Iterator<Item = Self> {
        let along_rows = [1, 2, 3, 4, 8, 16, 32, 64, 512].map(|columns| (0, 0, columns));
        let across_rows = [(1, 0), (2, 0), (16, 0), (1, 1), (1, -1), (1, 2), (1, -2)]
            .map(|(rows, columns)| (0, rows, columns));
        let across_seeds = [(1, 0, 0), (1, 0, 1), (1, 0, -2), (1, 0, 2), (1, 1, 0)];
        let steps = along_rows
            .into_iter()
            .chain(across_rows)
            .chain(across_seeds);
        steps.flat_map(|(seeds, rows, columns)| {
            [0, 1].map(|parity| Self {
                parity,
                seeds,
                rows,
                columns,
            })
        })
    }

    /// Indexes into the coins of two consecutive seeds, one grid after the other.
    fn pairs(self) -> impl Iterator<Item = (usize, usize)> {
        (0..SIDE - self.rows).flat_map(move |row| {
            (self.parity..SIDE).step_by(2).filter_map(move |column| {
                let other = column
                    .checked_add_signed(self.columns)
                    .filter(|&other| other < SIDE)?;
                Some((
                    row * SIDE + column,
                    (self.seeds * SIDE + row + self.rows) * SIDE + other,
                ))
            })
        })
    }

    /// How far the number of pairs that agree is from half.
    fn z_score(self, coins: &[bool]) -> f64 {
        let tally = |(count, same): (u32, u32), (a, b): (usize, usize)| {
            (count + 1, same + u32::from(coins[a] == coins[b]))
        };
        let (count, same) = self.pairs().fold((0, 0), tally);
        (2.0 * f64::from(same) - f64::from(count)) / f64::from(count).sqrt()
    }
}

fn coins(backend: Backend, seed: u64) -> Vec<bool> {
    [seed, seed + 1]
        .map(|seed| goes_up(&stochastic("e4m3"), backend, seed, 1.0625, (1.0, 1.125)))
        .concat()
}

#[test]
fn neighbouring_elements_rows_and_seeds_are_uncorrelated() {
    let mut sweep = Sweep::new(1);
    for seed in [0, 1, 2, u32::MAX.into(), u64::MAX - 1] {
        for backend in compiled(sweep.deal()) {
            let coins = coins(backend, seed);
            for lag in Lag::all() {
                let z = lag.z_score(&coins);
                assert!(
                    z.abs() < Z_BOUND,
                    "z = {z} for {lag:?} from seed {seed} on {backend}"
                );
            }
        }
    }
}

#[test]
fn the_statistic_catches_a_source_that_repeats_one_draw_in_fifty() {
    let fair = coins(Backend::Auto, 0);
    let mut rng = Pcg64::seed_from_u64(1);
    for lag in Lag::all() {
        let mut coins = fair.clone();
        lag.pairs()
            .filter(|_| rng.random_ratio(1, 50))
            .for_each(|(from, to)| coins[to] = coins[from]);
        let z = lag.z_score(&coins);
        assert!(z > Z_BOUND, "z = {z} for {lag:?}");
    }
}

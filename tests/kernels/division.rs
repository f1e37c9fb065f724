//! Kernels divide by multiplying, which must not show. Each row sets its own divisor.

use narrowcast::{Backend, Cast, Dtype, Format};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::backends::{Sweep, cpu_backends};
use crate::support::*;

const COLUMNS: usize = 64;

/// Rows that start with each leader, and go on with the negatives of what `magnitude` gives for it.
fn rows(dtype: Dtype, leaders: &[u32], mut magnitude: impl FnMut(f64) -> u32) -> Wide {
    let format = dtype.format();
    let mut bits = Vec::new();
    for &leader in leaders {
        bits.push(leader);
        bits.extend(
            (1..COLUMNS)
                .map(|_| magnitude(format.decode(leader).into()) | 1 << (format.bits() - 1)),
        );
    }
    Wide::from_bits(dtype, &[leaders.len(), COLUMNS], bits)
}

#[test]
fn quotients_beside_a_tie_round_as_in_the_reference() {
    let mut rng = Pcg64::seed_from_u64(1);
    let setup = Setup::new(
        &recipe("tile: [1, *], format: e4m3, scale: f32 = amax / 448"),
        Backend::Reference,
    );
    for &dtype in Dtype::ALL {
        let nearest = |value: f64| dtype.format().encode(value, Cast::SATURATING);
        // Under the second size, a correction would underflow.
        let sizes = [1.0, 2_f64.powi(-122)].into_iter().cycle().take(1024);
        let leaders: Vec<u32> = sizes
            .map(|size| nearest(size * rng.random_range(64.0..128.0)))
            .collect();
        let input = rows(dtype, &leaders, |leader| {
            let code = rng.random_range(0..0x7e);
            let tie = Format::E4M3
                .decode(code)
                .midpoint(Format::E4M3.decode(code + 1));
            nearest(f64::from(tie) * f64::from(leader as f32 / 448.0))
                .saturating_add_signed(rng.random_range(-1..=1))
        });
        assert_quantizes_alike(&setup, &input);
    }
}

#[test]
fn divisors_and_dividends_of_every_size_give_the_references_results() {
    let mut rng = Pcg64::seed_from_u64(2);
    let mut sweep = Sweep::new(1);
    let cases = [
        "format: e4m3, element: x / scale",
        "format: e4m3, element: x / scale + 0",
        "format: e2m1, element: x / scale * 1e30 + 0",
        "format: e5m2, element: x / scale * 1e38",
        "format: e4m3, element: round(x / scale, input) + 0",
        "format: int8, rounding: down, element: x / scale",
        "format: bf16, element: x / scale, value: code / scale",
        "format: e5m2, overflow: ieee, element: x, value: code / scale",
        "format: e4m3, element: x * scale, value: code * 1.37 / scale",
    ];
    for &dtype in Dtype::ALL {
        let format = dtype.format();
        let any_size = |rng: &mut Pcg64| rng.random_range(0..=format.max_code());
        let leaders: Vec<u32> = (0..1024).map(|_| any_size(&mut rng)).collect();
        let input = rows(dtype, &leaders, |leader| match rng.random_range(0..3) {
            0 => rng.random_range(0..8),
            1 => (any_size(&mut rng) >> rng.random_range(2..12))
                .min(format.encode(leader, Cast::SATURATING)),
            _ => format.encode(leader * rng.random_range(0.0..1.0), Cast::SATURATING),
        });
        for fields in cases {
            let recipe = recipe(&format!("tile: [1, *], scale: f32 = amax / 3, {fields}"));
            assert_backends_agree(&Setup::dealt(&recipe, &mut sweep), &input, Dtype::F32);
        }
    }
}

/// On a CPU these become products. Each row has one divisor, and every dividend of 24 binades
/// around it.
#[test]
fn every_quotient_of_two_bf16_values_rounds_as_in_the_reference() {
    let mut sweep = Sweep::new(1);
    let extremes = [
        0, 1, 0x007f, 0x0085, 0x0107, 0x4307, 0x4cff, 0x7180, 0x7187, 0x7e87, 0x7f7f,
    ];
    let row = |divisor: u32| {
        let dividends =
            (0..24 * 128).map(move |step| (divisor + 9 * 128).min(0x7f7f).saturating_sub(step));
        [divisor]
            .into_iter()
            .chain(dividends.chain(0..384).map(|magnitude| magnitude | 0x8000))
    };
    let divisors: Vec<u32> = (0x3f80..0x4000).chain(extremes).collect();
    let input = Wide::from_bits(
        Dtype::Bf16,
        &[divisors.len(), 1 + 27 * 128],
        divisors.into_iter().flat_map(row),
    );
    for fields in [
        "format: e4m3",
        "format: int8, element: round(x / scale, bf16)",
        "format: int8, element: x / -scale",
        "format: int8, rounding: nearest_away, element: x / scale",
        "format: int4, rounding: toward_zero, element: round(x / scale, bf16)",
        "format: e3m4, rounding: toward_zero, element: x / scale",
        "format: e5m2, rounding: nearest_away, element: x / select(scale == 0, 3, scale)",
        "format: e4m3, element: round(x / scale, bf16) + 0",
        "format: e2m1, element: round(round(x * (1.01 / scale), bf16) * 0.37, bf16)",
        "format: e5m2, element: x / scale",
        "format: float(exponent = 1, mantissa = 6, bias = 0, specials = none), element: round(x / scale, bf16)",
    ] {
        // The fastest paths need an amax.
        let scale = "scale: bf16 = select(amax < 0, 0, tile.max)";
        let recipe = recipe(&format!("tile: [1, *], {scale}, {fields}"));
        assert_quantizes_alike(&Setup::dealt(&recipe, &mut sweep), &input);
    }
}

/// On a CPU, a scale that is a power of two is found in narrow lanes.
#[test]
fn every_bf16_amax_gives_the_references_power_of_two() {
    let bits = (0..=0x7fff).flat_map(|amax: u32| [amax, amax.saturating_sub(200) | 0x8000]);
    let input = Wide::from_bits(Dtype::Bf16, &[1, 1 << 16], bits);
    for fields in [
        "format: e4m3, scale: e8m0 = pow2_floor(amax) / 256",
        "format: e2m1, scale: e8m0 = pow2_floor(amax) * 0.5",
        "format: bf16, scale: e8m0 = pow2_ceil(amax), element: x * min(1 / scale, 4) + select(amax <= 1 / scale, 1, 2)",
    ] {
        let recipe = recipe(&format!("tile: [1, 2], {fields}"));
        let setup = Setup {
            compared: cpu_backends(),
            ..Setup::new(&recipe, Backend::Reference)
        };
        assert_quantizes_alike(&setup, &input);
    }
}

//! Inputs that are hard on a kernel's fast paths.

use narrowcast::{Cast, Dtype};
use rand::RngExt;
use rand_pcg::Pcg64;

use crate::support::Wide;

/// Runs of different kinds of value, so that some tiles pass every guard and others fail each.
pub fn patterned(dtype: Dtype, shape: &[usize], rng: &mut Pcg64) -> Wide {
    let format = dtype.format();
    let count = shape.iter().product();
    let sign = 1 << (format.bits() - 1);
    let has_specials = rng.random_bool(0.3);
    let spread = [2, 12, 40, 150][rng.random_range(0..4)];
    let mut bits = Vec::new();
    while bits.len() < count {
        let kind = rng.random_range(0..10);
        let length = [1, 5, 32, 64, 200, 2000][rng.random_range(0..6)];
        let scale = 2_f64.powi(rng.random_range(-spread..=spread));
        let finite = |value: f64| format.encode(value, Cast::SATURATING);
        bits.extend((0..length).map(|_| {
            match kind {
                0 => rng.random::<u32>() & sign,
                1 if has_specials => rng.random(),
                2 if has_specials && rng.random_bool(0.1) => {
                    (format.max_code() + rng.random_range(0..3)) | (rng.random::<u32>() & sign)
                }
                3 => finite(f64::from(rng.random_range(-64..=64)) / 8.0 * scale),
                4 => finite(
                    rng.random_range(-1.0..1.0) * scale * 2_f64.powi(-rng.random_range(0..24)),
                ),
                5 => finite(f64::from(rng.random_range(1..=512)) * scale)
                    .wrapping_add_signed(rng.random_range(-1..=0)),
                6 if spread > 12 => rng.random_range(0..300) | (rng.random::<u32>() & sign),
                _ => finite((rng.random_range(-1.0..1.0) + rng.random_range(-1.0..1.0)) * scale),
            }
        }));
    }
    Wide::from_bits(dtype, shape, bits.into_iter().take(count))
}

//! What the golden vectors do not reach: other formats, other rounding modes and extreme arguments.

use std::num::FpCategory;

use half::{bf16, f16};
use narrowcast_ir::scalar::{self, E8M0, convert, from_integer, round_to_precision, scaleb, split};
use narrowcast_ir::{Cast, FloatFormat, Format, Overflow, Rounding, Specials, random_bits};

use crate::any_nan;

fn small_formats() -> impl Iterator<Item = FloatFormat> {
    Format::named().filter_map(|(_, format)| match format {
        Format::Float(float) if float.bits() <= 8 => Some(float),
        _ => None,
    })
}

fn random_words() -> impl Iterator<Item = u64> {
    (0..4000).map(|i| u64::from(random_bits(1, 0, 0, i)) << 32 | u64::from(random_bits(1, 0, 1, i)))
}

#[test]
fn the_distance_of_codes_counts_the_values_between_them() {
    for format in small_formats() {
        let codes = 0..1 << format.bits();
        let mut values: Vec<f32> = codes.clone().map(|code| format.decode(code)).collect();
        values.retain(|value| !value.is_nan());
        values.sort_by(f32::total_cmp);
        values.dedup();
        let rank = |code| {
            values
                .iter()
                .position(|&value| value == format.decode(code))
        };
        let ranks: Vec<_> = codes.map(|code| (code, rank(code))).collect();
        for (a, from) in &ranks {
            for (b, to) in &ranks {
                let steps = from.zip(*to).map(|(from, to)| from.abs_diff(to) as u64);
                assert_eq!(
                    format.distance(a | 0x100, *b),
                    steps,
                    "{format:?}: {a:#x} to {b:#x}"
                );
            }
        }
    }
}

#[test]
fn nan_is_at_no_distance() {
    assert_eq!(
        [
            scalar::distance(f64::NAN, 1.0),
            scalar::distance(f16::ONE, f16::NAN)
        ],
        [None; 2]
    );
}

#[test]
fn a_code_is_classified_by_its_own_formats_range() {
    for format in small_formats() {
        for code in 0..1 << format.bits() {
            let value = f64::from(format.decode(code));
            let is_subnormal = value != 0.0 && value.abs() < format.min_normal().into();
            let class = if is_subnormal {
                FpCategory::Subnormal
            } else {
                value.classify()
            };
            assert_eq!(format.classify(code), class, "{format:?}: {code:#x}");
            assert_eq!(format.classify_scaled(code, E8M0::from_bits(0)), class);
            assert_eq!(format.classify_scaled(code, E8M0::from_bits(254)), class);
            assert_eq!(format.classify_scaled(code, E8M0::NAN), FpCategory::Nan);
        }
    }
}

#[test]
fn a_wide_integer_rounds_once() {
    let tie = (1 << 63) + (1 << 55);
    assert_eq!(from_integer::<bf16>(tie).to_bits(), 0x5f00);
    assert_eq!(from_integer::<bf16>(tie + 1).to_bits(), 0x5f01);
    assert_eq!(from_integer::<bf16>(-tie - 1).to_bits(), 0xdf01);
    assert_eq!(from_integer::<f16>(65520), f16::INFINITY);

    let near_ties = random_words()
        .map(|word| (i128::from(word as i32 >> 6) << (word >> 58)) + i128::from(word % 3) - 1);
    for integer in near_ties.chain([0, i128::MIN, i128::MAX]) {
        assert_eq!(
            from_integer::<f32>(integer).to_bits(),
            (integer as f32).to_bits(),
            "{integer}"
        );
        assert_eq!(
            from_integer::<f64>(integer).to_bits(),
            (integer as f64).to_bits(),
            "{integer}"
        );
    }
}

#[test]
fn half_misses_the_low_bits_of_an_f64() {
    let for_bf16 = 1.0 + 1.0 / 256.0 + f64::EPSILON;
    let for_f16 = 1.0 + 1.0 / 2048.0 + f64::EPSILON;
    assert_eq!(
        (bf16::from_f64(for_bf16), f16::from_f64_const(for_f16)),
        (bf16::ONE, f16::ONE)
    );
    assert_eq!(convert::<bf16>(for_bf16), bf16::ONE + bf16::EPSILON);
    assert_eq!(convert::<f16>(for_f16), f16::ONE + f16::EPSILON);
}

#[test]
fn scaleb_is_one_multiplication() {
    for word in random_words() {
        let value = f64::from_bits(word);
        let exponent = (word % 2046) as i32 - 1022;
        let product = value * f64::from_bits(((exponent + 1023) as u64) << 52);
        assert_eq!(
            scaleb(value, exponent).to_bits(),
            convert::<f64>(product).to_bits()
        );
    }
    assert_eq!(
        [scaleb(-2.0, i32::MAX), scaleb(0.5, i32::MIN)],
        [f64::NEG_INFINITY, 0.0]
    );
}

#[test]
fn rounding_to_a_precision_is_a_cast_to_a_shorter_mantissa() {
    for precision in 2..=f16::MANTISSA_DIGITS {
        let format = FloatFormat::new(5, precision - 1, 15, Specials::Ieee).unwrap();
        for &rounding in Rounding::ALL {
            for word in random_words() {
                let value = scaleb(f64::from(word as i16 >> 3), (word >> 58) as i32 - 48);
                let cast = format.decode(format.encode(value, Cast::new(rounding, Overflow::Ieee)));
                let rounded: f16 = round_to_precision(value, precision, rounding).unwrap();
                assert_eq!(
                    rounded.to_f32().to_bits(),
                    cast.to_bits(),
                    "{value} to {precision}, {rounding}"
                );
            }
        }
    }
}

#[test]
fn a_split_within_one_type_loses_nothing() {
    let extremes = [
        f64::MIN_POSITIVE,
        f64::from_bits(0x0003_4567_89ab_cdef),
        f64::MAX / 2.0,
    ];
    for value in random_words()
        .map(f64::from_bits)
        .filter(|value| value.abs() < 1e307)
        .chain(extremes)
    {
        for &rounding in Rounding::ALL {
            let (high, low) = split::<f64>(value, 27, rounding).unwrap();
            assert!(
                high + low == value && high.to_bits().trailing_zeros() >= 27,
                "{value}, {rounding}"
            );
        }
    }
}

#[test]
fn a_count_of_bits_that_no_type_has_is_refused() {
    assert_eq!(split::<f64>(1.0, u32::MAX, Rounding::NearestEven), None);
    assert_eq!(
        round_to_precision::<f64>(1.0, u32::MAX, Rounding::NearestEven),
        None
    );
}

#[test]
fn widening_agrees_with_half_on_every_code() {
    for code in 0..=u16::MAX {
        let a = bf16::from_bits(code);
        let b = f16::from_bits(code);
        assert_eq!(
            convert::<f32>(a).to_bits(),
            any_nan(a.to_f32()).to_bits(),
            "{code:#x}"
        );
        assert_eq!(
            convert::<f64>(b).to_bits(),
            any_nan(b.to_f64()).to_bits(),
            "{code:#x}"
        );
    }
}

//! Each case that an upstream header gets wrong, as `docs/upstream.md` lists them.

use std::num::FpCategory;

use half::bf16;
use narrowcast_ir::Rounding::{NearestEven, TowardZero};
use narrowcast_ir::scalar::{self, E8M0, convert, from_integer, round_to_precision, split};
use narrowcast_ir::{Cast, FloatFormat};

use crate::ck::STOCHASTIC;

const E2M1: FloatFormat = FloatFormat::E2M1;
const E2M3: FloatFormat = FloatFormat::E2M3;
const E3M2: FloatFormat = FloatFormat::E3M2;

fn pow2(exponent: i32) -> f64 {
    2_f64.powi(exponent)
}

fn nearest(format: FloatFormat, value: f64) -> f32 {
    format.decode(format.encode(value, Cast::SATURATING))
}

fn stochastic(format: FloatFormat, value: f64, random: u32) -> f32 {
    format.decode(format.encode_with_random(value, STOCHASTIC, random))
}

#[test]
fn a_zero_keeps_its_sign() {
    assert_eq!(E2M1.encode(-0.0, Cast::SATURATING), 0b1000);
}

#[test]
fn a_value_just_past_the_largest_saturates() {
    assert_eq!(
        [nearest(E2M1, 7.0), nearest(E2M3, 7.75), nearest(E3M2, 30.0)],
        [6.0, 7.5, 28.0]
    );
}

#[test]
fn a_large_overflow_keeps_its_sign() {
    assert_eq!([nearest(E2M1, -9.0), stochastic(E2M1, -9.0, 0)], [-6.0; 2]);
}

#[test]
fn nan_becomes_the_largest_value_where_there_is_no_nan() {
    assert_eq!(
        [nearest(E2M1, f64::NAN), stochastic(E2M1, f64::NAN, 0)],
        [6.0; 2]
    );
}

#[test]
fn stochastic_rounding_does_not_wrap() {
    assert_eq!(stochastic(E2M1, 6.5, 0xc000_0000), 6.0);
}

#[test]
fn stochastic_fp6_saturates_to_its_own_largest_value() {
    assert_eq!(stochastic(E2M3, 31.25, 0), 7.5);
}

#[test]
fn stochastic_rounding_sees_the_low_bits_of_a_tiny_value() {
    assert_eq!(stochastic(E2M1, pow2(-30), u32::MAX), 0.5);
}

#[test]
fn a_nan_scale_decodes_to_nan() {
    assert!(E2M1.decode_scaled(1, E8M0::from_bits(255)).is_nan());
}

#[test]
fn zero_is_not_subnormal() {
    assert_eq!(E2M1.classify(0), FpCategory::Zero);
}

#[test]
fn an_integer_rounds_to_nearest() {
    assert_eq!(from_integer::<bf16>(259).to_f32(), 260.0);
}

#[test]
fn an_f64_rounds_once() {
    assert_eq!(
        convert::<bf16>(1.0 + pow2(-8) + pow2(-52)).to_f64(),
        1.0 + pow2(-7)
    );
}

#[test]
fn an_integer_may_be_wider_than_32_bits() {
    assert_eq!(from_integer::<bf16>(1 << 32).to_f64(), pow2(32));
}

#[test]
fn negating_a_nan_flips_only_its_sign() {
    assert_eq!((-bf16::from_bits(0x7fc0)).to_bits(), 0xffc0);
}

#[test]
fn bf16_has_the_limits_of_its_format() {
    assert_eq!(
        [bf16::EPSILON.to_f64(), FloatFormat::BF16.epsilon().into()],
        [pow2(-7); 2]
    );
    assert_eq!(
        [
            bf16::MIN_POSITIVE.to_f64(),
            FloatFormat::BF16.min_normal().into()
        ],
        [pow2(-126); 2]
    );
    assert_eq!(bf16::MANTISSA_DIGITS, 8);
}

#[test]
fn ulp_is_a_number_between_one_and_two_and_nan_for_nan() {
    assert_eq!(f64::from(scalar::ulp(1.0_f32)), pow2(-23));
    assert!(scalar::ulp(f32::NAN).is_nan());
}

#[test]
fn distance_crosses_zero() {
    assert_eq!(scalar::distance(0.0, -f32::from_bits(1)), Some(1));
    assert_eq!(
        scalar::distance(f64::MIN, f64::MAX),
        Some(2 * f64::MAX.to_bits())
    );
}

#[test]
fn a_negative_value_rounds_in_the_given_direction() {
    assert_eq!(round_to_precision(-1.75_f32, 2, TowardZero), Some(-1.5_f32));
    assert_eq!(split(-1.75_f32, 22, TowardZero), Some((-1.5_f32, -0.25)));
}

#[test]
fn a_split_that_overflows_is_refused() {
    assert_eq!(split::<f32>(f32::MAX, 1, NearestEven), None);
}

#[test]
fn rounding_to_a_precision_underflows_and_overflows() {
    let rounded = [1e-46, 1e39, f64::INFINITY].map(|x| round_to_precision(x, 24, NearestEven));
    assert_eq!(
        rounded,
        [Some(0.0), Some(f32::INFINITY), Some(f32::INFINITY)]
    );
}

#[test]
fn negative_zero_and_negative_nan_have_a_minus_sign() {
    assert!(convert::<bf16>(-0.0).is_sign_negative());
    assert!(bf16::from_bits(0xffc0).is_sign_negative());
}

#[test]
fn packing_keeps_a_nan() {
    assert_eq!(scalar::pack_bf16(f32::from_bits(0x7f80_0001), 0.0), 0x7fff);
}

#[test]
fn a_subnormal_scale_stays_a_power_of_two() {
    assert_eq!(
        f64::from(scalar::scale_from_amax(
            pow2(127) as f32,
            1.0,
            true,
            0.0,
            f32::MAX
        )),
        pow2(-127)
    );
}

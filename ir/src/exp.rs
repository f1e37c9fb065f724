//! The definition of `exp`: plain f32 operations, so that every machine gives the same bits.

/// Beyond these, every result is zero or infinite.
pub const RANGE: (f32, f32) = (-104.0, 89.0);
/// ln 2 in two pieces. The first is short, so its product with any exponent is exact.
pub const LN_2: [f32; 2] = [355.0 / 512.0, -0.000_212_194_44];
/// The minimax fit of `(exp(r) - 1 - r) / r^2` for `|r| <= ln(2) / 2`, highest power first.
pub const COEFFICIENTS: [f32; 5] = [
    0.001_381_457_4,
    0.008_368_74,
    0.041_668_39,
    0.166_665_21,
    0.499_999_94,
];

/// `exp(a) = 2^n * exp(r)`, where `n` is the integer nearest to `a / ln 2` and `r = a - n ln 2`
/// (Cody and Waite).
pub fn exp(a: f32) -> f32 {
    let a = a.clamp(RANGE.0, RANGE.1);
    let exponent = (a * std::f32::consts::LOG2_E).round_ties_even();
    let r = a - exponent * LN_2[0] - exponent * LN_2[1];
    let polynomial = COEFFICIENTS[1..]
        .iter()
        .fold(COEFFICIENTS[0], |sum, coefficient| sum * r + coefficient);
    let mantissa = polynomial * (r * r) + r + 1.0;
    (f64::from(mantissa) * crate::format::exp2(exponent as i32)) as f32
}

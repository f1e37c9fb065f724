//! A cast as a count of comparisons in 16-bit lanes.
//!
//! A threshold is the largest input magnitude below a code. For E2M1 under a scale of 1 and nearest
//! even, where `<` marks the input just before:
//!
//! ```text
//! code        0      1       2      3       4     5      6   7
//! threshold     0.25   <0.75   1.25   <1.75   2.5   <3.5   5
//! ```

use super::encode::with_sign;
use super::shifted::BINADE;
use crate::kernel::Value;
use crate::kernel::lane::{Program, Type};
use crate::{Cast, FloatFormat};

pub(super) fn encode(
    p: &mut Program,
    format: FloatFormat,
    cast: Cast,
    adds_zero: bool,
    code: Value,
    (single, repeating): (&[Value], &[Value]),
) -> Value {
    let magnitude = p.and(code, 0x7fff);
    let mut count = p.constant(Type::I16, 0);
    for &threshold in repeating {
        // `ceil((magnitude - threshold) / BINADE)` counts the threshold and its doublings that are
        // exceeded.
        let binade_below = p.add(threshold, 1 - BINADE);
        let excess = p.usub_sat(magnitude, binade_below);
        let binades = p.ushr(excess, BINADE.ilog2());
        count = p.add(count, binades);
    }
    for &threshold in single {
        let minus_one_if_beyond = p.sgt(magnitude, threshold);
        count = p.sub(count, minus_one_if_beyond);
    }
    // Of the codes with a sign bit, only -0 loses it by stepping down.
    let signed = if adds_zero { p.usub_sat(code, 1) } else { code };
    let negative = p.is_negative(signed, Type::I8);
    let count = p.unarrow(count, Type::I8);
    let count = if repeating.is_empty() {
        count
    } else {
        p.umin(count, format.max_code())
    };
    with_sign(p, format, cast, count, negative)
}

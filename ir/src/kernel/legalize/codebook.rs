//! From f32 to the codes of a codebook.

use super::decode::{byte_planes, from_table};
use super::rounding::Mode;
use crate::kernel::Value;
use crate::kernel::lane::{FloatOp, Program, Type};
use crate::{Codebook, Rounding};

pub(super) fn encode(
    p: &mut Program,
    codebook: &Codebook,
    rounding: Rounding,
    value: Value,
) -> Value {
    if rounding != Rounding::Stochastic {
        let rung = count(p, codebook.thresholds(), FloatOp::Lt, value);
        return code_of_rung(p, codebook, rung);
    }
    // Step up from the entry below with a probability that is the fraction of the gap already
    // covered.
    let values = &Vec::from_iter(codebook.rungs().iter().map(|rung| rung.value));
    let lower = count(
        p,
        values[1..values.len() - 1].iter().copied(),
        FloatOp::Le,
        value,
    );
    let gaps: Vec<f32> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let start = from_table(p, values, lower);
    let gap = from_table(p, &gaps, lower);
    let excess = p.fsub(value, start);
    let fraction = p.fdiv(excess, gap);
    let fraction = p.fgreater(fraction, 0.0);
    let fraction = p.flesser(fraction, 1.0);
    let step = Mode {
        rounding,
        negative: p.constant(Type::I32, 0),
    }
    .round_to_integer(p, fraction);
    let step = p.unarrow(step, Type::I8);
    let rung = p.add(lower, step);
    code_of_rung(p, codebook, rung)
}

/// The code of a value, from its place among the rising values.
pub(super) fn code_of_rung(p: &mut Program, codebook: &Codebook, rung: Value) -> Value {
    let codes = Vec::from_iter(codebook.rungs().iter().map(|rung| u16::from(rung.code)));
    if codes.iter().zip(0..).all(|(&code, rung)| code == rung) {
        rung
    } else {
        byte_planes(p, &codes, rung)[0]
    }
}

/// How many thresholds compare so with the value, as a byte.
fn count(
    p: &mut Program,
    thresholds: impl Iterator<Item = f32>,
    comparison: FloatOp,
    value: Value,
) -> Value {
    let mut total = p.constant(Type::I32, 0);
    for threshold in thresholds {
        let threshold = p.constant(Type::I32, threshold);
        let minus_one_if_so = p.float(comparison, threshold, value);
        total = p.sub(total, minus_one_if_so);
    }
    p.unarrow(total, Type::I8)
}

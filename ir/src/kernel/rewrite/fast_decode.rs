//! The fast path from a small float times a power of two to bf16, where the product needs no
//! rounding.

use super::FastPath;
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program, decode_shifts, widens_to_bf16};
use crate::math::{Binary, Level};
use crate::{Cast, Dtype, Format};

pub(super) fn apply(program: &mut Program, encode: Value) -> Option<FastPath> {
    if program[encode].op != Op::Encode(Format::BF16, Cast::IEEE) {
        return None;
    }
    let mut product = &program[program[encode].args[0]];
    // Within the factor's range, no product saturates.
    if product.op == Op::Saturate(Dtype::Bf16) {
        product = &program[product.args[0]];
    }
    let (element, factor) = match (&product.op, &product.args[..]) {
        (Op::Binary(Binary::Mul), &[a, b] | &[b, a]) if program[b].level < Level::Element => (a, b),
        _ => return None,
    };
    let Op::Decode(Format::Float(format)) = program[element].op else {
        return None;
    };
    if !(program[element].level == Level::Element
        && widens_to_bf16(format)
        && program.is_power_of_two(factor))
    {
        return None;
    }
    let (least, greatest) = decode_shifts(format);
    let is_large_enough = program.at_least_power(factor, least);
    let is_small_enough = program.at_most_power(factor, greatest);
    let value = program.push(
        Op::DecodeShifted(format),
        &[program[element].args[0], factor],
    );
    Some(FastPath {
        conditions: vec![program.both(is_large_enough, is_small_enough)],
        value,
    })
}

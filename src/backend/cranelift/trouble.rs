//! Tests whether a guard fails in any lane of a step.

use cranelift_codegen::ir::types::I16X8;
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::Value;
use narrowcast_ir::internal::lane::{Op, Program};

use super::emitter::Emitter;
use super::instructions::low_half_excess;

#[derive(Clone, Copy)]
pub(super) enum Trouble {
    /// Any bit of the value.
    Bits(Value),
    /// A low half of the value above the limit. One test of the greatest serves all parts.
    Excess(Value, u16),
}

impl Trouble {
    pub fn new(program: &Program, trouble: Value) -> Self {
        match program[trouble].op {
            Op::LowHalfExcess(limit) => Self::Excess(program[trouble].args[0], limit),
            _ => Self::Bits(trouble),
        }
    }

    /// The value whose parts go to [`merge`](Self::merge).
    pub fn tested(self) -> Value {
        let (Self::Bits(value) | Self::Excess(value, _)) = self;
        value
    }

    pub fn merge(self, e: &mut Emitter, so_far: Option<ir::Value>, part: ir::Value) -> ir::Value {
        let part = e.cast(part, I16X8);
        match (self, so_far) {
            (_, None) => part,
            (Self::Bits(_), Some(so_far)) => e.ins().bor(so_far, part),
            (Self::Excess(..), Some(so_far)) => e.ins().umax(so_far, part),
        }
    }

    pub fn is_anywhere(self, e: &mut Emitter, merged: ir::Value) -> ir::Value {
        let bits = if let Self::Excess(_, limit) = self { low_half_excess(e, merged, limit) } else { merged };
        e.ins().vany_true(bits)
    }
}

//! Outputs that follow from a code of at most four bits and one byte for each tile, such as an
//! 8-bit scale, are computed once for each of the 256 times 16 cases. Elements then only look them
//! up.

use narrowcast_ir::internal::lane::{IntOp, Op, Program, Tier, Type};
use narrowcast_ir::internal::{Level, Value};

use super::panel::Spread;
use crate::schedule::stage::Stage;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Palette {
    /// The load of the tile's byte.
    pub key: Value,
    /// The element's code, which is below 16.
    pub code: Value,
    /// The value that the element stores, from the general tier, which needs no guard.
    pub output: Value,
}

impl Palette {
    /// A palette that can take all the tiles' and the elements' work.
    pub(super) fn find(
        program: &Program,
        tile: &Stage,
        tiers: &[Tier],
        spread: Spread,
    ) -> Option<Self> {
        let (&[key], &[store], Spread::PerRound(_)) =
            (&tile.loads[..], &tiers.last()?.stores[..], spread)
        else {
            return None;
        };
        let code = program
            .values()
            .find(|&value| program[value].level == Level::Element && is_nibble(program, value))?;
        let needed = program.reachable([store.value], |value, inst| {
            if value == code { &[] } else { &inst.args[..] }
        });
        let is_another_source = |&value: &Value| {
            let inst = &program[value];
            value != key
                && inst.level > Level::Tensor
                && matches!(inst.op, Op::Load(..) | Op::Reduce(..) | Op::Coordinate(_))
        };
        let is_loaded = program[code]
            .args
            .iter()
            .any(|&arg| matches!(program[arg].op, Op::Load(..)));
        (program[key].ty == Type::I8 && is_loaded && !needed.iter().any(is_another_source))
            .then_some(Self {
                key,
                code,
                output: store.value,
            })
    }
}

/// Whether a byte is masked to less than 16.
fn is_nibble(program: &Program, value: Value) -> bool {
    program[value].op == Op::Int(IntOp::And)
        && program[value]
            .args
            .iter()
            .any(|&arg| matches!(program[arg].op, Op::Const(Type::I8, ..16)))
}

//! Tile values that follow from a single byte, such as an 8-bit scale, are computed once for each
//! of its 256 values.

use narrowcast_ir::internal::lane::{Op, Program, Type};
use narrowcast_ir::internal::{Level, Value};

/// The fewest operations that a table must save for each tile to pay for the look-up.
const MIN_SAVING: usize = 10;
/// Bounds on a table's size, and on the time spent choosing its key.
const MAX_VALUES: usize = 12;
const MAX_CANDIDATES: usize = 32;

#[derive(Debug)]
pub(crate) struct Table {
    pub key: Value,
    pub values: Vec<Value>,
}

impl Table {
    /// The table that takes the most work off each tile. Elements read `wanted`, and tiles compute
    /// `stored` anyway.
    pub(super) fn best(program: &Program, wanted: &[Value], stored: &[Value]) -> Option<Self> {
        let work = |roots: Vec<Value>| {
            program.reachable(roots, |_, inst| {
                if inst.level == Level::Tile {
                    &inst.args[..]
                } else {
                    &[]
                }
            })
        };
        let cost = |roots: Vec<Value>| {
            work(roots)
                .iter()
                .filter(|&&value| program[value].level == Level::Tile)
                .count()
        };
        let untabulated = cost([wanted, stored].concat());
        let is_tile_byte =
            |&value: &Value| program[value].level == Level::Tile && program[value].ty == Type::I8;
        let tables = work(wanted.to_vec())
            .into_iter()
            .filter(is_tile_byte)
            .take(MAX_CANDIDATES)
            .map(|key| {
                let follows = follows_from(program, key);
                let (values, rest): (Vec<Value>, Vec<Value>) =
                    wanted.iter().partition(|value| follows[value.index()]);
                (cost([&rest, stored, &[key]].concat()), Self { key, values })
            });
        let worthwhile = tables.filter(|(cost, table)| {
            cost + MIN_SAVING <= untabulated && table.values.len() <= MAX_VALUES
        });
        worthwhile
            .min_by_key(|(cost, _)| *cost)
            .map(|(_, table)| table)
    }
}

/// For each value, whether it is the same in any two tiles with the same key.
fn follows_from(program: &Program, key: Value) -> Vec<bool> {
    let mut follows: Vec<bool> = Vec::new();
    for value in program.values() {
        let inst = &program[value];
        let is_derived = !matches!(inst.op, Op::Load(..) | Op::Reduce(..))
            && inst.args.iter().all(|arg| follows[arg.index()]);
        follows.push(value == key || inst.level < Level::Tile || is_derived);
    }
    follows
}

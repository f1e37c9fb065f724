//! Fills and reads the schedule's [`Table`].
//!
//! Each key has a row with one whole vector for each value, since Cranelift spends three instructions on a
//! broadcast from memory whose result is used twice.

use std::mem::offset_of;

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16, I64};
use narrowcast_ir::internal::Value;

use super::call::{Call, Scratch};
use super::emitter::{Address, Emitter, VECTOR};
use super::instructions::vector_type;
use super::lanes::{Lanes, Source};
use crate::backend::phase::Args;
use crate::schedule::{KEPT_OFFSET, Table};

const KEYS: usize = 256;

fn row_bits(table: &Table) -> usize {
    8 * VECTOR * table.values.len()
}

/// Returns the address of the first row.
pub(super) fn fill(e: &mut Emitter, call: &Call, table: &Table, scratch: &Scratch) -> Address {
    if !call.schedule.takes_blocks {
        let rows = e.allocate(KEYS * row_bits(table) / 8);
        compute(e, call, table, scratch, rows);
        return rows;
    }
    let kept = Address::from(call.field(e, offset_of!(Args, kept)));
    let flag = e.load(I64, kept);
    let is_empty = e.compare(IntCC::Equal, flag, 0);
    e.when(is_empty, |e| {
        compute(e, call, table, scratch, kept.plus(KEPT_OFFSET));
        e.store(is_empty, kept);
    });
    kept.plus(KEPT_OFFSET)
}

fn compute(e: &mut Emitter, call: &Call, table: &Table, scratch: &Scratch, rows: Address) {
    let (program, keys) = (&call.schedule.program, e.allocate(VECTOR));
    let columns: Vec<Address> =
        table.values.iter().map(|&value| e.allocate(KEYS * call.lane_bytes(value))).collect();
    let cell = |e: &mut Emitter, column: usize, key| {
        e.entry(columns[column], key, 8 * call.lane_bytes(table.values[column]))
    };

    e.repeat(0, KEYS, VECTOR, |e, first| {
        let (byte, steps) = (e.ins().ireduce(I8, first), e.constant_lanes(I8X16, |lane| lane as u64));
        let bytes = e.ins().splat(I8X16, byte);
        let bytes = e.ins().iadd(bytes, steps);
        e.store(bytes, keys);
        let mut lanes =
            Lanes::new(program, VECTOR, scratch.tensor_sources().chain([(table.key, Source::Array(keys))]));
        lanes.interleave(e, &table.values, |e, column, part, register| {
            let to = cell(e, column, first);
            e.store(register, to.plus(part * VECTOR));
        });
    });
    e.repeat(0, KEYS, 1, |e, key| {
        let row = e.entry(rows, key, row_bits(table));
        for (column, &value) in table.values.iter().enumerate() {
            let (ty, from) = (vector_type(program[value].ty), cell(e, column, key));
            let vector = e.load_splat(ty, from);
            e.store(vector, row.plus(column * VECTOR));
        }
    });
}

/// Where the table's values are for the key at that address.
pub(super) fn look_up(e: &mut Emitter, table: &Table, rows: Address, key: Address) -> Vec<(Value, Source)> {
    let key = e.load(I8, key);
    let key = e.ins().uextend(I64, key);
    let row = e.entry(rows, key, row_bits(table));
    table
        .values
        .iter()
        .enumerate()
        .map(|(column, &value)| (value, Source::Splatted(row.plus(column * VECTOR))))
        .collect()
}

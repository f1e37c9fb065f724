//! What the stages of a phase share.

use std::collections::BTreeMap;
use std::mem::offset_of;

use cranelift_codegen::ir;
use cranelift_codegen::ir::types::I64;
use narrowcast_ir::internal::{Port, Value};

use super::emitter::{Address, Emitter};
use super::lanes::Source;
use crate::backend::phase::{Args, Array, array_offset};
use crate::schedule::Schedule;

/// What a phase knows: the kernel, and where its [`Args`] are. Fields are loaded where they are needed, so that
/// they hold no registers.
pub(super) struct Call<'a> {
    pub schedule: &'a Schedule,
    pub args: Address,
}

impl Call<'_> {
    pub fn field(&self, e: &mut Emitter, offset: usize) -> ir::Value {
        e.load(I64, self.args.plus(offset))
    }

    pub fn rows(&self, e: &mut Emitter) -> ir::Value {
        self.field(e, offset_of!(Args, rows))
    }

    pub fn columns(&self, e: &mut Emitter) -> ir::Value {
        self.field(e, offset_of!(Args, columns))
    }

    pub fn bits(&self, port: Port) -> usize {
        self.schedule.bits(port)
    }

    pub fn stride(&self, e: &mut Emitter, port: Port) -> ir::Value {
        self.field(e, array_offset(port) + offset_of!(Array, stride))
    }

    pub fn start(&self, e: &mut Emitter, port: Port) -> Address {
        self.field(e, array_offset(port) + offset_of!(Array, start)).into()
    }

    /// The address of an entry of a port's array.
    pub fn entry(&self, e: &mut Emitter, port: Port, row: ir::Value, column: ir::Value) -> Address {
        let (start, stride) = (self.start(e, port), self.stride(e, port));
        let skipped = e.mul(row, stride);
        let row_start = e.entry(start, skipped, 8);
        e.entry(row_start, column, self.bits(port))
    }

    pub fn lane_bytes(&self, value: Value) -> usize {
        self.schedule.program[value].ty.bytes_per_lane()
    }
}

/// The part of the tensor that a unit covers.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub top: ir::Value,
    pub bottom: ir::Value,
    pub left: ir::Value,
    pub width: ir::Value,
    pub tile_width: ir::Value,
    pub tiles: ir::Value,
}

/// Stack memory that one stage leaves for the next.
pub(super) struct Scratch {
    /// One entry for each of the tensor's values.
    pub tensor: Vec<(Value, Address)>,
    /// An array for each of the tiles' values, with an entry for each tile of the panel.
    pub tiles: BTreeMap<Value, Address>,
    /// The rows of the schedule's table, if it has one.
    pub table: Option<Address>,
}

impl Scratch {
    pub fn tensor_sources(&self) -> impl Iterator<Item = (Value, Source)> {
        self.tensor.iter().map(|&(value, address)| (value, Source::Invariant(address)))
    }
}

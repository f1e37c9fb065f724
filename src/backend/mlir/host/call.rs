//! What every phase knows: the kernel, and its arguments.

use std::mem::offset_of;

use narrowcast_ir::internal::{Port, Value as Lane};

use super::cpu::Cpu;
use super::vectors::Vectors;
use crate::backend::mlir::lanes::{Lanes, scalar_type};
use crate::backend::mlir::ops::Operand;
use crate::backend::mlir::text::{Builder, I64, Scalar, Type, Value};
use crate::backend::phase::{Args, Array, array_offset};
use crate::schedule::{KEPT_OFFSET, Schedule};

pub(super) const POINTER: Type = Type::of(Scalar::Pointer(0));
const CACHE_LINE: usize = 64;
/// How far a prefetch runs ahead of its use, to cover the time that memory takes.
pub(super) const PREFETCH_BYTES: usize = 1024;

/// Fields of the [`Args`] are loaded where they are needed, so that they hold no registers.
pub(super) struct Call<'a> {
    pub schedule: &'a Schedule,
    pub cpu: Cpu,
    pub in_order: Vectors,
    pub args: Value,
}

impl Call<'_> {
    pub fn field(&self, b: &mut Builder, ty: Type, offset: usize) -> Value {
        let at = b.offset(self.args, offset);
        b.load(ty, at, ty.bytes())
    }

    pub fn rows(&self, b: &mut Builder) -> Value {
        self.field(b, I64, offset_of!(Args, rows))
    }

    pub fn columns(&self, b: &mut Builder) -> Value {
        self.field(b, I64, offset_of!(Args, columns))
    }

    pub fn bits(&self, port: Port) -> usize {
        self.schedule.bits(port)
    }

    pub fn stride(&self, b: &mut Builder, port: Port) -> Value {
        self.field(b, I64, array_offset(port) + offset_of!(Array, stride))
    }

    pub fn start(&self, b: &mut Builder, port: Port) -> Value {
        self.field(b, POINTER, array_offset(port) + offset_of!(Array, start))
    }

    /// The address of an entry of a port's array.
    pub fn entry(&self, b: &mut Builder, port: Port, row: Value, column: Value) -> Value {
        let (start, stride) = (self.start(b, port), self.stride(b, port));
        let skipped = b.mul(row, stride);
        let row_start = b.offset(start, skipped);
        b.entry(row_start, column, self.bits(port))
    }

    /// Memory for the schedule's table or palette.
    pub fn kept(&self, b: &mut Builder, bytes: usize) -> Value {
        if !self.schedule.takes_blocks {
            return b.allocate(bytes);
        }
        let kept = self.field(b, POINTER, offset_of!(Args, kept));
        b.offset(kept, KEPT_OFFSET)
    }

    /// Fills that memory, unless the call for an earlier block has.
    pub fn fill_kept(&self, b: &mut Builder, fill: impl FnOnce(&mut Builder)) {
        if !self.schedule.takes_blocks || self.schedule.kept_bytes() == 0 {
            return fill(b);
        }
        let kept = self.field(b, POINTER, offset_of!(Args, kept));
        let (flag, one) = (b.load(I64, kept, 8), b.number(I64, 1));
        let is_empty = b.compare("eq", flag, 0);
        b.when(is_empty, |b| {
            fill(b);
            b.store(one, kept, 8);
        });
    }

    pub fn lane_type(&self, lane: Lane) -> Type {
        scalar_type(self.schedule.program[lane].ty)
    }

    /// So many lanes, of which these values are known.
    pub fn lanes<'a>(&'a self, vectors: &'a Vectors, count: usize, known: &[(Lane, Value)]) -> Lanes<'a> {
        let mut lanes = Lanes::new(&self.schedule.program, vectors, count);
        known.iter().for_each(|&(lane, value)| lanes.set(lane, value));
        lanes
    }
}

/// Shorthands for a CPU's loops and memory.
impl Builder {
    pub(super) fn range(
        &mut self,
        start: impl Operand,
        end: impl Operand,
        step: usize,
    ) -> (Value, Value, Value) {
        (self.number(I64, start), self.number(I64, end), self.number(I64, step))
    }

    pub(super) fn each(
        &mut self,
        (start, end, step): (impl Operand, impl Operand, usize),
        body: impl FnOnce(&mut Self, Value),
    ) {
        let range = self.range(start, end, step);
        self.repeat(range, body);
    }

    pub(super) fn divide_up(&mut self, a: Value, divisor: impl Operand) -> Value {
        let sum = self.add(a, divisor);
        let below = self.sub(sum, 1);
        self.div(below, divisor)
    }

    /// The address of entry `index` of an array of `bits`-wide entries. That entry must start on a byte.
    pub(super) fn entry(&mut self, array: Value, index: Value, bits: usize) -> Value {
        let group = 8 >> bits.trailing_zeros().min(3);
        let groups = if group == 1 { index } else { self.div(index, group) };
        let bytes = self.mul(groups, group * bits / 8);
        self.offset(array, bytes)
    }

    /// Loads the entries of an array from `index` on.
    pub(super) fn load_entries(&mut self, ty: Type, array: Value, index: Value) -> Value {
        let from = self.entry(array, index, ty.bits());
        self.load(ty, from, 1)
    }

    pub(super) fn store_entries(&mut self, a: Value, array: Value, index: Value) {
        let to = self.entry(array, index, a.ty.bits());
        self.store(a, to, 1);
    }

    /// Reserves stack memory. Only the function's first block may.
    pub(super) fn allocate(&mut self, bytes: usize) -> Value {
        let count = self.number(I64, bytes);
        self.op(
            POINTER,
            format_args!("llvm.alloca {count} x i8 {{alignment = {CACHE_LINE}}} : (i64) -> {POINTER}"),
        )
    }

    pub(super) fn copy(&mut self, to: Value, from: Value, bytes: impl Operand) {
        let bytes = self.number(I64, bytes);
        self.line(format_args!(
            "\"llvm.intr.memcpy\"({to}, {from}, {bytes}) <{{isVolatile = false}}> : ({POINTER}, {POINTER}, i64) -> ()"
        ));
    }

    /// Starts the lines of so many bytes on their way. It is no access, so the address may be any.
    pub(super) fn prefetch(&mut self, from: Value, bytes: usize) {
        for line in (0..bytes).step_by(CACHE_LINE) {
            let at = self.offset(from, line);
            self.line(format_args!(
                "\"llvm.intr.prefetch\"({at}) <{{rw = 0 : i32, hint = 3 : i32, cache = 1 : i32}}> : ({POINTER}) -> ()"
            ));
        }
    }
}

/// The part of the tensor that a unit covers.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub top: Value,
    pub bottom: Value,
    pub left: Value,
    pub width: Value,
    pub tile_width: Value,
    pub tiles: Value,
}

//! What every part of a phase knows: the schedule, and where the arguments are.

use std::mem::offset_of;

use narrowcast_ir::internal::{Port, Value as Lane};

use super::schedule::StepSchedule;
use crate::loops::{Builder, CACHE_LINE, I64, Op, POINTER, Type, Value};
use crate::schedule::cpu::args::{ArrayArg, PhaseArgs, array_offset};
use crate::schedule::lanes::{Holder, Lanes};
use crate::schedule::order::LaneOrder;

/// How far a prefetch runs ahead of its use, to cover the time that memory takes.
pub(super) const PREFETCH_BYTES: usize = 1024;

/// Fields of the [`PhaseArgs`] are loaded where they are needed, so that they hold no registers.
#[derive(Clone, Copy)]
pub(super) struct Context<'b> {
    pub b: &'b Builder,
    pub schedule: &'b StepSchedule,
    pub args: Value<'b>,
}

impl<'b> Context<'b> {
    pub fn field(self, ty: Type, offset: usize) -> Value<'b> {
        (self.args + offset).load_aligned(ty, 8)
    }

    /// The tensor's rows and columns.
    pub fn shape(self) -> [Value<'b>; 2] {
        [offset_of!(PhaseArgs, rows), offset_of!(PhaseArgs, columns)]
            .map(|offset| self.field(I64, offset))
    }

    pub fn stride(self, port: Port) -> Value<'b> {
        self.field(I64, array_offset(port) + offset_of!(ArrayArg, stride))
    }

    pub fn start(self, port: Port) -> Value<'b> {
        self.field(POINTER, array_offset(port) + offset_of!(ArrayArg, start))
    }

    /// The address of an entry of a port's array.
    pub fn entry(self, port: Port, row: Value<'b>, column: Value<'b>) -> Value<'b> {
        (self.start(port) + row * self.stride(port)).entry(column, self.schedule.bits(port))
    }

    pub fn lane_type(self, lane: Lane) -> Type {
        self.schedule.program[lane].ty.into()
    }

    /// A writer of `count` lanes, with the `known` values already supplied.
    pub fn lanes(self, order: LaneOrder, count: usize, known: &[(Lane, Value<'b>)]) -> Lanes<'b> {
        let mut lanes = Lanes::new(
            self.b,
            &self.schedule.program,
            Holder::Vectors(order),
            count,
        );
        known
            .iter()
            .for_each(|&(lane, value)| lanes.set(lane, value));
        lanes
    }

    /// Fetches `bytes` bytes at any address into the cache, if the target can.
    pub fn prefetch(self, from: Value<'b>, bytes: usize) {
        if self.schedule.target.prefetches {
            (0..bytes)
                .step_by(CACHE_LINE)
                .for_each(|line| self.b.effect(Op::Prefetch, &[from + line]));
        }
    }
}

/// The part of the tensor that a panel covers.
#[derive(Clone, Copy)]
pub(super) struct PanelBounds<'b> {
    pub top: Value<'b>,
    pub bottom: Value<'b>,
    pub left: Value<'b>,
    pub width: Value<'b>,
    pub tile_width: Value<'b>,
    /// How many tiles lie side by side in the panel.
    pub tiles: Value<'b>,
}

//! Rotates runs along a row, whose chunks neighbouring threads of a warp hold.

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::lane::Program;
use narrowcast_ir::internal::{Level, Value as Lane};

use super::thread::{Start, Thread};
use super::vendor;
use super::work::{evaluate, select_words};
use crate::backend::mlir::lanes::{Lanes, Machine};
use crate::backend::mlir::text::{Builder, I32, Value};
use crate::schedule::gpu::{Work, loads};

impl Thread<'_> {
    /// The whole warp must take part. A ragged last run stays as it is.
    pub fn rotate(&self, b: &mut Builder, work: &Work, start: Start, x: Vec<Value>) -> Vec<Value> {
        let Work { program, tiers } = work;
        self.map_chunks(b, (tiers.operations, x[0].ty), &[x], |b, number, x| {
            let (mut lanes, place) = (Lanes::new(program, self, self.chunk), self.place(b, start, number));
            loads(program, Level::Element).for_each(|(_, load)| lanes.set(load, x[0]));
            let (rotated, last) =
                (evaluate(b, tiers, lanes, place.exists)[0], b.or(place.column, program.run() - 1));
            let is_whole = b.compare("ult", last, self.shape()[1]);
            select_words(b, is_whole, rotated, x[0])
        })
    }
}

/// The chip's own, for a run that is longer than a chunk.
impl Machine for Thread<'_> {
    fn pattern(&self, b: &mut Builder, count: usize, (run, places): (usize, u128), bits: u32) -> Value {
        if run <= count {
            return self.chip.pattern(b, count, (run, places), bits);
        }
        let (turn, bits) = (b.rem(self.x, run / count), b.number(I32, bits));
        let of_lane = |lane: usize| {
            let turns: u32 =
                (0..run / count).map(|turn| ((places >> (turn * count + lane) & 1) as u32) << turn).sum();
            let turns = b.number(I32, turns);
            let moved = b.ushr(turns, turn);
            let is_set = b.and(moved, 1);
            b.mul(is_set, bits)
        };
        let lanes: Vec<Value> = (0..count).map(of_lane).collect();
        b.concat(&lanes)
    }

    fn partners(&self, b: &mut Builder, a: Value, distance: usize) -> Value {
        if distance < self.chunk {
            return self.chip.partners(b, a, distance);
        }
        let threads = b.number(I32, distance / self.chunk);
        vendor::shuffle(b, *self.chip, a, "xor", threads)
    }

    fn lookup(&self, b: &mut Builder, table: [u8; 16], index: Value) -> Value {
        self.chip.lookup(b, table, index)
    }

    fn to_format(&self, b: &mut Builder, format: FloatFormat, floats: Value) -> Value {
        self.chip.to_format(b, format, floats)
    }

    fn to_f32(&self, b: &mut Builder, format: FloatFormat, codes: Value) -> Value {
        self.chip.to_f32(b, format, codes)
    }

    fn own_form(&self, b: &mut Builder, program: &Program, lane: Lane, args: &[Value]) -> Option<Value> {
        self.chip.own_form(b, program, lane, args)
    }
}

//! The arrays of the element loop, and the staging of their ragged ends.

use cranelift_codegen::ir::types::{I8, I8X16};
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::{Port, Value};

use super::call::Call;
use super::emitter::{Address, Emitter, VECTOR};

/// An array with an entry for each element.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub port: Port,
    pub bits: usize,
    /// The value that it gives, if it is read.
    pub load: Option<Value>,
    /// Room for one step.
    staging: Address,
    staging_bytes: usize,
}

impl Stream {
    pub fn new(e: &mut Emitter, call: &Call, port: Port, load: Option<Value>) -> Self {
        let (bits, staging_bytes) = (call.bits(port), call.schedule.panel.step * call.bits(port) / 8);
        Self { port, bits, load, staging: e.allocate(staging_bytes), staging_bytes }
    }

    fn tail_bytes(self, e: &mut Emitter, tail: ir::Value) -> ir::Value {
        let bits = e.mul(tail, self.bits);
        let rounded_up = e.add(bits, 7);
        e.shr(rounded_up, 3)
    }

    /// Copies in the `tail` entries from `index` on, and returns the start that puts entry `index` in the staging area.
    pub fn stage(self, e: &mut Emitter, start: ir::Value, index: ir::Value, tail: ir::Value) -> ir::Value {
        let from = e.entry(start.into(), index, self.bits);
        if self.load.is_some() {
            // Zeros pass every guard, and whatever was on the stack might not.
            let zeros = e.constant(I8X16, [0; VECTOR]);
            (0..self.staging_bytes)
                .step_by(VECTOR)
                .for_each(|offset| e.store(zeros, self.staging.plus(offset)));
            let bytes = self.tail_bytes(e, tail);
            e.copy(self.staging, from, bytes);
        }
        let (staging, skipped) = (e.pointer(self.staging), e.sub(from.base, start));
        e.sub(staging, skipped)
    }

    /// Copies out the `tail` entries from `index` on, with zeros in the spare bits of the last byte.
    pub fn unstage(self, e: &mut Emitter, start: ir::Value, index: ir::Value, tail: ir::Value) {
        if self.load.is_some() {
            return;
        }
        let (to, bytes) = (e.entry(start.into(), index, self.bits), self.tail_bytes(e, tail));
        e.copy(to, self.staging, bytes);
        if self.bits < 8 {
            let (last, used) = (e.sub(bytes, 1), e.mul(tail, self.bits));
            let (at, unused) = (e.entry(to, last, 8), e.sub(0, used));
            let spare = e.and(unused, 7);
            let mask = e.shr(0xff, spare);
            let (byte, mask) = (e.load(I8, at), e.ins().ireduce(I8, mask));
            let cleared = e.ins().band(byte, mask);
            e.store(cleared, at);
        }
    }
}

//! The arrays of the element loop: the staging of their ragged ends, and streaming stores.

use narrowcast_ir::internal::{Port, Value as Lane};

use super::call::{Call, POINTER};
use super::packing;
use super::vectors::BLOCK;
use crate::backend::mlir::text::{Builder, I8, I64, Type, Value};

/// An array with an entry for each element.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub port: Port,
    pub bits: usize,
    /// The value that it gives, if it is read.
    pub load: Option<Lane>,
    /// Room for one step.
    pub staging: Value,
    pub step_bytes: usize,
    /// Whether the array may be written past the caches, which takes whole blocks.
    pub can_stream: bool,
    /// The most bytes of a register that a step's are a multiple of.
    pub widest_store: usize,
}

impl Stream {
    pub fn new(b: &mut Builder, call: &Call, port: Port, load: Option<Lane>) -> Self {
        let (bits, step_bytes) = (call.bits(port), call.schedule.panel.step * call.bits(port) / 8);
        let can_stream = load.is_none() && step_bytes.is_multiple_of(BLOCK) && call.schedule.may_stream(port);
        let widest_store = call.cpu.register_bytes.min(1 << step_bytes.trailing_zeros());
        Self { port, bits, load, staging: b.allocate(step_bytes), step_bytes, can_stream, widest_store }
    }

    /// The start that puts entry `index` at the address `at`.
    pub fn start_for(self, b: &mut Builder, at: Value, index: Value) -> Value {
        let (bits, zero) = (b.mul(index, self.bits), b.number(I64, 0));
        let bytes = b.ushr(bits, 3);
        let back = b.sub(zero, bytes);
        b.offset(at, back)
    }

    fn tail_bytes(self, b: &mut Builder, tail: Value) -> Value {
        let bits = b.mul(tail, self.bits);
        b.divide_up(bits, 8)
    }

    /// Copies in `tail` entries, if the array is read.
    pub fn stage(self, b: &mut Builder, from: Value, tail: Value) {
        if self.load.is_some() {
            // Zeros pass every guard, and whatever was on the stack might not.
            let (zeros, bytes) = (b.number(I8.by(self.step_bytes), 0), self.tail_bytes(b, tail));
            b.store(zeros, self.staging, 1);
            b.copy(self.staging, from, bytes);
        }
    }

    /// Copies out `tail` entries, if the array is written, with zeros in the spare bits of the last byte.
    pub fn unstage(self, b: &mut Builder, to: Value, tail: Value) {
        if self.load.is_some() {
            return;
        }
        let bytes = self.tail_bytes(b, tail);
        if self.bits < 8 {
            let (last, unused) = (b.sub(bytes, 1), b.mul(tail, 8 - self.bits));
            let (spare, ones) = (b.and(unused, 7), b.number(I8, 0xff));
            let spare = b.unsigned(spare, I8);
            let (byte, mask) = (b.load_entries(I8, self.staging, last), b.ushr(ones, spare));
            let cleared = b.and(byte, mask);
            b.store_entries(cleared, self.staging, last);
        }
        b.copy(to, self.staging, bytes);
    }

    /// Loads `count` entries. The bits above a narrow code are arbitrary.
    pub fn read(self, b: &mut Builder, from: Value, count: usize) -> Value {
        if self.bits >= 8 {
            return b.load(Type::int(self.bits).by(count), from, 1);
        }
        let bytes = b.load(I8.by(count * self.bits / 8), from, 1);
        packing::unpack(b, bytes, self.bits)
    }
}

/// Whether streaming stores of this size may start at the address. Many allocators align only to a block.
pub(super) fn is_aligned(b: &mut Builder, address: Value, size: usize) -> Value {
    let number = b.convert("llvm.ptrtoint", address, I64);
    let excess = b.rem(number, size);
    b.compare("eq", excess, 0)
}

/// `volatile` keeps the blocks in order, so that each line leaves for memory as soon as it can.
pub(super) fn store_past_caches(b: &mut Builder, a: Value, to: Value, size: usize) {
    let (bytes, attributes) = (b.cast(a, I8), format!("{{alignment = {size}, nontemporal}}"));
    for (position, block) in b.pieces(bytes, size).into_iter().enumerate() {
        let to = b.offset(to, position * size);
        b.line(format_args!("llvm.store volatile {block}, {to} {attributes} : {}, {POINTER}", block.ty));
    }
}

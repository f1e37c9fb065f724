//! The arrays of the element loop. A row's ragged end goes through a staging area, so that no
//! access leaves a buffer.

use narrowcast_ir::internal::{Port, Value as Lane};

use super::context::Context;
use crate::loops::{BLOCK, I8, Type, Value};
use crate::schedule::cpu::{bytes, packing};

/// An array with an entry for each element.
#[derive(Clone, Copy)]
pub(super) struct ElementArray<'b> {
    pub port: Port,
    pub bits: usize,
    /// The lane value that loads the array, if it is read.
    pub load: Option<Lane>,
    /// Room for one round.
    staging: Value<'b>,
    round_bytes: usize,
    /// The size of a streaming store, if the array may get such stores.
    pub stream_bytes: Option<usize>,
}

impl<'b> ElementArray<'b> {
    pub fn new(cx: Context<'b>, port: Port, load: Option<Lane>) -> Self {
        let schedule = cx.schedule;
        let bits = schedule.bits(port);
        let round_bytes = schedule.panel.round * bits / 8;
        let may_stream =
            load.is_none() && schedule.may_stream(port) && schedule.target.streams_from.is_some();
        let size = schedule.target.register_bytes.min(round_bytes);
        let is_whole = size >= BLOCK && size.is_power_of_two() && round_bytes.is_multiple_of(size);
        Self {
            port,
            bits,
            load,
            staging: cx.b.stack(round_bytes),
            round_bytes,
            stream_bytes: (may_stream && is_whole).then_some(size),
        }
    }

    /// The start that puts entry `index` at the beginning of the staging area.
    pub fn staged_start(self, index: Value<'b>) -> Value<'b> {
        self.staging + (index.b.word(0) - index * self.bits / 8)
    }

    /// Copies in `tail` entries, if the array is read.
    pub fn stage(self, from: Value<'b>, tail: Value<'b>) {
        if self.load.is_some() {
            // Zeros pass every guard, and whatever was on the stack might not.
            self.staging.store(from.b.value(I8.by(self.round_bytes), 0));
            bytes::copy(self.staging, from, (tail * self.bits).div_ceil(8), BLOCK);
        }
    }

    /// Copies out `tail` entries, if the array is written, with zeros in the spare bits of the last
    /// byte.
    pub fn unstage(self, to: Value<'b>, tail: Value<'b>) {
        if self.load.is_some() {
            return;
        }
        let bytes = (tail * self.bits).div_ceil(8);
        if self.bits < 8 {
            let last = self.staging + (bytes - 1);
            let spare = (tail * (8 - self.bits) % 8).unsigned(I8);
            last.store(last.load(I8) & to.b.value(I8, 0xff) >> spare);
        }
        bytes::copy(to, self.staging, bytes, BLOCK);
    }

    /// Loads `count` entries. The bits above a narrow code are arbitrary.
    pub fn read(self, from: Value<'b>, count: usize) -> Value<'b> {
        if self.bits >= 8 {
            return from.load(Type::int(self.bits).by(count));
        }
        packing::unpack(from.load(I8.by(count * self.bits / 8)), self.bits)
    }
}

//! What the threads of a GPU do together.

use super::{Builder, IntoValue, Value};
use crate::loops::nodes::Op;
use crate::loops::types::{BOOL, I32};

impl Builder {
    pub fn thread_index(&self) -> Value<'_> {
        self.op(Op::ThreadIndex, &[], I32)
    }

    pub fn block_index(&self, axis: usize) -> Value<'_> {
        self.op(Op::BlockIndex(axis), &[], I32)
    }

    pub fn barrier(&self) {
        self.effect(Op::Barrier, &[]);
    }
}

impl Value<'_> {
    /// This value in the thread whose lane is ours XOR `distance`. All the warp must take part.
    pub fn of_partner(self, distance: impl IntoValue) -> Self {
        self.warp_shuffle(true, distance)
    }

    /// This value in the warp's thread number `lane`. The whole warp must take part.
    pub fn of_warp_lane(self, lane: impl IntoValue) -> Self {
        self.warp_shuffle(false, lane)
    }

    fn warp_shuffle(self, is_relative: bool, lane: impl IntoValue) -> Self {
        let lane = self.b.value(I32, lane);
        let shuffled = |word| {
            self.b
                .op(Op::WarpShuffle { is_relative }, &[word, lane], I32)
        };
        if self.ty.bytes() < 4 {
            return shuffled(self.unsigned(I32)).unsigned(self.ty);
        }
        Self::concat(self.cast(I32).lanes().map(shuffled)).cast(self.ty)
    }

    /// Whether this condition holds for any thread of the warp, all of which must take part.
    pub fn vote(self) -> Self {
        self.b.op(Op::Vote, &[self], BOOL)
    }
}

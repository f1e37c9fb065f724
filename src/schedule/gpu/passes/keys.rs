//! The keys of one reduction: in a chunk, among threads, and in the workspace.
//!
//! In the workspace a key is a 64-bit *slot*, which an atomic maximum updates. Zero is the least,
//! and of equal keys the first element's is the greatest:
//!
//! ```text
//! | the key's upper 31 bits, sign flipped | 32 bits that fall with the position | the key's lowest bit |
//! ```

use narrowcast_ir::internal::lane::{Fold, Op};
use narrowcast_ir::internal::{Level, Value as Lane};

use super::thread::{ChunkPlace, Thread};
use crate::loops::{I32, I64, Type, Value};
use crate::schedule::gpu::arrangement::Team;
use crate::schedule::gpu::plan::slot_of;
use crate::schedule::lanes::Lanes;

/// Makes signed keys order as unsigned ones, of which zero is the least.
const SIGN: u32 = 1 << 31;

pub(super) struct TeamReducer<'t, 'a> {
    thread: &'t Thread<'a>,
    reduction: Lane,
    /// Whether the elements' order matters. Partial results are then slots.
    is_ordered: bool,
    tile: [Option<u64>; 2],
    /// Whether a chunk's lanes may lie in different tiles.
    by_lane: bool,
}

impl<'t, 'a> TeamReducer<'t, 'a> {
    pub fn new(thread: &'t Thread<'a>, reduction: Lane) -> Self {
        let inst = &thread.tiled.program[reduction];
        let of_tiles = inst.level == Level::Tile;
        Self {
            thread,
            reduction,
            is_ordered: matches!(inst.op, Op::Reduce(Fold::FirstMax, _)),
            tile: if of_tiles {
                thread.tiled.size
            } else {
                [None; 2]
            },
            by_lane: of_tiles && thread.tile_lanes() > 1,
        }
    }

    fn key_type(&self) -> Type {
        self.thread.tiled.program[self.reduction].ty.into()
    }

    /// The type of a partial result. A single short key lies in the high half of a word, above
    /// arbitrary bits.
    fn partial_type(&self) -> Type {
        match (self.is_ordered, self.by_lane) {
            (true, true) => I64.by(self.thread.chunk),
            (true, false) => I64,
            (false, true) => self.key_type().by(self.thread.chunk),
            (false, false) => I32,
        }
    }

    pub fn neutral(&self) -> Value<'a> {
        let ty = self.partial_type();
        self.thread.b.value(
            ty,
            if self.is_ordered {
                0
            } else {
                i64::MIN >> (64 - ty.bits())
            },
        )
    }

    pub fn combine(&self, x: Value<'a>, y: Value<'a>) -> Value<'a> {
        if self.is_ordered {
            x.max(y)
        } else {
            x.signed_max(y)
        }
    }

    /// The partial result of a chunk.
    pub fn of_chunk(&self, lanes: &mut Lanes<'a>, place: ChunkPlace<'a>) -> Value<'a> {
        let mut keys = lanes.vector(self.thread.tiled.program[self.reduction].args[0]);
        if self.is_ordered {
            keys = slot(keys) ^ self.positions(place).unsigned(I64) << 1;
        }
        let mut partial = keys.halve(self.partial_type().bytes() * 8 / keys.ty.bits(), |x, y| {
            self.combine(x, y)
        });
        if partial.ty != self.partial_type() {
            let pair = partial.cast(I32);
            partial = pair.signed_max(pair << 16);
        }
        // Select by whole words, since a select on narrow lanes would unpack them.
        let words = partial
            .cast(I32)
            .lanes()
            .zip(self.neutral().cast(I32).lanes());
        Value::concat(words.map(|(word, neutral)| place.exists.select(word, neutral)))
            .cast(partial.ty)
    }

    /// Each element's place in its tile, in row-major order and from 1.
    fn positions(&self, place: ChunkPlace<'a>) -> Value<'a> {
        let within = |at: Value<'a>, axis: usize| self.tile[axis].map_or(at, |size| at % size);
        let columns = self.thread.shape()[1];
        let width = self.tile[1].map_or(columns, |width| columns.min(width));
        let above = within(place.row, 0) * width;
        let columns =
            within(place.column, 1).unsigned(I32) + self.thread.b.iota(I32.by(self.thread.chunk));
        above.unsigned(I32)
            + 1
            + if self.by_lane {
                within(columns, 1)
            } else {
                columns
            }
    }

    /// Gives every thread of the team the partial result of them all: by shuffles within a warp,
    /// and then through shared memory.
    pub fn across_team(&self, mut partial: Value<'a>) -> Value<'a> {
        let thread = self.thread;
        let warp = thread.kernel.warp();
        let (x, across, down) = match thread.team {
            Team::Apart { across } => (thread.x, Some(across), 1),
            Team::Together { across, down } => (thread.x, across, down),
            Team::Block => (thread.number, Some(thread.footprint.threads), 1),
        };
        for distance in (0..across.unwrap_or(warp).min(warp).ilog2()).map(|step| 1 << step) {
            let combined = self.combine(partial, partial.of_partner(distance));
            partial = if across.is_some() {
                combined
            } else {
                thread
                    .int(distance)
                    .is_below(thread.across)
                    .select(combined, partial)
            };
        }
        if down == 1 && across.is_some_and(|across| across <= warp) {
            return partial;
        }

        let bytes = partial.ty.bytes();
        let alignment = bytes.min(16);
        let array = thread.shared_array(bytes);
        (array + thread.number * bytes).store_aligned(partial, alignment);
        thread.b.barrier();

        // Each thread reads its own lane of the team's other warps, so that no two want the same
        // bank.
        let (width, x) = across.map_or((thread.across, x), |across| {
            (thread.int(across), x % across)
        });
        let first = thread.number - (x & !(warp - 1)) - thread.y % down * thread.across;
        thread
            .b
            .range(thread.int(0), down, 1)
            .fold(&[partial], |y, partial| {
                let row = first + y * thread.across;
                thread.b.range(0, width, warp).fold(partial, |x, partial| {
                    vec![self.combine(
                        partial[0],
                        (array + (row + x) * bytes).load_aligned(partial[0].ty, alignment),
                    )]
                })
            })[0]
    }

    /// Reduces each chunk's tile across `across` neighbouring threads, and leaves different tiles
    /// with different threads. With `n` results left of `2^k * n`, a thread's result `j` is for
    /// chunk `2^k * j + x % 2^k`.
    pub fn scatter(&self, mut partials: Vec<Value<'a>>, across: u64) -> Vec<Value<'a>> {
        for distance in (0..across.ilog2()).map(|step| 1_u64 << step) {
            if let [only] = &mut partials[..] {
                *only = self.combine(*only, only.of_partner(distance));
                continue;
            }
            let keeps_odd = (self.thread.x & distance).is_set();
            let exchange = |pair: &[Value<'a>]| {
                let kept = keeps_odd.select(pair[1], pair[0]);
                self.combine(
                    kept,
                    keeps_odd.select(pair[0], pair[1]).of_partner(distance),
                )
            };
            partials = partials.chunks(2).map(exchange).collect();
        }
        partials
    }

    /// Combines the lanes of a partial result that lie in one tile, as far as every chunk has the
    /// same such lanes.
    fn across_lanes(&self, partial: Value<'a>) -> Value<'a> {
        if self.partial_type() == I32 {
            return partial
                .signed_shr(32 - self.key_type().bits())
                .signed(self.key_type());
        }
        let rounds = self.tile[1]
            .filter(|_| self.by_lane)
            .map_or(0, u64::trailing_zeros);
        (0..rounds).fold(partial, |partial, round| {
            self.combine(
                partial,
                partial.permute((0..partial.ty.lanes).map(|lane| lane ^ (1 << round))),
            )
        })
    }

    /// The reduction's value, from a partial result that covers its whole tile.
    pub fn finish(&self, partial: Value<'a>) -> Value<'a> {
        let result = self.across_lanes(partial);
        if self.is_ordered {
            self.of_slot(result)
        } else {
            result
        }
    }

    pub fn to_slot(&self, partial: Value<'a>) -> Value<'a> {
        let result = self.across_lanes(partial);
        if self.is_ordered {
            result
        } else {
            slot(result)
        }
    }

    pub fn of_slot(&self, slot: Value<'a>) -> Value<'a> {
        key_in(slot, self.key_type())
    }

    /// The key of an unordered reduction, as a word in unsigned order.
    pub fn to_unsigned(&self, partial: Value<'a>) -> Value<'a> {
        self.across_lanes(partial).signed(I32) ^ SIGN
    }

    pub fn of_unsigned(&self, word: Value<'a>) -> Value<'a> {
        (word ^ SIGN).signed(self.key_type())
    }
}

pub(super) fn key_in(slot: Value, ty: Type) -> Value {
    let key = (slot >> 32).unsigned(I32) & -2 | slot.unsigned(I32) & 1;
    (key ^ SIGN).signed(ty)
}

/// What [`slot_of`] gives for a key: its slot as if from before every element.
fn slot(key: Value) -> Value {
    let key = (key.signed(I32) ^ SIGN).unsigned(I64);
    key << 32 | key | slot_of(0)
}

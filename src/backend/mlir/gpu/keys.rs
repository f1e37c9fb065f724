//! The keys of one reduction: in a chunk, among threads, and in the workspace.

use narrowcast_ir::internal::lane::{Fold, Op};
use narrowcast_ir::internal::{Level, Value as Lane};

use super::thread::{Place, Thread};
use super::vendor;
use crate::backend::mlir::lanes::{Lanes, scalar_type};
use crate::backend::mlir::text::{Builder, I32, I64, Type, Value};
use crate::schedule::gpu::{Team, slot_of};

/// Makes signed keys order as unsigned ones, of which zero is the least.
const SIGN: u32 = 1 << 31;

pub(super) struct Reducer<'a> {
    thread: &'a Thread<'a>,
    pub reduction: Lane,
    /// Its partial results are then slots, which hold a position too.
    is_ordered: bool,
    tile: [Option<u64>; 2],
    /// Whether a chunk's lanes may lie in different tiles.
    by_lane: bool,
}

impl<'a> Reducer<'a> {
    pub fn new(thread: &'a Thread, reduction: Lane) -> Self {
        let inst = &thread.tiled.program[reduction];
        let of_tiles = inst.level == Level::Tile;
        Self {
            thread,
            reduction,
            is_ordered: matches!(inst.op, Op::Reduce(Fold::FirstMax, _)),
            tile: if of_tiles { thread.tiled.size } else { [None; 2] },
            by_lane: of_tiles && thread.tile_lanes() > 1,
        }
    }

    fn key_type(&self) -> Type {
        scalar_type(self.thread.tiled.program[self.reduction].ty)
    }

    /// The type of a partial result. A single short key lies in the high half of a word, above anything.
    fn partial_type(&self) -> Type {
        match (self.is_ordered, self.by_lane) {
            (true, true) => I64.by(self.thread.chunk),
            (true, false) => I64,
            (false, true) => self.key_type().by(self.thread.chunk),
            (false, false) => I32,
        }
    }

    pub fn neutral(&self, b: &mut Builder) -> Value {
        let ty = self.partial_type();
        b.number(ty, if self.is_ordered { 0 } else { i64::MIN >> (64 - ty.bits()) })
    }

    pub fn combine(&self, b: &mut Builder, x: Value, y: Value) -> Value {
        if self.is_ordered { b.umax(x, y) } else { b.smax(x, y) }
    }

    /// The partial result of a chunk.
    pub fn of_chunk(&self, b: &mut Builder, lanes: &mut Lanes, place: Place) -> Value {
        let mut keys = lanes.vector(b, self.thread.tiled.program[self.reduction].args[0]);
        if self.is_ordered {
            let (slots, positions) = (slot(b, keys), self.positions(b, place));
            let positions = b.unsigned(positions, I64);
            let lateness = b.shl(positions, 1);
            keys = b.xor(slots, lateness);
        }
        let lanes = self.partial_type().bytes() * 8 / keys.ty.bits();
        let mut partial = b.halve(keys, lanes, |b, x, y| self.combine(b, x, y));
        if partial.ty != self.partial_type() {
            let pair = b.cast(partial, I32);
            let low = b.shl(pair, 16);
            partial = b.smax(pair, low);
        }
        // A choice between short lanes would take their words apart.
        let neutral = self.neutral(b);
        let [words, neutral] = [partial, neutral].map(|value| b.cast(value, I32));
        let chosen: Vec<Value> = (0..words.ty.lanes)
            .map(|word| {
                let (word, neutral) = (b.lane(words, word), b.lane(neutral, word));
                b.select(place.exists, word, neutral)
            })
            .collect();
        let chosen = b.concat(&chosen);
        b.cast(chosen, partial.ty)
    }

    /// Each element's place in its tile, in row-major order and from 1.
    fn positions(&self, b: &mut Builder, place: Place) -> Value {
        let within =
            |b: &mut Builder, at: Value, axis: usize| self.tile[axis].map_or(at, |size| b.rem(at, size));
        let columns = self.thread.shape()[1];
        let width = self.tile[1].map_or(columns, |width| b.umin(columns, width));
        let (row, column) = (within(b, place.row, 0), within(b, place.column, 1));
        let (above, column) = (b.mul(row, width), b.unsigned(column, I32));
        let mut columns = b.count_from(column, self.thread.chunk);
        if self.by_lane {
            columns = within(b, columns, 1);
        }
        let above = b.unsigned(above, I32);
        let first = b.add(above, 1);
        b.add(first, columns)
    }

    /// Combines a partial result with those of the thread that is `distance` away in the warp.
    fn butterfly(&self, b: &mut Builder, partial: Value, distance: u64) -> Value {
        let distance = b.number(I32, distance);
        let other = vendor::shuffle(b, *self.thread.chip, partial, "xor", distance);
        self.combine(b, partial, other)
    }

    /// Gives every thread of the team the partial result of them all.
    pub fn across_team(&self, b: &mut Builder, mut partial: Value) -> Value {
        let (thread, warp) = (self.thread, self.thread.chip.capabilities().warp);
        let (x, across, down) = match thread.team {
            Team::Apart { across } => (thread.x, Some(across), 1),
            Team::Together { across, down } => (thread.x, across, down),
            Team::Block => (thread.number, Some(thread.footprint.threads), 1),
        };
        for distance in (0..across.unwrap_or(warp).min(warp).ilog2()).map(|step| 1 << step) {
            let combined = self.butterfly(b, partial, distance);
            partial = match across {
                Some(_) => combined,
                None => {
                    let is_in_team = b.compare("ugt", thread.across, distance);
                    b.select(is_in_team, combined, partial)
                }
            };
        }
        if down == 1 && across.is_some_and(|across| across <= warp) {
            return partial;
        }

        let (bytes, alignment) = (partial.ty.bytes(), partial.ty.bytes().min(16));
        let array = thread.shared_array(b, bytes);
        let address = |b: &mut Builder, number: Value| {
            let offset = b.mul(number, bytes);
            b.offset(array, offset)
        };
        let own = address(b, thread.number);
        b.store(partial, own, alignment);
        b.line("gpu.barrier");

        // Each thread reads its own lane of the team's other warps, so that no two want the same bank.
        let (width, x) =
            across.map_or((thread.across, x), |across| (b.number(I32, across), b.rem(x, across)));
        let (y, warps_before) = (b.rem(thread.y, down), b.and(x, !(warp - 1)));
        let (above, in_first_warp) = (b.mul(y, thread.across), b.sub(thread.number, warps_before));
        let first = b.sub(in_first_warp, above);
        let (zero, one, down, warp) =
            (b.number(I32, 0), b.number(I32, 1), b.number(I32, down), b.number(I32, warp));
        b.fold((zero, down, one), &[partial], |b, y, partial| {
            let above = b.mul(y, thread.across);
            let row = b.add(first, above);
            b.fold((zero, width, warp), partial, |b, x, partial| {
                let number = b.add(row, x);
                let from = address(b, number);
                let other = b.load(partial[0].ty, from, alignment);
                vec![self.combine(b, partial[0], other)]
            })
        })[0]
    }

    /// Reduces each chunk's tile across `across` neighbouring threads, and leaves different tiles with different
    /// threads. With `n` results left of `2^k * n`, a thread's result `j` is for chunk `2^k * j + x % 2^k`.
    pub fn scatter(&self, b: &mut Builder, mut partials: Vec<Value>, across: u64) -> Vec<Value> {
        for distance in (0..across.ilog2()).map(|step| 1_u64 << step) {
            if let [only] = &mut partials[..] {
                *only = self.butterfly(b, *only, distance);
                continue;
            }
            let (bit, distance) = (b.and(self.thread.x, distance), b.number(I32, distance));
            let keeps_odd = b.compare("ne", bit, 0);
            let exchange = |pair: &[Value]| {
                let (kept, sent) =
                    (b.select(keeps_odd, pair[1], pair[0]), b.select(keeps_odd, pair[0], pair[1]));
                let received = vendor::shuffle(b, *self.thread.chip, sent, "xor", distance);
                self.combine(b, kept, received)
            };
            partials = partials.chunks(2).map(exchange).collect();
        }
        partials
    }

    /// Combines the lanes of a partial result that lie in one tile, as far as every chunk has the same such lanes.
    fn across_lanes(&self, b: &mut Builder, partial: Value) -> Value {
        if self.partial_type() == I32 {
            let key = b.sshr(partial, 32 - self.key_type().bits());
            return b.signed(key, self.key_type());
        }
        if !self.by_lane {
            return partial;
        }
        (0..self.tile[1].map_or(0, u64::trailing_zeros)).fold(partial, |partial, step| {
            let other = b.shuffle(partial, partial, (0..partial.ty.lanes).map(|lane| lane ^ (1 << step)));
            self.combine(b, partial, other)
        })
    }

    /// The reduction's value, from a partial result that covers its whole tile.
    pub fn finish(&self, b: &mut Builder, partial: Value) -> Value {
        let result = self.across_lanes(b, partial);
        if self.is_ordered { self.of_slot(b, result) } else { result }
    }

    pub fn to_slot(&self, b: &mut Builder, partial: Value) -> Value {
        let result = self.across_lanes(b, partial);
        if self.is_ordered { result } else { slot(b, result) }
    }

    pub fn of_slot(&self, b: &mut Builder, slot: Value) -> Value {
        let high = b.ushr(slot, 32);
        let (high, low) = (b.unsigned(high, I32), b.unsigned(slot, I32));
        let (high, low) = (b.and(high, -2), b.and(low, 1));
        let key = b.or(high, low);
        let key = b.xor(key, SIGN);
        b.signed(key, self.key_type())
    }
}

/// What [`slot_of`] gives for a key: its upper 31 bits, then 32 that fall with the position, then its lowest bit.
fn slot(b: &mut Builder, key: Value) -> Value {
    let key = b.signed(key, I32);
    let key = b.xor(key, SIGN);
    let key = b.unsigned(key, I64);
    let high = b.shl(key, 32);
    let both = b.or(high, key);
    b.or(both, slot_of(0))
}

//! What a thread knows: the call's arguments, and where its chunks are.

use narrowcast_ir::internal::{MAX_ROW_SUMS, Port};

use super::Source;
use super::shared::Shared;
use super::vendor;
use crate::Chip;
use crate::backend::mlir::ops::Operand;
use crate::backend::mlir::text::{BOOL, Builder, I32, I64, Value};
use crate::schedule::gpu::{Access, Across, Args, Arrangement, Footprint, Pass, Schedule, Team, Tiled, Walk};

pub(super) type Words = [Value; Args::WORDS];

/// The parameter that holds a field of [`Args`].
macro_rules! argument {
    ($words:expr, $($field:tt)+) => {
        $words[std::mem::offset_of!(crate::schedule::gpu::Args, $($field)+) / 8]
    };
}
pub(super) use argument;

pub(super) fn shape(words: &Words) -> [Value; 2] {
    [argument!(words, call.rows), argument!(words, call.columns)]
}

/// Its rows and columns are those of one group, and after [`mirrored`](Self::mirrored) those of the group's transpose.
#[derive(Clone, Copy)]
pub(super) struct Thread<'a> {
    pub chip: &'a Chip,
    pub schedule: &'a Schedule,
    /// The output that it is working on.
    pub tiled: &'a Tiled,
    pub footprint: Footprint,
    pub team: Team,
    pub pass: Pass,
    pub access: Access,
    /// What the function was chosen for, which holds for the entries of tiles even where it does not for chunks.
    pub entry_access: Access,
    pub words: Words,
    /// The group's rows and columns, as the input has them.
    pub upright_shape: [Value; 2],
    /// The elements of a chunk.
    pub chunk: usize,
    /// The thread's number in its block, and its place in the block's rectangle of threads.
    pub number: Value,
    pub x: Value,
    pub y: Value,
    /// The width of that rectangle.
    pub across: Value,
    /// The first row and column of the block's unit.
    pub corner: [Value; 2],
    pub shared: &'a Shared,
    /// Those of its row that it need not take from the workspace.
    pub sums: [Option<Value>; MAX_ROW_SUMS],
}

/// Where a thread's first chunk lies in one unit, and how far the unit and the tensor reach from there.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub row: Value,
    pub column: Value,
    rows_left: Value,
    columns_left: Value,
    /// Whether that chunk exists and stands in for those that do not.
    fills_in: bool,
}

impl Start {
    pub fn filling_in(self, fills_in: bool) -> Self {
        Self { fills_in, ..self }
    }
}

/// Where one chunk lies.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub start: Start,
    /// The rows or columns from the thread's first chunk to this one.
    pub distance: Value,
    pub row: Value,
    pub column: Value,
    pub exists: Value,
    /// How many of its elements exist, if it does.
    pub length: Value,
}

impl<'a> Thread<'a> {
    pub fn new(
        b: &mut Builder,
        source: &'a Source,
        (Arrangement { pass, footprint, team }, access): (Arrangement, Access),
        (words, corner): (Words, [Value; 2]),
        shared: &'a Shared,
    ) -> Self {
        let (across, across_bits) = match footprint.across {
            Across::Fixed(across) => (b.number(I32, across), b.number(I32, across.ilog2())),
            _ => (
                b.unsigned(argument!(words, grid.across), I32),
                b.unsigned(argument!(words, grid.across_bits), I32),
            ),
        };
        let number = vendor::position(b, "thread_id x");
        let y = b.ushr(number, across_bits);
        let above = b.shl(y, across_bits);
        let x = b.sub(number, above);

        Self {
            chip: &source.chip,
            schedule: &source.schedule,
            tiled: &source.schedule.outputs[0],
            footprint,
            team,
            pass,
            access,
            entry_access: access,
            words,
            upright_shape: shape(&words),
            chunk: source.plan.chunk as usize,
            number,
            x,
            y,
            across,
            corner,
            shared,
            sums: [None; MAX_ROW_SUMS],
        }
    }

    /// The same thread at work on one of the kernel's outputs.
    pub fn on(&self, tiled: &'a Tiled) -> Self {
        let is_in_square = self.schedule.has_squares && self.pass == Pass::Held;
        Self { tiled, team: if is_in_square { Team::in_square(tiled.size) } else { self.team }, ..*self }
    }

    /// The same thread in another unit.
    pub fn at(&self, corner: [Value; 2]) -> Self {
        Self { corner, ..*self }
    }

    /// The same thread in the transpose of its square.
    pub fn mirrored(&self) -> Self {
        let (old, mut words) = (self.words, self.words);
        [argument!(words, call.columns), argument!(words, call.rows)] = self.shape();
        argument!(words, call.row_origin) = argument!(old, call.column_origin);
        argument!(words, call.column_origin) = argument!(old, call.row_origin);
        let has_whole_chunks = self.schedule.plan.aligned_rows > 1;
        let access = if has_whole_chunks { self.access } else { Access::Any };
        Self { words, access, corner: [self.corner[1], self.corner[0]], ..*self }
    }

    pub fn shape(&self) -> [Value; 2] {
        shape(&self.words)
    }

    pub fn bits(&self, port: Port) -> usize {
        self.schedule.placement(port).entry_bits as usize
    }

    /// Room in shared memory with so many bytes for each thread.
    pub fn shared_array(&self, b: &mut Builder, bytes_each: usize) -> Value {
        self.shared.take(b, bytes_each * self.footprint.most_threads() as usize)
    }

    /// The start of the thread at `x` in this one's row of threads, in the unit with that corner.
    pub fn start(&self, b: &mut Builder, corner: [Value; 2], x: Value) -> Start {
        let Footprint { walk, chunks, band, strip, .. } = self.footprint;
        let rows_each = if walk == Walk::Down { chunks } else { 1 };
        let down = b.mul(self.y, rows_each);
        let (left, within) = match strip {
            None => (b.number(I32, 0), b.mul(x, self.chunk)),
            Some(strip) => {
                let (strips, within) = (b.div(x, strip.threads), b.rem(x, strip.threads));
                (b.mul(strips, strip.columns), b.mul(within, self.chunk))
            }
        };
        let offsets = [down, b.add(left, within)];
        let [row, column] = [0, 1].map(|axis| {
            let offset = b.unsigned(offsets[axis], I64);
            b.add(corner[axis], offset)
        });
        // Both are far below 2^31, as is the distance by which a grid can overshoot the tensor.
        let most_rows = band.map_or(b.number(I32, rows_each), |band| {
            let band = b.number(I32, band);
            b.sub(band, down)
        });
        let most_columns = match strip {
            Some(strip) if !strip.columns.is_multiple_of(strip.threads * self.chunk as u64) => {
                let columns = b.number(I32, strip.columns);
                b.sub(columns, within)
            }
            Some(strip) => b.number(I32, strip.columns),
            None => b.number(I32, i32::MAX),
        };
        let [rows_left, columns_left] =
            [(0, row, most_rows), (1, column, most_columns)].map(|(axis, at, most)| {
                let (to_edge, most) = (b.sub(self.shape()[axis], at), b.signed(most, I64));
                let left = b.smin(to_edge, most);
                b.signed(left, I32)
            });
        Start { row, column, rows_left, columns_left, fills_in: false }
    }

    /// The place of one of the thread's chunks, by its number.
    pub fn place(&self, b: &mut Builder, start: Start, chunk: impl Operand) -> Place {
        let (chunk, is_down) = (b.number(I32, chunk), self.footprint.walk == Walk::Down);
        if start.fills_in {
            let start = start.filling_in(false);
            let own = self.place(b, start, chunk);
            let chunk = b.select(own.exists, chunk, 0);
            return Place { exists: b.number(BOOL, 1), ..self.place(b, start, chunk) };
        }
        let distance = if is_down {
            chunk
        } else {
            let threads = self.footprint.strip.map_or(self.across, |strip| b.number(I32, strip.threads));
            let pitch = b.mul(threads, self.chunk);
            b.mul(chunk, pitch)
        };
        let Start { mut row, mut column, rows_left, columns_left, .. } = start;
        let (along, aside) = if is_down { (rows_left, columns_left) } else { (columns_left, rows_left) };
        let (is_inside, is_reached) = (b.compare("sgt", aside, 0), b.compare("slt", distance, along));
        let exists = b.and(is_inside, is_reached);
        let (moved, wide_distance) =
            (if is_down { &mut row } else { &mut column }, b.unsigned(distance, I64));
        *moved = b.add(*moved, wide_distance);
        let length = match self.access {
            Access::Aligned => b.number(I32, self.chunk),
            Access::Any => {
                let to_edge = if is_down { columns_left } else { b.sub(columns_left, distance) };
                b.smin(to_edge, self.chunk)
            }
        };
        Place { start, distance, row, column, exists, length }
    }

    pub fn places(&self, b: &mut Builder, start: Start) -> Vec<Place> {
        (0..self.footprint.chunks).map(|chunk| self.place(b, start, chunk)).collect()
    }
}

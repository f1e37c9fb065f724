//! A thread's share of `x` in one unit: read once, and then rotated and transposed for each output.

use narrowcast_ir::internal::{Axis, Port};

use super::chunks::{choose, select_words};
use super::thread::{ChunkPlace, FirstChunk, Thread};
use crate::loops::{I32, Value};
use crate::schedule::gpu::plan::Access;
use crate::schedule::gpu::tiled::Tiled;
use crate::schedule::lanes::Lanes;

/// What a thread hands to another between two barriers, in pieces that each take all banks in turn.
const EXCHANGED_PIECES: usize = 4;
const PIECE_BYTES: usize = 16;

#[derive(Clone)]
pub(super) struct Unit<'a> {
    pub thread: Thread<'a>,
    pub start: FirstChunk<'a>,
    /// The values of each chunk; empty if the kernel does not read `x`.
    pub x: Vec<Value<'a>>,
    /// Whether `x` is what the input has at the same places.
    pub is_input: bool,
}

impl<'a> Unit<'a> {
    pub fn read(thread: &Thread<'a>, start: FirstChunk<'a>) -> Self {
        let kernel = thread.kernel;
        let x = match &kernel.prepare {
            Some(work) => thread.prepare(work, start),
            None if kernel.plan.demands[Port::Input.index()].element_bits == 0 => Vec::new(),
            None => thread
                .places(start)
                .into_iter()
                .map(|place| thread.load_chunk(Port::Input, place))
                .collect(),
        };
        Self {
            thread: *thread,
            start,
            x,
            is_input: kernel.prepare.is_none(),
        }
    }

    /// The unit as an output sees it, in the rows and columns of its codes. The whole block must
    /// take part.
    pub fn for_output(&self, tiled: &'a Tiled) -> Self {
        let unit = self.for_reductions(tiled);
        match (tiled.axis, &tiled.rotation) {
            (Axis::Transposed, None) => unit.turned_over(unit.thread.mirrored()),
            (Axis::Columns, Some(_)) => unit.turned_over(self.thread.on(tiled)),
            _ => unit,
        }
    }

    /// An output's elements, in whichever order takes the least work.
    pub fn for_reductions(&self, tiled: &'a Tiled) -> Self {
        let unit = Self {
            thread: self.thread.on(tiled),
            ..self.clone()
        };
        let Some(rotation) = &tiled.rotation else {
            return unit;
        };
        let unit = if tiled.axis == Axis::Rows {
            unit
        } else {
            unit.turned_over(unit.thread.mirrored())
        };
        if unit.x.is_empty() {
            return unit;
        }
        Self {
            x: unit.thread.rotate(rotation, unit.start, unit.x),
            is_input: false,
            ..unit
        }
    }

    /// The loads of each chunk.
    pub fn chunks(&self) -> Vec<(Lanes<'a>, ChunkPlace<'a>)> {
        let read = |(number, place): (usize, ChunkPlace<'a>)| {
            let mut lanes = self.thread.lanes(&self.thread.tiled.program);
            self.supply(&mut lanes, self.x.get(number).copied(), place);
            (lanes, place)
        };
        self.thread
            .places(self.start)
            .into_iter()
            .enumerate()
            .map(read)
            .collect()
    }

    /// Supplies the loads of a chunk whose number is known only at run time. Reading the input
    /// again frees its registers.
    pub fn supply_again(&self, lanes: &mut Lanes<'a>, number: Value<'a>, place: ChunkPlace<'a>) {
        self.supply(
            lanes,
            (!self.is_input && !self.x.is_empty()).then(|| choose(&self.x, number)),
            place,
        );
    }

    fn supply(&self, lanes: &mut Lanes<'a>, x: Option<Value<'a>>, place: ChunkPlace<'a>) {
        for &(port, load) in &self.thread.tiled.element_loads {
            lanes.set(
                load,
                x.filter(|_| port == Port::Input)
                    .unwrap_or_else(|| self.thread.load_chunk(port, place)),
            );
        }
    }

    /// The square's transpose, which `thread` sees. Each thread transposes its own elements, and
    /// swaps them with the thread across the diagonal.
    pub fn turned_over(&self, thread: Thread<'a>) -> Self {
        let start = thread.start();
        let mut rows = self.x.clone();
        if rows.is_empty() {
            return Self {
                thread,
                start,
                ..self.clone()
            };
        }
        if thread.access == Access::Any {
            // A short chunk must repeat its last element.
            for (row, place) in self
                .thread
                .places(self.start)
                .into_iter()
                .enumerate()
                .skip(1)
            {
                rows[row] = select_words(place.exists, rows[row], rows[row - 1]);
            }
        }
        let column = |lane: usize| Value::concat(rows.iter().map(|row| row.lane(lane)));
        let pieces: Vec<Value> = (0..thread.chunk)
            .flat_map(|lane| column(lane).cast(I32).pieces(PIECE_BYTES / 4))
            .collect();
        let pieces: Vec<Value> = pieces
            .chunks(EXCHANGED_PIECES)
            .flat_map(|own| swap(&thread, own))
            .collect();
        let x = pieces
            .chunks(pieces.len() / thread.chunk)
            .map(|own| Value::concat(own.to_vec()).cast(rows[0].ty));
        Self {
            thread,
            start,
            x: x.collect(),
            is_input: false,
        }
    }
}

/// The pieces of the thread whose `x` and `y` are this one's `y` and `x`.
fn swap<'a>(thread: &Thread<'a>, pieces: &[Value<'a>]) -> Vec<Value<'a>> {
    // With a spare piece in each row, those of a column lie in different banks.
    let side = thread.footprint.threads.isqrt() as usize;
    let row_bytes = (side + 1) * PIECE_BYTES;
    let plane_bytes = side * row_bytes;
    let planes = thread.shared.take(pieces.len() * plane_bytes);
    let own = planes + (thread.y * row_bytes + thread.x * PIECE_BYTES);
    let theirs = planes + (thread.x * row_bytes + thread.y * PIECE_BYTES);
    for (plane, &piece) in pieces.iter().enumerate() {
        (own + plane * plane_bytes).store_aligned(piece, PIECE_BYTES);
    }
    thread.b.barrier();
    pieces
        .iter()
        .enumerate()
        .map(|(plane, piece)| (theirs + plane * plane_bytes).load_aligned(piece.ty, PIECE_BYTES))
        .collect()
}

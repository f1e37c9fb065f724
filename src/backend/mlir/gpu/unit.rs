//! A thread's share of `x` in one unit: read once, and then rotated and turned over for each output.

use narrowcast_ir::internal::{Axis, Port};

use super::thread::{Place, Start, Thread};
use super::work::{choose, select_words};
use crate::backend::mlir::lanes::Lanes;
use crate::backend::mlir::text::{Builder, I32, Value};
use crate::schedule::gpu::{Access, Tiled};

/// What a thread hands to another between two barriers, in pieces that each take all banks in turn.
const EXCHANGED_PIECES: usize = 4;
const PIECE_BYTES: usize = 16;

#[derive(Clone)]
pub(super) struct Unit<'a> {
    pub thread: Thread<'a>,
    pub start: Start,
    /// For each chunk, or for none if the kernel does not read it.
    pub x: Vec<Value>,
    /// Whether it is what the input has at the same places.
    pub is_input: bool,
}

impl<'a> Unit<'a> {
    pub fn read(b: &mut Builder, thread: &Thread<'a>, start: Start) -> Self {
        let schedule = thread.schedule;
        let x = match &schedule.prepare {
            Some(work) => thread.prepare(b, work, start),
            None if schedule.plan.demands[Port::Input.index()].element_bits == 0 => Vec::new(),
            None => {
                thread.places(b, start).into_iter().map(|at| thread.load_chunk(b, Port::Input, at)).collect()
            }
        };
        Self { thread: *thread, start, x, is_input: schedule.prepare.is_none() }
    }

    /// As an output sees it, in the rows and columns of its codes. The whole block must take part.
    pub fn for_output(&self, b: &mut Builder, tiled: &'a Tiled) -> Self {
        let unit = self.for_reductions(b, tiled);
        match (tiled.axis, &tiled.rotation) {
            (Axis::Transposed, None) => unit.turned_over(b, unit.thread.mirrored()),
            (Axis::Columns, Some(_)) => unit.turned_over(b, self.thread.on(tiled)),
            _ => unit,
        }
    }

    /// The same elements, in whichever order takes the least work.
    pub fn for_reductions(&self, b: &mut Builder, tiled: &'a Tiled) -> Self {
        let unit = Self { thread: self.thread.on(tiled), ..self.clone() };
        let Some(rotation) = &tiled.rotation else { return unit };
        let unit = if tiled.axis == Axis::Rows { unit } else { unit.turned_over(b, unit.thread.mirrored()) };
        if unit.x.is_empty() {
            return unit;
        }
        Self { x: unit.thread.rotate(b, rotation, unit.start, unit.x), is_input: false, ..unit }
    }

    /// The loads of each chunk.
    pub fn chunks(&self, b: &mut Builder) -> Vec<(Lanes<'a>, Place)> {
        let thread = &self.thread;
        let places = thread.places(b, self.start);
        let read = |(number, place): (usize, Place)| {
            let mut lanes = thread.no_values();
            self.supply(b, &mut lanes, self.x.get(number).copied(), place);
            (lanes, place)
        };
        places.into_iter().enumerate().map(read).collect()
    }

    /// Those of a chunk whose number is known only at run time. Reading the input again frees its registers.
    pub fn supply_again(&self, b: &mut Builder, lanes: &mut Lanes, number: Value, place: Place) {
        let x = (!self.is_input && !self.x.is_empty()).then(|| choose(b, &self.x, number));
        self.supply(b, lanes, x, place);
    }

    fn supply(&self, b: &mut Builder, lanes: &mut Lanes, x: Option<Value>, place: Place) {
        for &(port, load) in &self.thread.tiled.element_loads {
            lanes.set(load, x.unwrap_or_else(|| self.thread.load_chunk(b, port, place)));
        }
    }

    /// The square's transpose, which `thread` sees. Each thread turns its own elements over, and swaps them with the
    /// thread across the diagonal.
    pub fn turned_over(&self, b: &mut Builder, thread: Thread<'a>) -> Self {
        let start = thread.start(b, thread.corner, thread.x);
        let mut rows = self.x.clone();
        if rows.is_empty() {
            return Self { thread, start, ..self.clone() };
        }
        if thread.access == Access::Any {
            // A short chunk must repeat its last element.
            for (row, place) in self.thread.places(b, self.start).into_iter().enumerate().skip(1) {
                rows[row] = select_words(b, place.exists, rows[row], rows[row - 1]);
            }
        }
        let mut pieces = Vec::new();
        for lane in 0..thread.chunk {
            let column: Vec<Value> = rows.iter().map(|&row| b.lane(row, lane)).collect();
            let column = b.concat(&column);
            let words = b.cast(column, I32);
            pieces.extend(b.pieces(words, PIECE_BYTES / 4));
        }
        let pieces: Vec<Value> =
            pieces.chunks(EXCHANGED_PIECES).flat_map(|own| swap(b, &thread, own)).collect();
        let chunk = |pieces: &[Value]| {
            let words = b.concat(pieces);
            b.cast(words, rows[0].ty)
        };
        Self {
            thread,
            start,
            x: pieces.chunks(pieces.len() / thread.chunk).map(chunk).collect(),
            is_input: false,
        }
    }
}

/// The pieces of the thread whose `x` and `y` are this one's `y` and `x`.
fn swap(b: &mut Builder, thread: &Thread, pieces: &[Value]) -> Vec<Value> {
    // With a spare piece in each row, those of a column lie in different banks.
    let side = thread.footprint.threads.isqrt() as usize;
    let (row_bytes, plane_bytes) = ((side + 1) * PIECE_BYTES, side * (side + 1) * PIECE_BYTES);
    let planes = thread.shared.take(b, pieces.len() * plane_bytes);
    let [own, theirs] = [[thread.y, thread.x], [thread.x, thread.y]].map(|[row, column]| {
        let (above, before) = (b.mul(row, row_bytes), b.mul(column, PIECE_BYTES));
        let offset = b.add(above, before);
        b.offset(planes, offset)
    });
    for (plane, &piece) in pieces.iter().enumerate() {
        let to = b.offset(own, plane * plane_bytes);
        b.store(piece, to, PIECE_BYTES);
    }
    b.line("gpu.barrier");
    let read = |(plane, piece): (usize, &Value)| {
        let from = b.offset(theirs, plane * plane_bytes);
        b.load(piece.ty, from, PIECE_BYTES)
    };
    pieces.iter().enumerate().map(read).collect()
}

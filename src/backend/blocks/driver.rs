//! Calls a step's functions for a window of the tensor.

use std::mem::offset_of;

use narrowcast_ir::internal::{Axis, Level, Port, Step};
use narrowcast_ir::{Extent, Tile};

use super::geometry::Window;
use super::{Blocks, symbol};
use crate::backend::KEYS_PER_OUTPUT;
use crate::backend::phase::{self, Args, PhaseKind, Slot, array_offset};
use crate::backend::routine::{Inst, Operand, Word, Writer};
use crate::schedule::Joinable;

/// Rows of entries in memory.
#[derive(Clone, Copy)]
pub(super) struct Array<'w> {
    pub start: Word<'w>,
    /// Bytes from one row to the next.
    pub stride: Word<'w>,
    pub is_scratch: bool,
}

impl<'w> Array<'w> {
    /// The same array from an entry on, which must start on a byte.
    pub fn from(self, row: impl Operand, column: Word<'w>, bits: usize) -> Self {
        let across = if bits.is_multiple_of(8) { column * (bits / 8) } else { column * bits / 8 };
        Self { start: self.start + self.stride * row + across, ..self }
    }

    pub fn row(self, row: Word<'w>) -> Word<'w> {
        self.start + self.stride * row
    }
}

/// A phase that is being written.
pub(super) struct Driver<'w> {
    pub w: &'w Writer,
    pub blocks: &'w Blocks,
    name: &'w str,
    args: Word<'w>,
    pub tensor: Window<'w>,
}

impl<'w> Driver<'w> {
    pub fn new(blocks: &'w Blocks, name: &'w str, args: Word<'w>) -> Self {
        let [rows, columns] =
            [offset_of!(Args, rows), offset_of!(Args, columns)].map(|field| args.load(field));
        let tensor = Window { top: args.w.word(0), left: args.w.word(0), rows, columns, room: 0 };
        let driver = Self { w: args.w, blocks, name, args, tensor };
        blocks.schedules.keys().filter_map(|&step| driver.kept(step)).for_each(|kept| kept.store(0, 8, 0));
        driver
    }

    pub fn field(&self, offset: usize) -> Word<'w> {
        self.args.load(offset)
    }

    /// Contiguous rows in scratch memory. Any vector that starts within its `bytes` may be read or written.
    pub fn scratch_array(&self, name: impl ToString, bytes: usize, stride: Word<'w>) -> Array<'w> {
        Array { start: self.w.scratch(name, bytes + self.blocks.register_bytes), stride, is_scratch: true }
    }

    fn kept(&self, step: Step) -> Option<Word<'w>> {
        let bytes = self.blocks.schedules[&step].kept_bytes();
        (bytes > 0).then(|| self.w.scratch(format_args!("kept for {step}"), bytes))
    }

    pub fn callers(&self, port: Port) -> Array<'w> {
        let [start, stride] = [offset_of!(phase::Array, start), offset_of!(phase::Array, stride)];
        let field = |offset| self.field(array_offset(port) + offset);
        Array { start: field(start), stride: field(stride), is_scratch: false }
    }

    /// A window's place and size in a step's grid of the entries of a level.
    pub fn grid(&self, step: Step, level: Level, window: Window<'w>) -> Window<'w> {
        let tile = match level {
            Level::Element => Tile::new(1, 1),
            Level::Tile => self.blocks.spec.signature.tile_of(step),
            Level::Tensor | Level::Constant => Tile::TENSOR,
        };
        let first = |start: Word<'w>, side| {
            if let Extent::Fixed(side) = side { start / side } else { self.w.word(0) }
        };
        Window {
            top: first(window.top, tile.rows),
            left: first(window.left, tile.columns),
            rows: window.rows.count(tile.rows),
            columns: window.columns.count(tile.columns),
            ..window
        }
    }

    /// The caller's row-major array, from the window's first entry on.
    pub fn callers_at(&self, step: Step, (port, level): (Port, Level), window: Window<'w>) -> Array<'w> {
        let grid = self.grid(step, level, window);
        self.callers(port).from(grid.top, grid.left, self.blocks.schedules[&step].bits(port))
    }

    /// Runs a step. Its arrays are those that `own` gives, and else the caller's.
    pub fn run(&self, step: Step, window: Window<'w>, own: impl Fn(Port) -> Option<Array<'w>>) {
        let (w, schedule) = (self.w, &self.blocks.schedules[&step]);
        let (mut arrays, mut streams) = (Vec::new(), true);
        for access in schedule.accesses() {
            let mut array = own(access.port)
                .unwrap_or_else(|| self.callers_at(step, (access.port, access.level), window));
            if access.is_written && access.level < Level::Tile {
                // Every call stores these, and other threads' calls may be under way.
                array.start = window.is_first().select(array.start, w.scratch("discarded", 4));
            }
            let is_streamed =
                access.is_written && access.level == Level::Element && schedule.may_stream(access.port);
            streams &= !(is_streamed && array.is_scratch);
            arrays.push((access.port, array));
        }
        let stride =
            |port| arrays.iter().find(|array| array.0 == port).expect("the step has the array").1.stride;
        let shape = joined(schedule.joinable(), (window.rows, window.columns), stride);

        let keys = w.scratch("keys", size_of::<Slot>());
        for (own, &place) in self.blocks.keys[&step].iter().enumerate() {
            keys.store(4 * own, 4, self.field(offset_of!(Args, slots)).load_bytes(4 * place, 4));
        }
        let mut origin =
            [offset_of!(Args, row_origin), offset_of!(Args, column_origin)].map(|at| self.field(at));
        if matches!(step, Step::Main(Axis::Transposed) | Step::Trial(Axis::Transposed, _)) {
            origin.reverse();
        }
        let fields = [
            (offset_of!(Args, seed), self.field(offset_of!(Args, seed))),
            (offset_of!(Args, row_origin), origin[0] + window.top),
            (offset_of!(Args, column_origin), origin[1] + window.left),
            (offset_of!(Args, slots), keys),
            (
                offset_of!(Args, streamed),
                if streams { self.tensor.rows * self.tensor.columns } else { w.word(0) },
            ),
            (offset_of!(Args, kept), self.kept(step).unwrap_or_else(|| w.word(0))),
        ];
        self.fill(shape, &arrays, &fields);
        let unit = schedule.panel.extents();
        self.call(step, PhaseKind::Main, (0, shape.0.count(unit.rows) * shape.1.count(unit.columns)));
    }

    /// The keys of this call's elements so far, and then those of one window.
    pub fn own_slots(&self) -> Word<'w> {
        self.w.scratch("slots", 2 * size_of::<Slot>())
    }

    /// Folds a window's elements into the own slot's keys of the surveyor with this number.
    pub fn reduce(&self, surveyor: usize, window: Window<'w>, x: Array<'w>) {
        let step = self.blocks.surveyors[surveyor].0;
        let rows = Joinable {
            arrays: vec![(Port::Input, self.blocks.schedules[&step].bits(Port::Input), 1)],
            multiple: 1,
        };
        let fields = [
            (offset_of!(Args, slots), self.own_slots() + 4 * KEYS_PER_OUTPUT * surveyor),
            (offset_of!(Args, survey_span), window.rows * window.columns),
        ];
        self.fill(
            joined(Some(rows), (window.rows, window.columns), |_| x.stride),
            &[(Port::Input, x)],
            &fields,
        );
        self.call(step, PhaseKind::Reduce, (0, 1));
        self.call(step, PhaseKind::Combine, (0, 2));
    }

    /// Folds a range of slots into the first.
    pub fn combine(&self, slots: Word<'w>, range: (Word<'w>, Word<'w>)) {
        for (surveyor, &(step, _)) in self.blocks.surveyors.iter().enumerate() {
            self.inner_args().store(offset_of!(Args, slots), 8, slots + 4 * KEYS_PER_OUTPUT * surveyor);
            self.call(step, PhaseKind::Combine, range);
        }
    }

    fn inner_args(&self) -> Word<'w> {
        self.w.scratch("arguments", size_of::<Args>())
    }

    fn fill(&self, (rows, columns): (Word, Word), arrays: &[(Port, Array)], fields: &[(usize, Word)]) {
        let args = self.inner_args();
        args.store(offset_of!(Args, rows), 8, rows);
        args.store(offset_of!(Args, columns), 8, columns);
        for &(port, array) in arrays {
            args.store(array_offset(port) + offset_of!(phase::Array, start), 8, array.start);
            args.store(array_offset(port) + offset_of!(phase::Array, stride), 8, array.stride);
        }
        fields.iter().for_each(|&(offset, value)| args.store(offset, 8, value));
    }

    fn call(&self, step: Step, kind: PhaseKind, (begin, end): (impl Operand, impl Operand)) {
        let operands = [self.inner_args().id, begin.id(self.w), end.id(self.w)];
        self.w.push(Inst::Phase(symbol(self.name, step, kind), operands));
    }
}

/// The shape, as one long row if the arrays allow that.
pub(in crate::backend) fn joined<'w>(
    joinable: Option<Joinable>,
    (rows, columns): (Word<'w>, Word<'w>),
    stride: impl Fn(Port) -> Word<'w>,
) -> (Word<'w>, Word<'w>) {
    let Some(Joinable { arrays, multiple }) = joinable else { return (rows, columns) };
    let joins = arrays.into_iter().fold((columns % multiple).is(0), |joins, (port, bits, span)| {
        joins & (stride(port) * 8).is(columns / span * bits)
    });
    (joins.select(1, rows), joins.select(rows * columns, columns))
}

//! The schedule of a plain kernel for *narrow* tensors, whose rows are too short to fill a vector.
//!
//! Its lanes run down the columns. Each block of rows is transposed into scratch memory, with one
//! code in each byte, and the kernel's step runs there with its tile's sides swapped.

use std::mem::offset_of;

use narrowcast_ir::internal::{Level, Port, Registers};
use narrowcast_ir::{Extent, Tile};

use super::args::{ArrayArg, PHASE_PARAMS, PhaseArgs, PhaseKind, array_offset, call_phase};
use super::plain::{PortAccess, StepSchedule, StepSetting};
use super::target::CpuTarget;
use super::transpose::{Rows, Transposition};
use crate::Result;
use crate::loops::{BLOCK, Builder, Function, I8, I64, Linkage, POINTER, Value};
use crate::schedule::stage::uses_coordinates;
use crate::spec::Spec;

/// The most columns of a narrow tensor.
pub(crate) const MOST_COLUMNS: usize = 127;
/// The most elements of a block.
const BLOCK_ELEMENTS: usize = 1 << 14;
/// A block's rows come in multiples of about this many, so that its lanes fill whole rounds.
const ROWS_IN_ROUND: usize = 128;
const ROWS_IN_UNIT: usize = 1 << 13;

pub(crate) struct Narrow {
    /// The step, for a transposed block.
    turned: StepSchedule,
    spec: Spec,
    tile: Tile,
    /// A block's rows are a multiple of this.
    grain: usize,
}

impl Narrow {
    /// `None` unless the kernel is one step whose results stay the same when everything is
    /// transposed, and a block holds its tiles.
    pub fn new(spec: &Spec, target: &CpuTarget) -> Result<Option<Self>> {
        let signature = &spec.signature;
        let Some(step) = spec.only_step() else {
            return Ok(None);
        };
        let own = signature.tile_of(step);
        let tile = if own == Tile::TENSOR {
            Tile::new(1, 1)
        } else {
            own
        };
        let Some(height) = tile
            .rows
            .fixed()
            .filter(|&rows| rows <= BLOCK_ELEMENTS / MOST_COLUMNS)
        else {
            return Ok(None);
        };
        let mut lanes = target.lanes.clone();
        if height == 1 {
            lanes.registers = Registers::VectorsWithoutTables;
        }
        let setting = StepSetting {
            step,
            tile: Tile::new(tile.columns, tile.rows),
            target,
            block_columns: Some(BLOCK_ELEMENTS),
            bits: &|port| (spec.step_bits(step, port) as usize).max(8),
            span: &|port| signature.span_of(step, port),
        };
        let turned = StepSchedule::new(spec.stages(step, &lanes)?.legalized, &setting)?;
        let follows_position = uses_coordinates(&turned.program)
            || signature.definition().has_peak() && height > 1 && tile.columns != Extent::Fixed(1)
            || turned
                .accesses
                .iter()
                .any(|access| access.span != Tile::new(1, 1));
        Ok((!follows_position).then(|| Self {
            turned,
            spec: spec.clone(),
            tile,
            grain: height * (ROWS_IN_ROUND / height).max(1),
        }))
    }

    pub fn unit(&self) -> Tile {
        Tile::new(ROWS_IN_UNIT.next_multiple_of(self.grain), Extent::Whole)
    }

    /// The symbol of the step's own main phase.
    pub fn step_symbol(name: &str) -> String {
        PhaseKind::Main.symbol(&format!("{name}.turned"))
    }

    /// The step's main phase, and then the one that calls it for each block.
    pub fn functions(&self, name: &str) -> Result<Vec<Function>> {
        let step = self
            .turned
            .phase(Self::step_symbol(name), PhaseKind::Main)?;
        let b = Builder::default();
        let main = b.function(
            PhaseKind::Main.symbol(name),
            Linkage::Local,
            &PHASE_PARAMS,
            |params| {
                self.main(name, params[0], [params[1], params[2]]);
                Vec::new()
            },
        )?;
        Ok(vec![step, main])
    }

    fn main<'b>(&self, name: &str, args: Value<'b>, [begin, end]: [Value<'b>; 2]) {
        let b = args.b;
        let [rows, columns] =
            [offset_of!(PhaseArgs, rows), offset_of!(PhaseArgs, columns)].map(|at| args.field(at));
        let inner = b.stack(size_of::<PhaseArgs>());
        let kept = b.stack(self.turned.kept_bytes().max(8));
        kept.store(0);
        inner.set_field(offset_of!(PhaseArgs, kept), kept.cast(I64));
        inner.set_field(offset_of!(PhaseArgs, rows), columns);
        inner.set_field(offset_of!(PhaseArgs, streamed), 0);
        inner.set_field(offset_of!(PhaseArgs, scratch_ports), -1);
        for at in [
            offset_of!(PhaseArgs, slots),
            offset_of!(PhaseArgs, seed),
            offset_of!(PhaseArgs, row_origin),
            offset_of!(PhaseArgs, column_origin),
        ] {
            inner.set_field(at, args.field(at));
        }

        let unit_rows = self.unit().rows.size(0);
        let bottom = (end * unit_rows).min(rows);
        let height = (b.word(BLOCK_ELEMENTS) / columns).round_down(self.grain);
        b.range(begin * unit_rows, bottom, height).each(|top| {
            let rows = (bottom - top).min(height);
            let arrays = self
                .turned
                .accesses
                .iter()
                .map(|&access| (access, self.array(args, access, top, [rows, columns])));
            let arrays = Vec::from_iter(arrays);
            for (access, array) in &arrays {
                array.pass(inner, access.port);
                if let Array::Turned(own) = array
                    && !access.is_written
                {
                    own.transpose(false);
                }
            }
            inner.set_field(offset_of!(PhaseArgs, columns), rows);
            let panel = self.turned.panel.extents();
            let units = columns.count(panel.rows) * rows.count(panel.columns);
            call_phase(Self::step_symbol(name), [inner, b.word(0), units]);
            for (access, array) in &arrays {
                if let Array::Turned(own) = array
                    && access.is_written
                {
                    own.transpose(true);
                }
            }
        });
    }

    /// The entries of an array for the block of this shape that starts in row `top`.
    fn array<'b>(
        &self,
        args: Value<'b>,
        access: PortAccess,
        top: Value<'b>,
        [rows, columns]: [Value<'b>; 2],
    ) -> Array<'b> {
        let b = args.b;
        let field = |offset: usize| args + (array_offset(access.port) + offset);
        let start = field(offset_of!(ArrayArg, start)).load(POINTER);
        let entry_bytes = access.bits / 8;
        let bits = self.spec.step_bits(self.turned.step, access.port) as usize;
        let unit = match access.level {
            Level::Element => Tile::new(1, 1),
            Level::Tile => self.tile,
            _ => {
                // Every block stores the tensor's entries, so all but the first discard them.
                let is_discarded = b.word(usize::from(access.is_written)) * top;
                return Array::OfTensor(is_discarded.select(b.stack(4), start));
            }
        };
        let stride = field(offset_of!(ArrayArg, stride)).load(I64);
        Array::Turned(Turned {
            start: start + top.index(unit.rows) * stride,
            stride,
            rows: rows.count(unit.rows),
            columns: columns.count(unit.columns),
            bits,
            scratch: b
                .stack((BLOCK_ELEMENTS / unit.rows.size(1) + BLOCK * MOST_COLUMNS) * entry_bytes),
        })
    }
}

enum Array<'b> {
    /// The address of the one entry.
    OfTensor(Value<'b>),
    Turned(Turned<'b>),
}

impl<'b> Array<'b> {
    /// Gives the step the array.
    fn pass(&self, args: Value<'b>, port: Port) {
        let (start, stride) = match *self {
            Self::OfTensor(start) => (start, start.b.word(0)),
            Self::Turned(own) => (
                own.is_in_place().select(own.start, own.scratch),
                own.turned()[1],
            ),
        };
        args.set_field(
            array_offset(port) + offset_of!(ArrayArg, start),
            start.cast(I64),
        );
        args.set_field(array_offset(port) + offset_of!(ArrayArg, stride), stride);
    }
}

/// A block's entries of one of the caller's arrays, and room for their transposition.
#[derive(Clone, Copy)]
struct Turned<'b> {
    start: Value<'b>,
    stride: Value<'b>,
    rows: Value<'b>,
    columns: Value<'b>,
    /// The bits from one of the caller's entries to the next.
    bits: usize,
    scratch: Value<'b>,
}

impl<'b> Turned<'b> {
    fn entry_bytes(self) -> usize {
        self.bits.div_ceil(8)
    }

    /// One column without gaps is its own transposition.
    fn is_in_place(self) -> Value<'b> {
        self.columns.is(1) & self.stride.is(self.entry_bytes())
    }

    fn turned(self) -> Rows<'b> {
        [self.scratch, self.rows.round_up(BLOCK) * self.entry_bytes()]
    }

    /// Moves the entries between the caller's array and scratch memory. Packed codes are transposed
    /// as bytes.
    fn transpose(self, is_written: bool) {
        let transposition = Transposition {
            entry_bytes: self.entry_bytes(),
            register_bytes: BLOCK,
            prefetches: false,
        };
        let own = [self.start, self.stride];
        let columns = (self.columns * self.bits.min(8)).div_ceil(8);
        self.start.b.when(self.is_in_place().is(0), || {
            if is_written {
                self.pack();
                transposition.run(own, self.turned(), [columns, self.rows]);
            } else {
                transposition.run(self.turned(), own, [self.rows, columns]);
                self.unpack();
            }
        });
    }

    /// From a line of scratch memory for each column to one for each byte of a row.
    fn pack(self) {
        self.each_code(
            |column| column,
            |code, [low, high], shift| {
                let code = code.load(I8.by(BLOCK));
                let earlier = low.load(code.ty) & ((code.b.value(I8, 1) << shift) - 1);
                low.store(earlier | code << shift);
                let is_split = high.cast(I64) - low.cast(I64);
                code.b.when(is_split, || {
                    high.store(code >> (code.b.value(I8, 8) - shift))
                });
            },
        );
    }

    /// The reverse. The last column goes first, since it overwrites no byte that others need.
    fn unpack(self) {
        self.each_code(
            |done| self.columns - 1 - done,
            |code, [low, high], shift| {
                let [low, high] = [low, high].map(|line| line.load(I8.by(BLOCK)));
                code.store(low >> shift | high << 1 << (code.b.value(I8, 7) - shift));
            },
        );
    }

    /// For packed codes, hands `visit` addresses in scratch memory: of a few codes of a column, and of
    /// the bytes that have their first and their last bits. It also gets the first bit's place.
    fn each_code(
        self,
        order: impl Fn(Value<'b>) -> Value<'b>,
        visit: impl FnOnce(Value<'b>, [Value<'b>; 2], Value<'b>),
    ) {
        if self.bits >= 8 {
            return;
        }
        let [start, stride] = self.turned();
        start.b.range(0, self.columns, 1).each(|count| {
            let column = order(count);
            let first_bit = column * self.bits;
            let lines = [column, first_bit / 8, (first_bit + (self.bits - 1)) / 8]
                .map(|line| start + line * stride);
            let shift = (first_bit % 8).unsigned(I8);
            start
                .b
                .range(0, self.rows, BLOCK)
                .each(|row| visit(lines[0] + row, [lines[1] + row, lines[2] + row], shift));
        });
    }
}

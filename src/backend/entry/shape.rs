//! A call's arguments as a routine sees them: their checks, and the sizes that follow from them.

use std::mem::offset_of;

use narrowcast_ir::Part;
use narrowcast_ir::internal::{Level, Port};

use crate::abi::{Args, Buffer, Status};
use crate::backend::Spec;
use crate::backend::routine::Word;
use crate::layout::MAX_ELEMENTS;

/// Arguments whose shape and strides have passed their checks, so that no size overflows.
#[derive(Clone, Copy)]
pub(super) struct Shape<'w> {
    pub args: Word<'w>,
    pub rows: Word<'w>,
    pub columns: Word<'w>,
    /// The most that the columns or a stride may be.
    longest_row: Word<'w>,
    /// Values from one row to the next, of the input and of the output.
    strides: [Word<'w>; 2],
}

impl<'w> Shape<'w> {
    /// Leaves the routine if they fail. It reads only the strides of these ports.
    pub fn checked(args: Word<'w>, ports: &[Port]) -> Self {
        let w = args.w;
        w.leave_if(args.is(0), Status::NullPointer);
        let size = args.load(offset_of!(Args, size));
        w.leave_if(size.is_below(Args::FIRST_SIZE) | w.word(Args::MAX_SIZE).is_below(size), Status::ArgsSize);
        let (rows, columns) = (args.load(offset_of!(Args, rows)), args.load(offset_of!(Args, columns)));
        let longest_row = w.word(MAX_ELEMENTS) / rows.or_else(1);
        w.leave_if(longest_row.is_below(columns.or_else(1)), Status::TooLarge);
        Self { args, rows, columns, longest_row, strides: [columns; 2] }.with_strides(ports)
    }

    /// Reads the strides of these ports, and leaves the routine if one fails.
    pub fn with_strides(self, ports: &[Port]) -> Self {
        let (Self { args, columns, longest_row, .. }, w) = (self, self.args.w);
        let fields =
            [(Port::Input, offset_of!(Args, input_stride)), (Port::Output, offset_of!(Args, output_stride))];
        let strides = fields.map(|(port, field)| {
            if !ports.contains(&port) {
                return self.strides[port.index()];
            }
            let stride = args.load(field).or_else(columns);
            w.leave_if(stride.is_below(columns), Status::ShortStride);
            w.leave_if(longest_row.is_below(stride), Status::TooLarge);
            stride
        });
        Self { strides, ..self }
    }

    pub fn is_empty(self) -> Word<'w> {
        (self.rows * self.columns).is(0)
    }

    pub fn buffer(self, buffer: Buffer) -> Word<'w> {
        self.args.load(buffer.offset())
    }

    /// The bytes from one row of a port's array to the next.
    pub fn stride(self, spec: &Spec, port: Port) -> Word<'w> {
        let entries = match port {
            Port::Input | Port::Output => self.strides[port.index()],
            Port::Part(part) => self.grid(spec, part).1,
            _ => self.columns,
        };
        (entries * spec.entry_bits(port) as usize).div_ceil(8)
    }

    /// The bytes from a port's first entry to the end of its last.
    pub fn bytes(self, spec: &Spec, port: Port) -> Word<'w> {
        let Port::Part(part) = port else {
            let last_row = self.columns * (spec.entry_bits(port) as usize / 8);
            return self.is_empty().select(0, (self.rows - 1) * self.stride(spec, port) + last_row);
        };
        self.grid(spec, part).0 * self.stride(spec, port)
    }

    /// A part's rows and columns, as in its [`PartLayout`](crate::PartLayout).
    fn grid(self, spec: &Spec, part: Part) -> (Word<'w>, Word<'w>) {
        let tile = spec.signature.recipe.tile();
        match part.level() {
            Level::Element => (self.rows, self.columns),
            Level::Tile => (self.rows.count(tile.rows), self.columns.count(tile.columns)),
            Level::Tensor | Level::Constant => (self.args.w.word(1), self.args.w.word(1)),
        }
    }
}

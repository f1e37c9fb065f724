//! A call's arguments as a routine sees them: their checks, and the sizes that follow from them.

use std::mem::offset_of;

use narrowcast_ir::Per;
use narrowcast_ir::internal::Port;

use super::groups::Groups;
use crate::abi::{Args, Buffer, Status};
use crate::backend::Spec;
use crate::backend::routine::{Operand, Word};
use crate::layout::{MAX_ELEMENTS, MAX_PADDING, Placement};

/// Arguments whose shape and number of groups have passed their checks, so that no size overflows.
#[derive(Clone, Copy)]
pub(super) struct Shape<'w> {
    pub args: Word<'w>,
    pub rows: Word<'w>,
    pub columns: Word<'w>,
    /// `None` unless the kernel is grouped.
    pub groups: Option<Groups<'w>>,
}

impl<'w> Shape<'w> {
    /// Leaves the routine if they fail. It reads no stride.
    pub fn checked(args: Word<'w>, spec: &Spec) -> Self {
        let w = args.w;
        w.leave_if(args.is(0), Status::NullPointer);
        let size = args.load(offset_of!(Args, size));
        w.leave_if(size.is_below(Args::FIRST_SIZE) | w.word(Args::MAX_SIZE).is_below(size), Status::ArgsSize);
        // To ignore a later release's field would give other bytes than the caller asked for.
        w.repeat((size_of::<Args>(), size, 1), |at| {
            w.leave_if((args + at).load_bytes(0, 1), Status::ArgsSize)
        });

        let (rows, columns) = (args.load(offset_of!(Args, rows)), args.load(offset_of!(Args, columns)));
        w.leave_if(is_too_large(rows, columns), Status::TooLarge);
        let groups = Groups::checked(args, rows, spec.is_grouped);
        if let Some(groups) = groups.filter(|_| !spec.takes_group_ends()) {
            w.leave_if(groups.ends, Status::Groups);
        }
        if let Some(is_padded) =
            spec.has_scale_layout().then(|| w.word(1)).or(groups.map(|groups| groups.are_given))
        {
            let padding = groups.map_or(w.word(1), |groups| groups.count) * MAX_PADDING;
            w.leave_if(is_padded & is_too_large(rows + padding, columns + MAX_PADDING), Status::TooLarge);
        }
        Self { args, rows, columns, groups }
    }

    /// Leaves the routine if the port has a stride that fails.
    pub fn check_stride(self, spec: &Spec, port: Port) {
        if let Some(stride) = self.given_stride(spec, port) {
            self.args.w.leave_if(stride.is_below(self.columns), Status::ShortStride);
            self.args.w.leave_if(is_too_large(self.rows, stride), Status::TooLarge);
        }
    }

    /// The values from one row to the next, if the caller chooses them.
    fn given_stride(self, spec: &Spec, port: Port) -> Option<Word<'w>> {
        let field = match port {
            Port::Input => offset_of!(Args, input_stride),
            Port::Output => offset_of!(Args, output_stride),
            Port::Extra(number) if placement(spec, port).per == Per::Element => {
                offset_of!(Args, extra_strides) + number * size_of::<usize>()
            }
            _ => return None,
        };
        Some(self.args.load(field).or_else(self.columns))
    }

    pub fn is_empty(self) -> Word<'w> {
        (self.rows * self.columns).is(0)
    }

    pub fn buffer(self, buffer: Buffer) -> Word<'w> {
        self.args.load(buffer.offset())
    }

    /// As [`Job::strides`](crate::backend::Job::strides).
    pub fn stride(self, spec: &Spec, port: Port) -> Word<'w> {
        let own = placement(spec, port);
        if matches!((port, own.per), (Port::Extra(_), Per::Column | Per::Tensor)) {
            return self.args.w.word(0);
        }
        row_bytes(own, self.given_stride(spec, port).unwrap_or_else(|| self.grid(own)[1]))
    }

    /// The bytes from a port's first entry to the end of its last, for all groups.
    pub fn bytes(self, spec: &Spec, port: Port) -> Word<'w> {
        let own = placement(spec, port);
        if self.given_stride(spec, port).is_some() {
            let span = (self.rows - 1) * self.stride(spec, port) + row_bytes(own, self.columns);
            return self.is_empty().select(0, span);
        }
        let Some(groups) = self.groups.filter(|_| own.per != Per::Column) else {
            return self.grid_bytes(own);
        };
        // As `Placement::capacity`.
        let in_stack = groups.count * self.with_rows(self.rows / groups.count).share(spec, port);
        let capacity = own.ratio().map_or(in_stack, |(numerator, denominator)| {
            let steps = (self.rows * numerator + groups.count * (denominator - 1)) / denominator;
            groups.ends.select(self.with_rows(1).grid_bytes(own) * steps, in_stack)
        });
        groups.are_given.select(capacity, self.grid_bytes(own))
    }

    /// The bytes from the start of a group with this shape to the start of the next.
    pub fn share(self, spec: &Spec, port: Port) -> Word<'w> {
        let own = placement(spec, port);
        match own.ratio() {
            _ if own.per == Per::Column => self.args.w.word(0),
            _ if own.follows_rows() => self.rows * self.stride(spec, port),
            Some(_) => self.grid_bytes(own),
            None => self.with_rows(1).grid_bytes(own),
        }
    }

    /// The same columns and strides, as one tensor.
    pub fn with_rows(self, rows: impl Operand) -> Self {
        Self { rows: self.args.w.word(rows), groups: None, ..self }
    }

    /// As [`Placement::grid`].
    fn grid(self, own: Placement) -> [Word<'w>; 2] {
        let one = self.args.w.word(1);
        let (down, across) =
            if own.is_transposed { (self.columns, self.rows) } else { (self.rows, self.columns) };
        match own.per {
            Per::Tensor => [one, one],
            Per::Column => [one, self.columns],
            _ => [down.count(own.tile.rows), across.count(own.tile.columns)],
        }
    }

    /// As [`PartLayout::bytes`](crate::PartLayout::bytes).
    fn grid_bytes(self, own: Placement) -> Word<'w> {
        let ([rows, columns], padding) = (self.grid(own), own.order().padding);
        rows.round_up(padding[0]) * row_bytes(own, columns.round_up(padding[1]))
    }
}

/// That of one of the operation's ports.
pub(super) fn placement(spec: &Spec, port: Port) -> Placement {
    spec.placement(port).expect("each of an operation's ports has a placement")
}

fn row_bytes(own: Placement, entries: Word) -> Word {
    (entries * own.entry_bits as usize).div_ceil(8)
}

fn is_too_large<'w>(rows: Word<'w>, columns: Word<'w>) -> Word<'w> {
    (rows.w.word(MAX_ELEMENTS) / rows.or_else(1)).is_below(columns.or_else(1))
}

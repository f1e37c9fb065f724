//! A call's arguments as a function sees them: their checks, and the sizes that follow from them.

use std::mem::offset_of;

use narrowcast_ir::Per;
use narrowcast_ir::internal::Port;

use crate::abi::{Args, Buffer, Status, Width};
use crate::layout::{Grouping, MAX_ELEMENTS, MAX_PADDING, Placement};
use crate::loops::{BOOL, I8, Value};
use crate::spec::Spec;

/// Arguments whose shape and number of groups have passed their checks, so that no size overflows.
#[derive(Clone, Copy)]
pub(crate) struct CheckedShape<'b> {
    pub args: Value<'b>,
    pub rows: Value<'b>,
    pub columns: Value<'b>,
    /// `None` unless the kernel is grouped.
    pub groups: Option<GroupArgs<'b>>,
}

#[derive(Clone, Copy)]
pub(crate) struct GroupArgs<'b> {
    /// As [`Args::has_groups`]. If not, the groups are a stack of one.
    pub are_given: Value<'b>,
    pub count: Value<'b>,
    /// The address of the groups' ends, or 0 for a stack.
    pub ends: Value<'b>,
}

impl<'b> CheckedShape<'b> {
    /// Checks the arguments, returning a status early on failure. Reads no strides or group ends.
    pub fn new(args: Value<'b>, spec: &Spec) -> Self {
        let b = args.b;
        b.return_if(args.is(0), Status::NullPointer);
        check_size(args, args.field(offset_of!(Args, size)), Width::Bits64);

        let fields = [
            offset_of!(Args, rows),
            offset_of!(Args, columns),
            offset_of!(Args, groups),
            offset_of!(Args, group_ends),
        ];
        let [rows, columns, count, ends] = fields.map(|offset| args.field(offset));
        let are_given = count.is_at_least(2) | ends.is_set();
        if !spec.is_grouped {
            b.return_if(are_given, Status::Groups);
        } else if !spec.takes_group_ends() {
            b.return_if(ends, Status::Groups);
        }
        b.return_if(is_too_large(rows, columns), Status::TooLarge);
        if let Some(layout) = spec.block_layout() {
            b.return_if(columns % layout.elements, Status::PartialBlock);
        }
        let groups = spec.is_grouped.then(|| {
            let count = are_given.select(count, 1);
            b.return_if(
                count.is(0) | b.word(Grouping::MAX_COUNT).is_below(count),
                Status::Groups,
            );
            b.return_if(ends.is(0) & (rows % count).is_set(), Status::Groups);
            GroupArgs {
                are_given,
                count,
                ends,
            }
        });
        if let Some(is_padded) = spec
            .has_scale_layout()
            .then(|| b.value(BOOL, 1))
            .or(groups.map(|groups| groups.are_given))
        {
            let padding = groups.map_or(b.word(1), |groups| groups.count) * MAX_PADDING;
            b.return_if(
                is_padded & is_too_large(rows + padding, columns + MAX_PADDING),
                Status::TooLarge,
            );
        }
        Self {
            args,
            rows,
            columns,
            groups,
        }
    }

    /// Leaves the function if rows are too long for the operation.
    pub fn check_columns(self, spec: &Spec) {
        if let Some(most) = spec.most_columns() {
            self.args.b.return_if(
                self.args.b.word(most).is_below(self.columns),
                Status::TooLarge,
            );
        }
    }

    /// Returns a status early if the port's stride is too short or too large.
    pub fn check_stride(self, spec: &Spec, port: Port) {
        if let Some(stride) = self.given_stride(spec, port) {
            self.args
                .b
                .return_if(stride.is_below(self.columns), Status::ShortStride);
            self.args
                .b
                .return_if(is_too_large(self.rows, stride), Status::TooLarge);
        }
    }

    /// The values from one row to the next, if the caller chooses them.
    fn given_stride(self, spec: &Spec, port: Port) -> Option<Value<'b>> {
        let field = match port {
            Port::Input => offset_of!(Args, input_stride),
            Port::Output => offset_of!(Args, output_stride),
            Port::Extra(number) if placement(spec, port).per == Per::Element => {
                offset_of!(Args, extra_strides) + number * size_of::<usize>()
            }
            _ => return None,
        };
        Some(self.args.field(field).or_else(self.columns))
    }

    pub fn is_empty(self) -> Value<'b> {
        (self.rows * self.columns).is(0)
    }

    pub fn buffer(self, buffer: Buffer) -> Value<'b> {
        let offset = buffer.offset();
        if offset < Args::FIRST_SIZE {
            return self.args.field(offset);
        }
        self.later_field(offset)
    }

    /// A field that the first release lacks. Past `size` it counts as zero.
    pub fn later_field(self, offset: usize) -> Value<'b> {
        // In its place the load then reads `size` itself.
        let is_covered = self
            .args
            .field(offset_of!(Args, size))
            .is_at_least(offset + size_of::<usize>());
        is_covered.select((self.args + is_covered.select(offset, 0)).field(0), 0)
    }

    /// The bytes from one row to the next: 0 for an extra per column or tensor.
    pub fn stride(self, spec: &Spec, port: Port) -> Value<'b> {
        let own = placement(spec, port);
        if matches!((port, own.per), (Port::Extra(_), Per::Column | Per::Tensor)) {
            return self.args.b.word(0);
        }
        own.row_bytes(
            self.given_stride(spec, port)
                .unwrap_or_else(|| own.sides([self.rows, self.columns])[1]),
        )
    }

    /// The bytes from a port's first entry to the end of its last, for all groups.
    pub fn bytes(self, spec: &Spec, port: Port) -> Value<'b> {
        let own = placement(spec, port);
        let shape = [self.rows, self.columns];
        if self.given_stride(spec, port).is_some() {
            return self.is_empty().select(
                0,
                (self.rows - 1) * self.stride(spec, port) + own.row_bytes(self.columns),
            );
        }
        let bytes = own.bytes(shape);
        self.groups.map_or(bytes, |groups| {
            groups
                .are_given
                .select(own.capacity(shape, groups.count, groups.ends), bytes)
        })
    }

    /// The bytes from the start of a group with this shape to the start of the next.
    pub fn share(self, spec: &Spec, port: Port) -> Value<'b> {
        match placement(spec, port) {
            own if own.per == Per::Column => self.args.b.word(0),
            own if own.follows_rows() => self.rows * self.stride(spec, port),
            own => own.steps(self.rows) * own.step_bytes(self.columns),
        }
    }

    /// The same columns and strides, as one tensor.
    pub fn with_rows(self, rows: Value<'b>) -> Self {
        Self {
            rows,
            groups: None,
            ..self
        }
    }
}

/// Leaves the function unless arguments of this `size` hold all that the caller means.
pub(super) fn check_size<'b>(args: Value<'b>, size: Value<'b>, width: Width) {
    let b = args.b;
    b.return_if(
        size.is_below(width.offset(Args::FIRST_SIZE)) | b.word(Args::MAX_SIZE).is_below(size),
        Status::ArgsSize,
    );
    // To ignore a later release's field would give other bytes than the caller asked for.
    b.range(width.offset(size_of::<Args>()), size, 1)
        .each(|at| b.return_if((args + at).load(I8), Status::ArgsSize));
}

/// The placement of one of the operation's ports.
pub(super) fn placement(spec: &Spec, port: Port) -> Placement {
    spec.placement(port)
        .expect("each of an operation's ports has a placement")
}

fn is_too_large<'b>(rows: Value<'b>, columns: Value<'b>) -> Value<'b> {
    (rows.b.word(MAX_ELEMENTS) / rows.or_else(1)).is_below(columns.or_else(1))
}

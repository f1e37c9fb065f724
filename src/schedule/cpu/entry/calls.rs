//! The bodies of the functions that run one operation: whole, or a range of one phase's units.

use std::mem::offset_of;

use narrowcast_ir::internal::Port;

use super::groups::{GroupView, is_zeroed};
use super::shape::CheckedShape;
use super::workspace::Workspace;
use super::{Exports, MAX_REDUCE_UNITS, Scheduled, check};
use crate::abi::{self, Buffer, Status};
use crate::loops::{BOOL, I64, IntoValue, Value};
use crate::schedule::cpu::args::{
    ArrayArg, MIN_ELEMENTS_PER_TASK, PhaseArgs, PhaseKind, Slot, array_offset, call_phase,
};
use crate::schedule::cpu::bytes::clear;
use crate::schedule::cpu::fused::call_work;

#[derive(Clone, Copy)]
pub(super) struct CheckedCall<'b, 'a> {
    exports: &'a Exports<'a>,
    operation: &'a Scheduled<'a>,
    workspace: Workspace,
    shape: CheckedShape<'b>,
}

impl<'b, 'a> CheckedCall<'b, 'a> {
    /// A call of the operation with this number. Leaves the function if it cannot take the shape.
    pub fn new(exports: &'a Exports<'a>, number: usize, args: Value<'b>) -> Self {
        let operation = &exports.operations[number];
        let spec = operation.spec;
        let shape = CheckedShape::new(args, operation.spec);
        shape.check_columns(spec);
        for port in spec.ports() {
            shape.check_stride(spec, port);
            exports.platform.check_addressable(shape.bytes(spec, port));
        }
        Self {
            exports,
            operation,
            workspace: Workspace::of(&exports.operations),
            shape,
        }
    }

    pub fn whole(self) -> Status {
        let b = self.shape.args.b;
        self.admit(b.value(BOOL, 1));
        self.exports
            .platform
            .in_default_mode(b, || match self.shape.groups {
                Some(groups) => groups.walk(
                    self.shape,
                    self.operation.spec,
                    (0, groups.count),
                    |group| self.run(group),
                ),
                None => self.as_one_tensor(|tensor| self.run(tensor)),
            });
        Status::Ok
    }

    pub fn range(self, number: Value<'b>, begin: Value<'b>, end: Value<'b>) -> Status {
        let Self {
            operation, shape, ..
        } = self;
        let b = number.b;
        b.return_if(
            end.is_below(begin) | self.units(number).is_below(end),
            Status::Range,
        );
        b.return_if(begin.is(end), Status::Ok);
        self.admit(begin.is(0));
        if let Some(groups) = shape.groups {
            self.exports.platform.in_default_mode(b, || {
                groups.walk(shape, operation.spec, (begin, end), |group| self.run(group))
            });
            return Status::Ok;
        }
        let slots = shape.buffer(Buffer::Workspace);
        if operation.needs_workspace() {
            b.return_if(slots.is(0), Status::NullPointer);
        }
        self.as_one_tensor(|tensor| {
            let (span, reduce_units) = self.reduce_split();
            let native = self.arguments(tensor, slots, span);
            self.exports.platform.in_default_mode(b, || {
                for (position, &phase) in operation.kernel.phases().iter().enumerate() {
                    b.when(number.is(position), || match phase {
                        PhaseKind::Combine => self.run_phase(phase, native, 1, reduce_units + 1),
                        PhaseKind::Reduce | PhaseKind::Main => {
                            self.run_phase(phase, native, begin, end)
                        }
                    });
                }
            });
        });
        Status::Ok
    }

    /// The units of the phase with this number. Leaves the function if there is no such phase.
    pub fn units(self, number: Value<'b>) -> Value<'b> {
        let Self {
            operation, shape, ..
        } = self;
        let b = number.b;
        b.return_if(number.is_at_least(operation.phase_count()), Status::Range);
        if let Some(groups) = shape.groups {
            return groups.count;
        }
        operation
            .kernel
            .phases()
            .iter()
            .enumerate()
            .fold(b.word(0), |others, (position, phase)| {
                let units = match phase {
                    PhaseKind::Reduce => self.reduce_split().1,
                    PhaseKind::Combine => shape.is_empty().select(0, 1),
                    // An empty tensor has one unit if it still has bytes to zero.
                    PhaseKind::Main => {
                        let bytes = self.zeroed().fold(b.word(0), |any, port| {
                            any | shape.bytes(operation.spec, port)
                        });
                        self.main_units(shape).or_else(bytes.min(1))
                    }
                };
                number.is(position).select(units, others)
            })
    }

    /// The rows and columns that the phases see, in which rows may be joined.
    fn seen(self, shape: CheckedShape<'b>) -> [Value<'b>; 2] {
        let Scheduled { spec, kernel, .. } = self.operation;
        let own = [shape.rows, shape.columns];
        kernel.joinable().map_or(own, |joinable| {
            joinable.shape(own, |port| shape.stride(spec, port))
        })
    }

    fn main_units(self, shape: CheckedShape<'b>) -> Value<'b> {
        let unit = self.operation.kernel.unit();
        let [rows, columns] = self.seen(shape);
        rows.count(unit.rows) * columns.count(unit.columns)
    }

    /// The elements in each unit of the `reduce` phase, and the number of units.
    fn reduce_split(self) -> (Value<'b>, Value<'b>) {
        let elements = self.shape.rows * self.shape.columns;
        let span = elements
            .div_ceil(MAX_REDUCE_UNITS)
            .max(MIN_ELEMENTS_PER_TASK);
        (span, elements.div_ceil(span))
    }

    fn zeroed(self) -> impl Iterator<Item = Port> {
        let spec = self.operation.spec;
        spec.ports()
            .into_iter()
            .filter(|&port| is_zeroed(spec, port))
    }

    /// Returns early unless the CPU, groups and buffers are valid and the tensor has elements. The
    /// call that `is_first` zeroes an empty tensor's outputs.
    fn admit(self, is_first: Value<'b>) {
        let shape = self.shape;
        let spec = self.operation.spec;
        let b = is_first.b;
        if self.exports.check.is_some() {
            let status = check::cpu_status(b, self.exports.name);
            b.return_if(status, status);
        }
        shape
            .groups
            .into_iter()
            .for_each(|groups| groups.check_ends(shape));
        b.when(shape.is_empty(), || {
            let buffers: Vec<_> = self
                .zeroed()
                .map(|port| (shape.buffer(Buffer::of(port)), shape.bytes(spec, port)))
                .collect();
            for &(start, bytes) in &buffers {
                b.return_if(start.is(0) & bytes.is_not(0), Status::NullPointer);
            }
            b.when(is_first, || {
                buffers
                    .iter()
                    .for_each(|&(start, bytes)| clear(start, bytes, 8))
            });
            b.leave(Status::Ok);
        });
        for port in spec.ports() {
            b.return_if(shape.buffer(Buffer::of(port)).is(0), Status::NullPointer);
        }
    }

    fn as_one_tensor(self, then: impl FnOnce(GroupView<'b, '_>)) {
        let shape = self.shape;
        let ports = self.operation.spec.ports();
        let starts: Vec<Value> = ports
            .into_iter()
            .map(|port| shape.buffer(Buffer::of(port)))
            .collect();
        then(GroupView {
            shape,
            top: shape.args.b.word(0),
            starts: &starts,
        });
    }

    /// Runs every phase. `reduce` gets a single unit, so both slots fit on the stack.
    fn run(self, tensor: GroupView<'b, '_>) {
        let shape = tensor.shape;
        let slots = tensor.top.b.stack(2 * size_of::<Slot>()).cast(I64);
        let native = self.arguments(tensor, slots, shape.rows * shape.columns);
        for &phase in self.operation.kernel.phases() {
            match phase {
                PhaseKind::Reduce => self.run_phase(phase, native, 0, 1),
                PhaseKind::Combine => self.run_phase(phase, native, 1, 2),
                PhaseKind::Main => self.run_phase(phase, native, 0, self.main_units(shape)),
            }
        }
    }

    /// Writes the phases' arguments, and gives their address.
    fn arguments(
        self,
        GroupView { shape, top, starts }: GroupView<'b, '_>,
        slots: Value<'b>,
        reduce_span: Value<'b>,
    ) -> Value<'b> {
        let spec = self.operation.spec;
        let given = |field| shape.args.field(field);
        let [rows, columns] = self.seen(shape);
        let mut fields = vec![
            (offset_of!(PhaseArgs, rows), rows),
            (offset_of!(PhaseArgs, columns), columns),
            (
                offset_of!(PhaseArgs, seed),
                given(offset_of!(abi::Args, seed)),
            ),
            (
                offset_of!(PhaseArgs, row_origin),
                given(offset_of!(abi::Args, row_origin)) + top,
            ),
            (
                offset_of!(PhaseArgs, column_origin),
                given(offset_of!(abi::Args, column_origin)),
            ),
            (offset_of!(PhaseArgs, slots), slots),
            (offset_of!(PhaseArgs, reduce_span), reduce_span),
            (offset_of!(PhaseArgs, streamed), top.b.word(0)),
            (offset_of!(PhaseArgs, scratch_ports), top.b.word(0)),
            (offset_of!(PhaseArgs, kept), top.b.word(0)),
        ];
        for (port, &start) in spec.ports().into_iter().zip(starts) {
            fields.push((array_offset(port) + offset_of!(ArrayArg, start), start));
            fields.push((
                array_offset(port) + offset_of!(ArrayArg, stride),
                shape.stride(spec, port),
            ));
        }
        let native = top.b.stack(size_of::<PhaseArgs>());
        fields
            .into_iter()
            .for_each(|(offset, value)| native.set_field(offset, value));
        native
    }

    /// Runs units of a phase. A fused kernel keeps its blocks in the workspace if there is one.
    fn run_phase(
        self,
        phase: PhaseKind,
        native: Value<'b>,
        begin: impl IntoValue,
        end: impl IntoValue,
    ) {
        let b = native.b;
        let name = &self.operation.symbol;
        let operands = [native, b.word(begin), b.word(end)];
        let on_the_stack = || call_phase(phase.symbol(name), operands);
        if self.operation.scratch_bytes == 0 {
            return on_the_stack();
        }
        let workspace = self.shape.buffer(Buffer::Workspace);
        let in_workspace = || {
            self.workspace.with_scratch(self.shape, |scratch| {
                call_work(name, phase, scratch, operands)
            })
        };
        b.either(workspace, in_workspace, on_the_stack);
    }
}

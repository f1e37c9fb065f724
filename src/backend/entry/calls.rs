//! The routines that run one operation: whole, or a range of one phase's units.

use std::mem::offset_of;

use narrowcast_ir::internal::Port;

use super::groups::{Tensor, is_zeroed, zero};
use super::shape::Shape;
use super::workspace::Workspace;
use super::{Exports, MAX_SURVEY_UNITS, Scheduled};
use crate::abi::{self, Buffer, Status};
use crate::backend::blocks::{call_work, joined};
use crate::backend::phase::{Args, Array, MIN_ELEMENTS_PER_TASK, PhaseKind, Slot, array_offset};
use crate::backend::routine::{Inst, Kind, Operand, Routine, Word, Writer};

pub(super) fn routines(exports: &Exports, operation: &Scheduled) -> [Routine; 3] {
    let name = &operation.function;
    [
        Routine::new(name.clone(), (&[Kind::Pointer], Kind::Int), |_, [args]| {
            Call::checked(exports, operation, args).whole(exports)
        }),
        Routine::new(
            format!("{name}_units"),
            (&[Kind::Pointer, Kind::Int], Kind::Word),
            |_, [args, phase]| Call::checked(exports, operation, args).units(phase),
        ),
        Routine::new(
            format!("{name}_range"),
            (&[Kind::Pointer, Kind::Int, Kind::Word, Kind::Word], Kind::Int),
            |_, [args, phase, begin, end]| {
                Call::checked(exports, operation, args).range(exports, phase, begin, end)
            },
        ),
    ]
}

/// Runs `body` in the default floating-point mode, and restores the caller's. It must not leave the routine.
fn in_default_mode(w: &Writer, body: impl FnOnce()) {
    let callers = w.push(Inst::ExchangeFloatMode(w.word(0).id));
    body();
    w.push(Inst::ExchangeFloatMode(callers.id));
}

#[derive(Clone, Copy)]
struct Call<'w, 'a> {
    operation: &'a Scheduled<'a>,
    workspace: Workspace,
    shape: Shape<'w>,
}

impl<'w, 'a> Call<'w, 'a> {
    fn checked(exports: &Exports, operation: &'a Scheduled, args: Word<'w>) -> Self {
        let (spec, shape) = (operation.spec, Shape::checked(args, operation.spec));
        if let Some(most) = spec.most_columns() {
            args.w.leave_if(args.w.word(most).is_below(shape.columns), Status::TooLarge);
        }
        spec.ports().into_iter().for_each(|port| shape.check_stride(spec, port));
        Self { operation, workspace: Workspace::of(&exports.operations), shape }
    }

    fn whole(self, exports: &Exports) -> Word<'w> {
        let w = self.shape.args.w;
        self.admit(exports, w.word(1));
        in_default_mode(w, || match self.shape.groups {
            Some(groups) => {
                groups.walk(self.shape, self.operation.spec, (0, groups.count), |group| self.run(group))
            }
            None => self.as_one_tensor(|tensor| self.run(tensor)),
        });
        w.word(Status::Ok)
    }

    fn range(self, exports: &Exports, number: Word<'w>, begin: Word<'w>, end: Word<'w>) -> Word<'w> {
        let (Self { operation, shape, .. }, w) = (self, number.w);
        w.leave_if(end.is_below(begin) | self.units(number).is_below(end), Status::Range);
        w.leave_if(begin.is(end), Status::Ok);
        self.admit(exports, begin.is(0));
        if let Some(groups) = shape.groups {
            in_default_mode(w, || groups.walk(shape, operation.spec, (begin, end), |group| self.run(group)));
            return w.word(Status::Ok);
        }
        let slots = shape.buffer(Buffer::Workspace);
        if operation.needs_workspace() {
            w.leave_if(slots.is(0), Status::NullPointer);
        }
        self.as_one_tensor(|tensor| {
            let (span, survey_units) = self.survey();
            let native = self.arguments(tensor, slots, span);
            in_default_mode(w, || {
                for (position, &phase) in operation.kernel.phases().iter().enumerate() {
                    w.when(number.is(position), || match phase {
                        PhaseKind::Combine => self.run_phase(phase, native, 1, survey_units + 1),
                        PhaseKind::Reduce | PhaseKind::Main => self.run_phase(phase, native, begin, end),
                    });
                }
            });
        });
        w.word(Status::Ok)
    }

    /// The units of the phase with this number. Leaves the routine if there is no such phase.
    fn units(self, number: Word<'w>) -> Word<'w> {
        let (Self { operation, shape, .. }, w) = (self, number.w);
        w.leave_if(number.is_below(operation.phase_count()).is(0), Status::Range);
        if let Some(groups) = shape.groups {
            return groups.count;
        }
        operation.kernel.phases().iter().enumerate().fold(w.word(0), |others, (position, phase)| {
            let units = match phase {
                PhaseKind::Reduce => self.survey().1,
                PhaseKind::Combine => shape.is_empty().is(0),
                // An empty tensor has one unit if it still has bytes to zero.
                PhaseKind::Main => {
                    let bytes =
                        self.zeroed().fold(w.word(0), |any, port| any | shape.bytes(operation.spec, port));
                    self.main_units(shape).or_else(bytes.is_not(0))
                }
            };
            number.is(position).select(units, others)
        })
    }

    /// The rows and columns that the phases see, in which rows may be joined.
    fn seen(self, shape: Shape<'w>) -> (Word<'w>, Word<'w>) {
        let Scheduled { spec, kernel, .. } = self.operation;
        joined(kernel.joinable(), (shape.rows, shape.columns), |port| shape.stride(spec, port))
    }

    fn main_units(self, shape: Shape<'w>) -> Word<'w> {
        let (unit, (rows, columns)) = (self.operation.kernel.unit(), self.seen(shape));
        rows.count(unit.rows) * columns.count(unit.columns)
    }

    /// The elements in each unit of the survey, and the number of units.
    fn survey(self) -> (Word<'w>, Word<'w>) {
        let elements = self.shape.rows * self.shape.columns;
        let span = elements.div_ceil(MAX_SURVEY_UNITS).max(MIN_ELEMENTS_PER_TASK);
        (span, elements.div_ceil(span))
    }

    fn zeroed(self) -> impl Iterator<Item = Port> {
        let spec = self.operation.spec;
        spec.ports().into_iter().filter(|&port| is_zeroed(spec, port))
    }

    /// Leaves the routine unless the CPU, the groups and the buffers will do, and the tensor has elements. If
    /// it has none, what it still has is zeroed by the call that `is_first`.
    fn admit(self, exports: &Exports, is_first: Word<'w>) {
        let (shape, spec, w) = (self.shape, self.operation.spec, is_first.w);
        if exports.check.is_some() {
            let status = w.push(Inst::Call(exports.check_function()));
            w.leave_if(status, status);
        }
        shape.groups.into_iter().for_each(|groups| groups.check_ends(shape));
        w.when(shape.is_empty(), || {
            let buffers: Vec<_> =
                self.zeroed().map(|port| (shape.buffer(Buffer::of(port)), shape.bytes(spec, port))).collect();
            for &(start, bytes) in &buffers {
                w.leave_if(start.is(0) & bytes.is_not(0), Status::NullPointer);
            }
            w.when(is_first, || buffers.iter().for_each(|&(start, bytes)| zero(start, bytes)));
            w.leave(Status::Ok);
        });
        for port in spec.ports() {
            w.leave_if(shape.buffer(Buffer::of(port)).is(0), Status::NullPointer);
        }
    }

    fn as_one_tensor(self, then: impl FnOnce(Tensor<'w, '_>)) {
        let (shape, ports) = (self.shape, self.operation.spec.ports());
        let starts: Vec<Word> = ports.into_iter().map(|port| shape.buffer(Buffer::of(port))).collect();
        then(Tensor { shape, top: shape.args.w.word(0), starts: &starts });
    }

    /// Runs every phase. The survey is one unit, so its two slots fit on the stack.
    fn run(self, tensor: Tensor<'w, '_>) {
        let (shape, slots) = (tensor.shape, tensor.top.w.frame(2 * size_of::<Slot>()));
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
        Tensor { shape, top, starts }: Tensor<'w, '_>,
        slots: Word<'w>,
        survey_span: Word<'w>,
    ) -> Word<'w> {
        let (spec, given, (rows, columns)) =
            (self.operation.spec, |field| shape.args.load(field), self.seen(shape));
        let mut fields = vec![
            (offset_of!(Args, rows), rows),
            (offset_of!(Args, columns), columns),
            (offset_of!(Args, seed), given(offset_of!(abi::Args, seed))),
            (offset_of!(Args, row_origin), given(offset_of!(abi::Args, row_origin)) + top),
            (offset_of!(Args, column_origin), given(offset_of!(abi::Args, column_origin))),
            (offset_of!(Args, slots), slots),
            (offset_of!(Args, survey_span), survey_span),
            (offset_of!(Args, streamed), top.w.word(0)),
            (offset_of!(Args, kept), top.w.word(0)),
        ];
        for (port, &start) in spec.ports().into_iter().zip(starts) {
            fields.push((array_offset(port) + offset_of!(Array, start), start));
            fields.push((array_offset(port) + offset_of!(Array, stride), shape.stride(spec, port)));
        }
        let native = top.w.frame(size_of::<Args>());
        fields.into_iter().for_each(|(offset, value)| native.store(offset, 8, value));
        native
    }

    /// A fused kernel keeps its blocks in the workspace if there is one.
    fn run_phase(self, phase: PhaseKind, native: Word<'w>, begin: impl Operand, end: impl Operand) {
        let w = native.w;
        let name = &self.operation.function;
        let operands = [native, w.word(begin), w.word(end)];
        let on_the_stack = || _ = w.push(Inst::Phase(phase.symbol(name), operands.map(|word| word.id)));
        if self.operation.scratch_bytes == 0 {
            return on_the_stack();
        }
        let workspace = self.shape.buffer(Buffer::Workspace);
        w.when(workspace.is(0), on_the_stack);
        w.when(workspace, || {
            self.workspace.with_scratch(self.shape, |scratch| call_work(name, phase, scratch, operands));
        });
    }
}

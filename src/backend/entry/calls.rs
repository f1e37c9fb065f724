//! The routines that run one operation: whole, or a range of one phase's units.

use std::mem::offset_of;

use narrowcast_ir::internal::Port;
use narrowcast_ir::{Operation, Part};

use super::shape::Shape;
use super::{Exports, MAX_SURVEY_UNITS, Scheduled};
use crate::abi::{self, Buffer, Status};
use crate::backend::blocks::joined;
use crate::backend::native::{Args, Array, MIN_ELEMENTS_PER_TASK, PhaseKind, Slot, array_offset};
use crate::backend::routine::{Inst, Kind, Operand, Routine, Word, Writer};

pub(super) fn routines(exports: &Exports, operation: &Scheduled) -> [Routine; 3] {
    let name = &operation.function;
    [
        Routine::new(name.clone(), (&[Kind::Pointer], Kind::Int), |w, [args]| {
            whole(w, exports, operation, args)
        }),
        Routine::new(
            format!("{name}_units"),
            (&[Kind::Pointer, Kind::Int], Kind::Word),
            |_, [args, phase]| Call::checked(operation, args).units(phase),
        ),
        Routine::new(
            format!("{name}_range"),
            (&[Kind::Pointer, Kind::Int, Kind::Word, Kind::Word], Kind::Int),
            |w, params| range(w, exports, operation, params),
        ),
    ]
}

/// The survey is one unit here, so its two slots fit on the stack and no workspace is needed.
fn whole<'w>(w: &'w Writer, exports: &Exports, operation: &Scheduled, args: Word<'w>) -> Word<'w> {
    let (native, slots) = (w.frame(size_of::<Args>()), w.frame(2 * size_of::<Slot>()));
    let call = Call::checked(operation, args);
    call.admit(exports);
    call.fill(native, slots, call.rows * call.columns);
    for &phase in operation.phases() {
        match phase {
            PhaseKind::Reduce => call.run(phase, native, 0, 1),
            PhaseKind::Combine => call.run(phase, native, 1, 2),
            PhaseKind::Main => call.run(phase, native, 0, call.panels()),
        }
    }
    w.word(Status::Ok)
}

fn range<'w>(w: &'w Writer, exports: &Exports, operation: &Scheduled, params: [Word<'w>; 4]) -> Word<'w> {
    let ([args, number, begin, end], native) = (params, w.frame(size_of::<Args>()));
    let call = Call::checked(operation, args);
    let units = call.units(number);
    w.leave_if(end.is_below(begin) | units.is_below(end), Status::Range);
    w.leave_if(begin.is(end), Status::Ok);
    call.admit(exports);
    let slots = call.shape.buffer(Buffer::Workspace);
    if operation.surveys() {
        w.leave_if(slots.is(0), Status::NullPointer);
    }
    let (span, survey_units) = call.survey();
    call.fill(native, slots, span);
    for (position, &phase) in operation.phases().iter().enumerate() {
        w.when(number.is(position), || match phase {
            PhaseKind::Combine => call.run(phase, native, 1, survey_units + 1),
            PhaseKind::Reduce | PhaseKind::Main => call.run(phase, native, begin, end),
        });
    }
    w.word(Status::Ok)
}

#[derive(Clone, Copy)]
struct Call<'w, 'a> {
    w: &'w Writer,
    operation: &'a Scheduled<'a>,
    shape: Shape<'w>,
    /// The shape that the phases see, in which rows may be joined.
    rows: Word<'w>,
    columns: Word<'w>,
}

impl<'w, 'a> Call<'w, 'a> {
    fn checked(operation: &'a Scheduled, args: Word<'w>) -> Self {
        let (Scheduled { spec, kernel, .. }, w) = (operation, args.w);
        let shape = Shape::checked(args, &spec.ports());
        let (rows, columns) =
            joined(kernel.joinable(), (shape.rows, shape.columns), |port| shape.stride(spec, port));
        Self { w, operation, shape, rows, columns }
    }

    fn panels(self) -> Word<'w> {
        let unit = self.operation.kernel.unit();
        self.rows.count(unit.rows) * self.columns.count(unit.columns)
    }

    /// The elements in each unit of the survey, and the number of units.
    fn survey(self) -> (Word<'w>, Word<'w>) {
        let elements = self.rows * self.columns;
        let span = elements.div_ceil(MAX_SURVEY_UNITS).max(MIN_ELEMENTS_PER_TASK);
        (span, elements.div_ceil(span))
    }

    /// The units of the phase with this number. Leaves the routine if there is no such phase.
    fn units(self, number: Word<'w>) -> Word<'w> {
        let phases = self.operation.phases();
        self.w.leave_if(number.is_below(phases.len()).is(0), Status::Range);
        phases.iter().enumerate().fold(self.w.word(0), |others, (position, phase)| {
            let units = match phase {
                PhaseKind::Reduce => self.survey().1,
                PhaseKind::Combine => self.shape.is_empty().is(0),
                // An empty tensor has one unit if it still has a global scale to store.
                PhaseKind::Main => self.panels().or_else(usize::from(self.global_scale_bytes().is_some())),
            };
            number.is(position).select(units, others)
        })
    }

    fn global_scale_bytes(self) -> Option<usize> {
        let spec = self.operation.spec;
        let bytes = spec.entry_bits(Port::Part(Part::GlobalScale)) as usize / 8;
        (spec.signature.operation == Operation::Quantize && bytes > 0).then_some(bytes)
    }

    /// Leaves the routine unless the CPU and the buffers will do, and the tensor has elements.
    fn admit(self, exports: &Exports) {
        let (w, shape) = (self.w, self.shape);
        if exports.check.is_some() {
            let status = w.push(Inst::Call(exports.check_function()));
            w.leave_if(status, status);
        }
        w.when(shape.is_empty(), || {
            if let Some(bytes) = self.global_scale_bytes() {
                let scale = shape.buffer(Buffer::GlobalScale);
                w.leave_if(scale.is(0), Status::NullPointer);
                scale.store(0, bytes, 0);
            }
            w.leave(Status::Ok);
        });
        for port in self.operation.spec.ports() {
            w.leave_if(shape.buffer(Buffer::of(port)).is(0), Status::NullPointer);
        }
    }

    /// Writes the phases' arguments.
    fn fill(self, native: Word, slots: Word, survey_span: Word) {
        let (spec, given) = (self.operation.spec, |field| self.shape.args.load(field));
        let mut fields = vec![
            (offset_of!(Args, rows), self.rows),
            (offset_of!(Args, columns), self.columns),
            (offset_of!(Args, seed), given(offset_of!(abi::Args, seed))),
            (offset_of!(Args, row_origin), given(offset_of!(abi::Args, row_origin))),
            (offset_of!(Args, column_origin), given(offset_of!(abi::Args, column_origin))),
            (offset_of!(Args, slots), slots),
            (offset_of!(Args, survey_span), survey_span),
        ];
        for port in spec.ports() {
            fields.push((array_offset(port) + offset_of!(Array, start), self.shape.buffer(Buffer::of(port))));
            fields.push((array_offset(port) + offset_of!(Array, stride), self.shape.stride(spec, port)));
        }
        fields.into_iter().for_each(|(offset, value)| native.store(offset, 8, value));
    }

    fn run(self, phase: PhaseKind, native: Word, begin: impl Operand, end: impl Operand) {
        let operands = [native.id, begin.id(self.w), end.id(self.w)];
        self.w.push(Inst::Phase(phase.symbol(&self.operation.function), operands));
    }
}

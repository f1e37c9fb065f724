//! Calls a step's functions for a window of the tensor.

use std::mem::offset_of;

use narrowcast_ir::Tile;
use narrowcast_ir::internal::{Axis, Level, Port, Scope, Step};

use super::block_shape::Window;
use super::scratch::ScratchLayout;
use super::{Blocks, symbol};
use crate::loops::{Builder, I32, IntoValue, Value};
use crate::schedule::cpu::args::{ArrayArg, PhaseArgs, PhaseKind, Slot, array_offset, call_phase};
use crate::schedule::cpu::plain::Joinable;
use crate::schedule::{KEYS, KEYS_PER_OUTPUT};

/// Rows of entries in memory. Addresses in a fused kernel's phases are `i64`s.
#[derive(Clone, Copy)]
pub(super) struct Strided<'b> {
    pub start: Value<'b>,
    /// Bytes from one row to the next.
    pub stride: Value<'b>,
    pub is_scratch: bool,
}

impl<'b> Strided<'b> {
    /// The same array from an entry on, which must start on a byte.
    pub fn from(self, row: impl IntoValue, column: Value<'b>, bits: usize) -> Self {
        let across = if bits.is_multiple_of(8) {
            column * (bits / 8)
        } else {
            column * bits / 8
        };
        Self {
            start: self.start + self.stride * row + across,
            ..self
        }
    }

    pub fn row(self, row: Value<'b>) -> Value<'b> {
        self.start + self.stride * row
    }
}

/// A phase that is being written.
pub(super) struct PhaseWriter<'b> {
    pub b: &'b Builder,
    pub blocks: &'b Blocks,
    name: &'b str,
    layout: &'b ScratchLayout,
    scratch: Value<'b>,
    args: Value<'b>,
    pub tensor: Window<'b>,
}

impl<'b> PhaseWriter<'b> {
    /// The scratch memory starts with the address of the phase's arguments.
    pub fn new(
        blocks: &'b Blocks,
        name: &'b str,
        layout: &'b ScratchLayout,
        scratch: Value<'b>,
    ) -> Self {
        let b = scratch.b;
        let args = scratch.field(layout.offset("address of the arguments".into(), 8));
        let [rows, columns] =
            [offset_of!(PhaseArgs, rows), offset_of!(PhaseArgs, columns)].map(|at| args.field(at));
        let tensor = Window {
            top: b.word(0),
            left: b.word(0),
            rows,
            columns,
            room: 0,
        };
        let writer = Self {
            b,
            blocks,
            name,
            layout,
            scratch,
            args,
            tensor,
        };
        blocks
            .schedules
            .keys()
            .filter_map(|&step| writer.kept(step))
            .for_each(|kept| kept.store(0));
        writer
    }

    pub fn field(&self, offset: usize) -> Value<'b> {
        self.args.field(offset)
    }

    /// The address of a piece of scratch memory, which is the same for every use of this name.
    pub fn scratch(&self, name: impl ToString, bytes: usize) -> Value<'b> {
        self.scratch + self.layout.offset(name.to_string(), bytes)
    }

    /// Contiguous rows in scratch memory. Any vector that starts within its `bytes` may be read or
    /// written.
    pub fn scratch_matrix(
        &self,
        name: impl ToString,
        bytes: usize,
        stride: Value<'b>,
    ) -> Strided<'b> {
        Strided {
            start: self.scratch(name, bytes + self.blocks.target.register_bytes),
            stride,
            is_scratch: true,
        }
    }

    fn kept(&self, step: Step) -> Option<Value<'b>> {
        let bytes = self.blocks.schedules[&step].kept_bytes();
        (bytes > 0).then(|| self.scratch(format_args!("kept for {step}"), bytes))
    }

    pub fn callers(&self, port: Port) -> Strided<'b> {
        let start = offset_of!(ArrayArg, start);
        let stride = offset_of!(ArrayArg, stride);
        let field = |offset| self.field(array_offset(port) + offset);
        Strided {
            start: field(start),
            stride: field(stride),
            is_scratch: false,
        }
    }

    /// The elements that share an entry of one of a step's arrays.
    pub fn unit_of(&self, step: Step, port: Port) -> Tile {
        let signature = &self.blocks.spec.signature;
        match step {
            Step::Main(axis) | Step::Fit(axis, _) => {
                signature.tiling(axis).shape(signature.scope_of(port))
            }
            _ => signature
                .definition()
                .tiling
                .shape(signature.scope_of(port)),
        }
    }

    /// The caller's row-major array, from the window's first entry on. An array that a fit has
    /// handed on for the tensor lies in the first slot.
    pub fn callers_at(&self, step: Step, port: Port, window: Window<'b>) -> Strided<'b> {
        if let Port::Handed(number) = port {
            let earlier = &self.blocks.spec.signature.definition().fits.handed[..number];
            let word = KEYS
                + earlier
                    .iter()
                    .filter(|own| own.scope == Scope::Tensor)
                    .count();
            let start = self.field(offset_of!(PhaseArgs, slots)) + 4 * word;
            return Strided {
                start,
                stride: self.b.word(0),
                is_scratch: true,
            };
        }
        let grid = window.in_units_of(self.unit_of(step, port));
        self.callers(port).from(
            grid.top,
            grid.left,
            self.blocks.spec.step_bits(step, port) as usize,
        )
    }

    /// Runs a step. Its arrays are those that `own` gives, and else the caller's.
    pub fn run(&self, step: Step, window: Window<'b>, own: impl Fn(Port) -> Option<Strided<'b>>) {
        let b = self.b;
        let schedule = &self.blocks.schedules[&step];
        let mut arrays = Vec::new();
        let mut streams = true;
        let mut scratch_ports = 0_u64;
        for access in &schedule.accesses {
            let mut array =
                own(access.port).unwrap_or_else(|| self.callers_at(step, access.port, window));
            if access.is_written && access.level < Level::Tile {
                // Every window stores per-tensor entries, so all but the first discard them to
                // avoid a race.
                array.start = window
                    .is_first()
                    .select(array.start, self.scratch("discarded", 4));
            }
            let is_streamed = access.is_written
                && access.level == Level::Element
                && schedule.may_stream(access.port);
            streams &= !(is_streamed && array.is_scratch);
            scratch_ports |= u64::from(array.is_scratch) << access.port.index();
            arrays.push((access.port, array));
        }
        let stride = |port| {
            arrays
                .iter()
                .find(|array| array.0 == port)
                .expect("the step has the array")
                .1
                .stride
        };
        let shape = [window.rows, window.columns];
        let shape = schedule
            .joinable()
            .map_or(shape, |joinable| joinable.shape(shape, stride));
        let streamed = if streams {
            self.tensor.rows * self.tensor.columns
        } else {
            b.word(0)
        };
        self.inner_args()
            .set_field(offset_of!(PhaseArgs, streamed), streamed);
        self.inner_args()
            .set_field(offset_of!(PhaseArgs, scratch_ports), scratch_ports);
        let unit = schedule.panel.extents();
        let units = shape[0].count(unit.rows) * shape[1].count(unit.columns);
        self.call_main(step, (window, shape), &arrays, (self.kept(step), units));
    }

    /// Calls a step's main phase for all units of a window, which the step sees in this shape.
    pub fn call_main(
        &self,
        step: Step,
        (window, shape): (Window<'b>, [Value<'b>; 2]),
        arrays: &[(Port, Strided<'b>)],
        (kept, units): (Option<Value<'b>>, Value<'b>),
    ) {
        let keys = self.scratch("keys", size_of::<Slot>());
        for (own, &place) in self.blocks.keys[&step].iter().enumerate() {
            (keys + 4 * own)
                .store((self.field(offset_of!(PhaseArgs, slots)) + 4 * place).load(I32));
        }
        let mut origin = [
            offset_of!(PhaseArgs, row_origin),
            offset_of!(PhaseArgs, column_origin),
        ]
        .map(|at| self.field(at));
        if matches!(
            step,
            Step::Main(Axis::Transposed) | Step::Fit(Axis::Transposed, _)
        ) {
            origin.reverse();
        }
        let fields = [
            (
                offset_of!(PhaseArgs, seed),
                self.field(offset_of!(PhaseArgs, seed)),
            ),
            (offset_of!(PhaseArgs, row_origin), origin[0] + window.top),
            (
                offset_of!(PhaseArgs, column_origin),
                origin[1] + window.left,
            ),
            (offset_of!(PhaseArgs, slots), keys),
            (
                offset_of!(PhaseArgs, kept),
                kept.unwrap_or_else(|| self.b.word(0)),
            ),
        ];
        self.fill(shape, arrays, &fields);
        self.call(step, PhaseKind::Main, (0, units));
    }

    /// Two slots: the keys of this call's elements so far, and those of one window.
    pub fn own_slots(&self) -> Value<'b> {
        self.scratch("slots", 2 * size_of::<Slot>())
    }

    /// Folds a window's elements into this call's slot, for the reducing step `number`.
    pub fn reduce(&self, number: usize, window: Window<'b>, x: Strided<'b>) {
        let step = self.blocks.reducing_steps[number].0;
        let rows = Joinable {
            arrays: vec![(
                Port::Input,
                self.blocks.schedules[&step].bits(Port::Input),
                1,
            )],
            multiple: 1,
        };
        let fields = [
            (
                offset_of!(PhaseArgs, slots),
                self.own_slots() + 4 * KEYS_PER_OUTPUT * number,
            ),
            (
                offset_of!(PhaseArgs, reduce_span),
                window.rows * window.columns,
            ),
        ];
        self.fill(
            rows.shape([window.rows, window.columns], |_| x.stride),
            &[(Port::Input, x)],
            &fields,
        );
        self.call(step, PhaseKind::Reduce, (0, 1));
        self.call(step, PhaseKind::Combine, (0, 2));
    }

    /// Folds a range of slots into the first.
    pub fn combine(&self, slots: Value<'b>, range: (Value<'b>, Value<'b>)) {
        for (number, &(step, _)) in self.blocks.reducing_steps.iter().enumerate() {
            self.inner_args().set_field(
                offset_of!(PhaseArgs, slots),
                slots + 4 * KEYS_PER_OUTPUT * number,
            );
            self.call(step, PhaseKind::Combine, range);
        }
    }

    fn inner_args(&self) -> Value<'b> {
        self.scratch("arguments", size_of::<PhaseArgs>())
    }

    fn fill(
        &self,
        [rows, columns]: [Value; 2],
        arrays: &[(Port, Strided)],
        fields: &[(usize, Value)],
    ) {
        let args = self.inner_args();
        args.set_field(offset_of!(PhaseArgs, rows), rows);
        args.set_field(offset_of!(PhaseArgs, columns), columns);
        for &(port, array) in arrays {
            args.set_field(
                array_offset(port) + offset_of!(ArrayArg, start),
                array.start,
            );
            args.set_field(
                array_offset(port) + offset_of!(ArrayArg, stride),
                array.stride,
            );
        }
        fields
            .iter()
            .for_each(|&(offset, value)| args.set_field(offset, value));
    }

    fn call(&self, step: Step, kind: PhaseKind, (begin, end): (impl IntoValue, impl IntoValue)) {
        call_phase(
            symbol(self.name, step, kind),
            [self.inner_args(), self.b.word(begin), self.b.word(end)],
        );
    }
}

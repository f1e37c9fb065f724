//! The phases of a fused kernel on a CPU: functions that run its steps on one block of the tensor
//! after another.
//!
//! Each step is compiled as a plain kernel would be. What it leaves for the next stays in scratch
//! memory, and so in the cache.

mod block_shape;
mod blocks;
mod cast;
mod fits;
mod lines;
mod moves;
mod prepare;
mod scales;
mod scratch;
mod sums;
mod unrotate;
mod writer;

use std::collections::BTreeMap;
use std::mem::offset_of;

use narrowcast_ir::internal::{Axis, Level, Port, Step, lane};
use narrowcast_ir::{Outputs, Per, Rounding, Tile};

use self::block_shape::{BlockShape, Window};
use self::scratch::ScratchLayout;
use self::writer::PhaseWriter;
use super::args::{PHASE_PARAMS, PhaseArgs, PhaseKind, Slot, call_phase};
use super::fit::FitSchedule;
use super::plain::StepSchedule;
use super::target::CpuTarget;
use crate::layout::BlockLayout;
use crate::loops::{Builder, Function, I64, Linkage, Op, Value};
use crate::schedule::KEYS_PER_OUTPUT;
use crate::schedule::nest::Nest;
use crate::schedule::stage::{find_reduction, reductions};
use crate::spec::Spec;
use crate::{Error, Result};

pub(crate) struct Blocks {
    spec: Spec,
    target: CpuTarget,
    /// Whether the transposed output is cast along columns, as `spec` then says, and its parts are
    /// transposed afterwards.
    turns_codes: bool,
    /// What [`Spec::has_line_tiles`] said before that.
    has_line_tiles: bool,
    /// ggml's blocks, if the caller has those in place of the unpacked parts of `spec`.
    block_layout: Option<&'static BlockLayout>,
    block_shape: BlockShape,
    schedules: BTreeMap<Step, StepSchedule>,
    fits: BTreeMap<Step, FitSchedule>,
    /// The steps that reduce the tensor, each with the output whose elements it takes. Their keys
    /// follow each other in a slot.
    reducing_steps: Vec<(Step, Axis)>,
    /// Where in a slot each step finds its keys.
    keys: BTreeMap<Step, Vec<usize>>,
}

impl Blocks {
    /// Schedules each step but the fits with `schedule`, which is told the most columns that the step gets.
    pub(super) fn new(
        spec: &Spec,
        target: &CpuTarget,
        schedule: impl Fn(&Spec, (Step, lane::Program), Option<usize>) -> Result<StepSchedule>,
    ) -> Result<Self> {
        let (spec, block_layout) = spec.apart_from_blocks();
        let has_line_tiles = spec.has_line_tiles();
        let upright = upright(&spec);
        let turns_codes = upright.is_some();
        let spec = upright.as_ref().unwrap_or(&spec);
        let signature = &spec.signature;
        let block_shape = if has_line_tiles {
            BlockShape::of_lines(spec)
        } else {
            BlockShape::of_casts(spec, turns_codes)
        };
        let register_bytes = target.register_bytes;
        let mut schedules = BTreeMap::new();
        let mut fits = BTreeMap::new();
        for step in signature.steps() {
            let program = spec.stages(step, &target.lanes)?.legalized;
            if let Step::Fit(..) = step {
                let nest = Nest::new(signature, step, program)?;
                fits.insert(
                    step,
                    FitSchedule::new(nest, register_bytes, |port| {
                        spec.step_bits(step, port) as usize
                    }),
                );
                continue;
            }
            let programs = match step {
                Step::Main(axis)
                    if has_line_tiles
                        && transposes(axis, turns_codes)
                        && let Some([gather, cast]) = program.split_at_tiles() =>
                {
                    vec![(Step::Gather(axis), gather), (step, cast)]
                }
                _ => vec![(step, program)],
            };
            for own @ (step, _) in programs {
                let columns = block_shape.columns_of(step);
                schedules.insert(step, schedule(spec, own, Some(columns))?);
            }
        }

        let axes = signature.outputs.axes();
        let reducing_steps: Vec<(Step, Axis)> = if signature.observes() {
            vec![(Step::Observe, axes[0])]
        } else {
            let distinct = &axes[..if signature.reduces_each_axis() { 2 } else { 1 }];
            let casts = distinct.iter().map(|&axis| (Step::Main(axis), axis));
            casts
                .filter(|(step, _)| !schedules[step].tensor.reductions.is_empty())
                .collect()
        };
        let mut keys = BTreeMap::new();
        let programs = schedules.iter().map(|(step, own)| (step, &own.program));
        for (&step, own) in programs.chain(fits.iter().map(|(step, fit)| (step, &fit.nest.program)))
        {
            let is_own = |axis| matches!(step, Step::Main(own) | Step::Fit(own, _) if own == axis);
            let number = reducing_steps
                .iter()
                .position(|&(_, axis)| is_own(axis))
                .unwrap_or(0);
            let find = |reduction| {
                let place = find_reduction(
                    &schedules[&reducing_steps.get(number)?.0].program,
                    (own, reduction),
                )?;
                Some(number * KEYS_PER_OUTPUT + place)
            };
            let found: Option<Vec<usize>> = reductions(own, Level::Tensor).map(find).collect();
            keys.insert(
                step,
                found.ok_or_else(|| {
                    Error::Compile(format!("no tensor reduction serves the step {step}"))
                })?,
            );
        }
        Ok(Self {
            spec: spec.clone(),
            target: target.clone(),
            turns_codes,
            has_line_tiles,
            block_layout,
            block_shape,
            schedules,
            fits,
            reducing_steps,
            keys,
        })
    }

    pub(super) fn reduces_tensor(&self) -> bool {
        !self.reducing_steps.is_empty() || self.spec.signature.fits_tensor()
    }

    pub(super) fn unit(&self) -> Tile {
        if self.spec.signature.observes() {
            Tile::TENSOR
        } else {
            self.block_shape.unit
        }
    }

    /// The steps' phases that the fused kernel's phases call.
    fn step_phases(&self) -> impl Iterator<Item = (Step, PhaseKind)> {
        let mains = self
            .schedules
            .keys()
            .chain(self.fits.keys())
            .map(|&step| (step, PhaseKind::Main));
        let reducing =
            |&(step, _): &(Step, Axis)| [(step, PhaseKind::Reduce), (step, PhaseKind::Combine)];
        mains.chain(self.reducing_steps.iter().flat_map(reducing))
    }

    pub(super) fn step_symbols(&self, name: &str) -> Vec<String> {
        self.step_phases()
            .map(|(step, kind)| symbol(name, step, kind))
            .collect()
    }

    /// The most scratch memory that a phase's work takes.
    pub(super) fn scratch_bytes(&self) -> usize {
        PhaseKind::of_kernel(self.reduces_tensor())
            .iter()
            .map(|&kind| self.scratch_layout(kind).bytes())
            .max()
            .unwrap_or(0)
    }

    fn scratch_layout(&self, kind: PhaseKind) -> ScratchLayout {
        let layout = ScratchLayout::default();
        Builder::default().region(&PHASE_PARAMS, |params| self.work("", kind, &layout, params));
        layout
    }

    /// The steps' functions, and for each phase its work and then the phase, which gives it scratch
    /// memory on the stack.
    pub(super) fn functions(&self, name: &str) -> Result<Vec<Function>> {
        let steps = self
            .step_phases()
            .map(|(step, kind)| match self.fits.get(&step) {
                Some(fit) => fit.function(symbol(name, step, kind)),
                None => self.schedules[&step].phase(symbol(name, step, kind), kind),
            });
        let own = PhaseKind::of_kernel(self.reduces_tensor())
            .iter()
            .flat_map(|&kind| {
                let layout = self.scratch_layout(kind);
                let b = Builder::default();
                let work = b.function(
                    work_symbol(name, kind),
                    Linkage::Local,
                    &PHASE_PARAMS,
                    |params| self.work(name, kind, &layout, params),
                );
                let phase =
                    b.function(kind.symbol(name), Linkage::Local, &PHASE_PARAMS, |params| {
                        call_work(
                            name,
                            kind,
                            b.stack(layout.bytes()),
                            [params[0], params[1], params[2]],
                        );
                        Vec::new()
                    });
                [work, phase]
            });
        steps.chain(own).collect()
    }

    /// Writes a phase's work. A kernel that only observes the tensor casts while it reduces, and
    /// its main phase just stores what it saw.
    fn work<'b>(
        &self,
        name: &str,
        kind: PhaseKind,
        layout: &ScratchLayout,
        params: &[Value<'b>],
    ) -> Vec<Value<'b>> {
        let writer = PhaseWriter::new(self, name, layout, params[0].cast(I64));
        let units = (params[1], params[2]);
        match kind {
            PhaseKind::Reduce if self.reducing_steps.is_empty() => {}
            PhaseKind::Reduce => writer
                .b
                .range(units.0, units.1, 1)
                .each(|unit| writer.reduce_unit(unit)),
            PhaseKind::Combine => {
                writer.combine(writer.field(offset_of!(PhaseArgs, slots)), units);
                writer.fit_tensor();
            }
            PhaseKind::Main if self.spec.signature.observes() => {
                writer.run(Step::Observe, writer.tensor, |_| None)
            }
            PhaseKind::Main => writer.cast_units(units),
        }
        Vec::new()
    }
}

/// Whether an output's `x` or its codes are transposed.
fn transposes(axis: Axis, turns_codes: bool) -> bool {
    axis == Axis::Transposed || axis == Axis::Columns && turns_codes
}

/// The same kernel with a column output in place of its transposed one, if that gives the same codes,
/// one in each byte. They are cheaper to transpose than the input.
fn upright(spec: &Spec) -> Option<Spec> {
    let signature = &spec.signature;
    let outputs = match signature.outputs {
        Outputs::Transposed => Outputs::Columns,
        Outputs::RowsAndTransposed => Outputs::RowsAndColumns,
        _ => return None,
    };
    let definition = signature.definition();
    let depends_on_order = signature.run(Axis::Transposed).is_some()
        || !signature.fits().is_empty()
        || signature.recipe.cast().rounding == Rounding::Stochastic
        || definition.has_peak();
    let has_bytes = spec.placements().all(|(port, own)| match port {
        Port::Part(_) if own.per == Per::Element => own.entry_bits == 8,
        Port::Extra(_) => !own.is_transposed,
        _ => true,
    });
    (has_bytes && !depends_on_order).then(|| {
        let mut upright = spec.clone();
        upright.signature.outputs = outputs;
        upright
    })
}

/// The function that does a phase's work in scratch memory that it is given.
pub(super) fn work_symbol(name: &str, kind: PhaseKind) -> String {
    format!("{}.work", kind.symbol(name))
}

/// Calls a phase's work function with its operands, and [scratch memory](Blocks::scratch_bytes)
/// that is aligned as a frame is.
pub(super) fn call_work(
    name: &str,
    kind: PhaseKind,
    scratch: Value,
    [args, begin, end]: [Value; 3],
) {
    scratch.store(args.cast(I64));
    call_phase(work_symbol(name, kind), [scratch, begin, end]);
}

fn symbol(name: &str, step: Step, kind: PhaseKind) -> String {
    kind.symbol(&format!("{name}.{step}"))
}

impl<'b> PhaseWriter<'b> {
    fn cast_units(&self, units: (Value<'b>, Value<'b>)) {
        let Blocks {
            spec,
            target,
            turns_codes,
            ..
        } = self.blocks;
        if self.blocks.has_line_tiles {
            self.cast_lines(units);
        } else {
            self.cast_blocks(units);
        }
        // Another thread could otherwise miss the rows that were scattered.
        let mut axes = spec.signature.outputs.axes().iter();
        if target.streams_from.is_some() && axes.any(|&axis| transposes(axis, *turns_codes)) {
            self.b.effect(Op::Fence, &[]);
        }
    }

    fn cast_blocks(&self, units: (Value<'b>, Value<'b>)) {
        let block_shape = &self.blocks.block_shape;
        let signature = &self.blocks.spec.signature;
        self.each_x(block_shape, units, |block, x| {
            for &axis in signature.outputs.axes() {
                let is_observed = signature.observes() && axis == signature.outputs.axes()[0];
                self.each_piece(axis, (block, x), true, |piece, x| {
                    self.unrotated(axis, piece, |values| self.cast(axis, piece, x, values));
                    if is_observed {
                        self.reduce(0, piece, x);
                    }
                });
            }
        });
    }

    /// Runs one unit of the `reduce` phase, which takes its share of the units of blocks.
    fn reduce_unit(&self, unit: Value<'b>) {
        let Blocks {
            spec,
            reducing_steps,
            ..
        } = self.blocks;
        let Window { rows, columns, .. } = self.tensor;
        let block_shape = if spec.signature.observes() {
            self.blocks.block_shape
        } else {
            BlockShape::of_reduction(spec)
        };
        let count = block_shape.units(self.tensor);
        let share = count
            .div_ceil((rows * columns).div_ceil(self.field(offset_of!(PhaseArgs, reduce_span))));
        let units = (unit * share, (unit * share + share).min(count));

        // Folding no slots gives keys that any element beats.
        self.combine(self.own_slots(), (self.b.word(1), self.b.word(1)));
        if spec.signature.observes() {
            self.cast_units(units);
        } else {
            self.each_x(&block_shape, units, |block, x| {
                for (number, &(_, axis)) in reducing_steps.iter().enumerate() {
                    self.each_piece(axis, (block, x), false, |piece, x| {
                        self.reduce(number, piece, x)
                    });
                }
            });
        }
        let slot = self.field(offset_of!(PhaseArgs, slots)) + (unit + 1) * size_of::<Slot>();
        (0..size_of::<Slot>())
            .step_by(8)
            .for_each(|offset| slot.set_field(offset, self.own_slots().field(offset)));
    }
}

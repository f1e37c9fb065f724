//! Runs the reference evaluator over a job's buffers.
//!
//! It shares no loop, schedule or packing code with the compiled kernels, so that it checks those
//! too.

use narrowcast_ir::internal::{
    Axis, Evaluator, Extreme, Level, Place, Port, Scope, Source, Stored, on_spare_stack, rotate,
};
use narrowcast_ir::{Cast, Dtype, Extent, Extra, Operation, Part, Per, random_bits};

use super::borrowed::{Borrowed, BorrowedMut};
use super::engine::{Engine, Job, TensorReduction};
use crate::layout::{BLOCKS, BlockLayout, Member, read_entry, write_entry};
use crate::schedule::KEYS_PER_OUTPUT;
use crate::spec::Spec;
use crate::{Error, Layout, Result, ScaleLayout};

pub(super) struct Reference(pub Spec);

type Writes<'a> = [BorrowedMut<'a>; Port::COUNT];

impl Engine for Reference {
    fn reduce_tensor(&self, mut job: Job, reduction: &mut TensorReduction) -> Result<()> {
        let mut tensor = JobTensor::new(&self.0, &mut job)?;
        let axes = self.0.signature.outputs.axes();
        for (&axis, keys) in axes.iter().zip(reduction.0.chunks_mut(KEYS_PER_OUTPUT)) {
            tensor.turn_to(axis);
            let [rows, columns] = tensor.shape();
            for (key, extreme) in keys.iter_mut().zip(Extreme::ALL) {
                let places =
                    (0..rows).flat_map(|row| (0..columns).map(move |column| [row, column]));
                let earlier = key.map(f32::from_bits);
                *key = extreme
                    .of(earlier
                        .into_iter()
                        .chain(places.map(|place| tensor.x(place))))
                    .map(f32::to_bits);
            }
        }
        Ok(())
    }

    fn run(&self, mut job: Job, reduction: Option<&TensorReduction>) -> Result<()> {
        // The evaluator recurses through a recipe's reductions and loops.
        on_spare_stack(|| {
            let mut tensor = JobTensor::new(&self.0, &mut job)?;
            for (number, &axis) in self.0.signature.outputs.axes().iter().enumerate() {
                tensor.turn_to(axis);
                tensor.keys = reduction.map(|reduction| &reduction.0[number * KEYS_PER_OUTPUT..]);
                tensor.run(&mut job.writes)?;
            }
            Ok(())
        })
    }
}

/// A job as the evaluator sees it for one output. Places are those of the output's codes.
struct JobTensor<'a> {
    spec: &'a Spec,
    layout: &'a Layout,
    blocks: Option<&'static BlockLayout>,
    reads: [Borrowed<'a>; Port::COUNT],
    strides: [usize; Port::COUNT],
    entry_bits: [u32; Port::COUNT],
    repeats: [Extent; Port::COUNT],
    seed: u64,
    origin: (u64, u64),
    axis: Axis,
    /// The tensor's extremes, if the job is a piece of it.
    keys: Option<&'a [Option<u32>]>,
    /// `x` in the input's order, before and after the output's rotation. `None` if it is the input.
    held: Option<[Vec<f32>; 2]>,
}

impl Source for JobTensor<'_> {
    fn shape(&self) -> [usize; 2] {
        self.turned([self.layout.rows(), self.layout.columns()])
    }

    fn x(&self, place: Place) -> f32 {
        let [row, column] = self.turned(place);
        self.held.as_ref().map_or_else(
            || self.input([row, column]),
            |[_, x]| x[row * self.layout.columns() + column],
        )
    }

    fn input(&self, place: Place) -> f32 {
        self.spec
            .signature
            .input
            .format()
            .decode(self.read(Port::Input, place))
    }

    fn given(&self, number: usize, place: Place) -> f32 {
        let signature = &self.spec.signature;
        let port = signature.extra_port(self.axis, number);
        let Extra { per, dtype, .. } = signature.extras()[number];
        let place = if per == Per::Tile {
            place
        } else {
            self.turned(place)
        };
        dtype
            .format()
            .decode(self.read(port, self.entry(port, place)))
    }

    fn random(&self, [row, column]: Place) -> u32 {
        let [top, left] = self.turned(self.origin.into());
        random_bits(
            self.seed,
            self.axis.number(),
            top.wrapping_add(row as u64),
            left.wrapping_add(column as u64),
        )
    }

    fn code(&self, stored: &Stored, place: Place) -> Option<u32> {
        let port = Port::Part(self.axis.part(stored.part));
        (self.spec.signature.operation == Operation::Dequantize)
            .then(|| self.read(port, self.entry(port, place)))
    }

    fn of_tensor(&self, extreme: Extreme) -> Option<f32> {
        self.keys?[extreme as usize].map(f32::from_bits)
    }
}

impl<'a> JobTensor<'a> {
    /// Does the work before the cast, and writes the outputs for each element.
    fn new<'j: 'a>(spec: &'a Spec, job: &mut Job<'j>) -> Result<Self> {
        let mut tensor = Self {
            spec,
            layout: job.layout,
            blocks: spec.block_layout(),
            reads: job.reads,
            strides: job.strides,
            entry_bits: [0; Port::COUNT],
            repeats: [Extent::Fixed(1); Port::COUNT],
            seed: job.seed,
            origin: job.origin,
            axis: Axis::Rows,
            keys: None,
            held: None,
        };
        Port::all().for_each(|port| tensor.entry_bits[port.index()] = spec.entry_bits(port));
        spec.placements()
            .for_each(|(port, own)| tensor.repeats[port.index()] = own.repeats);
        if spec.holds_x() {
            let mut x = tensor.zeros()?;
            let mut evaluator = Evaluator::new(spec.signature.definition(), &tensor);
            let columns = tensor.layout.columns();
            for (index, x) in x.iter_mut().enumerate() {
                let place = [index / columns, index % columns];
                *x = evaluator.prepare(place);
                tensor.write_outputs(&mut job.writes, &mut evaluator, Level::Element, place);
            }
            tensor.held = Some([x, tensor.zeros()?]);
        }
        Ok(tensor)
    }

    /// A zero for each element.
    fn zeros(&self) -> Result<Vec<f32>> {
        let shape = [self.layout.rows(), self.layout.columns()];
        bytemuck::try_zeroed_vec(shape[0] * shape[1]).map_err(|()| Error::TooLarge(shape.to_vec()))
    }

    /// Swaps a pair for a transposed output.
    fn turned<T>(&self, [down, across]: [T; 2]) -> [T; 2] {
        if self.axis == Axis::Transposed {
            [across, down]
        } else {
            [down, across]
        }
    }

    fn turn_to(&mut self, axis: Axis) {
        self.axis = axis;
        let Some([x, rotated]) = &mut self.held else {
            return;
        };
        let signature = &self.spec.signature;
        for places in lines(axis, self.layout.rows(), self.layout.columns()) {
            let mut values: Vec<f32> = places.clone().map(|place| x[place]).collect();
            if let Some(rotation) = signature.rotation(axis) {
                rotate(rotation, signature.definition().x_type, &mut values);
            }
            places
                .zip(values)
                .for_each(|(place, value)| rotated[place] = value);
        }
    }

    /// Writes all that the operation gives for the output.
    fn run(&self, writes: &mut Writes) -> Result<()> {
        let signature = &self.spec.signature;
        let definition = signature.definition();
        let tiling = signature.tiling(self.axis);
        let mut evaluator = Evaluator::with_tiling(definition, tiling.clone().into_owned(), self);
        let mut rotated = signature
            .undone_rotation()
            .map(|_| self.zeros())
            .transpose()?;
        // Clear the scales first, to zero their layout's padding.
        writes[Port::Part(self.axis.part(Part::Scales)).index()].fill(0);
        let shape = self.shape();
        let begins = |scope: Scope, place: Place| {
            scope == Scope::Element
                || (0..2).all(|axis| {
                    place[axis].is_multiple_of(tiling.shape(scope).sides()[axis].size(shape[axis]))
                })
        };
        for place in evaluator.places(Scope::Element) {
            if signature.operation == Operation::Quantize {
                for stored in definition
                    .parts
                    .iter()
                    .filter(|stored| begins(stored.scope, place))
                {
                    let port = Port::Part(self.axis.part(stored.part));
                    self.write(
                        writes,
                        port,
                        self.entry(port, place),
                        evaluator.code(stored, place),
                    );
                }
            } else {
                let value = evaluator.value(signature.value_type(), place);
                match &mut rotated {
                    Some(values) => values[place[0] * shape[1] + place[1]] = value,
                    None => self.write_wide(writes, (Port::Output, signature.output), place, value),
                }
            }
            if !signature.extras().is_empty() {
                let is_first = self.axis == signature.outputs.axes()[0];
                for level in (is_first.then_some(Level::Tensor).into_iter())
                    .chain([Level::Tile])
                    .filter(|&level| begins(level.into(), place))
                {
                    self.write_outputs(writes, &mut evaluator, level, place);
                }
            }
        }
        rotated
            .into_iter()
            .for_each(|values| self.unrotate(writes, &values));
        Ok(())
    }

    /// Writes values whose rotation is still to be undone.
    fn unrotate(&self, writes: &mut Writes, rotated: &[f32]) {
        let signature = &self.spec.signature;
        let Some(rotation) = signature.undone_rotation() else {
            return;
        };
        let [rows, columns] = self.shape();
        let largest = signature.output.format().max();
        for places in lines(self.axis, rows, columns) {
            let mut values: Vec<f32> = places.clone().map(|place| rotated[place]).collect();
            values
                .chunks_exact_mut(rotation.size)
                .for_each(|run| rotation.undo(run));
            for (place, value) in places.zip(values) {
                let value = if value.is_finite() {
                    value.clamp(-largest, largest)
                } else {
                    value
                };
                self.write_wide(
                    writes,
                    (Port::Output, signature.output),
                    [place / columns, place % columns],
                    value,
                );
            }
        }
    }

    /// Writes the recipe's outputs of one level, unless the job only reduces.
    fn write_outputs(
        &self,
        writes: &mut Writes,
        evaluator: &mut Evaluator,
        level: Level,
        place: Place,
    ) {
        for (number, extra, formula) in self.spec.signature.definition().outputs(level) {
            let port = self.spec.signature.extra_port(self.axis, number);
            if !writes[port.index()].is_empty() {
                self.write_wide(
                    writes,
                    (port, extra.dtype),
                    self.entry(port, place),
                    evaluator.at(formula.result, place),
                );
            }
        }
    }

    /// Where a port's grid has the entry for an element. An input per column has a stride of 0.
    fn entry(&self, port: Port, place: Place) -> Place {
        let signature = &self.spec.signature;
        match signature.scope_of(port) {
            Scope::Element => place,
            scope => signature.tiling(self.axis).shape(scope).index(place),
        }
    }

    /// For each place that holds an entry: the bytes before its row, and its column there.
    fn locate(
        &self,
        port: Port,
        [row, column]: Place,
    ) -> impl Iterator<Item = (usize, usize)> + use<> {
        let grid = self
            .layout
            .array(port)
            .filter(|grid| grid.scale_layout() != ScaleLayout::RowMajor);
        let [row, column] = if grid.is_some() && self.axis == Axis::Columns {
            [column, row]
        } else {
            [row, column]
        };
        let rows = grid.map_or(row..row + 1, |grid| {
            let repeats = self.repeats[port.index()].size(grid.rows());
            row * repeats..grid.rows().min((row + 1) * repeats)
        });
        let stride = self.strides[port.index()];
        rows.map(move |row| {
            grid.map_or((row * stride, column), |grid| {
                (0, grid.position(row, column))
            })
        })
    }

    /// The layout and the member that hold a port's entries, if those lie in ggml's blocks.
    fn in_blocks(&self, port: Port) -> Option<(&'static BlockLayout, &'static Member)> {
        let (Port::Part(part), Some(layout)) = (port, self.blocks) else {
            return None;
        };
        Some((layout, layout.member(&self.spec.signature.recipe, part)?))
    }

    fn read(&self, port: Port, entry: Place) -> u32 {
        if let Some((layout, member)) = self.in_blocks(port) {
            let row = self.reads[BLOCKS.index()].row_from(entry[0] * self.strides[BLOCKS.index()]);
            return layout.read(member, row, entry[1]);
        }
        let (start, column) = self
            .locate(port, entry)
            .next()
            .expect("the entry is in its grid");
        read_entry(
            self.reads[port.index()].row_from(start),
            column,
            self.entry_bits[port.index()],
        )
    }

    fn write(&self, writes: &mut Writes, port: Port, entry: Place, code: u32) {
        if let Some((layout, member)) = self.in_blocks(port) {
            let row = writes[BLOCKS.index()].row_from(entry[0] * self.strides[BLOCKS.index()]);
            for (place, at) in layout.positions(member, entry[1]).enumerate() {
                row[at / 8] =
                    row[at / 8] & !(1 << (at % 8)) | ((code >> place & 1) as u8) << (at % 8);
            }
            return;
        }
        for (start, column) in self.locate(port, entry) {
            write_entry(
                writes[port.index()].row_from(start),
                column,
                self.entry_bits[port.index()],
                code,
            );
        }
    }

    fn write_wide(
        &self,
        writes: &mut Writes,
        (port, dtype): (Port, Dtype),
        entry: Place,
        value: f32,
    ) {
        self.write(
            writes,
            port,
            entry,
            dtype.format().encode(value.into(), Cast::IEEE),
        );
    }
}

/// The row-major places of each row or column that an output's runs lie along.
fn lines(
    axis: Axis,
    rows: usize,
    columns: usize,
) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone> {
    let (lines, length, [along, apart]) = if axis == Axis::Rows {
        (rows, columns, [1, columns])
    } else {
        (columns, rows, [columns, 1])
    };
    (0..lines).map(move |line| (0..length).map(move |place| line * apart + place * along))
}

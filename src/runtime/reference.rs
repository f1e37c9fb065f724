//! Runs the reference evaluator over a job's buffers.
//!
//! It shares no loop, schedule or packing code with the compiled kernels, so that it checks those
//! too.

use std::ops::Range;

use narrowcast_ir::internal::{Axis, Evaluator, Level, Port, Stored, Summary};
use narrowcast_ir::{Cast, Dtype, Extent, Operation, Part, Per, Rounding, random_bits};

use super::engine::{Engine, Job, TensorReduction};
use crate::layout::{read_entry, write_entry};
use crate::schedule::KEYS_PER_OUTPUT;
use crate::spec::Spec;
use crate::{Error, Result, ScaleLayout};

pub(super) struct Reference(pub Spec);

impl Engine for Reference {
    fn reduce_tensor(&self, job: Job, reduction: &mut TensorReduction) -> Result<()> {
        let mut run = Evaluation::new(&self.0, job)?;
        let outputs = self
            .0
            .signature
            .outputs
            .axes()
            .iter()
            .zip(reduction.0.chunks_mut(KEYS_PER_OUTPUT));
        for (&axis, keys) in outputs {
            run.turn_to(axis);
            let mut summary = summary_of(keys);
            summary.extend(run.elements(0..run.shape[0], 0..run.shape[1]));
            keys.iter_mut()
                .zip(summary.0)
                .for_each(|(key, reduced)| *key = reduced.map(f32::to_bits));
        }
        Ok(())
    }

    fn run(&self, job: Job, reduction: Option<&TensorReduction>) -> Result<()> {
        let mut run = Evaluation::new(&self.0, job)?;
        for (number, &axis) in self.0.signature.outputs.axes().iter().enumerate() {
            run.turn_to(axis);
            run.tensor(reduction.map(|reduction| &reduction.0[number * KEYS_PER_OUTPUT..]));
            run.unrotate();
        }
        Ok(())
    }
}

/// The reference evaluator's summary of one output, whose keys are the first of `keys`.
fn summary_of(keys: &[Option<u32>]) -> Summary {
    Summary(std::array::from_fn(|reduction| {
        keys[reduction].map(f32::from_bits)
    }))
}

/// One run of the reference. Coordinates are those of the output's codes, except in `prepare`.
struct Evaluation<'a> {
    spec: &'a Spec,
    job: Job<'a>,
    entry_bits: [u32; Port::COUNT],
    repeats: [Extent; Port::COUNT],
    evaluator: Evaluator<'a>,
    axis: Axis,
    shape: [usize; 2],
    /// `x` in the input's order, before and after the output's rotation. `None` if it is the input.
    held: Option<[Vec<f32>; 2]>,
    /// The values in the output's order, if their rotation is still to be undone.
    rotated_values: Option<Vec<f32>>,
}

impl<'a> Evaluation<'a> {
    fn new(spec: &'a Spec, job: Job<'a>) -> Result<Self> {
        let mut entry_bits = [0; Port::COUNT];
        Port::all().for_each(|port| entry_bits[port.index()] = spec.entry_bits(port));
        let mut repeats = [Extent::Fixed(1); Port::COUNT];
        spec.placements()
            .for_each(|(port, own)| repeats[port.index()] = own.repeats);
        let evaluator = Evaluator::new(spec.signature.definition());
        let shape = [job.layout.rows(), job.layout.columns()];
        let zeros = || {
            bytemuck::try_zeroed_vec(shape[0] * shape[1])
                .map_err(|()| Error::TooLarge(shape.to_vec()))
        };
        let rotated_values = spec
            .signature
            .undone_rotation()
            .map(|_| zeros())
            .transpose()?;
        let mut run = Self {
            spec,
            job,
            entry_bits,
            repeats,
            evaluator,
            axis: Axis::Rows,
            shape,
            held: None,
            rotated_values,
        };
        run.evaluator.given = run.given(Level::Tensor, 0, 0);
        if spec.holds_x() {
            let mut x = zeros()?;
            x.chunks_mut(shape[1])
                .enumerate()
                .for_each(|(row, x)| run.prepare(row, x));
            run.held = Some([x, zeros()?]);
        }
        Ok(run)
    }

    fn prepare(&mut self, row: usize, x: &mut [f32]) {
        let mut evaluator = self.evaluator.clone();
        let visit = |run: &Self, evaluator: &mut Evaluator, column: usize| {
            (evaluator.input, evaluator.given) = (
                run.input(row, column),
                run.given(Level::Element, row, column),
            );
        };
        evaluator.start_row(x.len(), |evaluator, column| visit(self, evaluator, column));
        for (column, x) in x.iter_mut().enumerate() {
            visit(self, &mut evaluator, column);
            *x = evaluator.prepare();
            self.write_outputs(&mut evaluator, Level::Element, row, column);
        }
    }

    fn turn_to(&mut self, axis: Axis) {
        let rows = self.job.layout.rows();
        let columns = self.job.layout.columns();
        (self.axis, self.shape) = (
            axis,
            if axis == Axis::Transposed {
                [columns, rows]
            } else {
                [rows, columns]
            },
        );
        let Some([x, rotated]) = &mut self.held else {
            return;
        };
        for places in lines(axis, rows, columns) {
            let mut values: Vec<f32> = places.clone().map(|place| x[place]).collect();
            self.evaluator.rotate(axis.number(), &mut values);
            places
                .zip(values)
                .for_each(|(place, value)| rotated[place] = value);
        }
    }

    /// Writes the values, if they were kept back for their rotation to be undone.
    fn unrotate(&mut self) {
        let signature = &self.spec.signature;
        let Some((rotation, rotated)) = signature.undone_rotation().zip(self.rotated_values.take())
        else {
            return;
        };
        let [rows, columns] = self.shape;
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
                    (Port::Output, signature.output),
                    place / columns,
                    place % columns,
                    value,
                );
            }
        }
    }

    /// For each place that holds an entry: the bytes before its row, and its column there.
    fn locate(
        &self,
        port: Port,
        row: usize,
        column: usize,
    ) -> impl Iterator<Item = (usize, usize)> + use<> {
        let grid = self
            .job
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
        let stride = self.job.strides[port.index()];
        rows.map(move |row| {
            grid.map_or((row * stride, column), |grid| {
                (0, grid.position(row, column))
            })
        })
    }

    fn read(&self, port: Port, row: usize, column: usize) -> u32 {
        let (start, column) = self
            .locate(port, row, column)
            .next()
            .expect("the entry is in its grid");
        read_entry(
            self.job.reads[port.index()].row_from(start),
            column,
            self.entry_bits[port.index()],
        )
    }

    fn write(&mut self, port: Port, row: usize, column: usize, code: u32) {
        for (start, column) in self.locate(port, row, column) {
            write_entry(
                self.job.writes[port.index()].row_from(start),
                column,
                self.entry_bits[port.index()],
                code,
            );
        }
    }

    fn write_wide(&mut self, (port, dtype): (Port, Dtype), row: usize, column: usize, value: f32) {
        self.write(
            port,
            row,
            column,
            dtype.format().encode(value.into(), Cast::IEEE),
        );
    }

    fn input(&self, row: usize, column: usize) -> f32 {
        self.spec
            .signature
            .input
            .format()
            .decode(self.read(Port::Input, row, column))
    }

    /// What the evaluator is given, with the inputs of one level taken from a place in their own
    /// grid.
    fn given(&self, level: Level, row: usize, column: usize) -> [f32; narrowcast_ir::Extra::MAX] {
        let mut given = self.evaluator.given;
        for (number, extra) in self.spec.signature.extras().iter().enumerate() {
            if !extra.is_output && extra.per.level() == level {
                let row = if extra.per == Per::Column { 0 } else { row };
                given[number] =
                    extra
                        .dtype
                        .format()
                        .decode(self.read(Port::Extra(number), row, column));
            }
        }
        given
    }

    /// Writes the recipe's outputs of one level, except for a second axis or while only reducing.
    fn write_outputs(
        &mut self,
        evaluator: &mut Evaluator,
        level: Level,
        row: usize,
        column: usize,
    ) {
        let signature = &self.spec.signature;
        for (number, extra, formula) in signature.definition().outputs(level) {
            let is_first = level == Level::Element || self.axis == signature.outputs.axes()[0];
            if is_first && !self.job.writes[Port::Extra(number).index()].is_empty() {
                self.write_wide(
                    (Port::Extra(number), extra.dtype),
                    row,
                    column,
                    evaluator.evaluate(formula),
                );
            }
        }
    }

    fn element(&self, row: usize, column: usize) -> f32 {
        let (row, column) = if self.axis == Axis::Transposed {
            (column, row)
        } else {
            (row, column)
        };
        self.held.as_ref().map_or_else(
            || self.input(row, column),
            |[_, x]| x[row * self.job.layout.columns() + column],
        )
    }

    fn elements(&self, rows: Range<usize>, columns: Range<usize>) -> impl Iterator<Item = f32> {
        rows.flat_map(move |row| columns.clone().map(move |column| self.element(row, column)))
    }

    fn tensor(&mut self, reduction: Option<&[Option<u32>]>) {
        let signature = &self.spec.signature;
        let [rows, columns] = self.shape;
        if signature.reduces_tensor() {
            self.evaluator.tensor = reduction.map_or_else(
                || Summary::of(self.elements(0..rows, 0..columns)),
                summary_of,
            );
        }
        // Clear the scales first, to zero their layout's padding.
        self.job.writes[Port::Part(self.axis.part(Part::Scales)).index()].fill(0);
        self.shared(Level::Tensor, 0, 0);

        let tile = signature.tile(self.axis);
        let height = tile.rows.size(rows);
        let width = tile.columns.size(columns);
        for (tile_row, top) in (0..rows).step_by(height).enumerate() {
            for (tile_column, left) in (0..columns).step_by(width).enumerate() {
                self.tile(
                    tile_row,
                    tile_column,
                    top..rows.min(top + height),
                    left..columns.min(left + width),
                );
            }
        }
    }

    fn tile(
        &mut self,
        tile_row: usize,
        tile_column: usize,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let signature = &self.spec.signature;
        if signature.operation != Operation::Dequantize
            && signature.definition().reduces(Level::Tile)
        {
            self.evaluator.tile = Summary::of(self.elements(rows.clone(), columns.clone()));
        }
        self.evaluator.given = self.given(Level::Tile, tile_row, tile_column);
        if signature.candidates() > 0 {
            let places = rows
                .clone()
                .flat_map(|row| columns.clone().map(move |column| (row, column)));
            let elements =
                places.map(|(row, column)| (self.element(row, column), self.random(row, column)));
            self.evaluator
                .search(&elements.collect::<Vec<_>>(), columns.len());
        }
        self.shared(Level::Tile, tile_row, tile_column);
        for row in rows {
            for column in columns.clone() {
                if signature.operation != Operation::Dequantize {
                    self.evaluator.x = self.element(row, column);
                }
                self.parts(Level::Element, row, column);
                if signature.operation != Operation::Quantize {
                    let value = self.evaluator.value(signature.value_type());
                    match &mut self.rotated_values {
                        Some(values) => values[row * self.shape[1] + column] = value,
                        None => {
                            self.write_wide((Port::Output, signature.output), row, column, value)
                        }
                    }
                }
            }
        }
    }

    /// The parts and outputs of a tile, or of the tensor.
    fn shared(&mut self, level: Level, row: usize, column: usize) {
        self.parts(level, row, column);
        if !self.spec.signature.extras().is_empty() {
            self.write_outputs(&mut self.evaluator.clone(), level, row, column);
        }
    }

    /// Computes or loads the parts of one level, at a place in their own grid.
    fn parts(&mut self, level: Level, row: usize, column: usize) {
        let signature = &self.spec.signature;
        for stored in signature
            .definition()
            .parts
            .iter()
            .filter(|stored| stored.part.level() == level)
        {
            let port = Port::Part(self.axis.part(stored.part));
            if signature.operation == Operation::Dequantize {
                self.evaluator.load(stored, self.read(port, row, column));
                continue;
            }
            let code = self.evaluator.store(
                stored,
                if draws(stored) {
                    self.random(row, column)
                } else {
                    0
                },
            );
            if signature.operation == Operation::Quantize {
                self.write(port, row, column, code);
            }
        }
    }

    fn random(&self, row: usize, column: usize) -> u32 {
        let (top, left) = self.job.origin;
        let (top, left) = if self.axis == Axis::Transposed {
            (left, top)
        } else {
            (top, left)
        };
        random_bits(
            self.job.seed,
            self.axis.number(),
            top.wrapping_add(row as u64),
            left.wrapping_add(column as u64),
        )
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

fn draws(stored: &Stored) -> bool {
    stored.cast.rounding == Rounding::Stochastic
}

//! A few elements, as a tensor for the reference evaluator.

use narrowcast_ir::internal::{Evaluator, Place, Source, rotate};

use crate::{Cast, Dtype, Extra, Recipe, random_bits};

/// An element of a tensor.
#[derive(Clone, Copy)]
pub struct TracePoint {
    pub position: [usize; 2],
    pub input: f32,
    /// A hidden element still counts in reductions.
    pub is_shown: bool,
}

/// A recipe, and the elements to take through it.
pub struct Trace<'a> {
    pub recipe: &'a Recipe,
    pub input: Dtype,
    /// The elements, in row-major order.
    pub points: &'a [TracePoint],
    /// An input's value for the element at a position.
    pub given: &'a dyn Fn(&Extra, [usize; 2]) -> f64,
    pub seed: u64,
}

/// Each row starts at column 0, and none is longer than the one above it.
pub(super) struct Points<'a> {
    trace: &'a Trace<'a>,
    inputs: Vec<Vec<f32>>,
    /// Each row's `x`, after any rotation.
    x: Vec<Vec<f32>>,
}

impl<'a> Points<'a> {
    pub fn new(trace: &'a Trace<'a>) -> Self {
        let rows = trace.points.chunk_by(|a, b| a.position[0] == b.position[0]);
        let inputs = rows.map(|row| row.iter().map(|point| point.input).collect());
        let unprepared = Self {
            trace,
            inputs: inputs.collect(),
            x: Vec::new(),
        };
        let definition = trace.recipe.definition(trace.input);
        let mut evaluator = Evaluator::new(definition, &unprepared);
        let prepare = |(row, inputs): (usize, &Vec<f32>)| {
            let mut line =
                Vec::from_iter((0..inputs.len()).map(|column| evaluator.prepare([row, column])));
            if let Some(rotation) = definition.rotations[0] {
                rotate(rotation, definition.x_type, &mut line);
            }
            line
        };
        let x = unprepared.inputs.iter().enumerate().map(prepare).collect();
        Self { x, ..unprepared }
    }
}

impl Source for Points<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.inputs.len(), self.row_length(0)]
    }

    fn x(&self, [row, column]: Place) -> f32 {
        self.x[row][column]
    }

    fn input(&self, [row, column]: Place) -> f32 {
        self.inputs[row][column]
    }

    fn row_length(&self, row: usize) -> usize {
        self.inputs.get(row).map_or(0, Vec::len)
    }

    fn given(&self, number: usize, place: Place) -> f32 {
        let extra = &self.trace.recipe.extras(self.trace.input)[number];
        let format = extra.dtype.format();
        format.decode(format.encode((self.trace.given)(extra, place), Cast::IEEE))
    }

    fn random(&self, [row, column]: Place) -> u32 {
        random_bits(self.trace.seed, 0, row as u64, column as u64)
    }
}

//! The reference evaluator: a recipe's meaning, one scalar at a time.
//!
//! The evaluator reads the recipe's [`Definition`] and nothing of the kernel IR.

use crate::definition::{Definition, Formula, MAX_ROW_SUMS, Node, NodeId, Stored};
use crate::math::{Level, Reduction};
use crate::sum::{row_sum, tile_sum};
use crate::{Cast, Dtype, Extra, Part};

/// Each of [`Reduction::ALL`] over the elements seen so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary(pub [Option<f32>; Reduction::ALL.len()]);

impl Summary {
    pub fn of(elements: impl IntoIterator<Item = f32>) -> Self {
        let mut summary = Self::default();
        summary.extend(elements);
        summary
    }

    pub fn get(&self, reduction: Reduction) -> f32 {
        self.0[reduction as usize].unwrap_or(0.0)
    }
}

impl Extend<f32> for Summary {
    fn extend<I: IntoIterator<Item = f32>>(&mut self, elements: I) {
        for element in elements {
            for (so_far, reduction) in self.0.iter_mut().zip(Reduction::ALL) {
                *so_far = Some(reduction.fold(*so_far, element));
            }
        }
    }
}

/// Evaluates one element's way to its codes and back.
///
/// Set `tensor`, `tile` and `x`, then [`store`](Self::store) or [`load`](Self::load) the
/// definition's parts in order. A part keeps its value until it is stored or loaded again. A
/// recipe's inputs are `given`, and are 1 until set.
#[derive(Clone, Debug)]
pub struct Evaluator<'a> {
    definition: &'a Definition,
    pub tensor: Summary,
    pub tile: Summary,
    pub x: f32,
    /// The element before it is [prepared](Self::prepare).
    pub input: f32,
    pub given: [f32; Extra::MAX],
    row_sums: [f32; MAX_ROW_SUMS],
    row_length: f32,
    searched: f32,
    stored: [f32; Part::COUNT],
    /// Conditions are 1 or 0.
    nodes: Vec<f32>,
}

impl<'a> Evaluator<'a> {
    pub fn new(definition: &'a Definition) -> Self {
        let summary = Summary::default();
        let nodes = vec![0.0; definition.nodes.len()];
        Self {
            definition,
            tensor: summary,
            tile: summary,
            x: 0.0,
            input: 0.0,
            given: [1.0; Extra::MAX],
            row_sums: [0.0; MAX_ROW_SUMS],
            row_length: 0.0,
            searched: 0.0,
            stored: [0.0; Part::COUNT],
            nodes,
        }
    }

    /// Finds the sums over a row. `visit` sets the input and what is given for one of its columns.
    pub fn start_row(&mut self, columns: usize, visit: impl Fn(&mut Self, usize)) {
        self.row_length = columns.min(i32::MAX as usize) as f32;
        for (number, formula) in self.definition.row_sums.iter().enumerate() {
            self.row_sums[number] = row_sum((0..columns).map(|column| {
                visit(self, column);
                self.evaluate(formula)
            }));
        }
    }

    /// What `x` is for the input, before any rotation.
    pub fn prepare(&mut self) -> f32 {
        let Some(formula) = &self.definition.prepared else {
            return self.input;
        };
        widened(self.definition.x_type, self.evaluate(formula))
    }

    /// Rotates each whole run of a row or column for the output with this number.
    pub fn rotate(&self, output: u32, line: &mut [f32]) {
        let Some(rotation) = self.definition.rotations[output as usize] else {
            return;
        };
        for run in line.chunks_exact_mut(rotation.size) {
            rotation.apply(run);
            run.iter_mut()
                .for_each(|x| *x = widened(self.definition.x_type, *x));
        }
    }

    /// Settles a search for a tile whose rows have `width` elements, each with its random bits. The
    /// tensor's parts must be stored. Returns each candidate's error.
    pub fn search(&mut self, elements: &[(f32, u32)], width: usize) -> Vec<f32> {
        let definition = self.definition;
        let Some(error) = &definition.error else {
            return Vec::new();
        };
        let parts = |level| {
            definition
                .parts
                .iter()
                .filter(move |stored| stored.part.level() == level)
        };
        let trial = |candidate: &Formula| {
            self.searched = self.evaluate(candidate);
            parts(Level::Tile).for_each(|stored| _ = self.store(stored, 0));
            let term = |&(x, random): &(f32, u32)| {
                self.x = x;
                parts(Level::Element).for_each(|stored| _ = self.store(stored, random));
                self.evaluate(error)
            };
            tile_sum(&elements.iter().map(term).collect::<Vec<_>>(), width)
        };
        let errors: Vec<f32> = definition.candidates.iter().map(trial).collect();
        let numbers = errors
            .iter()
            .enumerate()
            .filter(|(_, error)| !error.is_nan());
        let best = numbers
            .min_by(|a, b| a.1.total_cmp(b.1))
            .map_or(0, |(number, _)| number);
        self.searched = self.evaluate(&definition.candidates[best]);
        errors
    }

    /// Computes a part and returns its code.
    pub fn store(&mut self, stored: &Stored, random: u32) -> u32 {
        let exact = self.evaluate(&stored.formula);
        let code = stored
            .format
            .encode_with_random(exact.into(), stored.cast, random);
        self.load(stored, code);
        code
    }

    pub fn load(&mut self, stored: &Stored, code: u32) {
        self.stored[stored.part as usize] = stored.format.decode(code);
    }

    /// The value that the stored parts stand for, before it is rounded to `output`. If those that
    /// it reads are finite, it saturates at that type's largest.
    pub fn value(&mut self, output: Dtype) -> f32 {
        let value = self.evaluate(&self.definition.value);
        let largest = output.format().max();
        let saturates = value.abs() > largest
            && self
                .definition
                .parts_of_value()
                .all(|part| self.stored[part as usize].is_finite());
        if saturates {
            largest.copysign(value)
        } else {
            value
        }
    }

    /// What a node gave when it was last evaluated.
    pub fn node(&self, id: NodeId) -> f32 {
        self.nodes[id]
    }

    pub fn evaluate(&mut self, formula: &Formula) -> f32 {
        for &id in &formula.steps {
            self.nodes[id] = self.step(&self.definition.nodes[id]);
        }
        self.nodes[formula.result]
    }

    fn step(&self, node: &Node) -> f32 {
        let holds = |id: NodeId| self.nodes[id] != 0.0;
        match *node {
            Node::Number(number) => number,
            Node::Truth(truth) => truth.into(),
            Node::X => self.x,
            Node::Input => self.input,
            Node::Given(number, _) => self.given[number],
            Node::RowSum(number) => self.row_sums[number],
            Node::RowLength => self.row_length,
            Node::Searched => self.searched,
            Node::Reduce(reduction, level) if self.definition.effective(level) == Level::Tile => {
                self.tile.get(reduction)
            }
            Node::Reduce(reduction, _) => self.tensor.get(reduction),
            Node::Stored(part) => self.stored[part as usize],
            Node::Unary(op, a) => op.apply(self.nodes[a]),
            Node::Binary(op, a, b) => op.apply(self.nodes[a], self.nodes[b]),
            Node::Compare(op, a, b) => op.apply(self.nodes[a], self.nodes[b]).into(),
            Node::Not(a) => (!holds(a)).into(),
            Node::And(a, b) => (holds(a) && holds(b)).into(),
            Node::Or(a, b) => (holds(a) || holds(b)).into(),
            Node::Select(condition, a, b) => self.nodes[if holds(condition) { a } else { b }],
            Node::Round(ref format, cast, a) => round(format, cast, self.nodes[a]),
        }
    }
}

fn widened(dtype: Dtype, value: f32) -> f32 {
    round(&dtype.into(), Cast::IEEE, value)
}

/// The value of the code that `value` is cast to.
pub(crate) fn round(format: &crate::Format, cast: Cast, value: f32) -> f32 {
    format.decode(format.encode(value.into(), cast))
}

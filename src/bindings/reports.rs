//! What the commands `compare`, `explain` and `diff` find, as data and for tensors in memory.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Mutex;

use narrowcast_ir::internal::Level;

pub use crate::analysis::compare::DEFAULT_RECIPES;
use crate::analysis::compare::{measured_tensors, profile};
use crate::analysis::diff::{Example, Pair, Trial, total, trials};
pub use crate::analysis::explain::NumberKind;
use crate::analysis::explain::{Trace, TracePoint};
use crate::analysis::probe::CodeGrid;
use crate::file::{
    self, Declaration, Execution, Given, Privacy, Settings, Supply, TensorEntry, TensorFile,
    locked, stored_type,
};
use crate::layout::rows_and_columns;
use crate::{Backend, Dtype, Extra, Per, Recipe, Result, Tensor};

/// A contiguous tensor.
pub struct WideTensor<'a> {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: &'a [u8],
}

impl WideTensor<'_> {
    fn matrix(&self) -> Result<CodeGrid> {
        Tensor::from_bytes(self.bytes, self.dtype, &self.shape)?;
        let mut grid = CodeGrid::input(self.dtype, rows_and_columns(&self.shape)?.into(), []);
        grid.bytes.copy_from_slice(self.bytes);
        Ok(grid)
    }
}

/// Tensors that are gathered one by one, so that each is copied only once.
#[derive(Default)]
pub struct Tensors {
    entries: Vec<TensorEntry>,
    bytes: Vec<u8>,
}

impl Tensors {
    pub fn add(&mut self, name: String, tensor: WideTensor) -> Result<()> {
        Tensor::from_bytes(tensor.bytes, tensor.dtype, &tensor.shape)?;
        let declared = Declaration {
            name,
            dtype: stored_type(tensor.dtype),
            shape: tensor.shape,
        };
        let entry = TensorEntry::new(declared, self.bytes.len() as u64, tensor.bytes.len());
        self.entries.push(entry);
        self.bytes.extend(tensor.bytes);
        Ok(())
    }

    fn into_file(self) -> TensorFile {
        let length = self.bytes.len() as u64;
        let source = Cursor::new(self.bytes);
        let mut file = TensorFile::unread(Path::new("`x`"), length, Privacy::default(), source);
        file.set_entries(self.entries);
        file
    }
}

/// What a recipe does to some tensors. `compare --json` has the same figures.
pub struct Comparison {
    pub bits_per_value: f64,
    pub sqnr_db: f64,
    pub max_error: f64,
    pub clipped_share: f64,
    pub flushed_share: f64,
    pub lost_values: u64,
    pub gb_per_s: f64,
    /// The SQNR of each tensor that has values.
    pub tensors: Vec<(String, f64)>,
}

/// Each input has one number for all its values, or one for each.
pub type Inputs = BTreeMap<String, Vec<f64>>;

pub fn compare(
    tensors: Tensors,
    recipes: &[Recipe],
    (inputs, seed): (Inputs, u64),
    (backend, threads): (Backend, usize),
    observer: impl FnMut(u64, u64) -> ControlFlow<()> + Send,
) -> file::Result<Vec<Comparison>> {
    let mut input = tensors.into_file();
    let supplies = inputs
        .into_iter()
        .map(|(name, own)| (name, Supply::Numbers(own)));
    let given = Given::new(supplies.collect(), &mut input);
    let execution = Execution {
        backend,
        threads,
        observer: Some(Box::new(observer)),
    };
    let found = Mutex::new(Vec::new());
    let total = input.wide_bytes() * recipes.len() as u64;
    execution.run(total, |settings, workers| {
        let settings = Settings {
            seed,
            given,
            allows_non_finite: true,
            ..settings
        };
        workers.at_most(1).run(|| {
            for recipe in recipes {
                locked(&found).push(comparison(&input, recipe, &settings)?);
            }
            Ok(())
        })
    })?;
    Ok(std::mem::take(&mut locked(&found)))
}

fn comparison(
    input: &TensorFile,
    recipe: &Recipe,
    settings: &Settings,
) -> file::Result<Comparison> {
    let (measured, profile) = profile(input, recipe, None, settings)?;
    let scores = measured_tensors(input).zip(profile.scores);
    Ok(Comparison {
        bits_per_value: measured.bits_per_value(),
        sqnr_db: measured.errors.score().sqnr_db,
        max_error: measured.errors.largest,
        clipped_share: measured.per_value(measured.clipped),
        flushed_share: measured.per_value(measured.errors.flushed),
        lost_values: measured.errors.lost,
        gb_per_s: measured.gb_per_s(input.wide_bytes()),
        tensors: scores
            .map(|((name, _), score)| (name.to_owned(), score.sqnr_db))
            .collect(),
    })
}

/// One step of a recipe, for the whole tensor.
pub struct StepValues {
    pub name: String,
    pub per: Per,
    pub kind: NumberKind,
    /// In row-major order.
    pub values: Vec<f64>,
}

/// Each step that the reference evaluator takes. `inputs` has every input of the recipe.
pub fn explain(
    x: &WideTensor,
    recipe: &Recipe,
    inputs: &Inputs,
    seed: u64,
) -> Result<Vec<StepValues>> {
    let matrix = x.matrix()?;
    let [rows, columns] = matrix.shape;
    let tile = recipe.tile();
    let across = tile.columns.count(columns);
    let index = |per, place @ [row, column]: [usize; 2]| match per {
        Per::Element => row * columns + column,
        Per::Column => column,
        Per::Tile => tile.index(place)[0] * across + tile.index(place)[1],
        _ => 0,
    };
    let point = |position| TracePoint {
        position,
        input: matrix.value(position),
        is_shown: true,
    };
    let given = |extra: &Extra, place| {
        let list = inputs.get(&extra.name).filter(|list| !list.is_empty());
        list.map_or(f64::NAN, |list| list[index(extra.per, place) % list.len()])
    };
    let trace = Trace {
        recipe,
        input: x.dtype,
        points: &Vec::from_iter(matrix.positions().map(point)),
        given: &given,
        seed,
    };

    let mut steps: Vec<StepValues> = Vec::new();
    for element in trace.tiles().into_iter().flat_map(|(_, elements)| elements) {
        for step in element.steps {
            let per = match step.level {
                Level::Element => Per::Element,
                Level::Tile => Per::Tile,
                Level::Tensor | Level::Constant => Per::Tensor,
            };
            for (name, kind, value) in step.numbers() {
                let number = steps.iter().position(|own| own.name == name);
                let number = number.unwrap_or_else(|| {
                    let values = vec![f64::NAN; index(per, [rows - 1, columns - 1]) + 1];
                    steps.push(StepValues {
                        name,
                        per,
                        kind,
                        values,
                    });
                    steps.len() - 1
                });
                let own = &mut steps[number];
                own.values[index(own.per, element.place)] = value;
            }
        }
    }
    Ok(steps)
}

pub struct Difference {
    /// A line for each part or output that the recipes store in different forms.
    pub unlike: Vec<String>,
    /// For each array that both have, how many entries differ and how many there are.
    pub counts: Vec<(String, [usize; 2])>,
    pub example: Option<SmallCase>,
}

/// A tensor that is cut down to the few values for which two recipes differ.
pub struct SmallCase {
    pub shape: [usize; 2],
    pub values: Vec<f32>,
    pub element: [usize; 2],
    /// The array in which the element's results differ, and those results.
    pub array: String,
    pub results: [f32; 2],
}

/// Without a tensor, it tries the command's test values of this type.
pub fn diff(
    recipes: [Recipe; 2],
    x: Option<&WideTensor>,
    dtype: Dtype,
    inputs: BTreeMap<String, f64>,
) -> Result<Difference> {
    let pair = Pair::new(recipes, dtype, inputs, x.is_some())?;
    let trials = match x {
        Some(x) => vec![Trial::new(&pair, x.matrix()?)?],
        None => trials(&pair)?.into_iter().map(|(_, trial)| trial).collect(),
    };
    let example = match trials.iter().find(|trial| trial.differs()) {
        Some(first) => Example::shrink(&pair, &first.input)?,
        None => None,
    };
    let ports = pair.ports.iter().enumerate();
    Ok(Difference {
        unlike: pair.unlike_parts(),
        counts: ports
            .map(|(at, &port)| (pair.name_of(port), total(&trials, at)))
            .collect(),
        example: example.map(|own| SmallCase {
            shape: own.input.shape,
            values: own
                .input
                .positions()
                .map(|at| own.input.value(at))
                .collect(),
            element: own.element,
            array: pair.name_of(own.results[0].port),
            results: own.results.each_ref().map(|grid| grid.value(own.position)),
        }),
    })
}

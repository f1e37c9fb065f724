//! A recipe's steps for a few values, as the reference evaluator takes them.

use std::collections::BTreeMap;

use narrowcast_ir::internal::{Definition, Evaluator, Formula, Level, Node, Summary};

use crate::analysis::probe::Hex;
use crate::{Cast, Dtype, Extent, Extra, Part, Recipe, random_bits};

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

/// An element once the work before the cast is done.
struct PreparedElement {
    point: TracePoint,
    x: f32,
    /// The steps to `x`, if the element is shown.
    steps: Vec<TraceStep>,
}

/// A named result, such as a reduction, a `let` or a code.
#[derive(Clone)]
pub struct TraceStep {
    pub level: Level,
    pub name: String,
    pub result: String,
}

impl Trace<'_> {
    fn random(
        &self,
        TracePoint {
            position: [row, column],
            ..
        }: TracePoint,
    ) -> u32 {
        random_bits(self.seed, 0, row as u64, column as u64)
    }

    fn visit(&self, evaluator: &mut Evaluator, point: TracePoint) {
        evaluator.input = point.input;
        for (given, extra) in evaluator
            .given
            .iter_mut()
            .zip(self.recipe.extras(self.input))
        {
            if !extra.is_output {
                let format = extra.dtype.format();
                *given =
                    format.decode(format.encode((self.given)(extra, point.position), Cast::IEEE));
            }
        }
    }

    fn elements(&self) -> Vec<PreparedElement> {
        let definition = self.recipe.definition(self.input);
        let mut evaluator = Evaluator::new(definition);
        let mut elements = Vec::new();
        for row in self.points.chunk_by(|a, b| a.position[0] == b.position[0]) {
            evaluator.start_row(row.len(), |evaluator, column| {
                self.visit(evaluator, row[column])
            });
            let prepare = |&point: &TracePoint| {
                self.visit(&mut evaluator, point);
                let x = evaluator.prepare();
                let walk = ElementWalk {
                    definition,
                    evaluator: &mut evaluator,
                    steps: Vec::new(),
                };
                (
                    x,
                    if point.is_shown {
                        walk.preparation(x)
                    } else {
                        Vec::new()
                    },
                )
            };
            let (mut line, steps): (Vec<f32>, Vec<_>) = row.iter().map(prepare).unzip();
            evaluator.rotate(0, &mut line);
            let prepared = row.iter().zip(line).zip(steps);
            elements.extend(prepared.map(|((&point, x), steps)| PreparedElement {
                point,
                x,
                steps,
            }));
        }
        elements
    }

    /// Settles a tile's search, and returns each candidate's error.
    fn search(&self, evaluator: &mut Evaluator, members: &[&PreparedElement]) -> Vec<f32> {
        if let Some(stored) = self.recipe.definition(self.input).part(Part::GlobalScale) {
            evaluator.store(stored, 0);
        }
        let width = members
            .iter()
            .filter(|own| own.point.position[0] == members[0].point.position[0])
            .count();
        let elements: Vec<_> = members
            .iter()
            .map(|own| (own.x, self.random(own.point)))
            .collect();
        evaluator.search(&elements, width)
    }

    /// Each tile that has an element to show: its row and column among the tiles, and the steps of
    /// those elements.
    pub fn tiles(&self) -> Vec<([usize; 2], Vec<Vec<TraceStep>>)> {
        let definition = self.recipe.definition(self.input);
        let tile = definition.tile;
        let all = self.elements();
        let mut evaluator = Evaluator::new(definition);
        let index = |extent, at: usize| {
            if let Extent::Fixed(size) = extent {
                at / size
            } else {
                0
            }
        };
        let mut tiles = BTreeMap::<[usize; 2], Vec<&PreparedElement>>::new();
        for element in &all {
            let [row, column] = element.point.position;
            tiles
                .entry([index(tile.rows, row), index(tile.columns, column)])
                .or_default()
                .push(element);
        }
        tiles.retain(|_, members| members.iter().any(|element| element.point.is_shown));

        evaluator.tensor = Summary::of(all.iter().map(|element| element.x));
        let trace_tile = |(place, members): (_, Vec<&PreparedElement>)| {
            evaluator.tile = Summary::of(members.iter().map(|element| element.x));
            self.visit(&mut evaluator, members[0].point);
            let errors = self.search(&mut evaluator, &members);
            let shown = members.iter().filter(|element| element.point.is_shown);
            let walk = |element: &&PreparedElement| {
                let walk = ElementWalk {
                    definition,
                    evaluator: &mut evaluator,
                    steps: element.steps.clone(),
                };
                walk.cast(element.x, self.random(element.point), &errors)
            };
            (place, shown.map(walk).collect())
        };
        tiles.into_iter().map(trace_tile).collect()
    }
}

/// One element's way to its codes and back.
struct ElementWalk<'a, 'b> {
    definition: &'a Definition,
    evaluator: &'b mut Evaluator<'a>,
    steps: Vec<TraceStep>,
}

impl ElementWalk<'_, '_> {
    /// The steps to an `x` that was just prepared.
    fn preparation(mut self, x: f32) -> Vec<TraceStep> {
        let definition = self.definition;
        if let Some(prepared) = &definition.prepared {
            self.push(
                Level::Element,
                "input",
                format!("{:?}", self.evaluator.input),
            );
            self.named_steps(prepared);
            self.outputs(Level::Element);
        }
        if definition.rotations[0].is_some() {
            self.push(Level::Element, "unrotated", format!("{x:?}"));
        }
        self.steps
    }

    /// `errors` are those of the tile's candidates.
    fn cast(mut self, x: f32, random: u32, errors: &[f32]) -> Vec<TraceStep> {
        let definition = self.definition;
        self.evaluator.x = x;
        self.push(Level::Element, "x", format!("{x:?}"));
        for stored in &definition.parts {
            if stored.part != Part::GlobalScale {
                self.candidates(errors);
            }
            let code = self.evaluator.store(stored, random);
            self.named_steps(&stored.formula);
            let exact = self.evaluator.node(stored.formula.result);
            let code = Hex(&stored.format, code);
            if stored.part == Part::Codes {
                self.push(Level::Element, "element", format!("{exact:?}"));
                self.push(Level::Element, "code", code.to_string());
            } else {
                let result = format!("{exact:?} -> {} {code}", stored.format);
                self.push(stored.part.level(), stored.part.variable(), result);
            }
        }
        self.outputs(Level::Tensor);
        self.outputs(Level::Tile);
        let value = self.evaluator.value(Dtype::F32);
        self.named_steps(&definition.value);
        self.push(Level::Element, "value", format!("{value:?}"));
        self.push(
            Level::Element,
            "error",
            format!("{:?}", if value == x { 0.0 } else { value - x }),
        );
        self.steps
    }

    fn candidates(&mut self, errors: &[f32]) {
        for (number, (formula, error)) in self.definition.candidates.iter().zip(errors).enumerate()
        {
            let value = self.evaluator.evaluate(formula);
            self.named_steps(formula);
            let name = format!("candidate {}", number + 1);
            self.push_once(Level::Tile, &name, format!("{value:?}, error {error:?}"));
        }
    }

    fn outputs(&mut self, level: Level) {
        let definition = self.definition;
        for (_, extra, formula) in definition.outputs(level) {
            let exact = self.evaluator.evaluate(formula);
            let format = extra.dtype.format();
            self.named_steps(formula);
            let rounded = format.decode(format.encode(exact.into(), Cast::IEEE));
            self.push_once(level, &extra.name, format!("{rounded:?}"));
        }
    }

    /// Adds the reductions, parameters and `let`s of a formula that was just evaluated, each the
    /// first time.
    fn named_steps(&mut self, formula: &Formula) {
        let definition = self.definition;
        for &id in &formula.steps {
            let number = self.evaluator.node(id);
            if let Node::Reduce(reduction, level) = definition.nodes[id] {
                let name = format!("{level}.{reduction}");
                let name = if name == "tile.amax" { "amax" } else { &name };
                self.push_once(level, name, format!("{number:?}"));
            }
            let is_copied = matches!(definition.nodes[id], Node::Given(..) | Node::Searched);
            let is_it =
                |node| node == id || (is_copied && definition.nodes[node] == definition.nodes[id]);
            for binding in definition
                .bindings
                .iter()
                .filter(|binding| is_it(binding.node))
            {
                let result = if binding.is_condition {
                    (number != 0.0).to_string()
                } else {
                    format!("{number:?}")
                };
                self.push_once(binding.level, &binding.name, result);
            }
        }
    }

    fn push_once(&mut self, level: Level, name: &str, result: String) {
        if !self.steps.iter().any(|step| step.name == name) {
            self.push(level, name, result);
        }
    }

    fn push(&mut self, level: Level, name: &str, result: String) {
        self.steps.push(TraceStep {
            level: self.definition.effective(level),
            name: name.to_owned(),
            result,
        });
    }
}

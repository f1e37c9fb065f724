//! A recipe's steps for a few values, as the reference evaluator takes them.

use std::collections::BTreeMap;
use std::fmt;

use narrowcast_ir::internal::{Definition, Evaluator, Formula, Level, Node, Summary};

use super::Hex;
use crate::cli::table::plain_table;
use crate::{Dtype, Extent, Part, Recipe, random_bits};

/// An element of a tensor.
#[derive(Clone, Copy)]
pub struct Point {
    pub position: [usize; 2],
    pub x: f32,
    /// A hidden element still counts in reductions.
    pub is_shown: bool,
}

/// Prints the steps for the tensor, then for each tile, with a row for each of its elements.
pub struct Trace<'a> {
    pub recipe: &'a Recipe,
    pub input: Dtype,
    /// In row-major order.
    pub points: &'a [Point],
    pub seed: u64,
}

struct Step {
    level: Level,
    name: String,
    result: String,
}

impl fmt::Display for Trace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let definition = self.recipe.definition(self.input);
        let (tile, format, rounding) = (definition.tile, self.recipe.format(), self.recipe.cast().rounding);
        writeln!(f, "{}: {} to {format}, {rounding}, tile {tile}", self.recipe.name(), self.input)?;

        let index = |extent, at: usize| if let Extent::Fixed(size) = extent { at / size } else { 0 };
        let mut tiles = BTreeMap::<[usize; 2], Vec<Point>>::new();
        for &point in self.points {
            let [row, column] = point.position;
            tiles.entry([index(tile.rows, row), index(tile.columns, column)]).or_default().push(point);
        }
        tiles.retain(|_, points| points.iter().any(|point| point.is_shown));

        let mut evaluator = Evaluator::new(definition);
        evaluator.tensor = Summary::of(self.points.iter().map(|point| point.x));
        for (number, ([row, column], points)) in tiles.iter().enumerate() {
            evaluator.tile = Summary::of(points.iter().map(|point| point.x));
            let shown = points.iter().filter(|point| point.is_shown);
            let elements: Vec<Vec<Step>> =
                shown.map(|point| Walk::steps(definition, &mut evaluator, point, self.seed)).collect();
            if number == 0 {
                write_list(f, elements[0].iter().filter(|step| step.level <= Level::Tensor))?;
            }
            if tiles.len() > 1 {
                writeln!(f, "\n  tile [{row}, {column}]")?;
            }
            write_list(f, elements[0].iter().filter(|step| step.level == Level::Tile))?;
            writeln!(f)?;
            write_elements(f, &elements)?;
        }
        Ok(())
    }
}

fn write_list<'a>(f: &mut fmt::Formatter<'_>, steps: impl Iterator<Item = &'a Step>) -> fmt::Result {
    steps.into_iter().try_for_each(|step| writeln!(f, "  {:13} {}", step.name, step.result))
}

fn write_elements(f: &mut fmt::Formatter<'_>, elements: &[Vec<Step>]) -> fmt::Result {
    let cells = |steps: &[Step], cell: fn(&Step) -> &String| -> Vec<String> {
        steps.iter().filter(|step| step.level == Level::Element).map(cell).cloned().collect()
    };
    let mut table = plain_table(cells(&elements[0], |step| &step.name));
    table.add_rows(elements.iter().map(|steps| cells(steps, |step| &step.result)));
    table.lines().try_for_each(|line| writeln!(f, "  {}", line.trim_end()))
}

/// One element's way to its codes and back.
struct Walk<'a, 'b> {
    definition: &'a Definition,
    evaluator: &'b mut Evaluator<'a>,
    steps: Vec<Step>,
}

impl<'a, 'b> Walk<'a, 'b> {
    fn steps(
        definition: &'a Definition,
        evaluator: &'b mut Evaluator<'a>,
        point: &Point,
        seed: u64,
    ) -> Vec<Step> {
        let Point { position: [row, column], x, .. } = *point;
        evaluator.x = x;
        let mut walk = Self { definition, evaluator, steps: Vec::new() };
        walk.push(Level::Element, "x", format!("{x:?}"));
        for stored in &definition.parts {
            let code = walk.evaluator.store(stored, random_bits(seed, 0, row as u64, column as u64));
            walk.named_steps(&stored.formula);
            let (exact, code) = (walk.evaluator.node(stored.formula.result), Hex(&stored.format, code));
            if stored.part == Part::Codes {
                walk.push(Level::Element, "element", format!("{exact:?}"));
                walk.push(Level::Element, "code", code.to_string());
            } else {
                let result = format!("{exact:?} -> {} {code}", stored.format);
                walk.push(stored.part.level(), stored.part.variable(), result);
            }
        }
        let value = walk.evaluator.value();
        walk.named_steps(&definition.value);
        walk.push(Level::Element, "value", format!("{value:?}"));
        walk.push(Level::Element, "error", format!("{:?}", if value == x { 0.0 } else { value - x }));
        walk.steps
    }

    /// Adds the reductions, parameters and `let`s of a formula that was just evaluated, each the first time.
    fn named_steps(&mut self, formula: &Formula) {
        let definition = self.definition;
        for &id in &formula.steps {
            let number = self.evaluator.node(id);
            if let Node::Reduce(reduction, level) = definition.nodes[id] {
                let name = format!("{level}.{reduction}");
                self.push_once(
                    level,
                    if name == "tile.amax" { "amax" } else { &name },
                    format!("{number:?}"),
                );
            }
            for binding in definition.bindings.iter().filter(|binding| binding.node == id) {
                let result =
                    if binding.is_condition { (number != 0.0).to_string() } else { format!("{number:?}") };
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
        self.steps.push(Step { level: self.definition.effective(level), name: name.to_owned(), result });
    }
}

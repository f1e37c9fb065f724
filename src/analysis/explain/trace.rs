//! A recipe's steps for a few values, as the reference evaluator takes them.

use std::collections::BTreeMap;

use narrowcast_ir::internal::{
    Definition, Evaluator, Formula, Level, Node, NodeId, Place, Reduction, Scope, Source, Stored,
    Variable, Watch, reachable,
};

use super::points::{Points, Trace, TracePoint};
use super::step::{StepResult, TraceStep};
use crate::{Cast, Dtype, Part};

pub struct TracedElement {
    pub place: Place,
    pub steps: Vec<TraceStep>,
}

impl Trace<'_> {
    /// Each tile that has an element to show: its row and column among the tiles, and the steps of
    /// those elements.
    pub fn tiles(&self) -> Vec<([usize; 2], Vec<TracedElement>)> {
        let definition = self.recipe.definition(self.input);
        let points = Points::new(self);
        let mut evaluator = Evaluator::new(definition, &points);
        let mut tiles = BTreeMap::<[usize; 2], Vec<Place>>::new();
        for &TracePoint { position, .. } in self.points.iter().filter(|point| point.is_shown) {
            tiles
                .entry(definition.tiling.tile.index(position))
                .or_default()
                .push(position);
        }
        let mut walk = |(number, place): (usize, Place)| {
            let evaluator = &mut evaluator;
            let mut walk = ElementWalk {
                definition,
                evaluator,
                place,
                is_first: number == 0,
                shown_loops: Vec::new(),
                steps: Vec::new(),
            };
            walk.preparation(points.input(place));
            walk.cast(points.x(place));
            TracedElement {
                place,
                steps: walk.steps,
            }
        };
        let trace_tile = |(tile, places): (_, Vec<Place>)| {
            (
                tile,
                places.into_iter().enumerate().map(&mut walk).collect(),
            )
        };
        tiles.into_iter().map(trace_tile).collect()
    }
}

/// One element's way to its codes and back.
struct ElementWalk<'a, 'b> {
    definition: &'a Definition,
    evaluator: &'b mut Evaluator<'a>,
    place: Place,
    /// Whether it is the first that its tile shows. Only that one lists the rounds of loops.
    is_first: bool,
    shown_loops: Vec<usize>,
    steps: Vec<TraceStep>,
}

impl ElementWalk<'_, '_> {
    fn at(&mut self, id: NodeId) -> f32 {
        self.evaluator.at(id, self.place)
    }

    fn preparation(&mut self, input: f32) {
        let definition = self.definition;
        if let Some(prepared) = &definition.prepared {
            self.push(Level::Element, "input", StepResult::Number(input));
            self.named_steps(prepared);
            self.outputs(Level::Element);
        }
        if definition.rotations[0].is_some() {
            let x = self.evaluator.prepare(self.place);
            self.push(Level::Element, "unrotated", StepResult::Number(x));
        }
    }

    fn cast(&mut self, x: f32) {
        let definition = self.definition;
        self.push(Level::Element, "x", StepResult::Number(x));
        definition.parts.iter().for_each(|stored| self.part(stored));
        self.outputs(Level::Tensor);
        self.outputs(Level::Tile);
        let value = self.evaluator.value(Dtype::F32, self.place);
        self.named_steps(&definition.value);
        self.push(Level::Element, "value", StepResult::Number(value));
        self.push(
            Level::Element,
            "error",
            StepResult::Number(if value == x { 0.0 } else { value - x }),
        );
    }

    /// Adds a part after all that it follows from, unless it is there.
    fn part(&mut self, stored: &Stored) {
        if self.has(&stored.name) {
            return;
        }
        self.named_steps(&stored.formula);
        let exact = self.at(stored.formula.result);
        let (format, code) = (
            stored.format.clone(),
            self.evaluator.code(stored, self.place),
        );
        if stored.part == Part::Codes {
            self.push(Level::Element, "element", StepResult::Number(exact));
            self.push(Level::Element, "code", StepResult::Code(format, code));
        } else {
            self.push(
                stored.scope.level(),
                &stored.name,
                StepResult::Stored(exact, format, code),
            );
        }
    }

    fn outputs(&mut self, level: Level) {
        let definition = self.definition;
        for (_, extra, formula) in definition.outputs(level) {
            self.named_steps(formula);
            let format = extra.dtype.format();
            let rounded = format.decode(format.encode(self.at(formula.result).into(), Cast::IEEE));
            self.push_once(level, &extra.name, StepResult::Number(rounded));
        }
    }

    /// Adds what has a name among all that a formula follows from, each the first time.
    fn named_steps(&mut self, formula: &Formula) {
        let definition = self.definition;
        for &id in &formula.steps {
            if let Node::Stored(part) = definition.nodes[id] {
                self.part(definition.stored(part));
            }
        }
        // A search comes after its candidates, which are written where its name is.
        let sources = |id: NodeId| match self.watch_of(id) {
            Some(Watch {
                is_search: true,
                values,
                ..
            }) => vec![values[0].1],
            _ => definition.nodes[id].sources(&definition.loops),
        };
        let needed = reachable(definition.nodes.len(), [formula.result], sources);
        for id in needed.into_iter().filter(|&id| definition.rounds[id] == 0) {
            self.named_step(id);
        }
    }

    fn watch_of(&self, id: NodeId) -> Option<&Watch> {
        let Node::Variable(Variable::Last(owner, _)) = self.definition.nodes[id] else {
            return None;
        };
        self.definition
            .watches
            .iter()
            .find(|watch| watch.of_loop == owner)
    }

    fn named_step(&mut self, id: NodeId) {
        let definition = self.definition;
        let scope = definition.scopes[id];
        // A row's sums are shown beside its elements, since rows have no heading.
        let level = if scope == Scope::Row {
            Level::Element
        } else {
            scope.level()
        };
        if let Some(watch) = self.watch_of(id).cloned() {
            self.rounds(&watch);
        }
        if let Node::Reduce(Reduction::Extreme(extreme), over, _) = definition.nodes[id]
            && definition.extreme_of_x(id).is_some()
        {
            let name = format!("{}.{extreme}", definition.tiling.name(over));
            let number = self.at(id);
            self.push_once(
                level,
                if name == "tile.amax" { "amax" } else { &name },
                StepResult::Number(number),
            );
        }
        let is_copied = matches!(definition.nodes[id], Node::Given(..) | Node::Variable(_));
        let is_it =
            |node| node == id || (is_copied && definition.nodes[node] == definition.nodes[id]);
        for binding in definition
            .bindings
            .iter()
            .filter(|binding| is_it(binding.node))
        {
            let number = self.at(id);
            let result = if binding.is_condition {
                StepResult::Truth(number != 0.0)
            } else {
                StepResult::Number(number)
            };
            self.push_once(level, &binding.name, result);
        }
    }

    /// Adds a line for each round of a loop, with the values that the whole tile shares.
    fn rounds(&mut self, watch: &Watch) {
        let definition = self.definition;
        let level = definition.loops[watch.of_loop].scope.level();
        if !self.is_first || level == Level::Element || self.shown_loops.contains(&watch.of_loop) {
            return;
        }
        self.shown_loops.push(watch.of_loop);
        for (number, values) in (1..).zip(self.evaluator.watch(watch, self.place)) {
            if watch.is_search {
                self.push(
                    level,
                    &format!("candidate {number}"),
                    StepResult::Candidate(values[0], values[1]),
                );
                continue;
            }
            let shared =
                watch.values.iter().zip(values).filter(|((name, id), _)| {
                    name != "_" && definition.scopes[*id].level() <= level
                });
            let listed = shared
                .map(|((name, _), value)| (name.clone(), value))
                .collect();
            self.push(level, &format!("round {number}"), StepResult::Round(listed));
        }
    }

    fn has(&self, name: &str) -> bool {
        self.steps.iter().any(|step| step.name == name)
    }

    fn push_once(&mut self, level: Level, name: &str, result: StepResult) {
        if !self.has(name) {
            self.push(level, name, result);
        }
    }

    fn push(&mut self, level: Level, name: &str, result: StepResult) {
        self.steps.push(TraceStep {
            level: self.definition.effective(level),
            name: name.to_owned(),
            result,
        });
    }
}

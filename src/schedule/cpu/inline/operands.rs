//! Which operands a run needs, and which runs there can be.

use std::cmp::Reverse;

use narrowcast_ir::internal::lane::Op;
use narrowcast_ir::internal::{Level, Port, Scope, Value as Lane};
use narrowcast_ir::{Operation, Part};

use super::{Convention, Inline, MAX_LENGTH};
use crate::schedule::stage::needed;
use crate::{Error, Result};

/// What the caller gives for a run, in a code generator's values.
#[derive(Clone, Debug)]
pub(crate) struct RunOperands<V> {
    pub length: usize,
    pub values: Vec<V>,
    pub parts: [Option<V>; Part::COUNT],
    /// The recipe's inputs, by name.
    pub inputs: Vec<(String, Vec<V>)>,
    /// Each has at least one value.
    pub summaries: Vec<(Scope, Vec<V>)>,
    /// The seed, and the first element's row and column.
    pub position: Option<[V; 3]>,
}

impl<V> RunOperands<V> {
    fn summary(&self, scope: Scope) -> &[V] {
        self.summaries
            .iter()
            .find(|own| own.0 == scope)
            .map_or(&[], |own| &own.1)
    }
}

/// What some of a fragment's operands or results are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Port(Port),
    Summary(Scope),
    Position,
}

/// What a fragment makes of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Operation,
    Summary(Scope),
    TensorOutputs,
}

impl Inline {
    /// The operands that a goal needs, each with what the run has for it. Their types are not
    /// checked here.
    pub fn operands<'r, V>(
        &self,
        goal: Goal,
        run: &'r RunOperands<V>,
    ) -> Result<Vec<(Role, &'r [V])>> {
        let program = self.program();
        let roots: Vec<Lane> = match goal {
            Goal::Summary(scope) => {
                let reductions = self
                    .summary(scope)
                    .into_iter()
                    .flat_map(|own| &own.reductions);
                reductions.map(|&lane| program[lane].args[0]).collect()
            }
            _ => self
                .stores(goal == Goal::TensorOutputs)
                .map(|store| store.value)
                .collect(),
        };
        let is_summarized = |lane: Lane| match program[lane].op {
            Op::Reduce(_, scope) => self.reduces(scope) && !self.covers(run, scope),
            _ => false,
        };
        let lanes = needed(program, &roots, is_summarized);
        if goal != Goal::TensorOutputs {
            let sees_tiles = goal == Goal::Operation
                || lanes.iter().any(|&lane| program[lane].level == Level::Tile);
            self.check_shape(goal, run, sees_tiles)?;
            self.check_whole(run, &lanes)?;
        }

        let mut roles = Vec::new();
        if goal != Goal::TensorOutputs && self.operation() != Operation::Dequantize {
            roles.push(Role::Port(Port::Input));
            roles.extend(
                self.steps
                    .prepare
                    .iter()
                    .flat_map(|own| own.values().filter_map(|lane| role_of(&own[lane].op))),
            );
        }
        if goal == Goal::Operation {
            roles.extend(self.parts(run)?);
        }
        let is_operand =
            |&&lane: &&Lane| !matches!(program[lane].op, Op::Reduce(..)) || is_summarized(lane);
        roles.extend(
            lanes
                .iter()
                .filter(is_operand)
                .filter_map(|&lane| role_of(&program[lane].op)),
        );
        roles.extend(run.summaries.iter().map(|own| Role::Summary(own.0)).filter(
            |&role| match goal {
                Goal::Summary(scope) => role != Role::Summary(scope),
                _ => true,
            },
        ));

        let extras = self.spec().signature.extras();
        let is_input = |name: &str| {
            extras
                .iter()
                .any(|extra| extra.name == name && !extra.is_output)
        };
        if let Some((name, _)) = run.inputs.iter().find(|own| !is_input(&own.0)) {
            return Err(Error::Extra {
                name: name.clone(),
                problem: "is no input of this kernel".into(),
            });
        }
        let mut operands: Vec<(Role, &[V])> = Vec::new();
        for role in roles {
            let given = match role {
                _ if operands.iter().any(|own| own.0 == role) => continue,
                Role::Port(Port::Part(part)) => run.parts[part as usize].as_slice(),
                Role::Port(Port::Extra(number)) => {
                    let input = run.inputs.iter().rfind(|own| own.0 == extras[number].name);
                    input.map_or(&[][..], |own| &own.1)
                }
                Role::Port(_) => &run.values,
                Role::Summary(scope) => run.summary(scope),
                Role::Position => run.position.as_slice().as_flattened(),
            };
            operands.push((role, given));
        }
        Ok(operands)
    }

    /// Whether the run is whole instances of a scope, and so finds their reductions itself.
    fn covers<V>(&self, run: &RunOperands<V>, scope: Scope) -> bool {
        self.width(scope)
            .is_some_and(|width| run.length.is_multiple_of(width))
            && run.summary(scope).is_empty()
    }

    fn check_shape<V>(&self, goal: Goal, run: &RunOperands<V>, sees_tiles: bool) -> Result<()> {
        let length = run.length;
        let refusal = |rule: String| {
            Err(Error::Embed(format!(
                "a run of {length} elements must {rule}"
            )))
        };
        if !(1..=MAX_LENGTH).contains(&length) {
            return Err(Error::Embed(format!(
                "a run has 1 to {MAX_LENGTH} elements, not {length}"
            )));
        }
        let outer = (0..self.tiling().outer.len()).map(|number| Scope::Outer(Reverse(number)));
        for scope in [Scope::Tile]
            .into_iter()
            .chain(outer)
            .filter(|&scope| self.count(scope, length) > 1)
        {
            let within = self.describe(scope);
            if goal == Goal::Summary(scope) {
                return refusal(format!("fit in {within} to be summarized"));
            } else if sees_tiles && !self.covers(run, scope) {
                return refusal(format!(
                    "fit in {within}. Only complete tiles of one row can share a run, which then takes no summary of them"
                ));
            }
        }
        let mut rotations = self.steps.rotate.iter().chain(&self.steps.unrotate);
        match rotations.find(|program| !length.is_multiple_of(program.run())) {
            Some(program) => refusal(format!(
                "be whole runs of the rotation, which takes {}",
                program.run()
            )),
            None => Ok(()),
        }
    }

    /// Checks that the run has all the elements that its loops and its later passes take.
    fn check_whole<V>(&self, run: &RunOperands<V>, lanes: &[Lane]) -> Result<()> {
        let program = self.program();
        let Some((scope, cause)) = self.undivided else {
            return Ok(());
        };
        let takes_all = |&lane: &Lane| match program[lane].op {
            Op::Reduce(_, own) => own >= scope,
            Op::Variable(variable, _) => program.loops[variable.owner()].scope < Scope::Element,
            _ => false,
        };
        if lanes.iter().any(takes_all) && !self.covers(run, scope) {
            return Err(Error::Embed(format!(
                "the recipe {cause} over {}, so a run must hold complete tiles, and {} elements do not",
                self.describe(scope),
                run.length
            )));
        }
        Ok(())
    }

    /// The parts that the operation takes. Each that is stored must be given, and no other.
    fn parts<V>(&self, run: &RunOperands<V>) -> Result<Vec<Role>> {
        let operation = self.operation();
        if operation == Operation::Dequantize && !run.values.is_empty() {
            return Err(Error::Embed("dequantizing takes no values".into()));
        }
        let takes_parts = operation == Operation::Dequantize
            || operation == Operation::Quantize && self.convention == Convention::Registers;
        let role = |&part: &Part| {
            let is_stored = self.steps.definition().part(part).is_some();
            match run.parts[part as usize] {
                None if is_stored && takes_parts => Some(Err(Error::MissingPart(part))),
                None => None,
                Some(_) if !is_stored => Some(Err(Error::UnexpectedPart(part))),
                Some(_) if takes_parts => Some(Ok(Role::Port(Port::Part(part)))),
                Some(_) => Some(Err(Error::Embed(format!(
                    "`{part}` is no operand of {operation}"
                )))),
            }
        };
        Part::ALL.iter().filter_map(role).collect()
    }
}

/// The operand that a leaf of a program comes from.
fn role_of(op: &Op) -> Option<Role> {
    match *op {
        Op::Load(port, ..) => Some(Role::Port(port)),
        Op::Reduce(_, scope) => Some(Role::Summary(scope)),
        Op::Coordinate(_) => Some(Role::Position),
        _ => None,
    }
}

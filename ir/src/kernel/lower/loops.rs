//! Lowers a fit's loops, and spells each reduction out as a sweep.

use std::collections::HashMap;

use super::Lowering;
use crate::definition::NodeId;
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::loops::{Carried, Loop, LoopKind, Variable};
use crate::math::{Binary, Comparison, Extreme, Reduction, Unary};
use crate::scope::Scope;
use crate::sum::{LONGEST_RUN, SumOrder};

/// What the program has of the definition's loops. It gets only the variables that it needs.
#[derive(Default)]
pub(super) struct Lowered {
    numbers: HashMap<usize, usize>,
    /// For each loop and variable of the definition, the variable's number in the program.
    variables: HashMap<(usize, usize), usize>,
    /// The variables whose expressions are still to be lowered.
    unfinished: Vec<(usize, usize)>,
    reductions: HashMap<(Reduction, Scope, Value, Scope), Value>,
}

impl Lowering<'_> {
    pub(super) fn variable(&mut self, variable: Variable) -> Value {
        let owner = variable.owner();
        let own = &self.definition.loops[owner];
        let placeholder = self.program.number(0.0);
        let loops = &mut self.program.loops;
        let number = *self.loops.numbers.entry(owner).or_insert_with(|| {
            loops.push(Loop {
                kind: own.kind,
                scope: own.scope,
                variables: Vec::new(),
            });
            loops.len() - 1
        });
        let mut renamed = |position: usize| {
            *self
                .loops
                .variables
                .entry((owner, position))
                .or_insert_with(|| {
                    self.loops.unfinished.push((owner, position));
                    let variables = &mut loops[number].variables;
                    variables.push(Carried {
                        scope: own.variables[position].scope,
                        start: placeholder,
                        next: placeholder,
                    });
                    variables.len() - 1
                })
        };
        let variable = match variable {
            Variable::Round(_) => Variable::Round(number),
            Variable::Current(_, position) => Variable::Current(number, renamed(position)),
            Variable::Last(_, position) => Variable::Last(number, renamed(position)),
        };
        self.program.variable(variable)
    }

    pub(super) fn finish_loops(&mut self) {
        while let Some(key @ (owner, position)) = self.loops.unfinished.pop() {
            let Carried { scope, start, next } = self.definition.loops[owner].variables[position];
            let lowered = Carried {
                scope,
                start: self.value(start),
                next: self.value(next),
            };
            self.program.loops[self.loops.numbers[&owner]].variables[self.loops.variables[&key]] =
                lowered;
        }
    }

    pub(super) fn reduce(&mut self, reduction: Reduction, scope: Scope, term: NodeId) -> Value {
        let members = self.definition.scopes[term];
        match reduction {
            Reduction::Count => {
                let one = self.program.number(1.0);
                self.reduce_values(Reduction::Sum(SumOrder::Index), scope, (one, members))
            }
            _ => {
                let term = self.value(term);
                self.reduce_values(reduction, scope, (term, members))
            }
        }
    }

    pub(super) fn reduce_values(
        &mut self,
        reduction: Reduction,
        scope: Scope,
        (term, members): (Value, Scope),
    ) -> Value {
        let key = (reduction, scope, term, members);
        if let Some(&known) = self.loops.reductions.get(&key) {
            return known;
        }
        let tiling = &self.definition.tiling;
        let is_short = tiling
            .shape(scope)
            .area()
            .is_some_and(|area| area <= LONGEST_RUN);
        let p = &mut self.program;
        let sweep = (LoopKind::Sweep(members), scope);
        let result = match reduction {
            Reduction::Extreme(Extreme::Amax) => p.fold(sweep, [0.0], |p, [most]| {
                let magnitude = p.push(Op::Unary(Unary::Abs), &[term]);
                [p.push(Op::GreaterMagnitude, &[most, magnitude])]
            })[0],
            Reduction::Extreme(Extreme::Min) => p.fold(sweep, [f32::INFINITY], |p, [least]| {
                [p.push(Op::Binary(Binary::Min), &[least, term])]
            })[0],
            Reduction::Extreme(Extreme::Max) => p.fold(sweep, [f32::NEG_INFINITY], |p, [most]| {
                [p.push(Op::Binary(Binary::Max), &[most, term])]
            })[0],
            Reduction::Extreme(Extreme::Peak) => peak(p, sweep, term),
            Reduction::Sum(SumOrder::Pairs) => {
                p.fold((LoopKind::SumInPairs, scope), [0.0], |_, _| [term])[0]
            }
            _ if is_short => p.fold(sweep, [0.0], |p, [sum]| {
                [p.push(Op::Binary(Binary::Add), &[sum, term])]
            })[0],
            _ => long_sum(p, sweep, term),
        };
        self.loops.reductions.insert(key, result);
        result
    }
}

/// Carries the greatest magnitude beside the peak. It starts below zero, so the first term wins.
fn peak(p: &mut Program, sweep: (LoopKind, Scope), term: Value) -> Value {
    let [peak, _] = p.fold(sweep, [0.0, -1.0], |p, [peak, most]| {
        let magnitude = p.push(Op::Unary(Unary::Abs), &[term]);
        let is_greater = p.push(Op::Compare(Comparison::Lt), &[most, magnitude]);
        let is_nan = p.push(Op::Compare(Comparison::Ne), &[term, term]);
        let wins = p.push(Op::Or, &[is_greater, is_nan]);
        [(term, peak), (magnitude, most)].map(|(new, old)| p.push(Op::Select, &[wins, new, old]))
    });
    peak
}

/// [`crate::sum::in_order`] for any number of terms.
fn long_sum(p: &mut Program, sweep: (LoopKind, Scope), term: Value) -> Value {
    let add = |p: &mut Program, a, b| p.push(Op::Binary(Binary::Add), &[a, b]);
    let [total, run, _] = p.fold(sweep, [0.0; 3], |p, [total, run, count]| {
        let [zero, one, longest] = [0.0, 1.0, LONGEST_RUN as f32].map(|number| p.number(number));
        let run = add(p, run, term);
        let count = add(p, count, one);
        let with_run = add(p, total, run);
        let is_full = p.push(Op::Compare(Comparison::Eq), &[count, longest]);
        [(with_run, total), (zero, run), (zero, count)]
            .map(|(if_full, or_else)| p.push(Op::Select, &[is_full, if_full, or_else]))
    });
    add(p, total, run)
}

impl Program {
    fn variable(&mut self, variable: Variable) -> Value {
        self.push(
            Op::Variable(variable, variable.scope(&self.loops).level()),
            &[],
        )
    }

    /// Adds a loop whose variables belong to its scope, and gives their last values.
    fn fold<const N: usize>(
        &mut self,
        (kind, scope): (LoopKind, Scope),
        starts: [f32; N],
        round: impl FnOnce(&mut Self, [Value; N]) -> [Value; N],
    ) -> [Value; N] {
        let number = self.loops.len();
        let variables = starts.map(|start| self.number(start)).map(|start| Carried {
            scope,
            start,
            next: start,
        });
        self.loops.push(Loop {
            kind,
            scope,
            variables: variables.into(),
        });
        let current =
            std::array::from_fn(|position| self.variable(Variable::Current(number, position)));
        for (position, next) in round(self, current).into_iter().enumerate() {
            self.loops[number].variables[position].next = next;
        }
        std::array::from_fn(|position| self.variable(Variable::Last(number, position)))
    }
}

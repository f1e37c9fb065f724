//! Checks `let`, loops and calls. A call is expanded where it stands, and a loop stays a loop.

use std::collections::HashMap;
use std::mem::replace;

use super::{Checker, Meaning};
use crate::definition::{Node, NodeId, Watch};
use crate::loops::{Carried, Loop, LoopKind, Variable};
use crate::math::{Binary, Comparison};
use crate::recipe::ast::{Expr, ExprKind, Header, LoopStatement, Rounds, Statement, UserFunction};
use crate::recipe::diagnostic::{Fault, Span};
use crate::recipe::parser::MAX_LOOP_DEPTH;
use crate::scope::Scope;

/// The most rounds of a `repeat`, times those of the ones around it.
const MAX_ROUNDS: usize = 4096;
const MAX_LOOPS: usize = 32;
const MAX_VARIABLES: usize = 16;
const MAX_CALL_DEPTH: usize = 8;
/// Up to here, f32 holds every whole number.
const MAX_COUNTER: f32 = (1 << 24) as f32;

/// The loops and calls around what is being checked.
#[derive(Default)]
pub(super) struct Nesting {
    /// The rounds of each loop, or 1 for a sweep.
    loops: Vec<usize>,
    calls: usize,
}

impl Nesting {
    pub fn is_outermost(&self) -> bool {
        self.loops.is_empty() && !self.is_in_function()
    }

    pub fn is_in_function(&self) -> bool {
        self.calls > 0
    }
}

/// Some rounds of a `repeat`, whose values rise by one from the first.
pub(super) struct Stretch {
    pub first: NodeId,
    pub count: usize,
}

impl Checker {
    pub(super) fn statement(&mut self, statement: &Statement) -> Result<(), Fault> {
        match statement {
            Statement::Let(names, value) => {
                let values = match &value.kind {
                    ExprKind::Apply(function, arguments) if names.len() > 1 => {
                        self.apply(function, arguments, &value.span)?
                    }
                    _ => vec![self.expression(value)?],
                };
                let named = names
                    .iter()
                    .zip(values)
                    .filter(|(name, _)| names.len() == 1 || name.text != "_");
                named.for_each(|(name, node)| self.define(&name.text, node));
            }
            Statement::Assign(name, value) => {
                let node = self.number(value)?;
                self.define(&name.text, node);
            }
            Statement::Loop(own) => self.loop_statement(own)?,
        }
        Ok(())
    }

    /// The results of one of the recipe's functions.
    pub(super) fn apply(
        &mut self,
        name: &str,
        arguments: &[Expr],
        span: &Span,
    ) -> Result<Vec<NodeId>, Fault> {
        self.expand(span)?;
        let undefined = || Fault::new(span, format!("`{name}` is not defined yet"));
        let function = self.functions.get(name).cloned().ok_or_else(undefined)?;
        if self.nesting.calls == MAX_CALL_DEPTH {
            return Err(Fault::new(
                span,
                format!("calls of functions nest at most {MAX_CALL_DEPTH} deep"),
            ));
        }
        let mut own = HashMap::new();
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            let meaning = match &argument.kind {
                ExprKind::Scope(scope) => {
                    self.expand(span)?;
                    Meaning::Scope(*scope)
                }
                ExprKind::Defined(name)
                    if let scope @ Meaning::Scope(_) = self.meaning(name, &argument.span)? =>
                {
                    self.expand(span)?;
                    scope
                }
                _ => Meaning::Value(self.expression(argument)?),
            };
            own.insert(parameter.text.clone(), meaning);
        }

        let outer_names = replace(&mut self.defined, own);
        let outer_import = self.graph.import.clone();
        if function.is_imported {
            self.graph.import = Some(self.graph.in_recipe(span));
        }
        self.nesting.calls += 1;
        let results = self.function_body(&function);
        self.nesting.calls -= 1;
        self.graph.import = outer_import;
        self.defined = outer_names;
        results.map_err(|fault| {
            if function.is_imported {
                fault.at(span)
            } else {
                fault
            }
        })
    }

    fn function_body(&mut self, function: &UserFunction) -> Result<Vec<NodeId>, Fault> {
        function
            .body
            .iter()
            .try_for_each(|statement| self.statement(statement))?;
        function
            .results
            .iter()
            .map(|result| self.expression(result))
            .collect()
    }

    fn loop_statement(&mut self, own: &LoopStatement) -> Result<(), Fault> {
        let span = &own.span;
        let (kind, scope, stretches) = match &own.header {
            // Inference finds the members, and a `repeat`'s scope.
            Header::Sweep(scope) => (
                LoopKind::Sweep(Scope::Constant),
                self.scope(scope)?,
                Vec::new(),
            ),
            Header::Repeat(_, rounds) => {
                let stretches = self.stretches(rounds, span)?;
                let count = stretches.iter().map(|stretch| stretch.count).sum();
                (LoopKind::Repeat(count), Scope::Constant, stretches)
            }
        };
        let is_watched = self.nesting.loops.is_empty() && !stretches.is_empty();
        self.enter(kind, span)?;
        for (name, start) in &own.variables {
            let node = self.number(start)?;
            self.define(&name.text, node);
        }
        let carried = own.assigned();
        if carried.is_empty() {
            return Err(Fault::new(span, "this loop changes nothing")
                .help("name a variable after `with`, and give it a new value in the loop, as in `best = max(best, a)`"));
        }
        if carried.len() > MAX_VARIABLES {
            return Err(Fault::new(
                span,
                format!("a loop has at most {MAX_VARIABLES} variables"),
            ));
        }

        let number = self.add_loop(kind, scope, span)?;
        let mut watched = Vec::new();
        if let Header::Repeat(counter, _) = &own.header {
            let value = self.counter(number, &stretches);
            self.check_size(span)?;
            watched.push((counter.text.clone(), value));
            if counter.text != "_" {
                self.define(&counter.text, value);
            }
        }
        let mut starts = Vec::new();
        for (position, name) in carried.iter().enumerate() {
            starts.push(self.value_of(&name.text, &name.span)?);
            let current = self
                .graph
                .push(Node::Variable(Variable::Current(number, position)));
            self.define(&name.text, current);
        }
        own.body
            .iter()
            .try_for_each(|statement| self.statement(statement))?;
        self.graph.span = span.clone();
        for (position, (name, start)) in carried.iter().zip(starts).enumerate() {
            let next = self.value_of(&name.text, &name.span)?;
            self.loops[number].variables.push(Carried {
                scope: Scope::Constant,
                start,
                next,
            });
            watched.push((name.text.clone(), next));
            let last = self
                .graph
                .push(Node::Variable(Variable::Last(number, position)));
            self.define(&name.text, last);
        }

        self.nesting.loops.pop();
        for (name, _) in &own.variables {
            let node = self.value_of(&name.text, &name.span)?;
            self.define(&name.text, node);
        }
        if is_watched && !self.nesting.is_in_function() {
            self.watches.push(Watch {
                of_loop: number,
                is_search: false,
                values: watched,
            });
        }
        self.check_size(span)
    }

    fn enter(&mut self, kind: LoopKind, span: &Span) -> Result<(), Fault> {
        self.nesting
            .loops
            .push(if let LoopKind::Repeat(count) = kind {
                count
            } else {
                1
            });
        let rounds = self
            .nesting
            .loops
            .iter()
            .fold(1_usize, |all, &own| all.saturating_mul(own));
        if self.nesting.loops.len() > MAX_LOOP_DEPTH {
            Err(Fault::new(
                span,
                format!("loops nest at most {MAX_LOOP_DEPTH} deep"),
            ))
        } else if rounds > MAX_ROUNDS {
            Err(Fault::new(
                span,
                format!("a `repeat` has at most {MAX_ROUNDS} rounds, not {rounds}"),
            )
            .help("the rounds of the loops around it multiply its own"))
        } else {
            Ok(())
        }
    }

    /// Adds a loop without variables, and gives its number. New nodes get its span.
    pub(super) fn add_loop(
        &mut self,
        kind: LoopKind,
        scope: Scope,
        span: &Span,
    ) -> Result<usize, Fault> {
        if self.loops.len() == MAX_LOOPS {
            return Err(Fault::new(
                span,
                format!("a recipe has at most {MAX_LOOPS} loops"),
            ));
        }
        self.graph.span = span.clone();
        self.loops.push(Loop {
            kind,
            scope,
            variables: Vec::new(),
        });
        self.loop_spans.push(self.graph.in_recipe(span));
        Ok(self.loops.len() - 1)
    }

    fn stretches(&mut self, rounds: &[Rounds], span: &Span) -> Result<Vec<Stretch>, Fault> {
        let mut stretches = Vec::new();
        for entry in rounds {
            stretches.push(match entry {
                Rounds::One(value) => Stretch {
                    first: self.number(value)?,
                    count: 1,
                },
                Rounds::Range {
                    first,
                    end,
                    has_end,
                } => {
                    let (first, start) = self.bound(first)?;
                    let count = self.bound(end)?.1 + i64::from(*has_end) - start;
                    Stretch {
                        first,
                        count: count.max(0) as usize,
                    }
                }
            });
        }
        stretches.retain(|stretch| stretch.count > 0);
        if stretches.is_empty() {
            return Err(Fault::new(span, "this loop has no rounds")
                .help("a range counts upward, and `a..b` leaves out `b`"));
        }
        Ok(stretches)
    }

    fn bound(&mut self, expr: &Expr) -> Result<(NodeId, i64), Fault> {
        let id = self.number(expr)?;
        let number = self.whole_number(id, "a range's bound", &expr.span)?;
        if number.abs() > MAX_COUNTER {
            return Err(Fault::new(
                &expr.span,
                format!("a range lies between -{MAX_COUNTER} and {MAX_COUNTER}"),
            ));
        }
        Ok((id, number as i64))
    }

    /// The value that a `repeat` has reached in its list.
    pub(super) fn counter(&mut self, number: usize, stretches: &[Stretch]) -> NodeId {
        let graph = &mut self.graph;
        let round = graph.push(Node::Variable(Variable::Round(number)));
        let mut earlier = 0;
        let mut value = None;
        for &Stretch { first, count } in stretches {
            let start = graph.constant(earlier as f32);
            let own = if count == 1 {
                first
            } else {
                let done = graph.binary(Binary::Sub, round, start);
                graph.binary(Binary::Add, first, done)
            };
            value = Some(value.map_or(own, |before| {
                graph.select(Node::Compare(Comparison::Lt, round, start), before, own)
            }));
            earlier += count;
        }
        value.unwrap_or(round)
    }
}

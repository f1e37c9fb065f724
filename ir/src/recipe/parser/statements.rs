//! Parses `let`, assignments and loops.

use super::Parser;
use crate::recipe::ast::{ExprKind, Header, LoopStatement, Rounds, Statement};
use crate::recipe::diagnostic::Fault;
use crate::recipe::lexer::Kind;
use crate::scope::Scope;

/// The most loops that lie within each other.
pub(in crate::recipe) const MAX_LOOP_DEPTH: usize = 4;

impl<'a> Parser<'a> {
    /// Whether a `let` or a loop begins here. Their keywords may also be names.
    pub(super) fn at_statement(&self) -> bool {
        let follower = &self.tokens[(self.position + 1).min(self.tokens.len() - 1)];
        let begins = |keyword: &str| self.at(keyword) && follower.kind == Kind::Word;
        ["let", "repeat", "sweep"].into_iter().any(begins) || self.at("let") && follower.text == "("
    }

    pub(super) fn statement(&mut self) -> Result<Statement, Fault> {
        if self.names.defined.contains(self.peek().text) && self.follower() == "=" {
            self.assignment()
        } else if self.eat("let") {
            self.definition()
        } else if self.at("repeat") || self.at("sweep") {
            self.loop_statement().map(Statement::Loop)
        } else if self.follower() == "=" {
            let name = self.peek();
            Err(Fault::new(
                &name.span,
                format!("`{}` is no variable of this loop", name.text),
            )
            .help(format!(
                "name a value with `let {0} = ...`, or carry it by `with {0} = ...`",
                name.text
            )))
        } else {
            Err(self.expected("`let`, a loop or an assignment"))
        }
    }

    fn assignment(&mut self) -> Result<Statement, Fault> {
        let name = self.word("a variable")?;
        if !self.names.variables.contains(&name.text) {
            return Err(Fault::new(&name.span, format!("`{}` cannot change", name.text))
                .help("only the names after a loop's `with` take new values, and only within that loop"));
        }
        self.expect("=")?;
        Ok(Statement::Assign(name.into(), self.expression()?))
    }

    /// What follows `let`.
    fn definition(&mut self) -> Result<Statement, Fault> {
        if !self.eat("(") {
            let (name, value) = self.binding()?;
            return Ok(Statement::Let(vec![name], value));
        }
        let start = self.tokens[self.position - 1].span.start;
        let names = self.list(")", |parser| {
            let name = parser.new_name()?;
            parser.define(name.text);
            Ok(name)
        })?;
        let span = self.span_from(start);
        // The value cannot read them yet.
        names
            .iter()
            .for_each(|name| _ = self.names.defined.remove(name.text));
        self.expect("=")?;
        let value = self.expression()?;
        let results = match &value.kind {
            ExprKind::Apply(function, _) => self.functions[function].results.len(),
            _ => 1,
        };
        if names.len() != results {
            let plural = if results == 1 { "" } else { "s" };
            return Err(Fault::new(
                &span,
                format!("expected {results} name{plural}, found {}", names.len()),
            )
            .help(
                "give one name for each result of the function, or `_` for one that is not needed",
            ));
        }
        names.iter().for_each(|name| self.define(name.text));
        Ok(Statement::Let(
            names.into_iter().map(Into::into).collect(),
            value,
        ))
    }

    /// Defines a name, unless it is `_`.
    fn define(&mut self, name: &'a str) {
        self.names.defined.extend((name != "_").then_some(name));
    }

    fn loop_statement(&mut self) -> Result<LoopStatement, Fault> {
        let start = self.peek().span.start;
        let mut counter = None;
        let header = if self.eat("repeat") {
            let usage = |fault: Fault| fault.help("write `repeat i in 0..8 with best = 0 { ... }`");
            let is_word = self.peek().kind == Kind::Word;
            let name = self
                .new_name()
                .map_err(|fault| if is_word { fault } else { usage(fault) })?;
            counter = Some(name.text);
            self.expect("in").map_err(usage)?;
            let rounds = if self.eat("[") {
                self.list("]", Self::rounds)?
            } else {
                vec![self.range()?]
            };
            Header::Repeat(name.into(), rounds)
        } else {
            self.expect("sweep")?;
            Header::Sweep(self.scope(&[Scope::Tile, Scope::Tensor])?)
        };
        let span = self.span_from(start);
        if self.loop_depth == MAX_LOOP_DEPTH {
            return Err(Fault::new(
                &span,
                format!("loops nest at most {MAX_LOOP_DEPTH} deep"),
            ));
        }

        let outer_variables = self.names.variables.len();
        let mut variables = Vec::new();
        let mut has_more = self.eat("with");
        while has_more {
            let name = self.peek().clone();
            if counter == Some(name.text) {
                return Err(Fault::new(
                    &name.span,
                    format!("`{}` is defined twice", name.text),
                ));
            }
            variables.push(self.binding()?);
            self.names.variables.push(name.text);
            has_more = self.eat(",") && !self.at("{");
        }
        self.expect("{").map_err(|fault| {
            fault.help("a loop's variables follow `with`, and then its body in braces")
        })?;

        counter.into_iter().for_each(|name| self.define(name));
        self.loop_depth += 1;
        let body = self.list("}", Self::statement)?;
        self.loop_depth -= 1;
        self.names.newest = None;
        self.names.variables.truncate(outer_variables);
        let locals = body.iter().flat_map(Statement::defined);
        for name in locals.chain(counter) {
            self.names.defined.remove(name);
        }
        Ok(LoopStatement {
            header,
            span,
            variables,
            body,
        })
    }

    fn range(&mut self) -> Result<Rounds, Fault> {
        match self.rounds()? {
            Rounds::One(value) => Err(Fault::new(&value.span, "expected a range or a list")
                .help(format!("write `0..{value}`, or a list such as `[6, 4]`"))),
            range => Ok(range),
        }
    }

    fn rounds(&mut self) -> Result<Rounds, Fault> {
        let first = self.expression()?;
        let has_end = self.eat("..=");
        Ok(if has_end || self.eat("..") {
            Rounds::Range {
                first,
                end: self.expression()?,
                has_end,
            }
        } else {
            Rounds::One(first)
        })
    }
}

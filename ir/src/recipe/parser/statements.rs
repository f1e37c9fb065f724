//! Parses `let`, assignments and loops.

use super::Parser;
use super::expression::is_reserved;
use crate::recipe::ast::{ExprKind, Header, LoopStatement, Rounds, Statement};
use crate::recipe::diagnostic::Fault;
use crate::recipe::lexer::{Kind, Token};
use crate::scope::Scope;

/// The most loops that lie within each other.
pub(in crate::recipe) const MAX_LOOP_DEPTH: usize = 4;

/// Keywords of other languages, and how a recipe says the same.
const FOREIGN_KEYWORDS: [(&[&str], &str); 5] = [
    (
        &["for", "while", "loop"],
        "a loop is written `repeat i in 0..8 with best = 0 { ... }`",
    ),
    (
        &["if", "break", "continue"],
        "every statement runs: choose a value by `select(condition, a, b)`",
    ),
    (
        &["return"],
        "a function ends with its result, and no keyword",
    ),
    (
        &["def", "func", "function"],
        "a function is written `fn inverse(d) { 1 / d }`",
    ),
    (&["import"], "write `use ggml::inverse`"),
];

fn keyword_hint(word: &str) -> Option<&'static str> {
    let found = FOREIGN_KEYWORDS
        .iter()
        .find(|(words, _)| words.contains(&word));
    found.map(|(_, hint)| *hint)
}

pub(super) fn with_keyword_hint(fault: Fault, word: &str) -> Fault {
    match keyword_hint(word) {
        Some(hint) => fault.help(hint),
        None => fault,
    }
}

pub(super) fn cannot_change(name: &Token) -> Fault {
    Fault::new(&name.span, format!("`{}` cannot change", name.text))
        .help("only the names after a loop's `with` take new values, and only within that loop")
}

impl<'a> Parser<'a> {
    /// Whether a statement begins here. Their keywords may also be names.
    pub(super) fn at_statement(&self) -> bool {
        let follower = &self.tokens[(self.position + 1).min(self.tokens.len() - 1)];
        let begins = |keyword: &str| self.at(keyword) && follower.kind == Kind::Word;
        ["let", "repeat", "sweep"].into_iter().any(begins)
            || self.at("let") && follower.text == "("
            || follower.text == "="
    }

    /// Refuses `return` and the like before a function's result, unless the recipe has that name.
    pub(super) fn refuse_foreign_keyword(&self) -> Result<(), Fault> {
        let word = self.peek().text;
        let is_known = self.names.defined.contains(word) || self.functions.contains_key(word);
        match keyword_hint(word).filter(|_| !is_known) {
            Some(hint) => Err(self
                .expected("a statement or the function's result")
                .help(hint)),
            None => Ok(()),
        }
    }

    pub(super) fn statement(&mut self) -> Result<Statement, Fault> {
        let first = self.peek().clone();
        let is_variable = self.names.variables.contains(first.text);
        let is_assignment = first.kind == Kind::Word && self.follower() == "=";
        if is_assignment && is_variable {
            self.position += 2;
            Ok(Statement::Assign(first.into(), self.expression()?))
        } else if is_assignment
            && (self.names.defined.contains(first.text) || is_reserved(first.text))
        {
            Err(cannot_change(&first))
        } else if self.eat("let") {
            self.definition()
        } else if self.at("repeat") || self.at("sweep") {
            self.loop_statement().map(Statement::Loop)
        } else if is_assignment {
            let name = first.text;
            Err(Fault::new(
                &first.span,
                format!("`{name}` is no variable of a loop around this"),
            )
            .help(format!(
                "name a value with `let {name} = ...`, or carry it by `with {name} = ...`"
            )))
        } else if is_variable {
            self.position += 1;
            Err(self.expected("`=`").help(format!(
                "write the whole value, as in `{0} = {0} + 1`",
                first.text
            )))
        } else {
            let fault = self.expected("`let`, a loop or an assignment");
            Err(if self.follower() == ":" || self.at("store") {
                fault.help("fields come after the loop, and read its variables")
            } else {
                with_keyword_hint(fault, first.text)
            })
        }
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
        match &names[..] {
            // It prints without parentheses, and `_` is then a name like any other.
            [only] => _ = self.names.defined.insert(only.text),
            _ => names.iter().for_each(|name| self.define(name.text)),
        }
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
            self.names.variables.insert(name.text);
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
        for (name, _) in &variables {
            self.names.variables.remove(name.text.as_str());
        }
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
                .help("write `0..8` for eight rounds, or a list such as `[6, 4]`")),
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

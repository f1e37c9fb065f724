//! Parses the functions that a recipe defines, takes from a library, and calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Parser;
use crate::UnknownName;
use crate::recipe::ast::{Expr, ExprKind, Function, Item, ScopeRef, UserFunction};
use crate::recipe::diagnostic::{Fault, Span};
use crate::recipe::lexer::{Kind, Token};
use crate::recipe::presets::LIBRARIES;
use crate::scope::Scope;

const MAX_FUNCTIONS: usize = 256;
const NAME_IS_IMPORTED: &str =
    "`use` also defines the functions that the named ones call: give yours another name";

impl Parser<'_> {
    /// What follows `fn`.
    pub(super) fn function(&mut self) -> Result<Arc<UserFunction>, Fault> {
        let usage = |fault: Fault| fault.help("write `fn inverse(d) { select(d == 0, 0, 1 / d) }`");
        let name = self.word("the function's name").map_err(usage)?;
        self.check_function_name(name.text, &name.span)?;
        let outer = std::mem::take(&mut self.names);
        self.callees.clear();
        self.expect("(").map_err(usage)?;
        let parameters = self.list(")", |parser| {
            let is_format = parser.at_format();
            let name = parser.new_name()?;
            parser.names.defined.insert(name.text);
            // As beside a `let` of that name, `e4m3.max` stays the format's.
            parser
                .names
                .scopes
                .extend((!is_format).then_some(name.text));
            if parser.at(":") {
                return Err(parser
                    .expected("`,` or `)`")
                    .help("a parameter has no type"));
            }
            Ok(name.into())
        })?;
        self.expect("{").map_err(usage)?;
        let mut body = Vec::new();
        while self.at_statement() {
            body.push(self.statement()?);
            let ends_block = self.tokens[self.position - 1].text == "}";
            if !self.eat(",") && !self.at("}") && !ends_block {
                return Err(self.unfinished("`,`"));
            }
        }
        if self.at("}") {
            return Err(self
                .expected("the function's result")
                .help("end it with a value, or with several as in `(a, b)`"));
        }
        self.refuse_foreign_keyword()?;
        let results = if self.at_tuple() {
            self.expect("(")?;
            self.list(")", Self::expression)?
        } else {
            vec![self.expression()?]
        };
        self.eat(",");
        self.expect("}")
            .map_err(|fault| fault.help("a function ends with its result"))?;
        self.names = outer;

        let function = Arc::new(UserFunction {
            name: name.into(),
            parameters,
            body,
            results,
            callees: std::mem::take(&mut self.callees),
            is_imported: self.is_library,
        });
        self.functions
            .insert(function.name.text.clone(), function.clone());
        Ok(function)
    }

    fn check_function_name(&self, name: &str, span: &Span) -> Result<(), Fault> {
        let is_built_in = name.parse::<Function>().is_ok()
            || ["float", "codebook", "let"]
                .iter()
                .any(|word| word.eq_ignore_ascii_case(name));
        if let Some(earlier) = self.functions.get(name) {
            let fault = Fault::new(span, format!("the function `{name}` is defined twice"));
            Err(if earlier.is_imported {
                fault.help(NAME_IS_IMPORTED)
            } else {
                fault
            })
        } else if is_built_in {
            Err(
                Fault::new(span, format!("`{name}` already has a meaning in recipes"))
                    .help("choose another name"),
            )
        } else if self.functions.len() == MAX_FUNCTIONS {
            Err(Fault::new(
                span,
                format!("a recipe has at most {MAX_FUNCTIONS} functions"),
            ))
        } else {
            Ok(())
        }
    }

    /// Whether a parenthesis opens here that holds a comma of its own.
    fn at_tuple(&self) -> bool {
        let mut depth = 0;
        let is_inside = |token: &&Token| {
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            depth > 0 && (depth, token.text) != (1, ",")
        };
        let mut rest = self.tokens[self.position..].iter().skip_while(is_inside);
        self.at("(") && rest.next().is_some_and(|token| token.text == ",")
    }

    /// Parses `use LIBRARY::NAME` or `use LIBRARY::{NAME, ...}`. It stands for the definitions of
    /// those functions and of the ones that they call, so canonical text needs no library.
    pub(super) fn import(&mut self) -> Result<Vec<(Item, Span)>, Fault> {
        let usage = |fault: Fault| {
            fault.help("write `use ggml::inverse`, or `use ggml::{affine, inverse}`")
        };
        self.expect("use")?;
        let name = self.word("a library").map_err(usage)?;
        let Some((_, text)) = LIBRARIES
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name.text))
        else {
            let choices = LIBRARIES.iter().map(|(known, _)| *known);
            return Err(Fault::unknown(
                &name.span,
                UnknownName::new("library", name.text, choices),
            ));
        };
        self.expect("::").map_err(usage)?;
        let function = |parser: &mut Self| parser.word("a function").map_err(usage);
        let wanted = if self.eat("{") {
            self.list("}", function)?
        } else {
            vec![function(self)?]
        };

        let is_imported = |name: &str| self.functions.get(name).is_some_and(|own| own.is_imported);
        if wanted.iter().all(|name| is_imported(name.text)) {
            return Ok(Vec::new());
        }
        let library = parse_library(text).map_err(|fault| fault.at(&name.span))?;
        let known = || library.iter().map(|function| function.name.text.as_str());
        if let Some(name) = wanted
            .iter()
            .find(|name| known().all(|known| known != name.text))
        {
            return Err(Fault::unknown(
                &name.span,
                UnknownName::new("function", name.text, known()),
            ));
        }
        let mut needed = BTreeSet::from_iter(wanted.iter().map(|name| name.text));
        for function in library.iter().rev() {
            if needed.contains(function.name.text.as_str()) {
                needed.extend(function.callees.iter().map(String::as_str));
            }
        }
        needed.retain(|name| !is_imported(name));

        let span = self.span_from(name.span.start);
        let mut items = Vec::new();
        for function in library
            .iter()
            .filter(|function| needed.contains(function.name.text.as_str()))
        {
            let is_taken = self.functions.contains_key(&function.name.text);
            self.check_function_name(&function.name.text, &span)
                .map_err(|fault| {
                    if is_taken {
                        fault.help(NAME_IS_IMPORTED)
                    } else {
                        fault
                    }
                })?;
            self.functions
                .insert(function.name.text.clone(), function.clone());
            items.push((Item::Function(function.clone()), span.clone()));
        }
        Ok(items)
    }

    /// A call of one of the recipe's functions.
    pub(super) fn apply(&mut self) -> Result<ExprKind, Fault> {
        let name = self.word("a function")?;
        self.expect("(")?;
        let arguments = self.list(")", Self::argument)?;
        let parameters = Vec::from_iter(
            self.functions[name.text]
                .parameters
                .iter()
                .map(|own| own.text.as_str()),
        );
        if arguments.len() != parameters.len() {
            return Err(wrong_count(
                name.text,
                &parameters,
                arguments.len(),
                &self.span_from(name.span.start),
            ));
        }
        self.callees.push(name.text.to_owned());
        Ok(ExprKind::Apply(name.text.to_owned(), arguments))
    }

    fn argument(&mut self) -> Result<Expr, Fault> {
        let span = self.peek().span.clone();
        if matches!(self.follower(), "," | ")")
            && !self.names.defined.contains(self.peek().text)
            && let Some(ScopeRef::BuiltIn(scope)) = self.eat_scope(&[Scope::Tile, Scope::Tensor])
        {
            return Ok(Expr::new(ExprKind::Scope(scope), span));
        }
        self.expression()
    }
}

pub(super) fn wrong_count(function: &str, parameters: &[&str], given: usize, span: &Span) -> Fault {
    let wanted = parameters.len();
    let plural = if wanted == 1 { "" } else { "s" };
    let reduction = if given == 1 && matches!(function, "min" | "max") {
        format!(", or `tile.{function}` or `amax` for a tile")
    } else {
        String::new()
    };
    Fault::new(
        span,
        format!("`{function}` takes {wanted} argument{plural}, not {given}"),
    )
    .help(format!(
        "write `{function}({})`{reduction}",
        parameters.join(", ")
    ))
}

/// The library that has a function of this name.
pub(super) fn library_of(function: &str) -> Option<&'static str> {
    let has_it = |text| {
        parse_library(text).is_ok_and(|library| library.iter().any(|own| own.name.text == function))
    };
    let found = LIBRARIES.iter().find(|(_, text)| has_it(text));
    found.map(|(name, _)| *name)
}

/// A library is one function after another.
fn parse_library(text: &str) -> Result<Vec<Arc<UserFunction>>, Fault> {
    let mut parser = Parser::new(text, 0)?;
    parser.is_library = true;
    let mut functions = Vec::new();
    while parser.peek().kind != Kind::End {
        parser.expect("fn")?;
        functions.push(parser.function()?);
    }
    Ok(functions)
}

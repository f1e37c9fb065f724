//! Parses tokens into an [`Ast`]. This file has the token cursor and a recipe's fields.

mod expression;
mod format;
mod functions;
mod fusion;
mod scopes;
mod statements;

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::Arc;

pub use expression::MAX_DEPTH;
pub(super) use scopes::MAX_EXTENT;
pub(super) use statements::MAX_LOOP_DEPTH;

use super::ast::{Ast, Expr, Item, Name, UserFunction};
use super::diagnostic::{Fault, Span};
use super::lexer::{Kind, Token, tokenize};
use crate::{Part, UnknownName};

const MAX_DEFINITIONS: usize = 2048;

const FIELDS: [&str; 24] = [
    "tile",
    "format",
    "rounding",
    "overflow",
    "negative_zero",
    "param",
    "let",
    "global_scale",
    "scale",
    "zero_point",
    "element",
    "residual",
    "value",
    "input",
    "output",
    "x",
    "rotation",
    "column_rotation",
    "search",
    "store",
    "repeat",
    "sweep",
    "fn",
    "use",
];
/// The fields that define the name after them.
const DEFINERS: [&str; 7] = ["let", "param", "input", "output", "search", "store", "tile"];

/// A parameter's name, the span of that name, and its new value.
pub(super) type Setting = (String, Span, Expr);

pub(super) fn parse_recipe(text: &str) -> Result<Ast, Fault> {
    let mut parser = Parser::new(text, 0)?;
    let usage = |fault: Fault| fault.help("a recipe looks like `recipe my_name { format: e4m3 }`");
    parser.expect("recipe").map_err(usage)?;
    let name = parser.word("the recipe's name").map_err(usage)?;
    parser.expect("{").map_err(usage)?;
    let mut items = Vec::new();
    parser.list("}", |parser| {
        if parser.at("use") {
            items.extend(parser.import()?);
        } else {
            items.push(parser.item()?);
        }
        Ok(())
    })?;
    parser.finish()?;
    Ok(Ast {
        name: name.text.to_owned(),
        name_span: name.span,
        items,
    })
}

/// Parses `(name = value, ...)`, which starts at byte `start` of `text`.
pub(super) fn parse_settings(text: &str, start: usize) -> Result<Vec<Setting>, Fault> {
    let mut parser = Parser::new(text, start)?;
    parser.expect("(")?;
    let settings = parser.list(")", |parser| {
        let name = parser.word("a parameter's name")?;
        parser.expect("=")?;
        Ok((name.text.to_owned(), name.span, parser.expression()?))
    })?;
    parser.finish()?;
    Ok(settings)
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
    names: Names<'a>,
    functions: BTreeMap<String, Arc<UserFunction>>,
    /// The functions that the one being parsed calls.
    callees: Vec<String>,
    /// Whether the text is a library's.
    is_library: bool,
    /// The other fields so far.
    given: Vec<&'static str>,
    nesting: usize,
    loop_depth: usize,
}

/// The names that can be used here. A function has its own.
#[derive(Default)]
struct Names<'a> {
    defined: BTreeSet<&'a str>,
    /// Those that may stand for a scope.
    scopes: BTreeSet<&'a str>,
    /// The variables of the loops around.
    variables: BTreeSet<&'a str>,
    /// The last name that was introduced, whose value may still be unfinished.
    newest: Option<&'a str>,
}

impl From<Token<'_>> for Name {
    fn from(token: Token<'_>) -> Self {
        Self {
            text: token.text.to_owned(),
            span: token.span,
        }
    }
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, start: usize) -> Result<Self, Fault> {
        let tokens = tokenize(text, start)?;
        Ok(Self {
            tokens,
            position: 0,
            names: Names::default(),
            functions: BTreeMap::new(),
            callees: Vec::new(),
            is_library: false,
            given: Vec::new(),
            nesting: 0,
            loop_depth: 0,
        })
    }

    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.position]
    }

    /// The text of the token after the next.
    fn follower(&self) -> &'a str {
        self.tokens
            .get(self.position + 1)
            .map_or("", |token| token.text)
    }

    fn at(&self, text: &str) -> bool {
        self.peek().text.eq_ignore_ascii_case(text)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        self.position += usize::from(found);
        found
    }

    /// From `start` to the end of the last token taken.
    fn span_from(&self, start: usize) -> Span {
        start..self.tokens[self.position - 1].span.end
    }

    fn expected(&self, what: &str) -> Fault {
        let token = self.peek();
        let found = if token.kind == Kind::End {
            "the end".to_owned()
        } else {
            format!("`{}`", token.text)
        };
        Fault::new(&token.span, format!("expected {what}, found {found}"))
    }

    /// As `expected`, but where a new field begins, points at the end of the one before it.
    fn unfinished(&self, what: &str) -> Fault {
        if DEFINERS
            .iter()
            .chain(&["repeat", "sweep", "fn", "use"])
            .any(|word| self.at(word))
            || self.follower() == ":"
        {
            Fault::new(
                &self.tokens[self.position - 1].span,
                format!("expected {what} after this"),
            )
        } else if self.at("=") {
            self.expected(what)
                .help("a test for equality is written `==`")
        } else {
            self.expected(what)
        }
    }

    fn expect(&mut self, text: &str) -> Result<(), Fault> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{text}`")))
        }
    }

    fn finish(&self) -> Result<(), Fault> {
        if self.peek().kind == Kind::End {
            Ok(())
        } else {
            Err(self.expected("nothing more"))
        }
    }

    fn take(&mut self, kind: Kind, what: &str) -> Result<Token<'a>, Fault> {
        let token = self.peek().clone();
        if token.kind != kind {
            return Err(self.expected(what));
        }
        self.position += 1;
        Ok(token)
    }

    fn word(&mut self, what: &str) -> Result<Token<'a>, Fault> {
        self.take(Kind::Word, what)
    }

    fn named<T: FromStr<Err = UnknownName>>(&mut self, what: &str) -> Result<T, Fault> {
        let word = self.word(what)?;
        word.text
            .parse()
            .map_err(|unknown| Fault::unknown(&word.span, unknown))
    }

    fn boolean(&mut self) -> Result<bool, Fault> {
        let truth = self.eat("true");
        if truth || self.eat("false") {
            Ok(truth)
        } else {
            Err(self.expected("`true` or `false`"))
        }
    }

    /// A whole number; `None` if it does not fit `T`.
    fn integer<T: FromStr>(&mut self, what: &str) -> Result<(Option<T>, Span), Fault> {
        let start = self.peek().span.start;
        let sign = if self.eat("-") { "-" } else { "" };
        if !self
            .peek()
            .text
            .chars()
            .all(|c| c.is_ascii_digit() || c == '_')
        {
            return Err(self.expected(what));
        }
        let digits = self.take(Kind::Number, what)?.text.replace('_', "");
        Ok((
            format!("{sign}{digits}").parse().ok(),
            self.span_from(start),
        ))
    }

    /// Entries separated by commas, up to and including `close`.
    fn list<T>(
        &mut self,
        close: &str,
        mut entry: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let mut entries = Vec::new();
        while !self.eat(close) {
            if self.peek().kind == Kind::End {
                return Err(self.expected(&format!("`{close}`")));
            }
            entries.push(entry(self)?);
            let ends_block = self.tokens[self.position - 1].text == "}";
            if !self.eat(",") && !self.at(close) && !ends_block {
                return Err(self.unfinished(&format!("`,` or `{close}`")));
            }
        }
        Ok(entries)
    }

    fn item(&mut self) -> Result<(Item, Span), Fault> {
        let name = self.word("a field, such as `format`")?;
        let Some(field) = FIELDS
            .into_iter()
            .find(|field| field.eq_ignore_ascii_case(name.text))
        else {
            if self.at("=") && self.names.defined.contains(name.text) {
                return Err(statements::cannot_change(&name));
            }
            let unknown = UnknownName::new("field", name.text, FIELDS);
            let meant_a_definition = self.at("=") && !unknown.is_near_miss();
            let fault = Fault::unknown(&name.span, unknown);
            let usage = format!("to name a value, write `let {} = ...`", name.text);
            return Err(if meant_a_definition {
                fault.help(usage)
            } else {
                statements::with_keyword_hint(fault, name.text)
            });
        };
        match field {
            "let" | "repeat" | "sweep" => {
                self.position -= 1;
                return Ok((Item::Statement(self.statement()?), name.span));
            }
            "param" => {
                let (name, value) = self.binding()?;
                return Ok((Item::Param(name.text, value), name.span));
            }
            "fn" => return Ok((Item::Function(self.function()?), name.span)),
            "store" => return self.field(),
            "input" | "output" => return self.array(field == "output"),
            "tile" if self.peek().kind == Kind::Word => return self.outer_tile(),
            _ => {}
        }
        if self.given.contains(&field) {
            let fault = Fault::new(&name.span, format!("`{field}` is given twice"));
            return Err(if field == "tile" {
                fault.help("a larger tile around it has a name: `tile block: [1, 256]`")
            } else {
                fault
            });
        }
        self.given.push(field);
        if field == "search" {
            return self.search();
        }
        self.expect(":")?;
        let item = match field {
            "tile" => Item::Tile(None, self.sides()?),
            "format" => Item::Format(self.format()?),
            "rounding" => Item::Rounding(self.named("a rounding mode")?),
            "overflow" => Item::Overflow(self.named("`saturate` or `ieee`")?),
            "negative_zero" => Item::NegativeZero(self.boolean()?),
            "global_scale" => self.stored_with_format(Part::GlobalScale)?,
            "scale" => self.stored_with_format(Part::Scales)?,
            "residual" => self.stored_with_format(Part::Residuals)?,
            "zero_point" => Item::Stored(Part::ZeroPoints, None, self.formatless(field)?),
            "element" => Item::Stored(Part::Codes, None, self.formatless(field)?),
            "x" if self.follower() == "=" => {
                let format = self.format_ref()?;
                self.expect("=")?;
                Item::X(Some(format), self.expression()?)
            }
            "x" => Item::X(None, self.expression()?),
            "rotation" => Item::Rotation(self.rotation()?),
            "column_rotation" => Item::ColumnRotation(self.rotation()?),
            _ => Item::Value(self.formatless(field)?),
        };
        Ok((item, name.span))
    }

    fn new_name(&mut self) -> Result<Token<'a>, Fault> {
        let name = self.word("a name")?;
        if self.names.defined.contains(name.text) {
            let fault = Fault::new(&name.span, format!("`{}` is defined twice", name.text));
            return Err(if self.names.variables.contains(name.text) {
                fault.help(format!(
                    "a loop's variable takes a new value by `{} = ...` alone",
                    name.text
                ))
            } else {
                fault
            });
        }
        if expression::is_reserved(name.text) {
            let fault = Fault::new(
                &name.span,
                format!("`{}` already has a meaning in recipes", name.text),
            );
            return Err(fault.help("choose another name"));
        }
        if self.names.defined.len() == MAX_DEFINITIONS {
            return Err(Fault::new(
                &name.span,
                format!("a recipe defines at most {MAX_DEFINITIONS} names"),
            ));
        }
        self.names.newest = Some(name.text);
        Ok(name)
    }

    /// Parses `NAME = VALUE`, and defines the name.
    fn binding(&mut self) -> Result<(Name, Expr), Fault> {
        let name = self.new_name()?;
        self.expect("=").map_err(|fault| {
            fault.help(format!(
                "give it a value and no type: `{} = ...`",
                name.text
            ))
        })?;
        let value = self.expression()?;
        self.names.defined.insert(name.text);
        Ok((name.into(), value))
    }

    fn formatless(&mut self, field: &str) -> Result<Expr, Fault> {
        if self.follower() == "=" && self.at_format() {
            return Err(Fault::new(
                &self.peek().span,
                format!("`{field}` has no format of its own"),
            )
            .help(format!("write only the expression: `{field}: ...`")));
        }
        self.expression()
    }

    fn stored_with_format(&mut self, part: Part) -> Result<Item, Fault> {
        let names_format = self.follower() == "=" || (self.at_format() && self.follower() != ".");
        let usage = format!(
            "name the format that it is stored in, then its value: `{}: f32 = ...`",
            part.field()
        );
        if !names_format {
            return Err(self.expected("a format").help(usage));
        }
        let format = self.format_ref()?;
        self.expect("=").map_err(|fault| fault.help(usage))?;
        Ok(Item::Stored(part, Some(format), self.expression()?))
    }
}

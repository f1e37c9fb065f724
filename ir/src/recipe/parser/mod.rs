//! Parses tokens into an [`Ast`]. This file has the token cursor and a recipe's fields.

mod expression;
mod format;

use std::str::FromStr;

use super::ast::{Ast, Expr, Item};
use super::diagnostic::{Fault, Span};
use super::lexer::{Kind, Token, tokenize};
use crate::{Extent, Part, Tile, UnknownName};

const MAX_EXTENT: usize = 1 << 30;

const FIELDS: [&str; 13] = [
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
];

/// A parameter's name, the span of that name, and its new value.
pub(super) type Setting = (String, Span, Expr);

pub(super) fn parse_recipe(text: &str) -> Result<Ast, Fault> {
    let mut parser = Parser::new(text, 0)?;
    if !parser.eat("recipe") {
        return Err(parser.expected("`recipe`").help("a recipe looks like `recipe name { format: e4m3 }`"));
    }
    let name = parser.word("the recipe's name")?;
    parser.expect("{")?;
    let items = parser.list("}", Parser::item)?;
    parser.finish()?;
    Ok(Ast { name: name.text.to_owned(), name_span: name.span, items })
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
    /// The names of the `let`s and `param`s so far.
    defined: Vec<&'a str>,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, start: usize) -> Result<Self, Fault> {
        Ok(Self { tokens: tokenize(text, start)?, position: 0, defined: Vec::new(), nesting: 0 })
    }

    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.position]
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
        let found = if token.kind == Kind::End { "the end".to_owned() } else { format!("`{}`", token.text) };
        Fault::new(&token.span, format!("expected {what}, found {found}"))
    }

    fn expect(&mut self, text: &str) -> Result<(), Fault> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn finish(&self) -> Result<(), Fault> {
        if self.peek().kind == Kind::End { Ok(()) } else { Err(self.expected("nothing more")) }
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
        word.text.parse().map_err(|unknown| Fault::unknown(&word.span, unknown))
    }

    fn boolean(&mut self) -> Result<bool, Fault> {
        let truth = self.eat("true");
        if truth || self.eat("false") { Ok(truth) } else { Err(self.expected("`true` or `false`")) }
    }

    /// A whole number; `None` if it does not fit `T`.
    fn integer<T: FromStr>(&mut self, what: &str) -> Result<(Option<T>, Span), Fault> {
        let start = self.peek().span.start;
        let sign = if self.eat("-") { "-" } else { "" };
        if !self.peek().text.chars().all(|c| c.is_ascii_digit() || c == '_') {
            return Err(self.expected(what));
        }
        let digits = self.take(Kind::Number, what)?.text.replace('_', "");
        Ok((format!("{sign}{digits}").parse().ok(), self.span_from(start)))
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
            if !self.eat(",") && !self.at(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(entries)
    }

    fn item(&mut self) -> Result<(Item, Span), Fault> {
        let name = self.word("a field, such as `format`")?;
        let field = name.text.to_ascii_lowercase();
        if !FIELDS.contains(&field.as_str()) {
            return Err(Fault::unknown(&name.span, UnknownName::new("field", name.text, FIELDS)));
        }
        if field == "let" || field == "param" {
            return self.binding(if field == "let" { Item::Let } else { Item::Param });
        }
        self.expect(":")?;
        let item = match field.as_str() {
            "tile" => Item::Tile(self.tile()?),
            "format" => Item::Format(self.format()?),
            "rounding" => Item::Rounding(self.named("a rounding mode")?),
            "overflow" => Item::Overflow(self.named("`saturate` or `ieee`")?),
            "negative_zero" => Item::NegativeZero(self.boolean()?),
            "global_scale" => self.stored_with_format(Part::GlobalScale)?,
            "scale" => self.stored_with_format(Part::Scales)?,
            "residual" => self.stored_with_format(Part::Residuals)?,
            "zero_point" => Item::Stored(Part::ZeroPoints, None, self.expression()?),
            "element" => Item::Stored(Part::Codes, None, self.expression()?),
            _ => Item::Value(self.expression()?),
        };
        Ok((item, name.span))
    }

    fn binding(&mut self, item: fn(String, Expr) -> Item) -> Result<(Item, Span), Fault> {
        let name = self.word("a name")?;
        if self.defined.contains(&name.text) {
            return Err(Fault::new(&name.span, format!("`{}` is defined twice", name.text)));
        }
        if expression::is_reserved(name.text) {
            let fault = Fault::new(&name.span, format!("`{}` already has a meaning in recipes", name.text));
            return Err(fault.help("choose another name"));
        }
        self.expect("=")?;
        let value = self.expression()?;
        self.defined.push(name.text);
        Ok((item(name.text.to_owned(), value), name.span))
    }

    fn stored_with_format(&mut self, part: Part) -> Result<Item, Fault> {
        let names_format = self.tokens.get(self.position + 1).is_some_and(|next| next.text == "=")
            || self.at("float")
            || self.at("codebook")
            || self.peek().text.parse::<crate::Format>().is_ok();
        let usage =
            format!("name the format that it is stored in, then its value: `{}: f32 = ...`", part.field());
        if !names_format {
            return Err(self.expected("a format").help(usage));
        }
        let format = self.format_ref()?;
        self.expect("=").map_err(|fault| fault.help(usage))?;
        Ok(Item::Stored(part, Some(format), self.expression()?))
    }

    fn tile(&mut self) -> Result<Tile, Fault> {
        let usage = |fault: Fault| fault.help("a tile is `[rows, columns]`, such as `[1, 32]` or `[1, *]`");
        self.expect("[").map_err(usage)?;
        let rows = self.extent()?;
        self.expect(",").map_err(usage)?;
        let columns = self.extent()?;
        self.eat(",");
        self.expect("]").map_err(usage)?;
        Ok(Tile { rows, columns })
    }

    fn extent(&mut self) -> Result<Extent, Fault> {
        if self.eat("*") {
            return Ok(Extent::Whole);
        }
        match self.integer("a whole number or `*`")? {
            (Some(size @ 1..=MAX_EXTENT), _) => Ok(Extent::Fixed(size)),
            (_, span) => Err(Fault::new(&span, format!("a tile's side must be between 1 and {MAX_EXTENT}"))
                .help("`*` stands for the whole extent")),
        }
    }
}

//! Builds recipes from Rust values.
//!
//! The builder writes recipe text and parses it, so it accepts exactly what the language does.

mod blocks;
mod expr;

use std::fmt::{self, Write};

pub use blocks::{FunctionBuilder, LoopBuilder};
pub use expr::Expr;

use super::lexer::is_word;
use super::{MAX_BYTES, Recipe, RecipeError};
use crate::{Format, Overflow, Per, Rounding, Tile};

/// The format that a scale is stored in, or that an expression is rounded to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Storage {
    /// This format.
    Format(Format),
    /// The type of the tensor that is quantized.
    Input,
}

impl From<Format> for Storage {
    fn from(format: Format) -> Self {
        Self::Format(format)
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Format(format) => format.fmt(f),
            Self::Input => f.write_str("input"),
        }
    }
}

/// Collects a recipe's fields; each method is the field of the same name.
///
/// ```
/// use narrowcast_ir::{Expr, Format, Recipe, Tile};
///
/// let scale = (Expr::amax() / Format::E4M3.max()).pow2_ceil();
/// let built = Recipe::builder("mx").tile(Tile::new(1, 32)).format(Format::E4M3).scale(Format::E8M0, scale).build()?;
/// let parsed = "recipe mx { tile: [1, 32], format: e4m3, scale: e8m0 = pow2_ceil(amax / 448) }".parse()?;
/// assert_eq!(built, parsed);
/// # Ok::<(), narrowcast_ir::RecipeError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RecipeBuilder {
    text: String,
    bad_name: Option<String>,
}

fn annotation(storage: Option<Storage>) -> String {
    storage
        .map(|storage| format!(": {storage}"))
        .unwrap_or_default()
}

fn hadamard(signs: &[i8]) -> String {
    // The parser points at a `?`.
    let spelled = signs.iter().map(|sign| match sign {
        1 => '+',
        -1 => '-',
        _ => '?',
    });
    format!("hadamard({})", String::from_iter(spelled))
}

impl RecipeBuilder {
    pub(super) fn new(name: &str) -> Self {
        Self {
            text: format!("recipe {name} {{\n"),
            bad_name: None,
        }
        .checking(name)
    }

    fn checking(self, name: &str) -> Self {
        Self {
            bad_name: self.bad_name.or((!is_word(name)).then(|| name.to_owned())),
            ..self
        }
    }

    pub(super) fn line(mut self, line: fmt::Arguments) -> Self {
        // Past the limit, `build` refuses the text whatever follows.
        if self.text.len() <= MAX_BYTES {
            // Writing to a `String` cannot fail.
            let _ = writeln!(self.text, "    {line},");
        }
        self
    }

    fn expression(mut self, head: fmt::Arguments, value: impl Into<Expr>) -> Self {
        let value = value.into();
        self.bad_name = self.bad_name.or(value.bad_name);
        self.line(format_args!("{head} {}", value.text))
    }

    /// The elements that share a scale.
    pub fn tile(self, tile: Tile) -> Self {
        self.line(format_args!("tile: {tile}"))
    }

    /// As [`tile`](Self::tile). Each side is a number, a parameter's name or `*`.
    pub fn tile_of(self, rows: &str, columns: &str) -> Self {
        let sides = [rows, columns];
        let names = sides
            .into_iter()
            .filter(|side| *side != "*" && side.parse::<usize>().is_err());
        names
            .fold(self, Self::checking)
            .line(format_args!("tile: [{rows}, {columns}]"))
    }

    /// A larger tile around those before it, which reductions and stored fields can name.
    pub fn outer_tile(self, name: &str, tile: Tile) -> Self {
        self.checking(name)
            .line(format_args!("tile {name}: {tile}"))
    }

    /// A stored field. `per` is `element`, `tile`, `tensor` or the name of an outer tile.
    pub fn store(
        self,
        name: &str,
        storage: impl Into<Storage>,
        per: &str,
        value: impl Into<Expr>,
    ) -> Self {
        let head = format_args!("store {name}: {} per {per} =", storage.into());
        self.checking(name).checking(per).expression(head, value)
    }

    /// A `use`.
    pub fn import(self, library: &str, function: &str) -> Self {
        self.checking(library)
            .checking(function)
            .line(format_args!("use {library}::{function}"))
    }

    /// A `fn`, with the values that it gives.
    pub fn function(
        self,
        function: FunctionBuilder,
        results: impl IntoIterator<Item = Expr>,
    ) -> Self {
        self.block(function.ending_with(results))
    }

    /// The elements' format.
    pub fn format(self, format: impl Into<Format>) -> Self {
        self.line(format_args!("format: {}", format.into()))
    }

    /// How elements round.
    pub fn rounding(self, rounding: Rounding) -> Self {
        self.line(format_args!("rounding: {rounding}"))
    }

    /// How elements overflow.
    pub fn overflow(self, overflow: Overflow) -> Self {
        self.line(format_args!("overflow: {overflow}"))
    }

    /// Whether an element may become -0.
    pub fn negative_zero(self, keep: bool) -> Self {
        self.line(format_args!("negative_zero: {keep}"))
    }

    /// A parameter and its default.
    pub fn param(self, name: &str, default: impl Into<Expr>) -> Self {
        self.checking(name)
            .expression(format_args!("param {name} ="), default)
    }

    /// A `let`.
    pub fn define(self, name: &str, value: impl Into<Expr>) -> Self {
        self.checking(name)
            .expression(format_args!("let {name} ="), value)
    }

    /// A `let` with a name for each result of a function.
    pub fn define_all(self, names: &[&str], call: Expr) -> Self {
        let checked = names.iter().copied().fold(self, Self::checking);
        checked.expression(format_args!("let ({}) =", names.join(", ")), call)
    }

    /// A `repeat` or a `sweep`.
    pub fn run(self, a_loop: LoopBuilder) -> Self {
        self.block(a_loop.finished())
    }

    /// Adds a loop or a function, whose text lacks only the closing brace.
    fn block(mut self, block: Self) -> Self {
        self.bad_name = self.bad_name.or(block.bad_name);
        // A block that is too long stands for all around it, so that nesting copies no more.
        if block.text.len() > MAX_BYTES {
            return Self {
                text: block.text,
                ..self
            };
        }
        self.line(format_args!("{}}}", block.text.replace('\n', "\n    ")))
    }

    /// The scale of the whole tensor.
    pub fn global_scale(self, storage: impl Into<Storage>, value: impl Into<Expr>) -> Self {
        self.expression(format_args!("global_scale: {} =", storage.into()), value)
    }

    /// Each tile's scale.
    pub fn scale(self, storage: impl Into<Storage>, value: impl Into<Expr>) -> Self {
        self.expression(format_args!("scale: {} =", storage.into()), value)
    }

    /// Each tile's zero point.
    pub fn zero_point(self, value: impl Into<Expr>) -> Self {
        self.expression(format_args!("zero_point:"), value)
    }

    /// What is rounded to a code.
    pub fn element(self, value: impl Into<Expr>) -> Self {
        self.expression(format_args!("element:"), value)
    }

    /// A second code for each element.
    pub fn residual(self, format: impl Into<Format>, value: impl Into<Expr>) -> Self {
        self.expression(format_args!("residual: {} =", format.into()), value)
    }

    /// The way back.
    pub fn value(self, value: impl Into<Expr>) -> Self {
        self.expression(format_args!("value:"), value)
    }

    /// An array that the kernel also reads. Without a type it has the usual one.
    pub fn input(self, name: &str, storage: Option<Storage>, per: Per) -> Self {
        self.checking(name).line(format_args!(
            "input {name}{} per {per}",
            annotation(storage)
        ))
    }

    /// An array that the kernel also writes.
    pub fn output(
        self,
        name: &str,
        storage: Option<Storage>,
        per: Per,
        value: impl Into<Expr>,
    ) -> Self {
        self.checking(name).expression(
            format_args!("output {name}{} per {per} =", annotation(storage)),
            value,
        )
    }

    /// What is quantized, and the type that it is rounded to first.
    pub fn x(self, storage: impl Into<Storage>, value: impl Into<Expr>) -> Self {
        self.expression(format_args!("x: {} =", storage.into()), value)
    }

    /// A Hadamard rotation of runs that have one element for each sign, which is 1 or -1.
    pub fn rotation(self, signs: &[i8]) -> Self {
        self.line(format_args!("rotation: {}", hadamard(signs)))
    }

    /// The same for the column output alone.
    pub fn column_rotation(self, signs: &[i8]) -> Self {
        self.line(format_args!("column_rotation: {}", hadamard(signs)))
    }

    /// A name for whichever candidate gives a tile the least squared error.
    pub fn search(self, name: &str, candidates: impl IntoIterator<Item = Expr>) -> Self {
        self.checking(name).expression(
            format_args!("search {name} ="),
            Expr::list("", ['[', ']'], candidates),
        )
    }

    /// As [`search`](Self::search), with a weight for each element's squared error.
    pub fn weighted_search(
        self,
        name: &str,
        candidates: impl IntoIterator<Item = Expr>,
        weight: impl Into<Expr>,
    ) -> Self {
        let candidates = Expr::list("", ['[', ']'], candidates);
        let head = format_args!("search {name} = {} weighted by", candidates.text);
        Self {
            bad_name: self.bad_name.or(candidates.bad_name.clone()),
            ..self
        }
        .checking(name)
        .expression(head, weight)
    }

    /// Checks the recipe. An error underlines the text that the calls stand for.
    pub fn build(self) -> Result<Recipe, RecipeError> {
        match self.bad_name {
            Some(name) => Err(RecipeError::InvalidName(name)),
            None => Recipe::parse(&(self.text + "}")),
        }
    }
}

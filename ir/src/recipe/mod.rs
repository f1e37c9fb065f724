//! The recipe language.

mod ast;
mod builder;
mod call_site;
mod check;
mod diagnostic;
pub mod edit;
mod lexer;
mod lint;
mod parser;
mod presets;
mod print;
mod spec;

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use ast::{Ast, ExprKind, Item};
pub use builder::{Expr, FunctionBuilder, LoopBuilder, RecipeBuilder, Storage};
pub use call_site::CallSite;
pub use diagnostic::Diagnostic;
use diagnostic::Source;
pub use parser::MAX_DEPTH;
pub use presets::Preset;

use crate::definition::Definition;
use crate::float_mode::DefaultFloatMode;
use crate::spare_stack::on_spare_stack;
use crate::{Cast, Dtype, Extra, Format, Part, Tile, UnknownName};

/// The most text that a recipe may have, comments included.
const MAX_BYTES: usize = 1 << 20;

fn check_length(bytes: usize) -> Result<(), RecipeError> {
    if bytes > MAX_BYTES {
        Err(RecipeError::TooLong)
    } else {
        Ok(())
    }
}

/// Why there is no recipe.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecipeError {
    /// A mistake in recipe text.
    #[error(transparent)]
    Invalid(#[from] Diagnostic),
    /// No preset or parameter has that name.
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    /// A number was given for a switch, or the other way round.
    #[error("the parameter `{name}` takes {expected}")]
    #[non_exhaustive]
    ParamType {
        /// The parameter.
        name: String,
        /// What it takes.
        expected: &'static str,
    },
    /// A builder was given a name that is no identifier.
    #[error("{0:?} is not a name: use ASCII letters, digits and `_`, and start with no digit")]
    InvalidName(String),
    /// The text is longer than any recipe may be.
    #[error("a recipe has at most {MAX_BYTES} bytes")]
    TooLong,
    /// A recipe file could not be read as UTF-8 text.
    #[error("cannot read the recipe file {}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: std::io::Error,
    },
}

/// A value for a recipe's parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ParamValue {
    /// For a parameter whose default is a number.
    Number(f32),
    /// For a parameter whose default is `true` or `false`.
    Switch(bool),
}

impl ParamValue {
    fn literal(self) -> ast::Expr {
        let kind = match self {
            Self::Number(number) => ExprKind::Number(number),
            Self::Switch(truth) => ExprKind::Bool(truth),
        };
        ast::Expr::new(kind, 0..0)
    }
}

impl From<f32> for ParamValue {
    fn from(number: f32) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for ParamValue {
    fn from(truth: bool) -> Self {
        Self::Switch(truth)
    }
}

/// A checked description of a quantizer. It is cheap to clone.
///
/// It displays as canonical text, which parses to an equal recipe; recipes are equal when that text
/// is.
///
/// ```
/// use narrowcast_ir::{Format, Recipe};
///
/// let recipe = Recipe::parse("recipe fp8 { tile: [1, *], format: e4m3, scale: f32 = amax / format.max }")?;
/// assert_eq!(recipe.format(), &Format::E4M3);
/// assert_eq!(Recipe::parse(&recipe.to_string())?, recipe);
/// # Ok::<(), narrowcast_ir::RecipeError>(())
/// ```
#[derive(Clone)]
pub struct Recipe(Arc<Checked>);

struct Checked {
    source: Source,
    ast: Ast,
    canonical: String,
    hash: u64,
    /// One for each of [`Dtype::ALL`], with the origin of each node.
    definitions: Vec<(Definition, Vec<check::Origin>)>,
}

impl Recipe {
    /// Parses and checks recipe text.
    pub fn parse(text: &str) -> Result<Self, RecipeError> {
        check_length(text.len())?;
        Self::from_source(Source::new(text))
    }

    /// The preset of that name, such as `mxfp8` or `ocp/mxfp4`.
    pub fn preset(name: &str) -> Result<Self, RecipeError> {
        Self::parse(Preset::find(name)?.text())
    }

    /// Starts a recipe that is built from Rust values.
    pub fn builder(name: &str) -> RecipeBuilder {
        RecipeBuilder::new(name)
    }

    fn from_source(source: Source) -> Result<Self, RecipeError> {
        let _mode = DefaultFloatMode::enter();
        on_spare_stack(|| {
            let ast =
                parser::parse_recipe(&source.text).map_err(|fault| fault.error_in(&source))?;
            let definitions = Dtype::ALL
                .iter()
                .map(|&input| check::check(&ast, input))
                .collect::<Result<Vec<_>, _>>();
            let definitions = definitions.map_err(|fault| fault.error_in(&source))?;
            check::check_same_tiles(&definitions, &ast).map_err(|fault| fault.error_in(&source))?;
            let canonical = ast.to_string();
            check_length(canonical.len())?;
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&canonical);
            Ok(Self(Arc::new(Checked {
                source,
                ast,
                canonical,
                hash,
                definitions,
            })))
        })
    }

    /// The same recipe with a new value for one parameter.
    pub fn with_param(
        &self,
        name: &str,
        value: impl Into<ParamValue>,
    ) -> Result<Self, RecipeError> {
        let value = value.into().literal();
        self.check_setting(name, &value)?;
        on_spare_stack(|| self.with_defaults(HashMap::from([(name, value)])))
    }

    fn check_setting(&self, name: &str, value: &ast::Expr) -> Result<(), RecipeError> {
        let is_switch = self.param_is_switch(name)?;
        if is_switch == matches!(value.kind, ExprKind::Bool(_)) {
            return Ok(());
        }
        let expected = if is_switch {
            "`true` or `false`"
        } else {
            "a number"
        };
        Err(RecipeError::ParamType {
            name: name.to_owned(),
            expected,
        })
    }

    /// Goes by way of text, so that warnings show the new values.
    fn with_defaults(&self, mut values: HashMap<&str, ast::Expr>) -> Result<Self, RecipeError> {
        let mut ast = self.0.ast.clone();
        for (item, _) in &mut ast.items {
            if let Item::Param(name, default) = item
                && let Some(value) = values.remove(name.as_str())
            {
                *default = value;
            }
        }
        Self::parse(&ast.to_string())
    }

    /// Whether the parameter takes `true` or `false`, and not a number.
    #[doc(hidden)]
    pub fn param_is_switch(&self, name: &str) -> Result<bool, UnknownName> {
        if !self.params().any(|known| known == name) {
            return Err(UnknownName::new("parameter", name, self.params()));
        }
        let bindings = &self.definition(Dtype::F32).bindings;
        Ok(bindings
            .iter()
            .any(|binding| binding.name == name && binding.is_condition))
    }

    /// The name after `recipe`.
    pub fn name(&self) -> &str {
        &self.0.ast.name
    }

    /// The names of the parameters.
    pub fn params(&self) -> impl Iterator<Item = &str> {
        self.0.ast.items.iter().filter_map(|(item, _)| match item {
            Item::Param(name, _) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The elements that share a scale.
    pub fn tile(&self) -> Tile {
        self.definition(Dtype::F32).tiling.tile
    }

    /// The larger tiles around that, with their names, from the smallest on.
    pub fn outer_tiles(&self) -> impl Iterator<Item = (&str, Tile)> {
        let outer = self.definition(Dtype::F32).tiling.outer.iter();
        outer.map(|(name, tile)| (name.as_str(), *tile))
    }

    /// The last of the [outer tiles](Self::outer_tiles), or without any the [tile](Self::tile).
    /// Nothing but the tensor's reductions reaches across it.
    pub fn outermost_tile(&self) -> Tile {
        self.outer_tiles()
            .last()
            .map_or(self.tile(), |(_, tile)| tile)
    }

    /// The names of the fields with `store`, each with the part that holds it.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Part)> {
        let parts = self.definition(Dtype::F32).parts.iter();
        let fields = parts.filter(|stored| stored.part.field_number().is_some());
        fields.map(|stored| (stored.name.as_str(), stored.part))
    }

    /// The part that has this name in files: `codes`, `scales` and so on, or the name after `store`.
    pub fn part(&self, name: &str) -> Option<Part> {
        let mut parts = self.parts(Dtype::F32).map(|(part, _)| part);
        parts.find(|&part| self.part_name(part) == name)
    }

    /// The name that a part has in files.
    pub fn part_name(&self, part: Part) -> &str {
        self.fields()
            .find(|field| field.1 == part)
            .map_or(part.name(), |field| field.0)
    }

    /// The elements' format.
    pub fn format(&self) -> &Format {
        &self.codes().format
    }

    /// How elements round and overflow.
    pub fn cast(&self) -> Cast {
        self.codes().cast
    }

    fn codes(&self) -> &crate::definition::Stored {
        self.definition(Dtype::F32)
            .part(Part::Codes)
            .expect("the checker gives every recipe codes")
    }

    /// The parts that the recipe stores for a tensor of type `input`, each with its format.
    pub fn parts(&self, input: Dtype) -> impl Iterator<Item = (Part, &Format)> {
        self.definition(input)
            .parts
            .iter()
            .map(|stored| (stored.part, &stored.format))
    }

    /// The recipe's inputs and outputs for a tensor of type `input`, in the order in which they are
    /// written.
    pub fn extras(&self, input: Dtype) -> &[Extra] {
        &self.definition(input).extras
    }

    /// What is legal but probably not meant, such as turning a tile of zeros into NaN, or an input
    /// that nothing uses.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let _mode = DefaultFloatMode::enter();
        let Checked {
            source,
            definitions,
            ..
        } = &*self.0;
        // The evaluator recurses into each reduction and loop.
        let zeros = on_spare_stack(|| {
            definitions.iter().find_map(|(definition, origins)| {
                lint::zero_tile(definition, origins, &source.text)
            })
        });
        let (definition, origins) = &definitions[0];
        let faults = zeros
            .into_iter()
            .chain(lint::unused_inputs(definition, origins));
        faults.map(|fault| fault.warning_in(source)).collect()
    }

    #[doc(hidden)]
    pub fn definition(&self, input: Dtype) -> &Definition {
        &self.0.definitions[input as usize].0
    }
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.canonical == other.0.canonical
    }
}

impl Eq for Recipe {}

impl Hash for Recipe {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.canonical)
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

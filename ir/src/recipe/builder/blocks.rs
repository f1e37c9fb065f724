//! Loops and functions built from Rust values.

use super::{Expr, RecipeBuilder};
use crate::recipe::MAX_BYTES;

/// A `repeat` or a `sweep`, for [`RecipeBuilder::run`].
///
/// ```
/// use narrowcast_ir::{Expr, Format, LoopBuilder, Recipe, Tile};
///
/// let name = Expr::name;
/// let codes = (Expr::x() / name("s")).round_to(Format::INT4);
/// let sum = |term: Expr| Expr::call("tile.sum", [term]);
/// let refine = LoopBuilder::repeat("i", [Expr::range(1, 3)])
///     .with("s", Expr::amax().max(1e-12) / 7.0)
///     .define("l", codes)
///     .assign("s", sum(Expr::x() * name("l")) / sum(name("l") * name("l")).max(1.0));
/// let recipe = Recipe::builder("fitted").tile(Tile::new(1, 32)).format(Format::INT4).run(refine);
/// assert!(recipe.scale(Format::F16, name("s")).build()?.to_string().contains("repeat i in 1.0..=3.0 with"));
/// # Ok::<(), narrowcast_ir::RecipeError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LoopBuilder {
    header: Expr,
    /// The text from `with` on.
    variables: String,
    body: RecipeBuilder,
}

/// A `fn`, for [`RecipeBuilder::function`]. Call it with [`Expr::call`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FunctionBuilder {
    body: RecipeBuilder,
}

fn empty_body() -> RecipeBuilder {
    RecipeBuilder {
        text: String::new(),
        bad_name: None,
    }
}

/// The body with a header before its opening brace.
fn under(header: Expr, body: RecipeBuilder) -> RecipeBuilder {
    let text = if body.text.len() > MAX_BYTES {
        body.text
    } else {
        format!("{} {{\n{}", header.text, body.text)
    };
    RecipeBuilder {
        text,
        bad_name: header.bad_name.or(body.bad_name),
    }
}

impl LoopBuilder {
    /// A round for each value. An [`Expr::range`] stands for several.
    pub fn repeat(counter: &str, values: impl IntoIterator<Item = Expr>) -> Self {
        let header = Expr::list(&format!("repeat {counter} in "), ['[', ']'], values);
        Self::new(header, counter)
    }

    /// A round for each member of a scope: `tile`, or the name of an outer tile.
    pub fn sweep(scope: &str) -> Self {
        Self::new(Expr::name(scope).after("sweep "), scope)
    }

    fn new(header: Expr, name: &str) -> Self {
        Self {
            header,
            variables: String::new(),
            body: empty_body().checking(name),
        }
    }

    /// A variable and its first value.
    pub fn with(mut self, name: &str, start: impl Into<Expr>) -> Self {
        let start = start.into();
        if self.variables.len() <= MAX_BYTES {
            let separator = if self.variables.is_empty() {
                " with "
            } else {
                ", "
            };
            self.variables.extend([separator, name, " = ", &start.text]);
        }
        self.body = self.body.checking(name);
        self.body.bad_name = self.body.bad_name.or(start.bad_name);
        self
    }

    /// Gives a variable of this loop, or of one around it, a new value.
    pub fn assign(self, name: &str, value: impl Into<Expr>) -> Self {
        let body = self
            .body
            .checking(name)
            .expression(format_args!("{name} ="), value);
        Self { body, ..self }
    }

    pub(super) fn finished(self) -> RecipeBuilder {
        let mut header = self.header;
        header.text = format!("{}{}", header.text, self.variables).into();
        under(header, self.body)
    }
}

impl FunctionBuilder {
    /// A function with these parameters.
    pub fn new(name: &str, parameters: &[&str]) -> Self {
        let header = Expr::call(name, parameters.iter().copied().map(Expr::name)).after("fn ");
        Self {
            body: under(header, empty_body()),
        }
    }

    pub(super) fn ending_with(self, results: impl IntoIterator<Item = Expr>) -> RecipeBuilder {
        self.body
            .expression(format_args!(""), Expr::list("", ['(', ')'], results))
    }
}

macro_rules! statements {
    ($($builder:ty),*) => {$(
        impl $builder {
            /// A `let`.
            pub fn define(mut self, name: &str, value: impl Into<Expr>) -> Self {
                self.body = self.body.define(name, value);
                self
            }

            /// A `let` with a name for each result of a function.
            pub fn define_all(mut self, names: &[&str], call: Expr) -> Self {
                self.body = self.body.define_all(names, call);
                self
            }

            /// A loop within this.
            pub fn run(mut self, a_loop: LoopBuilder) -> Self {
                self.body = self.body.run(a_loop);
                self
            }
        }
    )*};
}
statements!(LoopBuilder, FunctionBuilder);

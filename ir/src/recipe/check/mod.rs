//! Checks an [`Ast`] and turns it into a [`Definition`]. This file has a recipe's fields and their
//! defaults.

mod activation;
mod expression;
mod extras;
mod function;
mod graph;
mod scopes;
mod search;
mod statements;
mod tiles;
mod uses;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use graph::Graph;
pub(super) use graph::Origin;
use search::Search;

use super::ast::{Ast, Expr, ExprKind, FormatRef, Item, UserFunction};
use super::diagnostic::{Fault, Span};
use crate::definition::fits::{Fits, MAX_FITS, MAX_HANDED, MAX_HANDED_FOR_TENSOR};
use crate::definition::{Binding, Definition, Formula, Node, NodeId, Stored, Watch};
use crate::loops::Loop;
use crate::math::Binary;
use crate::rotation::Rotation;
use crate::scope::{Scope, Tiling};
use crate::{Cast, Dtype, Extra, Format, Part, Per, Rounding, Tile};

const MAX_ELEMENT_BITS: u32 = 16;

/// The definition, and the origin of each of its nodes.
pub(super) fn check(ast: &Ast, input: Dtype) -> Result<(Definition, Vec<Origin>), Fault> {
    let (format, cast) = element_cast(ast)?;
    let mut checker = Checker::new(input, format);
    checker.cast = cast;
    for (item, span) in &ast.items {
        checker.item(item, span)?;
    }
    checker.graph.span = ast.name_span.clone();
    let value = checker.fill_in_defaults();
    checker.check_presence()?;
    checker.check_nesting()?;
    checker.check_uses(&value)?;
    checker.finish_search(value.result)?;
    let (scopes, rounds) = checker.infer_scopes()?;
    checker.check_scopes()?;
    checker.graph.mark_sizes();

    let mut definition = Definition {
        input,
        scopes: scopes
            .into_iter()
            .map(|scope| checker.tiling.effective(scope))
            .collect(),
        rounds,
        loops: checker.effective_loops(),
        tiling: checker.tiling,
        nodes: checker.graph.nodes,
        bindings: checker.bindings,
        watches: checker.watches,
        extras_of_both: Extra::with_those_of_columns(&checker.extras),
        extras: checker.extras,
        outputs: checker.outputs,
        prepared: checker.prepared,
        x_type: checker.x_type,
        rotations: [
            checker.rotations[0],
            checker.rotations[1].or(checker.rotations[0]),
        ],
        parts: checker.parts,
        value,
        fits: Fits::default(),
    };
    definition.fits = Fits::of(&definition);
    check_fits(&definition.fits, &ast.name_span)?;
    Ok((definition, checker.graph.origins))
}

/// Checks that the definitions for all input types have the same tiles.
pub(super) fn check_same_tiles(
    definitions: &[(Definition, Vec<Origin>)],
    ast: &Ast,
) -> Result<(), Fault> {
    let mut outer_tiles = 0;
    for (item, span) in &ast.items {
        let scope = match item {
            Item::Tile(None, _) => Scope::Tile,
            Item::Tile(Some(_), _) => {
                outer_tiles += 1;
                Scope::Outer(Reverse(outer_tiles - 1))
            }
            _ => continue,
        };
        let first = definitions[0].0.tiling.shape(scope);
        if definitions
            .iter()
            .any(|(own, _)| own.tiling.shape(scope) != first)
        {
            return Err(Fault::new(
                span,
                "a tile's side cannot depend on the input's type",
            ));
        }
    }
    Ok(())
}

fn check_fits(fits: &Fits, span: &Span) -> Result<(), Fault> {
    let of_tensor = fits.handed.iter().filter(|own| own.scope == Scope::Tensor);
    let message = if fits.steps.len() > MAX_FITS {
        format!("this recipe needs more than {MAX_FITS} passes before its cast")
    } else if of_tensor.count() > MAX_HANDED_FOR_TENSOR {
        format!(
            "a recipe has at most {MAX_HANDED_FOR_TENSOR} reductions of the tensor, beside the extremes of `x`"
        )
    } else if fits.handed.len() > MAX_HANDED {
        format!("a recipe's fields read at most {MAX_HANDED} results of reductions and loops")
    } else {
        return Ok(());
    };
    Err(Fault::new(span, message).help("see the limits in docs/language.md"))
}

/// Checks a value that is to replace a parameter's default in a recipe whose elements have
/// `format`.
pub(super) fn check_param(value: &Expr, format: &Format) -> Result<(), Fault> {
    let mut checker = Checker::new(Dtype::F32, format.clone());
    checker.param("", value)?;
    // A switch takes only `true` or `false`, so that no setting changes a parameter's type.
    if matches!(value.kind, ExprKind::Bool(_)) {
        Ok(())
    } else {
        checker.number(value).map(drop)
    }
}

/// The nodes of the default `element` and `value` of a recipe that stores these parts, and the
/// result of each.
pub(super) fn defaults(format: &Format, present: &[Part]) -> (Vec<Node>, [NodeId; 2]) {
    let mut checker = Checker::new(Dtype::F32, format.clone());
    let results = [
        checker.default_element(present),
        checker.default_value(present),
    ];
    (checker.graph.nodes, results)
}

fn element_cast(ast: &Ast) -> Result<(Format, Cast), Fault> {
    let mut format = None;
    let mut cast = Cast::SATURATING;
    let mut rounding_span = &ast.name_span;
    for (item, span) in &ast.items {
        match item {
            Item::Format(given) if given.bits() > MAX_ELEMENT_BITS => {
                return Err(Fault::new(
                    span,
                    format!("elements have at most {MAX_ELEMENT_BITS} bits"),
                ));
            }
            Item::Format(given) => format = Some(given.clone()),
            Item::Rounding(rounding) => (cast.rounding, rounding_span) = (*rounding, span),
            Item::Overflow(overflow) => cast.overflow = *overflow,
            Item::NegativeZero(keep) => cast.negative_zero = *keep,
            _ => {}
        }
    }
    let missing = || {
        Fault::new(&ast.name_span, "this recipe has no `format`")
            .help("add one, such as `format: e4m3`")
    };
    let format = format.ok_or_else(missing)?;
    check_rounding(&format, cast.rounding, rounding_span)?;
    Ok((format, cast))
}

fn check_rounding(format: &Format, rounding: Rounding, span: &Span) -> Result<(), Fault> {
    if matches!(format, Format::Codebook(_))
        && !matches!(rounding, Rounding::NearestEven | Rounding::Stochastic)
    {
        return Err(
            Fault::new(span, format!("a codebook cannot round `{rounding}`")).help(
                "without a rounding mode it takes the nearest value, and the lower code on a tie",
            ),
        );
    }
    Ok(())
}

/// What a name stands for.
#[derive(Clone, Copy)]
enum Meaning {
    Value(NodeId),
    Scope(Scope),
}

struct Checker {
    input: Dtype,
    format: Format,
    cast: Cast,
    tiling: Tiling,
    /// Where each outer tile is named.
    outer_spans: Vec<Span>,
    graph: Graph,
    loops: Vec<Loop<NodeId>>,
    loop_spans: Vec<Span>,
    watches: Vec<Watch>,
    extras: Vec<Extra>,
    outputs: Vec<(usize, Formula)>,
    parts: Vec<Stored>,
    value: Option<NodeId>,
    prepared: Option<Formula>,
    x_type: Dtype,
    rotations: [Option<Rotation>; 2],
    search: Option<Search>,
    bindings: Vec<Binding>,
    defined: HashMap<String, Meaning>,
    functions: HashMap<String, Arc<UserFunction>>,
    nesting: statements::Nesting,
    /// How many names and calls the expanded functions have had.
    expansions: usize,
}

impl Checker {
    fn new(input: Dtype, format: Format) -> Self {
        let mut graph = Graph::default();
        graph.push(Node::X);
        Self {
            input,
            format,
            cast: Cast::SATURATING,
            tiling: Tiling {
                tile: Tile::TENSOR,
                outer: Vec::new(),
            },
            outer_spans: Vec::new(),
            graph,
            loops: Vec::new(),
            loop_spans: Vec::new(),
            watches: Vec::new(),
            extras: Vec::new(),
            outputs: Vec::new(),
            parts: Vec::new(),
            value: None,
            prepared: None,
            x_type: input,
            rotations: [None; 2],
            search: None,
            bindings: Vec::new(),
            defined: HashMap::new(),
            functions: HashMap::new(),
            nesting: statements::Nesting::default(),
            expansions: 0,
        }
    }

    fn item(&mut self, item: &Item, span: &Span) -> Result<(), Fault> {
        match item {
            Item::Input(array) => self.array(array, None, span)?,
            Item::Output(array, expr) => self.array(array, Some(expr), span)?,
            Item::X(format, expr) => {
                self.x_type = self.wide_type(format.as_ref().unwrap_or(&FormatRef::Input), span)?;
                let result = self.number(expr)?;
                self.prepared = Some(self.graph.formula(result));
            }
            Item::Rotation(given) => self.rotations[0] = Some(*given),
            Item::ColumnRotation(given) => self.rotations[1] = Some(*given),
            Item::Search(name, candidates, weight) => {
                self.begin_search(name, candidates, weight.as_ref(), span)?
            }
            Item::Tile(name, sides) => self.tile(name.as_deref(), sides, span)?,
            Item::Param(name, expr) => self.param(name, expr)?,
            Item::Statement(statement) => self.statement(statement)?,
            Item::Function(function) => {
                _ = self
                    .functions
                    .insert(function.name.text.clone(), function.clone())
            }
            Item::Stored(part, format, expr) => {
                let format = format.as_ref().unwrap_or(&FormatRef::Elements);
                self.store((*part, part.variable()), format, part.scope(), expr, span)?;
            }
            Item::Field(name, format, scope, expr) => {
                let Some(&part) = Part::FIELDS.iter().find(|&&part| self.part(part).is_none())
                else {
                    return Err(Fault::new(
                        span,
                        format!(
                            "a recipe has at most {} fields with `store`",
                            Part::FIELDS.len()
                        ),
                    ));
                };
                self.store((part, name), format, self.scope(scope)?, expr, span)?;
                self.graph.span = span.clone();
                let node = self.graph.push(Node::Stored(part));
                self.defined.insert(name.clone(), Meaning::Value(node));
            }
            Item::Value(expr) => self.value = Some(self.number(expr)?),
            Item::Format(_) | Item::Rounding(_) | Item::Overflow(_) | Item::NegativeZero(_) => {}
        }
        Ok(())
    }

    fn store(
        &mut self,
        (part, name): (Part, &str),
        format: &FormatRef,
        scope: Scope,
        expr: &Expr,
        span: &Span,
    ) -> Result<(), Fault> {
        let follows_input = matches!(format, FormatRef::Input);
        let format = self.resolve(format);
        if scope == Scope::Element && (follows_input || format.bits() > MAX_ELEMENT_BITS) {
            let what = if part == Part::Residuals {
                "a residual"
            } else {
                "a field per element"
            };
            return Err(Fault::new(
                span,
                format!("{what} needs a fixed format of at most {MAX_ELEMENT_BITS} bits"),
            ));
        }
        let result = self.number(expr)?;
        self.add_part((part, name), format, scope, result);
        Ok(())
    }

    fn add_part(
        &mut self,
        (part, name): (Part, &str),
        format: Format,
        scope: Scope,
        result: NodeId,
    ) {
        self.parts.push(Stored {
            part,
            name: name.to_owned(),
            scope,
            cast: if part == Part::Codes {
                self.cast
            } else {
                format.storage_cast()
            },
            format,
            formula: self.graph.formula(result),
        });
        self.parts.sort_by_key(|stored| stored.part);
    }

    fn part(&self, part: Part) -> Option<&Stored> {
        self.parts.iter().find(|stored| stored.part == part)
    }

    /// Adds `element` and `x` if they are needed and not given, and returns `value`.
    fn fill_in_defaults(&mut self) -> Formula {
        let present = Vec::from_iter(self.parts.iter().map(|stored| stored.part));
        if !present.contains(&Part::Codes) {
            let result = self.default_element(&present);
            self.add_part(
                (Part::Codes, Part::Codes.variable()),
                self.format.clone(),
                Scope::Element,
                result,
            );
        }
        let writes_elements = self
            .extras
            .iter()
            .any(|extra| extra.is_output && extra.per == Per::Element);
        if writes_elements && self.prepared.is_none() {
            let input = self.graph.push(Node::Input);
            self.prepared = Some(self.graph.formula(input));
        }
        let value = self.value.unwrap_or_else(|| self.default_value(&present));
        self.graph.formula(value)
    }

    fn resolve(&self, format: &FormatRef) -> Format {
        match format {
            FormatRef::Given(format) => format.clone(),
            FormatRef::Input => self.input.into(),
            FormatRef::Elements => self.format.clone(),
        }
    }

    fn param(&mut self, name: &str, expr: &Expr) -> Result<(), Fault> {
        let node = self.expression(expr)?;
        if self.graph.constants[node].is_none() {
            return Err(
                Fault::new(&expr.span, "a parameter's value must be a constant")
                    .help("use `let` for a value that depends on the data"),
            );
        }
        self.define(name, node);
        Ok(())
    }

    /// Gives a name a value. The definition lists those outside all loops and functions.
    fn define(&mut self, name: &str, node: NodeId) {
        self.defined.insert(name.to_owned(), Meaning::Value(node));
        if self.nesting.is_outermost() {
            let is_condition = self.graph.is_condition[node];
            self.bindings.push(Binding {
                name: name.to_owned(),
                node,
                is_condition,
            });
        }
    }

    /// Checks that nothing reads a part that the recipe does not store.
    fn check_presence(&self) -> Result<(), Fault> {
        self.graph
            .nodes
            .iter()
            .zip(&self.graph.origins)
            .try_for_each(|(node, origin)| match *node {
                Node::Stored(part) if self.part(part).is_none() => Err(Fault::new(
                    &origin.span,
                    format!("this recipe has no `{}`", part.field()),
                )
                .help("add that field, or leave it out here")),
                _ => Ok(()),
            })
    }

    /// Applies `op` with the part's stored value, if the recipe has that part.
    fn with_part(&mut self, left: NodeId, op: Binary, part: Part, present: &[Part]) -> NodeId {
        if !present.contains(&part) {
            return left;
        }
        let right = self.graph.push(Node::Stored(part));
        self.graph.binary(op, left, right)
    }

    fn default_element(&mut self, present: &[Part]) -> NodeId {
        let x = self.graph.push(Node::X);
        let quotient = if present.contains(&Part::Scales) {
            let scale = self.graph.push(Node::Stored(Part::Scales));
            let divisor = self.with_part(scale, Binary::Mul, Part::GlobalScale, present);
            self.graph.binary(Binary::Quotient, x, divisor)
        } else {
            self.with_part(x, Binary::Quotient, Part::GlobalScale, present)
        };
        self.with_part(quotient, Binary::Add, Part::ZeroPoints, present)
    }

    fn default_value(&mut self, present: &[Part]) -> NodeId {
        let terms = [
            (Binary::Sub, Part::ZeroPoints),
            (Binary::Mul, Part::Scales),
            (Binary::Mul, Part::GlobalScale),
            (Binary::Add, Part::Residuals),
        ];
        let code = self.graph.push(Node::Stored(Part::Codes));
        terms.into_iter().fold(code, |value, (op, part)| {
            self.with_part(value, op, part, present)
        })
    }
}

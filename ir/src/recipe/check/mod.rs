//! Checks an [`Ast`] and turns it into a [`Definition`]. This file has a recipe's fields and their defaults.

mod expression;
mod function;
mod graph;

use std::collections::HashMap;

pub(super) use graph::Place;
use graph::{Graph, own_level};

use super::ast::{Ast, Expr, ExprKind, FormatRef, Item};
use super::diagnostic::{Fault, Span};
use crate::definition::{Binding, Definition, Formula, Node, NodeId, Stored};
use crate::math::{Binary, Level};
use crate::{Cast, Dtype, Format, Part, Rounding, Tile};

const MAX_ELEMENT_BITS: u32 = 16;

/// The definition, and the place of each of its nodes.
pub(super) fn check(ast: &Ast, input: Dtype) -> Result<(Definition, Vec<Place>), Fault> {
    let (format, cast) = element_cast(ast)?;
    let mut checker = Checker::new(input, format);
    let (mut tile, mut parts, mut value) = (Tile::TENSOR, Vec::new(), None);
    for (item, span) in &ast.items {
        match item {
            Item::Tile(given) => tile = *given,
            Item::Param(name, expr) | Item::Let(name, expr) => {
                checker.bind(name, expr, matches!(item, Item::Param(..)))?
            }
            Item::Stored(part, format, expr) => {
                let follows_input = matches!(format, Some(FormatRef::Input));
                let format = checker.resolve(format.as_ref().unwrap_or(&FormatRef::Elements));
                if *part == Part::Residuals && (follows_input || format.bits() > MAX_ELEMENT_BITS) {
                    let message =
                        format!("a residual needs a fixed format of at most {MAX_ELEMENT_BITS} bits");
                    return Err(Fault::new(span, message));
                }
                let cast = if *part == Part::Codes { cast } else { format.storage_cast() };
                let result = checker.number(expr)?;
                parts.push(Stored { part: *part, format, cast, formula: checker.graph.formula(result) });
            }
            Item::Value(expr) => value = Some(checker.number(expr)?),
            Item::Format(_) | Item::Rounding(_) | Item::Overflow(_) | Item::NegativeZero(_) => {}
        }
    }

    checker.graph.span = ast.name_span.clone();
    let mut present: Vec<Part> = parts.iter().map(|stored| stored.part).collect();
    if !present.contains(&Part::Codes) {
        let result = checker.default_element(&present);
        let formula = checker.graph.formula(result);
        parts.push(Stored { part: Part::Codes, format: checker.format.clone(), cast, formula });
        present.push(Part::Codes);
    }
    parts.sort_by_key(|stored| stored.part);
    let value = value.unwrap_or_else(|| checker.default_value(&present));
    let value = checker.graph.formula(value);
    checker.check_presence(&present)?;
    for stored in &parts {
        checker.check_uses(&stored.formula, Some(stored.part))?;
    }
    checker.check_uses(&value, None)?;

    let Checker { graph: Graph { nodes, places, .. }, bindings, .. } = checker;
    Ok((Definition { input, tile, nodes, bindings, parts, value }, places))
}

/// Checks a value that is to replace a parameter's default in a recipe whose elements have `format`.
pub(super) fn check_param(value: &Expr, format: &Format) -> Result<(), Fault> {
    let mut checker = Checker::new(Dtype::F32, format.clone());
    checker.bind("", value, true)?;
    // A switch takes only `true` or `false`, so that no setting changes a parameter's type.
    if matches!(value.kind, ExprKind::Bool(_)) { Ok(()) } else { checker.number(value).map(drop) }
}

fn element_cast(ast: &Ast) -> Result<(Format, Cast), Fault> {
    let (mut format, mut cast, mut rounding_span) = (None, Cast::SATURATING, &ast.name_span);
    for (item, span) in &ast.items {
        match item {
            Item::Format(given) if given.bits() > MAX_ELEMENT_BITS => {
                return Err(Fault::new(span, format!("elements have at most {MAX_ELEMENT_BITS} bits")));
            }
            Item::Format(given) => format = Some(given.clone()),
            Item::Rounding(rounding) => (cast.rounding, rounding_span) = (*rounding, span),
            Item::Overflow(overflow) => cast.overflow = *overflow,
            Item::NegativeZero(keep) => cast.negative_zero = *keep,
            _ => {}
        }
    }
    let missing =
        || Fault::new(&ast.name_span, "this recipe has no `format`").help("add one, such as `format: e4m3`");
    let format = format.ok_or_else(missing)?;
    check_rounding(&format, cast.rounding, rounding_span)?;
    Ok((format, cast))
}

fn check_rounding(format: &Format, rounding: Rounding, span: &Span) -> Result<(), Fault> {
    if matches!(format, Format::Codebook(_))
        && !matches!(rounding, Rounding::NearestEven | Rounding::Stochastic)
    {
        return Err(Fault::new(span, format!("a codebook cannot round `{rounding}`"))
            .help("without a rounding mode it takes the nearest value, and the lower code on a tie"));
    }
    Ok(())
}

struct Checker {
    input: Dtype,
    format: Format,
    graph: Graph,
    bindings: Vec<Binding>,
    defined: HashMap<String, NodeId>,
}

impl Checker {
    fn new(input: Dtype, format: Format) -> Self {
        Self { input, format, graph: Graph::default(), bindings: Vec::new(), defined: HashMap::new() }
    }

    fn resolve(&self, format: &FormatRef) -> Format {
        match format {
            FormatRef::Given(format) => format.clone(),
            FormatRef::Input => self.input.into(),
            FormatRef::Elements => self.format.clone(),
        }
    }

    fn bind(&mut self, name: &str, expr: &Expr, is_param: bool) -> Result<(), Fault> {
        let node = self.expression(expr)?;
        let (level, is_condition) = (self.graph.levels[node], self.graph.is_condition[node]);
        if is_param && level != Level::Constant {
            return Err(Fault::new(&expr.span, "a parameter's value must be a constant")
                .help("use `let` for a value that depends on the data"));
        }
        self.defined.insert(name.to_owned(), node);
        self.bindings.push(Binding { name: name.to_owned(), node, level, is_condition });
        Ok(())
    }

    /// Checks that nothing reads a part that the recipe does not store.
    fn check_presence(&self, present: &[Part]) -> Result<(), Fault> {
        self.graph.nodes.iter().zip(&self.graph.places).try_for_each(|(node, place)| match node {
            Node::Stored(part) if !present.contains(part) => {
                Err(Fault::new(&place.span, format!("this recipe has no `{}`", part.field()))
                    .help("add that field, or leave it out here"))
            }
            _ => Ok(()),
        })
    }

    /// Checks that the formula of a part, or of `value` for `None`, reads only what exists by then.
    fn check_uses(&self, formula: &Formula, owner: Option<Part>) -> Result<(), Fault> {
        for &id in &formula.steps {
            let fault = |message: String| Fault::new(&self.graph.places[id].span, message);
            let level = own_level(&self.graph.nodes[id]);
            return Err(match (&self.graph.nodes[id], owner) {
                (Node::X | Node::Reduce(..), None) => fault(
                    "`value` cannot read the original tensor".to_owned(),
                )
                .help("it can use `code`, `scale`, `global_scale`, `zero_point`, `residual` and constants"),
                (_, Some(owner)) if level > owner.level() => {
                    let (field, own) = (owner.field(), owner.level());
                    fault(format!(
                        "`{field}` has one value for each {own}, but this changes with each {level}"
                    ))
                    .help(format!("use a reduction, such as `{own}.amax`"))
                }
                (Node::Stored(part), Some(owner)) if *part >= owner => fault(format!(
                    "`{}` is not known yet when `{}` is computed",
                    part.variable(),
                    owner.field()
                ))
                .help("the order is `global_scale`, `scale`, `zero_point`, `element`, `residual`"),
                _ => continue,
            });
        }
        Ok(())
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
        terms.into_iter().fold(code, |value, (op, part)| self.with_part(value, op, part, present))
    }
}

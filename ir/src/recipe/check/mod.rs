//! Checks an [`Ast`] and turns it into a [`Definition`]. This file has a recipe's fields and their
//! defaults.

mod activation;
mod expression;
mod function;
mod fusion;
mod graph;
mod uses;

use std::collections::HashMap;

use fusion::check_searched_tile;
use graph::Graph;
pub(super) use graph::Place;
use uses::Owner;

use super::ast::{Ast, Expr, ExprKind, FormatRef, Item};
use super::diagnostic::{Fault, Span};
use crate::definition::{Binding, Definition, Formula, Node, NodeId, Stored};
use crate::math::{Binary, Level};
use crate::{Cast, Dtype, Extra, Format, Part, Per, Rounding, Tile};

const MAX_ELEMENT_BITS: u32 = 16;

/// The definition, and the place of each of its nodes.
pub(super) fn check(ast: &Ast, input: Dtype) -> Result<(Definition, Vec<Place>), Fault> {
    let (format, cast) = element_cast(ast)?;
    let mut checker = Checker::new(input, format);
    let mut tile = Tile::TENSOR;
    let mut parts = Vec::new();
    let mut value = None;
    let mut prepared = None;
    let mut x_type = input;
    let mut rotation = None;
    let mut column_rotation = None;
    let mut search = None;
    for (item, span) in &ast.items {
        match item {
            Item::Input(array) => checker.array(array, None, span)?,
            Item::Output(array, expr) => checker.array(array, Some(expr), span)?,
            Item::X(format, expr) => {
                x_type = checker.wide_type(format.as_ref().unwrap_or(&FormatRef::Input), span)?;
                prepared = Some(checker.number(expr)?);
            }
            Item::Rotation(given) => rotation = Some(*given),
            Item::ColumnRotation(given) => column_rotation = Some(*given),
            Item::Search(name, candidates) => {
                checker.search(name, candidates, span)?;
                search = Some(span);
            }
            Item::Tile(given) => tile = *given,
            Item::Param(name, expr) | Item::Let(name, expr) => {
                checker.bind(name, expr, matches!(item, Item::Param(..)))?
            }
            Item::Stored(part, format, expr) => {
                let follows_input = matches!(format, Some(FormatRef::Input));
                let format = checker.resolve(format.as_ref().unwrap_or(&FormatRef::Elements));
                if *part == Part::Residuals && (follows_input || format.bits() > MAX_ELEMENT_BITS) {
                    let message = format!(
                        "a residual needs a fixed format of at most {MAX_ELEMENT_BITS} bits"
                    );
                    return Err(Fault::new(span, message));
                }
                let cast = if *part == Part::Codes {
                    cast
                } else {
                    format.storage_cast()
                };
                let result = checker.number(expr)?;
                parts.push(Stored {
                    part: *part,
                    format,
                    cast,
                    formula: checker.graph.formula(result),
                });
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
        parts.push(Stored {
            part: Part::Codes,
            format: checker.format.clone(),
            cast,
            formula,
        });
        present.push(Part::Codes);
    }
    parts.sort_by_key(|stored| stored.part);
    let value = value.unwrap_or_else(|| checker.default_value(&present));
    let value = checker.graph.formula(value);
    checker.check_presence(&present)?;
    let writes_elements = checker
        .extras
        .iter()
        .any(|extra| extra.is_output && extra.per == Per::Element);
    let prepared = prepared.or_else(|| writes_elements.then(|| checker.graph.push(Node::Input)));
    let prepared = prepared.map(|result| checker.graph.formula(result));
    let error = search
        .map(|span| check_searched_tile(tile, span).map(|()| checker.squared_error(value.result)));

    let before_x = checker
        .row_sums
        .iter()
        .chain(&prepared)
        .map(|formula| (formula, Owner::Preparation));
    let outputs = checker
        .outputs
        .iter()
        .map(|(number, formula)| match &checker.extras[*number] {
            Extra {
                per: Per::Element, ..
            } => (formula, Owner::Preparation),
            Extra { name, per, .. } => (formula, Owner::Output(name, per.level())),
        });
    before_x
        .chain(outputs)
        .chain(
            checker
                .candidates
                .iter()
                .map(|formula| (formula, Owner::Candidate)),
        )
        .chain(
            parts
                .iter()
                .map(|stored| (&stored.formula, Owner::Part(stored.part))),
        )
        .chain([(&value, Owner::Value)])
        .try_for_each(|(formula, owner)| checker.check_uses(formula, owner))?;
    search.map_or(Ok(()), |span| checker.check_searched_use(&parts, span))?;

    let Checker {
        graph: Graph { nodes, places, .. },
        bindings,
        extras,
        outputs,
        row_sums,
        candidates,
        ..
    } = checker;
    let definition = Definition {
        input,
        tile,
        nodes,
        bindings,
        extras,
        outputs,
        row_sums,
        prepared,
        x_type,
        rotations: [rotation, column_rotation.or(rotation)],
        candidates,
        error: error.transpose()?,
        parts,
        value,
    };
    Ok((definition, places))
}

/// Checks a value that is to replace a parameter's default in a recipe whose elements have
/// `format`.
pub(super) fn check_param(value: &Expr, format: &Format) -> Result<(), Fault> {
    let mut checker = Checker::new(Dtype::F32, format.clone());
    checker.bind("", value, true)?;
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

struct Checker {
    extras: Vec<Extra>,
    outputs: Vec<(usize, Formula)>,
    row_sums: Vec<Formula>,
    candidates: Vec<Formula>,
    input: Dtype,
    format: Format,
    graph: Graph,
    bindings: Vec<Binding>,
    defined: HashMap<String, NodeId>,
}

impl Checker {
    fn new(input: Dtype, format: Format) -> Self {
        Self {
            extras: Vec::new(),
            outputs: Vec::new(),
            row_sums: Vec::new(),
            candidates: Vec::new(),
            input,
            format,
            graph: Graph::default(),
            bindings: Vec::new(),
            defined: HashMap::new(),
        }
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
        if is_param && self.graph.levels[node] != Level::Constant {
            return Err(
                Fault::new(&expr.span, "a parameter's value must be a constant")
                    .help("use `let` for a value that depends on the data"),
            );
        }
        self.define(name, node);
        Ok(())
    }

    fn define(&mut self, name: &str, node: NodeId) {
        let level = self.graph.levels[node];
        let is_condition = self.graph.is_condition[node];
        self.defined.insert(name.to_owned(), node);
        self.bindings.push(Binding {
            name: name.to_owned(),
            node,
            level,
            is_condition,
        });
    }

    /// Checks that nothing reads a part that the recipe does not store.
    fn check_presence(&self, present: &[Part]) -> Result<(), Fault> {
        self.graph
            .nodes
            .iter()
            .zip(&self.graph.places)
            .try_for_each(|(node, place)| match node {
                Node::Stored(part) if !present.contains(part) => Err(Fault::new(
                    &place.span,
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

//! Checks an [`Ast`] and turns it into a [`Definition`].

use super::ast::{Ast, Call, Expr, ExprKind, FormatRef, Function, Item, Limit, Operator};
use super::diagnostic::{Fault, Span};
use crate::definition::{Binding, Definition, Formula, Node, NodeId, Stored};
use crate::math::{Binary, Comparison, Level, Unary};
use crate::{Cast, Dtype, FloatFormat, Format, Part, Rounding, Tile};

const MAX_OPERATIONS: usize = 2048;
const MAX_ELEMENT_BITS: u32 = 16;

/// The definition, and the span of each of its nodes.
pub(super) fn check(ast: &Ast, input: Dtype) -> Result<(Definition, Vec<Span>), Fault> {
    reject_repeated_fields(ast)?;
    let (format, cast) = element_cast(ast)?;
    let mut checker = Checker {
        input,
        format,
        nodes: Vec::new(),
        spans: Vec::new(),
        is_condition: Vec::new(),
        bindings: Vec::new(),
        span: ast.name_span.clone(),
    };
    let (mut tile, mut parts, mut value) = (Tile::TENSOR, Vec::new(), None);
    for (item, span) in &ast.items {
        match item {
            Item::Tile(given) => tile = *given,
            Item::Param(name, expr) | Item::Let(name, expr) => {
                checker.bind(name, expr, matches!(item, Item::Param(..)))?
            }
            Item::Stored(part, format, expr) => {
                let format = checker.resolve(format.as_ref().unwrap_or(&FormatRef::Elements));
                if *part == Part::Residuals && format.bits() > MAX_ELEMENT_BITS
                    || matches!(item, Item::Stored(Part::Residuals, Some(FormatRef::Input), _))
                {
                    return Err(Fault::new(span, "a residual needs a format of its own, of at most 16 bits"));
                }
                let cast = if *part == Part::Codes { cast } else { format.storage_cast() };
                let result = checker.number(expr)?;
                parts.push(Stored { part: *part, format, cast, formula: checker.formula(result) });
            }
            Item::Value(expr) => value = Some(checker.number(expr)?),
            Item::Format(_) | Item::Rounding(_) | Item::Overflow(_) | Item::NegativeZero(_) => {}
        }
    }

    checker.span = ast.name_span.clone();
    let mut present: Vec<Part> = parts.iter().map(|stored| stored.part).collect();
    if !present.contains(&Part::Codes) {
        let result = checker.default_element(&present);
        let formula = checker.formula(result);
        parts.push(Stored { part: Part::Codes, format: checker.format.clone(), cast, formula });
        present.push(Part::Codes);
    }
    parts.sort_by_key(|stored| stored.part);
    let value = value.unwrap_or_else(|| checker.default_value(&present));
    let value = checker.formula(value);
    for stored in &parts {
        checker.check_uses(&stored.formula, Some(stored.part), &present)?;
    }
    checker.check_uses(&value, None, &present)?;

    let Checker { nodes, spans, bindings, .. } = checker;
    Ok((Definition { input, tile, nodes, bindings, parts, value }, spans))
}

fn reject_repeated_fields(ast: &Ast) -> Result<(), Fault> {
    let mut seen = Vec::new();
    for (item, span) in &ast.items {
        let field = match item {
            Item::Param(..) | Item::Let(..) => continue,
            Item::Stored(part, ..) => (std::mem::discriminant(item), Some(*part)),
            _ => (std::mem::discriminant(item), None),
        };
        if seen.contains(&field) {
            return Err(Fault::new(span, "this field is given twice"));
        }
        seen.push(field);
    }
    Ok(())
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
    nodes: Vec<Node>,
    spans: Vec<Span>,
    is_condition: Vec<bool>,
    bindings: Vec<Binding>,
    /// The span that new nodes get.
    span: Span,
}

impl Checker {
    fn push(&mut self, node: Node) -> NodeId {
        self.is_condition.push(match node {
            Node::Truth(_) | Node::Compare(..) | Node::Not(_) | Node::And(..) | Node::Or(..) => true,
            Node::Select(_, a, _) => self.is_condition[a],
            _ => false,
        });
        self.nodes.push(node);
        self.spans.push(self.span.clone());
        self.nodes.len() - 1
    }

    fn constant(&mut self, number: f32) -> NodeId {
        self.push(Node::Number(number))
    }

    fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> NodeId {
        self.push(Node::Binary(op, a, b))
    }

    fn formula(&self, result: NodeId) -> Formula {
        Formula::new(&self.nodes, result)
    }

    fn resolve(&self, format: &FormatRef) -> Format {
        match format {
            FormatRef::Given(format) => format.clone(),
            FormatRef::Input => self.input.into(),
            FormatRef::Elements => self.format.clone(),
        }
    }

    fn own_level(&self, id: NodeId) -> Level {
        match self.nodes[id] {
            Node::X => Level::Element,
            Node::Reduce(_, level) => level,
            Node::Stored(part) => part.level(),
            _ => Level::Constant,
        }
    }

    fn bind(&mut self, name: &str, expr: &Expr, is_param: bool) -> Result<(), Fault> {
        let node = self.expression(expr)?;
        let levels = self.formula(node).steps.into_iter().map(|id| self.own_level(id));
        let level = levels.max().unwrap_or(Level::Constant);
        if is_param && level != Level::Constant {
            return Err(Fault::new(&expr.span, "a parameter's value must be a constant")
                .help("use `let` for a value that depends on the data"));
        }
        self.bindings.push(Binding {
            name: name.to_owned(),
            node,
            level,
            is_condition: self.is_condition[node],
        });
        Ok(())
    }

    /// Checks that the formula of a part, or of `value` for `None`, reads only what exists by then.
    fn check_uses(&self, formula: &Formula, owner: Option<Part>, present: &[Part]) -> Result<(), Fault> {
        for &id in &formula.steps {
            let fault = |message: String| Fault::new(&self.spans[id], message);
            let level = self.own_level(id);
            return Err(match (&self.nodes[id], owner) {
                (Node::Stored(part), _) if !present.contains(part) => {
                    fault(format!("this recipe has no `{}`", part.field()))
                        .help("add that field, or leave it out here")
                }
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
        let right = self.push(Node::Stored(part));
        self.binary(op, left, right)
    }

    fn default_element(&mut self, present: &[Part]) -> NodeId {
        let x = self.push(Node::X);
        let quotient = if present.contains(&Part::Scales) {
            let scale = self.push(Node::Stored(Part::Scales));
            let divisor = self.with_part(scale, Binary::Mul, Part::GlobalScale, present);
            self.binary(Binary::Quotient, x, divisor)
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
        let code = self.push(Node::Stored(Part::Codes));
        terms.into_iter().fold(code, |value, (op, part)| self.with_part(value, op, part, present))
    }

    fn number(&mut self, expr: &Expr) -> Result<NodeId, Fault> {
        self.typed(expr, false)
    }

    fn condition(&mut self, expr: &Expr) -> Result<NodeId, Fault> {
        self.typed(expr, true)
    }

    fn typed(&mut self, expr: &Expr, wants_condition: bool) -> Result<NodeId, Fault> {
        let id = self.expression(expr)?;
        match (wants_condition, self.is_condition[id]) {
            (true, false) => Err(Fault::new(&expr.span, "expected a condition, found a number")
                .help("compare it, as in `a != 0`")),
            (false, true) => Err(Fault::new(&expr.span, "expected a number, found a condition")
                .help("`select(condition, a, b)` chooses a number")),
            _ => Ok(id),
        }
    }

    fn expression(&mut self, expr: &Expr) -> Result<NodeId, Fault> {
        if self.nodes.len() > MAX_OPERATIONS {
            return Err(Fault::new(&expr.span, format!("a recipe has at most {MAX_OPERATIONS} operations")));
        }
        let outer = std::mem::replace(&mut self.span, expr.span.clone());
        let node = match &expr.kind {
            ExprKind::Defined(name) => {
                self.span = outer;
                let binding = self.bindings.iter().find(|binding| binding.name == *name);
                let undefined = || Fault::new(&expr.span, format!("`{name}` is not defined yet"));
                return binding.map(|binding| binding.node).ok_or_else(undefined);
            }
            ExprKind::Number(number) => Node::Number(*number),
            ExprKind::Bool(truth) => Node::Truth(*truth),
            ExprKind::X => Node::X,
            ExprKind::Stored(part) => Node::Stored(*part),
            ExprKind::Reduce(reduction, level) => Node::Reduce(*reduction, *level),
            ExprKind::Limit(format, limit) => Node::Number(self.limit(format, *limit)?),
            ExprKind::Neg(operand) => Node::Unary(Unary::Neg, self.number(operand)?),
            ExprKind::Not(operand) => Node::Not(self.condition(operand)?),
            ExprKind::Infix(operator, left, right) => self.infix(*operator, left, right)?,
            ExprKind::Call(call) => self.call(call)?,
        };
        let id = self.push(node);
        self.span = outer;
        Ok(id)
    }

    fn float_format(&self, format: &FormatRef, property: &str) -> Result<FloatFormat, Fault> {
        match self.resolve(format) {
            Format::Float(float) => Ok(float),
            _ => Err(Fault::new(&self.span, format!("only float formats have `{property}`"))),
        }
    }

    fn limit(&self, format: &FormatRef, limit: Limit) -> Result<f32, Fault> {
        Ok(match limit {
            Limit::Max => self.resolve(format).max(),
            Limit::Min => self.resolve(format).min(),
            Limit::Emax => Unary::LogB.apply(self.resolve(format).max()),
            Limit::Tiny => self.float_format(format, "tiny")?.min_normal(),
            Limit::Eps => self.float_format(format, "eps")?.epsilon(),
        })
    }

    fn infix(&mut self, operator: Operator, left: &Expr, right: &Expr) -> Result<Node, Fault> {
        let joins_conditions = matches!(operator, Operator::And | Operator::Or);
        let (a, b) = (self.typed(left, joins_conditions)?, self.typed(right, joins_conditions)?);
        Ok(match operator {
            Operator::Or => Node::Or(a, b),
            Operator::And => Node::And(a, b),
            Operator::Eq => Node::Compare(Comparison::Eq, a, b),
            Operator::Ne => Node::Compare(Comparison::Ne, a, b),
            Operator::Lt => Node::Compare(Comparison::Lt, a, b),
            Operator::Le => Node::Compare(Comparison::Le, a, b),
            Operator::Gt => Node::Compare(Comparison::Lt, b, a),
            Operator::Ge => Node::Compare(Comparison::Le, b, a),
            Operator::Add => Node::Binary(Binary::Add, a, b),
            Operator::Sub => Node::Binary(Binary::Sub, a, b),
            Operator::Mul => Node::Binary(Binary::Mul, a, b),
            Operator::Div => Node::Binary(Binary::Div, a, b),
        })
    }

    fn arguments(&mut self, call: &Call) -> Result<Vec<NodeId>, Fault> {
        let mut ids: Vec<NodeId> = Vec::new();
        for (argument, &parameter) in call.arguments.iter().zip(call.function.parameters()) {
            ids.push(match (parameter, &argument.kind) {
                ("exponent", ExprKind::Number(number)) if number.is_finite() && number.fract() != 0.0 => {
                    return Err(Fault::new(&argument.span, "an exponent must be a whole number"));
                }
                ("condition" | "pow2", _) => self.condition(argument)?,
                ("if_true", _) => self.expression(argument)?,
                ("if_false", _) => self.typed(argument, self.is_condition[ids[1]])?,
                _ => self.number(argument)?,
            });
        }
        Ok(ids)
    }

    fn call(&mut self, call: &Call) -> Result<Node, Fault> {
        let ids = self.arguments(call)?;
        let a = ids[0];
        let format = call.format.clone().unwrap_or(FormatRef::Given(Format::F32));
        Ok(match call.function {
            Function::Abs => Node::Unary(Unary::Abs, a),
            Function::Sqrt => Node::Unary(Unary::Sqrt, a),
            Function::Rint => Node::Unary(Unary::Rint, a),
            Function::Trunc => Node::Unary(Unary::Trunc, a),
            Function::Floor => Node::Unary(Unary::Floor, a),
            Function::Ceil => Node::Unary(Unary::Ceil, a),
            Function::Pow2Floor => Node::Unary(Unary::Pow2Floor, a),
            Function::Pow2Ceil => Node::Unary(Unary::Pow2Ceil, a),
            Function::LogB => Node::Unary(Unary::LogB, a),
            Function::Min => Node::Binary(Binary::Min, a, ids[1]),
            Function::Max => Node::Binary(Binary::Max, a, ids[1]),
            Function::CopySign => Node::Binary(Binary::CopySign, a, ids[1]),
            Function::ScaleB => Node::Binary(Binary::ScaleB, a, ids[1]),
            Function::Pow2 => Node::Binary(Binary::ScaleB, self.constant(1.0), a),
            Function::Clamp => Node::Binary(Binary::Min, self.binary(Binary::Max, a, ids[1]), ids[2]),
            Function::Select => Node::Select(a, ids[1], ids[2]),
            Function::IsNan => Node::Compare(Comparison::Ne, a, a),
            Function::IsFinite => self.against_infinity(Comparison::Lt, a),
            Function::IsInfinite => self.against_infinity(Comparison::Eq, a),
            Function::Round => {
                let format = self.resolve(&format);
                let cast = Cast { rounding: call.rounding.unwrap_or_default(), ..format.storage_cast() };
                check_rounding(&format, cast.rounding, &self.span)?;
                Node::Round(format, cast, a)
            }
            Function::Ulp => {
                let float = self.float_format(&format, "ulp")?;
                let magnitude = self.push(Node::Unary(Unary::Abs, a));
                let binade = self.push(Node::Unary(Unary::Pow2Floor, magnitude));
                let (tiny, epsilon) = (self.constant(float.min_normal()), self.constant(float.epsilon()));
                Node::Binary(Binary::Mul, self.binary(Binary::Max, binade, tiny), epsilon)
            }
            Function::ScaleFromAmax => self.scale_from_amax(a, ids[1], ids[2], ids[3], ids[4]),
        })
    }

    fn against_infinity(&mut self, comparison: Comparison, a: NodeId) -> Node {
        Node::Compare(comparison, self.push(Node::Unary(Unary::Abs, a)), self.constant(f32::INFINITY))
    }

    fn select(&mut self, condition: Node, a: NodeId, b: NodeId) -> NodeId {
        let condition = self.push(condition);
        self.push(Node::Select(condition, a, b))
    }

    fn scale_from_amax(
        &mut self,
        amax: NodeId,
        max: NodeId,
        pow2: NodeId,
        epsilon: NodeId,
        for_inf: NodeId,
    ) -> Node {
        let amax = self.select(Node::Compare(Comparison::Lt, amax, epsilon), epsilon, amax);
        let scale = self.binary(Binary::Div, max, amax);
        let overflowed = self.against_infinity(Comparison::Eq, scale);
        let scale = self.select(overflowed, for_inf, scale);
        let floored = self.push(Node::Unary(Unary::Pow2Floor, scale));
        let scale = self.push(Node::Select(pow2, floored, scale));

        let (zero, one) = (self.constant(0.0), self.constant(1.0));
        let scale = self.select(Node::Compare(Comparison::Eq, amax, zero), one, scale);
        let is_finite = self.against_infinity(Comparison::Lt, amax);
        Node::Select(self.push(is_finite), scale, one)
    }
}

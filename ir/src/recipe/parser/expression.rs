//! Parses expressions, and resolves the names in them.

use super::functions::{library_of, wrong_count};
use super::{DEFINERS, Parser};
use crate::recipe::ast::{
    Call, Expr, ExprKind, Function, Limit, Operator, Precedence, Reducer, ScopeRef,
};
use crate::recipe::diagnostic::Fault;
use crate::recipe::lexer::{Kind, Token};
use crate::scope::Scope;
use crate::{Format, Part, Rounding, UnknownName};

/// Bounds the recursion of everything that walks an expression.
pub const MAX_DEPTH: usize = 64;

const QUALIFIERS: [&str; 4] = ["tile", "tensor", "input", "format"];

/// Names from other languages and libraries, and how a recipe says the same.
const HINTS: [(&[&str], &str); 10] = [
    (
        &["if", "where"],
        "a choice is written `select(condition, a, b)`",
    ),
    (
        &["global_amax", "tensor_amax"],
        "did you mean `tensor.amax`?",
    ),
    (
        &["log2", "log"],
        "`logb(a)` is the floor of log2; see also `pow2_floor` and `pow2_ceil`",
    ),
    (
        &["exp2", "ldexp"],
        "a power of two is written `pow2(n)`, and a multiple of one `scaleb(a, n)`",
    ),
    (
        &["amax", "absmax"],
        "the tile's largest magnitude is written `amax`, with no argument",
    ),
    (
        &["tile", "tensor"],
        "a reduction is written as in `tile.min` or `tensor.amax`",
    ),
    (
        &["sum", "mean"],
        "a tile's is written `tile.sum(a)` or `tile.mean(a)`, and before the cast a row's `row_sum(a)`",
    ),
    (&["relu"], "write `max(a, 0)`"),
    (
        &["swish", "swiglu"],
        "write `silu(a)`, or with an input `silu(input) * up`",
    ),
    (&["infinity"], "did you mean `inf`?"),
];

fn unknown_name(name: &Token, unknown: UnknownName) -> Fault {
    let fault = Fault::unknown(&name.span, unknown);
    match HINTS
        .iter()
        .find(|(names, _)| names.contains(&name.text.to_ascii_lowercase().as_str()))
    {
        Some((_, hint)) => fault.help(*hint),
        None => fault,
    }
}

fn built_in_names() -> impl Iterator<Item = (&'static str, ExprKind)> {
    let fixed = [
        ("x", ExprKind::X),
        ("input", ExprKind::Input),
        (
            "amax",
            ExprKind::Reduce(Reducer::Amax, ScopeRef::BuiltIn(Scope::Tile), None),
        ),
        ("inf", ExprKind::Number(f32::INFINITY)),
        ("nan", ExprKind::Number(f32::NAN)),
        ("true", ExprKind::Bool(true)),
        ("false", ExprKind::Bool(false)),
    ];
    fixed.into_iter().chain(
        Part::OF_ROWS
            .iter()
            .map(|&part| (part.variable(), ExprKind::Stored(part))),
    )
}

pub(super) fn is_reserved(name: &str) -> bool {
    QUALIFIERS.contains(&name) || built_in_names().any(|(known, _)| known == name)
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr, Fault> {
        self.infix(None)
    }

    pub(super) fn number(&mut self) -> Result<f32, Fault> {
        let token = self.take(Kind::Number, "a number")?;
        let digits = token
            .text
            .strip_suffix("f32")
            .unwrap_or(token.text)
            .replace('_', "");
        let is_nonzero = digits
            .chars()
            .take_while(|c| !matches!(c, 'e' | 'E'))
            .any(|c| matches!(c, '1'..='9'));
        match digits.parse::<f32>() {
            Ok(number) if number.is_infinite() => {
                Err(Fault::new(&token.span, "this number is too large for f32")
                    .help("infinity is written `inf`"))
            }
            Ok(0.0) if is_nonzero => {
                Err(Fault::new(&token.span, "this number is too small for f32")
                    .help("the least is `pow2(-149)`"))
            }
            Ok(number) => Ok(number),
            Err(_) => Err(
                Fault::new(&token.span, format!("`{}` is not a number", token.text)).help(
                    "numbers are decimal, such as `448` or `1e-8`; a power of two is `pow2(n)`",
                ),
            ),
        }
    }

    fn node(&self, kind: ExprKind, start: usize) -> Result<Expr, Fault> {
        let expr = Expr::new(kind, self.span_from(start));
        if expr.depth > MAX_DEPTH {
            Err(self.too_deep())
        } else {
            Ok(expr)
        }
    }

    fn too_deep(&self) -> Fault {
        Fault::new(
            &self.tokens[self.position - 1].span,
            format!("expressions nest at most {MAX_DEPTH} deep"),
        )
        .help("name a part of it with `let`")
    }

    /// Bounds the parser's own recursion. Canonical text spends at most two `steps` on a level of
    /// depth: an operator and a parenthesis, or a call, which takes as much stack.
    fn nested<T>(
        &mut self,
        steps: usize,
        parse: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.nesting += steps;
        if self.nesting > 2 * MAX_DEPTH {
            return Err(self.too_deep());
        }
        let parsed = parse(self)?;
        self.nesting -= steps;
        Ok(parsed)
    }

    /// An expression whose operators all bind tighter than `outer`.
    fn infix(&mut self, outer: Option<Precedence>) -> Result<Expr, Fault> {
        let start = self.peek().span.start;
        let mut left = self.operand()?;
        let mut compared = false;
        while let Some(&operator) = Operator::ALL
            .iter()
            .find(|operator| self.at(operator.name()))
            && Some(operator.precedence()) > outer
        {
            if compared && operator.precedence() == Precedence::Comparison {
                return Err(
                    Fault::new(&self.peek().span, "comparisons cannot be chained")
                        .help("join them with `&&`, as in `0 < x && x < 1`"),
                );
            }
            compared = operator.precedence() == Precedence::Comparison;
            self.position += 1;
            let right = self.nested(1, |parser| parser.infix(Some(operator.precedence())))?;
            left = self.node(
                ExprKind::Infix(operator, Box::new(left), Box::new(right)),
                start,
            )?;
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expr, Fault> {
        let start = self.peek().span.start;
        let kind = if self.eat("-") {
            match self.nested(1, Self::operand)? {
                Expr {
                    kind: ExprKind::Number(number),
                    ..
                } => ExprKind::Number(-number),
                operand => ExprKind::Neg(Box::new(operand)),
            }
        } else if self.eat("!") {
            ExprKind::Not(Box::new(self.nested(1, Self::operand)?))
        } else if self.eat("(") {
            let inner = self.nested(1, Self::expression)?;
            self.expect(")")?;
            inner.kind
        } else if self.peek().kind == Kind::Number {
            ExprKind::Number(self.number()?)
        } else {
            self.word_operand()?
        };
        self.node(kind, start)
    }

    fn word_operand(&mut self) -> Result<ExprKind, Fault> {
        let follower = self.follower();
        if self.at(".") {
            Err(self
                .expected("an expression")
                .help("a number starts with a digit: `0.5`"))
        } else if self.peek().kind != Kind::Word {
            Err(self.expected("an expression"))
        } else if follower == "." || (follower == "(" && (self.at("float") || self.at("codebook")))
        {
            self.property()
        } else if follower == "(" && self.functions.contains_key(self.peek().text) {
            self.nested(2, Self::apply)
        } else if follower == "(" {
            self.nested(2, Self::call).map(ExprKind::Call)
        } else {
            self.variable()
        }
    }

    fn variable(&mut self) -> Result<ExprKind, Fault> {
        let is_format = self.at_format();
        let name = self.word("an expression")?;
        if self.names.defined.contains(name.text) {
            return Ok(ExprKind::Defined(name.text.to_owned()));
        }
        if let Some((_, kind)) =
            built_in_names().find(|(known, _)| known.eq_ignore_ascii_case(name.text))
        {
            return Ok(kind);
        }
        if let Some(fault) = self.defined_later(&name) {
            return Err(fault);
        }
        if is_format {
            return Err(Fault::new(
                &name.span,
                format!("`{}` is a format, not a number", name.text),
            )
            .help(format!("its largest value is `{}.max`", name.text)));
        }
        if self.at("::") {
            return Err(Fault::new(&self.peek().span, "only `use` names a library")
                .help("write `use ggml::inverse` first, and then call `inverse(d)`"));
        }
        if self.functions.contains_key(name.text) {
            return Err(Fault::new(
                &name.span,
                format!("`{}` is a function, not a number", name.text),
            )
            .help(format!("call it, as in `{}(...)`", name.text)));
        }
        let qualified = [
            "tile.min",
            "tile.max",
            "tile.peak",
            "tensor.amax",
            "format.max",
            "input.max",
        ];
        let built_in = built_in_names()
            .map(|(known, _)| known as &str)
            .chain(qualified);
        let choices = self.names.defined.iter().copied().chain(built_in);
        Err(unknown_name(
            &name,
            UnknownName::new("name", name.text, choices),
        ))
    }

    /// `tile.min`, `tensor.amax`, `format.max` and the like.
    fn property(&mut self) -> Result<ExprKind, Fault> {
        if let Some(scope) = self.eat_scope(&[Scope::Tile, Scope::Tensor]) {
            return self.reduction(scope);
        }
        if !self.at_format() {
            let owner = self.peek();
            if self.names.defined.contains(owner.text) || is_reserved(owner.text) {
                return Err(Fault::new(
                    &owner.span,
                    format!("`{}` has no properties or methods", owner.text),
                )
                .help("functions are written first, as in `max(a, b)`"));
            }
            if let Some(fault) = self.defined_later(owner) {
                return Err(fault);
            }
            let choices = QUALIFIERS
                .into_iter()
                .chain(self.names.scopes.iter().copied())
                .chain(Format::named().map(|(name, _)| name as &str));
            let unknown = UnknownName::new("name", owner.text, choices);
            let property = self
                .tokens
                .get(self.position + 2)
                .map_or("", |token| token.text);
            let is_reduction =
                property.parse::<Reducer>().is_ok() && property.parse::<Limit>().is_err();
            let meant_a_tile = is_reduction && !unknown.is_near_miss();
            let fault = Fault::unknown(&owner.span, unknown);
            return Err(if meant_a_tile {
                fault.help(format!(
                    "reduce `tile` or `tensor`, or name a larger tile first: `tile {}: [1, 256]`",
                    owner.text
                ))
            } else {
                fault
            });
        }
        let format = self.format_ref()?;
        self.expect(".")?;
        Ok(ExprKind::Limit(
            format,
            self.named("a property, such as `max`")?,
        ))
    }

    /// What follows a scope: `.max`, or `.sum(a)`.
    fn reduction(&mut self, scope: ScopeRef) -> Result<ExprKind, Fault> {
        self.expect(".")?;
        let reducer = self.named("a reduction, such as `amax`")?;
        if !self.eat("(") {
            return Ok(ExprKind::Reduce(reducer, scope, None));
        }
        let term = self.nested(2, Self::expression)?;
        self.expect(")")
            .map_err(|fault| fault.help("a reduction takes one expression"))?;
        Ok(ExprKind::Reduce(reducer, scope, Some(term.into())))
    }

    /// The fault of using this name, if the recipe defines it somewhere that is not in sight.
    pub(super) fn defined_later(&self, name: &Token) -> Option<Fault> {
        if name.kind != Kind::Word {
            return None;
        }
        let defines_it = |pair: &[Token]| {
            let mut keywords = DEFINERS.iter().chain(&["with", "repeat"]);
            pair[1].text == name.text
                && keywords.any(|word| word.eq_ignore_ascii_case(pair[0].text))
        };
        let definition = &self.tokens.windows(2).find(|pair| defines_it(pair))?[1];
        let is_below =
            definition.span.start >= name.span.start || self.names.newest == Some(name.text);
        Some(if is_below {
            Fault::new(&name.span, format!("`{}` is not defined yet", name.text))
                .help("a name can be used only below its definition")
        } else {
            Fault::new(&name.span, format!("`{}` is not defined here", name.text)).help(
                "a loop keeps only the names after its `with`, and a function sees only its own",
            )
        })
    }

    fn unknown_function(&self, name: &Token) -> Fault {
        let defines_it =
            |pair: &[Token]| pair[0].text.eq_ignore_ascii_case("fn") && pair[1].text == name.text;
        if self.tokens.windows(2).any(defines_it) {
            return Fault::new(&name.span, format!("`{}` is not defined yet", name.text))
                .help("a function can be called only below its definition, so not by itself");
        }
        let built_in = Function::ALL.iter().map(|function| function.name());
        let choices = built_in.chain(self.functions.keys().map(String::as_str));
        let fault = unknown_name(name, UnknownName::new("function", name.text, choices));
        match library_of(name.text) {
            Some(library) => fault.help(format!("write `use {library}::{}` above this", name.text)),
            None => fault,
        }
    }

    fn call(&mut self) -> Result<Call, Fault> {
        let name = self.word("a function")?;
        let function: Function = name
            .text
            .parse()
            .map_err(|_| self.unknown_function(&name))?;
        let mut call = Call {
            function,
            arguments: Vec::new(),
            format: None,
            rounding: None,
        };
        let takes_format = matches!(function, Function::Round | Function::Ulp);
        self.expect("(")?;
        self.list(")", |parser| {
            if !takes_format || call.arguments.is_empty() {
                call.arguments.push(parser.expression()?);
            } else if call.format.is_none() {
                call.format = Some(parser.format_ref()?);
            } else if function == Function::Round && call.rounding.is_none() {
                let span = parser.peek().span.clone();
                call.rounding = Some(parser.named("a rounding mode")?);
                if call.rounding == Some(Rounding::Stochastic) {
                    return Err(Fault::new(&span, "only elements round stochastically")
                        .help("write `rounding: stochastic` as a field of the recipe"));
                }
            } else {
                return Err(parser.expected("`)`"));
            }
            Ok(())
        })?;

        let span = self.span_from(name.span.start);
        let parameters = function.parameters();
        if function == Function::Round && call.format.is_none() {
            return Err(Fault::new(&span, "`round` needs a format to round to")
                .help("write `round(value, bf16)`, or `rint(value)` for the nearest integer"));
        }
        if call.arguments.len() != parameters.len() {
            return Err(wrong_count(
                function.name(),
                parameters,
                call.arguments.len(),
                &span,
            ));
        }
        Ok(call)
    }
}

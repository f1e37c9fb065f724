//! The statements for pure operations, in any language.

use std::fmt::{Display, Write};

use narrowcast_ir::internal::lane::{self, FloatOp, FloatUnary, Shift};
use rustc_hash::FxHashMap;

use crate::emit::integers;
use crate::loops::{
    Atom, BOOL, Binary, Builder, Comparison, Function, I32, Inst, Op, Operand, Type,
};
use crate::schedule::source::Kind;
use crate::{Error, Result};

/// The type in which source code holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Unsigned,
    Signed,
    Float,
    /// A condition. For a type wider than a bit, it stands for all ones or all zeros.
    Truth,
}

impl Form {
    pub fn of(kind: &Kind) -> Self {
        match kind {
            Kind::Float => Self::Float,
            Kind::Key => Self::Signed,
            Kind::Code(_) | Kind::Unsigned(_) => Self::Unsigned,
        }
    }
}

/// A value in source code.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    Constant(i64),
    /// An expression that needs no parentheses as an operand.
    Named(Form, String),
}

/// What languages spell differently. Operands need no parentheses.
pub(super) trait Syntax {
    const NOT: &str;
    /// What the names of the prelude's functions start with.
    const PREFIX: &str;

    fn definition(&self, form: Form, ty: Type, name: &str, value: &str) -> String;
    /// A constant that takes its type from the other operand.
    fn literal(&self, form: Form, ty: Type, number: i64) -> String;
    /// A constant that has its type by itself.
    fn typed_literal(&self, form: Form, ty: Type, number: i64) -> String;
    /// Converts between integer types, or a value of one to a float.
    fn cast(&self, value: &str, form: Form, ty: Type) -> String;
    /// The result of an integer operator, which must wrap around in this type.
    fn wrapped(&self, expression: String, form: Form, ty: Type) -> String;
    fn choice(&self, condition: &str, if_true: &str, if_false: &str) -> String;
    fn extreme(&self, is_max: bool, args: [&str; 2], form: Form, ty: Type) -> String;
    /// The operator for `And`, `Or` or `Xor` on conditions.
    fn logic(&self, op: Binary) -> &'static str;
    /// A lane operation that is a call in this language alone.
    fn call(&self, op: &lane::Op, args: &[String]) -> Option<String>;
}

pub(super) struct Printer<S> {
    pub syntax: S,
    pub text: String,
    pub indent: usize,
    terms: FxHashMap<usize, Term>,
    /// The next free number for a variable of the loop program.
    variables: usize,
    names: usize,
}

impl<S: Syntax> Printer<S> {
    pub fn new(syntax: S, function: &Function) -> Self {
        Self {
            syntax,
            text: String::new(),
            indent: 1,
            terms: FxHashMap::default(),
            variables: function.variables,
            names: 0,
        }
    }

    pub fn line(&mut self, line: impl Display) {
        _ = writeln!(self.text, "{}{line}", "    ".repeat(self.indent));
    }

    pub fn fresh_name(&mut self, letter: char) -> String {
        self.names += 1;
        format!("{letter}{}", self.names)
    }

    pub fn bind(&mut self, variable: Operand, term: Term) {
        self.terms
            .extend(variable.variable().map(|number| (number, term)));
    }

    pub fn term(&self, operand: Operand) -> Term {
        match operand.atom {
            Atom::Constant(number) => Term::Constant(number),
            Atom::Variable(number) => self.terms[&number].clone(),
        }
    }

    pub fn form(&self, operand: Operand) -> Option<Form> {
        match self.term(operand) {
            Term::Named(form, _) => Some(form),
            Term::Constant(_) => None,
        }
    }

    /// Gives an expression a name.
    pub fn define(&mut self, form: Form, ty: Type, value: &str) -> Term {
        let name = self.fresh_name('v');
        self.line(self.syntax.definition(form, ty, &name, value));
        Term::Named(form, name)
    }

    /// The operand's bits in this form.
    pub fn text(&self, operand: Operand, wanted: Form) -> String {
        let ty = operand.ty;
        let syntax = &self.syntax;
        let (form, text) = match self.term(operand) {
            Term::Constant(number) => return syntax.literal(wanted, ty, number),
            Term::Named(form, text) => (form, text),
        };
        match (form, wanted) {
            _ if form == wanted => text,
            (Form::Truth, _) => {
                let ones = syntax.typed_literal(wanted, ty, -1);
                format!(
                    "({})",
                    syntax.choice(&text, &ones, &syntax.literal(wanted, ty, 0))
                )
            }
            (_, Form::Truth) => format!("({} != 0)", self.text(operand, Form::Unsigned)),
            (Form::Float, Form::Unsigned) => format!("{}bits({text})", S::PREFIX),
            (_, Form::Float) => {
                format!("{}float({})", S::PREFIX, self.text(operand, Form::Unsigned))
            }
            (_, Form::Signed) => syntax.cast(&self.text(operand, Form::Unsigned), wanted, ty),
            _ => syntax.cast(&text, wanted, ty),
        }
    }

    /// As [`text`](Self::text), where nothing else gives a constant its type.
    pub fn typed_text(&self, operand: Operand, form: Form) -> String {
        match self.term(operand) {
            Term::Constant(number) => self.syntax.typed_literal(form, operand.ty, number),
            Term::Named(..) => self.text(operand, form),
        }
    }

    fn pair(&self, [x, y]: [Operand; 2], form: Form) -> [String; 2] {
        let first = if self.form(y).is_none() {
            self.typed_text(x, form)
        } else {
            self.text(x, form)
        };
        [first, self.text(y, form)]
    }

    fn is_truth(&self, operand: Operand) -> bool {
        self.form(operand) == Some(Form::Truth)
    }

    fn is_constant(&self, operand: Operand, number: i64) -> bool {
        self.term(operand) == Term::Constant(number)
    }

    fn negated(&self, condition: Operand) -> Term {
        let text = self.text(condition, Form::Truth);
        let opposite = text
            .strip_prefix(S::NOT)
            .map_or_else(|| format!("{}{text}", S::NOT), str::to_owned);
        Term::Named(Form::Truth, opposite)
    }

    /// Prints an instruction without memory or regions.
    pub fn pure(&mut self, inst: &Inst) -> Result<()> {
        let unknown = || Error::Compile(format!("source code has no form of `{}` here", inst.op));
        let &result = inst.results.first().ok_or_else(unknown)?;
        let ty = result.ty;
        let term = match (&inst.op, &inst.args[..]) {
            (&Op::Binary(op), &[x, y]) => self.binary(op, [x, y], ty),
            (&Op::Compare(comparison), &[x, y]) => self.compare(comparison, [x, y]),
            (Op::Select, &[condition, x, y]) => self.select(condition, [x, y]),
            (&Op::Resize { is_signed }, &[x]) => self.resize(x, is_signed, ty),
            (Op::Bitcast, &[x]) => self.term(x),
            (Op::Lane(op), args) => self.lane(op, args, ty)?.ok_or_else(unknown)?,
            _ => return Err(unknown()),
        };
        self.bind(result, term);
        Ok(())
    }

    fn binary(&mut self, op: Binary, [x, y]: [Operand; 2], ty: Type) -> Term {
        use Binary::*;
        let constant = |number| Operand {
            atom: Atom::Constant(number),
            ty,
        };
        let (condition, other) = if self.is_truth(x) { (x, y) } else { (y, x) };
        if self.is_truth(condition) {
            match op {
                And | Or | Xor if self.is_truth(other) => {
                    let [x, y] = self.pair([x, y], Form::Truth);
                    return self.define(
                        Form::Truth,
                        ty,
                        &format!("{x} {} {y}", self.syntax.logic(op)),
                    );
                }
                Xor if self.is_constant(other, -1) => return self.negated(condition),
                And => return self.select(condition, [other, constant(0)]),
                Or => return self.select(condition, [constant(-1), other]),
                _ => {}
            }
        }
        let is_signed = matches!(op, ShiftRightSigned | MinSigned | MaxSigned);
        let form = if is_signed {
            Form::Signed
        } else {
            Form::Unsigned
        };
        let [x, y] = self.pair([x, y], form);
        let operator = match op {
            Min | Max | MinSigned | MaxSigned => {
                let extreme =
                    self.syntax
                        .extreme(matches!(op, Max | MaxSigned), [&x, &y], form, ty);
                return self.define(form, ty, &extreme);
            }
            Add => "+",
            Sub => "-",
            Mul => "*",
            Div => "/",
            Rem => "%",
            And => "&",
            Or => "|",
            Xor => "^",
            ShiftLeft => "<<",
            ShiftRight | ShiftRightSigned => ">>",
        };
        // C would multiply narrow integers as signed ones, which may overflow.
        let x = if op == Mul && ty.bits() < 32 {
            self.syntax.cast(&x, form, I32)
        } else {
            x
        };
        let expression = format!("{x} {operator} {y}");
        let expression = if op == Mul && ty.bits() < 32 {
            self.syntax.cast(&format!("({expression})"), form, ty)
        } else {
            self.syntax.wrapped(expression, form, ty)
        };
        self.define(form, ty, &expression)
    }

    fn compare(&mut self, comparison: Comparison, [x, y]: [Operand; 2]) -> Term {
        use Comparison::*;
        match comparison {
            Equal if self.is_truth(x) && self.is_constant(y, 0) => return self.negated(x),
            Unequal | LessSigned if self.is_truth(x) && self.is_constant(y, 0) => {
                return self.term(x);
            }
            GreaterSigned if self.is_truth(y) && self.is_constant(x, 0) => return self.term(y),
            _ => {}
        }
        let (operator, form) = match comparison {
            Equal => ("==", Form::Unsigned),
            Unequal => ("!=", Form::Unsigned),
            Below => ("<", Form::Unsigned),
            AtLeast => (">=", Form::Unsigned),
            LessSigned => ("<", Form::Signed),
            GreaterSigned => (">", Form::Signed),
        };
        let [x, y] = self.pair([x, y], form);
        self.define(Form::Truth, BOOL, &format!("{x} {operator} {y}"))
    }

    fn select(&mut self, condition: Operand, sides: [Operand; 2]) -> Term {
        let ty = sides[0].ty;
        let form = match sides.map(|side| self.form(side)) {
            _ if ty == BOOL => Form::Truth,
            [Some(first), Some(second)] if first == second => first,
            [Some(form), None] | [None, Some(form)] if form != Form::Truth => form,
            _ => Form::Unsigned,
        };
        let [x, y] = self.pair(sides, form);
        let choice = self
            .syntax
            .choice(&self.typed_text(condition, Form::Truth), &x, &y);
        self.define(form, ty, &choice)
    }

    fn resize(&mut self, x: Operand, is_signed: bool, ty: Type) -> Term {
        let narrows = ty.bits() < x.ty.bits();
        if self.is_truth(x) && (is_signed || narrows) {
            return self.term(x);
        }
        if x.ty == BOOL {
            let sides = [1, 0].map(|number| Operand {
                atom: Atom::Constant(number),
                ty,
            });
            return self.select(x, sides);
        }
        let form = if is_signed {
            Form::Signed
        } else {
            Form::Unsigned
        };
        let from = if narrows && self.form(x) == Some(Form::Signed) {
            Form::Signed
        } else {
            form
        };
        Term::Named(form, self.syntax.cast(&self.typed_text(x, from), form, ty))
    }

    fn lane(&mut self, op: &lane::Op, args: &[Operand], ty: Type) -> Result<Option<Term>> {
        use lane::Op::*;
        let x = args[0];
        let keeps_masks = matches!(op, NarrowSigned | Shift(self::Shift::RightSigned, _))
            || *op == Join && self.term(x) == self.term(args[1]);
        if keeps_masks && self.is_truth(x) {
            return Ok(Some(self.term(x)));
        }
        let b = Builder::after(self.variables);
        let operands = Vec::from_iter(args.iter().map(|&arg| b.adopt(arg)));
        let region = b.region(&[], |_| {
            Vec::from_iter(integers::expanded(op, &operands, ty))
        });
        self.variables = b.variables();
        if let [result] = region.yields[..] {
            region.insts.iter().try_for_each(|inst| self.pure(inst))?;
            return Ok(Some(self.term(result)));
        }

        let all = |form| Vec::from_iter(args.iter().map(|&arg| self.typed_text(arg, form)));
        let (form, value) = match *op {
            Float(op) => self.float(op, [x, args[1]]),
            FloatUnary(self::FloatUnary::FromInt) => (
                Form::Float,
                self.syntax
                    .cast(&self.typed_text(x, Form::Signed), Form::Float, ty),
            ),
            _ => {
                let (from, to) = match op {
                    ToFormat(_) => (Form::Float, Form::Unsigned),
                    FromFormat(_) => (Form::Unsigned, Form::Float),
                    Lookup(_) => (Form::Unsigned, Form::Unsigned),
                    _ => (Form::Float, Form::Float),
                };
                let Some(call) = self.syntax.call(op, &all(from)) else {
                    return Ok(None);
                };
                (to, call)
            }
        };
        Ok(Some(self.define(form, ty, &value)))
    }

    /// Sums and quotients go through the prelude, which keeps a compiler from fusing or
    /// approximating them.
    fn float(&self, op: FloatOp, args: [Operand; 2]) -> (Form, String) {
        let [x, y] = self.pair(args, Form::Float);
        let call = |name: &str| (Form::Float, format!("{}{name}({x}, {y})", S::PREFIX));
        let compare = |operator: &str| (Form::Truth, format!("{x} {operator} {y}"));
        match op {
            FloatOp::Add => call("add"),
            FloatOp::Sub => call("sub"),
            FloatOp::Div => call("div"),
            FloatOp::Mul => (Form::Float, format!("{x} * {y}")),
            FloatOp::Lesser => (
                Form::Float,
                self.syntax.choice(&format!("{x} < {y}"), &x, &y),
            ),
            FloatOp::Greater => (
                Form::Float,
                self.syntax.choice(&format!("{y} < {x}"), &x, &y),
            ),
            FloatOp::Eq => compare("=="),
            FloatOp::Ne => compare("!="),
            FloatOp::Lt => compare("<"),
            FloatOp::Le => compare("<="),
        }
    }
}

/// An integer constant without a suffix. Large ones are mostly masks and the bits of floats.
pub(super) fn integer_digits(form: Form, ty: Type, number: i64) -> String {
    match (form, ty.unsigned(number)) {
        (Form::Signed, _) if number == i64::from(i32::MIN) => "(-0x7fffffff - 1)".to_owned(),
        (Form::Signed, _) if number < 0 => format!("(-{})", integer_digits(form, ty, -number)),
        (_, small @ ..=256) => small.to_string(),
        (_, large) => format!("{large:#x}"),
    }
}

/// A table's bytes as the two words that the preludes look them up in.
pub(super) fn words_of(table: [u8; 16]) -> [u64; 2] {
    bytemuck::cast::<_, [[u8; 8]; 2]>(table).map(u64::from_le_bytes)
}

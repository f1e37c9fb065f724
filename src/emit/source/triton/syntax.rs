//! How Triton spells types, constants and expressions.

use narrowcast_ir::internal::lane::{FloatUnary, Op};

use crate::emit::source::printer::{Form, Syntax, integer_digits, words_of};
use crate::loops::{Binary, I32, Type};

pub(super) struct Triton;

pub(super) fn type_name(form: Form, ty: Type) -> String {
    match form {
        Form::Unsigned => format!("tl.uint{}", ty.bits()),
        Form::Signed => format!("tl.int{}", ty.bits()),
        Form::Float => "tl.float32".to_owned(),
        Form::Truth => "tl.int1".to_owned(),
    }
}

/// Python reads a number as a double, so only one that it holds exactly is written as such. Triton
/// would also take the largest floats and subnormals for doubles, and -0 for +0.
fn float_digits(bits: i64) -> Option<String> {
    let number = f32::from_bits(bits as u32);
    (bits == 0 || number.is_normal() && number.abs() < f32::MAX)
        .then(|| format!("{:?}", f64::from(number)))
}

impl Syntax for Triton {
    const NOT: &str = "~";
    const PREFIX: &str = "_";

    fn definition(&self, _: Form, _: Type, name: &str, value: &str) -> String {
        format!("{name} = {value}")
    }

    fn literal(&self, form: Form, ty: Type, number: i64) -> String {
        match (form, float_digits(number)) {
            (Form::Float, Some(digits)) => digits,
            (Form::Float | Form::Truth, _) => self.typed_literal(form, ty, number),
            _ => integer_digits(form, ty, number),
        }
    }

    fn typed_literal(&self, form: Form, ty: Type, number: i64) -> String {
        let digits = match (form, float_digits(number)) {
            (Form::Float, Some(digits)) => digits,
            (Form::Float, None) => {
                return format!(
                    "_float({})",
                    self.typed_literal(Form::Unsigned, I32, number)
                );
            }
            (Form::Truth, _) => u8::from(number != 0).to_string(),
            _ => integer_digits(form, ty, number),
        };
        format!("tl.full((), {digits}, {})", type_name(form, ty))
    }

    fn cast(&self, value: &str, form: Form, ty: Type) -> String {
        format!("tl.cast({value}, {})", type_name(form, ty))
    }

    fn wrapped(&self, expression: String, _: Form, _: Type) -> String {
        expression
    }

    fn choice(&self, condition: &str, if_true: &str, if_false: &str) -> String {
        format!("tl.where({condition}, {if_true}, {if_false})")
    }

    fn extreme(&self, is_max: bool, [x, y]: [&str; 2], form: Form, ty: Type) -> String {
        let call = format!(
            "tl.{}({x}, {y})",
            if is_max { "maximum" } else { "minimum" }
        );
        // Here a constant has 32 bits, and widens the result.
        if ty.bits() < 32 {
            self.cast(&call, form, ty)
        } else {
            call
        }
    }

    fn logic(&self, op: Binary) -> &'static str {
        match op {
            Binary::And => "&",
            Binary::Or => "|",
            _ => "^",
        }
    }

    fn call(&self, op: &Op, args: &[String]) -> Option<String> {
        match op {
            Op::FloatUnary(FloatUnary::Sqrt) => Some(format!("tl.sqrt_rn({})", args[0])),
            Op::Lookup(table) => {
                let [low, high] = words_of(*table);
                Some(format!("_look_up({}, {low:#x}, {high:#x})", args[0]))
            }
            Op::Butterfly(distance) => Some(format!("_butterfly({}, {distance})", args[0])),
            _ => None,
        }
    }
}

//! How C spells types, constants and expressions.

use narrowcast_ir::Format;
use narrowcast_ir::internal::lane::{FloatUnary, Op};

use crate::emit::source::printer::{Form, Syntax, integer_digits, words_of};
use crate::loops::{Binary, I32, Type, list};
use crate::name::Name;

#[derive(Default)]
pub(super) struct C {
    /// What the names of the file's own functions and types start with.
    pub prefix: String,
}

impl C {
    pub fn prefixed(name: &Name) -> Self {
        Self {
            prefix: format!("{name}_"),
        }
    }
}

pub(super) fn type_name(form: Form, ty: Type) -> String {
    match form {
        Form::Unsigned => format!("uint{}_t", ty.bits()),
        Form::Signed => format!("int{}_t", ty.bits()),
        Form::Float => "float".to_owned(),
        Form::Truth => "int".to_owned(),
    }
}

impl Syntax for C {
    const NOT: &str = "!";
    const PREFIX: &str = "narrowcast_";

    fn definition(&self, form: Form, ty: Type, name: &str, value: &str) -> String {
        format!("const {} {name} = {value};", type_name(form, ty))
    }

    fn literal(&self, form: Form, ty: Type, number: i64) -> String {
        match (form, float_digits(number)) {
            (Form::Truth, _) => u8::from(number != 0).to_string(),
            (Form::Float, Some(digits)) => digits + "f",
            (Form::Float, None) => format!(
                "narrowcast_float({})",
                self.literal(Form::Unsigned, I32, number)
            ),
            (Form::Unsigned, _) if ty.bits() >= 32 => integer_digits(form, ty, number) + "u",
            _ => integer_digits(form, ty, number),
        }
    }

    fn typed_literal(&self, form: Form, ty: Type, number: i64) -> String {
        let literal = self.literal(form, ty, number);
        if ty.bits() > 32 {
            self.cast(&literal, form, ty)
        } else {
            literal
        }
    }

    fn cast(&self, value: &str, form: Form, ty: Type) -> String {
        format!("({}){value}", type_name(form, ty))
    }

    fn wrapped(&self, expression: String, form: Form, ty: Type) -> String {
        if ty.bits() < 32 {
            self.cast(&format!("({expression})"), form, ty)
        } else {
            expression
        }
    }

    fn choice(&self, condition: &str, if_true: &str, if_false: &str) -> String {
        format!("{condition} ? {if_true} : {if_false}")
    }

    fn extreme(&self, is_max: bool, [x, y]: [&str; 2], _: Form, _: Type) -> String {
        format!("{x} {} {y} ? {x} : {y}", if is_max { ">" } else { "<" })
    }

    fn logic(&self, op: Binary) -> &'static str {
        match op {
            Binary::And => "&&",
            Binary::Or => "||",
            _ => "!=",
        }
    }

    fn call(&self, op: &Op, args: &[String]) -> Option<String> {
        let name = match *op {
            Op::FloatUnary(FloatUnary::Sqrt) => "narrowcast_sqrt".to_owned(),
            Op::MulAdd => "narrowcast_fma".to_owned(),
            Op::Lookup(table) => {
                let [low, high] = words_of(table);
                return Some(format!(
                    "narrowcast_look_up({}, {low:#x}u, {high:#x}u)",
                    args[0]
                ));
            }
            Op::ToFormat(format) => format!("{}to_{}", self.prefix, Format::from(format)),
            Op::FromFormat(format) => format!("{}from_{}", self.prefix, Format::from(format)),
            _ => return None,
        };
        Some(format!("{name}({})", list(args)))
    }
}

/// The shortest decimal text of a float that is normal or +0, which all compilers read alike.
fn float_digits(bits: i64) -> Option<String> {
    let number = f32::from_bits(bits as u32);
    (number.is_normal() || bits == 0).then(|| format!("{number:?}"))
}

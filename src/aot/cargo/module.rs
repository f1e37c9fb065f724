//! The Rust module of safe functions that call a kernel.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value, context};
use narrowcast_ir::internal::Port;

use crate::abi::{self, Buffer, FIELDS, Status};
use crate::aot::header;
use crate::name::Name;
use crate::spec::Spec;
use crate::{Dtype, Error, Result, Rounding};

/// The kernel's code for one instruction set.
pub(super) struct Variant {
    pub instruction_set: &'static str,
    /// The prefix of the variant's function names.
    pub symbol: String,
    /// The most stack that any of the variant's operations uses.
    pub stack_bytes: usize,
}

pub(super) fn text(specs: &[Spec], library: &Name, variants: &[Variant]) -> Result<String> {
    let mut parts = Vec::new();
    let mut extras = Vec::new();
    for (port, spec) in Spec::ports_of(&specs.iter().collect::<Vec<_>>()) {
        let buffer = || context! { content => header::content(spec, port), number => Buffer::of(port) as i32 };
        match port {
            Port::Part(part) => {
                let name = spec.signature.recipe.part_name(part);
                let field = if part.field_number().is_some() {
                    field_name(name)?
                } else {
                    name.to_owned()
                };
                parts.push(context! { name, field, member => abi::member(port), ..buffer() });
            }
            Port::Extra(number) => {
                let extra = &spec.signature.extras()[number];
                extras.push(context! {
                    name => &extra.name,
                    field => field_name(&extra.name)?,
                    is_output => extra.is_output,
                    element => rust_type(extra.dtype),
                    size => extra.dtype.size(),
                    ..buffer()
                });
            }
            _ => {}
        }
    }
    let signature = &specs[0].signature;
    let fields = FIELDS
        .iter()
        .map(|field| context! { name => field.name, rust_type => field.rust_type });
    let stack_bytes = variants.iter().map(|variant| variant.stack_bytes).max();
    let variants = variants
        .iter()
        .map(|own| context! { instruction_set => own.instruction_set, symbol => &own.symbol });
    let values = context! {
        parts,
        extras,
        stack_bytes,
        fields => Value::from_iter(fields),
        variants => Value::from_iter(variants),
        operations => Value::from_iter(specs.iter().map(|spec| spec.signature.operation.name())),
        is_grouped => specs[0].is_grouped,
        is_random => signature.recipe.cast().rounding == Rounding::Stochastic,
        version => env!("CARGO_PKG_VERSION"),
        recipe => format!("{:?}", signature.recipe.to_string()),
        input => rust_type(signature.input),
        output => rust_type(signature.output),
        library => library.to_string(),
        unsupported_cpu => Status::UnsupportedCpu as i32,
        bad_groups => Status::Groups as i32,
    };
    Ok(render(values).expect("the template is valid, and its names have values"))
}

fn render(values: Value) -> Result<String, minijinja::Error> {
    let mut environment = Environment::empty();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_syntax(
        SyntaxConfig::builder()
            .line_statement_prefix("//#")
            .keep_trailing_newline(true)
            .build()?,
    );
    environment.render_str(include_str!("module.rs.jinja"), values)
}

/// A name of the recipe's as a raw identifier, since it may be a keyword in some edition.
fn field_name(name: &str) -> Result<String> {
    if ["_", "crate", "self", "Self", "super"].contains(&name) {
        return Err(Error::Choice(format!(
            "`{name}` cannot name a field in Rust: rename it in the recipe"
        )));
    }
    Ok(format!("r#{name}"))
}

fn rust_type(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::F32 => "f32",
        Dtype::Bf16 => "::half::bf16",
        Dtype::F16 => "::half::f16",
        other => unreachable!("{other} has no Rust type"),
    }
}

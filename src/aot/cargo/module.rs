//! The Rust module of safe functions that call kernels.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value, context};
use narrowcast_ir::internal::Port;

use crate::abi::{self, Buffer, FIELDS, Status};
use crate::aot::header;
use crate::emit::machine::Processor;
use crate::name::Name;
use crate::spec::Spec;
use crate::{Dtype, Error, Result, Rounding};

/// What the template declares beside the kernels' submodules.
const SHARED_NAMES: [&str; 5] = ["Error", "Parts", "Groups", "Random", "generated"];

/// A compiled kernel.
pub(super) struct Linked {
    pub name: Name,
    pub specs: Vec<Spec>,
    /// The name of its library, and the prefix of its C functions.
    pub symbol: Name,
    /// What it has code for, from the lowest level up.
    pub processors: Vec<Processor>,
    /// The most stack that any of its operations uses.
    pub stack_bytes: usize,
}

/// One of a kernel's stored parts.
struct StoredPart {
    name: String,
    /// Its field in `Parts`.
    field: String,
    port: Port,
    content: String,
}

/// Without `has_submodules` there is one kernel, whose items lie beside the shared types.
pub(super) fn text(kernels: &[Linked], has_submodules: bool) -> Result<String> {
    let lowest = kernels.iter().map(|kernel| kernel.processors[0]);
    let Some(required) = lowest.max_by_key(|processor| processor.x86_level()) else {
        return Err(Error::Choice("a module needs at least one kernel".into()));
    };
    let stored: Vec<_> = kernels.iter().map(Linked::parts).collect::<Result<_>>()?;
    let mut parts: Vec<&StoredPart> = Vec::new();
    for part in stored.iter().flatten() {
        if parts.iter().all(|known| known.name != part.name) {
            parts.push(part);
        }
    }
    let mut submodules = Vec::new();
    for (position, (kernel, own)) in kernels.iter().zip(&stored).enumerate() {
        let module = if has_submodules {
            submodule_name(&kernel.name, &kernels[..position])?
        } else {
            "kernel".to_owned()
        };
        let absent = parts
            .iter()
            .filter(|part| own.iter().all(|own| own.name != part.name));
        submodules.push(context! {
            module,
            parts => Value::from_iter(own.iter().map(StoredPart::values)),
            absent_parts => Value::from_iter(absent.map(|part| part.values())),
            ..kernel.values()?
        });
    }
    let fields = FIELDS
        .iter()
        .map(|field| context! { name => field.name, rust_type => field.rust_type });
    let values = context! {
        has_submodules,
        kernels => submodules,
        parts => Value::from_iter(parts.into_iter().map(StoredPart::values)),
        fields => Value::from_iter(fields),
        has_groups => kernels.iter().any(Linked::is_grouped),
        has_random => kernels.iter().any(Linked::is_random),
        required => instruction_set(required),
        version => env!("CARGO_PKG_VERSION"),
        unsupported_cpu => Status::UnsupportedCpu as i32,
        partial_block => Status::PartialBlock as i32,
        bad_groups => Status::Groups as i32,
    };
    Ok(render(values).expect("the template is valid, and its names have values"))
}

impl StoredPart {
    fn values(&self) -> Value {
        context! {
            name => &self.name,
            field => &self.field,
            content => &self.content,
            member => abi::member(self.port),
            number => Buffer::of(self.port) as i32,
        }
    }
}

impl Linked {
    fn is_grouped(&self) -> bool {
        self.specs[0].is_grouped
    }

    fn is_random(&self) -> bool {
        self.specs[0].signature.recipe.cast().rounding == Rounding::Stochastic
    }

    fn ports(&self) -> Vec<(Port, &Spec)> {
        Spec::ports_of(&Vec::from_iter(&self.specs))
    }

    fn parts(&self) -> Result<Vec<StoredPart>> {
        let mut parts = Vec::new();
        for (port, spec) in self.ports() {
            let Port::Part(part) = port else { continue };
            let name = spec.signature.recipe.part_name(part).to_owned();
            let field = if part.field_number().is_some() {
                field_name(&name)?
            } else {
                name.clone()
            };
            let content = header::content(spec, port);
            parts.push(StoredPart {
                name,
                field,
                port,
                content,
            });
        }
        Ok(parts)
    }

    /// What the template needs of the kernel, except for its parts.
    fn values(&self) -> Result<Value> {
        let mut extras = Vec::new();
        for (port, spec) in self.ports() {
            let Port::Extra(number) = port else { continue };
            let extra = &spec.signature.extras()[number];
            extras.push(context! {
                name => &extra.name,
                field => field_name(&extra.name)?,
                is_output => extra.is_output,
                element => rust_type(extra.dtype),
                size => extra.dtype.size(),
                content => header::content(spec, port),
                number => Buffer::of(port) as i32,
            });
        }
        // An x86-64 kernel answers with its level, and any other with its status.
        let is_x86 = self.processors[0].x86_level().is_some();
        let answers = self.processors.iter().map(|&processor| {
            let number = processor
                .x86_level()
                .map_or(Status::Ok as usize, |level| level.number());
            context! { number, instruction_set => instruction_set(processor) }
        });
        let signature = &self.specs[0].signature;
        Ok(context! {
            extras,
            name => self.name.to_string(),
            symbol => self.symbol.to_string(),
            stack_bytes => self.stack_bytes,
            question => if is_x86 { "x86_level" } else { "check_cpu" },
            answers => Value::from_iter(answers),
            operations => Value::from_iter(self.specs.iter().map(|spec| spec.signature.operation.name())),
            is_grouped => self.is_grouped(),
            is_random => self.is_random(),
            recipe => format!("{:?}", signature.recipe.to_string()),
            input => rust_type(signature.input),
            output => rust_type(signature.output),
        })
    }
}

fn instruction_set(processor: Processor) -> &'static str {
    match processor {
        Processor::X86(level) => level.name(),
        Processor::Aarch64 => "aarch64",
        Processor::Riscv64 => "rv64gcv",
        Processor::Wasm32 => "simd128",
    }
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

/// A name as a raw identifier, since it may be a keyword in some edition. A few cannot be one.
fn identifier(name: &str) -> Option<String> {
    (!["_", "crate", "self", "Self", "super"].contains(&name)).then(|| format!("r#{name}"))
}

fn field_name(name: &str) -> Result<String> {
    identifier(name).ok_or_else(|| {
        Error::Choice(format!(
            "`{name}` cannot name a field in Rust: rename it in the recipe"
        ))
    })
}

fn submodule_name(name: &Name, earlier: &[Linked]) -> Result<String> {
    if earlier.iter().any(|kernel| kernel.name == *name) {
        return Err(Error::Choice(format!(
            "two kernels are named `{name}`: give each its own `name`"
        )));
    }
    let name = name.to_string();
    let free = identifier(&name).filter(|_| !SHARED_NAMES.contains(&&name[..]));
    free.ok_or_else(|| {
        Error::Choice(format!(
            "`{name}` cannot name a module here: give the kernel another `name`"
        ))
    })
}

fn rust_type(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::F32 => "f32",
        Dtype::Bf16 => "::half::bf16",
        Dtype::F16 => "::half::f16",
        other => unreachable!("{other} has no Rust type"),
    }
}

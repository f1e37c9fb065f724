//! A kernel for a Rust crate, from its build script: a static library, and a module of safe functions that call it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::{env, fs};

use narrowcast_ir::internal::Port;

use super::target::Place;
use super::{Builder, File, Target, X86Level, generator, header, highest_level, library};
use crate::abi::{Buffer, FIELDS, Status};
use crate::backend::Spec;
use crate::backend::machine::Processor;
use crate::backend::standalone::Generator;
use crate::name::Name;
use crate::{Dtype, Error, Extra, Result, Rounding};

/// See [`fill`] for its syntax.
const TEMPLATE: &str = include_str!("cargo.rs.in");

/// The kernel's code for one instruction set.
struct Variant {
    instruction_set: &'static str,
    /// What its functions' names start with.
    symbol: String,
    object: File,
}

impl Builder {
    /// In a build script, compiles the kernel for Cargo's target and writes `NAME.rs` into `OUT_DIR`: safe functions
    /// that need no narrowcast crate. The crate takes them in with
    /// `mod NAME { include!(concat!(env!("OUT_DIR"), "/NAME.rs")); }`, and depends on `half` if they use its types.
    ///
    /// For x86-64 it compiles every level that the back end can, and the functions take the best that the CPU has.
    /// [`x86_level`](Self::x86_level) makes that one level, and is ignored for other architectures.
    ///
    /// ```no_run
    /// use narrowcast::{Dtype, Recipe, aot};
    ///
    /// aot::Builder::new(&Recipe::preset("mxfp8")?, Dtype::Bf16).name("mxfp8").compile_for_cargo()?;
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    pub fn compile_for_cargo(&self) -> Result<()> {
        let variable = |name| {
            env::var_os(name).ok_or_else(|| {
                Error::Choice(format!("{name} is not set: `compile_for_cargo` is for build scripts"))
            })
        };
        let (folder, target) = (PathBuf::from(variable("OUT_DIR")?), variable("TARGET")?);
        let package = format!("{:?} {:?}", variable("CARGO_PKG_NAME")?, variable("CARGO_PKG_VERSION")?);
        for File { name, bytes } in self.cargo_files(target.to_string_lossy().parse()?, &package)? {
            let path = folder.join(name);
            fs::write(&path, bytes).map_err(|source| Error::Write { path, source })?;
        }
        // The module names the library itself, so that whichever of the package's targets includes it links it.
        println!("cargo::rustc-link-search=native={}", folder.display());
        Ok(())
    }

    fn cargo_files(&self, target: Target, package: &str) -> Result<[File; 2]> {
        if !matches!(self.target.0, Place::Host) || !self.libraries.is_empty() {
            return Err(Error::Choice(
                "in a build script, Cargo chooses the target and links the library".into(),
            ));
        }
        let (name, machine, generator) =
            (Name::new(&self.name)?, target.machine()?, generator(self.backend)?);
        let specs = self.cpu_specs()?;

        // A program has one namespace for all its crates' symbols, and one search path for their libraries.
        let identity = (env!("CARGO_PKG_VERSION"), package, &specs, generator.backend());
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&self.name, identity));
        let library = Name::new(&format!("{:.64}_{hash:016x}", self.name))?;

        let variant = |(instruction_set, level): (&'static str, Option<X86Level>)| {
            let symbol = Name::new(&format!("{library}_{}", instruction_set.replace('-', "_")))?;
            let builder = Self { target: target.clone(), level, ..self.clone() };
            let object = builder.with_standalone(&symbol, self.backend, |kernel| kernel.object())?;
            Ok(Variant {
                instruction_set,
                symbol: symbol.to_string(),
                object: File::new(&symbol, "o", object),
            })
        };
        let variants = self.instruction_sets(machine.processor, generator).into_iter().map(variant);
        let variants = variants.collect::<Result<Vec<_>>>()?;
        let module = File::new(&name, "rs", module(&specs, &library, &variants)?);
        let objects: Vec<File> = variants.into_iter().map(|variant| variant.object).collect();
        Ok([library::archive(&library, &machine, &objects)?, module])
    }

    /// The best comes first.
    fn instruction_sets(
        &self,
        processor: Processor,
        generator: Generator,
    ) -> Vec<(&'static str, Option<X86Level>)> {
        match processor {
            Processor::X86(lowest) => {
                let range = self.level.map_or(lowest..=highest_level(generator), |level| level..=level);
                let levels = X86Level::ALL.iter().rev().filter(|level| range.contains(level));
                levels.map(|&level| (level.name(), Some(level))).collect()
            }
            Processor::Aarch64 => vec![("aarch64", None)],
            Processor::Riscv64 => vec![("rv64gcv", None)],
        }
    }
}

fn module(specs: &[Spec], library: &Name, variants: &[Variant]) -> Result<String> {
    let (signature, is_grouped) = (&specs[0].signature, specs[0].is_grouped);
    let (mut parts, mut extras) = (Vec::new(), Vec::new());
    for (port, spec) in Spec::ports_of(&specs.iter().collect::<Vec<_>>()) {
        match port {
            Port::Part(_) => parts.push((port, header::content(spec, port))),
            Port::Extra(number) => {
                extras.push((&spec.signature.extras()[number], header::content(spec, port)))
            }
            _ => {}
        }
    }
    let (is_random, has_extras) =
        (signature.recipe.cast().rounding == Rounding::Stochastic, !extras.is_empty());

    let mut sections: Vec<&str> = specs.iter().map(|spec| spec.signature.operation.name()).collect();
    sections.push("always");
    sections.extend((!parts.is_empty()).then_some("parts"));
    sections.extend(has_extras.then_some("extras"));
    sections.extend(is_grouped.then_some("groups"));
    sections.extend(is_random.then_some("random"));

    let one = |text: &str| vec![text.to_owned()];
    let kept = |texts: &[(bool, &str)]| -> Vec<String> {
        texts.iter().filter(|(is_kept, _)| *is_kept).map(|(_, text)| (*text).to_owned()).collect()
    };
    let joined = |texts: &[(bool, &str)]| vec![kept(texts).concat()];
    let part_field =
        |(port, content): &(Port, String)| format!("/// Holds {content}.\n        pub {port}: B,");
    let extra_field = |(extra, content): &(&Extra, String)| {
        let (borrow, element) = (if extra.is_output { "mut " } else { "" }, rust_type(extra.dtype));
        Ok(format!("/// Holds {content}.\n        pub {}: &'a {borrow}[{element}],", field_name(extra)?))
    };
    let each_extra = |value: &dyn Fn(usize, &Extra) -> String| -> Vec<String> {
        extras.iter().enumerate().map(|(number, (extra, _))| value(number, extra)).collect()
    };
    let pointer = |extra: &Extra| if extra.is_output { "as_mut_ptr()" } else { "as_ptr().cast_mut()" };
    let values = [
        ("version", one(env!("CARGO_PKG_VERSION"))),
        ("recipe", one(&format!("{:?}", signature.recipe.to_string()))),
        ("input", one(rust_type(signature.input))),
        ("output", one(rust_type(signature.output))),
        ("library", one(&library.to_string())),
        ("unsupported_cpu", one(&(Status::UnsupportedCpu as i32).to_string())),
        ("bad_groups", one(&(Status::Groups as i32).to_string())),
        ("float_mode", one(&(Status::FloatMode as i32).to_string())),
        ("groups_param", joined(&[(is_grouped, ", groups: Groups<'_>")])),
        ("groups_arg", joined(&[(is_grouped, ", groups")])),
        ("cut", kept(&[(is_grouped, "cut(&mut args, groups)?;")])),
        ("more_params", joined(&[(has_extras, ", extras: Extras<'_>"), (is_random, ", random: Random")])),
        ("more_args", joined(&[(has_extras, ", extras"), (is_random, ", random")])),
        ("take_more", kept(&[(has_extras, "call.take(extras)?;"), (is_random, "call.draw(random);")])),
        ("part", parts.iter().map(|(port, _)| port.to_string()).collect()),
        ("part_field", parts.iter().map(part_field).collect()),
        ("part_number", parts.iter().map(|&(port, _)| (Buffer::of(port) as i32).to_string()).collect()),
        ("extra", extras.iter().map(|(extra, _)| field_name(extra)).collect::<Result<_>>()?),
        ("extra_field", extras.iter().map(extra_field).collect::<Result<_>>()?),
        ("extra_name", each_extra(&|_, extra| extra.name.clone())),
        ("extra_place", each_extra(&|number, _| number.to_string())),
        ("extra_number", each_extra(&|number, _| (Buffer::of(Port::Extra(number)) as i32).to_string())),
        ("extra_size", each_extra(&|_, extra| extra.dtype.size().to_string())),
        ("extra_pointer", each_extra(&|_, extra| pointer(extra).to_owned())),
        ("field", FIELDS.iter().map(|field| field.name.to_owned()).collect()),
        ("field_type", FIELDS.iter().map(|field| field.rust_type.to_owned()).collect()),
        ("symbol", variants.iter().map(|variant| variant.symbol.clone()).collect()),
        ("instruction_set", variants.iter().map(|variant| variant.instruction_set.to_owned()).collect()),
    ];
    Ok(fill(TEMPLATE, &sections, &values))
}

/// Raw, since it may be a keyword of some edition.
fn field_name(Extra { name, .. }: &Extra) -> Result<String> {
    if ["_", "crate", "self", "Self", "super"].contains(&name.as_str()) {
        return Err(Error::Choice(format!("`{name}` cannot name a field in Rust: rename it in the recipe")));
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

/// A line `//# NAME` starts a section, which is left out unless it is among `sections`. A line with `$NAME$` in it
/// is written once for each of that name's values; the names in one line have equally many.
fn fill(template: &str, sections: &[&str], values: &[(&str, Vec<String>)]) -> String {
    let values_of =
        |name| &values.iter().find(|row| row.0 == name).expect("the template's names have values").1;
    let (mut text, mut is_kept) = (String::new(), true);
    for line in template.split_inclusive('\n') {
        if let Some(section) = line.strip_prefix("//# ") {
            is_kept = sections.contains(&section.trim_end());
        } else if is_kept {
            let copies = line.split('$').nth(1).map_or(1, |name| values_of(name).len());
            for copy in 0..copies {
                let piece =
                    |(position, piece)| if position % 2 == 0 { piece } else { &values_of(piece)[copy][..] };
                text.extend(line.split('$').enumerate().map(piece));
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aot::Library;
    use crate::{Backend, Recipe};

    fn builder(preset: &str) -> Builder {
        Builder::new(&Recipe::preset(preset).unwrap(), Dtype::F32).name("kernel").backend(Backend::Cranelift)
    }

    fn files(builder: &Builder, target: &str, package: &str) -> Result<[File; 2]> {
        builder.cargo_files(target.parse()?, package)
    }

    #[test]
    fn the_target_decides_the_variants_and_the_librarys_name() {
        let level = builder("mxfp8").x86_level(X86Level::V3);
        for (builder, target, extension, expected) in [
            (&builder("mxfp8"), "x86_64-pc-windows-msvc", ".lib", &["x86-64-v3", "x86-64-v2"][..]),
            #[cfg(feature = "mlir")]
            (
                &builder("mxfp8").backend(Backend::Auto),
                "x86_64-apple-darwin",
                ".a",
                &["x86-64-v4", "x86-64-v3", "x86-64-v2"],
            ),
            (&builder("mxfp8"), "x86_64h-apple-darwin", ".a", &["x86-64-v3"]),
            (&level, "x86_64-unknown-linux-musl", ".a", &["x86-64-v3"]),
            (&level, "aarch64-apple-darwin", ".a", &["aarch64"]),
            (&level, "riscv64gc-unknown-linux-gnu", ".a", &["rv64gcv"]),
        ] {
            let [library, module] = files(builder, target, "a").unwrap();
            let text = String::from_utf8(module.bytes).unwrap();
            let rows = text.lines().filter(|line| line.contains("_check_cpu, "));
            assert_eq!(
                rows.map(|row| row.split('"').nth(1).unwrap()).collect::<Vec<_>>(),
                expected,
                "{target}"
            );
            assert!(library.name.ends_with(extension), "{library:?}");
        }
    }

    #[test]
    fn only_the_same_kernel_of_the_same_package_has_the_same_library() {
        let library =
            |builder: Builder, package| files(&builder, "aarch64-apple-darwin", package).unwrap()[0].clone();
        let first = library(builder("mxfp8"), "a");
        assert_eq!(first, library(builder("mxfp8"), "a"));
        assert_ne!(first.name, library(builder("mxfp8"), "b").name);
        assert_ne!(first.name, library(builder("mxfp4"), "a").name);
        assert_ne!(first.name, library(builder("mxfp8").output(Dtype::F16), "a").name);
    }

    #[test]
    fn choices_that_do_not_suit_cargo_are_refused() {
        let linux = "x86_64-unknown-linux-gnu";
        let keyword = "recipe r { input super per tensor, format: int8, scale: f32 = super }";
        for (builder, target, words) in [
            (builder("mxfp8").target("sm_90".parse().unwrap()), linux, "Cargo chooses"),
            (builder("mxfp8").library(Library::Shared), linux, "Cargo chooses"),
            (builder("mxfp8").name("../kernel"), linux, "cannot name a kernel"),
            (builder("mxfp8").x86_level(X86Level::V4), linux, "x86-64-v4"),
            (Builder::new(&keyword.parse().unwrap(), Dtype::F32), linux, "cannot name a field"),
            (builder("mxfp8"), "wasm32-unknown-unknown", "the architectures are"),
        ] {
            let error = files(&builder, target, "a").unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}

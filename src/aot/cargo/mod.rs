//! A kernel for a Rust crate, from its build script: a static library, and a module of safe
//! functions that call it.

mod module;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use self::module::Variant;
use super::target::TargetKind;
use super::{Builder, File, Target, X86Level, generator, highest_level, is_generated, library};
use crate::emit::machine::Processor;
use crate::emit::standalone::Generator;
use crate::name::Name;
use crate::{Error, Result};

impl Builder {
    /// In a build script, compiles the kernel for Cargo's target and writes `NAME.rs` into
    /// `OUT_DIR`: safe functions that need no narrowcast crate. The crate takes them in with
    /// `mod NAME { include!(concat!(env!("OUT_DIR"), "/NAME.rs")); }`, and depends on `half` if
    /// they use its types.
    ///
    /// For x86-64 it compiles every level that the back end can, and the functions take the best
    /// that the CPU has. [`x86_level`](Self::x86_level) makes that one level, and is ignored for
    /// other architectures.
    ///
    /// Each kernel of a build script needs a [name](Self::name) of its own. A second one of the
    /// same name is an error, and so is a `NAME.rs` that something else wrote.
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
                Error::Choice(format!(
                    "{name} is not set: `compile_for_cargo` is for build scripts"
                ))
            })
        };
        let folder = PathBuf::from(variable("OUT_DIR")?);
        let target = variable("TARGET")?;
        let package = format!(
            "{:?} {:?}",
            variable("CARGO_PKG_NAME")?,
            variable("CARGO_PKG_VERSION")?
        );
        let files = self.cargo_files(target.to_string_lossy().parse()?, &package)?;
        write(&folder, &files)?;
        // The module names the library itself, so that whichever of the package's targets includes
        // it links it.
        println!("cargo::rustc-link-search=native={}", folder.display());
        Ok(())
    }

    fn cargo_files(&self, target: Target, package: &str) -> Result<[File; 2]> {
        if !matches!(self.target.0, TargetKind::Host) || !self.libraries.is_empty() {
            return Err(Error::Choice(
                "in a build script, Cargo chooses the target and links the library".into(),
            ));
        }
        let name = Name::new(&self.name)?;
        let machine = target.machine()?;
        let generator = generator(self.backend)?;
        let specs = self.cpu_specs()?;

        // A program has one namespace for all its crates' symbols, and one search path for their
        // libraries.
        let identity = (
            env!("CARGO_PKG_VERSION"),
            package,
            &specs,
            generator.backend(),
        );
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&self.name, identity));
        let library = Name::new(&format!("{:.64}_{hash:016x}", self.name))?;

        let variant = |(instruction_set, level): (&'static str, Option<X86Level>)| {
            let symbol = Name::new(&format!("{library}_{}", instruction_set.replace('-', "_")))?;
            let builder = Self {
                target: target.clone(),
                level,
                ..self.clone()
            };
            let object =
                builder.with_standalone(&symbol, self.backend, |kernel| kernel.object())?;
            let stack_bytes = object
                .stacks
                .iter()
                .map(|stack| stack.without_workspace)
                .max()
                .unwrap_or(0);
            let variant = Variant {
                instruction_set,
                symbol: symbol.to_string(),
                stack_bytes,
            };
            Ok((variant, File::new(&symbol, "o", object.bytes)))
        };
        let variants = self
            .instruction_sets(machine.processor, generator)
            .into_iter()
            .map(variant);
        let (variants, objects): (Vec<_>, Vec<_>) = variants.collect::<Result<_>>()?;
        let module = File::new(&name, "rs", module::text(&specs, &library, &variants)?);
        Ok([library::archive(&library, &machine, &objects)?, module])
    }

    /// The instruction sets to compile for, best first.
    fn instruction_sets(
        &self,
        processor: Processor,
        generator: Generator,
    ) -> Vec<(&'static str, Option<X86Level>)> {
        match processor {
            Processor::X86(lowest) => {
                let range = self
                    .level
                    .map_or(lowest..=highest_level(generator), |level| level..=level);
                let levels = X86Level::ALL
                    .iter()
                    .rev()
                    .filter(|level| range.contains(level));
                levels.map(|&level| (level.name(), Some(level))).collect()
            }
            Processor::Aarch64 => vec![("aarch64", None)],
            Processor::Riscv64 => vec![("rv64gcv", None)],
        }
    }
}

fn write(folder: &Path, [library, module]: &[File; 2]) -> Result<()> {
    // Cargo keeps `OUT_DIR` between builds, so only this process knows which of its files are of
    // this build.
    static MODULES: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());
    let mut modules = MODULES.lock().unwrap_or_else(PoisonError::into_inner);
    // Some file systems ignore case.
    let key = folder.join(module.name.to_ascii_lowercase());
    if modules.get(&key).is_some_and(|earlier| earlier != module) {
        return Err(Error::Choice(format!(
            "this build script has already written another kernel to {}: give each its own `name`",
            module.name
        )));
    }
    let path = folder.join(&module.name);
    let unwritable = |source| Error::Write {
        path: path.clone(),
        source,
    };
    if path.exists() && !is_generated(&path).map_err(unwritable)? {
        return Err(Error::Choice(format!(
            "narrowcast did not write {}, which would be lost: give the kernel another `name`, or remove the file",
            path.display()
        )));
    }
    for File { name, bytes } in [library, module] {
        let path = folder.join(name);
        fs::write(&path, bytes).map_err(|source| Error::Write { path, source })?;
    }
    modules.insert(key, module.clone());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aot::Library;
    use crate::{Backend, Dtype, Recipe};

    fn builder(preset: &str) -> Builder {
        Builder::new(&Recipe::preset(preset).unwrap(), Dtype::F32)
            .name("kernel")
            .backend(Backend::Cranelift)
    }

    fn files(builder: &Builder, target: &str, package: &str) -> Result<[File; 2]> {
        builder.cargo_files(target.parse()?, package)
    }

    #[test]
    fn the_target_decides_the_variants_and_the_librarys_name() {
        let level = builder("mxfp8").x86_level(X86Level::V3);
        for (builder, target, extension, expected) in [
            (
                &builder("mxfp8"),
                "x86_64-pc-windows-msvc",
                ".lib",
                &["x86-64-v3", "x86-64-v2"][..],
            ),
            #[cfg(feature = "mlir")]
            (
                &builder("mxfp8").backend(Backend::Auto),
                "x86_64-apple-darwin",
                ".a",
                &["x86-64-v4", "x86-64-v3", "x86-64-v2"],
            ),
            (
                &builder("mxfp8"),
                "x86_64h-apple-darwin",
                ".a",
                &["x86-64-v3"],
            ),
            (&level, "x86_64-unknown-linux-musl", ".a", &["x86-64-v3"]),
            (&level, "aarch64-apple-darwin", ".a", &["aarch64"]),
            (&level, "riscv64gc-unknown-linux-gnu", ".a", &["rv64gcv"]),
        ] {
            let [library, module] = files(builder, target, "a").unwrap();
            let text = String::from_utf8(module.bytes).unwrap();
            let rows = text.lines().filter(|line| line.contains("_check_cpu, "));
            assert_eq!(
                rows.map(|row| row.split('"').nth(1).unwrap())
                    .collect::<Vec<_>>(),
                expected,
                "{target}"
            );
            assert!(library.name.ends_with(extension), "{library:?}");
        }
    }

    #[test]
    fn only_the_same_kernel_of_the_same_package_has_the_same_library() {
        let library = |builder: Builder, package| {
            files(&builder, "aarch64-apple-darwin", package).unwrap()[0].clone()
        };
        let first = library(builder("mxfp8"), "a");
        assert_eq!(first, library(builder("mxfp8"), "a"));
        assert_ne!(first.name, library(builder("mxfp8"), "b").name);
        assert_ne!(first.name, library(builder("mxfp4"), "a").name);
        assert_ne!(
            first.name,
            library(builder("mxfp8").output(Dtype::F16), "a").name
        );
    }

    #[test]
    fn a_module_replaces_only_that_of_an_earlier_build() {
        let folder = tempfile::tempdir().unwrap();
        let module = folder.path().join("kernel.rs");
        let [first, second] = ["mxfp8", "mxfp4"]
            .map(|preset| files(&builder(preset), "aarch64-apple-darwin", "a").unwrap());
        let refusal = |files| write(folder.path(), files).unwrap_err().to_string();

        fs::write(&module, "// From bindgen.").unwrap();
        assert!(refusal(&first).contains("narrowcast did not write"));
        fs::write(&module, &second[1].bytes).unwrap();
        write(folder.path(), &first).unwrap();
        write(folder.path(), &first).unwrap();
        assert!(refusal(&second).contains("already written another kernel to kernel.rs"));
        assert_eq!(fs::read(&module).unwrap(), first[1].bytes);
    }

    #[test]
    fn choices_that_do_not_suit_cargo_are_refused() {
        let linux = "x86_64-unknown-linux-gnu";
        let keyword = "recipe r { input super per tensor, format: int8, scale: f32 = super }";
        for (builder, target, words) in [
            (
                builder("mxfp8").target("sm_90".parse().unwrap()),
                linux,
                "Cargo chooses",
            ),
            (
                builder("mxfp8").library(Library::Shared),
                linux,
                "Cargo chooses",
            ),
            (
                builder("mxfp8").name("../kernel"),
                linux,
                "cannot name a kernel",
            ),
            (builder("mxfp8").x86_level(X86Level::V4), linux, "x86-64-v4"),
            (
                Builder::new(&keyword.parse().unwrap(), Dtype::F32),
                linux,
                "cannot name a field",
            ),
            (
                builder("mxfp8"),
                "wasm32-unknown-unknown",
                "the architectures are",
            ),
        ] {
            let error = files(&builder, target, "a").unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}

//! Kernels for a Rust crate, from its build script: a static library for each, and a module of safe
//! functions that call them.

mod module;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use self::module::Linked;
use super::levels::Levels;
use super::target::TargetKind;
use super::{Builder, File, Target, generator, is_generated, library};
use crate::name::Name;
use crate::{Error, Result};

impl Builder {
    /// In a build script, compiles the kernel for Cargo's target and writes `NAME.rs` into
    /// `OUT_DIR`: safe functions that need no narrowcast crate. The crate takes them in with
    /// `mod NAME { include!(concat!(env!("OUT_DIR"), "/NAME.rs")); }`, and depends on `half` if
    /// they use its types.
    ///
    /// For x86-64 it compiles every level that the back end can, and the functions take the best
    /// that the CPU has. [`x86_levels`](Self::x86_levels) chooses among them, and is ignored for
    /// other architectures. For kernels that share their types, see [`compile_all_for_cargo`].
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
        compile(Contents::Kernel(self))
    }

    /// The kernel's library, and what a module needs to call it.
    fn linked(&self, module: &Name, target: &Target, package: &str) -> Result<(File, Linked)> {
        if !matches!(self.target.0, TargetKind::Host) || !self.libraries.is_empty() {
            return Err(Error::Choice(
                "in a build script, Cargo chooses the target and links the library".into(),
            ));
        }
        let name = Name::new(&self.name)?;
        let is_x86 = target.machine()?.processor.x86_level().is_some();
        let builder = Self {
            target: target.clone(),
            levels: match &self.levels {
                chosen @ Levels::These(_) if is_x86 => chosen.clone(),
                _ => Levels::All,
            },
            ..self.clone()
        };
        let specs = self.cpu_specs()?;

        // A program has one namespace for all its crates' symbols, and one search path for their
        // libraries.
        let identity = (
            env!("CARGO_PKG_VERSION"),
            package,
            module.to_string(),
            &specs,
            &builder.levels,
            generator(self.backend)?.backend(),
        );
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&self.name, identity));
        let symbol = Name::new(&format!("{:.64}_{hash:016x}", self.name))?;

        builder.with_standalone(&symbol, self.backend, |kernel| {
            let object = kernel.object()?;
            let linked = Linked {
                name,
                specs,
                symbol: symbol.clone(),
                processors: kernel.machines.iter().map(|own| own.processor).collect(),
                stack_bytes: object.stack_bytes(),
            };
            let object = File::new(&symbol, "o", object.bytes);
            Ok((
                library::archive(&symbol, kernel.machine(), &object)?,
                linked,
            ))
        })
    }
}

/// As [`Builder::compile_for_cargo`], for several kernels in one file, `NAME.rs`. Each is a
/// submodule under its own [name](Builder::name), and all share one `Error`, `Parts`, `Groups` and
/// `Random`.
///
/// `Parts` has a field for each part of any kernel. Those that a kernel does not store are empty.
///
/// ```no_run
/// use narrowcast::{Dtype, Recipe, aot};
///
/// let mxfp8 = aot::Builder::new(&Recipe::preset("mxfp8")?, Dtype::Bf16).name("mxfp8");
/// let nvfp4 = aot::Builder::new(&Recipe::preset("nvfp4")?, Dtype::Bf16).name("nvfp4");
/// aot::compile_all_for_cargo("kernels", [mxfp8, nvfp4])?;
/// # Ok::<(), narrowcast::Error>(())
/// ```
pub fn compile_all_for_cargo(name: &str, kernels: impl IntoIterator<Item = Builder>) -> Result<()> {
    compile(Contents::Submodules(name, &Vec::from_iter(kernels)))
}

/// What one included file holds.
#[derive(Clone, Copy)]
enum Contents<'a> {
    Kernel(&'a Builder),
    /// The file's name, and a kernel for each submodule.
    Submodules(&'a str, &'a [Builder]),
}

fn compile(contents: Contents) -> Result<()> {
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
    let files = Files::new(contents, &target.to_string_lossy().parse()?, &package)?;
    write(&folder, &files)?;
    // The module names the libraries itself, so that whichever of the package's targets includes it
    // links them.
    println!("cargo::rustc-link-search=native={}", folder.display());
    Ok(())
}

#[derive(Debug)]
struct Files {
    libraries: Vec<File>,
    module: File,
}

impl Files {
    fn new(contents: Contents, target: &Target, package: &str) -> Result<Self> {
        let (name, builders) = match contents {
            Contents::Kernel(builder) => (&builder.name[..], std::slice::from_ref(builder)),
            Contents::Submodules(name, builders) => (name, builders),
        };
        let name = Name::new(name)?;
        let (libraries, kernels): (Vec<_>, Vec<_>) = builders
            .iter()
            .map(|builder| builder.linked(&name, target, package))
            .collect::<Result<_>>()?;
        let text = module::text(&kernels, matches!(contents, Contents::Submodules(..)))?;
        Ok(Self {
            libraries,
            module: File::new(&name, "rs", text),
        })
    }
}

fn write(folder: &Path, Files { libraries, module }: &Files) -> Result<()> {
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
    for File { name, bytes } in libraries.iter().chain([module]) {
        let path = folder.join(name);
        fs::write(&path, bytes).map_err(|source| Error::Write { path, source })?;
    }
    modules.insert(key, module.clone());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aot::{Library, X86Level};
    use crate::{Backend, Dtype, Recipe};

    fn builder(preset: &str) -> Builder {
        Builder::new(&Recipe::preset(preset).unwrap(), Dtype::F32)
            .name("kernel")
            .backend(Backend::Cranelift)
    }

    fn files(builder: &Builder, target: &str, package: &str) -> Result<Files> {
        Files::new(Contents::Kernel(builder), &target.parse()?, package)
    }

    #[test]
    fn the_target_decides_the_instruction_sets_and_the_librarys_name() {
        let level = builder("mxfp8").x86_level(X86Level::V3);
        for (builder, target, extension, expected) in [
            (
                &builder("mxfp8"),
                "x86_64-pc-windows-msvc",
                ".lib",
                &["x86-64-v2", "x86-64-v3"][..],
            ),
            #[cfg(feature = "mlir")]
            (
                &builder("mxfp8").backend(Backend::Auto),
                "x86_64-apple-darwin",
                ".a",
                &["x86-64-v2", "x86-64-v3", "x86-64-v4"],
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
            #[cfg(feature = "mlir")]
            (
                &level.clone().backend(Backend::Auto),
                "wasm32-wasip1",
                ".a",
                &["simd128"],
            ),
        ] {
            let Files { libraries, module } = files(builder, target, "a").unwrap();
            let text = String::from_utf8(module.bytes).unwrap();
            let rows = text.lines().filter(|line| line.contains(" => Ok(\""));
            assert_eq!(
                rows.map(|row| row.split('"').nth(1).unwrap())
                    .collect::<Vec<_>>(),
                expected,
                "{target}"
            );
            assert!(libraries[0].name.ends_with(extension), "{libraries:?}");
        }
    }

    #[test]
    fn only_the_same_kernel_of_the_same_package_has_the_same_library() {
        let library = |builder: Builder, package| {
            files(&builder, "aarch64-apple-darwin", package)
                .unwrap()
                .libraries
                .remove(0)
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
        fs::write(&module, &second.module.bytes).unwrap();
        write(folder.path(), &first).unwrap();
        write(folder.path(), &first).unwrap();
        assert!(refusal(&second).contains("already written another kernel to kernel.rs"));
        assert_eq!(fs::read(&module).unwrap(), first.module.bytes);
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
                "i686-unknown-linux-gnu",
                "the architectures are",
            ),
        ] {
            let error = files(&builder, target, "a").unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn each_submodule_needs_a_name_of_its_own() {
        let target = "aarch64-apple-darwin".parse().unwrap();
        for (names, words) in [
            (&[][..], "at least one kernel"),
            (&["k", "k"], "two kernels are named `k`"),
            (&["Parts"], "cannot name a module"),
            (&["self"], "cannot name a module"),
        ] {
            let kernels = Vec::from_iter(names.iter().map(|&name| builder("mxfp8").name(name)));
            let error =
                Files::new(Contents::Submodules("all", &kernels), &target, "a").unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}

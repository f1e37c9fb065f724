//! Kernels that are compiled ahead of time, and need neither Rust nor this crate to run.
//!
//! ```
//! use narrowcast::aot::{Builder, Library};
//! use narrowcast::{Dtype, Recipe};
//!
//! let files = Builder::new(&Recipe::preset("mxfp8")?, Dtype::Bf16)
//!     .name("mxfp8")
//!     .target("aarch64-unknown-linux-gnu".parse()?)
//!     .library(Library::Static)
//!     .compile()?;
//! let names: Vec<&str> = files.iter().map(|file| file.name.as_str()).collect();
//! assert_eq!(names, ["mxfp8.o", "mxfp8.h", "mxfp8.json", "libmxfp8.a"]);
//! # Ok::<(), narrowcast::Error>(())
//! ```
//!
//! `docs/ahead-of-time.md` describes the files and their C functions.

mod cargo;
mod generated;
mod header;
#[cfg(feature = "gpu")]
mod launcher;
mod levels;
mod library;
mod manifest;
mod source;
mod target;

use std::ffi::OsString;

use narrowcast_ir::internal::{Signature, on_spare_stack};

pub use self::cargo::compile_all_for_cargo;
#[cfg(feature = "cli")]
pub(crate) use self::generated::header_kind;
pub(crate) use self::generated::is_generated;
use self::levels::Levels;
pub use self::library::Library;
pub use self::source::Language;
pub use self::target::Target;
use self::target::TargetKind;
pub use crate::emit::machine::X86Level;
use crate::emit::standalone::{Generator, Listing, Standalone, gpu_listing};
use crate::name::Name;
use crate::spec::Spec;
use crate::{
    Backend, Chip, Dtype, Error, Operation, Outputs, Packing, Recipe, Result, ScaleLayout,
};

/// One of a kernel's files.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct File {
    /// The file's name, without a folder.
    pub name: String,
    /// The file's content.
    pub bytes: Vec<u8>,
}

impl File {
    fn new(name: &Name, extension: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            name: format!("{name}.{extension}"),
            bytes: bytes.into(),
        }
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "File({}, {} bytes)", self.name, self.bytes.len())
    }
}

/// The choices for a kernel's files. Choices that do not go together are refused when it is
/// compiled.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    /// What the kernel's operations share. Each overrides only the operation.
    spec: Spec,
    name: String,
    operations: Option<Vec<Operation>>,
    target: Target,
    levels: Levels,
    backend: Backend,
    libraries: Vec<Library>,
    linker: Option<OsString>,
}

impl Builder {
    /// A kernel for this machine, named after the recipe. `input` is the type that is quantized.
    pub fn new(recipe: &Recipe, input: Dtype) -> Self {
        Self {
            spec: Spec::new(Signature::new(recipe, Operation::Quantize, input)),
            name: recipe.name().to_owned(),
            operations: None,
            target: Target::host(),
            levels: Levels::Default,
            backend: Backend::Auto,
            libraries: Vec::new(),
            linker: None,
        }
    }

    /// Sets the prefix of the kernel's files and functions, which must be a C identifier.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// What the kernel does. By default it quantizes, and a CPU's also dequantizes if it has one
    /// output that is not transposed. A GPU's does one operation.
    pub fn operations(self, operations: impl IntoIterator<Item = Operation>) -> Self {
        Self {
            operations: Some(operations.into_iter().collect()),
            ..self
        }
    }

    /// The type that dequantizing and fake-quantizing write; the input type by default.
    pub fn output(mut self, output: Dtype) -> Self {
        self.spec.signature.output = output;
        self
    }

    /// How codes share bytes; [`Packing::Dense`] by default.
    pub fn packing(mut self, packing: Packing) -> Self {
        self.spec.packing = packing;
        self
    }

    /// The order in which scales are written or read; [`ScaleLayout::RowMajor`] by default.
    pub fn scale_layout(mut self, scale_layout: ScaleLayout) -> Self {
        self.spec.scale_layout = scale_layout;
        self
    }

    /// Whether the kernel quantizes along rows, along columns, or both ways; [`Outputs::Rows`] by
    /// default.
    pub fn outputs(mut self, outputs: Outputs) -> Self {
        self.spec.signature.outputs = outputs;
        self
    }

    /// Whether a call may give a stack of matrices or groups of rows.
    pub fn grouped(mut self, is_grouped: bool) -> Self {
        self.spec.is_grouped = is_grouped;
        self
    }

    /// Where the kernel runs.
    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// The instructions that an x86-64 kernel may use. By default they are this machine's for
    /// [`Target::host`], and the fewest for a triple.
    pub fn x86_level(self, level: X86Level) -> Self {
        self.x86_levels([level])
    }

    /// Puts code for each of these levels into the one object. Its functions run the best that the
    /// CPU has.
    pub fn x86_levels(self, levels: impl IntoIterator<Item = X86Level>) -> Self {
        Self {
            levels: Levels::These(levels.into_iter().collect()),
            ..self
        }
    }

    /// As [`x86_levels`](Self::x86_levels), with every level that the back end can make. For other
    /// CPUs it changes nothing.
    pub fn all_x86_levels(self) -> Self {
        Self {
            levels: Levels::All,
            ..self
        }
    }

    /// What generates a CPU's code: [`Backend::Cranelift`] or [`Backend::Llvm`]. By default it is
    /// LLVM, whose code is faster, if the feature `mlir` is on.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Adds a library to a CPU's files.
    pub fn library(mut self, library: Library) -> Self {
        self.libraries.push(library);
        self
    }

    /// The C compiler that links a shared library. The default is `cc`, which serves only this
    /// machine's system. For wasm32 it is LLVM's `wasm-ld`.
    pub fn linker(self, program: impl Into<OsString>) -> Self {
        Self {
            linker: Some(program.into()),
            ..self
        }
    }

    /// Compiles the kernel: its code, its header, its manifest, and then its launcher or libraries.
    /// The same choices give the same bytes.
    pub fn compile(&self) -> Result<Vec<File>> {
        let name = Name::new(&self.name)?;
        match &self.target.0 {
            TargetKind::Chip(chip) => self.compile_for_chip(&name, *chip),
            _ => self.with_standalone(&name, self.backend, |kernel| self.cpu_files(kernel)),
        }
    }

    /// One stage of the compilation, as text.
    pub(crate) fn listing(&self, listing: Listing) -> Result<File> {
        let name = Name::new(&self.name)?;
        let backend = match (listing, self.backend) {
            (Listing::Clif, Backend::Auto) => Backend::Cranelift,
            (Listing::Mlir, Backend::Auto) => Backend::Llvm,
            (_, backend) => backend,
        };
        let text = match &self.target.0 {
            TargetKind::Chip(chip) => gpu_listing(&self.gpu_spec(*chip)?, *chip, listing)?,
            _ => self.with_standalone(&name, backend, |kernel| kernel.listing(listing))?,
        };
        Ok(File::new(&name, listing.name(), text))
    }

    fn cpu_files(&self, kernel: &Standalone) -> Result<Vec<File>> {
        let name = kernel.exports().name;
        let object = kernel.object()?;
        let mut files = vec![
            File::new(name, "o", &object.bytes[..]),
            File::new(name, "h", header::for_cpu(kernel, &object.stacks)),
            File::new(name, "json", manifest::write(kernel, &object.bytes)),
        ];
        if self.libraries.contains(&Library::Static) {
            files.push(library::archive(name, kernel.machine(), &files[0])?);
        }
        if self.libraries.contains(&Library::Shared) {
            files.push(library::shared(kernel, &object, self.linker.as_deref())?);
        }
        Ok(files)
    }

    #[cfg(not(feature = "gpu"))]
    fn compile_for_chip(&self, _: &Name, chip: Chip) -> Result<Vec<File>> {
        self.gpu_spec(chip)
            .and(Err(Error::NeedsMlir(format!("compiling for {chip}"))))
    }

    #[cfg(feature = "gpu")]
    fn compile_for_chip(&self, name: &Name, chip: Chip) -> Result<Vec<File>> {
        let binary = crate::KernelBuilder::of(self.gpu_spec(chip)?).compile_for(chip)?;
        Ok(vec![
            File::new(name, binary.code_extension(), binary.code()),
            File::new(name, "h", launcher::header(name, &binary)),
            File::new(name, "json", binary.manifest()),
            File::new(name, "c", launcher::source(name, &binary)?),
        ])
    }

    fn gpu_spec(&self, chip: Chip) -> Result<Spec> {
        let refusal = |cause: &str| Err(Error::Choice(format!("{chip} is a GPU: {cause}")));
        let mut specs = self.specs(&[Operation::Quantize])?;
        if self.levels != Levels::Default || self.backend != Backend::Auto {
            refusal("an x86-64 level and a back end are choices for a CPU")
        } else if !self.libraries.is_empty() {
            refusal("it has no library, but a launcher to compile with your program")
        } else if specs.len() > 1 {
            refusal("its kernel does one operation, so compile each under a name of its own")
        } else {
            Ok(specs.remove(0))
        }
    }

    fn with_standalone<T>(
        &self,
        name: &Name,
        backend: Backend,
        then: impl FnOnce(&Standalone) -> Result<T>,
    ) -> Result<T> {
        let generator = generator(backend)?;
        let machines = self.levels.machines(&self.target, generator)?;
        let specs = self.cpu_specs()?;
        on_spare_stack(|| then(&Standalone::new(name, &specs, &machines, generator)?))
    }

    fn cpu_specs(&self) -> Result<Vec<Spec>> {
        let both = [Operation::Quantize, Operation::Dequantize];
        self.specs(if self.spec.only_quantizes() {
            &both[..1]
        } else {
            &both
        })
    }

    /// One spec for each operation, in a fixed order.
    fn specs(&self, default: &[Operation]) -> Result<Vec<Spec>> {
        let wanted = self.operations.as_deref().unwrap_or(default);
        if wanted.is_empty() {
            return Err(Error::Choice(
                "a kernel needs at least one operation".into(),
            ));
        }
        let spec = |&operation| {
            let mut spec = self.spec.clone();
            spec.signature.operation = operation;
            spec.check().map(|()| spec)
        };
        Operation::ALL
            .iter()
            .filter(|operation| wanted.contains(operation))
            .map(spec)
            .collect()
    }
}

fn generator(backend: Backend) -> Result<Generator> {
    match backend {
        #[cfg(feature = "mlir")]
        Backend::Auto | Backend::Llvm => Ok(Generator::Llvm),
        #[cfg(not(feature = "mlir"))]
        Backend::Auto => Ok(Generator::Cranelift),
        #[cfg(not(feature = "mlir"))]
        Backend::Llvm => Err(Error::NeedsMlir("the llvm back end".into())),
        Backend::Cranelift => Ok(Generator::Cranelift),
        other => Err(Error::Choice(format!(
            "the {other} back end writes no objects: choose cranelift or llvm"
        ))),
    }
}

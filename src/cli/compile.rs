//! `narrowcast compile`.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use narrowcast_ir::internal::Escaped;

use super::args::{LayoutArgs, RecipeArg, one_of};
use super::console::Stdout;
use super::{Usage, signals};
use crate::aot::{Builder, Language, Library, Target, X86Level, header_kind};
use crate::emit::standalone::Listing;
use crate::file::{self, OutputKind, Privacy};
use crate::{Backend, Dtype, Operation, Outputs, Packing};

#[derive(clap::Args)]
pub(super) struct CompileArgs {
    #[command(flatten)]
    recipe: RecipeArg,

    #[command(flatten)]
    layout: LayoutArgs,

    /// Let a call cut the rows into a stack of matrices, or into groups of any sizes
    #[arg(long)]
    grouped: bool,

    /// The type that is quantized
    #[arg(long, value_name = "T", ignore_case = true, value_parser = one_of(Dtype::ALL, Dtype::name))]
    input: Dtype,

    /// `host`, a target triple such as aarch64-unknown-linux-gnu or wasm32, or a chip such as sm_90 or gfx942
    #[arg(long, value_name = "TARGET", default_value = "host")]
    target: Target,

    /// The instructions that an x86-64 kernel may use. With several levels, or `all`, it picks the
    /// best at run time [default: this machine's for `host`, and v2 for a triple]
    #[arg(long, value_name = "LEVEL", value_delimiter = ',', ignore_case = true, value_parser = level_or_all())]
    cpu: Vec<Cpu>,

    /// What generates a CPU's code; `auto` is llvm in a build that has it
    #[arg(long, value_name = "B", default_value_t, ignore_case = true)]
    #[arg(value_parser = one_of(&[Backend::Auto, Backend::Cranelift, Backend::Llvm], Backend::name))]
    backend: Backend,

    /// What the files and functions start with, a C identifier [default: the recipe's name]
    #[arg(long)]
    name: Option<String>,

    /// The folder to write into; it is made if need be
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// Also write a CPU's object as a library; may be repeated
    #[arg(long, value_name = "KIND", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = one_of(Library::ALL, Library::name))]
    library: Vec<Library>,

    /// The C compiler that links a shared library [default: cc, or wasm-ld for wasm32]
    #[arg(long, value_name = "PROGRAM")]
    linker: Option<OsString>,

    /// Write one file in place of the kernel: functions for your own kernel in C or Triton, or else
    /// the tile and lane programs, the loop program, Cranelift's IR, MLIR or assembly
    #[arg(
        long,
        value_name = "KIND",
        conflicts_with = "library",
        ignore_case = true
    )]
    #[arg(value_parser = Emit::parser())]
    emit: Option<Emit>,

    /// What the kernel does; may be repeated for a CPU [default: quantize, and for a CPU dequantize
    /// too if it can]
    #[arg(long, value_name = "O", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = one_of(Operation::ALL, Operation::name))]
    op: Vec<Operation>,

    /// The type that dequantizing and fake-quantizing write [default: the input's]
    #[arg(long, value_name = "T", ignore_case = true, value_parser = one_of(Dtype::ALL, Dtype::name))]
    dtype: Option<Dtype>,

    /// Store one code in each byte
    #[arg(long)]
    unpacked: bool,

    /// Store all parts together, in the blocks that GGUF files hold
    #[arg(long, conflicts_with = "unpacked")]
    ggml_blocks: bool,
}

#[derive(Clone, Copy)]
enum Emit {
    Source(Language),
    Listing(Listing),
}

impl Emit {
    fn parser() -> impl TypedValueParser<Value = Self> {
        let names = Language::ALL
            .iter()
            .map(|own| own.name())
            .chain(Listing::ALL.iter().map(|own| own.name()));
        PossibleValuesParser::new(names).try_map(|name| {
            name.parse()
                .map(Self::Source)
                .or_else(|_| name.parse().map(Self::Listing))
        })
    }
}

/// A level, or `None` for all.
type Cpu = Option<X86Level>;

fn level_or_all() -> impl TypedValueParser<Value = Cpu> {
    let names = X86Level::ALL.iter().map(|level| level.name());
    PossibleValuesParser::new(names.chain(["all"])).map(|name| name.parse().ok())
}

/// Writes all of these files of a folder or none, and names them.
pub(super) fn write_kernel_files(folder: &Path, files: &[(&Path, &[u8])]) -> Result<()> {
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let kernels = files
        .iter()
        .map(|&(path, bytes)| (path, OutputKind::Kernel, bytes));
    signals::deferred(|_| file::write_whole(&Vec::from_iter(kernels), &Privacy::default()))?;
    Ok(files
        .iter()
        .try_for_each(|(path, _)| writeln!(Stdout, "wrote {}", Escaped(path.display())))?)
}

impl CompileArgs {
    pub fn run(self) -> Result<()> {
        let builder = self.builder()?;
        let files = match self.emit {
            None => builder.compile()?,
            Some(Emit::Source(language)) => vec![builder.source(language)?],
            Some(Emit::Listing(listing)) => vec![builder.listing(listing)?],
        };
        let folder = &self.output;
        let paths = Vec::from_iter(files.iter().map(|file| folder.join(&file.name)));
        for (path, file) in paths.iter().zip(&files) {
            if let Some(new) = header_kind(&file.bytes)
                && let Some(old) = fs::read(path).ok().and_then(|bytes| header_kind(&bytes))
                && old != new
            {
                bail!(
                    "{} is {old}, which {new} cannot replace; choose another --name or folder, or remove it first",
                    Escaped(path.display())
                );
            }
        }
        let files = paths
            .iter()
            .zip(&files)
            .map(|(path, file)| (&**path, &file.bytes[..]));
        write_kernel_files(folder, &Vec::from_iter(files))
    }

    fn builder(&self) -> Result<Builder> {
        let has_way_back = matches!(self.layout.outputs, Outputs::Rows | Outputs::Columns);
        let is_gpu_kernel =
            self.target.chip().is_some() && !matches!(self.emit, Some(Emit::Source(_)));
        let only_quantizes = self
            .op
            .iter()
            .all(|&operation| operation == Operation::Quantize)
            && (!self.op.is_empty() || is_gpu_kernel || !has_way_back);
        if only_quantizes && self.dtype.is_some() {
            bail!(Usage(
                "--dtype is for `--op dequantize` and `fake-quantize`: quantizing writes no wide tensor"
                    .into()
            ));
        }
        if self.linker.is_some() && !self.library.contains(&Library::Shared) {
            bail!(Usage(
                "--linker is for `--library shared`: nothing else is linked".into()
            ));
        }
        let mut builder = Builder::new(&self.recipe.load()?, self.input)
            .target(self.target.clone())
            .backend(self.backend)
            .scale_layout(self.layout.scale_layout)
            .outputs(self.layout.outputs)
            .grouped(self.grouped)
            .output(self.dtype.unwrap_or(self.input))
            .packing(if self.unpacked {
                Packing::Unpacked
            } else if self.ggml_blocks {
                Packing::Ggml
            } else {
                Packing::Dense
            });
        if !self.op.is_empty() {
            builder = builder.operations(self.op.iter().copied());
        }
        builder = self.name.iter().fold(builder, Builder::name);
        builder = match &self.cpu[..] {
            [] => builder,
            [None] => builder.all_x86_levels(),
            levels if levels.contains(&None) => {
                bail!(Usage(
                    "--cpu takes `all` or a list of levels, but not both".into()
                ))
            }
            levels => builder.x86_levels(levels.iter().flatten().copied()),
        };
        builder = self.linker.iter().fold(builder, Builder::linker);
        Ok(self.library.iter().copied().fold(builder, Builder::library))
    }
}

//! What can go wrong when compiling or running a kernel.

use narrowcast_ir::{Dtype, Operation, Part, RecipeError};

use crate::Backend;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a kernel was not compiled or did not run. A call that fails has written nothing, unless a
/// device fails.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The recipe is not valid.
    #[error(transparent)]
    Recipe(#[from] RecipeError),
    /// The back end cannot run on this machine.
    #[error("the {backend} back end cannot run here: {reason}")]
    #[non_exhaustive]
    Unavailable { backend: Backend, reason: String },
    /// The recipe is past a limit of compiled kernels.
    #[error("the recipe is too complex to compile, so only the reference back end can run it: {0}")]
    TooComplex(String),
    /// The code generator failed.
    #[error("cannot compile the kernel: {0}")]
    Compile(String),
    /// A name, a target or another choice is not valid, or does not go with the rest.
    #[error("{0}")]
    Choice(String),
    /// The linker did not make a shared library.
    #[error("cannot link the shared library: {0}")]
    Link(String),
    /// The build leaves out the cargo feature `mlir`.
    #[error(
        "{0} needs MLIR, which this build of narrowcast leaves out: install MLIR 22 as docs/gpu.md shows, and \
         build with `--features mlir`"
    )]
    NeedsMlir(String),
    /// The tensor is past a limit of GPU kernels.
    #[error("the tensor is too large for a GPU kernel: {0}")]
    GpuLimit(String),
    /// A GPU's driver, or the emulator, reported a failure. Outputs may be partly written.
    #[error("the device failed: {0}")]
    Device(String),
    /// A launch on device memory was refused, and nothing was queued.
    #[error("cannot launch the kernel: {0}")]
    Launch(String),
    /// A kernel was not put into the caller's function or module, which is unchanged.
    #[error("cannot embed the kernel: {0}")]
    Embed(String),
    /// A stored kernel is damaged, or is not one that this release reads.
    #[error("cannot use the stored kernel: {0}")]
    Stored(String),
    /// A stored kernel's file cannot be read.
    #[error("cannot read {}", path.display())]
    #[non_exhaustive]
    Read {
        path: std::path::PathBuf,
        source: std::io::Error,
    },
    /// A kernel's file cannot be written.
    #[error("cannot write {}", path.display())]
    #[non_exhaustive]
    Write {
        path: std::path::PathBuf,
        source: std::io::Error,
    },
    /// The kernel was compiled for another operation.
    #[error("this kernel was compiled to {compiled}, not to {called}")]
    #[non_exhaustive]
    WrongOperation {
        compiled: Operation,
        called: Operation,
    },
    /// A tensor is not of the type that the kernel was compiled for.
    #[error("the kernel needs a tensor of {expected}, but this one holds {found}")]
    #[non_exhaustive]
    WrongType { expected: Dtype, found: Dtype },
    /// A tensor's data does not match its shape.
    #[error("a {dtype} tensor of shape {shape:?} takes {expected} bytes, but its data has {found}")]
    #[non_exhaustive]
    WrongLength {
        dtype: Dtype,
        shape: Vec<usize>,
        expected: usize,
        found: usize,
    },
    /// Rows would overlap.
    #[error("a row stride of {stride} is less than the {columns} columns")]
    #[non_exhaustive]
    ShortStride { stride: usize, columns: usize },
    /// The output's shape is not the input's.
    #[error("the output has shape {output:?}, but the input has shape {input:?}")]
    #[non_exhaustive]
    ShapeMismatch {
        input: Vec<usize>,
        output: Vec<usize>,
    },
    /// A tensor of that shape does not fit in memory.
    #[error("a tensor of shape {0:?} is too large for this machine's memory")]
    TooLarge(Vec<usize>),
    /// Rows would end inside one of ggml's blocks.
    #[error("rows of {columns} elements are not whole blocks of {block}")]
    #[non_exhaustive]
    PartialBlock { columns: usize, block: usize },
    /// One of the recipe's inputs or outputs is missing, unknown or of the wrong type or shape.
    #[error("`{name}` {problem}")]
    #[non_exhaustive]
    Extra { name: String, problem: String },
    /// The groups of rows do not suit the tensor or the kernel.
    #[error("cannot use these groups: {0}")]
    Groups(String),
    /// The recipe stores a part for which no buffer was given.
    #[error("the recipe stores `{0}`, but no buffer was given for it")]
    MissingPart(Part),
    /// A buffer was given for a part that the recipe does not store.
    #[error("a buffer was given for `{0}`, which the recipe does not store")]
    UnexpectedPart(Part),
    /// A part's buffer is not of the size that the [`Layout`](crate::Layout) gives.
    #[error("`{part}` takes {expected} bytes, but its buffer has {found}")]
    #[non_exhaustive]
    WrongPartSize {
        part: Part,
        expected: usize,
        found: usize,
    },
}

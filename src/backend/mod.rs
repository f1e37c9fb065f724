//! The back ends, and the calls that each of them answers.

mod blocks;
mod borrowed;
mod choice;
pub(crate) mod cpu;
pub(crate) mod cranelift;
pub(crate) mod entry;
pub(crate) mod float_mode;
pub(crate) mod frames;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
mod groups;
pub(crate) mod inline;
#[cfg(feature = "aot")]
pub(crate) mod machine;
#[cfg(feature = "mlir")]
pub(crate) mod mlir;
mod native;
pub(crate) mod phase;
mod reference;
mod routine;
mod spec;
#[cfg(feature = "aot")]
pub(crate) mod standalone;
mod tree;

pub(crate) use borrowed::{Borrowed, BorrowedMut, Rows};
pub(crate) use groups::Groups;
use narrowcast_ir::internal::{Port, Reduction};
pub(crate) use spec::{MAX_HELD_ELEMENTS, SQUARE_SIDE, Spec};

use crate::Result;
use crate::layout::Layout;

/// The most tensor-wide reductions of one output, and of a kernel.
pub(crate) const KEYS_PER_OUTPUT: usize = Reduction::ALL.len();
pub(crate) const KEYS: usize = 2 * KEYS_PER_OUTPUT;

/// The tensor-wide reductions of the pieces of a tensor seen so far, in the encoding of the engine that made them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Survey(pub [Option<u32>; KEYS]);

/// One call's arguments, checked against the kernel: each port of the operation has a buffer that holds
/// all its rows, and the tensor is not empty.
pub(crate) struct Job<'a> {
    pub layout: &'a Layout,
    pub reads: [Borrowed<'a>; Port::COUNT],
    pub writes: [BorrowedMut<'a>; Port::COUNT],
    /// Bytes from one row to the next: 0 for an extra per column or tensor. It does not hold for scales in a layout of
    /// their own, nor with groups for a transposed array.
    pub strides: [usize; Port::COUNT],
    pub seed: u64,
    pub origin: (u64, u64),
    /// `None` for as many as rayon's current pool has.
    pub threads: Option<usize>,
    pub groups: Option<Groups<'a>>,
}

pub(crate) trait Engine: Send + Sync {
    /// Folds the job's input, which is its only buffer, into `survey`.
    fn survey(&self, job: Job, survey: &mut Survey) -> Result<()>;

    /// Runs the operation. Tensor-wide reductions come from `survey` if there is one, and else from the input.
    fn run(&self, job: Job, survey: Option<&Survey>) -> Result<()>;

    /// The engine, if it can launch on a device's memory.
    #[cfg(feature = "gpu")]
    fn gpu(&self) -> Option<&gpu::GpuEngine> {
        None
    }
}

/// The kernel's code for a GPU.
#[cfg(feature = "gpu")]
pub(crate) fn compile_for(spec: &Spec, chip: crate::Chip) -> Result<gpu::Binary> {
    spec.check()?;
    cfg_select! {
        feature = "mlir" => narrowcast_ir::internal::on_spare_stack(|| mlir::gpu::compile(spec, chip)),
        _ => Err(crate::Error::NeedsMlir(format!("compiling `{}` for {chip}", spec.signature.recipe.name()))),
    }
}

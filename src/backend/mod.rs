//! The back ends, and the calls that each of them answers.

mod choice;
pub(crate) mod cranelift;
pub(crate) mod entry;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
pub(crate) mod inline;
#[cfg(feature = "mlir")]
pub(crate) mod mlir;
pub(crate) mod native;
mod reference;
#[cfg(feature = "aot")]
pub(crate) mod standalone;
mod tree;

pub use choice::Backend;
use narrowcast_ir::Operation;
use narrowcast_ir::internal::{Port, Reduction, Signature, StageError, Stages, Target};

use crate::layout::{Layout, Packing};
use crate::{Error, Result};

/// Everything that a kernel is specialized to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub signature: Signature,
    pub packing: Packing,
}

impl Spec {
    fn stages(&self, target: &Target) -> Result<Stages> {
        Stages::new(&self.signature, target).map_err(|error| match error {
            StageError::TooLarge => Error::TooComplex(error.to_string()),
            StageError::Invalid(_) => Error::Compile(error.to_string()),
        })
    }

    /// The arrays that the operation reads or writes.
    pub fn ports(&self) -> Vec<Port> {
        let operation = self.signature.operation;
        let is_used = |&port: &Port| match port {
            Port::Input => operation != Operation::Dequantize,
            Port::Output => operation != Operation::Quantize,
            Port::Part(_) => operation != Operation::FakeQuantize && self.entry_bits(port) > 0,
        };
        Port::all().filter(is_used).collect()
    }

    /// The bits from one entry of a port's array to the next, within a row.
    pub fn entry_bits(&self, port: Port) -> u32 {
        let Signature { input, output, .. } = self.signature;
        match port {
            Port::Input => input.format().bits(),
            Port::Output => output.format().bits(),
            Port::Part(part) => {
                let stored = self.signature.definition().part(part);
                stored.map_or(0, |stored| self.packing.entry_bits(part, &stored.format))
            }
        }
    }
}

/// The tensor-wide reductions of the pieces of a tensor seen so far, in the encoding of the engine that made them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Survey(pub [Option<u32>; Reduction::ALL.len()]);

/// One call's arguments, checked against the kernel: each port of the operation has a buffer that holds
/// all its rows, and the tensor is not empty.
pub(crate) struct Job<'a> {
    pub layout: &'a Layout,
    pub reads: [&'a [u8]; Port::COUNT],
    pub writes: [&'a mut [u8]; Port::COUNT],
    /// Bytes from one row to the next.
    pub strides: [usize; Port::COUNT],
    pub seed: u64,
    pub origin: (u64, u64),
    /// `None` for as many as rayon's current pool has.
    pub threads: Option<usize>,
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
    cfg_select! {
        feature = "mlir" => mlir::gpu::compile(spec, chip),
        _ => Err(Error::NeedsMlir(format!("compiling `{}` for {chip}", spec.signature.recipe.name()))),
    }
}

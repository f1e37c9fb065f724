//! Where the kernels of `verify` and `bench` come from: the compiler, or files that `compile`
//! wrote.

use crate::runtime::driver::backend_of;
use crate::spec::Spec;
use crate::{Backend, GpuBinary, Kernel, KernelBuilder, Operation};

pub enum KernelSource {
    Compiler(Spec, Backend),
    Stored(Box<GpuBinary>),
}

/// The kernel whose parts `kernel` could dequantize.
pub fn quantizer_for(kernel: &Kernel) -> KernelBuilder {
    let mut spec = kernel.spec().clone();
    (spec.signature.operation, spec.signature.output) = (Operation::Quantize, spec.signature.input);
    KernelBuilder::of(spec)
}

impl KernelSource {
    pub fn spec(&self) -> &Spec {
        match self {
            Self::Compiler(spec, _) => spec,
            Self::Stored(binary) => binary.spec(),
        }
    }

    pub fn backend(&self) -> Backend {
        match self {
            Self::Compiler(_, backend) => *backend,
            Self::Stored(binary) => backend_of(binary.chip().vendor()),
        }
    }

    pub fn kernel(&self) -> crate::Result<Kernel> {
        match self {
            Self::Compiler(spec, backend) => KernelBuilder::of(spec.clone())
                .backend(*backend)
                .cached(false)
                .compile(),
            Self::Stored(binary) => binary.load(),
        }
    }
}

//! Where the kernels of `verify` and `bench` come from: the compiler, or files that `compile` wrote.

use std::path::Path;

use anyhow::{Result, bail};

use super::Usage;
use super::console::tell;
use crate::backend::Spec;
use crate::backend::gpu::backend_of;
use crate::{Backend, Error, GpuBinary, Kernel, KernelBuilder, Operation};

pub(super) enum Source {
    Compiler(Spec, Backend),
    Stored(GpuBinary),
}

/// The kernel whose parts `kernel` could dequantize.
pub(super) fn quantizer_for(kernel: &Kernel) -> KernelBuilder {
    let mut spec = kernel.spec().clone();
    (spec.signature.operation, spec.signature.output) = (Operation::Quantize, spec.signature.input);
    KernelBuilder::of(spec)
}

impl Source {
    /// Only a driver runs stored code. Any other back end compiles what the manifest describes.
    pub fn read(manifest: &Path, backend: Backend) -> Result<Self> {
        // SAFETY: the user has named this kernel to run.
        let binary = match unsafe { GpuBinary::read(manifest) } {
            Err(error @ Error::Stored(_)) => bail!("{}: {error}", manifest.display()),
            read => read?,
        };
        let (name, chip) = (manifest.display(), binary.chip());
        match backend {
            _ if [Backend::Auto, backend_of(chip.vendor())].contains(&backend) => Ok(Self::Stored(binary)),
            Backend::Cuda | Backend::Hip => {
                bail!(Usage(format!("{name} is for {chip}, which the {backend} back end does not run")))
            }
            _ => {
                tell(format_args!(
                    "note: the code of {name} does not run: {backend} compiles its recipe anew"
                ));
                Ok(Self::Compiler(Spec { is_version_1: false, ..binary.spec().clone() }, backend))
            }
        }
    }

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
            Self::Compiler(spec, backend) => {
                KernelBuilder::of(spec.clone()).backend(*backend).cached(false).compile()
            }
            Self::Stored(binary) => binary.load(),
        }
    }
}

//! The engine behind each back end.

use narrowcast_ir::internal::on_spare_stack;

#[cfg(feature = "gpu")]
use super::driver::{ChipCode, Device};
use super::engine::Engine;
use super::groups::ByGroups;
#[cfg(feature = "jit")]
use super::native::{Compiler, Native};
use super::reference::Reference;
#[cfg(feature = "gpu")]
use crate::Chip;
#[cfg(feature = "jit")]
use crate::emit::cranelift;
#[cfg(feature = "mlir")]
use crate::emit::mlir::{self, jit::IS_SUPPORTED};
use crate::spec::Spec;
use crate::{Backend, Error, Result};

const HAS_LLVM: bool = cfg_select! {
    feature = "mlir" => IS_SUPPORTED,
    _ => false,
};

fn has_cranelift() -> bool {
    cfg_select! {
        feature = "jit" => cranelift::host_isa().is_ok(),
        _ => false,
    }
}

impl Backend {
    /// For `Auto`, the one back end that is done soonest if each thread will take a kernel through
    /// this many bytes of wide tensors; any other is itself. It is [`Llvm`](Self::Llvm), if that is
    /// built in, from 2 GiB on. Unlike `Auto`, it never compiles in the background.
    pub fn for_bytes(self, bytes: u64) -> Self {
        match self {
            Self::Auto if HAS_LLVM && (bytes >= 2 << 30 || !has_cranelift()) => Self::Llvm,
            Self::Auto if has_cranelift() => Self::Cranelift,
            Self::Auto => Self::Reference,
            _ => self,
        }
    }

    /// Stays `Auto` only where that has two back ends to move between.
    pub(crate) fn settled(self) -> Self {
        if HAS_LLVM && has_cranelift() {
            self
        } else {
            self.for_bytes(0)
        }
    }

    /// The chip that the back end would compile for now, which is the best for its GPU; `None` for
    /// a CPU's.
    #[cfg(feature = "gpu")]
    pub fn chip(self) -> Result<Option<Chip>> {
        match self {
            Self::Emulated(chip) => Ok(Some(chip)),
            _ => self.device()?.map(|device| device.chip()).transpose(),
        }
    }

    /// The GPU that the back end would use now, if it uses one.
    #[cfg(feature = "gpu")]
    pub(crate) fn device(self) -> Result<Option<Device>> {
        self.vendor().map(Device::current).transpose()
    }

    /// The vendor whose driver the back end uses.
    #[cfg(feature = "gpu")]
    pub(crate) fn vendor(self) -> Option<crate::chip::Vendor> {
        use crate::chip::Vendor;
        match self {
            Self::Cuda => Some(Vendor::Nvidia),
            Self::Hip => Some(Vendor::Amd),
            _ => None,
        }
    }

    /// Tells apart the GPU contexts that a kernel may be loaded in.
    pub(crate) fn context(self) -> Result<Option<usize>> {
        cfg_select! {
            feature = "gpu" => Ok(self.device()?.map(|device| device.id())),
            _ => Ok(None),
        }
    }

    pub(crate) fn compile(self, spec: &Spec) -> Result<Box<dyn Engine>> {
        on_spare_stack(|| self.compile_here(spec))
    }

    fn compile_here(self, spec: &Spec) -> Result<Box<dyn Engine>> {
        spec.check()?;
        let on_a_cpu = |engine: Box<dyn Engine>| {
            if spec.is_grouped {
                Box::new(ByGroups::new(spec, engine))
            } else {
                engine
            }
        };
        #[cfg(feature = "jit")]
        let native = |compiler| Ok(on_a_cpu(Box::new(Native::new(spec, compiler)?)));
        match self.settled() {
            Self::Reference => Ok(on_a_cpu(Box::new(Reference(spec.clone())))),
            #[cfg(not(feature = "jit"))]
            Self::Cranelift => Err(Error::Unavailable {
                backend: Self::Cranelift,
                reason: "this build of narrowcast leaves out the cargo feature `jit`".into(),
            }),
            #[cfg(feature = "jit")]
            Self::Cranelift => native(Compiler::Cranelift),
            #[cfg(feature = "mlir")]
            Self::Llvm if !IS_SUPPORTED => Err(Error::Unavailable {
                backend: Self::Llvm,
                reason: "it needs x86-64 or aarch64".into(),
            }),
            #[cfg(feature = "mlir")]
            Self::Llvm => native(Compiler::llvm()),
            #[cfg(feature = "mlir")]
            Self::Auto => native(Compiler::Both),
            #[cfg(feature = "mlir")]
            Self::Emulated(chip) => super::emulator::compile(spec, chip),
            #[cfg(feature = "gpu")]
            backend if let Some(device) = backend.device()? => {
                Ok(Box::new(device.load(&compile_for(spec, device.chip()?)?)?))
            }
            other => Err(Error::NeedsMlir(format!("the {other} back end"))),
        }
    }
}

/// The kernel's code for a GPU.
#[cfg(feature = "gpu")]
pub(super) fn compile_for(spec: &Spec, chip: Chip) -> Result<ChipCode> {
    spec.check()?;
    cfg_select! {
        feature = "mlir" => on_spare_stack(|| {
            let kernel = crate::schedule::gpu::GpuKernel::new(spec, chip)?;
            Ok(ChipCode { chip, code: mlir::gpu::compile(&kernel)?.into(), plan: kernel.plan })
        }),
        _ => Err(Error::NeedsMlir(format!("compiling `{}` for {chip}", spec.signature.recipe.name()))),
    }
}

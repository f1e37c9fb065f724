//! The engine behind each back end.

use narrowcast_ir::internal::on_spare_stack;

use super::groups::ByGroups;
use super::{Engine, Spec, cranelift, reference};
#[cfg(feature = "gpu")]
use crate::Chip;
use crate::{Backend, Error, Result};

impl Backend {
    /// The back end that `Auto` stands for if each thread will take one kernel through this many bytes of wide
    /// tensors; any other is itself. It is [`Llvm`](Self::Llvm), if that is built in, where the faster code repays the
    /// wait for it: from 2 GiB on.
    pub fn for_bytes(self, bytes: u64) -> Self {
        if self != Self::Auto {
            return self;
        }
        let (quick, llvm_pays_from) = if cranelift::host_isa().is_ok() {
            (Self::Cranelift, 2 << 30)
        } else {
            (Self::Reference, 2 << 20)
        };
        let has_llvm = cfg_select! {
            feature = "mlir" => super::mlir::host::IS_SUPPORTED,
            _ => false,
        };
        if has_llvm && bytes >= llvm_pays_from { Self::Llvm } else { quick }
    }

    /// The chip that the back end would compile for now, which is the best for its GPU; `None` for a CPU's.
    #[cfg(feature = "gpu")]
    pub fn chip(self) -> Result<Option<Chip>> {
        match self {
            Self::Emulated(chip) => Ok(Some(chip)),
            _ => self.device()?.map(|device| device.chip()).transpose(),
        }
    }

    /// The GPU that the back end would use now, if it uses one.
    #[cfg(feature = "gpu")]
    pub(crate) fn device(self) -> Result<Option<super::gpu::Device>> {
        self.vendor().map(super::gpu::Device::current).transpose()
    }

    /// Whose driver the back end uses.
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
        let on_a_cpu = |engine| if spec.is_grouped { Box::new(ByGroups::new(spec, engine)) } else { engine };
        match self.for_bytes(0) {
            Self::Auto | Self::Reference => {
                Ok(on_a_cpu(Box::new(reference::Reference(spec.clone())) as Box<dyn Engine>))
            }
            Self::Cranelift => cranelift::compile(spec).map(on_a_cpu),
            #[cfg(feature = "mlir")]
            Self::Llvm => super::mlir::host::compile(spec).map(on_a_cpu),
            #[cfg(feature = "mlir")]
            Self::Emulated(chip) => super::mlir::emulator::compile(spec, chip),
            #[cfg(feature = "gpu")]
            backend if let Some(device) = backend.device()? => {
                Ok(Box::new(device.load(&super::compile_for(spec, device.chip()?)?)?))
            }
            other => Err(Error::NeedsMlir(format!("the {other} back end"))),
        }
    }
}

//! The names of the back ends, and the engine behind each.

use std::fmt;
use std::str::FromStr;

use narrowcast_ir::UnknownName;

use super::groups::ByGroups;
use super::{Engine, Spec, cranelift, reference};
use crate::{Chip, Error, Result};

/// What runs a kernel. All give the same bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The CPU's back end that is done soonest, compiling included. It is the one that compiles quickly until the
    /// cache's kernel has done [enough work](Self::for_bytes); asking for that kernel again then gives LLVM's. A
    /// [`Kernel`](crate::Kernel) never changes its back end.
    #[default]
    Auto,
    /// The reference evaluator: slow and plain, and the definition of every result.
    Reference,
    /// Vector code from Cranelift's JIT.
    Cranelift,
    /// Code for the CPU's widest vectors, from LLVM's JIT. It needs the feature `mlir`.
    Llvm,
    /// An NVIDIA GPU: that of the context which is current when the kernel is compiled, or else the first. The
    /// context must outlive the kernel, also in the [cache](crate::clear_cache). A call on the host's buffers
    /// copies them to the GPU and back. Compiling needs the feature `mlir`.
    Cuda,
    /// An AMD GPU, likewise.
    Hip,
    /// A chip's GPU kernel, run on the CPU one thread at a time, with every access checked. It needs the feature
    /// `mlir`.
    Emulated(Chip),
}

const NAMED: &[Backend] =
    &[Backend::Auto, Backend::Reference, Backend::Cranelift, Backend::Llvm, Backend::Cuda, Backend::Hip];

impl Backend {
    /// Every back end, whether or not it can run here.
    pub const ALL: &'static [Self] = &{
        let mut all = [Self::Auto; NAMED.len() + Chip::ALL.len()];
        let mut index = 0;
        while index < all.len() {
            all[index] = if index < NAMED.len() {
                NAMED[index]
            } else {
                Self::Emulated(Chip::ALL[index - NAMED.len()])
            };
            index += 1;
        }
        all
    };

    /// The name that `Display` prints and `FromStr` reads.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Reference => "reference",
            Self::Cranelift => "cranelift",
            Self::Llvm => "llvm",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Emulated(chip) => chip.capabilities().emulated_name,
        }
    }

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

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        let found = Self::ALL.iter().copied().find(|backend| backend.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            UnknownName::listing("back end", name, Self::ALL.iter().map(|backend| backend.name()))
        })
    }
}

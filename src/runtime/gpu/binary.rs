//! A kernel that is compiled for a chip, and not loaded on any device.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use narrowcast_ir::internal::decode_text;

use super::manifest::{self, CheckedManifest};
use crate::chip::Vendor;
use crate::runtime::choice::compile_for;
use crate::runtime::driver::{ChipCode, Device, backend_of};
use crate::spec::Spec;
use crate::{Chip, Error, Kernel, KernelBuilder, Recipe, Result};

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const MAX_CODE_BYTES: u64 = 256 << 20;

impl KernelBuilder {
    /// Compiles the kernel for a chip, whatever the back end. It needs the feature `mlir`, and no
    /// GPU.
    ///
    /// ```no_run
    /// use narrowcast::{Chip, Dtype, Kernel, Operation, Recipe};
    ///
    /// let builder = Kernel::builder(&Recipe::preset("nvfp4")?, Operation::Quantize, Dtype::Bf16);
    /// let binary = builder.compile_for(Chip::Sm90)?;
    /// std::fs::write("nvfp4.ptx", binary.code())?;
    /// std::fs::write("nvfp4.json", binary.manifest())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compile_for(self, chip: Chip) -> Result<GpuBinary> {
        Ok(GpuBinary {
            binary: compile_for(self.spec(), chip)?,
            spec: self.spec().clone(),
        })
    }
}

/// A kernel's code for one chip. Stored as its [`manifest`](Self::manifest) and
/// [`code`](Self::code), it loads in a build without the feature `mlir`.
///
/// ```no_run
/// use narrowcast::{GpuBinary, RunOptions, Tensor, bf16};
///
/// // SAFETY: the files are our own, from `KernelBuilder::compile_for`.
/// let kernel = unsafe { GpuBinary::read("nvfp4.json") }?.load()?;
///
/// // A call on host buffers copies them to the device and back.
/// let input = Tensor::new(&[bf16::ONE; 64], &[2, 32])?;
/// let scales = kernel.quantize(input, &RunOptions::new())?.scale_values();
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone)]
pub struct GpuBinary {
    spec: Spec,
    binary: ChipCode,
}

impl GpuBinary {
    /// A kernel that was stored. A manifest or code that is damaged, or that is another kernel's,
    /// is an error.
    ///
    /// # Safety
    ///
    /// The code will run with the rights of the process, like a shared library. Checksums catch
    /// accidents and not forgeries, so both must come from a source that you trust.
    pub unsafe fn from_stored(manifest: &str, code: &[u8]) -> Result<Self> {
        let (spec, binary) = CheckedManifest::parse(manifest)?.with_code(code)?;
        Ok(Self { spec, binary })
    }

    /// Reads `NAME.json`, and the `NAME.ptx` or `NAME.hsaco` beside it, as `narrowcast compile`
    /// writes them.
    ///
    /// # Safety
    ///
    /// As for [`from_stored`](Self::from_stored).
    pub unsafe fn read(manifest: impl AsRef<Path>) -> Result<Self> {
        let path = manifest.as_ref();
        let text = decode_text(&read_at_most(path, MAX_MANIFEST_BYTES)?);
        let stored = CheckedManifest::parse(
            &text.map_err(|_| manifest::unusable("the manifest is not UTF-8 text"))?,
        )?;
        let code = read_at_most(
            &path.with_extension(code_extension(stored.chip)),
            MAX_CODE_BYTES,
        )?;
        let (spec, binary) = stored.with_code(&code)?;
        Ok(Self { spec, binary })
    }

    /// JSON that says what the code computes and how it is launched.
    pub fn manifest(&self) -> String {
        manifest::write(&self.spec, &self.binary)
    }

    /// PTX text, or an AMD code object.
    pub fn code(&self) -> &[u8] {
        &self.binary.code
    }

    /// The chip that the kernel was compiled for.
    pub fn chip(&self) -> Chip {
        self.binary.chip
    }

    /// The recipe that the kernel was compiled from.
    pub fn recipe(&self) -> &Recipe {
        &self.spec.signature.recipe
    }

    /// Loads the code as [`Backend::Cuda`](crate::Backend::Cuda) or
    /// [`Backend::Hip`](crate::Backend::Hip) would: into this thread's context, or else the first
    /// device's. The kernel is not cached.
    pub fn load(&self) -> Result<Kernel> {
        let vendor = self.chip().vendor();
        let engine = Device::current(vendor)?.load(&self.binary)?;
        Ok(Kernel::from_engine(
            self.spec.clone(),
            backend_of(vendor),
            Box::new(engine),
        ))
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.spec
    }

    #[cfg(feature = "aot")]
    pub(crate) fn plan(&self) -> &crate::schedule::gpu::Plan {
        &self.binary.plan
    }

    pub(crate) fn code_extension(&self) -> &'static str {
        code_extension(self.chip())
    }
}

fn code_extension(chip: Chip) -> &'static str {
    if chip.vendor() == Vendor::Nvidia {
        "ptx"
    } else {
        "hsaco"
    }
}

fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| match file.take(limit + 1).read_to_end(&mut bytes)? {
            length if length as u64 > limit => {
                Err(io::Error::other(format!("it is over {} MiB", limit >> 20)))
            }
            _ => Ok(bytes),
        });
    read.map_err(|source| Error::Read {
        path: path.to_owned(),
        source,
    })
}

impl fmt::Debug for GpuBinary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = self.spec.signature.operation;
        let input = self.spec.signature.input;
        write!(
            f,
            "GpuBinary({operation} {} for {input} on {})",
            self.recipe().name(),
            self.chip()
        )
    }
}

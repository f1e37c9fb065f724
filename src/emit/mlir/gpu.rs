//! From a GPU kernel's loop programs to PTX or a code object.

use melior::ir::attribute::ArrayAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{AttributeLike, BlockLike};

use super::code_object::link;
use super::object::{self, Form};
use super::pipeline::{Session, on_large_stack};
use super::print::gpu_module;
use super::ptx;
use crate::chip::{Capabilities, Vendor};
use crate::loops::Function;
use crate::schedule::gpu::GpuKernel;
use crate::{Chip, Error, Result};

const MAX_LINES: usize = 100_000;

/// The text of a GPU module that holds these functions.
pub(crate) fn text(functions: &[Function], chip: Chip) -> String {
    gpu_module(functions, chip)
}

/// The module with all of a kernel's functions, if the vendor's back end can take it in good time.
pub(in crate::emit) fn module(kernel: &GpuKernel) -> Result<String> {
    kernel.size.check(kernel.chip.vendor())?;
    let text = text(&kernel.functions()?, kernel.chip);
    if text.lines().count() > MAX_LINES {
        return Err(Error::TooComplex(format!(
            "it takes more than {MAX_LINES} lines of MLIR, the most for a GPU"
        )));
    }
    Ok(text)
}

/// The passes that leave only the `llvm` dialect and the vendor's own.
pub(crate) fn lowering(chip: Chip) -> String {
    let to_vendor = match chip.vendor() {
        Vendor::Nvidia => "convert-gpu-to-nvvm".to_owned(),
        Vendor::Amd => format!(
            "convert-gpu-to-rocdl{{chipset={}}}",
            chip.capabilities().processor
        ),
    };
    format!("gpu.module({to_vendor},reconcile-unrealized-casts)")
}

/// Compiles a kernel to PTX text, or to an AMD code object.
pub(crate) fn compile(kernel: &GpuKernel) -> Result<Vec<u8>> {
    match kernel.chip.vendor() {
        Vendor::Nvidia => assembly(kernel).map(String::into_bytes),
        Vendor::Amd => link(&for_amd(&module(kernel)?, kernel.chip, Form::Object)?),
    }
}

/// PTX, or AMD's assembly language.
pub(crate) fn assembly(kernel: &GpuKernel) -> Result<String> {
    let (text, chip) = (&module(kernel)?, kernel.chip);
    Ok(match chip.vendor() {
        Vendor::Nvidia => {
            ptx::with_scalar_sums(&String::from_utf8_lossy(&serialize(text, chip, "isa")?))
        }
        Vendor::Amd => String::from_utf8_lossy(&for_amd(text, chip, Form::Assembly)?).into_owned(),
    })
}

/// MLIR gives no object without running a linker, so LLVM takes over from its optimized IR.
pub(super) fn for_amd(text: &str, chip: Chip, form: Form) -> Result<Vec<u8>> {
    let bitcode = serialize(text, chip, "llvm")?;
    on_large_stack(|| object::for_amd(&bitcode, chip.capabilities(), form))
}

fn serialize(text: &str, chip: Chip, format: &str) -> Result<Vec<u8>> {
    let Capabilities {
        vendor,
        processor,
        features,
        ..
    } = chip.capabilities();
    let target = match vendor {
        Vendor::Nvidia => format!("nvvm-attach-target{{chip={processor} features={features} O=3}}"),
        // Version 5 of the code object loads on more releases of ROCm than the default does.
        Vendor::Amd => {
            format!("rocdl-attach-target{{chip={processor} features={features} abi=500 O=3}}")
        }
    };
    let passes = format!(
        "{target},{},gpu-module-to-binary{{format={format}}}",
        lowering(chip)
    );
    on_large_stack(|| {
        let session = Session::new();
        let mut module = session.parse(text)?;
        session.run(&mut module, &passes)?;
        let objects = module
            .body()
            .first_operation()
            .and_then(|binary| binary.attribute("objects").ok());
        let object =
            objects.and_then(|objects| ArrayAttribute::try_from(objects).ok()?.element(0).ok());
        let object = object.ok_or_else(|| session.failure("MLIR made no GPU object"))?;
        // SAFETY: `gpu.binary` holds only object attributes, and their bytes live as long as the
        // context.
        let code = unsafe { mlir_sys::mlirGPUObjectAttrGetObject(object.to_raw()) };
        // SAFETY: as above.
        Ok(unsafe { std::slice::from_raw_parts(code.data.cast::<u8>(), code.length) }.to_vec())
    })
}

//! The steps into LLVM that the JIT, object files and GPU code share.

use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;
use std::sync::Once;

use llvm_sys::prelude::{LLVMContextRef, LLVMModuleRef};
use llvm_sys::{core, target};
use melior::ir::Module;

use super::pipeline::Session;
use crate::{Error, Result};

pub(super) fn register_code_generators() {
    const STEPS: &[unsafe extern "C" fn()] = &[
        target::LLVMInitializeX86TargetInfo,
        target::LLVMInitializeX86Target,
        target::LLVMInitializeX86TargetMC,
        target::LLVMInitializeX86AsmPrinter,
        // The check of the CPU and the change of the floating-point mode are inline assembly.
        target::LLVMInitializeX86AsmParser,
        target::LLVMInitializeAArch64TargetInfo,
        target::LLVMInitializeAArch64Target,
        target::LLVMInitializeAArch64TargetMC,
        target::LLVMInitializeAArch64AsmPrinter,
        target::LLVMInitializeAArch64AsmParser,
        target::LLVMInitializeRISCVTargetInfo,
        target::LLVMInitializeRISCVTarget,
        target::LLVMInitializeRISCVTargetMC,
        target::LLVMInitializeRISCVAsmPrinter,
        target::LLVMInitializeRISCVAsmParser,
        target::LLVMInitializeWebAssemblyTargetInfo,
        target::LLVMInitializeWebAssemblyTarget,
        target::LLVMInitializeWebAssemblyTargetMC,
        target::LLVMInitializeWebAssemblyAsmPrinter,
    ];
    static ONCE: Once = Once::new();
    // SAFETY: each only adds to LLVM's list of targets.
    ONCE.call_once(|| STEPS.iter().for_each(|step| unsafe { step() }));
}

/// # Safety
///
/// The context must be alive, and used by no other thread. The result belongs to it.
pub(super) unsafe fn translate(
    session: &Session,
    module: &Module,
    context: LLVMContextRef,
) -> Result<LLVMModuleRef> {
    // SAFETY: the caller's promise.
    let translated = unsafe {
        mlir_sys::mlirTranslateModuleToLLVMIR(module.as_operation().to_raw(), context.cast())
    };
    if translated.is_null() {
        Err(session.failure("LLVM refused the module"))
    } else {
        Ok(translated.cast())
    }
}

/// One of LLD's programs: beside the MLIR that this was built with, or else on the PATH.
pub(crate) fn find_linker(name: &str) -> Option<PathBuf> {
    let beside_mlir = option_env!("MLIR_SYS_220_PREFIX")
        .map(|prefix| PathBuf::from(prefix).join("bin").join(name));
    let mut names = beside_mlir
        .into_iter()
        .chain([format!("{name}-22").into(), name.into()]);
    names.find_map(|name| which::which(name).ok())
}

pub(super) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::Compile(error.to_string()))
}

/// # Safety
///
/// The text must be one that LLVM has left to its caller to free.
pub(super) unsafe fn taken(text: *mut c_char) -> CString {
    // SAFETY: it is freed once it is copied.
    unsafe {
        let copy = CStr::from_ptr(text).to_owned();
        core::LLVMDisposeMessage(text);
        copy
    }
}

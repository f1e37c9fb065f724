//! What LLVM says while it generates code: its errors, and the size of each function's frame.

use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};

use llvm_sys::prelude::{LLVMDiagnosticInfoRef, LLVMModuleRef};
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMDiagnosticSeverity, core};

use super::llvm::taken;
use crate::schedule::cpu::Frames;
use crate::{Error, Result};

/// Each message, and whether it is an error.
#[derive(Default)]
pub(super) struct Diagnostics(Mutex<Vec<(String, bool)>>);

impl Diagnostics {
    /// Collects the diagnostics of the module's context. LLVM's C interface tells a frame's size
    /// only in the warning that it is too large, so each function gets a limit of zero.
    ///
    /// # Safety
    ///
    /// The module must be alive, and used by no other thread. `self` must not move or go while code
    /// is generated for it.
    pub unsafe fn listen(&self, module: LLVMModuleRef) {
        const LIMIT: &str = "warn-stack-size";
        // SAFETY: the caller's promise. LLVM copies the two strings, whose lengths it is given.
        unsafe {
            let context = core::LLVMGetModuleContext(module);
            core::LLVMContextSetDiagnosticHandler(
                context,
                Some(collect),
                std::ptr::from_ref(self).cast_mut().cast(),
            );
            let limit = core::LLVMCreateStringAttribute(
                context,
                LIMIT.as_ptr().cast(),
                LIMIT.len() as u32,
                c"0".as_ptr(),
                1,
            );
            let mut function = core::LLVMGetFirstFunction(module);
            while !function.is_null() {
                core::LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, limit);
                function = core::LLVMGetNextFunction(function);
            }
        }
    }

    /// The frames of the code that has been generated, or the first error.
    pub fn frames(&self) -> Result<Frames> {
        let messages = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        match messages.iter().find(|(_, is_error)| *is_error) {
            Some((error, _)) => Err(Error::Compile(error.clone())),
            None => Ok(Frames(
                messages
                    .iter()
                    .filter_map(|(message, _)| frame_in(message))
                    .collect(),
            )),
        }
    }
}

extern "C" fn collect(info: LLVMDiagnosticInfoRef, sink: *mut c_void) {
    // SAFETY: `listen` gave this pointer, and its caller keeps it valid.
    let diagnostics = unsafe { &*sink.cast::<Diagnostics>() };
    // SAFETY: the diagnostic lives throughout the call, and its description is ours to free.
    let (text, severity) = unsafe {
        (
            taken(core::LLVMGetDiagInfoDescription(info)),
            core::LLVMGetDiagInfoSeverity(info),
        )
    };
    let is_error = severity == LLVMDiagnosticSeverity::LLVMDSError;
    let mut messages = diagnostics.0.lock().unwrap_or_else(PoisonError::into_inner);
    messages.push((text.to_string_lossy().into_owned(), is_error));
}

/// Reads "stack frame size (BYTES) exceeds limit (0) in function 'SYMBOL'".
fn frame_in(message: &str) -> Option<(String, usize)> {
    let (bytes, rest) = message
        .split_once("stack frame size (")?
        .1
        .split_once(')')?;
    let symbol = rest.split('\'').nth(1)?;
    Some((symbol.to_owned(), bytes.parse().ok()?))
}

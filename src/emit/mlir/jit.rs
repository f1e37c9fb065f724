//! Machine code for this machine, from a module in MLIR's `llvm` dialect.
//!
//! It uses LLVM's JIT directly. MLIR's execution engine always reports to `perf`, so with Debian's
//! LLVM every process would leave a file with a copy of all its code.

use std::ffi::{CStr, CString};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use llvm_sys::core;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use llvm_sys::orc2::{self, lljit};
use llvm_sys::prelude::LLVMModuleRef;
use melior::ir::Module;

use super::diagnostics::Diagnostics;
use super::llvm::{c_string, register_code_generators, translate};
use super::pipeline::Session;
use crate::schedule::cpu::Frames;
use crate::{Error, Result};

/// Whether the JIT has a code generator for this machine, which is then a 64-bit little-endian one.
pub(crate) const IS_SUPPORTED: bool = cfg!(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_pointer_width = "64",
    target_endian = "little"
));

/// The name of the wrapper that [`Jit::new`] adds.
pub(crate) const WRAPPER: &str = "narrowcast_wrapper";

/// LLVM's JIT with one module, whose machine code it owns.
pub(crate) struct Jit(lljit::LLVMOrcLLJITRef, Arc<Diagnostics>);

// SAFETY: the JIT owns its module's context, and locks its own state.
unsafe impl Send for Jit {}
// SAFETY: as above.
unsafe impl Sync for Jit {}

impl Jit {
    /// Adds a module to a new JIT for this CPU. Code generation is optimized, but no IR pass runs.
    ///
    /// `wrapped` may name a function of 64-bit integers without a result. [`WRAPPER`] then calls it
    /// with the entries of the array that it is given.
    pub fn new(session: &Session, module: &Module, wrapped: Option<&str>) -> Result<Self> {
        let jit = Self::empty()?;
        let wrapped = wrapped.map(c_string).transpose()?;
        // SAFETY: the MLIR module is alive. The holder owns the context, and the JIT takes the
        // translated module with a share of the holder, also if it fails. The diagnostics go only
        // after the JIT.
        unsafe {
            let context = core::LLVMContextCreate();
            let holder = orc2::LLVMOrcCreateNewThreadSafeContextFromLLVMContext(context);
            let added = translate(session, module, context).and_then(|translated| {
                core::LLVMSetTarget(translated, lljit::LLVMOrcLLJITGetTripleString(jit.0));
                jit.1.listen(translated);
                wrapped.inspect(|name| add_wrapper(translated, name));
                let library = lljit::LLVMOrcLLJITGetMainJITDylib(jit.0);
                let module = orc2::LLVMOrcCreateNewThreadSafeModule(translated, holder);
                checked(lljit::LLVMOrcLLJITAddLLVMIRModule(jit.0, library, module))
            });
            orc2::LLVMOrcDisposeThreadSafeContext(holder);
            added.map(|()| jit)
        }
    }

    fn empty() -> Result<Self> {
        register_code_generators();
        let mut raw = ptr::null_mut();
        // SAFETY: without a builder, the JIT has its defaults for the host.
        unsafe { checked(lljit::LLVMOrcCreateLLJIT(&mut raw, ptr::null_mut())) }?;
        Ok(Self(raw, Arc::default()))
    }

    /// The address of a function, which stays valid while `self` lives. The first call generates
    /// the code.
    pub fn function(&self, name: &str) -> Result<NonNull<()>> {
        let mut address = 0;
        let symbol = c_string(name)?;
        // SAFETY: the JIT is alive, and only reads the name.
        unsafe {
            checked(lljit::LLVMOrcLLJITLookup(
                self.0,
                &mut address,
                symbol.as_ptr(),
            ))
        }?;
        NonNull::new(address as *mut ())
            .ok_or_else(|| Error::Compile(format!("LLVM could not link `{name}`")))
    }

    /// The frames of the code that has been generated, unless LLVM has reported an error in it.
    pub fn frames(&self) -> Result<Frames> {
        self.1.frames()
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        // SAFETY: this is the JIT's only owner.
        _ = unsafe { checked(lljit::LLVMOrcDisposeLLJIT(self.0)) };
    }
}

/// # Safety
///
/// The error must be null, or else the caller's to give away.
unsafe fn checked(error: LLVMErrorRef) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the message replaces the error, and is freed once it is copied.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeErrorMessage(message);
        Err(Error::Compile(text))
    }
}

/// Adds [`WRAPPER`]. If `wrapped` is missing it adds nothing, so that the lookup fails.
///
/// # Safety
///
/// The module must be alive, and used by no other thread.
unsafe fn add_wrapper(module: LLVMModuleRef, wrapped: &CStr) {
    let name = CString::new(WRAPPER).unwrap_or_default();
    let unnamed = c"".as_ptr();
    // SAFETY: every type and value is of the module's context, and the call has the callee's own
    // types.
    unsafe {
        let context = core::LLVMGetModuleContext(module);
        let callee = core::LLVMGetNamedFunction(module, wrapped.as_ptr());
        if callee.is_null() {
            return;
        }
        let mut pointer = core::LLVMPointerTypeInContext(context, 0);
        let word = core::LLVMInt64TypeInContext(context);
        let ty = core::LLVMFunctionType(core::LLVMVoidTypeInContext(context), &mut pointer, 1, 0);
        let wrapper = core::LLVMAddFunction(module, name.as_ptr(), ty);
        let b = core::LLVMCreateBuilderInContext(context);
        core::LLVMPositionBuilderAtEnd(
            b,
            core::LLVMAppendBasicBlockInContext(context, wrapper, unnamed),
        );
        let array = core::LLVMGetParam(wrapper, 0);
        let count = core::LLVMCountParams(callee);
        let load = |position: u32| {
            let at = core::LLVMBuildGEP2(
                b,
                word,
                array,
                &mut core::LLVMConstInt(word, position.into(), 0),
                1,
                unnamed,
            );
            core::LLVMBuildLoad2(
                b,
                core::LLVMTypeOf(core::LLVMGetParam(callee, position)),
                at,
                unnamed,
            )
        };
        let mut args: Vec<_> = (0..count).map(load).collect();
        core::LLVMBuildCall2(
            b,
            core::LLVMGlobalGetValueType(callee),
            callee,
            args.as_mut_ptr(),
            count,
            unnamed,
        );
        core::LLVMBuildRetVoid(b);
        core::LLVMDisposeBuilder(b);
    }
}

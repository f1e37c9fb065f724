//! An object file or assembly text for any machine, from a module in MLIR's `llvm` dialect.

use std::{ptr, slice};

use llvm_sys::target_machine::{self as tm, LLVMCodeGenFileType};
use llvm_sys::{core, target};
use melior::ir::Module;

use super::diagnostics::Diagnostics;
use super::llvm::{c_string, register_code_generators, taken, translate};
use super::pipeline::Session;
use crate::emit::machine::{Machine, Processor};
use crate::schedule::cpu::Frames;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Object,
    Assembly,
}

/// Generates code for a machine. Functions that name no CPU get the architecture's baseline. No IR
/// pass runs, as in the JIT.
pub(in crate::emit) fn emit(
    session: &Session,
    module: &Module,
    machine: &Machine,
    form: Form,
) -> Result<(Vec<u8>, Frames)> {
    let generator = TargetMachine::new(machine)?;
    let kind = match form {
        Form::Object => LLVMCodeGenFileType::LLVMObjectFile,
        Form::Assembly => LLVMCodeGenFileType::LLVMAssemblyFile,
    };
    let diagnostics = Diagnostics::default();
    // SAFETY: the context is ours, and disposing of it frees the translated module too.
    // `diagnostics` outlives both.
    let bytes = unsafe {
        let context = core::LLVMContextCreate();
        let bytes = translate(session, module, context).and_then(|module| {
            diagnostics.listen(module);
            generator.emit(module, kind)
        });
        core::LLVMContextDispose(context);
        bytes
    };
    Ok((bytes?, diagnostics.frames()?))
}

struct TargetMachine(tm::LLVMTargetMachineRef);

impl TargetMachine {
    fn new(machine: &Machine) -> Result<Self> {
        register_code_generators();
        let (cpu, features, abi) = match machine.processor {
            Processor::X86(_) => (c"x86-64", c"", c""),
            Processor::Aarch64 => (c"generic", c"", c""),
            Processor::Riscv64 => (c"generic-rv64", c"+m,+a,+f,+d,+c", c"lp64d"),
            Processor::Wasm32 => (c"mvp", c"", c""),
        };
        let triple = c_string(&machine.llvm_triple())?;
        let mut target = ptr::null_mut();
        let mut message = ptr::null_mut();
        // SAFETY: LLVM copies the strings and the options, and sets either the target or the
        // message.
        unsafe {
            let triple = taken(tm::LLVMNormalizeTargetTriple(triple.as_ptr()));
            if tm::LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, &mut message) != 0 {
                return Err(Error::Compile(
                    taken(message).to_string_lossy().into_owned(),
                ));
            }
            let options = tm::LLVMCreateTargetMachineOptions();
            tm::LLVMTargetMachineOptionsSetCPU(options, cpu.as_ptr());
            tm::LLVMTargetMachineOptionsSetFeatures(options, features.as_ptr());
            tm::LLVMTargetMachineOptionsSetABI(options, abi.as_ptr());
            tm::LLVMTargetMachineOptionsSetRelocMode(options, tm::LLVMRelocMode::LLVMRelocPIC);
            let generator =
                tm::LLVMCreateTargetMachineWithOptions(target, triple.as_ptr(), options);
            tm::LLVMDisposeTargetMachineOptions(options);
            Ok(Self(generator))
        }
    }

    /// # Safety
    ///
    /// The module must be alive, and used by no other thread.
    unsafe fn emit(
        &self,
        module: llvm_sys::prelude::LLVMModuleRef,
        kind: LLVMCodeGenFileType,
    ) -> Result<Vec<u8>> {
        let mut message = ptr::null_mut();
        let mut buffer = ptr::null_mut();
        // SAFETY: the module copies the triple and the layout. Either the message or the buffer is
        // set, and it is freed once it is copied.
        unsafe {
            core::LLVMSetTarget(
                module,
                taken(tm::LLVMGetTargetMachineTriple(self.0)).as_ptr(),
            );
            let layout = tm::LLVMCreateTargetDataLayout(self.0);
            target::LLVMSetModuleDataLayout(module, layout);
            target::LLVMDisposeTargetData(layout);
            if tm::LLVMTargetMachineEmitToMemoryBuffer(
                self.0,
                module,
                kind,
                &mut message,
                &mut buffer,
            ) != 0
            {
                return Err(Error::Compile(
                    taken(message).to_string_lossy().into_owned(),
                ));
            }
            let start = core::LLVMGetBufferStart(buffer).cast();
            let bytes = slice::from_raw_parts(start, core::LLVMGetBufferSize(buffer)).to_vec();
            core::LLVMDisposeMemoryBuffer(buffer);
            Ok(bytes)
        }
    }
}

impl Drop for TargetMachine {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { tm::LLVMDisposeTargetMachine(self.0) }
    }
}

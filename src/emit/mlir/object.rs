//! An object file or assembly text for any machine, from a module in MLIR's `llvm` dialect.

use std::{ptr, slice};

use llvm_sys::bit_reader::LLVMParseBitcodeInContext2;
use llvm_sys::prelude::{LLVMContextRef, LLVMModuleRef};
use llvm_sys::target_machine::{self as tm, LLVMCodeGenFileType, LLVMCodeGenOptLevel};
use llvm_sys::{core, target};
use melior::ir::Module;

use super::diagnostics::Diagnostics;
use super::llvm::{c_string, register_code_generators, taken, translate};
use super::pipeline::Session;
use crate::chip::Capabilities;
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
    let (cpu, features, abi) = match machine.processor {
        Processor::X86(_) => ("x86-64", "", ""),
        Processor::Aarch64 => ("generic", "", ""),
        Processor::Riscv64 => ("generic-rv64", "+m,+a,+f,+d,+c", "lp64d"),
        Processor::Wasm32 => ("mvp", "", ""),
    };
    let names = [&machine.llvm_triple(), cpu, features, abi];
    let generator = TargetMachine::new(names, LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault)?;
    // SAFETY: the context is alive, and only this thread has it.
    generator.generate(form, |context| unsafe {
        translate(session, module, context)
    })
}

/// Code for an AMD GPU, from the bitcode that MLIR has made for it. That also registers the target.
pub(super) fn for_amd(bitcode: &[u8], chip: &Capabilities, form: Form) -> Result<Vec<u8>> {
    let names = ["amdgcn-amd-amdhsa", chip.processor, chip.features, ""];
    let generator = TargetMachine::new(names, LLVMCodeGenOptLevel::LLVMCodeGenLevelAggressive)?;
    let read = |context| {
        let mut module = ptr::null_mut();
        // SAFETY: the buffer only borrows the bytes, and the module needs neither once it is read.
        let has_failed = unsafe {
            let buffer = core::LLVMCreateMemoryBufferWithMemoryRange(
                bitcode.as_ptr().cast(),
                bitcode.len(),
                c"".as_ptr(),
                0,
            );
            let status = LLVMParseBitcodeInContext2(context, buffer, &mut module);
            core::LLVMDisposeMemoryBuffer(buffer);
            status != 0
        };
        if has_failed {
            return Err(Error::Compile("LLVM cannot read MLIR's bitcode".into()));
        }
        Ok(module)
    };
    Ok(generator.generate(form, read)?.0)
}

struct TargetMachine(tm::LLVMTargetMachineRef);

impl TargetMachine {
    fn new([triple, cpu, features, abi]: [&str; 4], level: LLVMCodeGenOptLevel) -> Result<Self> {
        register_code_generators();
        let (cpu, features, abi) = (c_string(cpu)?, c_string(features)?, c_string(abi)?);
        let triple = c_string(triple)?;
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
            tm::LLVMTargetMachineOptionsSetCodeGenOptLevel(options, level);
            tm::LLVMTargetMachineOptionsSetRelocMode(options, tm::LLVMRelocMode::LLVMRelocPIC);
            let generator =
                tm::LLVMCreateTargetMachineWithOptions(target, triple.as_ptr(), options);
            tm::LLVMDisposeTargetMachineOptions(options);
            Ok(Self(generator))
        }
    }

    /// Generates code for the module that `load` puts into a new context.
    fn generate(
        &self,
        form: Form,
        load: impl FnOnce(LLVMContextRef) -> Result<LLVMModuleRef>,
    ) -> Result<(Vec<u8>, Frames)> {
        let kind = match form {
            Form::Object => LLVMCodeGenFileType::LLVMObjectFile,
            Form::Assembly => LLVMCodeGenFileType::LLVMAssemblyFile,
        };
        let diagnostics = Diagnostics::default();
        // SAFETY: the context is ours, and disposing of it frees the module too. `diagnostics` outlives both.
        let bytes = unsafe {
            let context = core::LLVMContextCreate();
            let bytes = load(context).and_then(|module| {
                diagnostics.listen(module);
                self.emit(module, kind)
            });
            core::LLVMContextDispose(context);
            bytes
        };
        Ok((bytes?, diagnostics.frames()?))
    }

    /// # Safety
    ///
    /// The module must be alive, and used by no other thread.
    unsafe fn emit(&self, module: LLVMModuleRef, kind: LLVMCodeGenFileType) -> Result<Vec<u8>> {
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

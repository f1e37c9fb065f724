//! From loop programs to a CPU's code through LLVM: in memory, in an object, or as text for another
//! compiler.

use melior::ir::Module;

use super::cpu::Instructions;
use super::jit::Jit;
use super::object::{self, Form};
use super::pipeline::{Session, on_large_stack};
use super::print::CpuModule;
use crate::emit::Compiled;
use crate::emit::float_mode::Exchange;
use crate::emit::machine::Processor;
use crate::emit::program::Program;
use crate::loops::Function;
use crate::schedule::cpu::Frames;
use crate::{Backend, Result};

const PASSES: &str = "cse,convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts";

/// Compiles functions into this process. The CPU must support `instructions`.
pub(crate) fn jit(
    functions: &[Function],
    wanted: &[String],
    instructions: Instructions,
) -> Result<Compiled> {
    let (code, addresses) = lowered(
        &CpuModule::Jit(instructions).print(functions),
        |session, module| {
            let code = Jit::new(session, module, None)?;
            let address = |name: &String| Ok(code.function(name)?.as_ptr().expose_provenance());
            let addresses = wanted.iter().map(address).collect::<Result<_>>()?;
            Ok((code, addresses))
        },
    )?;
    Ok(Compiled {
        addresses,
        frames: code.frames()?,
        code: Box::new(code),
    })
}

pub(in crate::emit) fn text(program: &Program) -> Result<String> {
    let machine = &program.machines[0];
    let exchange = (machine.processor != Processor::Wasm32)
        .then(|| Exchange::of(machine.triple.architecture, Backend::Llvm))
        .transpose()?;
    Ok(CpuModule::Object(program, exchange).print(&program.functions))
}

pub(in crate::emit) fn emit(program: &Program, form: Form) -> Result<(Vec<u8>, Frames)> {
    lowered(&text(program)?, |session, module| {
        object::emit(session, module, &program.machines[0], form)
    })
}

/// Lowers a module to the `llvm` dialect, and returns what `finish` makes of it.
fn lowered<T: Send>(
    text: &str,
    finish: impl FnOnce(&Session, &Module) -> Result<T> + Send,
) -> Result<T> {
    on_large_stack(|| {
        let session = Session::new();
        let mut module = session.parse(text)?;
        session.run(&mut module, PASSES)?;
        finish(&session, &module)
    })
}

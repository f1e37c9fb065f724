//! Object files and listings, from whichever back end is asked for.

use narrowcast_ir::named_enum;

use super::cranelift;
use super::machine::Machine;
#[cfg(feature = "mlir")]
use super::mlir::{self, object::Form};
use super::program::Program;
use crate::loops::Function;
use crate::name::Name;
use crate::schedule::cpu::entry::Exports;
use crate::schedule::cpu::{CpuTarget, StackUse};
use crate::spec::Spec;
use crate::{Backend, Chip, Error, Result};

named_enum! {
    /// A stage of compilation that can be printed.
    pub(crate) enum Listing as "kind of listing" {
        Ir = "ir",
        Loops = "loops",
        Clif = "clif",
        Mlir = "mlir",
        Asm = "asm",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generator {
    Cranelift,
    #[cfg(feature = "mlir")]
    Llvm,
}

impl Generator {
    pub fn backend(self) -> Backend {
        match self {
            Self::Cranelift => Backend::Cranelift,
            #[cfg(feature = "mlir")]
            Self::Llvm => Backend::Llvm,
        }
    }

    fn target(self, machine: &Machine) -> Result<CpuTarget> {
        Ok(match self {
            Self::Cranelift => cranelift::target(&*cranelift::object::vector_isa(machine)?),
            #[cfg(feature = "mlir")]
            Self::Llvm => mlir::cpu::Instructions::of(machine).target(),
        })
    }
}

/// A kernel that is scheduled for a code generator, and for a machine at each of its levels.
pub(crate) struct Standalone<'a> {
    /// The kernel for each of `machines`.
    pub levels: Vec<Exports<'a>>,
    /// One machine, or several that differ only in their x86-64 level, which rises.
    pub machines: &'a [Machine],
    pub generator: Generator,
}

pub(crate) struct Object {
    pub bytes: Vec<u8>,
    /// The stack use of each of the kernel's operations, at whichever level takes most.
    pub stacks: Vec<StackUse>,
}

impl Object {
    /// The most stack that any call takes.
    pub fn stack_bytes(&self) -> usize {
        let stacks = self.stacks.iter().map(|stack| stack.without_workspace);
        stacks.max().unwrap_or(0)
    }
}

impl<'a> Standalone<'a> {
    pub fn new(
        name: &'a Name,
        specs: &'a [Spec],
        machines: &'a [Machine],
        generator: Generator,
    ) -> Result<Self> {
        let level = |machine: &Machine| {
            let target = generator.target(machine)?;
            let mut exports = Exports::new(name, specs, Some(machine.check()), &target)?;
            exports.platform = machine.platform();
            if machines.len() > 1 {
                exports.name_level();
            }
            Ok(exports)
        };
        Ok(Self {
            levels: machines.iter().map(level).collect::<Result<_>>()?,
            machines,
            generator,
        })
    }

    /// The kernel at its lowest level. The others have the same C functions and phases.
    pub fn exports(&self) -> &Exports<'a> {
        &self.levels[0]
    }

    /// The least that the kernel runs on.
    pub fn machine(&self) -> &'a Machine {
        &self.machines[0]
    }

    fn program(&self) -> Result<Program<'a>> {
        Program::new(&self.levels, self.machines)
    }

    pub fn object(&self) -> Result<Object> {
        let program = self.program()?;
        let (bytes, frames) = match self.generator {
            Generator::Cranelift => cranelift::object::object(self.exports().name, &program)?,
            #[cfg(feature = "mlir")]
            Generator::Llvm => mlir::host::emit(&program, Form::Object)?,
        };
        let stack = |number: usize| {
            let levels = self.levels.iter();
            let uses = levels.map(|level| level.operations[number].stack_use(&frames));
            uses.reduce(StackUse::max)
        };
        Ok(Object {
            bytes,
            stacks: (0..self.exports().operations.len())
                .filter_map(stack)
                .collect(),
        })
    }

    pub fn listing(&self, listing: Listing) -> Result<String> {
        match (listing, self.generator) {
            (Listing::Ir, _) => self.ir(),
            (Listing::Loops, _) => Ok(loops(&self.program()?.functions)),
            (Listing::Clif | Listing::Asm, Generator::Cranelift) => cranelift::object::listing(
                self.exports().name,
                &self.program()?,
                listing == Listing::Asm,
            ),
            (Listing::Mlir, Generator::Cranelift) => {
                Err(Error::Choice("only the llvm back end has MLIR".into()))
            }
            #[cfg(feature = "mlir")]
            (Listing::Clif, Generator::Llvm) => {
                Err(Error::Choice("only the cranelift back end has CLIF".into()))
            }
            #[cfg(feature = "mlir")]
            (Listing::Mlir, Generator::Llvm) => mlir::host::text(&self.program()?),
            #[cfg(feature = "mlir")]
            (Listing::Asm, Generator::Llvm) => {
                let (text, _) = mlir::host::emit(&self.program()?, Form::Assembly)?;
                Ok(String::from_utf8_lossy(&text).into_owned())
            }
        }
    }

    fn ir(&self) -> Result<String> {
        let mut stages = Vec::new();
        for (level, machine) in self.levels.iter().zip(self.machines) {
            let target = self.generator.target(machine)?.lanes;
            for operation in &level.operations {
                let listing = operation.spec.listing(&target)?;
                stages.push(format!("// {}\n\n{listing}", operation.symbol));
            }
        }
        Ok(stages.join("\n"))
    }
}

fn loops(functions: &[Function]) -> String {
    functions
        .iter()
        .map(Function::to_string)
        .collect::<Vec<_>>()
        .join("\n")
}

/// The kernel for a GPU, as text.
pub(crate) fn gpu_listing(spec: &Spec, chip: Chip, listing: Listing) -> Result<String> {
    #[cfg(feature = "gpu")]
    let kernel = || crate::schedule::gpu::GpuKernel::new(spec, chip);
    match listing {
        Listing::Ir => spec.listing(&chip.target()),
        #[cfg(feature = "gpu")]
        Listing::Loops => Ok(loops(&kernel()?.functions()?)),
        Listing::Clif => Err(Error::Choice(
            "Cranelift compiles only for CPUs: a chip has ir, loops, mlir and asm".into(),
        )),
        #[cfg(feature = "mlir")]
        Listing::Mlir => mlir::gpu::module(&kernel()?),
        #[cfg(feature = "mlir")]
        Listing::Asm => mlir::gpu::assembly(&kernel()?),
        #[cfg(not(feature = "mlir"))]
        _ => Err(Error::NeedsMlir(format!("compiling for {chip}"))),
    }
}

//! Object files and listings, from whichever back end is asked for.

use narrowcast_ir::named_enum;

use super::cranelift;
use super::machine::Machine;
#[cfg(feature = "mlir")]
use super::mlir::{self, object::Form};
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

    #[cfg_attr(
        not(feature = "mlir"),
        allow(unused_variables, reason = "Cranelift's is the same on every machine")
    )]
    fn target(self, machine: &Machine) -> CpuTarget {
        match self {
            Self::Cranelift => cranelift::target(),
            #[cfg(feature = "mlir")]
            Self::Llvm => mlir::cpu::Instructions::of(machine).target(),
        }
    }
}

/// A kernel that is scheduled for a machine and a code generator.
pub(crate) struct Standalone<'a> {
    pub exports: Exports<'a>,
    pub machine: &'a Machine,
    pub generator: Generator,
}

pub(crate) struct Object {
    pub bytes: Vec<u8>,
    /// The stack use of each of the kernel's operations.
    pub stacks: Vec<StackUse>,
}

impl<'a> Standalone<'a> {
    pub fn new(
        name: &'a Name,
        specs: &'a [Spec],
        machine: &'a Machine,
        generator: Generator,
    ) -> Result<Self> {
        let exports = Exports::new(
            name,
            specs,
            Some(machine.check()),
            &generator.target(machine),
        )?;
        Ok(Self {
            exports,
            machine,
            generator,
        })
    }

    pub fn object(&self) -> Result<Object> {
        let functions = self.exports.functions()?;
        let (bytes, frames) = match self.generator {
            Generator::Cranelift => {
                cranelift::object::object(self.exports.name, &functions, self.machine)?
            }
            #[cfg(feature = "mlir")]
            Generator::Llvm => mlir::host::emit(&functions, self.machine, Form::Object)?,
        };
        let stacks = self
            .exports
            .operations
            .iter()
            .map(|operation| operation.stack_use(&frames));
        Ok(Object {
            bytes,
            stacks: stacks.collect(),
        })
    }

    pub fn listing(&self, listing: Listing) -> Result<String> {
        let Self {
            exports,
            machine,
            generator,
        } = self;
        match (listing, generator) {
            (Listing::Ir, _) => self.ir(),
            (Listing::Loops, _) => Ok(loops(&exports.functions()?)),
            (Listing::Clif | Listing::Asm, Generator::Cranelift) => cranelift::object::listing(
                exports.name,
                &exports.functions()?,
                machine,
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
            (Listing::Mlir, Generator::Llvm) => mlir::host::text(&exports.functions()?, machine),
            #[cfg(feature = "mlir")]
            (Listing::Asm, Generator::Llvm) => {
                let (text, _) = mlir::host::emit(&exports.functions()?, machine, Form::Assembly)?;
                Ok(String::from_utf8_lossy(&text).into_owned())
            }
        }
    }

    fn ir(&self) -> Result<String> {
        let target = self.generator.target(self.machine).lanes;
        let stages = self.exports.operations.iter().map(|operation| {
            Ok(format!(
                "// {}\n\n{}",
                operation.function,
                operation.spec.listing(&target)?
            ))
        });
        Ok(stages.collect::<Result<Vec<_>>>()?.join("\n"))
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

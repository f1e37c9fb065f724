//! Object files and listings, from whichever back end is asked for.

use narrowcast_ir::named_enum;

use super::cpu::Vectors;
use super::entry::Exports;
use super::frames::{Frames, StackUse};
use super::{Spec, cranelift};
use crate::backend::machine::Machine;
use crate::name::Name;
use crate::{Backend, Chip, Error, Result};

named_enum! {
    /// A stage of compilation that can be printed.
    pub(crate) enum Listing as "kind of listing" {
        Ir = "ir",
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
        allow(unused_variables, reason = "Cranelift's are the same on every machine")
    )]
    fn vectors(self, machine: &Machine) -> Vectors {
        match self {
            Self::Cranelift => cranelift::vectors(),
            #[cfg(feature = "mlir")]
            Self::Llvm => super::mlir::host::cpu_of(machine).vectors(),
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
    /// For each of the kernel's operations.
    pub stacks: Vec<StackUse>,
}

impl<'a> Standalone<'a> {
    pub fn new(
        name: &'a Name,
        specs: &'a [Spec],
        machine: &'a Machine,
        generator: Generator,
    ) -> Result<Self> {
        let exports = Exports::new(name, specs, Some(machine.check()), &generator.vectors(machine))?;
        Ok(Self { exports, machine, generator })
    }

    pub fn object(&self) -> Result<Object> {
        let (bytes, frames) = match self.generator {
            Generator::Cranelift => {
                let mut frames = Frames::default();
                (cranelift::object::object(&self.exports, self.machine, &mut frames)?, frames)
            }
            #[cfg(feature = "mlir")]
            Generator::Llvm => {
                super::mlir::host::emit(&self.exports, self.machine, super::mlir::Form::Object)?
            }
        };
        let stacks = self.exports.operations.iter().map(|operation| operation.stack_use(&frames));
        Ok(Object { bytes, stacks: stacks.collect() })
    }

    pub fn listing(&self, listing: Listing) -> Result<String> {
        let Self { exports, machine, generator } = self;
        match (listing, generator) {
            (Listing::Ir, _) => self.ir(),
            (Listing::Clif, Generator::Cranelift) => cranelift::object::clif(exports, machine),
            (Listing::Asm, Generator::Cranelift) => cranelift::object::assembly(exports, machine),
            (Listing::Mlir, Generator::Cranelift) => {
                Err(Error::Choice("only the llvm back end has MLIR".into()))
            }
            #[cfg(feature = "mlir")]
            (Listing::Clif, Generator::Llvm) => {
                Err(Error::Choice("only the cranelift back end has CLIF".into()))
            }
            #[cfg(feature = "mlir")]
            (Listing::Mlir, Generator::Llvm) => super::mlir::host::source_for(exports, machine),
            #[cfg(feature = "mlir")]
            (Listing::Asm, Generator::Llvm) => {
                let (text, _) = super::mlir::host::emit(exports, machine, super::mlir::Form::Assembly)?;
                Ok(String::from_utf8_lossy(&text).into_owned())
            }
        }
    }

    fn ir(&self) -> Result<String> {
        let target = self.generator.vectors(self.machine).target;
        let stages = self.exports.operations.iter().map(|operation| {
            Ok(format!("// {}\n\n{}", operation.function, operation.spec.listing(&target)?))
        });
        Ok(stages.collect::<Result<Vec<_>>>()?.join("\n"))
    }
}

/// The kernel for a GPU, as text.
pub(crate) fn gpu_listing(spec: &Spec, chip: Chip, listing: Listing) -> Result<String> {
    #[cfg(feature = "mlir")]
    use super::mlir::gpu::{Source, assembly};
    match listing {
        Listing::Ir => spec.listing(&chip.target()),
        Listing::Clif => {
            Err(Error::Choice("Cranelift compiles only for CPUs: a chip has ir, mlir and asm".into()))
        }
        #[cfg(feature = "mlir")]
        Listing::Mlir => Source::new(spec, chip)?.module(),
        #[cfg(feature = "mlir")]
        Listing::Asm => assembly(&Source::new(spec, chip)?),
        #[cfg(not(feature = "mlir"))]
        Listing::Mlir | Listing::Asm => Err(Error::NeedsMlir(format!("compiling for {chip}"))),
    }
}

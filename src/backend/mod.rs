//! The back ends, and the calls that each of them answers.

mod cranelift;
mod native;
mod reference;

use narrowcast_ir::internal::{Port, Reduction, Signature, StageError, Stages};
use narrowcast_ir::named_enum;

use crate::layout::{Layout, Packing};
use crate::{Error, Result};

named_enum! {
    /// What runs a kernel. All give the same bytes.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Backend as "back end" {
        /// The fastest that this machine can run.
        #[default]
        Auto = "auto",
        /// The reference evaluator: slow and plain, and the definition of every result.
        Reference = "reference",
        /// Vector code from Cranelift's JIT.
        Cranelift = "cranelift",
    }
}

/// Everything that a kernel is specialized to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub signature: Signature,
    pub packing: Packing,
}

impl Spec {
    fn stages(&self) -> Result<Stages> {
        Stages::new(&self.signature).map_err(|error| match error {
            StageError::TooLarge => Error::TooComplex(error.to_string()),
            StageError::Invalid(_) => Error::Compile(error.to_string()),
        })
    }

    /// The bits from one entry of a port's array to the next, within a row.
    pub fn entry_bits(&self, port: Port) -> u32 {
        let Signature { input, output, .. } = self.signature;
        match port {
            Port::Input => input.format().bits(),
            Port::Output => output.format().bits(),
            Port::Part(part) => {
                let stored = self.signature.definition().part(part);
                stored.map_or(0, |stored| self.packing.entry_bits(part, &stored.format))
            }
        }
    }
}

/// The tensor-wide reductions of the pieces of a tensor seen so far, in the encoding of the engine that made them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Survey(pub [Option<u32>; Reduction::ALL.len()]);

/// One call's arguments, checked against the kernel: each port of the operation has a buffer that holds
/// all its rows, and the tensor is not empty.
pub(crate) struct Job<'a> {
    pub layout: &'a Layout,
    pub reads: [&'a [u8]; Port::COUNT],
    pub writes: [&'a mut [u8]; Port::COUNT],
    /// Bytes from one row to the next.
    pub strides: [usize; Port::COUNT],
    pub seed: u64,
    pub origin: (u64, u64),
    /// `None` for as many as rayon's current pool has.
    pub threads: Option<usize>,
}

pub(crate) trait Engine: Send + Sync {
    /// Folds the job's input, which is its only buffer, into `survey`.
    fn survey(&self, job: Job, survey: &mut Survey);

    /// Runs the operation. Tensor-wide reductions come from `survey` if there is one, and else from the input.
    fn run(&self, job: Job, survey: Option<&Survey>);
}

impl Backend {
    /// The back end that `Auto` stands for on this machine; any other is itself.
    pub(crate) fn resolve(self) -> Self {
        match self {
            Self::Auto if cranelift::host_isa().is_ok() => Self::Cranelift,
            Self::Auto => Self::Reference,
            chosen => chosen,
        }
    }

    pub(crate) fn compile(self, spec: &Spec) -> Result<Box<dyn Engine>> {
        match self.resolve() {
            Self::Cranelift => cranelift::compile(spec),
            _ => Ok(Box::new(reference::Reference(spec.clone()))),
        }
    }
}

named_enum! {
    /// A stage of compilation that can be printed.
    pub(crate) enum Listing as "kind of listing" {
        Ir = "ir",
        Clif = "clif",
        Asm = "asm",
    }
}

/// The kernel for this machine, as text.
pub(crate) fn listing(spec: &Spec, listing: Listing) -> Result<String> {
    match listing {
        Listing::Ir => Ok(spec.stages()?.to_string()),
        Listing::Clif => cranelift::clif(spec),
        Listing::Asm => cranelift::assembly(spec),
    }
}

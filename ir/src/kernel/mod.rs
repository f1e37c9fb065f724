//! The kernel IR: a recipe as a tile program, its rewrites, and its legalization to a lane program.
//!
//! Both levels are width-free SSA in which each value belongs to the tensor, a tile or an element.
//! Loops, vector widths and addresses are left to a back end's schedule.

pub mod lane;
mod legalize;
mod lower;
mod rewrite;
mod signature;
mod ssa;
mod step;
mod target;
pub mod tile;
mod verify;

use legalize::{MAX_LANE_OPERATIONS, legalize};
use lower::lower;
use rewrite::rewrite;
pub use signature::{Axis, Operation, Outputs, Port, Signature};
pub use ssa::{Dialect, Inst, Program, Store, Value};
pub use step::Step;
pub use target::{Conversion, Excess, Registers, Target};
use verify::{VerifyError, verify};

use crate::math::Level;
use crate::{Cast, Format};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StageError {
    #[error("it expands to more than {MAX_LANE_OPERATIONS} vector operations")]
    TooLarge,
    #[error(transparent)]
    Invalid(#[from] VerifyError),
}

/// One step of a kernel at each stage of compilation.
#[derive(Clone, Debug)]
pub struct Stages {
    pub lowered: tile::Program,
    pub rewritten: tile::Program,
    pub legalized: lane::Program,
}

impl Stages {
    /// Runs and verifies every stage.
    pub fn new(signature: &Signature, step: Step, target: &Target) -> Result<Self, StageError> {
        let lowered = lower(signature, step);
        verify(&lowered)?;
        let mut rewritten = rewrite(&lowered, target);
        if matches!(step, Step::Rotate(_)) && target.registers == Registers::Words {
            rewritten = rewrite::with_any_nan(&rewritten);
        }
        verify(&rewritten)?;
        let legalized = legalize(&rewritten, target).ok_or(StageError::TooLarge)?;
        let legalized = match step {
            Step::Main(axis) => legalized.for_output(axis.number()),
            Step::Fit(axis, _) => legalized.for_output(axis.number()).without_guards(),
            Step::Inline => legalized.for_output(Axis::Rows.number()),
            Step::Rotate(_) | Step::Unrotate => legalized.without_guards(),
            _ => legalized,
        };
        let legalized = if target.registers == Registers::Portable || legalized.hides_guards() {
            legalized.without_guards()
        } else {
            legalized
        };
        verify(&legalized)?;
        Ok(Self {
            lowered,
            rewritten,
            legalized,
        })
    }
}

/// A lane program without guards, from a code of one format at `Input` to that of another at
/// `Output`.
pub fn conversion(from: &Format, to: &Format, cast: Cast, target: &Target) -> lane::Program {
    let mut program = tile::Program::default();
    let code = program.push(
        tile::Op::Load(Port::Input, Level::Element, from.bits()),
        &[],
    );
    let exact = program.push(tile::Op::Decode(from.clone()), &[code]);
    let value = program.push(tile::Op::Encode(to.clone(), cast), &[exact]);
    program.stores.push(Store {
        port: Port::Output,
        level: Level::Element,
        value,
    });
    let legalized = legalize(&program, target).expect("one cast is short");
    legalized.without_guards()
}

impl std::fmt::Display for Stages {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "// tile program\n{}", self.lowered)?;
        writeln!(f, "// tile program, rewritten\n{}", self.rewritten)?;
        write!(f, "// lane program\n{}", self.legalized)
    }
}

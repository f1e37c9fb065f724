//! What LLVM compiles for a GPU in good time. Its AMD back end takes quadratic time on long blocks
//! and on spills.

use narrowcast_ir::internal::Level;
use narrowcast_ir::internal::lane::Program;

use crate::chip::Vendor;
use crate::{Error, Result};

const MAX_AMD_OPERATIONS: usize = 2048;
/// An AMD limit: over twice a thread's registers, and enough for the largest codebook.
const MAX_AMD_WORDS: usize = 1280;
/// A thread works on this many elements at once.
const WORDS_FOR_ELEMENTS: usize = 8;

/// The most that any of a kernel's programs asks for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ProgramSize {
    operations: usize,
    words: usize,
}

impl ProgramSize {
    pub fn with(self, program: &Program) -> Self {
        Self {
            operations: self.operations.max(program.values().len()),
            words: self.words.max(most_words_alive(program)),
        }
    }

    #[cfg_attr(
        not(feature = "mlir"),
        allow(dead_code, reason = "only LLVM has these limits")
    )]
    pub fn check(self, vendor: Vendor) -> Result<()> {
        let is_amd = vendor == Vendor::Amd;
        Err(Error::TooComplex(
            if is_amd && self.operations > MAX_AMD_OPERATIONS {
                format!(
                    "it expands to more than {MAX_AMD_OPERATIONS} vector operations, the most for an AMD GPU"
                )
            } else if is_amd && self.words > MAX_AMD_WORDS {
                let most = MAX_AMD_WORDS / WORDS_FOR_ELEMENTS;
                format!(
                    "it keeps more than {most} values for each element at once, the most for an AMD GPU"
                )
            } else {
                return Ok(());
            },
        ))
    }
}

fn most_words_alive(program: &Program) -> usize {
    let words = |value| match program[value].level {
        Level::Element => WORDS_FOR_ELEMENTS,
        Level::Constant => 0,
        _ => 1,
    };
    let mut is_used = vec![false; program.values().len()];
    let mut alive = 0;
    let mut most = 0;
    for value in program.values().rev() {
        if is_used[value.index()] {
            alive -= words(value);
        }
        for &arg in &program[value].args {
            if !std::mem::replace(&mut is_used[arg.index()], true) {
                alive += words(arg);
            }
        }
        most = most.max(alive);
    }
    most
}

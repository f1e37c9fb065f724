//! The x86-64 levels that a kernel has code for.

use std::collections::BTreeSet;

use super::target::{Target, TargetKind};
use crate::emit::machine::{Machine, Processor, X86Level};
use crate::emit::standalone::Generator;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Levels {
    /// The target's own level.
    Default,
    /// Every level that the target allows and the code generator can make.
    All,
    These(BTreeSet<X86Level>),
}

impl Levels {
    /// The target's machine at each level, from the lowest up. Other architectures have one.
    pub fn machines(&self, target: &Target, generator: Generator) -> Result<Vec<Machine>> {
        let machine = target.machine()?;
        let needs_llvm = |cause: &str, what: &dyn std::fmt::Display| {
            Err(if cfg!(feature = "mlir") {
                Error::Choice(format!("{cause}, so {what} needs the llvm back end"))
            } else {
                Error::NeedsMlir(format!("compiling for {what}"))
            })
        };
        let highest = if generator == Generator::Cranelift {
            X86Level::V3
        } else {
            X86Level::V4
        };
        let levels = match (self, machine.processor) {
            (Self::Default, Processor::X86(own)) => vec![own.min(highest)],
            (Self::All, Processor::X86(own)) => {
                let lowest = if matches!(target.0, TargetKind::Host) {
                    X86Level::V2
                } else {
                    own
                };
                let all = X86Level::ALL.iter().copied();
                all.filter(|level| (lowest..=highest).contains(level))
                    .collect()
            }
            (Self::These(levels), processor) => match levels.last() {
                None => {
                    return Err(Error::Choice(
                        "a kernel needs at least one x86-64 level".into(),
                    ));
                }
                Some(level) if processor.x86_level().is_none() => {
                    let triple = machine.triple;
                    return Err(Error::Choice(format!("{level} is no level of {triple}")));
                }
                Some(level) if *level > highest => {
                    return needs_llvm("Cranelift has no wide vectors", level);
                }
                Some(_) => levels.iter().copied().collect(),
            },
            (_, Processor::Wasm32) if generator == Generator::Cranelift => {
                return needs_llvm("Cranelift writes no WebAssembly", &machine.triple);
            }
            _ => return Ok(vec![machine]),
        };
        let at = |level| Machine {
            processor: Processor::X86(level),
            ..machine.clone()
        };
        Ok(levels.into_iter().map(at).collect())
    }
}

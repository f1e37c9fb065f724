//! Where a kernel is to run.

use std::str::FromStr;

use target_lexicon::Triple;

use crate::emit::machine::{Machine, Processor, X86Level};
use crate::{Chip, Error, Result};

/// This machine, a target triple or a GPU. It parses from `host`, a triple such as
/// `aarch64-apple-darwin`, or a [`Chip`]'s name.
#[derive(Clone, Debug)]
pub struct Target(pub(super) TargetKind);

#[derive(Clone, Debug)]
pub(super) enum TargetKind {
    Host,
    Machine(Machine),
    Chip(Chip),
}

impl Target {
    /// The machine that compiles the kernel.
    pub fn host() -> Self {
        Self(TargetKind::Host)
    }

    /// The chip, if the target is a GPU.
    pub fn chip(&self) -> Option<Chip> {
        if let TargetKind::Chip(chip) = self.0 {
            Some(chip)
        } else {
            None
        }
    }

    pub(super) fn machine(&self) -> Result<Machine> {
        match &self.0 {
            TargetKind::Host => {
                let mut machine = Machine::new(Triple::host())?;
                if let Processor::X86(level) = &mut machine.processor {
                    *level = X86Level::of_host();
                }
                Ok(machine)
            }
            TargetKind::Machine(machine) => Ok(machine.clone()),
            TargetKind::Chip(chip) => Err(Error::Choice(format!("{chip} is no CPU"))),
        }
    }
}

impl From<Chip> for Target {
    fn from(chip: Chip) -> Self {
        Self(TargetKind::Chip(chip))
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        if name == "host" {
            Ok(Self::host())
        } else if let Ok(chip) = name.parse::<Chip>() {
            Ok(chip.into())
        } else if let Ok(level) = name.replace('_', "-").parse::<X86Level>() {
            Err(Error::Choice(format!(
                "{level} is a level and no target: give it as the CPU of a triple such as x86_64-unknown-linux-gnu"
            )))
        } else if let Ok(triple) = name.parse() {
            Machine::new(triple).map(|machine| Self(TargetKind::Machine(machine)))
        } else {
            let chips: Vec<&str> = Chip::ALL.iter().map(|chip| chip.name()).collect();
            Err(Error::Choice(format!(
                "unknown target {text:?}: the choices are host, {}, or a triple such as aarch64-unknown-linux-gnu",
                chips.join(", ")
            )))
        }
    }
}

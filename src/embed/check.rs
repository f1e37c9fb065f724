//! Checks the types of the caller's operands, before anything is added to the caller's function.

use narrowcast_ir::internal::{Port, Scope};

use crate::schedule::cpu::inline::{Goal, Inline, Role, RunOperands};
use crate::{Error, Result};

pub(super) struct OperandChecker<'a, V> {
    pub inline: &'a Inline,
    /// The code generator's name for a value's type.
    pub type_of: &'a dyn Fn(V) -> String,
    /// The code generator's names for the types that a role needs, given the run's length.
    pub expected: &'a dyn Fn(Role, usize) -> Vec<String>,
}

impl<V: Copy> OperandChecker<'_, V> {
    pub fn summary(&self, scope: Scope, summary: &[V]) -> Result<()> {
        self.types(Role::Summary(scope), 0, summary)
    }

    pub fn run(&self, goal: Goal, run: &RunOperands<V>) -> Result<()> {
        let operands = self.inline.operands(goal, run)?;
        let length = if goal == Goal::TensorOutputs {
            1
        } else {
            run.length
        };
        operands
            .into_iter()
            .try_for_each(|(role, values)| self.types(role, length, values))
    }

    fn types(&self, role: Role, length: usize, values: &[V]) -> Result<()> {
        let found: Vec<String> = values.iter().map(|&value| (self.type_of)(value)).collect();
        let expected = (self.expected)(role, length);
        if found == expected {
            return Ok(());
        }
        let signature = &self.inline.spec().signature;
        let operand = match role {
            Role::Port(Port::Part(part)) => format!("`{}`", signature.recipe.part_name(part)),
            Role::Port(Port::Extra(number)) => {
                format!("the input `{}`", signature.extras()[number].name)
            }
            Role::Port(_) => format!("{length} values of {}", signature.input),
            Role::Summary(scope) => format!("the summary of {}", self.inline.describe(scope)),
            Role::Position => "the position, which stochastic rounding needs,".into(),
        };
        Err(Error::Embed(format!(
            "{operand} must be {}, but got {}",
            listed(&expected),
            listed(&found)
        )))
    }
}

/// Checks a saved floating-point mode's type, which both code generators name alike.
pub(super) fn check_saved_mode(found: &str) -> Result<()> {
    if found == "i64" {
        Ok(())
    } else {
        Err(Error::Embed(format!(
            "the saved floating-point mode must be i64, but got {found}"
        )))
    }
}

fn listed(types: &[String]) -> String {
    match types {
        [] => "nothing".into(),
        [first, _, ..] if types.iter().all(|ty| ty == first) => {
            format!("{} of {first}", types.len())
        }
        _ => types.join(", "),
    }
}

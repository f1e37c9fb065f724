//! Checks the caller's operands, before anything is added to the caller's function.

use narrowcast_ir::internal::Level;
use narrowcast_ir::{Operation, Part, Tile};

use super::Run;
use crate::schedule::cpu::inline::{Inline, MIN_LANES, Role, RunOperands};
use crate::{Error, Result};

pub(super) struct OperandChecker<'a, V> {
    pub inline: &'a Inline,
    /// The code generator's name for a value's type.
    pub type_of: &'a dyn Fn(V) -> String,
    /// The code generator's names for the types that a role needs, given the run's length.
    pub expected: &'a dyn Fn(Role, usize) -> Vec<String>,
}

impl<V: Copy> OperandChecker<'_, V> {
    pub fn summary(&self, level: Level, summary: &[V]) -> Result<()> {
        self.types(Role::Summary(level), 0, summary)
    }

    pub fn run_to_summarize(&self, level: Level, run: &RunOperands<V>, so_far: &[V]) -> Result<()> {
        check_length::<V>(run.length)?;
        if level == Level::Tile && self.inline.tiles(run.length) > 1 {
            return Err(self.too_long(run, "to be summarized"));
        }
        self.types(Role::Values, run.length, &run.values)?;
        self.summary(level, so_far)
    }

    pub fn run_to_emit(&self, run: &RunOperands<V>, takes_parts: bool) -> Result<()> {
        check_length::<V>(run.length)?;
        let width = self.tile().columns.size(0);
        let is_full = self.tile() == Tile::new(1, width)
            && run.length.is_multiple_of(width)
            && run.tile_summary.is_empty();
        if self.inline.tiles(run.length) > 1 && !(is_full && width.is_multiple_of(MIN_LANES)) {
            let rule = format!(
                "unless it is full tiles of one row, with a width that is a multiple of {MIN_LANES} and no summary"
            );
            return Err(self.too_long(run, &rule));
        }
        if self.inline.operation() != Operation::Dequantize {
            self.types(Role::Values, run.length, &run.values)?;
        } else if !run.values.is_empty() {
            return Err(Error::Embed("dequantizing takes no values".into()));
        }
        self.parts(run, takes_parts)?;
        self.summary(Level::Tensor, &run.tensor_summary)?;
        if !is_full {
            self.summary(Level::Tile, &run.tile_summary)?;
        }
        if self.inline.uses_position() {
            self.types(
                Role::Position,
                run.length,
                run.position.as_slice().as_flattened(),
            )?;
        }
        Ok(())
    }

    fn tile(&self) -> Tile {
        self.inline.spec.signature.recipe.tile()
    }

    fn too_long(&self, run: &RunOperands<V>, rule: &str) -> Error {
        Error::Embed(format!(
            "a run of {} elements must fit in a tile of {} {rule}",
            run.length,
            self.tile()
        ))
    }

    fn parts(&self, run: &RunOperands<V>, takes_parts: bool) -> Result<()> {
        Part::ALL.iter().try_for_each(|&part| {
            let is_stored = self.inline.spec.signature.definition().part(part).is_some();
            match run.parts[part as usize] {
                None if is_stored && takes_parts => Err(Error::MissingPart(part)),
                None => Ok(()),
                Some(_) if !is_stored => Err(Error::UnexpectedPart(part)),
                Some(value) if takes_parts => self.types(Role::Part(part), run.length, &[value]),
                Some(_) => Err(Error::Embed(format!(
                    "`{part}` is no operand of {}",
                    self.inline.operation()
                ))),
            }
        })
    }

    fn types(&self, role: Role, length: usize, values: &[V]) -> Result<()> {
        let found: Vec<String> = values.iter().map(|&value| (self.type_of)(value)).collect();
        let expected = (self.expected)(role, length);
        if found == expected {
            return Ok(());
        }
        let operand = match role {
            Role::Values => format!("{length} values of {}", self.inline.spec.signature.input),
            Role::Part(part) => format!("`{part}`"),
            Role::Summary(Level::Tile) => format!("the summary of a tile of {}", self.tile()),
            Role::Summary(_) => "the summary of the tensor".into(),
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

fn check_length<V: Copy>(length: usize) -> Result<()> {
    let longest = Run::<V>::MAX_LENGTH;
    if (1..=longest).contains(&length) {
        Ok(())
    } else {
        Err(Error::Embed(format!(
            "a run has 1 to {longest} elements, not {length}"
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

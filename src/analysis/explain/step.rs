//! One step of a recipe, as text and as numbers.

use std::fmt;

use narrowcast_ir::internal::Level;

use crate::Format;
use crate::analysis::probe::Hex;

/// A named result, such as a reduction, a `let` or a code.
pub struct TraceStep {
    pub level: Level,
    pub name: String,
    pub result: StepResult,
}

pub enum StepResult {
    Number(f32),
    Truth(bool),
    /// An element's code.
    Code(Format, u32),
    /// Another part: its value before it is rounded, and its code.
    Stored(f32, Format, u32),
    /// A search's candidate, and its error.
    Candidate(f32, f32),
    /// The variables of a loop after one round.
    Round(Vec<(String, f32)>),
}

/// What a number of a step stands for.
#[derive(Clone, Copy)]
pub enum NumberKind {
    /// An f32.
    Float,
    /// A condition, as 0 or 1.
    Truth,
    /// The bits of a code.
    Bits,
}

impl TraceStep {
    /// Each number of the result, under the step's name and perhaps a suffix.
    pub fn numbers(&self) -> Vec<(String, NumberKind, f64)> {
        let named = |suffix: &str| format!("{}{suffix}", self.name);
        let float = |suffix: &str, number: f32| (named(suffix), NumberKind::Float, number.into());
        let of_code = |format: &Format, code: u32| {
            let bits = (named(".bits"), NumberKind::Bits, code.into());
            vec![float("", format.decode(code)), bits]
        };
        match self.result {
            StepResult::Number(number) => vec![float("", number)],
            StepResult::Truth(truth) => vec![(named(""), NumberKind::Truth, truth.into())],
            StepResult::Code(ref format, code) => of_code(format, code),
            StepResult::Stored(exact, ref format, code) => {
                [vec![float(".exact", exact)], of_code(format, code)].concat()
            }
            StepResult::Candidate(value, error) => vec![float("", value), float(".error", error)],
            StepResult::Round(ref variables) => variables
                .iter()
                .map(|(name, value)| float(&format!(".{name}"), *value))
                .collect(),
        }
    }
}

impl fmt::Display for StepResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number:?}"),
            Self::Truth(truth) => write!(f, "{truth}"),
            Self::Code(format, code) => write!(f, "{}", Hex(format, *code)),
            Self::Stored(exact, format, code) => {
                write!(f, "{exact:?} -> {format} {}", Hex(format, *code))
            }
            Self::Candidate(value, error) => write!(f, "{value:?}, error {error:?}"),
            Self::Round(variables) => {
                let listed = variables
                    .iter()
                    .map(|(name, value)| format!("{name} = {value:?}"));
                f.write_str(&Vec::from_iter(listed).join(", "))
            }
        }
    }
}

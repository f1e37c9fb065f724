//! What a kernel computes, and the arrays that it reads and writes.

use std::fmt;

use crate::definition::Definition;
use crate::math::Level;
use crate::{Dtype, Part, Recipe, named_enum};

named_enum! {
    /// What a kernel does with a recipe.
    #[non_exhaustive]
    pub enum Operation as "operation" {
        /// From a wide tensor to its parts.
        Quantize = "quantize",
        /// From the parts to a wide tensor.
        Dequantize = "dequantize",
        /// Both at once, from a wide tensor to a wide tensor, storing no parts.
        FakeQuantize = "fake-quantize",
    }
}

/// An array that a kernel reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Port {
    /// The wide tensor that is quantized.
    Input,
    /// The wide tensor that comes back.
    Output,
    Part(Part),
}

impl Port {
    pub const COUNT: usize = Part::COUNT + 2;

    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Input, Self::Output].into_iter().chain(Part::ALL.iter().map(|&part| Self::Part(part)))
    }

    /// The port's place in a table of [`Self::COUNT`] entries.
    pub fn index(self) -> usize {
        match self {
            Self::Input => 0,
            Self::Output => 1,
            Self::Part(part) => 2 + part as usize,
        }
    }

    pub fn level(self) -> Level {
        match self {
            Self::Input | Self::Output => Level::Element,
            Self::Part(part) => part.level(),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => f.write_str("input"),
            Self::Output => f.write_str("output"),
            Self::Part(part) => part.fmt(f),
        }
    }
}

/// All that decides a kernel's results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub recipe: Recipe,
    pub operation: Operation,
    /// The type that is, or was, quantized. A recipe may depend on it.
    pub input: Dtype,
    /// The type that comes back.
    pub output: Dtype,
}

impl Signature {
    pub fn definition(&self) -> &Definition {
        self.recipe.definition(self.input)
    }

    /// Whether the kernel needs a pass over the whole tensor first.
    pub fn reduces_tensor(&self) -> bool {
        self.operation != Operation::Dequantize && self.definition().reduces(Level::Tensor)
    }
}

//! What a kernel computes, and the arrays that it reads and writes.

use std::borrow::Cow;
use std::fmt;

use crate::definition::Definition;
use crate::definition::fits::MAX_HANDED;
use crate::math::Level;
use crate::rotation::Rotation;
use crate::scope::Tiling;
use crate::{Dtype, Extra, Part, Per, Recipe, Tile, named_enum};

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

named_enum! {
    /// The directions in which a kernel quantizes a matrix of M rows and K columns. Two share one
    /// read of it.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Outputs as "choice of outputs" {
        /// The recipe as it is written.
        #[default]
        Rows = "rows",
        /// The recipe with its tile's sides swapped, into the column parts. Codes are M by K.
        Columns = "columns",
        /// The recipe applied to the transposed matrix, into the column parts. Codes are K by M.
        Transposed = "transposed",
        /// Both `Rows` and `Columns`.
        RowsAndColumns = "rows+columns",
        /// Both `Rows` and `Transposed`.
        RowsAndTransposed = "rows+transposed",
    }
}

named_enum! {
    /// One of a kernel's [`Outputs`].
    pub enum Axis as "axis" {
        Rows = "rows",
        Columns = "columns",
        Transposed = "transposed",
    }
}

impl Outputs {
    #[doc(hidden)]
    pub fn axes(self) -> &'static [Axis] {
        match self {
            Self::Rows => &[Axis::Rows],
            Self::Columns => &[Axis::Columns],
            Self::Transposed => &[Axis::Transposed],
            Self::RowsAndColumns => &[Axis::Rows, Axis::Columns],
            Self::RowsAndTransposed => &[Axis::Rows, Axis::Transposed],
        }
    }
}

impl Recipe {
    /// As [`extras`](Self::extras), for a kernel with these outputs. With two, each array per tile
    /// has a twin for the column output, `column_NAME`. The twins come last.
    pub fn extras_for(&self, input: Dtype, outputs: Outputs) -> &[Extra] {
        match outputs.axes() {
            [_] => self.extras(input),
            _ => &self.definition(input).extras_of_both,
        }
    }
}

impl Axis {
    /// The array that holds a recipe's part for this output.
    pub fn part(self, stored: Part) -> Part {
        if self == Self::Rows {
            stored
        } else {
            stored.of_columns()
        }
    }

    /// The output's number for [`random_bits`](crate::random_bits), whose row and column are those
    /// of the stored codes.
    pub fn number(self) -> u32 {
        (self != Self::Rows).into()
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
    /// The recipe's input or output with this number.
    Extra(usize),
    /// The [array](crate::definition::fits::Handed) of f32s with this number, which one
    /// [`Step`](super::Step) leaves for later ones. No caller sees it.
    Handed(usize),
    /// The keys of the tiles' reduction with this number, which [`Gather`](super::Step::Gather) leaves
    /// for the cast. No caller sees them, and no kernel has handed arrays too.
    Keys(usize),
    /// The tensor's columns, up to `i32::MAX`. No caller sees it.
    RowLength,
}

impl Port {
    /// How many ports a caller sees.
    pub const COUNT: usize = 2 + Part::COUNT + Extra::MAX;
    /// How many ports there are, with those that only steps use.
    pub const COUNT_IN_STEPS: usize = Self::COUNT + MAX_HANDED + 1;

    /// How many ports come before the fields with `store`, which kernels of earlier releases lack.
    pub const COUNT_BEFORE_FIELDS: usize = Self::COUNT - Part::FIELDS.len();

    /// The ports that a caller sees.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        let (own, fields) = Part::ALL.split_at(Part::Field0 as usize);
        let ports = |parts: &'static [Part]| parts.iter().copied().map(Self::Part);
        let extras = (0..Extra::MAX).map(Self::Extra);
        [Self::Input, Self::Output]
            .into_iter()
            .chain(ports(own))
            .chain(extras)
            .chain(ports(fields))
    }

    /// The port's place in a table.
    pub fn index(self) -> usize {
        match self {
            Self::Input => 0,
            Self::Output => 1,
            Self::Part(part) if part >= Part::Field0 => 2 + Extra::MAX + part as usize,
            Self::Part(part) => 2 + part as usize,
            Self::Extra(number) => 2 + Part::Field0 as usize + number,
            Self::Handed(number) | Self::Keys(number) => Self::COUNT + number,
            Self::RowLength => Self::COUNT + MAX_HANDED,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => f.write_str("input"),
            Self::Output => f.write_str("output"),
            Self::Part(part) => part.fmt(f),
            Self::Extra(number) => write!(f, "extra_{number}"),
            Self::Handed(number) => write!(f, "handed_{number}"),
            Self::Keys(number) => write!(f, "keys_{number}"),
            Self::RowLength => f.write_str("row_length"),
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
    pub outputs: Outputs,
    /// Set by [`undo_rotation_of`](Self::undo_rotation_of).
    pub undone: Option<Rotation>,
    /// Whether calls give the kernel pieces of a tensor, so that even reductions which it could
    /// [observe](Self::observes) take a pass of their own. That changes no result.
    pub takes_pieces: bool,
}

impl Signature {
    /// Along rows, and back to the input's type with any rotation left in the values.
    pub fn new(recipe: &Recipe, operation: Operation, input: Dtype) -> Self {
        Self {
            recipe: recipe.clone(),
            operation,
            input,
            output: input,
            outputs: Outputs::Rows,
            undone: None,
            takes_pieces: false,
        }
    }

    /// Makes the values come back without the rotation of the output that their parts are, or were.
    /// A kernel for rows that reads the parts of a transposed output therefore names that.
    pub fn undo_rotation_of(&mut self, axis: Axis) {
        self.undone = self.definition().rotations[axis.number() as usize];
    }

    pub fn definition(&self) -> &Definition {
        self.recipe.definition(self.input)
    }

    /// Whether the kernel reduces the whole tensor: in a pass of its own, unless it only
    /// [observes](Self::observes).
    pub fn reduces_tensor(&self) -> bool {
        self.operation != Operation::Dequantize && self.definition().reduces(Level::Tensor)
    }

    /// The recipe's inputs and outputs, which dequantizing has no use for.
    pub fn extras(&self) -> &[Extra] {
        if self.operation == Operation::Dequantize {
            &[]
        } else {
            self.recipe.extras_for(self.input, self.outputs)
        }
    }

    /// The array that an output has for the recipe's input or output with this number.
    pub fn extra_port(&self, axis: Axis, number: usize) -> Port {
        let own = &self.definition().extras;
        let is_per_tile = |extra: &&Extra| extra.per == Per::Tile;
        Port::Extra(match own[number].per {
            Per::Tile if axis != self.outputs.axes()[0] => {
                own.len() + own[..number].iter().filter(is_per_tile).count()
            }
            _ => number,
        })
    }

    /// The output whose codes the one of [`extras`](Self::extras) with this number lies like.
    pub fn axis_of_extra(&self, number: usize) -> Axis {
        match self.definition().extras.get(number) {
            Some(extra) if extra.per != Per::Tile => Axis::Rows,
            Some(_) => self.outputs.axes()[0],
            None => self.outputs.axes()[1],
        }
    }

    /// The tile in the rows and columns of an output's codes.
    pub fn tile(&self, axis: Axis) -> Tile {
        let tile = self.recipe.tile();
        if axis == Axis::Columns {
            tile.turned()
        } else {
            tile
        }
    }

    /// An output's tile in the rows and columns of the input.
    pub fn upright_tile(&self, axis: Axis) -> Tile {
        self.tile(axis.min(Axis::Columns))
    }

    /// All tiles in the rows and columns of an output's codes.
    pub fn tiling(&self, axis: Axis) -> Cow<'_, Tiling> {
        let tiling = &self.definition().tiling;
        if axis == Axis::Columns {
            Cow::Owned(tiling.turned())
        } else {
            Cow::Borrowed(tiling)
        }
    }

    /// The rotation before an output's cast. Runs lie along the input's rows for `Rows`, and else
    /// down its columns.
    pub fn rotation(&self, axis: Axis) -> Option<Rotation> {
        self.definition().rotations[axis.number() as usize]
            .filter(|_| self.operation != Operation::Dequantize)
    }

    /// The rotation that is taken out of the values. Its runs lie as those of
    /// [`rotation`](Self::rotation) do.
    pub fn undone_rotation(&self) -> Option<Rotation> {
        self.undone
            .filter(|_| self.operation != Operation::Quantize)
    }

    /// The length of an output's runs, if the kernel rotates them in either direction.
    pub fn run(&self, axis: Axis) -> Option<usize> {
        let undone = self
            .undone_rotation()
            .filter(|_| self.outputs.axes() == [axis]);
        self.rotation(axis).or(undone).map(|rotation| rotation.size)
    }

    /// The type in which the cast leaves its values: f32 if a rotation is still to be undone.
    pub fn value_type(&self) -> Dtype {
        if self.undone_rotation().is_some() {
            Dtype::F32
        } else {
            self.output
        }
    }

    /// Whether two outputs see different elements, so that each has its own reductions of the
    /// tensor.
    pub fn reduces_each_axis(&self) -> bool {
        matches!(*self.outputs.axes(), [rows, columns] if self.rotation(rows).or(self.rotation(columns)).is_some())
    }
}

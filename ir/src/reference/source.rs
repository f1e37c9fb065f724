//! Where the evaluator finds a tensor.

use crate::definition::Stored;
use crate::math::Extreme;

/// An element's row and column.
pub type Place = [usize; 2];

/// A tensor, and what else a call gives.
pub trait Source {
    /// The rows and columns.
    fn shape(&self) -> [usize; 2];

    /// The element that is quantized, after the work before the cast.
    fn x(&self, place: Place) -> f32;

    /// The element before that work.
    fn input(&self, place: Place) -> f32 {
        self.x(place)
    }

    /// How many elements a row has. Only a list of values that ends within a tile has short rows.
    fn row_length(&self, _row: usize) -> usize {
        self.shape()[1]
    }

    /// The recipe's input with this number, for the element at a place.
    fn given(&self, _number: usize, _place: Place) -> f32 {
        1.0
    }

    /// The bits of stochastic rounding.
    fn random(&self, _place: Place) -> u32 {
        0
    }

    /// A part's code for the element at a place, if parts are read and not computed.
    fn code(&self, _stored: &Stored, _place: Place) -> Option<u32> {
        None
    }

    /// An extreme of `x` in the tensor, if this is only a piece of it.
    fn of_tensor(&self, _extreme: Extreme) -> Option<f32> {
        None
    }
}

/// Elements in row-major order. The recipe's inputs are 1.
pub struct Matrix<'a> {
    pub x: &'a [f32],
    pub columns: usize,
    /// Elements that count only in the tensor's extremes.
    pub elsewhere: &'a [f32],
}

impl<'a> Matrix<'a> {
    pub fn row(x: &'a [f32]) -> Self {
        Self {
            x,
            columns: x.len(),
            elsewhere: &[],
        }
    }
}

impl Source for Matrix<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.x.len() / self.columns, self.columns]
    }

    fn x(&self, [row, column]: Place) -> f32 {
        self.x[row * self.columns + column]
    }

    fn of_tensor(&self, extreme: Extreme) -> Option<f32> {
        extreme.of(self.x.iter().chain(self.elsewhere).copied())
    }
}

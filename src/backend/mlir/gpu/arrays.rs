//! What a [`Placement`] says of an array, for a shape that only the device knows.

use std::mem::offset_of;

use narrowcast_ir::Extent;
use narrowcast_ir::internal::Port;

use crate::backend::mlir::text::{Builder, I64, Value};
use crate::layout::{Digit, Placement};
use crate::schedule::gpu::{Args, Array};

/// The numbers of the parameters that hold a port's address and its stride.
pub(super) fn words_of(port: Port) -> [usize; 2] {
    let array = offset_of!(Args, call.arrays) + port.index() * size_of::<Array>();
    [offset_of!(Array, address), offset_of!(Array, stride)].map(|field| (array + field) / 8)
}

pub(super) fn divide_up(b: &mut Builder, dividend: Value, divisor: usize) -> Value {
    let padded = b.add(dividend, divisor - 1);
    b.div(padded, divisor)
}

/// `ceil(rows * numerator / denominator)`.
pub(super) fn steps(b: &mut Builder, rows: Value, (numerator, denominator): (usize, usize)) -> Value {
    let scaled = b.mul(rows, numerator);
    divide_up(b, scaled, denominator)
}

/// The rows and columns of an array that is not per column, for a tensor that is not empty.
pub(super) fn grid(b: &mut Builder, placement: Placement, shape: [Value; 2]) -> [Value; 2] {
    let sides = [placement.tile.rows, placement.tile.columns];
    [0, 1].map(|axis| match sides[axis] {
        Extent::Fixed(side) => divide_up(b, shape[axis ^ usize::from(placement.is_transposed)], side),
        _ => b.number(I64, 1),
    })
}

/// The same with the layout's padding.
pub(super) fn padded_grid(b: &mut Builder, placement: Placement, shape: [Value; 2]) -> [Value; 2] {
    let (grid, padding) = (grid(b, placement, shape), placement.order().padding);
    [0, 1].map(|axis| {
        let blocks = divide_up(b, grid[axis], padding[axis]);
        b.mul(blocks, padding[axis])
    })
}

pub(super) fn row_bytes(b: &mut Builder, placement: Placement, entries: Value) -> Value {
    steps(b, entries, (placement.entry_bits as usize, 8))
}

pub(super) fn bytes(b: &mut Builder, placement: Placement, shape: [Value; 2]) -> Value {
    let [rows, entries] = padded_grid(b, placement, shape);
    let row = row_bytes(b, placement, entries);
    b.mul(rows, row)
}

/// Those of the array's [`Growth`](Placement::growth).
pub(super) fn growth_bytes(b: &mut Builder, placement: Placement, columns: Value) -> Value {
    let one_row = b.number(I64, 1);
    bytes(b, placement, [one_row, columns])
}

/// How many entries come before the one at `index`, in the order of the array's layout.
pub(super) fn position(b: &mut Builder, placement: Placement, shape: [Value; 2], index: [Value; 2]) -> Value {
    let (padded, mut position) = (padded_grid(b, placement, shape), b.number(I64, 0));
    for (axis, digits) in placement.order().digits.into_iter().enumerate() {
        for &Digit { divisor, count, weight, spans } in digits {
            let quotient = b.div(index[axis], divisor);
            let digit = count.map_or(quotient, |count| b.rem(quotient, count));
            let term = b.mul(digit, weight);
            let term = if spans { b.mul(term, padded[1 - axis]) } else { term };
            position = b.add(position, term);
        }
    }
    position
}

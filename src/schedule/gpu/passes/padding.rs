//! Zeroes the entries that a scale layout has beyond the tensor's. All threads of the operation's
//! launch share that work, after their own.

use super::thread::Thread;
use crate::loops::{I64, Type};
use crate::schedule::gpu::kernel::PortArray;

pub(super) fn zero(thread: &Thread) {
    for own in thread.kernel.arrays.iter().filter(|own| own.is_written) {
        let padding = own.placement.order().padding;
        for axis in (0..2).filter(|&axis| padding[axis] > 1) {
            zero_last_band(thread, own, axis);
        }
    }
}

/// Goes over all of the band that has an axis's padding, so that its divisions are by a constant.
/// The corner belongs to the band of rows.
fn zero_last_band(
    thread: &Thread,
    &PortArray {
        port, placement, ..
    }: &PortArray,
    axis: usize,
) {
    let b = thread.b;
    let order = placement.order();
    let band = order.padding[axis];
    let sides = placement.sides(thread.upright_shape);
    b.when(sides[axis] % band, || {
        let padded = order.padded(sides);
        let length = [padded[1], sides[0]][axis];
        let [block, blocks, threads] = thread.words.launch();
        let first = block * threads + thread.number.unsigned(I64);
        let entry = Type::int(thread.bits(port));
        b.range(first, length * band, blocks * threads)
            .rolled()
            .each(|item| {
                let mut index = [item / band; 2];
                index[axis] = padded[axis] - band + item % band;
                b.when(index[axis].is_at_least(sides[axis]), || {
                    let address =
                        thread.array(port).0 + order.position(sides, index) * entry.bytes();
                    address.store_aligned(b.value(entry, 0), thread.entry_alignment(port));
                });
            });
    });
}

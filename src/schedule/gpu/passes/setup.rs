//! The launch before the passes. It zeroes their slots. For groups it also zeroes what the passes
//! do not write, and lists where each group starts.

use super::groups;
use super::thread::{Words, argument, shape, words_of};
use crate::ScaleLayout;
use crate::layout::Placement;
use crate::loops::{GLOBAL, I8, I32, I64, Value};
use crate::schedule::gpu::kernel::GpuKernel;
use crate::schedule::gpu::plan::{SETUP_THREADS, SLOT_BYTES};

/// The bytes of a thread's widest store.
const LINE: usize = 16;

pub(super) fn entry(kernel: &GpuKernel, words: &Words) {
    let b = words[0].b;
    let number = b.block_index(0) * SETUP_THREADS + b.thread_index();
    let turns = [number.unsigned(I64), argument!(words, grid.column_leap)];
    zero_pieces(
        turns,
        [
            argument!(words, call.workspace),
            argument!(words, regions.group_table),
        ],
        SLOT_BYTES as usize,
    );

    if kernel.plan.group_words == 0 {
        return;
    }
    for own in kernel
        .arrays
        .iter()
        .filter(|own| own.is_written && !own.placement.follows_rows())
    {
        let range = left_by_groups(own.placement, words);
        // A call that only reduces the tensor has no outputs.
        let address = words[words_of(own.port)[0]];
        b.when(address, || {
            zero_bytes(turns, range.map(|offset| address + offset))
        });
    }
    b.when(number.is_below(kernel.warp()), || {
        write_table(kernel, words, number)
    });
}

/// The bytes of an array that groups of some sizes would not write, up to its
/// [capacity](Placement::capacity).
fn left_by_groups<'a>(placement: Placement, words: &Words<'a>) -> [Value<'a>; 2] {
    let [rows, columns] = shape(words);
    let end = placement.capacity(
        [rows, columns],
        argument!(words, call.groups),
        argument!(words, call.group_ends),
    );
    let has_gaps = placement.ratio().is_none() || placement.scale_layout != ScaleLayout::RowMajor;
    [
        if has_gaps {
            rows.b.word(0)
        } else {
            placement.steps(rows) * placement.step_bytes(columns)
        },
        end,
    ]
}

/// Zeroes the pieces of a range that fall to thread `number` of `threads`.
fn zero_pieces<'a>([number, threads]: [Value<'a>; 2], [start, end]: [Value<'a>; 2], bytes: usize) {
    let zeros = number
        .b
        .value(if bytes == 1 { I8 } else { I32.by(bytes / 4) }, 0);
    let offsets = number.b.range(number * bytes, end - start, threads * bytes);
    offsets
        .rolled()
        .each(|offset| (start + offset).cast(GLOBAL).store_aligned(zeros, bytes));
}

/// Zeroes a range in whole lines, and byte by byte before and after those.
fn zero_bytes<'a>(turns: [Value<'a>; 2], [start, end]: [Value<'a>; 2]) {
    let first = ((start + (LINE - 1)) & !(LINE - 1)).min(end);
    let last = (end & !(LINE - 1)).max(first);
    for (range, bytes) in [([start, first], 1), ([first, last], LINE), ([last, end], 1)] {
        zero_pieces(turns, range, bytes);
    }
}

/// Writes the groups' table, by prefix sums across one warp with a group in each lane.
fn write_table<'a>(kernel: &GpuKernel, words: &Words<'a>, lane: Value<'a>) {
    let b = lane.b;
    let warp = kernel.warp();
    let from_before = |value: Value<'a>, distance: u64, otherwise: Value<'a>| {
        lane.is_at_least(distance).select(
            value.of_warp_lane((lane - distance) & (warp - 1)),
            otherwise,
        )
    };
    let scan =
        |own: Value<'a>, carried: Value<'a>, combine: fn(Value<'a>, Value<'a>) -> Value<'a>| {
            combine(
                (0..warp.ilog2()).fold(own, |own, round| {
                    combine(own, from_before(own, 1 << round, b.word(0)))
                }),
                carried,
            )
        };
    let write = |is_wanted: Value, group: Value<'a>, entry: &[Value<'a>]| {
        b.when(is_wanted, || {
            for (word, &value) in entry.iter().enumerate() {
                groups::table_address(kernel, words, group, word).store_aligned(value, 8);
            }
        });
    };

    let groups = argument!(words, call.groups).unsigned(I32);
    let zeros = vec![b.word(0); 1 + kernel.ratios.len()];
    write(lane.is(0), lane, &zeros);
    b.range(0, groups, warp)
        .rolled()
        .fold(&zeros, |first, carried| {
            let group = first + lane;
            let bottom = scan(claimed_end(words, group), carried[0], Value::max);
            let rows = bottom - from_before(bottom, 1, carried[0]);
            let mut entry = vec![bottom];
            for (&(numerator, denominator), &carried) in kernel.ratios.iter().zip(&carried[1..]) {
                entry.push(scan(
                    (rows * numerator).div_ceil(denominator),
                    carried,
                    |x, y| x + y,
                ));
            }
            write(group.is_below(groups), group + 1, &entry);
            entry
                .into_iter()
                .map(|value| value.of_warp_lane(warp - 1))
                .collect()
        });
}

/// The row after a group's last, within the tensor. From the last group on it is the tensor's end.
fn claimed_end<'a>(words: &Words<'a>, group: Value<'a>) -> Value<'a> {
    let b = group.b;
    let rows = argument!(words, call.rows);
    let groups = argument!(words, call.groups);
    let ends = argument!(words, call.group_ends);
    let group = group.unsigned(I64);
    let count = group + 1;
    let listed = || {
        vec![
            (ends.cast(GLOBAL) + group * 4)
                .load_aligned(I32, 4)
                .unsigned(I64)
                .min(rows),
        ]
    };
    b.branch(
        count.is_below(groups),
        || b.branch(ends, listed, || vec![rows / groups * count]),
        || vec![rows],
    )[0]
}

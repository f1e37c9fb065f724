//! The launch before the passes: it zeroes what they do not write, and lists where each group starts.

use super::thread::{Words, argument, shape};
use super::vendor::{self, GLOBAL};
use super::{Source, arrays, groups};
use crate::ScaleLayout;
use crate::backend::mlir::text::{Builder, I8, I32, I64, Value};
use crate::layout::Placement;
use crate::schedule::gpu::{SETUP_THREADS, SLOT_BYTES};

/// The bytes of a thread's widest store.
const LINE: usize = 16;

pub(super) fn entry(b: &mut Builder, source: &Source, words: &Words) {
    let (block, thread) = (vendor::position(b, "block_id x"), vendor::position(b, "thread_id x"));
    let before = b.mul(block, SETUP_THREADS);
    let number = b.add(before, thread);
    let turns = [b.unsigned(number, I64), argument!(words, grid.column_leap)];

    let slots = [argument!(words, call.workspace), argument!(words, regions.group_table)];
    each_piece(b, turns, slots, SLOT_BYTES as usize, |b, slot| zero(b, slot, SLOT_BYTES as usize));

    let is_grouped = source.plan.group_words > 0;
    for own in source.schedule.operands.iter().filter(|own| own.is_written && !own.placement.follows_rows()) {
        let range = match own.placement.scale_layout {
            _ if is_grouped => left_by_groups(b, own.placement, words),
            ScaleLayout::RowMajor => continue,
            _ => padded(b, own.placement, shape(words)),
        };
        // A survey has no outputs.
        let address = words[arrays::words_of(own.port)[0]];
        let (is_given, range) = (b.compare("ne", address, 0), range.map(|offset| b.add(address, offset)));
        b.when(is_given, |b| zero_bytes(b, turns, range));
    }
    if is_grouped {
        let is_in_first_warp = b.compare("ult", number, source.chip.capabilities().warp);
        b.when(is_in_first_warp, |b| write_table(b, source, words, number));
    }
}

/// All of an array's bytes if its layout pads it, and else none.
fn padded(b: &mut Builder, placement: Placement, shape: [Value; 2]) -> [Value; 2] {
    let [rows, entries] = arrays::grid(b, placement, shape);
    let (row, bytes) = (arrays::row_bytes(b, placement, entries), arrays::bytes(b, placement, shape));
    let used = b.mul(rows, row);
    let is_full = b.compare("eq", used, bytes);
    [b.select(is_full, bytes, 0), bytes]
}

/// The bytes of an array that groups of some sizes would not write, up to its [capacity](Placement::capacity).
fn left_by_groups(b: &mut Builder, placement: Placement, words: &Words) -> [Value; 2] {
    let ([rows, columns], groups) = (shape(words), argument!(words, call.groups));
    let (none, bytes) = (b.number(I64, 0), arrays::growth_bytes(b, placement, columns));
    let Some(ratio @ (numerator, denominator)) = placement.ratio() else {
        return [none, b.mul(groups, bytes)];
    };

    let (scaled, slack) = (b.mul(rows, numerator), b.mul(groups, denominator - 1));
    let most = b.add(scaled, slack);
    let (for_any, rows_each) = (b.div(most, denominator), b.div(rows, groups));
    let each = arrays::steps(b, rows_each, ratio);
    let (for_stack, is_stack) = (b.mul(each, groups), b.compare("eq", argument!(words, call.group_ends), 0));
    let least =
        if placement.scale_layout == ScaleLayout::RowMajor { arrays::steps(b, rows, ratio) } else { none };
    [least, b.select(is_stack, for_stack, for_any)].map(|steps| b.mul(steps, bytes))
}

/// Runs `body` on the address of every piece of a range that falls to a thread with this number among so many.
fn each_piece(
    b: &mut Builder,
    [number, threads]: [Value; 2],
    [start, end]: [Value; 2],
    bytes: usize,
    body: impl FnOnce(&mut Builder, Value),
) {
    let (first, length, leap) = (b.mul(number, bytes), b.sub(end, start), b.mul(threads, bytes));
    b.repeat((first, length, leap), |b, offset| {
        let address = b.add(start, offset);
        body(b, address);
    });
    b.keep_rolled();
}

fn zero(b: &mut Builder, address: Value, bytes: usize) {
    let zeros = b.number(if bytes == 1 { I8 } else { I32.by(bytes / 4) }, 0);
    let to = b.convert("llvm.inttoptr", address, GLOBAL);
    b.store(zeros, to, bytes);
}

/// In whole lines, and byte by byte before and after those.
fn zero_bytes(b: &mut Builder, turns: [Value; 2], [start, end]: [Value; 2]) {
    let raised = b.add(start, LINE - 1);
    let [first, last] = [raised, end].map(|address| b.and(address, !(LINE - 1)));
    let first = b.umin(first, end);
    let last = b.umax(last, first);
    for (range, bytes) in [([start, first], 1), ([first, last], LINE), ([last, end], 1)] {
        each_piece(b, turns, range, bytes, |b, address| zero(b, address, bytes));
    }
}

/// One warp takes the groups in turn, one in each lane.
fn write_table(b: &mut Builder, source: &Source, words: &Words, lane: Value) {
    let (schedule, chip, warp) = (&source.schedule, source.chip, source.chip.capabilities().warp);
    let from_lane = |b: &mut Builder, value: Value, lane: Value| vendor::shuffle(b, chip, value, "idx", lane);
    let from_before = |b: &mut Builder, value: Value, distance: u64, otherwise: Value| {
        let (other, exists) = (b.sub(lane, distance), b.compare("uge", lane, distance));
        let other = b.and(other, warp - 1);
        let theirs = from_lane(b, value, other);
        b.select(exists, theirs, otherwise)
    };
    let zero = b.number(I64, 0);
    let scan =
        |b: &mut Builder, own: Value, carried: Value, combine: fn(&mut Builder, Value, Value) -> Value| {
            let scanned = (0..warp.ilog2()).fold(own, |own, round| {
                let earlier = from_before(b, own, 1 << round, zero);
                combine(b, own, earlier)
            });
            combine(b, scanned, carried)
        };
    let write = |b: &mut Builder, is_wanted: Value, group: Value, entry: &[Value]| {
        b.when(is_wanted, |b| {
            for (word, &value) in entry.iter().enumerate() {
                let to = groups::table_address(b, schedule, words, group, word);
                b.store(value, to, 8);
            }
        });
    };

    let (groups, zeros) =
        (b.unsigned(argument!(words, call.groups), I32), vec![zero; 1 + schedule.ratios.len()]);
    let is_first = b.compare("eq", lane, 0);
    write(b, is_first, lane, &zeros);
    let range = (b.number(I32, 0), groups, b.number(I32, warp));
    b.fold(range, &zeros, |b, first, carried| {
        let group = b.add(first, lane);
        let claimed = claimed_end(b, words, group);
        let bottom = scan(b, claimed, carried[0], Builder::umax);
        let top = from_before(b, bottom, 1, carried[0]);
        let (rows, mut entry) = (b.sub(bottom, top), vec![bottom]);
        for (&ratio, &carried) in schedule.ratios.iter().zip(&carried[1..]) {
            let steps = arrays::steps(b, rows, ratio);
            entry.push(scan(b, steps, carried, Builder::add));
        }
        let (exists, next, last_lane) =
            (b.compare("ult", group, groups), b.add(group, 1), b.number(I32, warp - 1));
        write(b, exists, next, &entry);
        entry.into_iter().map(|value| from_lane(b, value, last_lane)).collect()
    });
    b.keep_rolled();
}

/// The row after a group's last, within the tensor. From the last group on it is the tensor's end.
fn claimed_end(b: &mut Builder, words: &Words, group: Value) -> Value {
    let (rows, groups, ends) =
        (argument!(words, call.rows), argument!(words, call.groups), argument!(words, call.group_ends));
    let group = b.unsigned(group, I64);
    let count = b.add(group, 1);
    let (has_next, has_ends) = (b.compare("ult", count, groups), b.compare("ne", ends, 0));
    let listed = |b: &mut Builder| {
        let (ends, bytes) = (b.convert("llvm.inttoptr", ends, GLOBAL), b.mul(group, 4));
        let from = b.offset(ends, bytes);
        let end = b.load(I32, from, 4);
        let end = b.unsigned(end, I64);
        vec![b.umin(end, rows)]
    };
    let stacked = |b: &mut Builder| {
        let each = b.div(rows, groups);
        vec![b.mul(each, count)]
    };
    b.branch(has_next, &[I64], |b| b.branch(has_ends, &[I64], listed, stacked), |_| vec![rows])[0]
}

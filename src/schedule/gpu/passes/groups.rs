//! Finds a block's unit and its group, and gives it the arguments of a call on that group alone.
//!
//! Group `g`, which starts at row `s`, has the rows of units from `s / unit_rows + g` on. That
//! leaves each group enough of them whatever their sizes, so a host needs only their number.

use narrowcast_ir::Per;

use super::thread::{Words, argument, words_of};
use crate::loops::{GLOBAL, I32, I64, Op, Value};
use crate::schedule::gpu::kernel::GpuKernel;
use crate::schedule::gpu::plan::SLOT_BYTES;

/// Runs `body` with the first row and column of the block's first unit, unless it lies in no group.
pub(super) fn in_unit<'a>(
    kernel: &GpuKernel,
    words: Words<'a>,
    body: impl FnOnce(Words<'a>, [Value<'a>; 2]),
) {
    let b = words[0].b;
    let [x, y, layer] = [0, 1, 2].map(|axis| b.block_index(axis));
    let unit_row = layer * argument!(words, grid.height).unsigned(I32) + y;
    let unit_column = layer * argument!(words, grid.width).unsigned(I32) + x;
    let height = argument!(words, grid.unit_rows);
    let row = wide_product(unit_row, height.unsigned(I32));
    let column = wide_product(
        unit_column,
        argument!(words, grid.unit_columns).unsigned(I32),
    );
    if kernel.plan.group_words == 0 {
        return body(words, [row, column]);
    }

    let group = search(kernel, &words, unit_row, height.unsigned(I32));
    let top = read(kernel, &words, group, 0);
    let row = wide_product(unit_row - group, height.unsigned(I32)) - (top - top % height);
    let mut words = of_group(kernel, words, group);
    b.when(row.is_less(argument!(words, call.rows)), || {
        let last = argument!(words, call.rows) - 1;
        argument!(words, grid.last_row) = last - last % height;
        body(words, [row, column]);
    });
}

/// Runs `body` unless the group is empty.
pub(super) fn in_group<'a>(
    kernel: &GpuKernel,
    words: Words<'a>,
    group: Value<'a>,
    body: impl FnOnce(Words<'a>),
) {
    let words = if kernel.plan.group_words == 0 {
        words
    } else {
        of_group(kernel, words, group)
    };
    group.b.when(argument!(words, call.rows), || body(words));
}

/// The address of a word in a group's entry of the table.
pub(super) fn table_address<'a>(
    kernel: &GpuKernel,
    words: &Words<'a>,
    group: Value<'a>,
    word: usize,
) -> Value<'a> {
    argument!(words, regions.group_table).cast(GLOBAL)
        + group * (8 * usize::from(kernel.plan.group_words))
        + 8 * word
}

fn read<'a>(kernel: &GpuKernel, words: &Words<'a>, group: Value<'a>, word: usize) -> Value<'a> {
    table_address(kernel, words, group, word).load_aligned(I64, 8)
}

/// The product of two `i32`s, which is one instruction.
fn wide_product<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    x.unsigned(I64) * y.unsigned(I64)
}

/// Binary search for the last group that starts at or before this row of units.
fn search<'a>(
    kernel: &GpuKernel,
    words: &Words<'a>,
    unit_row: Value<'a>,
    height: Value<'a>,
) -> Value<'a> {
    let b = unit_row.b;
    let last = (argument!(words, call.groups).unsigned(I32) - 1).min(unit_row);
    let rounds = b
        .range(b.op(Op::LeadingZeros, &[last], I32), 32, 1)
        .rolled();
    rounds.fold(&[b.value(I32, 0)], |round, found| {
        let tried = (found[0] | b.value(I32, 1_u32 << 31) >> round).min(last);
        let is_reached =
            read(kernel, words, tried, 0).is_below(wide_product(unit_row - tried + 1, height));
        vec![is_reached.select(tried, found[0])]
    })[0]
}

fn of_group<'a>(kernel: &GpuKernel, mut words: Words<'a>, group: Value<'a>) -> Words<'a> {
    let entry: Vec<Value> = (0..=kernel.ratios.len())
        .map(|word| read(kernel, &words, group, word))
        .collect();
    let top = entry[0];
    let bottom = read(kernel, &words, group + 1, 0);
    let number = group.unsigned(I64);
    // How often the groups before this one have taken an array's bytes.
    let earlier = |ratio: Option<(usize, usize)>| match kernel
        .ratios
        .iter()
        .position(|&own| Some(own) == ratio)
    {
        Some(position) => entry[1 + position],
        None if ratio.is_some() => top,
        None => number,
    };
    let advance = |word: &mut Value<'a>, bytes: Value<'a>| *word = *word + bytes;

    let plan = &kernel.plan;
    let columns = argument!(words, call.columns);
    for own in kernel
        .arrays
        .iter()
        .filter(|own| own.placement.per != Per::Column)
    {
        let [address, stride] = words_of(own.port);
        let bytes = if own.placement.follows_rows() {
            words[stride]
        } else {
            own.placement.step_bytes(columns)
        };
        advance(&mut words[address], earlier(own.placement.ratio()) * bytes);
    }
    for [height, width] in plan.gathered_tiles() {
        let tiles_across = width.map_or(group.b.word(1), |width| columns.div_ceil(width));
        let tile_rows = earlier(height.map(|height| (1, height as usize)));
        advance(
            &mut argument!(words, regions.tile_slots),
            tile_rows * (tiles_across * (SLOT_BYTES * u64::from(plan.tile_keys.count))),
        );
    }
    advance(
        &mut argument!(words, call.workspace),
        number * (SLOT_BYTES * u64::from(plan.tensor_keys.count)),
    );
    advance(
        &mut argument!(words, regions.row_sums),
        top * (4 * usize::from(plan.row_sums)),
    );
    advance(&mut argument!(words, call.row_origin), top);
    argument!(words, call.rows) = bottom - top;
    words.group = [top, number];
    words
}

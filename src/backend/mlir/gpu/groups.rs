//! Finds a block's unit and its group, and gives it the arguments of a call on that group alone.
//!
//! Group `g`, which starts at row `s`, has the rows of units from `s / unit_rows + g` on. That leaves each group
//! enough of them whatever their sizes, so a host needs only their number.

use narrowcast_ir::Per;

use super::arrays;
use super::thread::{Words, argument};
use super::vendor::{self, GLOBAL};
use crate::backend::mlir::text::{Builder, I32, I64, Value};
use crate::schedule::gpu::{SLOT_BYTES, Schedule};

/// Runs `body` with the first row and column of the block's first unit, unless it lies in no group.
pub(super) fn in_unit(
    b: &mut Builder,
    schedule: &Schedule,
    words: Words,
    body: impl FnOnce(&mut Builder, Words, [Value; 2]),
) {
    let [block_x, block_y, block_z] =
        ["x", "y", "z"].map(|axis| vendor::position(b, &format!("block_id {axis}")));
    let layer = [(block_y, argument!(words, grid.height)), (block_x, argument!(words, grid.width))];
    let units = layer.map(|(own, extent)| {
        let extent = b.unsigned(extent, I32);
        let earlier = b.mul(block_z, extent);
        b.add(earlier, own)
    });
    let unit = [argument!(words, grid.unit_rows), argument!(words, grid.unit_columns)];
    let unit = unit.map(|size| b.unsigned(size, I32));
    let corner = [0, 1].map(|axis| wide_product(b, units[axis], unit[axis]));
    if schedule.plan.group_words == 0 {
        return body(b, words, corner);
    }

    let group = search(b, schedule, &words, units[0], unit[0]);
    let (top, height) = (read(b, schedule, &words, group, 0), argument!(words, grid.unit_rows));
    let (excess, later_units) = (b.rem(top, height), b.sub(units[0], group));
    let (first_row, row) = (b.sub(top, excess), wide_product(b, later_units, unit[0]));
    let row = b.sub(row, first_row);
    let mut words = of_group(b, schedule, words, group);
    let has_unit = b.compare("slt", row, argument!(words, call.rows));
    b.when(has_unit, |b| {
        let last = b.sub(argument!(words, call.rows), 1);
        let excess = b.rem(last, height);
        argument!(words, grid.last_row) = b.sub(last, excess);
        body(b, words, [row, corner[1]]);
    });
}

/// Runs `body` unless the group is empty.
pub(super) fn in_group(
    b: &mut Builder,
    schedule: &Schedule,
    words: Words,
    group: Value,
    body: impl FnOnce(&mut Builder, Words),
) {
    let words = if schedule.plan.group_words == 0 { words } else { of_group(b, schedule, words, group) };
    let has_rows = b.compare("ne", argument!(words, call.rows), 0);
    b.when(has_rows, |b| body(b, words));
}

/// The address of a word in a group's entry of the table.
pub(super) fn table_address(
    b: &mut Builder,
    schedule: &Schedule,
    words: &Words,
    group: Value,
    word: usize,
) -> Value {
    let table = b.convert("llvm.inttoptr", argument!(words, regions.group_table), GLOBAL);
    let entry = b.mul(group, 8 * usize::from(schedule.plan.group_words));
    let entry = b.offset(table, entry);
    b.offset(entry, 8 * word)
}

fn read(b: &mut Builder, schedule: &Schedule, words: &Words, group: Value, word: usize) -> Value {
    let from = table_address(b, schedule, words, group, word);
    b.load(I64, from, 8)
}

fn wide_product(b: &mut Builder, x: Value, y: Value) -> Value {
    let [x, y] = [x, y].map(|factor| b.unsigned(factor, I64));
    b.mul(x, y)
}

/// The last group whose first row of units is not after this one, bit by bit.
fn search(b: &mut Builder, schedule: &Schedule, words: &Words, unit_row: Value, height: Value) -> Value {
    let groups = b.unsigned(argument!(words, call.groups), I32);
    let last = b.sub(groups, 1);
    let last = b.umin(last, unit_row);
    let spare =
        b.op(I32, format_args!("\"llvm.intr.ctlz\"({last}) <{{is_zero_poison = false}}> : (i32) -> i32"));
    let (range, first) = ((spare, b.number(I32, 32), b.number(I32, 1)), b.number(I32, 0));
    let found = b.fold(range, &[first], |b, round, found| {
        let highest = b.number(I32, 1_u32 << 31);
        let bit = b.ushr(highest, round);
        let tried = b.or(found[0], bit);
        let tried = b.umin(tried, last);
        let later_units = b.sub(unit_row, tried);
        let units = b.add(later_units, 1);
        let (top, bottom) = (read(b, schedule, words, tried, 0), wide_product(b, units, height));
        let is_reached = b.compare("ult", top, bottom);
        vec![b.select(is_reached, tried, found[0])]
    });
    b.keep_rolled();
    found[0]
}

fn of_group(b: &mut Builder, schedule: &Schedule, mut words: Words, group: Value) -> Words {
    let entry: Vec<Value> =
        (0..=schedule.ratios.len()).map(|word| read(b, schedule, &words, group, word)).collect();
    let (top, next, number) = (entry[0], b.add(group, 1), b.unsigned(group, I64));
    let bottom = read(b, schedule, &words, next, 0);
    // How often the groups before this one have taken an array's bytes.
    let earlier =
        |ratio: Option<(usize, usize)>| match schedule.ratios.iter().position(|&own| Some(own) == ratio) {
            Some(position) => entry[1 + position],
            None if ratio.is_some() => top,
            None => number,
        };
    let advance = |b: &mut Builder, word: &mut Value, count: Value, bytes: Value| {
        let skipped = b.mul(count, bytes);
        *word = b.add(*word, skipped);
    };

    let (plan, columns) = (&schedule.plan, argument!(words, call.columns));
    for own in schedule.operands.iter().filter(|own| own.placement.per != Per::Column) {
        let [address, stride] = arrays::words_of(own.port);
        let bytes = if own.placement.follows_rows() {
            words[stride]
        } else {
            arrays::growth_bytes(b, own.placement, columns)
        };
        advance(b, &mut words[address], earlier(own.placement.ratio()), bytes);
    }
    let across = plan.tile[1].map_or(b.number(I64, 1), |width| arrays::divide_up(b, columns, width as usize));
    let tile_bytes = b.mul(across, SLOT_BYTES * u64::from(plan.tile_keys.count));
    let tile_rows = earlier(plan.tile[0].map(|height| (1, height as usize)));
    advance(b, &mut argument!(words, regions.tile_slots), tile_rows, tile_bytes);
    let slot_bytes = b.number(I64, SLOT_BYTES * u64::from(plan.tensor_keys.count));
    advance(b, &mut argument!(words, call.workspace), number, slot_bytes);
    let sum_bytes = b.number(I64, 4 * usize::from(plan.row_sums));
    advance(b, &mut argument!(words, regions.row_sums), top, sum_bytes);
    argument!(words, call.row_origin) = b.add(argument!(words, call.row_origin), top);
    argument!(words, call.rows) = b.sub(bottom, top);
    words
}

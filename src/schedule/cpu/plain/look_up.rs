//! Fills and reads a schedule's [`Table`] or [`Palette`]. Each has a row for every value of a byte, its *key*.

use std::mem::offset_of;

use narrowcast_ir::internal::Value as Lane;

use super::context::Context;
use super::palette::Palette;
use super::panel::Panel;
use super::schedule::{KEPT_OFFSET, KEY_COUNT};
use super::table::Table;
use crate::loops::{BLOCK, I8, I32, I64, Op, POINTER, Type, Value};
use crate::schedule::cpu::args::PhaseArgs;
use crate::schedule::order::LaneOrder;

/// The rows' address. Calls for blocks keep them from one to the next, and only the first fills them.
fn filled_rows<'b>(cx: Context<'b>, fill: impl FnOnce(Value<'b>)) -> Value<'b> {
    if !cx.schedule.takes_blocks {
        let rows = cx.b.stack(KEY_COUNT * cx.schedule.row_bytes());
        fill(rows);
        return rows;
    }
    let is_filled = cx.field(POINTER, offset_of!(PhaseArgs, kept));
    let rows = is_filled + KEPT_OFFSET;
    cx.b.when(is_filled.load(I64).is(0), || {
        fill(rows);
        is_filled.store(1);
    });
    rows
}

/// A row has an entry for each of the table's values, which repeats it.
#[derive(Clone, Copy)]
pub(super) struct TableRows<'b> {
    pub table: &'b Table,
    start: Value<'b>,
    row_bytes: usize,
    entry: Type,
}

impl<'b> TableRows<'b> {
    pub fn new(cx: Context<'b>, table: &'b Table, tensor: &[(Lane, Value<'b>)]) -> Self {
        let b = cx.b;
        let row_bytes = cx.schedule.row_bytes();
        let entry = I32.by(cx.schedule.target.table_entry_bytes / 4);
        let start = filled_rows(cx, |rows| {
            let columns: Vec<Value> = table.values.iter().map(|_| b.stack(4 * KEY_COUNT)).collect();
            b.range(0, KEY_COUNT, Panel::MIN_ROUND).each(|first| {
                let mut lanes = cx.lanes(LaneOrder::MEMORY, Panel::MIN_ROUND, tensor);
                lanes.set(table.key, first.unsigned(I8) + b.iota(I8.by(Panel::MIN_ROUND)));
                for (&lane, column) in table.values.iter().zip(&columns) {
                    column.store_entries(first, LaneOrder::MEMORY.words(lanes.vector(lane)));
                }
            });
            b.range(0, KEY_COUNT, 1).each(|key| {
                let row = rows + key * row_bytes;
                for (number, column) in columns.iter().enumerate() {
                    (row + number * entry.bytes()).store(column.load_entries(I32, key).splat(entry.lanes));
                }
            });
        });
        Self { table, start, row_bytes, entry }
    }

    pub fn row(self, key: Value<'b>) -> Value<'b> {
        self.start + key.unsigned(I64) * self.row_bytes
    }

    /// Each value with the address and the type of its entry in a row.
    pub fn entries(self, row: Value<'b>) -> impl Iterator<Item = (Lane, Value<'b>, Type)> {
        let values = self.table.values.iter().enumerate();
        values.map(move |(number, &lane)| (lane, row + number * self.entry.bytes(), self.entry))
    }

    /// The values for tiles of 16 elements, from their rows of 32-bit entries. A block of each row goes into one
    /// register, and then one shuffle within blocks spreads a value.
    pub fn spread(self, cx: Context<'b>, order: LaneOrder, rows: &[Value<'b>]) -> Vec<(Lane, Value<'b>)> {
        const WORDS: usize = BLOCK / 4;
        let mut spread = Vec::new();
        for (number, lanes) in self.table.values.chunks(WORDS).enumerate() {
            let blocks = Value::concat(
                rows.iter().map(|&row| (row + number * BLOCK).load_aligned(I32.by(WORDS), BLOCK)),
            );
            for (column, &lane) in lanes.iter().enumerate() {
                let ty = cx.lane_type(lane);
                let tile_of = |word: usize| order.element(4 * word / ty.bytes(), ty.bytes()) / BLOCK;
                let words = (0..blocks.ty.lanes * ty.bytes()).map(|word| tile_of(word) * WORDS + column);
                spread.push((lane, blocks.permute(words).cast(ty)));
            }
        }
        spread
    }
}

/// A row has one block for each byte of the output, with that byte of the outputs for all 16 codes.
#[derive(Clone, Copy)]
pub(super) struct PaletteRows<'b> {
    pub palette: Palette,
    start: Value<'b>,
    output_bytes: usize,
}

impl<'b> PaletteRows<'b> {
    pub fn new(cx: Context<'b>, palette: Palette, tensor: &[(Lane, Value<'b>)]) -> Self {
        let output_bytes = cx.lane_type(palette.output).bytes();
        let start = filled_rows(cx, |rows| {
            cx.b.range(0, KEY_COUNT, 1).each(|key| {
                let mut lanes = cx.lanes(LaneOrder::MEMORY, BLOCK, tensor);
                lanes.set(palette.key, key.unsigned(I8).splat(BLOCK));
                lanes.set(palette.code, cx.b.iota(I8.by(BLOCK)));
                let bytes = lanes.vector(palette.output).cast(I8);
                let blocks =
                    bytes.permute((0..bytes.ty.lanes).map(|byte| byte % BLOCK * output_bytes + byte / BLOCK));
                (rows + key * (BLOCK * output_bytes)).store_aligned(blocks, BLOCK);
            });
        });
        Self { palette, start, output_bytes }
    }

    /// The outputs for codes in memory order, of which each key serves an equal share.
    pub fn look_up(self, order: LaneOrder, codes: Value<'b>, keys: &[Value<'b>]) -> Value<'b> {
        let rows: Vec<Value> =
            keys.iter().map(|key| self.start + key.unsigned(I64) * (BLOCK * self.output_bytes)).collect();
        let output_byte = |byte: usize| {
            let block = |&row: &Value<'b>| (row + byte * BLOCK).load_aligned(I8.by(BLOCK), BLOCK);
            let entries =
                Value::concat(rows.iter().map(|row| block(row).slice(0, codes.ty.lanes / rows.len())));
            codes.b.op(Op::LookUpBlocks, &[entries, codes], codes.ty)
        };
        let mut parts: Vec<Value> = (0..self.output_bytes).map(output_byte).collect();
        while parts.len() > 1 {
            parts = parts.chunks(2).map(|halves| order.join(halves[0], halves[1])).collect();
        }
        parts[0]
    }
}

//! Fills and reads a schedule's [`Table`] or [`Palette`]. Each has a row for every value of a byte,
//! its *key*.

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

/// From this many elements on, filling the whole palette costs less than finding the keys used.
const WHOLE_PALETTE_FROM: usize = 1 << 17;

/// The address of a word that is 0 until some rows are filled. The rows follow it, at
/// [`KEPT_OFFSET`]. Calls for blocks keep both from one to the next.
fn filled_word(cx: Context) -> Value {
    if cx.schedule.takes_blocks {
        return cx.field(POINTER, offset_of!(PhaseArgs, kept));
    }
    let word = cx.b.stack(cx.schedule.kept_bytes());
    word.store(0);
    word
}

/// A table in memory. A key's row has one entry for each value, filled with copies of it.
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
        let is_filled = filled_word(cx);
        let start = is_filled + KEPT_OFFSET;
        b.when(is_filled.load(I64).is(0), || {
            is_filled.store(1);
            let columns: Vec<Value> = table
                .values
                .iter()
                .map(|_| b.stack(4 * KEY_COUNT))
                .collect();
            b.range(0, KEY_COUNT, Panel::MIN_ROUND).each(|first| {
                let mut lanes = cx.lanes(LaneOrder::MEMORY, Panel::MIN_ROUND, tensor);
                lanes.set(
                    table.key,
                    first.unsigned(I8) + b.iota(I8.by(Panel::MIN_ROUND)),
                );
                for (&lane, column) in table.values.iter().zip(&columns) {
                    column.store_entries(first, LaneOrder::MEMORY.words(lanes.vector(lane)));
                }
            });
            b.range(0, KEY_COUNT, 1).each(|key| {
                let row = start + key * row_bytes;
                for (number, column) in columns.iter().enumerate() {
                    (row + number * entry.bytes())
                        .store(column.load_entries(I32, key).splat(entry.lanes));
                }
            });
        });
        Self {
            table,
            start,
            row_bytes,
            entry,
        }
    }

    pub fn row(self, key: Value<'b>) -> Value<'b> {
        self.start + key.unsigned(I64) * self.row_bytes
    }

    /// Each value with the address and the type of its entry in a row.
    pub fn entries(self, row: Value<'b>) -> impl Iterator<Item = (Lane, Value<'b>, Type)> {
        let values = self.table.values.iter().enumerate();
        values.map(move |(number, &lane)| (lane, row + number * self.entry.bytes(), self.entry))
    }

    /// The values for tiles of 16 elements, from their rows of 32-bit entries. A block of each row
    /// goes into one register, and then one shuffle within blocks spreads a value.
    pub fn spread(
        self,
        cx: Context<'b>,
        order: LaneOrder,
        rows: &[Value<'b>],
    ) -> Vec<(Lane, Value<'b>)> {
        const WORDS: usize = BLOCK / 4;
        let mut spread = Vec::new();
        for (number, lanes) in self.table.values.chunks(WORDS).enumerate() {
            let blocks = Value::concat(
                rows.iter()
                    .map(|&row| (row + number * BLOCK).load_aligned(I32.by(WORDS), BLOCK)),
            );
            for (column, &lane) in lanes.iter().enumerate() {
                let ty = cx.lane_type(lane);
                let tile_of =
                    |word: usize| order.element(4 * word / ty.bytes(), ty.bytes()) / BLOCK;
                let words =
                    (0..blocks.ty.lanes * ty.bytes()).map(|word| tile_of(word) * WORDS + column);
                spread.push((lane, blocks.permute(words).cast(ty)));
            }
        }
        spread
    }
}

/// A palette in memory. Block `i` of a key's row holds byte `i` of the outputs for all 16 codes.
#[derive(Clone, Copy)]
pub(super) struct PaletteRows<'b> {
    pub palette: Palette,
    /// The address of a 64-bit mask. Bit `i` is set once rows `4 * i..4 * i + 4` are filled.
    filled: Value<'b>,
    /// Whether to fill only the rows that are needed.
    is_lazy: Value<'b>,
    start: Value<'b>,
    output_bytes: usize,
}

impl<'b> PaletteRows<'b> {
    const KEYS_PER_BIT: usize = KEY_COUNT / 64;

    pub fn new(cx: Context<'b>, palette: Palette) -> Self {
        let output_bytes = cx.lane_type(palette.output).bytes();
        let filled = filled_word(cx);
        let [rows, columns] = cx.shape();
        // A block that finds rows filled is not the tensor's only one.
        let is_lazy = (rows * columns).is_below(WHOLE_PALETTE_FROM) & filled.load(I64).is(0);
        Self {
            palette,
            filled,
            is_lazy,
            start: filled + KEPT_OFFSET,
            output_bytes,
        }
    }

    /// Fills the missing rows for a panel's `count` keys, or all rows for a large tensor. A small
    /// one has few distinct scales, and 256 rows would take longer than its elements.
    pub fn fill(
        self,
        cx: Context<'b>,
        tensor: &[(Lane, Value<'b>)],
        keys: Value<'b>,
        count: Value<'b>,
    ) {
        let b = cx.b;
        let filled = self.filled.load(I64);
        // Once all 64 bits are set, this test is all that a panel pays.
        b.when(filled ^ -1, || {
            let at_first = self.is_lazy.select(b.word(0), -1);
            let wanted =
                b.range(0, self.is_lazy.select(count, 0), 1)
                    .fold(&[at_first], |tile, bits| {
                        let bit = keys.load_entries(I8, tile).unsigned(I64) / Self::KEYS_PER_BIT;
                        vec![bits[0] | b.word(1) << bit]
                    })[0];
            let missing = wanted & (filled ^ -1);
            self.filled.store(filled | wanted);
            b.range(0, missing.select(b.word(KEY_COUNT), 0), Self::KEYS_PER_BIT)
                .each(|first| {
                    b.when(missing >> (first / Self::KEYS_PER_BIT) & 1, || {
                        b.range(first, first + Self::KEYS_PER_BIT, 1)
                            .each(|key| self.fill_row(cx, tensor, key));
                    });
                });
        });
    }

    fn fill_row(self, cx: Context<'b>, tensor: &[(Lane, Value<'b>)], key: Value<'b>) {
        let mut lanes = cx.lanes(LaneOrder::MEMORY, BLOCK, tensor);
        lanes.set(self.palette.key, key.unsigned(I8).splat(BLOCK));
        lanes.set(self.palette.code, cx.b.iota(I8.by(BLOCK)));
        let bytes = lanes.vector(self.palette.output).cast(I8);
        let by_significance =
            (0..bytes.ty.lanes).map(|byte| byte % BLOCK * self.output_bytes + byte / BLOCK);
        (self.start + key * (BLOCK * self.output_bytes))
            .store_aligned(bytes.permute(by_significance), BLOCK);
    }

    /// The outputs for codes in memory order, of which each key serves an equal share. Keys past a
    /// ragged end may name unfilled rows, which are in bounds and reach no output.
    pub fn look_up(self, order: LaneOrder, codes: Value<'b>, keys: &[Value<'b>]) -> Value<'b> {
        let rows: Vec<Value> = keys
            .iter()
            .map(|key| self.start + key.unsigned(I64) * (BLOCK * self.output_bytes))
            .collect();
        let output_byte = |byte: usize| {
            let block = |&row: &Value<'b>| (row + byte * BLOCK).load_aligned(I8.by(BLOCK), BLOCK);
            let entries = Value::concat(
                rows.iter()
                    .map(|row| block(row).slice(0, codes.ty.lanes / rows.len())),
            );
            codes.b.op(Op::LookUpBlocks, &[entries, codes], codes.ty)
        };
        let mut parts: Vec<Value> = (0..self.output_bytes).map(output_byte).collect();
        while parts.len() > 1 {
            parts = parts
                .chunks(2)
                .map(|halves| order.join(halves[0], halves[1]))
                .collect();
        }
        parts[0]
    }
}

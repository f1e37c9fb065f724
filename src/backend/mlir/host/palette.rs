//! Fills and reads the schedule's [`Palette`].
//!
//! Each key has a row with one block for each byte of the output, which a byte shuffle can look codes up in.

use narrowcast_ir::internal::Value as Lane;

use super::call::Call;
use super::tiles::KEYS;
use super::vectors::{BLOCK, Vectors};
use crate::backend::mlir::text::{Builder, I8, I64, Value};
use crate::schedule::Palette;

#[derive(Clone, Copy)]
pub(super) struct PaletteRows {
    pub palette: Palette,
    start: Value,
    output_bytes: usize,
}

impl PaletteRows {
    pub fn new(b: &mut Builder, call: &Call, palette: Palette) -> Self {
        let output_bytes = call.lane_type(palette.output).bytes();
        Self { palette, start: call.kept(b, KEYS * BLOCK * output_bytes), output_bytes }
    }

    fn row(self, b: &mut Builder, key: Value) -> Value {
        b.entry(self.start, key, 8 * BLOCK * self.output_bytes)
    }

    pub fn fill(self, b: &mut Builder, call: &Call, tensor: &[(Lane, Value)]) {
        b.each((0, KEYS, 1), |b, key| {
            let (mut lanes, byte) = (call.lanes(&call.in_order, BLOCK, tensor), b.unsigned(key, I8));
            lanes.set(self.palette.key, b.splat(byte, BLOCK));
            lanes.set(self.palette.code, b.numbers(I8.by(BLOCK), |code| code as i64));
            let outputs = lanes.vector(b, self.palette.output);
            let (bytes, to) = (b.cast(outputs, I8), self.row(b, key));
            let source = |byte: usize| byte % BLOCK * self.output_bytes + byte / BLOCK;
            let blocks = b.shuffle(bytes, bytes, (0..bytes.ty.lanes).map(source));
            b.store(blocks, to, BLOCK);
        });
    }

    /// The outputs for codes in memory order, of which each key serves an equal share.
    pub fn look_up(self, b: &mut Builder, vectors: Vectors, codes: Value, keys: &[Value]) -> Value {
        let row = |&key: &Value| {
            let key = b.unsigned(key, I64);
            self.row(b, key)
        };
        let rows: Vec<Value> = keys.iter().map(row).collect();
        let output_byte = |byte: usize| {
            let entries = |&row: &Value| {
                let from = b.offset(row, byte * BLOCK);
                let block = b.load(I8.by(BLOCK), from, BLOCK);
                b.slice(block, 0, codes.ty.lanes / rows.len())
            };
            let entries: Vec<Value> = rows.iter().map(entries).collect();
            let entries = b.concat(&entries);
            vectors.shuffle_blocks(b, entries, codes)
        };
        let mut parts: Vec<Value> = (0..self.output_bytes).map(output_byte).collect();
        while parts.len() > 1 {
            parts = parts.chunks(2).map(|halves| vectors.join(b, halves[0], halves[1])).collect();
        }
        parts[0]
    }
}

//! The loop over a panel's elements.
//!
//! One copy of the loop serves whole steps and a row's ragged end, which goes through a staging area.

use std::mem::offset_of;

use narrowcast_ir::Extent;
use narrowcast_ir::internal::lane::Op;
use narrowcast_ir::internal::{Level, Port, Value as Lane};

use super::call::{Call, PREFETCH_BYTES, Window};
use super::palette::PaletteRows;
use super::step::Row;
use super::stream::{Stream, is_aligned};
use super::tiles::Tiles;
use super::vectors::BLOCK;
use crate::backend::mlir::text::{Builder, I64, Value};
use crate::backend::phase::Args;
use crate::schedule::{Panel, Spread};

pub(super) struct Elements<'a> {
    pub call: &'a Call<'a>,
    pub tensor: &'a [(Lane, Value)],
    pub tiles: &'a Tiles<'a>,
    /// Those that are read, and then those that are written, in the order of a tier's stores.
    pub streams: Vec<Stream>,
    /// The tiles' values for each column, unless steps find them by the tile.
    pub by_column: Vec<(Lane, Value)>,
    /// For each store, room for the lanes of a step that cold tiers compute.
    pub redone: Vec<Value>,
    pub palette: Option<PaletteRows>,
    /// Whether the output is so large that it should pass the caches.
    is_large: Value,
}

impl<'a> Elements<'a> {
    pub fn new(b: &mut Builder, call: &'a Call, tensor: &'a [(Lane, Value)], tiles: &'a Tiles) -> Self {
        let (program, panel) = (&call.schedule.program, call.schedule.panel);
        let stores = &call.schedule.tiers[0].stores;
        let loads =
            program.values().filter(|&lane| matches!(program[lane].op, Op::Load(_, Level::Element, _)));
        let ports = loads
            .map(|load| (call.schedule.port_of(load), Some(load)))
            .chain(stores.iter().map(|store| (store.port, None)));
        let streams = ports.map(|(port, load)| Stream::new(b, call, port, load)).collect();
        let mut room = |lane: Lane, count: usize| b.allocate(call.lane_type(lane).by(count).bytes());
        let redone = stores.iter().map(|store| room(store.value, panel.step)).collect();
        let by_column = call.schedule.tile.handed_down.iter().filter_map(|&lane| match panel.spread {
            Spread::PerLane => Some((lane, tiles.arrays[&lane])),
            Spread::Repeated(_) => Some((lane, room(lane, Panel::STRIP + Panel::MIN_STEP))),
            Spread::Single | Spread::PerStep(_) => None,
        });
        let by_column = by_column.collect();
        let palette = call.schedule.palette.map(|palette| PaletteRows::new(b, call, palette));

        let (rows, columns) = (call.rows(b), call.columns(b));
        let count = if call.schedule.takes_blocks {
            call.field(b, I64, offset_of!(Args, streamed))
        } else {
            b.mul(rows, columns)
        };
        let streamed = stores.iter().filter(|store| call.schedule.may_stream(store.port));
        let bits: usize = streamed.map(|store| call.bits(store.port)).sum();
        let least = (8 * call.cpu.streams_from).checked_div(bits).map_or(usize::MAX, |least| least.max(1));
        // A ragged end is stored the usual way, and a line that gets both kinds of store is slow.
        let (tail, is_one_row) = (b.rem(columns, panel.step), b.compare("eq", rows, 1));
        let (has_no_tail, is_large) = (b.compare("eq", tail, 0), b.compare("uge", count, least));
        let has_few_tails = b.or(has_no_tail, is_one_row);
        let is_large = b.and(is_large, has_few_tails);
        Self { call, tensor, tiles, streams, by_column, redone, palette, is_large }
    }

    pub fn fill_palette(&self, b: &mut Builder) {
        self.palette.inspect(|rows| rows.fill(b, self.call, self.tensor));
    }

    pub fn emit(&self, b: &mut Builder, window: Window) {
        let ahead = self.prefetch_distance(b, window);
        let rows = |b: &mut Builder, left, width| {
            b.each((window.top, window.bottom, 1), |b, row| self.row(b, (row, left), width, ahead));
        };
        let Spread::Repeated(tile_width) = self.call.schedule.panel.spread else {
            return rows(b, window.left, window.width);
        };
        b.each((0, window.width, Panel::STRIP), |b, start| {
            let (left, to_edge) = (b.add(window.left, start), b.sub(window.width, start));
            let width = b.umin(to_edge, Panel::STRIP);
            self.repeat_for_columns(b, tile_width, start, width);
            rows(b, left, width);
        });
    }

    /// Streaming stores are not ordered with those that tell another thread of the phase's end.
    pub fn finish(&self, b: &mut Builder) {
        let fence = if self.call.cpu.instructions.are_x86() {
            r#"llvm.call_intrinsic "llvm.x86.sse.sfence"() : () -> ()"#
        } else {
            "llvm.fence seq_cst"
        };
        b.when(self.is_large, |b| b.line(fence));
    }

    /// Reducing a panel does little but wait for memory, so its input is fetched while the one before is encoded.
    /// Without that pass, or where it leaves nothing in the cache, it is this panel's own input that is late.
    fn prefetch_distance(&self, b: &mut Builder, window: Window) -> Option<Value> {
        let (call, input) = (self.call, self.streams.first().filter(|stream| stream.load.is_some())?);
        let stride = call.stride(b, input.port);
        Some(match call.schedule.panel.height {
            Extent::Fixed(height)
                if input.port == Port::Input && !call.schedule.tile.reductions.is_empty() =>
            {
                let (right, columns) = (b.add(window.left, window.width), call.columns(b));
                let [width, left] = [window.width, window.left].map(|count| b.mul(count, input.bits / 8));
                let (is_in_band, band) = (b.compare("ult", right, columns), b.mul(stride, height));
                let to_next_band = b.sub(band, left);
                let to_next = b.select(is_in_band, width, to_next_band);
                b.add(to_next, if height == 1 { PREFETCH_BYTES } else { 0 })
            }
            Extent::Fixed(1) => b.number(I64, PREFETCH_BYTES),
            _ => stride,
        })
    }

    /// Fills a strip's columns with their tiles' values. Each tile's stores run over into the next, which comes after.
    fn repeat_for_columns(&self, b: &mut Builder, tile_width: usize, start: Value, width: Value) {
        let end = b.add(start, width);
        let tiles = (b.div(start, tile_width), b.divide_up(end, tile_width), 1);
        b.each(tiles, |b, tile| {
            let left = b.mul(tile, tile_width);
            let (right, left) = (b.add(left, tile_width), b.umax(left, start));
            let right = b.umin(right, end);
            let columns = (b.sub(left, start), b.sub(right, start), Panel::MIN_STEP);
            b.each(columns, |b, column| {
                let words = self.tiles.words(b, tile);
                for &(lane, array) in &self.by_column {
                    let word = words.iter().find(|(own, _)| *own == lane).expect("it is handed down").1;
                    let repeated = self.repeat_word(b, lane, word, Panel::MIN_STEP);
                    b.store_entries(repeated, array, column);
                }
            });
        });
    }

    pub fn repeat_word(&self, b: &mut Builder, lane: Lane, word: Value, count: usize) -> Value {
        let ty = self.call.lane_type(lane);
        let words = b.splat(word, ty.by(count).bytes() / 4);
        b.cast(words, ty)
    }

    fn row(&self, b: &mut Builder, (row, left): (Value, Value), width: Value, ahead: Option<Value>) {
        let (call, step) = (self.call, self.call.schedule.panel.step);
        let [row_origin, column_origin] =
            [offset_of!(Args, row_origin), offset_of!(Args, column_origin)].map(|at| call.field(b, I64, at));
        let (number, first_column) = (b.add(row, row_origin), b.add(left, column_origin));
        let tail = b.rem(width, step);
        let whole_steps = b.sub(width, tail);
        let has_tail = b.umin(tail, 1);
        let passes = b.add(has_tail, 1);

        b.each((0, passes, 1), |b, pass| {
            let is_tail = b.compare("eq", pass, 1);
            let at_tail = |b: &mut Builder, copy: fn(Stream, &mut Builder, Value, Value)| {
                b.when(is_tail, |b| {
                    let column = b.add(left, whole_steps);
                    for &stream in &self.streams {
                        let at = call.entry(b, stream.port, row, column);
                        copy(stream, b, at, tail);
                    }
                });
            };
            at_tail(b, Stream::stage);
            let is_direct = b.compare("eq", pass, 0);
            let (mut starts, mut streams) = (Vec::new(), b.and(self.is_large, is_direct));
            let mut streams_whole = streams;
            for stream in &self.streams {
                let (direct, staged) =
                    (call.entry(b, stream.port, row, left), stream.start_for(b, stream.staging, whole_steps));
                starts.push(b.op(
                    direct.ty,
                    format_args!("llvm.select {is_tail}, {staged}, {direct} : i1, {}", direct.ty),
                ));
                if stream.can_stream {
                    let [to_block, to_register] =
                        [BLOCK, stream.widest_store].map(|bytes| is_aligned(b, direct, bytes));
                    (streams, streams_whole) = (b.and(streams, to_block), b.and(streams_whole, to_register));
                }
            }
            let range = (b.select(is_tail, whole_steps, 0), b.select(is_tail, width, whole_steps), step);
            let row = Row { starts, number, first_column, streams, streams_whole };
            let ahead = ahead.map(|bytes| b.offset(row.starts[0], bytes));
            b.each(range, |b, index| {
                if let Some(ahead) = ahead {
                    let from = b.entry(ahead, index, self.streams[0].bits);
                    b.prefetch(from, self.streams[0].step_bytes);
                }
                self.step(b, &row, index);
            });
            at_tail(b, Stream::unstage);
        });
    }
}

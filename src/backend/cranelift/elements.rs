//! The loop over a panel's elements.
//!
//! One copy of the loop serves whole steps and a row's ragged end, which goes through a staging area. A step
//! whose guards fail leaves the loop, runs a slower tier and comes back through the preheader, so that cold code
//! costs the hot loop no registers.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, Block, InstBuilder};
use narrowcast_ir::Extent;
use narrowcast_ir::internal::lane::{Coordinate, Op, Tier};
use narrowcast_ir::internal::{self, Level, Port, Value};

use super::call::{Call, Scratch, Window};
use super::emitter::{Address, Emitter, Scalar, VECTOR};
use super::instructions::vector_type;
use super::lanes::{Lanes, Source};
use super::stream::Stream;
use super::trouble::Trouble;
use super::{packing, table};
use crate::backend::phase::Args;
use crate::schedule::{Panel, Spread};

const CACHE_LINE: usize = 64;
/// The steps before a cast are long chains of float operations, so they work on this many registers in turn.
const ABREAST: usize = 4;

pub(super) fn panel(e: &mut Emitter, call: &Call, window: Window, scratch: &Scratch) {
    let tile_values =
        call.schedule.tile.handed_down.iter().map(|value| (*value, scratch.tiles[value])).collect();
    let Spread::Repeated(tile_width) = call.schedule.panel.spread else {
        return Rows::new(e, call, scratch, tile_values).emit(e, window);
    };
    let mut strip_array =
        |value: Value| e.allocate((Panel::STRIP + Panel::MIN_STEP) * call.lane_bytes(value));
    let repeated = tile_values.iter().map(|&(value, _)| (value, strip_array(value))).collect();
    let rows = Rows::new(e, call, scratch, repeated);
    e.repeat(0, window.width, Panel::STRIP, |e, start| {
        let (left, to_edge) = (e.add(window.left, start), e.sub(window.width, start));
        let width = e.min(to_edge, Panel::STRIP);
        repeat_for_columns(e, call, &tile_values, &rows.tile_values, tile_width, (start, width));
        rows.emit(e, Window { left, width, ..window });
    });
}

/// Fills a strip's columns with their tiles' values. Each tile's stores run over into the next, which comes after.
fn repeat_for_columns(
    e: &mut Emitter,
    call: &Call,
    by_tile: &[(Value, Address)],
    by_column: &[(Value, Address)],
    tile_width: usize,
    (start, width): (ir::Value, ir::Value),
) {
    let end = e.add(start, width);
    let (first_tile, end_tile) = (e.div(start, tile_width), e.div_ceil(end, tile_width));
    e.repeat(first_tile, end_tile, 1, |e, tile| {
        let left = e.mul(tile, tile_width);
        let (right, left) = (e.add(left, tile_width), e.max(left, start));
        let (left, right) = (e.sub(left, start), e.sub(right, start));
        let right = e.min(right, width);
        for (&(value, from), &(_, to)) in by_tile.iter().zip(by_column) {
            let ty = vector_type(call.schedule.program[value].ty);
            let from = e.entry(from, tile, ty.lane_bits() as usize);
            let splat = e.load_splat(ty, from);
            e.repeat(left, right, ty.lane_count() as usize, |e, column| {
                let to = e.entry(to, column, ty.lane_bits() as usize);
                e.store(splat, to);
            });
        }
    });
}

struct Rows<'a> {
    call: &'a Call<'a>,
    scratch: &'a Scratch,
    tile_values: Vec<(Value, Address)>,
    streams: Vec<Stream>,
    /// The row's number, origin included.
    row_number: Address,
}

/// One round of a loop: `size` elements from `index` on.
#[derive(Clone, Copy)]
struct Step<'a> {
    index: ir::Value,
    /// How many elements after `index` belong to earlier tiles of the same round.
    skipped: usize,
    size: usize,
    /// The address of each stream's entry 0.
    starts: &'a [ir::Value],
    /// The column of entry 0, origin included.
    first_column: ir::Value,
}

impl<'a> Rows<'a> {
    fn new(
        e: &mut Emitter,
        call: &'a Call,
        scratch: &'a Scratch,
        tile_values: Vec<(Value, Address)>,
    ) -> Self {
        let program = &call.schedule.program;
        let loads =
            program.values().filter(|&value| matches!(program[value].op, Op::Load(_, Level::Element, _)));
        let stores = call.schedule.tiers[0].stores.iter().map(|store| (store.port, None));
        let stream = |(port, load)| Stream::new(e, call, port, load);
        let streams =
            loads.map(|load| (call.schedule.port_of(load), Some(load))).chain(stores).map(stream).collect();
        Self { call, scratch, tile_values, streams, row_number: e.allocate(8) }
    }

    fn emit(&self, e: &mut Emitter, window: Window) {
        e.repeat(window.top, window.bottom, 1, |e, row| self.row(e, row, window.left, window.width));
    }

    fn row(&self, e: &mut Emitter, row: ir::Value, left: ir::Value, width: ir::Value) {
        let (call, step) = (self.call, self.call.schedule.panel.step);
        let first_column = self.coordinates(e, row, left);
        let starts: Vec<ir::Value> =
            self.streams.iter().map(|stream| call.entry(e, stream.port, row, left).base).collect();
        let ahead = self.lookahead(e, starts[0], (row, left), width);
        let whole_steps = e.and(width, !(step - 1));

        let state = [&[0.value(e), whole_steps, ahead], &starts[..]].concat();
        let (resume, finished, exit) = (e.block(&state), e.block(&[width]), e.block(&[]));
        e.jump(resume, &state);
        self.steps(e, resume, finished, first_column);

        let done = e.enter(finished)[0];
        let (is_complete, has_tail, is_staged) =
            (e.compare(IntCC::Equal, done, width), e.less(done, width), e.block(&[]));
        e.exit_if(is_complete, exit);
        let tail = e.sub(width, whole_steps);
        let needs_staging = e.block(&[]);
        e.branch(has_tail, (needs_staging, &[]), (is_staged, &[]));

        e.enter(needs_staging);
        let staged: Vec<ir::Value> = self
            .streams
            .iter()
            .zip(&starts)
            .map(|(&stream, &start)| stream.stage(e, start, whole_steps, tail))
            .collect();
        let state = [&[whole_steps, width, staged[0]], &staged[..]].concat();
        e.jump(resume, &state);

        e.enter(is_staged);
        self.streams
            .iter()
            .zip(&starts)
            .for_each(|(&stream, &start)| stream.unstage(e, start, whole_steps, tail));
        e.jump(exit, &[]);
        e.enter(exit);
    }

    /// Notes the row's number, and returns the number of its first column.
    fn coordinates(&self, e: &mut Emitter, row: ir::Value, left: ir::Value) -> ir::Value {
        if !self.call.schedule.uses_coordinates() {
            return left;
        }
        let [row_origin, column_origin] = [offset_of!(Args, row_origin), offset_of!(Args, column_origin)]
            .map(|field| self.call.field(e, field));
        let row_number = e.add(row, row_origin);
        e.store(row_number, self.row_number);
        e.add(left, column_origin)
    }

    /// Where this row of the next panel starts, or `start` itself where that would leave the tensor.
    fn lookahead(
        &self,
        e: &mut Emitter,
        start: ir::Value,
        (row, left): (ir::Value, ir::Value),
        width: ir::Value,
    ) -> ir::Value {
        let (true, Extent::Fixed(height)) = (self.touches_ahead(), self.call.schedule.panel.height) else {
            return start;
        };
        let (rows, columns) = (self.call.rows(e), self.call.columns(e));
        let (right, below, zero) = (e.add(left, width), e.add(row, height), 0.value(e));
        let (is_in_band, last_left) = (e.less(right, columns), e.sub(columns, width));
        let right = e.min(right, last_left);
        let (row, left) = (e.ins().select(is_in_band, row, below), e.ins().select(is_in_band, right, zero));
        let (ahead, is_inside) = (self.call.entry(e, Port::Input, row, left), e.less(row, rows));
        e.ins().select(is_inside, ahead.base, start)
    }

    /// Reducing a panel does little but wait for memory, so its input is fetched while the one before is encoded.
    /// Columns are reduced in several rows at once, which the hardware fetches faster by itself.
    fn touches_ahead(&self) -> bool {
        self.call.schedule.panel.spread != Spread::PerLane
            && !self.call.schedule.tile.reductions.is_empty()
            && self.streams[0].port == Port::Input
    }

    /// The loop. `resume` takes the index, its end, the lookahead and the streams' starts; `finished` takes the index.
    fn steps(&self, e: &mut Emitter, resume: Block, finished: Block, first_column: ir::Value) {
        let (tiers, size) = (&self.call.schedule.tiers, self.call.schedule.panel.step);
        let mut state = e.enter(resume);
        let (first, end, ahead) = (state[0], state[1], state[2]);
        e.start_hot_loop();
        let (body, has_work) = (e.block(&[first]), e.less(first, end));
        e.branch(has_work, (body, &[first]), (finished, &[first]));

        let index = e.enter(body)[0];
        let starts = state[3..].to_vec();
        let step = Step { index, skipped: 0, size, starts: &starts, first_column };
        if self.touches_ahead() {
            let ahead = e.entry(ahead.into(), index, self.streams[0].bits);
            (0..size * self.streams[0].bits / 8)
                .step_by(CACHE_LINE)
                .for_each(|line| e.touch(ahead.plus(line)));
        }
        let mut fallback = e.block(&[]);
        self.tier(e, &tiers[0], &step, fallback);
        let next = e.add(index, size);
        let has_more = e.less(next, end);
        e.branch(has_more, (body, &[next]), (finished, &[next]));
        e.preheader = None;

        for tier in &tiers[1..] {
            e.enter_cold(fallback);
            fallback = e.block(&[]);
            state[0] = e.add(index, size);
            // Short steps keep the cold code small, and so quick to compile.
            e.repeat(index, state[0], Panel::MIN_STEP, |e, index| {
                self.tier(e, tier, &Step { index, size: Panel::MIN_STEP, ..step }, fallback);
            });
            e.jump(resume, &state);
        }
    }

    /// Stores a step's results, or leaves for `fallback` if a guard fails.
    fn tier(&self, e: &mut Emitter, tier: &Tier, step: &Step, fallback: Block) {
        let size = match self.call.schedule.panel.spread {
            Spread::PerStep(width) => step.size.min(width),
            _ => step.size,
        };
        let mut packed = vec![Vec::new(); tier.stores.len()];
        for skipped in (0..step.size).step_by(size) {
            self.within_tile(e, tier, &Step { skipped, size, ..*step }, &mut packed, fallback);
        }
        for (store, registers) in
            tier.stores.iter().zip(packed).filter(|(_, registers)| !registers.is_empty())
        {
            let to = self.address(e, step, store.port);
            packing::store(e, &registers, to, self.call.bits(store.port));
        }
    }

    /// Codes that share bytes are not stored, but added to `packed`.
    fn within_tile(
        &self,
        e: &mut Emitter,
        tier: &Tier,
        step: &Step,
        packed: &mut [Vec<ir::Value>],
        fallback: Block,
    ) {
        let schedule = self.call.schedule;
        let abreast = if matches!(schedule.step, internal::Step::Main(_)) { 1 } else { ABREAST };
        let mut lanes = Lanes::new(&schedule.program, step.size, self.sources(e, step)).abreast(abreast);
        let mut in_lanes = Vec::new();
        for &trouble in &tier.guard_masks {
            match lanes.source(trouble) {
                Some(Source::Splat(at) | Source::Splatted(at) | Source::Invariant(at)) => {
                    let flag = e.load(vector_type(schedule.program[trouble].ty).lane_type(), at);
                    e.exit_if(flag, fallback);
                }
                _ => in_lanes.push(Trouble::new(&schedule.program, trouble)),
            }
        }

        // A slower tier overwrites what a failed one stored.
        let mut worst: Vec<Option<ir::Value>> = vec![None; in_lanes.len()];
        let roots: Vec<Value> = tier
            .stores
            .iter()
            .map(|store| store.value)
            .chain(in_lanes.iter().map(|trouble| trouble.tested()))
            .collect();
        // Buffers can share sets of the first-level cache, so that stores which alternate between them evict
        // each other's lines. One buffer after the other fills each line at once.
        let in_turn = tier.stores.iter().filter(|store| self.call.bits(store.port) >= 8).count() > 1;
        let mut held = vec![Vec::new(); tier.stores.len()];
        lanes.interleave(e, &roots, |e, root, part, register| match tier.stores.get(root) {
            Some(store) if self.call.bits(store.port) < 8 => packed[root].push(register),
            Some(_) if in_turn => held[root].push((part, register)),
            Some(store) => {
                let to = self.address(e, step, store.port);
                e.store(register, to.plus(part * VECTOR));
            }
            None => {
                let position = root - tier.stores.len();
                worst[position] = Some(in_lanes[position].merge(e, worst[position], register));
            }
        });
        for (store, registers) in tier.stores.iter().zip(held) {
            for (part, register) in registers {
                let to = self.address(e, step, store.port);
                e.store(register, to.plus(part * VECTOR));
            }
        }
        for (trouble, worst) in in_lanes.into_iter().zip(worst.into_iter().flatten()) {
            let has_trouble = trouble.is_anywhere(e, worst);
            e.exit_if(has_trouble, fallback);
        }
    }

    fn address(&self, e: &mut Emitter, step: &Step, port: Port) -> Address {
        let position =
            self.streams.iter().position(|stream| stream.port == port).expect("each port has a stream");
        let bits = self.streams[position].bits;
        e.entry(step.starts[position].into(), step.index, bits).plus(step.skipped * bits / 8)
    }

    fn sources(&self, e: &mut Emitter, step: &Step) -> Vec<(Value, Source)> {
        let program = &self.call.schedule.program;
        let mut sources: Vec<(Value, Source)> = self.scratch.tensor_sources().collect();
        for stream in &self.streams {
            let at = self.address(e, step, stream.port);
            sources.extend(stream.load.map(|load| {
                (load, if stream.bits < 8 { Source::Packed(at, stream.bits) } else { Source::Array(at) })
            }));
        }

        let spread = self.call.schedule.panel.spread;
        let tile = match spread {
            Spread::PerStep(width) if width.is_power_of_two() => e.shr(step.index, width.ilog2() as usize),
            Spread::PerStep(width) => {
                // Exact, since a panel of several tiles is far narrower than 2^16.
                let scaled = e.mul(step.index, (1_usize << 32).div_ceil(width));
                e.shr(scaled, 32)
            }
            _ => step.index,
        };
        let skipped_tiles = if let Spread::PerStep(width) = spread { step.skipped / width } else { 0 };
        for &(value, array) in &self.tile_values {
            let bytes = self.call.lane_bytes(value);
            let at = e.entry(array, tile, 8 * bytes).plus(skipped_tiles * bytes);
            sources.push(match spread {
                Spread::Single => (value, Source::Invariant(array)),
                Spread::PerStep(_) => (value, Source::Splat(at)),
                Spread::PerLane | Spread::Repeated(_) => (value, Source::Array(at)),
            });
        }

        if let Some((table, rows)) = self.call.schedule.table.as_ref().zip(self.scratch.table) {
            let key = e.entry(self.scratch.tiles[&table.key], tile, 8).plus(skipped_tiles);
            sources.extend(table::look_up(e, table, rows, key));
        }

        let column = e.add(step.first_column, step.index);
        let column = if step.skipped == 0 { column } else { e.add(column, step.skipped) };
        sources.extend(program.values().filter_map(|value| match program[value].op {
            Op::Coordinate(Coordinate::RowLow) => Some((value, Source::Invariant(self.row_number))),
            Op::Coordinate(Coordinate::RowHigh) => Some((value, Source::Invariant(self.row_number.plus(4)))),
            Op::Coordinate(Coordinate::Column) => Some((value, Source::Counter(column))),
            _ => None,
        }));
        sources
    }
}

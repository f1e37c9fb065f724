//! The work on one run of elements, in a function that the caller is building.
//!
//! Straight-line code goes through an [`Emitter`]. Blocks and branches go through the caller's builder, which must
//! know of them to resolve the caller's variables.

use cranelift_codegen::ir::types::{F32X4, I8X16, I16X8, I32, I32X4, I64};
use cranelift_codegen::ir::{self, Block, InstBuilder};
use cranelift_frontend::FunctionBuilder;
use narrowcast_ir::internal::lane::{Coordinate, Op, Tier};
use narrowcast_ir::internal::{Level, Port, Store, Value};
use narrowcast_ir::{Dtype, Part};

use super::emitter::{Emitter, VECTOR, block_args};
use super::instructions::vector_type;
use super::lanes::{Lanes, Source};
use super::packing;
use super::reducer::Reducer;
use super::trouble::Trouble;
use crate::backend::inline::{Inline, Operands, Role};

type Run = Operands<ir::Value>;

/// The types of a run's operands in one role.
pub(crate) fn types(inline: &Inline, role: Role, length: usize) -> Vec<ir::Type> {
    match role {
        Role::Values => wide_types(inline.spec.signature.input, length),
        Role::Part(_) => vec![I64],
        Role::Summary(level) => reducers(inline, level).map(|reducer| reducer.ty).collect(),
        Role::Position => vec![I64; 3],
    }
}

fn wide_types(dtype: Dtype, length: usize) -> Vec<ir::Type> {
    vec![if dtype == Dtype::F32 { F32X4 } else { I16X8 }; (length * dtype.size()).div_ceil(VECTOR)]
}

/// A summary is their partials.
fn reducers(inline: &Inline, level: Level) -> impl Iterator<Item = Reducer<'_>> {
    inline.reductions(level).map(|reduction| Reducer::new(&inline.program, reduction))
}

pub(crate) fn empty_summary(inline: &Inline, builder: &mut FunctionBuilder, level: Level) -> Vec<ir::Value> {
    let e = &mut Emitter::at(builder.cursor());
    reducers(inline, level).map(|reducer| reducer.neutral(e)).collect()
}

pub(crate) fn summarize(
    inline: &Inline,
    builder: &mut FunctionBuilder,
    level: Level,
    run: &Run,
) -> Vec<ir::Value> {
    let e = &mut Emitter::at(builder.cursor());
    let elements = elements(inline, e, run);
    reducers(inline, level).map(|reducer| reducer.partial_of_registers(e, &elements)).collect()
}

pub(crate) fn merge(
    inline: &Inline,
    builder: &mut FunctionBuilder,
    level: Level,
    [earlier, later]: [&[ir::Value]; 2],
) -> Vec<ir::Value> {
    let e = &mut Emitter::at(builder.cursor());
    reducers(inline, level).enumerate().map(|(at, reducer)| reducer.fold(e, earlier[at], later[at])).collect()
}

/// Stores the run's parts, or returns its wide values.
pub(crate) fn emit(inline: &Inline, builder: &mut FunctionBuilder, run: &Run) -> Vec<ir::Value> {
    let store_part = |e: &mut Emitter, store: &Store, registers: &[ir::Value]| {
        let Port::Part(part) = store.port else { unreachable!("`{}` is no part", store.port) };
        let (bits, count) = (inline.spec.entry_bits(store.port), inline.entries(store.level, run.length));
        packing::store_exactly(e, registers, run.part(part).into(), bits as usize, count);
    };
    let e = &mut Emitter::at(builder.cursor());
    let mut work = Work::new(inline, e, run);
    for store in inline.shared_stores() {
        let registers = work.of_tiles(e, store.value);
        store_part(e, store, &registers);
    }

    let results = work.first_right_tier(builder);
    let (e, mut values) = (&mut Emitter::at(builder.cursor()), Vec::new());
    for (store, registers) in inline.tiers[0].stores.iter().zip(results) {
        if store.port == Port::Output {
            let types = wide_types(inline.spec.signature.output, run.length);
            values.extend(registers.into_iter().zip(types).map(|(register, ty)| e.cast(register, ty)));
        } else {
            store_part(e, store, &registers);
        }
    }
    values
}

/// Repeats the last of `count` lanes of `size` bytes until there are so many bytes. That changes no reduction and
/// fails no new guard.
fn padded(
    e: &mut Emitter,
    registers: &[ir::Value],
    (count, size): (usize, usize),
    bytes: usize,
) -> Vec<ir::Value> {
    let last = registers[registers.len() - 1];
    let register = |start: usize| {
        if start + VECTOR <= count * size {
            return registers[start / VECTOR];
        }
        e.shuffle(last, last, |byte| (((start + byte) / size).min(count - 1) * size + byte % size) % VECTOR)
    };
    (0..bytes).step_by(VECTOR).map(register).collect()
}

fn elements(inline: &Inline, e: &mut Emitter, run: &Run) -> Vec<ir::Value> {
    let size = inline.spec.signature.input.size();
    padded(e, &run.values, (run.length, size), run.lanes() * size)
}

/// A run's values. Each tier works on a clone, since no tier's blocks dominate the next one's.
#[derive(Clone)]
struct Work<'a> {
    inline: &'a Inline,
    tile_count: usize,
    /// With a tile in each lane. A lone tile fills them all.
    tiles: Lanes<'a>,
    elements: Lanes<'a>,
}

impl<'a> Work<'a> {
    /// It knows the run's loads, reductions and coordinates.
    fn new(inline: &'a Inline, e: &mut Emitter, run: &Run) -> Self {
        let (program, tile_count) = (&inline.program, inline.tiles(run.length));
        let column =
            program.values().filter(|&value| program[value].op == Op::Coordinate(Coordinate::Column));
        let counter = column.map(|value| (value, Source::Counter(run.coordinate(Coordinate::Column).0)));
        let (tiles, lanes) = (Lanes::new(program, tile_count, []), Lanes::new(program, run.lanes(), counter));
        let mut work = Self { inline, tile_count, tiles, elements: lanes };
        let values = if run.values.is_empty() { Vec::new() } else { elements(inline, e, run) };
        for value in program.values() {
            match program[value].op {
                Op::Load(Port::Input, ..) => work.elements.supply(value, &values),
                Op::Load(Port::Part(part), ..) => work.load(e, value, part, run),
                Op::Coordinate(coordinate) if coordinate != Coordinate::Column => {
                    let (number, first_bit) = run.coordinate(coordinate);
                    let word = if first_bit == 0 { number } else { e.shr(number, first_bit) };
                    let word = e.ins().ireduce(I32, word);
                    work.supply_uniform(value, e.ins().splat(I32X4, word));
                }
                _ => {}
            }
        }
        for level in [Level::Tensor, Level::Tile] {
            for (at, reduction) in inline.reductions(level).enumerate() {
                work.reduce(e, reduction, run.summary(level).get(at).copied(), &values);
            }
        }
        work
    }

    fn supply_uniform(&mut self, value: Value, register: ir::Value) {
        self.tiles.supply_uniform(value, register);
        self.elements.supply_uniform(value, register);
    }

    fn load(&mut self, e: &mut Emitter, load: Value, part: Part, run: &Run) {
        let (inst, from) = (&self.inline.program[load], run.part(part).into());
        let (bits, count) = (
            self.inline.spec.entry_bits(Port::Part(part)) as usize,
            self.inline.entries(inst.level, run.length),
        );
        if inst.level == Level::Element {
            let mut codes = packing::load_exactly(e, from, bits, count);
            codes.resize_with(self.elements.part_count(load), || e.constant(I8X16, [0; VECTOR]));
            self.elements.supply(load, &codes);
        } else if count == 1 {
            self.supply_uniform(load, e.load_splat(vector_type(inst.ty), from));
        } else {
            let codes = packing::load_exactly(e, from, bits, count);
            self.tiles.supply(load, &padded(e, &codes, (count, bits / 8), count * bits / 8));
        }
    }

    fn reduce(&mut self, e: &mut Emitter, reduction: Value, given: Option<ir::Value>, values: &[ir::Value]) {
        let reducer = Reducer::new(&self.inline.program, reduction);
        let of_tile = |registers| reducer.partial_of_registers(e, registers);
        let partials: Vec<ir::Value> = match given {
            Some(partial) => vec![partial],
            None => values.chunks(values.len() / self.tile_count).map(of_tile).collect(),
        };
        if let [partial] = partials[..] {
            return self.supply_uniform(reduction, reducer.result(e, partial));
        }
        let keys = |group: &[ir::Value]| reducer.transposed(e, |_, tile| group[tile.min(group.len() - 1)]);
        self.tiles.supply(reduction, &Vec::from_iter(partials.chunks(reducer.lanes()).map(keys)));
    }

    fn of_tiles(&mut self, e: &mut Emitter, value: Value) -> Vec<ir::Value> {
        (0..self.tiles.part_count(value)).map(|part| self.tiles.part(e, value, part)).collect()
    }

    /// Gives each element its tile's value.
    fn hand_down(&mut self, e: &mut Emitter, value: Value) {
        let (registers, size) = (self.of_tiles(e, value), self.inline.program[value].ty.bytes_per_lane());
        if self.tile_count == 1 {
            return self.elements.supply_uniform(value, registers[0]);
        }
        let parts_per_tile = self.elements.part_count(value) / self.tile_count;
        let of_tile = |start: usize| {
            let register = registers[start / VECTOR];
            vec![e.shuffle(register, register, |byte| start % VECTOR + byte % size); parts_per_tile]
        };
        let parts: Vec<ir::Value> = (0..self.tile_count * size).step_by(size).flat_map(of_tile).collect();
        self.elements.supply(value, &parts);
    }

    /// The registers of each of the elements' stores, from the first tier whose guards hold. The others are cold.
    fn first_right_tier(self, builder: &mut FunctionBuilder) -> Vec<Vec<ir::Value>> {
        let Inline { program, tiers, .. } = self.inline;
        if let [only] = &tiers[..] {
            return self.tier(builder, only, None);
        }
        let done = builder.create_block();
        let mut parameters = |value: Value| -> Vec<ir::Value> {
            let ty = vector_type(program[value].ty);
            (0..self.elements.part_count(value)).map(|_| builder.append_block_param(done, ty)).collect()
        };
        let results = tiers[0].stores.iter().map(|store| parameters(store.value)).collect();
        for (position, tier) in tiers.iter().enumerate() {
            let fallback = (position + 1 < tiers.len()).then(|| builder.create_block());
            let registers = self.clone().tier(builder, tier, fallback.map(|to| (to, position > 0)));
            builder.ins().jump(done, &block_args(&registers.concat()));
            enter(builder, fallback.unwrap_or(done), fallback.is_some());
        }
        results
    }

    /// `fallback` is where to go if a guard fails, and whether this tier is itself cold.
    fn tier(
        mut self,
        builder: &mut FunctionBuilder,
        tier: &Tier,
        fallback: Option<(Block, bool)>,
    ) -> Vec<Vec<ir::Value>> {
        let exit_if = |builder: &mut FunctionBuilder, condition: ir::Value| {
            let (fallback, is_cold) = fallback.expect("the last tier has no guards");
            let next = builder.create_block();
            builder.ins().brif(condition, fallback, &[], next, &[]);
            enter(builder, next, is_cold);
        };
        // The tiles' guards come first, so that the elements need not outlive their results.
        let (in_lanes, shared) = self.inline.guard_masks(tier);
        let (e, mut merged) = (&mut Emitter::at(builder.cursor()), None);
        self.tiles.interleave(e, &shared, |e, root, _, register| {
            merged = Some(Trouble::Bits(shared[root]).merge(e, merged, register));
        });
        if let Some(has_trouble) = merged.map(|bits| e.ins().vany_true(bits)) {
            exit_if(builder, has_trouble);
        }

        let e = &mut Emitter::at(builder.cursor());
        self.inline.handed_down(tier).into_iter().for_each(|value| self.hand_down(e, value));
        let troubles: Vec<Trouble> =
            in_lanes.iter().map(|&trouble| Trouble::new(&self.inline.program, trouble)).collect();
        let stored = tier.stores.iter().map(|store| store.value);
        let roots: Vec<Value> = stored.chain(troubles.iter().map(|trouble| trouble.tested())).collect();
        let (mut results, mut worst) = (vec![Vec::new(); tier.stores.len()], vec![None; troubles.len()]);
        self.elements.interleave(e, &roots, |e, root, _, register| match root.checked_sub(results.len()) {
            None => results[root].push(register),
            Some(at) => worst[at] = Some(troubles[at].merge(e, worst[at], register)),
        });
        for (trouble, worst) in troubles.into_iter().zip(worst.into_iter().flatten()) {
            let has_trouble = trouble.is_anywhere(&mut Emitter::at(builder.cursor()), worst);
            exit_if(builder, has_trouble);
        }
        results
    }
}

/// Continues in a block that has all its predecessors.
fn enter(builder: &mut FunctionBuilder, block: Block, is_cold: bool) {
    builder.switch_to_block(block);
    builder.seal_block(block);
    if is_cold {
        builder.set_cold_block(block);
    }
}

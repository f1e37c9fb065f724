//! The work on one run of elements, in a block of the caller's. It asks for no CPU's instructions by name.
//!
//! A short vector is filled up by starting over, which changes no reduction and fails no new guard.

use melior::ir::{self, BlockLike, Location};
use narrowcast_ir::Dtype;
use narrowcast_ir::internal::lane::{Coordinate, Op, Tier};
use narrowcast_ir::internal::{Level, Port, Value as Lane};

use super::cpu::{Cpu, Instructions};
use super::packing;
use super::reducer::Reducer;
use super::step::tests_for_bits;
use super::vectors::Vectors;
use crate::Result;
use crate::backend::inline::{Inline, Operands, Role};
use crate::backend::mlir::lanes::Lanes;
use crate::backend::mlir::splice::{Fragment, Outer};
use crate::backend::mlir::text::{BOOL, Builder, F32, I8, I32, I64, Scalar, Type, Value};

type Run<'c, 'a> = Operands<ir::Value<'c, 'a>>;

fn vectors() -> Vectors {
    Vectors::in_order(Instructions::Portable)
}

/// The types of a run's operands in one role, as MLIR writes them.
pub(crate) fn types(inline: &Inline, role: Role, length: usize) -> Vec<String> {
    let types = match role {
        Role::Values => vec![port_type(inline, Port::Input, length)],
        Role::Part(part) => vec![port_type(inline, Port::Part(part), length)],
        Role::Summary(level) => reducers(inline, level).map(key_type).collect(),
        Role::Position => vec![Outer::Same(I64); 3],
    };
    types.iter().map(Outer::to_string).collect()
}

fn port_type(inline: &Inline, port: Port, length: usize) -> Outer {
    let bits = inline.spec.entry_bits(port) as usize;
    match port {
        Port::Input => Outer::Vector(float_type(inline.spec.signature.input).by(length)),
        _ if port.level() == Level::Element => Outer::Vector(I8.by((length * bits).div_ceil(8))),
        _ => Outer::Same(Type::int(bits).by(inline.entries(port.level(), length))),
    }
}

fn float_type(dtype: Dtype) -> Type {
    match dtype {
        Dtype::Bf16 => Type::of(Scalar::Bf16),
        Dtype::F16 => Type::of(Scalar::F16),
        _ => F32,
    }
}

fn key_type(reducer: Reducer) -> Outer {
    Outer::Same(reducer.ty)
}

/// A summary is their results so far, as scalars.
fn reducers(inline: &Inline, level: Level) -> impl Iterator<Item = Reducer<'_>> {
    let cpu = Cpu::with(Instructions::Portable);
    inline.reductions(level).map(move |reduction| Reducer::of(&inline.program, cpu, reduction).at_most(1))
}

/// Adds to a block the operations that give each of a summary's keys.
fn summary<'c: 'b, 'a, 'b>(
    inline: &Inline,
    (block, location): (&impl BlockLike<'c, 'b>, Location<'c>),
    level: Level,
    mut key: impl FnMut(&mut Fragment<'c, 'a>, usize, Reducer) -> Value,
) -> Result<Vec<ir::Value<'c, 'b>>> {
    let mut fragment = Fragment::default();
    for (at, reducer) in reducers(inline, level).enumerate() {
        let key = key(&mut fragment, at, reducer);
        fragment.export(key);
    }
    fragment.splice(block, location)
}

pub(crate) fn empty_summary<'c: 'b, 'b>(
    inline: &Inline,
    place: (&impl BlockLike<'c, 'b>, Location<'c>),
    level: Level,
) -> Result<Vec<ir::Value<'c, 'b>>> {
    summary(inline, place, level, |f, _, reducer| reducer.neutral(&mut f.b))
}

pub(crate) fn summarize<'c: 'b, 'a, 'b>(
    inline: &Inline,
    place: (&impl BlockLike<'c, 'b>, Location<'c>),
    level: Level,
    run: &Run<'c, 'a>,
    so_far: &[ir::Value<'c, 'a>],
) -> Result<Vec<ir::Value<'c, 'b>>> {
    summary(inline, place, level, |f, at, reducer| {
        let (earlier, elements) = (f.import(so_far[at], key_type(reducer)), elements(inline, f, run));
        let later = reduce(&mut f.b, reducer, elements);
        reducer.fold(&mut f.b, earlier, later)
    })
}

pub(crate) fn merge<'c: 'b, 'a, 'b>(
    inline: &Inline,
    place: (&impl BlockLike<'c, 'b>, Location<'c>),
    level: Level,
    summaries: [&[ir::Value<'c, 'a>]; 2],
) -> Result<Vec<ir::Value<'c, 'b>>> {
    summary(inline, place, level, |f, at, reducer| {
        let [earlier, later] = summaries.map(|summary| f.import(summary[at], key_type(reducer)));
        reducer.fold(&mut f.b, earlier, later)
    })
}

/// Returns what each port that is written gets.
pub(crate) fn emit<'c: 'b, 'b>(
    inline: &Inline,
    (block, location): (&impl BlockLike<'c, 'b>, Location<'c>),
    run: &Run<'c, '_>,
) -> Result<Vec<(Port, ir::Value<'c, 'b>)>> {
    let (mut f, vectors) = (Fragment::default(), vectors());
    let lanes = |count| Lanes::new(&inline.program, &vectors, count);
    let mut work = Work { inline, tiles: lanes(inline.tiles(run.length)), elements: lanes(run.lanes()) };
    work.supply(&mut f, run);
    for store in inline.shared_stores() {
        let codes = work.tiles.get(&mut f.b, store.value);
        let codes = f.b.splat(codes, inline.entries(store.level, run.length));
        f.export(codes);
    }
    let (stores, results) = (&inline.tiers[0].stores, work.first_right_tier(&mut f.b, &inline.tiers));
    for (store, codes) in stores.iter().zip(results) {
        let result = if store.port == Port::Output {
            let bits = f.b.slice(codes, 0, run.length);
            f.b.cast(bits, float_type(inline.spec.signature.output))
        } else {
            packed(&mut f.b, codes, inline.spec.entry_bits(store.port) as usize, run.length)
        };
        f.export_vector(result);
    }
    let ports = inline.shared_stores().chain(stores).map(|store| store.port);
    Ok(ports.zip(f.splice(block, location)?).collect())
}

/// The bits of the run's values.
fn elements<'c, 'a>(inline: &Inline, f: &mut Fragment<'c, 'a>, run: &Run<'c, 'a>) -> Value {
    let values = f.import(run.values[0], port_type(inline, Port::Input, run.length));
    f.b.cast(values, Type::int(values.ty.bits()))
}

fn reduce(b: &mut Builder, reducer: Reducer, elements: Value) -> Value {
    let elements = b.slice(elements, 0, elements.ty.lanes.next_power_of_two());
    let keys = reducer.keys_of(b, elements);
    reducer.across_lanes(b, keys)
}

fn unpacked(b: &mut Builder, bytes: Value, bits: usize, count: usize) -> Value {
    let bytes = b.slice(bytes, 0, count * bits / 8);
    if bits < 8 { packing::unpack(b, bytes, bits) } else { b.cast(bytes, Type::int(bits)) }
}

/// The bytes of the first `length` codes, with zeros in the spare bits of the last.
fn packed(b: &mut Builder, mut codes: Value, bits: usize, length: usize) -> Value {
    if !(length * bits).is_multiple_of(8) {
        let kept = b.numbers(codes.ty, |lane| -i64::from(lane < length));
        codes = b.and(codes, kept);
    }
    let stream = packing::pack(b, vectors(), codes, bits);
    let bytes = b.cast(stream, I8);
    b.slice(bytes, 0, (length * bits).div_ceil(8))
}

/// A run's values.
#[derive(Clone)]
struct Work<'w> {
    inline: &'w Inline,
    /// With a tile in each lane.
    tiles: Lanes<'w>,
    elements: Lanes<'w>,
}

impl Work<'_> {
    /// Gives the lanes the run's loads, reductions and coordinates.
    fn supply<'c, 'a>(&mut self, f: &mut Fragment<'c, 'a>, run: &Run<'c, 'a>) {
        let (inline, program, count) = (self.inline, &self.inline.program, self.elements.count);
        for lane in program.values() {
            let value = match program[lane].op {
                Op::Load(Port::Input, ..) => {
                    let elements = elements(inline, f, run);
                    f.b.slice(elements, 0, count)
                }
                Op::Load(port @ Port::Part(part), level, _) => {
                    let given = f.import(run.part(part), port_type(inline, port, run.length));
                    let bits = inline.spec.entry_bits(port) as usize;
                    if level == Level::Element { unpacked(&mut f.b, given, bits, count) } else { given }
                }
                Op::Coordinate(coordinate) => {
                    let (number, first_bit) = run.coordinate(coordinate);
                    let number = f.import(number, Outer::Same(I64));
                    let word = f.b.ushr(number, first_bit);
                    let word = f.b.unsigned(word, I32);
                    if coordinate == Coordinate::Column { f.b.count_from(word, count) } else { word }
                }
                _ => continue,
            };
            self.set(lane, value);
        }
        for level in [Level::Tensor, Level::Tile] {
            for (at, (reduction, reducer)) in
                inline.reductions(level).zip(reducers(inline, level)).enumerate()
            {
                let keys = if let Some(&given) = run.summary(level).get(at) {
                    f.import(given, key_type(reducer))
                } else {
                    let elements = elements(inline, f, run);
                    let tiles = f.b.pieces(elements, run.length / self.tiles.count);
                    let keys: Vec<Value> =
                        tiles.into_iter().map(|tile| reduce(&mut f.b, reducer, tile)).collect();
                    f.b.concat(&keys)
                };
                self.set(reduction, keys);
            }
        }
    }

    /// What belongs to the tensor is a scalar, which both sets of lanes can use.
    fn set(&mut self, lane: Lane, value: Value) {
        self.tiles.set(lane, value);
        self.elements.set(lane, value);
    }

    /// The codes of each of the elements' stores, from the first tier whose guards hold.
    fn first_right_tier(&self, b: &mut Builder, tiers: &[Tier]) -> Vec<Value> {
        let (Self { inline, mut tiles, mut elements }, tier) = (self.clone(), &tiers[0]);
        let width = elements.count / tiles.count;
        for lane in inline.handed_down(tier) {
            let mut value = tiles.get(b, lane);
            if value.ty.lanes > 1 {
                value = b.shuffle(value, value, (0..elements.count).map(|element| element / width));
            }
            elements.set(lane, value);
        }
        let codes: Vec<Value> = tier.stores.iter().map(|store| elements.vector(b, store.value)).collect();

        let (in_lanes, shared) = inline.guard_masks(tier);
        let mut troubles: Vec<Value> = in_lanes.into_iter().map(|trouble| elements.get(b, trouble)).collect();
        for trouble in shared {
            let flags = tiles.get(b, trouble);
            let flags = b.slice(flags, 0, flags.ty.lanes.next_power_of_two());
            troubles.push(b.halve(flags, 1, |b, low, high| b.or(low, high)));
        }
        let tests = tests_for_bits(b, vectors(), &troubles);
        let Some(has_trouble) = tests.into_iter().reduce(|x, y| b.or(x, y)) else { return codes };
        let usually = b.number(BOOL, 0);
        let has_trouble = b.op(BOOL, format_args!("llvm.intr.expect {has_trouble}, {usually} : {BOOL}"));
        let types: Vec<Type> = codes.iter().map(|codes| codes.ty).collect();
        b.branch(has_trouble, &types, |b| self.first_right_tier(b, &tiers[1..]), |_| codes)
    }
}

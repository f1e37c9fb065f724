//! Writes a lane program's values into a loop program, for several elements or tiles at once.

use narrowcast_ir::internal::Value as Lane;
use narrowcast_ir::internal::lane::{Coordinate, FloatOp, IntOp, Op, Program, Tier};
use rustc_hash::FxHashMap;

use super::order::LaneOrder;
use crate::loops::{Builder, I16, I32, Type, Value};

/// Where the lanes lie.
#[derive(Clone, Copy)]
pub(super) enum Holder<'b> {
    /// In a CPU's vectors.
    Vectors(LaneOrder),
    /// In order, in the registers of the GPU thread at `x` in its row of threads. Its neighbours
    /// hold the next lanes.
    Thread { x: Value<'b> },
}

/// Writes lane values on demand. One that is the same in all lanes may be a scalar. Inside a
/// region, work on a clone, so that nothing outside uses what it writes.
#[derive(Clone)]
pub(super) struct Lanes<'b> {
    b: &'b Builder,
    program: &'b Program,
    holder: Holder<'b>,
    pub count: usize,
    known: FxHashMap<Lane, Value<'b>>,
    first_column: Option<Value<'b>>,
}

impl<'b> Lanes<'b> {
    pub fn new(b: &'b Builder, program: &'b Program, holder: Holder<'b>, count: usize) -> Self {
        Self {
            b,
            program,
            holder,
            count,
            known: FxHashMap::default(),
            first_column: None,
        }
    }

    /// Supplies a value. Loads, reductions and coordinates must be supplied.
    pub fn set(&mut self, lane: Lane, value: Value<'b>) {
        self.known.insert(lane, value);
    }

    pub fn knows(&self, lane: Lane) -> bool {
        self.known.contains_key(&lane)
    }

    /// Supplies the coordinates of the whole call, from `i64`s.
    pub fn set_seed(&mut self, seed: Value<'b>, column_origin: Value<'b>) {
        self.set_coordinate(Coordinate::SeedLow, || seed);
        self.set_coordinate(Coordinate::SeedHigh, || seed >> 32);
        self.set_coordinate(Coordinate::ColumnOrigin, || column_origin);
    }

    /// Supplies the coordinates of the first element, from `i64`s that include the origins.
    pub fn set_position(&mut self, row: Value<'b>, column: Value<'b>) {
        self.set_coordinate(Coordinate::RowLow, || row);
        self.set_coordinate(Coordinate::RowHigh, || row >> 32);
        let first = column.unsigned(I32);
        let steps = self.b.vector(I32.by(self.count), |position| {
            self.element(position, 4) as i64
        });
        self.set_coordinate(Coordinate::Column, || first + steps);
        self.first_column = Some(first);
    }

    fn set_coordinate(&mut self, coordinate: Coordinate, value: impl FnOnce() -> Value<'b>) {
        if let Some(lane) = self.program.find(Op::Coordinate(coordinate), &[]) {
            self.set(lane, value().unsigned(I32));
        }
    }

    pub fn get(&mut self, root: Lane) -> Value<'b> {
        if let Some(&known) = self.known.get(&root) {
            return known;
        }
        let is_known = |lane| self.known.contains_key(&lane);
        for lane in
            self.program.reachable(
                [root],
                |lane, inst| if is_known(lane) { &[] } else { &inst.args[..] },
            )
        {
            if !self.known.contains_key(&lane) {
                self.set(lane, self.write(lane));
            }
        }
        self.known[&root]
    }

    /// A value with every lane spelled out.
    pub fn vector(&mut self, root: Lane) -> Value<'b> {
        self.get(root).splat(self.count)
    }

    /// What a tier stores, as vectors.
    pub fn results(&mut self, tier: &Tier) -> Vec<Value<'b>> {
        tier.stores
            .iter()
            .map(|store| self.vector(store.value))
            .collect()
    }

    fn order(&self) -> LaneOrder {
        if let Holder::Vectors(order) = self.holder {
            order
        } else {
            LaneOrder::MEMORY
        }
    }

    fn element(&self, position: usize, lane_bytes: usize) -> usize {
        self.order().element(position, lane_bytes)
    }

    /// Writes one value, expanding operations that depend on a lane's position for the emitters.
    fn write(&self, lane: Lane) -> Value<'b> {
        let inst = &self.program[lane];
        let ty = Type::from(inst.ty);
        let args: Vec<Value> = inst.args.iter().map(|arg| self.known[arg]).collect();
        let order = self.order();
        let in_vectors =
            matches!(self.holder, Holder::Vectors(_)) && args.iter().any(|arg| arg.ty.lanes > 1);
        let lanewise = |args: &[Value<'b>]| Value::lanewise(inst.op.clone(), args, ty);
        match inst.op {
            Op::Const(_, bits) => self.b.value(ty, bits),
            Op::NarrowSigned | Op::NarrowUnsigned if in_vectors => {
                order.narrow(args[0], inst.op == Op::NarrowSigned)
            }
            Op::Join if in_vectors => {
                order.join(args[0].splat(self.count), args[1].splat(self.count))
            }
            Op::Truncate(_) => order
                .reorder(args[0], args[0].ty.bits() / 8, ty.bytes())
                .unsigned(ty),
            Op::ToFormat(_) => order.reorder(lanewise(&args), 4, ty.bytes()),
            Op::FromFormat(_) => lanewise(&[order.reorder(args[0], args[0].ty.bits() / 8, 4)]),
            Op::Share => args[0].lane(0),
            Op::Split => args[0].splat(self.count / 2).cast(I16),
            Op::Ramp(stride) => self.ramp(stride, args[1].lane(0)),
            Op::Pattern { run, places, bits } => self.pattern(run, places, bits),
            Op::Butterfly(distance) => self.butterfly(args[0].splat(self.count), distance),
            Op::Load(..) | Op::Coordinate(_) | Op::Reduce(..) | Op::Variable(..) => {
                unreachable!("the schedule supplies `{}`", inst.op)
            }
            _ => lanewise(&args),
        }
    }

    /// For each pair of elements, `start` plus `stride` times the first one's column. Each register
    /// is the one before plus a constant, so that few invariants are live.
    fn ramp(&self, stride: u32, start: Value<'b>) -> Value<'b> {
        let pairs = self.count / 2;
        let ty = I32.by(pairs.min(self.order().register_bytes() / 4));
        let offset = |pair: usize| self.element(2 * pair, 2) as i64 * i64::from(stride);
        let column = self.first_column.expect("a ramp follows the column");
        let mut registers = vec![self.b.vector(ty, offset) + start + column * stride];
        for first in (ty.lanes..pairs).step_by(ty.lanes) {
            let rise = self.b.vector(ty, |pair| {
                offset(first + pair) - offset(first + pair - ty.lanes)
            });
            registers.push(registers[registers.len() - 1] + rise);
        }
        Value::concat(registers)
    }

    /// `bits` in each lane whose element's place in its run is among `places`, and else 0.
    fn pattern(&self, run: usize, places: u128, bits: u32) -> Value<'b> {
        let is_set = |place: usize| (places >> (place % run) & 1) as u32;
        match self.holder {
            Holder::Thread { x } if run > self.count => {
                let threads = run / self.count;
                let of_lane = |lane: usize| {
                    let by_thread: u32 = (0..threads)
                        .map(|thread| is_set(thread * self.count + lane) << thread)
                        .sum();
                    (self.b.value(I32, by_thread) >> (x % threads) & 1) * bits
                };
                Value::concat((0..self.count).map(of_lane))
            }
            _ => self.b.vector(I32.by(self.count), |position| {
                (is_set(self.element(position, 4)) * bits).into()
            }),
        }
    }

    fn butterfly(&self, x: Value<'b>, distance: usize) -> Value<'b> {
        let order = self.order();
        let positions = order.positions(self.count, 4);
        let partner = |position: usize| positions[order.element(position, 4) ^ distance];
        let per_register = order.register_bytes() / 4;
        let partners = match self.holder {
            Holder::Thread { .. } if distance >= self.count => x.of_partner(distance / self.count),
            // Whole registers pair up, so no lane has to move.
            Holder::Vectors(_) if partner(0) >= per_register => {
                let registers = x.pieces(per_register);
                return Value::concat(registers.iter().enumerate().map(|(number, &own)| {
                    let first = number * per_register;
                    let other = registers[partner(first) / per_register];
                    let is_second = order.element(first, 4) & distance != 0;
                    Value::lanewise(
                        Op::Float(if is_second {
                            FloatOp::Sub
                        } else {
                            FloatOp::Add
                        }),
                        &[other, own],
                        I32,
                    )
                }));
            }
            _ => x.permute((0..self.count).map(partner)),
        };
        // Adding the negation gives the same bits as subtracting.
        let seconds = (0..2 * distance)
            .filter(|place| place & distance != 0)
            .map(|place| 1 << place)
            .sum();
        let signs = self.pattern(2 * distance, seconds, 1 << 31);
        partners.add_floats(Value::lanewise(Op::Int(IntOp::Xor), &[x, signs], I32))
    }
}

/// The key that a reduction keeps of two.
pub(super) fn fold_keys<'b>(is_ordered: bool, earlier: Value<'b>, later: Value<'b>) -> Value<'b> {
    // An ordered key's lowest bit is the element's sign, which must not break a tie.
    if is_ordered {
        later.is_greater(earlier | 1).select(later, earlier)
    } else {
        earlier.signed_max(later)
    }
}

//! A fit on a CPU: each vector takes a *batch* of tiles, one in each lane.

use std::mem::offset_of;

use narrowcast_ir::Extent;
use narrowcast_ir::internal::{Port, Scope, lane};

use super::args::{ArrayArg, PHASE_PARAMS, PhaseArgs, array_offset};
use super::transpose::transposed_blocks;
use crate::Result;
use crate::loops::{
    BLOCK, BOOL, Builder, CACHE_LINE, Function, I32, I64, Linkage, Loop, POINTER, Type, Value,
};
use crate::schedule::lanes::{Holder, Lanes};
use crate::schedule::nest::{Machine, Nest};
use crate::schedule::order::LaneOrder;
use crate::schedule::stage::uses_coordinates;

/// The words in a block of a register.
const WORDS: usize = BLOCK / 4;
/// The most bytes of arrays for which a vector takes more than one register.
const MOST_BYTES_ABREAST: usize = 96 << 10;
/// Room for the word that tells whether a fit of the tensor has state, and for that state.
pub(super) const STATE_BYTES: usize = 256;

pub(super) struct FitSchedule {
    pub nest: Nest,
    /// The bytes of an entry of each of the nest's ports.
    entry_bytes: Vec<usize>,
    register_lanes: usize,
    pub lanes: usize,
}

impl FitSchedule {
    pub fn new(nest: Nest, register_bytes: usize, bits: impl Fn(Port) -> usize) -> Self {
        // Further registers hide the latency of a lane's sums.
        let wanted = if nest.has_long_chains() { 4 } else { 2 };
        let affordable = MOST_BYTES_ABREAST / (nest.words * register_bytes).max(1);
        let abreast = 1 << affordable.clamp(1, wanted).ilog2();
        let register_lanes = register_bytes / 4;
        Self {
            entry_bytes: nest.ports.iter().map(|&(port, _)| bits(port) / 8).collect(),
            register_lanes,
            lanes: if nest.scope == Scope::Tensor {
                1
            } else {
                abreast * register_lanes
            },
            nest,
        }
    }

    /// A phase that fits all tiles of its tensor, whatever its range.
    pub fn function(&self, name: String) -> Result<Function> {
        let b = &Builder::default();
        b.function(name, Linkage::Local, &PHASE_PARAMS, |params| {
            let batch = Batch {
                b,
                schedule: self,
                args: params[0],
                starts: self
                    .nest
                    .ports
                    .iter()
                    .map(|_| b.stack(8 * self.lanes))
                    .collect(),
                corners: uses_coordinates(&self.nest.program).then(|| b.stack(3 * 4 * self.lanes)),
            };
            // Full tiles, and those that are ragged at the right, at the bottom or both.
            b.range(0, 4, 1)
                .rolled()
                .each(|class| batch.fit_class([class >> 1, class & 1]));
            Vec::new()
        })
    }
}

/// The tiles that a vector has.
struct Batch<'b> {
    b: &'b Builder,
    schedule: &'b FitSchedule,
    args: Value<'b>,
    /// For each port, a table of the address of each lane's first entry.
    starts: Vec<Value<'b>>,
    /// The three vectors of [`Machine::corner`], if the fit draws random bits.
    corners: Option<Value<'b>>,
}

/// The tiles of one size along an axis.
#[derive(Clone, Copy)]
struct Class<'b> {
    /// The row or column where the first begins.
    start: Value<'b>,
    count: Value<'b>,
    side: Value<'b>,
}

impl<'b> Batch<'b> {
    fn field(&self, offset: usize) -> Value<'b> {
        self.args.field(offset)
    }

    fn class(&self, axis: usize, is_ragged: Value<'b>) -> Class<'b> {
        let nest = &self.schedule.nest;
        let length =
            self.field([offset_of!(PhaseArgs, rows), offset_of!(PhaseArgs, columns)][axis]);
        let side = length.side(nest.tiling.shape(nest.scope).sides()[axis]);
        let rest = length % side;
        Class {
            start: is_ragged.select(length - rest, 0),
            count: is_ragged.select(rest.min(1), length / side),
            side: is_ragged.select(rest, side),
        }
    }

    fn fit_class(&self, is_ragged: [Value<'b>; 2]) {
        let b = self.b;
        let FitSchedule { nest, lanes, .. } = self.schedule;
        let [down, across] = [0, 1].map(|axis| self.class(axis, is_ragged[axis]));
        let batches = b.range(0, down.count * across.count, *lanes).rolled();
        batches.fold(&[b.word(0); 2], |_, first| {
            let next = self.place_lanes([down, across], [first[0], first[1]]);
            nest.write(self, self.tensor_values(), [down.side, across.side]);
            next
        });
    }

    /// Gives the lanes the tiles from `first` on, in row-major order, and returns the one after.
    /// Spare lanes repeat a tile of the last row.
    fn place_lanes(
        &self,
        [down, across]: [Class<'b>; 2],
        [row, column]: [Value<'b>; 2],
    ) -> Vec<Value<'b>> {
        let b = self.b;
        let lanes = self.schedule.lanes;
        let corner = |row: Value<'b>, column: Value<'b>| {
            [
                down.start + row.min(down.count - 1) * down.side,
                across.start + column * across.side,
            ]
        };
        let after = |row: Value<'b>, column: Value<'b>| {
            let ends_row = column.is(across.count);
            vec![ends_row.select(row + 1, row), ends_row.select(0, column)]
        };
        let one_by_one = || {
            b.range(0, lanes, 1)
                .rolled()
                .fold(&[row, column], |lane, tile| {
                    self.place(lane, corner(tile[0], tile[1]));
                    after(tile[0], tile[1] + 1)
                })
        };
        let Some(width) = self.even_width() else {
            return one_by_one();
        };
        let in_one_row = || {
            for (number, table) in self.starts.iter().enumerate() {
                let first = self.start(number, corner(row, column));
                let step = self.start(number, [b.word(0), b.word(width)])
                    - self.start(number, [b.word(0); 2]);
                (0..lanes).fold(first, |start, lane| {
                    table.set_field(8 * lane, start);
                    start + step
                });
            }
            after(row, column + lanes)
        };
        b.branch(
            across.count.is_at_least(column + lanes),
            in_one_row,
            one_by_one,
        )
    }

    /// The width of a lane's tile, if the entries of neighbouring tiles are evenly spaced in all
    /// arrays, and no lane needs its coordinates.
    fn even_width(&self) -> Option<usize> {
        let nest = &self.schedule.nest;
        let columns = |scope| nest.tiling.shape(scope).columns;
        let is_even =
            |&(_, scope): &(Port, Scope)| scope >= nest.scope || columns(scope) == Extent::Whole;
        columns(nest.scope)
            .fixed()
            .filter(|_| self.corners.is_none() && nest.ports.iter().all(is_even))
    }

    /// The address of the entry that holds an element, in the array of the port with this number.
    fn start(&self, number: usize, element: [Value<'b>; 2]) -> Value<'b> {
        let nest = &self.schedule.nest;
        let (port, scope) = nest.ports[number];
        let steps = self.steps(port);
        let sides = nest.tiling.shape(scope).sides();
        let along = |axis: usize| element[axis].index(sides[axis]) * steps[axis];
        self.field(array_offset(port) + offset_of!(ArrayArg, start)) + along(0) + along(1)
    }

    fn place(&self, lane: Value<'b>, element: [Value<'b>; 2]) {
        for (number, table) in self.starts.iter().enumerate() {
            table.store_entries(lane, self.start(number, element));
        }
        if let Some(corners) = self.corners {
            let row = element[0] + self.field(offset_of!(PhaseArgs, row_origin));
            let column = element[1] + self.field(offset_of!(PhaseArgs, column_origin));
            for (number, coordinate) in [row, row >> 32, column].into_iter().enumerate() {
                corners.store_entries(
                    lane + number * self.schedule.lanes,
                    coordinate.unsigned(I32),
                );
            }
        }
    }

    fn tensor_values(&self) -> Lanes<'b> {
        let nest = &self.schedule.nest;
        let mut lanes = Lanes::new(
            self.b,
            &nest.program,
            Holder::Vectors(LaneOrder::MEMORY),
            self.schedule.lanes,
        );
        let keys = self.field(offset_of!(PhaseArgs, slots));
        for (word, reduction) in nest.tensor_roots().enumerate() {
            lanes.set(
                reduction,
                (keys + 4 * word).load(nest.program[reduction].ty.into()),
            );
        }
        lanes.set_seed(
            self.field(offset_of!(PhaseArgs, seed)),
            self.field(offset_of!(PhaseArgs, column_origin)),
        );
        lanes
    }

    fn number_of(&self, port: Port) -> usize {
        self.schedule
            .nest
            .ports
            .iter()
            .position(|own| own.0 == port)
            .expect("the fit has the port")
    }

    /// Hands `body` the first lane of each register, every `step`th column, and the address of the
    /// first entry for each of the register's lanes. One register is done before the next, so few
    /// cache lines are open at once.
    fn each_square(
        &self,
        port: Port,
        columns: Value<'b>,
        step: usize,
        body: impl FnOnce(Value<'b>, Value<'b>, &dyn Fn(usize) -> Value<'b>),
    ) {
        let table = self.starts[self.number_of(port)];
        let registers = self
            .b
            .range(0, self.schedule.lanes, self.schedule.register_lanes);
        registers.rolled().each(|lane| {
            let starts = table + lane * 8;
            let address = |own: usize| (starts + 8 * own).load(POINTER);
            self.b
                .range(0, columns, step)
                .rolled()
                .each(|column| body(lane, column, &address));
        });
    }

    /// The address of a lane's entry at an offset.
    fn address(&self, port: Port, lane: usize, offset: Value<'b>) -> Value<'b> {
        (self.starts[self.number_of(port)] + 8 * lane).load(POINTER) + offset
    }
}

impl<'b> Machine<'b> for Batch<'b> {
    fn lanes(&self) -> usize {
        self.schedule.lanes
    }

    fn pitch(&self) -> usize {
        4 * self.lanes()
    }

    fn allocate(&self, words: usize) -> Value<'b> {
        let slot = self.b.stack(words * self.pitch() + CACHE_LINE).cast(I64);
        ((slot + (CACHE_LINE - 1)) & !(CACHE_LINE - 1)).pointer()
    }

    fn steps(&self, port: Port) -> [Value<'b>; 2] {
        let stride = self.field(array_offset(port) + offset_of!(ArrayArg, stride));
        [
            stride,
            self.b.word(self.schedule.entry_bytes[self.number_of(port)]),
        ]
    }

    fn gather(&self, port: Port, offset: Value<'b>, ty: Type) -> Value<'b> {
        let lanes = if self.schedule.nest.scope_of(port) == Scope::Tensor {
            1
        } else {
            self.lanes()
        };
        Value::concat((0..lanes).map(|lane| self.address(port, lane, offset).load(ty)))
    }

    fn scatter(&self, port: Port, offset: Value<'b>, value: Value<'b>) {
        let words = self.allocate(1);
        words.store(value);
        for lane in 0..self.lanes() {
            self.address(port, lane, offset)
                .store((words + 4 * lane).load(I32));
        }
    }

    fn stage(
        &self,
        port: Port,
        (first, count, ty): (Value<'b>, Value<'b>, Type),
        to: Value<'b>,
    ) -> Value<'b> {
        let at_once = BLOCK / ty.bytes();
        let done = count.round_down(at_once);
        self.each_square(port, done, at_once, |lane, column, address| {
            let offset = first + column * ty.bytes();
            let load = |own: usize| (address(own) + offset).load(I32.by(WORDS));
            let line = |number: usize| {
                Value::concat(
                    (number..self.schedule.register_lanes)
                        .step_by(WORDS)
                        .map(load),
                )
            };
            let words = transposed_blocks((0..WORDS).map(line).collect());
            let entries = words.into_iter().flat_map(|word| match ty.bits() {
                32 => vec![word],
                _ => vec![shifted_up(word), high_half(word)],
            });
            let to = to + lane * 4 + column * self.pitch();
            entries
                .enumerate()
                .for_each(|(number, entry)| (to + number * self.pitch()).store(entry));
        });
        done
    }

    fn unstage(
        &self,
        port: Port,
        (first, count): (Value<'b>, Value<'b>),
        from: Value<'b>,
    ) -> Value<'b> {
        let done = count.round_down(WORDS);
        self.each_square(port, done, WORDS, |lane, column, address| {
            let from = from + lane * 4 + column * self.pitch();
            let lanes = self.schedule.register_lanes;
            let words = (0..WORDS).map(|number| (from + number * self.pitch()).load(I32.by(lanes)));
            let lines = transposed_blocks(words.collect());
            for own in 0..lanes {
                (address(own) + (first + column * 4))
                    .store(lines[own % WORDS].slice(own / WORDS * WORDS, WORDS));
            }
        });
        done
    }

    fn any(&self, bits: Value<'b>) -> Value<'b> {
        let none = || {
            self.b.bail(&[bits.splat(self.schedule.register_lanes)]);
            vec![self.b.value(BOOL, 0)]
        };
        self.b.guarded(none, || vec![self.b.value(BOOL, 1)])[0]
    }

    fn corner(&self) -> [Value<'b>; 3] {
        let corners = self.corners.expect("the fit draws random bits");
        [0, 1, 2].map(|number| (corners + number * self.pitch()).load(I32.by(self.lanes())))
    }

    fn innermost(&self, own: Loop<'b>) -> Loop<'b> {
        own.hot(self.lanes().div_ceil(self.schedule.register_lanes))
    }

    fn resume(&self, starts: Vec<Value<'b>>) -> Vec<Value<'b>> {
        let kept = self.field(offset_of!(PhaseArgs, kept));
        let saved = || {
            (0..starts.len())
                .map(|number| (kept + 8 + 4 * number).load(I32))
                .collect()
        };
        self.b.branch(kept.field(0), saved, || starts.clone())
    }

    fn suspend(&self, state: &[Value<'b>]) {
        let kept = self.field(offset_of!(PhaseArgs, kept));
        kept.store(1);
        state
            .iter()
            .enumerate()
            .for_each(|(number, &word)| (kept + 8 + 4 * number).store(word));
    }
}

fn shifted_up(words: Value) -> Value {
    Value::lanewise(lane::Op::Shift(lane::Shift::Left, 16), &[words], I32)
}

fn high_half(words: Value) -> Value {
    Value::lanewise(
        lane::Op::Int(lane::IntOp::And),
        &[words, words.b.value(I32, 0xffff_0000_u32)],
        I32,
    )
}

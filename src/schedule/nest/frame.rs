//! What is at hand at one depth of a nest, and how further values get there.

use narrowcast_ir::internal::lane::{self, Coordinate, IntOp, Op};
use narrowcast_ir::internal::{LoopSet, Port, Scope, Value as Lane};

use super::Writer;
use crate::loops::{I32, Type, Value};
use crate::schedule::lanes::Lanes;
use crate::schedule::order::LaneOrder;

/// The nest within one instance of a scope.
#[derive(Clone)]
pub(super) struct Frame<'b> {
    pub scope: Scope,
    pub lanes: Lanes<'b>,
    /// The rows and columns from the first element of the lane's tile to that of this instance.
    pub offset: [Value<'b>; 2],
    /// The instance's height and width.
    pub extent: [Value<'b>; 2],
    /// The loops that are in a round here.
    pub bound: LoopSet,
    pub arrays: Vec<Array<'b>>,
}

/// A word for each instance of a scope, in the order of the nest.
#[derive(Clone, Copy)]
pub(super) struct Array<'b> {
    /// The value that the array holds, or `None` while it is being filled.
    pub holds: Option<Lane>,
    pub scope: Scope,
    /// The address of the first word within the frame's instance.
    pub address: Value<'b>,
}

impl<'b> Frame<'b> {
    pub fn new(scope: Scope, lanes: Lanes<'b>, extent: [Value<'b>; 2]) -> Self {
        Self {
            scope,
            lanes,
            offset: [extent[0].b.word(0); 2],
            extent,
            bound: 0,
            arrays: Vec::new(),
        }
    }

    pub fn array_of(&self, lane: Lane) -> Option<Array<'b>> {
        self.arrays
            .iter()
            .copied()
            .find(|array| array.holds == Some(lane))
    }

    pub fn has(&self, lane: Lane) -> bool {
        self.lanes.knows(lane) || self.array_of(lane).is_some()
    }
}

impl<'b> Writer<'_, 'b> {
    pub fn scope_of(&self, lane: Lane) -> Scope {
        self.nest.scopes[lane.index()]
    }

    /// Whether every loop that changes the value is in a round.
    pub fn is_bound(&self, frame: &Frame, lane: Lane) -> bool {
        self.nest.rounds[lane.index()] & !frame.bound == 0
    }

    /// How many instances of `inner` a full one of `outer` has, which must be held.
    pub fn count(&self, outer: Scope, inner: Scope) -> usize {
        let tiling = &self.nest.tiling;
        let members = tiling.shape(outer).in_units_of(tiling.shape(inner));
        members.area().expect("only a held scope has arrays")
    }

    /// Adds an empty array for the instances of a scope within the frame's, and gives its number.
    pub fn add_array(&self, frame: &mut Frame<'b>, scope: Scope) -> usize {
        let address = self.machine.allocate(self.count(frame.scope, scope));
        frame.arrays.push(Array {
            holds: None,
            scope,
            address,
        });
        frame.arrays.len() - 1
    }

    pub fn word_at(&self, address: Value<'b>) -> Value<'b> {
        address.load_aligned(I32.by(self.machine.lanes()), 4)
    }

    /// Writes all values that `roots` need and that are the same throughout the frame's instance.
    /// The loops that those follow from must have run.
    pub fn compute(&self, frame: &mut Frame<'b>, roots: &[Lane]) {
        for lane in self.needed(frame, roots) {
            if frame.lanes.knows(lane)
                || self.scope_of(lane) > frame.scope
                || !self.is_bound(frame, lane)
            {
                continue;
            }
            let inst = &self.nest.program[lane];
            let value = match (frame.array_of(lane), &inst.op) {
                (Some(array), _) => narrowed(self.word_at(array.address), inst.ty.into()),
                (_, &Op::Load(port, ..)) => {
                    self.machine
                        .gather(port, self.entry(frame.offset, port), inst.ty.into())
                }
                (_, &Op::Coordinate(coordinate)) => self.coordinate(frame, coordinate),
                _ => frame.lanes.get(lane),
            };
            // A scalar would be spread again in each round of the loops within.
            let is_constant = matches!(inst.op, Op::Const(..));
            frame.lanes.set(
                lane,
                if is_constant {
                    value
                } else {
                    value.splat(self.machine.lanes())
                },
            );
        }
    }

    /// The offset of the entry of a port's array that holds the element at `offset`.
    pub fn entry(&self, offset: [Value<'b>; 2], port: Port) -> Value<'b> {
        let scope = self.nest.scope_of(port);
        let sides = self.nest.tiling.shape(scope).sides();
        let steps = self.machine.steps(port);
        let along = |axis: usize| offset[axis].index(sides[axis]) * steps[axis];
        if scope > self.nest.scope {
            along(0) + along(1)
        } else {
            self.b.word(0)
        }
    }

    fn coordinate(&self, frame: &Frame<'b>, coordinate: Coordinate) -> Value<'b> {
        let [first_low, first_high, first_column] = self.machine.corner();
        let int = |op, a, b| Value::lanewise(lane::Op::Int(op), &[a, b], I32);
        let [down, across] = frame.offset;
        let low = int(IntOp::Add, first_low, down.unsigned(I32));
        match coordinate {
            Coordinate::RowLow => low,
            Coordinate::RowHigh => {
                let minus_one_unless_carry = int(
                    IntOp::Equal,
                    int(IntOp::MinUnsigned, low, first_low),
                    first_low,
                );
                let with_carry = int(IntOp::Add, first_high, ((down >> 32) + 1).unsigned(I32));
                int(IntOp::Add, with_carry, minus_one_unless_carry)
            }
            Coordinate::Column => int(IntOp::Add, first_column, across.unsigned(I32)),
            _ => unreachable!("the schedule supplies `{coordinate}`"),
        }
    }
}

/// The code in a word's top bits.
fn narrowed(word: Value, ty: Type) -> Value {
    if ty == I32 {
        return word;
    }
    if word.ty.lanes == 1 {
        return (word >> 16).unsigned(ty);
    }
    let code = Value::lanewise(Op::Shift(lane::Shift::RightSigned, 16), &[word], I32);
    LaneOrder::MEMORY.narrow(code, true)
}

/// A word with the code in its top bits.
pub(in crate::schedule) fn widened(code: Value) -> Value {
    let zero = code.b.value(code.ty, 0);
    match code.ty {
        ty if ty.bits() == 32 => code,
        ty if ty.lanes == 1 => code.unsigned(I32) << 16,
        _ => LaneOrder::MEMORY.join(zero, code),
    }
}

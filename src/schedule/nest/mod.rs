//! The schedule of a [fit](narrowcast_ir::internal::Fit), with one tile in each lane. CPUs and GPUs
//! share it: a lane is that of a vector, or a thread.
//!
//! A lane runs a scalar loop nest over its tile, so sums keep their order and no lane needs another.
//! If the recipe has outer tiles, a lane takes the largest that the fit reduces:
//!
//! ```text
//! for each tile in the lane's block:
//!     stage the tile's elements, so that a vector holds one of each lane
//!     for each element:   all sweeps and sums that are ready, together
//!     repeat:
//!         for each element: ...
//!     keep what later loops need in arrays
//! for each tile:          the block's own sweeps
//! ```
//!
//! All lanes of a vector have tiles of one shape, so a ragged edge only changes trip counts.

mod frame;
mod loops;
mod members;
mod needs;

use std::cell::Cell;

use narrowcast_ir::internal::lane::{Coordinate, Op, Program};
use narrowcast_ir::internal::{
    Axis, Level, LoopKind, LoopSet, Port, Scope, Signature, Step, Tiling, Value as Lane, Variable,
};

use self::frame::Frame;
#[cfg(feature = "aot")]
pub(super) use self::frame::widened;
use self::loops::Task;
use super::lanes::{Holder, Lanes};
use super::stage::{leaf, loads, reductions, rounds};
use crate::loops::{Builder, I32, I64, Loop, Op as LoopOp, POINTER, Type, Value};
use crate::{Error, Result};

/// The most words that a lane keeps in arrays.
const MAX_WORDS: usize = 8192;
/// The most values in a nest's loop program. A scope that is too large for arrays repeats the work
/// of its tiles in each of its sweeps.
const MAX_VALUES: usize = 1 << 15;

/// What a nest needs of a CPU or a GPU. Offsets are in bytes, from the entry of a port's array that
/// holds the first element of the lane's tile.
pub(super) trait Machine<'b> {
    /// How many lanes a value has.
    fn lanes(&self) -> usize;

    /// The bytes from one word of a lane's array to its next. Those of other lanes lie between.
    fn pitch(&self) -> usize;

    /// The address of a new array with this many words for each lane.
    fn allocate(&self, words: usize) -> Value<'b>;

    /// The bytes from an entry of a port's array to the one below, and to the one beside it.
    fn steps(&self, port: Port) -> [Value<'b>; 2];

    fn gather(&self, port: Port, offset: Value<'b>, ty: Type) -> Value<'b>;

    fn scatter(&self, port: Port, offset: Value<'b>, value: Value<'b>);

    /// Whether a tile's entries of this port go through an array.
    fn stages(&self, _port: Port) -> bool {
        true
    }

    /// Whether the nest has grown so large that it will be refused, so the rest need not be written.
    fn gives_up(&self) -> bool {
        false
    }

    /// Copies the first of `count` neighbouring entries to the top bits of an array's words, as
    /// many as it can do faster than [`gather`](Self::gather). Returns how many those are.
    fn stage(&self, port: Port, entries: (Value<'b>, Value<'b>, Type), to: Value<'b>) -> Value<'b>;

    /// The reverse of [`stage`](Self::stage), for entries that are whole words.
    fn unstage(
        &self,
        _port: Port,
        (first, _count): (Value<'b>, Value<'b>),
        _from: Value<'b>,
    ) -> Value<'b> {
        first.b.word(0)
    }

    /// Whether any bit is set, in any lane.
    fn any(&self, bits: Value<'b>) -> Value<'b> {
        bits.is_set()
    }

    /// For the first element of the lane's tile, with the call's origin: the low and the high half
    /// of its row, and the low half of its column.
    fn corner(&self) -> [Value<'b>; 3];

    /// The loop, marked as one over elements.
    fn innermost(&self, own: Loop<'b>) -> Loop<'b>;

    /// The state with which a sweep over the tensor's bands begins, if these are only some of them.
    fn resume(&self, starts: Vec<Value<'b>>) -> Vec<Value<'b>> {
        starts
    }

    /// Keeps that sweep's state for further bands.
    fn suspend(&self, _state: &[Value<'b>]) {}
}

/// A fit's lane program, with what places each of its values in the nest.
#[derive(Debug)]
pub(crate) struct Nest {
    pub program: Program,
    pub tiling: Tiling,
    /// A lane takes one instance of it.
    pub scope: Scope,
    /// The words that a lane keeps in arrays.
    pub words: usize,
    /// Each array that is read or written, with the scope that has one entry.
    pub ports: Vec<(Port, Scope)>,
    scopes: Vec<Scope>,
    /// For each value, and for each loop as a whole, the loops whose rounds change it.
    rounds: Vec<LoopSet>,
    of_loops: Vec<LoopSet>,
}

impl Nest {
    pub fn new(signature: &Signature, step: Step, program: Program) -> Result<Self> {
        let Step::Fit(axis, number) = step else {
            unreachable!("only a fit has a nest")
        };
        Self::of_scope(signature, (axis, signature.fits()[number].scope), program)
    }

    /// The nest of any program, for one instance of a scope.
    pub fn of_scope(
        signature: &Signature,
        (axis, scope): (Axis, Scope),
        program: Program,
    ) -> Result<Self> {
        if program.loops.len() > LoopSet::BITS as usize {
            return Err(Error::TooComplex(format!(
                "it has more than {} loops and reductions",
                LoopSet::BITS
            )));
        }
        let tiling = signature.tiling(axis).into_owned();
        let read = [Level::Tensor, Level::Tile, Level::Element]
            .into_iter()
            .flat_map(|level| loads(&program, level));
        let ports = read
            .map(|(port, _)| port)
            .chain(program.stores.iter().map(|store| store.port));
        let ports = ports.map(|port| (port, signature.scope_of(port))).collect();
        let (rounds, of_loops) = rounds(&program);
        let mut nest = Self {
            scope,
            words: 0,
            ports,
            scopes: scopes(signature, &tiling, &program),
            rounds,
            of_loops,
            program,
            tiling,
        };
        nest.words = nest.measure()?;
        Ok(nest)
    }

    /// Writes the nest once for nothing, and gives the words that its arrays take.
    fn measure(&self) -> Result<usize> {
        let b = &Builder::default();
        let counter = Counter {
            b,
            words: Cell::new(0),
        };
        let mut lanes = Lanes::new(b, &self.program, Holder::Thread { x: b.word(0) }, 1);
        for lane in self.tensor_roots() {
            lanes.set(lane, counter.undefined(self.program[lane].ty.into()));
        }
        lanes.set_seed(counter.undefined(I64), counter.undefined(I64));
        self.write(&counter, lanes, [counter.undefined(I64); 2]);
        if counter.gives_up() {
            Err(Error::TooComplex(format!(
                "its loops expand to more than {MAX_VALUES} operations"
            )))
        } else if counter.words.get() > MAX_WORDS {
            Err(Error::TooComplex(format!(
                "its loops keep more than {MAX_WORDS} values for a tile"
            )))
        } else {
            Ok(counter.words.get())
        }
    }

    /// The tensor's extremes that the fit reads, which the schedule must supply.
    pub fn tensor_roots(&self) -> impl Iterator<Item = Lane> {
        reductions(&self.program, Level::Tensor)
    }

    /// Whether some sweep's members each wait for a long chain of work on the one before.
    pub fn has_long_chains(&self) -> bool {
        let in_chain = |number: usize| {
            self.rounds
                .iter()
                .filter(|&&rounds| rounds >> number & 1 == 1)
                .count()
        };
        let mut loops = self.program.loops.iter().enumerate();
        loops.any(|(number, own)| {
            matches!(own.kind, LoopKind::Sweep(Scope::Element)) && in_chain(number) > 16
        })
    }

    /// Writes the work of one vector of lanes, whose tiles have this height and width. `lanes` has
    /// the seed and the [tensor's extremes](Self::tensor_roots).
    pub(super) fn write<'b>(
        &'b self,
        machine: &dyn Machine<'b>,
        lanes: Lanes<'b>,
        extent: [Value<'b>; 2],
    ) {
        let writer = Writer {
            b: extent[0].b,
            nest: self,
            machine,
        };
        let tasks = self
            .program
            .stores
            .iter()
            .copied()
            .map(Task::Store)
            .collect();
        writer.descend(
            &mut Frame::new(self.scope, lanes, extent),
            tasks,
            Vec::new(),
        );
    }

    /// The scope that has one entry of a port's array.
    pub fn scope_of(&self, port: Port) -> Scope {
        self.ports
            .iter()
            .find(|own| own.0 == port)
            .expect("the fit has the port")
            .1
    }

    fn leaf(&self, variable: Variable) -> Option<Lane> {
        leaf(&self.program, variable)
    }
}

/// A nest that is being written.
struct Writer<'m, 'b> {
    b: &'b Builder,
    nest: &'b Nest,
    machine: &'m dyn Machine<'b>,
}

fn scopes(signature: &Signature, tiling: &Tiling, program: &Program) -> Vec<Scope> {
    let mut of_row = Scope::Band;
    while tiling.shape(of_row).rows != 1.into() {
        of_row = tiling.inner(of_row);
    }
    let mut scopes: Vec<Scope> = Vec::new();
    for lane in program.values() {
        let inst = &program[lane];
        scopes.push(match inst.op {
            Op::Load(port, ..) => signature.scope_of(port),
            Op::Variable(variable, _) => variable.scope(&program.loops),
            Op::Coordinate(Coordinate::RowLow | Coordinate::RowHigh) => of_row,
            Op::Coordinate(_) => inst.level.into(),
            Op::Reduce(_, scope) => scope,
            _ => inst
                .args
                .iter()
                .map(|arg| scopes[arg.index()])
                .max()
                .unwrap_or(Scope::Constant),
        });
    }
    scopes
}

/// A machine that only counts the words of arrays.
struct Counter<'b> {
    b: &'b Builder,
    words: Cell<usize>,
}

impl<'b> Counter<'b> {
    fn undefined(&self, ty: Type) -> Value<'b> {
        self.b.op(LoopOp::Undefined, &[], ty)
    }
}

impl<'b> Machine<'b> for Counter<'b> {
    fn lanes(&self) -> usize {
        1
    }

    fn pitch(&self) -> usize {
        4
    }

    fn allocate(&self, words: usize) -> Value<'b> {
        self.words.update(|all| all + words);
        self.undefined(POINTER)
    }

    fn steps(&self, _: Port) -> [Value<'b>; 2] {
        [self.b.word(0); 2]
    }

    fn gather(&self, _: Port, _: Value<'b>, ty: Type) -> Value<'b> {
        self.undefined(ty)
    }

    fn scatter(&self, _: Port, _: Value<'b>, _: Value<'b>) {}

    fn gives_up(&self) -> bool {
        self.b.variables() > MAX_VALUES
    }

    fn stage(&self, _: Port, _: (Value<'b>, Value<'b>, Type), _: Value<'b>) -> Value<'b> {
        self.b.word(0)
    }

    fn corner(&self) -> [Value<'b>; 3] {
        [self.undefined(I32); 3]
    }

    fn innermost(&self, own: Loop<'b>) -> Loop<'b> {
        own
    }
}

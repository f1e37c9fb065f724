//! The work on one run of elements, for a function that someone else is building: what both code generators share.

use narrowcast_ir::internal::lane::{Coordinate, Op, Program, Tier};
use narrowcast_ir::internal::{Axis, Level, Registers, Step, Store, Target, Value};
use narrowcast_ir::{Operation, Part};

use super::Spec;
use crate::schedule::frontier;
use crate::{Error, Result};

/// A run is padded to a multiple of this many lanes, which fills a vector of bytes.
pub(crate) const MIN_LANES: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Inline {
    pub spec: Spec,
    pub program: Program,
    pub tiers: Vec<Tier>,
}

impl Inline {
    pub fn new(spec: &Spec) -> Result<Self> {
        let target = Target { registers: Registers::VectorsWithoutTables, ..Target::default() };
        let step = Step::Main(Axis::Rows);
        if spec.only_step() != Some(step) || spec.is_grouped || !spec.signature.extras().is_empty() {
            let refusal = "a run inside your loop takes no work before the cast, inputs, outputs, search, column \
                output, scale layout or groups";
            return Err(Error::Choice(refusal.into()));
        }
        let mut program = spec.stages(step, &target)?.legalized;
        let tiers = program.tiers();
        Ok(Self { spec: spec.clone(), program, tiers })
    }

    pub fn operation(&self) -> Operation {
        self.spec.signature.operation
    }

    /// A summary has one value for each of these.
    pub fn reductions(&self, level: Level) -> impl Iterator<Item = Value> {
        self.program
            .values()
            .filter(move |&value| matches!(self.program[value].op, Op::Reduce(_, over) if over == level))
    }

    pub fn uses_position(&self) -> bool {
        self.program.values().any(|value| matches!(self.program[value].op, Op::Coordinate(_)))
    }

    /// How many tiles a run of this length lies in. If several, they are full and their width fills whole vectors.
    pub fn tiles(&self, length: usize) -> usize {
        self.spec.signature.recipe.tile().columns.count(length)
    }

    /// How many entries of an array of that level belong to a run.
    pub fn entries(&self, level: Level, length: usize) -> usize {
        match level {
            Level::Element => length,
            Level::Tile => self.tiles(length),
            Level::Tensor | Level::Constant => 1,
        }
    }

    /// The tier's troubles that belong to elements, and those that belong to tiles or the tensor.
    pub fn troubles(&self, tier: &Tier) -> (Vec<Value>, Vec<Value>) {
        tier.guard_masks.iter().partition(|&&trouble| self.program[trouble].level == Level::Element)
    }

    /// The tiles' values that the tier's elements need.
    pub fn handed_down(&self, tier: &Tier) -> Vec<Value> {
        let roots = tier.stores.iter().map(|store| store.value).chain(self.guard_masks(tier).0);
        frontier(&self.program, roots.collect(), Level::Tile, |_| true)
    }

    /// The stores that belong to the tile or the tensor.
    pub fn shared_stores(&self) -> impl Iterator<Item = &Store> {
        self.program.stores.iter().filter(|store| store.level < Level::Element)
    }
}

/// What the caller gives for a run, in a code generator's values. A back end gets them after they are checked.
#[derive(Clone, Debug)]
pub(crate) struct Operands<V> {
    pub length: usize,
    pub values: Vec<V>,
    pub parts: [Option<V>; Part::COUNT],
    pub tile_summary: Vec<V>,
    pub tensor_summary: Vec<V>,
    /// The seed, and the first element's row and column.
    pub position: Option<[V; 3]>,
}

impl<V: Copy> Operands<V> {
    pub fn lanes(&self) -> usize {
        self.length.next_multiple_of(MIN_LANES)
    }

    pub fn part(&self, part: Part) -> V {
        self.parts[part as usize].expect("the parts were checked")
    }

    /// Empty for a tile if the run is all of it.
    pub fn summary(&self, level: Level) -> &[V] {
        if level == Level::Tile { &self.tile_summary } else { &self.tensor_summary }
    }

    /// The 64-bit number that holds a coordinate, and the bit where that starts. A run is its own origin.
    pub fn coordinate(&self, coordinate: Coordinate) -> (V, usize) {
        let [seed, row, column] = self.position.expect("the position was checked");
        match coordinate {
            Coordinate::SeedLow => (seed, 0),
            Coordinate::SeedHigh => (seed, 32),
            Coordinate::RowLow => (row, 0),
            Coordinate::RowHigh => (row, 32),
            Coordinate::Column | Coordinate::ColumnOrigin => (column, 0),
            Coordinate::Output => unreachable!("it has become a constant"),
        }
    }
}

/// Which of the [`Operands`] some values are.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Values,
    Part(Part),
    Summary(Level),
    Position,
}

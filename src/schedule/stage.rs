//! Divides a lane program by level: what is computed once for the tensor, once for each tile, and
//! for each element.

use narrowcast_ir::internal::lane::{Op, Program};
use narrowcast_ir::internal::{Level, Port, Store, Value as Lane};

/// The work that is done once for the tensor, or once for each tile.
#[derive(Debug, Default)]
pub(crate) struct Stage {
    pub reductions: Vec<Lane>,
    pub loads: Vec<Lane>,
    /// What later stages read. It may include reductions and loads.
    pub handed_down: Vec<Lane>,
    pub stores: Vec<Store>,
}

impl Stage {
    pub fn new(program: &Program, level: Level, handed_down: Vec<Lane>) -> Self {
        Self {
            reductions: reductions(program, level).collect(),
            loads: loads(program, level).map(|(_, load)| load).collect(),
            handed_down,
            stores: program
                .stores
                .iter()
                .filter(|store| store.level == level)
                .copied()
                .collect(),
        }
    }

    /// The values that all others of the stage follow from.
    pub fn roots(&self) -> Vec<Lane> {
        [&self.reductions[..], &self.loads].concat()
    }

    /// What the stage must produce, each value once.
    pub fn results(&self) -> Vec<Lane> {
        let mut results: Vec<Lane> = self.stores.iter().map(|store| store.value).collect();
        results.extend(&self.handed_down);
        results.sort();
        results.dedup();
        results
    }
}

/// The program's loads of one level, with their ports.
pub(crate) fn loads(program: &Program, level: Level) -> impl Iterator<Item = (Port, Lane)> {
    program
        .values()
        .filter_map(move |value| match program[value].op {
            Op::Load(port, own, _) if own == level => Some((port, value)),
            _ => None,
        })
}

pub(crate) fn reductions(program: &Program, level: Level) -> impl Iterator<Item = Lane> {
    program
        .values()
        .filter(move |&value| matches!(program[value].op, Op::Reduce(_, over) if over == level))
}

/// Whether a result depends on the seed, or on where in the tensor an element is.
pub(crate) fn uses_coordinates(program: &Program) -> bool {
    program
        .values()
        .any(|value| matches!(program[value].op, Op::Coordinate(_)))
}

/// The values of `level` that `roots` need, looking no further than those where `stops` holds.
pub(crate) fn frontier(
    program: &Program,
    roots: Vec<Lane>,
    level: Level,
    stops: impl Fn(Lane) -> bool,
) -> Vec<Lane> {
    let is_boundary = |value: Lane| program[value].level == level && stops(value);
    let mut needed = program.reachable(roots, |value, inst| {
        if is_boundary(value) || matches!(inst.op, Op::Reduce(..)) {
            &[]
        } else {
            &inst.args[..]
        }
    });
    needed.retain(|&value| is_boundary(value));
    needed
}

/// How many operations on each element these values take.
pub(crate) fn element_operations(program: &Program, roots: Vec<Lane>) -> usize {
    program
        .reachable(roots, |_, inst| {
            if inst.level == Level::Element {
                &inst.args[..]
            } else {
                &[]
            }
        })
        .len()
}

/// Which of a program's reductions is the same as one in another program.
pub(crate) fn find_reduction(
    program: &Program,
    (other, reduction): (&Program, Lane),
) -> Option<usize> {
    reductions(program, other[reduction].level)
        .position(|own| is_same((program, own), (other, reduction)))
}

fn is_same((first, a): (&Program, Lane), (second, b): (&Program, Lane)) -> bool {
    let mut args = first[a].args.iter().zip(&second[b].args);
    first[a].op == second[b].op && args.all(|(&a, &b)| is_same((first, a), (second, b)))
}

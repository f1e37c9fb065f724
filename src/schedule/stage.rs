//! Divides a lane program by level: what is computed once for the tensor, once for each tile, and
//! for each element.

use narrowcast_ir::internal::lane::{Op, Program};
use narrowcast_ir::internal::{Level, LoopSet, Port, Store, Value as Lane, Variable, find_rounds};
use rustc_hash::FxHashSet;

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
    program.values().filter(
        move |&value| matches!(program[value].op, Op::Reduce(_, over) if over.level() == level),
    )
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

/// The values that `roots` need, through loops and reductions and up to those where `stops` holds,
/// in order.
pub(crate) fn needed(program: &Program, roots: &[Lane], stops: impl Fn(Lane) -> bool) -> Vec<Lane> {
    let mut is_needed = vec![false; program.values().len()];
    let mut left = roots.to_vec();
    while let Some(lane) = left.pop() {
        if std::mem::replace(&mut is_needed[lane.index()], true) || stops(lane) {
            continue;
        }
        match program[lane].op {
            Op::Variable(Variable::Last(owner, _), _) => {
                left.extend(program.loops[owner].operands())
            }
            _ => left.extend(&program[lane].args),
        }
    }
    program
        .values()
        .filter(|lane| is_needed[lane.index()])
        .collect()
}

/// The value of a loop's leaf, if the program reads it.
pub(crate) fn leaf(program: &Program, variable: Variable) -> Option<Lane> {
    let level = variable.scope(&program.loops).level();
    program.find(Op::Variable(variable, level), &[])
}

/// For each value, and for each loop as a whole, the loops whose rounds change it.
pub(crate) fn rounds(program: &Program) -> (Vec<LoopSet>, Vec<LoopSet>) {
    find_rounds(&program.loops, Lane::index, |of_loops| {
        let mut rounds: Vec<LoopSet> = Vec::new();
        for inst in program.values().map(|lane| &program[lane]) {
            rounds.push(match inst.op {
                Op::Variable(variable, _) => variable.rounds(of_loops),
                _ => inst
                    .args
                    .iter()
                    .fold(0, |all, arg| all | rounds[arg.index()]),
            });
        }
        rounds
    })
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
    let mut seen = FxHashSet::default();
    let mut left = vec![(a, b)];
    while let Some((a, b)) = left.pop() {
        if first[a].op != second[b].op {
            return false;
        }
        let args = first[a]
            .args
            .iter()
            .copied()
            .zip(second[b].args.iter().copied());
        left.extend(args.filter(|&pair| seen.insert(pair)));
    }
    true
}

//! Loops with carried values, as a recipe's definition and the kernel IR both have them.
//!
//! Expressions stay straight-line. A loop is an entry in a table beside them, and its variables are
//! leaves. Its body is whatever depends on those, so the rest is outside it without any analysis.

use std::fmt;

use crate::scope::Scope;

/// A set of loops, with a bit for each.
pub type LoopSet = u128;

/// A loop whose expressions are of type `V`.
#[derive(Clone, Debug)]
pub struct Loop<V> {
    pub kind: LoopKind,
    /// The loop runs once in each instance of this scope.
    pub scope: Scope,
    pub variables: Vec<Carried<V>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopKind {
    /// This many rounds.
    Repeat(usize),
    /// A round for each member, which is an instance of this finer scope. They come tile by tile,
    /// and in row-major order within each.
    Sweep(Scope),
    /// Adds up the `next` of its one variable for a tile's elements, in
    /// pairs. Only the kernel IR has it.
    SumInPairs,
}

/// A variable of a loop. If its scope is finer than the loop's, each member has a value of its own.
#[derive(Clone, Copy, Debug)]
pub struct Carried<V> {
    pub scope: Scope,
    pub start: V,
    /// The value after a round.
    pub next: V,
}

/// A leaf that belongs to the loop with the first number. The second is that of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variable {
    /// How many rounds of a `Repeat` have been done.
    Round(usize),
    /// The value when a round begins.
    Current(usize, usize),
    /// The value after the loop.
    Last(usize, usize),
}

impl Variable {
    /// The number of the loop.
    pub fn owner(self) -> usize {
        let (Self::Round(owner) | Self::Current(owner, _) | Self::Last(owner, _)) = self;
        owner
    }

    pub fn scope<V>(self, loops: &[Loop<V>]) -> Scope {
        let own = &loops[self.owner()];
        match (self, own.kind) {
            (Self::Round(_), _) => own.scope,
            (Self::Current(..), LoopKind::Sweep(members)) => members,
            (Self::Current(_, number) | Self::Last(_, number), _) => own.variables[number].scope,
        }
    }

    /// The loops whose rounds change the leaf, given those that change each loop as a whole.
    pub fn rounds(self, of_loops: &[LoopSet]) -> LoopSet {
        let is_inside = !matches!(self, Self::Last(..));
        of_loops[self.owner()] | LoopSet::from(is_inside) << self.owner()
    }
}

impl<V: Copy> Loop<V> {
    /// What the loop reads: each variable's `start` and `next`.
    pub fn operands(&self) -> impl Iterator<Item = V> {
        self.variables.iter().flat_map(|own| [own.start, own.next])
    }

    pub fn map<W>(&self, rename: impl Fn(V) -> W) -> Loop<W> {
        let variables = self.variables.iter().map(|own| Carried {
            scope: own.scope,
            start: rename(own.start),
            next: rename(own.next),
        });
        Loop {
            kind: self.kind,
            scope: self.scope,
            variables: variables.collect(),
        }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Round(owner) => write!(f, "round[loop{owner}]"),
            Self::Current(owner, number) => write!(f, "current[loop{owner}.{number}]"),
            Self::Last(owner, number) => write!(f, "last[loop{owner}.{number}]"),
        }
    }
}

impl fmt::Display for LoopKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Repeat(rounds) => write!(f, "repeat {rounds} times"),
            Self::Sweep(members) => write!(f, "sweep each {members}"),
            Self::SumInPairs => f.write_str("sum in pairs"),
        }
    }
}

/// For each value, and for each loop as a whole, the loops whose rounds change it. `of_values` gives
/// the first from a guess at the second.
pub fn find_rounds<V: Copy>(
    loops: &[Loop<V>],
    index: impl Fn(V) -> usize,
    of_values: impl Fn(&[LoopSet]) -> Vec<LoopSet>,
) -> (Vec<LoopSet>, Vec<LoopSet>) {
    let mut of_loops = vec![0; loops.len()];
    loop {
        let rounds = of_values(&of_loops);
        let around = |(number, own): (usize, &Loop<V>)| {
            own.operands()
                .fold(0, |all, value| all | rounds[index(value)])
                & !(1 << number)
        };
        let found = Vec::from_iter(loops.iter().enumerate().map(around));
        if found == of_loops {
            return (rounds, of_loops);
        }
        of_loops = found;
    }
}

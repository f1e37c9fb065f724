//! A program's values for a run, in two sets of vectors: a lane for each tile, and one for each
//! element. An outer tile's values are repeated for each of its tiles.
//!
//! No memory is used, so a sweep is written out. Each of its rounds has a frame of its own, in which
//! every tile's lane holds the member whose turn it is. For two tiles of three elements:
//!
//! ```text
//! elements   a0 a1 a2 b0 b1 b2
//! rounds     a0 b0,  a1 b1,  a2 b2
//! ```

use narrowcast_ir::internal::lane::{FloatUnary, Op};
use narrowcast_ir::internal::{
    Carried, Level, Loop, LoopKind, LoopSet, Scope, Value as Lane, Variable,
};

use super::{Inline, MIN_LANES};
use crate::loops::{BLOCK, Builder, I32, Value};
use crate::schedule::cpu::reducer::Reducer;
use crate::schedule::lanes::{Holder, Lanes};
use crate::schedule::order::LaneOrder;
use crate::schedule::stage::{leaf, needed};

#[derive(Clone)]
pub(super) struct Frame<'b> {
    inline: &'b Inline,
    b: &'b Builder,
    pub tiles: Lanes<'b>,
    pub elements: Lanes<'b>,
    /// How many elements belong to each lane of `tiles`.
    width: usize,
    /// The loops that are in a round here.
    bound: LoopSet,
}

impl Inline {
    pub(super) fn holder<'b>(&self, b: &'b Builder) -> Holder<'b> {
        match self.chip {
            Some(_) => Holder::Thread { x: b.value(I32, 0) },
            None => Holder::Vectors(LaneOrder::MEMORY),
        }
    }
}

impl<'b> Frame<'b> {
    /// A frame that knows nothing yet. Its elements have `lanes` lanes.
    pub fn new(
        inline: &'b Inline,
        b: &'b Builder,
        [tiles, width]: [usize; 2],
        lanes: usize,
    ) -> Self {
        let of = |count| Lanes::new(b, inline.program(), inline.holder(b), count);
        Self {
            inline,
            b,
            tiles: of(tiles),
            elements: of(lanes),
            width,
            bound: 0,
        }
    }

    fn level(&self, lane: Lane) -> Level {
        self.inline.program()[lane].level
    }

    fn lanes(&mut self, level: Level) -> &mut Lanes<'b> {
        if level == Level::Element {
            &mut self.elements
        } else {
            &mut self.tiles
        }
    }

    fn knows(&self, lane: Lane) -> bool {
        let lanes = if self.level(lane) == Level::Element {
            &self.elements
        } else {
            &self.tiles
        };
        lanes.knows(lane)
    }

    pub fn set(&mut self, lane: Lane, value: Value<'b>) {
        self.lanes(self.level(lane)).set(lane, value);
    }

    /// A value in the lanes of its own level, or as a scalar if they are all the same.
    pub fn get(&mut self, root: Lane) -> Value<'b> {
        let program = self.inline.program();
        let unknown = program.reachable([root], |lane, inst| {
            if self.knows(lane) {
                &[]
            } else {
                &inst.args[..]
            }
        });
        for lane in unknown {
            match program[lane].op {
                _ if self.knows(lane) => {}
                Op::Reduce(_, scope) => self.reduce(lane, scope),
                Op::Variable(variable, _) => self.run(variable.owner()),
                _ if self.level(lane) == Level::Element => {
                    program[lane]
                        .args
                        .iter()
                        .for_each(|&arg| self.hand_down(arg));
                    self.elements.get(lane);
                }
                _ => _ = self.tiles.get(lane),
            }
        }
        self.lanes(self.level(root)).get(root)
    }

    /// A value with a lane for each element or tile.
    pub fn vector(&mut self, lane: Lane, level: Level) -> Value<'b> {
        self.get(lane);
        if level == Level::Element {
            self.hand_down(lane);
        }
        self.lanes(level).vector(lane)
    }

    /// Gives each element its tile's value.
    fn hand_down(&mut self, lane: Lane) {
        if self.elements.knows(lane) {
            return;
        }
        let values = self.tiles.get(lane);
        let (count, width) = (self.tiles.count, self.width);
        let in_one_shuffle = |tile| {
            values
                .permute(vec![tile; 8 * BLOCK / values.ty.bits()])
                .slice(0, width)
        };
        let spread = match values.ty.lanes {
            1 => values,
            _ if width.is_multiple_of(MIN_LANES) => Value::concat((0..count).map(in_one_shuffle)),
            _ => values.permute((0..self.elements.count).map(|element| element / width % count)),
        };
        self.elements.set(lane, spread);
    }

    /// How many lanes of `tiles` an instance of a scope has, if the run is whole instances.
    pub fn tiles_in(&self, scope: Scope) -> usize {
        let tiling = self.inline.tiling();
        tiling.shape(scope).in_units_of(tiling.tile).columns.size(1)
    }

    /// One value for each instance of a scope, repeated for each tile.
    pub fn for_each_tile(&self, values: Value<'b>, scope: Scope) -> Value<'b> {
        pick(values, self.tiles.count, |tile| tile / self.tiles_in(scope))
    }

    /// The keys of a reduction, without the lanes that only fill a vector up.
    pub fn keys(&mut self, reduction: Lane) -> Value<'b> {
        let key = self.inline.program()[reduction].args[0];
        let level = self.level(key);
        let for_each_tile = if level == Level::Element {
            self.width
        } else {
            1
        };
        self.vector(key, level)
            .slice(0, self.tiles.count * for_each_tile)
    }

    fn reduce(&mut self, reduction: Lane, scope: Scope) {
        let reducer = Reducer::new(self.b, self.inline.program(), reduction, BLOCK);
        let keys = self.keys(reduction);
        let count = self.tiles.count / self.tiles_in(scope);
        let members = keys.ty.lanes / count;
        let instances = Vec::from_iter(
            keys.pieces(members)
                .iter()
                .map(|keys| keys.slice(0, members.next_power_of_two())),
        );
        let results = if let [only] = instances[..] {
            reducer.across_lanes(only)
        } else {
            let partials = Vec::from_iter(instances.into_iter().map(|keys| reducer.partial(keys)));
            let groups = partials.chunks(reducer.ty.lanes);
            Value::concat(groups.map(|group| reducer.results(|at| group[at % group.len()])))
                .slice(0, count)
        };
        self.set(reduction, self.for_each_tile(results, scope));
    }

    /// Gives a loop's leaves their values.
    fn reveal(&mut self, values: &[Value<'b>], variable: impl Fn(usize) -> Variable) {
        for (position, &value) in values.iter().enumerate() {
            if let Some(lane) = leaf(self.inline.program(), variable(position)) {
                self.set(lane, value);
            }
        }
    }

    fn run(&mut self, number: usize) {
        let program = self.inline.program();
        let own = &program.loops[number];
        let is_invariant = |lane: Lane| self.inline.rounds[lane.index()] & !self.bound == 0;
        let mut invariants = needed(program, &Vec::from_iter(own.operands()), is_invariant);
        invariants.retain(|&lane| is_invariant(lane));
        let invariants = Vec::from_iter(invariants.into_iter().map(|lane| (lane, self.get(lane))));
        let lasts = match own.kind {
            LoopKind::Repeat(rounds) => self.repeat(number, own, rounds),
            LoopKind::Sweep(members) => self.sweep(number, own, members, &invariants),
            LoopKind::SumInPairs => {
                let rounds = self.rounds(number, own.scope, Scope::Element, &invariants);
                let terms = Vec::from_iter(
                    rounds.map(|mut round| round.vector(own.variables[0].next, Level::Element)),
                );
                vec![self.b.value(I32, 0).add_floats(in_pairs(&terms))]
            }
        };
        self.reveal(&lasts, |position| Variable::Last(number, position));
    }

    fn repeat(&mut self, number: usize, own: &Loop<Lane>, rounds: usize) -> Vec<Value<'b>> {
        let variables = own.variables.iter();
        let starts = Vec::from_iter(
            variables
                .clone()
                .map(|own| self.vector(own.start, own.scope.level())),
        );
        self.b
            .range(self.b.value(I32, 0), rounds, 1)
            .rolled()
            .fold(&starts, |index, state| {
                let mut round = self.clone();
                round.bound |= 1 << number;
                round.reveal(
                    &[Value::lanewise(
                        Op::FloatUnary(FloatUnary::FromInt),
                        &[index],
                        I32,
                    )],
                    |_| Variable::Round(number),
                );
                round.reveal(state, |position| Variable::Current(number, position));
                variables
                    .map(|own| round.vector(own.next, own.scope.level()))
                    .collect()
            })
    }

    /// The frame of each round of a sweep, which knows the invariants for that round's members.
    fn rounds(
        &self,
        number: usize,
        scope: Scope,
        members: Scope,
        invariants: &[(Lane, Value<'b>)],
    ) -> impl Iterator<Item = Self> {
        let (count, width) = (self.tiles.count, self.width);
        let in_scope = self.tiles_in(scope);
        let first = move |tile: usize| tile / in_scope * in_scope;
        (0..self.members_in(scope, members)).map(move |turn| {
            let is_element = members == Scope::Element;
            let (own_width, lanes) = if is_element {
                (1, count)
            } else {
                (width, self.elements.count)
            };
            let in_member = self.tiles_in(members);
            let tile = |lane: usize| {
                first(lane)
                    + if is_element {
                        turn / width
                    } else {
                        turn * in_member + lane % in_member
                    }
            };
            let element = |lane: usize| {
                tile(lane / own_width % count) * width
                    + if is_element { turn } else { lane } % width
            };
            let mut round = Self::new(self.inline, self.b, [count, own_width], lanes);
            round.bound = self.bound | 1 << number;
            for &(lane, value) in invariants {
                match self.level(lane) {
                    Level::Element => round.set(lane, pick(value, lanes, element)),
                    _ => round.set(lane, pick(value, count, tile)),
                }
            }
            round
        })
    }

    fn members_in(&self, scope: Scope, members: Scope) -> usize {
        match members {
            Scope::Element => self.tiles_in(scope) * self.width,
            _ => self.tiles_in(scope) / self.tiles_in(members),
        }
    }

    fn sweep(
        &mut self,
        number: usize,
        own: &Loop<Lane>,
        members: Scope,
        invariants: &[(Lane, Value<'b>)],
    ) -> Vec<Value<'b>> {
        let level = members.level();
        // For each variable, its value after each round.
        let mut after: Vec<Vec<Value>> = vec![Vec::new(); own.variables.len()];
        for mut round in self.rounds(number, own.scope, members, invariants) {
            for (position, (variable, after)) in own.variables.iter().zip(&after).enumerate() {
                // A member is visited once, so its own variable still has its first value.
                let carried = after.last().filter(|_| variable.scope <= own.scope);
                let value = carried
                    .copied()
                    .unwrap_or_else(|| round.vector(variable.start, level));
                round.reveal(&[value], |_| Variable::Current(number, position));
            }
            for (variable, after) in own.variables.iter().zip(&mut after) {
                after.push(round.vector(variable.next, level));
            }
        }

        let (count, width) = (self.tiles.count, self.width);
        let turns = self.members_in(own.scope, members);
        let last = |(variable, after): (&Carried<Lane>, Vec<Value<'b>>)| match members {
            _ if variable.scope <= own.scope => after[turns - 1],
            Scope::Element => pick(Value::concat(after), self.elements.count, |element| {
                element % turns * count + element / width % count
            }),
            _ => pick(Value::concat(after), count, |tile| {
                tile / self.tiles_in(members) % turns * count + tile
            }),
        };
        own.variables.iter().zip(after).map(last).collect()
    }
}

/// For each of so many lanes, the one at `source`. A scalar stands for them all.
pub(super) fn pick<'b>(
    value: Value<'b>,
    lanes: usize,
    source: impl Fn(usize) -> usize,
) -> Value<'b> {
    if value.ty.lanes == 1 {
        value
    } else {
        value.permute((0..lanes).map(source))
    }
}

fn in_pairs<'b>(terms: &[Value<'b>]) -> Value<'b> {
    if let [only] = terms {
        return *only;
    }
    let (left, right) = terms.split_at(terms.len().next_power_of_two() / 2);
    in_pairs(left).add_floats(in_pairs(right))
}

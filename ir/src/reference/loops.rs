//! Reductions and loops, in the reference evaluator.

use super::memo::{Area, Memo};
use super::{Evaluator, Place};
use crate::definition::{Node, NodeId, Watch, X};
use crate::loops::{Carried, LoopKind, Variable};
use crate::math::Reduction;
use crate::scope::Scope;
use crate::sum::{SumOrder, in_order, row_sum, tile_sum};

/// The state of a loop.
#[derive(Clone, Default)]
pub(super) struct Running {
    round: usize,
    variables: Vec<Memo>,
}

impl<'a> Evaluator<'a> {
    /// The watched values in each round of a loop, for the element at a place.
    pub fn watch(&mut self, watch: &Watch, place: Place) -> Vec<Vec<f32>> {
        let mut rounds = Vec::new();
        self.run_loop(watch.of_loop, place, &mut |evaluator| {
            rounds.push(Vec::from_iter(
                watch.values.iter().map(|&(_, id)| evaluator.at(id, place)),
            ));
        });
        rounds
    }

    /// The first place of each member of the instance of `scope` that a place lies in.
    pub(super) fn members(
        &self,
        scope: Scope,
        place: Place,
        members: Scope,
    ) -> Box<dyn Iterator<Item = Place> + 'a> {
        let source = self.source;
        let corner = self.area(scope, place).0.map(|range| range.start);
        let mut places: Box<dyn Iterator<Item = Place>> = Box::new([corner].into_iter());
        let mut outer = scope;
        while outer < members {
            let inner = self.tiling.inner(outer);
            let [outer_sides, inner_sides] = [outer, inner].map(|scope| self.sides(scope));
            let cut =
                move |place| Area::around(place, outer_sides, source.shape()).cells(inner_sides);
            places = Box::new(places.flat_map(cut));
            outer = inner;
        }
        Box::new(places.filter(move |&[row, column]| column < source.row_length(row)))
    }

    pub(super) fn reduce(
        &mut self,
        reduction: Reduction,
        id: NodeId,
        term: NodeId,
        place: Place,
    ) -> f32 {
        let scope = self.definition.scopes[id];
        let members = if scope == Scope::Row {
            Scope::Element
        } else {
            self.definition.scopes[term]
        };
        if scope != Scope::Tensor {
            return self.reduce_in(scope, reduction, (term, members), place);
        }
        if let (Reduction::Extreme(extreme), X) = (reduction, term) {
            let places = self.area(scope, place).cells([1, 1]);
            let places = places.filter(|&[row, column]| column < self.source.row_length(row));
            let own = || extreme.of(places.map(|place| self.source.x(place)));
            return self.source.of_tensor(extreme).or_else(own).unwrap_or(0.0);
        }
        let bands = self.members(scope, place, Scope::Band);
        let shares =
            bands.map(|band| self.reduce_in(Scope::Band, reduction, (term, members), band));
        match reduction {
            Reduction::Extreme(extreme) => extreme.of(shares).unwrap_or(0.0),
            _ => in_order(shares),
        }
    }

    fn reduce_in(
        &mut self,
        scope: Scope,
        reduction: Reduction,
        (term, members): (NodeId, Scope),
        place: Place,
    ) -> f32 {
        let places = self.members(scope, place, members);
        if reduction == Reduction::Count {
            return in_order(places.map(|_| 1.0));
        }
        let terms = places.map(|place| (place[0], self.at(term, place)));
        match reduction {
            Reduction::Sum(SumOrder::Pairs) => {
                let terms = Vec::from_iter(terms);
                let rows = terms.chunk_by(|a, b| a.0 == b.0);
                tile_sum(rows.map(|row| row.iter().map(|term| term.1).collect()))
            }
            Reduction::Sum(SumOrder::Interleaved) => row_sum(terms.map(|term| term.1)),
            Reduction::Extreme(extreme) => extreme.of(terms.map(|term| term.1)).unwrap_or(0.0),
            _ => in_order(terms.map(|term| term.1)),
        }
    }

    pub(super) fn current(&self, variable: Variable, place: Place) -> f32 {
        let running = &self.running[variable.owner()];
        match variable {
            Variable::Current(_, number) => running.variables[number]
                .get(place)
                .expect("the loop is running here"),
            _ => running.round as f32,
        }
    }

    /// Runs a loop in the instance of its scope that a place lies in, and remembers its results.
    /// `look` is called in each round of a `repeat`.
    pub(super) fn run_loop(
        &mut self,
        number: usize,
        place: Place,
        look: &mut dyn FnMut(&mut Self),
    ) {
        let definition = self.definition;
        let own = &definition.loops[number];
        let body = Vec::from_iter(
            (0..definition.nodes.len()).filter(|&id| definition.rounds[id] >> number & 1 == 1),
        );
        let places_of =
            |variable: &Carried<_>| self.members(own.scope, place, variable.scope).collect();
        let places: Vec<Vec<Place>> = own.variables.iter().map(places_of).collect();

        self.running[number].variables = vec![Memo::default(); own.variables.len()];
        self.assign(number, &places, |variable| variable.start);
        let begin_round =
            |evaluator: &mut Self| body.iter().for_each(|&id| evaluator.memos[id].clear());
        match own.kind {
            LoopKind::Repeat(rounds) => {
                for round in 0..rounds {
                    self.running[number].round = round;
                    begin_round(self);
                    look(self);
                    self.assign(number, &places, |variable| variable.next);
                }
            }
            LoopKind::Sweep(members) => {
                for member in self.members(own.scope, place, members) {
                    begin_round(self);
                    self.assign(number, &vec![vec![member]; places.len()], |variable| {
                        variable.next
                    });
                }
            }
            LoopKind::SumInPairs => unreachable!("a definition has it as a reduction"),
        }

        for (id, node) in definition.nodes.iter().enumerate() {
            if let Node::Variable(Variable::Last(owner, variable)) = *node
                && owner == number
            {
                for &place in &places[variable] {
                    self.remember(
                        id,
                        place,
                        self.current(Variable::Current(number, variable), place),
                    );
                }
            }
        }
    }

    /// Gives all of a loop's variables new values at once, each at its own places.
    fn assign(
        &mut self,
        number: usize,
        places: &[Vec<Place>],
        value: impl Fn(&Carried<NodeId>) -> NodeId,
    ) {
        let own = &self.definition.loops[number];
        let mut values = Vec::new();
        for (position, (variable, places)) in own.variables.iter().zip(places).enumerate() {
            values.extend(
                places
                    .iter()
                    .map(|&place| (position, place, self.at(value(variable), place))),
            );
        }
        for (position, place, value) in values {
            let area = self.area(own.scope, place);
            let unit = self.sides(own.variables[position].scope);
            self.running[number].variables[position].set(area, unit, place, value);
        }
    }
}

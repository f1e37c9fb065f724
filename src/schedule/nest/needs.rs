//! What values follow from, and which of them are worth an array.

use narrowcast_ir::internal::lane::{FloatOp, FloatUnary, Op, Type};
use narrowcast_ir::internal::{Value as Lane, Variable};

use super::Writer;
use super::frame::Frame;
use crate::schedule::stage::needed;

/// The operations that a later loop must save for a value to be stored and loaded again.
const WORTH_KEEPING: usize = 3;

impl Writer<'_, '_> {
    /// The values that `roots` need, through loops and up to those at hand, in order.
    pub fn needed(&self, frame: &Frame, roots: &[Lane]) -> Vec<Lane> {
        self.needed_until(roots, |lane| frame.has(lane))
    }

    fn needed_until(&self, roots: &[Lane], stops: impl Fn(Lane) -> bool) -> Vec<Lane> {
        let program = &self.nest.program;
        needed(program, roots, |lane| {
            stops(lane) || matches!(program[lane].op, Op::Reduce(..))
        })
    }

    /// The loop that a value is a result of, unless the value is at hand.
    pub fn loop_behind(&self, frame: &Frame, lane: Lane) -> Option<usize> {
        match self.nest.program[lane].op {
            Op::Variable(Variable::Last(owner, _), _) if !frame.has(lane) => Some(owner),
            _ => None,
        }
    }

    /// The loops that `roots` need and that must run in this frame.
    pub fn pending(&self, frame: &Frame, roots: &[Lane]) -> Vec<usize> {
        let mut loops = Vec::from_iter(
            self.needed(frame, roots)
                .into_iter()
                .filter_map(|lane| self.loop_behind(frame, lane)),
        );
        loops.retain(|&number| {
            self.nest.program.loops[number].scope <= frame.scope
                && self.nest.of_loops[number] & !frame.bound == 0
        });
        loops.sort();
        loops.dedup();
        loops
    }

    /// Whether an array of this frame could hold the value.
    fn is_keepable(&self, frame: &Frame, lane: Lane) -> bool {
        self.nest.tiling.is_held(frame.scope)
            && self.scope_of(lane) > frame.scope
            && self.is_bound(frame, lane)
            && self.nest.program[lane].ty == Type::I32
            && !matches!(self.nest.program[lane].op, Op::Load(..) | Op::Coordinate(_))
    }

    /// The nearest values behind `roots` that an array could hold, and for which `is_wanted` holds.
    /// Nothing behind a value that `is_done` is needed.
    pub fn nearest(
        &self,
        frame: &Frame,
        roots: &[Lane],
        is_done: impl Fn(Lane) -> bool,
        is_wanted: impl Fn(Lane) -> bool,
    ) -> Vec<Lane> {
        let is_at_hand = |lane| frame.has(lane) || is_done(lane);
        let is_it = |lane| !is_at_hand(lane) && self.is_keepable(frame, lane) && is_wanted(lane);
        let mut found = self.needed_until(roots, |lane| is_at_hand(lane) || is_it(lane));
        found.retain(|&lane| is_it(lane));
        found
    }

    /// The values that a sweep for `now` comes by, and that are worth keeping for `later`. The
    /// loops in `running` are part of that sweep.
    pub fn worth_keeping(
        &self,
        frame: &Frame,
        now: &[Lane],
        later: &[Lane],
        running: &[usize],
    ) -> Vec<Lane> {
        let program = &self.nest.program;
        let passed = self.needed(frame, now);
        let inner_loops = Vec::from_iter(
            passed
                .iter()
                .filter_map(|&lane| self.loop_behind(frame, lane)),
        );
        let mut costs = vec![0; program.values().len()];
        for &lane in passed.iter().filter(|&&lane| !frame.has(lane)) {
            let own = match program[lane].op {
                Op::Load(..) | Op::Join => 0,
                Op::Float(FloatOp::Div) | Op::FloatUnary(FloatUnary::Sqrt) | Op::Variable(..) => {
                    WORTH_KEEPING
                }
                _ => 1,
            };
            let args = program[lane]
                .args
                .iter()
                .filter(|&&arg| self.scope_of(arg) == self.scope_of(lane));
            costs[lane.index()] = args
                .fold(own, |cost, arg| cost + costs[arg.index()])
                .min(WORTH_KEEPING);
        }
        let is_result_of = |loops: &[usize], lane| {
            self.loop_behind(frame, lane)
                .is_some_and(|own| loops.contains(&own))
        };
        let is_worth_it =
            |lane: Lane| costs[lane.index()] == WORTH_KEEPING || is_result_of(&inner_loops, lane);
        self.nearest(
            frame,
            later,
            |lane| is_result_of(running, lane),
            is_worth_it,
        )
    }
}

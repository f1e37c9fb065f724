//! Runs a fit's loops, each as soon as it can and at the depth of its scope. Sweeps that are ready
//! together share one pass over the members.

use narrowcast_ir::internal::lane::{FloatUnary, IntOp, Op};
use narrowcast_ir::internal::{LoopKind, Scope, Store, Value as Lane, Variable};

use super::Writer;
use super::frame::Frame;
use super::members::State;
use crate::loops::{BOOL, I32, Value};

/// Work for each instance of some scope.
#[derive(Clone)]
pub(super) enum Task {
    Store(Store),
    /// Writes a value to the frame's array with this number.
    Fill(Lane, usize),
    /// The same, and adds the bits that this changes to the state, which is one value.
    Replace(Lane, usize),
    /// A round of the sweep with this number, and where each of its variables is.
    Sweep(usize, Vec<Holder>),
}

/// Where a loop keeps a variable.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    /// In the state that is carried from round to round.
    State(usize),
    /// In the frame's array with this number.
    Array(usize),
}

impl<'b> Writer<'_, 'b> {
    fn roots(&self, tasks: &[Task]) -> Vec<Lane> {
        let of_task = |task: &Task| match *task {
            Task::Store(Store { value, .. }) | Task::Fill(value, _) | Task::Replace(value, _) => {
                vec![value]
            }
            Task::Sweep(number, _) => self.operands(number),
        };
        tasks.iter().flat_map(of_task).collect()
    }

    fn operands(&self, number: usize) -> Vec<Lane> {
        self.nest.program.loops[number].operands().collect()
    }

    /// The scope for each of whose instances a task is done.
    fn depth(&self, frame: &Frame, task: &Task) -> Scope {
        match *task {
            Task::Store(store) => self.nest.scope_of(store.port),
            Task::Fill(_, array) | Task::Replace(_, array) => frame.arrays[array].scope,
            Task::Sweep(number, _) => match self.nest.program.loops[number].kind {
                LoopKind::Sweep(members) => members,
                _ => unreachable!("only a sweep is a task"),
            },
        }
    }

    /// Does the tasks for the frame's instance and for all within it, and gives the sweeps' state.
    pub fn descend(
        &self,
        frame: &mut Frame<'b>,
        tasks: Vec<Task>,
        mut state: State<'b>,
    ) -> State<'b> {
        let (own, mut inner): (Vec<Task>, Vec<Task>) = tasks
            .into_iter()
            .partition(|task| self.depth(frame, task) <= frame.scope);
        self.stage_tile(frame, &[self.roots(&own), self.roots(&inner)].concat());
        own.iter()
            .for_each(|task| self.begin_round(frame, task, &state));
        // A held tile's results go to arrays first, which are then copied out in whole lines.
        let is_staged = |task: &mut Task| {
            matches!(task, Task::Store(store) if self.machine.stages(store.port))
                && self.is_held_tile(frame)
        };
        let staged = Vec::from_iter(inner.extract_if(.., is_staged));
        let mut unkept = self.roots(&staged);
        self.settle(
            frame,
            &[self.roots(&own), unkept.clone()].concat(),
            &mut inner,
        );
        unkept.retain(|&lane| frame.array_of(lane).is_none());
        state = self.sweep_and_keep(frame, inner, &unkept, state);
        for task in staged {
            if let Task::Store(store) = task {
                self.unstage(frame, store);
            }
        }
        // An array may be read within, so it is overwritten last.
        for task in own {
            match task {
                Task::Store(Store { port, value, .. }) => {
                    self.machine.scatter(
                        port,
                        self.entry(frame.offset, port),
                        frame.lanes.vector(value),
                    );
                }
                Task::Fill(value, array) => frame.arrays[array]
                    .address
                    .store_aligned(frame.lanes.vector(value), 4),
                Task::Replace(value, array) => {
                    let address = frame.arrays[array].address;
                    let value = frame.lanes.vector(value);
                    state[0] = with_changes(state[0], self.word_at(address), value);
                    address.store_aligned(value, 4);
                }
                Task::Sweep(number, holders) => {
                    for (variable, holder) in self.nest.program.loops[number]
                        .variables
                        .iter()
                        .zip(holders)
                    {
                        let next = frame.lanes.vector(variable.next);
                        match holder {
                            Holder::State(place) => state[place] = next,
                            Holder::Array(array) => {
                                frame.arrays[array].address.store_aligned(next, 4)
                            }
                        }
                    }
                }
            }
        }
        state
    }

    /// Gives a sweep's variables their values at this member.
    fn begin_round(&self, frame: &mut Frame<'b>, task: &Task, state: &[Value<'b>]) {
        let Task::Sweep(number, holders) = task else {
            return;
        };
        for (position, (variable, holder)) in self.nest.program.loops[*number]
            .variables
            .iter()
            .zip(holders)
            .enumerate()
        {
            let value = match *holder {
                Holder::State(place) => state[place],
                // A member is visited once, so its own variable still has its first value.
                Holder::Array(_) => {
                    self.settle(frame, &[variable.start], &mut Vec::new());
                    frame.lanes.vector(variable.start)
                }
            };
            self.supply(frame, Variable::Current(*number, position), value);
        }
        frame.bound |= 1 << number;
    }

    fn supply(&self, frame: &mut Frame<'b>, variable: Variable, value: Value<'b>) {
        self.nest
            .leaf(variable)
            .into_iter()
            .for_each(|lane| frame.lanes.set(lane, value));
    }

    /// One pass over the frame's members.
    fn sweep(&self, frame: &Frame<'b>, tasks: Vec<Task>, state: State<'b>) -> State<'b> {
        let roots = self.roots(&tasks);
        self.each_row(frame, state, |row, state| {
            self.each_in_row(row, (&roots, state), |member, _, state| {
                self.descend(member, tasks, state)
            })
        })
    }

    /// Runs the loops of this scope that `roots` and the `inner` tasks need, and computes all their
    /// values of this scope. An inner store that is ready joins a sweep, and is then no task any more.
    fn settle(&self, frame: &mut Frame<'b>, roots: &[Lane], inner: &mut Vec<Task>) {
        loop {
            let all = [roots, &self.roots(inner)].concat();
            let mut ready = self.pending(frame, &all);
            ready.retain(|&number| self.pending(frame, &self.operands(number)).is_empty());
            let Some(&first) = ready.first() else {
                return self.compute(frame, &all);
            };
            let kind = |number: usize| self.nest.program.loops[number].kind;
            ready.retain(|&number| matches!(kind(number), LoopKind::Sweep(_)));
            match kind(first) {
                _ if self.machine.gives_up() => self.skip(frame, first),
                _ if !ready.is_empty() => {
                    let is_ready = |task: &mut Task| matches!(task, Task::Store(store) if self.pending(frame, &[store.value]).is_empty());
                    let stores = inner.extract_if(.., is_ready).collect();
                    self.run_sweeps(frame, &ready, stores, &[roots, &self.roots(inner)].concat());
                }
                LoopKind::Repeat(rounds) => self.repeat(frame, first, rounds),
                _ => self.sum_in_pairs(frame, first),
            }
        }
    }

    /// Stands in for a loop of a nest that is refused for its size.
    fn skip(&self, frame: &mut Frame<'b>, number: usize) {
        for position in 0..self.nest.program.loops[number].variables.len() {
            self.supply(
                frame,
                Variable::Last(number, position),
                self.b.value(I32, 0),
            );
        }
    }

    /// Finds a place for each of a loop's variables, and adds the first values of those that are
    /// carried to `state`.
    fn hold(&self, frame: &mut Frame<'b>, number: usize, state: &mut State<'b>) -> Vec<Holder> {
        let own = &self.nest.program.loops[number];
        let holders = own.variables.iter().map(|variable| {
            if variable.scope > own.scope {
                return Holder::Array(self.add_array(frame, variable.scope));
            }
            state.push(frame.lanes.vector(variable.start));
            Holder::State(state.len() - 1)
        });
        holders.collect()
    }

    /// Makes a loop's variables the leaves that `leaf` names.
    fn reveal(
        &self,
        frame: &mut Frame<'b>,
        holders: &[Holder],
        state: &[Value<'b>],
        leaf: impl Fn(usize) -> Variable,
    ) {
        for (position, holder) in holders.iter().enumerate() {
            match *holder {
                Holder::State(place) => self.supply(frame, leaf(position), state[place]),
                Holder::Array(array) => frame.arrays[array].holds = self.nest.leaf(leaf(position)),
            }
        }
    }

    /// Does the tasks in one pass, and keeps these values in arrays.
    fn sweep_and_keep(
        &self,
        frame: &mut Frame<'b>,
        mut tasks: Vec<Task>,
        kept: &[Lane],
        state: State<'b>,
    ) -> State<'b> {
        let arrays = Vec::from_iter(
            kept.iter()
                .map(|&lane| (lane, self.add_array(frame, self.scope_of(lane)))),
        );
        tasks.extend(arrays.iter().map(|&(lane, array)| Task::Fill(lane, array)));
        if tasks.is_empty() {
            return state;
        }
        self.compute(frame, &self.roots(&tasks));
        let state = self.sweep(frame, tasks, state);
        arrays
            .into_iter()
            .for_each(|(lane, array)| frame.arrays[array].holds = Some(lane));
        state
    }

    fn run_sweeps(
        &self,
        frame: &mut Frame<'b>,
        sweeps: &[usize],
        mut tasks: Vec<Task>,
        later: &[Lane],
    ) {
        let mut state = Vec::new();
        let mut all_holders = Vec::new();
        for &number in sweeps {
            self.compute(frame, &self.operands(number));
            let holders = self.hold(frame, number, &mut state);
            tasks.push(Task::Sweep(number, holders.clone()));
            all_holders.push((number, holders));
        }
        let kept = self.worth_keeping(frame, &self.roots(&tasks), later, sweeps);
        let is_of_tensor = frame.scope == Scope::Tensor;
        let state = if is_of_tensor {
            self.machine.resume(state)
        } else {
            state
        };
        let state = self.sweep_and_keep(frame, tasks, &kept, state);
        if is_of_tensor {
            self.machine.suspend(&state);
        }
        for (number, holders) in all_holders {
            self.reveal(frame, &holders, &state, |position| {
                Variable::Last(number, position)
            });
        }
    }

    fn repeat(&self, frame: &mut Frame<'b>, number: usize, rounds: usize) {
        let variables = &self.nest.program.loops[number].variables;
        self.compute(frame, &self.operands(number));
        let mut state = Vec::new();
        let holders = self.hold(frame, number, &mut state);
        let starts =
            arrays(&holders).map(|(position, array)| Task::Fill(variables[position].start, array));
        let nexts = Vec::from_iter(variables.iter().map(|variable| variable.next));
        let invariants = self.nearest(frame, &nexts, |_| false, |_| true);
        self.sweep_and_keep(frame, starts.collect(), &invariants, Vec::new());

        // A round that changes nothing and cannot tell itself from the next is the last to matter.
        let may_settle = rounds > 2 && self.nest.leaf(Variable::Round(number)).is_none();
        state.extend(may_settle.then(|| self.b.value(BOOL, 1)));
        let rounds = self.b.range(self.b.value(I32, 0), rounds, 1).rolled();
        let state = rounds.fold(&state, |index, state| {
            let round = || self.round(frame.clone(), (number, &holders), index, state, may_settle);
            match state.last() {
                Some(&has_changed) if may_settle => {
                    self.b.branch(has_changed, round, || state.to_vec())
                }
                _ => round(),
            }
        });
        self.reveal(frame, &holders, &state, |position| {
            Variable::Last(number, position)
        });
    }

    /// The state after a round of a `repeat`. If it `may_settle`, that ends with whether any
    /// variable has changed.
    fn round(
        &self,
        mut frame: Frame<'b>,
        (number, holders): (usize, &[Holder]),
        index: Value<'b>,
        state: &[Value<'b>],
        may_settle: bool,
    ) -> State<'b> {
        let lanes = self.machine.lanes();
        let variables = &self.nest.program.loops[number].variables;
        let nexts = Vec::from_iter(variables.iter().map(|variable| variable.next));
        frame.bound |= 1 << number;
        let round = Value::lanewise(
            Op::FloatUnary(FloatUnary::FromInt),
            &[index.splat(lanes)],
            I32,
        );
        self.supply(&mut frame, Variable::Round(number), round);
        self.reveal(&mut frame, holders, state, |position| {
            Variable::Current(number, position)
        });
        self.settle(&mut frame, &nexts, &mut Vec::new());

        let write = |(position, array): (usize, usize)| match may_settle {
            true => Task::Replace(nexts[position], array),
            false => Task::Fill(nexts[position], array),
        };
        let no_changes = Vec::from_iter(may_settle.then(|| self.b.value(I32.by(lanes), 0)));
        let changes = self.sweep_and_keep(
            &mut frame,
            arrays(holders).map(write).collect(),
            &[],
            no_changes,
        );
        let carried = nexts
            .iter()
            .zip(holders)
            .filter(|(_, holder)| matches!(holder, Holder::State(_)));
        let mut after = Vec::from_iter(carried.map(|(&next, _)| frame.lanes.vector(next)));
        for in_arrays in changes {
            let all = state
                .iter()
                .zip(&after)
                .fold(in_arrays, |all, (&old, &new)| with_changes(all, old, new));
            after.push(self.machine.any(all));
        }
        after
    }

    fn sum_in_pairs(&self, frame: &mut Frame<'b>, number: usize) {
        let term = self.nest.program.loops[number].variables[0].next;
        let width = self.nest.tiling.shape(frame.scope).columns.size(1);
        let pitch = self.machine.pitch();
        let terms = self.machine.allocate(width);
        let zero = self.b.value(I32.by(self.machine.lanes()), 0);
        self.compute(frame, &[term]);
        let lacking = self.b.range(frame.extent[1] * pitch, width * pitch, pitch);
        lacking
            .rolled()
            .each(|bytes| (terms + bytes).store_aligned(zero, 4));
        let sum = self.each_row(frame, vec![zero], |row, sum| {
            self.each_in_row(row, (&[term], Vec::new()), |member, bytes, state| {
                self.settle(member, &[term], &mut Vec::new());
                (terms + bytes).store_aligned(member.lanes.vector(term), 4);
                state
            });
            vec![sum[0].add_floats(self.in_pairs(terms, width))]
        });
        self.supply(frame, Variable::Last(number, 0), sum[0]);
    }

    fn in_pairs(&self, terms: Value<'b>, count: usize) -> Value<'b> {
        if count == 1 {
            return self.word_at(terms);
        }
        let half = count / 2;
        self.in_pairs(terms, half)
            .add_floats(self.in_pairs(terms + half * self.machine.pitch(), half))
    }
}

/// The position of each variable that is kept in an array, and the number of that array.
fn arrays(holders: &[Holder]) -> impl Iterator<Item = (usize, usize)> {
    holders
        .iter()
        .enumerate()
        .filter_map(|(position, holder)| match *holder {
            Holder::Array(array) => Some((position, array)),
            Holder::State(_) => None,
        })
}

/// `changes`, with the bits in which two values differ.
fn with_changes<'b>(changes: Value<'b>, old: Value<'b>, new: Value<'b>) -> Value<'b> {
    let int = |op, a, b| Value::lanewise(Op::Int(op), &[a, b], I32);
    int(IntOp::Or, changes, int(IntOp::Xor, old, new))
}

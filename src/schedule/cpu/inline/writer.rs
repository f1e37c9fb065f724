//! Takes a run's operands through a recipe's steps, and gives or stores the results.

use narrowcast_ir::internal::lane::{Op, Program, Tier};
use narrowcast_ir::internal::{Level, Port, Scope, Store, Value as Lane};

use super::frame::{Frame, pick};
use super::{Convention, Inline, MIN_LANES, Role};
use crate::loops::{Builder, I8, Type, Value};
use crate::schedule::cpu::packing;
use crate::schedule::lanes::Lanes;
use crate::schedule::order::LaneOrder;
use crate::schedule::stage::needed;

type Results<'b> = Vec<(Role, Value<'b>)>;

pub(super) struct RunWriter<'b> {
    pub inline: &'b Inline,
    pub b: &'b Builder,
    pub length: usize,
    pub given: Vec<(Role, Vec<Value<'b>>)>,
}

impl<'b> RunWriter<'b> {
    fn given(&self, role: Role) -> &[Value<'b>] {
        self.given
            .iter()
            .find(|own| own.0 == role)
            .map_or(&[], |own| &own.1)
    }

    fn lanes(&self) -> usize {
        self.length.next_multiple_of(MIN_LANES)
    }

    pub fn summarize(&self, scope: Scope) -> Results<'b> {
        let Some(summary) = self.inline.summary(scope) else {
            return Vec::new();
        };
        let mut frame = self.frame(Some(scope), &mut Vec::new());
        let role = Role::Summary(scope);
        let summarizers = self.inline.summarizers(self.b, scope).into_iter();
        let with_run = summarizers.zip(&summary.reductions).zip(self.given(role));
        let with_run = with_run.map(|((reducer, &reduction), &so_far)| {
            let keys = frame.keys(reduction);
            let partial = reducer.partial(keys.slice(0, keys.ty.lanes.next_power_of_two()));
            (role, reducer.fold(so_far, partial))
        });
        with_run.collect()
    }

    pub fn tensor_outputs(&self) -> Results<'b> {
        let mut frame = self.frame(None, &mut Vec::new());
        let output = |store: &Store| self.give(store.port, frame.get(store.value));
        self.inline.stores(true).filter_map(output).collect()
    }

    pub fn operation(&self) -> Results<'b> {
        let inline = self.inline;
        let program = inline.program();
        let mut results = Vec::new();
        let mut frame = self.frame(None, &mut results);
        // All tiers share the reductions.
        let stored = Vec::from_iter(inline.stores(false).map(|store| store.value));
        let is_reduction = |lane: Lane| matches!(program[lane].op, Op::Reduce(..));
        for reduction in needed(program, &stored, is_reduction)
            .into_iter()
            .filter(|&lane| is_reduction(lane))
        {
            frame.get(reduction);
        }
        for store in inline
            .stores(false)
            .filter(|store| store.level < Level::Element)
        {
            let scope = inline.scope_of(store.port);
            let count = inline.count(scope, self.length);
            let values = pick(frame.get(store.value), count, |instance| {
                instance * frame.tiles_in(scope)
            });
            results.extend(self.give(store.port, values.splat(count)));
        }
        for (store, codes) in inline.tiers[0]
            .stores
            .iter()
            .zip(self.first_right_tier(&inline.tiers, &frame))
        {
            let codes = match store.port {
                Port::Output => inline
                    .steps
                    .unrotate
                    .iter()
                    .fold(codes, |x, step| self.step(step, x)[0]),
                port => self.packed(codes, inline.spec().entry_bits(port) as usize),
            };
            results.extend(self.give(store.port, codes));
        }
        results
    }

    /// Stores a part, or else returns it. The bits of wide values get their type.
    fn give(&self, port: Port, value: Value<'b>) -> Option<(Role, Value<'b>)> {
        let role = Role::Port(port);
        match (port, self.inline.convention) {
            (Port::Part(_), Convention::Registers) => {
                self.given(role)[0].store(value);
                None
            }
            (Port::Part(_), _) => Some((role, value)),
            _ => {
                let ty = self.inline.types(role, self.length)[0];
                Some((role, value.slice(0, ty.lanes).cast(ty)))
            }
        }
    }

    /// The bytes of the run's codes, with zeros in the spare bits of the last.
    fn packed(&self, mut codes: Value<'b>, bits: usize) -> Value<'b> {
        if !(self.length * bits).is_multiple_of(8) {
            codes = codes
                & self
                    .b
                    .vector(codes.ty, |lane| -i64::from(lane < self.length));
        }
        packing::pack(LaneOrder::MEMORY, codes, bits)
            .cast(I8)
            .slice(0, (self.length * bits).div_ceil(8))
    }

    /// The stores of a step on elements alone, which takes `x` as its input.
    fn step(&self, program: &'b Program, x: Value<'b>) -> Vec<Value<'b>> {
        let mut lanes = Lanes::new(self.b, program, self.inline.holder(self.b), self.lanes());
        for lane in program.values() {
            match program[lane].op {
                Op::Load(Port::Input, ..) => lanes.set(lane, x),
                Op::Load(port, ..) => self
                    .read(port)
                    .into_iter()
                    .for_each(|entries| lanes.set(lane, entries)),
                _ => {}
            }
        }
        program
            .stores
            .iter()
            .map(|store| lanes.vector(store.value))
            .collect()
    }

    /// What the cast takes. The outputs of the work before it go into `results`.
    fn x(&self, results: &mut Results<'b>) -> Option<Value<'b>> {
        let steps = &self.inline.steps;
        let mut x = self.read(Port::Input)?;
        if let Some(program) = &steps.prepare {
            let stored = self.step(program, x);
            let outputs = program.stores.iter().zip(&stored).skip(1);
            results.extend(outputs.filter_map(|(store, &value)| self.give(store.port, value)));
            x = stored[0];
        }
        Some(
            steps
                .rotate
                .iter()
                .fold(x, |x, program| self.step(program, x)[0]),
        )
    }

    /// A frame that knows the run's operands, but for a summary that is still being made.
    fn frame(&self, unfinished: Option<Scope>, results: &mut Results<'b>) -> Frame<'b> {
        let inline = self.inline;
        let program = inline.program();
        // A run across ragged tiles is only summarized for a larger scope, and needs no tile's values.
        let is_whole = inline
            .width(Scope::Tile)
            .is_some_and(|width| self.length.is_multiple_of(width));
        let tiles = if is_whole {
            inline.count(Scope::Tile, self.length)
        } else {
            1
        };
        let mut frame = Frame::new(inline, self.b, [tiles, self.length / tiles], self.lanes());
        let x = self.x(results);
        for lane in program.values() {
            let Op::Load(port, level, _) = program[lane].op else {
                continue;
            };
            match if port == Port::Input {
                x
            } else {
                self.read(port)
            } {
                Some(entries) if level == Level::Tile => {
                    frame.set(lane, frame.for_each_tile(entries, inline.scope_of(port)))
                }
                Some(entries) => frame.set(lane, entries),
                None => {}
            }
        }
        for summary in inline
            .steps
            .summaries
            .iter()
            .filter(|own| Some(own.scope) != unfinished)
        {
            let reducers = inline
                .summarizers(self.b, summary.scope)
                .into_iter()
                .zip(&summary.reductions);
            for ((reducer, &reduction), &partial) in
                reducers.zip(self.given(Role::Summary(summary.scope)))
            {
                frame.set(reduction, reducer.result(partial));
            }
        }
        // A run is its own origin.
        if let &[seed, row, column] = self.given(Role::Position) {
            frame.tiles.set_seed(seed, column);
            frame.elements.set_position(row, column);
        }
        frame
    }

    /// The bits of a port's entries, if the run has them. Those of elements fill all lanes.
    fn read(&self, port: Port) -> Option<Value<'b>> {
        let inline = self.inline;
        let &given = self.given(Role::Port(port)).first()?;
        let scope = inline.scope_of(port);
        let count = inline.count(scope, self.length);
        let lanes = if scope == Scope::Element {
            self.lanes()
        } else {
            count
        };
        if !matches!(port, Port::Part(_)) {
            return Some(
                given
                    .cast(Type::int(given.ty.bits()))
                    .slice(0, count)
                    .slice(0, lanes),
            );
        }
        let entries = match inline.convention {
            Convention::Registers => given.load(inline.part_type(port, self.length)),
            Convention::Values => given,
        };
        let bits = inline.spec().entry_bits(port) as usize;
        Some(match scope {
            Scope::Element if bits < 8 => packing::unpack(entries.slice(0, lanes * bits / 8), bits),
            Scope::Element => entries.slice(0, lanes * bits / 8).cast(Type::int(bits)),
            _ => entries,
        })
    }

    /// The codes of each of the elements' stores, from the first tier whose guards hold.
    fn first_right_tier(&self, tiers: &[Tier], frame: &Frame<'b>) -> Vec<Value<'b>> {
        let program = self.inline.program();
        let (tier, slower) = tiers.split_first().expect("the last tier has no guards");
        let fast = || {
            let mut frame = frame.clone();
            // The tiles' guards come first, so that the elements need not outlive their results.
            let masks = tier.guard_masks.iter();
            let (own, shared): (Vec<Lane>, Vec<Lane>) =
                masks.partition(|&&mask| program[mask].level == Level::Element);
            let filled = |mask: Value<'b>| match mask.ty.lanes {
                1 => mask,
                lanes => mask.slice(0, lanes.next_multiple_of(MIN_LANES)),
            };
            self.b.bail(&Vec::from_iter(
                shared.into_iter().map(|mask| filled(frame.get(mask))),
            ));
            let codes = tier
                .stores
                .iter()
                .map(|store| frame.vector(store.value, Level::Element))
                .collect();
            self.b
                .bail(&Vec::from_iter(own.into_iter().map(|mask| frame.get(mask))));
            codes
        };
        if slower.is_empty() {
            fast()
        } else {
            self.b
                .guarded(fast, || self.first_right_tier(slower, frame))
        }
    }
}

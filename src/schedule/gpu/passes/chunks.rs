//! Runs work on each of a thread's chunks, whose values stay in registers.

use super::thread::{ChunkPlace, FirstChunk, Thread};
use crate::loops::{BOOL, I32, Type, Value};
use crate::schedule::gpu::work::{HotAndCold, MAX_UNROLLED_OPERATIONS};
use crate::schedule::lanes::Lanes;

/// Whether any lane of a vector of integers is not zero.
pub(super) fn any_bit(value: Value) -> Value {
    let word = if value.ty.bytes() >= 4 {
        I32
    } else {
        Type::int(8 * value.ty.bytes())
    };
    value.cast(word).halve(1, |low, high| low | high).is_set()
}

/// Selects by whole words, since a select on narrow lanes would unpack them.
pub(super) fn select_words<'a>(
    condition: Value<'a>,
    if_so: Value<'a>,
    if_not: Value<'a>,
) -> Value<'a> {
    if if_so.ty.lanes == 1 || if_so.ty.bits() >= 32 {
        return condition.select(if_so, if_not);
    }
    condition
        .select(if_so.cast(I32), if_not.cast(I32))
        .cast(if_so.ty)
}

/// Picks `values[number]` with selects, since registers cannot be indexed.
pub(super) fn choose<'a>(values: &[Value<'a>], number: Value<'a>) -> Value<'a> {
    values
        .iter()
        .enumerate()
        .skip(1)
        .fold(values[0], |chosen, (own, &value)| {
            select_words(number.is(own), value, chosen)
        })
}

impl<'a> Thread<'a> {
    /// What `work` makes of each chunk's number and its value in each of the lists; its results
    /// have the type `ty`. It is a loop, in which the whole warp stays together, if the work has
    /// too many operations to unroll.
    pub fn map_chunks(
        &self,
        (operations, ty): (usize, Type),
        lists: &[Vec<Value<'a>>],
        mut work: impl FnMut(Value<'a>, Vec<Value<'a>>) -> Value<'a>,
    ) -> Vec<Value<'a>> {
        let chunks = self.footprint.chunks as usize;
        if operations <= MAX_UNROLLED_OPERATIONS {
            return (0..chunks)
                .map(|chunk| {
                    work(
                        self.int(chunk),
                        lists.iter().map(|list| list[chunk]).collect(),
                    )
                })
                .collect();
        }
        // Each round shifts its result in from the end.
        self.b.range(self.int(0), chunks, 1).rolled().fold(
            &vec![self.b.value(ty, 0); chunks],
            |number, earlier| {
                [
                    &earlier[1..],
                    &[work(
                        number,
                        lists.iter().map(|list| choose(list, number)).collect(),
                    )],
                ]
                .concat()
            },
        )
    }

    /// Runs other tiers of the output's program on each chunk, and gives what `finish` makes of
    /// their first result. `roots_of` gives the values of a chunk's tile, by the chunk's number.
    pub fn map_tiers(
        &self,
        (tiers, operations, ty): (&HotAndCold, usize, Type),
        (start, chunks): (FirstChunk<'a>, &mut [(Lanes<'a>, ChunkPlace<'a>)]),
        mut roots_of: impl FnMut(Value<'a>) -> Lanes<'a>,
        finish: impl Fn(Value<'a>, ChunkPlace<'a>) -> Value<'a>,
    ) -> Vec<Value<'a>> {
        let loads = || self.tiled.element_loads.iter().map(|&(_, load)| load);
        let lists: Vec<Vec<Value>> = loads()
            .map(|load| {
                chunks
                    .iter_mut()
                    .map(|(lanes, _)| lanes.get(load))
                    .collect()
            })
            .collect();
        self.map_chunks((operations, ty), &lists, |number, values| {
            let mut lanes = roots_of(number);
            let place = self.place(start, number);
            loads()
                .zip(values)
                .for_each(|(load, value)| lanes.set(load, value));
            self.supply_position(&mut lanes, place);
            finish(evaluate(tiers, lanes, place.exists)[0], place)
        })
    }
}

/// The values of a chunk's stores, which are arbitrary unless the chunk `exists`.
pub(super) fn evaluate<'a>(
    tiers: &HotAndCold,
    mut lanes: Lanes<'a>,
    exists: Value<'a>,
) -> Vec<Value<'a>> {
    let hot = lanes.results(&tiers.hot);
    let Some(cold) = &tiers.cold else { return hot };
    let b = exists.b;
    let fails = tiers
        .hot
        .guard_masks
        .iter()
        .fold(b.value(BOOL, 0), |any, &mask| {
            any | any_bit(lanes.get(mask))
        });
    // A select, unlike `&`, keeps what a missing chunk holds from reaching the branch.
    b.branch(exists.select(fails, 0), || lanes.results(cold), || hot)
}

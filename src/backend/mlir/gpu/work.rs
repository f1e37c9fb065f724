//! Runs work on each of a thread's chunks, whose values stay in registers.

use narrowcast_ir::internal::lane::Tier;

use super::thread::Thread;
use crate::backend::mlir::lanes::Lanes;
use crate::backend::mlir::text::{Builder, I32, Type, Value};
use crate::schedule::gpu::{MAX_UNROLLED_OPERATIONS, Tiers};

/// One of two values. A choice between short lanes would take their words apart.
pub(super) fn select_words(b: &mut Builder, condition: Value, if_so: Value, if_not: Value) -> Value {
    if if_so.ty.lanes == 1 || if_so.ty.bits() >= 32 {
        return b.select(condition, if_so, if_not);
    }
    let [words, others] = [if_so, if_not].map(|value| b.cast(value, I32));
    let chosen = b.select(condition, words, others);
    b.cast(chosen, if_so.ty)
}

/// The value with this number. Registers cannot be indexed.
pub(super) fn choose(b: &mut Builder, values: &[Value], number: Value) -> Value {
    values.iter().enumerate().skip(1).fold(values[0], |chosen, (own, &value)| {
        let is_meant = b.compare("eq", number, own);
        select_words(b, is_meant, value, chosen)
    })
}

impl Thread<'_> {
    /// What `work` makes of each chunk's number and its value in each of the lists. It is a loop, in which the whole
    /// warp stays together, if the work has too many operations to unroll.
    pub fn map_chunks(
        &self,
        b: &mut Builder,
        (operations, ty): (usize, Type),
        lists: &[Vec<Value>],
        mut work: impl FnMut(&mut Builder, Value, Vec<Value>) -> Value,
    ) -> Vec<Value> {
        let chunks = self.footprint.chunks as usize;
        if operations <= MAX_UNROLLED_OPERATIONS {
            let unrolled = |chunk: usize| {
                let number = b.number(I32, chunk);
                work(b, number, lists.iter().map(|list| list[chunk]).collect())
            };
            return (0..chunks).map(unrolled).collect();
        }
        let (range, nothing) = ((b.number(I32, 0), b.number(I32, chunks), b.number(I32, 1)), b.number(ty, 0));
        let results = b.fold(range, &vec![nothing; chunks], |b, number, earlier| {
            let values = lists.iter().map(|list| choose(b, list, number)).collect();
            [&earlier[1..], &[work(b, number, values)]].concat()
        });
        b.keep_rolled();
        results
    }
}

/// The values of a chunk's stores, which are anything unless it exists.
pub(super) fn evaluate(b: &mut Builder, tiers: &Tiers, mut lanes: Lanes, exists: Value) -> Vec<Value> {
    let results = |b: &mut Builder, lanes: &mut Lanes, tier: &Tier| -> Vec<Value> {
        tier.stores.iter().map(|store| lanes.vector(b, store.value)).collect()
    };
    let hot = results(b, &mut lanes, &tiers.hot);
    let Some(cold) = &tiers.cold else { return hot };
    let is_set = tiers.hot.guard_masks.iter().fold(b.number(exists.ty, 0), |any, &trouble| {
        let trouble = lanes.get(b, trouble);
        let is_set = b.any(trouble);
        b.or(any, is_set)
    });
    let (is_troubled, types): (_, Vec<_>) =
        (b.select(exists, is_set, 0), hot.iter().map(|own| own.ty).collect());
    b.branch(is_troubled, &types, |b| results(b, &mut lanes, cold), |_| hot.clone())
}

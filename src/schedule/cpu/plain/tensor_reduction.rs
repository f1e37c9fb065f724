//! The phases that reduce the whole tensor.

use std::mem::offset_of;

use narrowcast_ir::internal::Port;

use super::context::{Context, PREFETCH_BYTES};
use crate::loops::{I64, POINTER, Value};
use crate::schedule::cpu::args::{PhaseArgs, Slot};
use crate::schedule::cpu::reducer::{Reducer, overlapping_chunks};

/// The address of one reduction's key in a slot.
fn key_in<'b>(cx: Context<'b>, slot: Value<'b>, word: usize) -> Value<'b> {
    cx.field(POINTER, offset_of!(PhaseArgs, slots)) + slot * size_of::<Slot>() + 4 * word
}

fn reducers(cx: Context) -> Vec<Reducer> {
    let schedule = cx.schedule;
    let reducer = |&reduction| {
        Reducer::new(
            cx.b,
            &schedule.program,
            reduction,
            schedule.target.register_bytes,
        )
    };
    schedule.tensor.reductions.iter().map(reducer).collect()
}

/// The phase that reduces each unit's elements into its slot. A unit is a span of elements in
/// row-major order.
pub(super) fn reduce<'b>(cx: Context<'b>, begin: Value<'b>, end: Value<'b>) {
    let b = cx.b;
    let reducers = reducers(cx);
    // With several reductions, a run is read again while it is still in the cache.
    let run: usize = if reducers.len() > 1 { 1 << 16 } else { 1 << 22 };
    let [rows, columns] = cx.shape();
    let span = cx.field(I64, offset_of!(PhaseArgs, reduce_span));
    b.range(begin, end, 1).hot(1).each(|unit| {
        let first = unit * span;
        let limit = (first + span).min(rows * columns);
        let neutrals: Vec<Value> = reducers.iter().map(|reducer| reducer.neutral()).collect();
        let partials = b.range(first / columns, limit.div_ceil(columns), 1).fold(
            &neutrals,
            |row, partials| {
                let row_start = row * columns;
                let stop = (limit - row_start).min(columns);
                b.range(first.max(row_start) - row_start, stop, run).fold(
                    partials,
                    |column, partials| {
                        let from = cx.entry(Port::Input, row, column);
                        let length = (stop - column).min(run);
                        reducers
                            .iter()
                            .zip(partials)
                            .map(|(&reducer, &so_far)| sweep(cx, reducer, so_far, from, length))
                            .collect()
                    },
                )
            },
        );
        for (word, (reducer, partial)) in reducers.iter().zip(partials).enumerate() {
            key_in(cx, unit + 1, word).store(reducer.result(partial));
        }
    });
}

/// Folds `length` elements into a partial. Where order allows it reads in eight places at once,
/// which memory serves faster.
fn sweep<'b>(
    cx: Context<'b>,
    reducer: Reducer<'b>,
    so_far: Value<'b>,
    from: Value<'b>,
    length: Value<'b>,
) -> Value<'b> {
    let places: usize = if reducer.is_ordered { 1 } else { 8 };
    let bits = reducer.input_bits();
    let share = length.div_ceil(places);
    let starts: Vec<Value> = (0..places)
        .map(|place| from.entry((share * place).min(length - share), bits))
        .collect();
    overlapping_chunks(
        share,
        cx.schedule.target.reduction_chunk(),
        &[so_far],
        |index, count, state| {
            vec![starts.iter().fold(state[0], |so_far, start| {
                let from = start.entry(index, bits);
                if count > 1 {
                    cx.prefetch(from + PREFETCH_BYTES, count * bits / 8);
                }
                reducer.take(so_far, from, count)
            })]
        },
    )[0]
}

/// The phase that folds slots into slot 0.
pub(super) fn combine<'b>(cx: Context<'b>, begin: Value<'b>, end: Value<'b>) {
    for (word, reducer) in reducers(cx).into_iter().enumerate() {
        let reducer = reducer.at_most(1);
        let folded =
            cx.b.range(begin, end, 1)
                .fold(&[reducer.neutral()], |slot, so_far| {
                    vec![reducer.fold(so_far[0], key_in(cx, slot, word).load(reducer.ty))]
                });
        key_in(cx, cx.b.word(0), word).store(folded[0]);
    }
}

//! The phases that reduce the whole tensor.

use std::mem::offset_of;

use narrowcast_ir::internal::Port;

use super::call::{Call, POINTER};
use super::reduce::CHUNK;
use super::reducer::Reducer;
use crate::backend::mlir::text::{Builder, I64, Value};
use crate::backend::phase::{Args, Slot};

/// The address of one reduction's key in a slot.
fn key_in(b: &mut Builder, call: &Call, slot: Value, word: usize) -> Value {
    let slots = call.field(b, POINTER, offset_of!(Args, slots));
    let slot = b.entry(slots, slot, 8 * size_of::<Slot>());
    b.offset(slot, 4 * word)
}

fn tensor_reducers<'a>(call: &'a Call) -> Vec<Reducer<'a>> {
    call.schedule.tensor.reductions.iter().map(|&reduction| Reducer::new(call, reduction)).collect()
}

/// The phase that reduces each unit's elements into its slot.
pub(super) fn reduce(b: &mut Builder, call: &Call, begin: Value, end: Value) {
    let (reducers, run) = (tensor_reducers(call), call.schedule.survey_run());
    let (rows, columns, span) =
        (call.rows(b), call.columns(b), call.field(b, I64, offset_of!(Args, survey_span)));
    let total = b.mul(rows, columns);
    b.each((begin, end, 1), |b, unit| {
        let first = b.mul(unit, span);
        let limit = b.add(first, span);
        let limit = b.umin(limit, total);
        let neutrals: Vec<Value> = reducers.iter().map(|reducer| reducer.neutral(b)).collect();
        let rows = (b.div(first, columns), b.divide_up(limit, columns), b.number(I64, 1));
        let partials = b.fold(rows, &neutrals, |b, row, partials| {
            let row_start = b.mul(row, columns);
            let (start, stop) = (b.umax(first, row_start), b.sub(limit, row_start));
            let (start, stop) = (b.sub(start, row_start), b.umin(stop, columns));
            let runs = b.range(start, stop, run);
            b.fold(runs, partials, |b, column, partials| {
                let (from, to_stop) = (call.entry(b, Port::Input, row, column), b.sub(stop, column));
                let length = b.umin(to_stop, run);
                let sweep =
                    |(reducer, &so_far): (&Reducer, _)| reducer.sweep_far(b, so_far, from, length, CHUNK);
                reducers.iter().zip(partials).map(sweep).collect()
            })
        });
        let slot = b.add(unit, 1);
        for (word, (reducer, partial)) in reducers.iter().zip(partials).enumerate() {
            let (key, to) = (reducer.across_lanes(b, partial), key_in(b, call, slot, word));
            b.store(key, to, 1);
        }
    });
}

/// The phase that folds slots into slot 0.
pub(super) fn combine(b: &mut Builder, call: &Call, begin: Value, end: Value) {
    for (word, reducer) in tensor_reducers(call).into_iter().enumerate() {
        let reducer = reducer.at_most(1);
        let (slots, neutral, first) = (b.range(begin, end, 1), reducer.neutral(b), b.number(I64, 0));
        let folded = b.fold(slots, &[neutral], |b, slot, so_far| {
            let from = key_in(b, call, slot, word);
            let key = b.load(reducer.ty, from, 1);
            vec![reducer.fold(b, so_far[0], key)]
        });
        let to = key_in(b, call, first, word);
        b.store(folded[0], to, 1);
    }
}

//! The phases that reduce the whole tensor.

use std::mem::offset_of;

use cranelift_codegen::ir;
use narrowcast_ir::internal::Port;

use super::call::Call;
use super::emitter::{Address, Emitter};
use super::reducer::Reducer;
use crate::backend::phase::{Args, Slot};

fn slot(e: &mut Emitter, call: &Call, index: ir::Value) -> Address {
    let slots = call.field(e, offset_of!(Args, slots));
    e.entry(slots.into(), index, 8 * size_of::<Slot>())
}

fn tensor_reducers<'a>(call: &'a Call) -> Vec<Reducer<'a>> {
    call.schedule
        .tensor
        .reductions
        .iter()
        .map(|&reduction| Reducer::new(&call.schedule.program, reduction))
        .collect()
}

/// The phase that reduces each unit's elements into its slot.
pub(super) fn reduce(e: &mut Emitter, call: &Call, begin: ir::Value, end: ir::Value) {
    let (reducers, run) = (tensor_reducers(call), call.schedule.survey_run());
    let (rows, columns, span) = (call.rows(e), call.columns(e), call.field(e, offset_of!(Args, survey_span)));
    let total = e.mul(rows, columns);
    e.start_hot_loop();
    e.repeat(begin, end, 1, |e, unit| {
        let first = e.mul(unit, span);
        let limit = e.add(first, span);
        let limit = e.min(limit, total);
        let neutrals: Vec<ir::Value> = reducers.iter().map(|reducer| reducer.neutral(e)).collect();
        let row_range = (e.div(first, columns), e.div_ceil(limit, columns), 1);
        let partials = e.fold(row_range, &neutrals, |e, row, partials| {
            let row_start = e.mul(row, columns);
            let (start, stop) = (e.max(first, row_start), e.sub(limit, row_start));
            let (start, stop) = (e.sub(start, row_start), e.min(stop, columns));
            e.fold((start, stop, run), partials, |e, column, partials| {
                let (from, to_stop) = (call.entry(e, Port::Input, row, column), e.sub(stop, column));
                let length = e.min(to_stop, run);
                reducers
                    .iter()
                    .zip(partials)
                    .map(|(reducer, &so_far)| reducer.sweep_far(e, from, length, so_far))
                    .collect()
            })
        });
        let to = slot(e, call, unit).plus(size_of::<Slot>());
        for (word, (reducer, partial)) in reducers.iter().zip(partials).enumerate() {
            let key = reducer.across_lanes(e, partial);
            e.store_first(key, to.plus(4 * word));
        }
    });
}

/// The phase that folds slots into slot 0.
pub(super) fn combine(e: &mut Emitter, call: &Call, begin: ir::Value, end: ir::Value) {
    for (word, reducer) in tensor_reducers(call).into_iter().enumerate() {
        let neutral = reducer.neutral(e);
        let folded = e.fold((begin, end, 1), &[neutral], |e, index, so_far| {
            let from = slot(e, call, index).plus(4 * word);
            let key = e.load_splat(reducer.ty, from);
            vec![reducer.fold(e, so_far[0], key)]
        });
        let to = Address::from(call.field(e, offset_of!(Args, slots))).plus(4 * word);
        e.store_first(folded[0], to);
    }
}

//! Drops the instructions whose results nothing uses, so that a schedule can compute what it may
//! not need.

use super::nodes::{Function, Operand, Region};

pub(super) fn prune(function: &mut Function) {
    prune_region(&mut function.body, &mut vec![false; function.variables]);
}

/// Prunes a region backwards, so that every use of a variable is seen before its definition.
fn prune_region(region: &mut Region, is_used: &mut [bool]) {
    mark(&region.yields, is_used);
    region.insts.reverse();
    region.insts.retain_mut(|inst| {
        let mut results = inst.results.iter().filter_map(|result| result.variable());
        let is_kept = !inst.op.is_pure() || results.any(|variable| is_used[variable]);
        if is_kept {
            inst.regions
                .iter_mut()
                .for_each(|inner| prune_region(inner, is_used));
            mark(&inst.args, is_used);
        }
        is_kept
    });
    region.insts.reverse();
}

fn mark(operands: &[Operand], is_used: &mut [bool]) {
    operands
        .iter()
        .filter_map(|operand| operand.variable())
        .for_each(|variable| is_used[variable] = true);
}

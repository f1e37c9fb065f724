//! Emits neighbouring stores and the test of their guards together. It goes through the lanes in
//! order for all of them, so that what they share is soon dead.

use std::cmp::Reverse;

use cranelift_codegen::ir::types::I16X8;
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::lane;

use super::registers::register_count;
use super::{Storage, Translator};
use crate::loops::{BLOCK, Inst, Op, Operand};

/// A guard mask, whose registers are merged as they are computed.
struct Mask {
    tested: Operand,
    /// Set if the mask is how far the low halves of `tested` exceed this limit. One test of their
    /// maximum then serves all registers.
    limit: Option<u16>,
    merged: Option<ir::Value>,
}

impl Translator<'_, '_> {
    /// The stores at the start, with the arithmetic among them, and a `Bail` that follows.
    pub(super) fn run_of_stores(insts: &[Inst]) -> &[Inst] {
        let is_in_run = |inst: &Inst| match inst.op {
            Op::Store { .. } => true,
            Op::Load { .. } => false,
            ref op => op.is_pure(),
        };
        match insts.iter().position(|inst| !is_in_run(inst)) {
            Some(end) if insts[end].op == Op::Bail => &insts[..=end],
            end => &insts[..end.unwrap_or(insts.len())],
        }
    }

    /// Emits a run of stores, and computes `yields` along with them.
    pub(super) fn stores(&mut self, run: &[Inst], yields: &[Operand]) {
        run.iter()
            .filter(|inst| inst.op.is_pure())
            .for_each(|inst| self.pass(inst));
        let stores: Vec<&Inst> = run
            .iter()
            .filter(|inst| matches!(inst.op, Op::Store { .. }))
            .collect();
        let all_masks = run
            .iter()
            .filter(|inst| inst.op == Op::Bail)
            .flat_map(|bail| &bail.args);
        let (flags, masks): (Vec<Operand>, Vec<Operand>) =
            all_masks.partition(|mask| mask.ty.lanes == 1);
        let mut masks: Vec<Mask> = masks.into_iter().map(|mask| self.mask(mask)).collect();

        let mut roots: Vec<Operand> = stores.iter().map(|store| store.args[1]).collect();
        roots.extend(yields.iter().filter(|yielded| yielded.ty.lanes > 1));
        let first_mask = roots.len();
        roots.extend(masks.iter().map(|mask| mask.tested));
        let counts: Vec<usize> = roots.iter().map(|root| register_count(root.ty)).collect();
        let mut order: Vec<(usize, usize)> = (0..roots.len())
            .flat_map(|root| (0..counts[root]).map(move |register| (root, register)))
            .collect();
        // Sort the registers by how far through its vector's lanes each one ends.
        order.sort_by_key(|&(root, register)| {
            (((register + 1) << 16) / counts[root], Reverse(counts[root]))
        });

        // Buffers can share sets of the first-level cache, so that stores which alternate between
        // them evict each other's lines. One buffer after the other fills each line at once.
        let in_turn = self.hot.is_some()
            && counts[..stores.len()]
                .iter()
                .filter(|&&count| count > 1)
                .count()
                > 1;
        for &(root, register) in &order {
            match stores.get(root) {
                Some(store) if !in_turn => self.store_piece(store, register),
                _ if root >= first_mask => self.merge(&mut masks[root - first_mask], register),
                _ if roots[root].ty.lanes > 1 => {
                    _ = self.piece(roots[root], Storage::Register(register))
                }
                _ => {}
            }
        }
        for (store, &count) in stores.iter().zip(&counts).filter(|_| in_turn) {
            (0..count).for_each(|register| self.store_piece(store, register));
        }

        for flag in flags {
            let flag = self.scalar(flag);
            self.bail_if(flag);
        }
        for Mask { limit, merged, .. } in masks {
            let merged = merged.expect("a mask has a register");
            let bits = limit.map_or(merged, |limit| self.low_half_excess(merged, limit));
            let is_set = self.b.ins().vany_true(bits);
            self.bail_if(is_set);
        }
    }

    fn mask(&self, mask: Operand) -> Mask {
        match mask
            .variable()
            .and_then(|variable| self.definitions[variable])
        {
            Some(&Inst {
                op: Op::Lane(lane::Op::LowHalfExcess(limit)),
                ref args,
                ..
            }) => Mask {
                tested: args[0],
                limit: Some(limit),
                merged: None,
            },
            _ => Mask {
                tested: mask,
                limit: None,
                merged: None,
            },
        }
    }

    fn merge(&mut self, mask: &mut Mask, register: usize) {
        let next = self.piece(mask.tested, Storage::Register(register)).value;
        let next = self.cast(next, I16X8);
        mask.merged = Some(match (mask.merged, mask.limit) {
            (None, _) => next,
            (Some(so_far), None) => self.b.ins().bor(so_far, next),
            (Some(so_far), Some(_)) => self.b.ins().umax(so_far, next),
        });
    }

    fn store_piece(&mut self, store: &Inst, register: usize) {
        let stored = store.args[1];
        let value = if stored.ty.lanes == 1 {
            self.scalar(stored)
        } else {
            self.piece(stored, Storage::Register(register)).value
        };
        let to = self.piece(store.args[0], Storage::Scalar);
        self.store(
            value,
            to.plus(register * BLOCK),
            BLOCK.min(stored.ty.bytes() - register * BLOCK),
        );
    }
}

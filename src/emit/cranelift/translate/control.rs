//! Walks a region's instructions, and turns loops and branches into blocks.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, Block, BlockArg, InstBuilder};

use super::{HotLoop, Storage, Translator, clif_types};
use crate::Result;
use crate::emit::cranelift::prefetch;
use crate::loops::{Inst, LoopHint, Op, Operand, Region};

impl<'a> Translator<'a, '_> {
    /// Emits the instructions that have effects. `kept` are the operands needed afterwards.
    pub(super) fn insts(&mut self, insts: &'a [Inst], kept: &[Operand]) -> Result<()> {
        let last_uses = last_uses(insts, kept);
        // The loads that may not have been emitted yet, each with the position of its last use.
        let mut loads: Vec<(Operand, usize)> = Vec::new();
        let mut position = 0;
        while let Some(inst) = insts.get(position) {
            if inst.op.is_pure() {
                self.pass(inst);
                if let Op::Load { .. } = inst.op {
                    let loaded = inst.results[0];
                    loads.extend(
                        loaded
                            .variable()
                            .and_then(|variable| Some((loaded, last_uses(variable)?))),
                    );
                }
                position += 1;
                continue;
            }
            let run = Self::run_of_stores(&insts[position..]);
            position += run.len().max(1);
            // Memory may change here, so loads that are needed later can wait no longer.
            if run.first().is_none_or(|first| first.op != Op::Bail) {
                let needed = loads
                    .drain(..)
                    .filter(|&(_, last_use)| run.is_empty() || last_use >= position);
                needed.for_each(|(loaded, _)| _ = self.all_pieces(&[loaded]));
            }
            let ends_in_bail =
                position == insts.len() && run.last().is_some_and(|last| last.op == Op::Bail);
            if run.is_empty() {
                self.effect(inst)?
            } else {
                self.stores(run, if ends_in_bail { kept } else { &[] })
            }
        }
        Ok(())
    }

    fn effect(&mut self, inst: &'a Inst) -> Result<()> {
        if !inst.regions.is_empty() {
            self.compute_free_variables(inst);
        }
        match (&inst.op, &inst.regions[..]) {
            (&Op::For(hint), [body]) => self.counted_loop(inst, body, hint)?,
            (Op::While, [body]) => {
                let [head, after] = [(); 2].map(|()| self.block(&inst.results));
                let first = self.all_pieces(&inst.args);
                self.jump(head, &first);
                let state = self.enter(head);
                let next = self.region(body, &state)?;
                self.branch(next[0], (head, &next[1..]), (after, &state));
                self.enter_with(after, &inst.results);
            }
            (Op::If, [if_true, if_false]) => {
                let after = self.block(&inst.results);
                let has_else = !if_false.insts.is_empty() || !inst.results.is_empty();
                let first = self.block(&[]);
                let second = if has_else { self.block(&[]) } else { after };
                let condition = self.scalar(inst.args[0]);
                self.branch(condition, (first, &[]), (second, &[]));
                for (block, side) in [(first, if_true), (second, if_false)]
                    .into_iter()
                    .filter(|side| side.0 != after)
                {
                    self.enter(block);
                    let results = self.region(side, &[])?;
                    if !side.returns() {
                        self.jump(after, &results);
                    }
                }
                self.enter_with(after, &inst.results);
            }
            (Op::Guarded, _) => {
                let after = self.block(&inst.results);
                let to_after = |t: &mut Self, results: &[ir::Value]| t.jump(after, results);
                self.guarded(inst, to_after, to_after)?;
                self.enter_with(after, &inst.results);
            }
            (Op::Return, []) => {
                let results = self.all_pieces(&inst.args);
                self.b.ins().return_(&results);
            }
            (Op::Prefetch, []) => {
                let at = self.piece(inst.args[0], Storage::Scalar);
                let architecture = self
                    .architecture()
                    .expect("code that prefetches is translated into a module");
                prefetch::mark(self.b, architecture, at.value, at.offset);
            }
            (op, _) => {
                let args = self.all_pieces(&inst.args);
                let linker = self
                    .linker
                    .as_mut()
                    .expect("code that calls is translated into a module");
                let result = linker.effect(self.b, op, &args)?;
                self.bind(&inst.results, result.as_slice());
            }
        }
        Ok(())
    }

    /// Computes the outer values that a region uses before entering it, and so only once.
    fn compute_free_variables(&mut self, inst: &Inst) {
        let is_loop = matches!(inst.op, Op::For(_));
        inst.each_operand(&mut |operand| {
            if operand
                .variable()
                .is_some_and(|variable| self.repeats[variable].is_some())
            {
                self.settle(operand, is_loop);
            }
        });
    }

    /// Translates a region, and returns the registers of what it yields.
    fn region(&mut self, region: &'a Region, params: &[ir::Value]) -> Result<Vec<ir::Value>> {
        self.scoped(|t| {
            t.bind(&region.params, params);
            t.insts(&region.insts, &region.yields)?;
            Ok(t.all_pieces(&region.yields))
        })
    }

    /// Runs `body` and forgets what it computed, since its blocks do not dominate later ones.
    fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.history.len();
        let result = body(self);
        self.history
            .drain(length..)
            .for_each(|piece| _ = self.computed.remove(&piece));
        result
    }

    /// Emits a `For` with its test at the bottom. If a hot loop ends with a guarded region, the
    /// cold side comes back through the preheader, so that no invariant has to outlive it:
    ///
    /// ```text
    /// preheader --> body --> after
    ///     ^        ^ | |
    ///     |        '-' v
    ///     '---------- cold
    /// ```
    fn counted_loop(&mut self, inst: &'a Inst, body: &'a Region, hint: LoopHint) -> Result<()> {
        let start = inst.args[0];
        let end = inst.args[1];
        let step = inst.args[2];
        let [preheader, inside] = [(); 2].map(|()| self.block(&body.params));
        let after = self.block(&inst.results);
        let go_on = |t: &mut Self, state: &[ir::Value]| {
            let end = t.scalar(end);
            let has_more = t.b.ins().icmp(IntCC::SignedLessThan, state[0], end);
            t.branch(has_more, (inside, state), (after, &state[1..]));
            t.b.func.dfg.value_def(has_more).unwrap_inst()
        };
        let first = self.all_pieces(&[&[start], &inst.args[3..]].concat());
        self.jump(preheader, &first);
        let first = self.enter(preheader);
        let preheader_end = go_on(self, &first);

        let mut is_hot = false;
        if let (LoopHint::Hot { abreast }, None) = (hint, &self.hot) {
            let first_variable = body.params[0]
                .variable()
                .expect("a parameter is a variable");
            let (invariants, constants) = Default::default();
            self.hot = Some(HotLoop {
                preheader_end,
                first_variable,
                abreast,
                invariants,
                constants,
            });
            is_hot = true;
        }
        let params = self.enter(inside);
        let next = |t: &mut Self, state: &[ir::Value]| {
            let step = t.scalar(step);
            [&[t.b.ins().iadd(params[0], step)], state].concat()
        };
        match body.insts.split_last() {
            Some((last, before)) if is_hot && last.op == Op::Guarded && inst.results.is_empty() => {
                self.scoped(|t| {
                    t.bind(&body.params, &params);
                    let mut kept = Vec::new();
                    last.each_operand(&mut |operand| kept.push(operand));
                    t.insts(before, &kept)?;
                    t.compute_free_variables(last);
                    let stay = |t: &mut Self, _: &[ir::Value]| {
                        let state = next(t, &[]);
                        go_on(t, &state);
                    };
                    let come_back = |t: &mut Self, _: &[ir::Value]| {
                        let state = next(t, &[]);
                        t.jump(preheader, &state);
                    };
                    t.guarded(last, stay, come_back)
                })?
            }
            _ => {
                let state = self.region(body, &params)?;
                let state = next(self, &state);
                go_on(self, &state);
            }
        }
        self.hot.take_if(|_| is_hot);
        self.enter_with(after, &inst.results);
        Ok(())
    }

    /// Emits a guarded region. Each side ends with its closure, which gets what it yields.
    fn guarded(
        &mut self,
        inst: &'a Inst,
        after_fast: impl FnOnce(&mut Self, &[ir::Value]),
        after_cold: impl FnOnce(&mut Self, &[ir::Value]),
    ) -> Result<()> {
        let cold = self.block(&[]);
        let outer = self.cold_side.replace(cold);
        let results = self.region(&inst.regions[0], &[])?;
        after_fast(self, &results);
        self.cold_side = outer;

        let hot = self.hot.take();
        let was_cold = std::mem::replace(&mut self.is_cold, true);
        self.enter(cold);
        let results = self.region(&inst.regions[1], &[])?;
        after_cold(self, &results);
        self.hot = hot;
        self.is_cold = was_cold;
        Ok(())
    }

    /// Leaves for the cold side if the condition is not zero, and otherwise carries on.
    pub(super) fn bail_if(&mut self, condition: ir::Value) {
        let next = self.block(&[]);
        self.branch(
            condition,
            (
                self.cold_side.expect("a bail lies in a guarded region"),
                &[],
            ),
            (next, &[]),
        );
        self.enter(next);
    }

    /// A new block whose parameters are the registers of values typed as `like`.
    fn block(&mut self, like: &[Operand]) -> Block {
        let block = self.b.create_block();
        like.iter()
            .flat_map(|operand| clif_types(operand.ty))
            .for_each(|ty| _ = self.b.append_block_param(block, ty));
        self.blocks.push(block);
        block
    }

    /// Continues in a block, and gives its parameters.
    fn enter(&mut self, block: Block) -> Vec<ir::Value> {
        self.b.switch_to_block(block);
        if self.is_cold {
            self.b.set_cold_block(block);
        }
        self.b.block_params(block).to_vec()
    }

    fn enter_with(&mut self, block: Block, results: &[Operand]) {
        let params = self.enter(block);
        self.bind(results, &params);
    }

    fn jump(&mut self, to: Block, args: &[ir::Value]) {
        self.b.ins().jump(to, &block_args(args));
    }

    fn branch(
        &mut self,
        condition: ir::Value,
        if_set: (Block, &[ir::Value]),
        if_zero: (Block, &[ir::Value]),
    ) {
        self.b.ins().brif(
            condition,
            if_set.0,
            &block_args(if_set.1),
            if_zero.0,
            &block_args(if_zero.1),
        );
    }
}

fn block_args(values: &[ir::Value]) -> Vec<BlockArg> {
    values.iter().map(|&value| value.into()).collect()
}

/// For each variable that the instructions define, the position of the last one with an effect that
/// needs it, directly or not.
fn last_uses(insts: &[Inst], kept: &[Operand]) -> impl Fn(usize) -> Option<usize> + use<> {
    // Only loads ask, so what comes before the first is left out. Numbers rise from there.
    let is_load = |inst: &Inst| matches!(inst.op, Op::Load { .. });
    let start = insts.iter().position(is_load).unwrap_or(insts.len());
    let results = insts[start..].iter().flat_map(|inst| &inst.results);
    let mut defined = results.filter_map(|result| result.variable());
    let first = defined.next().unwrap_or(0);
    let mut last_uses = vec![None; defined.next_back().unwrap_or(first) + 1 - first];

    let note = |last_uses: &mut [Option<usize>], operand: Operand, position: usize| {
        let index = operand
            .variable()
            .and_then(|variable| variable.checked_sub(first));
        if let Some(last) = index.and_then(|index| last_uses.get_mut(index)) {
            *last = Some(position).max(*last);
        }
    };
    for &operand in kept {
        note(&mut last_uses, operand, insts.len());
    }
    for (position, inst) in insts.iter().enumerate().skip(start).rev() {
        let of_result = || last_uses[inst.results[0].variable()? - first];
        let until = inst
            .op
            .is_pure()
            .then(of_result)
            .flatten()
            .unwrap_or(position);
        inst.each_operand(&mut |operand| note(&mut last_uses, operand, until));
    }
    move |variable| last_uses[variable - first]
}

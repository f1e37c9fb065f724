//! Control flow, as blocks and branches. The `scf` dialect can neither return early nor say which
//! side is cold.

use super::{Printer, SsaName, declared, typed, types};
use crate::loops::{BOOL, Inst, LoopHint, Op, Operand, Region, list};

impl Printer<'_> {
    pub(super) fn control(&mut self, inst: &Inst) {
        let number = self.fresh_number();
        let [head, first, second, end] =
            ["head", "first", "second", "end"].map(|word| format!("^{word}{number}"));
        match (&inst.op, &inst.args[..], &inst.regions[..]) {
            (Op::If, &[condition], [if_true, if_false]) => {
                let has_else = !if_false.insts.is_empty() || !inst.results.is_empty();
                let condition = self.name(condition);
                self.line(format_args!(
                    "llvm.cond_br {condition}, {first}, {}",
                    if has_else { &second } else { &end }
                ));
                self.side(&first, if_true, &end);
                if has_else {
                    self.side(&second, if_false, &end);
                }
                self.block(&end, &inst.results);
            }
            (Op::Guarded, [], [fast, cold]) if self.selector.is_fragment => {
                self.speculate(fast, cold, &inst.results)
            }
            (Op::Guarded, [], [fast, cold]) => {
                for stretch in fast.insts.split_inclusive(|inst| inst.op == Op::Bail) {
                    for condition in self.up_to_bail(stretch) {
                        let condition = self.name(condition);
                        let passed = format!("^passed{}", self.fresh_number());
                        self.line(format_args!(
                            "llvm.cond_br {condition} weights([1, 10000]), {second}, {passed}"
                        ));
                        self.block(&passed, &[]);
                    }
                }
                self.jump(&end, &fast.yields, "");
                self.side(&second, cold, &end);
                self.block(&end, &inst.results);
            }
            (Op::For(_), args, [body]) if self.selector.is_fragment => {
                self.structured_loop(args, body, &inst.results)
            }
            (&Op::For(hint), &[start, stop, step, ref state @ ..], [body]) => {
                let index = body.params[0];
                self.jump(&head, &[&[start], state].concat(), "");
                self.block(&head, &body.params);
                let goes_on = self.expand(|b, _| vec![b.adopt(index).is_less(b.adopt(stop))])[0];
                let goes_on = self.name(goes_on);
                self.line(format_args!("llvm.cond_br {goes_on}, {first}, {end}"));
                self.block(&first, &[]);
                self.insts(&body.insts);
                let next = self.expand(|b, _| vec![b.adopt(index) + b.adopt(step)]);
                let rolled =
                    " {loop_annotation = #llvm.loop_annotation<unroll = <disable = true>>}";
                self.jump(
                    &head,
                    &[&next[..], &body.yields].concat(),
                    if hint == LoopHint::Rolled { rolled } else { "" },
                );
                self.block(&end, &[]);
                self.alias(&inst.results, &body.params[1..]);
            }
            (Op::While, state, [body]) => {
                self.jump(&head, state, "");
                self.block(&head, &body.params);
                self.insts(&body.insts);
                let names = self.names(&body.yields);
                self.line(format_args!(
                    "llvm.cond_br {}, {head}({}), {end}",
                    names[0],
                    typed(&names[1..])
                ));
                self.block(&end, &[]);
                self.alias(&inst.results, &body.params);
            }
            (op, ..) => unreachable!("the verifier lets no such `{op}` pass"),
        }
    }

    /// Prints instructions of a fast side, and gives the conditions under which a `Bail` that ends
    /// them is taken.
    fn up_to_bail(&mut self, stretch: &[Inst]) -> Vec<Operand> {
        let Some((bail, before)) = stretch.split_last().filter(|(last, _)| last.op == Op::Bail)
        else {
            self.insts(stretch);
            return Vec::new();
        };
        self.insts(before);
        self.expand(|b, selector| selector.tests_for_bits(b, &bail.args))
    }

    /// A guarded region as one `scf.if`, after all of its fast side. In a fragment that side
    /// touches no memory.
    fn speculate(&mut self, fast: &Region, cold: &Region, results: &[Operand]) {
        let stretches = fast.insts.split_inclusive(|inst| inst.op == Op::Bail);
        let conditions: Vec<Operand> = stretches
            .flat_map(|stretch| self.up_to_bail(stretch))
            .collect();
        let bails = self.expand(|b, _| {
            vec![
                conditions
                    .iter()
                    .fold(b.value(BOOL, 0), |any, &condition| any | b.adopt(condition)),
            ]
        })[0];
        let bails = self.name(bails);
        let usually = self.temporary(BOOL, "arith.constant false");
        let bails = self.temporary(
            BOOL,
            format_args!("llvm.intr.expect {bails}, {usually} : i1"),
        );
        let results = self.names(results);
        self.line(format_args!(
            "{} = scf.if {bails} -> ({}) {{",
            list(&results),
            types(&results)
        ));
        self.insts(&cold.insts);
        for (yields, closing) in [(&cold.yields, "} else {"), (&fast.yields, "}")] {
            let names = self.names(yields);
            self.line(format_args!("scf.yield {}", typed(&names)));
            self.line(closing);
        }
    }

    /// A loop as one `scf.for`. In a fragment it carries some state.
    fn structured_loop(&mut self, args: &[Operand], body: &Region, results: &[Operand]) {
        let [args, params, results] =
            [args, &body.params, results].map(|operands| self.names(operands));
        let state = params[1..]
            .iter()
            .zip(&args[3..])
            .map(|(param, first)| format!("{param} = {first}"));
        self.line(format_args!(
            "{} = scf.for {} = {} to {} step {} iter_args({}) -> ({}) : {} {{",
            list(&results),
            params[0],
            args[0],
            args[1],
            args[2],
            list(state),
            types(&results),
            params[0].ty
        ));
        self.insts(&body.insts);
        let yields = self.names(&body.yields);
        self.line(format_args!("scf.yield {}", typed(&yields)));
        self.line("}");
    }

    fn side(&mut self, label: &str, region: &Region, end: &str) {
        self.block(label, &[]);
        self.insts(&region.insts);
        if !region.returns() {
            self.jump(end, &region.yields, "");
        }
    }

    fn block(&mut self, label: &str, params: &[Operand]) {
        let params: Vec<SsaName> = self.names(params);
        let params = if params.is_empty() {
            String::new()
        } else {
            format!("({})", declared(&params))
        };
        self.text += &format!("  {label}{params}:\n");
    }

    fn jump(&mut self, label: &str, args: &[Operand], attributes: &str) {
        let args = self.names(args);
        let args = if args.is_empty() {
            String::new()
        } else {
            format!("({})", typed(&args))
        };
        self.line(format_args!("llvm.br {label}{args}{attributes}"));
    }
}

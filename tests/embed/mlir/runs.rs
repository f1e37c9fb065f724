//! The bytes of runs and summaries.

use std::any::Any;

use narrowcast::embed::mlir::Quantizer;
use narrowcast::embed::mlir::melior::ir::operation::OperationBuilder;
use narrowcast::embed::mlir::melior::ir::{Attribute, Identifier, Type, Value, ValueLike};
use narrowcast::embed::{Run, Scope};
use narrowcast::{Operation, Part};
use proptest::prelude::*;

use super::*;
use crate::embed::cases::{any_case, config, kinds};
use crate::embed::driver::{self, Job, SPACING, Step, Word, per_element};

struct Frame<'c, 'a> {
    context: &'c Context,
    block: BlockRef<'c, 'a>,
    quantizer: &'a Quantizer,
}

impl<'c, 'a> Frame<'c, 'a> {
    /// Adds an operation before the block's terminator.
    fn add(
        &self,
        name: &str,
        operands: &[Value<'c, 'a>],
        attributes: &[(&str, &str)],
        ty: Option<&str>,
    ) -> Option<Value<'c, 'a>> {
        let attribute = |&(name, text): &(&str, &str)| {
            (
                Identifier::new(self.context, name),
                Attribute::parse(self.context, text).unwrap(),
            )
        };
        let operation = OperationBuilder::new(name, Location::unknown(self.context))
            .add_operands(operands)
            .add_attributes(&Vec::from_iter(attributes.iter().map(attribute)))
            .add_results(
                ty.map(|ty| Type::parse(self.context, ty).unwrap())
                    .as_slice(),
            );
        let added = self
            .block
            .insert_operation_before(self.block.terminator().unwrap(), operation.build().unwrap());
        added.result(0).ok().map(Value::from)
    }

    fn offset(&self, address: Value<'c, 'a>, bytes: usize) -> Value<'c, 'a> {
        let attributes = [
            ("rawConstantIndices", &*format!("array<i32: {bytes}>")),
            ("elem_type", "i8"),
        ];
        self.add(
            "llvm.getelementptr",
            &[address],
            &attributes,
            Some("!llvm.ptr"),
        )
        .unwrap()
    }

    fn load_at(&self, address: Value<'c, 'a>, bytes: usize, ty: &str) -> Value<'c, 'a> {
        self.add(
            "llvm.load",
            &[self.offset(address, bytes)],
            &[("alignment", "1")],
            Some(ty),
        )
        .unwrap()
    }

    fn word(&self, word: Word, ty: &str) -> Value<'c, 'a> {
        self.load_at(self.block.argument(0).unwrap().into(), 8 * word.index(), ty)
    }

    fn load(&self, from: Word, at: usize, ty: &str) -> Value<'c, 'a> {
        self.load_at(self.word(from, "!llvm.ptr"), at * SPACING, ty)
    }

    fn store(&self, to: Word, values: &[Value<'c, 'a>]) {
        for (at, &value) in values.iter().enumerate() {
            let to = self.offset(self.word(to, "!llvm.ptr"), at * SPACING);
            self.add("llvm.store", &[value, to], &[("alignment", "1")], None);
        }
    }

    fn summary(&self, from: Word, scope: Scope) -> Vec<Value<'c, 'a>> {
        let empty = self
            .quantizer
            .empty_summary(&self.block, scope, Location::unknown(self.context))
            .unwrap();
        assert_eq!(self.quantizer.reduces(scope), !empty.is_empty());
        empty
            .iter()
            .enumerate()
            .map(|(at, value)| self.load(from, at, &value.r#type().to_string()))
            .collect()
    }

    fn step(&self, job: &Job, step: Step) -> narrowcast::Result<()> {
        let quantizer = self.quantizer;
        let block = &self.block;
        let location = Location::unknown(self.context);
        let with_values = |length| {
            Run::new(length).values(&[self.load(
                Word::Values,
                0,
                &format!("vector<{length}x{}>", job.case.input),
            )])
        };
        let (to, results) = match step {
            Step::Empty(scope) => (
                Word::Summary(scope),
                quantizer.empty_summary(block, scope, location)?,
            ),
            Step::Summarize(scope, length) => {
                let so_far = self.summary(Word::Summary(scope), scope);
                (
                    Word::Summary(scope),
                    quantizer.summarize(block, scope, &with_values(length), &so_far, location)?,
                )
            }
            Step::Merge => {
                let words = [Word::Summary(Scope::Tensor), Word::LaterSummary];
                let [earlier, later] = words.map(|word| self.summary(word, Scope::Tensor));
                (
                    words[0],
                    quantizer.merge(block, Scope::Tensor, &earlier, &later, location)?,
                )
            }
            Step::Emit { length, is_full } => {
                let tiles = job.case.recipe.tile().columns.count(length);
                let has_parts = job.operation == Operation::Dequantize;
                let mut run = if has_parts {
                    Run::new(length)
                } else {
                    with_values(length)
                };
                for (part, grid) in job.layout.parts().filter(|_| has_parts) {
                    let bits = grid.entry_bits() as usize;
                    let bytes = format!("vector<{}xi8>", (length * bits).div_ceil(8));
                    let ty = if per_element(part) {
                        bytes
                    } else if part == Part::GlobalScale || tiles == 1 {
                        format!("i{bits}")
                    } else {
                        format!("vector<{tiles}xi{bits}>")
                    };
                    run = run.part(part, self.load(Word::Part(part), 0, &ty));
                }
                for scope in [Scope::Tile, Scope::Tensor]
                    .into_iter()
                    .skip(is_full.into())
                {
                    run = run.summary(scope, &self.summary(Word::Summary(scope), scope));
                }
                let [seed, row, column] = [0, 1, 2].map(|at| self.word(Word::Position(at), "i64"));
                let mut emitted =
                    quantizer.emit(block, &run.position(seed, row, column), location)?;
                job.layout.parts().for_each(|(part, _)| {
                    self.store(Word::Part(part), emitted.parts.take(part).as_slice())
                });
                (Word::Results, emitted.values)
            }
        };
        self.store(to, &results);
        Ok(())
    }
}

fn compile(job: &Job, steps: &[Step]) -> (Vec<driver::Function>, Box<dyn Any>) {
    let context = &context();
    let quantizer = &Quantizer::new(&job.kernel).unwrap();
    let function =
        |number| format!("llvm.func @step{number}(%frame: !llvm.ptr) {{ llvm.return }}\n");
    let module =
        Module::parse(context, &String::from_iter((0..steps.len()).map(function))).unwrap();
    for (block, &step) in bodies(&module).zip(steps) {
        Frame {
            context,
            block,
            quantizer,
        }
        .step(job, step)
        .unwrap();
    }
    let engine = jit(module, context, [1, 3][(job.case.seed / 2 % 2) as usize]);
    // SAFETY: each function takes one address.
    let find = |number| unsafe {
        std::mem::transmute::<*mut (), driver::Function>(engine.lookup(&format!("step{number}")))
    };
    ((0..steps.len()).map(find).collect(), Box::new(engine))
}

#[test]
fn every_kind_of_recipe_matches_the_reference() {
    kinds().iter().for_each(|case| driver::check(case, compile));
}

proptest! {
    #![proptest_config(config(5))]

    #[test]
    fn random_recipes_match_the_reference(case in any_case()) {
        driver::check(&case, compile);
    }
}

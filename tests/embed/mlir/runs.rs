//! The bytes of runs and summaries.

use std::any::Any;
use std::slice;

use narrowcast::embed::mlir::Quantizer;
use narrowcast::embed::mlir::melior::ir::operation::OperationBuilder;
use narrowcast::embed::mlir::melior::ir::{Attribute, Identifier, Type, Value, ValueLike};
use narrowcast::embed::{Emitted, Run, Scope};
use narrowcast::{Operation, Per};
use proptest::prelude::*;

use super::*;
use crate::embed::cases::{any_case, config, fused_kinds, kinds};
use crate::embed::driver::{self, Job, SPACING, Step, Word};
use crate::sample::{Array, Content};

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

    /// A run with the arrays that the operation reads, and these summaries.
    fn run(
        &self,
        job: &Job,
        length: usize,
        scopes: impl IntoIterator<Item = Scope>,
    ) -> Run<Value<'c, 'a>> {
        let [seed, row, column] = [0, 1, 2].map(|at| self.word(Word::Position(at), "i64"));
        let mut run = Run::new(length).position(seed, row, column);
        for (number, array) in job
            .arrays
            .iter()
            .enumerate()
            .filter(|own| !own.1.is_written)
        {
            let entry = array
                .dtype()
                .map_or(format!("i{}", array.bits), |dtype| dtype.to_string());
            let ty = match (array.covers.columns.count(length), array.dtype()) {
                (_, None) if is_per_element(job, array) => {
                    format!("vector<{}xi8>", array.row_bytes(length))
                }
                (1, _) if !is_per_element(job, array) => entry,
                (count, _) => format!("vector<{count}x{entry}>"),
            };
            let value = self.load(Word::Array(number), 0, &ty);
            run = match array.content {
                Content::Part(part) => run.part(part, value),
                Content::Values(_) => run.values(&[value]),
                Content::Extra(_) => run.input(&array.name, &[value]),
            };
        }
        scopes.into_iter().fold(run, |run, scope| {
            run.summary(scope, &self.summary(Word::Summary(scope), scope))
        })
    }

    fn step(&self, job: &Job, step: Step) -> narrowcast::Result<()> {
        let quantizer = self.quantizer;
        let block = &self.block;
        let location = Location::unknown(self.context);
        match step {
            Step::Empty(scope) => self.store(
                Word::Summary(scope),
                &quantizer.empty_summary(block, scope, location)?,
            ),
            Step::Summarize(scope, length) => {
                let run = self.run(job, length, job.summarized(length));
                let so_far = self.summary(Word::Summary(scope), scope);
                self.store(
                    Word::Summary(scope),
                    &quantizer.summarize(block, scope, &run, &so_far, location)?,
                );
            }
            Step::Merge => {
                let words = [Word::Summary(Scope::Tensor), Word::LaterSummary];
                let [earlier, later] = words.map(|word| self.summary(word, Scope::Tensor));
                self.store(
                    words[0],
                    &quantizer.merge(block, Scope::Tensor, &earlier, &later, location)?,
                );
            }
            Step::Emit(length) => {
                let run = self.run(job, length, job.summarized(length));
                self.store_results(job, &quantizer.emit(block, &run, location)?);
            }
            Step::TensorOutputs => {
                let run = self.run(job, 1, [Scope::Tensor]);
                self.store_results(job, &quantizer.tensor_outputs(block, &run, location)?);
            }
        }
        Ok(())
    }

    fn store_results(&self, job: &Job, emitted: &Emitted<Value<'c, 'a>>) {
        for (number, array) in job.arrays.iter().enumerate().filter(|own| own.1.is_written) {
            let values = match array.content {
                Content::Values(_) => &emitted.values[..],
                Content::Extra(_) => emitted.output(&array.name).unwrap_or_default(),
                Content::Part(part) => emitted
                    .parts
                    .get(part)
                    .map(slice::from_ref)
                    .unwrap_or_default(),
            };
            self.store(Word::Array(number), values);
        }
    }
}

/// A tile of one element has arrays of that shape too, which are no elements'.
fn is_per_element(job: &Job, array: &Array) -> bool {
    let recipe = &job.case.recipe;
    let per = match array.content {
        Content::Values(_) => Per::Element,
        Content::Part(part) => recipe.definition(job.case.input).stored(part).per(),
        Content::Extra(_) => {
            recipe
                .extras(job.case.input)
                .iter()
                .find(|own| own.name == array.name)
                .unwrap()
                .per
        }
    };
    matches!(per, Per::Element | Per::Column)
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

#[test]
fn fused_work_and_loops_match_the_reference() {
    for case in fused_kinds() {
        let operation = [Operation::Quantize, Operation::FakeQuantize][case.seed as usize / 6 % 2];
        driver::check_operation(&case, operation, compile);
    }
}

proptest! {
    #![proptest_config(config(5))]

    #[test]
    fn random_recipes_match_the_reference(case in any_case()) {
        driver::check(&case, compile);
    }
}

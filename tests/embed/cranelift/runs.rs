//! The bytes of runs and summaries.

use std::any::Any;

use narrowcast::embed::cranelift::Quantizer;
use narrowcast::embed::cranelift::codegen::ir::Type;
use narrowcast::embed::cranelift::codegen::ir::types::{F32X4, I16X8};
use narrowcast::embed::{Emitted, Run, Scope};
use narrowcast::{Dtype, Error, Kernel, Operation, Preset, Recipe};
use proptest::prelude::*;

use super::*;
use crate::backends::RUNS_ALL;
use crate::embed::cases::{
    Case, any_case, config, fused_kinds, in_whole_tiles, kinds, seeded_case,
};
use crate::embed::driver::{self, Job, SPACING, Step, Word};
use crate::sample::Content;
use crate::support::seeds;

struct Frame<'a, 'f> {
    b: &'a mut FunctionBuilder<'f>,
    start: Value,
    quantizer: &'a Quantizer,
}

impl Frame<'_, '_> {
    fn word(&mut self, word: Word) -> Value {
        self.b
            .ins()
            .load(I64, UNALIGNED, self.start, 8 * word.index() as i32)
    }

    fn load(&mut self, from: Word, types: Vec<Type>) -> Vec<Value> {
        let from = self.word(from);
        (0..)
            .step_by(SPACING)
            .zip(types)
            .map(|(offset, ty)| self.b.ins().load(ty, UNALIGNED, from, offset))
            .collect()
    }

    fn store(&mut self, to: Word, values: Vec<Value>) {
        let to = self.word(to);
        for (offset, value) in (0..).step_by(SPACING).zip(values) {
            self.b.ins().store(UNALIGNED, value, to, offset);
        }
    }

    fn summary(&mut self, from: Word, scope: Scope) -> Vec<Value> {
        let empty = self.quantizer.empty_summary(self.b, scope).unwrap();
        assert_eq!(self.quantizer.reduces(scope), !empty.is_empty());
        self.load(
            from,
            empty
                .iter()
                .map(|&value| self.b.func.dfg.value_type(value))
                .collect(),
        )
    }

    /// A run with the arrays that the operation reads, and these summaries.
    fn run(
        &mut self,
        job: &Job,
        length: usize,
        scopes: impl IntoIterator<Item = Scope>,
    ) -> Run<Value> {
        let [seed, row, column] = [0, 1, 2].map(|at| self.word(Word::Position(at)));
        let mut run = Run::new(length).position(seed, row, column);
        for (number, array) in job.arrays.iter().enumerate() {
            let ty = if array.bits == 32 { F32X4 } else { I16X8 };
            let types = vec![ty; array.row_bytes(length).div_ceil(SPACING)];
            run = match array.content {
                Content::Part(part) => run.part(part, self.word(Word::Array(number))),
                _ if array.is_written => run,
                Content::Values(_) => run.values(&self.load(Word::Array(number), types)),
                Content::Extra(_) => run.input(&array.name, &self.load(Word::Array(number), types)),
            };
        }
        scopes.into_iter().fold(run, |run, scope| {
            run.summary(scope, &self.summary(Word::Summary(scope), scope))
        })
    }

    fn step(&mut self, job: &Job, step: Step) -> narrowcast::Result<()> {
        let quantizer = self.quantizer;
        let (scope, summary) = match step {
            Step::Empty(scope) => (scope, quantizer.empty_summary(self.b, scope)?),
            Step::Summarize(scope, length) => {
                let run = self.run(job, length, job.summarized(length));
                let so_far = self.summary(Word::Summary(scope), scope);
                (scope, quantizer.summarize(self.b, scope, &run, &so_far)?)
            }
            Step::Merge => {
                let words = [Word::Summary(Scope::Tensor), Word::LaterSummary];
                let [earlier, later] = words.map(|word| self.summary(word, Scope::Tensor));
                (
                    Scope::Tensor,
                    quantizer.merge(self.b, Scope::Tensor, &earlier, &later)?,
                )
            }
            Step::Emit(length) => {
                let run = self.run(job, length, job.summarized(length));
                let emitted = quantizer.emit(self.b, &run)?;
                self.store_results(job, &emitted);
                return Ok(());
            }
            Step::TensorOutputs => {
                let run = self.run(job, 1, [Scope::Tensor]);
                let emitted = quantizer.tensor_outputs(self.b, &run)?;
                self.store_results(job, &emitted);
                return Ok(());
            }
        };
        self.store(Word::Summary(scope), summary);
        Ok(())
    }

    fn store_results(&mut self, job: &Job, emitted: &Emitted<Value>) {
        for (number, array) in job.arrays.iter().enumerate().filter(|own| own.1.is_written) {
            let values = match array.content {
                Content::Values(_) => &emitted.values[..],
                Content::Extra(_) => emitted.output(&array.name).unwrap_or_default(),
                Content::Part(_) => continue,
            };
            self.store(Word::Array(number), values.to_vec());
        }
    }
}

fn functions(isa: &dyn TargetIsa, job: &Job, steps: &[Step]) -> Vec<Function> {
    let quantizer = &Quantizer::new(&job.kernel, isa).unwrap();
    let of_step = |&step| {
        function(isa, |b, [start]| {
            Frame {
                b,
                start,
                quantizer,
            }
            .step(job, step)
            .unwrap()
        })
    };
    steps.iter().map(of_step).collect()
}

fn jit(isa: OwnedTargetIsa, job: &Job, steps: &[Step]) -> (Vec<driver::Function>, Box<dyn Any>) {
    let functions = functions(&*isa, job, steps);
    let mut jit = Jit::new(isa);
    // SAFETY: each function takes one address, in the host's convention.
    let compile = |function| unsafe {
        std::mem::transmute::<*const u8, driver::Function>(jit.compile(function))
    };
    (functions.into_iter().map(compile).collect(), Box::new(jit))
}

fn at_any_opt_level(job: &Job, steps: &[Step]) -> (Vec<driver::Function>, Box<dyn Any>) {
    jit(
        host(OPT_LEVELS[(job.case.seed / 2 % 3) as usize]),
        job,
        steps,
    )
}

#[test]
fn every_kind_of_recipe_matches_the_reference_with_and_without_the_optimizer() {
    for case in kinds() {
        driver::check(&case, |job, steps| jit(host("none"), job, steps));
        driver::check(
            &Case {
                seed: case.seed + 101,
                ..case
            },
            |job, steps| jit(host("speed"), job, steps),
        );
    }
}

#[test]
fn every_preset_matches_the_reference_unless_it_sums_more_than_a_run() {
    let mut refusals = Vec::new();
    for (seed, preset) in (0..).zip(Preset::all()) {
        let case = in_whole_tiles(Recipe::parse(preset.text()).unwrap(), seed);
        let kernel = Kernel::builder(&case.recipe, Operation::Quantize, case.input);
        match Quantizer::new(&kernel, &*host("none")) {
            // A K-quant's run is long, and its fake quantizer repeats the search.
            Ok(_) if case.run == 256 && !*RUNS_ALL => {
                let operation = Operation::ALL[seed as usize % 2];
                driver::check_operation(&case, operation, |job, steps| {
                    jit(host("none"), job, steps)
                });
            }
            Ok(_) => driver::check(&case, at_any_opt_level),
            Err(error) => refusals.push(error.to_string()),
        }
    }
    insta::assert_snapshot!(refusals.join("\n"));
}

#[test]
fn fused_work_and_nests_match_the_reference() {
    fused_kinds()
        .iter()
        .for_each(|case| driver::check(case, at_any_opt_level));
    let mut taken = 0;
    let seeds = seeds(60);
    for case in seeds.clone().filter_map(seeded_case) {
        let kernel = Kernel::builder(&case.recipe, Operation::Quantize, case.input);
        match Quantizer::new(&kernel, &*host("none")) {
            Ok(_) => {
                taken += 1;
                driver::check_operation(
                    &case,
                    Operation::ALL[case.seed as usize / 2 % 3],
                    at_any_opt_level,
                );
            }
            Err(error) => assert!(matches!(error, Error::Choice(_)), "{error}"),
        }
    }
    assert!(taken >= seeds.count() / 5, "only {taken} recipes have runs");
}

#[test]
fn the_longest_run_matches_the_reference() {
    let recipe = Recipe::preset("torchao/float8-rowwise").unwrap();
    let run = Run::<Value>::MAX_LENGTH;
    let case = Case {
        recipe,
        input: Dtype::Bf16,
        output: Dtype::F32,
        run,
        columns: 2 * run,
        seed: 0,
    };
    driver::check(&case, at_any_opt_level);
}

proptest! {
    #![proptest_config(config(80))]

    #[test]
    fn random_recipes_match_the_reference(case in any_case()) {
        driver::check(&case, at_any_opt_level);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_least_x86_matches_the_reference() {
    for case in kinds() {
        driver::check(&case, |job, steps| {
            let mut isa = cranelift_native::builder_with_options(false).unwrap();
            isa.enable("x86-64-v2").unwrap();
            jit(
                finish(isa, OPT_LEVELS[job.case.seed as usize % 2]),
                job,
                steps,
            )
        });
    }
}

#[cfg(feature = "aot")]
#[test]
fn runs_compile_for_other_architectures() {
    use narrowcast::embed::cranelift::codegen::control::ControlPlane;

    use crate::sample::Setting;

    let targets = [
        ("aarch64-unknown-linux-gnu", &[][..]),
        ("riscv64gc-unknown-linux-gnu", &["has_v", "has_zvl128b"]),
    ];
    for (case, (triple, features)) in kinds()
        .iter()
        .flat_map(|case| targets.map(|target| (case, target)))
    {
        let mut isa = isa::lookup_by_name(triple).unwrap();
        features
            .iter()
            .for_each(|feature| isa.enable(feature).unwrap());
        let isa = finish(isa, OPT_LEVELS[case.seed as usize % 2]);
        let setting = Setting::new(&case.recipe, case.input, case.output);
        for &operation in Operation::ALL {
            let length = case.run.min(case.recipe.tile().columns.size(case.run)) - case.columns % 8;
            let steps = [Step::Summarize(Scope::Tile, length), Step::Emit(length)];
            for function in functions(&*isa, &Job::new(case, &setting, operation), &steps) {
                let mut context = Context::for_function(function);
                let compiled = context.compile(&*isa, &mut ControlPlane::default());
                assert!(
                    compiled.is_ok(),
                    "{operation} for {triple}: {case:?}: {:?}",
                    compiled.err()
                );
            }
        }
    }
}

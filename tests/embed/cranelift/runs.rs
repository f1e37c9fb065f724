//! The bytes of runs and summaries.

use std::any::Any;

use narrowcast::embed::cranelift::Quantizer;
use narrowcast::embed::cranelift::codegen::ir::Type;
use narrowcast::embed::cranelift::codegen::ir::types::{F32X4, I16X8};
use narrowcast::embed::{Run, Scope};
use narrowcast::{Dtype, Kernel, Operation, Preset, Recipe};
use proptest::prelude::*;

use super::*;
use crate::embed::cases::{Case, any_case, config, kinds};
use crate::embed::driver::{self, Job, SPACING, Step, Word};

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

    fn run(&mut self, dtype: Dtype, length: usize) -> Run<Value> {
        let ty = if dtype == Dtype::F32 { F32X4 } else { I16X8 };
        Run::new(length).values(&self.load(
            Word::Values,
            vec![ty; length.div_ceil(ty.lane_count() as usize)],
        ))
    }

    fn step(&mut self, job: &Job, step: Step) -> narrowcast::Result<()> {
        let quantizer = self.quantizer;
        let (to, results) = match step {
            Step::Empty(scope) => (
                Word::Summary(scope),
                quantizer.empty_summary(self.b, scope)?,
            ),
            Step::Summarize(scope, length) => {
                let run = self.run(job.case.input, length);
                let so_far = self.summary(Word::Summary(scope), scope);
                (
                    Word::Summary(scope),
                    quantizer.summarize(self.b, scope, &run, &so_far)?,
                )
            }
            Step::Merge => {
                let words = [Word::Summary(Scope::Tensor), Word::LaterSummary];
                let [earlier, later] = words.map(|word| self.summary(word, Scope::Tensor));
                (
                    words[0],
                    quantizer.merge(self.b, Scope::Tensor, &earlier, &later)?,
                )
            }
            Step::Emit { length, is_full } => {
                let has_values = job.operation != Operation::Dequantize;
                let mut run = if has_values {
                    self.run(job.case.input, length)
                } else {
                    Run::new(length)
                };
                for (part, _) in job
                    .layout
                    .parts()
                    .filter(|_| job.operation != Operation::FakeQuantize)
                {
                    run = run.part(part, self.word(Word::Part(part)));
                }
                for scope in [Scope::Tile, Scope::Tensor]
                    .into_iter()
                    .skip(is_full.into())
                {
                    run = run.summary(scope, &self.summary(Word::Summary(scope), scope));
                }
                let [seed, row, column] = [0, 1, 2].map(|at| self.word(Word::Position(at)));
                (
                    Word::Results,
                    quantizer
                        .emit(self.b, &run.position(seed, row, column))?
                        .values,
                )
            }
        };
        self.store(to, results);
        Ok(())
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
fn every_preset_matches_the_reference_unless_it_has_fits_or_fields() {
    for (seed, preset) in (0..).zip(Preset::all()) {
        let [input, output] =
            [seed, seed / 3].map(|turn| Dtype::ALL[turn as usize % Dtype::ALL.len()]);
        let recipe = Recipe::parse(preset.text()).unwrap();
        let fits = ["search/", "bitnet/", "ggml/iq4-nl", "-imatrix"];
        if fits.iter().any(|kind| preset.name().contains(kind))
            || recipe.fields().next().is_some()
            || recipe.outer_tiles().next().is_some()
        {
            let refusal = Quantizer::new(
                &Kernel::builder(&recipe, Operation::Quantize, input),
                &*host("none"),
            );
            assert!(
                refusal.is_err_and(|error| error.to_string().contains("inside your loop takes no")),
                "{recipe}"
            );
            continue;
        }
        driver::check(
            &Case {
                recipe,
                input,
                output,
                run: [32, 128][seed as usize % 2],
                columns: 160,
                seed,
            },
            at_any_opt_level,
        );
    }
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
    use narrowcast::{Kernel, Layout, Packing};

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
        let layout = &Layout::new(&case.recipe, case.input, &[1], Packing::Dense).unwrap();
        for &operation in Operation::ALL {
            let kernel = Kernel::builder(&case.recipe, operation, case.input).output(case.output);
            let width = case.recipe.tile().columns.size(case.run);
            let rest = case.columns % 8;
            let length = case.run.min(width) - rest;
            let is_full = false;
            let steps = [
                Step::Summarize(Scope::Tile, length),
                Step::Emit { length, is_full },
            ];
            for function in functions(
                &*isa,
                &Job {
                    case,
                    operation,
                    kernel,
                    layout,
                },
                &steps,
            ) {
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

//! The GPU module: a function for each pass of a schedule, in MLIR's `gpu` dialect.

mod binary;
mod conversions;
mod elements;
mod keys;
mod memory;
mod reduce;
mod thread;
mod tiles;
mod vendor;

pub(in crate::backend) use binary::{assembly, compile, lowering};

use self::thread::Thread;
use super::text::{Builder, I64, Value, list};
use crate::backend::Spec;
use crate::schedule::gpu::{Args, CLEARING_THREADS, Entry, Pass, Plan, Schedule};
use crate::{Chip, Result};

/// A kernel that is ready to be written as MLIR.
pub(in crate::backend) struct Source {
    pub plan: Plan,
    chip: Chip,
    schedule: Schedule,
}

impl Source {
    pub fn new(spec: &Spec, chip: Chip) -> Result<Self> {
        let (program, tile) =
            (spec.stages(spec.plain_step("a GPU")?, &chip.target())?.legalized, spec.signature.recipe.tile());
        let schedule = Schedule::new(program, tile, chip.capabilities().warp, |port| spec.entry_bits(port));
        Ok(Self { plan: schedule.plan.clone(), chip, schedule })
    }

    /// The module with these of the plan's entries.
    pub fn text(&self, entries: impl IntoIterator<Item = Entry>) -> String {
        let mut b = Builder::default();
        b.region("module attributes {gpu.container_module}", |b| {
            b.region("gpu.module @narrowcast", |b| {
                entries.into_iter().for_each(|entry| self.function(b, entry))
            });
        });
        b.finish()
    }

    fn function(&self, b: &mut Builder, entry: Entry) {
        let words: [Value; Args::WORDS] = std::array::from_fn(|_| b.fresh(I64));
        let head = |threads| {
            let parameters = list(words.iter().map(|word| format!("{word}: i64")));
            let attributes = vendor::block_limit(self.chip, threads);
            format!("gpu.func @{}({parameters}) kernel attributes {{{attributes}}}", entry.symbol())
        };
        let Entry::Pass(pass, access) = entry else {
            return b.region(head(CLEARING_THREADS), |b| {
                reduce::clear(b, &words);
                b.line("gpu.return");
            });
        };
        let arrangements = &self.schedule.arrangements;
        let arrangement = *arrangements.iter().find(|own| own.pass == pass).expect("the entry is the plan's");
        let shared = b.region(head(arrangement.footprint.most_threads()), |b| {
            let thread = Thread::new(b, self, arrangement, access, words);
            match pass {
                Pass::Survey | Pass::Gather => reduce::pass(b, &thread),
                Pass::Held | Pass::Streamed => elements::pass(b, &thread),
            }
            b.line("gpu.return");
            thread.shared.take()
        });
        for (name, bytes) in shared {
            b.line(format_args!(
                "llvm.mlir.global internal @{name}() {{addr_space = 3 : i32, alignment = 16 : i64}} \
                 : !llvm.array<{bytes} x i8>"
            ));
        }
    }
}

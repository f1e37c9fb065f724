//! The GPU module: a function for each pass of a schedule, in MLIR's `gpu` dialect.

mod arrays;
mod binary;
mod conversions;
mod elements;
mod groups;
mod keys;
mod limits;
mod memory;
mod prepare;
mod ptx;
mod reduce;
mod rotate;
mod search;
mod setup;
mod shared;
mod sums;
mod thread;
mod tiles;
mod unit;
mod unrotate;
mod vendor;
mod work;

use std::cell::Cell;

pub(in crate::backend) use binary::{assembly, compile, lowering};

use self::limits::Demand;
use self::shared::Shared;
use self::thread::{Thread, Words};
use super::text::{Builder, I64, Value, list};
use crate::backend::Spec;
use crate::schedule::gpu::{
    Access, Args, Arrangement, Entry, Operand, Pass, Plan, Request, SETUP_THREADS, Schedule,
};
use crate::{Chip, Result};

/// A kernel that is ready to be written as MLIR.
pub(in crate::backend) struct Source {
    pub plan: Plan,
    chip: Chip,
    schedule: Schedule,
    demand: Demand,
}

impl Source {
    pub fn new(spec: &Spec, chip: Chip) -> Result<Self> {
        let operand =
            |port| Some(Operand { port, placement: spec.placement(port)?, is_written: spec.writes(port) });
        let demand = Cell::new(Demand::default());
        let schedule = Schedule::new(Request {
            signature: &spec.signature,
            operands: spec.ports().into_iter().filter_map(operand).collect(),
            is_grouped: spec.is_grouped,
            has_squares: spec.needs_squares(),
            warp: chip.capabilities().warp,
            program_of: &|step| {
                let program = spec.stages(step, &chip.target())?.legalized;
                demand.update(|demand| demand.with(&program));
                Ok(program)
            },
        })?;
        Ok(Self { plan: schedule.plan.clone(), chip, schedule, demand: demand.get() })
    }

    /// The module with all entries, if the vendor's back end can take it.
    pub fn module(&self) -> Result<String> {
        let text = self.text(self.plan.entries());
        self.demand.check(self.chip.vendor(), &text).map(|()| text)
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
        let threads = match entry {
            Entry::Setup => SETUP_THREADS,
            Entry::Pass(pass, _) => self.arrangement(pass).footprint.most_threads(),
            Entry::Finish => 1,
        };
        let (symbol, parameters) = (entry.symbol(), list(words.iter().map(|word| format!("{word}: i64"))));
        let (attributes, shared) = (vendor::block_limit(self.chip, threads), Shared::new(&symbol));
        b.region(format_args!("gpu.func @{symbol}({parameters}) kernel attributes {{{attributes}}}"), |b| {
            match entry {
                Entry::Setup => setup::entry(b, self, &words),
                Entry::Pass(pass, access) => self.pass(b, pass, access, words, &shared),
                Entry::Finish => self.finish(b, words, &shared),
            }
            b.line("gpu.return");
        });
        shared.declare(b);
    }

    fn arrangement(&self, pass: Pass) -> Arrangement {
        *self.schedule.arrangements.iter().find(|own| own.pass == pass).expect("the entry is the plan's")
    }

    fn pass(&self, b: &mut Builder, pass: Pass, access: Access, words: Words, shared: &Shared) {
        groups::in_unit(b, &self.schedule, words, |b, words, corner| {
            let thread = Thread::new(b, self, (self.arrangement(pass), access), (words, corner), shared);
            match pass {
                Pass::Sums => sums::pass(b, &thread),
                Pass::Survey | Pass::Gather => reduce::pass(b, &thread),
                Pass::Held | Pass::Streamed => elements::pass(b, &thread),
            }
        });
    }

    fn finish(&self, b: &mut Builder, words: Words, shared: &Shared) {
        let observed = self.schedule.observed.as_ref().expect("the entry is the plan's");
        let (group, corner) = (vendor::position(b, "block_id x"), [b.number(I64, 0); 2]);
        groups::in_group(b, &self.schedule, words, group, |b, words| {
            let thread =
                Thread::new(b, self, (self.schedule.arrangements[0], Access::Any), (words, corner), shared);
            Thread { tiled: observed, ..thread }.tensor_values(b);
        });
    }
}

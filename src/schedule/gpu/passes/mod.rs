//! Writes the loop program of each of a GPU kernel's entries.

mod blocks;
mod chunks;
mod elements;
mod fit;
mod groups;
mod keys;
mod memory;
mod padding;
mod partials;
mod prepare;
mod reduce;
mod rotate;
mod setup;
mod shared;
mod sums;
mod thread;
mod tiles;
mod unit;
mod unrotate;

use self::shared::SharedMemory;
use self::thread::{Thread, Words};
use super::arrangement::Arrangement;
use super::kernel::GpuKernel;
use super::plan::{Access, Entry, LaunchArgs, Pass, SETUP_THREADS};
use crate::Result;
use crate::loops::{Builder, Function, I64, Linkage};

impl GpuKernel {
    pub fn functions(&self) -> Result<Vec<Function>> {
        self.plan
            .entries()
            .map(|entry| self.function(entry))
            .collect()
    }

    /// Writes the function for one of the plan's entries.
    pub fn function(&self, entry: Entry) -> Result<Function> {
        let threads = match entry {
            Entry::Setup | Entry::Blocks => SETUP_THREADS,
            Entry::Pass(pass, _) => self.arrangement(pass).footprint.most_threads(),
            Entry::Small(pass) => self.small_arrangement(pass).footprint.most_threads(),
            Entry::Fit(number) => self.plan.fits[number].threads,
            Entry::Finish => 1,
        };
        let b = Builder::default();
        let shared = SharedMemory::new(&b);
        let linkage = |shared_bytes| Linkage::Launched {
            threads,
            shared_bytes,
        };
        let function = b.function(
            entry.symbol(),
            linkage(0),
            &[I64; LaunchArgs::WORDS],
            |params| {
                let words = Words::new(params);
                match entry {
                    Entry::Setup => setup::entry(self, &words),
                    Entry::Pass(pass, access) => {
                        self.pass(self.arrangement(pass), access, words, &shared)
                    }
                    Entry::Small(pass) => self.pass(
                        self.small_arrangement(pass),
                        Access::Aligned,
                        words,
                        &shared,
                    ),
                    Entry::Fit(number) => fit::entry(self, number, words, &shared),
                    Entry::Finish => self.finish(words, &shared),
                    Entry::Blocks => {
                        let layout = self.block_layout.expect("the entry is the plan's");
                        blocks::entry(&self.plan, layout, &words);
                    }
                }
                Vec::new()
            },
        )?;
        Ok(Function {
            linkage: linkage(shared.bytes()),
            ..function
        })
    }

    fn arrangement(&self, pass: Pass) -> Arrangement {
        *self
            .arrangements
            .iter()
            .find(|own| own.pass == pass)
            .expect("the entry is the plan's")
    }

    fn small_arrangement(&self, pass: Pass) -> Arrangement {
        let small = self.plan.sweep(pass).and_then(|sweep| sweep.small);
        Arrangement {
            footprint: small.expect("the entry is the plan's"),
            ..self.arrangement(pass)
        }
    }

    fn pass<'a>(
        &'a self,
        arrangement: Arrangement,
        access: Access,
        words: Words<'a>,
        shared: &'a SharedMemory,
    ) {
        groups::in_unit(self, words, |words, corner| {
            let thread = Thread::new(self, arrangement, access, words, corner, shared);
            match arrangement.pass {
                Pass::Sums => sums::pass(&thread),
                Pass::Reduce | Pass::Gather => reduce::pass(&thread),
                Pass::Stage => elements::pass(&thread),
                Pass::Held | Pass::Streamed => {
                    elements::pass(&thread);
                    if self.plan.zeroes_padding {
                        padding::zero(&thread);
                    }
                }
            }
        });
    }

    fn finish<'a>(&'a self, words: Words<'a>, shared: &'a SharedMemory) {
        let b = words[0].b;
        let observed = self.observed.as_ref().expect("the entry is the plan's");
        groups::in_group(self, words, b.block_index(0), |words| {
            let thread = Thread::new(
                self,
                self.arrangements[0],
                Access::Any,
                words,
                [b.word(0); 2],
                shared,
            );
            Thread {
                tiled: observed,
                ..thread
            }
            .tensor_values();
        });
    }
}

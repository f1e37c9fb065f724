//! Runs a CPU's kernel on each group of rows, as on a tensor of its own.

use narrowcast_ir::Per;
use narrowcast_ir::internal::{DefaultFloatMode, Port};
#[cfg(feature = "jit")]
use rayon::prelude::*;

use super::borrowed::{Borrowed, BorrowedMut};
use super::engine::{Engine, Job, TensorReduction};
use crate::Result;
use crate::layout::{Layout, Placement};
use crate::spec::Spec;

pub(super) struct ByGroups {
    engine: Box<dyn Engine>,
    placements: Vec<(Port, Placement)>,
}

/// A group's share of a job.
struct Share<'a> {
    top: usize,
    rows: usize,
    reads: [Borrowed<'a>; Port::COUNT],
    writes: [BorrowedMut<'a>; Port::COUNT],
}

impl ByGroups {
    pub fn new(spec: &Spec, engine: Box<dyn Engine>) -> Self {
        let placements = Port::all().filter_map(|port| Some((port, spec.placement(port)?)));
        Self {
            engine,
            placements: placements.collect(),
        }
    }

    /// Takes the next group's bytes off the front of each of the job's buffers.
    fn next_share<'a>(&self, job: &mut Job<'a>, top: usize, rows: usize) -> Share<'a> {
        let mut share = Share {
            top,
            rows,
            reads: job.reads,
            writes: Default::default(),
        };
        for &(port, placement) in self
            .placements
            .iter()
            .filter(|(_, placement)| placement.per != Per::Column)
        {
            let at = port.index();
            let bytes = if placement.follows_rows() {
                rows * job.strides[at]
            } else {
                placement.group_bytes(rows, job.layout.columns())
            };
            share.reads[at] = job.reads[at].take_front(bytes);
            share.writes[at] = job.writes[at].take_front(bytes);
        }
        share
    }
}

impl Engine for ByGroups {
    fn has_moved_to_llvm(&self) -> bool {
        self.engine.has_moved_to_llvm()
    }

    fn reduce_tensor(&self, job: Job, reduction: &mut TensorReduction) -> Result<()> {
        self.engine.reduce_tensor(job, reduction)
    }

    fn run(&self, mut job: Job, reduction: Option<&TensorReduction>) -> Result<()> {
        let Some(groups) = job.groups else {
            return self.engine.run(job, reduction);
        };
        let Job {
            layout,
            strides,
            seed,
            origin,
            threads,
            ..
        } = job;
        let run = |Share {
                       top,
                       rows,
                       reads,
                       mut writes,
                   }: Share| {
            if rows == 0 {
                writes.iter_mut().for_each(|buffer| buffer.fill(0));
                return Ok(());
            }
            let _mode = DefaultFloatMode::enter();
            let own = Layout::of(
                self.placements.iter().copied(),
                &[rows, layout.columns()],
                None,
            )?;
            let mut strides = strides;
            for (port, _) in self
                .placements
                .iter()
                .filter(|(_, placement)| placement.is_transposed)
            {
                strides[port.index()] = own.array(*port).map_or(0, |grid| grid.row_bytes());
            }
            // The kernel itself swaps the origin's row and column for a transposed output.
            let origin = (origin.0.wrapping_add(top as u64), origin.1);
            let writes = writes.each_mut().map(BorrowedMut::reborrow);
            self.engine.run(
                Job {
                    layout: &own,
                    reads,
                    writes,
                    strides,
                    seed,
                    origin,
                    threads,
                    groups: None,
                },
                None,
            )
        };

        #[cfg(feature = "jit")]
        let shares_threads =
            job.tasks() > 1 && threads.is_none_or(|most| most >= rayon::current_num_threads());
        let mut shares = (0..groups.grouping().count).map(|group| {
            let [top, bottom] = [group, group + 1].map(|group| groups.start(group, layout.rows()));
            self.next_share(&mut job, top, bottom - top)
        });
        #[cfg(feature = "jit")]
        if shares_threads {
            shares.by_ref().par_bridge().try_for_each(run)?;
        }
        shares.try_for_each(run)?;

        // Zero the room kept for other group sizes. Bytes past a wide tensor's last row are not
        // ours.
        for (port, _) in self
            .placements
            .iter()
            .filter(|(_, own)| !own.follows_rows())
        {
            job.writes[port.index()].fill(0);
        }
        Ok(())
    }
}

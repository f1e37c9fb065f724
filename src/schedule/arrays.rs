//! The arrays that a schedule reads and writes.

use narrowcast_ir::Extent;
use narrowcast_ir::internal::lane::{Op, Program};
use narrowcast_ir::internal::{Level, Port, Step};

use super::{Panel, Schedule};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub port: Port,
    pub level: Level,
    pub is_written: bool,
}

/// When contiguous rows may be seen as one long row, which fills panels however narrow the tensor is.
#[derive(Clone, Debug)]
pub(crate) struct Joinable {
    /// Those that must be contiguous, each with the bits of an entry and the columns that share one.
    pub arrays: Vec<(Port, usize, usize)>,
    /// What the columns must be a multiple of.
    pub multiple: usize,
}

pub(super) fn accesses(program: &Program) -> Vec<Access> {
    let loads = program.values().filter_map(|value| match program[value].op {
        Op::Load(port, level, _) => Some(Access { port, level, is_written: false }),
        _ => None,
    });
    let stores =
        program.stores.iter().map(|store| Access { port: store.port, level: store.level, is_written: true });
    loads.chain(stores).collect()
}

impl Schedule {
    pub fn accesses(&self) -> Vec<Access> {
        accesses(&self.program)
    }

    /// From one entry of a port's array to the next; 0 if the program has no use for it.
    pub fn bits(&self, port: Port) -> usize {
        self.bits.iter().find(|own| own.0 == port).map_or(0, |own| own.1)
    }

    /// Whether a large array may be written past the caches. What one step leaves for the next never is.
    pub fn may_stream(&self, port: Port) -> bool {
        port != Port::Output || matches!(self.step, Step::Main(_) | Step::Narrow)
    }

    pub fn joinable(&self) -> Option<Joinable> {
        let Panel { has_tiles, height: Extent::Fixed(1), tile_width: Extent::Fixed(width), .. } = self.panel
        else {
            return None;
        };
        let arrays = self.accesses().into_iter().filter(|access| access.level >= Level::Tile);
        let arrays = arrays.map(|Access { port, level, .. }| {
            (port, self.bits(port), if level == Level::Tile { width } else { 1 })
        });
        (!self.uses_coordinates())
            .then(|| Joinable { arrays: arrays.collect(), multiple: if has_tiles { width } else { 1 } })
    }
}

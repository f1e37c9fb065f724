//! What a host needs to launch a GPU kernel: its passes, their grids and their arguments.
//!
//! A plan is stored in the kernel's manifest, so its fields, the rules here and [`Args`] are a versioned format.
//! `src/aot/launcher/rules.c` follows these rules and those of [`Footprint`] in C: change them together.

use narrowcast_ir::internal::Port;
use serde::{Deserialize, Serialize};

use super::footprint::{Footprint, Grid, Takes};
use crate::{Error, Result};

/// The bytes of the workspace that one reduction's key takes.
pub(crate) const SLOT_BYTES: u64 = 8;
pub(crate) const SETUP_THREADS: u64 = 256;
pub(crate) const MAX_SETUP_BLOCKS: u64 = 2048;
/// The setup has a thread for so many of the tensor's elements, if it zeroes padding.
pub(crate) const ELEMENTS_PER_SETUP_THREAD: u64 = 1024;
/// A slot has 32 bits for an element's position, which counts from 1 and runs on to the end of a chunk.
pub(crate) const MAX_ORDERED_ELEMENTS: u64 = u32::MAX as u64 - 7;

/// One launch's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pass {
    /// Sums each row into the workspace.
    Sums,
    /// Reduces the tensor into the workspace.
    Survey,
    /// Reduces each tile into the workspace.
    Gather,
    /// Does the operation, with tiles that are reduced in registers.
    Held,
    /// Does the operation, with whatever tiles need taken from memory.
    Streamed,
}

/// How a kernel reaches memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Access {
    /// Every chunk is whole and aligned.
    Aligned,
    Any,
}

/// A function of the GPU module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Entry {
    /// Zeroes the slots, the outputs' padding and the room that groups leave over, and writes the groups' table.
    Setup,
    Pass(Pass, Access),
    /// Stores the outputs that follow from what the operation has observed. It has one thread for each group.
    Finish,
}

impl Entry {
    pub fn symbol(self) -> String {
        match self {
            Self::Setup | Self::Finish => format!("narrowcast_{self:?}").to_ascii_lowercase(),
            Self::Pass(pass, access) => format!("narrowcast_{pass:?}_{access:?}").to_ascii_lowercase(),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct Array {
    pub address: u64,
    /// Bytes from one row to the next; 0 for an array per column or tensor. The code works out its own for a
    /// transposed array and for scales in a layout, so these may have 0 too.
    pub stride: u64,
}

/// One call, in the device's addresses. The tensor is not empty.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct Call {
    pub rows: u64,
    pub columns: u64,
    pub seed: u64,
    pub row_origin: u64,
    pub column_origin: u64,
    /// It starts with the tensor's slots, group by group. The [`Regions`] follow.
    pub workspace: u64,
    /// At least 1, and more only for a grouped kernel.
    pub groups: u64,
    /// The address of a `u32` for each group, aligned to 4 bytes, or 0 for groups of one size. The code takes an end
    /// to be at least the one before and at most `rows`, and the last to be `rows`.
    pub group_ends: u64,
    pub arrays: [Array; Port::COUNT],
}

/// Where the workspace's later parts start.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct Regions {
    /// For each group and reduction, a row-major grid of slots.
    pub tile_slots: u64,
    /// [`Plan::group_words`] for each group, and for the end of the last.
    pub group_table: u64,
    /// [`Plan::row_sums`] f32s for each row.
    pub row_sums: u64,
}

/// Every entry takes these as its parameters, one for each 64-bit word.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct Args {
    pub grid: Grid,
    pub regions: Regions,
    pub call: Call,
}

impl Args {
    pub const WORDS: usize = size_of::<Self>() / 8;

    pub fn words(self) -> [u64; Self::WORDS] {
        bytemuck::cast(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Launch {
    pub entry: Entry,
    pub blocks: [u32; 3],
    /// Blocks have one dimension, and only static shared memory.
    pub threads: u32,
    pub args: Args,
}

/// The launches of one call, to be run in order on one stream.
pub(crate) type Launches = std::iter::Flatten<std::array::IntoIter<Option<Launch>, 6>>;

/// The reductions of one level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Keys {
    pub count: u8,
    /// Whether one of them depends on the elements' order.
    pub is_ordered: bool,
}

/// What the code asks of a port's array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Demand {
    /// The bits from one entry to the next if the code accesses the array and it has the tensor's shape; else 0.
    pub element_bits: u32,
    /// What [`Access::Aligned`] needs its address and stride to be multiples of; 1 if the code does not access it.
    pub alignment: u64,
    /// Whether `x` is made from it. [`Pass::Sums`] and [`Pass::Survey`] access no others.
    pub is_source: bool,
}

/// How a pass goes over the tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sweep {
    pub pass: Pass,
    pub footprint: Footprint,
    /// Down the rows, and along them.
    pub takes: [Takes; 2],
    /// Contiguous rows whose length is a multiple of this are seen as one long row, which fills blocks however narrow
    /// the tensor is. With 0 they never are.
    pub joins: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// The neighbouring elements of a row that a thread takes at once.
    pub chunk: u64,
    /// The height and width of the first output's tile. `None` is the whole extent.
    pub tile: [Option<u64>; 2],
    /// For each port in order.
    pub demands: Vec<Demand>,
    /// What [`Access::Aligned`] needs the rows to be a multiple of. The columns must be one of `chunk`.
    pub aligned_rows: u64,
    /// No output has bytes that only [`Entry::Setup`] writes if the rows and columns are multiples of these. Nothing is
    /// a multiple of 0.
    pub unpadded: [u64; 2],
    /// Those of all outputs together.
    pub tensor_keys: Keys,
    pub tile_keys: Keys,
    /// How many sums each row has in the workspace.
    pub row_sums: u8,
    /// The 64-bit words that each group has in the table; 0 unless the kernel is grouped.
    pub group_words: u8,
    /// Whether a call ends with [`Entry::Finish`].
    pub finishes: bool,
    pub sweeps: Vec<Sweep>,
}

/// The slot that holds a key of a [`Survey`](crate::backend::Survey), as if from before every element.
pub(crate) fn slot_of(key: u32) -> u64 {
    u64::from(key >> 1) << 33 | u64::from(u32::MAX) << 1 | u64::from(key & 1)
}

pub(crate) fn key_of(slot: u64) -> u32 {
    ((slot >> 33) << 1 | slot & 1) as u32
}

/// The alignment of the accesses to so many bytes.
#[cfg(feature = "mlir")]
pub(crate) fn alignment(bytes: u64) -> u64 {
    1 << bytes.trailing_zeros().min(4)
}

impl Plan {
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let has_slots = self.tensor_keys.count > 0 || self.sweep(Pass::Gather).is_some();
        let sets_up = has_slots || self.group_words > 0 || self.unpadded != [1; 2];
        let variants = |sweep: &Sweep| [Access::Aligned, Access::Any].map(|a| Entry::Pass(sweep.pass, a));
        let passes = self.sweeps.iter().flat_map(variants);
        sets_up
            .then_some(Entry::Setup)
            .into_iter()
            .chain(passes)
            .chain(self.finishes.then_some(Entry::Finish))
    }

    /// The workspace for a call's shape and number of groups. It must be aligned to [`SLOT_BYTES`].
    pub fn workspace_bytes(&self, call: &Call) -> u64 {
        if call.rows == 0 || call.columns == 0 {
            return 0;
        }
        self.regions(&Call { workspace: 0, ..*call }).row_sums + 4 * u64::from(self.row_sums) * call.rows
    }

    /// The whole operation.
    pub fn launches(&self, call: &Call) -> Result<Launches> {
        let ([sums, survey], [gather, main, finish]) = (self.up_to_survey(call)?, self.after_survey(call)?);
        Ok([self.setup(call, call.workspace), sums, survey, gather, main, finish].into_iter().flatten())
    }

    /// Folds the input into the tensor's slots, which hold zero or an earlier piece's keys.
    pub fn survey_launches(&self, call: &Call) -> Result<Launches> {
        // The call has no outputs to pad.
        let sources = Call { arrays: std::array::from_fn(|port| self.source(call, port)), ..*call };
        let setup = self.setup(&sources, self.regions(call).tile_slots).filter(|_| self.group_words > 0);
        let [sums, survey] = self.up_to_survey(call)?;
        Ok([setup, sums, survey, None, None, None].into_iter().flatten())
    }

    /// The operation on a piece of a tensor, whose slots are already in the workspace.
    pub fn surveyed_launches(&self, call: &Call) -> Result<Launches> {
        let (setup, sums) = (self.setup(call, self.regions(call).tile_slots), self.launch(Pass::Sums, call)?);
        let [gather, main, finish] = self.after_survey(call)?;
        Ok([setup, sums, None, gather, main, finish].into_iter().flatten())
    }

    pub fn sweep(&self, pass: Pass) -> Option<&Sweep> {
        self.sweeps.iter().find(|sweep| sweep.pass == pass)
    }

    fn source(&self, call: &Call, port: usize) -> Array {
        if self.demands[port].is_source { call.arrays[port] } else { Array::default() }
    }

    /// It zeroes the slots from `first_slot` on.
    fn setup(&self, call: &Call, first_slot: u64) -> Option<Launch> {
        let regions = self.regions(call);
        let slots = (regions.group_table - first_slot) / SLOT_BYTES;
        let is_padded =
            !(call.rows.is_multiple_of(self.unpadded[0]) && call.columns.is_multiple_of(self.unpadded[1]));
        let threads =
            slots + if is_padded { call.rows * call.columns / ELEMENTS_PER_SETUP_THREAD } else { 0 };
        let blocks = threads.div_ceil(SETUP_THREADS).clamp(1, MAX_SETUP_BLOCKS);
        let grid = Grid { column_leap: blocks * SETUP_THREADS, ..Grid::default() };
        (slots > 0 || is_padded || self.group_words > 0).then_some(Launch {
            entry: Entry::Setup,
            blocks: [blocks as u32, 1, 1],
            threads: SETUP_THREADS as u32,
            args: Args { grid, regions, call: Call { workspace: first_slot, ..*call } },
        })
    }

    fn up_to_survey(&self, call: &Call) -> Result<[Option<Launch>; 2]> {
        check_order(self.tensor_keys, call.rows, call.columns)?;
        Ok([self.launch(Pass::Sums, call)?, self.launch(Pass::Survey, call)?])
    }

    fn after_survey(&self, call: &Call) -> Result<[Option<Launch>; 3]> {
        let extent = |axis: usize, length: u64| self.tile[axis].map_or(length, |size| size.min(length));
        check_order(self.tile_keys, extent(0, call.rows), extent(1, call.columns))?;
        let finish = self.finishes.then(|| Launch {
            entry: Entry::Finish,
            blocks: [call.groups as u32, 1, 1],
            threads: 1,
            args: Args { grid: Grid::default(), regions: self.regions(call), call: *call },
        });
        if self.is_held(call.columns) {
            return Ok([None, self.launch(Pass::Held, call)?, finish]);
        }
        Ok([self.launch(Pass::Gather, call)?, self.launch(Pass::Streamed, call)?, finish])
    }

    fn is_held(&self, columns: u64) -> bool {
        self.sweep(Pass::Held).is_some_and(|sweep| sweep.footprint.holds(columns, self.chunk))
    }

    fn regions(&self, &Call { rows, columns, groups, workspace, .. }: &Call) -> Regions {
        // Every group may end in a ragged row of tiles.
        let down = self.tile[0].map_or(groups, |height| (rows + groups * (height - 1)) / height);
        let across = self.tile[1].map_or(1, |width| columns.div_ceil(width));
        let tiles = if self.is_held(columns) { 0 } else { down * across };
        let tile_slots = workspace + SLOT_BYTES * u64::from(self.tensor_keys.count) * groups;
        let group_table = tile_slots + SLOT_BYTES * u64::from(self.tile_keys.count) * tiles;
        Regions {
            tile_slots,
            group_table,
            row_sums: group_table + 8 * u64::from(self.group_words) * (groups + 1),
        }
    }

    fn launch(&self, pass: Pass, whole: &Call) -> Result<Option<Launch>> {
        let Some(&Sweep { footprint, takes, joins, .. }) = self.sweep(pass) else { return Ok(None) };
        let is_accessed = |demand: &Demand| demand.is_source || !matches!(pass, Pass::Sums | Pass::Survey);
        let arrays = || self.demands.iter().zip(whole.arrays).filter(|(demand, _)| is_accessed(demand));

        let is_contiguous = |(demand, array): (&Demand, Array)| {
            demand.element_bits == 0 || array.stride * 8 == whole.columns * u64::from(demand.element_bits)
        };
        let is_joined = whole.columns.is_multiple_of(joins) && arrays().all(is_contiguous);
        let call =
            if is_joined { Call { rows: 1, columns: whole.rows * whole.columns, ..*whole } } else { *whole };

        let has_aligned_rows = |(demand, Array { address, stride }): (&Demand, Array)| {
            (if call.rows == 1 { address } else { address | stride }).is_multiple_of(demand.alignment)
        };
        let is_whole = call.rows.is_multiple_of(self.aligned_rows) && call.columns.is_multiple_of(self.chunk);
        let access = if is_whole && arrays().all(has_aligned_rows) { Access::Aligned } else { Access::Any };

        let too_large = || Error::GpuLimit(format!("{} x {} needs too many blocks", call.rows, call.columns));
        let (grid, blocks, threads) = footprint
            .cover([call.rows, call.columns], call.groups, self.chunk, takes)
            .ok_or_else(too_large)?;
        let args = Args { grid, regions: self.regions(whole), call };
        Ok(Some(Launch { entry: Entry::Pass(pass, access), blocks, threads, args }))
    }
}

fn check_order(keys: Keys, rows: u64, columns: u64) -> Result<()> {
    if keys.is_ordered && rows * columns > MAX_ORDERED_ELEMENTS {
        return Err(Error::GpuLimit(format!(
            "`peak` takes at most 2^32 - 8 elements, not {rows} x {columns}"
        )));
    }
    Ok(())
}

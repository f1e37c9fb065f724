//! What a host needs to launch a GPU kernel: its passes, their grids and their arguments.
//!
//! A plan is stored in the kernel's manifest, so its fields, the rules here and [`Args`] are a versioned format.
//! `src/aot/launcher/launcher.c` follows these rules and those of [`Footprint`] in C: change them together.

use narrowcast_ir::internal::{Level, Port};
use serde::{Deserialize, Serialize};

use super::footprint::{Footprint, Grid};
use crate::{Error, Result};

/// The bytes of the workspace that one reduction's key takes.
pub(crate) const SLOT_BYTES: u64 = 8;
pub(crate) const CLEARING_THREADS: u64 = 256;
/// A slot has 32 bits for an element's position, which counts from 1 and runs on to the end of a chunk.
const MAX_ORDERED_ELEMENTS: u64 = u32::MAX as u64 - 7;

/// One launch's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pass {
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
    /// Zeroes `columns` slots from `workspace` on.
    Clear,
    Pass(Pass, Access),
}

impl Entry {
    pub fn symbol(self) -> String {
        match self {
            Self::Clear => "narrowcast_clear".to_owned(),
            Self::Pass(pass, access) => format!("narrowcast_{pass:?}_{access:?}").to_ascii_lowercase(),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct Array {
    pub address: u64,
    /// Bytes from one row to the next.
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
    /// The tensor's slots, and then those of the tiles: a row-major grid for each reduction.
    pub workspace: u64,
    pub arrays: [Array; Port::COUNT],
}

/// Every entry takes these as its parameters, one for each 64-bit word.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct Args {
    pub grid: Grid,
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
pub(crate) type Launches = std::iter::Flatten<std::array::IntoIter<Option<Launch>, 4>>;

/// The reductions of one level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Keys {
    pub count: u8,
    /// Whether one of them depends on the elements' order.
    pub is_ordered: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// The neighbouring elements of a row that a thread takes at once.
    pub chunk: u64,
    /// A tile's height and width. `None` is the whole extent.
    pub tile: [Option<u64>; 2],
    /// Whether the results are the same if rows of whole tiles are seen as one row.
    pub joins_rows: bool,
    /// For each port in order, the bits from one entry to the next, or 0 if the kernel does not use it.
    pub entry_bits: Vec<u32>,
    pub tensor_keys: Keys,
    pub tile_keys: Keys,
    pub passes: Vec<(Pass, Footprint)>,
}

/// The slot that holds a key of a [`Survey`](crate::backend::Survey), as if from before every element.
pub(crate) fn slot_of(key: u32) -> u64 {
    u64::from(key >> 1) << 33 | u64::from(u32::MAX) << 1 | u64::from(key & 1)
}

pub(crate) fn key_of(slot: u64) -> u32 {
    ((slot >> 33) << 1 | slot & 1) as u32
}

/// The alignment of the accesses to so many bytes.
pub(crate) fn alignment(bytes: u64) -> u64 {
    1 << bytes.trailing_zeros().min(4)
}

impl Plan {
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let clears = self.passes.iter().any(|(pass, _)| matches!(pass, Pass::Survey | Pass::Gather));
        let variants =
            |&(pass, _): &(Pass, Footprint)| [Access::Aligned, Access::Any].map(|a| Entry::Pass(pass, a));
        clears.then_some(Entry::Clear).into_iter().chain(self.passes.iter().flat_map(variants))
    }

    /// The workspace for a tensor of this shape. It must be aligned to [`SLOT_BYTES`].
    pub fn workspace_bytes(&self, rows: u64, columns: u64) -> u64 {
        if rows == 0 || columns == 0 {
            return 0;
        }
        SLOT_BYTES * (u64::from(self.tensor_keys.count) + self.tile_slots(rows, columns))
    }

    /// The whole operation.
    pub fn launches(&self, call: &Call) -> Result<Launches> {
        let slots = self.workspace_bytes(call.rows, call.columns) / SLOT_BYTES;
        let [gather, main] = self.after_survey(call)?;
        Ok([clear(call.workspace, slots), self.survey(call)?, gather, main].into_iter().flatten())
    }

    /// The operation on a piece of a tensor, whose slots are already in the workspace.
    pub fn surveyed_launches(&self, call: &Call) -> Result<Launches> {
        let tiles = call.workspace + SLOT_BYTES * u64::from(self.tensor_keys.count);
        let [gather, main] = self.after_survey(call)?;
        Ok([clear(tiles, self.tile_slots(call.rows, call.columns)), None, gather, main].into_iter().flatten())
    }

    /// Folds the input into the tensor's slots, which hold zero or an earlier piece's keys.
    pub fn survey(&self, call: &Call) -> Result<Option<Launch>> {
        check_order(self.tensor_keys, call.rows, call.columns)?;
        let mut input = Call { arrays: Default::default(), ..*call };
        input.arrays[Port::Input.index()] = call.arrays[Port::Input.index()];
        if self.is_contiguous(call, Port::Input) {
            (input.rows, input.columns) = (1, call.rows * call.columns);
        }
        self.launch(Pass::Survey, &input, [true; 2])
    }

    fn after_survey(&self, call: &Call) -> Result<[Option<Launch>; 2]> {
        let extent = |axis: usize, length: u64| self.tile[axis].map_or(length, |size| size.min(length));
        check_order(self.tile_keys, extent(0, call.rows), extent(1, call.columns))?;
        let call = &self.joined(call);
        if self.is_held(call.columns) {
            return Ok([None, self.launch(Pass::Held, call, [false; 2])?]);
        }
        let gather = self.launch(Pass::Gather, call, self.tile.map(|extent| extent.is_none()))?;
        Ok([gather, self.launch(Pass::Streamed, call, [false; 2])?])
    }

    pub fn footprint(&self, pass: Pass) -> Option<&Footprint> {
        self.passes.iter().find(|(own, _)| *own == pass).map(|(_, footprint)| footprint)
    }

    fn is_held(&self, columns: u64) -> bool {
        self.footprint(Pass::Held).is_some_and(|footprint| footprint.holds(columns, self.chunk))
    }

    fn tile_slots(&self, rows: u64, columns: u64) -> u64 {
        if self.is_held(columns) {
            return 0;
        }
        let count = |axis: usize, length: u64| self.tile[axis].map_or(1, |size| length.div_ceil(size));
        u64::from(self.tile_keys.count) * count(0, rows) * count(1, columns)
    }

    fn bits(&self, port: Port) -> u64 {
        self.entry_bits.get(port.index()).map_or(0, |&bits| bits.into())
    }

    fn is_contiguous(&self, call: &Call, port: Port) -> bool {
        self.bits(port) == 0 || call.arrays[port.index()].stride * 8 == call.columns * self.bits(port)
    }

    /// Sees contiguous rows of whole tiles as one long row, which fills blocks however narrow the tensor is.
    fn joined(&self, call: &Call) -> Call {
        let mut elements = Port::all().filter(|port| port.level() == Level::Element);
        let joins = self.joins_rows
            && self.tile[1].is_some_and(|width| call.columns.is_multiple_of(width))
            && elements.all(|port| self.is_contiguous(call, port));
        if joins { Call { rows: 1, columns: call.rows * call.columns, ..*call } } else { *call }
    }

    fn access(&self, call: &Call) -> Access {
        let is_aligned = |port: Port| {
            let Array { address, stride } = call.arrays[port.index()];
            let entries = if port.level() == Level::Element { self.chunk } else { 1 };
            let offsets = if call.rows == 1 { address } else { address | stride };
            self.bits(port) == 0 || offsets.is_multiple_of(alignment(entries * self.bits(port) / 8))
        };
        if call.columns.is_multiple_of(self.chunk) && Port::all().all(is_aligned) {
            Access::Aligned
        } else {
            Access::Any
        }
    }

    /// Along an axis that `loops`, a block may take several units in turn.
    fn launch(&self, pass: Pass, call: &Call, loops: [bool; 2]) -> Result<Option<Launch>> {
        let Some(footprint) = self.footprint(pass) else { return Ok(None) };
        let too_large = || Error::GpuLimit(format!("{} x {} needs too many blocks", call.rows, call.columns));
        let (grid, blocks, threads) =
            footprint.cover([call.rows, call.columns], self.chunk, loops).ok_or_else(too_large)?;
        let entry = Entry::Pass(pass, self.access(call));
        Ok(Some(Launch { entry, blocks, threads, args: Args { grid, call: *call } }))
    }
}

fn clear(workspace: u64, slots: u64) -> Option<Launch> {
    let blocks = slots.div_ceil(CLEARING_THREADS).min(1 << 16);
    let grid = Grid { column_leap: blocks * CLEARING_THREADS, ..Grid::default() };
    (slots > 0).then_some(Launch {
        entry: Entry::Clear,
        blocks: [blocks as u32, 1, 1],
        threads: CLEARING_THREADS as u32,
        args: Args { grid, call: Call { workspace, columns: slots, ..Call::default() } },
    })
}

fn check_order(keys: Keys, rows: u64, columns: u64) -> Result<()> {
    if keys.is_ordered && rows * columns > MAX_ORDERED_ELEMENTS {
        return Err(Error::GpuLimit(format!(
            "`peak` takes at most 2^32 - 8 elements, not {rows} x {columns}"
        )));
    }
    Ok(())
}

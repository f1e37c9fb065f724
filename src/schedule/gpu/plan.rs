//! What a host needs to launch a GPU kernel: its passes, their grids and their arguments.
//!
//! A plan is stored in the kernel's manifest, so its fields, [`LaunchArgs`] and the rules in
//! `launches.rs` are a versioned format.

use narrowcast_ir::internal::Port;
use serde::{Deserialize, Serialize};

use super::footprint::{Footprint, Grid, Takes};
use crate::layout::{BLOCKS, Member};
use crate::spec::Spec;

/// The bytes of the workspace that one reduction's key takes.
pub(crate) const SLOT_BYTES: u64 = 8;
pub(crate) const SETUP_THREADS: u64 = 256;
/// How many [partial keys](Plan::has_partials) each reduction has, and so the most blocks that make
/// them. That is about two for each multiprocessor, and few enough for every warp to read them all.
pub(crate) const PARTIALS: u64 = 256;
pub(crate) const PARTIAL_BYTES: u64 = 4;

/// One launch's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pass {
    /// Sums each row into the workspace.
    Sums,
    /// Reduces the tensor into the workspace.
    #[serde(rename = "survey")]
    Reduce,
    /// Writes `x` to the workspace for the fits, if it is not the input.
    Stage,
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
    /// Zeroes the slots, and the padding unless [the operation does](Plan::zeroes_padding). With
    /// groups, it also zeroes the room that they leave over, and writes their table.
    Setup,
    Pass(Pass, Access),
    /// A pass with its [`small`](Sweep::small) footprint. It needs [`Access::Aligned`].
    Small(Pass),
    /// The one of [`Plan::fits`] with this number. Its grid has a row of blocks for each group.
    Fit(usize),
    /// Stores the outputs that follow from what the operation has observed. It has one thread for
    /// each group.
    Finish,
    /// Packs or unpacks [`Plan::blocks`].
    Blocks,
}

impl Entry {
    /// A pass's function for this access. Any other entry has only one.
    pub fn with(self, access: Access) -> Self {
        if let Self::Pass(pass, _) = self {
            Self::Pass(pass, access)
        } else {
            self
        }
    }

    pub fn symbol(self) -> String {
        match self {
            Self::Setup | Self::Finish | Self::Blocks => {
                format!("narrowcast_{self:?}").to_ascii_lowercase()
            }
            Self::Fit(number) => format!("narrowcast_fit_{number}"),
            Self::Pass(pass, access) => pass.symbol(&format!("{access:?}")),
            Self::Small(pass) => pass.symbol("small"),
        }
    }
}

impl Pass {
    fn symbol(self, variant: &str) -> String {
        match self {
            // The name is part of the format of stored kernels.
            Self::Reduce => format!("narrowcast_survey_{variant}"),
            _ => format!("narrowcast_{self:?}_{variant}"),
        }
        .to_ascii_lowercase()
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct DeviceArray<N = u64> {
    pub address: N,
    /// Bytes from one row to the next; 0 for an array per column or tensor. The code works out its
    /// own for a transposed array and for scales in a layout, so these may have 0 too.
    pub stride: N,
}

/// One call, in the device's addresses. The tensor is not empty.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaunchCall<N = u64> {
    pub rows: N,
    pub columns: N,
    pub seed: N,
    pub row_origin: N,
    pub column_origin: N,
    /// The workspace's address. The tensor's slots come first, by group, then the [`Regions`].
    pub workspace: N,
    /// The number of groups: at least 1, and more only for a grouped kernel.
    pub groups: N,
    /// The address of a `u32` for each group, aligned to 4 bytes, or 0 for groups of one size. Each
    /// end is clamped between the previous one and `rows`, and the last counts as `rows`.
    pub group_ends: N,
    pub arrays: [DeviceArray<N>; Port::COUNT],
    /// The address of a `u64` that is added to the seed, aligned to 8 bytes, or 0 for none.
    pub device_seed: N,
}

/// Where the workspace's later parts start.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Regions<N = u64> {
    /// For each group, output and reduction, a row-major grid of slots.
    pub tile_slots: N,
    /// [`Plan::group_words`] for each group, and for the end of the last.
    pub group_table: N,
    /// [`Plan::row_sums`] f32s for each row. The arrays of [`Plan::handed`] follow.
    pub row_sums: N,
}

/// The parameters of every entry, one for each 64-bit word.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaunchArgs<N = u64> {
    pub grid: Grid<N>,
    pub regions: Regions<N>,
    pub call: LaunchCall<N>,
    /// The launch's own grid of blocks, and the threads of each.
    pub blocks: [N; 3],
    pub threads: N,
}

impl LaunchArgs {
    pub const WORDS: usize = size_of::<Self>() / 8;
    /// The words before those of the arrays.
    pub const LEADING_WORDS: usize = std::mem::offset_of!(Self, call.arrays) / 8;
}

impl<N: Copy> LaunchArgs<N> {
    /// The fields, in order.
    pub fn words(self) -> [N; LaunchArgs::WORDS] {
        let Regions {
            tile_slots,
            group_table,
            row_sums,
        } = self.regions;
        let LaunchCall {
            rows,
            columns,
            seed,
            row_origin,
            column_origin,
            workspace,
            groups,
            group_ends,
            arrays,
            device_seed,
        } = self.call;
        let mut words = (self.grid.words().into_iter())
            .chain([tile_slots, group_table, row_sums])
            .chain([
                rows,
                columns,
                seed,
                row_origin,
                column_origin,
                workspace,
                groups,
                group_ends,
            ])
            .chain(
                arrays
                    .into_iter()
                    .flat_map(|array| [array.address, array.stride]),
            )
            .chain([device_seed])
            .chain(self.blocks)
            .chain([self.threads]);
        std::array::from_fn(|_| words.next().expect("each field is a word"))
    }
}

/// The reductions of one level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Keys {
    pub count: u8,
    /// Whether one of the reductions depends on the elements' order.
    pub is_ordered: bool,
}

/// What the code asks of a port's array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Demand {
    /// The bits from one entry to the next if the code accesses the array and it has the tensor's
    /// shape; else 0.
    pub element_bits: u32,
    /// What [`Access::Aligned`] needs its address and stride to be multiples of; 1 if the code does
    /// not access it.
    pub alignment: u64,
    /// Whether `x` is made from the array. [`Pass::Sums`] and [`Pass::Reduce`] access no others.
    pub is_source: bool,
}

/// How a pass goes over the tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sweep {
    pub pass: Pass,
    pub footprint: Footprint,
    /// A footprint with fewer elements for each thread, so that a small tensor fills a GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub small: Option<Footprint>,
    /// How many units a block takes down the rows, and along them.
    pub takes: [Takes; 2],
    /// Contiguous rows whose length is a multiple of this are seen as one long row, which fills
    /// blocks however narrow the tensor is. With 0 they never are.
    pub joins: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// The neighbouring elements of a row that a thread takes at once.
    pub chunk: u64,
    /// The height and width of the first output's tile, in the input. `None` is the whole extent.
    pub tile: [Option<u64>; 2],
    /// Whether a second output's tiles have slots too, after those of the first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gathers_both: bool,
    /// What the code asks of each port's array, in the ports' order.
    pub demands: Vec<Demand>,
    /// What [`Access::Aligned`] needs the rows to be a multiple of. The columns must be one of
    /// `chunk`.
    pub aligned_rows: u64,
    /// No output has padding if the rows and columns are multiples of these. Nothing is a multiple
    /// of 0.
    pub unpadded: [u64; 2],
    /// Whether the operation's own pass zeroes the padding, in place of [`Entry::Setup`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub zeroes_padding: bool,
    /// The tensor-wide reductions of all outputs together.
    pub tensor_keys: Keys,
    /// Whether each of those has [`PARTIALS`] keys in place of a slot. [`Pass::Reduce`] writes them
    /// all, so they need no zeroing, and their readers take the greatest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_partials: bool,
    pub tile_keys: Keys,
    /// How many sums each row has in the workspace.
    pub row_sums: u8,
    /// The 64-bit words that each group has in the table; 0 unless the kernel is grouped.
    pub group_words: u8,
    /// Whether a call ends with [`Entry::Finish`].
    pub finishes: bool,
    pub sweeps: Vec<Sweep>,
    /// The fits of all outputs, in the order in which they run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fits: Vec<FitGrid>,
    /// The arrays of words that the workspace has for the fits: the height and width that each
    /// entry covers in the input. `None` is the whole extent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handed: Vec<[Option<u64>; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocks: Option<BlockParts>,
}

/// The caller's `codes` are ggml's blocks, and the passes have their unpacked parts in the workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BlockParts {
    /// The elements of a block.
    pub elements: u64,
    pub are_written: bool,
    /// For each part, the index of its port and its bytes for one block.
    pub parts: Vec<(usize, u64)>,
}

impl BlockParts {
    pub fn of(spec: &Spec) -> Option<Self> {
        let layout = spec.apart_from_blocks().1?;
        let part = |member: &Member| {
            let port = Port::Part(member.part(&spec.signature.recipe));
            (port.index(), member.bytes() as u64)
        };
        Some(Self {
            elements: layout.elements as u64,
            are_written: spec.writes(BLOCKS),
            parts: layout.members.iter().map(part).collect(),
        })
    }
}

/// How a fit goes over the tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FitGrid {
    /// The height and width that a thread takes in the input. `None` is the whole extent.
    pub tile: [Option<u64>; 2],
    pub threads: u64,
}

/// The slot that holds a key of a tensor-wide reduction, as if from before every element.
pub(crate) fn slot_of(key: u32) -> u64 {
    u64::from(key >> 1) << 33 | u64::from(u32::MAX) << 1 | u64::from(key & 1)
}

pub(crate) fn key_of(slot: u64) -> u32 {
    ((slot >> 33) << 1 | slot & 1) as u32
}

/// The alignment with which `bytes` bytes are accessed: at most 16.
pub(crate) fn alignment(bytes: u64) -> u64 {
    1 << bytes.trailing_zeros().min(4)
}

impl Plan {
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let has_slots = (self.tensor_keys.count > 0 && !self.has_partials)
            || self.sweep(Pass::Gather).is_some();
        let pads = self.unpadded != [1; 2] && !self.zeroes_padding;
        let sets_up = has_slots || pads || self.group_words > 0;
        let variants = |&Sweep { pass, small, .. }: &Sweep| {
            let usual = [Access::Aligned, Access::Any].map(|access| Entry::Pass(pass, access));
            usual.into_iter().chain(small.map(|_| Entry::Small(pass)))
        };
        let passes = self.sweeps.iter().flat_map(variants);
        sets_up
            .then_some(Entry::Setup)
            .into_iter()
            .chain(passes)
            .chain((0..self.fits.len()).map(Entry::Fit))
            .chain(self.finishes.then_some(Entry::Finish))
            .chain(self.blocks.is_some().then_some(Entry::Blocks))
    }

    /// The tiles that have slots, unless [`Pass::Held`] does the operation.
    pub fn gathered_tiles(&self) -> impl Iterator<Item = [Option<u64>; 2]> {
        let [height, width] = self.tile;
        let second = self.gathers_both.then_some([width, height]);
        [self.tile].into_iter().chain(second)
    }

    /// How many parameters the code takes. That of the first release ends before the stored fields.
    pub fn words(&self) -> usize {
        match self.demands.len() {
            Port::COUNT => LaunchArgs::WORDS,
            ports => LaunchArgs::LEADING_WORDS + 2 * ports,
        }
    }

    /// The same plan for tensors of every size, without the variants for small ones.
    pub fn without_small(&self) -> Self {
        let mut plan = self.clone();
        plan.sweeps.iter_mut().for_each(|sweep| sweep.small = None);
        plan
    }

    pub fn sweep(&self, pass: Pass) -> Option<&Sweep> {
        self.sweeps.iter().find(|sweep| sweep.pass == pass)
    }
}

//! The rules that turn a [`Plan`] and a call into launches. They are written over a [`Number`], so
//! that the Rust launcher runs them and the C launcher is printed from them.

use narrowcast_ir::internal::MAX_FITS;

use super::footprint::{Footprint, Grid, MAX_LOOPING_BLOCKS};
use super::plan::{
    Access, Demand, DeviceArray, Entry, FitGrid, Keys, LaunchArgs, LaunchCall, Pass, Plan, Regions,
    Sweep,
};
use super::plan::{PARTIAL_BYTES, PARTIALS, SETUP_THREADS, SLOT_BYTES};
use crate::number::Number;
use crate::{Error, Result};

pub(crate) const MAX_LAUNCHES: usize = 8 + MAX_FITS;
/// The most elements of a tensor. It keeps all arithmetic here within 64 bits.
pub(crate) const MAX_GPU_ELEMENTS: u64 = 1 << 48;
const MAX_SETUP_BLOCKS: u64 = 2048;
/// Past this many blocks, threads take several items each, such as a fit's tiles.
const MAX_ITEM_BLOCKS: u64 = 1 << 20;
/// To zero padding, the setup gets one thread per this many of the tensor's elements.
const ELEMENTS_PER_SETUP_THREAD: u64 = 1024;
/// The most elements of a small tensor: 256 rows of 8192. With more, the usual blocks fill a GPU.
const MAX_SMALL_ELEMENTS: u64 = 1 << 21;
/// A tensor of few rows has mostly padding. Its grid covers so many rows, to share that work out.
const ROWS_FOR_PADDING: u64 = 32;
/// The most elements of an ordered reduction. A slot has 32 bits for an element's position, which
/// counts from 1 and runs on to the end of a chunk.
const MAX_ORDERED_ELEMENTS: u64 = u32::MAX as u64 - 7;

/// Why a shape is refused.
#[derive(Clone, Copy)]
pub(crate) enum GpuLimit {
    Blocks,
    OrderedElements,
}

/// Takes a call's launches, in the order in which they run on one stream.
pub(crate) trait LaunchList<N> {
    type Error;

    /// Adds a launch. For a pass, `is_aligned` overrides the [`Access`] that `entry` names.
    fn add(&mut self, entry: Entry, is_aligned: N, args: LaunchArgs<N>);

    fn refuse_if(
        &mut self,
        condition: N,
        limit: GpuLimit,
        shape: [N; 2],
    ) -> Result<(), Self::Error>;

    fn when(
        &mut self,
        condition: N,
        body: impl FnOnce(&mut Self) -> Result<(), Self::Error>,
    ) -> Result<(), Self::Error>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Launch {
    pub entry: Entry,
    pub blocks: [u32; 3],
    /// The threads of a block, which has one dimension and only static shared memory.
    pub threads: u32,
    pub args: LaunchArgs,
}

/// The launches of one call, in an array because launching must not allocate.
#[derive(Default)]
pub(crate) struct Launches([Option<Launch>; MAX_LAUNCHES]);

impl Launches {
    fn of(list: impl FnOnce(&mut Self) -> Result<()>) -> Result<Launches> {
        let mut launches = Self::default();
        list(&mut launches)?;
        Ok(launches)
    }
}

impl IntoIterator for Launches {
    type Item = Launch;
    type IntoIter = std::iter::Flatten<std::array::IntoIter<Option<Launch>, MAX_LAUNCHES>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter().flatten()
    }
}

impl LaunchList<u64> for Launches {
    type Error = Error;

    fn add(&mut self, entry: Entry, is_aligned: u64, args: LaunchArgs) {
        let entry = entry.with(if is_aligned != 0 {
            Access::Aligned
        } else {
            Access::Any
        });
        let free = self
            .0
            .iter_mut()
            .find(|slot| slot.is_none())
            .expect("a call has few launches");
        *free = Some(Launch {
            entry,
            blocks: args.blocks.map(|extent| extent as u32),
            threads: args.threads as u32,
            args,
        });
    }

    fn refuse_if(
        &mut self,
        condition: u64,
        limit: GpuLimit,
        [rows, columns]: [u64; 2],
    ) -> Result<()> {
        Err(Error::GpuLimit(match limit {
            _ if condition == 0 => return Ok(()),
            GpuLimit::Blocks => format!("{rows} x {columns} needs too many blocks"),
            GpuLimit::OrderedElements => {
                format!("`peak` takes at most 2^32 - 8 elements, not {rows} x {columns}")
            }
        }))
    }

    fn when(&mut self, condition: u64, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if condition != 0 { body(self) } else { Ok(()) }
    }
}

impl Plan {
    /// The launches of the whole operation.
    pub fn launches(&self, call: &LaunchCall) -> Result<Launches> {
        Launches::of(|list| self.list_launches(list, call))
    }

    /// Folds the input into the tensor's slots, which hold zero or an earlier piece's keys, or
    /// writes its partial keys.
    pub fn reduction_launches(&self, call: &LaunchCall) -> Result<Launches> {
        Launches::of(|list| {
            if self.group_words > 0 {
                // The call has no outputs to pad.
                let source = |port: usize| {
                    if self
                        .demands
                        .get(port)
                        .is_some_and(|demand| demand.is_source)
                    {
                        call.arrays[port]
                    } else {
                        DeviceArray::default()
                    }
                };
                let sources = LaunchCall {
                    arrays: std::array::from_fn(source),
                    ..*call
                };
                self.add_setup(list, &sources, self.regions(call).tile_slots)?;
            }
            self.add_tensor_reduction(list, call)
        })
    }

    /// The operation on a piece of a tensor, whose slots are already in the workspace.
    pub fn launches_after_reduction(&self, call: &LaunchCall) -> Result<Launches> {
        Launches::of(|list| {
            self.add_setup(list, call, self.regions(call).tile_slots)?;
            self.add_pass(list, Pass::Sums, call)?;
            self.add_operation(list, call)
        })
    }

    /// Lists the whole operation's launches.
    pub fn list_launches<N: Number<u64>, L: LaunchList<N>>(
        &self,
        list: &mut L,
        call: &LaunchCall<N>,
    ) -> Result<(), L::Error> {
        let first_slot = if self.has_partials {
            self.regions(call).tile_slots
        } else {
            call.workspace
        };
        self.add_setup(list, call, first_slot)?;
        self.add_tensor_reduction(list, call)?;
        self.add_operation(list, call)
    }

    /// The workspace for a call's shape and number of groups. It must be aligned to [`SLOT_BYTES`].
    pub fn workspace_bytes<N: Number<u64>>(&self, call: &LaunchCall<N>) -> N {
        let zero = call.rows.constant(0);
        // An empty tensor's other side may be huge, and overflow below. Make both 0.
        let [rows, columns] =
            [call.rows, call.columns].map(|side| (call.rows * call.columns).select(side, zero));
        let regions = self.regions(&LaunchCall {
            rows,
            columns,
            workspace: zero,
            ..*call
        });
        let whole = [rows, columns, call.groups];
        let parts = self.blocks.as_ref().map_or(0, |blocks| blocks.parts.len());
        rows.select(self.block_part_start(regions.row_sums, whole, parts), zero)
    }

    /// The address of the part of [`blocks`](Self::blocks) with this number, as
    /// [`handed_start`](Self::handed_start) gives it for the arrays before them.
    pub fn block_part_start<N: Number<u64>>(&self, row_sums: N, whole: [N; 3], number: usize) -> N {
        let after_handed = self.handed_start(row_sums, whole, self.handed.len());
        let Some(blocks) = &self.blocks else {
            return after_handed;
        };
        let count = whole[0] * (whole[1] / blocks.elements);
        let sizes = blocks.parts.iter().map(|&(_, bytes)| count * bytes);
        array_start(after_handed, sizes, number)
    }

    /// The address of the one of [`handed`](Self::handed) with this number, in a call of these rows,
    /// columns and groups. One past the last gives their end.
    pub fn handed_start<N: Number<u64>>(
        &self,
        row_sums: N,
        [rows, columns, groups]: [N; 3],
        number: usize,
    ) -> N {
        let after_sums = row_sums + rows * (4 * u64::from(self.row_sums));
        if self.handed.is_empty() {
            return after_sums;
        }
        let size = |&tile| handed_offset(tile, [rows, columns, groups]);
        array_start(after_sums, self.handed.iter().map(size), number)
    }

    /// Whether the `Held` pass does the operation.
    fn is_held<N: Number<u64>>(&self, columns: N) -> N {
        self.sweep(Pass::Held)
            .map_or(columns.known(false), |sweep| {
                sweep.footprint.holds(columns, self.chunk)
            })
    }

    /// Lays out the workspace:
    ///
    /// ```text
    /// | the tensor's slots or partial keys | tile_slots | group_table | row_sums | handed arrays | parts of blocks |
    /// ```
    fn regions<N: Number<u64>>(
        &self,
        &LaunchCall {
            rows,
            columns,
            groups,
            workspace,
            ..
        }: &LaunchCall<N>,
    ) -> Regions<N> {
        // Every group may end in a ragged row of tiles.
        let count = |[height, width]: [Option<u64>; 2]| {
            let down = height.map_or(groups, |height| (rows + groups * (height - 1)) / height);
            down * width.map_or(rows.constant(1), |width| columns.pieces_of(width))
        };
        let gathered = self.gathered_tiles().map(count).reduce(|x, y| x + y);
        let none = rows.constant(0);
        let tiles = self.is_held(columns).select(none, gathered.unwrap_or(none));
        let reductions = u64::from(self.tensor_keys.count);
        let tile_slots = if self.has_partials {
            // They may start 8 bytes into the workspace.
            workspace + (8 + reductions * PARTIALS * PARTIAL_BYTES)
        } else {
            workspace + groups * (SLOT_BYTES * reductions)
        };
        let group_table = tile_slots + tiles * (SLOT_BYTES * u64::from(self.tile_keys.count));
        Regions {
            tile_slots,
            group_table,
            row_sums: group_table + (groups + 1) * (8 * u64::from(self.group_words)),
        }
    }

    /// Adds the setup, if it has work. It zeroes the slots from `first_slot` on.
    fn add_setup<N: Number<u64>, L: LaunchList<N>>(
        &self,
        list: &mut L,
        call: &LaunchCall<N>,
        first_slot: N,
    ) -> Result<(), L::Error> {
        if self.entries().all(|entry| entry != Entry::Setup) {
            return Ok(());
        }
        let number = |number| call.rows.constant(number);
        let regions = self.regions(call);
        let slots = (regions.group_table - first_slot) / SLOT_BYTES;
        // Without groups, only kernels that are stored in version 1 leave their padding to the setup.
        let [height, width] = if self.zeroes_padding {
            [1; 2]
        } else {
            self.unpadded
        };
        let is_unpadded = is_multiple(call.rows, height) & is_multiple(call.columns, width);
        let elements = if self.group_words > 0 {
            self.padded_elements_of_groups(call)
        } else {
            is_unpadded.select(number(0), call.rows * call.columns)
        };
        let threads = slots + elements / ELEMENTS_PER_SETUP_THREAD;
        let blocks = threads
            .pieces_of(SETUP_THREADS)
            .larger(number(1))
            .smaller(number(MAX_SETUP_BLOCKS));
        let grid = Grid {
            column_leap: blocks * SETUP_THREADS,
            ..Grid::filled(number(0))
        };
        let args = LaunchArgs {
            grid,
            regions,
            call: LaunchCall {
                workspace: first_slot,
                ..*call
            },
            blocks: [blocks, number(1), number(1)],
            threads: number(SETUP_THREADS),
        };
        let is_idle = slots.is_zero() & is_unpadded & slots.known(self.group_words == 0);
        list.when(is_idle.is_zero(), |list| {
            list.add(Entry::Setup, slots.known(false), args);
            Ok(())
        })
    }

    /// About how many elements the arrays would hold that the setup zeroes for groups. Each group
    /// may add a band of padding, whatever the tensor's own shape.
    fn padded_elements_of_groups<N: Number<u64>>(&self, call: &LaunchCall<N>) -> N {
        /// Even without padding, a group has entries of its own.
        const LEAST_ROWS: u64 = 16;
        /// Each side alone then asks for the most blocks.
        const LONGEST: u64 = MAX_SETUP_BLOCKS * SETUP_THREADS * ELEMENTS_PER_SETUP_THREAD;
        let number = |number| call.rows.constant(number);
        let [band, width] = self.unpadded.map(|side| side.min(LONGEST));
        let own_rows = call.rows * u64::from(self.unpadded != [1; 2]);
        let rows = own_rows + call.groups * band.max(LEAST_ROWS);
        rows.smaller(number(LONGEST)) * (call.columns + width).smaller(number(LONGEST))
    }

    fn add_tensor_reduction<N: Number<u64>, L: LaunchList<N>>(
        &self,
        list: &mut L,
        call: &LaunchCall<N>,
    ) -> Result<(), L::Error> {
        check_order(list, self.tensor_keys, [call.rows, call.columns])?;
        self.add_pass(list, Pass::Sums, call)?;
        self.add_pass(list, Pass::Reduce, call)
    }

    /// Adds all that follows the tensor's reduction.
    fn add_operation<N: Number<u64>, L: LaunchList<N>>(
        &self,
        list: &mut L,
        call: &LaunchCall<N>,
    ) -> Result<(), L::Error> {
        let Some(blocks) = &self.blocks else {
            return self.add_steps(list, call);
        };
        let row_sums = self.regions(call).row_sums;
        let whole = [call.rows, call.columns, call.groups];
        let across = call.columns / blocks.elements;
        let mut in_parts = *call;
        for (number, &(port, bytes)) in blocks.parts.iter().enumerate() {
            in_parts.arrays[port] = DeviceArray {
                address: self.block_part_start(row_sums, whole, number),
                stride: across * bytes,
            };
        }
        let one = call.rows.constant(1);
        let add_blocks = |list: &mut L| {
            self.add_items(
                list,
                Entry::Blocks,
                [call.rows * across, one],
                SETUP_THREADS,
                call,
            );
        };
        if blocks.are_written {
            self.add_steps(list, &in_parts)?;
            add_blocks(list);
            Ok(())
        } else {
            add_blocks(list);
            self.add_steps(list, &in_parts)
        }
    }

    fn add_steps<N: Number<u64>, L: LaunchList<N>>(
        &self,
        list: &mut L,
        call: &LaunchCall<N>,
    ) -> Result<(), L::Error> {
        let number = |number| call.rows.constant(number);
        let side = |axis: usize, length: N| {
            self.tile[axis].map_or(length, |size| length.smaller(number(size)))
        };
        check_order(
            list,
            self.tile_keys,
            [side(0, call.rows), side(1, call.columns)],
        )?;
        self.add_pass(list, Pass::Stage, call)?;
        (0..self.fits.len()).for_each(|fit| self.add_fit(list, fit, call));
        let is_held = self.is_held(call.columns);
        list.when(is_held, |list| self.add_pass(list, Pass::Held, call))?;
        list.when(is_held.is_zero(), |list| {
            self.add_pass(list, Pass::Gather, call)?;
            self.add_pass(list, Pass::Streamed, call)
        })?;
        if self.finishes {
            let args = LaunchArgs {
                grid: Grid::filled(number(0)),
                regions: self.regions(call),
                call: *call,
                blocks: [call.groups, number(1), number(1)],
                threads: number(1),
            };
            list.add(Entry::Finish, is_held.known(false), args);
        }
        Ok(())
    }

    fn add_fit<N: Number<u64>>(
        &self,
        list: &mut impl LaunchList<N>,
        fit: usize,
        call: &LaunchCall<N>,
    ) {
        let number = |number| call.rows.constant(number);
        let FitGrid { tile, threads } = self.fits[fit];
        let count =
            |axis: usize, length: N| tile[axis].map_or(number(1), |side| length.pieces_of(side));
        let tiles = count(0, call.rows.divide_up(call.groups)) * count(1, call.columns);
        self.add_items(list, Entry::Fit(fit), [tiles, call.groups], threads, call);
    }

    /// Adds a launch whose threads each take one item at a time, with a row of blocks for each group.
    fn add_items<N: Number<u64>>(
        &self,
        list: &mut impl LaunchList<N>,
        entry: Entry,
        [items, groups]: [N; 2],
        threads: u64,
        call: &LaunchCall<N>,
    ) {
        let number = |number| call.rows.constant(number);
        let blocks = items.pieces_of(threads).smaller(number(MAX_ITEM_BLOCKS));
        let args = LaunchArgs {
            grid: Grid {
                column_leap: blocks * threads,
                ..Grid::filled(number(0))
            },
            regions: self.regions(call),
            call: *call,
            blocks: [blocks, groups, number(1)],
            threads: number(threads),
        };
        list.add(entry, blocks.known(false), args);
    }

    /// Adds a pass, if the plan has it.
    fn add_pass<N: Number<u64>, L: LaunchList<N>>(
        &self,
        list: &mut L,
        pass: Pass,
        whole: &LaunchCall<N>,
    ) -> Result<(), L::Error> {
        let Some(&Sweep {
            footprint,
            small,
            takes,
            joins,
            ..
        }) = self.sweep(pass)
        else {
            return Ok(());
        };
        let one = whole.rows.constant(1);
        let is_accessed =
            |demand: &Demand| demand.is_source || !matches!(pass, Pass::Sums | Pass::Reduce);
        let arrays = || {
            self.demands
                .iter()
                .zip(whole.arrays)
                .filter(|(demand, _)| is_accessed(demand))
        };

        // Contiguous rows are joined into one long row, which fills blocks in a narrow tensor.
        let of_elements = arrays().filter(|(demand, _)| demand.element_bits != 0);
        let is_joined =
            of_elements.fold(is_multiple(whole.columns, joins), |all, (demand, array)| {
                all & (array.stride * 8).equals(whole.columns * u64::from(demand.element_bits))
            });
        let rows = is_joined.select(one, whole.rows);
        let columns = is_joined.select(whole.rows * whole.columns, whole.columns);

        let is_whole = is_multiple(rows, self.aligned_rows) & is_multiple(columns, self.chunk);
        let is_one_row = rows.equals(one);
        let is_aligned = arrays().filter(|(demand, _)| demand.alignment > 1).fold(
            is_whole,
            |all, (demand, array)| {
                all & is_multiple(
                    is_one_row.select(array.address, array.address | array.stride),
                    demand.alignment,
                )
            },
        );

        let zeroes_padding = self.zeroes_padding && matches!(pass, Pass::Held | Pass::Streamed);
        let covered_rows = if zeroes_padding && self.unpadded[0] > ROWS_FOR_PADDING {
            rows.larger(rows.constant(ROWS_FOR_PADDING))
        } else {
            rows
        };
        let most_blocks = if self.has_partials && pass == Pass::Reduce {
            PARTIALS
        } else {
            MAX_LOOPING_BLOCKS
        };
        let add = |list: &mut L, entry, footprint: Footprint| {
            let shape = [covered_rows, columns];
            let cover = footprint.cover(shape, whole.groups, self.chunk, takes, most_blocks);
            list.refuse_if(cover.is_too_large, GpuLimit::Blocks, [rows, columns])?;
            let args = LaunchArgs {
                grid: cover.grid,
                regions: self.regions(whole),
                call: LaunchCall {
                    rows,
                    columns,
                    ..*whole
                },
                blocks: cover.blocks,
                threads: cover.threads,
            };
            list.add(entry, is_aligned, args);
            Ok(())
        };
        let add_usual = |list: &mut L| add(list, Entry::Pass(pass, Access::Any), footprint);
        let Some(small) = small else {
            return add_usual(list);
        };
        let is_small = is_aligned
            & (rows * columns).is_below(rows.constant(MAX_SMALL_ELEMENTS + 1))
            & small.holds(columns, self.chunk);
        list.when(is_small, |list| add(list, Entry::Small(pass), small))?;
        list.when(is_small.is_zero(), add_usual)
    }
}

/// The address of the tensor's partial keys for the reduction with this number.
pub(crate) fn partials_start<N: Number<u64>>(workspace: N, reduction: usize) -> N {
    workspace.pieces_of(16) * 16 + reduction as u64 * PARTIALS * PARTIAL_BYTES
}

/// Where the one with this number starts, among arrays of these sizes that follow an address, each
/// aligned to 16. One past the last gives their end.
fn array_start<N: Number<u64>>(
    after: N,
    sizes: impl ExactSizeIterator<Item = N>,
    number: usize,
) -> N {
    // The workspace may start 8 bytes past a multiple of 16, so its size allows for that.
    let first = if number == sizes.len() {
        after + 16
    } else {
        after.pieces_of(16) * 16
    };
    sizes
        .take(number)
        .fold(first, |start, bytes| start + bytes.pieces_of(16) * 16)
}

/// The bytes of a handed array that come before the group with this number and first row. Each
/// group has a spare row of entries, since it may end in a ragged one.
pub(crate) fn handed_offset<N: Number<u64>>(
    [height, width]: [Option<u64>; 2],
    [top, columns, group]: [N; 3],
) -> N {
    let down = height.map_or(group, |height| top / height + group);
    down * width.map_or(columns.constant(1), |width| columns.pieces_of(width)) * 4
}

/// Whether `number` is a multiple of `of`. Nothing is a multiple of 0.
fn is_multiple<N: Number<u64>>(number: N, of: u64) -> N {
    if of == 0 {
        number.known(false)
    } else {
        (number % of).is_zero()
    }
}

fn check_order<N: Number<u64>, L: LaunchList<N>>(
    list: &mut L,
    keys: Keys,
    [rows, columns]: [N; 2],
) -> Result<(), L::Error> {
    let is_too_large =
        rows.known(keys.is_ordered) & rows.constant(MAX_ORDERED_ELEMENTS).is_below(rows * columns);
    list.refuse_if(is_too_large, GpuLimit::OrderedElements, [rows, columns])
}

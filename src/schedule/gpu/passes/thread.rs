//! What a thread knows: the call's arguments, and where its chunks are.

use std::mem::offset_of;
use std::ops::{Index, IndexMut};

use narrowcast_ir::internal::lane::Program;
use narrowcast_ir::internal::{MAX_ROW_SUMS, Port};

use super::shared::SharedMemory;
use crate::layout::Placement;
use crate::loops::{BOOL, Builder, GLOBAL, I32, I64, IntoValue, Value};
use crate::schedule::gpu::arrangement::{Arrangement, Team};
use crate::schedule::gpu::footprint::{Across, Footprint, Walk};
use crate::schedule::gpu::kernel::GpuKernel;
use crate::schedule::gpu::launches::handed_offset;
use crate::schedule::gpu::plan::{Access, DeviceArray, LaunchArgs, Pass, Plan};
use crate::schedule::gpu::tiled::Tiled;
use crate::schedule::lanes::{Holder, Lanes};
use crate::schedule::stage::uses_coordinates;

/// The parameter that holds a field of [`LaunchArgs`].
macro_rules! argument {
    ($words:expr, $($field:tt)+) => {
        $words[std::mem::offset_of!(crate::schedule::gpu::plan::LaunchArgs, $($field)+) / 8]
    };
}
pub(super) use argument;

/// A function's parameters, by the numbers of the words of its [`LaunchArgs`]. They may have been
/// narrowed to one group.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    words: [Value<'a>; LaunchArgs::WORDS],
    /// The whole call's rows, columns and groups, and the address of its sums over rows.
    whole: [Value<'a>; 3],
    row_sums: Value<'a>,
    /// The group's first row and its number.
    pub group: [Value<'a>; 2],
}

impl<'a> Words<'a> {
    pub fn new(params: &[Value<'a>]) -> Self {
        Self {
            words: std::array::from_fn(|word| params[word]),
            whole: [
                argument!(params, call.rows),
                argument!(params, call.columns),
                argument!(params, call.groups),
            ],
            row_sums: argument!(params, regions.row_sums),
            group: [params[0].b.word(0); 2],
        }
    }

    /// The block's number in its launch, how many blocks that has, and the threads of each.
    pub fn launch(&self) -> [Value<'a>; 3] {
        let b = self[0].b;
        let [x, y, z] = [0, 1, 2].map(|axis| b.block_index(axis).unsigned(I64));
        let [width, height, depth] =
            [0, 1, 2].map(|axis| self[offset_of!(LaunchArgs, blocks) / 8 + axis]);
        [
            (z * height + y) * width + x,
            depth * height * width,
            argument!(self, threads),
        ]
    }

    /// The seed of a program, with the word in the device's memory if it rounds stochastically.
    pub fn seed(&self, program: &Program) -> Value<'a> {
        let seed = argument!(self, call.seed);
        if !uses_coordinates(program) {
            return seed;
        }
        let address = argument!(self, call.device_seed);
        let with_word = || vec![seed + address.cast(GLOBAL).load_aligned(I64, 8)];
        seed.b.branch(address, with_word, || vec![seed])[0]
    }

    /// The address of the group's share of the handed array with this number.
    pub fn handed(&self, plan: &Plan, number: usize) -> Value<'a> {
        let [top, group] = self.group;
        let start = plan.handed_start(self.row_sums, self.whole, number);
        (start + handed_offset(plan.handed[number], [top, self.whole[1], group])).cast(GLOBAL)
    }

    /// The address of the part of ggml's blocks with this number.
    pub fn block_part(&self, plan: &Plan, number: usize) -> Value<'a> {
        plan.block_part_start(self.row_sums, self.whole, number)
            .cast(GLOBAL)
    }
}

impl<'a> Index<usize> for Words<'a> {
    type Output = Value<'a>;

    fn index(&self, word: usize) -> &Value<'a> {
        &self.words[word]
    }
}

impl IndexMut<usize> for Words<'_> {
    fn index_mut(&mut self, word: usize) -> &mut Self::Output {
        &mut self.words[word]
    }
}

/// The numbers of the parameters that hold a port's address and its stride.
pub(super) fn words_of(port: Port) -> [usize; 2] {
    let array = offset_of!(LaunchArgs, call.arrays) + port.index() * size_of::<DeviceArray>();
    [
        offset_of!(DeviceArray, address),
        offset_of!(DeviceArray, stride),
    ]
    .map(|field| (array + field) / 8)
}

/// The call's rows and columns.
pub(super) fn shape<'a>(words: &Words<'a>) -> [Value<'a>; 2] {
    [argument!(words, call.rows), argument!(words, call.columns)]
}

/// One GPU thread. Its rows and columns are those of one group, and after
/// [`mirrored`](Self::mirrored) those of the group's transpose.
#[derive(Clone, Copy)]
pub(super) struct Thread<'a> {
    pub b: &'a Builder,
    pub kernel: &'a GpuKernel,
    /// The output that the thread is working on.
    pub tiled: &'a Tiled,
    pub footprint: Footprint,
    pub team: Team,
    pub pass: Pass,
    pub access: Access,
    /// The function's own access, which holds for tiles' entries even where it fails for chunks.
    pub entry_access: Access,
    pub words: Words<'a>,
    /// The group's rows and columns, as the input has them.
    pub upright_shape: [Value<'a>; 2],
    /// The elements of a chunk.
    pub chunk: usize,
    /// The thread's number in its block, and its place in the block's rectangle of threads.
    pub number: Value<'a>,
    pub x: Value<'a>,
    pub y: Value<'a>,
    /// The width of the block's rectangle of threads.
    pub across: Value<'a>,
    /// The first row and column of the block's unit.
    pub corner: [Value<'a>; 2],
    pub shared: &'a SharedMemory<'a>,
    /// The sums of the thread's row that are in registers instead of the workspace.
    pub sums: [Option<Value<'a>>; MAX_ROW_SUMS],
}

/// Where a thread's first chunk lies in one unit, and how far the unit and the tensor reach from
/// there.
#[derive(Clone, Copy)]
pub(super) struct FirstChunk<'a> {
    pub row: Value<'a>,
    pub column: Value<'a>,
    rows_left: Value<'a>,
    columns_left: Value<'a>,
    /// Whether the first chunk exists, and stands in for those that do not.
    fills_in: bool,
}

impl FirstChunk<'_> {
    pub fn filling_in(self, fills_in: bool) -> Self {
        Self { fills_in, ..self }
    }
}

/// Where one chunk lies.
#[derive(Clone, Copy)]
pub(super) struct ChunkPlace<'a> {
    pub start: FirstChunk<'a>,
    /// The rows or columns from the thread's first chunk to this one.
    pub distance: Value<'a>,
    pub row: Value<'a>,
    pub column: Value<'a>,
    pub exists: Value<'a>,
    /// How many of the chunk's elements exist, if any do.
    pub length: Value<'a>,
}

impl<'a> Thread<'a> {
    pub fn new(
        kernel: &'a GpuKernel,
        Arrangement {
            pass,
            footprint,
            team,
        }: Arrangement,
        access: Access,
        words: Words<'a>,
        corner: [Value<'a>; 2],
        shared: &'a SharedMemory,
    ) -> Self {
        let b = words[0].b;
        let [across, across_bits] = match footprint.across {
            Across::Fixed(across) => {
                [across, across.ilog2().into()].map(|number| b.value(I32, number))
            }
            _ => [
                argument!(words, grid.across),
                argument!(words, grid.across_bits),
            ]
            .map(|word| word.unsigned(I32)),
        };
        let number = b.thread_index();
        let y = number >> across_bits;
        Self {
            b,
            kernel,
            tiled: &kernel.outputs[0],
            footprint,
            team,
            pass,
            access,
            entry_access: access,
            words,
            upright_shape: shape(&words),
            chunk: kernel.plan.chunk as usize,
            number,
            x: number - (y << across_bits),
            y,
            across,
            corner,
            shared,
            sums: [None; MAX_ROW_SUMS],
        }
    }

    /// The same thread at work on one of the kernel's outputs.
    pub fn on(&self, tiled: &'a Tiled) -> Self {
        let is_in_square =
            self.kernel.has_squares && !matches!(self.pass, Pass::Reduce | Pass::Stage);
        Self {
            tiled,
            team: if is_in_square {
                Team::in_square(tiled.size)
            } else {
                self.team
            },
            ..*self
        }
    }

    /// The same thread in another unit.
    pub fn at(&self, corner: [Value<'a>; 2]) -> Self {
        Self { corner, ..*self }
    }

    /// The same thread in the transpose of its square.
    pub fn mirrored(&self) -> Self {
        let mut words = self.words;
        [argument!(words, call.columns), argument!(words, call.rows)] = self.shape();
        argument!(words, call.row_origin) = argument!(self.words, call.column_origin);
        argument!(words, call.column_origin) = argument!(self.words, call.row_origin);
        let has_whole_chunks = self.kernel.plan.aligned_rows > 1;
        let access = if has_whole_chunks {
            self.access
        } else {
            Access::Any
        };
        Self {
            words,
            access,
            corner: [self.corner[1], self.corner[0]],
            ..*self
        }
    }

    pub fn shape(&self) -> [Value<'a>; 2] {
        shape(&self.words)
    }

    /// The number of the workspace's array that stands at a port, if one does.
    pub fn handed_number(&self, port: Port) -> Option<usize> {
        // The pass that stages `x` writes it as its output.
        let port = match port {
            Port::Output if self.pass == Pass::Stage => Port::Input,
            Port::Handed(_) => port,
            _ => return None,
        };
        self.kernel.handed_number(self.tiled.axis, port)
    }

    pub fn placement(&self, port: Port) -> Placement {
        self.handed_number(port).map_or_else(
            || self.kernel.placement(port),
            |number| self.kernel.handed[number].placement,
        )
    }

    pub fn bits(&self, port: Port) -> usize {
        self.placement(port).entry_bits as usize
    }

    /// A number as an `i32`, the type of all counts within a block.
    pub fn int(&self, number: impl IntoValue) -> Value<'a> {
        self.b.value(I32, number)
    }

    /// A chunk's lanes, of which no value is known yet.
    pub fn lanes(&self, program: &'a Program) -> Lanes<'a> {
        Lanes::new(self.b, program, Holder::Thread { x: self.x }, self.chunk)
    }

    /// An array in shared memory with `bytes_each` bytes for each thread.
    pub fn shared_array(&self, bytes_each: usize) -> Value<'a> {
        self.shared
            .take(bytes_each * self.footprint.most_threads() as usize)
    }

    /// The thread's first chunk in its unit.
    pub fn start(&self) -> FirstChunk<'a> {
        self.start_of(self.corner, self.x)
    }

    /// The first chunk of the thread at `x` in this one's row of threads, in the unit with that
    /// corner.
    pub fn start_of(&self, corner: [Value<'a>; 2], x: Value<'a>) -> FirstChunk<'a> {
        let Footprint {
            walk,
            chunks,
            band,
            strip,
            ..
        } = self.footprint;
        let rows_each = if walk == Walk::Down { chunks } else { 1 };
        let down = self.y * rows_each;
        let left = strip.map_or(self.int(0), |strip| x / strip.threads * strip.columns);
        let within = strip.map_or(x, |strip| x % strip.threads) * self.chunk;
        let row = corner[0] + down.unsigned(I64);
        let column = corner[1] + (left + within).unsigned(I64);
        // Both are far below 2^31, as is the distance by which a grid can overshoot the tensor.
        let most_rows = band.map_or(self.int(rows_each), |band| self.int(band) - down);
        let most_columns = match strip {
            Some(strip)
                if !strip
                    .columns
                    .is_multiple_of(strip.threads * self.chunk as u64) =>
            {
                self.int(strip.columns) - within
            }
            Some(strip) => self.int(strip.columns),
            None => self.int(i32::MAX),
        };
        let [rows, columns] = self.shape();
        let rows_left = (rows - row).signed_min(most_rows.signed(I64)).signed(I32);
        let columns_left = (columns - column)
            .signed_min(most_columns.signed(I64))
            .signed(I32);
        FirstChunk {
            row,
            column,
            rows_left,
            columns_left,
            fills_in: false,
        }
    }

    /// The place of one of the thread's chunks, by its number.
    pub fn place(&self, start: FirstChunk<'a>, chunk: impl IntoValue) -> ChunkPlace<'a> {
        let chunk = self.int(chunk);
        if start.fills_in {
            let start = start.filling_in(false);
            let chunk = self.place(start, chunk).exists.select(chunk, 0);
            return ChunkPlace {
                exists: self.b.value(BOOL, 1),
                ..self.place(start, chunk)
            };
        }
        let FirstChunk {
            mut row,
            mut column,
            rows_left,
            columns_left,
            ..
        } = start;
        let is_down = self.footprint.walk == Walk::Down;
        let threads = self
            .footprint
            .strip
            .map_or(self.across, |strip| self.int(strip.threads));
        let distance = if is_down {
            chunk
        } else {
            chunk * (threads * self.chunk)
        };
        let (along, aside) = if is_down {
            (rows_left, columns_left)
        } else {
            (columns_left, rows_left)
        };
        let exists = aside.is_greater(0) & distance.is_less(along);
        let moved = if is_down { &mut row } else { &mut column };
        *moved = *moved + distance.unsigned(I64);
        let length = match self.access {
            Access::Aligned => self.int(self.chunk),
            Access::Any => (if is_down {
                columns_left
            } else {
                columns_left - distance
            })
            .signed_min(self.chunk),
        };
        ChunkPlace {
            start,
            distance,
            row,
            column,
            exists,
            length,
        }
    }

    pub fn places(&self, start: FirstChunk<'a>) -> Vec<ChunkPlace<'a>> {
        (0..self.footprint.chunks)
            .map(|chunk| self.place(start, chunk))
            .collect()
    }

    pub fn supply_position(&self, lanes: &mut Lanes<'a>, place: ChunkPlace<'a>) {
        let row = place.row + argument!(self.words, call.row_origin);
        lanes.set_position(
            row,
            place.column + argument!(self.words, call.column_origin),
        );
    }
}

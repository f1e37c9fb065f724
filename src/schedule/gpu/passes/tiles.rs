//! The values of the tensor and of tiles, and their way to the threads that need them.

use narrowcast_ir::internal::lane::Op;
use narrowcast_ir::internal::{Axis, Level, Port, Store, Value as Lane};
use narrowcast_ir::{Extent, Tile};

use super::chunks::{any_bit, choose};
use super::keys::TeamReducer;
use super::partials;
use super::thread::{ChunkPlace, Thread, argument};
use crate::loops::{GLOBAL, I64, Value};
use crate::schedule::gpu::arrangement::Team;
use crate::schedule::gpu::footprint::Walk;
use crate::schedule::gpu::plan::{Pass, SLOT_BYTES};
use crate::schedule::lanes::Lanes;

/// The tile that one lane of a chunk lies in.
pub(super) struct TileAt<'a> {
    /// The tile's row and column in the grid of tiles.
    pub index: [Value<'a>; 2],
    pub exists: Value<'a>,
    /// The lane's row and column in the tensor, and within the tile.
    element: [Value<'a>; 2],
    within: [Value<'a>; 2],
}

impl<'a> Thread<'a> {
    /// The lanes that a tile's value has in a chunk: one, or one for each element.
    pub fn tile_lanes(&self) -> usize {
        if self.tiled.size[1].is_none_or(|width| width.is_multiple_of(self.chunk as u64)) {
            1
        } else {
            self.chunk
        }
    }

    pub fn tile_at(&self, place: ChunkPlace<'a>, lane: usize) -> TileAt<'a> {
        let element = [place.row, place.column + lane];
        let size = self.tiled.size;
        let mut within =
            [0, 1].map(|axis| size[axis].map_or(element[axis], |size| element[axis] % size));
        // LLVM cannot know that a chunk starts at a multiple of its length.
        if let Some(width) = size[1].filter(|&width| (self.chunk as u64).is_multiple_of(width)) {
            within[1] = self.b.word(lane as u64 % width);
        }
        TileAt {
            index: [0, 1]
                .map(|axis| size[axis].map_or(self.b.word(0), |size| element[axis] / size)),
            exists: place.exists & place.length.is_greater(lane),
            element,
            within,
        }
    }

    /// The slot of the tensor's reduction with this number, or of a tile's.
    pub fn slot_address(&self, reduction: usize, tile: Option<[Value<'a>; 2]>) -> Value<'a> {
        let Some([row, column]) = tile else {
            let slots = argument!(self.words, call.workspace).cast(GLOBAL);
            return slots + (self.tiled.first_slot + reduction) as u64 * SLOT_BYTES;
        };
        let counts = |tile: [Option<u64>; 2], shape: [Value<'a>; 2]| {
            [0, 1].map(|axis| tile[axis].map_or(self.b.word(1), |size| shape[axis].div_ceil(size)))
        };
        let [down, across] = counts(self.tiled.size, self.shape());
        let mut slot = (down * reduction + row) * across + column;
        let plan = &self.kernel.plan;
        if plan.gathers_both && self.tiled.axis != Axis::Rows {
            let [down, across] = counts(plan.tile, self.upright_shape);
            slot = slot + down * across * u64::from(plan.tile_keys.count);
        }
        argument!(self.words, regions.tile_slots).cast(GLOBAL) + slot * SLOT_BYTES
    }

    /// Reads some of the reductions and loads of the tensor, or of one tile.
    fn read_roots(&self, roots: &[Lane], tile: Option<[Value<'a>; 2]>) -> Vec<Value<'a>> {
        let stage = if tile.is_some() {
            &self.tiled.tile
        } else {
            &self.tiled.tensor
        };
        let read = |&root: &Lane| match self.tiled.program[root].op {
            Op::Load(port, _, ty) => self
                .part_address(port, tile)
                .load_aligned(ty.into(), self.entry_alignment(port)),
            _ => {
                let number = stage
                    .reductions
                    .iter()
                    .position(|&own| own == root)
                    .expect("a root loads or reduces");
                let reducer = TeamReducer::new(self, root);
                if tile.is_none() && self.kernel.plan.has_partials {
                    return reducer.of_unsigned(partials::read(self, number));
                }
                let slot = self.slot_address(number, tile);
                reducer.of_slot(slot.load_aligned(I64, SLOT_BYTES as usize))
            }
        };
        roots.iter().map(read).collect()
    }

    fn part_address(&self, port: Port, tile: Option<[Value<'a>; 2]>) -> Value<'a> {
        tile.map_or(self.array(port).0, |index| self.tile_address(port, index))
    }

    /// Every thread computes the tensor's values, and the very first stores its parts.
    pub fn tensor_values(&self) -> Lanes<'a> {
        let program = &self.tiled.program;
        let mut values = self.lanes(program);
        let roots = self.tiled.tensor.roots();
        roots
            .iter()
            .zip(self.read_roots(&roots, None))
            .for_each(|(&root, value)| values.set(root, value));
        values.set_seed(
            self.words.seed(program),
            argument!(self.words, call.column_origin),
        );
        program
            .values()
            .filter(|&lane| program[lane].level == Level::Tensor)
            .for_each(|lane| _ = values.get(lane));
        for store in &self.tiled.tensor.stores {
            let is_first = (self.corner[0] | self.corner[1] | self.number.unsigned(I64)).is(0);
            let code = values.get(store.value);
            self.b.when(is_first, || {
                self.part_address(store.port, None)
                    .store_aligned(code, self.entry_alignment(store.port))
            });
        }
        values
    }
}

/// The values of the tiles that a thread computes, each with the place of a chunk in it.
pub(super) struct ThreadTiles<'a> {
    thread: Thread<'a>,
    tensor: Lanes<'a>,
    own: Vec<(Lanes<'a>, ChunkPlace<'a>)>,
    /// The values that all others follow from.
    roots: Vec<Lane>,
    /// How many neighbouring threads split the work on their chunks' tiles.
    sharers: u64,
}

impl<'a> ThreadTiles<'a> {
    /// Finds the tensor's values and the tiles' reductions and loads, and stores their parts.
    pub fn new(thread: &Thread<'a>, chunks: &mut [(Lanes<'a>, ChunkPlace<'a>)]) -> Self {
        let tensor = thread.tensor_values();
        let places: Vec<ChunkPlace> = chunks.iter().map(|(_, place)| *place).collect();
        let (places, sharers) = match thread.team {
            Team::Apart { across: 1 } => (places, 1),
            Team::Apart { across } => {
                let sharers = across.min(thread.footprint.chunks);
                let turn = thread.x & (sharers - 1);
                let leader = thread.start_of(thread.corner, thread.x & !(across - 1));
                let firsts = (0..thread.footprint.chunks).step_by(sharers as usize);
                (
                    firsts
                        .map(|first| thread.place(leader, turn + first))
                        .collect(),
                    sharers,
                )
            }
            Team::Together { .. } | Team::Block => (places[..1].to_vec(), 1),
        };
        let own = places
            .into_iter()
            .map(|place| (tensor.clone(), place))
            .collect();
        let stage = &thread.tiled.tile;
        let mut tiles = Self {
            thread: *thread,
            tensor,
            own,
            roots: stage.roots(),
            sharers,
        };
        if thread.pass == Pass::Held {
            tiles.read(&stage.loads);
            tiles.reduce(chunks);
        } else {
            tiles.read(&stage.roots());
        }
        tiles.store();
        tiles.store_repeated(chunks);
        tiles
    }

    fn reduce(&mut self, chunks: &mut [(Lanes<'a>, ChunkPlace<'a>)]) {
        for &reduction in &self.thread.tiled.tile.reductions {
            let reducer = TeamReducer::new(&self.thread, reduction);
            let combine = |x, y| reducer.combine(x, y);
            let partials: Vec<Value> = chunks
                .iter_mut()
                .map(|(lanes, place)| reducer.of_chunk(lanes, *place))
                .collect();
            let partials = match self.thread.team {
                Team::Apart { across } => reducer.scatter(self.by_tile(&partials, combine), across),
                Team::Together { .. } | Team::Block => {
                    vec![reducer.across_team(fold(&partials, combine))]
                }
            };
            for ((values, _), partial) in self.own.iter_mut().zip(partials) {
                values.set(reduction, reducer.finish(partial));
            }
        }
    }

    /// For each chunk of a thread whose tiles lie apart, the values of all its chunks in the same
    /// tile, folded.
    fn by_tile(
        &self,
        values: &[Value<'a>],
        combine: impl Fn(Value<'a>, Value<'a>) -> Value<'a>,
    ) -> Vec<Value<'a>> {
        let Thread {
            footprint, tiled, ..
        } = &self.thread;
        let chunks_per_tile = if footprint.walk == Walk::Down {
            tiled.size[0].unwrap_or(1) as usize
        } else {
            1
        };
        values
            .chunks(chunks_per_tile)
            .flat_map(|tile| vec![fold(tile, &combine); tile.len()])
            .collect()
    }

    fn read(&mut self, roots: &[Lane]) {
        let thread = &self.thread;
        let zeros = || {
            roots
                .iter()
                .map(|&root| thread.b.value(thread.tiled.program[root].ty.into(), 0))
                .collect()
        };
        for (values, place) in self.own.iter_mut().filter(|_| !roots.is_empty()) {
            let read = |lane: usize| {
                let TileAt { index, exists, .. } = thread.tile_at(*place, lane);
                thread
                    .b
                    .branch(exists, || thread.read_roots(roots, Some(index)), zeros)
            };
            let by_lane: Vec<Vec<Value>> = (0..thread.tile_lanes()).map(read).collect();
            for (number, &root) in roots.iter().enumerate() {
                values.set(root, Value::concat(by_lane.iter().map(|lane| lane[number])));
            }
        }
    }

    /// The addresses of a port's entries for the thread's tiles, if those lie evenly along a row.
    /// They then share all the work on their positions.
    fn even_addresses(&self, port: Port) -> Option<Vec<Value<'a>>> {
        let Thread {
            footprint,
            tiled,
            chunk,
            ..
        } = self.thread;
        let columns = footprint.strip?.threads * self.sharers * chunk as u64;
        let width = tiled.size[1].filter(|&width| columns.is_multiple_of(width))?;
        let step = (columns / width) as usize;
        let is_even = footprint.walk == Walk::Across
            && self.thread.axis_of_layout_rows() == 0
            && self.thread.tile_lanes() == 1
            && self.thread.outer_span(port) == Tile::new(1, 1)
            && step.is_multiple_of(self.thread.placement(port).order().padding[1]);
        is_even.then(|| {
            let first = self
                .thread
                .tile_address(port, self.thread.tile_at(self.own[0].1, 0).index);
            let address = |number| first + self.thread.entry_distance(port, number * step);
            (0..self.own.len()).map(address).collect()
        })
    }

    /// The thread that has a tile's first element stores the tile's parts, and those of any outer
    /// tile that begins there.
    fn store(&mut self) {
        let stores = self.stores(false);
        let even = Vec::from_iter(stores.iter().map(|store| self.even_addresses(store.port)));
        let thread = &self.thread;
        for (number, (values, place)) in self
            .own
            .iter_mut()
            .enumerate()
            .filter(|_| !stores.is_empty())
        {
            let codes: Vec<Value> = stores.iter().map(|store| values.get(store.value)).collect();
            for lane in 0..thread.tile_lanes() {
                let TileAt {
                    index,
                    exists,
                    within,
                    ..
                } = thread.tile_at(*place, lane);
                thread.b.when(exists & (within[0] | within[1]).is(0), || {
                    for ((store, codes), even) in stores.iter().zip(&codes).zip(&even) {
                        let span = thread.outer_span(store.port).sides();
                        let [down, across] = [0, 1].map(|axis| {
                            span[axis]
                                .fixed()
                                .map_or(index[axis], |count| index[axis] % count)
                        });
                        let store = || {
                            even.as_ref()
                                .map_or_else(
                                    || thread.tile_address(store.port, index),
                                    |all| all[number],
                                )
                                .store_aligned(codes.lane(lane), thread.entry_alignment(store.port))
                        };
                        if span == [Extent::Fixed(1); 2] {
                            store()
                        } else {
                            thread.b.when((down | across).is(0), store)
                        }
                    }
                });
            }
        }
    }

    /// A scale that its layout repeats in each row is stored by the threads that have the first
    /// elements of those rows.
    fn store_repeated(&mut self, chunks: &[(Lanes<'a>, ChunkPlace<'a>)]) {
        let thread = self.thread;
        let axis = thread.axis_of_layout_rows();
        let lanes = if axis == 1 {
            thread.chunk
        } else {
            thread.tile_lanes()
        };
        for store in self.stores(true) {
            for (chunk, &(_, place)) in chunks.iter().enumerate() {
                let codes = self.value_for(store.value, chunk);
                for lane in 0..lanes {
                    let TileAt {
                        mut index,
                        exists,
                        element,
                        within,
                    } = thread.tile_at(place, lane);
                    index[axis] = element[axis];
                    thread.b.when(exists & within[1 - axis].is(0), || {
                        thread
                            .entry_address(store.port, index)
                            .store_aligned(codes.lane(lane), thread.entry_alignment(store.port));
                    });
                }
            }
        }
    }

    fn stores(&self, are_repeated: bool) -> Vec<Store> {
        let is_wanted =
            |store: &Store| self.thread.kernel.placement(store.port).is_repeated() == are_repeated;
        self.thread
            .tiled
            .tile
            .stores
            .iter()
            .copied()
            .filter(is_wanted)
            .collect()
    }

    /// Whether the condition holds for this thread, or for any that it must stay in step with.
    pub fn agree(&self, condition: Value<'a>) -> Value<'a> {
        if self.sharers > 1 {
            condition.vote()
        } else {
            condition
        }
    }

    /// Whether any of these guard masks is not zero for a tile that exists.
    pub fn any(&mut self, masks: &[Lane]) -> Option<Value<'a>> {
        let mut conditions = Vec::new();
        for (values, place) in &mut self.own {
            conditions.extend(
                masks
                    .iter()
                    .map(|&mask| any_bit(values.get(mask)) & place.exists),
            );
        }
        conditions
            .into_iter()
            .reduce(|x, y| x | y)
            .map(|condition| self.agree(condition))
    }

    /// The tensor's values, and what the tile hands down to the chunk with this number.
    pub fn handed_down(&mut self, chunk: usize) -> Lanes<'a> {
        let mut values = self.tensor.clone();
        for &lane in &self.thread.tiled.tile.handed_down {
            values.set(lane, self.value_for(lane, chunk));
        }
        values
    }

    /// A value of the tile that the chunk with this number lies in.
    fn value_for(&mut self, lane: Lane, chunk: usize) -> Value<'a> {
        let own = (chunk / self.sharers as usize).min(self.own.len() - 1);
        let value = self.own[own].0.get(lane);
        self.fetch(value, self.thread.int(chunk))
    }

    /// The tensor's values, and the roots of the tile of a chunk whose number is known only at run
    /// time.
    pub fn roots_of(&mut self, chunk: Value<'a>) -> Lanes<'a> {
        let mut values = self.tensor.clone();
        let own = chunk / self.sharers;
        for &root in &self.roots {
            let all: Vec<Value> = self
                .own
                .iter_mut()
                .map(|(values, _)| values.get(root))
                .collect();
            values.set(root, self.fetch(choose(&all, own), chunk));
        }
        values
    }

    /// Fetches a value from the thread that computed the chunk's tile.
    fn fetch(&self, value: Value<'a>, chunk: Value<'a>) -> Value<'a> {
        if self.sharers == 1 {
            return value;
        }
        let first = self.thread.number & ((self.thread.kernel.warp() - 1) & !(self.sharers - 1));
        value.of_warp_lane(first | chunk & (self.sharers - 1))
    }
}

fn fold<'a>(
    values: &[Value<'a>],
    combine: impl Fn(Value<'a>, Value<'a>) -> Value<'a>,
) -> Value<'a> {
    values[1..].iter().fold(values[0], |x, &y| combine(x, y))
}

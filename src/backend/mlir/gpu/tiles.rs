//! The values of the tensor and of tiles, and their way to the threads that need them.

use narrowcast_ir::internal::lane::{Coordinate, Op};
use narrowcast_ir::internal::{Level, Port, Store, Value as Lane};

use super::keys::Reducer;
use super::thread::{Place, Start, Thread, argument};
use super::vendor::{self, GLOBAL};
use super::work::choose;
use super::{search, sums};
use crate::backend::mlir::lanes::{Lanes, scalar_type};
use crate::backend::mlir::text::{Builder, I32, I64, Value};
use crate::schedule::gpu::{Pass, SLOT_BYTES, Team, Walk};

/// The tile that one lane of a chunk lies in.
pub(super) struct TileAt {
    /// Its row and column in the grid of tiles.
    pub index: [Value; 2],
    pub exists: Value,
    /// The lane's row and column in the tensor, and within the tile.
    element: [Value; 2],
    within: [Value; 2],
}

impl<'a> Thread<'a> {
    /// How many values each chunk has of each that belongs to a tile: one, or one for each element.
    pub fn tile_lanes(&self) -> usize {
        if self.tiled.size[1].is_none_or(|width| width.is_multiple_of(self.chunk as u64)) {
            1
        } else {
            self.chunk
        }
    }

    pub fn tile_at(&self, b: &mut Builder, place: Place, lane: usize) -> TileAt {
        let (at, is_inside) = ([place.row, b.add(place.column, lane)], b.compare("sgt", place.length, lane));
        let [(row, down), (column, right)] = [0, 1].map(|axis| match self.tiled.size[axis] {
            Some(size) => (b.div(at[axis], size), b.rem(at[axis], size)),
            None => (b.number(I64, 0), at[axis]),
        });
        TileAt {
            index: [row, column],
            exists: b.and(place.exists, is_inside),
            element: at,
            within: [down, right],
        }
    }

    /// The slot of the tensor's reduction with this number, or of a tile's.
    pub fn slot_address(&self, b: &mut Builder, reduction: usize, tile: Option<[Value; 2]>) -> Value {
        let slots = match tile {
            None => b.number(I64, self.tiled.first_slot + reduction),
            Some([row, column]) => {
                let [rows, columns] = [0, 1].map(|axis| match self.tiled.size[axis] {
                    Some(size) => {
                        let padded = b.add(self.shape()[axis], size - 1);
                        b.div(padded, size)
                    }
                    None => b.number(I64, 1),
                });
                let earlier_rows = b.mul(rows, reduction);
                let row = b.add(earlier_rows, row);
                let above = b.mul(row, columns);
                b.add(above, column)
            }
        };
        let first = match tile {
            None => argument!(self.words, call.workspace),
            Some(_) => argument!(self.words, regions.tile_slots),
        };
        let (first, bytes) = (b.convert("llvm.inttoptr", first, GLOBAL), b.mul(slots, SLOT_BYTES));
        b.offset(first, bytes)
    }

    /// How many of the thread's chunks, one below the other, lie in each of the tiles that it has apart.
    pub fn chunks_per_tile(&self) -> usize {
        if self.footprint.walk == Walk::Down { self.tiled.size[0].unwrap_or(1) as usize } else { 1 }
    }

    pub fn no_values(&self) -> Lanes<'a> {
        Lanes::new(&self.tiled.program, self.chip, self.chunk)
    }

    /// Reads some of the reductions and loads of the tensor, or of one tile.
    fn read_roots(&self, b: &mut Builder, roots: &[Lane], tile: Option<[Value; 2]>) -> Vec<Value> {
        let stage = if tile.is_some() { &self.tiled.tile } else { &self.tiled.tensor };
        let read = |&root: &Lane| match self.tiled.program[root].op {
            Op::Load(port, _, ty) => {
                let from = self.part_address(b, port, tile);
                b.load(scalar_type(ty), from, self.entry_alignment(port))
            }
            _ => {
                let number =
                    stage.reductions.iter().position(|&own| own == root).expect("a root loads or reduces");
                let from = self.slot_address(b, number, tile);
                let slot = b.load(I64, from, SLOT_BYTES as usize);
                Reducer::new(self, root).of_slot(b, slot)
            }
        };
        roots.iter().map(read).collect()
    }

    fn part_address(&self, b: &mut Builder, port: Port, tile: Option<[Value; 2]>) -> Value {
        tile.map_or(self.array(b, port).0, |index| self.tile_address(b, port, index))
    }

    /// Every thread computes the tensor's values, and the very first stores its parts.
    pub fn tensor_values(&self, b: &mut Builder) -> Lanes<'a> {
        let (program, stage, mut values) = (&self.tiled.program, &self.tiled.tensor, self.no_values());
        let roots = [&stage.reductions[..], &stage.loads].concat();
        for (&root, value) in roots.iter().zip(self.read_roots(b, &roots, None)) {
            values.set(root, value);
        }
        for lane in program.values() {
            let word = match program[lane].op {
                Op::Coordinate(Coordinate::SeedLow) => argument!(self.words, call.seed),
                Op::Coordinate(Coordinate::SeedHigh) => b.ushr(argument!(self.words, call.seed), 32),
                Op::Coordinate(Coordinate::ColumnOrigin) => argument!(self.words, call.column_origin),
                _ => continue,
            };
            values.set(lane, b.unsigned(word, I32));
        }
        program
            .values()
            .filter(|&lane| program[lane].level == Level::Tensor)
            .for_each(|lane| _ = values.get(b, lane));
        for store in &stage.stores {
            let (corner, number) = (b.or(self.corner[0], self.corner[1]), b.unsigned(self.number, I64));
            let anything = b.or(corner, number);
            let (is_first, code) = (b.compare("eq", anything, 0), values.get(b, store.value));
            let to = self.part_address(b, store.port, None);
            b.when(is_first, |b| b.store(code, to, self.entry_alignment(store.port)));
        }
        values
    }
}

/// The values of the tiles that a thread computes, each with the place of a chunk in it.
pub(super) struct Tiles<'a> {
    thread: &'a Thread<'a>,
    tensor: Lanes<'a>,
    own: Vec<(Lanes<'a>, Place)>,
    /// The values that all others follow from, as far as they are known.
    roots: Vec<Lane>,
    /// How many neighbouring threads have shared their chunks' tiles out among themselves.
    sharers: u64,
}

impl<'a> Tiles<'a> {
    /// Finds the tiles' reductions, loads and errors, and stores their parts.
    pub fn new(
        b: &mut Builder,
        thread: &'a Thread,
        tensor: Lanes<'a>,
        start: Start,
        chunks: &mut [(Lanes, Place)],
    ) -> Self {
        let places: Vec<Place> = chunks.iter().map(|(_, place)| *place).collect();
        let (places, sharers) = match thread.team {
            Team::Apart { across: 1 } => (places, 1),
            Team::Apart { across } => {
                let sharers = across.min(thread.footprint.chunks);
                let (leader, turn) = (b.and(thread.x, !(across - 1)), b.and(thread.x, sharers - 1));
                let start = thread.start(b, thread.corner, leader);
                let place = |first: u64| {
                    let chunk = b.add(turn, first);
                    thread.place(b, start, chunk)
                };
                ((0..thread.footprint.chunks).step_by(sharers as usize).map(place).collect(), sharers)
            }
            Team::Together { .. } | Team::Block => (places[..1].to_vec(), 1),
        };
        let own = places.into_iter().map(|place| (tensor.clone(), place)).collect();
        let stage = &thread.tiled.tile;
        let roots = [&stage.reductions[..], &stage.loads].concat();
        let mut tiles = Self { thread, tensor, own, roots: roots.clone(), sharers };
        if thread.pass == Pass::Held {
            tiles.read(b, &stage.loads);
            tiles.reduce(b, chunks);
        } else {
            tiles.read(b, &roots);
        }
        tiles.search(b, start, chunks);
        tiles.store(b);
        tiles.store_repeated(b, chunks);
        tiles
    }

    fn reduce(&mut self, b: &mut Builder, chunks: &mut [(Lanes, Place)]) {
        for &reduction in &self.thread.tiled.tile.reductions {
            let reducer = Reducer::new(self.thread, reduction);
            let partials: Vec<Value> =
                chunks.iter_mut().map(|(lanes, place)| reducer.of_chunk(b, lanes, *place)).collect();
            let partials = match self.thread.team {
                Team::Apart { across } => {
                    let of_tiles = self.by_tile(b, &partials, |b, x, y| reducer.combine(b, x, y));
                    reducer.scatter(b, of_tiles, across)
                }
                Team::Together { .. } | Team::Block => {
                    let own = partials[1..].iter().fold(partials[0], |x, &y| reducer.combine(b, x, y));
                    vec![reducer.across_team(b, own)]
                }
            };
            for ((values, _), partial) in self.own.iter_mut().zip(partials) {
                values.set(reduction, reducer.finish(b, partial));
            }
        }
    }

    fn search(&mut self, b: &mut Builder, start: Start, chunks: &mut [(Lanes, Place)]) {
        let thread = self.thread;
        for (error, trial) in &thread.tiled.trials {
            let rows =
                search::row_errors(b, thread, trial, (start, chunks), |b, chunk| self.roots_of(b, chunk));
            let errors = if matches!(thread.team, Team::Apart { .. }) {
                let (all, turn) = (self.by_tile(b, &rows, sums::add), b.and(thread.x, self.sharers - 1));
                all.chunks(self.sharers as usize).map(|errors| choose(b, errors, turn)).collect()
            } else {
                vec![search::from_the_top(b, thread, &rows)]
            };
            self.own.iter_mut().zip(errors).for_each(|((values, _), own)| values.set(*error, own));
        }
        self.roots.extend(thread.tiled.trials.iter().map(|&(error, _)| error));
    }

    /// For each chunk of a thread whose tiles lie apart, the values of all its chunks in the same tile, folded.
    fn by_tile(
        &self,
        b: &mut Builder,
        values: &[Value],
        combine: impl Fn(&mut Builder, Value, Value) -> Value,
    ) -> Vec<Value> {
        let fold =
            |tile: &[Value]| vec![tile[1..].iter().fold(tile[0], |x, &y| combine(b, x, y)); tile.len()];
        values.chunks(self.thread.chunks_per_tile()).flat_map(fold).collect()
    }

    fn read(&mut self, b: &mut Builder, roots: &[Lane]) {
        let thread = self.thread;
        let types: Vec<_> = roots.iter().map(|&root| scalar_type(thread.tiled.program[root].ty)).collect();
        for (values, place) in self.own.iter_mut().filter(|_| !roots.is_empty()) {
            let read = |lane: usize| {
                let TileAt { index, exists, .. } = thread.tile_at(b, *place, lane);
                let zeros = |b: &mut Builder| types.iter().map(|&ty| b.number(ty, 0)).collect();
                b.branch(exists, &types, |b| thread.read_roots(b, roots, Some(index)), zeros)
            };
            let by_lane: Vec<Vec<Value>> = (0..thread.tile_lanes()).map(read).collect();
            for (number, &root) in roots.iter().enumerate() {
                values.set(root, b.concat(&by_lane.iter().map(|lane| lane[number]).collect::<Vec<_>>()));
            }
        }
    }

    /// The thread that has a tile's first element stores the tile's parts.
    fn store(&mut self, b: &mut Builder) {
        let thread = self.thread;
        let stores: Vec<_> = self.stores(false).collect();
        for (values, place) in self.own.iter_mut().filter(|_| !stores.is_empty()) {
            let codes: Vec<Value> = stores.iter().map(|store| values.get(b, store.value)).collect();
            for lane in 0..thread.tile_lanes() {
                let TileAt { index, exists, within, .. } = thread.tile_at(b, *place, lane);
                let distance = b.or(within[0], within[1]);
                let is_corner = b.compare("eq", distance, 0);
                let is_first = b.and(exists, is_corner);
                b.when(is_first, |b| {
                    for (store, &codes) in stores.iter().zip(&codes) {
                        let (code, to) = (b.lane(codes, lane), thread.entry_address(b, store.port, index));
                        b.store(code, to, thread.entry_alignment(store.port));
                    }
                });
            }
        }
    }

    /// A scale that its layout repeats in each row is stored by the threads that have the first elements of those rows.
    fn store_repeated(&mut self, b: &mut Builder, chunks: &[(Lanes, Place)]) {
        let thread = self.thread;
        let axis = thread.axis_of_layout_rows();
        let lanes = if axis == 1 { thread.chunk } else { thread.tile_lanes() };
        for store in self.stores(true) {
            for (chunk, &(_, place)) in chunks.iter().enumerate() {
                let codes = self.value_for(b, store.value, chunk);
                for lane in 0..lanes {
                    let TileAt { mut index, exists, element, within } = thread.tile_at(b, place, lane);
                    index[axis] = element[axis];
                    let starts_row = b.compare("eq", within[1 - axis], 0);
                    let is_first = b.and(exists, starts_row);
                    b.when(is_first, |b| {
                        let code = b.lane(codes, lane);
                        let to = thread.entry_address(b, store.port, index);
                        b.store(code, to, thread.entry_alignment(store.port));
                    });
                }
            }
        }
    }

    fn stores(&self, are_repeated: bool) -> impl Iterator<Item = &'a Store> + use<'a> {
        let Thread { schedule, tiled, .. } = *self.thread;
        tiled
            .tile
            .stores
            .iter()
            .filter(move |store| schedule.placement(store.port).is_repeated() == are_repeated)
    }

    /// Whether the condition holds for this thread, or for any that it must stay in step with.
    pub fn agree(&self, b: &mut Builder, condition: Value) -> Value {
        if self.sharers > 1 { vendor::vote(b, *self.thread.chip, condition) } else { condition }
    }

    /// Whether any of these values is not zero for a tile that exists.
    pub fn any(&mut self, b: &mut Builder, troubles: &[Lane]) -> Option<Value> {
        let mut conditions = Vec::new();
        for (values, place) in &mut self.own {
            for &trouble in troubles {
                let trouble = values.get(b, trouble);
                let is_set = b.any(trouble);
                conditions.push(b.and(is_set, place.exists));
            }
        }
        conditions.into_iter().reduce(|x, y| b.or(x, y)).map(|condition| self.agree(b, condition))
    }

    /// The tensor's values, and what the tile hands down to the chunk with this number.
    pub fn handed_down(&mut self, b: &mut Builder, chunk: usize) -> Lanes<'a> {
        let mut values = self.tensor.clone();
        for &lane in &self.thread.tiled.tile.handed_down {
            values.set(lane, self.value_for(b, lane, chunk));
        }
        values
    }

    /// A value of the tile that the chunk with this number lies in.
    fn value_for(&mut self, b: &mut Builder, lane: Lane, chunk: usize) -> Value {
        let own = (chunk / self.sharers as usize).min(self.own.len() - 1);
        let value = self.own[own].0.get(b, lane);
        let number = b.number(I32, chunk);
        self.fetch(b, value, number)
    }

    /// The tensor's values, and the roots of the tile of a chunk whose number is known only at run time.
    pub fn roots_of(&mut self, b: &mut Builder, chunk: Value) -> Lanes<'a> {
        let (mut values, own) = (self.tensor.clone(), b.div(chunk, self.sharers));
        for &root in &self.roots {
            let all: Vec<Value> = self.own.iter_mut().map(|(values, _)| values.get(b, root)).collect();
            let value = choose(b, &all, own);
            values.set(root, self.fetch(b, value, chunk));
        }
        values
    }

    /// The value as the thread has it that computed the chunk's tile.
    fn fetch(&self, b: &mut Builder, value: Value, chunk: Value) -> Value {
        if self.sharers == 1 {
            return value;
        }
        let chip = *self.thread.chip;
        let first = b.and(self.thread.number, (chip.capabilities().warp - 1) & !(self.sharers - 1));
        let turn = b.and(chunk, self.sharers - 1);
        let owner = b.or(first, turn);
        vendor::shuffle(b, chip, value, "idx", owner)
    }
}

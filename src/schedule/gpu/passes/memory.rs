//! Reads and writes chunks, and the entries that belong to tiles and to the tensor.

use narrowcast_ir::internal::{Axis, Port};
use narrowcast_ir::{Extent, Per, Tile};

use super::thread::{ChunkPlace, Thread, words_of};
use crate::ScaleLayout;
use crate::loops::{GLOBAL, I8, I32, I64, Op, Type, Value};
use crate::schedule::gpu::footprint::Walk;
use crate::schedule::gpu::plan::{Access, alignment};

/// How a chunk of one port lies in memory.
#[derive(Clone, Copy)]
struct ChunkBytes {
    entry_bits: usize,
    bytes: usize,
    alignment: usize,
}

impl ChunkBytes {
    /// The chunk as the integers that an aligned access moves.
    fn words(self) -> Type {
        let word = self.alignment.min(4);
        Type::int(8 * word).by(self.bytes / word)
    }

    /// The least that can be accessed alone: an entry, or a byte of packed ones.
    fn piece(self) -> Type {
        Type::int(self.entry_bits.max(8))
    }

    /// How many pieces the first `entries` entries touch.
    fn pieces(self, entries: Value) -> Value {
        (entries * self.entry_bits).div_ceil(self.piece().bits())
    }
}

impl<'a> Thread<'a> {
    /// The address of a port's array, and its stride.
    pub fn array(&self, port: Port) -> (Value<'a>, Value<'a>) {
        let placement = self.placement(port);
        if let Some(number) = self.handed_number(port) {
            let stride = placement.row_bytes(placement.sides(self.shape())[1]);
            return (self.words.handed(&self.kernel.plan, number), stride);
        }
        let [address, stride] = words_of(port);
        let stride = if placement.is_transposed {
            placement.row_bytes(placement.sides(self.upright_shape)[1])
        } else if placement.per == Per::Column {
            self.b.word(0)
        } else {
            self.words[stride]
        };
        (self.words[address].cast(GLOBAL), stride)
    }

    fn chunk_bytes(&self, port: Port) -> ChunkBytes {
        let bytes = self.chunk * self.bits(port) / 8;
        ChunkBytes {
            entry_bits: self.bits(port),
            bytes,
            alignment: alignment(bytes as u64) as usize,
        }
    }

    /// A chunk's address, as an offset from the first chunk's, which all the thread's chunks share.
    pub fn chunk_address(&self, port: Port, place: ChunkPlace<'a>) -> Value<'a> {
        let (array, stride) = self.array(port);
        let bytes = self.chunk_bytes(port).bytes;
        let bytes_of = |columns: Value<'a>| {
            if bytes.is_multiple_of(self.chunk) {
                columns * (bytes / self.chunk)
            } else {
                columns / self.chunk * bytes
            }
        };
        let first = array + place.start.row * stride + bytes_of(place.start.column);
        match self.footprint.walk {
            Walk::Down => first + place.distance.unsigned(I64) * stride,
            Walk::Across => first + bytes_of(place.distance).unsigned(I64),
        }
    }

    /// Accesses a chunk at once if it is whole and aligned, and else piece by piece.
    fn access_chunk(
        &self,
        chunk: ChunkBytes,
        (place, address): (ChunkPlace<'a>, Value<'a>),
        at_once: impl FnOnce() -> Vec<Value<'a>>,
        by_pieces: impl FnOnce() -> Vec<Value<'a>>,
    ) -> Vec<Value<'a>> {
        if self.access == Access::Aligned {
            return at_once();
        }
        let is_easy =
            (address.cast(I64) & (chunk.alignment - 1)).is(0) & place.length.is(self.chunk);
        self.b.branch(is_easy, at_once, by_pieces)
    }

    /// A chunk's codes, one in each lane. A short chunk repeats its last piece, and a missing one
    /// is anything.
    pub fn load_chunk(&self, port: Port, place: ChunkPlace<'a>) -> Value<'a> {
        let chunk = self.chunk_bytes(port);
        let address = self.chunk_address(port, place);
        let at_once = || vec![address.load_aligned(chunk.words(), chunk.alignment)];
        let by_pieces = || {
            let piece = chunk.piece();
            let last = chunk.pieces(place.length) - 1;
            let pieces = (0..chunk.bytes / piece.bytes())
                .map(|index| (address + last.min(index) * piece.bytes()).load(piece));
            vec![Value::concat(pieces).cast(chunk.words())]
        };
        let read = || self.access_chunk(chunk, (place, address), at_once, by_pieces);
        let words = self.b.branch(place.exists, read, || {
            vec![self.b.op(Op::Undefined, &[], chunk.words())]
        })[0];
        if chunk.entry_bits < 8 {
            unpack(words, chunk.entry_bits, self.chunk)
        } else {
            words.cast(chunk.piece())
        }
    }

    /// Stores the codes of a chunk that exists.
    pub fn store_chunk(
        &self,
        port: Port,
        (place, address): (ChunkPlace<'a>, Value<'a>),
        mut codes: Value<'a>,
    ) {
        let chunk = self.chunk_bytes(port);
        if chunk.entry_bits < 8 {
            if self.access == Access::Any {
                codes = self
                    .b
                    .iota(I32.by(self.chunk))
                    .is_less(place.length)
                    .select(codes, 0);
            }
            codes = pack(codes, chunk.entry_bits);
        }
        let words = codes.cast(chunk.words()).slice(0, chunk.words().lanes);
        let at_once = || {
            address.store_aligned(words, chunk.alignment);
            Vec::new()
        };
        self.access_chunk(chunk, (place, address), at_once, || {
            let pieces = words.cast(chunk.piece());
            let count = chunk.pieces(place.length);
            for index in 0..pieces.ty.lanes {
                self.b.when(count.is_greater(index), || {
                    (address + index * chunk.piece().bytes()).store(pieces.lane(index))
                });
            }
            Vec::new()
        });
    }

    /// The address of a tile's entry in a port's array. Where entries repeat, it is that of the
    /// first.
    pub fn tile_address(&self, port: Port, mut tile: [Value<'a>; 2]) -> Value<'a> {
        let span = self.outer_span(port).sides();
        tile = [0, 1].map(|axis| tile[axis].index(span[axis]));
        if let Extent::Fixed(repeats) = self.placement(port).repeats {
            let axis = self.axis_of_layout_rows();
            tile[axis] = tile[axis] * repeats;
        }
        self.entry_address(port, tile)
    }

    /// How many tiles share an entry of a port's array.
    pub fn outer_span(&self, port: Port) -> Tile {
        self.tiled
            .spans
            .iter()
            .find(|own| own.0 == port)
            .map_or(Tile::new(1, 1), |own| own.1)
    }

    /// The axis of the codes along which a scale layout counts its rows.
    pub fn axis_of_layout_rows(&self) -> usize {
        usize::from(self.tiled.axis == Axis::Columns)
    }

    /// The address of an entry in a port's array, by its place along the codes' rows and columns.
    pub fn entry_address(&self, port: Port, [row, column]: [Value<'a>; 2]) -> Value<'a> {
        let (array, stride) = self.array(port);
        let placement = self.placement(port);
        let size = self.bits(port) / 8;
        if placement.scale_layout == ScaleLayout::RowMajor {
            return array + row * stride + column * size;
        }
        let index = if self.axis_of_layout_rows() == 1 {
            [column, row]
        } else {
            [row, column]
        };
        array
            + placement
                .order()
                .position(placement.sides(self.upright_shape), index)
                * size
    }

    /// The bytes from an entry of a row output to the one so many further along its row. That count
    /// must be a multiple of the layout's padding.
    pub fn entry_distance(&self, port: Port, entries: usize) -> Value<'a> {
        let placement = self.placement(port);
        let sides = placement.sides(self.upright_shape);
        placement.order().share(sides, 1, self.b.word(entries)) * (self.bits(port) / 8)
    }

    pub fn entry_alignment(&self, port: Port) -> usize {
        if self.entry_access == Access::Aligned {
            self.bits(port) / 8
        } else {
            1
        }
    }
}

/// Codes whose spare bits are zero, in little-endian order.
fn pack(codes: Value, bits: usize) -> Value {
    // A GPU's 64-bit shifts take two instructions.
    if codes.ty.lanes * bits > 32 && bits.is_power_of_two() {
        return Value::concat(
            codes
                .pieces(32 / bits)
                .into_iter()
                .map(|own| pack(own, bits)),
        );
    }
    let ty = word_for(codes.ty.lanes * bits);
    codes
        .lanes()
        .enumerate()
        .fold(codes.b.value(ty, 0), |packed, (lane, code)| {
            packed | code.unsigned(ty) << (lane * bits)
        })
}

/// A type for `bits` bits. LLVM would split an odd-width integer through the stack.
fn word_for(bits: usize) -> Type {
    if bits <= 32 { I32 } else { I64 }
}

/// Unpacks `lanes` codes, one to a lane. The bits above each code are arbitrary.
fn unpack(words: Value, bits: usize, lanes: usize) -> Value {
    let ty = word_for(bits * lanes);
    let packed = words.slice(0, ty.bits() / words.ty.bits()).cast(ty);
    Value::concat((0..lanes).map(|lane| (packed >> (lane * bits)).unsigned(I8)))
}

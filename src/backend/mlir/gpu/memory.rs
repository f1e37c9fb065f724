//! Reads and writes chunks, and the entries that belong to tiles and to the tensor.

use narrowcast_ir::internal::{Axis, Port};
use narrowcast_ir::{Extent, Per};

use super::arrays;
use super::thread::{Place, Thread};
use super::vendor::GLOBAL;
use crate::ScaleLayout;
use crate::backend::mlir::text::{Builder, I8, I32, I64, Type, Value};
use crate::schedule::gpu::{Access, Walk, alignment};

/// How a chunk of one port lies in memory.
#[derive(Clone, Copy)]
struct Span {
    entry_bits: usize,
    bytes: usize,
    alignment: usize,
}

impl Span {
    /// The chunk as the integers that an aligned access moves.
    fn words(self) -> Type {
        let word = self.alignment.min(4);
        Type::int(8 * word).by(self.bytes / word)
    }

    /// The least that can be accessed alone: an entry, or a byte of packed ones.
    fn piece(self) -> Type {
        Type::int(self.entry_bits.max(8))
    }

    /// How many pieces so many entries touch.
    fn pieces(self, b: &mut Builder, entries: Value) -> Value {
        let bits = b.mul(entries, self.entry_bits);
        let padded = b.add(bits, self.piece().bits() - 1);
        b.div(padded, self.piece().bits())
    }
}

impl Thread<'_> {
    /// The address of a port's array, and its stride.
    pub fn array(&self, b: &mut Builder, port: Port) -> (Value, Value) {
        let (placement, [address, stride]) = (self.schedule.placement(port), arrays::words_of(port));
        let stride = if placement.is_transposed {
            let [_, entries] = arrays::grid(b, placement, self.upright_shape);
            arrays::row_bytes(b, placement, entries)
        } else if placement.per == Per::Column {
            b.number(I64, 0)
        } else {
            self.words[stride]
        };
        (b.convert("llvm.inttoptr", self.words[address], GLOBAL), stride)
    }

    fn span(&self, port: Port) -> Span {
        let bytes = self.chunk * self.bits(port) / 8;
        Span { entry_bits: self.bits(port), bytes, alignment: alignment(bytes as u64) as usize }
    }

    pub fn chunk_address(&self, b: &mut Builder, port: Port, place: Place) -> Value {
        let ((array, stride), bytes) = (self.array(b, port), self.span(port).bytes);
        let bytes_of = |b: &mut Builder, columns: Value| {
            if bytes.is_multiple_of(self.chunk) {
                return b.mul(columns, bytes / self.chunk);
            }
            let chunks = b.div(columns, self.chunk);
            b.mul(chunks, bytes)
        };
        let above = b.mul(place.start.row, stride);
        let (row, before) = (b.offset(array, above), bytes_of(b, place.start.column));
        let first = b.offset(row, before);
        let further = if self.footprint.walk == Walk::Down {
            let rows = b.unsigned(place.distance, I64);
            b.mul(rows, stride)
        } else {
            let further = bytes_of(b, place.distance);
            b.unsigned(further, I64)
        };
        b.offset(first, further)
    }

    fn is_whole_and_aligned(&self, b: &mut Builder, span: Span, address: Value, place: Place) -> Value {
        let number = b.convert("llvm.ptrtoint", address, I64);
        let excess = b.and(number, span.alignment - 1);
        let (is_aligned, is_whole) = (b.compare("eq", excess, 0), b.compare("eq", place.length, self.chunk));
        b.and(is_aligned, is_whole)
    }

    /// A chunk's codes, one in each lane. A short chunk repeats its last piece, and a missing one is anything.
    pub fn load_chunk(&self, b: &mut Builder, port: Port, place: Place) -> Value {
        let (span, address) = (self.span(port), self.chunk_address(b, port, place));
        let at_once = |b: &mut Builder| vec![b.load(span.words(), address, span.alignment)];
        let by_pieces = |b: &mut Builder| {
            let (piece, count) = (span.piece(), span.pieces(b, place.length));
            let last = b.sub(count, 1);
            let pieces: Vec<Value> = (0..span.bytes / piece.bytes())
                .map(|index| {
                    let index = b.umin(last, index);
                    let bytes = b.mul(index, piece.bytes());
                    let from = b.offset(address, bytes);
                    b.load(piece, from, 1)
                })
                .collect();
            let pieces = b.concat(&pieces);
            vec![b.cast(pieces, span.words())]
        };
        let read = |b: &mut Builder| match self.access {
            Access::Aligned => at_once(b),
            Access::Any => {
                let is_easy = self.is_whole_and_aligned(b, span, address, place);
                b.branch(is_easy, &[span.words()], at_once, by_pieces)
            }
        };
        let words = b.branch(place.exists, &[span.words()], read, |b| vec![b.anything(span.words())])[0];
        if span.entry_bits < 8 {
            unpack(b, words, span.entry_bits, self.chunk)
        } else {
            b.cast(words, span.piece())
        }
    }

    /// Stores the codes of a chunk that exists.
    pub fn store_chunk(
        &self,
        b: &mut Builder,
        port: Port,
        (place, address): (Place, Value),
        mut codes: Value,
    ) {
        let span = self.span(port);
        if span.entry_bits < 8 {
            if self.access == Access::Any {
                let lanes = b.numbers(I32.by(self.chunk), |lane| lane as i64);
                let exists = b.compare("slt", lanes, place.length);
                codes = b.select(exists, codes, 0);
            }
            codes = pack(b, codes, span.entry_bits);
        }
        let words = b.cast(codes, span.words());
        let words = b.slice(words, 0, span.words().lanes);
        let at_once = |b: &mut Builder| {
            b.store(words, address, span.alignment);
            Vec::new()
        };
        let by_pieces = |b: &mut Builder| {
            let (pieces, count) = (b.cast(words, span.piece()), span.pieces(b, place.length));
            for index in 0..pieces.ty.lanes {
                let exists = b.compare("sgt", count, index);
                b.when(exists, |b| {
                    let (piece, to) =
                        (b.lane(pieces, index), b.offset(address, index * span.piece().bytes()));
                    b.store(piece, to, 1);
                });
            }
            Vec::new()
        };
        match self.access {
            Access::Aligned => at_once(b),
            Access::Any => {
                let is_easy = self.is_whole_and_aligned(b, span, address, place);
                b.branch(is_easy, &[], at_once, by_pieces)
            }
        };
    }

    /// The address of a tile's entry in a port's array. Where entries repeat, it is that of the first.
    pub fn tile_address(&self, b: &mut Builder, port: Port, mut tile: [Value; 2]) -> Value {
        if let Extent::Fixed(repeats @ 2..) = self.schedule.placement(port).repeats {
            let axis = self.axis_of_layout_rows();
            tile[axis] = b.mul(tile[axis], repeats);
        }
        self.entry_address(b, port, tile)
    }

    /// The axis of the codes along which a scale layout counts its rows.
    pub fn axis_of_layout_rows(&self) -> usize {
        usize::from(self.tiled.axis == Axis::Columns)
    }

    /// The address of an entry in a port's array, by its place along the codes' rows and columns.
    pub fn entry_address(&self, b: &mut Builder, port: Port, [row, column]: [Value; 2]) -> Value {
        let ((array, stride), placement) = (self.array(b, port), self.schedule.placement(port));
        if placement.scale_layout != ScaleLayout::RowMajor {
            let index = if self.axis_of_layout_rows() == 1 { [column, row] } else { [row, column] };
            let position = arrays::position(b, placement, self.upright_shape, index);
            let bytes = b.mul(position, self.bits(port) / 8);
            return b.offset(array, bytes);
        }
        let (above, before) = (b.mul(row, stride), b.mul(column, self.bits(port) / 8));
        let row = b.offset(array, above);
        b.offset(row, before)
    }

    pub fn entry_alignment(&self, port: Port) -> usize {
        if self.entry_access == Access::Aligned { self.bits(port) / 8 } else { 1 }
    }
}

/// Codes whose spare bits are zero, as one little-endian integer.
fn pack(b: &mut Builder, codes: Value, bits: usize) -> Value {
    let ty = word_for(codes.ty.lanes * bits);
    (0..codes.ty.lanes).fold(b.number(ty, 0), |packed, lane| {
        let code = b.lane(codes, lane);
        let code = b.unsigned(code, ty);
        let moved = b.shl(code, lane * bits);
        b.or(packed, moved)
    })
}

/// LLVM takes an integer of an odd width apart by way of the stack.
fn word_for(bits: usize) -> Type {
    if bits <= 32 { I32 } else { I64 }
}

/// The bits above each code are arbitrary.
fn unpack(b: &mut Builder, words: Value, bits: usize, lanes: usize) -> Value {
    let ty = word_for(bits * lanes);
    let filled = b.slice(words, 0, ty.bits() / words.ty.bits());
    let packed = b.cast(filled, ty);
    let codes: Vec<Value> = (0..lanes)
        .map(|lane| {
            let moved = b.ushr(packed, lane * bits);
            b.unsigned(moved, I8)
        })
        .collect();
    b.concat(&codes)
}

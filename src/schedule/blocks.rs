//! Moves one block's entries between its parts, which are unpacked, and its [`BlockLayout`]. CPUs
//! and GPUs both do it on words of several entries.

use std::collections::BTreeMap;

use crate::layout::{BlockLayout, Field};
use crate::loops::{I32, I64, Type, Value};

/// The bytes of a word whose entries a field with a run of 1 joins.
const JOINED: usize = 8;

/// The bits that one field takes from one word of a member.
struct Move {
    member: usize,
    /// The word's offset among the block's bytes of the member, and its size.
    start: usize,
    bytes: usize,
    field: &'static Field,
}

/// Every move of a block, on words of at most `widest` bytes. All words of a member have one size.
fn moves(layout: &BlockLayout, widest: usize) -> Vec<Move> {
    let mut moves = Vec::new();
    for (number, member) in layout.members.iter().enumerate() {
        let runs = member.fields.iter().map(|field| match field.run {
            1 => JOINED.min(field.bytes.len()),
            run => run,
        });
        let bytes = runs.fold(widest, usize::min);
        for field in member.fields {
            moves.extend(field.bytes.clone().step_by(bytes).map(|start| Move {
                member: number,
                start,
                bytes,
                field,
            }));
        }
    }
    moves
}

/// Writes a block from the addresses of its members' entries, which are aligned to 8 bytes or to
/// their size.
pub(crate) fn pack<'b>(
    layout: &BlockLayout,
    block: Value<'b>,
    members: &[Value<'b>],
    widest: usize,
) {
    let mut words = BTreeMap::new();
    for own in moves(layout, widest) {
        let word =
            (members[own.member] + own.start).load_aligned(word_type(own.bytes), own.alignment());
        let position = own.field.position(own.start);
        let mut bits = own.masked(word >> own.field.bits.start) << (position % 8);
        if own.joins() {
            bits = join(bits, own.field.bits.len());
        }
        merge(&mut words, position / 8, bits);
    }
    for (offset, word) in words {
        (block + offset).store(word);
    }
}

/// Undoes [`pack`].
pub(crate) fn unpack<'b>(
    layout: &BlockLayout,
    block: Value<'b>,
    members: &[Value<'b>],
    widest: usize,
) {
    let mut words = BTreeMap::new();
    for own in moves(layout, widest) {
        let position = own.field.position(own.start);
        let address = block + position / 8;
        let width = own.field.bits.len();
        let bits = if own.joins() {
            spread(address.load(word_type(width)), width)
        } else {
            own.masked(address.load(word_type(own.bytes)) >> (position % 8))
        };
        let place = (own.member, own.start, own.alignment());
        merge(&mut words, place, bits << own.field.bits.start);
    }
    for ((member, start, alignment), word) in words {
        (members[member] + start).store_aligned(word, alignment);
    }
}

impl Move {
    /// Whether neighbouring entries share a byte of the block.
    fn joins(&self) -> bool {
        self.field.run < self.bytes
    }

    fn alignment(&self) -> usize {
        self.bytes.min(8)
    }

    /// Keeps as many low bits of each byte as the field has.
    fn masked<'b>(&self, word: Value<'b>) -> Value<'b> {
        match self.field.bits.len() {
            8 => word,
            bits => word & low_bits(bits, 8),
        }
    }
}

fn word_type(bytes: usize) -> Type {
    if bytes <= 8 {
        Type::of_bytes(bytes)
    } else {
        I32.by(bytes / 4)
    }
}

fn merge<'b, K: Ord>(words: &mut BTreeMap<K, Value<'b>>, key: K, bits: Value<'b>) {
    words
        .entry(key)
        .and_modify(|word| *word = *word | bits)
        .or_insert(bits);
}

/// A mask of the `bits` lowest bits in each `period` of a word.
fn low_bits(bits: usize, period: usize) -> u64 {
    (0..64)
        .step_by(period)
        .map(|at| ((1 << bits) - 1) << at)
        .sum()
}

/// Closes the gaps between eight entries of up to 4 bits, by joining neighbours three times.
fn join(word: Value, bits: usize) -> Value {
    let joined = [1, 2, 4].into_iter().fold(word, |word, count| {
        (word | word >> (count * (8 - bits))) & low_bits(2 * count * bits, 16 * count)
    });
    joined.unsigned(word_type(bits))
}

/// Undoes [`join`].
fn spread(joined: Value, bits: usize) -> Value {
    [4, 2, 1]
        .into_iter()
        .fold(joined.unsigned(I64), |word, count| {
            (word | word << (count * (8 - bits))) & low_bits(count * bits, 8 * count)
        })
}

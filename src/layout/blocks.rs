//! ggml's blocks, each of which holds all that is stored for a run of elements. The layouts are a
//! table, which every back end reads.

use std::ops::Range;

use narrowcast_ir::internal::{Definition, Port};
use narrowcast_ir::{Dtype, Format, Part, Per, Recipe, Tile};

use super::Placement;
use crate::{Error, Result};

/// The caller's array that holds the blocks.
pub(crate) const BLOCKS: Port = Port::Part(Part::Codes);

/// Where the parts of `elements` neighbouring elements lie in their block.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BlockLayout {
    pub name: &'static str,
    pub elements: usize,
    pub members: &'static [Member],
}

/// A block's entries of one part.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Member {
    /// What the recipe calls the part.
    pub name: &'static str,
    format: MemberFormat,
    pub entries: usize,
    pub fields: &'static [Field],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MemberFormat {
    Unsigned(u32),
    /// Indices into a codebook, of so many bits.
    Index(u32),
    Named(&'static Format),
}

/// Some bits of some of a member's bytes, as [`Packing::Unpacked`](super::Packing) has them.
///
/// The first `run` of them go into as many bytes of the block, the next `run` into the bits above
/// those, and so on until the bytes are full. With 4 bits and a run of 2:
///
/// ```text
/// | 2 0 | 3 1 | 6 4 | 7 5 |
/// ```
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub bytes: Range<usize>,
    pub bits: Range<usize>,
    pub run: usize,
    /// The bit of the block at which the field starts.
    start: usize,
}

const fn field(bytes: Range<usize>, bits: Range<usize>, offset: usize, run: usize) -> Field {
    Field {
        bytes,
        bits,
        run,
        start: 8 * offset,
    }
}

/// Whole bytes, in their order.
const fn plain(count: usize, offset: usize) -> Field {
    field(0..count, 0..8, offset, count)
}

const fn member(
    name: &'static str,
    format: MemberFormat,
    entries: usize,
    fields: &'static [Field],
) -> Member {
    Member {
        name,
        format,
        entries,
        fields,
    }
}

const fn layout(name: &'static str, elements: usize, members: &'static [Member]) -> BlockLayout {
    BlockLayout {
        name,
        elements,
        members,
    }
}

use MemberFormat::{Index, Named, Unsigned};
const F16: MemberFormat = Named(&Format::F16);
const INT8: MemberFormat = Named(&Format::INT8);

/// Of the eight scales and offsets in Q4_K and Q5_K, the last four keep their high bits above the
/// first four.
#[rustfmt::skip]
const SIX_BITS: [&[Field]; 2] = [
    &[field(0..4, 0..6, 4, 4), field(4..8, 4..6, 4, 4).above(6), field(4..8, 0..4, 12, 4)],
    &[field(0..4, 0..6, 8, 4), field(4..8, 4..6, 8, 4).above(6), field(4..8, 0..4, 12, 4).above(4)],
];

#[rustfmt::skip]
static LAYOUTS: &[BlockLayout] = &[
    layout("Q4_0", 32, &[
        member("scales", F16, 1, &[plain(2, 0)]),
        member("codes", Unsigned(4), 32, &[field(0..32, 0..4, 2, 16)]),
    ]),
    layout("Q4_1", 32, &[
        member("scales", F16, 1, &[plain(2, 0)]),
        member("minimum", F16, 1, &[plain(2, 2)]),
        member("codes", Unsigned(4), 32, &[field(0..32, 0..4, 4, 16)]),
    ]),
    layout("Q5_0", 32, &[
        member("scales", F16, 1, &[plain(2, 0)]),
        member("codes", Unsigned(5), 32, &[field(0..32, 4..5, 2, 1), field(0..32, 0..4, 6, 16)]),
    ]),
    layout("Q5_1", 32, &[
        member("scales", F16, 1, &[plain(2, 0)]),
        member("minimum", F16, 1, &[plain(2, 2)]),
        member("codes", Unsigned(5), 32, &[field(0..32, 4..5, 4, 1), field(0..32, 0..4, 8, 16)]),
    ]),
    layout("Q8_0", 32, &[
        member("scales", F16, 1, &[plain(2, 0)]),
        member("codes", INT8, 32, &[plain(32, 2)]),
    ]),
    layout("Q2_K", 256, &[
        member("scales", Unsigned(4), 16, &[field(0..16, 0..4, 0, 16)]),
        member("offset", Unsigned(4), 16, &[field(0..16, 0..4, 0, 16).above(4)]),
        member("codes", Unsigned(2), 256, &[field(0..256, 0..2, 16, 32)]),
        member("d", F16, 1, &[plain(2, 80)]),
        member("dmin", F16, 1, &[plain(2, 82)]),
    ]),
    layout("Q3_K", 256, &[
        member("codes", Unsigned(3), 256, &[field(0..256, 2..3, 0, 32), field(0..256, 0..2, 32, 32)]),
        member("scales", Unsigned(6), 16, &[field(0..16, 0..4, 96, 8), field(0..16, 4..6, 104, 4)]),
        member("d", F16, 1, &[plain(2, 108)]),
    ]),
    layout("Q4_K", 256, &[
        member("d", F16, 1, &[plain(2, 0)]),
        member("dmin", F16, 1, &[plain(2, 2)]),
        member("scales", Unsigned(6), 8, SIX_BITS[0]),
        member("offset", Unsigned(6), 8, SIX_BITS[1]),
        member("codes", Unsigned(4), 256, &[field(0..256, 0..4, 16, 32)]),
    ]),
    layout("Q5_K", 256, &[
        member("d", F16, 1, &[plain(2, 0)]),
        member("dmin", F16, 1, &[plain(2, 2)]),
        member("scales", Unsigned(6), 8, SIX_BITS[0]),
        member("offset", Unsigned(6), 8, SIX_BITS[1]),
        member("codes", Unsigned(5), 256, &[field(0..256, 4..5, 16, 32), field(0..256, 0..4, 48, 32)]),
    ]),
    layout("Q6_K", 256, &[
        member("codes", Unsigned(6), 256, &[field(0..256, 0..4, 0, 64), field(0..256, 4..6, 128, 32)]),
        member("scales", INT8, 16, &[plain(16, 192)]),
        member("d", F16, 1, &[plain(2, 208)]),
    ]),
    layout("IQ4_NL", 32, &[
        member("scales", F16, 1, &[plain(2, 0)]),
        member("codes", Index(4), 32, &[field(0..32, 0..4, 2, 16)]),
    ]),
    layout("IQ4_XS", 256, &[
        member("d", F16, 1, &[plain(2, 0)]),
        member("scales", Unsigned(6), 8, &[field(0..8, 4..6, 2, 1), field(0..8, 0..4, 4, 1)]),
        member("codes", Index(4), 256, &[field(0..256, 0..4, 8, 16)]),
    ]),
    layout("TQ2_0", 256, &[
        member("codes", Unsigned(2), 256, &[field(0..256, 0..2, 0, 32)]),
        member("scales", F16, 1, &[plain(2, 64)]),
    ]),
    layout("MXFP4", 32, &[
        member("scales", Named(&Format::E8M0), 1, &[plain(1, 0)]),
        member("codes", Named(&Format::E2M1), 32, &[field(0..32, 0..4, 1, 16)]),
    ]),
];

impl BlockLayout {
    /// The layout whose members have the names, formats and tiles of the recipe's parts.
    pub fn of(recipe: &Recipe, input: Dtype) -> Result<&'static Self> {
        let definition = recipe.definition(input);
        let found = LAYOUTS.iter().find(|own| own.holds(recipe, definition));
        found.ok_or_else(|| {
            Error::Choice(format!(
                "none of ggml's blocks holds what `{}` stores: its parts need the names, formats and tiles of a \
                 `ggml/` preset's",
                recipe.name()
            ))
        })
    }

    fn holds(&self, recipe: &Recipe, definition: &Definition) -> bool {
        definition.parts.len() == self.members.len()
            && definition.parts.iter().all(|stored| {
                self.member(recipe, stored.part).is_some_and(|member| {
                    member.format.admits(&stored.format)
                        && definition.tile_of(stored)
                            == Tile::new(1, self.elements / member.entries)
                })
            })
    }

    pub fn member(&self, recipe: &Recipe, part: Part) -> Option<&'static Member> {
        let name = recipe.part_name(part);
        self.members.iter().find(|member| member.name == name)
    }

    /// The size of a block.
    pub fn bytes(&self) -> usize {
        let bits = |member: &Member| member.entries * member.format.bits();
        self.members.iter().map(bits).sum::<usize>() / 8
    }

    /// The offset of each of a block's f16 scales.
    #[cfg(feature = "convert")]
    pub fn f16_offsets(&self) -> impl Iterator<Item = usize> {
        let members = self.members.iter().filter(|member| member.format == F16);
        members.map(|member| member.fields[0].start / 8)
    }

    /// The array of a tensor's blocks.
    pub fn placement(&self) -> Placement {
        Placement {
            is_blocks: true,
            ..Placement::new(
                Per::Tile,
                8 * self.bytes() as u32,
                Tile::new(1, self.elements),
            )
        }
    }

    /// Where a row of blocks has each bit of a member's entry, from the lowest up.
    pub fn positions(&self, member: &Member, entry: usize) -> impl Iterator<Item = usize> {
        let block = entry / member.entries * 8 * self.bytes();
        let first = entry % member.entries * member.format.bits().div_ceil(8);
        (0..member.format.bits()).filter_map(move |bit| {
            let [byte, bit] = [first + bit / 8, bit % 8];
            let has_bit = |field: &&Field| field.bytes.contains(&byte) && field.bits.contains(&bit);
            let field = member.fields.iter().find(has_bit)?;
            Some(block + field.position(byte) + bit - field.bits.start)
        })
    }

    /// A member's entry in a row of blocks.
    pub fn read(&self, member: &Member, row: &[u8], entry: usize) -> u32 {
        let bits = self
            .positions(member, entry)
            .map(|at| row[at / 8] >> (at % 8) & 1);
        bits.zip(0..)
            .map(|(bit, place)| u32::from(bit) << place)
            .sum()
    }
}

impl Member {
    /// The recipe's part. The recipe must have the member's layout.
    pub fn part(&self, recipe: &Recipe) -> Part {
        recipe.part(self.name).expect("the layout is the recipe's")
    }

    /// The size of a block's entries while they are unpacked.
    pub fn bytes(&self) -> usize {
        self.entries * self.format.bits().div_ceil(8)
    }
}

impl MemberFormat {
    fn bits(self) -> usize {
        (match self {
            Unsigned(bits) | Index(bits) => bits,
            Named(format) => format.bits(),
        }) as usize
    }

    fn admits(self, format: &Format) -> bool {
        match (self, format) {
            (Unsigned(bits), Format::Int(int)) => int.bits() == bits && int.min() == 0,
            (Index(bits), Format::Codebook(_)) => format.bits() == bits,
            (Named(own), _) => own == format,
            _ => false,
        }
    }
}

impl Field {
    /// The same field, so many bits up in its bytes.
    const fn above(self, bits: usize) -> Self {
        Self {
            start: self.start + bits,
            ..self
        }
    }

    /// The bit of the block that holds the field's lowest bit of one of the member's bytes.
    pub fn position(&self, byte: usize) -> usize {
        let index = byte - self.bytes.start;
        let planes = 8 / self.bits.len();
        let runs = index / self.run;
        let offset = runs / planes * self.run + index % self.run;
        self.start + 8 * offset + runs % planes * self.bits.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bit_of_a_block_belongs_to_one_entry() {
        for layout in LAYOUTS {
            let of_member = |member| {
                let member: &Member = member;
                (0..member.entries).flat_map(move |entry| layout.positions(member, entry))
            };
            let mut positions = Vec::from_iter(layout.members.iter().flat_map(of_member));
            positions.sort_unstable();
            assert_eq!(
                positions,
                Vec::from_iter(0..8 * layout.bytes()),
                "{}",
                layout.name
            );
        }
    }
}

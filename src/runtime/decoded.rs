//! Reads a part back as numbers, in one row-major grid.
//!
//! A scale layout may pad, reorder, transpose and repeat entries, and each group has a grid of its
//! own. The *logical* grid has none of that: it is the part's grid under [`ScaleLayout::RowMajor`],
//! with the groups joined along the axis that the tensor's rows became.

use narrowcast_ir::internal::{DefaultFloatMode, Port};
use narrowcast_ir::{Format, Part};

use super::engine::Groups;
use crate::layout::{BlockLayout, Member, Placement};
use crate::spec::Spec;
use crate::{Layout, ScaleLayout};

pub(super) struct PartReader<'a> {
    format: &'a Format,
    stored: Placement,
    /// Where the part lies, if that is in ggml's blocks.
    member: Option<(&'static BlockLayout, &'static Member)>,
    logical: Placement,
    layout: &'a Layout,
    groups: Option<Groups<'a>>,
}

impl<'a> PartReader<'a> {
    /// `None` if the kernel stores no such part.
    pub fn new(
        spec: &'a Spec,
        part: Part,
        layout: &'a Layout,
        groups: Option<Groups<'a>>,
    ) -> Option<Self> {
        let (spec_of_parts, blocks) = spec.apart_from_blocks();
        let stored = spec_of_parts.placement(Port::Part(part))?;
        let row_major = Spec {
            scale_layout: ScaleLayout::RowMajor,
            ..spec_of_parts
        };
        Some(Self {
            format: &spec.signature.definition().part(part.of_rows())?.format,
            stored,
            member: blocks.and_then(|own| Some((own, own.member(&spec.signature.recipe, part)?))),
            logical: row_major.placement(Port::Part(part))?,
            layout,
            groups,
        })
    }

    /// The rows and columns of the logical grid.
    pub fn shape(&self) -> [usize; 2] {
        let along = self.joined_axis();
        let mut shape = self.sides(self.layout.rows());
        shape[along] = self.group_rows().map(|rows| self.sides(rows)[along]).sum();
        shape
    }

    /// Takes the part's bytes, or the blocks that hold it.
    pub fn decode(&self, mut bytes: &[u8]) -> Vec<f32> {
        let _mode = DefaultFloatMode::enter();
        let [height, width] = self.shape();
        if let Some((layout, member)) = self.member {
            let value = |entry| self.format.decode(layout.read(member, bytes, entry));
            return (0..height * width).map(value).collect();
        }
        let mut values = vec![0.0; height * width];
        let mut corner = [0, 0];
        for rows in self.group_rows() {
            let grid = self.stored.grid(rows, self.layout.columns());
            let repeats = self.stored.repeats.size(grid.rows());
            let sides @ [down, across] = self.sides(rows);
            for [row, column] in (0..down * across).map(|at| [at / across, at % across]) {
                let code = if self.stored.is_transposed == self.logical.is_transposed {
                    grid.code(bytes, row * repeats, column)
                } else {
                    grid.code(bytes, column * repeats, row)
                };
                // The entries of an empty group are zero bits.
                values[(corner[0] + row) * width + corner[1] + column] =
                    self.format.decode(code.unwrap_or(0));
            }
            corner[self.joined_axis()] += sides[self.joined_axis()];
            let taken = self.stored.group_bytes(rows, self.layout.columns());
            bytes = bytes.get(taken..).unwrap_or_default();
        }
        values
    }

    fn joined_axis(&self) -> usize {
        usize::from(self.logical.is_transposed)
    }

    fn group_rows(&self) -> impl Iterator<Item = usize> {
        let groups = self.groups.unwrap_or(Groups::Stack(1));
        let start = move |group| groups.start(group, self.layout.rows());
        (0..groups.grouping().count).map(move |group| start(group + 1) - start(group))
    }

    /// The logical grid of one group. An empty group keeps what does not grow with the rows.
    fn sides(&self, rows: usize) -> [usize; 2] {
        let least = usize::from(self.groups.is_some() && self.logical.ratio().is_none());
        self.logical.sides([rows.max(least), self.layout.columns()])
    }
}

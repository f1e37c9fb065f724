//! The shape of one call, and the arrays that a kernel has for it.

use std::fmt;

use narrowcast_ir::internal::Port;
use rand::{Rng, RngExt};

use super::{CodeGrid, Outline};
use crate::runtime::PortBytes;
use crate::{Call, Format, Kernel, Per, Result, RunOptions, ScaleLayout};

#[derive(Clone)]
pub struct Frame {
    pub shape: [usize; 2],
    pub groups: Option<RowGroups>,
}

/// What [`Call::stack`] or [`Call::group_ends`] takes.
#[derive(Clone)]
pub enum RowGroups {
    Stack(usize),
    Ends(Vec<u32>),
}

impl RowGroups {
    /// So many groups of random sizes, which may be empty.
    pub fn uneven(rows: u32, count: usize, rng: &mut impl Rng) -> Self {
        let mut ends: Vec<u32> = (1..count)
            .map(|_| rng.random_range(0..=rows))
            .chain([rows])
            .collect();
        ends.sort_unstable();
        Self::Ends(ends)
    }
}

impl fmt::Display for RowGroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stack(count) => write!(f, "a stack of {count}"),
            Self::Ends(ends) => write!(f, "groups that end at {ends:?}"),
        }
    }
}

impl Frame {
    pub fn whole(shape: [usize; 2]) -> Self {
        Self {
            shape,
            groups: None,
        }
    }

    pub fn call<'a>(&'a self, kernel: &'a Kernel) -> Call<'a> {
        match &self.groups {
            None => kernel.call(),
            Some(RowGroups::Stack(count)) => kernel.call().stack(*count),
            Some(RowGroups::Ends(ends)) => kernel.call().group_ends(ends),
        }
    }

    /// Each array that the kernel reads or writes.
    pub fn outlines(&self, kernel: &Kernel) -> Result<Vec<Outline>> {
        let spec = kernel.spec();
        let signature = kernel.signature();
        let layout = self.call(kernel).layout(&self.shape)?;
        let outline = |port: Port| {
            let placement = spec.placement(port)?;
            let (name, mut format) = match port {
                Port::Part(part) => (
                    signature.recipe.part_name(part).to_owned(),
                    signature.definition().part(part.of_rows())?.format.clone(),
                ),
                Port::Extra(number) => signature
                    .extras()
                    .get(number)
                    .map(|extra| (extra.name.clone(), extra.dtype.into()))?,
                Port::Input => (port.to_string(), signature.input.into()),
                _ => (port.to_string(), signature.output.into()),
            };
            let grid = placement.grid(self.shape[0], self.shape[1]);
            let mut entry_bits = placement.entry_bits;
            let keeps_rows = placement.per == Per::Column
                || (placement.per == Per::Element && !placement.is_transposed);
            let is_flat = placement.scale_layout != ScaleLayout::RowMajor
                || placement.is_blocks
                || (self.groups.is_some() && !keeps_rows);
            let mut shape = [grid.rows(), grid.columns()];
            if is_flat {
                if entry_bits < 8 || placement.is_blocks {
                    (format, entry_bits) = (Format::UINT8, 8);
                }
                shape = [1, layout.array(port)?.bytes() / (entry_bits as usize / 8)];
            }
            let is_written = spec.writes(port);
            Some(Outline {
                port,
                name,
                per: placement.per,
                tile: placement.tile,
                format,
                shape,
                entry_bits,
                is_written,
                is_flat,
            })
        };
        Ok(spec.ports().into_iter().filter_map(outline).collect())
    }

    /// Zeroed grids for all that the kernel writes.
    pub fn outputs(&self, kernel: &Kernel) -> Result<Vec<CodeGrid>> {
        self.outlines(kernel)?
            .into_iter()
            .filter(|outline| outline.is_written)
            .map(Outline::zeroed)
            .collect()
    }

    /// Zeroed grids for the recipe's inputs.
    pub fn extra_inputs(&self, kernel: &Kernel) -> Result<Vec<CodeGrid>> {
        let is_one =
            |outline: &Outline| matches!(outline.port, Port::Extra(_)) && !outline.is_written;
        self.outlines(kernel)?
            .into_iter()
            .filter(is_one)
            .map(Outline::zeroed)
            .collect()
    }

    /// Runs a kernel of any operation into its [`outputs`](Self::outputs).
    pub fn run<'a>(
        &self,
        kernel: &Kernel,
        read: impl IntoIterator<Item = &'a CodeGrid>,
        written: &mut [CodeGrid],
        options: &RunOptions,
    ) -> Result<()> {
        let mut bytes = PortBytes::default();
        for grid in read {
            bytes.reads[grid.port.index()] = &grid.bytes;
        }
        for CodeGrid {
            outline,
            bytes: own,
        } in written
        {
            bytes.writes[outline.port.index()] = own;
        }
        self.call(kernel).run_on(&self.shape, bytes, options)
    }
}

//! How a recipe's arrays follow from a tensor's shape. Python does the arithmetic, since its sizes
//! may be symbols.

use narrowcast::{Dtype, Extent, Format, Kernel, Operation, Packing, Part, ScaleLayout, Tile};
use narrowcast_ir::internal::Stored;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::{exception, named};
use crate::recipe::Recipe;

/// The fields of `narrowcast._arrays.ArrayRule`.
#[derive(IntoPyObject)]
pub struct Rule {
    name: String,
    role: &'static str,
    per: &'static str,
    format: String,
    bits: u32,
    tile: (Option<usize>, Option<usize>),
    padding: Option<(usize, usize)>,
}

/// The argument `packed`.
#[derive(FromPyObject)]
pub enum Packed {
    #[pyo3(annotation = "bool")]
    Flag(bool),
    #[pyo3(annotation = "str")]
    Name(String),
}

impl Packed {
    pub fn packing(&self) -> PyResult<Packing> {
        match self {
            Self::Flag(true) => Ok(Packing::Dense),
            Self::Flag(false) => Ok(Packing::Unpacked),
            Self::Name(name) if name == Packing::Ggml.name() => Ok(Packing::Ggml),
            Self::Name(name) => Err(PyValueError::new_err(format!(
                "`packed` is True, False, None or \"ggml\", not {name:?}"
            ))),
        }
    }
}

/// The parts, the fields, and then the recipe's inputs and outputs, in the order in which a kernel
/// takes them.
#[pyfunction]
pub fn describe(
    recipe: &Recipe,
    wide: &str,
    packed: Packed,
    scale_layout: &str,
) -> PyResult<Vec<Rule>> {
    let Recipe(recipe) = recipe;
    let wide: Dtype = named(wide)?;
    let packing = packed.packing()?;
    let builder = Kernel::builder(recipe, Operation::Quantize, wide)
        .packing(packing)
        .scale_layout(named(scale_layout)?);
    let block = builder.block_elements();
    let layout = builder
        .layout(&[2, block.unwrap_or(1)])
        .map_err(exception)?;
    let side = |extent| {
        if let Extent::Fixed(size) = extent {
            Some(size)
        } else {
            None
        }
    };
    let sides = |tile: Tile| (side(tile.rows), side(tile.columns));

    let definition = recipe.definition(wide);
    let part = |stored: &Stored| {
        if block.is_some() {
            return layout.part(stored.part).map(|grid| Rule {
                name: stored.part.name().to_owned(),
                role: "part",
                per: "block",
                format: Format::UINT8.to_string(),
                bits: grid.entry_bits(),
                tile: (Some(1), block),
                padding: None,
            });
        }
        let tile = sides(definition.tile_of(stored));
        let is_field = Part::FIELDS.contains(&stored.part);
        layout.part(stored.part).map(|grid| Rule {
            name: recipe.part_name(stored.part).to_owned(),
            role: if is_field { "field" } else { "part" },
            per: stored.per().name(),
            format: stored.format.to_string(),
            bits: grid.entry_bits(),
            // Two rows of the tensor have two rows of scales also where a layout repeats a tall
            // tile's.
            tile: if grid.rows() == 2 {
                (Some(1), tile.1)
            } else {
                tile
            },
            padding: (grid.scale_layout() != ScaleLayout::RowMajor).then(|| grid.padding().into()),
        })
    };
    let extras = recipe.extras(wide).iter().map(|extra| Rule {
        name: extra.name.clone(),
        role: if extra.is_output { "output" } else { "input" },
        per: extra.per.name(),
        format: extra.dtype.to_string(),
        bits: extra.dtype.format().bits(),
        tile: sides(recipe.tile()),
        padding: None,
    });
    let parts = definition.parts.iter().filter_map(part);
    Ok(parts.chain(extras).collect())
}

/// Where each entry of the scales lay in the first release's layout, or -1 for padding. It is empty
/// if nothing has moved.
#[pyfunction]
pub fn scale_positions_in_version_1(
    recipe: &Recipe,
    wide: &str,
    shape: Vec<usize>,
    scale_layout: &str,
) -> PyResult<Vec<isize>> {
    let builder = Kernel::builder(&recipe.0, Operation::Quantize, named(wide)?)
        .scale_layout(named(scale_layout)?);
    let positions = builder
        .scale_positions_in_version_1(&shape)
        .map_err(exception)?;
    Ok(positions
        .into_iter()
        .map(|position| position.map_or(-1, usize::cast_signed))
        .collect())
}

//! How a kernel's arrays follow from a tensor's shape, for a caller whose sizes may be symbols.

use narrowcast_ir::internal::Port;

use crate::layout::Placement;
use crate::spec::Spec;
use crate::{Extra, Format, KernelBuilder, Outputs, Part, Per, Result, ScaleLayout, Tile};

pub enum ArrayOwner {
    Part(Part),
    Extra(Extra),
}

pub struct ArrayRule {
    pub name: String,
    pub owner: ArrayOwner,
    pub per: Per,
    pub format: Format,
    /// From one entry to the next.
    pub bits: u32,
    /// The elements that share an entry, along the array's own rows and columns.
    pub tile: Tile,
    pub is_transposed: bool,
    /// Whether each entry is one of ggml's blocks.
    pub is_blocks: bool,
    /// For scales in a layout of their own, what the grid's sides are padded to multiples of.
    pub padding: Option<[usize; 2]>,
    /// A group of `m` rows takes `ceil(m * ratio.0 / ratio.1)` times the room of one row.
    pub ratio: Option<(usize, usize)>,
}

/// Says why no back end would compile the kernel, if that is so.
pub fn check(builder: &KernelBuilder) -> Result<()> {
    builder.spec().check()
}

/// The parts and fields that the kernel uses, and then the recipe's inputs and outputs.
pub fn rules(builder: &KernelBuilder) -> Vec<ArrayRule> {
    let spec = builder.spec();
    let signature = &spec.signature;
    let mut ports = spec.ports();
    ports.sort_by_key(|port| matches!(port, Port::Extra(_)));
    let rule = |port: Port| {
        let placement = spec.placement(port)?;
        let (name, format, owner) = match port {
            Port::Part(part) => (
                signature.recipe.part_name(part).to_owned(),
                signature.definition().part(part.of_rows())?.format.clone(),
                ArrayOwner::Part(part),
            ),
            Port::Extra(number) => {
                let extra = signature.extras()[number].clone();
                (
                    extra.name.clone(),
                    extra.dtype.into(),
                    ArrayOwner::Extra(extra),
                )
            }
            _ => return None,
        };
        let has_layout = placement.scale_layout != ScaleLayout::RowMajor;
        Some(ArrayRule {
            name,
            owner,
            per: placement.per,
            format,
            bits: placement.entry_bits,
            tile: placement.tile,
            is_transposed: placement.is_transposed,
            is_blocks: placement.is_blocks,
            padding: has_layout.then(|| placement.order().padding),
            ratio: placement.ratio(),
        })
    };
    ports.into_iter().filter_map(rule).collect()
}

/// The kernel that dequantizes a transposed output, as the rows of the transposed matrix.
pub fn for_transposed_parts(builder: KernelBuilder) -> KernelBuilder {
    let builder = builder.outputs(Outputs::Transposed);
    let mut spec = builder.spec().clone();
    spec.signature.outputs = Outputs::Rows;
    KernelBuilder::of(spec)
}

/// Where a scale layout has each entry of a part's grid, row by row. With `in_version_1`, that is
/// where the first release had the same scale.
pub fn scale_positions(
    builder: &KernelBuilder,
    part: Part,
    [rows, columns]: [usize; 2],
    in_version_1: bool,
) -> Result<Vec<usize>> {
    builder.layout(&[rows, columns])?;
    let stored = Spec {
        is_version_1: in_version_1,
        ..builder.spec().clone()
    };
    let [Some(own), Some(stored)] =
        [builder.spec(), &stored].map(|spec| spec.placement(Port::Part(part)))
    else {
        return Ok(Vec::new());
    };
    let grid = own.grid(rows, columns);
    let repeats = |placement: Placement| placement.repeats.size(grid.rows()).max(1);
    let rows_each = repeats(own) / repeats(stored);
    let stored = stored.grid(rows, columns);
    let of_row = |row: usize| {
        (0..grid.columns()).map(move |column| stored.position(row / rows_each, column))
    };
    Ok((0..grid.rows()).flat_map(of_row).collect())
}

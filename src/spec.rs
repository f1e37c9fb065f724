//! Everything that a kernel is specialized to, and the combinations that are refused.

use narrowcast_ir::internal::{
    Axis, DefaultFloatMode, Port, Registers, Scope, Signature, StageError, Stages, Step, Target,
};
use narrowcast_ir::{Extent, Extra, Operation, Outputs, Part, Per, Tile};

use crate::layout::{BLOCKS, BlockLayout, Grouping, Layout, Packing, Placement, ScaleLayout};
use crate::{Error, Result};

/// The most elements of `x` that a fused kernel holds at once.
pub(crate) const MAX_HELD_ELEMENTS: usize = 1 << 16;
/// The side of the square that a kernel transposes for its column output.
pub(crate) const SQUARE_SIDE: usize = 128;
/// No table serves tiles of one column, and up to this height they have too few elements to pay for
/// their own thresholds.
const MAX_SHORT_COLUMN: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub signature: Signature,
    pub packing: Packing,
    pub scale_layout: ScaleLayout,
    /// Whether a call may cut the rows into groups.
    pub is_grouped: bool,
    /// Whether the spec describes a file or a kernel stored in version 1 of its format. There every
    /// scale layout has one scale for each tile, all its padding, and a block for each group.
    pub is_version_1: bool,
}

impl Spec {
    pub fn new(signature: Signature) -> Self {
        Self {
            signature,
            packing: Packing::Dense,
            scale_layout: ScaleLayout::RowMajor,
            is_grouped: false,
            is_version_1: false,
        }
    }

    /// The layout of the caller's blocks, if the packing has any and the recipe suits one.
    pub fn block_layout(&self) -> Option<&'static BlockLayout> {
        self.checked_block_layout().ok().flatten()
    }

    fn checked_block_layout(&self) -> Result<Option<&'static BlockLayout>> {
        let Signature { recipe, input, .. } = &self.signature;
        if self.packing != Packing::Ggml {
            Ok(None)
        } else if self.signature.outputs != Outputs::Rows
            || self.scale_layout != ScaleLayout::RowMajor
        {
            Err(Error::Choice(
                "ggml's blocks lie along rows and hold their own scales, so they go with no column output or scale layout"
                    .into(),
            ))
        } else {
            BlockLayout::of(recipe, *input).map(Some)
        }
    }

    /// The kernel that the steps are scheduled for, and the blocks that its parts are packed into or
    /// unpacked from, if the operation has any.
    pub fn apart_from_blocks(&self) -> (Self, Option<&'static BlockLayout>) {
        let mut steps = self.clone();
        if self.packing == Packing::Ggml {
            steps.packing = Packing::Unpacked;
        }
        let has_parts = self.signature.operation != Operation::FakeQuantize;
        (steps, self.block_layout().filter(|_| has_parts))
    }

    pub fn stages(&self, step: Step, target: &Target) -> Result<Stages> {
        let _mode = DefaultFloatMode::enter();
        let mut target = target.clone();
        if let Tile {
            rows: Extent::Fixed(..=MAX_SHORT_COLUMN),
            columns: Extent::Fixed(1),
            ..
        } = self.signature.tile_of(step)
            && target.registers == Registers::Vectors
        {
            target.registers = Registers::VectorsWithoutTables;
        }
        Stages::new(&self.signature, step, &target).map_err(|error| match error {
            StageError::TooLarge => Error::TooComplex(error.to_string()),
            StageError::Invalid(_) => Error::Compile(error.to_string()),
        })
    }

    /// Every stage of every step, as text.
    pub fn listing(&self, target: &Target) -> Result<String> {
        let steps = self.signature.steps();
        let list = |&step: &Step| {
            let head = if steps.len() > 1 {
                format!("// step {step}\n\n")
            } else {
                String::new()
            };
            Ok(format!("{head}{}", self.stages(step, target)?))
        };
        Ok(steps
            .iter()
            .map(list)
            .collect::<Result<Vec<_>>>()?
            .join("\n"))
    }

    /// The kernel's one step, if that is all there is to it: no other work, and nothing stored in
    /// another order.
    pub fn only_step(&self) -> Option<Step> {
        let is_in_order = |port| {
            self.placement(port)
                .is_some_and(|own| own.scale_layout == ScaleLayout::RowMajor && !own.is_blocks)
        };
        match self.signature.steps()[..] {
            [step @ Step::Main(Axis::Rows | Axis::Columns)] => {
                self.ports().into_iter().all(is_in_order).then_some(step)
            }
            _ => None,
        }
    }

    /// The arrays that the operation reads or writes.
    pub fn ports(&self) -> Vec<Port> {
        let operation = self.signature.operation;
        let is_used = |&port: &Port| match port {
            Port::Input => operation != Operation::Dequantize,
            Port::Output => operation != Operation::Quantize,
            Port::Part(_) if operation == Operation::FakeQuantize => false,
            _ => self.placement(port).is_some(),
        };
        Port::all().filter(is_used).collect()
    }

    /// The arrays that any of a kernel's operations uses, each with the first that does.
    pub fn ports_of<'a>(specs: &[&'a Self]) -> Vec<(Port, &'a Self)> {
        let user = |port| {
            specs
                .iter()
                .find(|spec| spec.ports().contains(&port))
                .map(|&spec| (port, spec))
        };
        Port::all().filter_map(user).collect()
    }

    /// Whether the operation writes the array, if it uses it.
    pub fn writes(&self, port: Port) -> bool {
        match port {
            Port::Part(_) => self.signature.operation == Operation::Quantize,
            Port::Extra(number) => self
                .signature
                .extras()
                .get(number)
                .is_some_and(|extra| extra.is_output),
            _ => port == Port::Output,
        }
    }

    /// How a caller's array is laid out, if the recipe and the outputs have it.
    pub fn placement(&self, port: Port) -> Option<Placement> {
        let signature = &self.signature;
        let (per, entry_bits, axis) = match port {
            Port::Input => (Per::Element, signature.input.format().bits(), Axis::Rows),
            Port::Output => (Per::Element, signature.output.format().bits(), Axis::Rows),
            Port::Extra(number) => {
                let extra = signature.extras().get(number)?;
                let axis = signature.axis_of_extra(number);
                (extra.per, extra.dtype.format().bits(), axis)
            }
            BLOCKS if self.packing == Packing::Ggml => {
                return Some(self.block_layout()?.placement());
            }
            Port::Part(_) if self.packing == Packing::Ggml => return None,
            Port::Part(part) => {
                let axis = *signature
                    .outputs
                    .axes()
                    .iter()
                    .find(|axis| axis.part(part.of_rows()) == part)?;
                let stored = signature.definition().part(part.of_rows())?;
                (stored.per(), self.packing.entry_bits(stored), axis)
            }
            Port::Handed(_) | Port::Keys(_) | Port::RowLength => return None,
        };
        let is_scales = matches!(port, Port::Part(part) if part.of_rows() == Part::Scales);
        let scale_layout = if is_scales {
            self.scale_layout
        } else {
            ScaleLayout::RowMajor
        };
        // A scale layout's columns follow the contracted axis, however the codes lie.
        let axis = if axis == Axis::Columns && scale_layout != ScaleLayout::RowMajor {
            Axis::Transposed
        } else {
            axis
        };
        let in_rows = Placement::new(
            per,
            entry_bits,
            match port {
                Port::Part(_) => signature.tiling(axis).shape(signature.scope_of(port)),
                _ => signature.tile(axis),
            },
        );
        let placement = Placement {
            is_transposed: axis == Axis::Transposed,
            scale_layout,
            ..in_rows
        };
        let is_for_consumers = scale_layout != ScaleLayout::RowMajor && !self.is_version_1;
        Some(if is_for_consumers {
            placement.for_consumers()
        } else {
            placement
        })
    }

    /// The placements of the parts and the extras.
    pub fn placements(&self) -> impl Iterator<Item = (Port, Placement)> {
        let ports = Port::all().filter(|port| !matches!(port, Port::Input | Port::Output));
        ports.filter_map(|port| Some((port, self.placement(port)?)))
    }

    /// Whether any array has a scale layout other than row-major, and so padding.
    pub fn has_scale_layout(&self) -> bool {
        self.placements()
            .any(|(_, own)| own.scale_layout != ScaleLayout::RowMajor)
    }

    /// Whether a call may give groups of any sizes. Groups follow each other in every array, but
    /// DeepGEMM's product over such groups reads the scales of all rows as one grid.
    pub fn takes_group_ends(&self) -> bool {
        let is_deepgemm = self.scale_layout == ScaleLayout::DeepGemm && !self.is_version_1;
        self.is_grouped && !(is_deepgemm && self.ports().contains(&Port::Part(Part::Scales)))
    }

    pub fn layout(&self, shape: &[usize], grouping: Option<Grouping>) -> Result<Layout> {
        self.checked_block_layout()?;
        Layout::of(self.placements(), shape, grouping)
    }

    /// The bits from one entry of a caller's array to the next, within a row; 0 if there is no such
    /// array.
    pub fn entry_bits(&self, port: Port) -> u32 {
        self.placement(port)
            .map_or(0, |placement| placement.entry_bits)
    }

    /// As [`entry_bits`](Self::entry_bits), for the array that a step has at a port.
    pub fn step_bits(&self, step: Step, port: Port) -> u32 {
        let of_x = self.signature.definition().x_type.format().bits();
        match (port, step) {
            (Port::Input, Step::RowTerm(_) | Step::Prepare) => self.entry_bits(port),
            (_, Step::Unrotate) | (Port::Input, Step::Narrow) => 32,
            (Port::Output, Step::Main(_)) => self.signature.value_type().format().bits(),
            (Port::Input, _) | (Port::Output, Step::Prepare | Step::Rotate(_)) => of_x,
            (Port::Output, Step::RowTerm(_)) | (Port::Handed(_) | Port::RowLength, _) => 32,
            _ => self.entry_bits(port),
        }
    }

    /// Whether the kernel works on squares of [`SQUARE_SIDE`]: it has two outputs, or transposes.
    pub fn needs_squares(&self) -> bool {
        match *self.signature.outputs.axes() {
            [Axis::Rows] => false,
            [Axis::Columns] => self.signature.run(Axis::Columns).is_some(),
            _ => true,
        }
    }

    /// Whether it does so for tiles that are whole rows or columns, which no square holds.
    pub fn has_line_tiles(&self) -> bool {
        let row = Tile::new(1, Extent::Whole);
        self.needs_squares() && [row, row.turned()].contains(&self.signature.recipe.tile())
    }

    /// Whether the cast reads something else than the caller's input, so that the kernel holds
    /// whole tiles of it.
    pub fn holds_x(&self) -> bool {
        let rotates = self
            .signature
            .outputs
            .axes()
            .iter()
            .any(|&axis| self.signature.rotation(axis).is_some());
        self.signature.prepares() || rotates
    }

    /// Whether the kernel holds whole tiles between two steps, before its cast or after it.
    fn holds_tiles(&self) -> bool {
        self.holds_x() || self.signature.undone_rotation().is_some()
    }

    /// The output whose tiles lie in its codes as those of the first output do in the input.
    pub fn first_upright_axis(&self) -> Axis {
        if self.signature.outputs.axes()[0] == Axis::Rows {
            Axis::Rows
        } else {
            Axis::Columns
        }
    }

    /// The largest tile of the first output, in the input's rows and columns. It is a row of those
    /// if fits reduce the tensor.
    pub fn first_tile(&self) -> Tile {
        let tiling = self.signature.tiling(self.first_upright_axis());
        tiling.shape(if self.signature.fits_tensor() {
            Scope::Band
        } else {
            tiling.outermost().min(Scope::Tile)
        })
    }

    /// The fewest columns that are whole tiles of this width, whole runs and whole bytes.
    pub fn column_multiple(&self, tile_width: usize) -> usize {
        common_multiple(tile_width, self.signature.run(Axis::Rows).unwrap_or(8))
    }

    /// The most columns that a tensor may have, if fewer than memory allows.
    pub fn most_columns(&self) -> Option<usize> {
        (self.holds_tiles() && self.first_tile() == Tile::new(1, Extent::Whole))
            .then_some(MAX_HELD_ELEMENTS)
    }

    /// Whether the choice of outputs allows no operation but quantizing.
    pub fn only_quantizes(&self) -> bool {
        !matches!(self.signature.outputs, Outputs::Rows | Outputs::Columns)
    }

    /// What the recipe does that only the row output can, if anything.
    fn keeps_to_rows(&self) -> Option<&'static str> {
        let definition = self.signature.definition();
        let causes = [
            (!definition.tiling.outer.is_empty(), "has outer tiles"),
            (
                self.signature.recipe.fields().next().is_some(),
                "has fields with `store`",
            ),
            (
                definition.casts_with_inputs(),
                "reads an input per column or element in its cast",
            ),
            (
                definition.fits.tensor_steps() > 0,
                "reduces an expression over the tensor",
            ),
        ];
        causes
            .into_iter()
            .find_map(|(holds, cause)| holds.then_some(cause))
    }

    fn trouble_with_column_extras(&self) -> Option<String> {
        let extras = self.signature.extras();
        let (own, twins) = extras.split_at_checked(self.signature.definition().extras.len())?;
        if extras.len() > Extra::MAX {
            return Some(format!(
                "a kernel has at most {} inputs and outputs",
                Extra::MAX
            ));
        }
        let parts = Part::ALL.iter().map(|part| part.name());
        let taken = Vec::from_iter(parts.chain(own.iter().map(|extra| extra.name.as_str())));
        let twin = twins.iter().find(|twin| taken.contains(&&*twin.name))?;
        Some(format!("the name `{}` is taken", twin.name))
    }

    /// Refuses what no back end does, so that all take the same kernels.
    pub fn check(&self) -> Result<()> {
        self.checked_block_layout()?;
        let Signature {
            recipe,
            operation,
            outputs,
            ..
        } = &self.signature;
        let refusal = |cause: String| Err(Error::Choice(cause));
        let name = recipe.name();
        let tile = recipe.tile();
        let is_small = |side| matches!(side, Extent::Fixed(size) if size.is_power_of_two() && size <= SQUARE_SIDE);
        let is_held = match self.first_tile() {
            Tile {
                rows: Extent::Fixed(height),
                columns: Extent::Fixed(width),
                ..
            } => height.saturating_mul(self.column_multiple(width)) <= MAX_HELD_ELEMENTS,
            other => {
                other == Tile::TENSOR && !self.signature.fits_tensor()
                    || other == Tile::new(1, Extent::Whole)
            }
        };
        if *operation != Operation::Quantize && self.only_quantizes() {
            let hint = ": a transposed output is the row output of the transposed matrix";
            let hint = if outputs.axes().contains(&Axis::Transposed) {
                hint
            } else {
                ""
            };
            refusal(format!(
                "a kernel can {operation} `rows` or `columns`, not `{outputs}`{hint}"
            ))
        } else if self.needs_squares()
            && tile != Tile::TENSOR
            && !self.has_line_tiles()
            && !(is_small(tile.rows) && is_small(tile.columns))
        {
            refusal(format!(
                "`{outputs}` in tiles of {tile} would need another pass over the tensor: each side must be a power of \
                 two up to {SQUARE_SIDE}, or the tile a row, a column or the tensor"
            ))
        } else if self.has_line_tiles() && (self.holds_tiles() || !self.signature.fits().is_empty())
        {
            refusal(format!(
                "`{outputs}` in tiles of {tile} would need another pass over the tensor for work before the cast, a \
                 rotation, or a reduction other than an extreme of `x`: quantize the transposed matrix"
            ))
        } else if self.needs_squares() && self.signature.definition().has_tensor_peak() {
            refusal(format!(
                "`{outputs}` with the tensor's `peak` would need another pass over the tensor"
            ))
        } else if let Some(problem) = self.trouble_with_column_extras() {
            refusal(format!(
                "with `{outputs}`, each array per tile of `{name}` has a twin for the column output, and {problem}"
            ))
        } else if *outputs != Outputs::Rows
            && let Some(cause) = self.keeps_to_rows()
        {
            refusal(format!(
                "`{name}` {cause}, so it has no column output: quantize the transposed matrix"
            ))
        } else if self.holds_tiles() && !is_held && self.signature.fits_tensor() {
            refusal(format!(
                "`{name}` reduces more over the tensor than an extreme of `x`, so work before the cast would need \
                 another pass over the tensor: its tiles must be one row high"
            ))
        } else if self.holds_tiles() && !is_held {
            refusal(format!(
                "work before the cast in tiles of {} would need another pass over the tensor: a tile must be a row, \
                 the tensor, or at most {MAX_HELD_ELEMENTS} elements once its width is whole runs and a multiple of 8",
                self.first_tile()
            ))
        } else {
            Ok(())
        }
    }
}

/// The least multiple of a number that a power of two divides.
pub(crate) fn common_multiple(number: usize, power: usize) -> usize {
    number * (power >> number.trailing_zeros().min(power.ilog2()))
}

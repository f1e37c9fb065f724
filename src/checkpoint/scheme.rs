//! Which of the containers' formats holds a recipe's parts. It goes by what the recipe stores and
//! by its way back.

use narrowcast_ir::internal::{Binary, Definition, Node, NodeId};
use safetensors::Dtype as StoredType;

use crate::file::{Declaration, FileError, Result, derived, is_importance, stored_type, wide_type};
use crate::{Dtype, Extent, Format, Part, Recipe, Tile};

narrowcast_ir::named_enum! {
    /// How a folder describes its quantized weights.
    #[non_exhaustive]
    pub enum Container as "container" {
        /// `quant_method: compressed-tensors`, for every format.
        CompressedTensors = "compressed-tensors",
        /// `quant_method: fp8`, transformers' fine-grained FP8 in blocks.
        Transformers = "transformers",
    }
}

const CHOICES: &str = "use `fp8`, `fp8-block`, `mxfp8`, `mxfp4`, `nvfp4` or `w4a16`, or a recipe that stores the same; \
                       `narrowcast quantize` takes any recipe, and writes a layout of its own";

/// What a loader needs to know of a recipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WeightForm {
    Fp8Tensor,
    Fp8Channel,
    Fp8Block([usize; 2]),
    /// Blocks with E8M0 scales, in transformers' container.
    Fp8Powers([usize; 2]),
    Mxfp8,
    Mxfp4,
    Nvfp4,
    /// Integers in groups of this size; `None` for a whole row.
    Int4(Option<usize>),
}

impl WeightForm {
    pub fn name(self) -> String {
        match self {
            Self::Fp8Tensor => "FP8 by tensor".into(),
            Self::Fp8Channel => "FP8 by channel".into(),
            Self::Fp8Block([rows, columns]) | Self::Fp8Powers([rows, columns]) => {
                format!("FP8 in {rows}x{columns} blocks")
            }
            Self::Mxfp8 => "MXFP8".into(),
            Self::Mxfp4 => "MXFP4".into(),
            Self::Nvfp4 => "NVFP4A16".into(),
            Self::Int4(Some(group)) => format!("W4A16 in groups of {group}"),
            Self::Int4(None) => "W4A16 by channel".into(),
        }
    }

    /// Whether its codes are `weight_packed`, so that a layer has no `weight`.
    pub fn is_packed(self) -> bool {
        matches!(self, Self::Mxfp4 | Self::Nvfp4 | Self::Int4(_))
    }

    fn of(definition: &Definition) -> Option<Self> {
        let codes = &definition.part(Part::Codes)?.format;
        let scales = &definition.part(Part::Scales)?.format;
        let is_float = wide_type(scales).is_some();
        let side = |extent| {
            if let Extent::Fixed(size) = extent {
                Some(size)
            } else {
                None
            }
        };
        Some(
            match (
                side(definition.tiling.tile.rows),
                side(definition.tiling.tile.columns),
            ) {
                (Some(1), Some(16)) if (codes, scales) == (&Format::E2M1, &Format::E4M3) => {
                    Self::Nvfp4
                }
                (Some(1), Some(32)) if (codes, scales) == (&Format::E2M1, &Format::E8M0) => {
                    Self::Mxfp4
                }
                (Some(1), group) if *codes == Format::INT4 && is_float => Self::Int4(group),
                _ if *codes != Format::E4M3 => return None,
                (Some(1), Some(32)) if *scales == Format::E8M0 => Self::Mxfp8,
                (Some(rows), Some(columns)) if *scales == Format::E8M0 => {
                    Self::Fp8Powers([rows, columns])
                }
                (Some(rows), Some(columns)) if is_float => Self::Fp8Block([rows, columns]),
                (Some(1), None) if is_float => Self::Fp8Channel,
                (None, None) if is_float => Self::Fp8Tensor,
                _ => return None,
            },
        )
    }
}

/// A recipe as the user chose it.
#[derive(Clone)]
pub(super) struct NamedRecipe {
    /// What the user called the recipe.
    pub label: String,
    /// What other commands call it.
    pub full_name: String,
    pub recipe: Recipe,
    /// Whether its layers are to store a scale for their inputs, if the format has one.
    pub stores_input_scale: bool,
}

/// A recipe that a checkpoint can hold.
#[derive(Clone)]
pub(super) struct Scheme {
    /// What the user called the recipe.
    pub label: String,
    /// What other commands call it.
    pub full_name: String,
    pub recipe: Recipe,
    pub form: WeightForm,
    /// A scale that loaders divide by where the recipe multiplies, or the reverse. Its reciprocal
    /// is stored.
    pub inverted: Option<Part>,
    /// Whether each layer stores a scale for its input.
    pub has_input_scale: bool,
    pub weighting: Weighting,
}

/// What a recipe does with the input `importance`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Weighting {
    /// It has none.
    None,
    /// It weights errors in a way of the recipe's own.
    Own,
    /// It weights the search that calibration adds.
    Added,
}

impl Scheme {
    pub fn new(named: NamedRecipe) -> Result<Self> {
        let NamedRecipe {
            label,
            full_name,
            recipe,
            stores_input_scale,
        } = named;
        let refused = |why| FileError::Choice(format!("`{label}` cannot make a checkpoint: {why}"));
        let matches = Dtype::ALL
            .iter()
            .map(|&input| matched(recipe.definition(input)).map_err(refused));
        let (form, inverted) = matches.collect::<Result<Vec<_>>>()?[0];
        let weighting = match recipe.extras(Dtype::F32).iter().any(is_importance) {
            true => Weighting::Own,
            false => Weighting::None,
        };
        let takes_input_scale = matches!(
            form,
            WeightForm::Nvfp4 | WeightForm::Fp8Tensor | WeightForm::Fp8Channel
        );
        Ok(Self {
            label,
            full_name,
            recipe,
            form,
            inverted,
            has_input_scale: stores_input_scale && takes_input_scale,
            weighting,
        })
    }

    /// The name of its format.
    pub fn format(&self) -> String {
        match (self.form, self.has_input_scale) {
            (WeightForm::Nvfp4, true) => "NVFP4 (W4A4)".into(),
            (form, _) => form.name(),
        }
    }

    /// What loaders do with the inputs of its layers.
    pub fn activations(&self) -> &'static str {
        match self.form {
            WeightForm::Nvfp4 if self.has_input_scale => {
                "activations are quantized to NVFP4 under a stored global scale"
            }
            _ if self.has_input_scale => "activations are quantized to FP8 with a stored scale",
            WeightForm::Fp8Tensor | WeightForm::Fp8Channel => {
                "activations are quantized to FP8 by token"
            }
            WeightForm::Fp8Block(_) | WeightForm::Fp8Powers(_) => {
                "activations are quantized to FP8 in groups"
            }
            WeightForm::Mxfp8 | WeightForm::Mxfp4 => {
                "activations are not quantized, except by vLLM on GPUs that multiply in this format"
            }
            WeightForm::Nvfp4 | WeightForm::Int4(_) => "activations are not quantized",
        }
    }

    /// The scheme with groups or square blocks of this size; `None` if its format fixes the tile.
    pub fn resized(&self, size: usize) -> Option<Result<Self>> {
        let tile = match self.form {
            WeightForm::Fp8Block(_) | WeightForm::Fp8Powers(_) => Tile::new(size, size),
            WeightForm::Int4(Some(_)) => Tile::new(1, size),
            _ => return None,
        };
        Some(derived::with_tile(&self.recipe, tile).and_then(|recipe| {
            Self::new(NamedRecipe {
                label: self.label.clone(),
                full_name: self.full_name.clone(),
                stores_input_scale: self.has_input_scale,
                recipe,
            })
        }))
    }

    /// The container that holds the scheme exactly. compressed-tensors rounds float scales to the
    /// model's type.
    pub fn container(&self) -> Container {
        match self.form {
            WeightForm::Fp8Block(_) if self.scale_type(Dtype::Bf16) == Some(Dtype::F32) => {
                Container::Transformers
            }
            WeightForm::Fp8Powers(_) => Container::Transformers,
            _ => Container::CompressedTensors,
        }
    }

    pub fn expect_in(&self, container: Container) -> Result<()> {
        let why = match (container, self.form) {
            (Container::Transformers, WeightForm::Fp8Block(_) | WeightForm::Fp8Powers(_)) => {
                return Ok(());
            }
            (Container::Transformers, _) => "transformers' container holds only FP8 in blocks",
            (_, WeightForm::Fp8Powers(_)) => {
                "compressed-tensors has E8M0 scales only for the tile [1, 32]"
            }
            _ => return Ok(()),
        };
        let problem = format!("`{}` is {}, but {why}", self.label, self.form.name());
        Err(FileError::Choice(format!(
            "{problem}; choose the other --container"
        )))
    }

    /// The type of its scales, if that is one that tensors have.
    pub fn scale_type(&self, input: Dtype) -> Option<Dtype> {
        wide_type(&self.recipe.definition(input).part(Part::Scales)?.format)
    }

    pub fn has_global_scale(&self) -> bool {
        self.recipe
            .definition(Dtype::F32)
            .part(Part::GlobalScale)
            .is_some()
    }

    pub fn is_dynamic_by_tensor(&self) -> bool {
        self.form == WeightForm::Fp8Tensor && !self.has_input_scale
    }

    /// Whether the recipe has one scale, which is stored for each row.
    pub fn repeats_scale(&self) -> bool {
        self.form == WeightForm::Fp8Channel && self.recipe.tile() == Tile::TENSOR
    }

    /// The tensors of a layer.
    pub fn arrays(
        &self,
        container: Container,
        layer: &str,
        input: Dtype,
        [rows, columns]: [usize; 2],
    ) -> Vec<(LayerArray, Declaration)> {
        let declare = |suffix, dtype, shape: &[usize]| Declaration {
            name: format!("{layer}.{suffix}"),
            dtype,
            shape: shape.to_vec(),
        };
        let codes = match self.form {
            WeightForm::Mxfp4 | WeightForm::Nvfp4 => {
                declare("weight_packed", StoredType::U8, &[rows, columns / 2])
            }
            WeightForm::Int4(_) => declare("weight_packed", StoredType::I32, &[rows, columns / 8]),
            _ => declare("weight", StoredType::F8_E4M3, &[rows, columns]),
        };
        let scale_type = match self.form {
            WeightForm::Nvfp4 => StoredType::F8_E4M3,
            WeightForm::Fp8Powers(_) => StoredType::F8_E8M0,
            // compressed-tensors takes E8M0 codes as integers. Typed as E8M0, they load as garbage.
            _ => self.scale_type(input).map_or(StoredType::U8, stored_type),
        };
        let tile = self.recipe.tile();
        let grid = [tile.rows.count(rows), tile.columns.count(columns)];
        let scales = match (container, self.form) {
            (Container::Transformers, _) => declare("weight_scale_inv", scale_type, &grid),
            (_, WeightForm::Fp8Tensor) => declare("weight_scale", scale_type, &[1]),
            (_, WeightForm::Fp8Channel) => declare("weight_scale", scale_type, &[rows, 1]),
            _ => declare("weight_scale", scale_type, &grid),
        };
        let array = |part| {
            if self.inverted == Some(part) {
                LayerArray::Reciprocals(part)
            } else {
                LayerArray::Part(part)
            }
        };
        let global = || declare("weight_global_scale", StoredType::F32, &[1]);
        let more = match self.form {
            WeightForm::Nvfp4 if self.has_global_scale() => {
                Some((array(Part::GlobalScale), global()))
            }
            WeightForm::Nvfp4 => {
                Some((LayerArray::Constant(1.0_f32.to_le_bytes().into()), global()))
            }
            WeightForm::Int4(_) => {
                let shape = [rows, columns]
                    .map(|side| (side as i64).to_le_bytes())
                    .concat();
                Some((
                    LayerArray::Constant(shape),
                    declare("weight_shape", StoredType::I64, &[2]),
                ))
            }
            _ => None,
        };
        let packing = if matches!(self.form, WeightForm::Int4(_)) {
            LayerArray::OffsetNibbles
        } else {
            LayerArray::Part(Part::Codes)
        };
        [(packing, codes), (array(Part::Scales), scales)]
            .into_iter()
            .chain(more)
            .collect()
    }
}

/// What fills one of a layer's tensors.
pub(super) enum LayerArray {
    Part(Part),
    /// The reciprocals of a part in f32.
    Reciprocals(Part),
    /// The codes, each plus 8.
    OffsetNibbles,
    Constant(Vec<u8>),
}

/// A recipe's form and [`Scheme::inverted`], or why it has none.
fn matched(definition: &Definition) -> Result<(WeightForm, Option<Part>), String> {
    let obstacles = [
        (
            definition.prepared.is_some(),
            "it changes values before the cast, which no loader undoes",
        ),
        (
            definition.rotations[0].is_some(),
            "it rotates values, which no loader undoes",
        ),
        (
            !definition.extras.iter().all(is_importance),
            "it has inputs or outputs",
        ),
        (
            definition.part(Part::ZeroPoints).is_some(),
            "it has zero points",
        ),
        (
            definition.part(Part::Residuals).is_some(),
            "it has residuals",
        ),
        (
            definition.part(Part::Field0).is_some(),
            "it has fields with `store`",
        ),
        (!definition.tiling.outer.is_empty(), "it has outer tiles"),
        (definition.part(Part::Scales).is_none(), "it has no scales"),
    ];
    if let Some((_, why)) = obstacles.iter().find(|(applies, _)| *applies) {
        return Err(format!("{why}; {CHOICES}"));
    }
    let stored = |part| {
        definition
            .part(part)
            .map(|stored| stored.format.to_string())
            .unwrap_or_default()
    };
    let Some(form) = WeightForm::of(definition) else {
        let codes = stored(Part::Codes);
        let scales = stored(Part::Scales);
        let tile = definition.tiling.tile;
        let codes = codes.split('(').next().unwrap_or_default();
        return Err(format!(
            "no supported format has {codes} codes with {scales} scales in tiles of {tile}; {CHOICES}"
        ));
    };
    let global = definition.part(Part::GlobalScale);
    if global.is_some_and(|global| form != WeightForm::Nvfp4 || global.format != Format::F32) {
        return Err(format!(
            "{} has no {} global scale; {CHOICES}",
            form.name(),
            stored(Part::GlobalScale)
        ));
    }

    let mut factors = Vec::new();
    let is_product = collect_factors(
        &definition.nodes,
        definition.value.result,
        true,
        &mut factors,
    );
    factors.sort_by_key(|&(part, _)| part as usize);
    let is_f32 = definition
        .part(Part::Scales)
        .is_some_and(|scales| scales.format == Format::F32);
    match (is_product, &factors[..], global) {
        (true, [(Part::Scales, true), (Part::Codes, true)], None) => Ok((form, None)),
        // In a narrower type, a reciprocal would lose too much.
        (true, [(Part::Scales, false), (Part::Codes, true)], None) if is_f32 => {
            Ok((form, Some(Part::Scales)))
        }
        (
            true,
            [
                (Part::GlobalScale, multiplies),
                (Part::Scales, true),
                (Part::Codes, true),
            ],
            Some(_),
        ) => Ok((form, multiplies.then_some(Part::GlobalScale))),
        _ => {
            let wanted = if global.is_some() {
                "code * scale / global_scale"
            } else {
                "code * scale"
            };
            Err(format!(
                "its `value` is not `{wanted}`, which is what loaders compute; {CHOICES}"
            ))
        }
    }
}

/// Lists the parts in a product, each with whether it multiplies or divides. Returns whether there
/// is nothing else.
fn collect_factors(
    nodes: &[Node],
    id: NodeId,
    multiplies: bool,
    factors: &mut Vec<(Part, bool)>,
) -> bool {
    match nodes[id] {
        // No form has more, and shared nodes could make a great many.
        _ if factors.len() == 3 => false,
        Node::Stored(part) => {
            factors.push((part, multiplies));
            true
        }
        Node::Binary(operation @ (Binary::Mul | Binary::Div), a, b) => {
            collect_factors(nodes, a, multiplies, factors)
                && collect_factors(nodes, b, multiplies == (operation == Binary::Mul), factors)
        }
        _ => false,
    }
}

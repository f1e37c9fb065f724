//! What a quantized file says about itself, and the tensors that follow from it.

use std::collections::BTreeMap;

use narrowcast_ir::internal::Level;
use safetensors::Dtype as StoredType;
use serde::{Deserialize, Serialize};

use super::input::{Declaration, stored_type};
use super::{FileError, Input, Result};
use crate::{Dtype, Format, Layout, Packing, Part, Recipe, Rounding};

/// The key of the manifest in a file's metadata.
pub(super) const KEY: &str = "narrowcast";
const VERSION: u64 = 1;
const MAX_SCHEMES: usize = 256;

/// Unknown fields are refused throughout: one that a later release adds may change what the bytes mean.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    version: u64,
    schemes: Vec<Scheme>,
    tensors: BTreeMap<String, Original>,
}

/// One way of quantizing and storing tensors.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Scheme {
    recipe: String,
    packing: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Original {
    dtype: String,
    shape: Vec<usize>,
    /// An index into the schemes.
    scheme: usize,
}

/// A tensor that is stored as parts.
pub(super) struct Encoded {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub recipe: Recipe,
    pub packing: Packing,
}

impl Encoded {
    pub fn layout(&self) -> Result<Layout> {
        Ok(Layout::new(&self.recipe, self.dtype, &self.shape, self.packing)?)
    }

    /// The tensor that stores each part.
    pub fn parts(&self) -> Result<Vec<(Part, Declaration)>> {
        let layout = self.layout()?;
        let declare = |(part, format): (Part, &Format)| {
            let grid = layout.part(part)?;
            let float = Dtype::ALL.iter().find(|&&dtype| Format::from(dtype) == *format);
            let dtype = match (float, grid.entry_bits()) {
                (Some(&float), _) if part.level() != Level::Element || self.packing == Packing::Dense => {
                    stored_type(float)
                }
                (_, ..=8) => StoredType::U8,
                (_, ..=16) => StoredType::U16,
                _ => StoredType::U32,
            };
            let shape = match part.level() {
                Level::Element if self.packing == Packing::Unpacked => self.shape.clone(),
                Level::Element => {
                    let leading = &self.shape[..self.shape.len().saturating_sub(1)];
                    [leading, &[grid.row_bytes() / (dtype.bitsize() / 8)]].concat()
                }
                Level::Tile => vec![grid.rows(), grid.columns()],
                Level::Tensor | Level::Constant => vec![1],
            };
            Some((part, Declaration { name: format!("{}.{part}", self.name), dtype, shape }))
        };
        Ok(self.recipe.parts(self.dtype).filter_map(declare).collect())
    }
}

/// The manifest of tensors that share one recipe and packing.
pub(super) fn write<'a>(
    recipe: &Recipe,
    packing: Packing,
    seed: u64,
    tensors: impl Iterator<Item = &'a Encoded>,
) -> String {
    let seed = (recipe.cast().rounding == Rounding::Stochastic).then_some(seed);
    let schemes = vec![Scheme { recipe: recipe.to_string(), packing: packing.to_string(), seed }];
    let tensors = tensors.map(|Encoded { name, dtype, shape, .. }| {
        (name.clone(), Original { dtype: dtype.to_string(), shape: shape.clone(), scheme: 0 })
    });
    serde_json::to_string(&Manifest { version: VERSION, schemes, tensors: tensors.collect() })
        .expect("strings and integers always serialize")
}

/// The tensors that a file claims to hold. Nothing here is checked against its data yet.
pub(super) fn read(input: &Input) -> Result<Vec<Encoded>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }

    let Some(text) = input.metadata.get(KEY) else {
        return Err(input.unusable("was not written by `narrowcast quantize`: its metadata holds no recipe"));
    };
    let Versioned { version } = serde_json::from_str(text).map_err(|error| damaged(input, error))?;
    match version {
        VERSION => {}
        0 => return Err(damaged(input, "there is no format version 0")),
        _ => {
            return Err(input.unusable(format!(
                "has format version {version}, but this narrowcast reads up to version {VERSION}; use a newer release"
            )));
        }
    }
    let manifest: Manifest = serde_json::from_str(text).map_err(|error| damaged(input, error))?;
    if manifest.schemes.len() > MAX_SCHEMES {
        return Err(input.unusable(format!("has more than {MAX_SCHEMES} recipes")));
    }

    let schemes = manifest.schemes.iter().map(|scheme| {
        let invalid = |source| FileError::StoredRecipe { path: input.path.clone(), source };
        let packing: Packing = scheme.packing.parse().map_err(|error| damaged(input, error))?;
        Ok((Recipe::parse(&scheme.recipe).map_err(invalid)?, packing))
    });
    let schemes: Vec<_> = schemes.collect::<Result<_>>()?;
    let tensors = manifest.tensors.into_iter().map(|(name, Original { dtype, shape, scheme })| {
        input.check_rank(&name, &shape)?;
        let dtype = dtype.parse().map_err(|error| damaged(input, error))?;
        let missing = || damaged(input, format_args!("{name:?} uses scheme {scheme}, which does not exist"));
        let (recipe, packing) = schemes.get(scheme).cloned().ok_or_else(missing)?;
        Ok(Encoded { name, dtype, shape, recipe, packing })
    });
    tensors.collect()
}

pub(super) fn damaged(input: &Input, cause: impl std::fmt::Display) -> FileError {
    input.unusable(format!("has damaged narrowcast metadata: {cause}"))
}

/// Refuses a file that is quantized: its only floats are scales.
pub(super) fn expect_none(input: &Input) -> Result<()> {
    if input.metadata.contains_key(KEY) {
        return Err(input.unusable("is already quantized; `narrowcast dequantize` turns it back"));
    }
    Ok(())
}

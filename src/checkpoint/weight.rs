//! The model's weights, each with the scales that an FP8 checkpoint has for it.

use std::collections::HashSet;

use safetensors::Dtype as StoredType;

use super::cache;
use super::folder::Folder;
use super::names::leaf;
use super::source::START_OVER;
use crate::file::{
    CODE_NAMES, Declaration, FileError, Result, StoredTensor, is_named_after_weight,
};
use crate::{Dtype, Recipe, Tile};

/// What else an FP8 checkpoint has for a layer. None of it describes the new weights, whose inputs
/// have no stored scale.
const FP8_STATE: [&str; 11] = [
    "weight_scale",
    "weight_scale_inv",
    "weight_zero_point",
    "weight_quantizer._amax",
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    "input_quantizer._amax",
    "output_scale",
    "output_zero_point",
    "activation_scale",
];

#[derive(Clone)]
pub(super) struct Weight<'a> {
    pub shard: usize,
    pub stored: StoredTensor<'a>,
    /// The type that its values are read as; `None` if no kernel takes them.
    pub dtype: Option<Dtype>,
    /// The scales of FP8 codes, and a recipe that dequantizes those.
    pub scales: Option<(StoredTensor<'a>, Recipe)>,
}

impl<'a> Weight<'a> {
    pub fn name(&self) -> &'a str {
        &self.stored.entry.declared.name
    }

    pub fn shape(&self) -> &'a [usize] {
        &self.stored.entry.declared.shape
    }

    /// The number of its matrices, and their shape.
    pub fn matrices(&self) -> (usize, [usize; 2]) {
        match *self.shape() {
            [ref stack @ .., rows, columns] => (stack.iter().product(), [rows, columns]),
            _ => (1, [1, self.shape().iter().product()]),
        }
    }

    /// The folder's weights, in the order of the shards and their data.
    pub fn all(folder: &'a Folder) -> Result<Vec<Self>> {
        let mut recipes = Vec::new();
        let mut weights = Vec::new();
        for (shard, stored) in folder.tensors() {
            let declared = &stored.entry.declared;
            let mut weight = Self {
                shard,
                stored,
                dtype: stored.entry.wide_type(),
                scales: None,
            };
            match &folder.source {
                Some(_)
                    if is_old_state(folder, &declared.name) || cache::place(declared).is_some() =>
                {
                    continue;
                }
                Some(source) if declared.dtype == StoredType::F8_E4M3 && stored.entry.bytes > 0 => {
                    weight.dtype = Some(folder.config.dtype().unwrap_or(Dtype::Bf16));
                    weight.scales =
                        Some(weight.find_scales(folder, &source.tiles, &mut recipes)?);
                }
                _ => weight.expect_values(folder)?,
            }
            weights.push(weight);
        }
        let scales = weights.iter().filter_map(|weight| weight.scales.as_ref());
        let scales: HashSet<&str> = scales
            .map(|(stored, _)| &*stored.entry.declared.name)
            .collect();
        weights.retain(|weight| !scales.contains(weight.name()));
        Ok(weights)
    }

    /// Refuses a tensor that shows the model to be quantized in a way that cannot be undone here.
    fn expect_values(&self, folder: &Folder) -> Result<()> {
        let Declaration { name, dtype, shape } = &self.stored.entry.declared;
        let is_weight = CODE_NAMES.contains(&leaf(name))
            || folder.source.is_none()
                && is_named_after_weight(name)
                && !leaf(name).contains("scale")
            || name.ends_with("_blocks")
            || name.contains("experts.") && name.ends_with("_proj");
        let is_float = self.dtype.is_some() || *dtype == StoredType::F64;
        let evidence = match leaf(name) {
            _ if is_weight && !is_float && shape.len() >= 2 && folder.source.is_none() => {
                format!("is {dtype}, and no config says what its codes mean")
            }
            _ if is_weight && !is_float && shape.len() >= 2 => format!("is {dtype}"),
            "pre_quant_scale" if folder.source.is_some() => "rescales a layer's input".to_owned(),
            _ => return Ok(()),
        };
        Err(folder.unusable(format!(
            "is already quantized: {name:?} {evidence}; {START_OVER}"
        )))
    }

    fn find_scales(
        &self,
        folder: &'a Folder,
        tiles: &[Tile],
        recipes: &mut Vec<(String, Recipe)>,
    ) -> Result<(StoredTensor<'a>, Recipe)> {
        let name = self.name();
        let (matrices, [rows, columns]) = self.matrices();
        let names = [
            format!("{name}_scale_inv"),
            format!("{name}_scale"),
            format!("{name}_weight_scale"),
            format!("{}.scale", name.trim_end_matches(".weight")),
        ];
        let scales = names.iter().find_map(|name| folder.tensor(name));
        let scales = scales
            .ok_or_else(|| folder.unusable(format!("has no scales for the FP8 tensor {name:?}")))?;

        // Shapes alone can mislead, so they only choose among the tiles that the config names.
        let declared = &scales.entry.declared;
        let mut fitting = tiles.iter().filter(|tile| {
            let grid = [tile.rows.count(rows), tile.columns.count(columns)];
            let count = declared.shape.iter().product::<usize>();
            // ModelOpt gives a block's scale two more dimensions, and may have one scale for a
            // whole stack.
            let is_grid = declared.shape.ends_with(&grid)
                || declared.shape == [grid[0], 1, grid[1], 1]
                || grid[1] == 1 && declared.shape.len() < self.shape().len();
            count == matrices * grid[0] * grid[1] && is_grid || count == 1 && **tile == Tile::TENSOR
        });
        let extent = |tile: &Tile| {
            [
                tile.rows.size(rows).min(rows),
                tile.columns.size(columns).min(columns),
            ]
        };
        let tile = fitting
            .next()
            .filter(|&tile| fitting.all(|other| extent(other) == extent(tile)));
        let format = match declared.dtype {
            StoredType::U8 | StoredType::F8_E8M0 => Some("e8m0"),
            _ => scales.entry.wide_type().map(Dtype::name),
        };
        let (Some(tile), Some(format)) = (tile, format) else {
            let dtype = declared.dtype;
            let shape = &declared.shape;
            return Err(folder.unusable(format!(
                "has {dtype} scales of shape {shape:?} for {name:?}, of shape {:?}, which its config does not explain",
                self.shape()
            )));
        };
        // Only the way back is used.
        let text = format!(
            "recipe stored {{ tile: {tile}, format: e4m3, scale: {format} = amax / format.max }}"
        );
        if let Some((_, recipe)) = recipes.iter().find(|(known, _)| *known == text) {
            return Ok((scales, recipe.clone()));
        }
        let recipe = Recipe::parse(&text).map_err(|source| FileError::StoredRecipe {
            path: folder.path.clone(),
            source,
        })?;
        recipes.push((text, recipe.clone()));
        Ok((scales, recipe))
    }
}

/// Whether a tensor of an FP8 checkpoint is what its quantizer stored for a layer, or for a stack
/// of experts.
fn is_old_state(folder: &Folder, name: &str) -> bool {
    let has = |owner: &str, weights: &[&str]| {
        weights
            .iter()
            .any(|own| folder.tensor(&format!("{owner}{own}")).is_some())
    };
    FP8_STATE
        .iter()
        .filter_map(|state| name.strip_suffix(state))
        .any(|owner| match owner.strip_suffix('_') {
            Some(stack) => has(stack, &[""]),
            None => owner.ends_with('.') && has(owner, &["weight", "gate_up_proj"]),
        })
}

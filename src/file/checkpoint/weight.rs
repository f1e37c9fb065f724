//! The model's weights, each with the scales that an FP8 checkpoint has for it.

use std::collections::HashSet;

use safetensors::Dtype as StoredType;
use serde_json::Value;

use super::folder::{Folder, Stored};
use super::leaf;
use crate::file::{FileError, Result};
use crate::{Dtype, Extent, Recipe, Tile};

/// What else an FP8 checkpoint has for a module. None of it describes the new weights.
const FP8_STATE: [&str; 12] = [
    "weight_scale",
    "weight_scale_inv",
    "weight_zero_point",
    "input_scale",
    "input_zero_point",
    "output_scale",
    "activation_scale",
    "q_scale",
    "k_scale",
    "v_scale",
    "kv_scale",
    "prob_scale",
];
const START_OVER: &str = "start from the original model, or from one in FP8";

#[derive(Clone)]
pub(super) struct Weight<'a> {
    pub shard: usize,
    pub stored: Stored<'a>,
    /// The type that its values are read as; `None` if no kernel takes them.
    pub dtype: Option<Dtype>,
    /// Of FP8 codes, with a recipe that has their way back.
    pub scales: Option<(Stored<'a>, Recipe)>,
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

    /// In the order of the shards and their data.
    pub fn all(folder: &'a Folder) -> Result<Vec<Self>> {
        let (tiles, mut recipes) = (fp8_tiles(folder)?, Vec::new());
        let mut weights = Vec::new();
        for (shard, input) in folder.shards.iter().enumerate() {
            for entry in &input.entries {
                let (stored, declared) = (Stored { input, entry }, &entry.declared);
                let mut weight = Self { shard, stored, dtype: entry.wide_type(), scales: None };
                if tiles.is_some() && FP8_STATE.contains(&leaf(&declared.name)) {
                    continue;
                }
                if let (Some(tiles), StoredType::F8_E4M3, 1..) = (&tiles, declared.dtype, entry.bytes) {
                    weight.dtype = Some(folder.config.dtype().unwrap_or(Dtype::Bf16));
                    weight.scales = Some(weight.find_scales(folder, tiles, &mut recipes)?);
                } else if weight.holds_codes() {
                    let (name, dtype) = (&declared.name, declared.dtype);
                    return Err(
                        folder.unusable(format!("is already quantized: {name:?} is {dtype}; {START_OVER}"))
                    );
                }
                weights.push(weight);
            }
        }
        let scales = weights.iter().filter_map(|weight| weight.scales.as_ref());
        let scales: HashSet<&str> = scales.map(|(stored, _)| &*stored.entry.declared.name).collect();
        weights.retain(|weight| !scales.contains(weight.name()));
        Ok(weights)
    }

    fn holds_codes(&self) -> bool {
        let name = leaf(self.name());
        let is_weight = ["weight", "qweight", "weight_packed"].contains(&name) || name.ends_with("_blocks");
        let is_float = self.dtype.is_some() || self.stored.entry.declared.dtype == StoredType::F64;
        is_weight && !is_float && self.shape().len() >= 2
    }

    fn find_scales(
        &self,
        folder: &'a Folder,
        tiles: &[Tile],
        recipes: &mut Vec<(String, Recipe)>,
    ) -> Result<(Stored<'a>, Recipe)> {
        let (name, (matrices, [rows, columns])) = (self.name(), self.matrices());
        let names = [
            format!("{name}_scale_inv"),
            format!("{name}_scale"),
            format!("{}.scale", name.trim_end_matches(".weight")),
        ];
        let scales = names.iter().find_map(|name| folder.tensor(name));
        let scales =
            scales.ok_or_else(|| folder.unusable(format!("has no scales for the FP8 tensor {name:?}")))?;

        // Shapes alone can mislead, so they only choose among the tiles that the config names.
        let declared = &scales.entry.declared;
        let mut fitting = tiles.iter().filter(|tile| {
            let grid = [tile.rows.count(rows), tile.columns.count(columns)];
            declared.shape.iter().product::<usize>() == matrices * grid[0] * grid[1]
                && (declared.shape.ends_with(&grid)
                    || grid[1] == 1 && declared.shape.len() < self.shape().len())
        });
        let extent = |tile: &Tile| [tile.rows.size(rows).min(rows), tile.columns.size(columns).min(columns)];
        let tile = fitting.next().filter(|&tile| fitting.all(|other| extent(other) == extent(tile)));
        let format = match declared.dtype {
            StoredType::U8 | StoredType::F8_E8M0 => Some("e8m0"),
            _ => scales.entry.wide_type().map(Dtype::name),
        };
        let (Some(tile), Some(format)) = (tile, format) else {
            let (dtype, shape) = (declared.dtype, &declared.shape);
            return Err(folder.unusable(format!(
                "has {dtype} scales of shape {shape:?} for {name:?}, of shape {:?}, which its config does not explain",
                self.shape()
            )));
        };
        // Only the way back is used.
        let text =
            format!("recipe stored {{ tile: {tile}, format: e4m3, scale: {format} = amax / format.max }}");
        if let Some((_, recipe)) = recipes.iter().find(|(known, _)| *known == text) {
            return Ok((scales, recipe.clone()));
        }
        let recipe = Recipe::parse(&text)
            .map_err(|source| FileError::StoredRecipe { path: folder.path.clone(), source })?;
        recipes.push((text, recipe.clone()));
        Ok((scales, recipe))
    }
}

/// The tiles that the config of an FP8 checkpoint names; `None` for one that is not quantized.
fn fp8_tiles(folder: &Folder) -> Result<Option<Vec<Tile>>> {
    let refused = |how: &str| folder.unusable(format!("is already quantized, {how}; {START_OVER}"));
    if folder.config.has_other_quantization() {
        return Err(refused("as its config says"));
    }
    let Some(config) = folder.config.quantization() else { return Ok(None) };
    let size = |value: &Value| value.as_u64().filter(|&size| size > 0).map(|size| size as usize);
    let block = |sides: &Value| Some(Tile::new(size(&sides[0])?, size(&sides[1])?));
    let group = |group: &Value| {
        let weights = &group["weights"];
        let is_fp8 = weights["type"] == "float" && weights["num_bits"] == 8 && weights["symmetric"] != false;
        match weights["strategy"].as_str().filter(|_| is_fp8)? {
            "tensor" => Some(Tile::TENSOR),
            "channel" => Some(Tile::new(1, Extent::Whole)),
            "group" => Some(Tile::new(1, size(&weights["group_size"])?)),
            "block" => block(&weights["block_structure"]),
            _ => None,
        }
    };
    match config["quant_method"].as_str() {
        Some("fp8") => Ok(Some(vec![block(&config["weight_block_size"]).unwrap_or(Tile::TENSOR)])),
        Some("compressed-tensors")
            if config["transform_config"].as_object().is_some_and(|own| !own.is_empty()) =>
        {
            Err(refused("with transforms"))
        }
        Some("compressed-tensors") => {
            let tiles =
                config["config_groups"].as_object().and_then(|groups| groups.values().map(group).collect());
            tiles.map(Some).ok_or_else(|| refused("and not only to FP8"))
        }
        Some(method) => Err(refused(&format!("by {method}"))),
        None => Err(refused("as its config says")),
    }
}

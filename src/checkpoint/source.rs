//! How the input is quantized, by its config. Only FP8 can be read.

use std::path::Path;

use serde_json::{Value, json};

use super::config::{Config, read_json_text};
use crate::file::{FileError, Result, limits};
use crate::{Extent, Tile};

pub(super) const START_OVER: &str = "start from the original model, or from one that has only E4M3 weights in the \
                                     form of compressed-tensors, transformers, ModelOpt, FBGEMM or Quark";
/// ModelOpt's description, which older releases leave out of `config.json`.
const MODELOPT_FILE: &str = "hf_quant_config.json";
/// What quantizers leave beside their weights, and loaders may take for a description of the new
/// ones.
pub(super) const SETTINGS_FILES: [&str; 4] = [
    MODELOPT_FILE,
    "quantize_config.json",
    "quant_config.json",
    "recipe.yaml",
];

/// An input with FP8 weights.
pub(super) struct Fp8Source {
    /// The tiles that the config names.
    pub tiles: Vec<Tile>,
    /// How the input quantizes attention's cache, as compressed-tensors' `kv_cache_scheme`.
    pub cache_scheme: Option<Value>,
    /// compressed-tensors' groups that quantize attention's queries.
    pub attention_groups: Vec<Value>,
}

impl Fp8Source {
    /// `None` for a model that is not quantized.
    pub fn of(folder: &Path, config: &Config) -> Result<Option<Self>> {
        let refused = |how: String| {
            FileError::unusable(folder, format!("is already quantized, {how}; {START_OVER}"))
        };
        if config.has_other_quantization() {
            return Err(refused("as its config says".into()));
        }
        let file = folder.join(MODELOPT_FILE);
        let in_file = || -> Result<Self> {
            let text = read_json_text(&file, limits::CONFIG_BYTES)?;
            let described = serde_json::from_str(&text).map_err(|error| {
                FileError::unusable(&file, format!("is not a valid config: {error}"))
            })?;
            Self::modelopt(&described).map_err(refused)
        };
        let Some(described) = config.quantization() else {
            return file.exists().then(in_file).transpose();
        };
        let mut source = Self::described(described).map_err(refused)?;
        if source.cache_scheme.is_none() && file.exists() {
            source.cache_scheme = in_file()?.cache_scheme;
        }
        Ok(Some(source))
    }

    /// An error says how the model is quantized instead.
    fn described(config: &Value) -> Result<Self, String> {
        // These have scales for the cache exactly if they were calibrated for one in FP8.
        let with_tiles = |tiles| Self {
            tiles,
            cache_scheme: Some(cache_scheme(&config["kv_cache_scheme"])),
            attention_groups: Vec::new(),
        };
        match config["quant_method"].as_str() {
            Some("compressed-tensors") => Self::compressed_tensors(config),
            Some("fp8") => Ok(with_tiles(vec![
                block(&config["weight_block_size"]).unwrap_or(Tile::TENSOR),
            ])),
            Some("fbgemm_fp8") => Ok(with_tiles(vec![row()])),
            Some("quark") => {
                let layers = config["layer_quant_config"]
                    .as_object()
                    .into_iter()
                    .flat_map(|own| own.values());
                let tiles: Option<_> = layers
                    .chain([&config["global_quant_config"]])
                    .map(quark_tile)
                    .collect();
                tiles
                    .map(with_tiles)
                    .ok_or_else(|| "by quark, and not only to FP8".into())
            }
            Some(method) if method.starts_with("modelopt") => Self::modelopt(config),
            Some(method) => Err(format!("by {method}")),
            None if config.get("quant_algo").is_some() => Self::modelopt(config),
            None => Err("as its config says".into()),
        }
    }

    fn compressed_tensors(config: &Value) -> Result<Self, String> {
        if config["transform_config"]
            .as_object()
            .is_some_and(|own| !own.is_empty())
        {
            return Err("with transforms".into());
        }
        let groups = config["config_groups"]
            .as_object()
            .into_iter()
            .flat_map(|groups| groups.values());
        let (weighted, others): (Vec<_>, Vec<_>) =
            groups.partition(|group| !group["weights"].is_null());
        let is_of_attention = |group: &&Value| {
            let is_attention = |target: &Value| {
                target
                    .as_str()
                    .is_some_and(|own| own.ends_with("Attention"))
            };
            group["targets"]
                .as_array()
                .is_some_and(|targets| targets.iter().all(is_attention))
        };
        let tiles: Option<_> = weighted
            .into_iter()
            .map(|group| group_tile(&group["weights"]))
            .collect();
        Ok(Self {
            tiles: tiles.ok_or("and not only to FP8")?,
            cache_scheme: Some(config["kv_cache_scheme"].clone()).filter(Value::is_object),
            attention_groups: others
                .into_iter()
                .filter(is_of_attention)
                .cloned()
                .collect(),
        })
    }

    fn modelopt(config: &Value) -> Result<Self, String> {
        let config = config.get("quantization").unwrap_or(config);
        let algorithm = |key: &str| config[key].as_str().map(str::to_ascii_uppercase);
        let tiles = match algorithm("quant_algo").as_deref() {
            None => Vec::new(),
            Some("FP8" | "W8A16_FP8") => vec![Tile::TENSOR],
            Some("FP8_PER_CHANNEL_PER_TOKEN") => vec![row()],
            Some("FP8_PB_WO") => vec![Tile::new(128, 128)],
            Some("MXFP8") => vec![Tile::new(1, 32)],
            Some(other) => return Err(format!("by ModelOpt, to {other}")),
        };
        let scheme = &config["kv_cache_scheme"];
        let cache_scheme = match algorithm("kv_cache_quant_algo")
            .or(algorithm("kv_cache_scheme"))
            .as_deref()
        {
            Some("FP8") => Some(cache_scheme(scheme)),
            None if scheme["num_bits"] == 8 && scheme["type"] == "float" => {
                Some(cache_scheme(scheme))
            }
            None if scheme.is_null() => None,
            _ => return Err("by ModelOpt, with a cache that is not FP8".into()),
        };
        Ok(Self {
            tiles,
            cache_scheme,
            attention_groups: Vec::new(),
        })
    }
}

/// One stored FP8 scale for each of keys and values, apart from what `given` says.
pub(super) fn cache_scheme(given: &Value) -> Value {
    let mut scheme = json!({ "num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": true, "dynamic": false });
    for (key, value) in given.as_object().into_iter().flatten() {
        scheme[key] = value.clone();
    }
    scheme
}

fn group_tile(weights: &Value) -> Option<Tile> {
    let is_fp8 =
        weights["type"] == "float" && weights["num_bits"] == 8 && weights["symmetric"] != false;
    match weights["strategy"].as_str().filter(|_| is_fp8)? {
        "tensor" => Some(Tile::TENSOR),
        "channel" => Some(row()),
        "group" => Some(Tile::new(1, size(&weights["group_size"])?)),
        "block" => block(&weights["block_structure"]),
        _ => None,
    }
}

fn quark_tile(layer: &Value) -> Option<Tile> {
    let weight = &layer["weight"];
    match weight["qscheme"]
        .as_str()
        .filter(|_| weight["dtype"] == "fp8_e4m3")?
    {
        "per_tensor" => Some(Tile::TENSOR),
        "per_channel" if weight["ch_axis"] == 0 => Some(row()),
        _ => None,
    }
}

fn row() -> Tile {
    Tile::new(1, Extent::Whole)
}

fn block(sides: &Value) -> Option<Tile> {
    Some(Tile::new(size(&sides[0])?, size(&sides[1])?))
}

fn size(value: &Value) -> Option<usize> {
    value
        .as_u64()
        .filter(|&size| size > 0)
        .map(|size| size as usize)
}

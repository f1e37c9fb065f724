//! The scales of attention's cache. They describe activations, so they hold for the new weights as
//! for the old.

use std::collections::HashSet;

use serde_json::Value;

use super::folder::Folder;
use super::names::{leaf, parent};
use super::scheme::Container;
use super::source::cache_scheme;
use crate::file::{Declaration, FileError, Result, StoredTensor};

/// More than any model has attention heads.
const MOST_SCALES: usize = 1 << 12;

/// What the output says of the cache.
#[derive(Default)]
pub(super) struct KvCache<'a> {
    /// Each scale's shard, its declaration in the output, and the tensor that it copies.
    pub scales: Vec<(usize, Declaration, StoredTensor<'a>)>,
    pub scheme: Option<Value>,
    pub attention_groups: &'a [Value],
    pub is_calibrated: bool,
}

impl<'a> KvCache<'a> {
    /// A cache whose scales calibration gives, in place of any that the input has.
    pub fn calibrated() -> Self {
        Self {
            scheme: Some(cache_scheme(&Value::Null)),
            is_calibrated: true,
            ..Self::default()
        }
    }

    pub fn of(folder: &'a Folder, container: Container) -> Result<Self> {
        let Some((source, scheme)) = folder
            .source
            .as_ref()
            .and_then(|own| Some((own, own.cache_scheme.as_ref()?)))
        else {
            return Ok(Self::default());
        };
        let is_compressed_tensors = container == Container::CompressedTensors;
        let attention_groups = if is_compressed_tensors {
            &source.attention_groups[..]
        } else {
            &[]
        };
        let is_read = |name: &&str| match *name {
            "q_scale" => !is_compressed_tensors || !attention_groups.is_empty(),
            "prob_scale" => !is_compressed_tensors,
            _ if name.ends_with("_zero_point") => scheme["symmetric"] == false,
            _ => true,
        };
        let mut scales = Vec::new();
        let mut taken = HashSet::new();
        for (shard, stored) in folder.tensors() {
            let declared = &stored.entry.declared;
            let Some((attention, names)) = place(declared) else {
                continue;
            };
            for name in names
                .into_iter()
                .filter(is_read)
                .map(|name| format!("{attention}.{name}"))
            {
                // compressed-tensors has no scalars.
                let shape = if declared.shape.is_empty() {
                    vec![1]
                } else {
                    declared.shape.clone()
                };
                if taken.insert(name.clone()) {
                    scales.push((
                        shard,
                        Declaration {
                            name,
                            dtype: declared.dtype,
                            shape,
                        },
                        stored,
                    ));
                }
            }
        }
        if scales.is_empty() && scheme["dynamic"] != true {
            return Ok(Self::default());
        }
        if !is_compressed_tensors && (scheme["strategy"] != "tensor" || scheme["type"] != "float") {
            return Err(FileError::Choice(
                "the input quantizes attention's cache in a way that transformers' container cannot describe; use \
                 --container compressed-tensors"
                    .into(),
            ));
        }
        Ok(Self {
            scales,
            scheme: Some(scheme.clone()),
            attention_groups,
            is_calibrated: false,
        })
    }
}

/// The attention module of a quantized model's tensor, if that is of the cache, and its names
/// there.
pub(super) fn place(tensor: &Declaration) -> Option<(&str, Vec<&str>)> {
    // A vector of such a name is a weight of the model's own.
    let (&([] | [1] | [1, 1] | [1..=MOST_SCALES, 1, 1]), module) =
        (&tensor.shape[..], parent(&tensor.name))
    else {
        return None;
    };
    let names = match (leaf(module), leaf(&tensor.name)) {
        ("q_proj", "output_scale") => vec!["q_scale"],
        ("k_proj", "output_scale") => vec!["k_scale"],
        ("v_proj", "output_scale") => vec!["v_scale"],
        (_, "prob_output_scale") => vec!["prob_scale"],
        (_, "kv_scale") => vec!["k_scale", "v_scale"],
        (_, own @ ("q_scale" | "k_scale" | "v_scale" | "prob_scale")) => vec![own],
        (_, own @ ("q_zero_point" | "k_zero_point" | "v_zero_point")) => vec![own],
        _ => return None,
    };
    // ModelOpt and Quark put them with a projection.
    Some((
        if leaf(module).ends_with("_proj") {
            parent(module)
        } else {
            module
        },
        names,
    ))
}

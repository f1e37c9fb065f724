//! The scales of keys and values, for `--kv-cache`.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{listed, sample, scale};
use crate::checkpoint::names::{leaf, parent, unnumbered};
use crate::checkpoint::plan::ModelPlan;
use crate::checkpoint::reader::{Matrix, Reader};
use crate::checkpoint::roles::LayerRole;
use crate::checkpoint::scheme::Container;
use crate::checkpoint::select::Fate;
use crate::checkpoint::tables::Quirk;
use crate::checkpoint::weight::Weight;
use crate::file::{CacheAmax, Calibration, FileError, Match, Result};

/// The amax whose FP8 scale is 1, which loaders take where none is stored.
const FIXED_SCALE_AMAX: f32 = 448.0;

impl ModelPlan<'_> {
    /// A file has no tensor for an attention module itself, so its projections show which it is.
    pub(super) fn add_cache_scales(
        &mut self,
        calibration: &Calibration,
        reader: &Reader,
    ) -> Result<()> {
        if self.folder.config.shares_cache() {
            return Err(FileError::Choice(
                "some of this model's layers read another layer's cache, and would do so under the wrong scales; do without \
                 --kv-cache"
                    .into(),
            ));
        }
        let may_renumber = self.folder.traits.has(Quirk::Renumbered);
        let weights = Weight::all(self.folder)?;
        let weights: HashMap<_, _> = weights.iter().map(|own| (own.name(), own)).collect();
        let mut attentions = BTreeMap::new();
        let mut patterns = HashSet::new();
        let mut absent = Vec::new();
        let mut is_latent = false;
        for layer in self.layers.iter().filter(|layer| !layer.is_expert()) {
            let weight = weights.get(&*format!("{}.weight", layer.name));
            let Some((weight, Some(dtype))) = weight.map(|weight| (weight, weight.dtype)) else {
                continue;
            };
            let matrix = Matrix::whole(layer.name, weight, dtype, 0);
            let sample = sample(reader, &matrix)?;
            let Match::Found(inputs) = calibration.find(&matrix.name, &sample, may_renumber) else {
                absent.extend((layer.fate != Fate::Kept(LayerRole::Draft)).then_some(matrix));
                continue;
            };
            let Some(own) = calibration.cache(parent(&inputs.name)) else {
                continue;
            };
            patterns.insert(unnumbered(layer.name));
            let (_, amax) = attentions
                .entry(parent(layer.name))
                .or_insert((matrix, own));
            // vLLM stores all of a latent cache under the keys' scale.
            if leaf(layer.name) == "kv_b_proj" {
                amax.keys = own.keys.max(own.values).max(inputs.amax);
                is_latent = true;
            }
        }
        if attentions.values().all(|(_, amax)| amax.keys == 0.0) {
            return Err(calibration.file.unusable(
                "has no keys or values for --kv-cache: the model ran without a cache, or has no attention that fills one",
            ));
        }
        let mut attentions = BTreeMap::from_iter(
            attentions
                .into_iter()
                .map(|(name, own)| (name.to_owned(), own)),
        );
        for matrix in absent {
            if patterns.contains(&unnumbered(&matrix.name)) {
                let entry = attentions.entry(parent(&matrix.name).to_owned());
                entry.or_insert((matrix, CacheAmax::default()));
            }
        }

        if is_latent {
            self.notes.push(
                "vLLM keeps a latent cache in FP8 only with `--kv-cache-dtype fp8`, and its release 0.36 may drop these scales"
                    .into(),
            );
        } else if self.container != Container::CompressedTensors {
            self.notes.push(
                "in this container, vLLM keeps its cache in FP8 only with `--kv-cache-dtype fp8`"
                    .into(),
            );
        }

        let mut unreached = Vec::new();
        for (name, (matrix, amax)) in attentions {
            for (field, amax) in [("k_scale", amax.keys), ("v_scale", amax.values)] {
                let amax = if amax > 0.0 { amax } else { FIXED_SCALE_AMAX };
                let step = scale::fp8_scale(format!("{name}.{field}"), matrix.dtype, amax)?;
                self.steps.push((matrix.weight.shard, step));
                self.cache_scales += 1;
            }
            unreached.extend((amax.keys == 0.0 || amax.values == 0.0).then_some(name));
        }
        if !unreached.is_empty() {
            self.warnings.push(format!(
                "calibration never reached the cache of these modules, so their scales are 1: {}",
                listed(&unreached)
            ));
        }
        self.unreached.extend(unreached);
        Ok(())
    }
}

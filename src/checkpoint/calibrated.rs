//! Gives a plan's layers their statistics, and adds the scales that follow from those.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use narrowcast_ir::internal::Escaped;

use super::activations::{self, FIXED_SCALE_AMAX};
use super::choices::ModelChoices;
use super::experts;
use super::names::{leaf, parent, unnumbered};
use super::plan::{ModelPlan, WriteStep};
use super::reader::{Matrix, Reader};
use super::roles::LayerRole;
use super::scheme::{Scheme, Weighting};
use super::select::Fate;
use super::weight::Weight;
use crate::file::{
    CacheAmax, Calibration, FileError, FileWindow, Match, Result, Settings, WeightSample,
};
use crate::{Backend, RunOptions};

/// A warning lists no more layers than this.
const MOST_NAMED: usize = 64;

impl<'a> ModelPlan<'a> {
    pub(super) fn calibrate(
        &mut self,
        calibration: &'a Calibration,
        weights: &[Weight<'a>],
        choices: &ModelChoices,
    ) -> Result<()> {
        // A sample is a few values, which are not worth a compilation.
        let settings = Settings::new(Backend::Reference, RunOptions::new(), &|_| true);
        let reader = Reader::new(&settings);
        self.find_inputs(calibration, &reader)?;
        if choices.activations {
            self.add_input_scales()?;
        }
        if choices.kv_cache {
            self.add_cache_scales(calibration, weights, &reader)?;
        }
        let unsearched = self
            .schemes
            .iter()
            .filter(|own| own.weighting == Weighting::None);
        let unsearched = unsearched.filter(|own| !own.has_input_scale);
        let formats = BTreeSet::from_iter(unsearched.map(|own| own.form.name()));
        self.notes.extend(formats.into_iter().map(|format| {
            format!("{format} has no scales to search, so calibration does not change its weights")
        }));
        Ok(())
    }

    fn find_inputs(&mut self, calibration: &'a Calibration, reader: &Reader) -> Result<()> {
        let mut has_any = false;
        for (_, step) in &mut self.steps {
            let WriteStep::Quantize { matrix, inputs, .. } = step else {
                continue;
            };
            match find(calibration, reader, matrix)? {
                Match::Conflict => return Err(calibration.conflict(&matrix.name)),
                Match::Absent => {}
                Match::Found(layer) => {
                    has_any = true;
                    let squares = calibration.mean_squares(layer)?;
                    let is_reached = layer.amax > 0.0 && squares.iter().any(|&mean| mean > 0.0);
                    *inputs = is_reached.then_some(layer);
                }
            }
            if inputs.is_none() {
                self.unreached.push(matrix.name.clone());
            }
        }
        if !has_any {
            return Err(calibration.is_for_another_model("it has none of the layers to quantize"));
        }
        if !self.unreached.is_empty() {
            self.warnings.push(format!(
                "calibration never reached these layers, so they are quantized without it: {}",
                listed(&self.unreached)
            ));
        }
        Ok(())
    }

    /// Layers that a loader runs as one share the scale of their largest input: a fused set, or one
    /// projection of all experts in a block. An expert sees too few tokens to go by its own.
    fn add_input_scales(&mut self) -> Result<()> {
        let traits = &self.folder.traits;
        let set_of = |name: &str| {
            let owner = experts::holder(name).unwrap_or(parent(name)).to_owned();
            let fused = traits.fused_set(name).map(|(_, set)| set);
            (owner, fused.ok_or_else(|| leaf(name).to_owned()))
        };
        let module_of = |name: &'_ str| experts::holder(name).unwrap_or(name).to_owned();
        let scaled = self.steps.iter().filter_map(|(shard, step)| match step {
            WriteStep::Quantize {
                matrix,
                scheme,
                inputs,
                ..
            } => {
                let scheme = &self.schemes[*scheme];
                scheme
                    .has_input_scale
                    .then_some((*shard, matrix, scheme, *inputs))
            }
            _ => None,
        });
        if scaled.clone().next().is_none() {
            return Err(FileError::Choice(
                "--activations is for `nvfp4` and `fp8`, and no layer has either; the other formats store no scale for a \
                 layer's input"
                    .into(),
            ));
        }
        let mut amaxes = HashMap::new();
        for (_, matrix, _, inputs) in scaled.clone() {
            let amax = amaxes.entry(set_of(&matrix.name)).or_insert(0.0_f32);
            *amax = amax.max(inputs.map_or(0.0, |inputs| inputs.amax));
        }
        let amax_of = |matrix: &Matrix| amaxes[&set_of(&matrix.name)];
        let unknown = scaled
            .clone()
            .filter(|(_, matrix, ..)| amax_of(matrix) == 0.0);
        let unknown = HashSet::from_iter(unknown.map(|(_, matrix, ..)| module_of(&matrix.name)));
        let mut scales = Vec::new();
        for (shard, matrix, scheme, _) in scaled {
            if !unknown.contains(&module_of(&matrix.name)) {
                scales.push((
                    shard,
                    activations::input_scale(scheme.form, matrix, amax_of(matrix))?,
                ));
            }
        }
        self.steps.extend(scales);
        self.drop_input_scales(&unknown);
        Ok(())
    }

    /// A guessed scale could clip every input, so these modules get a scheme that stores none.
    fn drop_input_scales(&mut self, modules: &HashSet<String>) {
        let mut twins = HashMap::new();
        let mut twin_of = |number: usize| {
            *twins.entry(number).or_insert_with(|| {
                let twin = Scheme {
                    has_input_scale: false,
                    ..self.schemes[number].clone()
                };
                self.schemes.push(twin);
                self.schemes.len() - 1
            })
        };
        for layer in &mut self.layers {
            if let (true, Fate::Quantized(number)) = (modules.contains(layer.module()), layer.fate)
            {
                layer.fate = Fate::Quantized(twin_of(number));
            }
        }
        for (_, step) in &mut self.steps {
            if let WriteStep::Quantize { matrix, scheme, .. } = step
                && modules.contains(experts::holder(&matrix.name).unwrap_or(&matrix.name))
            {
                *scheme = twin_of(*scheme);
            }
        }
    }

    /// A file has no tensor for an attention module itself, so its projections show which it is.
    fn add_cache_scales(
        &mut self,
        calibration: &Calibration,
        weights: &[Weight<'a>],
        reader: &Reader,
    ) -> Result<()> {
        let weights: HashMap<_, _> = weights.iter().map(|own| (own.name(), own)).collect();
        let mut attentions = BTreeMap::new();
        let mut patterns = HashSet::new();
        let mut absent = Vec::new();
        for layer in self.layers.iter().filter(|layer| !layer.is_expert()) {
            let weight = weights.get(&*format!("{}.weight", layer.name));
            let Some((weight, Some(dtype))) = weight.map(|weight| (weight, weight.dtype)) else {
                continue;
            };
            let matrix = Matrix::whole(layer.name, weight, dtype, 0);
            let Match::Found(inputs) = find(calibration, reader, &matrix)? else {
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

        let mut unreached = Vec::new();
        for (name, (matrix, amax)) in attentions {
            for (field, amax) in [("k_scale", amax.keys), ("v_scale", amax.values)] {
                let amax = if amax > 0.0 { amax } else { FIXED_SCALE_AMAX };
                let step = activations::fp8_scale(format!("{name}.{field}"), matrix.dtype, amax)?;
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

fn find<'a>(calibration: &'a Calibration, reader: &Reader, matrix: &Matrix) -> Result<Match<'a>> {
    let kind = (matrix.dtype, matrix.weight.scales.is_some());
    let sample = WeightSample::read(matrix.shape[1], kind, |length, bytes| {
        let window = FileWindow {
            rows: 0..1,
            columns: 0..length,
        };
        reader.read(matrix, &window, bytes)
    })?;
    Ok(calibration.find(&matrix.name, &sample))
}

fn listed(names: &[String]) -> String {
    let list = Escaped(names[..names.len().min(MOST_NAMED)].join(", ")).to_string();
    match names.len().saturating_sub(MOST_NAMED) {
        0 => list,
        more => format!("{list} and {more} more, which a dry run lists"),
    }
}

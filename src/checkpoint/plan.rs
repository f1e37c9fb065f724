//! All that is decided before anything is written.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::cache::KvCache;
use super::choices::ModelChoices;
use super::experts;
use super::folder::{Folder, SINGLE_FILE, check_count};
use super::names::unnumbered;
use super::reader::Matrix;
use super::roles::LayerRole;
use super::scheme::{Container, Scheme, WeightForm};
use super::select::{self, Fate, Layer};
use super::tables::Quirk;
use super::weight::Weight;
use crate::file::{
    Calibration, Declaration, Declarations, FileError, LayerInputs, Result, StoredTensor,
    TensorFile, stored_type,
};

pub(super) enum WriteStep<'a> {
    Copy(StoredTensor<'a>),
    /// Copies a small tensor under another name or shape.
    Rename(Declaration, StoredTensor<'a>),
    /// Writes a few bytes that the plan has computed.
    Constant(Declaration, Vec<u8>),
    /// Writes the values of these matrices, one after another, as one tensor.
    Restore(Declaration, Vec<Matrix<'a>>),
    /// Quantizes a matrix with the scheme of this number, and the global scale of that set of fused
    /// layers. It has `inputs` if calibration reached it.
    Quantize {
        matrix: Matrix<'a>,
        scheme: usize,
        fused: Option<usize>,
        inputs: Option<&'a LayerInputs>,
    },
}

/// A file of tensors that will be written.
pub(super) struct Shard<'p, 'a> {
    pub name: String,
    pub input: &'a TensorFile,
    pub metadata: BTreeMap<String, String>,
    pub steps: &'p [(usize, WriteStep<'a>)],
}

pub(super) struct ModelPlan<'a> {
    pub folder: &'a Folder,
    pub container: Container,
    pub schemes: Vec<Scheme>,
    pub layers: Vec<Layer<'a>>,
    /// Each step with the number of its shard, in order.
    pub steps: Vec<(usize, WriteStep<'a>)>,
    /// The numbers of the steps in each set that shares a global scale.
    pub fused: Vec<Vec<usize>>,
    pub cache: KvCache<'a>,
    /// The number of the cache's scales, carried over or new.
    pub cache_scales: usize,
    pub calibration: Option<&'a Calibration>,
    /// The modules that calibration never reached.
    pub unreached: Vec<String>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

impl<'a> ModelPlan<'a> {
    pub fn new(folder: &'a Folder, choices: &'a ModelChoices) -> Result<Self> {
        let (schemes, container) = choices.schemes()?;
        let weights = Weight::all(folder)?;
        let is_cut = |weight: &Weight| experts::is_stack(weight) || weight.scales.is_some();
        let pieces = weights.iter().map(|weight| {
            if is_cut(weight) {
                weight.matrices().0
            } else {
                1
            }
        });
        check_count(&folder.path, pieces.fold(0, usize::saturating_add))?;
        let of_recipes = schemes.iter().flat_map(|scheme| scheme.recipe.warnings());
        let warnings = of_recipes.map(|warning| warning.to_string()).collect();
        let schemes = schemes.into_iter().map(|scheme| choices.weighted(scheme));
        let cache = match choices.kv_cache {
            true => KvCache::calibrated(),
            false => KvCache::of(folder, container)?,
        };
        let mut plan = Self {
            folder,
            container,
            schemes: schemes.collect::<Result<_>>()?,
            layers: Vec::new(),
            steps: Vec::new(),
            fused: Vec::new(),
            cache_scales: cache.scales.len(),
            cache,
            calibration: choices.calibration.as_ref(),
            unreached: Vec::new(),
            warnings,
            notes: Vec::new(),
        };
        for (weight, layer) in weights
            .iter()
            .zip(select::layers(folder, &weights, choices)?)
        {
            let steps = plan.steps_for(weight, layer.as_ref())?;
            plan.steps
                .extend(steps.into_iter().map(|step| (weight.shard, step)));
            plan.layers.extend(layer);
        }
        if plan.quantized().next().is_none() {
            return Err(plan.nothing_to_do());
        }
        for (shard, declared, stored) in &plan.cache.scales {
            plan.steps
                .push((*shard, WriteStep::Rename(declared.clone(), *stored)));
        }
        Ok(plan)
    }

    /// Orders the steps once there are no more to add, and checks that their tensors can be written.
    pub fn finish(&mut self, output: &Path) -> Result<()> {
        self.steps.sort_by_key(|(shard, _)| *shard);
        self.spread_tensor_scales();
        self.find_fused()?;
        for shard in self.shards() {
            Declarations::new(self.tensors_of(&shard))
                .header(&output.join(&shard.name), &shard.metadata)?;
        }
        let mut names = HashSet::new();
        let mut declared = self
            .steps
            .iter()
            .flat_map(|(_, step)| self.declarations(step));
        if let Some(Declaration { name, .. }) =
            declared.find(|tensor| !names.insert(tensor.name.clone()))
        {
            return Err(self.folder.unusable(format!(
                "already has a tensor {name:?}, which quantizing would add"
            )));
        }
        Ok(())
    }

    fn steps_for(&self, weight: &Weight<'a>, layer: Option<&Layer>) -> Result<Vec<WriteStep<'a>>> {
        let Some(dtype) = weight.dtype else {
            return Ok(vec![WriteStep::Copy(weight.stored)]);
        };
        let is_stack = experts::is_stack(weight);
        let restore = |name, shape: &[usize], matrices| {
            WriteStep::Restore(
                Declaration {
                    name,
                    dtype: stored_type(dtype),
                    shape: shape.to_vec(),
                },
                matrices,
            )
        };
        if let Some(&Layer {
            name,
            fate: Fate::Quantized(scheme),
            ..
        }) = layer
        {
            let matrices = match is_stack {
                true => experts::unstack(self.folder, weight),
                false => Some(vec![Matrix::whole(name, weight, dtype, 0)]),
            };
            let matrices = matrices.ok_or_else(|| {
                let pattern = unnumbered(name.rsplit_once('.').map_or(name, |(holder, _)| holder));
                FileError::Unloadable(format!(
                    "`{name}` is a stack of experts in a layout for which these containers have no quantized form; to quantize \
                     the rest, add --ignore '{pattern}'"
                ))
            })?;
            let quantize = |matrix| WriteStep::Quantize {
                matrix,
                scheme,
                fused: None,
                inputs: None,
            };
            return Ok(matrices.into_iter().map(quantize).collect());
        }
        let is_cut = is_stack
            && self.container == Container::CompressedTensors
            && self.folder.traits.has(Quirk::Sequential);
        Ok(
            if let Some(matrices) = is_cut
                .then(|| experts::unstack(self.folder, weight))
                .flatten()
            {
                let step = |matrix: Matrix<'a>| {
                    restore(
                        format!("{}.weight", matrix.name),
                        &matrix.shape.clone(),
                        vec![matrix],
                    )
                };
                matrices.into_iter().map(step).collect()
            } else if weight.scales.is_some() {
                let matrices = (0..weight.matrices().0)
                    .map(|number| Matrix::whole(weight.name(), weight, dtype, number));
                vec![restore(
                    weight.name().to_owned(),
                    weight.shape(),
                    matrices.collect(),
                )]
            } else {
                vec![WriteStep::Copy(weight.stored)]
            },
        )
    }

    fn nothing_to_do(&self) -> FileError {
        if let Some(Layer { name, .. }) = self
            .layers
            .iter()
            .find(|layer| layer.fate == Fate::Kept(LayerRole::OtherType))
        {
            let cause = LayerRole::OtherType.label();
            return self.folder.unusable(format!(
                "has no layer to quantize: `{name}`, for one, is {cause}"
            ));
        }
        let is_candidate =
            |layer: &&Layer| matches!(layer.fate, Fate::Kept(role) if role.may_be_included());
        let mut counts = BTreeMap::new();
        self.layers
            .iter()
            .for_each(|layer| *counts.entry(layer.fate).or_insert(0) += 1);
        let example = self
            .layers
            .iter()
            .filter(is_candidate)
            .max_by_key(|layer| counts[&layer.fate]);
        self.folder.unusable(match example {
            Some(Layer { name, fate: Fate::Kept(role), .. }) => format!(
                "has no layer to quantize: `{name}`, for one, is kept ({}). --include takes layers that you know to be Linear",
                role.label()
            ),
            _ => "has no Linear layer to quantize".to_owned(),
        })
    }

    /// vLLM takes experts with one scale only beside activations with a stored one. So that a model
    /// has one format, all its layers then repeat their scale for each channel.
    fn spread_tensor_scales(&mut self) {
        let is_by_tensor = |(matrix, scheme): (&Matrix, &Scheme)| {
            scheme.is_dynamic_by_tensor() && experts::holder(&matrix.name).is_some()
        };
        if self.quantized().any(is_by_tensor) {
            let by_tensor = self
                .schemes
                .iter_mut()
                .filter(|scheme| scheme.is_dynamic_by_tensor());
            by_tensor.for_each(|scheme| scheme.form = WeightForm::Fp8Channel);
        }
    }

    fn find_fused(&mut self) -> Result<()> {
        let mut firsts = HashMap::new();
        for (number, (_, step)) in self.steps.iter_mut().enumerate() {
            let WriteStep::Quantize {
                matrix,
                scheme,
                fused,
                ..
            } = step
            else {
                continue;
            };
            let matrix = &*matrix;
            let scheme = &self.schemes[*scheme];
            let key = self
                .folder
                .traits
                .fused_set(&matrix.name)
                .filter(|_| scheme.form == WeightForm::Nvfp4);
            let Some(key) = key else { continue };
            let (first, its, set) =
                *firsts
                    .entry(key)
                    .or_insert((matrix, scheme, self.fused.len()));
            if its.recipe != scheme.recipe || first.dtype != matrix.dtype {
                return Err(FileError::Choice(format!(
                    "`{}` and `{}` must share a global scale, so they need the same recipe and type",
                    first.name, matrix.name
                )));
            }
            if scheme.has_global_scale() {
                self.fused
                    .resize_with(self.fused.len().max(set + 1), Vec::new);
                self.fused[set].push(number);
                *fused = Some(set);
            }
        }
        Ok(())
    }

    pub fn quantized(&self) -> impl Iterator<Item = (&Matrix<'a>, &Scheme)> {
        self.steps.iter().filter_map(|(_, step)| match step {
            WriteStep::Quantize { matrix, scheme, .. } => Some((matrix, &self.schemes[*scheme])),
            _ => None,
        })
    }

    pub fn shards(&self) -> impl Iterator<Item = Shard<'_, 'a>> {
        let runs = self.steps.chunk_by(|a, b| a.0 == b.0);
        let count = runs.clone().count();
        (1..).zip(runs).map(move |(number, steps)| {
            let name = match self.folder.is_sharded {
                true => format!("model-{number:05}-of-{count:05}.safetensors"),
                false => SINGLE_FILE.to_owned(),
            };
            let input = &self.folder.shards[steps[0].0];
            let mut metadata = input.metadata.clone();
            metadata.insert("format".to_owned(), "pt".to_owned());
            Shard {
                name,
                input,
                metadata,
                steps,
            }
        })
    }

    pub fn tensors_of(&self, shard: &Shard) -> impl Iterator<Item = Declaration> {
        shard
            .steps
            .iter()
            .flat_map(|(_, step)| self.declarations(step))
    }

    fn declarations(&self, step: &WriteStep) -> Vec<Declaration> {
        match step {
            WriteStep::Copy(stored) => vec![stored.entry.declared.clone()],
            WriteStep::Rename(declared, _)
            | WriteStep::Constant(declared, _)
            | WriteStep::Restore(declared, _) => {
                vec![declared.clone()]
            }
            WriteStep::Quantize { matrix, scheme, .. } => {
                let arrays = self.schemes[*scheme].arrays(
                    self.container,
                    &matrix.name,
                    matrix.dtype,
                    matrix.shape,
                );
                arrays.into_iter().map(|(_, declared)| declared).collect()
            }
        }
    }

    /// The form in which a layer is quantized.
    pub fn form(&self, layer: &Layer) -> Option<WeightForm> {
        self.format(layer).map(|(form, _)| form)
    }

    /// A layer's form, and whether it stores a scale for its input.
    pub fn format(&self, layer: &Layer) -> Option<(WeightForm, bool)> {
        match layer.fate {
            Fate::Quantized(scheme) => Some((
                self.schemes[scheme].form,
                self.schemes[scheme].has_input_scale,
            )),
            Fate::Kept(_) => None,
        }
    }

    /// The size of the tensors that will be written.
    pub fn output_bytes(&self) -> u64 {
        self.steps
            .iter()
            .flat_map(|(_, step)| self.declarations(step))
            .map(|tensor| tensor.bytes())
            .sum()
    }

    /// What progress adds up to.
    pub fn work_bytes(&self) -> u64 {
        let bytes = |(_, step): &(usize, WriteStep)| match step {
            WriteStep::Copy(stored) | WriteStep::Rename(_, stored) => stored.entry.bytes,
            WriteStep::Constant(..) => 0,
            WriteStep::Restore(_, matrices) => matrices.iter().map(Matrix::bytes).sum(),
            WriteStep::Quantize { matrix, .. } => matrix.bytes(),
        };
        let files = self
            .folder
            .companions
            .copied
            .iter()
            .map(|(_, bytes)| *bytes);
        self.steps
            .iter()
            .map(|step| bytes(step) as u64)
            .chain(files)
            .sum()
    }
}

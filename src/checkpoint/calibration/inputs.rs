//! The scales of the layers' inputs, for `--activations`.

use std::collections::{HashMap, HashSet};

use super::scale;
use crate::checkpoint::experts;
use crate::checkpoint::names::{leaf, parent};
use crate::checkpoint::plan::{ModelPlan, WriteStep};
use crate::checkpoint::reader::Matrix;
use crate::checkpoint::scheme::Scheme;
use crate::checkpoint::select::Fate;
use crate::file::{FileError, Result};

impl ModelPlan<'_> {
    /// Layers that a loader runs as one share the scale of their largest input: a fused set, or one
    /// projection of all experts in a block. An expert sees too few tokens to go by its own.
    pub(super) fn add_input_scales(&mut self) -> Result<()> {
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
                    scale::input_scale(scheme.form, matrix, amax_of(matrix))?,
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
}

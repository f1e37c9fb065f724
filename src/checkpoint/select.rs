//! What becomes of each weight, by default and by the user's patterns.

use std::collections::HashMap;

use super::choices::ModelChoices;
use super::experts;
use super::folder::Folder;
use super::names::{HEAD, InBlock, is_number, leaf, unnumbered};
use super::roles::LayerRole;
use super::tables::Mark;
use super::weight::Weight;
use crate::file::{FileError, Pattern, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    /// The number of the layer's recipe: 0 for the default, and then those of the patterns.
    Quantized(usize),
    Kept(LayerRole),
}

/// A matrix that may be a `Linear`'s weight, or a stack of such.
pub(super) struct Layer<'a> {
    pub name: &'a str,
    pub shape: &'a [usize],
    pub fate: Fate,
}

impl<'a> Layer<'a> {
    /// The module that loaders treat as one: the layer, or all experts of its block.
    pub fn module(&self) -> &'a str {
        experts::holder(self.name).unwrap_or(self.name)
    }

    pub fn is_expert(&self) -> bool {
        experts::holder(self.name).is_some()
    }

    /// Whether the layer belongs to an expert that transformers loads. A draft's experts are not
    /// loaded.
    pub fn is_loaded_expert(&self) -> bool {
        self.is_expert() && self.fate != Fate::Kept(LayerRole::Draft)
    }
}

/// Each weight's layer, or `None` for norms, biases, convolutions and so on.
pub(super) fn layers<'a>(
    folder: &Folder,
    weights: &[Weight<'a>],
    choices: &ModelChoices,
) -> Result<Vec<Option<Layer<'a>>>> {
    let mut layers = by_default(folder, weights);
    let is_requested = |layer: &Layer, weight: &Weight| {
        choices
            .include
            .iter()
            .any(|pattern| pattern.matches(weight.name()))
            && may_be_included(folder, layer, weight)
    };
    let all = layers
        .iter_mut()
        .zip(weights)
        .filter_map(|(layer, weight)| Some((layer.as_mut()?, weight)));
    let mut all = Vec::from_iter(all);
    let unrequested = all
        .iter_mut()
        .filter(|(layer, weight)| !is_requested(layer, weight));
    keep_fused_together(folder, unrequested.map(|(layer, _)| &mut **layer));

    let mut included = vec![false; choices.include.len()];
    let mut overridden = vec![false; choices.layers.len()];
    for (layer, weight) in all {
        // A pattern also takes a layer that is kept only for its fused set, and the checks then say
        // what that splits.
        if is_requested(layer, weight) {
            layer.fate = Fate::Quantized(0);
            for (pattern, is_used) in choices.include.iter().zip(&mut included) {
                *is_used |= pattern.matches(weight.name());
            }
        }
        let Fate::Quantized(_) = layer.fate else {
            continue;
        };
        if choices
            .ignore
            .iter()
            .any(|pattern| pattern.matches(weight.name()))
        {
            layer.fate = Fate::Kept(LayerRole::Ignored);
        } else if let Some(number) = choices
            .layers
            .iter()
            .position(|(pattern, _)| pattern.matches(weight.name()))
        {
            overridden[number] = true;
            layer.fate = Fate::Quantized(number + 1);
        }
    }

    let example = layers
        .iter()
        .flatten()
        .find(|layer| layer.name.split('.').any(is_number));
    let example = example
        .map(|layer| format!("; layers have names such as `{}`", layer.name))
        .unwrap_or_default();
    let expect = |flag: &str, pattern: &Pattern, is_used: bool, otherwise: &str| {
        // A tied head has no tensor, but is a layer to its users.
        let problem = match weights
            .iter()
            .map(Weight::name)
            .chain([HEAD])
            .any(|name| pattern.matches(name))
        {
            false => format!("matches nothing{example}"),
            true if is_used => return Ok(()),
            true => otherwise.to_owned(),
        };
        Err(FileError::Choice(format!("{flag} `{pattern}` {problem}")))
    };
    for pattern in &choices.ignore {
        expect("--ignore", pattern, true, "")?;
    }
    for (pattern, is_used) in choices.include.iter().zip(included) {
        let why = "adds no layer: what it matches is quantized anyway, is no Linear, or is tied to the embeddings";
        expect("--include", pattern, is_used, why)?;
    }
    for ((pattern, _), is_used) in choices.layers.iter().zip(overridden) {
        let why = "changes no layer: what it matches is not quantized, or has an earlier pattern; --include adds layers";
        expect("--layer", pattern, is_used, why)?;
    }
    Ok(layers)
}

fn by_default<'a>(folder: &Folder, weights: &[Weight<'a>]) -> Vec<Option<Layer<'a>>> {
    let vocabulary = folder.config.vocabulary();
    let blocks = folder.config.blocks_before_drafts();
    let is_draft = |name| {
        let block = InBlock::of(name).filter(|block| leaf(block.list) == "layers");
        let number = block.and_then(|block| block.number.parse::<u64>().ok());
        number
            .zip(blocks)
            .is_some_and(|(number, count)| number >= count)
    };
    let mut roles = HashMap::new();
    let decide = |weight: &Weight<'a>| {
        let name = weight
            .name()
            .strip_suffix(".weight")
            .unwrap_or(weight.name());
        let role = match *weight.shape() {
            _ if experts::is_stack(weight) => LayerRole::by_name(name).next(),
            // Numbers make no difference, and some models have 100,000 experts.
            [rows @ (1..), (1..)] if name != weight.name() => *roles
                .entry((unnumbered(name), rows))
                .or_insert_with(|| LayerRole::of(name, rows, vocabulary, &folder.traits)),
            _ => return None,
        };
        let role = match role {
            _ if leaf(name) == HEAD && folder.config.may_be_tied() => Some(LayerRole::Embedding),
            None | Some(LayerRole::Unknown) if is_draft(name) => Some(LayerRole::Draft),
            None | Some(LayerRole::Unknown) if weight.dtype.is_none() => Some(LayerRole::OtherType),
            role => role,
        };
        Some(Layer {
            name,
            shape: weight.shape(),
            fate: role.map_or(Fate::Quantized(0), Fate::Kept),
        })
    };
    weights.iter().map(decide).collect()
}

/// A layer has only one role, so what rules it out may be hidden behind another.
fn may_be_included(folder: &Folder, layer: &Layer, weight: &Weight) -> bool {
    matches!(layer.fate, Fate::Kept(role) if role.may_be_included())
        && weight.dtype.is_some()
        && LayerRole::by_name(layer.name).all(LayerRole::may_be_included)
        && !folder.traits.marks(Mark::NotLinear, layer.name)
}

/// Gives one fate to the layers that vLLM fuses, where their defaults differ.
fn keep_fused_together<'l, 'a: 'l>(
    folder: &Folder,
    layers: impl Iterator<Item = &'l mut Layer<'a>>,
) {
    let mut sets: HashMap<_, Vec<_>> = HashMap::new();
    for layer in layers.filter(|layer| layer.shape.len() == 2) {
        if let Some(set) = folder.traits.fused_set(layer.name) {
            sets.entry(set).or_default().push(layer);
        }
    }
    for set in sets.into_values() {
        let (taken, kept): (Vec<_>, Vec<_>) = set
            .into_iter()
            .partition(|layer| layer.fate == Fate::Quantized(0));
        let Some(least_rows) = taken.iter().map(|layer| layer.shape[0]).min() else {
            continue;
        };
        // Being fused shows that an unknown name is a Linear's. But a narrow one is a gate, which
        // bears rounding badly.
        if kept.iter().all(|layer| {
            layer.fate == Fate::Kept(LayerRole::Unknown) && layer.shape[0] >= least_rows
        }) {
            kept.into_iter()
                .for_each(|layer| layer.fate = Fate::Quantized(0));
        } else {
            taken
                .into_iter()
                .for_each(|layer| layer.fate = Fate::Kept(LayerRole::Fused));
        }
    }
}

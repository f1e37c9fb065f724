//! What becomes of each weight, by default and by the user's patterns.

use std::collections::HashMap;

use super::folder::Folder;
use super::plan::Choices;
use super::roles::Role;
use super::weight::Weight;
use super::{Pattern, experts, is_number, leaf, unnumbered};
use crate::file::{FileError, Result};

pub(super) const HEAD: &str = "lm_head";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    /// With the recipe of this number: 0 for the default, and then those of the patterns.
    Quantized(usize),
    Kept(Role),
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
}

/// For each weight its layer, or `None` for norms, biases, convolutions and so on.
pub(super) fn layers<'a>(
    folder: &Folder,
    weights: &[Weight<'a>],
    choices: &Choices,
) -> Result<Vec<Option<Layer<'a>>>> {
    let (mut roles, vocabulary) = (HashMap::new(), folder.config.vocabulary());
    let (mut included, mut overridden) =
        (vec![false; choices.include.len()], vec![false; choices.layers.len()]);
    let mut decide = |weight: &Weight<'a>| {
        let (tensor, shape) = (weight.name(), weight.shape());
        let name = tensor.strip_suffix(".weight").unwrap_or(tensor);
        let is_stack = experts::is_stack(weight);
        let mut role = match *shape {
            _ if is_stack => Role::by_name(name).next(),
            // Numbers make no difference, and some models have 100,000 experts.
            [rows @ (1..), (1..)] if name != tensor => {
                *roles.entry((unnumbered(name), rows)).or_insert_with(|| Role::of(name, rows, vocabulary))
            }
            _ => return None,
        };
        if leaf(name) == HEAD && folder.config.may_be_tied() {
            role = Some(Role::Embedding);
        }
        if role.is_some_and(Role::may_be_included) && !Role::by_name(name).any(|role| role == Role::Router) {
            for (number, _) in
                choices.include.iter().enumerate().filter(|(_, pattern)| pattern.matches(tensor))
            {
                (included[number], role) = (true, None);
            }
        }
        let fate = match role {
            Some(role) => Fate::Kept(role),
            None if choices.ignore.iter().any(|pattern| pattern.matches(tensor)) => Fate::Kept(Role::Ignored),
            None if weight.dtype.is_none() => Fate::Kept(Role::OtherType),
            None => {
                let own = choices.layers.iter().position(|(pattern, _)| pattern.matches(tensor));
                own.inspect(|&number| overridden[number] = true)
                    .map_or(Fate::Quantized(0), |own| Fate::Quantized(own + 1))
            }
        };
        Some(Layer { name, shape, fate })
    };
    let layers: Vec<_> = weights.iter().map(&mut decide).collect();

    let example = layers.iter().flatten().find(|layer| layer.name.split('.').any(is_number));
    let example =
        example.map(|layer| format!("; layers have names such as `{}`", layer.name)).unwrap_or_default();
    let expect = |flag: &str, pattern: &Pattern, is_used: bool, otherwise: &str| {
        // A tied head has no tensor, but is a layer to its users.
        let problem = match weights.iter().map(Weight::name).chain([HEAD]).any(|name| pattern.matches(name)) {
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
        let why =
            "adds no layer: what it matches is quantized anyway, is no Linear, or is tied to the embeddings";
        expect("--include", pattern, is_used, why)?;
    }
    for ((pattern, _), is_used) in choices.layers.iter().zip(overridden) {
        let why = "changes no layer: what it matches is not quantized, or has an earlier pattern; --include adds layers";
        expect("--layer", pattern, is_used, why)?;
    }
    Ok(layers)
}

//! Derives one recipe from another, for narrowcast's own tools.

use std::collections::BTreeSet;

use super::ast::Item;
use super::{Expr, Recipe, RecipeBuilder, check};
use crate::definition::{Node, NodeId};
use crate::math::{Binary, Extreme, Level};
use crate::{Dtype, Part, Tile};

/// How the inputs of [`with_given_extremes`] begin.
pub const WHOLE: &str = "whole_tensors_";

/// A builder that has all of the recipe but its `tile`.
pub fn without_tile(recipe: &Recipe) -> RecipeBuilder {
    without(recipe, |item| matches!(item, Item::Tile(None, _)))
}

/// A builder that has all of the recipe but its `residual` and its `value`.
pub fn without_residual_and_value(recipe: &Recipe) -> RecipeBuilder {
    without(recipe, |item| {
        matches!(item, Item::Stored(Part::Residuals, ..) | Item::Value(_))
    })
}

/// A builder that has the recipe with other text for two fields. `scale` gets that field's type and
/// formula, and gives whole lines. `element` gets a formula, and gives one.
pub fn with_scale_and_element(
    recipe: &Recipe,
    scale: impl Fn(&str, &str) -> String,
    element: impl FnOnce(&str) -> String,
) -> RecipeBuilder {
    let builder = rewritten(recipe, |item| match item {
        Item::Stored(Part::Scales, Some(storage), formula) => {
            Some(scale(&storage.to_string(), &formula.to_string()))
        }
        Item::Stored(Part::Codes, ..) => None,
        _ => Some(item.to_string()),
    });
    let own = self::element(recipe);
    builder.line(format_args!("element: {}", element(&own.text)))
}

/// A builder that has the recipe with one more factor in the weight of its `search`. `declaration`
/// comes before that, and declares the factor.
pub fn with_weighted_search(recipe: &Recipe, declaration: &str, factor: &str) -> RecipeBuilder {
    rewritten(recipe, |item| match item {
        Item::Search(name, candidates, weight) => {
            let search = Item::Search(name.clone(), candidates.clone(), None);
            let own = weight.as_ref().map(|weight| format!(" * ({weight})"));
            let own = own.unwrap_or_default();
            Some(format!("{declaration}, {search} weighted by {factor}{own}"))
        }
        _ => Some(item.to_string()),
    })
}

/// The recipe for a piece of a tensor: it takes the tensor's extremes of `x` as its first inputs,
/// each named [`WHOLE`] and then the extreme. `None` if it needs more of the tensor than those.
pub fn with_given_extremes(recipe: &Recipe) -> Option<(Recipe, Vec<Extreme>)> {
    let owners: &[&str] = if recipe.tile() == Tile::TENSOR {
        &["tensor.", "tile.", ""]
    } else {
        &["tensor."]
    };
    let mut extremes = BTreeSet::new();
    let mut rewrite = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        // With a term, it reduces something else than `x`.
        let is_it = |extreme: &Extreme| {
            let spelled = |owner: &&str| word.strip_prefix(owner) == Some(extreme.name());
            !piece.ends_with('(') && owners.iter().any(spelled)
        };
        let Some(extreme) = [Extreme::Amax, Extreme::Min, Extreme::Max]
            .into_iter()
            .find(is_it)
        else {
            return piece.to_owned();
        };
        extremes.insert(extreme);
        format!("{WHOLE}{extreme}{}", &piece[word.len()..])
    };
    let lines = Vec::from_iter(items(recipe).map(|item| {
        String::from_iter(
            item.to_string()
                .split_inclusive(ends_word)
                .map(&mut rewrite),
        )
    }));
    let mut builder = Recipe::builder(recipe.name());
    for extreme in &extremes {
        builder = builder.line(format_args!("input {WHOLE}{extreme}: f32 per tensor"));
    }
    for line in lines {
        builder = builder.line(format_args!("{line}"));
    }
    let derived = builder.build().ok()?;
    let is_local = !derived.definition(Dtype::F32).reduces(Level::Tensor);
    is_local.then(|| (derived, extremes.into_iter().collect()))
}

fn ends_word(letter: char) -> bool {
    !(letter.is_ascii_alphanumeric() || matches!(letter, '_' | '.'))
}

/// What the recipe rounds to a code.
pub fn element(recipe: &Recipe) -> Expr {
    let given = items(recipe).find_map(|item| match item {
        Item::Stored(Part::Codes, _, element) => Some(Expr::written(element)),
        _ => None,
    });
    given.unwrap_or_else(|| defaults(recipe)[0].clone())
}

/// What a code stands for without any residual. A recipe's own `value` may read its residual, so
/// the default serves then.
pub fn value_of_code(recipe: &Recipe) -> Expr {
    let has_residual = recipe
        .definition(Dtype::F32)
        .part(Part::Residuals)
        .is_some();
    let given = items(recipe).find_map(|item| match item {
        Item::Value(value) if !has_residual => Some(Expr::written(value)),
        _ => None,
    });
    given.unwrap_or_else(|| defaults(recipe)[1].clone())
}

fn items(recipe: &Recipe) -> impl Iterator<Item = &Item> {
    recipe.0.ast.items.iter().map(|(item, _)| item)
}

fn without(recipe: &Recipe, is_dropped: impl Fn(&Item) -> bool) -> RecipeBuilder {
    rewritten(recipe, |item| (!is_dropped(item)).then(|| item.to_string()))
}

fn rewritten(recipe: &Recipe, text_of: impl Fn(&Item) -> Option<String>) -> RecipeBuilder {
    let lines = items(recipe).filter_map(text_of);
    lines.fold(Recipe::builder(recipe.name()), |builder, line| {
        builder.line(format_args!("{line}"))
    })
}

/// The checker's default `element` and `value` for the recipe's parts, apart from a residual.
fn defaults(recipe: &Recipe) -> [Expr; 2] {
    let parts = recipe
        .parts(Dtype::F32)
        .map(|(part, _)| part)
        .filter(|&part| part != Part::Residuals);
    let (nodes, results) = check::defaults(recipe.format(), &Vec::from_iter(parts));
    results.map(|result| default_expression(&nodes, result))
}

fn default_expression(nodes: &[Node], id: NodeId) -> Expr {
    let operand = |id| default_expression(nodes, id);
    match nodes[id] {
        Node::X => Expr::x(),
        Node::Stored(part) => Expr::name(part.variable()),
        Node::Binary(Binary::Add, a, b) => operand(a) + operand(b),
        Node::Binary(Binary::Sub, a, b) => operand(a) - operand(b),
        Node::Binary(Binary::Mul, a, b) => operand(a) * operand(b),
        Node::Binary(Binary::Quotient, a, b) => {
            operand(b).equals(0.0).select(0.0, operand(a) / operand(b))
        }
        ref node => unreachable!("no default has {node:?}"),
    }
}

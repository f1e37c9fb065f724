//! What transformers and vLLM do with one model, from the rows that `scripts/model/tables.py`
//! writes to `tables.txt`.
//!
//! A row is a kind, its words, a colon, and the model types and architectures for which it holds.
//! `*` stands for every layer or every model. Apart from the kinds of [`Mark`] and [`Quirk`], there
//! are:
//!
//! | Kind | Words |
//! |---|---|
//! | `fused` | The last parts of the names of layers that vLLM joins into one |
//! | `renamed` | The end of a layer's name in a file, and in transformers |
//! | `experts` | The gate, up and down projections of experts that transformers stacks as it loads them |

use std::collections::{HashMap, HashSet};

use super::names::{InBlock, is_number, leaf, parent};

const ROWS: &str = include_str!("tables.txt");
const EVERY: &str = "*";
/// Parts that loaders add to names and remove from them.
const WRAPPERS: [&str; 2] = ["model", "language_model"];

/// What holds for some layers. A row has the end of their names, without numbers and wrappers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mark {
    /// vLLM builds the layer without a quantization config.
    Wide,
    /// transformers keeps the layer in f32.
    Precise,
    NotLinear,
    /// The layer is of a subclass of `Linear`, which only compressed-tensors takes.
    Subclassed,
    /// transformers reads its `weight` as it loads the model.
    Initialized,
    /// The weight becomes one or more `Linear` modules, for which transformers splits, joins or
    /// reorders it.
    Rearranged,
    /// transformers converts its `weight` as it loads it, and first expands it as if it were
    /// quantized like the experts.
    Expanded,
}

/// What holds for a whole model in transformers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quirk {
    /// Each expert's projections become `Linear` modules, always in compressed-tensors' container
    /// and never in the other.
    Sequential,
    /// Blocks get other numbers than the file's.
    Renumbered,
    /// The model changes a buffer's type as it runs.
    Recast,
    /// A `weight` is split among several modules, which fails in a quantized model.
    Splits,
    /// compressed-tensors cannot quantize the cache: it does not find the heads' sizes, or the
    /// attention is sparse.
    WideCache,
}

/// The rows of one model.
#[derive(Default)]
pub(super) struct Traits {
    marks: HashSet<(Mark, &'static str)>,
    quirks: Vec<Quirk>,
    /// The number of the set that each name is in. Sets that share a name have one number.
    fused: HashMap<&'static str, usize>,
    renamed: HashMap<&'static str, Vec<&'static str>>,
    projections: Option<[&'static str; 3]>,
}

impl Traits {
    /// `identities` are the model's types and architectures.
    pub fn of(identities: &[&str]) -> Self {
        let mut traits = Self::default();
        for (number, line) in ROWS
            .lines()
            .enumerate()
            .filter(|(_, line)| !line.starts_with('#'))
        {
            let (row, models) = line.split_once(" : ").expect("each row has its models");
            if models
                .split(' ')
                .any(|model| model == EVERY || identities.contains(&model))
            {
                traits.add(number, &Vec::from_iter(row.split(' ')));
            }
        }
        traits
    }

    fn add(&mut self, number: usize, row: &[&'static str]) {
        match *row {
            ["fused", ref names @ ..] => {
                let joined = Vec::from_iter(
                    names
                        .iter()
                        .filter_map(|name| self.fused.get(name).copied()),
                );
                self.fused
                    .values_mut()
                    .filter(|set| joined.contains(set))
                    .for_each(|set| *set = number);
                self.fused.extend(names.iter().map(|&name| (name, number)));
            }
            ["renamed", stored, loaded] => self.renamed.entry(stored).or_default().push(loaded),
            ["experts", gate, up, down] => self.projections = Some([gate, up, down]),
            ["sequential"] => self.quirks.push(Quirk::Sequential),
            ["renumbered"] => self.quirks.push(Quirk::Renumbered),
            ["splits"] => self.quirks.push(Quirk::Splits),
            ["wide-cache"] => self.quirks.push(Quirk::WideCache),
            ["recast"] => self.quirks.push(Quirk::Recast),
            ["wide", name] => _ = self.marks.insert((Mark::Wide, name)),
            ["precise", name] => _ = self.marks.insert((Mark::Precise, name)),
            ["not-linear", name] => _ = self.marks.insert((Mark::NotLinear, name)),
            ["subclassed", name] => _ = self.marks.insert((Mark::Subclassed, name)),
            ["initialized", name] => _ = self.marks.insert((Mark::Initialized, name)),
            ["rearranged", name] => _ = self.marks.insert((Mark::Rearranged, name)),
            ["expanded", name] => _ = self.marks.insert((Mark::Expanded, name)),
            _ => unreachable!("the script writes no row {row:?}"),
        }
    }

    pub fn marks(&self, mark: Mark, layer: &str) -> bool {
        // Where a file has names of its own, vLLM's modules are named as transformers' are.
        self.has_row(mark, layer)
            || mark == Mark::Wide
                && self
                    .loaded_names(layer)
                    .iter()
                    .any(|name| self.has_row(mark, name))
    }

    fn has_row(&self, mark: Mark, layer: &str) -> bool {
        let parts = layer
            .split('.')
            .filter(|part| !is_number(part) && !WRAPPERS.contains(part));
        let plain = Vec::from_iter(parts).join(".");
        // A row of one part names a layer outside the blocks, unless it comes from a conversion's
        // pattern.
        let takes_leaf = mark == Mark::Expanded || InBlock::of(layer).is_none();
        let ends = plain.match_indices('.').map(|(dot, _)| &plain[dot + 1..]);
        let ends = ends.filter(|end| takes_leaf || end.contains('.'));
        ends.chain([&*plain, EVERY])
            .any(|end| self.marks.contains(&(mark, end)))
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// What a layer has in common with those that vLLM fuses it with, and with no other.
    pub fn fused_set<'a>(&self, layer: &'a str) -> Option<(&'a str, usize)> {
        let set = |name: &str| self.fused.get(leaf(name)).copied();
        let set =
            set(layer).or_else(|| self.loaded_names(layer).iter().find_map(|name| set(name)))?;
        Some((parent(layer), set))
    }

    /// The other names that transformers has for a layer.
    pub fn loaded_names(&self, layer: &str) -> Vec<String> {
        let block = InBlock::of(layer);
        let (start, end) = match &block {
            Some(block) => (
                parent(block.list),
                format!("{}.{EVERY}.{}", leaf(block.list), block.rest),
            ),
            None => (parent(layer), leaf(layer).to_owned()),
        };
        let number = block.map_or("0", |block| block.number);
        let name = |end: &&str| {
            let end = end.replace(EVERY, number);
            if start.is_empty() {
                end
            } else {
                format!("{start}.{end}")
            }
        };
        self.renamed
            .get(&*end)
            .into_iter()
            .flatten()
            .map(name)
            .collect()
    }

    /// The names of an expert's gate, up and down projections, if transformers stacks those.
    pub fn projections(&self) -> Option<[&'static str; 3]> {
        self.projections
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_understood() {
        let lists = ROWS
            .lines()
            .filter_map(|line| Some(line.split_once(" : ")?.1));
        let traits = Traits::of(&Vec::from_iter(
            lists.filter_map(|models| models.split(' ').next()),
        ));
        let quirks = [
            Quirk::Sequential,
            Quirk::Renumbered,
            Quirk::Recast,
            Quirk::Splits,
            Quirk::WideCache,
        ];
        assert!(quirks.into_iter().all(|quirk| traits.has(quirk)));
        assert_eq!(
            HashSet::<Mark>::from_iter(traits.marks.iter().map(|(mark, _)| *mark)).len(),
            7
        );
    }
}

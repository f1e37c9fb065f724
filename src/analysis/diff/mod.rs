//! Finds whether two recipes give the same bytes, and a small case in which they do not.

mod pair;
mod shrink;

use narrowcast_ir::internal::Port;
use rayon::prelude::*;

pub(crate) use self::pair::Pair;
pub(crate) use self::shrink::Example;
use super::probe::{CodeGrid, ValueKind, shape_for};

/// The number of tensors of each kind, and their least shape. Differences in ordinary data can be
/// rare.
const GAUSSIAN: (u64, [usize; 2]) = (16, [32, 1024]);
const EDGE_CASES: (u64, [usize; 2]) = (12, [8, 256]);
/// With large tiles there are fewer tensors: enough for this many gaussian values, and a quarter
/// for other kinds.
const MAX_ELEMENTS: usize = 1 << 19;

/// What one tensor showed.
pub(crate) struct Trial {
    pub input: CodeGrid,
    /// For each of [`Pair::ports`], how many entries differ and how many there are.
    pub counts: Vec<[usize; 2]>,
}

impl Trial {
    pub fn new(pair: &Pair, input: CodeGrid) -> crate::Result<Self> {
        let count = |[a, b]: &[CodeGrid; 2]| [a.differences(b).count(), a.count()];
        let counts = pair.run(&input)?.iter().map(count).collect();
        Ok(Self { input, counts })
    }

    pub fn differs(&self) -> bool {
        self.counts.iter().any(|&[differing, _]| differing > 0)
    }

    /// Whether a part or an output differs, and not only the values that come back.
    pub fn stores_differ(&self, pair: &Pair) -> bool {
        let mut counts = pair.ports.iter().zip(&self.counts);
        counts.any(|(&port, &[differing, _])| port != Port::Output && differing > 0)
    }
}

/// The [`Trial::counts`] of one port, added up.
pub(crate) fn total<'a>(trials: impl IntoIterator<Item = &'a Trial>, port: usize) -> [usize; 2] {
    let counts = trials.into_iter().map(|trial| trial.counts[port]);
    counts.fold([0, 0], |sum, own| [sum[0] + own[0], sum[1] + own[1]])
}

/// Tries each kind of values, made in turn for the tile and format of each recipe.
pub(crate) fn trials(pair: &Pair) -> crate::Result<Vec<(ValueKind, Trial)>> {
    let mut plan = Vec::new();
    for &values in ValueKind::ALL {
        let (tensors, least) = if values == ValueKind::Gaussian {
            GAUSSIAN
        } else {
            EDGE_CASES
        };
        let budget = if values == ValueKind::Gaussian {
            MAX_ELEMENTS
        } else {
            MAX_ELEMENTS / 4
        };
        let mut elements = 0;
        for (seed, recipe) in (0..tensors).zip(pair.recipes.iter().cycle()) {
            if seed < 2 || elements < budget {
                let shape = shape_for(recipe.outermost_tile(), least);
                elements += shape[0] * shape[1];
                plan.push((values, recipe, shape, seed + tensors * values as u64));
            }
        }
    }
    plan.into_par_iter()
        .map(|(values, recipe, shape, seed)| {
            let input = values.tensor(recipe.tile(), recipe.format(), pair.input, shape, seed);
            Ok((values, Trial::new(pair, input)?))
        })
        .collect()
}

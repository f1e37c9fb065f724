//! How much an error in each column of a weight matters.

use super::{Result, StoredTensor};
use crate::{Extra, Per};

/// The input through which a recipe takes an [`Importance`].
pub(crate) const IMPORTANCE: &str = "importance";

pub(crate) fn is_importance(extra: &Extra) -> bool {
    !extra.is_output && extra.name == IMPORTANCE && extra.per == Per::Column
}

/// Finds the importance of a file's tensors.
pub(crate) trait ImportanceSource: Sync {
    /// `None` if the source says nothing of the tensor. An error if it is for another model.
    fn importance(&self, tensor: StoredTensor) -> Result<Option<Importance>>;
}

/// A weight for each column of a tensor: one row of them for all its matrices, or one for each.
pub(crate) struct Importance {
    rows: Vec<Row>,
}

struct Row {
    weights: Vec<f32>,
    is_measured: bool,
}

impl Importance {
    /// Takes weights that are finite and not negative. A row of zeros says nothing, so ones stand
    /// in for it.
    pub fn new(rows: impl IntoIterator<Item = Vec<f32>>) -> Self {
        let row = |mut weights: Vec<f32>| {
            let is_measured = weights.iter().any(|&weight| weight > 0.0);
            if !is_measured {
                weights.fill(1.0);
            }
            Row {
                weights,
                is_measured,
            }
        };
        Self {
            rows: rows.into_iter().map(row).collect(),
        }
    }

    /// What stands in where nothing was measured.
    pub fn uniform(columns: usize, weight: f32) -> Self {
        let row = Row {
            weights: vec![weight; columns],
            is_measured: false,
        };
        Self { rows: vec![row] }
    }

    /// The weights of the matrix of this number, in a stack.
    pub fn weights(&self, matrix: usize) -> &[f32] {
        &self.row(matrix).weights
    }

    pub fn is_measured(&self, matrix: usize) -> bool {
        self.row(matrix).is_measured
    }

    fn row(&self, matrix: usize) -> &Row {
        &self.rows[matrix % self.rows.len()]
    }
}

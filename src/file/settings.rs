//! How a job on a file runs: its back end, its inputs, the size of its windows, and who hears of
//! its progress.

use super::{FileError, Given, Result, derived};
use crate::spec::Spec;
use crate::{Backend, Kernel, KernelBuilder, Outputs, RunOptions, ScaleLayout, Tile};

/// Enough to share among threads, and little enough to still be in the cache when the kernel reads
/// it.
const WINDOW_ELEMENTS: usize = 1 << 20;

/// Hears of each stretch of input bytes that is done, and says whether to go on.
pub(crate) type Progress<'a> = dyn Fn(u64) -> bool + Sync + 'a;

pub(crate) struct Settings<'a> {
    pub backend: Backend,
    pub options: RunOptions,
    /// The seed of stochastic rounding, from which each tensor's own follows.
    pub seed: u64,
    pub given: Given,
    /// Whether to go on although a NaN or an infinity costs finite values.
    pub allows_non_finite: bool,
    /// The number of elements in a window.
    pub budget: usize,
    pub progress: &'a Progress<'a>,
}

impl<'a> Settings<'a> {
    pub fn new(backend: Backend, options: RunOptions, progress: &'a Progress<'a>) -> Self {
        Self {
            backend,
            options,
            seed: 0,
            given: Given::default(),
            allows_non_finite: false,
            budget: WINDOW_ELEMENTS,
            progress,
        }
    }

    /// Reports progress, and fails if the job is to stop.
    pub fn advance(&self, bytes: usize) -> Result<()> {
        if (self.progress)(bytes as u64) {
            Ok(())
        } else {
            Err(FileError::Interrupted)
        }
    }

    /// The kernel to run on the windows of a matrix of this shape.
    pub fn compile(
        &self,
        mut spec: Spec,
        [rows, columns]: [usize; 2],
        budget: usize,
    ) -> Result<Kernel> {
        let signature = &spec.signature;
        let tile = spec.signature.recipe.tile();
        let is_one_tile = tile.rows.count(rows) == 1 && tile.columns.count(columns) == 1;
        let definition = signature.definition();
        let is_plain = definition.fits.steps.is_empty()
            && definition.loops.is_empty()
            && definition.tiling.outer.is_empty();
        let is_in_order =
            signature.outputs == Outputs::Rows && spec.scale_layout == ScaleLayout::RowMajor;
        let fits = spec.most_columns().is_none_or(|most| columns <= most);
        let is_cut = rows * columns > budget;
        // A tensor that is one tile gives the same bytes with the tile `[*, *]`, which can be cut
        // into windows.
        if is_one_tile && tile != Tile::TENSOR && is_cut && is_in_order && fits && is_plain {
            spec.signature.recipe = derived::with_tile(&signature.recipe, Tile::TENSOR)?;
        }
        spec.signature.takes_pieces = is_cut && spec.signature.observes();
        Ok(KernelBuilder::of(spec).backend(self.backend).compile()?)
    }
}

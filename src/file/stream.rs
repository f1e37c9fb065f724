//! Runs quantizing kernels over a tensor in a file, with the results that they would give for it whole.

use std::time::{Duration, Instant};

use super::buffer::{Buffer, PartBuffers};
use super::input::Entry;
use super::window::{Window, windows};
use super::{FileError, Input, Result, derived};
use crate::backend::Survey;
use crate::{
    Backend, Dtype, Kernel, KernelBuilder, Layout, Operation, Packing, Recipe, RunOptions, Tensor, Tile,
};

/// Enough to share among threads, and little enough to still be in the cache when the kernel reads it.
const WINDOW_ELEMENTS: usize = 1 << 20;

/// How a job on a file runs.
pub(crate) struct Settings<'a> {
    pub(super) backend: Backend,
    pub(super) options: RunOptions,
    pub(super) seed: u64,
    /// The elements in a window.
    pub(super) budget: usize,
    progress: &'a dyn Fn(u64) -> bool,
}

impl<'a> Settings<'a> {
    /// `progress` is told of each stretch of input bytes that is done, and says whether to go on.
    pub fn new(backend: Backend, options: RunOptions, progress: &'a dyn Fn(u64) -> bool) -> Self {
        Self { backend, options, seed: 0, budget: WINDOW_ELEMENTS, progress }
    }

    /// The seed of stochastic rounding.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub(super) fn advance(&self, bytes: usize) -> Result<()> {
        if (self.progress)(bytes as u64) { Ok(()) } else { Err(FileError::Interrupted) }
    }

    /// The kernel to run on the windows of a tensor of this type and shape.
    pub(super) fn kernel(
        &self,
        recipe: &Recipe,
        operation: Operation,
        dtype: Dtype,
        shape: &[usize],
    ) -> Result<KernelBuilder> {
        let layout = Layout::new(recipe, dtype, shape, Packing::Dense)?;
        let (tile, rows, columns) = (recipe.tile(), layout.rows(), layout.columns());
        let is_one_tile = tile.rows.count(rows) == 1 && tile.columns.count(columns) == 1;
        let recipe = if is_one_tile && tile != Tile::TENSOR && rows * columns > self.budget {
            &derived::with_one_tile(recipe)?
        } else {
            recipe
        };
        Ok(Kernel::builder(recipe, operation, dtype).backend(self.backend))
    }
}

/// One recipe's buffers and clock, which last from tensor to tensor.
pub(super) struct Quantizer {
    recipe: Recipe,
    packing: Packing,
    /// The parts of the latest window.
    pub parts: PartBuffers,
    /// The time spent in kernels.
    pub busy: Duration,
}

impl Quantizer {
    pub fn new(recipe: Recipe, packing: Packing) -> Self {
        Self { recipe, packing, parts: PartBuffers::default(), busy: Duration::ZERO }
    }
}

/// Quantizes each window of a file's tensors with `N` recipes that have the same tile.
pub(super) struct Stream<'a, const N: usize> {
    input: &'a Input,
    settings: &'a Settings<'a>,
    wide: Buffer,
    /// Windows suit the packing of the first; the others must be unpacked.
    pub quantizers: [Quantizer; N],
}

impl<'a, const N: usize> Stream<'a, N> {
    pub fn new(input: &'a Input, settings: &'a Settings<'a>, quantizers: [Quantizer; N]) -> Self {
        Self { input, settings, wide: Buffer::default(), quantizers }
    }

    /// Calls `visit` with each window of a tensor, its wide bytes, and the quantizers that hold its parts.
    pub fn run(
        &mut self,
        entry: &Entry,
        dtype: Dtype,
        mut visit: impl FnMut(&Window, &[u8], &[Quantizer; N]) -> Result<()>,
    ) -> Result<()> {
        let (settings, shape) = (self.settings, &entry.declared.shape);
        let kernels = self.quantizers.iter().map(|Quantizer { recipe, packing, .. }| {
            Ok(settings.kernel(recipe, Operation::Quantize, dtype, shape)?.packing(*packing).compile()?)
        });
        let kernels: Vec<Kernel> = kernels.collect::<Result<_>>()?;
        let layout = kernels[0].layout(shape)?;
        let windows = || windows(&layout, kernels[0].recipe().tile(), settings.budget);

        let mut options = vec![settings.options.clone().seed(settings.seed); N];
        let reads_twice =
            windows().nth(1).is_some() && kernels.iter().any(|kernel| kernel.signature().reduces_tensor());
        if reads_twice {
            let surveys = self.survey(entry, dtype, &layout, &kernels)?;
            options =
                options.into_iter().zip(surveys).map(|(options, survey)| options.surveyed(survey)).collect();
        }

        for window in windows() {
            let (region, shape) = (window.of_wide(&layout, dtype), window.shape());
            self.input.read(entry, region, self.wide.fit(region.bytes())?)?;
            let piece = Tensor::from_bytes(self.wide.bytes(), dtype, &shape)?;
            for ((quantizer, kernel), options) in self.quantizers.iter_mut().zip(&kernels).zip(&options) {
                let options = options.clone().origin(window.rows.start as u64, window.columns.start as u64);
                let parts = quantizer.parts.fit(&kernel.layout(&shape)?)?;
                timed(&mut quantizer.busy, || kernel.quantize_into(piece, parts, &options))?;
            }
            visit(&window, self.wide.bytes(), &self.quantizers)?;
            settings.advance(if reads_twice { region.bytes() / 2 } else { region.bytes() })?;
        }
        Ok(())
    }

    /// The first pass, for the tensor-wide reductions of each kernel.
    fn survey(
        &mut self,
        entry: &Entry,
        dtype: Dtype,
        layout: &Layout,
        kernels: &[Kernel],
    ) -> Result<[Survey; N]> {
        let mut surveys = [Survey::default(); N];
        for window in windows(layout, Tile::TENSOR, self.settings.budget) {
            let (region, shape) = (window.of_wide(layout, dtype), window.shape());
            self.input.read(entry, region, self.wide.fit(region.bytes())?)?;
            let piece = Tensor::from_bytes(self.wide.bytes(), dtype, &shape)?;
            for ((quantizer, kernel), survey) in self.quantizers.iter_mut().zip(kernels).zip(&mut surveys) {
                timed(&mut quantizer.busy, || kernel.call().survey(piece, survey, &self.settings.options))?;
            }
            self.settings.advance(region.bytes() / 2)?;
        }
        Ok(surveys)
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

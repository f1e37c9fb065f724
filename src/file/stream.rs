//! Runs quantizing kernels over a tensor in a file, with the results that they would give for it whole.

use std::time::{Duration, Instant};

use narrowcast_ir::internal::Port;

use super::buffer::PortBuffers;
use super::encoded::{Encoded, Method};
use super::input::Entry;
use super::window::{Piece, Region, pieces, windows};
use super::{FileError, Given, Input, Result, derived};
use crate::backend::{Spec, Survey};
use crate::{Backend, Kernel, KernelBuilder, Operation, Outputs, RunOptions, ScaleLayout, Tensor, Tile};

/// Enough to share among threads, and little enough to still be in the cache when the kernel reads it.
const WINDOW_ELEMENTS: usize = 1 << 20;

/// Is told of each stretch of input bytes that is done, and says whether to go on.
pub(crate) type Progress<'a> = dyn Fn(u64) -> bool + Sync + 'a;

/// How a job on a file runs.
pub(crate) struct Settings<'a> {
    pub(super) backend: Backend,
    pub(super) options: RunOptions,
    pub(super) seed: u64,
    pub(super) given: Given,
    /// The elements in a window.
    pub(super) budget: usize,
    progress: &'a Progress<'a>,
}

impl<'a> Settings<'a> {
    pub fn new(backend: Backend, options: RunOptions, progress: &'a Progress<'a>) -> Self {
        Self { backend, options, seed: 0, given: Given::default(), budget: WINDOW_ELEMENTS, progress }
    }

    /// The seed of stochastic rounding.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The inputs of the recipes.
    pub fn given(self, given: Given) -> Self {
        Self { given, ..self }
    }

    pub(super) fn advance(&self, bytes: usize) -> Result<()> {
        if (self.progress)(bytes as u64) { Ok(()) } else { Err(FileError::Interrupted) }
    }

    /// The elements in a window of this kernel. Only a cast of the input alone, in the input's order, takes windows.
    pub(super) fn budget_for(&self, spec: &Spec) -> usize {
        let is_in_order =
            spec.signature.outputs == Outputs::Rows && spec.scale_layout == ScaleLayout::RowMajor;
        if is_in_order && spec.signature.extras().is_empty() && !spec.holds_x() {
            self.budget
        } else {
            usize::MAX
        }
    }

    /// The kernel to run on the windows of a matrix of this shape.
    pub(super) fn compile(
        &self,
        mut spec: Spec,
        [rows, columns]: [usize; 2],
        budget: usize,
    ) -> Result<Kernel> {
        let (signature, tile) = (&spec.signature, spec.signature.recipe.tile());
        let is_one_tile = tile.rows.count(rows) == 1 && tile.columns.count(columns) == 1;
        let searches = !signature.definition().candidates.is_empty();
        if is_one_tile && tile != Tile::TENSOR && rows * columns > budget && !searches {
            spec.signature.recipe = derived::with_one_tile(&signature.recipe)?;
        }
        Ok(KernelBuilder::of(spec).backend(self.backend).compile()?)
    }
}

/// One recipe's buffers and clock, which last from tensor to tensor.
pub(super) struct Quantizer {
    pub method: Method,
    /// The parts and outputs of the latest window.
    pub written: PortBuffers,
    /// The time spent in kernels.
    pub busy: Duration,
}

impl Quantizer {
    pub fn new(method: Method) -> Self {
        Self { method, written: PortBuffers::default(), busy: Duration::ZERO }
    }
}

/// Where a stream finds the values of its tensors.
pub(super) trait Source {
    type Tensor;

    /// Fills `buffer` with a piece, which has this region of the tensor's bytes if those are stored in order.
    fn read_piece(
        &self,
        tensor: &Self::Tensor,
        piece: &Piece,
        region: Region,
        buffer: &mut [u8],
    ) -> Result<()>;

    /// The elements in a window of this tensor.
    fn budget(_tensor: &Self::Tensor, usual: usize) -> usize {
        usual
    }
}

impl Source for Input {
    type Tensor = Entry;

    fn read_piece(&self, entry: &Entry, _: &Piece, region: Region, buffer: &mut [u8]) -> Result<()> {
        self.read(entry, region, buffer)
    }
}

/// Quantizes each window of a file's tensors with `N` recipes that differ only in what they store for an element.
pub(super) struct Stream<'a, const N: usize, S = Input> {
    input: &'a S,
    settings: &'a Settings<'a>,
    read: PortBuffers,
    /// Windows suit the packing of the first; the others must be unpacked.
    pub quantizers: [Quantizer; N],
}

impl<'a, const N: usize, S: Source> Stream<'a, N, S> {
    pub fn new(input: &'a S, settings: &'a Settings<'a>, quantizers: [Quantizer; N]) -> Self {
        Self { input, settings, read: PortBuffers::default(), quantizers }
    }

    /// Calls `visit` with each piece of a tensor, what the kernels read for it, and the quantizers that hold its parts.
    pub fn run(
        &mut self,
        entry: &S::Tensor,
        tensor: &Encoded,
        visit: impl FnMut(&Piece, &PortBuffers, &[Quantizer; N]) -> Result<()>,
    ) -> Result<()> {
        self.run_surveyed(entry, tensor, None, visit)
    }

    /// As [`run`](Self::run), with the tensor-wide reductions from `shared` if that is given.
    pub fn run_surveyed(
        &mut self,
        entry: &S::Tensor,
        tensor: &Encoded,
        shared: Option<[Survey; N]>,
        mut visit: impl FnMut(&Piece, &PortBuffers, &[Quantizer; N]) -> Result<()>,
    ) -> Result<()> {
        let (settings, dtype, layout) = (self.settings, tensor.dtype, tensor.layout()?);
        let ((kernels, budget), feeds) = (self.compile(entry, tensor)?, settings.given.feeds(tensor)?);
        let tile = kernels[0].recipe().tile();
        let reads_twice = shared.is_some()
            || windows(&layout, tile, budget).nth(1).is_some()
                && kernels.iter().any(|kernel| kernel.signature().reduces_tensor());

        let mut surveys = shared;
        for piece in pieces(tensor.matrices(), &layout, tile, budget) {
            let Piece { matrix, ref window } = piece;
            if reads_twice && shared.is_none() && window.rows.start + window.columns.start == 0 {
                self.survey(entry, tensor, matrix, surveys.insert([Survey::default(); N]))?;
            }
            let (region, shape) = (piece.of_wide(&layout, dtype), window.shape());
            self.input.read_piece(entry, &piece, region, self.read[Port::Input].fit(region.bytes())?)?;
            feeds.iter().try_for_each(|feed| feed.read(matrix, self.read[feed.port].fit(feed.bytes)?))?;

            let top = matrix * layout.rows() + window.rows.start;
            let options =
                settings.options.clone().seed(settings.seed).origin(top as u64, window.columns.start as u64);
            for (number, (Quantizer { written, busy, .. }, kernel)) in
                self.quantizers.iter_mut().zip(&kernels).enumerate()
            {
                let options =
                    surveys.iter().fold(options.clone(), |options, own| options.surveyed(own[number]));
                let own = kernel.layout(&shape)?;
                for port in Port::all().filter(|&port| kernel.spec().writes(port)) {
                    written[port].fit(own.array(port).map_or(0, |grid| grid.bytes()))?;
                }
                timed(busy, || kernel.call().run_on(&shape, self.read.with(written), &options))?;
            }
            visit(&piece, &self.read, &self.quantizers)?;
            settings.advance(if reads_twice { region.bytes() / 2 } else { region.bytes() })?;
        }
        Ok(())
    }

    /// The first pass over a matrix, which adds it to the tensor-wide reductions of each kernel.
    pub fn survey(
        &mut self,
        entry: &S::Tensor,
        tensor: &Encoded,
        matrix: usize,
        surveys: &mut [Survey; N],
    ) -> Result<()> {
        let ((kernels, _), layout) = (self.compile(entry, tensor)?, tensor.layout()?);
        let wide = &mut self.read[Port::Input];
        for window in windows(&layout, Tile::TENSOR, S::budget(entry, self.settings.budget)) {
            let (shape, piece) = (window.shape(), Piece { matrix, window });
            let region = piece.of_wide(&layout, tensor.dtype);
            self.input.read_piece(entry, &piece, region, wide.fit(region.bytes())?)?;
            let piece = Tensor::from_bytes(wide.bytes(), tensor.dtype, &shape)?;
            for ((quantizer, kernel), survey) in self.quantizers.iter_mut().zip(&kernels).zip(&mut *surveys) {
                timed(&mut quantizer.busy, || kernel.call().survey(piece, survey, &self.settings.options))?;
            }
            self.settings.advance(region.bytes() / 2)?;
        }
        Ok(())
    }

    /// Each quantizer's kernel for a tensor, and the elements in their windows.
    fn compile(&self, entry: &S::Tensor, tensor: &Encoded) -> Result<(Vec<Kernel>, usize)> {
        let specs = self.quantizers.each_ref().map(|own| own.method.spec(Operation::Quantize, tensor.dtype));
        let (layout, budget) = (tensor.layout()?, S::budget(entry, self.settings.budget_for(&specs[0])));
        let compile = |spec| self.settings.compile(spec, [layout.rows(), layout.columns()], budget);
        Ok((specs.into_iter().map(compile).collect::<Result<_>>()?, budget))
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

//! Runs quantizing kernels over a tensor in a file, with the results that they would give for it whole.

use std::time::{Duration, Instant};

use narrowcast_ir::internal::Port;

use super::buffer::PortBuffers;
use super::encoded::{Encoded, Method};
use super::feeder::Feeder;
pub(super) use super::feeder::Source;
use super::non_finite::{self, Screen};
use super::window::{Piece, Window, matrices_to_visit};
use super::{FileError, Given, Input, Result, derived};
use crate::backend::{Spec, Survey};
use crate::{Backend, Kernel, KernelBuilder, Operation, Outputs, RunOptions, ScaleLayout, Tile};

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
    allows_non_finite: bool,
    /// The elements in a window.
    pub(super) budget: usize,
    progress: &'a Progress<'a>,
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

    /// The seed of stochastic rounding, from which each tensor's own follows.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The inputs of the recipes.
    pub fn given(self, given: Given) -> Self {
        Self { given, ..self }
    }

    /// Whether to go on although a NaN or an infinity costs finite values.
    pub fn allow_non_finite(self, allows_non_finite: bool) -> Self {
        Self { allows_non_finite, ..self }
    }

    pub(super) fn advance(&self, bytes: usize) -> Result<()> {
        if (self.progress)(bytes as u64) { Ok(()) } else { Err(FileError::Interrupted) }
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
        let is_in_order = signature.outputs == Outputs::Rows && spec.scale_layout == ScaleLayout::RowMajor;
        let fits = spec.most_columns().is_none_or(|most| columns <= most);
        let is_cut = rows * columns > budget;
        if is_one_tile && tile != Tile::TENSOR && is_cut && is_in_order && fits && !searches {
            spec.signature.recipe = derived::with_one_tile(&signature.recipe)?;
        }
        spec.signature.takes_pieces = is_cut && spec.signature.observes();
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
    /// Unless the settings allow it, it is an error if a NaN or an infinity costs finite values.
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
        let feeder = Feeder::new(self.input, entry, tensor, self.settings)?;
        let kernels = self.compile(&feeder)?;
        let reads_twice = shared.is_some() || kernels.iter().any(|kernel| feeder.needs_survey(kernel));
        let screen = Screen::new(kernels[0].spec());
        for matrix in 0..matrices_to_visit(tensor.matrices(), &feeder.layout) {
            let mut surveys = shared;
            if reads_twice && shared.is_none() {
                self.survey_matrix(&feeder, matrix, surveys.insert([Survey::default(); N]))?;
            }
            let mut is_cleared = self.settings.allows_non_finite;
            for piece in feeder.pieces(&kernels[0], matrix) {
                feeder.read(&piece, &mut self.read)?;
                for (number, Quantizer { written, busy, .. }) in self.quantizers.iter_mut().enumerate() {
                    let survey = surveys.map(|own| own[number]);
                    timed(busy, || feeder.run(&kernels[number], &piece, survey, (&self.read, written)))?;
                }
                if !is_cleared && screen.is_suspect(&self.read, &self.quantizers[0].written) {
                    non_finite::check(&feeder, matrix)?;
                    is_cleared = true;
                }
                visit(&piece, &self.read, &self.quantizers)?;
                let bytes = self.read[Port::Input].bytes().len();
                self.settings.advance(if reads_twice { bytes / 2 } else { bytes })?;
            }
        }
        Ok(())
    }

    /// Adds a matrix to tensor-wide reductions that other tensors share. Any NaN or infinity would cost those their
    /// values, so it is an error here, where its tensor is known.
    pub fn survey(
        &mut self,
        entry: &S::Tensor,
        tensor: &Encoded,
        matrix: usize,
        surveys: &mut [Survey; N],
    ) -> Result<()> {
        let feeder = Feeder::new(self.input, entry, tensor, self.settings)?;
        self.survey_matrix(&feeder, matrix, surveys)?;
        if self.settings.allows_non_finite || feeder.layout.rows() * feeder.layout.columns() == 0 {
            return Ok(());
        }
        // One element is enough to get the global scale that the survey gives so far.
        let kernel = &self.compile(&feeder)?[0];
        let written = &mut self.quantizers[0].written;
        let first = Piece { matrix, window: Window { rows: 0..1, columns: 0..1 } };
        feeder.read(&first, &mut self.read)?;
        feeder.run(kernel, &first, Some(surveys[0]), (&self.read, written))?;
        if Screen::new(kernel.spec()).clears_survey(written) {
            return Ok(());
        }
        for piece in feeder.survey_pieces(kernel, matrix) {
            feeder.read(&piece, &mut self.read)?;
            if non_finite::any(self.read[Port::Input].bytes(), tensor.dtype) {
                return Err(FileError::NonFinite(tensor.name.clone()));
            }
        }
        Ok(())
    }

    /// The first pass over a matrix, which adds it to the tensor-wide reductions of each kernel.
    fn survey_matrix(&mut self, feeder: &Feeder<S>, matrix: usize, surveys: &mut [Survey; N]) -> Result<()> {
        let kernels = self.compile(feeder)?;
        for piece in feeder.survey_pieces(&kernels[0], matrix) {
            feeder.read(&piece, &mut self.read)?;
            for ((quantizer, kernel), survey) in self.quantizers.iter_mut().zip(&kernels).zip(&mut *surveys) {
                let Quantizer { written, busy, .. } = quantizer;
                timed(busy, || feeder.survey(kernel, &piece, survey, (&self.read, written)))?;
            }
            self.settings.advance(self.read[Port::Input].bytes().len() / 2)?;
        }
        Ok(())
    }

    /// Each quantizer's kernel for a tensor.
    fn compile(&self, feeder: &Feeder<S>) -> Result<Vec<Kernel>> {
        let spec = |own: &Quantizer| own.method.spec(Operation::Quantize, feeder.tensor.dtype);
        self.quantizers.iter().map(|own| feeder.compile(spec(own))).collect()
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

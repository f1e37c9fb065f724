//! Runs quantizing kernels over a tensor in a file, with the results that they would give for it
//! whole.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use narrowcast_ir::internal::Port;

use super::feeder::{Feeder, PieceReader};
use super::non_finite::{self, Screen};
use super::window::{FileWindow, TensorPiece, matrices_to_visit};
use super::{Encoded, FileError, Method, PortBuffers, Result, Settings};
use crate::runtime::TensorReduction;
use crate::{Kernel, Operation, Recipe};

/// One recipe's buffers and clock, which last from tensor to tensor.
pub(crate) struct QuantizerState {
    pub method: Method,
    /// The parts and outputs of the latest window.
    pub written: PortBuffers,
    /// The time spent in kernels.
    pub busy: Duration,
    /// The tensor reduction of the current matrix, if that has a pass of its own.
    reduction: Option<TensorReduction>,
}

/// Quantizes each window of a file's tensors with `N` recipes that differ only in what they store
/// for an element.
pub(crate) struct TensorStream<'a, const N: usize> {
    settings: &'a Settings<'a>,
    read: PortBuffers,
    /// A recipe that gets a warning may turn finite values into NaN in ways that no [`Screen`]
    /// sees.
    has_warnings: HashMap<Recipe, bool>,
    /// Windows suit the packing of the first; the others must be unpacked.
    pub quantizers: [QuantizerState; N],
}

impl<'a, const N: usize> TensorStream<'a, N> {
    pub fn new(settings: &'a Settings<'a>, methods: [Method; N]) -> Self {
        let quantizers = methods.map(|method| QuantizerState {
            method,
            written: PortBuffers::default(),
            busy: Duration::ZERO,
            reduction: None,
        });
        Self {
            settings,
            read: PortBuffers::default(),
            has_warnings: HashMap::new(),
            quantizers,
        }
    }

    /// Calls `visit` with each piece of a tensor, what the kernels read for it, and the quantizers
    /// that hold its parts. `shared` replaces the tensor's own reductions. Unless the settings
    /// allow it, it is an error if a NaN or an infinity costs finite values.
    pub fn run(
        &mut self,
        reader: &dyn PieceReader,
        tensor: &Encoded,
        shared: Option<TensorReduction>,
        mut visit: impl FnMut(&TensorPiece, &PortBuffers, &[QuantizerState; N]) -> Result<()>,
    ) -> Result<()> {
        let feeder = Feeder::new(reader, tensor, self.settings)?;
        let kernels = self.compile(&feeder)?;
        let reads_twice = shared.is_some()
            || kernels
                .iter()
                .any(|kernel| feeder.needs_reduction_pass(kernel));
        let screen = Screen::new(kernels[0].spec());
        let known = self.has_warnings.entry(kernels[0].recipe().clone());
        let has_warnings = *known.or_insert_with_key(|recipe| !recipe.warnings().is_empty());
        for matrix in 0..matrices_to_visit(tensor.matrices(), &feeder.layout) {
            self.quantizers
                .iter_mut()
                .for_each(|own| own.reduction = shared);
            if reads_twice && shared.is_none() {
                self.reduce_matrix(&feeder, &kernels, matrix)?;
            }
            let mut is_cleared = self.settings.allows_non_finite;
            for piece in feeder.pieces(&kernels[0], matrix) {
                feeder.read(&piece, &mut self.read)?;
                for (quantizer, kernel) in self.quantizers.iter_mut().zip(&kernels) {
                    let QuantizerState {
                        written,
                        busy,
                        reduction,
                        ..
                    } = quantizer;
                    timed(busy, || {
                        feeder.run(kernel, &piece, *reduction, (&self.read, written))
                    })?;
                }
                if !is_cleared
                    && (has_warnings || screen.is_suspect(&self.read, &self.quantizers[0].written))
                {
                    non_finite::check(&feeder, matrix)?;
                    is_cleared = true;
                }
                visit(&piece, &self.read, &self.quantizers)?;
                let bytes = self.read[Port::Input].bytes().len();
                // Each of two passes counts for half.
                self.settings
                    .advance(if reads_twice { bytes / 2 } else { bytes })?;
            }
        }
        Ok(())
    }

    /// Adds a matrix to the first recipe's `shared` tensor reduction. Any NaN or infinity would
    /// cost the other tensors their values, so it is an error here, where its tensor is known.
    pub fn reduce_tensor(
        &mut self,
        reader: &dyn PieceReader,
        tensor: &Encoded,
        shared: &mut TensorReduction,
    ) -> Result<()> {
        let feeder = Feeder::new(reader, tensor, self.settings)?;
        let kernels = self.compile(&feeder)?;
        self.quantizers[0].reduction = Some(*shared);
        self.reduce_matrix(&feeder, &kernels, 0)?;
        *shared = self.quantizers[0].reduction.unwrap_or_default();
        if self.settings.allows_non_finite || feeder.layout.rows() * feeder.layout.columns() == 0 {
            return Ok(());
        }
        // One element is enough to get the global scale that the reduction gives so far.
        let kernel = &kernels[0];
        let written = &mut self.quantizers[0].written;
        let first = TensorPiece {
            matrix: 0,
            window: FileWindow {
                rows: 0..1,
                columns: 0..1,
            },
        };
        feeder.read(&first, &mut self.read)?;
        feeder.run(kernel, &first, Some(*shared), (&self.read, written))?;
        if Screen::new(kernel.spec()).clears_tensor(written) {
            return Ok(());
        }
        for piece in feeder.reduction_pieces(kernel, 0) {
            feeder.read(&piece, &mut self.read)?;
            if non_finite::any(self.read[Port::Input].bytes(), tensor.dtype) {
                return Err(FileError::NonFinite(tensor.name.clone()));
            }
        }
        Ok(())
    }

    /// The first pass over a matrix, which adds it to the tensor-wide reductions of each kernel.
    fn reduce_matrix(&mut self, feeder: &Feeder, kernels: &[Kernel], matrix: usize) -> Result<()> {
        for piece in feeder.reduction_pieces(&kernels[0], matrix) {
            feeder.read(&piece, &mut self.read)?;
            for (quantizer, kernel) in self.quantizers.iter_mut().zip(kernels) {
                let QuantizerState {
                    written,
                    busy,
                    reduction,
                    ..
                } = quantizer;
                let reduction = reduction.get_or_insert_default();
                timed(busy, || {
                    feeder.reduce_tensor(kernel, &piece, reduction, (&self.read, written))
                })?;
            }
            self.settings
                .advance(self.read[Port::Input].bytes().len() / 2)?;
        }
        Ok(())
    }

    /// Each quantizer's kernel for a tensor.
    fn compile(&self, feeder: &Feeder) -> Result<Vec<Kernel>> {
        let spec = |own: &QuantizerState| own.method.spec(Operation::Quantize, feeder.tensor.dtype);
        self.quantizers
            .iter()
            .map(|own| feeder.compile(spec(own)))
            .collect()
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

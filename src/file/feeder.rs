//! Gives a kernel one piece of a stored tensor at a time.

use std::hash::Hasher;

use narrowcast_ir::internal::{Axis, Port};

use super::buffer::transpose;
use super::given::Feed;
use super::window::{self, FileWindow, Rectangle, TensorPiece, windows};
use super::{Encoded, Importance, PortBuffers, Result, Settings, StoredTensor};
use crate::runtime::TensorReduction;
use crate::spec::Spec;
use crate::{Kernel, Layout, Operation, Per, RunOptions};

/// Where a stream finds the values of one tensor.
pub(crate) trait PieceReader {
    /// Fills `buffer` with a window, which has this rectangle of the tensor's bytes if those are
    /// stored in order.
    fn read_piece(
        &self,
        window: &FileWindow,
        rectangle: Rectangle,
        buffer: &mut [u8],
    ) -> Result<()>;

    /// The number of elements in a window of this tensor.
    fn budget(&self, usual: usize) -> usize {
        usual
    }

    /// What a recipe gets as its input `importance`, unless the settings give that.
    fn importance(&self) -> Option<&Importance> {
        None
    }
}

impl PieceReader for StoredTensor<'_> {
    fn read_piece(&self, _: &FileWindow, rectangle: Rectangle, buffer: &mut [u8]) -> Result<()> {
        self.read(rectangle, buffer)
    }
}

/// A tensor's values, with the importance that recipes get for it.
pub(crate) struct Weighted<'a>(pub &'a dyn PieceReader, pub Option<&'a Importance>);

impl PieceReader for Weighted<'_> {
    fn read_piece(
        &self,
        window: &FileWindow,
        rectangle: Rectangle,
        buffer: &mut [u8],
    ) -> Result<()> {
        self.0.read_piece(window, rectangle, buffer)
    }

    fn budget(&self, usual: usize) -> usize {
        self.0.budget(usual)
    }

    fn importance(&self) -> Option<&Importance> {
        self.1
    }
}

/// Reads pieces of one tensor, with the recipe's inputs for them.
pub(super) struct Feeder<'a> {
    reader: &'a dyn PieceReader,
    /// The number of elements in a window.
    budget: usize,
    pub tensor: &'a Encoded,
    pub layout: Layout,
    /// Describes the kernel that quantizes the tensor.
    spec: Spec,
    feeds: Vec<Feed<'a>>,
    pub settings: &'a Settings<'a>,
}

impl<'a> Feeder<'a> {
    pub fn new(
        reader: &'a dyn PieceReader,
        tensor: &'a Encoded,
        settings: &'a Settings<'a>,
    ) -> Result<Self> {
        let layout = tensor.layout()?;
        let spec = tensor.method.spec(Operation::Quantize, tensor.dtype);
        let budget = reader.budget(settings.budget);
        Ok(Self {
            reader,
            budget,
            tensor,
            layout,
            spec,
            feeds: settings.given.feeds(tensor, reader.importance())?,
            settings,
        })
    }

    pub fn compile(&self, spec: Spec) -> Result<Kernel> {
        self.settings.compile(
            spec,
            [self.layout.rows(), self.layout.columns()],
            self.budget,
        )
    }

    /// Fills the buffers that a kernel reads for a piece.
    pub fn read(&self, piece: &TensorPiece, read: &mut PortBuffers) -> Result<()> {
        let rectangle = piece.of_wide(&self.layout, self.tensor.dtype);
        self.reader.read_piece(
            &piece.window,
            rectangle,
            read[Port::Input].fit(rectangle.bytes())?,
        )?;
        self.feeds.iter().try_for_each(|feed| {
            let rectangle = piece.of_array(&self.layout, &self.spec, feed.port);
            feed.read(
                piece.matrix,
                rectangle,
                read[feed.port].fit(rectangle.bytes())?,
            )
        })
    }

    /// Changes what was read for a piece into what a kernel reads that has one of the outputs
    /// alone, and does not transpose it.
    pub fn keep_output(
        &self,
        axis: Axis,
        piece: &TensorPiece,
        read: &mut PortBuffers,
    ) -> Result<()> {
        let signature = &self.spec.signature;
        let [rows, columns] = piece.window.shape();
        for (number, extra) in signature.definition().extras.iter().enumerate() {
            if extra.is_output || extra.per != Per::Tile {
                continue;
            }
            let port = signature.extra_port(axis, number);
            let given = read[port].bytes().to_vec();
            let own = read[Port::Extra(number)].fit(given.len())?;
            match self.spec.placement(port) {
                Some(placement) if placement.is_transposed => {
                    let grid = placement.grid(rows, columns);
                    transpose(&given, own, [grid.rows(), grid.columns()], extra.dtype);
                }
                _ => own.copy_from_slice(&given),
            }
        }
        Ok(())
    }

    /// Runs a kernel on what was read for a piece, with the random bits that it has in the whole
    /// tensor.
    pub fn run(
        &self,
        kernel: &Kernel,
        piece: &TensorPiece,
        reduction: Option<TensorReduction>,
        (read, written): (&PortBuffers, &mut PortBuffers),
    ) -> Result<()> {
        let shape = piece.window.shape();
        fit_outputs(kernel, shape, written)?;
        let top = piece.matrix * self.layout.rows() + piece.window.rows.start;
        let options = self
            .settings
            .options
            .clone()
            .seed(tensor_seed(self.settings.seed, &self.tensor.name));
        let options = options.origin(top as u64, piece.window.columns.start as u64);
        let options = reduction
            .into_iter()
            .fold(options, RunOptions::with_reduction);
        Ok(kernel.call().run_on(&shape, read.with(written), &options)?)
    }

    /// Adds what was read for a piece to the tensor-wide reductions of a kernel. `written` is only
    /// room to work in.
    pub fn reduce_tensor(
        &self,
        kernel: &Kernel,
        piece: &TensorPiece,
        reduction: &mut TensorReduction,
        (read, written): (&PortBuffers, &mut PortBuffers),
    ) -> Result<()> {
        let shape = piece.window.shape();
        fit_outputs(kernel, shape, written)?;
        Ok(kernel.call().reduce_on(
            &shape,
            read.with(written),
            reduction,
            &self.settings.options,
        )?)
    }

    /// The pieces of a matrix for a kernel's own pass.
    pub fn pieces(&self, kernel: &Kernel, matrix: usize) -> impl Iterator<Item = TensorPiece> {
        let writes_transposed = kernel
            .signature()
            .outputs
            .axes()
            .contains(&Axis::Transposed);
        window::pieces(
            kernel.spec(),
            &self.layout,
            matrix,
            writes_transposed,
            self.budget,
        )
    }

    /// The pieces of a matrix for the pass that reduces it. They are in row-major order, unless
    /// columns are rotated.
    pub fn reduction_pieces(
        &self,
        kernel: &Kernel,
        matrix: usize,
    ) -> impl Iterator<Item = TensorPiece> {
        let unit = window::reduction_unit(kernel.spec(), &self.layout);
        windows(&self.layout, unit, self.budget).map(move |window| TensorPiece { matrix, window })
    }

    /// Whether the kernel's tensor-wide reductions need a pass of their own over a matrix's
    /// windows.
    pub fn needs_reduction_pass(&self, kernel: &Kernel) -> bool {
        kernel.signature().reduces_tensor() && self.pieces(kernel, 0).nth(1).is_some()
    }
}

fn fit_outputs(kernel: &Kernel, shape: [usize; 2], written: &mut PortBuffers) -> Result<()> {
    let layout = kernel.layout(&shape)?;
    let wide_bytes = || shape[0] * shape[1] * kernel.signature().output.size();
    for port in kernel
        .spec()
        .ports()
        .into_iter()
        .filter(|&port| kernel.spec().writes(port))
    {
        written[port].fit(
            layout
                .array(port)
                .map_or_else(wide_bytes, |grid| grid.bytes()),
        )?;
    }
    Ok(())
}

/// Gives each tensor random bits of its own. Stored files depend on it, and
/// `docs/stochastic-rounding.md` states it.
pub(super) fn tensor_seed(seed: u64, name: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(&seed.to_le_bytes());
    hasher.write(name.as_bytes());
    hasher.finish()
}

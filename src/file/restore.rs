//! From a file of parts back to a file of wide tensors.

use std::collections::HashMap;
use std::path::Path;

use narrowcast_ir::internal::{Axis, Port};

use super::convert::{Totals, finish};
use super::output::{Declarations, OutputFile};
use super::window::{matrices_to_visit, pieces};
use super::{
    ByteBuffer, Declaration, Encoded, MANIFEST_KEY, Method, PortBuffers, Result, Settings,
    StoredTensor, TensorEntry, TensorFile, manifest, stored_type, transpose,
};
use crate::{Dtype, Operation, Outputs, Part};

/// What comes back.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted {
    /// `None` for the type that each tensor had.
    pub dtype: Option<Dtype>,
    /// Whether to read the column output, although there is a row output.
    pub from_columns: bool,
    /// Whether to leave a recipe's rotation in the values.
    pub is_rotated: bool,
}

/// One tensor's way back.
struct Restoration<'a> {
    tensor: Encoded,
    axis: Axis,
    dtype: Dtype,
    is_rotated: bool,
    parts: Vec<(Part, &'a TensorEntry)>,
}

pub(crate) fn dequantize(
    input: &TensorFile,
    path: &Path,
    wanted: Wanted,
    settings: &Settings,
) -> Result<Totals> {
    let mut unclaimed: HashMap<&str, &TensorEntry> = input
        .entries
        .iter()
        .map(|entry| (entry.declared.name.as_str(), entry))
        .collect();
    let mut restorations = Vec::new();
    let mut declared = Declarations::default();
    for tensor in manifest::read(input)? {
        let name = tensor.name.clone();
        let shape = tensor.shape.clone();
        let dtype = wanted.dtype.unwrap_or(tensor.dtype);
        declared.extend([Declaration {
            name,
            dtype: stored_type(dtype),
            shape,
        }]);
        let is_wanted = |axis: &&Axis| !wanted.from_columns || **axis != Axis::Rows;
        let axis = tensor.method.outputs.axes().iter().find(is_wanted);
        let &axis = axis
            .ok_or_else(|| input.unusable("has no column output: `quantize --outputs` adds one"))?;
        let parts = claim_parts(input, &tensor, &mut unclaimed)?;
        restorations.push(Restoration {
            tensor,
            axis,
            dtype,
            is_rotated: wanted.is_rotated,
            parts,
        });
    }
    let is_unclaimed = |entry: &&TensorEntry| unclaimed.contains_key(entry.declared.name.as_str());
    let others: Vec<&TensorEntry> = input.entries.iter().filter(is_unclaimed).collect();
    declared.extend(others.iter().map(|entry| entry.declared.clone()));
    let mut metadata = input.metadata.clone();
    metadata.remove(MANIFEST_KEY);

    let output = OutputFile::create(path, (input, settings), &metadata, declared)?;
    let mut buffers = Default::default();
    let mut totals = Totals::default();
    for restoration in restorations {
        restoration.run(input, &output, &mut buffers, settings)?;
        totals.count(&restoration.tensor)?;
    }
    finish(input, &others, output, totals, settings)
}

impl Restoration<'_> {
    fn run(
        &self,
        input: &TensorFile,
        output: &OutputFile,
        (read, written, turned): &mut (PortBuffers, PortBuffers, ByteBuffer),
        settings: &Settings,
    ) -> Result<()> {
        let Self {
            ref tensor,
            axis,
            dtype,
            ..
        } = *self;
        // A transposed output is the row output of the transposed matrix.
        let whole = tensor.layout()?;
        let is_transposed = axis == Axis::Transposed;
        let shape = if is_transposed {
            [whole.columns(), whole.rows()]
        } else {
            [whole.rows(), whole.columns()]
        };
        let outputs = if axis == Axis::Columns {
            Outputs::Columns
        } else {
            Outputs::Rows
        };
        let mut spec = Method {
            outputs,
            ..tensor.method.clone()
        }
        .spec(Operation::Dequantize, tensor.dtype);
        spec.signature.output = dtype;
        if !self.is_rotated {
            spec.signature.undo_rotation_of(axis);
        }
        let kernel = settings.compile(spec, shape, settings.budget)?;
        let layout = kernel.layout(&shape)?;
        let pieces_of = |matrix| {
            pieces(
                kernel.spec(),
                &layout,
                matrix,
                is_transposed,
                settings.budget,
            )
        };
        let (wanted, unread): (Vec<_>, Vec<_>) = self
            .parts
            .iter()
            .partition(|(part, _)| axis.part(part.of_rows()) == *part);

        for piece in (0..matrices_to_visit(tensor.matrices(), &layout)).flat_map(pieces_of) {
            for &(part, entry) in &wanted {
                let port = Port::Part(if is_transposed { part.of_rows() } else { part });
                let rectangle = piece.of_array(&layout, kernel.spec(), port);
                StoredTensor { input, entry }
                    .read(rectangle, read[port].fit(rectangle.bytes())?)?;
                settings.advance(rectangle.bytes())?;
            }
            let mut rectangle = piece.of_wide(&layout, dtype);
            written[Port::Output].fit(rectangle.bytes())?;
            kernel
                .call()
                .run_on(&piece.window.shape(), read.with(written), &settings.options)?;
            let mut values = written[Port::Output].bytes();
            if is_transposed {
                transpose(
                    values,
                    turned.fit(values.len())?,
                    piece.window.shape(),
                    dtype,
                );
                rectangle = piece.transposed().of_wide(&whole, dtype);
                values = turned.bytes();
            }
            output.write(&tensor.name, rectangle, values)?;
        }
        settings.advance(unread.iter().map(|(_, entry)| entry.bytes).sum())
    }
}

/// Takes a tensor's parts out of `unclaimed`. Once they match the manifest, its sizes can be
/// trusted.
pub(crate) fn claim_parts<'a>(
    input: &TensorFile,
    tensor: &Encoded,
    unclaimed: &mut HashMap<&str, &'a TensorEntry>,
) -> Result<Vec<(Part, &'a TensorEntry)>> {
    let claim = |(part, wanted): (Part, Declaration)| {
        let Declaration { name, dtype, shape } = &wanted;
        match unclaimed.remove(name.as_str()) {
            Some(entry) if entry.declared == wanted => Ok((part, entry)),
            Some(TensorEntry {
                declared: found, ..
            }) => Err(input.unusable(format!(
                "does not match its metadata: {name:?} is {} {:?}, but should be {dtype} {shape:?}",
                found.dtype, found.shape
            ))),
            None => Err(input.unusable(format!(
                "does not match its metadata: it has no tensor {name:?}"
            ))),
        }
    };
    let arrays = tensor
        .arrays()
        .map_err(|error| manifest::damaged(input, error))?
        .into_iter();
    let parts = arrays.filter_map(|(port, declared)| {
        if let Port::Part(part) = port {
            Some((part, declared))
        } else {
            None
        }
    });
    parts.map(claim).collect()
}

//! From a file of wide tensors to a file of their parts.

use std::path::Path;

use narrowcast_ir::internal::Port;

use super::output::{Declarations, OutputFile};
use super::stream::TensorStream;
use super::window::Rectangle;
use super::{
    ByteBuffer, Declaration, Encoded, FileError, MANIFEST_KEY, Method, Result, Settings,
    StoredTensor, TensorEntry, TensorFile, limits, manifest,
};
use crate::{Dtype, Operation};

/// What a conversion did.
#[derive(Debug, Default)]
pub(crate) struct Totals {
    pub converted: usize,
    /// The tensors that passed through.
    pub copied: usize,
    /// The elements of the converted tensors.
    pub values: u64,
    /// The size of all their parts and outputs.
    pub stored_bytes: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
}

impl Totals {
    pub(super) fn count(&mut self, tensor: &Encoded) -> Result<()> {
        let layout = tensor.layout()?;
        self.converted += 1;
        self.values += (tensor.matrices() * layout.rows() * layout.columns()) as u64;
        self.stored_bytes += tensor.stored_bytes()?;
        Ok(())
    }
}

pub(crate) fn quantize(
    input: &TensorFile,
    path: &Path,
    method: &Method,
    settings: &Settings,
) -> Result<Totals> {
    method.spec(Operation::Quantize, Dtype::F32).check()?;

    let is_copied = |entry: &&TensorEntry| !entry.is_selected() || entry.wide_type().is_none();
    let others: Vec<&TensorEntry> = input.entries.iter().filter(is_copied).collect();
    let mut declared = Declarations::new(others.iter().map(|entry| entry.declared.clone()));
    let mut tensors = Vec::new();
    let mut bytes_for_empty = 0_u64;
    for (entry, dtype) in input.wide_entries() {
        let tensor = Encoded::new(entry, dtype, method);
        settings.given.feeds(&tensor, None)?;
        let arrays = tensor.arrays()?;
        // Dequantizing keeps the outputs, beside the tensors that it restores.
        let is_taken = |(port, Declaration { name, .. }): &&(Port, Declaration)| {
            let is_twin = |(other, own): &(Port, Declaration)| other != port && own.name == *name;
            matches!(port, Port::Extra(_))
                && (input.tensor(name).is_some() || arrays.iter().any(is_twin))
        };
        if let Some((_, Declaration { name, .. })) = arrays.iter().find(is_taken) {
            let reason = format!("two tensors would be named {name:?}; rename the recipe's output");
            return Err(FileError::refused(path, reason));
        }
        if entry.bytes == 0 {
            bytes_for_empty = arrays
                .iter()
                .map(|(_, array)| array.bytes())
                .fold(bytes_for_empty, u64::saturating_add);
            let limit = limits::BYTES_FOR_EMPTY_TENSORS;
            if bytes_for_empty > limit {
                let Encoded { name, shape, .. } = &tensor;
                return Err(input.unusable(format!(
        "has empty tensors, such as {name:?} of shape {shape:?}, whose scales would be over the limit of {limit} bytes"
    )));
            }
        }
        declared.extend(arrays.into_iter().map(|(_, array)| array));
        tensors.push((entry, tensor));
    }
    let mut metadata = input.metadata.clone();
    let encoded = tensors.iter().map(|(_, tensor)| tensor);
    let manifest = manifest::write(encoded, Some((method, settings.seed)))
        .map_err(|reason| FileError::refused(path, reason))?;
    metadata.insert(MANIFEST_KEY.to_owned(), manifest);

    let output = OutputFile::create(path, (input, settings), &metadata, declared)?;
    let mut stream = TensorStream::new(settings, [method.clone()]);
    let mut totals = Totals::default();
    for (entry, tensor) in &tensors {
        let layout = tensor.layout()?;
        let arrays = tensor.arrays()?;
        let spec = method.spec(Operation::Quantize, tensor.dtype);
        stream.run(
            &StoredTensor { input, entry },
            tensor,
            None,
            |piece, _, [quantizer]| {
                arrays
                    .iter()
                    .try_for_each(|&(port, Declaration { ref name, .. })| {
                        output.write(
                            name,
                            piece.of_array(&layout, &spec, port),
                            quantizer.written[port].bytes(),
                        )
                    })
            },
        )?;
        totals.count(tensor)?;
    }
    finish(input, &others, output, totals, settings)
}

/// Copies the tensors that pass through, and puts the output in place.
pub(super) fn finish(
    input: &TensorFile,
    others: &[&TensorEntry],
    output: OutputFile,
    totals: Totals,
    settings: &Settings,
) -> Result<Totals> {
    let mut buffer = ByteBuffer::default();
    others.iter().try_for_each(|entry| {
        copy(
            StoredTensor { input, entry },
            &output,
            &entry.declared.name,
            &mut buffer,
            settings,
        )
    })?;
    // The last chance to stop with the old output in place.
    settings.advance(0)?;
    Ok(Totals {
        copied: others.len(),
        input_bytes: input.length,
        output_bytes: output.finish()?,
        ..totals
    })
}

/// Copies a tensor's bytes into the output's tensor `name`.
pub(crate) fn copy(
    from: StoredTensor,
    output: &OutputFile,
    name: &str,
    buffer: &mut ByteBuffer,
    settings: &Settings,
) -> Result<()> {
    let bytes = from.entry.bytes;
    for start in (0..bytes).step_by(settings.budget) {
        let rectangle = Rectangle::contiguous(start, settings.budget.min(bytes - start));
        from.read(rectangle, buffer.fit(rectangle.bytes())?)?;
        output.write(name, rectangle, buffer.bytes())?;
        settings.advance(rectangle.bytes())?;
    }
    Ok(())
}

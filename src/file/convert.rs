//! From a file of wide tensors to a file of their parts, and back.

use std::collections::HashMap;
use std::path::Path;

use super::buffer::{Buffer, PartBuffers};
use super::input::{Declaration, Entry, stored_type};
use super::manifest::{self, Encoded};
use super::output::Output;
use super::stream::{Quantizer, Stream};
use super::window::{Region, windows};
use super::{Input, Result, Settings};
use crate::{Dtype, Layout, Operation, Packing, Part, Recipe, TensorMut};

/// What a conversion did.
#[derive(Debug, Default)]
pub(crate) struct Totals {
    pub converted: usize,
    /// The tensors that passed through.
    pub copied: usize,
    /// The elements of the converted tensors.
    pub values: u64,
    /// The size of all their parts.
    pub part_bytes: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
}

impl Totals {
    fn count(&mut self, layout: &Layout) {
        self.converted += 1;
        self.values += (layout.rows() * layout.columns()) as u64;
        self.part_bytes += part_bytes(layout);
    }
}

pub(super) fn part_bytes(layout: &Layout) -> u64 {
    layout.parts().map(|(_, grid)| grid.bytes() as u64).sum()
}

pub(crate) fn quantize(
    input: &Input,
    path: &Path,
    recipe: &Recipe,
    packing: Packing,
    settings: &Settings,
) -> Result<Totals> {
    manifest::expect_none(input)?;
    let others: Vec<&Entry> = input.entries.iter().filter(|entry| entry.wide_type().is_none()).collect();
    let mut declared: Vec<_> = others.iter().map(|entry| entry.declared.clone()).collect();
    let mut tensors = Vec::new();
    for (entry, dtype) in input.wide_entries() {
        let Declaration { name, shape, .. } = entry.declared.clone();
        let tensor = Encoded { name, dtype, shape, recipe: recipe.clone(), packing };
        declared.extend(tensor.parts()?.into_iter().map(|(_, part)| part));
        tensors.push((entry, tensor));
    }
    let mut metadata = input.metadata.clone();
    let manifest = manifest::write(recipe, packing, settings.seed, tensors.iter().map(|(_, tensor)| tensor));
    metadata.insert(manifest::KEY.to_owned(), manifest);

    let mut output = Output::create(path, input, &metadata, declared)?;
    let mut stream = Stream::new(input, settings, [Quantizer::new(recipe.clone(), packing)]);
    let mut totals = Totals::default();
    for (entry, tensor) in &tensors {
        let (layout, parts) = (tensor.layout()?, tensor.parts()?);
        stream.run(entry, tensor.dtype, |window, _, [quantizer]| {
            parts.iter().try_for_each(|&(part, Declaration { ref name, .. })| {
                output.write(name, window.of_part(&layout, recipe.tile(), part), quantizer.parts.get(part))
            })
        })?;
        totals.count(&layout);
    }
    finish(input, &others, output, totals, settings)
}

/// Tensors come back as `dtype`, or else as the type that they had.
pub(crate) fn dequantize(
    input: &Input,
    path: &Path,
    dtype: Option<Dtype>,
    settings: &Settings,
) -> Result<Totals> {
    let mut unclaimed: HashMap<&str, &Entry> =
        input.entries.iter().map(|entry| (entry.declared.name.as_str(), entry)).collect();
    let (mut tensors, mut declared) = (Vec::new(), Vec::new());
    for tensor in manifest::read(input)? {
        let (name, shape, dtype) = (tensor.name.clone(), tensor.shape.clone(), dtype.unwrap_or(tensor.dtype));
        declared.push(Declaration { name, dtype: stored_type(dtype), shape });
        tensors.push((claim_parts(input, &tensor, &mut unclaimed)?, tensor, dtype));
    }
    let is_unclaimed = |entry: &&Entry| unclaimed.contains_key(entry.declared.name.as_str());
    let others: Vec<&Entry> = input.entries.iter().filter(is_unclaimed).collect();
    declared.extend(others.iter().map(|entry| entry.declared.clone()));
    let mut metadata = input.metadata.clone();
    metadata.remove(manifest::KEY);

    let mut output = Output::create(path, input, &metadata, declared)?;
    let (mut buffers, mut wide, mut totals) = (PartBuffers::default(), Buffer::default(), Totals::default());
    for (parts, tensor, dtype) in tensors {
        let builder = settings.kernel(&tensor.recipe, Operation::Dequantize, tensor.dtype, &tensor.shape)?;
        let kernel = builder.packing(tensor.packing).output(dtype).compile()?;
        let (layout, tile) = (tensor.layout()?, kernel.recipe().tile());
        for window in windows(&layout, tile, settings.budget) {
            let (region, shape) = (window.of_wide(&layout, dtype), window.shape());
            let mut unfilled = buffers.fit(&kernel.layout(&shape)?)?;
            for &(part, entry) in &parts {
                let buffer = unfilled.take(part).unwrap_or_default();
                input.read(entry, window.of_part(&layout, tile, part), buffer)?;
                settings.advance(buffer.len())?;
            }
            let values = TensorMut::from_bytes(wide.fit(region.bytes())?, dtype, &shape)?;
            kernel.dequantize_into(buffers.all(), values, &settings.options)?;
            output.write(&tensor.name, region, wide.bytes())?;
        }
        totals.count(&layout);
    }
    finish(input, &others, output, totals, settings)
}

/// Takes a tensor's parts out of `unclaimed`. Once they match the manifest, its sizes can be trusted.
fn claim_parts<'a>(
    input: &Input,
    tensor: &Encoded,
    unclaimed: &mut HashMap<&str, &'a Entry>,
) -> Result<Vec<(Part, &'a Entry)>> {
    let claim = |(part, wanted): (Part, Declaration)| {
        let Declaration { name, dtype, shape } = &wanted;
        match unclaimed.remove(name.as_str()) {
            Some(entry) if entry.declared == wanted => Ok((part, entry)),
            Some(Entry { declared: found, .. }) => Err(input.unusable(format!(
                "does not match its metadata: {name:?} is {} {:?}, but should be {dtype} {shape:?}",
                found.dtype, found.shape
            ))),
            None => Err(input.unusable(format!("does not match its metadata: it has no tensor {name:?}"))),
        }
    };
    tensor.parts().map_err(|error| manifest::damaged(input, error))?.into_iter().map(claim).collect()
}

/// Copies the tensors that pass through, and puts the output in place.
fn finish(
    input: &Input,
    others: &[&Entry],
    mut output: Output,
    totals: Totals,
    settings: &Settings,
) -> Result<Totals> {
    let mut buffer = Buffer::default();
    for entry in others {
        for start in (0..entry.bytes).step_by(settings.budget) {
            let region = Region::contiguous(start, settings.budget.min(entry.bytes - start));
            input.read(entry, region, buffer.fit(region.bytes())?)?;
            output.write(&entry.declared.name, region, buffer.bytes())?;
            settings.advance(region.bytes())?;
        }
    }
    // The last chance to stop with the old output in place.
    settings.advance(0)?;
    Ok(Totals { copied: others.len(), input_bytes: input.length, output_bytes: output.finish()?, ..totals })
}

//! Tells another copy of a model's weights from other files that hold tensors.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::names::parent;
use crate::file::{Rectangle, Result, StoredTensor, TensorEntry, TensorFile};
use crate::layout::read_entry;
use crate::{Cast, Dtype};

/// Whether a path in a model's folder is one that loaders and exporters give to the whole model in
/// another format.
pub(super) fn has_conventional_name(path: &Path) -> bool {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        let part = r"(\.(fp|bf)\d\d|[.-]\d+(-of-\d+)?)*";
        let index = r"(\.index(\.(fp|bf)\d\d)?\.json)?";
        let names = [
            format!(r"pytorch_model{part}\.bin{index}"),
            format!(r"tf_model{part}\.h5{index}"),
            format!(r"flax_model{part}\.msgpack{index}"),
            format!(r"(original/|metal/)?(model|consolidated){part}\.safetensors{index}"),
            format!(r"(original/)?consolidated{part}\.pth"),
            r"original/model-+\d+-of-\d+\.safetensors|metal/model\.bin|rust_model\.ot|model\.gguf".to_owned(),
            r"(model|onnx/(encoder_|decoder_|decoder_with_past_)?model[^/]*)\.onnx([._]data(_\d+)?)?"
                .to_owned(),
            r"(openvino/)?openvino_model[^/]*\.(bin|xml)|coreml/.*\.mlpackage/.*".to_owned(),
        ];
        Regex::new(&format!("^({})$", names.join("|"))).expect("a valid regex")
    });
    NAMES.is_match(&Vec::from_iter(path.iter().map(|part| part.to_string_lossy())).join("/"))
}

/// Whether safetensors files together have the model's modules and no others, and its values in
/// each tensor that they have not quantized. A quantized copy passes by its embeddings and norms.
pub(super) fn have_same_weights(files: &[TensorFile], shards: &[TensorFile]) -> Result<bool> {
    let modules = |inputs| {
        HashSet::<&str>::from_iter(tensors(inputs).map(|own| parent(&own.entry.declared.name)))
    };
    if modules(files) != modules(shards) {
        return Ok(false);
    }
    let own: HashMap<_, _> = tensors(shards)
        .map(|tensor| (&tensor.entry.declared.name, tensor))
        .collect();
    let mut has_compared = false;
    for tensor @ StoredTensor { entry, .. } in tensors(files) {
        let Some(&original) = own.get(&entry.declared.name) else {
            continue;
        };
        if entry.declared.shape != original.entry.declared.shape {
            return Ok(false);
        }
        let pair = [tensor, original];
        let is_same = match pair.map(|own| own.entry.wide_type()) {
            _ if entry.declared.dtype == original.entry.declared.dtype => have_same_bytes(pair)?,
            [Some(_), Some(_)] => start_alike(pair)?,
            _ => continue,
        };
        if !is_same {
            return Ok(false);
        }
        // Buffers such as `position_ids` are the same in any model of the kind.
        has_compared |= is_wide_matrix(entry);
    }
    Ok(has_compared)
}

/// Whether a file holds some of the model's weights under any names, and no tensor of a shape that
/// the model lacks.
pub(super) fn repeats_weights(file: &TensorFile, shards: &[TensorFile]) -> Result<bool> {
    // Mistral's own files store queries and keys in another order, so not every matrix has a twin.
    const TRIED_MATRICES: usize = 8;
    let shapes =
        HashSet::<&[usize]>::from_iter(tensors(shards).map(|own| &own.entry.declared.shape[..]));
    let matrices = || file.entries.iter().filter(|entry| is_wide_matrix(entry));
    if !matrices().all(|entry| shapes.contains(&entry.declared.shape[..])) {
        return Ok(false);
    }
    for entry in matrices().take(TRIED_MATRICES) {
        for original in
            tensors(shards).filter(|own| own.entry.declared.shape == entry.declared.shape)
        {
            if is_wide_matrix(original.entry)
                && start_alike([StoredTensor { input: file, entry }, original])?
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn is_wide_matrix(entry: &TensorEntry) -> bool {
    entry.wide_type().is_some() && entry.declared.shape.len() >= 2
}

/// Whether two wide tensors of one shape start with the same values, once both are rounded to the
/// type of either.
fn start_alike(tensors: [StoredTensor; 2]) -> Result<bool> {
    const VALUES: usize = 4096;
    let types = tensors.map(|own| own.entry.wide_type().unwrap_or(Dtype::F32));
    let [first, second] = [0, 1].map(|side| -> Result<Vec<f32>> {
        let format = types[side].format();
        let bytes = read(tensors[side], 0, VALUES * types[side].size())?;
        let count = bytes.len() / types[side].size();
        Ok((0..count)
            .map(|index| format.decode(read_entry(&bytes, index, format.bits())))
            .collect())
    });
    let first = first?;
    let second = second?;
    let are_equal_in = |dtype: &Dtype| {
        let code = |&value: &f32| dtype.format().encode(value.into(), Cast::IEEE);
        first.iter().map(code).eq(second.iter().map(code))
    };
    Ok(types.iter().any(are_equal_in))
}

fn tensors(files: &[TensorFile]) -> impl Iterator<Item = StoredTensor<'_>> {
    files.iter().flat_map(TensorFile::tensors)
}

/// Compares two tensors of one size.
fn have_same_bytes([first, second]: [StoredTensor; 2]) -> Result<bool> {
    const STEP: usize = 1 << 20;
    for start in (0..first.entry.bytes).step_by(STEP) {
        if read(first, start, STEP)? != read(second, start, STEP)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// At most `most` of a tensor's bytes, from `start` on.
fn read(tensor: StoredTensor, start: usize, most: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; most.min(tensor.entry.bytes - start)];
    tensor
        .read(Rectangle::contiguous(start, bytes.len()), &mut bytes)
        .map(|()| bytes)
}

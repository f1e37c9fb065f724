//! Tells another copy of a model's weights from other files that hold tensors.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::names::parent;
use crate::file::{Region, Result, TensorEntry, TensorFile};
use crate::layout::read_entry;
use crate::{Cast, Dtype};

/// Whether a path in a model's folder is one that loaders and exporters give to the whole model in another format.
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

/// Whether safetensors files together have the model's modules and no others, and its values in each tensor that they
/// have not quantized. A quantized copy passes by its embeddings and norms.
pub(super) fn have_same_weights(files: &[TensorFile], shards: &[TensorFile]) -> Result<bool> {
    let modules =
        |inputs| HashSet::<&str>::from_iter(tensors(inputs).map(|(_, entry)| parent(&entry.declared.name)));
    if modules(files) != modules(shards) {
        return Ok(false);
    }
    let own: HashMap<_, _> = tensors(shards).map(|tensor| (&tensor.1.declared.name, tensor)).collect();
    let mut has_compared = false;
    for (file, entry) in tensors(files) {
        let Some(&(shard, original)) = own.get(&entry.declared.name) else { continue };
        if entry.declared.shape != original.declared.shape {
            return Ok(false);
        }
        let pair = [(file, entry), (shard, original)];
        let is_same = match [entry, original].map(TensorEntry::wide_type) {
            _ if entry.declared.dtype == original.declared.dtype => have_same_bytes(pair)?,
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

/// Whether a file holds some of the model's weights under any names, and no tensor of a shape that the model lacks.
pub(super) fn repeats_weights(file: &TensorFile, shards: &[TensorFile]) -> Result<bool> {
    // Mistral's own files store queries and keys in another order, so not every matrix has a twin.
    const TRIED_MATRICES: usize = 8;
    let shapes = HashSet::<&[usize]>::from_iter(tensors(shards).map(|(_, entry)| &entry.declared.shape[..]));
    let matrices = || file.entries.iter().filter(|entry| is_wide_matrix(entry));
    if !matrices().all(|entry| shapes.contains(&entry.declared.shape[..])) {
        return Ok(false);
    }
    for entry in matrices().take(TRIED_MATRICES) {
        let is_alike = |(_, own): &(&TensorFile, &TensorEntry)| {
            is_wide_matrix(own) && own.declared.shape == entry.declared.shape
        };
        for original in tensors(shards).filter(is_alike) {
            if start_alike([(file, entry), original])? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn is_wide_matrix(entry: &TensorEntry) -> bool {
    entry.wide_type().is_some() && entry.declared.shape.len() >= 2
}

/// Whether two wide tensors of one shape start with the same values, once both are rounded to the type of either.
fn start_alike(tensors: [(&TensorFile, &TensorEntry); 2]) -> Result<bool> {
    const VALUES: usize = 4096;
    let types = tensors.map(|(_, entry)| entry.wide_type().unwrap_or(Dtype::F32));
    let [first, second] = [0, 1].map(|side| -> Result<Vec<f32>> {
        let (input, entry) = tensors[side];
        let format = types[side].format();
        let mut bytes = vec![0; entry.bytes.min(VALUES * types[side].size())];
        input.read(entry, Region::contiguous(0, bytes.len()), &mut bytes)?;
        let count = bytes.len() / types[side].size();
        Ok((0..count).map(|index| format.decode(read_entry(&bytes, index, format.bits()))).collect())
    });
    let [first, second] = [first?, second?];
    let are_equal_in = |dtype: &Dtype| {
        let code = |&value: &f32| dtype.format().encode(value.into(), Cast::IEEE);
        first.iter().map(code).eq(second.iter().map(code))
    };
    Ok(types.iter().any(are_equal_in))
}

fn tensors(inputs: &[TensorFile]) -> impl Iterator<Item = (&TensorFile, &TensorEntry)> {
    inputs.iter().flat_map(|input| input.entries.iter().map(move |entry| (input, entry)))
}

/// Compares two tensors of one size.
fn have_same_bytes(tensors: [(&TensorFile, &TensorEntry); 2]) -> Result<bool> {
    const STEP: usize = 1 << 20;
    let bytes = tensors[0].1.bytes;
    for start in (0..bytes).step_by(STEP) {
        let region = Region::contiguous(start, STEP.min(bytes - start));
        let [first, second] = tensors.map(|(input, entry)| {
            let mut buffer = vec![0; region.bytes()];
            input.read(entry, region, &mut buffer).map(|()| buffer)
        });
        if first? != second? {
            return Ok(false);
        }
    }
    Ok(true)
}

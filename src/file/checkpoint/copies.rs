//! Tells another copy of a model's weights from other files that hold tensors.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::names::parent;
use crate::file::input::Entry;
use crate::file::window::Region;
use crate::file::{Input, Result};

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
            r"(model|onnx/[^/]*model[^/]*)\.onnx([._]data(_\d+)?)?".to_owned(),
            r"(openvino/)?openvino_model[^/]*\.(bin|xml)|coreml/.*\.mlpackage/.*".to_owned(),
        ];
        Regex::new(&format!("^({})$", names.join("|"))).expect("a valid regex")
    });
    NAMES.is_match(&Vec::from_iter(path.iter().map(|part| part.to_string_lossy())).join("/"))
}

/// Whether safetensors files together have the model's modules and no others, and its bytes in each tensor that they
/// store in the same way. A quantized copy passes by its embeddings and norms.
pub(super) fn have_same_weights(files: &[Input], shards: &[Input]) -> Result<bool> {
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
        if entry.declared.dtype == original.declared.dtype {
            if !have_same_bytes([(file, entry), (shard, original)])? {
                return Ok(false);
            }
            has_compared = true;
        }
    }
    Ok(has_compared)
}

fn tensors(inputs: &[Input]) -> impl Iterator<Item = (&Input, &Entry)> {
    inputs.iter().flat_map(|input| input.entries.iter().map(move |entry| (input, entry)))
}

/// The two have one size.
fn have_same_bytes(tensors: [(&Input, &Entry); 2]) -> Result<bool> {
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

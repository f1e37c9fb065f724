//! What a name such as `nvfp4` means in a checkpoint.

use super::scheme::Container;

const SHORT_NAMES: [(&str, &str); 12] = [
    ("fp8", "compressed-tensors/fp8-channel"),
    ("fp8-channel", "compressed-tensors/fp8-channel"),
    ("fp8-dynamic", "compressed-tensors/fp8-channel"),
    ("fp8-block", "compressed-tensors/fp8-block"),
    ("mxfp8", "compressed-tensors/mxfp8"),
    ("mxfp8a16", "compressed-tensors/mxfp8"),
    ("mxfp4", "compressed-tensors/mxfp4"),
    ("mxfp4a16", "compressed-tensors/mxfp4"),
    ("nvfp4", "compressed-tensors/nvfp4"),
    ("nvfp4a16", "compressed-tensors/nvfp4"),
    ("w4a16", "compressed-tensors/w4a16"),
    ("int4", "compressed-tensors/w4a16"),
];

/// llm-compressor's names that say what becomes of activations, which `--activations` then leaves.
const WITHOUT_INPUT_SCALE: [&str; 2] = ["fp8-dynamic", "nvfp4a16"];

/// What a short name stands for.
pub(super) struct ShortName {
    /// The preset that has the container's own convention, with its settings.
    pub preset: String,
    /// Whether `--activations` applies.
    pub takes_input_scale: bool,
    /// Whether the weight then has one scale too, as in llm-compressor's `FP8`. vLLM takes experts
    /// with a stored input scale in no other form.
    pub is_static_by_tensor: bool,
}

pub(super) fn short_name(name: &str, container: Option<Container>) -> Option<ShortName> {
    let name = &*name.trim().to_ascii_lowercase().replace('_', "-");
    let preset = match (name, container) {
        ("fp8" | "fp8-block", Some(Container::Transformers)) => "transformers/fp8-128x128".into(),
        _ => {
            let (_, preset) = SHORT_NAMES.iter().find(|(short, _)| *short == name)?;
            format!("{preset}(keep_small=true)")
        }
    };
    Some(ShortName {
        preset,
        takes_input_scale: !WITHOUT_INPUT_SCALE.contains(&name),
        is_static_by_tensor: name == "fp8" && container != Some(Container::Transformers),
    })
}

//! The recipe files that ship with the crate.

use super::lexer::MAX_TOKEN_BYTES;
use crate::UnknownName;

/// A recipe file that ships with narrowcast, named `library/name`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preset {
    name: &'static str,
    text: &'static str,
}

macro_rules! presets {
    ($($name:literal,)*) => {
        &[$(Preset { name: $name, text: include_str!(concat!("../../presets/", $name, ".recipe")) }),*]
    };
}

static PRESETS: &[Preset] = presets![
    "ocp/mxfp8-e4m3",
    "ocp/mxfp8-e5m2",
    "ocp/mxfp6-e2m3",
    "ocp/mxfp6-e3m2",
    "ocp/mxfp4",
    "ocp/mxint8",
    "torchao/mxfp8-e4m3-floor",
    "torchao/mxfp8-e5m2-floor",
    "torchao/mxfp6-e2m3-floor",
    "torchao/mxfp6-e3m2-floor",
    "torchao/mxfp4-floor",
    "torchao/mxfp8-e4m3-ceil",
    "torchao/mxfp8-e4m3-even",
    "torchao/mxfp8-e4m3-rceil",
    "torchao/mxfp4-rceil",
    "torchao/nvfp4",
    "torchao/nvfp4-one-level",
    "torchao/float8-tensorwise",
    "torchao/float8-rowwise",
    "torchao/float8-rowwise-pow2",
    "torchao/float8-per-row",
    "torchao/float8-1x128",
    "torchao/float8-128x128",
    "torchao/int8-per-row",
    "torchao/int4-asymmetric",
    "torchao/int4-tinygemm",
    "modelopt/nvfp4",
    "modelopt/nvfp4-per-row",
    "transformer-engine/fp8-current",
    "transformer-engine/fp8-current-pow2",
    "transformer-engine/nvfp4",
    "transformer-engine/nvfp4-16x16",
    "transformer-engine/nvfp4-inputs",
    "transformer-engine/nvfp4-gradients",
    "compressed-tensors/fp8-channel",
    "compressed-tensors/fp8-block",
    "compressed-tensors/mxfp8",
    "compressed-tensors/mxfp4",
    "compressed-tensors/nvfp4",
    "compressed-tensors/w4a16",
    "transformers/fp8-128x128",
    "transformers/fp8-128x128-ue8m0",
    "gguf/mxfp4",
    "gguf/q8-0",
    "gguf/q4-0",
    "ggml/q4-0",
    "ggml/q4-0-imatrix",
    "ggml/q4-1",
    "ggml/q4-1-imatrix",
    "ggml/q5-0",
    "ggml/q5-0-imatrix",
    "ggml/q5-1",
    "ggml/q5-1-imatrix",
    "ggml/q8-0",
    "ggml/tq2-0",
    "ggml/q2-k",
    "ggml/q2-k-imatrix",
    "ggml/q3-k",
    "ggml/q3-k-imatrix",
    "ggml/q4-k",
    "ggml/q4-k-imatrix",
    "ggml/q5-k",
    "ggml/q5-k-imatrix",
    "ggml/q6-k",
    "ggml/q6-k-imatrix",
    "ggml/iq4-nl",
    "ggml/iq4-nl-imatrix",
    "ggml/iq4-xs",
    "ggml/iq4-xs-imatrix",
    "onnxruntime/dynamic-quantize-linear",
    "bitsandbytes/nf4",
    "bitsandbytes/nf4-double",
    "mlx/affine-4bit",
    "bitnet/absmean",
    "microsoft/mx9",
    "xla/split-bf16",
    "search/nvfp4-four-over-six",
    "search/mxfp4",
    "search/nvfp4-imatrix",
    "search/int4-imatrix",
];

/// The functions that recipes can `use`, by library.
pub(super) const LIBRARIES: [(&str, &str); 1] =
    [("ggml", include_str!("../../libraries/ggml.fns"))];

const SHORT_NAMES: [(&str, &str); 6] = [
    ("fp8", "compressed-tensors/fp8-channel"),
    ("mxfp8", "ocp/mxfp8-e4m3"),
    ("mxfp6", "ocp/mxfp6-e2m3"),
    ("mxfp4", "ocp/mxfp4"),
    ("nvfp4", "modelopt/nvfp4"),
    ("w4a16", "compressed-tensors/w4a16"),
];

impl Preset {
    /// Every preset.
    pub fn all() -> &'static [Preset] {
        PRESETS
    }

    /// The preset with that name or short name, in any letter case.
    pub fn find(name: &str) -> Result<Preset, UnknownName> {
        let name = name.trim();
        let name = &name[..name.floor_char_boundary(MAX_TOKEN_BYTES)];
        let wanted = name.to_ascii_lowercase().replace('_', "-");
        let found = PRESETS
            .iter()
            .find(|preset| preset.name == wanted || preset.short_name() == Some(&wanted));
        let names = SHORT_NAMES
            .iter()
            .map(|(short, _)| *short)
            .chain(PRESETS.iter().map(|preset| preset.name));
        found
            .copied()
            .ok_or_else(|| UnknownName::new("preset", name, names))
    }

    /// `library/name`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The short name, such as `mxfp8`, of the few that have one.
    pub fn short_name(&self) -> Option<&'static str> {
        SHORT_NAMES
            .iter()
            .find(|(_, name)| *name == self.name)
            .map(|(short, _)| *short)
    }

    /// The file's first line, which says what the preset matches.
    pub fn summary(&self) -> &'static str {
        self.text
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches('/')
            .trim()
    }

    /// The recipe file, with its comments.
    pub fn text(&self) -> &'static str {
        self.text
    }
}

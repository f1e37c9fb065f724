//! The recipe files that ship with the crate.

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
    "modelopt/nvfp4",
];

const SHORT_NAMES: [(&str, &str); 4] = [
    ("mxfp8", "ocp/mxfp8-e4m3"),
    ("mxfp6", "ocp/mxfp6-e2m3"),
    ("mxfp4", "ocp/mxfp4"),
    ("nvfp4", "modelopt/nvfp4"),
];

impl Preset {
    /// Every preset.
    pub fn all() -> &'static [Preset] {
        PRESETS
    }

    /// The preset with that name or short name, in any letter case.
    pub fn find(name: &str) -> Result<Preset, UnknownName> {
        let wanted = name.trim().to_ascii_lowercase().replace('_', "-");
        let found =
            PRESETS.iter().find(|preset| preset.name == wanted || preset.short_name() == Some(&wanted));
        let names =
            SHORT_NAMES.iter().map(|(short, _)| *short).chain(PRESETS.iter().map(|preset| preset.name));
        found.copied().ok_or_else(|| UnknownName::new("preset", name, names))
    }

    /// `library/name`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The short name, such as `mxfp8`, of the few that have one.
    pub fn short_name(&self) -> Option<&'static str> {
        SHORT_NAMES.iter().find(|(_, name)| *name == self.name).map(|(short, _)| *short)
    }

    /// The file's first line, which says what the preset matches.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches('/').trim()
    }

    /// The recipe file, with its comments.
    pub fn text(&self) -> &'static str {
        self.text
    }
}

//! The JSON beside a stored kernel's code. `docs/manifest.md` describes the format.

use std::fmt::Display;

use narrowcast_ir::internal::{Port, Signature};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::plan_check;
use crate::chip::Vendor;
use crate::manifest::{ExtraEntry, Fingerprint, VERSION, signed, take_checksum};
use crate::runtime::driver::ChipCode;
use crate::schedule::gpu::{Entry, LaunchArgs, Plan};
use crate::spec::Spec;
use crate::{Chip, Error, Recipe, Result};

/// The words of [`LaunchArgs`] before those of its arrays.
const SCALARS: [&str; 21] = [
    "across",
    "across_bits",
    "unit_rows",
    "unit_columns",
    "height",
    "width",
    "row_leap",
    "column_leap",
    "last_row",
    "last_column",
    "tile_slots",
    "group_table",
    "row_sums",
    "rows",
    "columns",
    "seed",
    "row_origin",
    "column_origin",
    "workspace",
    "groups",
    "group_ends",
];
/// The words after those of the arrays.
const LAST_SCALARS: [&str; 5] = ["device_seed", "blocks_x", "blocks_y", "blocks_z", "threads"];
const _: () = assert!(SCALARS.len() + 2 * Port::COUNT + LAST_SCALARS.len() == LaunchArgs::WORDS);

/// A stored kernel's manifest. Unknown fields are refused, as they may change how it is called.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    version: u64,
    recipe: String,
    operation: String,
    input: String,
    output: String,
    packing: String,
    scale_layout: String,
    outputs: String,
    grouped: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    undoes_rotation: bool,
    extras: Vec<ExtraEntry>,
    target: String,
    code: Fingerprint,
    /// The fields that only a GPU target has.
    gpu: Gpu,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Gpu {
    entries: Vec<String>,
    arguments: Vec<String>,
    plan: Plan,
}

impl Gpu {
    fn of(plan: &Plan) -> Self {
        let arrays = Port::all().flat_map(|port| [port.to_string(), format!("{port}_stride")]);
        Self {
            entries: plan.entries().map(Entry::symbol).collect(),
            arguments: SCALARS
                .map(String::from)
                .into_iter()
                .chain(arrays)
                .chain(LAST_SCALARS.map(String::from))
                .take(plan.words())
                .collect(),
            plan: plan.clone(),
        }
    }
}

pub(super) fn write(spec: &Spec, binary: &ChipCode) -> String {
    let Signature {
        recipe,
        operation,
        input,
        output,
        outputs,
        undone,
        ..
    } = &spec.signature;
    signed(Manifest {
        version: if spec.is_version_1 { 1 } else { VERSION },
        recipe: recipe.to_string(),
        operation: operation.to_string(),
        input: input.to_string(),
        output: output.to_string(),
        packing: spec.packing.to_string(),
        scale_layout: spec.scale_layout.to_string(),
        outputs: outputs.to_string(),
        grouped: spec.is_grouped,
        undoes_rotation: undone.is_some(),
        extras: ExtraEntry::list(recipe.extras_for(*input, *outputs)),
        target: binary.chip.to_string(),
        code: Fingerprint::of(&binary.code),
        gpu: Gpu::of(&binary.plan),
    })
}

/// A manifest that has passed its checks.
pub(super) struct CheckedManifest {
    pub chip: Chip,
    spec: Spec,
    plan: Plan,
    code: Fingerprint,
}

impl CheckedManifest {
    pub fn parse(text: &str) -> Result<Self> {
        let not_json = |error| unusable(format_args!("the manifest is not JSON: {error}"));
        let mut value: Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(not_json)?;
        match value["version"].as_u64() {
            Some(1..=VERSION) => {}
            Some(version) if version > VERSION => {
                return Err(unusable(format_args!(
                    "the manifest has format version {version}, but this narrowcast reads up to version \
                     {VERSION}; use a newer release"
                )));
            }
            _ => {
                return Err(unusable(
                    "the manifest has no format version, so `compile` did not write it",
                ));
            }
        }
        if value.get("cpu").is_some() {
            return Err(unusable(
                "it is for a CPU, and its object is linked rather than loaded",
            ));
        }
        let chip: Chip = value["target"]
            .as_str()
            .unwrap_or_default()
            .parse()
            .map_err(unusable)?;
        let is_unchanged = take_checksum(&mut value);
        let manifest = Manifest::deserialize(&value).map_err(damaged)?;
        if !is_unchanged {
            return Err(damaged("it has changed since it was written"));
        }

        let mut signature = Signature {
            recipe: Recipe::parse(&manifest.recipe).map_err(damaged)?,
            operation: manifest.operation.parse().map_err(damaged)?,
            input: manifest.input.parse().map_err(damaged)?,
            output: manifest.output.parse().map_err(damaged)?,
            outputs: manifest.outputs.parse().map_err(damaged)?,
            undone: None,
            takes_pieces: false,
        };
        if manifest.undoes_rotation {
            signature.undo_rotation_of(signature.outputs.axes()[0]);
        }
        let extras = (signature.recipe).extras_for(signature.input, signature.outputs);
        if manifest.extras != ExtraEntry::list(extras) {
            return Err(damaged("its extras are not those of its recipe"));
        }
        let spec = Spec {
            signature,
            packing: manifest.packing.parse().map_err(damaged)?,
            scale_layout: manifest.scale_layout.parse().map_err(damaged)?,
            is_grouped: manifest.grouped,
            is_version_1: manifest.version == 1,
        };
        spec.check().map_err(damaged)?;
        plan_check::check(&manifest.gpu.plan, &spec, chip).map_err(damaged)?;
        if manifest.gpu != Gpu::of(&manifest.gpu.plan) {
            return Err(damaged(
                "its entries or arguments are not those of its plan",
            ));
        }
        Ok(Self {
            chip,
            spec,
            plan: manifest.gpu.plan,
            code: manifest.code,
        })
    }

    pub fn with_code(self, code: &[u8]) -> Result<(Spec, ChipCode)> {
        let Self {
            chip,
            spec,
            plan,
            code: expected,
        } = self;
        // PTX is text, to which Windows adds a byte-order mark and carriage returns.
        let is_text = chip.vendor() == Vendor::Nvidia;
        let code = code
            .strip_prefix("\u{feff}".as_bytes())
            .filter(|_| is_text)
            .unwrap_or(code);
        let pieces = code.split(|&byte| is_text && byte == b'\r');
        if Fingerprint::of_pieces(pieces.clone()) != expected {
            return Err(unusable(
                "the code is damaged, or belongs to another manifest",
            ));
        }
        Ok((
            spec,
            ChipCode {
                chip,
                plan,
                code: Vec::from_iter(pieces).concat().into(),
            },
        ))
    }
}

pub(super) fn unusable(cause: impl Display) -> Error {
    Error::Stored(cause.to_string())
}

fn damaged(cause: impl Display) -> Error {
    unusable(format_args!("the manifest is damaged: {cause}"))
}

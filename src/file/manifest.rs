//! What a quantized file says about itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Encoded, FileError, MANIFEST_KEY, Method, Result, TensorFile, limits};
use crate::{Outputs, Packing, Recipe, Rounding, ScaleLayout};

/// In version 1 all tensors drew their random bits from a scheme's `seed` itself, and since then
/// each has its own, which follows from that and its name. The way back draws none, so it reads
/// both alike. Version 1 also had other [scale layouts](crate::spec::Spec::is_version_1).
const VERSION: u64 = 2;

/// Unknown fields are refused throughout: one that a later release adds may change what the bytes
/// mean.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct FileManifest {
    version: u64,
    schemes: Vec<StoredMethod>,
    tensors: BTreeMap<String, Original>,
}

/// A [`Method`] as text. Defaults are left out, so that earlier releases read all that they
/// understand.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredMethod {
    recipe: String,
    packing: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale_layout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Original {
    dtype: String,
    shape: Vec<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    stack: bool,
    /// An index into the schemes.
    scheme: usize,
}

impl StoredMethod {
    fn new(method: &Method, seed: Option<u64>) -> Self {
        let Method {
            recipe,
            packing,
            scale_layout,
            outputs,
            ..
        } = method;
        Self {
            recipe: recipe.to_string(),
            packing: packing.to_string(),
            scale_layout: (*scale_layout != ScaleLayout::default())
                .then(|| scale_layout.to_string()),
            outputs: (*outputs != Outputs::default()).then(|| outputs.to_string()),
            seed: seed.filter(|_| recipe.cast().rounding == Rounding::Stochastic),
        }
    }
}

/// The manifest of these tensors, or why no file can hold them. Where one command has quantized them
/// all, `command` has its method and seed.
pub(crate) fn write<'a>(
    tensors: impl Iterator<Item = &'a Encoded>,
    command: Option<(&'a Method, u64)>,
) -> Result<String, String> {
    let key = |own: &'a Method| (&own.recipe, own.packing, own.scale_layout, own.outputs);
    let mut methods = Vec::from_iter(command.map(|(method, _)| method));
    let mut originals = BTreeMap::new();
    for tensor in tensors {
        let known = methods
            .iter()
            .position(|own| key(own) == key(&tensor.method));
        let scheme = known.unwrap_or(methods.len());
        if scheme == limits::SCHEMES {
            return Err(format!("it would have more than {scheme} recipes"));
        }
        methods.extend(known.is_none().then_some(&tensor.method));
        let original = Original {
            dtype: tensor.dtype.to_string(),
            shape: tensor.shape.clone(),
            stack: tensor.is_stack(),
            scheme,
        };
        originals.insert(tensor.name.clone(), original);
    }
    let seed = command.map(|(_, seed)| seed);
    let schemes = methods.into_iter().map(|own| StoredMethod::new(own, seed));
    let manifest = FileManifest {
        version: VERSION,
        schemes: schemes.collect(),
        tensors: originals,
    };
    serde_json::to_string(&manifest).map_err(|error| error.to_string())
}

/// The tensors that a file claims to hold. Nothing here is checked against its data yet.
pub(crate) fn read(input: &TensorFile) -> Result<Vec<Encoded>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }

    let Some(text) = input.metadata.get(MANIFEST_KEY) else {
        return Err(input
            .unusable("was not written by `narrowcast quantize`: its metadata holds no recipe"));
    };
    let Versioned { version } =
        serde_json::from_str(text).map_err(|error| damaged(input, error))?;
    match version {
        1..=VERSION => {}
        0 => return Err(damaged(input, "there is no format version 0")),
        _ => {
            return Err(input.unusable(format!(
                "has format version {version}, but this narrowcast reads up to version {VERSION}; use a newer release"
            )));
        }
    }
    let manifest: FileManifest =
        serde_json::from_str(text).map_err(|error| damaged(input, error))?;
    if manifest.schemes.len() > limits::SCHEMES {
        return Err(input.unusable(format!("has more than {} recipes", limits::SCHEMES)));
    }

    let schemes = manifest.schemes.iter().map(|scheme| {
        let invalid = |source| FileError::StoredRecipe {
            path: input.path.clone(),
            source,
        };
        let unknown = |error| damaged(input, error);
        let packing = scheme.packing.parse().map_err(unknown)?;
        if packing == Packing::Ggml {
            return Err(damaged(input, "only GGUF files hold ggml's blocks"));
        }
        Ok(Method {
            is_version_1: version == 1,
            packing,
            scale_layout: parse_or_default(&scheme.scale_layout).map_err(unknown)?,
            outputs: parse_or_default(&scheme.outputs).map_err(unknown)?,
            stacks: false,
            recipe: Recipe::parse(&scheme.recipe).map_err(invalid)?,
        })
    });
    let schemes: Vec<_> = schemes.collect::<Result<_>>()?;
    let tensors = manifest.tensors.into_iter().map(
        |(
            name,
            Original {
                dtype,
                shape,
                stack,
                scheme,
            },
        )| {
            input.check_rank(&name, &shape)?;
            let dtype = dtype.parse().map_err(|error| damaged(input, error))?;
            let missing = || {
                damaged(
                    input,
                    format_args!("{name:?} uses scheme {scheme}, which does not exist"),
                )
            };
            let method = Method {
                stacks: stack,
                ..schemes.get(scheme).cloned().ok_or_else(missing)?
            };
            Ok(Encoded {
                name,
                dtype,
                shape,
                method,
            })
        },
    );
    tensors.collect()
}

fn parse_or_default<T: std::str::FromStr + Default>(name: &Option<String>) -> Result<T, T::Err> {
    name.as_deref().map_or(Ok(T::default()), str::parse)
}

pub(super) fn damaged(input: &TensorFile, cause: impl std::fmt::Display) -> FileError {
    input.unusable(format!("has damaged narrowcast metadata: {cause}"))
}

/// Refuses a file that is quantized: its only floats are scales.
pub(crate) fn expect_none(input: &TensorFile) -> Result<()> {
    if input.metadata.contains_key(MANIFEST_KEY) {
        return Err(input.unusable("is already quantized; `narrowcast dequantize` turns it back"));
    }
    Ok(())
}

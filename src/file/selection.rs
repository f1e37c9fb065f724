//! Which tensors of a file are quantized: those that the user's patterns leave, unless the file is
//! quantized already.

use std::collections::HashMap;

use safetensors::Dtype as StoredType;

use super::{FileError, Pattern, Result, TensorEntry, TensorFile, manifest};

/// What quantizers call a matrix of codes, whether or not its scales are in the same file.
pub(crate) const CODE_NAMES: [&str; 3] = ["weight", "qweight", "weight_packed"];
/// The words in the names of what they store beside it.
const SCALE_WORDS: [&str; 9] = [
    "scale",
    "zero",
    "absmax",
    "quant_map",
    "quant_state",
    "biases",
    "SCB",
    "amax",
    "offset",
];

/// Names that only a quantized layer's scales have. Their codes may lie in another shard.
const SCALE_NAMES: [&str; 5] = [
    "weight_scale",
    "weight_scale_inv",
    "weight_scale_2",
    "weight_global_scale",
    "scale_weight",
];

/// Whether a tensor is named after a weight, as torchao's `_weight_qdata` and quanto's
/// `weight._data` are.
pub(crate) fn is_named_after_weight(name: &str) -> bool {
    let mut parts = name.rsplit('.');
    parts.next().is_some_and(|leaf| leaf.contains("weight")) || parts.next() == Some("weight")
}

/// Leaves out the tensors that match `ignore`, and those that do not match `include` if that has
/// any patterns.
pub(crate) fn select(
    input: &mut TensorFile,
    include: &[Pattern],
    ignore: &[Pattern],
) -> Result<()> {
    manifest::expect_none(input)?;
    for (flag, patterns) in [("--include", include), ("--ignore", ignore)] {
        let names = || {
            input
                .entries
                .iter()
                .map(|entry| entry.declared.name.as_str())
        };
        if let Some(pattern) = patterns
            .iter()
            .find(|pattern| !names().any(|name| pattern.matches(name)))
        {
            let example = names()
                .next()
                .map(|name| format!("; tensors have names such as {name:?}"));
            let example = example.unwrap_or_default();
            return Err(FileError::Choice(format!(
                "{flag} `{pattern}` matches nothing{example}"
            )));
        }
    }
    let had_any = input.wide_entries().next().is_some();
    for entry in &mut input.entries {
        let matches = |pattern: &Pattern| pattern.matches(&entry.declared.name);
        entry.is_ignored =
            ignore.iter().any(matches) || !(include.is_empty() || include.iter().any(matches));
    }
    if had_any && input.wide_entries().next().is_none() {
        return Err(FileError::Choice(
            "--include and --ignore leave no f32, bf16 or f16 tensor".to_owned(),
        ));
    }
    expect_unquantized(input)
}

/// Refuses another program's codes, and their scales, unless the user has left both out. Quantized
/// scales would ruin their layers, and a report on what is left would mislead.
fn expect_unquantized(input: &TensorFile) -> Result<()> {
    let mut scales: HashMap<&str, Vec<&TensorEntry>> = HashMap::new();
    for entry in &input.entries {
        owners(&entry.declared.name).for_each(|owner| scales.entry(owner).or_default().push(entry));
    }
    for codes in input.entries.iter().filter(|entry| may_hold_codes(entry)) {
        let name = codes.declared.name.as_str();
        let (module, leaf) = name.rsplit_once('.').unwrap_or(("", name));
        let is_weight = CODE_NAMES.contains(&leaf)
            || leaf == "W_q"
            || leaf.ends_with("_blocks") && codes.declared.dtype == StoredType::U8;
        // Indices and masks may lie beside a `logit_scale`, so only some tensors own all the scales
        // of their module.
        let owns_module = is_weight
            || is_named_after_weight(name)
            || leaf == "codes"
            || is_narrow_float(codes.declared.dtype);
        let keys = [name].into_iter().chain(owns_module.then_some(module));
        let own = Vec::from_iter(keys.filter_map(|key| scales.get(key)).flatten());
        let exposed = own
            .iter()
            .find(|scale| scale.is_selected() && scale.wide_type().is_some());
        if exposed.is_none() && !(codes.is_selected() && (is_weight || !own.is_empty())) {
            continue;
        }
        let scale = exposed
            .or(own.first())
            .map(|scale| format!(", with {:?}", scale.declared.name));
        let evidence = format!(
            "{name:?} holds {} codes{}",
            codes.declared.dtype,
            scale.unwrap_or_default()
        );
        return Err(already_quantized(input, &evidence));
    }

    let is_wide = |name: &str| {
        input
            .tensor(name)
            .and_then(|tensor| tensor.entry.wide_type())
            .is_some()
    };
    let is_lone_scale = |name: &&String| {
        name.rsplit_once('.').is_some_and(|(module, leaf)| {
            SCALE_NAMES.contains(&leaf) && !is_wide(&format!("{module}.weight"))
        })
    };
    match input
        .wide_entries()
        .map(|(entry, _)| &entry.declared.name)
        .find(is_lone_scale)
    {
        Some(name) => Err(already_quantized(
            input,
            &format!("{name:?} is the scale of a quantized layer"),
        )),
        None => Ok(()),
    }
}

fn already_quantized(input: &TensorFile, evidence: &str) -> FileError {
    input.unusable(format!(
        "is already quantized: {evidence}. Start from the original weights, or leave out the quantized layers with \
         --ignore or --include; `narrowcast checkpoint` converts a model folder in FP8"
    ))
}

/// If a name is that of a scale, the tensors or modules that it may belong to: `a.weight_scale`
/// gives `a.weight` and `a`.
fn owners(name: &str) -> impl Iterator<Item = &str> {
    let last_part = name.rfind('.').map_or(0, |dot| dot + 1);
    let word = SCALE_WORDS
        .iter()
        .filter_map(|word| name[last_part..].find(word))
        .min();
    let owners = word.map(|at| {
        let module = &name[..last_part.saturating_sub(1)];
        [name[..last_part + at].trim_end_matches(['.', '_']), module]
    });
    owners.into_iter().flatten()
}

fn may_hold_codes(entry: &TensorEntry) -> bool {
    use StoredType::{I8, I16, I32, U8, U16, U32};
    let dtype = entry.declared.dtype;
    let is_narrow = is_narrow_float(dtype) || matches!(dtype, I8 | U8 | I16 | U16 | I32 | U32);
    is_narrow && entry.declared.shape.len() >= 2 && owners(&entry.declared.name).next().is_none()
}

fn is_narrow_float(dtype: StoredType) -> bool {
    dtype.bitsize() <= 8 && !matches!(dtype, StoredType::BOOL | StoredType::I8 | StoredType::U8)
}

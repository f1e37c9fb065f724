//! The `quantization_config` that tells a loader what each module holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use super::names::{HEAD, is_number, leaf};
use super::plan::ModelPlan;
use super::roles::LayerRole;
use super::scheme::{Container, WeightForm};
use super::select::Fate;
use super::transformers;

/// Modules that are described together: those of one form, with experts apart from the others.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ConfigGroup {
    form: WeightForm,
    has_input_scale: bool,
    is_experts: bool,
}

pub(super) fn quantization_config(plan: &ModelPlan) -> Value {
    let mut config = of_weights(plan);
    if let Some(scheme) = &plan.cache.scheme {
        config["kv_cache_scheme"] = scheme.clone();
    }
    config
}

fn of_weights(plan: &ModelPlan) -> Value {
    let group = |fate, is_experts| match fate {
        Fate::Quantized(scheme) => Some(ConfigGroup {
            form: plan.schemes[scheme].form,
            has_input_scale: plan.schemes[scheme].has_input_scale,
            is_experts,
        }),
        Fate::Kept(_) => None,
    };
    let mut layers: Vec<_> = plan.layers.iter().collect();
    layers.sort_by_key(|layer| layer.fate);
    let modules = layers
        .iter()
        .map(|layer| (layer.module(), group(layer.fate, layer.is_expert())));
    let mut groups: Vec<ConfigGroup> = Vec::new();
    for own in modules.clone().filter_map(|(_, group)| group) {
        if !groups.contains(&own) {
            groups.push(own);
        }
    }
    if plan.container == Container::CompressedTensors {
        // compressed-tensors matches the config against transformers' names, and vLLM against the
        // file's.
        let renamed = |(name, group)| {
            plan.folder
                .traits
                .loaded_names(name)
                .into_iter()
                .map(move |own| (own, group))
        };
        let renamed = Vec::from_iter(modules.clone().flat_map(renamed));
        let names = Names::new(
            renamed
                .iter()
                .map(|(name, group)| (&**name, *group))
                .chain(modules)
                .collect(),
        );
        let needs_fp8_group = groups.iter().all(|group| !group.is_experts)
            && transformers::kept_and_rearranged(plan).is_some();
        return compressed_tensors(groups, &names, needs_fp8_group, plan.cache.attention_groups);
    }
    let names = Names::new(modules.collect());

    // Other loaders than transformers take only exact names. transformers also applies a name to
    // those that end in it.
    let reversed = |name: &str| String::from_iter(name.chars().rev());
    let starts = BTreeSet::from_iter(names.quantized().map(str::to_owned));
    let ends = BTreeSet::from_iter(names.quantized().map(reversed));
    let is_safe = |kept: &&str| {
        !has_prefix(&ends, reversed(kept)) && !has_prefix(&starts, format!("{kept}."))
    };
    let kept: BTreeSet<&str> = names.kept().chain([HEAD]).filter(is_safe).collect();
    let regexes = names
        .kept_regexes()
        .into_iter()
        .map(|regex| format!("(?={regex}).*"));
    let (block, scale_format) = match groups[0].form {
        WeightForm::Fp8Powers(block) => (Some(block), "ue8m0"),
        WeightForm::Fp8Block(block) => (Some(block), "float"),
        _ => unreachable!("the plan has checked that the container holds each form"),
    };
    json!({
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": block,
        "scale_fmt": scale_format,
        "modules_to_not_convert": Vec::from_iter(kept.into_iter().map(str::to_owned).chain(regexes)),
    })
}

/// Whether one of the names starts with `prefix`.
fn has_prefix(names: &BTreeSet<String>, prefix: String) -> bool {
    names
        .range(prefix.clone()..)
        .next()
        .is_some_and(|name| name.starts_with(&prefix))
}

fn compressed_tensors(
    mut groups: Vec<ConfigGroup>,
    names: &Names,
    needs_fp8_group: bool,
    attention: &[Value],
) -> Value {
    let format = |group: &ConfigGroup| (group.form, group.has_input_scale);
    if groups
        .iter()
        .all(|group| format(group) == format(&groups[0]))
    {
        groups.truncate(1);
    }
    // The first group of plain layers takes what the others leave. Those of experts go before it.
    let rest = groups
        .iter()
        .copied()
        .find(|group| !group.is_experts)
        .unwrap_or(groups[0]);
    groups.sort_by_key(|group| !group.is_experts);
    let targets = |group: ConfigGroup| {
        // To vLLM a head is no `Linear`.
        let named = names.regexes(Some(group), |name| group != rest || leaf(name) == HEAD);
        let class = (group == rest).then(|| "Linear".to_owned());
        // compressed-tensors stops at the first target that matches, and warns of those that never
        // did.
        named
            .iter()
            .map(|regex| format!("re:{regex}"))
            .chain(class)
            .collect()
    };
    let mut described: Vec<Value> = groups
        .iter()
        .map(|&group| describe(format(&group), targets(group)))
        .collect();
    if needs_fp8_group && rest.form.is_packed() {
        // transformers expands all that it rearranges by the first group that mentions experts, and
        // only an FP8 group lets weights without scales through. `ignore` keeps this one from
        // applying to any.
        described.insert(
            0,
            describe(
                (WeightForm::Fp8Channel, false),
                vec![r"re:.*\.experts$".to_owned()],
            ),
        );
    }
    let is_mixed = described
        .iter()
        .any(|group| group["format"] != described[0]["format"]);
    described.extend_from_slice(attention);
    let head = names
        .quantized()
        .all(|name| leaf(name) != HEAD)
        .then(|| HEAD.to_owned());
    let ignore = head.into_iter().chain(
        names
            .kept_regexes()
            .into_iter()
            .map(|regex| format!("re:{regex}")),
    );
    // Keys are written in their own order, and that of the groups matters.
    let width = (described.len() - 1).to_string().len();
    json!({
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": if is_mixed { json!("mixed-precision") } else { described[0]["format"].clone() },
        "ignore": Vec::from_iter(ignore),
        "config_groups": BTreeMap::from_iter((0..).map(|number| format!("group_{number:0width$}")).zip(described)),
    })
}

/// One of compressed-tensors' `config_groups`.
fn describe((form, has_input_scale): (WeightForm, bool), targets: Vec<String>) -> Value {
    let arguments = |bits: u32, kind: &str, dynamic: Value, mut more: Value| {
        (more["num_bits"], more["type"]) = (bits.into(), kind.into());
        (more["symmetric"], more["dynamic"]) = (true.into(), dynamic);
        more
    };
    let mx = || json!({ "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8" });
    let (format, bits, kind, weights) = match form {
        WeightForm::Fp8Tensor => (
            "float-quantized",
            8,
            "float",
            json!({ "strategy": "tensor" }),
        ),
        WeightForm::Fp8Channel => (
            "float-quantized",
            8,
            "float",
            json!({ "strategy": "channel" }),
        ),
        WeightForm::Fp8Block(block) | WeightForm::Fp8Powers(block) => (
            "float-quantized",
            8,
            "float",
            json!({ "strategy": "block", "block_structure": block }),
        ),
        WeightForm::Mxfp8 => ("mxfp8-quantized", 8, "float", mx()),
        WeightForm::Mxfp4 => ("mxfp4-pack-quantized", 4, "float", mx()),
        WeightForm::Nvfp4 => {
            let weights = json!({ "strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn" });
            ("nvfp4-pack-quantized", 4, "float", weights)
        }
        WeightForm::Int4(Some(size)) => (
            "pack-quantized",
            4,
            "int",
            json!({ "strategy": "group", "group_size": size }),
        ),
        WeightForm::Int4(None) => ("pack-quantized", 4, "int", json!({ "strategy": "channel" })),
    };
    let fp8 = |is_dynamic: bool, more| Some(arguments(8, "float", is_dynamic.into(), more));
    let inputs = match form {
        // Only the scales of the groups are found at run time.
        WeightForm::Nvfp4 if has_input_scale => {
            Some(arguments(bits, kind, "local".into(), weights.clone()))
        }
        _ if has_input_scale => fp8(false, json!({ "strategy": "tensor" })),
        WeightForm::Fp8Tensor | WeightForm::Fp8Channel => fp8(true, json!({ "strategy": "token" })),
        WeightForm::Fp8Block([_, columns]) => {
            fp8(true, json!({ "strategy": "group", "group_size": columns }))
        }
        _ => None,
    };
    json!({
        "targets": targets,
        "format": format,
        "weights": arguments(bits, kind, false.into(), weights),
        "input_activations": inputs,
    })
}

/// Finds regexes for modules. A loader may rename the start or the middle of a name, so each has as
/// little of the name's end as tells the module from those of other groups.
struct Names<'a> {
    /// Each module's group; `None` if it is kept.
    modules: BTreeMap<&'a str, Option<ConfigGroup>>,
    /// The groups that have a module with this among its [`endings`].
    claims: HashMap<String, Vec<ConfigGroup>>,
}

impl<'a> Names<'a> {
    fn new(modules: BTreeMap<&'a str, Option<ConfigGroup>>) -> Self {
        let mut claims: HashMap<_, Vec<_>> = HashMap::new();
        for (name, group) in modules
            .iter()
            .filter_map(|(name, group)| Some((name, (*group)?)))
        {
            for ending in endings(name) {
                let groups = claims.entry(ending).or_default();
                if !groups.contains(&group) {
                    groups.push(group);
                }
            }
        }
        Self { modules, claims }
    }

    fn quantized(&self) -> impl Iterator<Item = &'a str> {
        self.modules
            .iter()
            .filter(|(_, group)| group.is_some())
            .map(|(name, _)| *name)
    }

    fn kept(&self) -> impl Iterator<Item = &'a str> {
        self.modules
            .iter()
            .filter(|(_, group)| group.is_none())
            .map(|(name, _)| *name)
    }

    /// The regex of each role that has no quantized module, and then those that the other kept
    /// modules need.
    fn kept_regexes(&self) -> Vec<String> {
        let taken: BTreeSet<LayerRole> = self.quantized().flat_map(LayerRole::by_name).collect();
        let present: BTreeSet<LayerRole> = self
            .kept()
            .flat_map(LayerRole::by_name)
            .chain([LayerRole::Outside])
            .collect();
        let whole = LayerRole::BY_NAME
            .iter()
            .filter(|(role, _)| present.contains(role) && !taken.contains(role));
        let others = self.regexes(None, |name| {
            LayerRole::by_name(name).all(|role| taken.contains(&role))
        });
        whole
            .map(|(_, regex)| (*regex).to_owned())
            .chain(others)
            .collect()
    }

    fn regexes(
        &self,
        group: Option<ConfigGroup>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> BTreeSet<String> {
        let is_own = |ending: &String| {
            self.claims
                .get(ending)
                .is_none_or(|groups| groups.iter().all(|&other| Some(other) == group))
        };
        let regex = |name: &str| {
            let start = endings(name)
                .find(is_own)
                .map_or_else(|| regex_lite::escape(name), |own| format!(r"(.*\.)?{own}"));
            start
                + if leaf(name) == "experts" {
                    r"(\..*)?$"
                } else {
                    "$"
                }
        };
        let members = self
            .modules
            .iter()
            .filter(|(name, own)| **own == group && is_wanted(name));
        members.map(|(name, _)| regex(name)).collect()
    }
}

/// Regexes for the end of a name, from the loosest on: its last parts with any numbers, its last
/// parts somewhere in its block, and its last parts as they are. Loaders add and remove the part
/// `model`.
fn endings(name: &str) -> impl Iterator<Item = String> {
    let parts: Vec<&str> = name.split('.').collect();
    let tails = |any_number: bool| {
        let spell = |part: &&str| match *part {
            "model" => r"(model\.)?".to_owned(),
            _ if any_number && is_number(part) => r"\d+\.".to_owned(),
            _ => regex_lite::escape(part) + r"\.",
        };
        let tail = |start: usize| {
            parts[start..]
                .iter()
                .map(spell)
                .collect::<String>()
                .trim_end_matches(r"\.")
                .to_owned()
        };
        let starts = (0..parts.len())
            .rev()
            .filter(|&start| parts[start] != "model");
        starts.map(tail).collect::<Vec<_>>()
    };
    let loose = tails(true);
    let exact = tails(false);
    let block = parts
        .iter()
        .position(|part| is_number(part))
        .filter(|&at| at > 0 && at + 1 < parts.len());
    let in_block = block.map(|at| {
        format!(
            r"{}\.{}\.(.*\.)?{}",
            regex_lite::escape(parts[at - 1]),
            parts[at],
            exact[0]
        )
    });
    loose.into_iter().chain(in_block).chain(exact)
}

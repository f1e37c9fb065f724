//! Model folders as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use narrowcast::bf16;
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::tensors::{Stored, TensorFile, ramp};

pub const GATE: &str = "model.layers.0.mlp.gate_proj";
pub const UP: &str = "model.layers.0.mlp.up_proj";
pub const DOWN: &str = "model.layers.0.mlp.down_proj";
pub const INDEX: &str = "model.safetensors.index.json";

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub config: Value,
    pub file: TensorFile,
}

impl Model {
    pub fn empty(model_type: &str) -> Self {
        let config =
            json!({ "model_type": model_type, "dtype": "bfloat16", "tie_word_embeddings": false });
        Self {
            config,
            file: TensorFile::default(),
        }
    }

    /// Two blocks that are 128 wide, with an untied head.
    pub fn llama() -> Self {
        let mut model = Self::empty("llama")
            .layer("model.embed_tokens", [40, 128])
            .layer("lm_head", [40, 128]);
        for block in ["model.layers.0", "model.layers.1"] {
            model = model.tensor(
                &format!("{block}.input_layernorm.weight"),
                &[128],
                &varied(block, 128),
            );
            for name in ["q", "k", "v", "o"] {
                model = model.layer(&format!("{block}.self_attn.{name}_proj"), [128, 128]);
            }
            for (name, shape) in [
                ("gate", [256, 128]),
                ("up", [256, 128]),
                ("down", [128, 256]),
            ] {
                model = model.layer(&format!("{block}.mlp.{name}_proj"), shape);
            }
        }
        model
    }

    pub fn tensor(self, name: &str, shape: &[usize], values: &[bf16]) -> Self {
        Self {
            file: self.file.with(name, shape, values),
            ..self
        }
    }

    pub fn layer(self, name: &str, shape: [usize; 2]) -> Self {
        self.tensor(
            &format!("{name}.weight"),
            &shape,
            &varied(name, shape[0] * shape[1]),
        )
    }

    pub fn get(&self, layer: &str, suffix: &str) -> &Stored {
        let name = format!("{layer}.{suffix}");
        self.file
            .tensors
            .get(&name)
            .unwrap_or_else(|| panic!("no {name} in {:#?}", self.file.listing()))
    }

    pub fn weight(&self, layer: &str) -> Vec<bf16> {
        bytemuck::pod_collect_to_vec(&self.get(layer, "weight").data)
    }

    /// The layers that have scales.
    pub fn quantized(&self) -> BTreeSet<&str> {
        self.file
            .tensors
            .keys()
            .filter_map(|name| Some(name.split_once(".weight_scale")?.0))
            .collect()
    }

    pub fn quantization(&self) -> &Value {
        &self.config["quantization_config"]
    }

    /// The format that compressed-tensors' config gives a `Linear` of this name.
    pub fn format_of(&self, name: &str) -> Option<&str> {
        let matches = |patterns: &Value, name: &str| {
            patterns.as_array().unwrap().iter().any(|own| {
                match own.as_str().unwrap().strip_prefix("re:") {
                    Some(regex) => Regex::new(&format!("^(?:{regex})")).unwrap().is_match(name),
                    None => own == name,
                }
            })
        };
        let groups = self.quantization()["config_groups"].as_object().unwrap();
        let group = |name| {
            groups
                .values()
                .find(|group| matches(&group["targets"], name))
        };
        // To vLLM a head is no `Linear`.
        let group =
            group(name).or_else(|| group("Linear").filter(|_| !name.ends_with("lm_head")))?;
        group["format"]
            .as_str()
            .filter(|_| !matches(&self.quantization()["ignore"], name))
    }

    /// A sandbox that holds this as the folder `in`.
    pub fn in_sandbox(&self) -> Sandbox {
        let sandbox = self.without_weights();
        sandbox.write("in/model.safetensors", self.file.bytes());
        sandbox
    }

    /// The same in shards, which take the tensors in turn.
    pub fn in_shards(&self, count: usize) -> Sandbox {
        let sandbox = self.without_weights();
        let mut weight_map = BTreeMap::new();
        for number in 0..count {
            let name = format!("part-{number}.safetensors");
            let tensors: BTreeMap<_, _> = self
                .file
                .tensors
                .clone()
                .into_iter()
                .skip(number)
                .step_by(count)
                .collect();
            weight_map.extend(tensors.keys().map(|tensor| (tensor.clone(), name.clone())));
            sandbox.write(
                &format!("in/{name}"),
                TensorFile {
                    tensors,
                    ..TensorFile::default()
                }
                .bytes(),
            );
        }
        sandbox.write(
            &format!("in/{INDEX}"),
            json!({ "weight_map": weight_map }).to_string(),
        );
        sandbox
    }

    fn without_weights(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("in")).unwrap();
        sandbox.write("in/config.json", self.config.to_string());
        sandbox
    }

    pub fn load(sandbox: &Sandbox, folder: &str) -> Self {
        let mut file = TensorFile::default();
        for name in sandbox
            .listing(folder)
            .iter()
            .filter(|name| name.ends_with(".safetensors"))
        {
            file.tensors
                .extend(TensorFile::load(sandbox, &format!("{folder}/{name}")).tensors);
        }
        Self {
            config: read_json(sandbox, &format!("{folder}/config.json")),
            file,
        }
    }

    #[track_caller]
    pub fn convert(&self, options: &[&str]) -> Self {
        convert(&self.in_sandbox(), options)
    }

    #[track_caller]
    pub fn is_refused(&self, status: i32, options: &[&str], cause: &str) {
        is_refused(&self.in_sandbox(), status, options, cause);
    }
}

/// From `in` to `out`. The first option is the recipe.
pub fn command<'a>(options: &[&'a str]) -> Vec<&'a str> {
    [&["checkpoint", "in", "-o", "out", "--recipe"], options].concat()
}

#[track_caller]
pub fn convert(sandbox: &Sandbox, options: &[&str]) -> Model {
    sandbox.succeeds(&command(options));
    Model::load(sandbox, "out")
}

/// A dry run writes nothing, so it shows that the refusal comes before any writing.
#[track_caller]
pub fn is_refused(sandbox: &Sandbox, status: i32, options: &[&str], cause: &str) {
    let before = sandbox.listing("");
    sandbox.fails(status, &command(&[options, &["--dry-run"]].concat()), cause);
    sandbox.fails(status, &command(options), cause);
    assert_eq!(sandbox.listing(""), before);
}

pub fn read_json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(name)).unwrap()).unwrap()
}

/// Values that differ from name to name, and in size from one run of 48 to the next.
pub fn varied(name: &str, count: usize) -> Vec<bf16> {
    let seed = name
        .bytes()
        .fold(0, |seed, byte| (seed * 31 + usize::from(byte)) % 97);
    let value = |(index, x): (usize, f32)| {
        bf16::from_f32(x * (seed + 9) as f32 / (1 + index / 48 % 11) as f32 / 64.0)
    };
    ramp(seed + count)
        .into_iter()
        .enumerate()
        .skip(seed)
        .map(value)
        .collect()
}

pub fn floats(tensor: &Stored) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&tensor.data)
}

//! A model's `config.json`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use narrowcast_ir::internal::decode_text;
use regex_lite::{Captures, Regex};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::Dtype;
use crate::file::{FileError, Result, limits};

pub(super) const FILE_NAME: &str = "config.json";
const QUANTIZATION: &str = "quantization_config";
/// Where a config has that of a language model.
const LANGUAGE_MODELS: [&str; 4] = [
    "text_config",
    "thinker_config",
    "llm_config",
    "language_config",
];
const DRAFT_COUNTS: [&str; 4] = [
    "num_nextn_predict_layers",
    "mtp_num_hidden_layers",
    "num_mtp_modules",
    "n_mtp_layers",
];

/// Python writes `Infinity` and `NaN`, which are not JSON. They pass the parser as strings that
/// start with this.
const NOT_FINITE: &str = r"\u0000not finite ";

pub(super) struct Config {
    values: Map<String, Value>,
    /// Each value as text, so that what is written again keeps every digit.
    texts: BTreeMap<String, Box<RawValue>>,
}

/// The text of a JSON file, without a byte-order mark.
pub(super) fn read_json_text(path: &Path, limit: u64) -> Result<String> {
    let unreadable = |source| FileError::unreadable(path, source);
    let unusable = |problem| Err(FileError::unusable(path, problem));
    match fs::metadata(path).map_err(unreadable)? {
        status if !status.is_file() => {
            unusable("is a folder, a pipe or a device, not a JSON file".to_owned())
        }
        status if status.len() > limit => {
            unusable(format!("has {} bytes; the limit is {limit}", status.len()))
        }
        _ => fs::read(path)
            .and_then(|bytes| decode_text(&bytes))
            .map_err(unreadable),
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let token = Regex::new(r#""(?:[^"\\]|\\.)*"|(-?Infinity|NaN)"#).expect("a valid regex");
        let quote = |found: &Captures| match found.get(1) {
            Some(number) => format!("\"{NOT_FINITE}{}\"", number.as_str()),
            None => found[0].to_owned(),
        };
        let text = token
            .replace_all(&read_json_text(path, limits::CONFIG_BYTES)?, quote)
            .into_owned();
        let invalid = |error| FileError::unusable(path, format!("is not a valid config: {error}"));
        Ok(Self {
            values: serde_json::from_str(&text).map_err(invalid)?,
            texts: serde_json::from_str(&text).map_err(invalid)?,
        })
    }

    /// A key's values for the whole model and for its language model.
    fn all(&self, key: &str) -> impl Iterator<Item = &Value> {
        let inner = self
            .values
            .get("text_config")
            .and_then(|inner| inner.get(key));
        self.values
            .get(key)
            .into_iter()
            .chain(inner)
            .filter(|value| !value.is_null())
    }

    /// The model types and architectures of the model, and of the language models inside it.
    pub fn identities(&self) -> Vec<&str> {
        let mut configs = vec![&self.values];
        let mut identities = Vec::new();
        while let Some(config) = configs.pop() {
            let architectures = config
                .get("architectures")
                .and_then(Value::as_array)
                .into_iter()
                .flatten();
            identities.extend(
                architectures
                    .chain(config.get("model_type"))
                    .filter_map(Value::as_str),
            );
            configs.extend(
                LANGUAGE_MODELS
                    .iter()
                    .filter_map(|key| config.get(*key)?.as_object()),
            );
        }
        identities
    }

    /// The number of blocks, if further blocks in the same list draft tokens for speculative
    /// decoding.
    pub fn blocks_before_drafts(&self) -> Option<u64> {
        let mut counts = DRAFT_COUNTS
            .iter()
            .flat_map(|key| self.all(key))
            .filter_map(Value::as_u64);
        let has_drafts = counts.any(|count| count > 0);
        self.all("num_hidden_layers")
            .filter_map(Value::as_u64)
            .last()
            .filter(|_| has_drafts)
    }

    pub fn dtype(&self) -> Option<Dtype> {
        self.all("dtype")
            .chain(self.all("torch_dtype"))
            .find_map(|name| match name.as_str()? {
                "float32" => Some(Dtype::F32),
                "float16" => Some(Dtype::F16),
                "bfloat16" => Some(Dtype::Bf16),
                _ => None,
            })
    }

    pub fn vocabulary(&self) -> Option<usize> {
        self.all("vocab_size")
            .find_map(Value::as_u64)
            .map(|size| size as usize)
    }

    /// Whether some layers read another's keys and values, as in Gemma 3n and Hunyuan.
    pub fn shares_cache(&self) -> bool {
        let mut modes = self
            .all("kv_sharing_modes")
            .filter_map(Value::as_array)
            .flatten();
        self.all("num_kv_shared_layers")
            .any(|count| count.as_u64() > Some(0))
            || modes.any(|mode| mode == "reuse")
            || self.all("use_cla").any(|flag| flag == true)
    }

    /// Whether the head may share the embeddings, as it does by default in many architectures.
    pub fn may_be_tied(&self) -> bool {
        let ties: Vec<bool> = self
            .all("tie_word_embeddings")
            .filter_map(Value::as_bool)
            .collect();
        ties.is_empty() || ties.contains(&true)
    }

    pub fn quantization(&self) -> Option<&Value> {
        self.values
            .get(QUANTIZATION)
            .filter(|value| !value.is_null())
    }

    /// Whether the config describes a quantization in any place but the usual one.
    pub fn has_other_quantization(&self) -> bool {
        self.all(QUANTIZATION).count() > self.quantization().iter().len()
            || ["compression_config", "quantization"]
                .iter()
                .any(|key| self.all(key).next().is_some())
    }

    /// The file of the quantized model.
    pub fn text_with(&self, quantization: &Value, becomes_bf16: bool) -> String {
        let own = format!("{quantization:#}").replace('\n', "\n  ");
        let own = RawValue::from_string(own).expect("a value displays as JSON");
        let mut texts: BTreeMap<&str, &RawValue> = self
            .texts
            .iter()
            .map(|(key, text)| (&**key, &**text))
            .collect();
        texts.insert(QUANTIZATION, &own);
        let bf16 = serde_json::value::to_raw_value("bfloat16").expect("strings always serialize");
        if becomes_bf16 {
            texts.insert("dtype", &bf16);
            texts
                .entry("torch_dtype")
                .and_modify(|older| *older = &bf16);
        }
        let text = serde_json::to_string_pretty(&texts).expect("strings always serialize") + "\n";
        let unquote =
            |text: String, number| text.replace(&format!("\"{NOT_FINITE}{number}\""), number);
        ["Infinity", "-Infinity", "NaN"]
            .into_iter()
            .fold(text, unquote)
    }
}

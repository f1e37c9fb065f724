//! The index of a model in shards.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::config::read_json_text;
use crate::file::{FileError, Result, limits};

pub(super) const FILE_NAME: &str = "model.safetensors.index.json";

#[derive(Default, Deserialize)]
pub(super) struct Index {
    /// Each tensor's name and file.
    #[serde(deserialize_with = "pairs")]
    pub weight_map: Vec<(String, PathBuf)>,
}

impl Index {
    pub fn read(path: &Path) -> Result<Self> {
        let unusable = |problem| FileError::unusable(path, problem);
        let index: Self = serde_json::from_str(&read_json_text(path, limits::INDEX_BYTES)?)
            .map_err(|error| unusable(format!("is not a valid index: {error}")))?;
        for file in index.files() {
            let refused = |which| {
                Err(unusable(format!(
                    "names {}, which is {which}",
                    file.display()
                )))
            };
            if !file
                .components()
                .all(|part| matches!(part, Component::Normal(_)))
            {
                return refused("outside its folder");
            }
            if !path.with_file_name(file).exists() {
                return refused("missing; is the download complete?");
            }
        }
        Ok(index)
    }

    pub fn files(&self) -> BTreeSet<&Path> {
        self.weight_map
            .iter()
            .map(|(_, file)| file.strip_prefix(".").unwrap_or(file))
            .collect()
    }
}

/// Stops at the limit, before more has taken memory.
fn pairs<'de, D: Deserializer<'de>>(map: D) -> Result<Vec<(String, PathBuf)>, D::Error> {
    struct Pairs;

    impl<'de> Visitor<'de> for Pairs {
        type Value = Vec<(String, PathBuf)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a map from tensors to files")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut pairs = Vec::new();
            while let Some(pair) = map.next_entry()? {
                if pairs.len() == limits::MODEL_TENSORS {
                    let limit = pairs.len();
                    return Err(Error::custom(format_args!(
                        "it passes the limit of {limit} tensors"
                    )));
                }
                pairs.push(pair);
            }
            Ok(pairs)
        }
    }
    map.deserialize_map(Pairs)
}

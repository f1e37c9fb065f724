//! The folder that is read: its config, and its one file of tensors or its shards.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::companions::Companions;
use super::config::{self, Config, read_json_text};
use crate::file::input::Entry;
use crate::file::{FileError, Input, Result, manifest};

pub(super) const SINGLE_FILE: &str = "model.safetensors";
pub(super) const INDEX_FILE: &str = "model.safetensors.index.json";

pub(crate) struct Folder {
    pub(super) path: PathBuf,
    pub(super) config: Config,
    pub(super) shards: Vec<Input>,
    pub(super) is_sharded: bool,
    pub(super) companions: Companions,
    /// Each tensor's shard.
    homes: HashMap<String, usize>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

/// A tensor, and the file that has it.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub input: &'a Input,
    pub entry: &'a Entry,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |problem: String| FileError::Unusable { path: path.to_owned(), problem };
        if !path.is_dir() {
            return Err(unusable(match path.exists() {
                true => "is a file; name the model's folder, or use `narrowcast quantize`".into(),
                false => "does not exist; `hf download NAME --local-dir DIR` fetches a model".into(),
            }));
        }
        // A link that leads nowhere counts, so that the error names it.
        let has = |name| path.join(name).symlink_metadata().is_ok();
        if !has(config::FILE_NAME) {
            return Err(unusable(match has("snapshots") {
                true => "is a cache of a model's versions; name one of the folders in its `snapshots`".into(),
                false => format!("has no {}, so it is not a model folder", config::FILE_NAME),
            }));
        }
        let config = Config::read(&path.join(config::FILE_NAME))?;

        // As in transformers, the single file wins over an index.
        let is_sharded = !has(SINGLE_FILE) && has(INDEX_FILE);
        let weight_map = if is_sharded { read_index(&path.join(INDEX_FILE))? } else { BTreeMap::new() };
        let names: BTreeSet<&Path> = match is_sharded {
            true => weight_map.values().map(PathBuf::as_path).collect(),
            false => [Path::new(SINGLE_FILE)].into(),
        };
        let companions = Companions::find(path, &names)?;
        if !is_sharded && !has(SINGLE_FILE) {
            return Err(unusable(without_weights(&companions)));
        }

        let shards = names.iter().map(|name| Input::open(&path.join(name))).collect::<Result<Vec<_>>>()?;
        let mut homes = HashMap::new();
        for (number, shard) in shards.iter().enumerate() {
            manifest::expect_none(shard)?;
            for Entry { declared, .. } in &shard.entries {
                if let Some(other) = homes.insert(declared.name.clone(), number) {
                    let (name, other) = (&declared.name, shards[other].path.display());
                    return Err(shard.unusable(format!("has {name:?}, which {other} has too")));
                }
            }
        }
        if let Some((name, file)) = weight_map.iter().find(|(name, _)| !homes.contains_key(*name)) {
            return Err(unusable(format!("lacks {name:?}, which its index expects in {}", file.display())));
        }
        Ok(Self { path: path.to_owned(), config, shards, is_sharded, companions, homes })
    }

    pub(super) fn tensor(&self, name: &str) -> Option<Stored<'_>> {
        let input = &self.shards[*self.homes.get(name)?];
        Some(Stored { input, entry: input.entry(name)? })
    }

    pub(super) fn unusable(&self, problem: impl Into<String>) -> FileError {
        FileError::Unusable { path: self.path.clone(), problem: problem.into() }
    }

    /// The size of the files of tensors.
    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.length).sum()
    }

    /// The other files that are copied, and the files and folders that are not.
    pub fn companions(&self) -> (usize, &[PathBuf]) {
        (self.companions.copied.len(), &self.companions.left_out)
    }
}

fn read_index(path: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let unusable = |problem| FileError::Unusable { path: path.to_owned(), problem };
    let Index { weight_map } = serde_json::from_str(&read_json_text(path)?)
        .map_err(|error| unusable(format!("is not a valid index: {error}")))?;
    for file in weight_map.values().collect::<BTreeSet<_>>() {
        if !file.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(unusable(format!("names {}, which is outside its folder", file.display())));
        }
        if !path.with_file_name(file).exists() {
            return Err(unusable(format!(
                "names {}, which is missing; is the download complete?",
                file.display()
            )));
        }
    }
    Ok(weight_map)
}

fn without_weights(companions: &Companions) -> String {
    let with = |extension: &str| {
        companions.left_out.iter().find(|name| name.extension().is_some_and(|own| own == extension))
    };
    let lack = format!("has neither {SINGLE_FILE} nor {INDEX_FILE}");
    match (with("safetensors"), with("bin")) {
        (Some(file), _) => format!("{lack}, so nothing says whether {} is the whole model", file.display()),
        (_, Some(file)) => format!(
            "has its weights only in PyTorch's format ({}); load it in transformers and call `save_pretrained`, \
             which writes safetensors",
            file.display()
        ),
        _ => lack,
    }
}

//! The folder that is read: its config, and its one file of tensors or its shards.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::companions::Companions;
use super::config::{self, Config};
use super::index::{FILE_NAME as INDEX_FILE, Index};
use super::source::Fp8Source;
use super::tables::Traits;
use crate::file::{FileError, Result, StoredTensor, TensorFile, limits, manifest};

pub(super) const SINGLE_FILE: &str = "model.safetensors";

pub(super) struct Folder {
    pub path: PathBuf,
    pub config: Config,
    pub shards: Vec<TensorFile>,
    pub is_sharded: bool,
    pub source: Option<Fp8Source>,
    pub traits: Traits,
    pub companions: Companions,
    /// Each tensor's shard.
    homes: HashMap<String, usize>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |problem: String| FileError::unusable(path, problem);
        if !path.is_dir() {
            return Err(unusable(match path.exists() {
                true => "is a file; name the model's folder, or use `narrowcast quantize`".into(),
                false => {
                    "does not exist; `hf download NAME --local-dir DIR` fetches a model".into()
                }
            }));
        }
        // A link that leads nowhere counts, so that the error names it.
        let has = |name| path.join(name).symlink_metadata().is_ok();
        if !has(config::FILE_NAME) {
            return Err(unusable(match has("snapshots") {
                true => {
                    "is a cache of a model's versions; name one of the folders in its `snapshots`"
                        .into()
                }
                false => format!("has no {}, so it is not a model folder", config::FILE_NAME),
            }));
        }
        let config = Config::read(&path.join(config::FILE_NAME))?;

        // As in transformers, the single file wins over an index.
        let is_sharded = !has(SINGLE_FILE) && has(INDEX_FILE);
        let index = if is_sharded {
            Index::read(&path.join(INDEX_FILE))?
        } else {
            Index::default()
        };
        let names = if is_sharded {
            index.files()
        } else {
            [Path::new(SINGLE_FILE)].into()
        };
        if !is_sharded && !has(SINGLE_FILE) {
            return Err(unusable(without_weights(path)));
        }

        let mut shards = Vec::<TensorFile>::new();
        let mut homes = HashMap::new();
        let mut header_bytes = 0;
        for name in names {
            let shard = TensorFile::open(&path.join(name))?;
            manifest::expect_none(&shard)?;
            header_bytes += shard.length - shard.data_bytes();
            if header_bytes > limits::MODEL_HEADER_BYTES {
                let limit = limits::MODEL_HEADER_BYTES;
                return Err(unusable(format!(
                    "has shards whose headers pass the limit of {limit} bytes in all"
                )));
            }
            check_count(path, homes.len() + shard.entries.len())?;
            for name in shard.entries.iter().map(|entry| &entry.declared.name) {
                check_name(&shard, name)?;
                if let Some(other) = homes.insert(name.clone(), shards.len()) {
                    let other = shards[other].path.display();
                    return Err(shard.unusable(format!("has {name:?}, which {other} has too")));
                }
            }
            shards.push(shard);
        }
        if let Some((name, file)) = index
            .weight_map
            .iter()
            .find(|(name, _)| !homes.contains_key(name))
        {
            return Err(unusable(format!(
                "lacks {name:?}, which its index expects in {}",
                file.display()
            )));
        }
        let source = Fp8Source::of(path, &config)?;
        let traits = Traits::of(&config.identities());
        let companions = Companions::find(path, &shards, source.is_some())?;
        Ok(Self {
            path: path.to_owned(),
            config,
            shards,
            is_sharded,
            source,
            traits,
            companions,
            homes,
        })
    }

    /// Each tensor with the number of its shard, in the order of the shards and their data.
    pub fn tensors(&self) -> impl Iterator<Item = (usize, StoredTensor<'_>)> {
        let shards = self.shards.iter().enumerate();
        shards.flat_map(|(shard, input)| input.tensors().map(move |tensor| (shard, tensor)))
    }

    pub fn tensor(&self, name: &str) -> Option<StoredTensor<'_>> {
        self.shards[*self.homes.get(name)?].tensor(name)
    }

    pub fn unusable(&self, problem: impl Into<String>) -> FileError {
        FileError::unusable(&self.path, problem)
    }

    /// The size of the files of tensors.
    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.length).sum()
    }
}

pub(super) fn check_count(folder: &Path, tensors: usize) -> Result<()> {
    if tensors > limits::MODEL_TENSORS {
        let problem = format!(
            "passes the limit of {} tensors, counting each matrix of a stack",
            limits::MODEL_TENSORS
        );
        return Err(FileError::unusable(folder, problem));
    }
    Ok(())
}

fn check_name(shard: &TensorFile, name: &str) -> Result<()> {
    if name.len() > limits::NAME_BYTES || name.split('.').count() > limits::NAME_PARTS {
        return Err(shard.unusable(format!(
            "has a tensor whose name passes the limit of {} bytes or {} parts; it starts with {:?}",
            limits::NAME_BYTES,
            limits::NAME_PARTS,
            String::from_iter(name.chars().take(60))
        )));
    }
    Ok(())
}

fn without_weights(folder: &Path) -> String {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names =
        Vec::from_iter(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    let with = |start, end| {
        names
            .iter()
            .filter(|name| name.starts_with(start) && name.ends_with(end))
            .min()
    };
    let lack = format!("has neither {SINGLE_FILE} nor {INDEX_FILE}");
    match (with("", ".safetensors"), with("pytorch_model", ".bin")) {
        (Some(file), _) => format!("{lack}, so nothing says whether {file:?} is the whole model"),
        (_, Some(file)) => format!(
            "has its weights only in PyTorch's format ({file:?}); load it in transformers and call `save_pretrained`, \
             which writes safetensors"
        ),
        _ => lack,
    }
}

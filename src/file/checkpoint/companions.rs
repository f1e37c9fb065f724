//! The files beside the weights: the tokenizer, templates, code and the like.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::config::{self, read_json_text};
use super::index;
use crate::file::staged::StagedFolder;
use crate::file::{FileError, Result, Settings, limits};

const WEIGHT_EXTENSIONS: &str =
    "safetensors bin pt pth ckpt h5 msgpack ot gguf onnx onnx_data tflite mlmodel keras nemo";
/// What other quantizers leave, and loaders may take for a description of the new weights.
const STALE_NAMES: [&str; 4] =
    ["hf_quant_config.json", "quantize_config.json", "quant_config.json", "recipe.yaml"];

/// Paths are relative to the model's folder.
#[derive(Default)]
pub(super) struct Companions {
    /// With their sizes.
    pub copied: Vec<(PathBuf, u64)>,
    /// Other copies of the weights, and the folders that hold such.
    pub left_out: Vec<PathBuf>,
}

impl Companions {
    pub fn find(folder: &Path, shards: &BTreeSet<&Path>) -> Result<Self> {
        // The modules of sentence-transformers are folders with weights of their own.
        let modules = folder.join("modules.json");
        let modules =
            if modules.exists() { read_json_text(&modules, limits::CONFIG_BYTES)? } else { String::new() };
        let is_replaced =
            |name: &Path| shards.contains(name) || name == config::FILE_NAME || name == index::FILE_NAME;
        let mut found = Self::default();
        for top in visible(WalkDir::new(folder).min_depth(1).max_depth(1))? {
            let name = top.strip_prefix(folder).unwrap_or(&top);
            if is_replaced(name) {
                continue;
            }
            let mut files = if top.is_dir() {
                visible(WalkDir::new(&top).follow_links(true))?
            } else {
                vec![top.clone()]
            };
            files.retain(|file| !file.is_dir());
            let is_module = top.is_dir() && modules.contains(&format!("\"{}\"", name.display()));
            if !is_module && files.iter().any(|file| is_stale(file)) {
                found.left_out.push(name.to_owned());
                continue;
            }
            for file in files {
                let status = fs::metadata(&file).map_err(|source| FileError::unreadable(&file, source))?;
                if status.is_file() {
                    found.copied.push((file.strip_prefix(folder).unwrap_or(&file).to_owned(), status.len()));
                }
            }
        }
        Ok(found)
    }

    /// Copies the contents, so that a cache's links become files.
    pub fn copy(&self, folder: &Path, staged: &StagedFolder, settings: &Settings) -> Result<()> {
        let mut buffer = vec![0; settings.budget];
        for (name, _) in &self.copied {
            let from = folder.join(name);
            let unreadable = |source| FileError::Read { path: from.clone(), source };
            let (mut file, mut copy, mut offset) =
                (File::open(&from).map_err(unreadable)?, staged.file(name, &from)?, 0);
            while let length @ 1.. = file.read(&mut buffer).map_err(unreadable)? {
                copy.write_at(offset, &buffer[..length])?;
                offset += length as u64;
                settings.advance(length)?;
            }
            copy.finish()?;
        }
        Ok(())
    }
}

/// What a walk finds, apart from `.git`, `.cache` and other hidden things.
fn visible(walk: WalkDir) -> Result<Vec<PathBuf>> {
    let entries = walk.sort_by_file_name().into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && name != "__pycache__"
    });
    let path = |entry: walkdir::Result<walkdir::DirEntry>| {
        entry.map(walkdir::DirEntry::into_path).or_else(|error| {
            let path = error.path().map(Path::to_owned).unwrap_or_default();
            // A link that leads nowhere matters only if it is to be copied.
            if path.is_symlink() && !path.exists() {
                Ok(path)
            } else {
                Err(FileError::Read { path, source: error.into() })
            }
        })
    };
    entries.map(path).collect()
}

fn is_stale(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = name.trim_end_matches(".index.json").rsplit_once('.').map(|(_, extension)| extension);
    STALE_NAMES.contains(&&*name) || WEIGHT_EXTENSIONS.split(' ').any(|known| Some(known) == extension)
}

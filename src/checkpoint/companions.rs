//! The files beside the weights: the tokenizer, templates, code, other models and the like.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::source::SETTINGS_FILES;
use super::{config, copies, index};
use crate::file::calibration::is_calibration;
use crate::file::{FileError, Result, SCRATCH_PREFIX, Settings, StagedFolder, TensorFile, limits};

/// Where programs keep their own state, which is no part of the model.
const STATE_FOLDERS: [&str; 6] = [
    ".git",
    ".hg",
    ".svn",
    ".cache",
    ".huggingface",
    "__pycache__",
];

/// Paths are relative to the model's folder.
#[derive(Default)]
pub(crate) struct Companions {
    /// The files that are copied, with their sizes.
    pub copied: Vec<(PathBuf, u64)>,
    /// Other copies of the weights, and the folders that hold nothing else.
    pub other_weights: Vec<PathBuf>,
    /// The files that describe how the input is quantized.
    pub old_settings: Vec<PathBuf>,
}

impl Companions {
    pub(super) fn find(folder: &Path, shards: &[TensorFile], is_quantized: bool) -> Result<Self> {
        let mut found = Self::default();
        let mut folders: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
        for path in files(folder)? {
            let name = path.strip_prefix(folder).unwrap_or(&path).to_owned();
            let is_replaced = shards.iter().any(|shard| shard.path == path)
                || name == Path::new(config::FILE_NAME)
                || name == Path::new(index::FILE_NAME);
            if is_quantized
                && SETTINGS_FILES
                    .iter()
                    .any(|settings| name == Path::new(settings))
            {
                found.old_settings.push(name);
            } else if !is_replaced {
                folders
                    .entry(name.parent().unwrap_or(&name).to_owned())
                    .or_default()
                    .push(name);
            }
        }

        let mut left_out = Vec::new();
        for (inner, names) in folders {
            let (copies, others) = split_off_copies(folder, &inner, names, shards)?;
            left_out.extend(copies);
            for name in others {
                let path = folder.join(&name);
                // Logs often have a link to the latest run. Among the model's own files, a broken
                // link is a broken download.
                if !inner.as_os_str().is_empty() && !path.exists() {
                    continue;
                }
                let status =
                    fs::metadata(&path).map_err(|source| FileError::unreadable(&path, source))?;
                if status.is_file() {
                    found.copied.push((name, status.len()));
                }
            }
        }
        for name in left_out {
            let top = PathBuf::from_iter(name.iter().take(1));
            let has_more = found
                .copied
                .iter()
                .any(|(copied, _)| copied.starts_with(&top));
            found.other_weights.push(if has_more { name } else { top });
        }
        found.other_weights.sort();
        found.other_weights.dedup();
        Ok(found)
    }

    /// Copies the contents, so that a cache's links become files.
    pub(super) fn copy(
        &self,
        folder: &Path,
        staged: &StagedFolder,
        settings: &Settings,
    ) -> Result<()> {
        let mut buffer = vec![0; settings.budget];
        for (name, _) in &self.copied {
            let from = folder.join(name);
            let unreadable = |source| FileError::Read {
                path: from.clone(),
                source,
            };
            let mut file = File::open(&from).map_err(unreadable)?;
            let mut copy = staged.file(name, &from)?;
            let mut offset = 0;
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

/// Splits the files of the folder `inner` into those of other copies of the weights, and the rest.
fn split_off_copies(
    folder: &Path,
    inner: &Path,
    names: Vec<PathBuf>,
    shards: &[TensorFile],
) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let is_top = inner.as_os_str().is_empty();
    let mut copies = Vec::new();
    let mut others = Vec::new();
    for name in names {
        // A name is the only evidence for the formats that narrowcast cannot read.
        let is_copy = copies::has_conventional_name(&name)
            && TensorFile::open(&folder.join(&name))
                .map_or(Ok(true), |file| copies::repeats_weights(&file, shards))?;
        // vLLM would load these as weights.
        let is_statistics = name.extension().is_some_and(|own| own == "safetensors")
            && TensorFile::open(&folder.join(&name)).is_ok_and(|file| is_calibration(&file));
        if is_copy || is_statistics {
            &mut copies
        } else {
            &mut others
        }
        .push(name);
    }

    // A folder of its own may hold a copy in shards.
    let is_safetensors = |name: &&PathBuf| name.extension().is_some_and(|own| own == "safetensors");
    let candidates = Vec::from_iter(others.iter().filter(is_safetensors).cloned());
    for set in candidates.chunk_by(|_, _| !is_top) {
        if let Ok(files) = set
            .iter()
            .map(|name| TensorFile::open(&folder.join(name)))
            .collect::<Result<Vec<_>>>()
            && copies::have_same_weights(&files, shards)?
        {
            others.retain(|name| !set.contains(name));
            copies.extend_from_slice(set);
        }
    }

    let goes_with_copy = |name: &PathBuf| {
        let own = name.file_name().unwrap_or_default();
        let is_description = [config::FILE_NAME, index::FILE_NAME]
            .iter()
            .any(|known| own == *known);
        is_description || are_equal(&folder.join(name), &folder.join(own))
    };
    if !is_top && !copies.is_empty() && others.iter().all(goes_with_copy) {
        copies.append(&mut others);
    }
    Ok((copies, others))
}

/// Large files are not compared, and count as different.
fn are_equal(first: &Path, second: &Path) -> bool {
    let read = |path: &Path| {
        let status = fs::metadata(path).ok()?;
        (status.is_file() && status.len() <= limits::INDEX_BYTES).then(|| fs::read(path).ok())?
    };
    read(second).is_some_and(|bytes| read(first) == Some(bytes))
}

/// The paths of all files in a folder, at any depth.
fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(folder)
        .min_depth(1)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    let entries = walk.filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        !STATE_FOLDERS.contains(&&*name) && !name.starts_with(SCRATCH_PREFIX)
    });
    let path = |entry: walkdir::Result<walkdir::DirEntry>| {
        entry.map(walkdir::DirEntry::into_path).or_else(|error| {
            let path = error.path().map(Path::to_owned).unwrap_or_default();
            // A link that leads nowhere matters only if it is to be copied.
            if path.is_symlink() && !path.exists() {
                Ok(path)
            } else {
                Err(FileError::Read {
                    path,
                    source: error.into(),
                })
            }
        })
    };
    entries
        .filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir()))
        .map(path)
        .collect()
}

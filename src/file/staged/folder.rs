//! A folder that takes its place only once it is whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::scratch::{self, ScratchFolder};
use super::{Privacy, StagedFile};
use crate::file::{FileError, Result};

/// What will be a new folder's contents. Dropping it removes them.
pub(crate) struct StagedFolder {
    path: PathBuf,
    /// The folder that it is made from.
    source: PathBuf,
    scratch: ScratchFolder,
    /// An empty folder that exists may be a mount point or the working directory, so it is filled,
    /// not replaced.
    is_inside: bool,
}

impl StagedFolder {
    /// Refuses a destination that holds anything, apart from what a killed run left. Returns
    /// whether it exists.
    pub fn check(path: &Path) -> Result<bool> {
        let refused = |reason: &str| Err(FileError::refused(path, reason));
        let is_scratch =
            |entry: io::Result<fs::DirEntry>| entry.is_ok_and(|entry| scratch::is_scratch(&entry));
        let is_protected =
            || fs::metadata(path).is_ok_and(|status| status.permissions().readonly());
        match fs::read_dir(path).map(|mut entries| entries.all(is_scratch)) {
            // On Windows the flag does not protect a folder.
            Ok(true) if cfg!(unix) && is_protected() => refused("the folder is write-protected"),
            Ok(true) => Ok(true),
            Ok(false) => {
                refused("the folder is not empty; choose another output, or remove it first")
            }
            Err(_) if path.is_file() => refused("it is a file, not a folder"),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                Ok(false)
            }
            Err(source) => Err(FileError::Write {
                path: path.to_owned(),
                source,
            }),
        }
    }

    /// Neither the folder nor anything in it will be more open than the folder `source`.
    pub fn create(path: &Path, source: &Path) -> Result<Self> {
        let is_inside = Self::check(path)?;
        let privacy = Privacy::of([source])?;
        let make = || {
            let destination = std::path::absolute(path)?;
            let parent = destination.parent().unwrap_or(&destination);
            let name = destination.file_name().unwrap_or_default();
            let scratch = if is_inside {
                // The folder may have been made since a run was killed.
                scratch::remove_abandoned_for(parent, name);
                scratch::remove_all_abandoned(&destination);
                ScratchFolder::create(&destination, name)?
            } else {
                fs::create_dir_all(parent)?;
                ScratchFolder::create(parent, name)?
            };
            fs::create_dir(scratch.contents())?;
            privacy.restrict(&scratch.contents())?;
            Ok(scratch)
        };
        let scratch = make().map_err(|source| FileError::Write {
            path: path.to_owned(),
            source,
        })?;
        Ok(Self {
            path: path.to_owned(),
            source: source.to_owned(),
            scratch,
            is_inside,
        })
    }

    /// Starts the file at the relative path `name`, and makes the folders that lead to it. They
    /// will be no more open than the file `source`, in the folder that this one is made from, and
    /// the folders that lead to that.
    pub fn file(&self, name: impl AsRef<Path>, source: &Path) -> Result<StagedFile> {
        let name = name.as_ref();
        let between = source
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(&self.source));
        let folder_privacy = Privacy::of(
            between
                .chain([&*self.source])
                .filter(|folder| folder.is_dir()),
        )?;
        let file_privacy = Privacy::of([source])?.and(&folder_privacy);
        let make = || {
            // One at a time, so that a scratch folder which has been removed does not come back
            // with files missing.
            let mut folder = self.scratch.contents();
            for part in name.parent().into_iter().flatten() {
                folder.push(part);
                if !folder.is_dir() {
                    fs::create_dir(&folder)?;
                    folder_privacy.restrict(&folder)?;
                }
            }
            let place = self.scratch.contents().join(name);
            let file = File::create(&place)?;
            file_privacy.restrict(&place).map(|()| file)
        };
        let path = self.path.join(name);
        let file = make().map_err(|source| FileError::Write {
            path: path.clone(),
            source,
        })?;
        Ok(StagedFile {
            path,
            file,
            scratch: None,
        })
    }

    /// Writes a whole [`file`](Self::file).
    pub fn write(&self, name: impl AsRef<Path>, source: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = self.file(name, source)?;
        file.write_at(0, bytes)?;
        file.finish()
    }

    /// Puts the contents in place. `last` is the file that makes the folder look complete.
    pub fn finish(self, last: &str) -> Result<()> {
        Self::check(&self.path)?;
        self.rename(last).map_err(|source| FileError::Write {
            path: self.path,
            source,
        })
    }

    fn rename(&self, last: &str) -> io::Result<()> {
        let contents = self.scratch.contents();
        if !self.is_inside {
            return fs::rename(contents, &self.path);
        }
        let names = fs::read_dir(&contents)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_by_key(|name| name == last);
        names
            .iter()
            .try_for_each(|name| fs::rename(contents.join(name), self.path.join(name)))
    }
}

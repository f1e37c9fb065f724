//! The hidden folder that holds an output until it is whole.
//!
//! A run holds a lock on a file in its folder. The system releases that however the run ends, so a
//! later run can tell what a killed one left from the work of one that is still going.

use std::ffi::OsStr;
use std::fs::{self, DirEntry, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub(crate) const PREFIX: &str = ".narrowcast-";
const RANDOM_LETTERS: usize = 6;
const LOCK: &str = "lock";

/// A hidden folder that is removed when dropped, with anything that is still in it.
pub(super) struct ScratchFolder {
    /// The lock is declared first so as to be closed first: Windows and NFS remove no folder with
    /// an open file.
    _lock: File,
    folder: TempDir,
}

impl ScratchFolder {
    /// Makes a folder in `parent` for the output of this name, after removing those of killed runs.
    pub fn create(parent: &Path, output: &OsStr) -> io::Result<Self> {
        remove_abandoned_for(parent, output);
        let prefix = prefix_for(output);
        let mut builder = tempfile::Builder::new();
        // Nobody else can open the contents before they have their permissions.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder
            .prefix(&prefix)
            .rand_bytes(RANDOM_LETTERS)
            .tempdir_in(parent)?;
        let lock = File::create_new(folder.path().join(LOCK))?;
        // Some file systems have no locks. There, a second run for the same output makes this one
        // fail.
        _ = lock.try_lock();
        Ok(Self {
            _lock: lock,
            folder,
        })
    }

    /// The path for the output, a file or a folder.
    pub fn contents(&self) -> PathBuf {
        self.folder.path().join("partial")
    }
}

/// Other outputs' folders are left alone, since a lock may not be seen from another machine that
/// shares `parent`.
pub(super) fn remove_abandoned_for(parent: &Path, output: &OsStr) {
    remove_abandoned(parent, &prefix_for(output));
}

/// Removes abandoned scratch folders whatever their output, from a folder that is itself an output.
pub(super) fn remove_all_abandoned(parent: &Path) {
    remove_abandoned(parent, PREFIX);
}

/// What cannot be removed, such as another user's, stops no run.
fn remove_abandoned(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_locked = || {
            let lock = File::options().write(true).open(entry.path().join(LOCK));
            lock.is_ok_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
        };
        if is_folder_named(&entry, prefix) && !is_locked() {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

pub(super) fn is_scratch(entry: &DirEntry) -> bool {
    is_folder_named(entry, PREFIX)
}

fn is_folder_named(entry: &DirEntry, prefix: &str) -> bool {
    let name = entry.file_name();
    let name = name.to_string_lossy();
    let has_random_end = name
        .rsplit('-')
        .next()
        .is_some_and(|end| end.len() == RANDOM_LETTERS);
    name.starts_with(prefix) && has_random_end && entry.file_type().is_ok_and(|kind| kind.is_dir())
}

/// The name itself may be too long to extend.
fn prefix_for(output: &OsStr) -> String {
    format!(
        "{PREFIX}{:08x}-",
        crc32fast::hash(output.as_encoded_bytes())
    )
}

//! Files and folders that take their place only once they are whole.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::{TempDir, TempPath};

use super::{FileError, Result};
use crate::Recipe;

const TEMPORARY_PREFIX: &str = ".narrowcast-";

/// Replaces files that belong together, once all of them are written.
pub(crate) fn write_whole(files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    let stage = |(path, bytes): &(PathBuf, Vec<u8>)| {
        let mut file = Staged::create(path)?;
        file.write_at(0, bytes).map(|()| file)
    };
    files.iter().map(stage).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Staged::finish)
}

/// Tells before long work whether its result could be written. It changes nothing.
pub(crate) fn expect_writable(path: &Path) -> Result<()> {
    Staged::create(path).map(drop)
}

/// A temporary file beside its destination. Dropping it removes it.
pub(super) struct Staged {
    path: PathBuf,
    file: File,
    /// The temporary file and its destination; `None` for a device, which is written directly.
    rename: Option<(TempPath, PathBuf)>,
}

impl Staged {
    pub fn create(path: &Path) -> Result<Self> {
        // A recipe is an input too, and nothing that is written here is one.
        if path.is_file() && Recipe::from_file(path).is_ok() {
            let reason = "it holds a recipe, which would be lost; choose another output".to_owned();
            return Err(FileError::Refused { path: path.to_owned(), reason });
        }
        Self::open(path).map_err(|source| FileError::Write { path: path.to_owned(), source })
    }

    fn open(path: &Path) -> io::Result<Self> {
        let existing = match fs::metadata(path) {
            Ok(status) => Some(status),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let destination = match &existing {
            None if path.to_string_lossy().ends_with(std::path::is_separator) => {
                return Err(io::Error::other("it names a folder; name a file"));
            }
            None => std::path::absolute(path)?,
            Some(status) if status.is_dir() => {
                return Err(io::Error::other("it is a folder; name a file in it"));
            }
            // A link keeps pointing to the file.
            Some(status) if status.is_file() => path.canonicalize()?,
            Some(_) => {
                // Opening a named pipe only to write would wait for a reader.
                let mut file = File::options().read(true).write(true).open(path)?;
                file.rewind()
                    .map_err(|_| io::Error::other("it is a pipe or a terminal, which cannot seek"))?;
                return Ok(Self { path: path.to_owned(), file, rename: None });
            }
        };
        let folder = destination.parent().unwrap_or(&destination);
        if !folder.is_dir() {
            return Err(io::Error::other(format!("the folder {} does not exist", folder.display())));
        }

        // `make_in` leaves the permissions to the umask, where `tempfile_in` would make the file private.
        let temporary =
            tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, |path| File::create_new(path));
        let (file, temporary) = temporary?.into_parts();
        if let Some(status) = existing {
            file.set_permissions(status.permissions())?;
        }
        Ok(Self { path: path.to_owned(), file, rename: Some((temporary, destination)) })
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let done = self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.write_all(bytes));
        done.map_err(|source| FileError::Write { path: self.path.clone(), source })
    }

    pub fn finish(self) -> Result<()> {
        let done = close(self.file).and_then(|()| {
            self.rename.map_or(Ok(()), |(temporary, destination)| Ok(temporary.persist(destination)?))
        });
        done.map_err(|source| FileError::Write { path: self.path, source })
    }
}

/// A network file system may report a full disk only now, and dropping the file would hide that.
#[cfg(unix)]
fn close(file: File) -> io::Result<()> {
    let descriptor = std::os::fd::IntoRawFd::into_raw_fd(file);
    // SAFETY: the file has given up its descriptor, so nothing uses or closes that again.
    if unsafe { libc::close(descriptor) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(unix))]
fn close(_: File) -> io::Result<()> {
    Ok(())
}

/// A hidden folder that holds what will be a new folder's contents. Dropping it removes it.
pub(super) struct StagedFolder {
    path: PathBuf,
    temporary: TempDir,
    /// An empty folder that exists may be a mount point or the working directory, so it is filled, not replaced.
    is_inside: bool,
}

impl StagedFolder {
    /// Refuses a destination that holds anything, apart from what a killed run left. Returns whether it exists.
    pub fn check(path: &Path) -> Result<bool> {
        let refused = |reason: &str| Err(FileError::Refused { path: path.to_owned(), reason: reason.into() });
        let is_leftover = |entry: io::Result<fs::DirEntry>| {
            entry.is_ok_and(|entry| entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX))
        };
        match fs::read_dir(path).map(|mut entries| entries.all(is_leftover)) {
            Ok(true) => Ok(true),
            Ok(false) => refused("the folder is not empty; choose another output, or remove it first"),
            Err(_) if path.is_file() => refused("it is a file, not a folder"),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(false),
            Err(source) => Err(FileError::Write { path: path.to_owned(), source }),
        }
    }

    pub fn create(path: &Path) -> Result<Self> {
        let is_inside = Self::check(path)?;
        let make = || {
            let destination = std::path::absolute(path)?;
            let parent = destination.parent().filter(|_| !is_inside).unwrap_or(&destination);
            fs::create_dir_all(parent)?;
            tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempdir_in(parent)
        };
        let temporary = make().map_err(|source| FileError::Write { path: path.to_owned(), source })?;
        Ok(Self { path: path.to_owned(), temporary, is_inside })
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.temporary.path().join(name)
    }

    /// Names a file that could not be written by the path that it was to get.
    pub fn as_destined(&self, mut error: FileError) -> FileError {
        if let FileError::Write { path, .. } = &mut error
            && let Ok(name) = path.strip_prefix(&self.temporary)
        {
            *path = self.path.join(name);
        }
        error
    }

    /// Puts the contents in place. `last` is the file that makes the folder look complete.
    pub fn finish(mut self, last: &str) -> Result<()> {
        Self::check(&self.path)?;
        self.rename(last).map_err(|source| FileError::Write { path: self.path, source })
    }

    fn rename(&mut self, last: &str) -> io::Result<()> {
        if !self.is_inside {
            fs::rename(&self.temporary, &self.path)?;
            self.temporary.disable_cleanup(true);
            return Ok(());
        }
        let names = fs::read_dir(&self.temporary)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_by_key(|name| name == last);
        names.iter().try_for_each(|name| fs::rename(self.join(name), self.path.join(name)))
    }
}

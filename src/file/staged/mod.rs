//! Files and folders that take their place only once they are whole. `docs/files.md` has the rules.

mod folder;
mod kind;
mod scratch;

use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

pub(crate) use self::folder::StagedFolder;
pub(crate) use self::kind::OutputKind;
pub(crate) use self::scratch::PREFIX as SCRATCH_PREFIX;
use self::scratch::ScratchFolder;
use super::{FileError, Privacy, Result, privacy};

/// Linux follows no more links than this either.
const MAX_LINKS: usize = 40;

/// Replaces files that belong together, once all of them are written.
pub(crate) fn write_whole(files: &[(&Path, OutputKind, &[u8])], privacy: &Privacy) -> Result<()> {
    let stage = |&(path, kind, bytes): &(&Path, OutputKind, &[u8])| {
        let mut file = StagedFile::create(path, kind, privacy)?;
        file.write_at(0, bytes).map(|()| file)
    };
    files
        .iter()
        .map(stage)
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .try_for_each(StagedFile::finish)
}

/// Tells before long work whether its result could be written. The destination stays as it is.
pub(crate) fn expect_writable(path: &Path, kind: OutputKind) -> Result<()> {
    StagedFile::create(path, kind, &Privacy::default()).map(drop)
}

/// A file that is being written. Dropping it leaves the destination as it was.
pub(crate) struct StagedFile {
    /// The destination, as messages name it.
    pub path: PathBuf,
    file: File,
    /// Where the file is until it is whole; `None` for a device, and for a file in a
    /// [`StagedFolder`].
    scratch: Option<ScratchFolder>,
}

impl StagedFile {
    /// The file will be no more open than `privacy` allows.
    pub fn create(path: &Path, kind: OutputKind, privacy: &Privacy) -> Result<Self> {
        let refused = |reason| FileError::refused(path, reason);
        kind.check_name(path).map_err(refused)?;
        Self::open(path, kind, privacy).map_err(|source| FileError::Write {
            path: path.to_owned(),
            source,
        })
    }

    fn open(path: &Path, kind: OutputKind, privacy: &Privacy) -> io::Result<Self> {
        let existing = match fs::metadata(path) {
            Ok(status) => Some(status),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        match &existing {
            None if path.to_string_lossy().ends_with(std::path::is_separator) => {
                return Err(io::Error::other("it names a folder; name a file"));
            }
            None => {}
            Some(status) if status.is_dir() => {
                return Err(io::Error::other("it is a folder; name a file in it"));
            }
            Some(status) if status.is_file() => check_replaceable(path, status, kind)?,
            Some(status) => {
                return Ok(Self {
                    path: path.to_owned(),
                    file: open_device(path, status)?,
                    scratch: None,
                });
            }
        }
        let destination = std::path::absolute(path)?;
        let folder = destination.parent().unwrap_or(&destination);
        if !folder.is_dir() {
            return Err(io::Error::other(format!(
                "the folder {} does not exist",
                folder.display()
            )));
        }

        let scratch = ScratchFolder::create(folder, destination.file_name().unwrap_or_default())?;
        let file = File::create_new(scratch.contents())?;
        if let Some(old) = existing {
            // What a link leads to only limits the permissions: a cache's files may be read-only.
            if !path.is_symlink() {
                privacy::inherit(&scratch.contents(), &old)?;
            }
            Privacy::from(old).restrict(&scratch.contents())?;
        }
        privacy.restrict(&scratch.contents())?;
        Ok(Self {
            path: path.to_owned(),
            file,
            scratch: Some(scratch),
        })
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        // A narrow window takes a write for each of its rows, so it pays to save the seek.
        #[cfg(unix)]
        let done = std::os::unix::fs::FileExt::write_all_at(&self.file, bytes, offset);
        #[cfg(not(unix))]
        let done = self
            .file
            .seek(io::SeekFrom::Start(offset))
            .and_then(|_| io::Write::write_all(&mut self.file, bytes));
        done.map_err(|source| FileError::Write {
            path: self.path.clone(),
            source,
        })
    }

    pub fn finish(self) -> Result<()> {
        let Self {
            path,
            file,
            scratch,
        } = self;
        let done = match scratch {
            Some(scratch) => put_in_place(file, &scratch, &path),
            None => close(file),
        };
        done.map_err(|source| FileError::Write { path, source })
    }
}

/// Renaming replaces a link and not what it leads to, which others may share.
fn put_in_place(file: File, scratch: &ScratchFolder, path: &Path) -> io::Result<()> {
    // After a power cut, the rename may have reached the disk without the data.
    if path.exists() {
        file.sync_data()?;
    }
    close(file)?;
    fs::rename(scratch.contents(), path)
}

/// `path` is a regular file, or leads to one.
fn check_replaceable(path: &Path, status: &Metadata, kind: OutputKind) -> io::Result<()> {
    if names_descriptor(path) {
        return Err(io::Error::other(
            "it is an open stream, such as standard output, whose file would be lost; name a file",
        ));
    }
    // Renaming needs no permission for the file itself, and the superuser may open any file.
    let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    if !path.is_symlink()
        && (status.permissions().readonly()
            || File::options().write(true).open(path).is_err_and(is_denied))
    {
        return Err(io::Error::other(
            "it is write-protected; choose another output, or remove it first",
        ));
    }
    if status.len() == 0 {
        Ok(())
    } else {
        kind.check_contents(path)
    }
}

/// Whether the path, or a link that it leads to, is a process's descriptor, as `/dev/stdout` is.
fn names_descriptor(path: &Path) -> bool {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let links = std::iter::successors(std::path::absolute(path).ok(), follow).take(MAX_LINKS);
    let mut folders = links.filter_map(|link| link.parent()?.canonicalize().ok());
    folders.any(|folder| {
        folder.ends_with("fd") && (folder.starts_with("/proc") || folder.starts_with("/dev"))
    })
}

#[cfg_attr(
    not(unix),
    allow(unused_variables, reason = "only Unix tells disks from other devices")
)]
fn open_device(path: &Path, status: &Metadata) -> io::Result<File> {
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_block_device(&status.file_type()) {
        return Err(io::Error::other(
            "it is a disk, whose contents would be lost",
        ));
    }
    // Opening a named pipe only to write would wait for a reader.
    let mut file = File::options().read(true).write(true).open(path)?;
    file.rewind()
        .map_err(|_| io::Error::other("it is a pipe or a terminal, which cannot seek"))?;
    Ok(file)
}

/// A network file system may report a full disk only now, and dropping the file would hide that.
#[cfg(unix)]
fn close(file: File) -> io::Result<()> {
    let descriptor = std::os::fd::IntoRawFd::into_raw_fd(file);
    // SAFETY: the file has given up its descriptor, so nothing uses or closes that again.
    if unsafe { libc::close(descriptor) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

#[cfg(not(unix))]
fn close(_: File) -> io::Result<()> {
    Ok(())
}

//! Keeps an output as private as what it was made from.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use super::{FileError, Result};

/// The files and folders that an output comes from. Whoever one of them keeps out cannot use the
/// output either.
#[derive(Clone, Default)]
pub(crate) struct Privacy(Vec<Metadata>);

impl From<Metadata> for Privacy {
    fn from(status: Metadata) -> Self {
        Self(vec![status])
    }
}

impl Privacy {
    pub fn of<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let status =
            |path| fs::metadata(path).map_err(|source| FileError::unreadable(path, source));
        paths
            .into_iter()
            .map(status)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    /// Takes permissions from a new file's or folder's group and from others. Its owner keeps all.
    #[cfg(unix)]
    pub(super) fn restrict(&self, path: &Path) -> io::Result<()> {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};

        let output = fs::metadata(path)?;
        let allowed = |source: &Metadata| {
            let [group, others] = [source.mode() >> 3 & 0o7, source.mode() & 0o7].map(|bits| {
                // All that a folder decides about its files is whether they can be reached.
                if source.is_dir() && !output.is_dir() {
                    (bits & 1) * 0o7
                } else {
                    bits
                }
            });
            // The members of another group may be in either of the source's classes.
            if source.gid() == output.gid() {
                group << 3 | others
            } else {
                (group & others) * 0o11
            }
        };
        let mode = self.0.iter().fold(output.mode(), |mode, source| {
            mode & (allowed(source) | !0o77)
        });
        if mode == output.mode() {
            return Ok(());
        }
        set_permissions(path, fs::Permissions::from_mode(mode))
    }

    /// Here a new file has the access list that its folder gives it.
    #[cfg(not(unix))]
    pub(super) fn restrict(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

/// Gives a new file the permissions of the one that it replaces, and its group if the user is a
/// member.
pub(super) fn inherit(path: &Path, old: &Metadata) -> io::Result<()> {
    #[cfg(unix)]
    let _ = std::os::unix::fs::chown(path, None, Some(std::os::unix::fs::MetadataExt::gid(old)));
    set_permissions(path, old.permissions())
}

/// A file system without permissions, such as FAT, refuses even a file's owner. Its mount decides
/// who may read.
fn set_permissions(path: &Path, permissions: fs::Permissions) -> io::Result<()> {
    fs::set_permissions(path, permissions).or_else(|error| match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported => Ok(()),
        _ => Err(error),
    })
}

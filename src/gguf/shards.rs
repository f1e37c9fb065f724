//! The files of a split model, read as if they were joined.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// Keeps only one file open, since a model may have more than a process can.
#[derive(Default)]
pub(super) struct Shards {
    /// Each file, and where it starts.
    files: Vec<(PathBuf, u64)>,
    pub length: u64,
    position: u64,
    open: Option<(usize, File)>,
}

impl Shards {
    pub fn push(&mut self, path: &Path, length: u64) {
        self.files.push((path.to_owned(), self.length));
        self.length += length;
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| path.as_path())
    }
}

impl Read for Shards {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let number = self
            .files
            .partition_point(|&(_, start)| start <= self.position)
            - 1;
        let (path, start) = &self.files[number];
        let file = match &mut self.open {
            Some((open, file)) if *open == number => file,
            other => &mut other.insert((number, File::open(path)?)).1,
        };
        file.seek(SeekFrom::Start(self.position - start))?;
        let bytes = file.read(buffer)?;
        self.position += bytes as u64;
        Ok(bytes)
    }
}

impl Seek for Shards {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = to else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        self.position = position;
        Ok(position)
    }
}

/// The paths of all `count` files, from that of the one with this number, which counts from 0.
pub(super) fn siblings(path: &Path, number: u64, count: u64) -> Result<Vec<PathBuf>, String> {
    let ending = |number: u64| format!("-{:05}-of-{count:05}.gguf", number.saturating_add(1));
    let name = path.file_name().and_then(|name| name.to_str());
    let Some(stem) = name.and_then(|name| name.strip_suffix(&ending(number))) else {
        return Err(format!(
            "is one of a model's {count} files, so its name must end in {} for the others to be found",
            ending(number)
        ));
    };
    let sibling = |number| path.with_file_name(format!("{stem}{}", ending(number)));
    Ok((0..count).map(sibling).collect())
}

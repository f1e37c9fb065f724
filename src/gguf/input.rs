//! Opens a GGUF file, or all files of a split model.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use safetensors::Dtype as StoredType;

use super::header::{Header, MAGIC, TensorInfo};
use super::keys::Keys;
use super::scanner::Scanner;
use super::shards::{Shards, siblings};
use crate::file::{
    Declaration, FileError, Privacy, Result, TensorEntry, TensorFile, limits, stored_type,
};
#[cfg(feature = "cli")]
use crate::file::{Pattern, select};

const SPLIT_NUMBER: &str = "split.no";
const SPLIT_COUNT: &str = "split.count";
const SPLIT_TENSORS: &str = "split.tensors.count";

/// A file whose headers have been checked against the lengths of its shards.
pub(crate) struct GgufFile {
    /// The first shard's keys, without those that describe the split.
    pub(super) keys: Keys,
    pub(super) alignment: u64,
    pub(super) tensors: Vec<TensorInfo>,
    /// Has an entry for each of `tensors`. One that kernels do not take is an array of bytes there.
    pub(super) data: TensorFile,
    pub(super) paths: Vec<PathBuf>,
}

impl GgufFile {
    /// Whether a path is a regular file that starts as GGUF files do.
    pub fn is_at(path: &Path) -> bool {
        let mut start = [0; MAGIC.len()];
        path.is_file()
            && File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
            && start == MAGIC
    }

    /// `path` may be any of a split model's files.
    pub fn open(path: &Path) -> Result<Self> {
        let (mut header, length) = read_header(path)?;
        let mut shards = Shards::default();
        match header.keys.number(SPLIT_COUNT) {
            Some(count @ 2..) => {
                let number = header.keys.number(SPLIT_NUMBER).unwrap_or(0);
                drop(header);
                header = read_split(path, number, count, &mut shards)?;
            }
            _ => shards.push(path, length),
        }
        for key in [SPLIT_NUMBER, SPLIT_COUNT, SPLIT_TENSORS] {
            header.keys.remove(key);
        }
        let mut names = HashSet::new();
        if let Some((twice, _)) = header
            .tensors
            .iter()
            .find(|(own, _)| !names.insert(&own.name))
        {
            let problem = format!("has the tensor {:?} twice", twice.name);
            return Err(FileError::unusable(path, problem));
        }
        Ok(Self {
            keys: header.keys,
            alignment: header.alignment,
            paths: shards.paths().map(Path::to_owned).collect(),
            data: tensor_file(path, &header.tensors, shards)?,
            tensors: header.tensors.into_iter().map(|(own, _)| own).collect(),
        })
    }

    /// The tensors that the patterns select, of which none may be in blocks already.
    #[cfg(feature = "cli")]
    pub fn select(mut self, include: &[Pattern], ignore: &[Pattern]) -> Result<TensorFile> {
        select(&mut self.data, include, ignore)?;
        let mut pairs = self.tensors.iter().zip(&self.data.entries);
        match pairs.find(|(tensor, entry)| tensor.kind.is_quantized() && entry.is_selected()) {
            Some((TensorInfo { name, kind, .. }, _)) => Err(self.data.unusable(format!(
                "is already quantized: it has {name:?} in {kind}; start from the model in F32, F16 or BF16"
            ))),
            None => Ok(self.data),
        }
    }
}

/// Also gives the file's length.
fn read_header(path: &Path) -> Result<(Header, u64)> {
    let mut scanner = Scanner::open(path, "a GGUF file")?;
    Ok((Header::read(&mut scanner)?, scanner.length))
}

/// The first shard's header with the tensors of all, whose offsets are those in `shards`.
fn read_split(path: &Path, number: u64, count: u64, shards: &mut Shards) -> Result<Header> {
    let unusable = |problem| FileError::unusable(path, problem);
    if count > u16::MAX.into() || number >= count {
        return Err(unusable(format!(
            "has a damaged header: `{SPLIT_NUMBER}` is {number}, and `{SPLIT_COUNT}` is {count}"
        )));
    }
    let paths = siblings(path, number, count).map_err(unusable)?;
    let mut read = |number: usize| {
        let (mut header, length) = read_header(&paths[number])?;
        if header.keys.number(SPLIT_NUMBER) != Some(number as u64) {
            let problem = format!(
                "is not file {} of a split model, as its name says",
                number + 1
            );
            return Err(FileError::unusable(&paths[number], problem));
        }
        header
            .tensors
            .iter_mut()
            .for_each(|(_, offset)| *offset += shards.length);
        shards.push(&paths[number], length);
        Ok(header)
    };
    let mut header = read(0)?;
    for number in 1..paths.len() {
        header.tensors.extend(read(number)?.tensors);
        if header.tensors.len() > limits::GGUF_TENSORS {
            return Err(unusable(format!(
                "belongs to a model of more than {} tensors, which is the limit",
                limits::GGUF_TENSORS
            )));
        }
    }
    let found = header.tensors.len();
    match header.keys.number(SPLIT_TENSORS) {
        Some(promised) if promised != found as u64 => Err(unusable(format!(
            "belongs to a model of {promised} tensors, but its {count} files have {found}"
        ))),
        _ => Ok(header),
    }
}

/// Reads tensors that lie at these offsets.
pub(super) fn tensor_file(
    path: &Path,
    tensors: &[(TensorInfo, u64)],
    shards: Shards,
) -> Result<TensorFile> {
    let entry = |(tensor, offset): &(TensorInfo, u64)| {
        let (dtype, shape) = match tensor.kind.wide() {
            Some(dtype) => (stored_type(dtype), tensor.shape()),
            None => (StoredType::U8, vec![tensor.bytes()]),
        };
        let name = tensor.name.clone();
        TensorEntry::new(Declaration { name, dtype, shape }, *offset, tensor.bytes())
    };
    let mut file = TensorFile::unread(path, shards.length, Privacy::of(shards.paths())?, shards);
    file.set_entries(tensors.iter().map(entry).collect());
    Ok(file)
}

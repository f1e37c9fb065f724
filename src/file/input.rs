//! Reads a safetensors file: its header at once, and its tensors in pieces.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use safetensors::Dtype as StoredType;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::value::RawValue;

use super::window::Rectangle;
use super::{FileError, MANIFEST_KEY, METADATA_KEY, Privacy, Result, limits, locked};
use crate::Dtype;

/// How files that are taken for safetensors start, and what they are.
const LOOKALIKES: [(&[u8], &str); 4] = [
    (
        b"version https://git-lfs",
        "a Git LFS pointer; `git lfs pull` fetches the real file",
    ),
    (
        b"PK\x03\x04",
        "a zip archive, as PyTorch's .bin and .pt files are",
    ),
    (b"GGUF", "a GGUF file"),
    (b"\x93NUMPY", "a NumPy array"),
];

/// A tensor's name, type and shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Declaration {
    pub name: String,
    pub dtype: StoredType,
    pub shape: Vec<usize>,
}

impl Declaration {
    pub fn bytes(&self) -> u64 {
        let bits = self.dtype.bitsize() as u64;
        self.shape
            .iter()
            .fold(bits, |bits, &extent| bits.saturating_mul(extent as u64))
            / 8
    }
}

/// A tensor, and where its file has it.
#[derive(Clone, Debug)]
pub(crate) struct TensorEntry {
    pub declared: Declaration,
    pub offset: u64,
    pub bytes: usize,
    /// Whether the tensor is an input of the recipe, and so not to be quantized.
    pub is_given: bool,
    /// Whether the user's patterns leave the tensor out.
    pub is_ignored: bool,
}

impl TensorEntry {
    /// Whether the tensor is to be quantized, if its type allows.
    pub fn is_selected(&self) -> bool {
        !self.is_given && !self.is_ignored
    }

    /// The tensor's type, if kernels take it.
    pub fn wide_type(&self) -> Option<Dtype> {
        Dtype::ALL
            .iter()
            .copied()
            .find(|&dtype| stored_type(dtype) == self.declared.dtype)
    }
}

pub(crate) fn stored_type(dtype: Dtype) -> StoredType {
    match dtype {
        Dtype::Bf16 => StoredType::BF16,
        Dtype::F16 => StoredType::F16,
        _ => StoredType::F32,
    }
}

/// A tensor, and the open file that has it.
#[derive(Clone, Copy)]
pub(crate) struct StoredTensor<'a> {
    pub input: &'a TensorFile,
    pub entry: &'a TensorEntry,
}

impl StoredTensor<'_> {
    /// Fills `buffer`, which has the rectangle's size.
    pub fn read(self, rectangle: Rectangle, buffer: &mut [u8]) -> Result<()> {
        let start = self.entry.offset;
        rectangle
            .runs()
            .try_for_each(|(offset, place)| self.input.read_at(start + offset, &mut buffer[place]))
    }
}

trait ReadSeek: Read + Seek + Send {}

impl<T: Read + Seek + Send> ReadSeek for T {}

/// An open file whose header has been checked against its length.
pub(crate) struct TensorFile {
    pub path: PathBuf,
    pub metadata: BTreeMap<String, String>,
    /// The tensors, in the order of their data.
    pub entries: Vec<TensorEntry>,
    /// Each tensor's index in `entries`, by its name.
    numbers: HashMap<String, usize>,
    pub length: u64,
    /// Who may read what is made from this file.
    pub(super) privacy: Privacy,
    source: Mutex<Box<dyn ReadSeek>>,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |source| FileError::unreadable(path, source);
        let status = fs::metadata(path).map_err(unreadable)?;
        if !status.is_file() {
            let kind = if status.is_dir() {
                "a folder"
            } else {
                "a pipe or a device"
            };
            let problem = format!("is {kind}, not a safetensors file");
            return Err(FileError::unusable(path, problem));
        }
        let input = Self::new(
            path,
            status.len(),
            Box::new(File::open(path).map_err(unreadable)?),
        )?;
        Ok(Self {
            privacy: status.into(),
            ..input
        })
    }

    /// A file that is in memory. Messages call it `name`.
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Result<Self> {
        Self::new(
            Path::new(name),
            bytes.len() as u64,
            Box::new(Cursor::new(bytes)),
        )
    }

    fn new(path: &Path, length: u64, source: Box<dyn ReadSeek>) -> Result<Self> {
        let path = path.to_owned();
        let source = source.into();
        let mut input = Self {
            path,
            metadata: BTreeMap::new(),
            entries: Vec::new(),
            numbers: HashMap::new(),
            length,
            privacy: Privacy::default(),
            source,
        };
        let text = input.read_header()?;
        let data_start = 8 + text.len() as u64;
        let (metadata, header) = input.parse_header(text)?;
        let promised = data_start.saturating_add(header.data_len() as u64);
        if promised != length {
            let fault = if promised > length {
                "is cut off"
            } else {
                "goes on after its last tensor"
            };
            return Err(input.unusable(format!(
                "{fault}: it has {length} bytes, but its header describes {promised}"
            )));
        }

        input.metadata = metadata;
        for (name, info) in header.tensors() {
            let (start, end) = info.data_offsets;
            let declared = Declaration {
                name,
                dtype: info.dtype,
                shape: info.shape.clone(),
            };
            let offset = data_start + start as u64;
            let bytes = end - start;
            input.entries.push(TensorEntry {
                declared,
                offset,
                bytes,
                is_given: false,
                is_ignored: false,
            });
        }
        input
            .entries
            .sort_by(|a, b| (a.offset, &a.declared.name).cmp(&(b.offset, &b.declared.name)));
        input.numbers = input
            .entries
            .iter()
            .map(|entry| entry.declared.name.clone())
            .zip(0..)
            .collect();
        Ok(input)
    }

    fn read_header(&self) -> Result<Vec<u8>> {
        let mut start = vec![0; self.length.min(32) as usize];
        self.read_at(0, &mut start)?;
        let Some((size, [b'{' | b' ' | b'\t' | b'\r' | b'\n', ..])) =
            start.split_first_chunk::<8>()
        else {
            return Err(self.not_safetensors(&start));
        };
        // Text has no zero bytes, and any plausible size does.
        let size = u64::from_le_bytes(*size);
        if size > u32::MAX.into() {
            return Err(self.not_safetensors(&start));
        }
        if size > limits::HEADER_BYTES {
            return Err(self.unusable(format!(
                "has a header of {size} bytes; the limit is {}",
                limits::HEADER_BYTES
            )));
        }
        if 8 + size > self.length {
            return Err(self.unusable("is cut off within its header"));
        }
        let mut text = vec![0; size as usize];
        self.read_at(8, &mut text)?;
        Ok(text)
    }

    /// Takes one tensor at a time: `Metadata`'s own parser first builds a tree of up to 70 times
    /// the text's size.
    fn parse_header(&self, text: Vec<u8>) -> Result<(BTreeMap<String, String>, Metadata)> {
        let invalid = |cause: String| {
            self.unusable(format!(
                "has a safetensors header that is not valid: {cause}"
            ))
        };
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(&text).map_err(|error| invalid(error.to_string()))?;
        let mut metadata = None;
        let mut tensors = Vec::new();
        for (name, value) in fields {
            let invalid = |error| invalid(format!("in {name:?}, {error}"));
            if name == METADATA_KEY {
                metadata = serde_json::from_str(value.get()).map_err(invalid)?;
            } else {
                let info: TensorInfo = serde_json::from_str(value.get()).map_err(invalid)?;
                self.check_rank(&name, &info.shape)?;
                tensors.push((name, info));
            }
        }
        let metadata: BTreeMap<_, _> = metadata.unwrap_or_default();
        // Quantizing adds a key, and its result must open.
        if metadata.keys().filter(|key| *key != MANIFEST_KEY).count() > limits::METADATA_KEYS {
            return Err(self.unusable(format!(
                "has more than {} keys in its metadata",
                limits::METADATA_KEYS
            )));
        }
        tensors.sort_by_key(|(_, info)| info.data_offsets);
        Ok((
            metadata,
            Metadata::new(None, tensors).map_err(|error| invalid(error.to_string()))?,
        ))
    }

    fn not_safetensors(&self, start: &[u8]) -> FileError {
        self.unusable(
            match LOOKALIKES
                .iter()
                .find(|(magic, _)| start.starts_with(magic))
            {
                Some((_, kind)) => format!("is not a safetensors file: it is {kind}"),
                None if start.is_empty() => "is empty".to_owned(),
                None => "is not a safetensors file".to_owned(),
            },
        )
    }

    pub(super) fn check_rank(&self, name: &str, shape: &[usize]) -> Result<()> {
        match shape.len() {
            0..=limits::RANK => Ok(()),
            rank => Err(self.unusable(format!(
                "gives {name:?} {rank} dimensions; the limit is {}",
                limits::RANK
            ))),
        }
    }

    pub fn unusable(&self, problem: impl Into<String>) -> FileError {
        FileError::unusable(&self.path, problem)
    }

    /// The size of all tensors, which is what a conversion's progress adds up to.
    pub fn data_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.bytes as u64).sum()
    }

    /// The size of the tensors that kernels take, which is what a measurement's progress adds up
    /// to.
    pub fn wide_bytes(&self) -> u64 {
        self.wide_entries()
            .map(|(entry, _)| entry.bytes as u64)
            .sum()
    }

    pub fn wide_entries(&self) -> impl Iterator<Item = (&TensorEntry, Dtype)> {
        let selected = self.entries.iter().filter(|entry| entry.is_selected());
        selected.filter_map(|entry| Some((entry, entry.wide_type()?)))
    }

    /// The types of the tensors that kernels take.
    pub fn wide_types(&self) -> impl Iterator<Item = Dtype> {
        Dtype::ALL
            .iter()
            .copied()
            .filter(|&dtype| self.wide_entries().any(|(_, own)| own == dtype))
    }

    pub fn tensors(&self) -> impl Iterator<Item = StoredTensor<'_>> {
        self.entries
            .iter()
            .map(|entry| StoredTensor { input: self, entry })
    }

    pub fn tensor(&self, name: &str) -> Option<StoredTensor<'_>> {
        self.numbers.get(name).map(|&number| StoredTensor {
            input: self,
            entry: &self.entries[number],
        })
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        self.path
            .canonicalize()
            .is_ok_and(|own| path.canonicalize().is_ok_and(|path| path == own))
    }

    /// The names of the f64 tensors: floats, but too wide for a kernel.
    pub fn f64_tensors(&self) -> impl Iterator<Item = &str> {
        let declared = self
            .entries
            .iter()
            .filter(|entry| entry.is_selected())
            .map(|entry| &entry.declared);
        declared
            .filter(|tensor| tensor.dtype == StoredType::F64)
            .map(|tensor| tensor.name.as_str())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut source = locked(&self.source);
        let done = source
            .seek(SeekFrom::Start(offset))
            .and_then(|_| source.read_exact(buffer));
        done.map_err(|source| match source.kind() {
            io::ErrorKind::UnexpectedEof => self.unusable("shrank while it was being read"),
            _ => FileError::Read {
                path: self.path.clone(),
                source,
            },
        })
    }
}

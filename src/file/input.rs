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

const LOOKALIKES: [(&[u8], &str); 4] = [
    (
        b"version https://git-lfs",
        "a Git LFS pointer; `git lfs pull` fetches the real file",
    ),
    (
        b"PK\x03\x04",
        "a zip archive, as PyTorch's .bin and .pt files are",
    ),
    (b"GGUF", "a GGUF file, which `narrowcast gguf` quantizes"),
    (b"\x93NUMPY", "a NumPy array"),
];

/// What a file that starts so is, if it is often taken for a file of tensors.
pub(crate) fn lookalike(start: &[u8]) -> Option<&'static str> {
    let found = LOOKALIKES
        .iter()
        .find(|(magic, _)| start.starts_with(magic));
    found.map(|&(_, kind)| kind)
}

/// Opens a file that can be read in any order. `kind` is what it should be, with its article.
pub(crate) fn open_regular(path: &Path, kind: &str) -> Result<(File, fs::Metadata)> {
    let unreadable = |source| FileError::unreadable(path, source);
    let status = fs::metadata(path).map_err(unreadable)?;
    if !status.is_file() {
        let found = if status.is_dir() {
            "a folder"
        } else {
            "a pipe or a device"
        };
        return Err(FileError::unusable(path, format!("is {found}, not {kind}")));
    }
    Ok((File::open(path).map_err(unreadable)?, status))
}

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
    pub fn new(declared: Declaration, offset: u64, bytes: usize) -> Self {
        Self {
            declared,
            offset,
            bytes,
            is_given: false,
            is_ignored: false,
        }
    }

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
    pub privacy: Privacy,
    source: Mutex<Box<dyn ReadSeek>>,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, status) = open_regular(path, "a safetensors file")?;
        Self::unread(path, status.len(), status.into(), file).with_header()
    }

    /// A file that is in memory. Messages call it `name`.
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Result<Self> {
        let length = bytes.len() as u64;
        Self::unread(
            Path::new(name),
            length,
            Privacy::default(),
            Cursor::new(bytes),
        )
        .with_header()
    }

    /// A file of any format, whose tensors are still to be [set](Self::set_entries).
    pub fn unread(
        path: &Path,
        length: u64,
        privacy: Privacy,
        source: impl Read + Seek + Send + 'static,
    ) -> Self {
        Self {
            path: path.to_owned(),
            metadata: BTreeMap::new(),
            entries: Vec::new(),
            numbers: HashMap::new(),
            length,
            privacy,
            source: Mutex::new(Box::new(source)),
        }
    }

    pub fn set_entries(&mut self, entries: Vec<TensorEntry>) {
        let names = entries.iter().map(|entry| entry.declared.name.clone());
        self.numbers = names.zip(0..).collect();
        self.entries = entries;
    }

    fn with_header(mut self) -> Result<Self> {
        let length = self.length;
        let text = self.read_header()?;
        let data_start = 8 + text.len() as u64;
        let (metadata, header) = self.parse_header(text)?;
        let promised = data_start.saturating_add(header.data_len() as u64);
        if promised != length {
            let fault = if promised > length {
                "is cut off"
            } else {
                "goes on after its last tensor"
            };
            return Err(self.unusable(format!(
                "{fault}: it has {length} bytes, but its header describes {promised}"
            )));
        }

        self.metadata = metadata;
        let mut entries = Vec::new();
        for (name, info) in header.tensors() {
            let (start, end) = info.data_offsets;
            let declared = Declaration {
                name,
                dtype: info.dtype,
                shape: info.shape.clone(),
            };
            entries.push(TensorEntry::new(
                declared,
                data_start + start as u64,
                end - start,
            ));
        }
        entries.sort_by(|a, b| (a.offset, &a.declared.name).cmp(&(b.offset, &b.declared.name)));
        self.set_entries(entries);
        Ok(self)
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
        self.unusable(match lookalike(start) {
            Some(kind) => format!("is not a safetensors file: it is {kind}"),
            None if start.is_empty() => "is empty".to_owned(),
            None => "is not a safetensors file".to_owned(),
        })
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

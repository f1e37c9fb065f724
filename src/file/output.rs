//! Writes a safetensors file in pieces, in any order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use safetensors::tensor::{Metadata, TensorInfo};
use serde::Serialize;

use super::staged::StagedFile;
use super::window::Rectangle;
use super::{
    Declaration, FileError, METADATA_KEY, OutputKind, Result, Settings, TensorFile, limits, locked,
};

/// The tensors of a file that will be written. It keeps no more of them than a header could hold.
#[derive(Default)]
pub(crate) struct Declarations {
    tensors: Vec<Declaration>,
    least_header_bytes: u64,
}

impl Declarations {
    pub fn new(tensors: impl IntoIterator<Item = Declaration>) -> Self {
        let mut contents = Self::default();
        contents.extend(tensors);
        contents
    }

    pub fn extend(&mut self, tensors: impl IntoIterator<Item = Declaration>) {
        const SHORTEST: &str = r#""":{"dtype":"U8","shape":[],"data_offsets":[0,0]}"#;
        for tensor in tensors {
            self.least_header_bytes +=
                (SHORTEST.len() + tensor.name.len() + 2 * tensor.shape.len()) as u64;
            if self.least_header_bytes > limits::HEADER_BYTES {
                return;
            }
            self.tensors.push(tensor);
        }
    }

    /// The header of a file at `path`, and where it puts each tensor.
    pub fn header(
        self,
        path: &Path,
        metadata: &BTreeMap<String, String>,
    ) -> Result<(Vec<u8>, Metadata)> {
        let refused = |reason| FileError::refused(path, reason);
        check_size(self.least_header_bytes).map_err(refused)?;
        let tensors = arrange(self.tensors).map_err(refused)?;
        Ok((
            encode(&Header {
                metadata,
                tensors: &tensors,
            })
            .map_err(refused)?,
            tensors,
        ))
    }
}

/// `Metadata` alone would write its keys in a different order on each run.
#[derive(Serialize)]
struct Header<'a> {
    #[serde(rename = "__metadata__", skip_serializing_if = "BTreeMap::is_empty")]
    metadata: &'a BTreeMap<String, String>,
    #[serde(flatten)]
    tensors: &'a Metadata,
}

/// A safetensors file being written. Dropping it leaves the destination as it was.
pub(crate) struct OutputFile {
    file: Mutex<StagedFile>,
    offsets: HashMap<String, u64>,
    length: u64,
}

impl OutputFile {
    /// Writes the header of the file at `path`, which is made from `input` and from what the
    /// settings give.
    pub fn create(
        path: &Path,
        (input, settings): (&TensorFile, &Settings),
        metadata: &BTreeMap<String, String>,
        contents: Declarations,
    ) -> Result<Self> {
        let header = contents.header(path, metadata)?;
        let role = if input.is_at(path) {
            "is the input"
        } else if settings.given.is_read_from(path) {
            "holds an input of the recipe"
        } else {
            return Self::start(
                StagedFile::create(path, OutputKind::Tensors, &settings.given.privacy(input))?,
                header,
            );
        };
        let reason = format!("it {role}, which would be lost; choose another output");
        Err(FileError::refused(path, reason))
    }

    /// Writes the header of a file in a staged folder.
    pub fn in_file(
        file: StagedFile,
        metadata: &BTreeMap<String, String>,
        contents: Declarations,
    ) -> Result<Self> {
        let header = contents.header(&file.path, metadata)?;
        Self::start(file, header)
    }

    fn start(mut file: StagedFile, (header, tensors): (Vec<u8>, Metadata)) -> Result<Self> {
        let start = header.len() as u64;
        let offsets = tensors
            .tensors()
            .into_iter()
            .map(|(name, info)| (name, start + info.data_offsets.0 as u64));
        let offsets = offsets.collect();
        let length = start + tensors.data_len() as u64;
        file.write_at(0, &header)?;
        Ok(Self {
            file: file.into(),
            offsets,
            length,
        })
    }

    /// Writes a rectangle of one of the declared tensors.
    pub fn write(&self, name: &str, rectangle: Rectangle, bytes: &[u8]) -> Result<()> {
        let start = self.offsets[name];
        let mut file = locked(&self.file);
        rectangle
            .runs()
            .try_for_each(|(offset, place)| file.write_at(start + offset, &bytes[place]))
    }

    /// Puts the file in place, and returns its length.
    pub fn finish(self) -> Result<u64> {
        self.file
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .finish()
            .map(|()| self.length)
    }
}

/// Gives the tensors their offsets. Wider types come first, so each is aligned without padding.
fn arrange(mut tensors: Vec<Declaration>) -> Result<Metadata, String> {
    tensors.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some([twice, _]) = tensors.windows(2).find(|pair| pair[0].name == pair[1].name) {
        let name = &twice.name;
        return Err(format!(
            "two tensors would be named {name:?}; rename the one that the input has"
        ));
    }
    if tensors.iter().any(|tensor| tensor.name == METADATA_KEY) {
        return Err(format!("no tensor can be named {METADATA_KEY:?}"));
    }
    tensors.sort_by_key(|tensor| Reverse(tensor.dtype.bitsize()));

    let mut end = 0_usize;
    let place = |Declaration { name, dtype, shape }| {
        let count = shape
            .iter()
            .try_fold(1_usize, |count, &extent| count.checked_mul(extent));
        let bits = count.and_then(|count| count.checked_mul(dtype.bitsize()));
        let start = end;
        end = bits
            .and_then(|bits| end.checked_add(bits / 8))
            .ok_or_else(|| format!("{name:?} is too large"))?;
        Ok((
            name,
            TensorInfo {
                dtype,
                shape,
                data_offsets: (start, end),
            },
        ))
    };
    let placed = tensors
        .into_iter()
        .map(place)
        .collect::<Result<_, String>>()?;
    Metadata::new(None, placed).map_err(|error| error.to_string())
}

/// All that comes before the data, padded so that the data is aligned for any type.
fn encode(header: &Header) -> Result<Vec<u8>, String> {
    let mut text = serde_json::to_vec(header).map_err(|error| error.to_string())?;
    text.resize(text.len().next_multiple_of(8), b' ');
    let size = text.len() as u64;
    check_size(size)?;
    Ok([&size.to_le_bytes()[..], &text].concat())
}

fn check_size(header_bytes: u64) -> Result<(), String> {
    if header_bytes > limits::HEADER_BYTES {
        return Err(format!(
            "its header would be over the limit of {} bytes; divide the input among more files",
            limits::HEADER_BYTES
        ));
    }
    Ok(())
}

//! All that comes before a GGUF file's data.
//!
//! ```text
//! | GGUF | version | tensor count | key count | keys | tensors | padding | data, each padded |
//! ```

use super::keys::{Keys, push_string};
use super::scanner::Scanner;
use super::types::TensorType;
use crate::file::{Result, limits, lookalike};
use crate::layout::MAX_ELEMENTS;

pub(super) const MAGIC: &[u8] = b"GGUF";
const VERSION: u32 = 3;
const DEFAULT_ALIGNMENT: u64 = 32;
/// These two are ggml's limits.
const MAX_RANK: usize = 4;
pub(super) const MAX_NAME_BYTES: usize = 63;

pub(super) struct Header {
    pub keys: Keys,
    pub alignment: u64,
    /// Each tensor, and where the file has it.
    pub tensors: Vec<(TensorInfo, u64)>,
}

#[derive(Clone, Debug)]
pub(super) struct TensorInfo {
    pub name: String,
    pub kind: TensorType,
    /// The length of a row, the rows of a matrix, the experts, and one more. Those that the file
    /// leaves out are 1.
    pub sizes: [usize; MAX_RANK],
}

impl Header {
    /// Reads a header, and checks it against the file's length.
    pub fn read(scanner: &mut Scanner) -> Result<Self> {
        read_start(scanner)?;
        let tensor_count = scanner.u64()?;
        if tensor_count > limits::GGUF_TENSORS as u64 {
            return Err(scanner.unusable(format!(
                "has {tensor_count} tensors; the limit is {}",
                limits::GGUF_TENSORS
            )));
        }
        let key_count = scanner.u64()?;
        let keys = Keys::read(scanner, key_count)?;
        let alignment = alignment(&keys).ok_or_else(|| {
            scanner.damaged(format_args!(
                "`general.alignment` must be a power of two up to {}",
                limits::GGUF_ALIGNMENT
            ))
        })?;
        let read_tensor = |_| Ok((TensorInfo::read(scanner)?, scanner.u64()?));
        let mut tensors = Result::<Vec<_>>::from_iter((0..tensor_count).map(read_tensor))?;

        let data_start = scanner.position.next_multiple_of(alignment);
        let mut start = data_start;
        for (tensor, offset) in &mut tensors {
            let name = &tensor.name;
            if *offset != start - data_start {
                return Err(scanner.damaged(format_args!(
                    "the tensor {name:?} does not follow the one before it"
                )));
            }
            let end = start + tensor.bytes() as u64;
            if end > scanner.length {
                return Err(scanner.unusable(format!(
                    "is cut off: it has {} bytes, but the tensor {name:?} ends at byte {end}",
                    scanner.length
                )));
            }
            *offset = start;
            start = end.next_multiple_of(alignment);
        }
        Ok(Self {
            keys,
            alignment,
            tensors,
        })
    }
}

fn read_start(scanner: &mut Scanner) -> Result<()> {
    let magic = scanner.bytes(scanner.length.min(MAGIC.len() as u64))?;
    if magic != MAGIC {
        let start = [
            magic,
            scanner.bytes((scanner.length - scanner.position).min(32))?,
        ]
        .concat();
        let problem = match lookalike(&start) {
            Some(kind) => format!("is not a GGUF file: it is {kind}"),
            None if start.is_empty() => "is empty".to_owned(),
            None => "is not a GGUF file; llama.cpp's convert_hf_to_gguf.py makes one from a model's folder".to_owned(),
        };
        return Err(scanner.unusable(problem));
    }
    match scanner.u32()? {
        // Version 3 only added big-endian files.
        2..=VERSION => Ok(()),
        version if (1..=VERSION).contains(&version.swap_bytes()) => {
            Err(scanner.unusable("is big-endian; only little-endian GGUF files are read"))
        }
        version => Err(scanner.unusable(format!(
            "has GGUF version {version}; versions 2 and {VERSION} are read"
        ))),
    }
}

fn alignment(keys: &Keys) -> Option<u64> {
    const KEY: &str = "general.alignment";
    if !keys.has(KEY) {
        return Some(DEFAULT_ALIGNMENT);
    }
    keys.number(KEY)
        .filter(|&bytes| bytes.is_power_of_two() && bytes <= limits::GGUF_ALIGNMENT)
}

/// The header of a file whose tensors have these offsets from the data's start.
pub(super) fn encode<'a>(
    keys: &Keys,
    tensors: impl ExactSizeIterator<Item = (&'a TensorInfo, u64)>,
    alignment: u64,
) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.extend(VERSION.to_le_bytes());
    header.extend((tensors.len() as u64).to_le_bytes());
    header.extend((keys.len() as u64).to_le_bytes());
    keys.write(&mut header);
    for (tensor, offset) in tensors {
        push_string(&mut header, tensor.name.as_bytes());
        header.extend((tensor.rank() as u32).to_le_bytes());
        for &size in &tensor.sizes[..tensor.rank()] {
            header.extend((size as u64).to_le_bytes());
        }
        header.extend((tensor.kind as u32).to_le_bytes());
        header.extend(offset.to_le_bytes());
    }
    header.resize(header.len().next_multiple_of(alignment as usize), 0);
    header
}

impl TensorInfo {
    fn read(scanner: &mut Scanner) -> Result<Self> {
        let length = scanner.u64()?;
        let name = scanner.name("tensor", length, MAX_NAME_BYTES)?;
        let rank = scanner.u32()? as usize;
        if rank > MAX_RANK {
            return Err(scanner.damaged(format_args!(
                "the tensor {name:?} has {rank} dimensions, and may have {MAX_RANK}"
            )));
        }
        let mut sizes = [1; MAX_RANK];
        for size in &mut sizes[..rank] {
            *size = usize::try_from(scanner.u64()?).unwrap_or(usize::MAX);
        }
        let number = scanner.u32()?;
        let Some(kind) = TensorType::of_number(number) else {
            return Err(scanner.unusable(format!(
                "gives the tensor {name:?} the type {number}, which this narrowcast does not know"
            )));
        };
        let room = sizes
            .iter()
            .fold(1_usize, |room, &size| room.saturating_mul(size.max(1)));
        if room > MAX_ELEMENTS {
            Err(scanner.damaged(format_args!("the tensor {name:?} is too large")))
        } else if !kind.fits(sizes[0]) {
            Err(scanner.damaged(format_args!(
                "the rows of {name:?} are not whole blocks of {kind}"
            )))
        } else {
            Ok(Self { name, kind, sizes })
        }
    }

    /// The dimensions up to the last that is not 1.
    pub fn rank(&self) -> usize {
        self.sizes
            .iter()
            .rposition(|&size| size != 1)
            .map_or(1, |last| last + 1)
    }

    /// The sizes as NumPy orders them, with the length of a row last.
    pub fn shape(&self) -> Vec<usize> {
        self.sizes[..self.rank()].iter().rev().copied().collect()
    }

    pub fn columns(&self) -> usize {
        self.sizes[0]
    }

    pub fn experts(&self) -> usize {
        self.sizes[2]
    }

    pub fn elements(&self) -> usize {
        self.sizes.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.kind.bytes(self.elements())
    }

    /// The `N` of a name that starts with `blk.N`.
    pub fn layer(&self) -> Option<u64> {
        let number = self.name.strip_prefix("blk.")?.split('.').next()?;
        number.parse().ok()
    }
}

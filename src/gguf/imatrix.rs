//! llama-imatrix's files, which say how much each column of a weight matters. They can be large, so
//! values are read when they are needed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use super::header::{MAX_NAME_BYTES, TensorInfo};
use super::input::{GgufFile, tensor_file};
use super::model::Role;
use super::scanner::Scanner;
use super::shards::Shards;
use super::types::TensorType;
use crate::file::{
    FileError, Importance, ImportanceSource, Rectangle, Result, StoredTensor, TensorFile, limits,
};

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
/// How many values are checked at once.
const CHECKED_VALUES: usize = 1 << 16;

pub(crate) struct Imatrix {
    pub(super) file: TensorFile,
    /// By the name of the weight.
    entries: BTreeMap<String, Entry>,
    /// What the file calls its first text.
    pub(super) dataset: Option<Vec<u8>>,
    /// How many pieces of text it has seen.
    pub(super) chunks: u32,
}

/// One weight's sums of squared inputs: a value for each column of each expert.
pub(super) struct Entry {
    /// The tensor's number in the file.
    sums: usize,
    values: usize,
    counts: Counts,
}

/// What the sums are divided by.
enum Counts {
    /// The tensor with this number has a count for each run of so many values.
    Stored {
        tensor: usize,
        run: usize,
    },
    All(f32),
}

impl Imatrix {
    /// Opens a GGUF imatrix, or one in the older format of `.dat` files.
    pub fn open(path: &Path) -> Result<Self> {
        let imatrix = if GgufFile::is_at(path) {
            Self::of_gguf(GgufFile::open(path)?)?
        } else {
            Self::of_dat(path)?
        };
        for (name, entry) in &imatrix.entries {
            for start in (0..entry.values).step_by(CHECKED_VALUES) {
                let values =
                    imatrix.read(entry, start..entry.values.min(start + CHECKED_VALUES))?;
                let flaw = if !values.iter().all(|value| value.is_finite()) {
                    "a NaN or an infinity"
                } else if values.iter().any(|&value| value < 0.0) {
                    "a negative sum of squares"
                } else {
                    continue;
                };
                return Err(imatrix.file.unusable(format!("has {flaw} for {name:?}")));
            }
        }
        Ok(imatrix)
    }

    fn of_gguf(gguf: GgufFile) -> Result<Self> {
        let numbers = BTreeMap::from_iter(gguf.tensors.iter().map(|own| &*own.name).zip(0..));
        let mut entries = BTreeMap::new();
        for (sums, tensor) in gguf.tensors.iter().enumerate() {
            let Some(name) = tensor.name.strip_suffix(SUMS) else {
                continue;
            };
            let [run, runs, ..] = tensor.sizes;
            let counts = numbers
                .get(&*format!("{name}{COUNTS}"))
                .copied()
                .filter(|&number| {
                    let counts: &TensorInfo = &gguf.tensors[number];
                    [tensor.kind, counts.kind] == [TensorType::F32; 2]
                        && tensor.rank() <= 2
                        && counts.elements() >= runs
                });
            let Some(counts) = counts else {
                let problem =
                    format!("is damaged: the sums for {name:?} have no counts that suit them");
                return Err(gguf.data.unusable(problem));
            };
            let entry = Entry {
                sums,
                values: tensor.elements(),
                counts: Counts::Stored {
                    tensor: counts,
                    run,
                },
            };
            entries.insert(name.to_owned(), entry);
        }
        if entries.is_empty() {
            return Err(gguf
                .data
                .unusable("is a GGUF file, but no imatrix; llama-imatrix makes one"));
        }
        Ok(Self {
            entries,
            dataset: gguf.keys.string("imatrix.datasets").map(<[u8]>::to_vec),
            chunks: gguf.keys.number("imatrix.chunk_count").unwrap_or(0) as u32,
            file: gguf.data,
        })
    }

    /// All numbers in such a file have 32 bits, and a text follows its length:
    ///
    /// ```text
    /// | entries | for each: name, calls, values, f32s | perhaps chunks and the dataset's name |
    /// ```
    fn of_dat(path: &Path) -> Result<Self> {
        let mut scanner = Scanner::open(path, "an imatrix")?;
        let read = |scanner: &mut Scanner| {
            let count = scanner.u32()? as usize;
            if !(1..=limits::GGUF_TENSORS).contains(&count) {
                return Err(scanner.damaged("it has no entries, or too many"));
            }
            let entries = Result::<Vec<_>>::from_iter((0..count).map(|_| read_dat_entry(scanner)))?;
            if scanner.position == scanner.length {
                return Ok((entries, 0, None));
            }
            let chunks = scanner.u32()?;
            let length = scanner.u32()?;
            Ok((entries, chunks, Some(scanner.bytes(length.into())?)))
        };
        // The format has no signature, so a damaged file looks like any other.
        let (found, chunks, dataset) = read(&mut scanner).map_err(|error| match error {
            FileError::Unusable { .. } => {
                scanner.unusable("is no imatrix, or a damaged one; llama-imatrix makes one")
            }
            other => other,
        })?;
        let mut entries = BTreeMap::new();
        let mut tensors = Vec::new();
        for (sums, (tensor, offset, calls)) in found.into_iter().enumerate() {
            let entry = Entry {
                sums,
                values: tensor.elements(),
                counts: Counts::All(calls.max(1) as f32),
            };
            entries.insert(tensor.name.clone(), entry);
            tensors.push((tensor, offset));
        }
        let mut shards = Shards::default();
        shards.push(path, scanner.length);
        Ok(Self {
            file: tensor_file(path, &tensors, shards)?,
            entries,
            dataset,
            chunks,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The entry for a weight, if there is one. It must have so many values.
    pub(super) fn entry(&self, name: &str, values: usize) -> Result<Option<&Entry>> {
        match self.entries.get(name) {
            // Some imatrices have the embedding's entry by token.
            Some(entry) if entry.values != values && Role::of(name) == Role::Embedding => Ok(None),
            Some(entry) if entry.values != values => Err(self.file.unusable(format!(
                "is for another model: it has {} values for {name:?}, which takes {values}",
                entry.values
            ))),
            found => Ok(found),
        }
    }

    /// Refuses a file that has no entry for any of a model's tensors.
    pub(super) fn expect_any<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
        if names.any(|name| self.entries.contains_key(name)) {
            Ok(())
        } else {
            Err(self
                .file
                .unusable("is for another model: it names none of this one's tensors"))
        }
    }

    /// Some of an entry's mean squares. They are 1 for an expert that no token has reached.
    pub(super) fn read(&self, entry: &Entry, range: Range<usize>) -> Result<Vec<f32>> {
        let mut values = self.floats(entry.sums, range.clone())?;
        match entry.counts {
            Counts::All(count) => values.iter_mut().for_each(|sum| *sum /= count),
            Counts::Stored { .. } if range.is_empty() => {}
            Counts::Stored { tensor, run } => {
                let first = range.start / run;
                let counts = self.floats(tensor, first..range.end.div_ceil(run))?;
                for (index, sum) in range.zip(&mut values) {
                    let count = counts[index / run - first];
                    *sum = if count > 0.0 { *sum / count } else { 1.0 };
                }
            }
        }
        Ok(values)
    }

    fn floats(&self, tensor: usize, range: Range<usize>) -> Result<Vec<f32>> {
        let mut values = vec![0.0; range.len()];
        let rectangle = Rectangle::contiguous(4 * range.start, 4 * range.len());
        let stored = StoredTensor {
            input: &self.file,
            entry: &self.file.entries[tensor],
        };
        stored.read(rectangle, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}

impl ImportanceSource for Imatrix {
    fn importance(&self, tensor: StoredTensor) -> Result<Option<Importance>> {
        let declared = &tensor.entry.declared;
        let (experts, columns) = match declared.shape[..] {
            [_, columns @ (1..)] => (1, columns),
            [.., experts @ (1..), _, columns @ (1..)] => (experts, columns),
            _ => return Ok(None),
        };
        let Some(entry) = self.entry(&declared.name, experts.saturating_mul(columns))? else {
            return Ok(None);
        };
        let values = self.read(entry, 0..entry.values)?;
        Ok(Some(Importance::new(
            values.chunks(columns).map(<[f32]>::to_vec),
        )))
    }
}

/// An entry's sums, their offset, and how many calls they cover.
fn read_dat_entry(scanner: &mut Scanner) -> Result<(TensorInfo, u64, i32)> {
    let length = scanner.u32()?;
    let name = scanner.name("tensor", length.into(), MAX_NAME_BYTES)?;
    let calls = scanner.u32()?.cast_signed();
    let tensor = TensorInfo {
        name,
        kind: TensorType::F32,
        sizes: [scanner.u32()? as usize, 1, 1, 1],
    };
    let offset = scanner.position;
    scanner.skip(tensor.bytes() as u64)?;
    Ok((tensor, offset, calls))
}

//! Writes and reads the files of `narrowcast quantize`, for tensors that are in memory.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use crate::file::{
    Declaration, Declarations, Encoded, MANIFEST_KEY, Method, OutputFile, OutputKind, Privacy,
    Rectangle, Result, StagedFile, TensorFile, claim_parts, manifest,
};
use crate::{Dtype, FileError, Outputs, Packing, Recipe, ScaleLayout};

/// What a file says about one quantized tensor.
pub struct QuantizedEntry {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub recipe: Recipe,
    pub packing: Packing,
    pub scale_layout: ScaleLayout,
    pub outputs: Outputs,
    pub is_stack: bool,
    pub is_version_1: bool,
}

/// A tensor's name, the safetensors name of its type, and its shape.
pub type PlainEntry = (String, String, Vec<usize>);

/// A file being written. Dropping it leaves the destination as it was.
pub struct FileWriter {
    path: PathBuf,
    file: OutputFile,
    sizes: BTreeMap<String, u64>,
}

impl FileWriter {
    pub fn create(
        path: &Path,
        quantized: Vec<QuantizedEntry>,
        plain: Vec<PlainEntry>,
        mut metadata: BTreeMap<String, String>,
    ) -> Result<Self> {
        let refused = |reason: String| FileError::refused(path, reason);
        let quantized = Vec::from_iter(quantized.into_iter().map(Encoded::from));
        let mut declared = Vec::new();
        for tensor in &quantized {
            if tensor.method.packing == Packing::Ggml {
                return Err(refused("only GGUF files hold ggml's blocks".into()));
            }
            declared.extend(tensor.arrays()?.into_iter().map(|(_, array)| array));
        }
        for (name, dtype, shape) in plain {
            let dtype = serde_json::from_value(dtype.into());
            let dtype = dtype.map_err(|error| refused(error.to_string()))?;
            declared.push(Declaration { name, dtype, shape });
        }
        if metadata.contains_key(MANIFEST_KEY) {
            return Err(refused(format!(
                "the key `{MANIFEST_KEY}` of its metadata is for the recipes"
            )));
        }
        if !quantized.is_empty() {
            let text = manifest::write(quantized.iter(), None).map_err(refused)?;
            metadata.insert(MANIFEST_KEY.to_owned(), text);
        }
        let sizes = declared.iter().map(|own| (own.name.clone(), own.bytes()));
        let sizes = sizes.collect();
        let staged = StagedFile::create(path, OutputKind::Tensors, &Privacy::default())?;
        Ok(Self {
            path: path.to_owned(),
            file: OutputFile::in_file(staged, &metadata, Declarations::new(declared))?,
            sizes,
        })
    }

    /// The name of a tensor that is still to be written.
    pub fn next_name(&self) -> Option<&str> {
        self.sizes.keys().next().map(String::as_str)
    }

    /// Writes the tensor that [`next_name`](Self::next_name) names.
    pub fn write_next(&mut self, bytes: &[u8]) -> Result<()> {
        match self.sizes.pop_first() {
            Some((name, size)) if size == bytes.len() as u64 => {
                self.file
                    .write(&name, Rectangle::contiguous(0, bytes.len()), bytes)
            }
            Some((name, size)) => Err(FileError::refused(
                &self.path,
                format!("{name:?} takes {size} bytes, not {}", bytes.len()),
            )),
            None => Err(FileError::refused(&self.path, "every tensor is written")),
        }
    }

    /// Puts the file in place.
    pub fn finish(self) -> Result<()> {
        self.file.finish().map(drop)
    }
}

/// An open file, whose parts are known to match its metadata.
pub struct FileReader {
    file: TensorFile,
    pub quantized: Vec<QuantizedEntry>,
}

impl FileReader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = TensorFile::open(path)?;
        let quantized = match file.metadata.contains_key(MANIFEST_KEY) {
            true => manifest::read(&file)?,
            false => Vec::new(),
        };
        let by_name = file.entries.iter().map(|own| (&*own.declared.name, own));
        let mut unclaimed: HashMap<_, _> = by_name.collect();
        for tensor in &quantized {
            claim_parts(&file, tensor, &mut unclaimed)?;
        }
        Ok(Self {
            quantized: quantized.into_iter().map(QuantizedEntry::from).collect(),
            file,
        })
    }

    /// Every tensor, parts too, with its size.
    pub fn tensors(&self) -> impl Iterator<Item = (PlainEntry, usize)> {
        self.file.entries.iter().map(|entry| {
            let Declaration { name, dtype, shape } = entry.declared.clone();
            ((name, dtype.to_string(), shape), entry.bytes)
        })
    }

    /// Fills a buffer of the size of one of the [`tensors`](Self::tensors).
    pub fn read(&self, name: &str, buffer: &mut [u8]) -> Result<()> {
        let missing = || self.file.unusable(format!("has no tensor {name:?}"));
        let tensor = self.file.tensor(name).ok_or_else(missing)?;
        tensor.read(Rectangle::contiguous(0, buffer.len()), buffer)
    }
}

impl From<QuantizedEntry> for Encoded {
    fn from(entry: QuantizedEntry) -> Self {
        Self {
            name: entry.name,
            dtype: entry.dtype,
            shape: entry.shape,
            method: Method {
                recipe: entry.recipe,
                packing: entry.packing,
                scale_layout: entry.scale_layout,
                outputs: entry.outputs,
                stacks: entry.is_stack,
                is_version_1: entry.is_version_1,
            },
        }
    }
}

impl From<Encoded> for QuantizedEntry {
    fn from(tensor: Encoded) -> Self {
        Self {
            is_stack: tensor.is_stack(),
            name: tensor.name,
            dtype: tensor.dtype,
            shape: tensor.shape,
            recipe: tensor.method.recipe,
            packing: tensor.method.packing,
            scale_layout: tensor.method.scale_layout,
            outputs: tensor.method.outputs,
            is_version_1: tensor.method.is_version_1,
        }
    }
}

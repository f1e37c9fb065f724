//! The statistics that `narrowcast.torch.calibrate` records. `docs/calibration.md` describes the
//! format.

mod matching;
mod write;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype as StoredType;

use self::matching::Index;
pub(crate) use self::matching::{Match, SAMPLE_LENGTH, WeightSample};
pub use self::write::{Statistic, expect_room_for_calibration, write_calibration};
use super::{CALIBRATION_KEY, Rectangle, Result, StoredTensor, TensorFile, limits};

const VERSION: u32 = 1;
const MEAN_SQUARE: &str = "input_mean_square";
pub(crate) const MAKE_ONE: &str = "`narrowcast calibrate` makes one";

/// An open file of statistics. The mean squares stay in it until they are needed.
pub(crate) struct Calibration {
    pub file: TensorFile,
    layers: Vec<LayerInputs>,
    index: Index,
    caches: HashMap<String, CacheAmax>,
}

/// What one layer, or one expert of a stack, got as its input.
pub(crate) struct LayerInputs {
    /// The name that the module, or the stack, had in PyTorch.
    pub name: Arc<str>,
    expert: Option<usize>,
    columns: usize,
    /// Zero if no token reached the layer.
    pub amax: f32,
    /// The start of the weight's first row, and that of its middle row.
    samples: [Vec<f32>; 2],
}

/// The largest magnitudes that an attention module put into the cache.
#[derive(Clone, Copy, Default)]
pub(crate) struct CacheAmax {
    pub keys: f32,
    pub values: f32,
}

pub(crate) fn is_calibration(file: &TensorFile) -> bool {
    file.metadata.contains_key(CALIBRATION_KEY)
}

impl Calibration {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(TensorFile::open(path)?)
    }

    pub fn new(file: TensorFile) -> Result<Self> {
        let Some(version) = file.metadata.get(CALIBRATION_KEY) else {
            return Err(file.unusable(format!("is not a calibration file; {MAKE_ONE}")));
        };
        if !matches!(version.parse(), Ok(1..=VERSION)) {
            return Err(file.unusable(format!(
                "is a calibration file of version {version:?}, and this release reads up to {VERSION}"
            )));
        }
        let mut layers = Vec::new();
        let mut caches = HashMap::new();
        for tensor in file.tensors() {
            match tensor.entry.declared.name.rsplit_once('.') {
                Some((name, MEAN_SQUARE)) => read_layers(tensor, name, &mut layers)?,
                Some((name, "key_amax")) => {
                    let amax = |field| magnitudes(field_of(&file, name, field, &[])?, 0, 1);
                    let keys = amax("key_amax")?[0];
                    let values = amax("value_amax")?[0];
                    caches.insert(name.to_owned(), CacheAmax { keys, values });
                }
                _ => {}
            }
        }
        Ok(Self {
            index: Index::new(&layers),
            file,
            layers,
            caches,
        })
    }

    /// The mean square of each of a layer's inputs.
    pub fn mean_squares(&self, layer: &LayerInputs) -> Result<Vec<f32>> {
        let name = format!("{}.{MEAN_SQUARE}", layer.name);
        let tensor = self
            .file
            .tensor(&name)
            .expect("a layer comes from this tensor");
        let start = layer.expert.unwrap_or(0) * layer.columns;
        magnitudes(tensor, start, layer.columns)
    }

    /// The keys and values of the attention module that had this name in PyTorch.
    pub fn cache(&self, module: &str) -> Option<CacheAmax> {
        self.caches.get(module).copied()
    }
}

/// Adds the layer, or each expert, that a tensor of mean squares stands for.
fn read_layers(squares: StoredTensor, name: &str, layers: &mut Vec<LayerInputs>) -> Result<()> {
    let file = squares.input;
    let shape = &squares.entry.declared.shape[..];
    let (stack @ ([] | [_]), &[columns @ (1..)]) = shape.split_at(shape.len().saturating_sub(1))
    else {
        return Err(damaged(squares, format!("has the shape {shape:?}")));
    };
    field_of(file, name, MEAN_SQUARE, shape)?;
    let count = stack.iter().product::<usize>();
    if layers.len() + count > limits::MODEL_TENSORS || name.len() > limits::NAME_BYTES {
        return Err(file.unusable(format!(
            "passes the limit of {} layers and experts, or of {} bytes in a name",
            limits::MODEL_TENSORS,
            limits::NAME_BYTES
        )));
    }
    let amaxes = magnitudes(field_of(file, name, "input_amax", stack)?, 0, count)?;
    let length = columns.min(SAMPLE_LENGTH);
    let samples = field_of(file, name, "weight_sample", &[stack, &[2, length]].concat())?;
    let samples = floats(samples, 0, count * 2 * length)?;
    let name = Arc::<str>::from(name);
    let pairs = samples.chunks_exact(2 * length);
    layers.extend(
        (0..)
            .zip(amaxes)
            .zip(pairs)
            .map(|((expert, amax), pair)| LayerInputs {
                name: Arc::clone(&name),
                expert: stack.first().map(|_| expert),
                columns,
                amax,
                samples: [pair[..length].to_vec(), pair[length..].to_vec()],
            }),
    );
    Ok(())
}

/// One of a module's tensors, which must be f32 and of this shape.
fn field_of<'a>(
    file: &'a TensorFile,
    module: &str,
    field: &str,
    shape: &[usize],
) -> Result<StoredTensor<'a>> {
    let name = format!("{module}.{field}");
    let Some(tensor) = file.tensor(&name) else {
        return Err(file.unusable(format!("is damaged: it lacks {name:?}")));
    };
    let declared = &tensor.entry.declared;
    if declared.dtype != StoredType::F32 || declared.shape != shape {
        let problem = format!(
            "is {} of shape {:?}, and not F32 of shape {shape:?}",
            declared.dtype, declared.shape
        );
        return Err(damaged(tensor, problem));
    }
    Ok(tensor)
}

fn floats(tensor: StoredTensor, start: usize, count: usize) -> Result<Vec<f32>> {
    let mut words = vec![[0; size_of::<f32>()]; count];
    let bytes = words.as_flattened_mut();
    tensor.read(
        Rectangle::contiguous(start * size_of::<f32>(), bytes.len()),
        bytes,
    )?;
    Ok(words.into_iter().map(f32::from_le_bytes).collect())
}

fn magnitudes(tensor: StoredTensor, start: usize, count: usize) -> Result<Vec<f32>> {
    let values = floats(tensor, start, count)?;
    match values
        .iter()
        .find(|value| !(0.0..=f32::MAX).contains(*value))
    {
        Some(value) => Err(damaged(tensor, format!("holds {value}"))),
        None => Ok(values),
    }
}

fn damaged(tensor: StoredTensor, problem: String) -> super::FileError {
    let name = &tensor.entry.declared.name;
    tensor
        .input
        .unusable(format!("is damaged: {name:?} {problem}"))
}

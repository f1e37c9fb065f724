//! Finds a stored weight's statistics.
//!
//! A module's name in PyTorch often differs from its weight's in a file: loaders rename, wrap and
//! stack modules. So the statistics hold a few values of each weight. Those find a renamed layer,
//! and tell a model from another of the same shapes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Calibration, LayerInputs};
use crate::Dtype;
use crate::file::{
    FileError, Importance, ImportanceSource, Rectangle, Result, StoredTensor, limits,
};
use crate::layout::read_entry;

/// So many values of a row are kept. They share a scale in every FP8 checkpoint.
pub(crate) const SAMPLE_LENGTH: usize = 32;
/// How far a sample may be from the file's values, as a share of their length. A model may be
/// loaded in another type than it is stored in, and this is twice bf16's rounding.
const ROUNDING: f64 = 1.0 / 128.0;
/// The same for E4M3, between samples of length one.
const FP8_ROUNDING: f64 = 1.0 / 8.0;
/// What f16 can lose of a sample of tiny values.
const UNDERFLOW: f64 = 2e-7;
/// If more layers than this look alike, a sample tells nothing.
const MOST_ALIKE: usize = 64;

/// The start of a stored weight's first row.
pub(crate) struct WeightSample {
    columns: usize,
    values: Vec<f32>,
    /// A module of an FP8 model may have held codes, or the values before they were rounded.
    is_fp8: bool,
}

impl WeightSample {
    /// `read` fills a buffer with so many values of this type.
    pub fn read(
        columns: usize,
        (dtype, is_fp8): (Dtype, bool),
        read: impl FnOnce(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let length = columns.min(SAMPLE_LENGTH);
        let mut bytes = vec![0; length * dtype.size()];
        read(length, &mut bytes)?;
        let format = dtype.format();
        let values = (0..length).map(|at| format.decode(read_entry(&bytes, at, format.bits())));
        Ok(Self {
            columns,
            values: values.collect(),
            is_fp8,
        })
    }

    fn is_of(&self, layer: &LayerInputs) -> bool {
        layer.columns == self.columns && layer.samples.iter().any(|own| self.is_near(own))
    }

    fn is_near(&self, other: &[f32]) -> bool {
        let length = |values: &mut dyn Iterator<Item = f64>| values.fold(0.0, f64::hypot);
        let [own_length, other_length] =
            [&self.values[..], other].map(|values| length(&mut values.iter().map(|&x| x.into())));
        let (gain, share) = match self.is_fp8 {
            true => (
                own_length / other_length.max(f64::MIN_POSITIVE),
                FP8_ROUNDING,
            ),
            false => (1.0, ROUNDING),
        };
        let pairs = self.values.iter().zip(other);
        let distance = length(&mut pairs.map(|(&a, &b)| f64::from(a) - gain * f64::from(b)));
        distance <= share * own_length + UNDERFLOW
    }
}

/// What the statistics say of a stored weight.
pub(crate) enum Match<'a> {
    Found(&'a LayerInputs),
    Absent,
    /// They have a layer of that name, with other weights.
    Conflict,
}

/// A row's length, and the signs at its start, which no rounding changes.
type Signs = (usize, u32);

fn signs(columns: usize, values: &[f32]) -> Signs {
    let push = |bits: u32, value: &f32| bits << 1 | u32::from(value.is_sign_negative());
    (columns, values.iter().fold(0, push))
}

/// The numbers in a name, which are those of its block and its expert.
fn numbers(name: &str) -> Vec<usize> {
    name.split('.')
        .filter_map(|part| part.parse().ok())
        .collect()
}

fn end(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

impl LayerInputs {
    fn numbers(&self) -> Vec<usize> {
        let mut own = numbers(&self.name);
        own.extend(self.expert);
        own
    }
}

#[derive(Default)]
pub(super) struct Index {
    by_name: HashMap<Arc<str>, usize>,
    /// Each layer is here with its numbers, and without. Those tell copies of a weight apart, as in
    /// a model whose blocks or experts started as one.
    by_signs: HashMap<(Signs, Option<Vec<usize>>), Vec<usize>>,
}

impl Index {
    pub fn new(layers: &[LayerInputs]) -> Self {
        let mut index = Self::default();
        for (place, layer) in layers.iter().enumerate() {
            if layer.expert.is_none() {
                index.by_name.insert(Arc::clone(&layer.name), place);
            }
            let own = layer.numbers();
            for sample in &layer.samples {
                for own in [Some(own.clone()), None] {
                    let key = (signs(layer.columns, sample), own);
                    let alike = index.by_signs.entry(key).or_default();
                    if alike.last() != Some(&place) {
                        alike.push(place);
                    }
                }
            }
        }
        index
    }
}

impl Calibration {
    /// `name` is the layer's in a file; an expert's has the expert's number in it. `may_renumber`
    /// says whether a loader may have given the model's blocks other numbers.
    pub fn find(&self, name: &str, sample: &WeightSample, may_renumber: bool) -> Match<'_> {
        let named = self
            .index
            .by_name
            .get(name)
            .map(|&place| &self.layers[place]);
        if let Some(layer) = named.filter(|layer| sample.is_of(layer)) {
            return Match::Found(layer);
        }
        // A layer of this name, and this weight in another block, are signs of a pruned model.
        let anywhere = (named.is_none() || may_renumber).then_some(None);
        let found = [Some(numbers(name))]
            .into_iter()
            .chain(anywhere)
            .find_map(|numbers| {
                let key = (signs(sample.columns, &sample.values), numbers);
                let alike = self.index.by_signs.get(&key)?;
                let alike = alike.iter().filter(|_| alike.len() <= MOST_ALIKE);
                let alike = alike.map(|&place| &self.layers[place]);
                let same = Vec::from_iter(alike.filter(|layer| sample.is_of(layer)));
                let has_same_end = |layer: &&LayerInputs| end(&layer.name) == end(name);
                match same[..] {
                    [layer] => Some(layer),
                    _ => only(same.into_iter().filter(has_same_end)),
                }
            });
        match (found, named) {
            // A loader may give one layer the name that another has in the file.
            (Some(layer), _) => Match::Found(layer),
            (None, Some(_)) => Match::Conflict,
            (None, None) => Match::Absent,
        }
    }

    /// Finds the conflicts of renamed layers, which [`find`](Self::find) takes to be absent. Such a
    /// weight leaves a layer of its own kind and place without any weight.
    pub fn expect_unchanged(
        &self,
        found: &[&LayerInputs],
        absent: &[(String, WeightSample)],
    ) -> Result<()> {
        let found = HashSet::<_>::from_iter(found.iter().map(|layer| (&layer.name, layer.expert)));
        let left = self
            .layers
            .iter()
            .filter(|layer| !found.contains(&(&layer.name, layer.expert)));
        let left = HashMap::<_, _>::from_iter(left.map(|layer| {
            // A stack's name is that of none of its projections in a file.
            let end = layer.expert.is_none().then(|| end(&layer.name));
            ((layer.numbers(), layer.columns, end), layer)
        }));
        let is_changed = |(name, sample): &&(String, WeightSample)| {
            let in_place = |end| left.get(&(numbers(name), sample.columns, end));
            in_place(Some(end(name)))
                .or(in_place(None))
                .is_some_and(|layer| !sample.is_of(layer))
        };
        absent
            .iter()
            .find(is_changed)
            .map_or(Ok(()), |(name, _)| Err(self.conflict(name)))
    }

    /// The error for a [`Match::Conflict`].
    pub fn conflict(&self, layer: &str) -> FileError {
        self.is_for_another_model(&format!("its `{layer}` had other weights"))
    }

    pub fn is_for_another_model(&self, evidence: &str) -> FileError {
        self.file.unusable(format!(
            "was recorded on another model: {evidence}; run `narrowcast calibrate` on this one"
        ))
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

impl ImportanceSource for Calibration {
    fn importance(&self, tensor: StoredTensor) -> Result<Option<Importance>> {
        let declared = &tensor.entry.declared;
        let name = declared
            .name
            .strip_suffix(".weight")
            .unwrap_or(&declared.name);
        let (Some(dtype), [stack @ .., rows @ (1..), columns @ (1..)]) =
            (tensor.entry.wide_type(), &declared.shape[..])
        else {
            return Ok(None);
        };
        let names = match *stack {
            [] => vec![name.to_owned()],
            [experts @ 1..=limits::MODEL_TENSORS] => {
                Vec::from_iter((0..experts).map(|expert| format!("{name}.{expert}")))
            }
            _ => return Ok(None),
        };
        let mut found = Vec::new();
        for (matrix, name) in names.iter().enumerate() {
            let start = matrix * rows * columns * dtype.size();
            let sample = WeightSample::read(*columns, (dtype, false), |_, bytes| {
                tensor.read(Rectangle::contiguous(start, bytes.len()), bytes)
            })?;
            found.push(match self.find(name, &sample, true) {
                Match::Found(layer) => Some(self.mean_squares(layer)?),
                Match::Absent => None,
                Match::Conflict => return Err(self.conflict(name)),
            });
        }
        let has_any = found.iter().any(Option::is_some);
        let rows = found
            .into_iter()
            .map(|row| row.unwrap_or_else(|| vec![0.0; *columns]));
        Ok(has_any.then(|| Importance::new(rows)))
    }
}

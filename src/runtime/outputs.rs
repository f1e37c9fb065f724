//! Buffers for the recipe's outputs that a caller did not bring.

use narrowcast_ir::{Extra, Per};

use super::{Call, Element, TensorMut};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) struct OwnedOutput {
    extra: Extra,
    shape: Vec<usize>,
    /// Words, so that the values are aligned whatever their type is.
    words: Vec<u32>,
    bytes: usize,
}

impl OwnedOutput {
    /// One for each output that the call lacks, for a tensor of this shape.
    pub fn allocate_missing(call: &Call, shape: &[usize]) -> Result<Vec<Self>> {
        let allocate = |extra: &Extra| {
            let count = call.values(&extra.name, shape)?;
            let bytes = count * extra.dtype.size();
            let words = bytemuck::try_zeroed_vec(bytes.div_ceil(size_of::<u32>()))
                .map_err(|()| Error::TooLarge(shape.to_vec()))?;
            Ok(Self {
                extra: extra.clone(),
                shape: match extra.per {
                    Per::Element => shape.to_vec(),
                    _ => vec![count],
                },
                words,
                bytes,
            })
        };
        call.missing_outputs().map(allocate).collect()
    }

    pub fn lend_all<'a>(outputs: &'a mut [Self], call: Call<'a>) -> Result<Call<'a>> {
        outputs.iter_mut().try_fold(call, |call, output| {
            let bytes = &mut bytemuck::cast_slice_mut(&mut output.words)[..output.bytes];
            let tensor = TensorMut::from_bytes(bytes, output.extra.dtype, &output.shape)?;
            Ok(call.output(&output.extra.name, tensor))
        })
    }

    pub fn name(&self) -> &str {
        &self.extra.name
    }

    pub fn values<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.extra.dtype {
            return Err(Error::Extra {
                name: self.extra.name.clone(),
                problem: format!("holds {}, not {}", self.extra.dtype, T::DTYPE),
            });
        }
        Ok(&bytemuck::cast_slice(&self.words)[..self.bytes / size_of::<T>()])
    }
}

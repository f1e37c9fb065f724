//! The convenient calls, which allocate their results.

use narrowcast_ir::{Dtype, Operation, Part, Recipe};

use super::{Element, Kernel, Parts, RunOptions, Tensor, TensorMut};
use crate::{Backend, Error, Layout, Packing, Result};

/// Quantizes contiguous values of the given shape, with a cached kernel and every default.
pub fn quantize<T: Element>(values: &[T], shape: &[usize], recipe: &Recipe) -> Result<Quantized> {
    Kernel::new(recipe, Operation::Quantize, T::DTYPE)?
        .quantize(Tensor::new(values, shape)?, &RunOptions::new())
}

/// The values that [`quantize`] and [`Quantized::dequantize`] would give, from one fused kernel.
pub fn fake_quantize<T: Element>(values: &[T], shape: &[usize], recipe: &Recipe) -> Result<Vec<T>> {
    let kernel = Kernel::new(recipe, Operation::FakeQuantize, T::DTYPE)?;
    let input = Tensor::new(values, shape)?;
    let mut output = zeroed(values.len(), shape)?;
    kernel.fake_quantize_into(input, TensorMut::new(&mut output, shape)?, &RunOptions::new())?;
    Ok(output)
}

fn zeroed<T: Element>(length: usize, shape: &[usize]) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(length).map_err(|()| Error::TooLarge(shape.to_vec()))
}

impl Kernel {
    /// As [`quantize_into`](Self::quantize_into), into new buffers.
    pub fn quantize(&self, input: Tensor, options: &RunOptions) -> Result<Quantized> {
        let layout = self.layout(input.shape())?;
        let mut parts = Parts::allocate(&layout)?;
        self.quantize_into(input, parts.as_mut_slices(), options)?;
        Ok(Quantized {
            recipe: self.recipe().clone(),
            input: input.dtype(),
            shape: input.shape().to_vec(),
            packing: self.spec().packing,
            backend: self.backend(),
            layout,
            parts,
        })
    }
}

/// A quantized tensor that owns its parts and knows its recipe.
#[derive(Clone, Debug)]
pub struct Quantized {
    recipe: Recipe,
    input: Dtype,
    shape: Vec<usize>,
    packing: Packing,
    backend: Backend,
    layout: Layout,
    parts: Parts<Vec<u8>>,
}

impl Quantized {
    /// The recipe that made it.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The type of the original tensor.
    pub fn dtype(&self) -> Dtype {
        self.input
    }

    /// How its codes share bytes.
    pub fn packing(&self) -> Packing {
        self.packing
    }

    /// The shape of the original tensor.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Where each code is in each part.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The bytes of one part, if the recipe stores it.
    pub fn part(&self, part: Part) -> Option<&[u8]> {
        self.parts.get(part).map(Vec::as_slice)
    }

    /// The bytes of the elements' codes.
    pub fn codes(&self) -> &[u8] {
        self.part(Part::Codes).unwrap_or_default()
    }

    /// The bytes of the tiles' scales; empty if the recipe has none.
    pub fn scales(&self) -> &[u8] {
        self.part(Part::Scales).unwrap_or_default()
    }

    /// Gives up the buffers.
    pub fn into_parts(self) -> Parts<Vec<u8>> {
        self.parts
    }

    /// The values that the parts stand for, as any wide type.
    pub fn dequantize<T: Element>(&self) -> Result<Vec<T>> {
        let builder = Kernel::builder(&self.recipe, Operation::Dequantize, self.input);
        let kernel = builder.output(T::DTYPE).packing(self.packing).backend(self.backend).compile()?;
        let mut values = zeroed(self.layout.rows() * self.layout.columns(), &self.shape)?;
        kernel.dequantize_into(
            self.parts.as_slices(),
            TensorMut::new(&mut values, &self.shape)?,
            &RunOptions::new(),
        )?;
        Ok(values)
    }
}

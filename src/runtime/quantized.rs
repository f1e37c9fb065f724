//! The convenient calls, which allocate their results.

use narrowcast_ir::{Dtype, Operation, Outputs, Part, Recipe};

use super::engine::Groups;
use super::{Call, Element, Kernel, KernelBuilder, Parts, RunOptions, Tensor, TensorMut};
use crate::spec::Spec;
use crate::{Backend, Error, Layout, Packing, Result};

/// Quantizes contiguous values of the given shape, with a cached kernel and every default.
pub fn quantize<T: Element>(values: &[T], shape: &[usize], recipe: &Recipe) -> Result<Quantized> {
    Kernel::new(recipe, Operation::Quantize, T::DTYPE)?
        .quantize(Tensor::new(values, shape)?, &RunOptions::new())
}

/// The values that [`quantize`] and [`Quantized::dequantize`] would give, from one fused kernel.
pub fn fake_quantize<T: Element>(values: &[T], shape: &[usize], recipe: &Recipe) -> Result<Vec<T>> {
    let kernel = Kernel::builder(recipe, Operation::FakeQuantize, T::DTYPE)
        .rotated(false)
        .compile()?;
    let input = Tensor::new(values, shape)?;
    let mut output = zeroed(values.len(), shape)?;
    kernel.fake_quantize_into(
        input,
        TensorMut::new(&mut output, shape)?,
        &RunOptions::new(),
    )?;
    Ok(output)
}

fn zeroed<T: Element>(length: usize, shape: &[usize]) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(length).map_err(|()| Error::TooLarge(shape.to_vec()))
}

impl Kernel {
    /// As [`quantize_into`](Self::quantize_into), into new buffers.
    pub fn quantize(&self, input: Tensor, options: &RunOptions) -> Result<Quantized> {
        self.call().quantize(input, options)
    }
}

impl Call<'_> {
    /// As [`Kernel::quantize`].
    pub fn quantize(self, input: Tensor, options: &RunOptions) -> Result<Quantized> {
        let kernel = self.kernel;
        let groups = self.groups;
        let layout = self.layout(input.shape())?;
        let mut parts = Parts::allocate(&layout)?;
        self.quantize_into(input, parts.as_mut_slices(), options)?;
        Ok(Quantized {
            spec: kernel.spec().clone(),
            shape: input.shape().to_vec(),
            backend: kernel.backend(),
            matrices: if let Some(Groups::Stack(count)) = groups {
                Some(count)
            } else {
                None
            },
            group_ends: if let Some(Groups::Ends(ends)) = groups {
                Some(ends.to_vec())
            } else {
                None
            },
            layout,
            parts,
        })
    }
}

/// A quantized tensor that owns its parts and knows its recipe.
#[derive(Clone, Debug)]
pub struct Quantized {
    spec: Spec,
    shape: Vec<usize>,
    backend: Backend,
    matrices: Option<usize>,
    group_ends: Option<Vec<u32>>,
    layout: Layout,
    parts: Parts<Vec<u8>>,
}

impl Quantized {
    /// The recipe that quantized the tensor.
    pub fn recipe(&self) -> &Recipe {
        &self.spec.signature.recipe
    }

    /// The type of the original tensor.
    pub fn dtype(&self) -> Dtype {
        self.spec.signature.input
    }

    /// How the codes share bytes.
    pub fn packing(&self) -> Packing {
        self.spec.packing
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

    /// An estimate of the values that were quantized, as any wide type, with any rotation undone.
    /// Of two outputs it takes that of the rows. It refuses a transposed output alone, whose parts
    /// a kernel for the rows of the transposed matrix reads.
    pub fn dequantize<T: Element>(&self) -> Result<Vec<T>> {
        self.values(false)
    }

    /// As [`dequantize`](Self::dequantize), with a recipe's rotation left in the values.
    pub fn dequantize_rotated<T: Element>(&self) -> Result<Vec<T>> {
        self.values(true)
    }

    fn values<T: Element>(&self, is_rotated: bool) -> Result<Vec<T>> {
        let mut spec = self.spec.clone();
        (spec.signature.operation, spec.signature.output) = (Operation::Dequantize, T::DTYPE);
        if spec.signature.outputs.axes().len() > 1 {
            spec.signature.outputs = Outputs::Rows;
        }
        let kernel = KernelBuilder::of(spec)
            .backend(self.backend)
            .rotated(is_rotated)
            .compile()?;
        let mut call = kernel.call();
        call.groups = self
            .matrices
            .map(Groups::Stack)
            .or(self.group_ends.as_deref().map(Groups::Ends));
        let own =
            |parts: Parts<_>, (part, _)| parts.with(part, self.part(part).unwrap_or_default());
        let parts = call.layout(&self.shape)?.parts().fold(Parts::new(), own);
        let mut values = zeroed(self.layout.rows() * self.layout.columns(), &self.shape)?;
        call.dequantize_into(
            parts,
            TensorMut::new(&mut values, &self.shape)?,
            &RunOptions::new(),
        )?;
        Ok(values)
    }
}

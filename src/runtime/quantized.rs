//! The convenient calls, which allocate their results.

use narrowcast_ir::{Dtype, Operation, Outputs, Part, Recipe};

use super::decoded::PartReader;
use super::engine::Groups;
use super::outputs::OwnedOutput;
use super::{Call, Element, Kernel, KernelBuilder, Parts, RunOptions, Tensor, TensorMut};
use crate::spec::Spec;
use crate::{Backend, Error, Layout, Packing, Result};

/// Quantizes contiguous values of the given shape, with a cached kernel and every default. The
/// result [has the recipe's outputs](Quantized::output) too.
#[cfg_attr(
    not(feature = "jit"),
    deprecated = "without the cargo feature `jit`, kernels run on the slow reference evaluator"
)]
pub fn quantize<T: Element>(values: &[T], shape: &[usize], recipe: &Recipe) -> Result<Quantized> {
    Kernel::new(recipe, Operation::Quantize, T::DTYPE)?
        .quantize(Tensor::new(values, shape)?, &RunOptions::new())
}

/// The values that [`quantize`] and [`Quantized::dequantize`] would give, from one fused kernel.
/// The recipe's outputs are dropped.
#[cfg_attr(
    not(feature = "jit"),
    deprecated = "without the cargo feature `jit`, kernels run on the slow reference evaluator"
)]
pub fn fake_quantize<T: Element>(values: &[T], shape: &[usize], recipe: &Recipe) -> Result<Vec<T>> {
    let kernel = Kernel::builder(recipe, Operation::FakeQuantize, T::DTYPE)
        .rotated(false)
        .compile()?;
    let input = Tensor::new(values, shape)?;
    let mut output = zeroed(values.len(), shape)?;
    let mut dropped = OwnedOutput::allocate_missing(&kernel.call(), shape)?;
    OwnedOutput::lend_all(&mut dropped, kernel.call())?.fake_quantize_into(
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
    /// As [`quantize_into`](Self::quantize_into), into new buffers for the parts and for the
    /// recipe's [outputs](Quantized::output).
    pub fn quantize(&self, input: Tensor, options: &RunOptions) -> Result<Quantized> {
        self.call().quantize(input, options)
    }
}

impl Call<'_> {
    /// As [`Kernel::quantize`]. An output that was [given a buffer](Self::output) goes there, and
    /// not into the result.
    pub fn quantize(self, input: Tensor, options: &RunOptions) -> Result<Quantized> {
        let kernel = self.kernel;
        let groups = self.groups;
        let layout = self.layout(input.shape())?;
        let mut parts = Parts::allocate(&layout)?;
        let mut outputs = OwnedOutput::allocate_missing(&self, input.shape())?;
        let call = OwnedOutput::lend_all(&mut outputs, self)?;
        call.quantize_into(input, parts.as_mut_slices(), options)?;
        Ok(Quantized {
            spec: kernel.spec().clone(),
            shape: input.shape().to_vec(),
            backend: kernel.chosen_backend(),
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
            outputs,
        })
    }
}

/// A quantized tensor that owns its parts and knows its recipe.
///
/// It gives each part as the stored bytes, and as the numbers that they stand for.
///
/// ```
/// let recipe = narrowcast::recipe! {
///     recipe r { tile: [1, 2], format: int8, scale: e8m0 = pow2_ceil(amax / 127), output seen per tensor = tensor.amax }
/// };
/// let quantized = narrowcast::quantize(&[100.0_f32, 1.0, -400.0, 8.0], &[2, 2], &recipe)?;
/// assert_eq!(quantized.scales(), [127, 129]);
/// assert_eq!(quantized.scale_values(), [1.0, 4.0]);
/// assert_eq!(quantized.output::<f32>("seen")?, [400.0]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantized {
    spec: Spec,
    shape: Vec<usize>,
    backend: Backend,
    matrices: Option<usize>,
    group_ends: Option<Vec<u32>>,
    layout: Layout,
    parts: Parts<Vec<u8>>,
    outputs: Vec<OwnedOutput>,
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

    /// The bytes of the elements' codes, or [ggml's blocks](Packing::Ggml).
    pub fn codes(&self) -> &[u8] {
        self.part(Part::Codes).unwrap_or_default()
    }

    /// The bytes of the tiles' scales; empty if the recipe has none.
    pub fn scales(&self) -> &[u8] {
        self.part(Part::Scales).unwrap_or_default()
    }

    /// The numbers that a part's codes stand for in its format, if the recipe stores it. No scale
    /// is applied to them.
    ///
    /// They are a row-major grid of [`part_shape`](Self::part_shape), with one entry for each
    /// element, tile or tensor, whatever the packing and the scale layout. The grids of groups lie
    /// below each other, or side by side in a transposed output.
    pub fn part_values(&self, part: Part) -> Option<Vec<f32>> {
        let holder = if self.packing() == Packing::Ggml {
            Part::Codes
        } else {
            part
        };
        Some(self.reader(part)?.decode(self.part(holder)?))
    }

    /// The rows and columns of [`part_values`](Self::part_values).
    pub fn part_shape(&self, part: Part) -> Option<[usize; 2]> {
        Some(self.reader(part)?.shape())
    }

    /// The [values](Self::part_values) of the tiles' scales; empty if the recipe has none.
    pub fn scale_values(&self) -> Vec<f32> {
        self.part_values(Part::Scales).unwrap_or_default()
    }

    /// The tensor's global scale, if it has exactly one. Each group has its own, which
    /// [`part_values`](Self::part_values) gives.
    pub fn global_scale(&self) -> Option<f32> {
        match self.part_values(Part::GlobalScale)?[..] {
            [scale] => Some(scale),
            _ => None,
        }
    }

    /// The [values](Self::part_values) of the recipe's `store` of this name, if it has one.
    pub fn field_values(&self, name: &str) -> Option<Vec<f32>> {
        let (_, part) = self.recipe().fields().find(|field| field.0 == name)?;
        self.part_values(part)
    }

    /// The recipe's `output` of this name, in row-major order. `T` must be the output's type.
    pub fn output<T: Element>(&self, name: &str) -> Result<&[T]> {
        let found = self.outputs.iter().find(|output| output.name() == name);
        let missing = || Error::Extra {
            name: name.to_owned(),
            problem: "is no output of the recipe, or went into the caller's buffer".into(),
        };
        found.ok_or_else(missing)?.values()
    }

    /// The names that [`output`](Self::output) takes, in the recipe's order.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(OwnedOutput::name)
    }

    /// Gives up the parts' buffers.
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

    fn groups(&self) -> Option<Groups<'_>> {
        let ends = self.group_ends.as_deref().map(Groups::Ends);
        self.matrices.map(Groups::Stack).or(ends)
    }

    fn reader(&self, part: Part) -> Option<PartReader<'_>> {
        PartReader::new(&self.spec, part, &self.layout, self.groups())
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
        call.groups = self.groups();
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

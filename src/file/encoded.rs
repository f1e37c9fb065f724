//! A tensor that is stored as parts, and the tensors that a file has for it.

use narrowcast_ir::internal::{Port, Signature};
use safetensors::Dtype as StoredType;

use super::{Declaration, Result, TensorEntry, stored_type};
use crate::layout::rows_and_columns;
use crate::spec::Spec;
use crate::{Dtype, Format, Layout, Operation, Outputs, Packing, Per, Recipe, ScaleLayout};

/// One way of quantizing and storing tensors.
#[derive(Clone)]
pub(crate) struct Method {
    pub recipe: Recipe,
    pub packing: Packing,
    pub scale_layout: ScaleLayout,
    pub outputs: Outputs,
    /// Whether a tensor of three or more dimensions is a stack of matrices, each quantized on its
    /// own.
    pub stacks: bool,
    /// Whether scales have the layouts of format version 1: see [`Spec::is_version_1`].
    pub is_version_1: bool,
}

impl Method {
    pub fn new(recipe: Recipe, packing: Packing) -> Self {
        Self {
            recipe,
            packing,
            scale_layout: ScaleLayout::RowMajor,
            outputs: Outputs::Rows,
            stacks: false,
            is_version_1: false,
        }
    }

    pub fn spec(&self, operation: Operation, input: Dtype) -> Spec {
        let signature = Signature {
            outputs: self.outputs,
            ..Signature::new(&self.recipe, operation, input)
        };
        let Self {
            packing,
            scale_layout,
            is_version_1,
            ..
        } = *self;
        Spec {
            packing,
            scale_layout,
            is_version_1,
            ..Spec::new(signature)
        }
    }
}

/// The tensor type that has this format, if there is one.
pub(crate) fn wide_type(format: &Format) -> Option<Dtype> {
    Dtype::ALL
        .iter()
        .copied()
        .find(|&dtype| Format::from(dtype) == *format)
}

/// A wide tensor, and the method that quantizes it.
pub(crate) struct Encoded {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub method: Method,
}

impl Encoded {
    pub fn new(entry: &TensorEntry, dtype: Dtype, method: &Method) -> Self {
        let Declaration { name, shape, .. } = entry.declared.clone();
        Self {
            name,
            dtype,
            shape,
            method: method.clone(),
        }
    }

    /// The dimensions that count matrices, and those of one matrix. Without a stack, that is the
    /// whole tensor.
    fn split(&self) -> (&[usize], &[usize]) {
        self.shape.split_at(if self.method.stacks {
            self.shape.len().saturating_sub(2)
        } else {
            0
        })
    }

    pub fn is_stack(&self) -> bool {
        !self.split().0.is_empty()
    }

    /// The number of matrices. Call this once [`layout`](Self::layout) has shown that they can be
    /// counted.
    pub fn matrices(&self) -> usize {
        self.split().0.iter().product()
    }

    /// The layout of one matrix, with the recipe's inputs and outputs.
    pub fn layout(&self) -> Result<Layout> {
        rows_and_columns(&self.shape)?;
        Ok(self
            .method
            .spec(Operation::Quantize, self.dtype)
            .layout(self.split().1, None)?)
    }

    /// The size of all parts, and of the recipe's outputs.
    pub fn stored_bytes(&self) -> Result<u64> {
        Ok(self.arrays()?.iter().map(|(_, array)| array.bytes()).sum())
    }

    /// The tensor that stores each part, and each of the recipe's outputs.
    pub fn arrays(&self) -> Result<Vec<(Port, Declaration)>> {
        let layout = self.layout()?;
        let spec = self.method.spec(Operation::Quantize, self.dtype);
        let (stack, matrix) = self.split();
        let declare = |port: Port| {
            let grid = layout.array(port)?;
            let placement = spec.placement(port)?;
            let (suffix, format, is_unpacked) = match port {
                Port::Part(part) => {
                    let format = spec
                        .signature
                        .definition()
                        .part(part.of_rows())?
                        .format
                        .clone();
                    (
                        spec.signature.recipe.part_name(part),
                        format,
                        placement.per == Per::Element && spec.packing == Packing::Unpacked,
                    )
                }
                Port::Extra(number) => {
                    let extra = spec
                        .signature
                        .extras()
                        .get(number)
                        .filter(|extra| extra.is_output)?;
                    (extra.name.as_str(), extra.dtype.into(), false)
                }
                _ => return None,
            };
            let dtype = match (wide_type(&format), grid.entry_bits()) {
                (Some(float), _) if !is_unpacked => stored_type(float),
                (_, ..=8) => StoredType::U8,
                (_, ..=16) => StoredType::U16,
                _ => StoredType::U32,
            };
            let entries = |bytes: usize| bytes / (dtype.bitsize() / 8);
            let own = match placement.per {
                Per::Element if placement.is_transposed => {
                    vec![grid.rows(), entries(grid.row_bytes())]
                }
                Per::Element if is_unpacked || matches!(port, Port::Extra(_)) => matrix.to_vec(),
                Per::Element => [
                    &matrix[..matrix.len().saturating_sub(1)],
                    &[entries(grid.row_bytes())],
                ]
                .concat(),
                Per::Tile if grid.scale_layout() == ScaleLayout::RowMajor => {
                    vec![grid.rows(), grid.columns()]
                }
                _ => vec![entries(grid.bytes())],
            };
            let name = format!("{}.{suffix}", self.name);
            Some((
                port,
                Declaration {
                    name,
                    dtype,
                    shape: [stack, &own].concat(),
                },
            ))
        };
        Ok(spec.ports().into_iter().filter_map(declare).collect())
    }
}

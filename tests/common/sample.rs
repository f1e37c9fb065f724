//! All arrays of one call, with the reference's results, for tests that take a tensor apart.

use std::ops::Range;

use narrowcast::{
    Backend, Dtype, Extent, Kernel, KernelBuilder, Operation, Packing, Part, Parts, Per, Recipe,
    RunOptions, Tensor, TensorMut, Tile,
};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::patterns::patterned;
use crate::support::{UNWRITTEN, Wide};

/// What a kernel is specialized to, but for its operation.
#[derive(Clone, Debug)]
pub struct Setting {
    pub recipe: Recipe,
    pub input: Dtype,
    pub output: Dtype,
    pub packing: Packing,
    /// Whether a rotation stays in the values.
    pub is_rotated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// The tensor that is quantized, or the one that comes back.
    Values(Dtype),
    Part(Part),
    Extra(Dtype),
}

#[derive(Clone, Debug)]
pub struct Array {
    pub name: String,
    pub content: Content,
    pub is_written: bool,
    /// The elements that share an entry.
    pub covers: Tile,
    pub bits: usize,
    pub bytes: Vec<u8>,
}

impl Array {
    pub fn dtype(&self) -> Option<Dtype> {
        match self.content {
            Content::Values(dtype) | Content::Extra(dtype) => Some(dtype),
            Content::Part(_) => None,
        }
    }

    pub fn row_bytes(&self, columns: usize) -> usize {
        (self.covers.columns.count(columns) * self.bits).div_ceil(8)
    }

    /// The bytes of the entries for `length` elements of a row, in a tensor with so many columns.
    pub fn range(&self, columns: usize, [row, column]: [usize; 2], length: usize) -> Range<usize> {
        let [row, column] = self.covers.index([row, column]);
        let start = row * self.row_bytes(columns) + column * self.bits / 8;
        start..start + self.row_bytes(length)
    }

    pub fn wide(&self) -> Option<Wide> {
        let dtype = self.dtype()?;
        Some(Wide {
            dtype,
            shape: vec![self.bytes.len() / dtype.size()],
            bytes: self.bytes.clone(),
        })
    }
}

#[derive(Clone)]
pub struct Sample {
    /// The seed, and the first row and column.
    pub position: [u64; 3],
    pub arrays: Vec<Array>,
}

impl Setting {
    pub fn new(recipe: &Recipe, input: Dtype, output: Dtype) -> Self {
        Self {
            recipe: recipe.clone(),
            input,
            output,
            packing: Packing::Dense,
            is_rotated: true,
        }
    }

    pub fn kernel(&self, operation: Operation) -> KernelBuilder {
        let kernel = Kernel::builder(&self.recipe, operation, self.input);
        kernel
            .output(self.output)
            .packing(self.packing)
            .rotated(self.is_rotated)
    }

    /// An operation's arrays, without their bytes.
    pub fn arrays(&self, operation: Operation) -> Vec<Array> {
        let element = Tile::new(1, 1);
        let array = |name: &str, content, is_written, covers, bits| Array {
            name: name.to_owned(),
            content,
            is_written,
            covers,
            bits,
            bytes: Vec::new(),
        };
        let wide = |name, dtype: Dtype, is_written| {
            array(
                name,
                Content::Values(dtype),
                is_written,
                element,
                8 * dtype.size(),
            )
        };
        let mut arrays = Vec::new();
        if operation != Operation::Dequantize {
            arrays.push(wide("input", self.input, false));
            arrays.extend(self.recipe.extras(self.input).iter().map(|extra| {
                let covers = match extra.per {
                    Per::Element => element,
                    Per::Column => Tile::new(Extent::Whole, 1),
                    Per::Tile => self.recipe.tile(),
                    _ => Tile::TENSOR,
                };
                array(
                    &extra.name,
                    Content::Extra(extra.dtype),
                    extra.is_output,
                    covers,
                    8 * extra.dtype.size(),
                )
            }));
        }
        if operation != Operation::FakeQuantize {
            let definition = self.recipe.definition(self.input);
            arrays.extend(self.kernel(operation).layout(&[1]).unwrap().parts().map(
                |(part, grid)| {
                    let covers = definition.tile_of(definition.stored(part));
                    let is_written = operation == Operation::Quantize;
                    array(
                        self.recipe.part_name(part),
                        Content::Part(part),
                        is_written,
                        covers,
                        grid.entry_bits() as usize,
                    )
                },
            ));
        }
        arrays
            .extend((operation != Operation::Quantize).then(|| wide("output", self.output, true)));
        arrays
    }

    /// Even seeds give hostile values, and random bytes to dequantize. Odd ones give tame values, since
    /// one NaN would hide the rest of a sum, and their parts.
    pub fn sample(&self, operation: Operation, [rows, columns]: [usize; 2], seed: u64) -> Sample {
        let rng = &mut Pcg64::seed_from_u64(seed);
        let is_tame = seed % 2 == 1;
        let quantized = (is_tame && operation == Operation::Dequantize)
            .then(|| self.sample(Operation::Quantize, [rows, columns], seed));
        let mut arrays = self.arrays(operation);
        for array in &mut arrays {
            let length = array.covers.rows.count(rows) * array.row_bytes(columns);
            let tame = |_| rng.random_range(-1.0..1.0_f32) * rng.random_range(0.0..2.5_f32).powi(2);
            array.bytes = match (array.dtype(), &quantized) {
                _ if array.is_written => vec![UNWRITTEN; length],
                (Some(dtype), _) if is_tame => {
                    let count = length / dtype.size();
                    Wide::from_values(dtype, &[count], &Vec::from_iter((0..count).map(tame))).bytes
                }
                (Some(dtype), _) => patterned(dtype, &[length / dtype.size()], rng).bytes,
                (None, Some(sample)) => sample
                    .arrays
                    .iter()
                    .find(|own| own.content == array.content)
                    .unwrap()
                    .bytes
                    .clone(),
                (None, None) => (0..length).map(|_| rng.random()).collect(),
            };
        }
        // The columns cross 2^32, from an even or an odd one.
        let position = [
            rng.random(),
            rng.random(),
            u64::from(u32::MAX) - 41 + seed / 2 % 2,
        ];
        let mut sample = Sample { position, arrays };
        self.run_reference(operation, &[rows, columns], &mut sample);
        sample
    }

    fn run_reference(&self, operation: Operation, shape: &[usize], sample: &mut Sample) {
        let kernel = self
            .kernel(operation)
            .backend(Backend::Reference)
            .compile()
            .unwrap();
        let [seed, row, column] = sample.position;
        let options = &RunOptions::new().seed(seed).origin(row, column);
        let shape_of = |array: &Array| match array.covers == Tile::new(1, 1) {
            true => shape.to_vec(),
            false => vec![array.bytes.len() * 8 / array.bits],
        };
        let shapes = Vec::from_iter(sample.arrays.iter().map(shape_of));
        let mut call = kernel.call();
        let mut parts = Parts::new();
        let mut input = None;
        let mut output = None;
        for (array, shape) in sample.arrays.iter_mut().zip(&shapes) {
            let bytes = &mut array.bytes[..];
            match (&array.content, array.is_written) {
                (&Content::Part(part), _) => parts = parts.with(part, bytes),
                (&Content::Values(dtype), false) => {
                    input = Tensor::from_bytes(bytes, dtype, shape).ok()
                }
                (&Content::Values(dtype), true) => {
                    output = TensorMut::from_bytes(bytes, dtype, shape).ok()
                }
                (&Content::Extra(dtype), false) => {
                    call = call.input(
                        &array.name,
                        Tensor::from_bytes(bytes, dtype, shape).unwrap(),
                    )
                }
                (&Content::Extra(dtype), true) => {
                    call = call.output(
                        &array.name,
                        TensorMut::from_bytes(bytes, dtype, shape).unwrap(),
                    )
                }
            }
        }
        match (input, output) {
            (Some(input), None) => call.quantize_into(input, parts, options),
            (Some(input), Some(output)) => call.fake_quantize_into(input, output, options),
            (None, output) => call.dequantize_into(parts.as_slices(), output.unwrap(), options),
        }
        .unwrap();
    }
}

impl Sample {
    /// The same call before it has run.
    pub fn unwritten(&self) -> Self {
        let mut sample = self.clone();
        let written = sample.arrays.iter_mut().filter(|array| array.is_written);
        written.for_each(|array| array.bytes.fill(UNWRITTEN));
        sample
    }

    /// Where another run of the call differs, if it does.
    pub fn difference(&self, got: &Self) -> Option<String> {
        self.arrays
            .iter()
            .zip(&got.arrays)
            .find_map(|(wanted, got)| {
                let mut wrong =
                    (0..wanted.bytes.len()).filter(|&at| got.bytes[at] != wanted.bytes[at]);
                let at = wrong.next()?;
                Some(format!(
                    "byte {at} of {} in `{}` is {:#x}, not {:#x}, and {} more differ",
                    wanted.bytes.len(),
                    wanted.name,
                    got.bytes[at],
                    wanted.bytes[at],
                    wrong.count()
                ))
            })
    }
}

//! Makes one call with every buffer against an inaccessible page, and collects all that it writes.

use narrowcast::{
    Backend, Dtype, Kernel, KernelBuilder, Operation, Parts, Per, Recipe, RunOptions, Tensor,
    TensorMut,
};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::fenced::{Fenced, Flush};
use crate::patterns::patterned;
use crate::support::{UNWRITTEN, Wide};

#[derive(Clone, Debug)]
pub enum Groups {
    None,
    Stack(usize),
    Ends(Vec<u32>),
}

#[derive(Clone)]
pub struct Case {
    pub builder: KernelBuilder,
    pub description: String,
    pub operation: Operation,
    pub types: (Dtype, Dtype),
    pub shape: [usize; 2],
    /// The values between the rows of each wide tensor.
    pub gap: usize,
    pub groups: Groups,
    pub options: RunOptions,
    /// It decides the data.
    pub seed: u64,
    /// They replace the input's first bytes.
    pub first_bytes: Vec<u8>,
}

/// Each written buffer, with its name.
pub type Written = Vec<(String, Vec<u8>)>;

/// A wide tensor or an extra.
struct Array {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    stride: usize,
    is_written: bool,
    bytes: Fenced,
}

impl Array {
    fn read(&mut self) -> Tensor<'_> {
        Tensor::from_strided_bytes(self.bytes.bytes(), self.dtype, &self.shape, self.stride)
            .unwrap()
    }

    fn written(&mut self) -> TensorMut<'_> {
        TensorMut::from_strided_bytes(self.bytes.bytes(), self.dtype, &self.shape, self.stride)
            .unwrap()
    }
}

impl Case {
    pub fn new(
        recipe: &Recipe,
        operation: Operation,
        types: (Dtype, Dtype),
        shape: [usize; 2],
    ) -> Self {
        Self {
            builder: Kernel::builder(recipe, operation, types.0).output(types.1),
            description: recipe.to_string(),
            operation,
            types,
            shape,
            gap: 0,
            groups: Groups::None,
            options: RunOptions::new().seed(0),
            seed: 0,
            first_bytes: Vec::new(),
        }
    }

    pub fn kernel(&self, backend: Backend) -> Kernel {
        let kernel = self.builder.clone().backend(backend).compile();
        kernel.unwrap_or_else(|error| panic!("{error}\non {backend}: {}", self.description))
    }

    pub fn run(&self, kernel: &Kernel) -> narrowcast::Result<Written> {
        let mut rng = Pcg64::seed_from_u64(self.seed);
        let flush = [Flush::Start, Flush::End, Flush::End, Flush::Almost][rng.random_range(0..4)];
        let is_tame = rng.random_bool(0.6);
        let mut call = match &self.groups {
            Groups::None => kernel.call(),
            Groups::Stack(count) => kernel.call().stack(*count),
            Groups::Ends(ends) => kernel.call().group_ends(ends),
        };
        let layout = call.layout(&self.shape)?;
        let mut array = |name: &str, dtype: Dtype, shape: &[usize], is_written| {
            let stride = if let [_, columns] = shape {
                columns + self.gap
            } else {
                shape[0]
            };
            let length = Tensor::span_bytes(dtype, shape, stride).unwrap();
            let count = length / dtype.size();
            // One NaN or huge value would hide the rest of a sum, or of a tensor.
            let bytes = match (is_written, is_tame) {
                (true, _) => vec![UNWRITTEN; length],
                (_, false) => patterned(dtype, &[count], &mut rng).bytes,
                (_, true) => {
                    let value = |_| {
                        rng.random_range(-1.0..1.0_f32) * rng.random_range(0.0..2.5_f32).powi(2)
                    };
                    Wide::from_values(dtype, &[count], &(0..count).map(value).collect::<Vec<_>>())
                        .bytes
                }
            };
            let name = name.to_owned();
            let shape = shape.to_vec();
            let bytes = Fenced::new(&bytes, flush);
            Array {
                name,
                dtype,
                shape,
                stride,
                is_written,
                bytes,
            }
        };
        let mut input = array("input", self.types.0, &self.shape, false);
        input
            .bytes
            .bytes()
            .iter_mut()
            .zip(&self.first_bytes)
            .for_each(|(byte, &given)| *byte = given);
        let mut output = array("output", self.types.1, &self.shape, true);
        let reads_parts = self.operation == Operation::Dequantize;
        let mut extras = Vec::new();
        let declared = if reads_parts { &[] } else { kernel.extras() };
        for extra in declared {
            let flat = [call.values(&extra.name, &self.shape)?];
            let shape = if extra.per == Per::Element {
                &self.shape[..]
            } else {
                &flat
            };
            extras.push(array(&extra.name, extra.dtype, shape, extra.is_output));
        }
        let mut buffer = |length: usize| {
            let byte = |_| if reads_parts { rng.random() } else { UNWRITTEN };
            Fenced::new(&(0..length).map(byte).collect::<Vec<u8>>(), flush)
        };
        let mut buffers: Vec<_> = layout
            .parts()
            .map(|(part, grid)| (part, buffer(grid.bytes())))
            .collect();

        for (extra, array) in declared.iter().zip(&mut extras) {
            call = if extra.is_output {
                call.output(&extra.name, array.written())
            } else {
                call.input(&extra.name, array.read())
            };
        }
        let parts = buffers
            .iter_mut()
            .fold(Parts::new(), |parts, (part, buffer)| {
                parts.with(*part, buffer.bytes())
            });
        match self.operation {
            Operation::Quantize => call.quantize_into(input.read(), parts, &self.options),
            Operation::Dequantize => {
                call.dequantize_into(parts.as_slices(), output.written(), &self.options)
            }
            _ => call.fake_quantize_into(input.read(), output.written(), &self.options),
        }?;

        let parts = buffers
            .into_iter()
            .map(|(part, bytes)| (part.to_string(), bytes));
        let arrays = extras
            .into_iter()
            .chain([output])
            .filter(|array| array.is_written);
        let all = parts.chain(arrays.map(|array| (array.name, array.bytes)));
        Ok(all
            .map(|(name, mut bytes)| (name, bytes.bytes().to_vec()))
            .collect())
    }

    #[track_caller]
    pub fn assert_same(&self, got: &Written, wanted: &Written, context: impl std::fmt::Display) {
        for ((name, got), (_, wanted)) in got.iter().zip(wanted) {
            let mut wrong = (0..wanted.len()).filter(|&at| got[at] != wanted[at]);
            if let Some(at) = wrong.next() {
                let Self {
                    shape,
                    gap,
                    groups,
                    options,
                    description,
                    ..
                } = self;
                panic!(
                    "byte {at} of {} in `{name}` is {:#x}, not {:#x}, and {} more differ: {context}\n\
                     {shape:?} with a gap of {gap}, {groups:?}, {options:?}\n{description}",
                    wanted.len(),
                    got[at],
                    wanted[at],
                    wrong.count(),
                );
            }
        }
    }
}

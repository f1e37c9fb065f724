//! Kernels, calls of them, and what the reference evaluator writes for each call.

use std::sync::LazyLock;

use narrowcast::Dtype::{Bf16, F16, F32};
use narrowcast::Operation::{Dequantize, FakeQuantize, Quantize};
use narrowcast::abi::Buffer;
use narrowcast::aot::Builder;
use narrowcast::{
    Backend, Cast, Dtype, Format, Kernel, Operation, Outputs, Packing, Part, Parts, Per, Preset,
    Recipe, RunOptions, ScaleLayout, Tensor, TensorMut,
};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

pub const SEED: u64 = 0x1234_5678_9abc;
pub const ORIGIN: [u64; 2] = [3, 6];
/// What outputs hold before a call.
pub const UNWRITTEN: u8 = 0xa5;

/// The recipe that is packed into ggml's blocks. These have words of every size.
const IN_BLOCKS: &str =
    "recipe r { tile: [1, 32], format: uint5, scale: f16 = amax / 15, element: x / scale + 16 }";

const BOTH: &[Operation] = &[Quantize, Dequantize];
/// Between them they take every part, spread, reduction, packing and tier, the table and the
/// palette.
const RECIPES: &[(&str, Dtype, &[Operation])] = &[
    ("nvfp4", Bf16, BOTH),
    ("mxfp8", Bf16, BOTH),
    ("mxfp6", F16, BOTH),
    ("mxfp4", F32, &[Dequantize]),
    ("gguf/q4-0", F16, &[Quantize]),
    ("torchao/float8-1x128", F16, &[FakeQuantize]),
    ("torchao/float8-per-row", F32, &[Quantize]),
    ("xla/split-bf16", F32, &[Quantize]),
    (
        "recipe r { tile: [*, *], format: uint4, scale: f32 = amax / 7, zero_point: amax }",
        F32,
        BOTH,
    ),
    (
        "recipe r { tile: [1, 8], format: e2m1, rounding: stochastic, scale: e8m0 = amax / 4 }",
        Bf16,
        &[Quantize],
    ),
    (
        "recipe r { tile: [*, 1], format: int3, rounding: stochastic, scale: f16 = amax / 3 }",
        F32,
        &[Quantize],
    ),
    (
        "recipe r { tile: [2, 5], format: int2, global_scale: bf16 = tensor.peak, scale: bf16 = tile.peak }",
        Bf16,
        &[Quantize],
    ),
    (
        "recipe r { tile: [3, 48], format: int5, scale: e4m3 = amax }",
        F32,
        &[Dequantize],
    ),
];

/// Between them they take every layout, choice of outputs and kind of extra or fit, and every way in which
/// groups pad.
const FUSED: &[(&str, Dtype, &[Operation], Options)] = &[
    ("nvfp4", Bf16, BOTH, Options(ScaleLayout::Blocked128x4, Outputs::Rows, true)),
    ("mxfp8", Bf16, &[Quantize], Options(ScaleLayout::Amd, Outputs::RowsAndColumns, false)),
    (
        "transformer-engine/nvfp4-gradients",
        Bf16,
        &[Quantize],
        Options(ScaleLayout::RowMajor, Outputs::RowsAndTransposed, true),
    ),
    ("search/mxfp4", F32, &[Quantize], Options(ScaleLayout::DeepGemm, Outputs::Columns, true)),
    (
        "recipe r { input skip per element, input weight: f32 per column, output sum per element = input + skip,
            x: rms_norm(sum, 1e-6) * weight, tile: [1, *], format: e4m3, scale: f32 = amax / format.max }",
        F16,
        &[Dequantize, FakeQuantize],
        Options::PLAIN,
    ),
    (
        "recipe r { input up: f32 per element, input gain per tile, x: silu(input) * up, tile: [1, 128], format: e4m3,
            scale: f32 = amax * gain, output peaks: bf16 per tile = amax, output seen per tensor = tensor.amax }",
        Bf16,
        &[Quantize],
        Options(ScaleLayout::Amd, Outputs::Rows, true),
    ),
    ("ggml/q3-k", F32, BOTH, Options::PLAIN),
    (IN_BLOCKS, F16, BOTH, Options(ScaleLayout::RowMajor, Outputs::Rows, true)),
    ("bitsandbytes/nf4-double", Bf16, &[Quantize], Options(ScaleLayout::RowMajor, Outputs::Rows, true)),
    (
        "recipe r { input given per tensor, tile: [*, 1], format: int4, scale: f16 = amax + given }",
        F32,
        &[Quantize],
        Options(ScaleLayout::RowMajor, Outputs::Rows, true),
    ),
];

/// Rows, columns, and the stride, which is 0 for contiguous rows; and the groups for a kernel that
/// takes them. The first has several units in each phase.
const SHAPES: [([usize; 3], Groups); 8] = [
    ([33, 4352, 0], Groups::Ends(&[0, 5, 5, 33])),
    ([5, 2251, 0], Groups::None),
    ([7, 96, 0], Groups::Stack(7)),
    ([7, 96, 101], Groups::Ends(&[3, 7, 7])),
    ([300, 40, 41], Groups::Stack(2)),
    ([2, 3, 0], Groups::Ends(&[2])),
    ([0, 8, 0], Groups::Ends(&[0, 0])),
    ([3, 0, 0], Groups::Stack(3)),
];

/// The last says whether the kernel is grouped.
#[derive(Clone, Copy, PartialEq)]
pub struct Options(ScaleLayout, Outputs, bool);

impl Options {
    const PLAIN: Self = Self(ScaleLayout::RowMajor, Outputs::Rows, false);
}

#[derive(Clone, Copy, Debug)]
pub enum Groups {
    None,
    Stack(usize),
    Ends(&'static [u32]),
}

pub struct Case {
    pub name: String,
    pub recipe: Recipe,
    pub dtype: Dtype,
    packing: Packing,
    options: Options,
    pub operations: Vec<(Operation, Vec<Call>)>,
}

pub struct Call {
    /// An extra's stride is its number more than that of the input, unless that is 0.
    pub shape: [usize; 3],
    pub groups: Groups,
    pub reads: Vec<(Buffer, Vec<u8>)>,
    pub writes: Vec<(Buffer, Vec<u8>)>,
}

/// With `NARROWCAST_TEST_ALL` set, they take in every preset.
pub static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let presets = Preset::all()
        .iter()
        .filter(|_| std::env::var_os("NARROWCAST_TEST_ALL").is_some());
    let presets = presets
        .enumerate()
        .map(|(turn, preset)| (preset.name(), Dtype::ALL[turn % 3], Operation::ALL));
    let plain = RECIPES.iter().copied().chain(presets);
    let plain = plain.map(|(text, dtype, operations)| (text, dtype, operations, Options::PLAIN));
    let case = |(index, (text, dtype, operations, options)): (
        usize,
        (&str, Dtype, &[Operation], Options),
    )| {
        let packing = if text.contains(" int5") {
            Packing::Unpacked
        } else if text == IN_BLOCKS {
            Packing::Ggml
        } else {
            Packing::Dense
        };
        let recipe = Recipe::load(text).unwrap();
        let Options(layout, outputs, is_grouped) = options;
        let calls = |&operation: &Operation| {
            let builder = Kernel::builder(&recipe, operation, dtype)
                .packing(packing)
                .backend(Backend::Reference);
            let kernel = builder
                .scale_layout(layout)
                .outputs(outputs)
                .grouped(is_grouped)
                .compile()
                .unwrap();
            let call = |(shape, groups)| {
                Call::in_groups(
                    &kernel,
                    operation,
                    dtype,
                    shape,
                    if is_grouped { groups } else { Groups::None },
                )
            };
            let shapes = SHAPES
                .into_iter()
                .filter(|(shape, _)| packing != Packing::Ggml || shape[1] % 32 == 0);
            (operation, shapes.map(call).collect())
        };
        let operations = operations.iter().map(calls).collect();
        Case {
            name: format!("k{index}"),
            recipe,
            dtype,
            packing,
            options,
            operations,
        }
    };
    plain
        .chain(FUSED.iter().copied())
        .enumerate()
        .map(case)
        .collect()
});

/// For each word, the first case whose row above has it. With `NARROWCAST_TEST_ALL` set, all cases.
pub fn sample(words: &[&str]) -> Vec<&'static Case> {
    if std::env::var_os("NARROWCAST_TEST_ALL").is_some() {
        return CASES.iter().collect();
    }
    let texts = || {
        RECIPES
            .iter()
            .map(|row| row.0)
            .chain(FUSED.iter().map(|row| row.0))
    };
    let case = |word: &&str| &CASES[texts().position(|text| text.contains(word)).unwrap()];
    words.iter().map(case).collect()
}

impl Case {
    pub fn plain(
        name: &str,
        recipe: Recipe,
        dtype: Dtype,
        operations: Vec<(Operation, Vec<Call>)>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            recipe,
            dtype,
            packing: Packing::Dense,
            options: Options::PLAIN,
            operations,
        }
    }

    pub fn builder(&self) -> Builder {
        let Options(layout, outputs, is_grouped) = self.options;
        let builder = Builder::new(&self.recipe, self.dtype)
            .name(&self.name)
            .packing(self.packing);
        let operations = self.operations.iter().map(|(operation, _)| *operation);
        builder
            .scale_layout(layout)
            .outputs(outputs)
            .grouped(is_grouped)
            .operations(operations)
    }

    pub fn function(&self, operation: Operation) -> String {
        format!("{}_{}", self.name, operation.name().replace('-', "_"))
    }
}

fn buffer_of(part: Part) -> Buffer {
    let name = format!("NARROWCAST_{}", part.name().to_uppercase());
    *Buffer::ALL
        .iter()
        .find(|buffer| buffer.c_name() == name)
        .unwrap()
}

/// Mostly plain values, which take the fast paths, and a few of any finite magnitude. Odd lengths
/// get any bits.
fn values(random: &mut Pcg64, dtype: Dtype, count: usize) -> Vec<u8> {
    let mut value = || {
        let code = match random.random_range(0..400) {
            0 if count % 2 == 1 => random.random(),
            1 => Format::from(dtype).encode(0.5_f64.powi(random.random_range(-6..140)), Cast::IEEE),
            _ => Format::from(dtype).encode(random.random_range(-4.0..4.0), Cast::IEEE),
        };
        code.to_le_bytes().into_iter().take(dtype.size())
    };
    (0..count).flat_map(|_| value()).collect()
}

impl Call {
    pub fn new(kernel: &Kernel, operation: Operation, dtype: Dtype, shape: [usize; 3]) -> Self {
        Self::in_groups(kernel, operation, dtype, shape, Groups::None)
    }

    fn in_groups(
        kernel: &Kernel,
        operation: Operation,
        dtype: Dtype,
        shape: [usize; 3],
        groups: Groups,
    ) -> Self {
        let [rows, columns, stride] = shape;
        let mut random = Pcg64::seed_from_u64(shape[1] as u64);
        let dimensions = [rows, columns];
        let options = RunOptions::new().seed(SEED).origin(ORIGIN[0], ORIGIN[1]);
        let mut call = match groups {
            Groups::None => kernel.call(),
            Groups::Stack(count) => kernel.call().stack(count),
            Groups::Ends(ends) => kernel.call().group_ends(ends),
        };
        let layout = call.layout(&dimensions).unwrap();
        let input = values(&mut random, dtype, rows * columns);

        let extras = if operation == Dequantize {
            &[]
        } else {
            kernel.recipe().extras(dtype)
        };
        let mut arrays = Vec::new();
        for extra in extras {
            let count = call.values(&extra.name, &dimensions).unwrap();
            let shape = if extra.per == Per::Element {
                dimensions
            } else {
                [1, count]
            };
            arrays.push((values(&mut random, extra.dtype, count), shape));
        }
        for (extra, (bytes, shape)) in extras.iter().zip(&mut arrays) {
            call = if extra.is_output {
                call.output(
                    &extra.name,
                    TensorMut::from_bytes(bytes, extra.dtype, shape).unwrap(),
                )
            } else {
                call.input(
                    &extra.name,
                    Tensor::from_bytes(bytes, extra.dtype, shape).unwrap(),
                )
            };
        }

        let mut output = vec![0; input.len()];
        let mut parts = Parts::allocate(&layout).unwrap();
        let wide = Tensor::from_bytes(&input, dtype, &dimensions).unwrap();
        let back = TensorMut::from_bytes(&mut output, dtype, &dimensions).unwrap();
        match operation {
            Quantize => call.quantize_into(wide, parts.as_mut_slices(), &options),
            Dequantize => {
                let noise = |(part, _)| {
                    (
                        part,
                        (0..layout.bytes(part)).map(|_| random.random()).collect(),
                    )
                };
                parts = layout
                    .parts()
                    .map(noise)
                    .fold(Parts::new(), |parts, (part, bytes)| parts.with(part, bytes));
                call.dequantize_into(parts.as_slices(), back, &options)
            }
            _ => call.fake_quantize_into(wide, back, &options),
        }
        .unwrap();

        let spaced = |bytes: &[u8], dtype: Dtype, more: usize| {
            let gap = vec![
                UNWRITTEN;
                if stride == 0 {
                    0
                } else {
                    (stride + more - columns) * dtype.size()
                }
            ];
            bytes
                .chunks((columns * dtype.size()).max(1))
                .collect::<Vec<_>>()
                .join(&gap[..])
        };
        let [input, output] = [(Buffer::Input, input), (Buffer::Output, output)]
            .map(|(buffer, bytes)| vec![(buffer, spaced(&bytes, dtype, 0))]);
        let parts = layout
            .parts()
            .map(|(part, _)| (buffer_of(part), parts.take(part).unwrap()))
            .collect();
        let (mut reads, mut writes) = match operation {
            Quantize => (input, parts),
            Dequantize => (parts, output),
            _ => (input, output),
        };
        for (number, (extra, (bytes, _))) in extras.iter().zip(arrays).enumerate() {
            let bytes = if extra.per == Per::Element {
                spaced(&bytes, extra.dtype, number)
            } else {
                bytes
            };
            let buffers = if extra.is_output {
                &mut writes
            } else {
                &mut reads
            };
            buffers.push((Buffer::ALL[Buffer::Extra0 as usize + number], bytes));
        }
        Self {
            shape,
            groups,
            reads,
            writes,
        }
    }
}

//! Kernels, calls of them, and what the reference evaluator writes for each call.

use std::sync::LazyLock;

use narrowcast::Dtype::{Bf16, F16, F32};
use narrowcast::Operation::{Dequantize, FakeQuantize, Quantize};
use narrowcast::abi::Buffer;
use narrowcast::aot::Builder;
use narrowcast::{
    Backend, Cast, Dtype, Format, Kernel, Operation, Packing, Part, Parts, Preset, Recipe, RunOptions,
    Tensor, TensorMut,
};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

pub const SEED: u64 = 0x1234_5678_9abc;
pub const ORIGIN: [u64; 2] = [3, 6];
/// What outputs hold before a call.
pub const UNWRITTEN: u8 = 0xa5;

const BOTH: &[Operation] = &[Quantize, Dequantize];
/// Between them they take every part, spread, reduction, packing and tier, the table and the palette.
const RECIPES: &[(&str, Dtype, &[Operation])] = &[
    ("nvfp4", Bf16, BOTH),
    ("mxfp8", Bf16, BOTH),
    ("mxfp6", F16, BOTH),
    ("mxfp4", F32, &[Dequantize]),
    ("gguf/q4-0", F16, &[Quantize]),
    ("torchao/float8-1x128", F16, &[FakeQuantize]),
    ("torchao/float8-per-row", F32, &[Quantize]),
    ("xla/split-bf16", F32, &[Quantize]),
    ("recipe r { tile: [*, *], format: uint4, scale: f32 = amax / 7, zero_point: amax }", F32, BOTH),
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
    ("recipe r { tile: [3, 48], format: int5, scale: e4m3 = amax }", F32, &[Dequantize]),
];

/// Rows, columns, and the stride, which is 0 for contiguous rows. The first has several units in each phase.
const SHAPES: [[usize; 3]; 7] =
    [[33, 4352, 0], [5, 2251, 0], [7, 96, 0], [7, 96, 101], [2, 3, 0], [0, 8, 0], [3, 0, 0]];

pub struct Case {
    pub name: String,
    pub recipe: Recipe,
    pub dtype: Dtype,
    pub packing: Packing,
    pub operations: Vec<(Operation, Vec<Call>)>,
}

pub struct Call {
    pub shape: [usize; 3],
    pub reads: Vec<(Buffer, Vec<u8>)>,
    pub writes: Vec<(Buffer, Vec<u8>)>,
}

/// With `NARROWCAST_TEST_ALL` set, they take in every preset.
pub static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let presets = Preset::all().iter().filter(|_| std::env::var_os("NARROWCAST_TEST_ALL").is_some());
    let presets =
        presets.enumerate().map(|(turn, preset)| (preset.name(), Dtype::ALL[turn % 3], Operation::ALL));
    let case = |(index, (text, dtype, operations)): (usize, (&str, Dtype, &[Operation]))| {
        let packing = if text.contains("int5") { Packing::Unpacked } else { Packing::Dense };
        let recipe = Recipe::load(text).unwrap();
        let calls = |&operation: &Operation| {
            let builder = Kernel::builder(&recipe, operation, dtype).packing(packing);
            let kernel = builder.backend(Backend::Reference).compile().unwrap();
            (operation, SHAPES.iter().map(|&shape| Call::new(&kernel, operation, dtype, shape)).collect())
        };
        let operations = operations.iter().map(calls).collect();
        Case { name: format!("k{index}"), recipe, dtype, packing, operations }
    };
    RECIPES.iter().copied().chain(presets).enumerate().map(case).collect()
});

impl Case {
    pub fn builder(&self) -> Builder {
        let operations = self.operations.iter().map(|(operation, _)| *operation);
        Builder::new(&self.recipe, self.dtype).name(&self.name).packing(self.packing).operations(operations)
    }

    pub fn function(&self, operation: Operation) -> String {
        format!("{}_{}", self.name, operation.name().replace('-', "_"))
    }
}

fn buffer_of(part: Part) -> Buffer {
    let name = format!("NARROWCAST_{}", part.name().to_uppercase());
    *Buffer::ALL.iter().find(|buffer| buffer.c_name() == name).unwrap()
}

/// Mostly plain values, which take the fast paths, and a few of any finite magnitude. Odd lengths get any bits.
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
        let ([rows, columns, stride], mut random) = (shape, Pcg64::seed_from_u64(shape[1] as u64));
        let (dimensions, options) =
            ([rows, columns], RunOptions::new().seed(SEED).origin(ORIGIN[0], ORIGIN[1]));
        let layout = kernel.layout(&dimensions).unwrap();
        let input = values(&mut random, dtype, rows * columns);
        let (mut output, mut parts) = (vec![0; input.len()], Parts::allocate(&layout).unwrap());
        let wide = Tensor::from_bytes(&input, dtype, &dimensions).unwrap();
        let back = TensorMut::from_bytes(&mut output, dtype, &dimensions).unwrap();
        match operation {
            Quantize => kernel.quantize_into(wide, parts.as_mut_slices(), &options),
            Dequantize => {
                let noise = |(part, _)| (part, (0..layout.bytes(part)).map(|_| random.random()).collect());
                parts = layout
                    .parts()
                    .map(noise)
                    .fold(Parts::new(), |parts, (part, bytes)| parts.with(part, bytes));
                kernel.dequantize_into(parts.as_slices(), back, &options)
            }
            _ => kernel.fake_quantize_into(wide, back, &options),
        }
        .unwrap();

        let gap = vec![UNWRITTEN; stride.saturating_sub(columns) * dtype.size()];
        let spaced = |buffer, bytes: &[u8]| {
            vec![(buffer, bytes.chunks((columns * dtype.size()).max(1)).collect::<Vec<_>>().join(&gap[..]))]
        };
        let (input, output) = (spaced(Buffer::Input, &input), spaced(Buffer::Output, &output));
        let parts = layout.parts().map(|(part, _)| (buffer_of(part), parts.take(part).unwrap())).collect();
        let (reads, writes) = match operation {
            Quantize => (input, parts),
            Dequantize => (parts, output),
            _ => (input, output),
        };
        Self { shape, reads, writes }
    }
}

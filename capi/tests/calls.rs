//! The exported functions against the Rust API's reference back end. `consumer.c` tests the errors.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each block is a call that follows the header")]

use std::ffi::{CString, c_int, c_void};
use std::ptr;

use narrowcast::abi::{Args, Buffer};
use narrowcast::{Backend, Dtype, Kernel, Operation, Packing, Part, Parts, RunOptions, Tensor, TensorMut};
use narrowcast_capi::*;

const ROWS: usize = 5;
const COLUMNS: usize = 77;
const UNTOUCHED: u8 = 0xa5;
const TYPES: [(c_int, Dtype); 3] = [
    (NARROWCAST_TYPE_F32, Dtype::F32),
    (NARROWCAST_TYPE_BF16, Dtype::Bf16),
    (NARROWCAST_TYPE_F16, Dtype::F16),
];
const PACKINGS: [(c_int, Packing); 2] =
    [(NARROWCAST_PACKING_DENSE, Packing::Dense), (NARROWCAST_PACKING_UNPACKED, Packing::Unpacked)];
/// Together they store every part.
const RECIPES: [&str; 4] = [
    "nvfp4",
    "torchao/int4-asymmetric",
    "xla/split-bf16",
    "recipe r { tile: [2, 16], format: e2m3, rounding: stochastic, scale: f16 = amax / format.max }",
];

struct Handle(*mut KernelHandle);

impl Handle {
    fn new(text: &str, operation: c_int, input: c_int, options: &Options) -> Self {
        let (text, mut recipe, mut kernel) = (CString::new(text).unwrap(), ptr::null_mut(), ptr::null_mut());
        unsafe {
            assert_eq!(narrowcast_recipe_parse(text.as_ptr(), &mut recipe), 0);
            assert_eq!(narrowcast_kernel_compile(recipe, operation, input, options, &mut kernel), 0);
            narrowcast_recipe_free(recipe);
        }
        Self(kernel)
    }

    fn allocate(&self, args: &Args, buffer: Buffer) -> Odd {
        let bytes = unsafe { narrowcast_kernel_bytes(self.0, args, buffer as c_int) };
        Odd(vec![UNTOUCHED; 1 + usize::try_from(bytes).unwrap()])
    }

    fn run(&self, args: &Args) {
        assert_eq!(unsafe { narrowcast_kernel_run(self.0, args, 0) }, 0);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        unsafe { narrowcast_kernel_free(self.0) }
    }
}

/// A buffer at an odd address, or null if it is empty.
struct Odd(Vec<u8>);

impl Odd {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.0[1..]
    }

    fn pointer(&mut self) -> *mut c_void {
        if self.bytes().is_empty() { ptr::null_mut() } else { self.bytes().as_mut_ptr().cast() }
    }
}

/// Contiguous rows, moved `stride` values apart.
fn spread(values: &[u8], dtype: Dtype, stride: usize) -> Vec<u8> {
    let gap = vec![UNTOUCHED; stride.saturating_sub(COLUMNS) * dtype.size()];
    values.chunks(COLUMNS * dtype.size()).collect::<Vec<_>>().join(&gap[..])
}

fn sample(dtype: Dtype) -> Vec<u8> {
    let code = |index: usize| dtype.format().encode((index as f64).sin() * 9.0, narrowcast::Cast::IEEE);
    (0..ROWS * COLUMNS).flat_map(|index| code(index).to_le_bytes().into_iter().take(dtype.size())).collect()
}

fn check(
    text: &str,
    input: (c_int, Dtype),
    output: (c_int, Dtype),
    packing: (c_int, Packing),
    strides: [usize; 2],
) {
    let (shape, values) = ([ROWS, COLUMNS], sample(input.1));
    let reference = |operation| {
        let builder = Kernel::builder(&text.parse().unwrap(), operation, input.1);
        builder.output(output.1).packing(packing.1).backend(Backend::Reference).compile().unwrap()
    };
    let settings = RunOptions::new().seed(7).origin(3, 1000);
    let tensor = Tensor::from_bytes(&values, input.1, &shape).unwrap();
    let parts: Parts<_> = reference(Operation::Quantize).quantize(tensor, &settings).unwrap().into_parts();
    let mut restored = vec![0; ROWS * COLUMNS * output.1.size()];
    let tensor = TensorMut::from_bytes(&mut restored, output.1, &shape).unwrap();
    reference(Operation::Dequantize).dequantize_into(parts.as_slices(), tensor, &settings).unwrap();

    let options = Options { output: output.0, packing: packing.0, ..Options::default() };
    let mut args = Args::default();
    (args.rows, args.columns, args.seed, args.row_origin, args.column_origin) = (ROWS, COLUMNS, 7, 3, 1000);
    [args.input_stride, args.output_stride] = strides;
    let kernel = Handle::new(text, NARROWCAST_OP_QUANTIZE, input.0, &options);
    let mut source = kernel.allocate(&args, Buffer::Input);
    source.bytes().copy_from_slice(&spread(&values, input.1, strides[0]));
    args.input = source.pointer();
    let mut buffers = [
        (Part::GlobalScale, Buffer::GlobalScale),
        (Part::Scales, Buffer::Scales),
        (Part::ZeroPoints, Buffer::ZeroPoints),
        (Part::Codes, Buffer::Codes),
        (Part::Residuals, Buffer::Residuals),
    ]
    .map(|(part, buffer)| (part, kernel.allocate(&args, buffer)));
    [args.global_scale, args.scales, args.zero_points, args.codes, args.residuals] =
        buffers.each_mut().map(|(_, buffer)| buffer.pointer());
    kernel.run(&args);

    for operation in [NARROWCAST_OP_DEQUANTIZE, NARROWCAST_OP_FAKE_QUANTIZE] {
        let kernel = Handle::new(text, operation, input.0, &options);
        let mut target = kernel.allocate(&args, Buffer::Output);
        args.output = target.pointer();
        kernel.run(&args);
        assert_eq!(
            target.bytes(),
            spread(&restored, output.1, strides[1]),
            "operation {operation} of {text}"
        );
    }
    for (part, buffer) in &mut buffers {
        assert_eq!(buffer.bytes(), parts.get(*part).map_or(&[][..], Vec::as_slice), "{part} of {text}");
    }
}

#[test]
fn every_operation_gives_the_references_bytes() {
    for (row, text) in RECIPES.iter().enumerate() {
        for (column, &input) in TYPES.iter().enumerate() {
            let strides = [[0, 0], [COLUMNS + 3, COLUMNS + 8], [COLUMNS, 0]][(row + column) % 3];
            check(text, input, TYPES[(column + row) % 3], PACKINGS[column % 2], strides);
        }
    }
}

#[test]
fn a_back_end_of_mlir_runs_only_with_the_feature() {
    let (mut recipe, mut kernel) = (ptr::null_mut(), ptr::null_mut());
    let options = Options { backend: c"emulated-sm_90".as_ptr(), ..Options::default() };
    let status = unsafe {
        narrowcast_recipe_parse(c"recipe r { format: e4m3 }".as_ptr(), &mut recipe);
        let status = narrowcast_kernel_compile(
            recipe,
            NARROWCAST_OP_QUANTIZE,
            NARROWCAST_TYPE_F32,
            &options,
            &mut kernel,
        );
        narrowcast_recipe_free(recipe);
        narrowcast_kernel_free(kernel);
        status
    };
    let expected = if cfg!(feature = "mlir") { 0 } else { narrowcast::abi::Status::Unavailable as c_int };
    assert_eq!(status, expected);
}

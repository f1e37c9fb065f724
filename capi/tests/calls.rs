//! The exported functions against the Rust API's reference back end. `consumer.c` tests the errors.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each block is a call that follows the header"
)]

use std::ffi::{CString, c_int, c_void};
use std::ops::Range;
use std::{array, ptr};

use narrowcast::abi::{Args, Buffer};
use narrowcast::{
    Backend, Dtype, Kernel, Operation, Outputs, Packing, Part, Parts, Per, RunOptions, ScaleLayout,
    Tensor, TensorMut,
};
use narrowcast_capi::*;

const ROWS: usize = 5;
const COLUMNS: usize = 77;
const UNTOUCHED: u8 = 0xa5;
const TYPES: [(c_int, Dtype); 3] = [
    (NARROWCAST_TYPE_F32, Dtype::F32),
    (NARROWCAST_TYPE_BF16, Dtype::Bf16),
    (NARROWCAST_TYPE_F16, Dtype::F16),
];
const PACKINGS: [(c_int, Packing); 2] = [
    (NARROWCAST_PACKING_DENSE, Packing::Dense),
    (NARROWCAST_PACKING_UNPACKED, Packing::Unpacked),
];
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
        let text = CString::new(text).unwrap();
        let mut recipe = ptr::null_mut();
        let mut kernel = ptr::null_mut();
        unsafe {
            assert_eq!(narrowcast_recipe_parse(text.as_ptr(), &mut recipe), 0);
            assert_eq!(
                narrowcast_kernel_compile(recipe, operation, input, options, &mut kernel),
                0
            );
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
        if self.bytes().is_empty() {
            ptr::null_mut()
        } else {
            self.bytes().as_mut_ptr().cast()
        }
    }
}

/// Contiguous rows, moved `stride` values apart.
fn spread(values: &[u8], dtype: Dtype, stride: usize) -> Vec<u8> {
    let gap = vec![UNTOUCHED; stride.saturating_sub(COLUMNS) * dtype.size()];
    values
        .chunks(COLUMNS * dtype.size())
        .collect::<Vec<_>>()
        .join(&gap[..])
}

fn sample(dtype: Dtype, indices: Range<usize>) -> Vec<u8> {
    let code = |index: usize| {
        dtype
            .format()
            .encode((index as f64).sin() * 9.0, narrowcast::Cast::IEEE)
    };
    indices
        .flat_map(|index| code(index).to_le_bytes().into_iter().take(dtype.size()))
        .collect()
}

/// Allocates every part, in the order of `Part::ALL`, and points the arguments to them.
fn allocate_parts(kernel: &Handle, args: &mut Args) -> [Odd; 10] {
    let mut buffers = array::from_fn(|part| {
        kernel.allocate(args, Buffer::ALL[Buffer::GlobalScale as usize + part])
    });
    [
        args.global_scale,
        args.scales,
        args.zero_points,
        args.codes,
        args.residuals,
        args.column_global_scale,
        args.column_scales,
        args.column_zero_points,
        args.column_codes,
        args.column_residuals,
    ] = buffers.each_mut().map(Odd::pointer);
    buffers
}

fn assert_same_parts(buffers: &mut [Odd], expected: &Parts<Vec<u8>>, what: &str) {
    for (&part, buffer) in Part::ALL.iter().zip(buffers) {
        assert_eq!(
            buffer.bytes(),
            expected.get(part).map_or(&[][..], Vec::as_slice),
            "{part} of {what}"
        );
    }
}

fn check(
    text: &str,
    input: (c_int, Dtype),
    output: (c_int, Dtype),
    packing: (c_int, Packing),
    strides: [usize; 2],
) {
    let shape = [ROWS, COLUMNS];
    let values = sample(input.1, 0..ROWS * COLUMNS);
    let reference = |operation| {
        let builder = Kernel::builder(&text.parse().unwrap(), operation, input.1);
        builder
            .output(output.1)
            .packing(packing.1)
            .backend(Backend::Reference)
            .compile()
            .unwrap()
    };
    let settings = RunOptions::new().seed(7).origin(3, 1000);
    let tensor = Tensor::from_bytes(&values, input.1, &shape).unwrap();
    let parts: Parts<_> = reference(Operation::Quantize)
        .quantize(tensor, &settings)
        .unwrap()
        .into_parts();
    let mut restored = vec![0; ROWS * COLUMNS * output.1.size()];
    let tensor = TensorMut::from_bytes(&mut restored, output.1, &shape).unwrap();
    reference(Operation::Dequantize)
        .dequantize_into(parts.as_slices(), tensor, &settings)
        .unwrap();

    let options = Options {
        output: output.0,
        packing: packing.0,
        ..Options::default()
    };
    let mut args = Args::default();
    (
        args.rows,
        args.columns,
        args.seed,
        args.row_origin,
        args.column_origin,
    ) = (ROWS, COLUMNS, 7, 3, 1000);
    [args.input_stride, args.output_stride] = strides;
    let kernel = Handle::new(text, NARROWCAST_OP_QUANTIZE, input.0, &options);
    let mut source = kernel.allocate(&args, Buffer::Input);
    source
        .bytes()
        .copy_from_slice(&spread(&values, input.1, strides[0]));
    args.input = source.pointer();
    let mut buffers = allocate_parts(&kernel, &mut args);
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
    assert_same_parts(&mut buffers, &parts, text);
}

#[test]
fn every_operation_gives_the_references_bytes() {
    for (row, text) in RECIPES.iter().enumerate() {
        for (column, &input) in TYPES.iter().enumerate() {
            let strides = [[0, 0], [COLUMNS + 3, COLUMNS + 8], [COLUMNS, 0]][(row + column) % 3];
            check(
                text,
                input,
                TYPES[(column + row) % 3],
                PACKINGS[column % 2],
                strides,
            );
        }
    }
}

/// A recipe with every kind of input and output.
const FUSED: &str = "recipe r {
    input up: f16 per element, input smoothing: f32 per column, output product: f32 per element = input * up,
    x: product * smoothing, input gain per tensor, tile: [1, 16], format: e2m1, global_scale: f32 = tensor.amax,
    scale: e4m3 = amax / global_scale * gain, output seen: bf16 per tensor = tensor.amax,
}";

fn check_fused(
    layout: (c_int, ScaleLayout),
    outputs: (c_int, Outputs),
    groups: usize,
    ends: Option<&[u32]>,
) {
    let recipe = FUSED.parse().unwrap();
    let shape = [ROWS, COLUMNS];
    let input = sample(Dtype::Bf16, 0..ROWS * COLUMNS);
    let builder =
        Kernel::builder(&recipe, Operation::Quantize, Dtype::Bf16).backend(Backend::Reference);
    let reference = builder
        .scale_layout(layout.1)
        .outputs(outputs.1)
        .grouped(true)
        .compile()
        .unwrap();
    let mut call = match ends {
        Some(ends) => reference.call().group_ends(ends),
        None if groups > 0 => reference.call().stack(groups),
        None => reference.call(),
    };
    let backend = c"reference".as_ptr();
    let options = Options {
        scale_layout: layout.0,
        outputs: outputs.0,
        grouped: 1,
        backend,
        ..Options::default()
    };
    let kernel = Handle::new(
        FUSED,
        NARROWCAST_OP_QUANTIZE,
        NARROWCAST_TYPE_BF16,
        &options,
    );
    let mut args = Args::default();
    (args.rows, args.columns, args.input) = (ROWS, COLUMNS, input.as_ptr().cast());
    (args.groups, args.group_ends) = (groups, ends.map_or(ptr::null(), <[u32]>::as_ptr));
    args.extra_strides = array::from_fn(|number| COLUMNS + number);

    let extras = recipe.extras(Dtype::Bf16);
    let laid = |number: usize, values: &[u8]| match extras[number].per {
        Per::Element => spread(values, extras[number].dtype, COLUMNS + number),
        _ => values.to_vec(),
    };
    let mut arrays = Vec::new();
    let mut buffers = Vec::new();
    for (number, extra) in extras.iter().enumerate() {
        let name = CString::new(&extra.name[..]).unwrap();
        assert_eq!(
            unsafe { narrowcast_kernel_extra(kernel.0, name.as_ptr()) },
            number as c_int
        );
        let count = call.values(&extra.name, &shape).unwrap();
        let values = sample(extra.dtype, 1 + number..1 + number + count);
        let mut buffer = kernel.allocate(&args, Buffer::ALL[Buffer::Extra0 as usize + number]);
        buffer.bytes().copy_from_slice(&laid(number, &values));
        args.extras[number] = buffer.pointer();
        buffers.push(buffer);
        arrays.push((
            values,
            if extra.per == Per::Element {
                shape
            } else {
                [1, count]
            },
        ));
    }
    for (extra, (values, shape)) in extras.iter().zip(&mut arrays) {
        call = if extra.is_output {
            call.output(
                &extra.name,
                TensorMut::from_bytes(values, extra.dtype, shape).unwrap(),
            )
        } else {
            call.input(
                &extra.name,
                Tensor::from_bytes(values, extra.dtype, shape).unwrap(),
            )
        };
    }
    let tensor = Tensor::from_bytes(&input, Dtype::Bf16, &shape).unwrap();
    let expected = call
        .quantize(tensor, &RunOptions::new().seed(0))
        .unwrap()
        .into_parts();

    let mut parts = allocate_parts(&kernel, &mut args);
    kernel.run(&args);
    let what = format!("{} and {}", layout.1, outputs.1);
    assert_same_parts(&mut parts, &expected, &what);
    for (number, (buffer, (values, _))) in buffers.iter_mut().zip(&arrays).enumerate() {
        assert_eq!(
            buffer.bytes(),
            laid(number, values),
            "extra {number} of {what}"
        );
    }
}

#[test]
fn layouts_outputs_extras_and_groups_give_the_references_bytes() {
    let row_major = (NARROWCAST_LAYOUT_ROW_MAJOR, ScaleLayout::RowMajor);
    let blocked = (NARROWCAST_LAYOUT_128X4, ScaleLayout::Blocked128x4);
    let deepgemm = (NARROWCAST_LAYOUT_DEEPGEMM, ScaleLayout::DeepGemm);
    let amd = (NARROWCAST_LAYOUT_AMD, ScaleLayout::Amd);
    check_fused(
        blocked,
        (NARROWCAST_OUTPUTS_ROWS, Outputs::Rows),
        3,
        Some(&[2, 2, 5]),
    );
    check_fused(
        deepgemm,
        (NARROWCAST_OUTPUTS_COLUMNS, Outputs::Columns),
        ROWS,
        None,
    );
    check_fused(
        amd,
        (NARROWCAST_OUTPUTS_TRANSPOSED, Outputs::Transposed),
        0,
        None,
    );
    check_fused(
        row_major,
        (NARROWCAST_OUTPUTS_ROWS_AND_COLUMNS, Outputs::RowsAndColumns),
        1,
        Some(&[5]),
    );
    check_fused(
        row_major,
        (
            NARROWCAST_OUTPUTS_ROWS_AND_TRANSPOSED,
            Outputs::RowsAndTransposed,
        ),
        2,
        Some(&[1, 5]),
    );
}

#[test]
fn a_back_end_of_mlir_runs_only_with_the_feature() {
    let mut recipe = ptr::null_mut();
    let mut kernel = ptr::null_mut();
    let options = Options {
        backend: c"emulated-sm_90".as_ptr(),
        ..Options::default()
    };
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
    let expected = if cfg!(feature = "mlir") {
        0
    } else {
        narrowcast::abi::Status::Unavailable as c_int
    };
    assert_eq!(status, expected);
}

//! Faults that other libraries' kernels have had: padding left unwritten, and empty, strided and
//! huge tensors.

use narrowcast::{
    Backend, Dtype, Kernel, Operation, Outputs, Part, Parts, Recipe, RunOptions, ScaleLayout,
    Tensor, TensorMut, bf16,
};

use crate::fusion::call::{Case, Groups};
use crate::support::{backends, recipe};

#[test]
fn whole_rows_and_columns_reach_across_blocks_in_every_output() {
    use Outputs::{RowsAndColumns, RowsAndTransposed, Transposed};
    for (tile, format) in [("1, *", "e4m3"), ("*, 1", "int8"), ("1, *", "e2m1")] {
        let recipe = recipe(&format!(
            "tile: [{tile}], format: {format}, scale: f32 = amax / format.max"
        ));
        for outputs in [Transposed, RowsAndColumns, RowsAndTransposed] {
            let types = (Dtype::Bf16, Dtype::Bf16);
            let mut case = Case::new(&recipe, Operation::Quantize, types, [131, 515]);
            case.builder = case.builder.outputs(outputs);
            let [got, wanted] = [Backend::Cranelift, Backend::Reference]
                .map(|backend| case.run(&case.kernel(backend)).unwrap());
            case.assert_same(&got, &wanted, outputs);
        }
    }
}

#[test]
fn one_scale_in_blocks_leaves_511_zeros() {
    let nvfp4 = Recipe::preset("nvfp4").unwrap();
    let values = [bf16::ONE; 16];
    for backend in backends() {
        let builder = Kernel::builder(&nvfp4, Operation::Quantize, Dtype::Bf16).backend(backend);
        let kernel = builder
            .scale_layout(ScaleLayout::Blocked128x4)
            .compile()
            .unwrap();
        let mut codes = [0x7f; 8];
        let mut scales = [0x7f; 512];
        let mut global = [0x7f; 4];
        let parts = Parts::new()
            .with(Part::Codes, &mut codes[..])
            .with(Part::Scales, &mut scales[..]);
        let parts = parts.with(Part::GlobalScale, &mut global[..]);
        kernel
            .quantize_into(
                Tensor::new(&values, &[1, 16]).unwrap(),
                parts,
                &RunOptions::new(),
            )
            .unwrap();
        assert_eq!(
            (scales[0], &scales[1..], codes),
            (0x7e, &[0; 511][..], [0x77; 8]),
            "{backend}"
        );
    }
}

fn training_step(shape: [usize; 2]) -> Case {
    let recipe = recipe(
        "input up per element, x: input * up, column_rotation: hadamard(16), tile: [1, 16], format: e2m1, \
         global_scale: f32 = tensor.amax / 2688, scale: e4m3 = amax / 6 / global_scale, \
         output seen per tensor = tensor.amax",
    );
    let case = Case::new(
        &recipe,
        Operation::Quantize,
        (Dtype::Bf16, Dtype::Bf16),
        shape,
    );
    let builder = case
        .builder
        .outputs(Outputs::RowsAndTransposed)
        .scale_layout(ScaleLayout::Blocked128x4);
    Case {
        builder: builder.grouped(true),
        ..case
    }
}

#[test]
fn an_empty_tensor_writes_only_zeros_for_its_tensors() {
    for backend in backends() {
        for (shape, groups, tensors) in [
            ([0, 4096], Groups::None, 1),
            ([4, 0], Groups::None, 1),
            ([0, 4096], Groups::Stack(3), 3),
        ] {
            let case = Case {
                groups,
                ..training_step(shape)
            };
            let mut written = case.run(&case.kernel(backend)).unwrap();
            written.retain(|(name, bytes)| !bytes.is_empty() && name != "output");
            let wanted = ["global_scale", "column_global_scale", "seen"]
                .map(|name| (name.to_owned(), vec![0; 4 * tensors]));
            assert_eq!(written, wanted, "{shape:?} on {backend}");
        }
    }
}

#[test]
fn some_columns_of_a_wider_tensor_give_the_bytes_of_their_copy() {
    let wider: Vec<bf16> = crate::support::varied(4 * 576)
        .into_iter()
        .map(bf16::from_f32)
        .collect();
    let copy: Vec<bf16> = wider
        .chunks(576)
        .flat_map(|row| &row[..512])
        .copied()
        .collect();
    let strided = Tensor::strided(&wider[..3 * 576 + 512], &[4, 512], 576).unwrap();
    for backend in backends() {
        let kernel = training_step([4, 512]).kernel(backend);
        let [got, wanted] = [strided, Tensor::new(&copy, &[4, 512]).unwrap()].map(|tensor| {
            let mut seen = [0.0_f32];
            let call = kernel
                .call()
                .output("seen", TensorMut::new(&mut seen, &[]).unwrap());
            (
                call.input("up", tensor)
                    .quantize(tensor, &RunOptions::new())
                    .unwrap()
                    .into_parts(),
                seen,
            )
        });
        assert!(
            got == wanted && got.1 == [3.25 * 3.25_f32].map(|seen| bf16::from_f32(seen).to_f32()),
            "{backend}"
        );
    }
}

/// The system maps only the pages that the last units touch. The emulator's tests do the same for
/// GPUs.
#[cfg(all(feature = "cli", target_os = "linux"))]
#[test]
fn the_row_that_starts_at_two_to_the_31_equals_that_row_alone() {
    use narrowcast::abi::Args;
    use narrowcast::aot::{Builder, Library};
    use narrowcast::{Backend, Layout};

    const SHAPE: [usize; 2] = [65537, 32768];
    let row: Vec<bf16> = crate::support::varied(SHAPE[1])
        .into_iter()
        .map(bf16::from_f32)
        .collect();
    let mut input: Vec<bf16> = bytemuck::zeroed_vec(SHAPE[0] * SHAPE[1]);
    input[1 << 31..].copy_from_slice(&row);
    let mxfp8 = "tile: [1, 32], format: e4m3, scale: e8m0 = pow2_floor(amax) / 256";
    for (fields, scale_layout, outputs) in [
        ("", ScaleLayout::RowMajor, Outputs::Rows),
        (
            ", x: rms_norm(input, 1e-6), rotation: hadamard(32)",
            ScaleLayout::Blocked128x4,
            Outputs::Rows,
        ),
        ("", ScaleLayout::DeepGemm, Outputs::RowsAndTransposed),
    ] {
        let recipe = recipe(&format!("{mxfp8}{fields}"));
        let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::Bf16)
            .scale_layout(scale_layout)
            .outputs(outputs);
        let alone = builder
            .clone()
            .backend(Backend::Reference)
            .compile()
            .unwrap();
        let alone = alone
            .quantize(
                Tensor::new(&row, &[1, SHAPE[1]]).unwrap(),
                &RunOptions::new(),
            )
            .unwrap();
        let layout: Layout = builder.layout(&SHAPE).unwrap();

        for &backend in
            &[Backend::Cranelift, Backend::Llvm][..if cfg!(feature = "mlir") { 2 } else { 1 }]
        {
            let object = Builder::new(&recipe, Dtype::Bf16)
                .name("k")
                .scale_layout(scale_layout)
                .outputs(outputs);
            let files = object
                .operations([Operation::Quantize])
                .backend(backend)
                .library(Library::Shared)
                .compile()
                .unwrap();
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &files[files.len() - 1].bytes).unwrap();
            let mut parts = Parts::allocate(&layout).unwrap();
            let mut args = Args::default();
            let mut buffers = parts.as_mut_slices();
            (args.rows, args.columns, args.input) = (SHAPE[0], SHAPE[1], input.as_ptr().cast());
            [
                args.codes,
                args.scales,
                args.column_codes,
                args.column_scales,
            ] = [
                Part::Codes,
                Part::Scales,
                Part::ColumnCodes,
                Part::ColumnScales,
            ]
            .map(|part| buffers.take(part).unwrap_or_default().as_mut_ptr().cast());
            // SAFETY: the library runs nothing when it is loaded, its header declares these, and
            // the buffers fit.
            let status = unsafe {
                let library = libloading::Library::new(file.path()).unwrap();
                let units = library
                    .get::<unsafe extern "C" fn(&Args, i32) -> usize>("k_quantize_units")
                    .unwrap()(&args, 0);
                let range = library.get::<unsafe extern "C" fn(&Args, i32, usize, usize) -> i32>(
                    "k_quantize_range",
                );
                range.unwrap()(&args, 0, units - 128, units)
            };
            assert_eq!(status, 0);

            for (part, small) in alone.layout().parts() {
                let large = layout.part(part).unwrap();
                let top = large.rows() - small.rows();
                let left = large.columns() - small.columns();
                let is_same = |at: usize| {
                    let row = at / small.columns();
                    let column = at % small.columns();
                    large.code(parts.get(part).unwrap(), top + row, left + column)
                        == small.code(alone.part(part).unwrap(), row, column)
                };
                assert!(
                    (0..small.rows() * small.columns()).all(is_same),
                    "{part} on {backend}: {recipe}"
                );
            }
        }
    }
}

#[test]
fn what_follows_an_outputs_view_is_left_alone() {
    let recipe = recipe("format: int8, output seen per tensor = tensor.amax");
    for backend in backends() {
        let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32).backend(backend);
        let kernel = builder.grouped(true).compile().unwrap();
        for (values, wanted) in [
            (&[3.0_f32, 5.0][..], [3.0, 5.0, 9.0]),
            (&[], [0.0, 0.0, 9.0]),
        ] {
            let mut history = [9.0_f32; 3];
            let shape = [values.len(), 1];
            let call = kernel
                .call()
                .stack(2)
                .output("seen", TensorMut::strided(&mut history, &[2], 2).unwrap());
            call.quantize(Tensor::new(values, &shape).unwrap(), &RunOptions::new())
                .unwrap();
            assert_eq!(history, wanted, "{backend}");
        }
    }
}

#[test]
#[cfg(all(feature = "aot", target_os = "linux"))]
fn an_object_with_deepgemm_scales_takes_a_stack_but_no_group_ends() {
    use narrowcast::abi::{Args, Buffer, Status};
    use narrowcast::aot::{Builder, Library};

    let builder = Builder::new(
        &recipe("tile: [1, 128], format: e4m3, scale: f32 = amax"),
        Dtype::F32,
    )
    .name("k");
    let builder = builder
        .scale_layout(ScaleLayout::DeepGemm)
        .grouped(true)
        .operations([Operation::Quantize]);
    let files = builder.library(Library::Shared).compile().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &files[files.len() - 1].bytes).unwrap();
    // SAFETY: the library runs nothing when it is loaded, its header declares the function, and
    // that reads no buffer.
    let bytes = |args: &Args| unsafe {
        let library = libloading::Library::new(file.path()).unwrap();
        library
            .get::<unsafe extern "C" fn(&Args, i32) -> i64>("k_bytes")
            .unwrap()(args, Buffer::Scales as i32)
    };

    let mut args = Args::default();
    (args.rows, args.columns, args.groups) = (6, 128, 2);
    assert_eq!(bytes(&args), 2 * 4 * 4);
    args.group_ends = [3_u32, 6].as_ptr();
    assert_eq!(bytes(&args), Status::Groups as i64);
}

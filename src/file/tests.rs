//! Files that are cut into tiny windows must give what a kernel gives for the whole tensor.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use narrowcast_ir::internal::Port;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;

use super::feeder::tensor_seed;
use super::*;
use crate::{
    Backend, Chip, Dtype, Kernel, KernelBuilder, Operation, Outputs, Packing, Part, Recipe,
    RunOptions, ScaleLayout, Tensor,
};

const SEED: u64 = 7;
pub const BUDGETS: [usize; 4] = [1, 24, 150, 1 << 20];
const SHAPES: [&[usize]; 7] = [
    &[13, 37],
    &[2, 3, 64],
    &[301],
    &[40, 1],
    &[],
    &[0, 5],
    &[5, 0],
];
const TILES: [&str; 9] = [
    "[1, 32]",
    "[1, 5]",
    "[4, 1]",
    "[3, 6]",
    "[1, *]",
    "[*, 1]",
    "[*, 3]",
    "[64, 512]",
    "[*, *]",
];
pub const FIELDS: [&str; 6] = [
    "format: int3, rounding: stochastic, scale: f16 = amax / 3",
    "format: e2m1, global_scale: f32 = tensor.amax / 2688, scale: e4m3 = amax / 6 / global_scale",
    "format: e2m3, scale: e8m0 = pow2_floor(amax) / 4, residual: int3 = (x / scale - code) * 32",
    "format: uint4, scale: f32 = (tile.max - tile.min) / 14, zero_point: 0 - tile.min / scale",
    "format: int8, let m = 200 / amax, scale: input = 1 / m, element: x * m - 3, value: (code + 3) * scale",
    "format: float(exponent = 1, mantissa = 8, bias = 0, specials = none)",
];

pub fn recipe(tile: &str, fields: &str) -> Recipe {
    Recipe::parse(&format!("recipe r {{ tile: {tile}, {fields} }}")).unwrap()
}

pub fn values(shape: &[usize]) -> Vec<f32> {
    let mut random = Pcg64::seed_from_u64(1);
    (0..shape.iter().product())
        .map(|_| random.random_range(-2.0_f32..2.0).powi(3))
        .collect()
}

/// The tensor `t`, and `ids`, which passes through.
pub fn file_of(values: &[f32], shape: &[usize]) -> TensorFile {
    let ids: Vec<u8> = (0..50).collect();
    let tensors = [
        (
            "t",
            TensorView::new(
                safetensors::Dtype::F32,
                shape.to_vec(),
                bytemuck::cast_slice(values),
            ),
        ),
        (
            "ids",
            TensorView::new(safetensors::Dtype::U8, vec![50], &ids),
        ),
    ];
    let bytes =
        safetensors::serialize(tensors.map(|(name, view)| (name, view.unwrap())), None).unwrap();
    TensorFile::from_bytes("test", bytes).unwrap()
}

pub fn settings<'a>(budget: usize, progress: &'a Progress<'a>) -> Settings<'a> {
    Settings {
        seed: SEED,
        budget,
        ..Settings::new(Backend::Auto, RunOptions::new().threads(1), progress)
    }
}

fn data(file: &[u8], name: &str) -> Option<Vec<u8>> {
    SafeTensors::deserialize(file)
        .unwrap()
        .tensor(name)
        .ok()
        .map(|tensor| tensor.data().to_vec())
}

fn check_windows(recipe: &Recipe, packing: Packing, shape: &[usize]) {
    check_windows_of(&values(shape), recipe, packing, shape, Backend::Auto);
}

fn check_windows_of(
    values: &[f32],
    recipe: &Recipe,
    packing: Packing,
    shape: &[usize],
    backend: Backend,
) {
    let builder = Kernel::builder(recipe, Operation::Quantize, Dtype::F32).packing(packing);
    let kernel = builder.backend(Backend::Reference).compile().unwrap();
    let whole = kernel
        .quantize(
            Tensor::new(values, shape).unwrap(),
            &RunOptions::new().seed(tensor_seed(SEED, "t")),
        )
        .unwrap();
    let restored: Vec<u8> = bytemuck::pod_collect_to_vec(&whole.dequantize::<f32>().unwrap());

    let folder = tempfile::tempdir().unwrap();
    let narrow = folder.path().join("narrow");
    let wide = folder.path().join("wide");
    for budget in BUDGETS {
        let case = format!("{recipe}, {packing}, {shape:?}, budget {budget} on {backend}");
        let settings = Settings {
            backend,
            ..settings(budget, &|_| true)
        };
        quantize(
            &file_of(values, shape),
            &narrow,
            &Method::new(recipe.clone(), packing),
            &settings,
        )
        .unwrap();
        let file = fs::read(&narrow).unwrap();
        for &part in Part::ALL {
            let stored = data(&file, &format!("t.{}", recipe.part_name(part)));
            assert_eq!(stored.as_deref(), whole.part(part), "{part} of {case}");
        }

        dequantize(
            &TensorFile::open(&narrow).unwrap(),
            &wide,
            Wanted::default(),
            &settings,
        )
        .unwrap();
        let file = fs::read(&wide).unwrap();
        assert_eq!(data(&file, "t").as_ref(), Some(&restored), "{case}");
        assert_eq!(data(&file, "ids"), Some((0..50).collect()), "{case}");
    }
}

#[test]
fn windows_give_the_bytes_of_the_whole_tensor() {
    for tile in TILES {
        for fields in FIELDS {
            SHAPES
                .iter()
                .for_each(|shape| check_windows(&recipe(tile, fields), Packing::Dense, shape));
        }
        check_windows(&recipe(tile, FIELDS[0]), Packing::Unpacked, SHAPES[0]);
    }
}

/// Each window's tensor reduction starts from those before it, where the first of two equal
/// magnitudes is the peak.
#[test]
fn reducing_windows_keeps_the_first_peak() {
    let mut backends = vec![Backend::Cranelift];
    if cfg!(feature = "mlir") {
        backends.extend([
            Backend::Llvm,
            Backend::Emulated(Chip::Sm90),
            Backend::Emulated(Chip::Gfx942),
        ]);
    }
    let cases = [
        ("[*, *]", "format: int4, scale: f32 = tile.peak / -8"),
        (
            "[2, 5]",
            "format: e2m1, global_scale: f32 = tensor.peak / (tensor.max - tensor.min), scale: f16 = tile.peak",
        ),
    ];
    for backend in backends {
        for (tile, fields) in cases {
            for (first, second, peak) in [
                (0, 480, 9.0),
                (200, 300, -9.0),
                (148, 149, 9.0),
                (479, 480, -9.0),
            ] {
                let mut values = values(SHAPES[0]);
                (values[first], values[second]) = (peak, -peak);
                check_windows_of(
                    &values,
                    &recipe(tile, fields),
                    Packing::Dense,
                    SHAPES[0],
                    backend,
                );
            }
        }
    }
}

#[test]
fn a_tensor_that_is_one_tile_is_still_read_in_windows() {
    let folder = tempfile::tempdir().unwrap();
    let largest = AtomicU64::new(0);
    let progress = |bytes: u64| {
        largest.fetch_max(bytes, Relaxed);
        true
    };
    let input = file_of(&values(&[4000]), &[4000]);
    let recipe = recipe("[1, *]", FIELDS[0]);
    let method = Method::new(recipe, Packing::Dense);
    quantize(
        &input,
        &folder.path().join("out"),
        &method,
        &settings(80, &progress),
    )
    .unwrap();
    let largest = largest.into_inner();
    assert!((1..=80 * 4).contains(&largest), "{largest}");
}

#[test]
fn stopping_at_any_point_leaves_the_old_output_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.safetensors");
    fs::write(&path, "old").unwrap();
    let input = file_of(&values(&[8, 32]), &[8, 32]);
    let recipe = Recipe::preset("nvfp4").unwrap();
    for steps in 0.. {
        let left = AtomicI32::new(steps);
        let progress = |_| left.fetch_sub(1, Relaxed) > 0;
        match quantize(
            &input,
            &path,
            &Method::new(recipe.clone(), Packing::Dense),
            &settings(64, &progress),
        ) {
            Ok(_) => return assert!(steps > 8, "there are four windows in each pass"),
            Err(error) => assert!(matches!(error, FileError::Interrupted), "{error}"),
        }
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

/// A stack's matrices are read one by one, each in windows.
#[test]
fn a_stack_gives_the_bytes_of_one_grouped_call() {
    let shape = [3, 18, 37];
    let weights = values(&[37]);
    let values = values(&shape);
    let searched = "format: e2m1, search top = [6, 4], global_scale: f32 = tensor.amax, scale: f16 = amax / top / global_scale";
    let normed = "format: e2m3, input w per column, x: rms_norm(input, 0.1) * w, rotation: hadamard(16), scale: f16 = amax";
    let choices = [
        (Outputs::Rows, ScaleLayout::RowMajor),
        (Outputs::Rows, ScaleLayout::DeepGemm),
        (Outputs::Columns, ScaleLayout::RowMajor),
        (Outputs::RowsAndTransposed, ScaleLayout::Blocked128x4),
    ];
    let folder = tempfile::tempdir().unwrap();
    let narrow = folder.path().join("narrow");
    let wide = folder.path().join("wide");
    for (tile, fields) in [
        ("[2, 8]", FIELDS[0]),
        ("[1, 16]", FIELDS[1]),
        ("[32, 64]", searched),
        ("[1, 4]", normed),
    ] {
        for (outputs, scale_layout) in choices {
            let plain = Method::new(recipe(tile, fields), Packing::Dense);
            let method = Method {
                outputs,
                scale_layout,
                stacks: true,
                ..plain
            };
            let builder = KernelBuilder::of(method.spec(Operation::Quantize, Dtype::F32));
            let kernel = builder
                .grouped(true)
                .backend(Backend::Reference)
                .compile()
                .unwrap();
            let call = kernel.call().stack(shape[0]);
            let call = if fields == normed {
                call.input("w", Tensor::new(&weights, &[37]).unwrap())
            } else {
                call
            };
            let options = RunOptions::new().seed(tensor_seed(SEED, "t"));
            let whole = call
                .quantize(Tensor::new(&values, &shape).unwrap(), &options)
                .unwrap();

            let mut input = file_of(&values, &shape);
            let case = format!("{fields}, {outputs}, {scale_layout}");
            let supply = Supply::Numbers(weights.iter().map(|&weight| weight.into()).collect());
            let given = Given::new([("w".to_owned(), supply)].into(), &mut input);
            let settings = Settings {
                given,
                ..settings(24, &|_| true)
            };
            quantize(&input, &narrow, &method, &settings).unwrap();
            let file = fs::read(&narrow).unwrap();
            for &part in Part::ALL {
                let stored = data(&file, &format!("t.{part}"));
                assert_eq!(stored.as_deref(), whole.part(part), "{part} of {case}");
            }
            dequantize(
                &TensorFile::open(&narrow).unwrap(),
                &wide,
                Wanted::default(),
                &settings,
            )
            .unwrap();
            let restored = bytemuck::pod_collect_to_vec(&whole.dequantize::<f32>().unwrap());
            assert_eq!(
                data(&fs::read(&wide).unwrap(), "t"),
                Some(restored),
                "{case}"
            );
        }
    }
}

/// One window is the whole matrix, which is one call of the kernel.
fn check_fused_windows(
    fields: &str,
    outputs: Outputs,
    scale_layout: ScaleLayout,
    backend: Backend,
) {
    // Several blocks of each layout, with ragged edges.
    let shape = [
        2,
        if scale_layout == ScaleLayout::Amd {
            270
        } else {
            139
        },
        75,
    ];
    let recipe = Recipe::parse(&format!("recipe r {{ {fields} }}")).unwrap();
    let method = Method {
        outputs,
        scale_layout,
        stacks: true,
        ..Method::new(recipe.clone(), Packing::Dense)
    };
    let folder = tempfile::tempdir().unwrap();
    let narrow = folder.path().join("narrow");
    let wide = folder.path().join("wide");
    let run = |budget| {
        let mut input = file_of(&values(&shape), &shape);
        let tensor = encoded::Encoded::new(input.tensor("t").unwrap().entry, Dtype::F32, &method);
        let supply = |(number, extra): (usize, &crate::Extra)| {
            let count = tensor
                .layout()
                .unwrap()
                .array(Port::Extra(number))
                .unwrap()
                .bytes()
                / 4;
            let count = if extra.per == crate::Per::Column {
                count
            } else {
                count * shape[0]
            };
            let numbers = values(&[count])
                .into_iter()
                .map(|value| 1.0 + f64::from(value.abs()));
            (extra.name.clone(), Supply::Numbers(numbers.collect()))
        };
        let supplies = recipe
            .extras(Dtype::F32)
            .iter()
            .enumerate()
            .filter(|(_, extra)| !extra.is_output)
            .map(supply);
        let largest = AtomicU64::new(0);
        let progress = |bytes| {
            largest.fetch_max(bytes, Relaxed);
            true
        };
        let given = Given::new(supplies.collect(), &mut input);
        let settings = Settings {
            given,
            backend,
            ..settings(budget, &progress)
        };
        quantize(&input, &narrow, &method, &settings).unwrap();
        let largest_window = largest.load(Relaxed);
        let wanted = Wanted {
            from_columns: outputs != Outputs::Rows,
            ..Wanted::default()
        };
        dequantize(
            &TensorFile::open(&narrow).unwrap(),
            &wide,
            wanted,
            &settings,
        )
        .unwrap();
        (
            largest_window,
            [&narrow, &wide].map(|path| fs::read(path).unwrap()),
        )
    };
    let case = format!("{fields}, {outputs}, {scale_layout} on {backend}");
    let (whole_bytes, expected) = run(1 << 20);
    for budget in [40, 700] {
        let (window_bytes, found) = run(budget);
        assert!(
            window_bytes < whole_bytes,
            "budget {budget} holds a whole matrix: {case}"
        );
        assert!(
            found[0] == expected[0],
            "quantized with budget {budget}: {case}"
        );
        assert!(
            found[1] == expected[1],
            "restored with budget {budget}: {case}"
        );
    }
}

#[test]
fn fused_recipes_layouts_and_column_outputs_take_windows_too() {
    use Outputs::{Columns, Rows, RowsAndColumns, RowsAndTransposed, Transposed};
    use ScaleLayout::{Amd, Blocked128x4, DeepGemm, RowMajor};
    const TWO_LEVELS: &str =
        "tile: [1, 8], format: e2m1, rounding: stochastic, global_scale: f32 = tensor.amax / 2688,
        scale: e4m3 = amax / 6 / global_scale";
    let rotated = format!("{TWO_LEVELS}, rotation: hadamard(32), column_rotation: hadamard(16)");
    let normed = format!(
        "{TWO_LEVELS}, input w per column, output n per element = rms_norm(input, 0.1), x: n * w"
    );
    let squares = "tile: [4, 4], format: int3, scale: f32 = amax / 3";
    let observed = "tile: [2, 5], format: int3, input up per element, input given per tile, input gain per tensor,
        x: input * up, scale: f16 = given * gain, output low per tile = tile.min, output seen per tensor = tensor.amax";
    let cases = [
        (TWO_LEVELS, Rows, Blocked128x4),
        (TWO_LEVELS, RowsAndColumns, Amd),
        (TWO_LEVELS, Transposed, DeepGemm),
        (&rotated, Rows, RowMajor),
        (&rotated, Columns, RowMajor),
        (&rotated, RowsAndTransposed, Blocked128x4),
        (&normed, RowsAndTransposed, RowMajor),
        (squares, RowsAndTransposed, DeepGemm),
        (squares, Columns, Blocked128x4),
        (observed, Rows, RowMajor),
        (
            "tile: [1, *], format: e4m3, scale: f32 = amax / 448",
            Columns,
            DeepGemm,
        ),
        (
            "format: int4, rotation: hadamard(16), scale: f32 = tile.peak / -8",
            Rows,
            Blocked128x4,
        ),
    ];
    for (number, (fields, outputs, scale_layout)) in cases.into_iter().enumerate() {
        let mut backends = vec![Backend::Cranelift];
        // The slow back ends take the cases in which their tensor reductions differ most from a
        // plain kernel's.
        if [5, 6, 9].contains(&number) {
            backends.push(Backend::Reference);
            if cfg!(feature = "mlir") {
                backends.push(Backend::Emulated(Chip::Sm90));
            }
        }
        backends
            .into_iter()
            .for_each(|backend| check_fused_windows(fields, outputs, scale_layout, backend));
    }
}

#[test]
fn a_nan_in_one_window_is_found_by_what_it_costs_in_others() {
    let folder = tempfile::tempdir().unwrap();
    let mut values = values(&[8, 32]);
    values[7 * 32..].fill(f32::NAN);
    let run = |preset| {
        let method = Method::new(Recipe::preset(preset).unwrap(), Packing::Dense);
        quantize(
            &file_of(&values, &[8, 32]),
            &folder.path().join("out"),
            &method,
            &settings(32, &|_| true),
        )
    };
    assert!(matches!(run("nvfp4"), Err(FileError::NonFinite(name)) if name == "t"));
    run("mxfp4").unwrap();
}

#[test]
fn windows_keep_outer_tiles_and_sums_whole() {
    let nests = [
        "tile block: [2, 12], store top: f16 per block = block.max(amax), scale: f32 = tile.mean / top",
        "tile block: [1, *], store mean: bf16 per block = block.mean, element: x - mean, value: code + mean",
        "store mean: f32 per tensor = tensor.mean(abs(x)), element: x / mean, value: code * mean",
    ];
    for (fields, shape) in nests
        .iter()
        .flat_map(|nest| SHAPES.map(|shape| (nest, shape)))
    {
        let recipe = recipe("[1, 3]", &format!("format: int3, {fields}"));
        check_windows(&recipe, Packing::Dense, shape);
    }
}

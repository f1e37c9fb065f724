//! The speed of ahead-of-time kernels as a share of the JIT's, on one thread.
//!
//! Both run on the same buffers, in turns, and each figure is the median ratio of two neighbouring
//! calls.

use std::ffi::c_void;
use std::time::Instant;

use anyhow::{Result, ensure};
use narrowcast::abi::Args;
use narrowcast::aot::{Builder, Library};
use narrowcast::{
    Backend, Dtype, Kernel, Operation, Part, Parts, Recipe, RunOptions, Tensor, TensorMut, bf16,
};
use rand::{RngExt, SeedableRng};

const RECIPES: [&str; 5] = [
    "mxfp8",
    "mxfp4",
    "nvfp4",
    "torchao/float8-rowwise",
    "torchao/float8-128x128",
];
const COLUMNS: usize = 4096;
/// Rows and rounds: 1 MiB stays in the cache, and 256 MiB does not.
const SIZES: [(usize, usize); 2] = [(128, 501), (32768, 15)];

fn main() -> Result<()> {
    let mut random = rand_pcg::Pcg64::seed_from_u64(0);
    let normal = |_| bf16::from_f32(random.sample(rand_distr::StandardNormal));
    let values: Vec<bf16> = (0..SIZES[1].0 * COLUMNS).map(normal).collect();
    let backends = [Backend::Cranelift, Backend::Llvm];
    println!(
        "{:<10} {:<23} {:>9} {:>9} {:>11} {:>9}",
        "", "", "quantize", "", "dequantize", ""
    );
    println!(
        "{:<10} {:<23} {:>9} {:>9} {:>11} {:>9}",
        "back end", "recipe", "1 MiB", "256 MiB", "1 MiB", "256 MiB"
    );
    for &backend in &backends[..if cfg!(feature = "mlir") { 2 } else { 1 }] {
        for name in RECIPES {
            let [small, large] = SIZES
                .map(|(rows, rounds)| shares(name, backend, &values[..rows * COLUMNS], rounds));
            let [a, b] = small?;
            let [c, d] = large?;
            println!("{backend:<10} {name:<23} {a:>9.2} {c:>9.2} {b:>11.2} {d:>9.2}");
        }
    }
    Ok(())
}

/// Those of quantizing and of dequantizing.
fn shares(name: &str, backend: Backend, values: &[bf16], rounds: usize) -> Result<[f64; 2]> {
    let recipe = Recipe::preset(name)?;
    let folder = tempfile::tempdir()?;
    let files = Builder::new(&recipe, Dtype::Bf16)
        .name("k")
        .backend(backend)
        .library(Library::Shared)
        .compile()?;
    let file = &files[files.len() - 1];
    let shape = [values.len() / COLUMNS, COLUMNS];
    std::fs::write(folder.path().join(&file.name), &file.bytes)?;
    // SAFETY: a kernel's library runs nothing when it is loaded.
    let library = unsafe { libloading::Library::new(folder.path().join(&file.name)) }?;

    let compile = |operation| {
        Kernel::builder(&recipe, operation, Dtype::Bf16)
            .backend(backend)
            .compile()
    };
    let quantize = compile(Operation::Quantize)?;
    let dequantize = compile(Operation::Dequantize)?;
    let mut parts = Parts::allocate(&quantize.layout(&shape)?)?;
    let mut output = values.to_vec();
    let options = RunOptions::new().threads(1);

    let mut share = |operation: Operation| -> Result<f64> {
        // SAFETY: the header declares it so.
        let function =
            unsafe { library.get::<unsafe extern "C" fn(&Args) -> i32>(format!("k_{operation}")) }?;
        let mut ratios = Vec::new();
        for _ in 0..rounds {
            let start = Instant::now();
            if operation == Operation::Quantize {
                quantize.quantize_into(
                    Tensor::new(values, &shape)?,
                    parts.as_mut_slices(),
                    &options,
                )?;
            } else {
                dequantize.dequantize_into(
                    parts.as_slices(),
                    TensorMut::new(&mut output, &shape)?,
                    &options,
                )?;
            }
            let just_in_time = start.elapsed();
            let args = arguments(values, &mut parts, &mut output);
            let start = Instant::now();
            // SAFETY: the buffers have the sizes of the same recipe's layout.
            ensure!(unsafe { function(&args) } == 0);
            ratios.push(just_in_time.div_duration_f64(start.elapsed()));
        }
        ratios.sort_by(f64::total_cmp);
        Ok(ratios[rounds / 2])
    };
    Ok([share(Operation::Quantize)?, share(Operation::Dequantize)?])
}

fn arguments(values: &[bf16], parts: &mut Parts<Vec<u8>>, output: &mut [bf16]) -> Args {
    let mut args = Args::default();
    let mut parts = parts.as_mut_slices();
    let mut start = |part| {
        parts
            .take(part)
            .unwrap_or_default()
            .as_mut_ptr()
            .cast::<c_void>()
    };
    (args.rows, args.columns) = (values.len() / COLUMNS, COLUMNS);
    (args.input, args.output) = (values.as_ptr().cast(), output.as_mut_ptr().cast());
    [args.global_scale, args.scales, args.codes] =
        [Part::GlobalScale, Part::Scales, Part::Codes].map(&mut start);
    args
}

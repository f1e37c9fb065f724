//! How long `auto` takes for a whole job, compiling included, beside each of the two back ends.
//!
//! The jobs take the better back end about half a second, where starting on the wrong one costs most.

use std::time::Instant;

use anyhow::Result;
use narrowcast::{Backend, Dtype, Kernel, Operation, Parts, Recipe, RunOptions, Tensor};
use rand::{RngExt, SeedableRng};

const COLUMNS: usize = 4096;
const ROUNDS: usize = 5;
/// A preset, the rows of a call, the calls, and the threads.
const JOBS: [(&str, usize, usize, usize); 5] = [
    ("mxfp8", 1, 400_000, 1),
    ("mxfp8", 8192, 40, 1),
    ("mxfp8", 8192, 80, 2),
    ("ggml/q4-k", 4096, 1, 1),
    ("ggml/q4-k", 8192, 1, 2),
];

fn main() -> Result<()> {
    let mut random = rand_pcg::Pcg64::seed_from_u64(0);
    let values = (0..8192 * COLUMNS).map(|_| random.sample(rand_distr::StandardNormal));
    let values: Vec<f32> = values.collect();
    println!(
        "| Preset | Calls | Rows | Threads | `cranelift`, s | `llvm`, s | `auto`, s | Over the better |"
    );
    println!("|---|{}", "--:|".repeat(7));
    for (preset, rows, calls, threads) in JOBS {
        let builder = Kernel::builder(&Recipe::preset(preset)?, Operation::Quantize, Dtype::F32)
            .cached(false);
        let shape = [rows, COLUMNS];
        let input = Tensor::new(&values[..rows * COLUMNS], &shape)?;
        let mut parts = Parts::allocate(&builder.layout(&shape)?)?;
        let options = RunOptions::new().threads(threads);
        let mut best = [f64::INFINITY; 3];
        let backends = [Backend::Cranelift, Backend::Llvm, Backend::Auto];
        for (number, backend) in backends.into_iter().enumerate().cycle().take(3 * ROUNDS) {
            let start = Instant::now();
            let kernel = builder.clone().backend(backend).compile()?;
            for _ in 0..calls {
                kernel.quantize_into(input, parts.as_mut_slices(), &options)?;
            }
            best[number] = best[number].min(start.elapsed().as_secs_f64());
        }
        let [cranelift, llvm, auto] = best;
        let ratio = auto / cranelift.min(llvm);
        println!(
            "| `{preset}` | {calls} | {rows} | {threads} | {cranelift:.2} | {llvm:.2} | {auto:.2} | {ratio:.2} |"
        );
    }
    Ok(())
}

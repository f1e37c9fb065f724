//! What the runtime adds to a call on one row of 4096 bf16 values, beside the same kernel's bare C
//! function.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use cranelift_jit::{JITBuilder, JITModule};
use narrowcast::abi::{Args, Status};
use narrowcast::embed::cranelift::define;
use narrowcast::embed::cranelift::module::default_libcall_names;
use narrowcast::{
    Backend, Dtype, Kernel, Operation, Part, Parts, Recipe, RunOptions, Tensor, bf16,
};

const SHAPE: [usize; 2] = [1, 4096];
const CALLS: u32 = 100;
const ROUNDS: usize = 3000;

fn nanoseconds(mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..CALLS).try_for_each(|_| call())?;
    Ok(1e9 * start.elapsed().as_secs_f64() / f64::from(CALLS))
}

fn main() -> Result<()> {
    let values = Vec::from_iter((0..SHAPE[1]).map(|index| bf16::from_f32((index as f32).sin())));
    println!(
        "| Preset | The kernel, ns | `quantize_into` adds | With `Kernel::new` each time |\n|---|--:|--:|--:|"
    );
    for preset in ["mxfp8", "torchao/float8-per-row"] {
        let recipe = Recipe::preset(preset)?;
        let builder = || {
            Kernel::builder(&recipe, Operation::Quantize, Dtype::Bf16).backend(Backend::Cranelift)
        };
        let mut module = JITModule::new(JITBuilder::new(default_libcall_names())?);
        let id = define(&mut module, "bare", &builder())?.run;
        module.finalize_definitions()?;
        // SAFETY: that is the function's signature, and a `JITModule` that is dropped keeps its
        // code.
        let bare: unsafe extern "C" fn(&Args) -> i32 =
            unsafe { std::mem::transmute(module.get_finalized_function(id)) };

        let kernel = builder().compile()?;
        let options = RunOptions::new();
        let mut parts = Parts::allocate(&kernel.layout(&SHAPE)?)?;
        let mut best = [f64::INFINITY; 3];
        for _ in 0..ROUNDS {
            let mut args = Args::default();
            let mut buffers = parts.as_mut_slices();
            let mut start = |part| buffers.take(part).unwrap_or_default().as_mut_ptr().cast();
            (args.rows, args.columns, args.input) = (SHAPE[0], SHAPE[1], values.as_ptr().cast());
            (args.codes, args.scales) = (start(Part::Codes), start(Part::Scales));
            let alone = nanoseconds(|| {
                // SAFETY: the buffers fit the shape.
                ensure!(unsafe { bare(&args) } == Status::Ok as i32);
                Ok(())
            })?;
            let mut run = |kernel: &Kernel| {
                let input = Tensor::new(&values, black_box(&SHAPE))?;
                Ok(kernel.quantize_into(input, parts.as_mut_slices(), &options)?)
            };
            let round = [
                alone,
                nanoseconds(|| run(&kernel))?,
                nanoseconds(|| run(&builder().compile()?))?,
            ];
            best = std::array::from_fn(|way| best[way].min(round[way]));
        }
        println!(
            "| `{preset}` | {:.0} | {:.0} | {:.0} |",
            best[0],
            best[1] - best[0],
            best[2] - best[0]
        );
    }
    Ok(())
}

//! Defines a quantizer, and runs it on the caller's own buffers: `cargo run --example recipe`.

use narrowcast::{Dtype, Kernel, Operation, Part, Parts, RunOptions, Tensor, recipe};

fn main() -> Result<(), narrowcast::Error> {
    // A mistake in the recipe is a compile error. Its parameters take values at run time.
    let headroom = 2.0;
    let recipe = recipe! {
        recipe fp8_blocks {
            tile: [1, 4],
            format: e4m3,
            param margin = 1,
            scale: e8m0 = pow2_ceil(amax * margin / format.max),
        },
        margin = headroom,
    };

    // One kernel serves tensors of any shape.
    let kernel = Kernel::new(&recipe, Operation::Quantize, Dtype::F32)?;

    let values = [0.5_f32, -1.0, 3.0, 0.1, 100.0, 200.0, -300.0, 0.0];
    let shape = [2, 4];
    let layout = kernel.layout(&shape)?;
    let mut codes = vec![0; layout.bytes(Part::Codes)];
    let mut scales = vec![0; layout.bytes(Part::Scales)];
    let parts = Parts::new()
        .with(Part::Codes, &mut codes[..])
        .with(Part::Scales, &mut scales[..]);
    kernel.quantize_into(Tensor::new(&values, &shape)?, parts, &RunOptions::new())?;

    println!("{recipe}\ncodes:  {codes:02x?}\nscales: {scales:02x?}");
    Ok(())
}

//! Quantizes its arguments with kernels that `build.rs` compiled: `cargo run -- 0.1 4.875 13`.

use std::env;
use std::error::Error;

use half::bf16;

mod mxfp8 {
    include!(concat!(env!("OUT_DIR"), "/mxfp8.rs"));
}

fn main() -> Result<(), Box<dyn Error>> {
    let values = env::args()
        .skip(1)
        .map(|number| number.parse())
        .collect::<Result<Vec<bf16>, _>>()?;
    let shape = [values.len()];

    let parts = mxfp8::quantize(&values, &shape)?;
    let restored = mxfp8::dequantize(parts.as_slices(), &shape)?;

    println!("kernels   {}", mxfp8::instruction_set()?);
    println!("codes     {:02x?}", parts.codes);
    println!("scales    {:02x?}", parts.scales);
    println!("restored  {restored:?}");
    Ok(())
}

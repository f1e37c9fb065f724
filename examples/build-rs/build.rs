//! Compiles the kernels. Only this script depends on narrowcast.

use narrowcast::{Dtype, Recipe, aot};

fn main() -> narrowcast::Result<()> {
    println!("cargo::rerun-if-changed=mxfp8.recipe");
    let recipe = Recipe::from_file("mxfp8.recipe")?;
    aot::Builder::new(&recipe, Dtype::Bf16)
        .output(Dtype::F32)
        .compile_for_cargo()
}

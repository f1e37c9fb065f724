use narrowcast::aot::X86Level::V2;
use narrowcast::{Dtype, Operation, Recipe, aot};

fn main() -> narrowcast::Result<()> {
    let builder = aot::Builder::new(&Recipe::preset("nvfp4")?, Dtype::F32);
    builder
        .clone()
        .name("same_name")
        .operations(Operation::ALL.iter().copied())
        .compile_for_cargo()?;

    // Each operation alone, with and without random bits, an input and groups, and at one level.
    let recipe = "recipe r { input given per tensor, format: int4, rounding: stochastic, global_scale: f32 = given }";
    let random = aot::Builder::new(&recipe.parse()?, Dtype::F32).grouped(true);
    for (index, &operation) in Operation::ALL.iter().enumerate() {
        builder
            .clone()
            .x86_level(V2)
            .name(format!("Plain{index}"))
            .operations([operation])
            .compile_for_cargo()?;
        random
            .clone()
            .x86_level(V2)
            .name(format!("_random{index}"))
            .operations([operation])
            .compile_for_cargo()?;
    }
    let kernels = [builder.x86_level(V2), random.x86_level(V2).name("kernels")];
    aot::compile_all_for_cargo("both", kernels)
}

//! Compiles each kernel, and writes the reference's bytes beside it: every part, and then the
//! restored values.

#![expect(deprecated, reason = "the reference evaluator needs no JIT")]

#[path = "src/sample.rs"]
mod sample;

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use narrowcast::{
    aot, Backend, Cast, Dtype, Kernel, Operation, Outputs, Packing, Part, Recipe, RunOptions,
    ScaleLayout, Tensor, TensorMut,
};

const RANDOM: &str =
    "recipe r { tile: [2, 16], format: e2m3, rounding: stochastic, scale: f16 = amax / format.max }";
/// One input's name is a keyword of Rust, and an output's is not in snake case.
const FUSED: &str = "recipe r { input up per element, input type per column, x: silu(input) * up * type,
    tile: [1, 16], format: e2m1, rounding: stochastic, scale: e4m3 = amax / format.max, output Seen per tensor = tensor.amax }";

/// Its reference has every part, and then the output.
fn fused() -> Result<aot::Builder, Box<dyn Error>> {
    const GROUPS: usize = sample::ENDS.len();
    let recipe = FUSED.parse()?;
    let layout = ScaleLayout::Blocked128x4;
    let outputs = Outputs::RowsAndTransposed;
    let fused = aot::Builder::new(&recipe, Dtype::F32)
        .name("fused")
        .scale_layout(layout)
        .outputs(outputs)
        .grouped(true);
    fused.compile_for_cargo()?;

    let builder =
        Kernel::builder(&recipe, Operation::Quantize, Dtype::F32).backend(Backend::Reference);
    let kernel = builder
        .scale_layout(layout)
        .outputs(outputs)
        .grouped(true)
        .compile()?;
    let values = Vec::from_iter(sample::values());
    let mut seen = [0.0_f32; GROUPS];
    let input = Tensor::new(&values, &sample::SHAPE)?;
    let width = &sample::SHAPE[2..];
    let call = kernel.call().group_ends(&sample::ENDS).input("up", input);
    let call = call.input("type", Tensor::new(&values[..width[0]], width)?);
    let call = call.output("Seen", TensorMut::new(&mut seen, &[GROUPS])?);
    let parts = call
        .quantize(input, &RunOptions::new().seed(sample::SEED))?
        .into_parts();
    let bytes = Part::ALL
        .iter()
        .filter_map(|&part| parts.get(part))
        .flatten()
        .copied();
    let bytes: Vec<u8> = bytes
        .chain(seen.into_iter().flat_map(f32::to_le_bytes))
        .collect();
    fs::write(
        Path::new(&env::var("OUT_DIR")?).join("fused.reference"),
        bytes,
    )?;
    Ok(fused)
}

fn write_reference(
    name: &str,
    recipe: &Recipe,
    [input, output]: [Dtype; 2],
    packing: Packing,
    shape: &[usize],
) -> Result<(), Box<dyn Error>> {
    let kernel = |operation| {
        Kernel::builder(recipe, operation, input)
            .output(output)
            .packing(packing)
            .backend(Backend::Reference)
            .compile()
    };
    let codes = sample::values().map(|value| input.format().encode(value.into(), Cast::IEEE));
    let values: Vec<u8> = codes
        .flat_map(|code| code.to_le_bytes().into_iter().take(input.size()))
        .collect();
    let options = RunOptions::new()
        .seed(sample::SEED)
        .origin(sample::ORIGIN.0, sample::ORIGIN.1);
    let quantized = kernel(Operation::Quantize)?
        .quantize(Tensor::from_bytes(&values, input, shape)?, &options)?;
    let parts = quantized.into_parts();
    let mut restored = vec![0; sample::values().count() * output.size()];
    let tensor = TensorMut::from_bytes(&mut restored, output, shape)?;
    kernel(Operation::Dequantize)?.dequantize_into(parts.as_slices(), tensor, &options)?;

    let bytes: Vec<u8> = Part::ALL
        .iter()
        .filter_map(|&part| parts.get(part))
        .flatten()
        .chain(&restored)
        .copied()
        .collect();
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join(format!("{name}.reference")),
        bytes,
    )?)
}

fn main() -> Result<(), Box<dyn Error>> {
    use Dtype::{Bf16, F16, F32};
    for (name, recipe, types, packing) in [
        ("same_name", "mxfp4", [F32, F32], Packing::Dense),
        (
            "asymmetric",
            "torchao/int4-asymmetric",
            [Bf16, F16],
            Packing::Unpacked,
        ),
        ("split", "xla/split-bf16", [F32, Bf16], Packing::Dense),
        ("random", RANDOM, [F16, F32], Packing::Dense),
    ] {
        let recipe = recipe.parse()?;
        let builder = aot::Builder::new(&recipe, types[0])
            .name(name)
            .output(types[1])
            .packing(packing);
        builder
            .operations(Operation::ALL.iter().copied())
            .compile_for_cargo()?;
        write_reference(name, &recipe, types, packing, &sample::SHAPE)?;
    }
    let preset =
        |name| Recipe::preset(name).map(|recipe| aot::Builder::new(&recipe, F32).name(name));
    let random = aot::Builder::new(&RANDOM.parse()?, F16).output(F32);
    let kernels = [
        preset("mxfp4")?,
        preset("nvfp4")?,
        preset("mxfp8")?
            .name("type")
            .operations([Operation::FakeQuantize]),
        random.name("random"),
        fused()?,
    ];
    // One level is enough to check the types, and quicker.
    aot::compile_all_for_cargo(
        "shared",
        kernels.map(|kernel| kernel.x86_level(aot::X86Level::V2)),
    )?;
    write_reference(
        "other",
        &"nvfp4".parse()?,
        [F32, F32],
        Packing::Dense,
        &sample::SHAPE,
    )?;
    write_reference(
        "example",
        &"mxfp8".parse()?,
        [Bf16, F32],
        Packing::Dense,
        &[sample::values().count()],
    )
}

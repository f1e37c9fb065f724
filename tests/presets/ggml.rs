//! The `ggml/*` presets against the blocks that ggml wrote; see `tests/golden/README.md`.

use narrowcast::{Backend, Dtype, Format, Kernel, Operation, Packing, Preset, Recipe};
use narrowcast::{RunOptions, Tensor};
use safetensors::SafeTensors;

use crate::backends::backends_of_case;
use crate::presets::support::{read, values};

/// One preset in so many goes to a slow back end.
const GAP: usize = 3;

fn check(preset: &str, backend: Backend, inputs: &SafeTensors) {
    let label = format!("{preset} on {backend}");
    let name = preset.strip_prefix("ggml/").unwrap();
    let (kind, suffix) = match name.strip_suffix("-imatrix") {
        Some(kind) => (kind, "_with_importance"),
        None => (name, ""),
    };
    let file = read(&format!("tests/golden/ggml/{kind}.safetensors"));
    let golden = SafeTensors::deserialize(&file).unwrap();
    let golden = |key: &str| golden.tensor(&format!("{key}{suffix}")).unwrap().data();
    let [input, importance] = ["input", "importance"].map(|key| inputs.tensor(key).unwrap());
    let [input, importance] = [&input, &importance]
        .map(|view| Tensor::from_bytes(view.data(), Dtype::F32, view.shape()).unwrap());

    let recipe = Recipe::preset(preset).unwrap();
    let quantize = |packing| {
        let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32);
        let kernel = builder.packing(packing).backend(backend).compile().unwrap();
        let call = match suffix {
            "" => kernel.call(),
            _ => kernel.call().input("importance", importance),
        };
        call.quantize(input, &RunOptions::new()).unwrap()
    };
    let blocks = quantize(Packing::Ggml);
    assert!(blocks.codes() == golden("blocks"), "{label}");
    // As numbers, since the sign of a zero depends on the order of ggml's products.
    let restored = blocks.dequantize::<f32>().unwrap();
    assert!(
        restored == values(&Format::F32, golden("values")),
        "{label}"
    );

    if backend == Backend::Cranelift {
        let parts = quantize(Packing::Dense);
        for (part, _) in recipe.parts(Dtype::F32) {
            assert!(
                blocks.part_values(part).unwrap() == parts.part_values(part).unwrap(),
                "{part} of {label}"
            );
        }
    }
}

#[test]
fn blocks_and_their_values_are_ggmls() {
    let file = read("tests/golden/ggml/input.safetensors");
    let inputs = SafeTensors::deserialize(&file).unwrap();
    let names = Preset::all().iter().map(Preset::name);
    let names: Vec<&str> = names.filter(|name| name.starts_with("ggml/")).collect();
    assert_eq!(names.len(), 24);
    for (number, name) in names.into_iter().enumerate() {
        for backend in backends_of_case(number, GAP) {
            check(name, backend, &inputs);
        }
    }
}

//! Transformer Engine's scale rule, and Composable Kernel's E8M0 scales.

use narrowcast::{Dtype, Kernel, Operation, Packing, Part, Parts, RunOptions, TensorMut};

use crate::upstream::{
    Sweep, backends, entries, evaluate, floats_by_arguments, open, quantize, recipe,
};

#[test]
fn scale_from_amax_takes_its_arguments_as_parameters() {
    let golden = open("transformer_engine");
    let names = ["limit", "epsilon", "value_for_inf"];
    let numbers =
        ["max", "epsilon", "value_for_inf"].map(|name| golden.column::<f32>("from_amax", name));
    let amax = golden.column::<f32>("from_amax", "amax");
    let pow2 = golden.column::<bool>("from_amax", "pow2");
    let base = recipe(
        "tile: [1, 1], format: e4m3,
         param limit = 1, param pow2 = false, param epsilon = 0, param value_for_inf = 1,
         scale: f32 = scale_from_amax(tile.peak, limit, pow2, epsilon, value_for_inf)",
    );
    let arguments =
        (0..amax.len()).map(|row| (pow2[row], numbers.each_ref().map(|column| column[row])));
    let scales = floats_by_arguments(
        &mut Sweep::new(1),
        &amax,
        arguments,
        |backend, &(pow2, numbers), amax| {
            let mut recipe = base.with_param("pow2", pow2).unwrap();
            for (name, number) in names.into_iter().zip(numbers) {
                recipe = recipe.with_param(name, number).unwrap();
            }
            entries::<f32>(quantize(backend, &recipe, amax).scales())
        },
    );
    golden.check("from_amax", scales);
}

#[test]
fn scale_from_amax_takes_the_limits_of_formats() {
    let golden = open("transformer_engine");
    let amax = golden.column::<f32>("from_types", "amax");
    let pow2 = golden.column::<bool>("from_types", "pow2");
    let epsilon = golden.column::<f32>("from_types", "epsilon");
    let mut sweep = Sweep::new(1);
    for (input, format) in Dtype::ALL
        .iter()
        .flat_map(|input| [(input, "e4m3"), (input, "e5m2")])
    {
        let scales = floats_by_arguments(
            &mut sweep,
            &amax,
            pow2.iter().zip(&epsilon),
            |backend, (pow2, epsilon), amax| {
                let call =
                    format!("scale_from_amax(v, {format}.max, {pow2}, {epsilon:e}, {input}.max)");
                evaluate(backend, &call, amax)
            },
        );
        golden.check(&format!("from_types.{input}.{format}"), scales);
    }
}

#[test]
fn an_e8m0_scale_rounds_down() {
    let golden = open("ck");
    let floor = recipe(
        "tile: [1, 1], format: e2m1, scale: e8m0 = select(is_finite(amax), pow2_floor(amax), nan)",
    );
    for backend in backends() {
        let quantized = quantize(backend, &floor, &golden.column::<f32>("e8m0.from_f32", "x"));
        golden.check("e8m0.from_f32", entries::<u8>(quantized.scales()));
    }
}

#[test]
fn codes_decode_under_an_e8m0_scale() {
    let golden = open("ck");
    for format in ["e2m1", "e2m3", "e3m2"] {
        let group = &format!("convert_to_float.{format}");
        let [codes, scales] = ["code", "scale"].map(|name| golden.column::<u8>(group, name));
        let recipe = recipe(&format!(
            "tile: [1, 1], format: {format}, scale: e8m0 = amax"
        ));
        for backend in backends() {
            let builder = Kernel::builder(&recipe, Operation::Dequantize, Dtype::F32);
            let kernel = builder
                .backend(backend)
                .packing(Packing::Unpacked)
                .compile()
                .unwrap();
            let parts = Parts::new()
                .with(Part::Codes, &codes[..])
                .with(Part::Scales, &scales[..]);
            let mut values = vec![0_f32; codes.len()];
            let shape = [codes.len()];
            let output = TensorMut::new(&mut values, &shape).unwrap();
            kernel
                .dequantize_into(parts, output, &RunOptions::new())
                .unwrap();
            // A kernel saturates where Composable Kernel overflows. No exact product is `f32::MAX`.
            assert!(values.contains(&f32::MAX) && !values.iter().any(|value| value.is_infinite()));
            values
                .iter_mut()
                .filter(|value| value.abs() == f32::MAX)
                .for_each(|value| *value *= 2.0);
            golden.check(group, values);
        }
    }
}

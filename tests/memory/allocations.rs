//! Calls into the caller's buffers leave the heap alone.

use allocation_counter::measure;
use narrowcast::{Dtype, Kernel, Operation, Parts, Recipe, RunOptions, Tensor, TensorMut};

use crate::{compiled_backends, take_turn};

#[test]
fn a_call_on_one_thread_allocates_nothing() {
    // Large enough that it would be shared out, if it were allowed more threads.
    const SHAPE: [usize; 2] = [300, 1027];
    let _turn = take_turn();
    let values: Vec<f32> = (0..SHAPE[0] * SHAPE[1])
        .map(|index| (index % 101) as f32 - 50.0)
        .collect();
    let mut restored = values.clone();
    let options = RunOptions::new().threads(1);
    let recipes = [
        "mxfp8",
        "nvfp4",
        "torchao/float8-128x128",
        "torchao/int4-asymmetric",
        "recipe columns { tile: [*, 1], format: int3, rounding: stochastic, scale: f16 = amax / 3 }",
        "recipe fused { x: rms_norm(input, 1e-6), rotation: hadamard(16), format: int8, scale: f32 = amax / 127 }",
    ];
    for recipe in recipes.map(|spec| spec.parse::<Recipe>().unwrap()) {
        for backend in compiled_backends() {
            let [quantizer, dequantizer, fused] = [
                Operation::Quantize,
                Operation::Dequantize,
                Operation::FakeQuantize,
            ]
            .map(|operation| {
                Kernel::builder(&recipe, operation, Dtype::F32)
                    .backend(backend)
                    .compile()
                    .unwrap()
            });
            let mut parts = Parts::allocate(&quantizer.layout(&SHAPE).unwrap()).unwrap();
            let input = || Tensor::new(&values, &SHAPE).unwrap();
            let into_buffers = measure(|| {
                quantizer
                    .quantize_into(input(), parts.as_mut_slices(), &options)
                    .unwrap();
                let output = TensorMut::new(&mut restored, &SHAPE).unwrap();
                dequantizer
                    .dequantize_into(parts.as_slices(), output, &options)
                    .unwrap();
                fused
                    .fake_quantize_into(
                        input(),
                        TensorMut::new(&mut restored, &SHAPE).unwrap(),
                        &options,
                    )
                    .unwrap();
            });
            assert_eq!(into_buffers.count_total, 0, "{recipe} on {backend}");

            let into_new_buffers = measure(|| drop(quantizer.quantize(input(), &options).unwrap()));
            assert!(into_new_buffers.count_total > 0, "the counter sees nothing");
        }
    }
}

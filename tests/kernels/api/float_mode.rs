//! A caller's floating-point mode changes no result, and stays as it was.

use std::arch::asm;
use std::hint::black_box;

use narrowcast::{Backend, Dtype, Kernel, Operation, Recipe, RunOptions};
use rayon::ThreadPoolBuilder;

use crate::support::*;

const DEFAULT: u32 = 0x1f80;
/// Subnormal results are flushed, subnormal operands are zero, and rounding goes toward zero.
const HOSTILE: u32 = DEFAULT | 0x8040 | 0x6000;

const RECIPES: [&str; 3] = [
    "bitsandbytes/nf4",
    "recipe folds { tile: [1, 16], format: e4m3, scale: f32 = amax / 3 + pow2(-127) / 7 }",
    "recipe fused { x: input * 0.1, format: int8, scale: f32 = tensor.amax / 127 }",
];

fn set_mode(bits: u32) {
    // SAFETY: this is what a caller in C does, and the threads that do it compute no floats of
    // their own.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &bits, options(nostack)) };
}

fn flushes() -> bool {
    (black_box(f32::from_bits(1)) * black_box(3.0)).to_bits() == 0
}

/// Parses and compiles anew.
fn quantize(text: &str, backend: Backend, rows: usize) -> Vec<u8> {
    let bits = (0..rows as u32 * 4096).map(|index| index.wrapping_mul(0x9e37_79b9) & 0x80ff_ffff);
    let input = Wide::from_bits(Dtype::F32, &[rows, 4096], bits);
    let builder = Kernel::builder(
        &text.parse::<Recipe>().unwrap(),
        Operation::Quantize,
        Dtype::F32,
    );
    let kernel = builder
        .backend(backend)
        .grouped(true)
        .cached(false)
        .compile()
        .unwrap();
    let calls = [kernel.call(), kernel.call().stack(2)];
    let outputs = calls.map(|call| call.quantize(input.tensor(), &RunOptions::new()).unwrap());
    outputs
        .iter()
        .flat_map(|output| [output.codes(), output.scales()].concat())
        .collect()
}

#[test]
fn flushing_and_directed_rounding_change_no_byte() {
    let pool = ThreadPoolBuilder::new()
        .num_threads(3)
        .start_handler(|_| set_mode(HOSTILE))
        .build()
        .unwrap();
    for text in RECIPES {
        for backend in backends() {
            // On a CPU, the tensor is large enough for threads.
            let rows = if matches!(backend, Backend::Emulated(_)) {
                2
            } else {
                64
            };
            let wanted = quantize(text, Backend::Reference, rows);
            assert!(
                pool.install(|| quantize(text, backend, rows)) == wanted,
                "{text} on {backend}"
            );
        }
    }
    assert_eq!(
        (pool.broadcast(|_| flushes()), flushes()),
        (vec![true; 3], false)
    );
}

use std::path::{Path, PathBuf};

use narrowcast::{
    Backend, Dtype, Format, Kernel, Operation, Packing, Part, Quantized, Recipe, RunOptions, Tensor,
};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

pub use crate::backends::{Sweep, backends};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> Vec<u8> {
    std::fs::read(in_repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// With one code in each byte, as the golden files have them. Any importance is from 1 to 3.
pub fn quantize(recipe: &Recipe, backend: Backend, input: Tensor) -> Quantized {
    let builder = Kernel::builder(recipe, Operation::Quantize, input.dtype());
    let kernel = builder
        .packing(Packing::Unpacked)
        .backend(backend)
        .compile()
        .unwrap();
    let shape = [kernel.layout(input.shape()).unwrap().columns()];
    let importance = Vec::from_iter((0..shape[0]).map(|column| (1 + column % 3) as f32));
    let call = match recipe.extras(input.dtype()) {
        [] => kernel.call(),
        _ => kernel
            .call()
            .input("importance", Tensor::new(&importance, &shape).unwrap()),
    };
    call.quantize(input, &RunOptions::new().seed(0)).unwrap()
}

pub fn quantize_row(recipe: &Recipe, backend: Backend, row: &[f32]) -> Quantized {
    quantize(recipe, backend, Tensor::new(row, &[row.len()]).unwrap())
}

/// Seeded values between -3 and 3 that are roughly Gaussian.
pub fn bell_curve(count: usize) -> Vec<f32> {
    let mut rng = Pcg64::seed_from_u64(1);
    (0..count)
        .map(|_| (0..3).map(|_| rng.random_range(-1.0_f32..1.0)).sum())
        .collect()
}

pub fn format_of(recipe: &Recipe, input: Dtype, part: Part) -> &Format {
    recipe
        .parts(input)
        .find(|(stored, _)| *stored == part)
        .unwrap()
        .1
}

/// The unpacked, little-endian codes in `bytes`.
pub fn codes(format: &Format, bytes: &[u8]) -> Vec<u32> {
    let code = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |code, &byte| code << 8 | u32::from(byte))
    };
    bytes
        .chunks(format.bits().div_ceil(8) as usize)
        .map(code)
        .collect()
}

pub fn values(format: &Format, bytes: &[u8]) -> Vec<f32> {
    codes(format, bytes)
        .into_iter()
        .map(|code| format.decode(code))
        .collect()
}

//! Compiling and dropping kernels leaves nothing behind.

use narrowcast::{Backend, Dtype, Kernel, Operation, Recipe, RunOptions, Tensor};

use crate::{compiled_backends, take_turn};

fn resident_bytes() -> usize {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * region::page::size()
}

fn compile_run_and_drop(number: usize, backend: Backend) {
    let recipe = Recipe::parse(&format!(
        "recipe r{number} {{ format: f16, element: x + {number} }}"
    ))
    .unwrap();
    let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32)
        .backend(backend)
        .cached(false);
    builder
        .compile()
        .unwrap()
        .quantize(Tensor::new(&[0_f32], &[1]).unwrap(), &RunOptions::new())
        .unwrap();
}

#[test]
fn ten_thousand_kernels_take_no_more_memory_than_the_first_few() {
    const WARM_UP: usize = 200;
    let _turn = take_turn();
    for backend in compiled_backends() {
        // LLVM takes minutes for all of them.
        let is_quick =
            backend == Backend::Cranelift || std::env::var_os("NARROWCAST_TEST_ALL").is_some();
        let cycles = if is_quick { 10_000 } else { 500 };
        (0..WARM_UP).for_each(|number| compile_run_and_drop(number, backend));
        let before = resident_bytes();
        (WARM_UP..WARM_UP + cycles).for_each(|number| compile_run_and_drop(number, backend));
        let growth = resident_bytes().saturating_sub(before);
        assert!(
            growth < 1 << 20,
            "{cycles} kernels on {backend} left {growth} bytes"
        );
    }
}

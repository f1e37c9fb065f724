//! When machine code is made and freed, as the process's executable mappings show it.

use narrowcast::{
    Backend, Dtype, Kernel, KernelBuilder, Operation, Recipe, RunOptions, Tensor, clear_cache,
};

use crate::{compiled_backends, take_turn};

const CACHE_CAPACITY: usize = 256;

fn executable_bytes() -> usize {
    let size = |line: &str| {
        let (range, permissions) = line.split_once(' ').unwrap();
        let (start, end) = range.split_once('-').unwrap();
        let address = |hex| usize::from_str_radix(hex, 16).unwrap();
        if permissions[..4].contains('x') {
            address(end) - address(start)
        } else {
            0
        }
    };
    std::fs::read_to_string("/proc/self/maps")
        .unwrap()
        .lines()
        .map(size)
        .sum()
}

fn builder(text: &str, backend: Backend) -> KernelBuilder {
    Kernel::builder(
        &Recipe::parse(text).unwrap(),
        Operation::Quantize,
        Dtype::F32,
    )
    .backend(backend)
}

/// Kernels that differ only in a constant, so that all have the same size.
fn adding(number: usize, backend: Backend) -> KernelBuilder {
    builder(
        &format!("recipe r {{ format: int8, element: x + {number}.25 }}"),
        backend,
    )
}

fn code_of_zero(kernel: &Kernel) -> u8 {
    kernel
        .quantize(Tensor::new(&[0_f32], &[1]).unwrap(), &RunOptions::new())
        .unwrap()
        .codes()[0]
}

#[test]
fn code_is_freed_with_the_last_clone_of_its_kernel() {
    let _turn = take_turn();
    let before = executable_bytes();
    for backend in compiled_backends() {
        for number in 0..50 {
            let kernel = adding(number, backend).cached(false).compile().unwrap();
            let clone = kernel.clone();
            drop(kernel);
            assert!(executable_bytes() > before);
            assert_eq!(code_of_zero(&clone), number as u8);
            drop(clone);
            assert_eq!(executable_bytes(), before);
        }
    }
}

#[test]
#[cfg(feature = "mlir")]
fn the_emulator_makes_code_at_the_first_call_and_frees_it_with_the_kernel() {
    let _turn = take_turn();
    let before = executable_bytes();
    let kernel = adding(7, Backend::Emulated(narrowcast::Chip::Sm90))
        .cached(false)
        .compile()
        .unwrap();
    assert_eq!(executable_bytes(), before);
    assert_eq!(code_of_zero(&kernel), 7);
    assert!(executable_bytes() > before);
    drop(kernel);
    assert_eq!(executable_bytes(), before);
}

#[test]
fn equal_recipes_share_one_kernel() {
    let _turn = take_turn();
    let compile = |text, backend| builder(text, backend).compile().unwrap();
    let _first = compile("recipe r { format: e4m3 }", Backend::Auto);
    let with_one = executable_bytes();
    let _same = compile(
        "recipe r {\n    format: E4M3, // spelled otherwise\n}",
        Backend::Auto,
    );
    assert_eq!(executable_bytes(), with_one);
    let _other = compile("recipe r { format: e5m2 }", Backend::Auto);
    assert!(executable_bytes() > with_one);
}

#[test]
fn the_cache_is_bounded_and_frees_only_what_nobody_holds() {
    for backend in compiled_backends() {
        let _turn = take_turn();
        let before = executable_bytes();
        let held = adding(7, backend).compile().unwrap();
        let each = executable_bytes() - before;
        assert!(each > 0);
        for number in 0..CACHE_CAPACITY + 40 {
            adding(1000 + number, backend).compile().unwrap();
        }
        assert_eq!(executable_bytes() - before, (CACHE_CAPACITY + 1) * each);
        clear_cache();
        assert_eq!(executable_bytes() - before, each);
        assert_eq!(code_of_zero(&held), 7);
    }
}

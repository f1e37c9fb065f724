//! Kernels that several threads compile, share and drop.

use std::ptr::NonNull;
use std::sync::Barrier;
use std::thread;

use narrowcast::{Backend, Dtype, Kernel, Operation, Recipe, RunOptions, TensorMut};

use crate::support::*;

const THREADS: usize = 6;

/// Runs `work` on several threads that start together.
fn at_once(work: impl Fn(usize) + Sync) {
    let start = &Barrier::new(THREADS);
    let work = &work;
    thread::scope(|scope| {
        for index in 0..THREADS {
            scope.spawn(move || {
                start.wait();
                work(index);
            });
        }
    });
}

/// Each index has its own shape and tensor-wide scale.
fn input(index: usize) -> Wide {
    let shape = [20 + index, 301];
    let values: Vec<f32> = varied(shape[0] * shape[1])
        .iter()
        .map(|value| value * (index + 1) as f32)
        .collect();
    Wide::from_values(Dtype::F32, &shape, &values)
}

#[test]
fn one_kernel_serves_several_threads_at_once() {
    let recipe = Recipe::preset("nvfp4").unwrap();
    for backend in backends() {
        let kernel =
            Setup::new(&recipe, backend).kernel(Operation::Quantize, Dtype::F32, Dtype::F32);
        let wanted: Vec<_> = (0..THREADS)
            .map(|index| Setup::new(&recipe, Backend::Reference).quantize(&input(index)))
            .collect();
        at_once(|index| {
            let input = input(index);
            for _ in 0..if matches!(backend, Backend::Reference | Backend::Emulated(_)) {
                5
            } else {
                1000
            } {
                let parts = kernel
                    .quantize(input.tensor(), &RunOptions::new())
                    .unwrap()
                    .into_parts();
                assert!(parts == wanted[index].parts, "thread {index} on {backend}");
            }
        });
    }
}

/// A back end that copied whole strides there and back would undo its neighbours' writes.
#[test]
fn threads_write_different_columns_of_one_matrix() {
    const SHAPE: [usize; 2] = [16, 32];
    const STRIDE: usize = THREADS * SHAPE[1];
    const ROUNDS: u8 = 20;
    let recipe = recipe("format: int8");
    for backend in backends() {
        let kernel =
            Setup::new(&recipe, backend).kernel(Operation::FakeQuantize, Dtype::F32, Dtype::F32);
        let mut matrix = vec![0.0_f32; SHAPE[0] * STRIDE];
        for round in 1..=ROUNDS {
            let input = Wide::from_values(Dtype::F32, &SHAPE, &[round.into(); SHAPE[0] * SHAPE[1]]);
            let address = matrix.as_mut_ptr().expose_provenance();
            at_once(|index| {
                let start = std::ptr::with_exposed_provenance_mut(
                    address + index * SHAPE[1] * size_of::<f32>(),
                );
                // SAFETY: these columns of the matrix are this thread's alone.
                let output = unsafe {
                    TensorMut::from_raw_parts(
                        NonNull::new(start).unwrap(),
                        Dtype::F32,
                        &SHAPE,
                        STRIDE,
                    )
                };
                kernel
                    .fake_quantize_into(input.tensor(), output.unwrap(), &RunOptions::new())
                    .unwrap();
            });
            assert!(
                matrix.iter().all(|&value| value == f32::from(round)),
                "{backend}"
            );
        }
    }
}

#[test]
fn threads_compile_the_same_and_different_recipes_at_once() {
    at_once(|index| {
        for round in 0..6 {
            let divisor = 400 + 10 * round + index % 3;
            let recipe = recipe(&format!(
                "tile: [1, 32], format: e4m3, scale: f32 = amax / {divisor}"
            ));
            let setup = Setup {
                compared: backends_of_case(round, 1),
                ..Setup::new(&recipe, Backend::Reference)
            };
            assert_backends_agree(&setup, &input(index), Dtype::F32);
        }
    });
}

#[test]
fn a_kernel_outlives_the_thread_that_compiled_it() {
    let recipe = Recipe::preset("mxfp4").unwrap();
    let wanted = Setup::new(&recipe, Backend::Reference)
        .quantize(&input(0))
        .parts;
    for backend in backends() {
        let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32)
            .backend(backend)
            .cached(false);
        let kernel = thread::spawn(|| builder.compile().unwrap()).join().unwrap();
        assert!(
            kernel
                .quantize(input(0).tensor(), &RunOptions::new())
                .unwrap()
                .into_parts()
                == wanted,
            "{backend}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_of_fork_does_not_wait_for_its_parents_threads() {
    const SHAPE: [usize; 2] = [512, 512];
    let setup = Setup::new(&recipe("format: int8"), Backend::Cranelift);
    let kernel = setup.kernel(Operation::FakeQuantize, Dtype::F32, Dtype::F32);
    let input = Wide::from_values(Dtype::F32, &SHAPE, &vec![1.25; SHAPE[0] * SHAPE[1]]);
    let mut values = vec![0.0_f32; SHAPE[0] * SHAPE[1]];
    let mut rounds = || {
        values.fill(0.0);
        let output = TensorMut::new(&mut values, &SHAPE).unwrap();
        let result =
            kernel.fake_quantize_into(input.tensor(), output, &RunOptions::new().threads(2));
        result.is_ok() && values.iter().all(|&value| value == 1.0)
    };
    assert!(rounds());
    let mut status = -1;
    // SAFETY: the child takes no lock and allocates nothing. The alarm ends it if it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit((!rounds()).into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

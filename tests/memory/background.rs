//! `auto` compiles with LLVM on a thread of its own, which must not harm the process.

use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use narrowcast::{Backend, Dtype, Kernel, Operation, Recipe, RunOptions, Tensor};

use crate::take_turn;

fn kernel(backend: Backend) -> Kernel {
    let builder = Kernel::builder(
        &Recipe::preset("nvfp4").unwrap(),
        Operation::Quantize,
        Dtype::F32,
    );
    builder.backend(backend).cached(false).compile().unwrap()
}

fn codes(kernel: &Kernel, count: usize) -> Vec<u8> {
    let values = Vec::from_iter((0..count).map(|index| (index % 101) as f32 - 50.0));
    let quantized = kernel.quantize(
        Tensor::new(&values, &[count]).unwrap(),
        &RunOptions::new().threads(1),
    );
    quantized.unwrap().codes().to_vec()
}

fn is_compiling() -> bool {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let mut names =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.any(|name| name.trim() == "narrowcast-llvm")
}

fn repeat_until(is_done: impl Fn() -> bool, step: impl Fn()) {
    let start = Instant::now();
    while !is_done() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "it never happened"
        );
        step();
    }
}

/// A kernel for which LLVM has just been started.
fn busy_kernel() -> Kernel {
    let kernel = kernel(Backend::Auto);
    let has_started = || is_compiling() || kernel.backend() == Backend::Llvm;
    repeat_until(has_started, || drop(codes(&kernel, 1 << 17)));
    kernel
}

#[test]
fn a_kernel_in_use_moves_to_llvm_and_a_short_job_starts_no_thread() {
    let _turn = take_turn();
    repeat_until(|| !is_compiling(), thread::yield_now);
    let kernel = kernel(Backend::Auto);
    let expected = codes(&kernel, 4096);
    (0..100).for_each(|_| drop(codes(&kernel, 4096)));
    assert!(!is_compiling());
    assert_eq!(kernel.backend(), Backend::Cranelift);

    // Small calls add up too.
    repeat_until(
        || kernel.backend() == Backend::Llvm,
        || assert!(codes(&kernel, 4096) == expected),
    );
    assert!(codes(&kernel, 4096) == expected);
}

#[test]
fn a_child_of_fork_finds_llvm_idle() {
    let _turn = take_turn();
    let busy = busy_kernel();
    // SAFETY: the child only uses the library and the allocator, and ends without unwinding.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(120);
            let works = || {
                busy.backend() == Backend::Llvm
                    && codes(&busy, 64) == codes(&kernel(Backend::Llvm), 64)
            };
            libc::_exit(i32::from(
                !std::panic::catch_unwind(std::panic::AssertUnwindSafe(works)).unwrap_or(false),
            ));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
}

/// A handler that is registered during the compilation stands for the destructors of LLVM's statics.
#[test]
fn exit_destroys_nothing_while_llvm_compiles() {
    const IN_CHILD: &str = "NARROWCAST_TEST_EXITS";
    static BUSY: OnceLock<Kernel> = OnceLock::new();
    extern "C" fn report() {
        eprintln!("exits on {}", BUSY.get().unwrap().backend());
    }
    if env::var_os(IN_CHILD).is_some() {
        BUSY.set(thread::spawn(busy_kernel).join().unwrap())
            .unwrap();
        // SAFETY: the handler only reads a static.
        unsafe { libc::atexit(report) };
        return;
    }
    let _turn = take_turn();
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child
        .arg("exit_destroys_nothing")
        .env(IN_CHILD, "1")
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "exits on llvm\n");
    assert!(output.status.success());
}

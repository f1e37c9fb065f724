//! `auto` waits for LLVM only where the work repays it.

use narrowcast::{Backend, Dtype, Kernel, Operation, RunOptions, Tensor};

use crate::support::recipe;

const LONG_RUNS: Backend = if cfg!(feature = "mlir") {
    Backend::Llvm
} else {
    Backend::Cranelift
};

#[test]
fn a_known_amount_of_work_chooses_the_back_end() {
    assert_eq!(Backend::Auto.for_bytes((2 << 30) - 1), Backend::Cranelift);
    assert_eq!(Backend::Auto.for_bytes(2 << 30), LONG_RUNS);
    assert_eq!(Backend::Cranelift.for_bytes(u64::MAX), Backend::Cranelift);
    assert_eq!(Backend::Llvm.for_bytes(0), Backend::Llvm);
}

#[test]
fn a_much_used_kernel_is_compiled_again_for_later_callers() {
    let recipe =
        recipe("param used_nowhere_else = 1.5, format: bf16, element: x * used_nowhere_else");
    let builder = || Kernel::builder(&recipe, Operation::Quantize, Dtype::F32);
    let first = builder().compile().unwrap();
    let values = vec![2.5_f32; 1 << 18];
    let run = |kernel: &Kernel| {
        kernel
            .quantize(
                Tensor::new(&values, &[values.len()]).unwrap(),
                &RunOptions::new().threads(1),
            )
            .unwrap()
    };
    (1..2048).for_each(|_| drop(run(&first)));
    assert_eq!(builder().compile().unwrap().backend(), Backend::Cranelift);
    let last = run(&first);
    let later = builder().compile().unwrap();
    assert_eq!(
        (first.backend(), later.backend()),
        (Backend::Cranelift, LONG_RUNS)
    );
    assert!(run(&later).codes() == last.codes());
    assert_eq!(
        builder()
            .backend(Backend::Cranelift)
            .compile()
            .unwrap()
            .backend(),
        Backend::Cranelift
    );
}

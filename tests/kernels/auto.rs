//! Naming one back end for a known amount of work. `tests/memory` has `auto`'s own move to LLVM.

use narrowcast::Backend;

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

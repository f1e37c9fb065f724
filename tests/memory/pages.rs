//! No page is ever writable and executable at once. A look at the mappings would miss a short
//! moment, so the system is told to refuse such pages.

use std::collections::BTreeMap;

use narrowcast::{Backend, Chip, Dtype, Kernel, Operation, Recipe, RunOptions, Tensor};
use region::Protection;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::{compiled_backends, take_turn};

/// It binds this thread, and those that it starts.
fn refuse_writable_code() {
    let both = (libc::PROT_WRITE | libc::PROT_EXEC) as u64;
    let asks_for_both = SeccompCondition::new(
        2,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::MaskedEq(both),
        both,
    );
    let rule = SeccompRule::new(vec![asks_for_both.unwrap()]).unwrap();
    let calls = [libc::SYS_mmap, libc::SYS_mprotect, libc::SYS_pkey_mprotect];
    let filter = SeccompFilter::new(
        BTreeMap::from(calls.map(|call| (call, vec![rule.clone()]))),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EACCES as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn kernels_run_where_no_code_may_be_writable() {
    let _turn = take_turn();
    let confined = std::thread::spawn(|| {
        assert!(region::alloc(1, Protection::READ_WRITE_EXECUTE).is_ok());
        refuse_writable_code();
        assert!(region::alloc(1, Protection::READ_WRITE_EXECUTE).is_err());

        let emulated = cfg!(feature = "mlir").then_some(Backend::Emulated(Chip::Sm90));
        for backend in compiled_backends().chain(emulated) {
            let builder = Kernel::builder(
                &Recipe::preset("nvfp4").unwrap(),
                Operation::Quantize,
                Dtype::F32,
            );
            let kernel = builder.backend(backend).cached(false).compile().unwrap();
            let quantized =
                kernel.quantize(Tensor::new(&[6_f32; 2], &[2]).unwrap(), &RunOptions::new());
            assert_eq!(quantized.unwrap().codes(), [0x77], "{backend}");
        }
    });
    confined.join().unwrap();
}

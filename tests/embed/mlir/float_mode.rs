//! The switch of the floating-point mode: around a run, and for each CPU.

use narrowcast::Error;
use narrowcast::embed::mlir::{FloatMode, define};

use super::*;
use crate::embed::whole::kernels;

#[cfg(target_arch = "x86_64")]
#[test]
fn the_switch_keeps_a_runs_bytes_on_a_thread_that_flushes() {
    use narrowcast::Part;
    use narrowcast::embed::Run;
    use narrowcast::embed::mlir::Quantizer;
    use narrowcast::embed::mlir::melior::dialect::llvm::{self, LoadStoreOptions};
    use narrowcast::embed::mlir::melior::ir::attribute::IntegerAttribute;
    use narrowcast::embed::mlir::melior::ir::{Type, Value};

    use crate::embed::float_mode::{TILE, codes_of_zeros, nf4};

    let context = context();
    let location = Location::unknown(&context);
    let [bare, switched] = [false, true].map(|switches| {
        let text =
            "llvm.func @tile(%values: !llvm.ptr, %codes: !llvm.ptr, %scale: !llvm.ptr) { llvm.return }";
        let module = Module::parse(&context, text).unwrap();
        let mode = FloatMode::new(&module).unwrap();
        let block = bodies(&module).next().unwrap();
        let end = block.terminator().unwrap();
        let [values, codes, scale]: [Value; 3] = std::array::from_fn(|at| block.argument(at).unwrap().into());
        let byte = IntegerAttribute::new(Type::parse(&context, "i64").unwrap(), 1);
        let unaligned = || LoadStoreOptions::new().align(Some(byte));

        let saved = switches.then(|| mode.enter(&block, location).unwrap());
        let floats = Type::vector(&[TILE as u64], Type::float32(&context));
        let load =
            block.insert_operation_before(end, llvm::load(&context, values, floats, location, unaligned()));
        let run = Run::new(TILE).values(&[load.result(0).unwrap().into()]);
        let parts = Quantizer::new(&nf4()).unwrap().emit(&block, &run, location).unwrap().parts;
        for (part, to) in [(Part::Codes, codes), (Part::Scales, scale)] {
            let store = llvm::store(&context, *parts.get(part).unwrap(), to, location, unaligned());
            block.insert_operation_before(end, store);
        }
        if let Some(saved) = saved {
            assert!(matches!(mode.restore(&block, values, location), Err(Error::Embed(_))));
            mode.restore(&block, saved, location).unwrap();
        }
        let engine = jit(module, &context, 3);
        // SAFETY: it is such a function, and the engine is alive.
        unsafe { codes_of_zeros(engine.lookup("tile").cast()) }
    });
    assert_eq!(switched, [0x77; TILE / 2]);
    assert_ne!(bare, switched, "the mode has no effect");
}

#[test]
fn the_modules_triple_chooses_the_instructions() {
    let context = context();
    let [(name, kernel), _] = kernels();
    let module_for = |triple: &str| {
        Module::parse(
            &context,
            &format!("module attributes {{llvm.target_triple = {triple:?}}} {{}}"),
        )
        .unwrap()
    };
    for (triple, instruction) in [
        ("x86_64-pc-windows-msvc", "ldmxcsr"),
        ("arm64-apple-macosx14.0.0", "msr fpcr"),
        ("riscv64-unknown-linux-gnu", "csrrw"),
    ] {
        let module = module_for(triple);
        define(&module, name, &kernel).unwrap();
        assert!(
            module.as_operation().to_string().contains(instruction),
            "{triple}"
        );
    }
    let module = module_for("powerpc64le-unknown-linux-gnu");
    assert!(matches!(
        define(&module, name, &kernel),
        Err(Error::Unavailable { .. })
    ));
    assert!(matches!(
        FloatMode::new(&module),
        Err(Error::Unavailable { .. })
    ));
    assert!(module.body().first_operation().is_none());
}

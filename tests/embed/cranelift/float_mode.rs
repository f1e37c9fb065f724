//! The switch of the floating-point mode around a run.

use narrowcast::embed::Run;
use narrowcast::embed::cranelift::codegen::ir::types::{F32X4, I32};
use narrowcast::embed::cranelift::{FloatMode, Quantizer};
use narrowcast::{Error, Part};

use super::*;
use crate::embed::float_mode::{TILE, codes_of_zeros, nf4};

#[test]
fn the_switch_keeps_a_runs_bytes_on_a_thread_that_flushes() {
    for opt_level in OPT_LEVELS {
        let [bare, switched] = [false, true].map(|switches| {
            let isa = host(opt_level);
            let mut jit = Jit::new(isa.clone());
            let module = jit.module();
            let mode = FloatMode::define(module).unwrap();
            let function = function(&*isa, |b, [values, codes, scale]| {
                let saved = switches.then(|| mode.enter(module, b).unwrap());
                let load =
                    |vector: usize| b.ins().load(F32X4, UNALIGNED, values, 16 * vector as i32);
                let values: Vec<Value> = (0..TILE / 4).map(load).collect();
                let run = Run::new(TILE)
                    .values(&values)
                    .part(Part::Codes, codes)
                    .part(Part::Scales, scale);
                Quantizer::new(&nf4(), &*isa)
                    .unwrap()
                    .emit(b, &run)
                    .unwrap();
                if let Some(saved) = saved {
                    let short = b.ins().ireduce(I32, saved);
                    assert!(matches!(
                        mode.restore(module, b, short),
                        Err(Error::Embed(_))
                    ));
                    mode.restore(module, b, saved).unwrap();
                }
            });
            // SAFETY: it is such a function, and the module is alive.
            unsafe { codes_of_zeros(jit.compile(function)) }
        });
        assert_eq!(switched, [0x77; TILE / 2], "{opt_level}");
        assert_ne!(bare, switched, "the mode has no effect");
    }
}

//! Transformer Engine's `recipe_common.cuh`.

use narrowcast_ir::scalar::{scale_from_amax, scale_from_formats};
use narrowcast_ir::{Dtype, FloatFormat};

use crate::golden::Golden;

pub fn check(golden: &Golden) {
    from_amax(golden);
    from_types(golden);
}

fn from_amax(golden: &Golden) {
    let [amax, max, epsilon, for_inf] =
        ["amax", "max", "epsilon", "value_for_inf"].map(|name| golden.column("from_amax", name));
    let pow2 = golden.column("from_amax", "pow2");
    let scale = |i: usize| scale_from_amax(amax[i], max[i], pow2[i], epsilon[i], for_inf[i]);
    golden.check("from_amax", (0..amax.len()).map(scale));
}

pub fn from_types(golden: &Golden) {
    let [amax, epsilon] = ["amax", "epsilon"].map(|name| golden.column("from_types", name));
    let pow2 = golden.column("from_types", "pow2");
    for input in [Dtype::F32, Dtype::Bf16, Dtype::F16] {
        for (name, format) in [("e4m3", FloatFormat::E4M3), ("e5m2", FloatFormat::E5M2)] {
            let scale = |i: usize| scale_from_formats(amax[i], input, format, pow2[i], epsilon[i]);
            golden.check(
                &format!("from_types.{input}.{name}"),
                (0..amax.len()).map(scale),
            );
        }
    }
}

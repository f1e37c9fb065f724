//! Composable Kernel's FP4 and FP6 casts, CUTLASS's bf16, and XLA's packed pairs.

use narrowcast::{bf16, random_bits};

use crate::upstream::{backends, entries, evaluate, evaluate_as, open, quantize, recipe};

#[test]
fn fp4_and_fp6_round_to_nearest() {
    let golden = open("ck");
    for format in ["e2m1", "e2m3", "e3m2"] {
        let group = &format!("convert_to_type.{format}");
        for backend in backends() {
            let quantized = quantize(
                backend,
                &recipe(&format!("format: {format}")),
                &golden.column::<f32>(group, "x"),
            );
            golden.check(group, entries::<u8>(quantized.codes()));
        }
    }
}

/// A kernel draws its own random bits, so it is compared with the scalar cast, which the golden
/// bits check.
#[test]
fn fp4_and_fp6_round_stochastically_as_the_scalar_cast_does() {
    let golden = open("ck");
    for format in ["e2m1", "e2m3", "e3m2"] {
        let x = golden.column::<f32>(&format!("convert_to_type_sr.{format}"), "x");
        let recipe = recipe(&format!("format: {format}, rounding: stochastic"));
        let cast = |(&x, column): (&f32, u64)| {
            recipe.format().encode_with_random(
                x.into(),
                recipe.cast(),
                random_bits(0, 0, 0, column),
            ) as u8
        };
        let expected: Vec<u8> = x.iter().zip(0..).map(cast).collect();
        for backend in backends() {
            assert_eq!(
                quantize(backend, &recipe, &x).codes(),
                expected,
                "{format} on {backend}"
            );
        }
    }
}

#[test]
fn f32_rounds_to_bf16() {
    let golden = open("cutlass");
    let x = golden.column::<f32>("from_f32", "x");
    for backend in backends() {
        let quantized = quantize(backend, &recipe("format: bf16, overflow: ieee"), &x);
        golden.check("from_f32", entries::<bf16>(quantized.codes()));
        golden.check(
            "from_f32",
            evaluate_as::<bf16>(backend, "round(v, bf16)", &x),
        );
    }
}

#[test]
fn bf16_arithmetic_is_f32_arithmetic_rounded() {
    let golden = open("cutlass");
    let x = golden.column::<bf16>("unary", "x");
    for backend in backends() {
        for (name, expression) in [
            ("square_root", "sqrt(v)"),
            ("increment", "v + 1"),
            ("decrement", "v - 1"),
        ] {
            let results = evaluate_as::<bf16>(backend, &format!("round({expression}, bf16)"), &x);
            golden.check(&format!("unary.{name}"), results);
        }
    }
}

#[test]
fn bf16_has_its_limits() {
    let golden = open("cutlass");
    let limits = [
        ("max", "max"),
        ("lowest", "min"),
        ("min", "tiny"),
        ("epsilon", "eps"),
    ];
    for backend in backends() {
        for (name, property) in limits {
            let limit = evaluate_as::<bf16>(backend, &format!("input.{property}"), &[bf16::ONE]);
            golden.check(&format!("limit.{name}"), limit);
        }
    }
}

#[test]
fn copysign_reads_the_sign_of_zero_but_not_of_nan() {
    let golden = open("xla");
    let x = golden.column::<f32>("unary.f32", "x");
    let is_minus = golden.column::<bool>("unary.f32.is_sign_minus", "correct");
    let sign = |(x, &is_minus): (&f32, &bool)| if is_minus && !x.is_nan() { -1.0 } else { 1.0 };
    let expected: Vec<f32> = x.iter().zip(&is_minus).map(sign).collect();
    for backend in backends() {
        assert_eq!(
            evaluate(backend, "copysign(1, v)", &x),
            expected,
            "{backend}"
        );
    }
}

#[test]
fn neighbouring_bf16_codes_are_a_packed_pair() {
    let golden = open("xla");
    let [lower, upper] = ["lower", "upper"].map(|name| golden.column::<f32>("pack_bf16", name));
    let x: Vec<f32> = lower
        .into_iter()
        .zip(upper)
        .flat_map(<[f32; 2]>::from)
        .collect();
    // A kernel stores one NaN, where the scalar function keeps the payload.
    let words = golden.column::<u32>("pack_bf16", "correct").into_iter();
    let codes = words.flat_map(|word| [word as u16, (word >> 16) as u16]);
    let expected: Vec<u16> = codes
        .map(|code| {
            if bf16::from_bits(code).is_nan() {
                0x7fff
            } else {
                code
            }
        })
        .collect();
    let truncate = recipe("format: bf16, rounding: toward_zero, overflow: ieee");
    for backend in backends() {
        assert_eq!(
            entries::<u16>(quantize(backend, &truncate, &x).codes()),
            expected,
            "{backend}"
        );
    }
}

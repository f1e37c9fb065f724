//! XLA's exponents, predicates, rounding to a precision and splitting.

use std::iter::zip;

use narrowcast::scalar::convert;
use narrowcast::{Backend, FloatFormat, Format, Part, Specials, bf16, f16};

use crate::upstream::golden::Golden;
use crate::upstream::{
    Narrow, Sweep, backends, by_arguments, entries, evaluate, evaluate_as, floats_by_arguments,
    open, quantize, recipe,
};

macro_rules! for_each_type {
    ($($test:ident: $($type:ty),*;)*) => {
        mod each_type {
            use super::*;
            $(
                #[test]
                fn $test() {
                    let golden = open("xla");
                    $(super::$test::<$type>(&golden);)*
                }
            )*
        }
    };
}

for_each_type! {
    predicates: f32, bf16, f16;
    logb: f32, bf16, f16;
    scaleb: f32, bf16, f16;
    ulp: f32, bf16, f16;
    round_to_precision: f32, bf16, f16;
    split: bf16, f16;
}

fn predicates<T: Narrow>(golden: &Golden) {
    let group = &format!("unary.{}", T::DTYPE);
    let x = golden.column::<T>(group, "x");
    let conditions = [
        ("is_nan", "is_nan(v)"),
        ("is_finite", "is_finite(v)"),
        ("is_infinite", "is_infinite(v)"),
        ("is_zero", "v == 0"),
        ("is_normal", "is_finite(v) && abs(v) >= input.tiny"),
        ("is_subnormal", "v != 0 && abs(v) < input.tiny"),
    ];
    for backend in backends() {
        golden.check(
            &format!("{group}.abs"),
            evaluate_as::<T>(backend, "abs(v)", &x),
        );
        for (name, condition) in conditions {
            let truths = evaluate(backend, &format!("select({condition}, 1, 0)"), &x);
            golden.check(
                &format!("{group}.{name}"),
                truths.into_iter().map(|truth| truth == 1.0),
            );
        }
    }
}

fn logb<T: Narrow>(golden: &Golden) {
    let group = &format!("unary.{}", T::DTYPE);
    // The conversion saturates, so the infinities become upstream's two extreme integers.
    let as_stored = |exponent: f32| {
        if exponent.is_nan() {
            1 << 32
        } else {
            i64::from(exponent as i32)
        }
    };
    for backend in backends() {
        let exponents = evaluate(backend, "logb(v)", &golden.column::<T>(group, "x"));
        golden.check(
            &format!("{group}.log_base"),
            exponents.into_iter().map(as_stored),
        );
    }
}

fn scaleb<T: Narrow>(golden: &Golden) {
    let group = &format!("scale_base.{}", T::DTYPE);
    let results = floats_by_arguments(
        &mut Sweep::new(1),
        &golden.column::<T>(group, "x"),
        golden.column::<i32>(group, "n"),
        |backend, n, x| evaluate_as::<T>(backend, &format!("round(scaleb(v, {n}), input)"), x),
    );
    golden.check(group, results);
}

fn ulp<T: Narrow>(golden: &Golden) {
    let group = &format!("goldberg_ulp.{}", T::DTYPE);
    for backend in backends() {
        golden.check(
            group,
            evaluate_as::<T>(backend, "ulp(v, input)", &golden.column::<T>(group, "x")),
        );
    }
}

/// One row of a group that rounds f32 values.
#[derive(Debug)]
struct Row<R> {
    x: f32,
    mantissa: i32,
    rounding: &'static str,
    correct: R,
}

fn rows<R>(
    golden: &Golden,
    group: &str,
    mantissas: impl Iterator<Item = i32>,
    correct: impl IntoIterator<Item = R>,
) -> Vec<Row<R>> {
    let arguments = zip(
        golden.column(group, "x"),
        zip(mantissas, golden.column(group, "toward_zero")),
    );
    let rows = zip(arguments, correct).map(|((x, (mantissa, toward_zero)), correct)| Row {
        x,
        mantissa,
        rounding: if toward_zero {
            "toward_zero"
        } else {
            "nearest_even"
        },
        correct,
    });
    rows.collect()
}

/// Checks the rows whose mantissa a `float(...)` with `T`'s exponent can have. `run` gets that
/// format and the mode.
fn check_rows<T: Narrow, R: Clone + PartialEq + std::fmt::Debug>(
    mut rows: Vec<Row<R>>,
    run: impl Fn(Backend, Format, &str, &[f32]) -> Vec<R>,
) {
    let format = T::DTYPE.format();
    rows.retain(|row| (1..=format.mantissa_bits() as i32).contains(&row.mantissa));
    assert!(rows.len() > 200, "only {} rows", rows.len());
    let x: Vec<f32> = rows.iter().map(|row| row.x).collect();
    let results = by_arguments(
        &mut Sweep::new(1),
        &x,
        rows.iter().map(|row| (row.mantissa, row.rounding)),
        |backend, &(mantissa, rounding), x| {
            let shorter = FloatFormat::new(
                format.exponent_bits(),
                mantissa as u32,
                format.bias(),
                Specials::Ieee,
            );
            run(backend, shorter.unwrap().into(), rounding, x)
        },
    );
    for (row, result) in zip(rows, results) {
        assert_eq!(result, row.correct, "{row:?} to {}", T::DTYPE);
    }
}

fn bits(value: impl Narrow) -> u32 {
    convert::<f32>(value).to_bits()
}

fn round_to_precision<T: Narrow>(golden: &Golden) {
    let group = &format!("round_to_precision.f32.{}", T::DTYPE);
    let mantissas = golden
        .column::<i8>(group, "precision")
        .into_iter()
        .map(|bits| i32::from(bits) - 1);
    let correct = golden.column::<T>(group, "correct").into_iter().map(bits);
    check_rows::<T, _>(
        rows(golden, group, mantissas, correct),
        |backend, format, rounding, x| {
            // `round` saturates in a format of up to 8 bits, so there the elements' cast has to
            // overflow.
            let rounded = if format.bits() <= 8 {
                let cast = recipe(&format!(
                    "format: {format}, rounding: {rounding}, overflow: ieee"
                ));
                quantize(backend, &cast, x).dequantize().unwrap()
            } else {
                evaluate(backend, &format!("round(v, {format}, {rounding})"), x)
            };
            rounded.into_iter().map(f32::to_bits).collect()
        },
    );
}

fn split<T: Narrow>(golden: &Golden) {
    let name = T::DTYPE;
    let group = &format!("split.f32.{}", T::DTYPE);
    let full = name.format().mantissa_bits() as i32;
    let correct = golden.column::<T>(group, "correct");
    let mantissas = golden
        .column::<i8>(group, "zeros")
        .into_iter()
        .map(|zeros| full - i32::from(zeros));
    let mut rows = rows(
        golden,
        group,
        mantissas,
        correct.chunks(2).map(|pair| (bits(pair[0]), bits(pair[1]))),
    );
    // A kernel cannot refuse a value.
    rows.retain(|row| !f32::from_bits(row.correct.0).is_nan());
    check_rows::<T, _>(rows, |backend, format, rounding, x| {
        let fields = format!(
            "format: {name}, element: round(x, {format}, {rounding}),
                 residual: {name} = (abs(x) - abs(code)) * copysign(1, x)"
        );
        let quantized = quantize(backend, &recipe(&fields), x);
        let part = |part| {
            entries::<T>(quantized.part(part).unwrap())
                .into_iter()
                .map(bits)
        };
        zip(part(Part::Codes), part(Part::Residuals)).collect()
    });
}

//! The value of each operator, function, reduction and property.

use narrowcast_ir::{Dtype, Part};

use crate::support::{recipe, run, same};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;
const LEAST: f32 = f32::from_bits(1);

fn in_tile(expression: &str, tile: &[f32]) -> f32 {
    let recipe = recipe(&format!(
        "tile: [1, 4], format: e4m3, scale: f32 = {expression}"
    ));
    f32::from_bits(run(&recipe, Dtype::Bf16, tile, &[-100.0, 50.0]).code(Part::Scales))
}

/// Each case is `expression => expected`.
macro_rules! table {
    ($($name:ident { $($expression:literal => $expected:expr,)* })*) => {$(
        #[test]
        fn $name() {$(
            let found = in_tile($expression, &[1.0]);
            assert!(same(found, $expected), "{} is {found:?}", $expression);
        )*}
    )*};
}

table! {
    mantissa_is_the_fraction_bits_as_a_whole_number {
        "mantissa(1)" => 0.0,
        "mantissa(-1.5)" => 4194304.0,
        "mantissa(f32.max)" => 8388607.0,
        "mantissa(pow2(-149))" => 1.0,
        "mantissa(12582912 - 3)" => 4194301.0,
        "mantissa(-0)" => 0.0,
        "mantissa(inf)" => 0.0,
        "mantissa(nan)" => 0.0,
    }
    arithmetic_is_f32_from_left_to_right {
        "1 + 2 * 3" => 7.0,
        "8 / 4 / 2" => 1.0,
        "8 - 4 - 2" => 2.0,
        "-amax * -(2 + 1)" => 3.0,
        "16777216 + 1 + 1" => 16777216.0,
        "16777216 + (1 + 1)" => 16777218.0,
        "-0 + 0" => 0.0,
        "-(1 - 1)" => -0.0,
        "1 / -0" => -INF,
        "0 * inf" => NAN,
        "1e-45 * 3 / 2" => 2.0 * LEAST,
        "1_000.5f32 + 1E+1 + 2." => 1012.5,
    }
    min_and_max_keep_nan_and_order_zeros {
        "min(1, 2)" => 1.0,
        "max(1, 2)" => 2.0,
        "min(0, -0)" => -0.0,
        "max(-0, 0)" => 0.0,
        "min(nan, 1)" => NAN,
        "max(1, nan)" => NAN,
        "clamp(5, 0, 2)" => 2.0,
        "clamp(-5, 0, 2)" => 0.0,
        "clamp(1, 3, 2)" => 2.0,
        "clamp(nan, 0, 2)" => NAN,
    }
    signs_and_roots {
        "abs(-0)" => 0.0,
        "abs(-inf)" => INF,
        "copysign(2, -0)" => -2.0,
        "copysign(-2, -nan)" => 2.0,
        "sqrt(6.25)" => 2.5,
        "sqrt(-0)" => -0.0,
        "sqrt(-1)" => NAN,
    }
    rounding_to_integers {
        "rint(2.5)" => 2.0,
        "rint(3.5)" => 4.0,
        "rint(-0.5)" => -0.0,
        "rint(nan)" => NAN,
        "trunc(-1.9)" => -1.0,
        "floor(-1e-45)" => -1.0,
        "ceil(1e-45)" => 1.0,
        "ceil(-0.9)" => -0.0,
        "floor(inf)" => INF,
    }
    rounding_to_formats {
        "round(1.97, e4m3)" => 2.0,
        "round(1.97, format, toward_zero)" => 1.875,
        "round(257, input)" => 256.0,
        "round(257, input, nearest_away)" => 258.0,
        "round(-1e-9, e4m3)" => -0.0,
        "round(inf, e5m2)" => 57344.0,
        "round(1e5, f16)" => INF,
        "round(nan, e4m3)" => NAN,
        "round(nan, e2m1)" => 6.0,
        "round(nan, int8)" => 0.0,
        "round(-200, int8)" => -128.0,
        "round(0, e8m0)" => f32::MIN_POSITIVE / 2.0,
        "round(2, codebook(0, 1, 3))" => 1.0,
    }
    powers_of_two_are_exact {
        "pow2(-149)" => LEAST,
        "pow2(-150)" => 0.0,
        "pow2(128)" => INF,
        "pow2(-inf)" => 0.0,
        "pow2(nan)" => NAN,
        "pow2(-3 / 2)" => 0.5,
        "pow2_floor(1023.99994)" => 512.0,
        "pow2_ceil(1024.0001)" => 2048.0,
        "pow2_ceil(1024)" => 1024.0,
        "pow2_floor(-3)" => -2.0,
        "pow2_ceil(-3)" => -4.0,
        "pow2_floor(3 * 1e-45)" => 2.0 * LEAST,
        "pow2_ceil(3 * 1e-45)" => 4.0 * LEAST,
        "pow2_ceil(f32.max)" => INF,
        "pow2_ceil(0)" => 0.0,
        "pow2_floor(inf)" => INF,
        "pow2_floor(nan)" => NAN,
    }
    exponents {
        "logb(-1023)" => 9.0,
        "logb(1e-45)" => -149.0,
        "logb(0)" => -INF,
        "logb(-inf)" => INF,
        "logb(nan)" => NAN,
        "scaleb(1e-45, 149)" => 1.0,
        "scaleb(3, -150)" => 2.0 * LEAST,
        "scaleb(-0, inf)" => -0.0,
        "scaleb(inf, -inf)" => INF,
        "ulp(1.5)" => f32::EPSILON,
        "ulp(0)" => LEAST,
        "ulp(-20, e4m3)" => 2.0,
        "ulp(1e-9, e4m3)" => 1.0 / 512.0,
        "ulp(inf)" => INF,
        "ulp(nan)" => NAN,
    }
    scale_from_amax {
        "scale_from_amax(2, 448, false, 0, 9)" => 224.0,
        "scale_from_amax(2, 448, true, 0, 9)" => 128.0,
        "scale_from_amax(0, 448, false, 4, 9)" => 112.0,
        "scale_from_amax(1e-38, 448, false, 0, 9)" => 9.0,
        "scale_from_amax(1e-38, 448, true, 0, 9)" => 8.0,
        "scale_from_amax(0, 448, false, 0, 9)" => 1.0,
        "scale_from_amax(inf, 448, false, 0, 9)" => 1.0,
        "scale_from_amax(nan, 448, true, 4, 9)" => 1.0,
    }
    properties_of_formats {
        "format.max" => 448.0,
        "format.min" => -448.0,
        "format.tiny" => 1.0 / 64.0,
        "format.eps" => 0.125,
        "format.emax" => 8.0,
        "input.eps" => 1.0 / 128.0,
        "int4.min" => -8.0,
        "uint8.emax" => 7.0,
        "e8m0.min" => f32::MIN_POSITIVE / 2.0,
        "codebook(-1, 0, 3).max" => 3.0,
        "float(exponent = 2, mantissa = 1, specials = none).max" => 6.0,
    }
}

#[test]
fn conditions() {
    let holds = |condition: &str| in_tile(&format!("select({condition}, 1, nan)"), &[1.0]) == 1.0;
    let true_ones = [
        "-0 == 0 && 1 <= 1 && 1 >= 1 && 1 < 2 && 2 > 1 && nan != nan",
        "true || false && false",
        "is_nan(nan) && is_finite(f32.max) && is_infinite(-inf)",
        "select(false, false, !false)",
    ];
    let false_ones = [
        "nan == nan || nan < 1 || nan <= 1 || nan > 1 || nan >= 1 || -0 < 0 || 1 > 1 || 1 != 1",
        "!true && false",
        "is_nan(inf) || is_finite(nan) || is_finite(inf) || is_infinite(nan)",
    ];
    assert_eq!(
        (true_ones.map(holds), false_ones.map(holds)),
        ([true; 4], [false; 3])
    );
}

#[test]
fn reductions() {
    let cases: [(&[f32], [f32; 4]); 5] = [
        (&[1.0, -3.0, 3.0, 2.0], [3.0, -3.0, 3.0, -3.0]),
        (&[0.0, -0.0], [0.0, -0.0, 0.0, 0.0]),
        (&[-0.0, 0.0], [0.0, -0.0, 0.0, -0.0]),
        (&[-LEAST], [LEAST, -LEAST, -LEAST, -LEAST]),
        (&[1.0, NAN, INF], [NAN; 4]),
    ];
    for (tile, expected) in cases {
        let found =
            ["amax", "tile.min", "tile.max", "tile.peak"].map(|reduction| in_tile(reduction, tile));
        assert!(
            found.iter().zip(expected).all(|(&a, b)| same(a, b)),
            "{tile:?} gives {found:?}"
        );
    }
    let over_tensor =
        ["amax", "min", "max", "peak"].map(|name| in_tile(&format!("tensor.{name}"), &[1.0]));
    assert_eq!(over_tensor, [100.0, -100.0, 50.0, -100.0]);
}

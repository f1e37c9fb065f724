//! Composable Kernel's `e8m0.hpp` and `mxfp_utils.hpp`.

use std::iter::zip;
use std::num::FpCategory;

use narrowcast_ir::scalar::E8M0;
use narrowcast_ir::{Cast, FloatFormat, Overflow, Rounding};

use crate::any_nan;
use crate::golden::Golden;

pub const STOCHASTIC: Cast = Cast::new(Rounding::Stochastic, Overflow::Saturate);

pub fn check(golden: &Golden) {
    e8m0(golden);
    for (name, format) in [
        ("e2m1", FloatFormat::E2M1),
        ("e2m3", FloatFormat::E2M3),
        ("e3m2", FloatFormat::E3M2),
    ] {
        conversions(golden, name, format);
        fields(golden, name, format);
    }
}

fn scales(golden: &Golden, group: &str, name: &str) -> impl Iterator<Item = E8M0> {
    golden.column(group, name).into_iter().map(E8M0::from_bits)
}

fn e8m0(golden: &Golden) {
    let floats = golden.column("e8m0.from_f32", "x").into_iter();
    golden.check(
        "e8m0.from_f32",
        floats.map(|x| E8M0::from_f32_floor(x).to_bits()),
    );
    let integers = golden.column::<i32>("e8m0.from_i32", "x").into_iter();
    golden.check(
        "e8m0.from_i32",
        integers.map(|x| E8M0::from_bits(x as u8).to_bits()),
    );

    golden.check(
        "e8m0.to_f32",
        scales(golden, "e8m0.to_f32", "code").map(f32::from),
    );
    golden.check(
        "e8m0.is_nan",
        scales(golden, "e8m0.is_nan", "code").map(E8M0::is_nan),
    );
    golden.check(
        "e8m0.exponent_value",
        scales(golden, "e8m0.exponent_value", "code").map(E8M0::to_bits),
    );
    let pairs = zip(
        scales(golden, "e8m0.eq", "a"),
        scales(golden, "e8m0.eq", "b"),
    );
    golden.check("e8m0.eq", pairs.map(|(a, b)| a == b));
}

fn conversions(golden: &Golden, name: &str, format: FloatFormat) {
    let group = &format!("convert_to_type.{name}");
    let rows = golden.column::<f32>(group, "x").into_iter();
    golden.check(
        group,
        rows.map(|x| format.encode(x.into(), Cast::SATURATING) as u8),
    );

    let group = &format!("convert_to_type_sr.{name}");
    let rows = zip(
        golden.column::<f32>(group, "x"),
        golden.column(group, "random"),
    );
    golden.check(
        group,
        rows.map(|(x, random)| format.encode_with_random(x.into(), STOCHASTIC, random) as u8),
    );

    let group = &format!("convert_to_float.{name}");
    let rows = zip(
        golden.column::<u8>(group, "code"),
        scales(golden, group, "scale"),
    );
    golden.check(
        group,
        rows.map(|(code, scale)| any_nan(format.decode_scaled(code.into(), scale))),
    );
}

fn fields(golden: &Golden, name: &str, format: FloatFormat) {
    let group = &format!("fields.{name}");
    let codes = || {
        golden
            .column::<u8>(group, "code")
            .into_iter()
            .map(u32::from)
    };
    let is_subnormal = |code| format.classify(code) == FpCategory::Subnormal;
    golden.check(
        &format!("{group}.exponent_value"),
        codes().map(|code| format.exponent_field(code) as u8),
    );
    golden.check(
        &format!("{group}.mantissa_value"),
        codes().map(|code| f64::from(format.significand(code))),
    );
    golden.check(&format!("{group}.is_subnormal"), codes().map(is_subnormal));
    golden.check(
        &format!("has_inf.{name}"),
        [format.infinity_code().is_some()],
    );
}

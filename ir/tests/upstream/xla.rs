//! XLA's `fp_util.h`.

use std::iter::zip;
use std::num::FpCategory;

use half::{bf16, f16};
use narrowcast_ir::Rounding;
use narrowcast_ir::scalar::{self, Float, convert};

use crate::any_nan;
use crate::golden::{Entry, Golden};

/// The predicates are each type's own methods.
macro_rules! predicates {
    ($golden:ident: $($type:ident),*) => {$({
        let group = concat!("unary.", stringify!($type));
        let check = |name: &str, holds: fn($type) -> bool| {
            $golden.check(&format!("{group}.{name}"), $golden.column(group, "x").into_iter().map(holds));
        };
        check("is_nan", $type::is_nan);
        check("is_finite", $type::is_finite);
        check("is_infinite", $type::is_infinite);
        check("is_normal", $type::is_normal);
        check("is_sign_minus", $type::is_sign_negative);
        check("is_subnormal", |x| x.classify() == FpCategory::Subnormal);
        check("is_zero", |x| x.classify() == FpCategory::Zero);
    })*};
}

pub fn check(golden: &Golden) {
    predicates!(golden: f64, f32, bf16, f16);
    one_type::<f64>(golden, "f64");
    one_type::<f32>(golden, "f32");
    one_type::<bf16>(golden, "bf16");
    one_type::<f16>(golden, "f16");
    two_types::<f64, f32>(golden, "f64.f32");
    two_types::<f32, f32>(golden, "f32.f32");
    two_types::<f32, bf16>(golden, "f32.bf16");
    two_types::<f32, f16>(golden, "f32.f16");
    packing(golden);
}

/// A count of bits. The files also try -1, which upstream refuses and our `u32` cannot express.
fn counts(golden: &Golden, group: &str, name: &str) -> impl Iterator<Item = Option<u32>> {
    golden
        .column::<i8>(group, name)
        .into_iter()
        .map(|count| count.try_into().ok())
}

fn pair_or_nans<T: Float>(pair: Option<(T, T)>) -> [T; 2] {
    pair.map_or([convert(f64::NAN); 2], Into::into)
}

fn one_type<T: Float + Entry>(golden: &Golden, name: &str) {
    let group = &format!("unary.{name}");
    let x = || golden.column::<T>(group, "x").into_iter();
    golden.check(&format!("{group}.abs"), x().map(scalar::abs).map(any_nan));
    golden.check(
        &format!("{group}.log_base"),
        x().map(|x| scalar::logb(x).map_or(1 << 32, i64::from)),
    );

    let group = &format!("goldberg_ulp.{name}");
    golden.check(
        group,
        golden.column::<T>(group, "x").into_iter().map(scalar::ulp),
    );

    let group = &format!("scale_base.{name}");
    let rows = zip(golden.column::<T>(group, "x"), golden.column(group, "n"));
    golden.check(group, rows.map(|(x, n)| scalar::scaleb(x, n)));

    let group = &format!("distance.{name}");
    let rows = zip(golden.column::<T>(group, "a"), golden.column(group, "b"));
    golden.check(group, rows.map(|(a, b)| scalar::distance(a, b).unwrap()));

    let group = &format!("log2_pair.{name}");
    let pairs = counts(golden, group, "zeros").map(|zeros| scalar::split_ln_2::<T>(zeros?));
    golden.check(group, pairs.flat_map(pair_or_nans));
}

fn two_types<From: Float + Entry, To: Float + Entry>(golden: &Golden, names: &str) {
    let rows = |group, count| {
        let rounding = |toward_zero| {
            if toward_zero {
                Rounding::TowardZero
            } else {
                Rounding::NearestEven
            }
        };
        let roundings = golden
            .column(group, "toward_zero")
            .into_iter()
            .map(rounding);
        zip(
            golden.column::<From>(group, "x"),
            zip(counts(golden, group, count), roundings),
        )
    };

    let group = &format!("split.{names}");
    let pairs =
        rows(group, "zeros").map(|(x, (zeros, rounding))| scalar::split::<To>(x, zeros?, rounding));
    golden.check(group, pairs.flat_map(pair_or_nans));

    let group = &format!("round_to_precision.{names}");
    let rounded = rows(group, "precision").map(|(x, (precision, rounding))| {
        scalar::round_to_precision::<To>(x, precision.unwrap(), rounding)
    });
    golden.check(
        group,
        rounded.map(|rounded| rounded.unwrap_or(convert(f64::NAN))),
    );
}

fn packing(golden: &Golden) {
    let rows = zip(
        golden.column("pack_bf16", "lower"),
        golden.column("pack_bf16", "upper"),
    );
    golden.check(
        "pack_bf16",
        rows.map(|(lower, upper)| scalar::pack_bf16(lower, upper)),
    );
    let pairs = golden
        .column("unpack_bf16", "packed")
        .into_iter()
        .map(scalar::unpack_bf16);
    golden.check("unpack_bf16", pairs.flat_map(<[f32; 2]>::from));
}

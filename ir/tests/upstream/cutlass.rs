//! CUTLASS's `bfloat16.h`. Much of it is `half`'s to answer, so this also checks that crate.

use std::iter::zip;
use std::num::FpCategory;

use half::bf16;
use narrowcast_ir::FloatFormat;
use narrowcast_ir::scalar::{abs, convert, from_integer, sqrt, unpack_bf16};

use crate::any_nan;
use crate::golden::{Entry, Golden};

const FORMAT: FloatFormat = FloatFormat::BF16;

pub fn check(golden: &Golden) {
    conversions(golden);
    fields_and_classes(golden);
    arithmetic(golden);
    limits(golden);
}

fn of_x<X: Entry, T: Entry>(golden: &Golden, group: &str, function: impl Fn(X) -> T) {
    golden.check(group, golden.column(group, "x").into_iter().map(function));
}

fn unary<T: Entry>(golden: &Golden, name: &str, function: impl Fn(bf16) -> T) {
    golden.check(
        &format!("unary.{name}"),
        golden.column("unary", "x").into_iter().map(function),
    );
}

fn binary<T: Entry>(golden: &Golden, name: &str, function: impl Fn(bf16, bf16) -> T) {
    let rows = zip(golden.column("binary", "a"), golden.column("binary", "b"));
    golden.check(&format!("binary.{name}"), rows.map(|(a, b)| function(a, b)));
}

fn conversions(golden: &Golden) {
    of_x(golden, "from_f32", |x: f32| convert::<bf16>(x));
    of_x(golden, "from_f64", |x: f64| convert::<bf16>(x));
    of_x(golden, "float_literal", |x: f64| convert::<bf16>(x));
    of_x(golden, "from_i32", |x: i32| from_integer::<bf16>(x.into()));
    of_x(golden, "from_u32", |x: u32| from_integer::<bf16>(x.into()));
    of_x(golden, "integer_literal", |x: u64| {
        from_integer::<bf16>(x.into())
    });
    of_x(golden, "to_i32", |x: bf16| x.to_f32() as i32);
    // This column keeps every bit of a signalling NaN, which `bf16::to_f32` would make quiet.
    unary(golden, "to_f32", |x| unpack_bf16(x.to_bits().into()).0);
    unary(golden, "to_f64", convert::<f64>);
    unary(golden, "to_bool", |x| x != bf16::ZERO);
}

fn fields_and_classes(golden: &Golden) {
    use FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
    let number = |class| {
        [Nan, Infinite, Zero, Subnormal, Normal]
            .iter()
            .position(|&c| c == class)
            .unwrap() as u8
    };
    let exponent = |x: bf16| FORMAT.exponent_field(x.to_bits().into()) as i16;

    unary(golden, "sign_bit", bf16::is_sign_negative);
    unary(golden, "exponent_biased", exponent);
    unary(golden, "exponent", |x| exponent(x) - FORMAT.bias() as i16);
    unary(golden, "mantissa", |x| {
        FORMAT.mantissa_field(x.to_bits().into()) as i16
    });
    unary(golden, "is_nan", bf16::is_nan);
    unary(golden, "is_inf", bf16::is_infinite);
    unary(golden, "is_finite", bf16::is_finite);
    unary(golden, "is_normal", bf16::is_normal);
    unary(golden, "classify", |x| number(x.classify()));
    unary(golden, "classify", |x| {
        number(FORMAT.classify(x.to_bits().into()))
    });
}

fn arithmetic(golden: &Golden) {
    unary(golden, "absolute", abs);
    unary(golden, "negate", |x| -x);
    unary(golden, "square_root", sqrt);
    unary(golden, "increment", |x| any_nan(x + bf16::ONE));
    unary(golden, "decrement", |x| any_nan(x - bf16::ONE));
    binary(golden, "add", |a, b| any_nan(a + b));
    binary(golden, "subtract", |a, b| any_nan(a - b));
    binary(golden, "multiply", |a, b| any_nan(a * b));
    binary(golden, "divide", |a, b| any_nan(a / b));
    binary(golden, "copy_sign", bf16::copysign);
    binary(golden, "eq", |a, b| a == b);
    binary(golden, "ne", |a, b| a != b);
    binary(golden, "lt", |a, b| a < b);
    binary(golden, "le", |a, b| a <= b);
    binary(golden, "gt", |a, b| a > b);
    binary(golden, "ge", |a, b| a >= b);
}

fn limits(golden: &Golden) {
    let limits = [
        ("denorm_min", bf16::MIN_POSITIVE_SUBNORMAL),
        ("min", bf16::MIN_POSITIVE),
        ("lowest", bf16::MIN),
        ("max", bf16::MAX),
        ("epsilon", bf16::EPSILON),
        ("infinity", bf16::INFINITY),
        ("round_error", convert(0.5)),
        ("nan_bf16", convert(f32::NAN)),
        ("quiet_NaN", convert(f32::NAN)),
        ("signaling_NaN", convert(f32::NAN)),
    ];
    for (name, value) in limits {
        golden.check(&format!("limit.{name}"), [value]);
    }
    golden.check("limit.digits", [bf16::MANTISSA_DIGITS as u16]);
}

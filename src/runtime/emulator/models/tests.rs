//! The models against the golden casts of other libraries, and against the manuals' rules for
//! bytes.

use safetensors::SafeTensors;

use super::float::*;
use super::{amd, nvidia};

const NVIDIA: [(&str, Float); 5] = [
    ("e4m3", E4M3),
    ("e5m2", E5M2),
    ("e2m3", E2M3),
    ("e3m2", E3M2),
    ("e2m1", E2M1),
];
const AMD: [(&str, Float); 5] = [
    ("e4m3", E4M3),
    ("e5m2", E5M2),
    ("e4m3fnuz", E4M3_FNUZ),
    ("e5m2fnuz", E5M2_FNUZ),
    ("e2m1", E2M1),
];

fn golden(format: &str, key: &str) -> Vec<u32> {
    let path = format!(
        "{}/tests/golden/casts/{format}.safetensors",
        env!("CARGO_MANIFEST_DIR")
    );
    let file = std::fs::read(path).unwrap();
    let column = SafeTensors::deserialize(&file)
        .unwrap()
        .tensor(key)
        .unwrap();
    let word = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u32::from(byte))
    };
    column
        .data()
        .chunks(column.dtype().bitsize() / 8)
        .map(word)
        .collect()
}

/// Each input and its code.
fn casts(format: &str, key: &str) -> impl Iterator<Item = (f32, u32)> {
    golden(format, "input")
        .into_iter()
        .map(f32::from_bits)
        .zip(golden(format, key))
}

fn bits(x: f32) -> u64 {
    x.to_bits().into()
}

#[track_caller]
fn assert_same(found: f32, wanted: f32, context: &str) {
    assert!(
        bits(found) == bits(wanted) || (found.is_nan() && wanted.is_nan()),
        "{found} is not {wanted}: {context}"
    );
}

#[test]
fn halves_round_as_in_ieee() {
    for (name, format) in [("f16", F16), ("bf16", BF16)] {
        for (x, code) in casts(name, "nearest_even.overflow") {
            assert_same(
                format.widen(format.overflowing(x)),
                format.widen(code),
                name,
            );
        }
    }
    for code in 0..=u16::MAX {
        assert_same(
            F16.widen(code.into()),
            half::f16::from_bits(code).to_f32(),
            "f16",
        );
        assert_same(
            BF16.widen(code.into()),
            half::bf16::from_bits(code).to_f32(),
            "bf16",
        );
    }
}

#[test]
fn nvidia_saturates_and_puts_its_first_operand_on_top() {
    for (name, format) in NVIDIA {
        let shift = if name == "e2m1" { 4 } else { 8 };
        for (x, code) in casts(name, "nearest_even.saturate").filter(|(x, _)| !x.is_nan()) {
            assert_eq!(
                nvidia::narrow(format, bits(x), 0),
                u64::from(code) << shift,
                "{x:e} to {name}"
            );
            assert_eq!(
                nvidia::narrow(format, 0, bits(x)),
                u64::from(code),
                "{x:e} to {name}"
            );
        }
        for (code, value) in (0..).zip(golden(name, "decode")) {
            for (halves, at) in [
                (nvidia::widen(format, code << shift), 16),
                (nvidia::widen(format, code), 0),
            ] {
                assert_same(
                    half::f16::from_bits((halves >> at) as u16).to_f32(),
                    f32::from_bits(value),
                    name,
                );
                assert_eq!(halves & !(0xffff << at), 0, "{name}");
            }
        }
    }
}

#[test]
fn amd_rounds_within_range_and_puts_its_first_operand_below() {
    for (name, format) in AMD {
        let values: Vec<f32> = golden(name, "decode")
            .into_iter()
            .map(f32::from_bits)
            .collect();
        let greatest = values
            .iter()
            .copied()
            .filter(|value| value.is_finite())
            .fold(0.0, f32::max);
        for (x, code) in casts(name, "nearest_even.saturate").filter(|(x, _)| !x.is_nan()) {
            let [low, high] =
                [(bits(x), 0), (0, bits(x))].map(|(s0, s1)| amd::narrow(format, s0, s1, 0, 0));
            assert_eq!(low << format.bits, high);
            assert_eq!(
                low == u64::from(code),
                x.abs() <= greatest,
                "{x:e} to {name}"
            );
        }
        for (code, &value) in (0..).zip(&values) {
            for place in 0..32 / u64::from(format.bits) {
                let pair = amd::widen(format, code << (place * u64::from(format.bits)), place / 2);
                assert_same(
                    f32::from_bits((pair >> (place % 2 * 32)) as u32),
                    value,
                    name,
                );
            }
        }
    }
}

#[test]
fn amd_keeps_the_rest_of_the_word() {
    let one = bits(1.0);
    let two = bits(2.0);
    let old = 0xaabb_ccdd;
    assert_eq!(
        [0, 1].map(|at| amd::narrow(E4M3, one, two, old, at)),
        [0xaabb_4038, 0x4038_ccdd]
    );
    assert_eq!(amd::narrow(E4M3_FNUZ, one, two, old, 0), 0xaabb_4840);
    let nibbles = [0, 1, 2, 3].map(|at| amd::narrow(E2M1, one, two, old, at));
    assert_eq!(
        nibbles,
        [0xaabb_cc42, 0xaabb_42dd, 0xaa42_ccdd, 0x42bb_ccdd]
    );
}

#[test]
fn a_nan_is_never_the_one_that_kernels_store() {
    let nan = bits(f32::NAN);
    assert_eq!(
        [E4M3, E5M2, E2M1].map(|format| nvidia::narrow(format, 0, nan)),
        [0xff, 0xfd, 0x7]
    );
    assert_eq!(
        [E4M3, E5M2_FNUZ].map(|format| amd::narrow(format, nan, 0, 0, 0)),
        [0xff, 0x80]
    );
    assert_eq!(
        [F16, BF16].map(|format| format.overflowing(f32::NAN)),
        [0xfc01, 0xff81]
    );
    assert!(E4M3.widen(0x7f).is_sign_negative());
}

#[test]
fn permutes_number_their_bytes_in_opposite_operands() {
    let low = 0x3322_9100;
    let high = 0xf766_5544;
    assert_eq!(nvidia::permute(low, high, 0xffff_7531), 0xf755_3391);
    assert_eq!(nvidia::permute(low, high, 0xfb94), 0xff00_ff44);
    assert_eq!(amd::permute(high, low, 0x0705_0301), 0xf755_3391);
    assert_eq!(amd::permute(high, low, 0x0b0a_0908), 0xff00_00ff);
    assert_eq!(amd::permute(high, low, 0xff0d_0c04), 0xffff_0044);
}

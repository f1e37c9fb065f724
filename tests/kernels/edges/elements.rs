//! Unscaled casts of single values.

use narrowcast::{Cast, Dtype, Format, Part};

use crate::support::*;

const LENGTH: usize = 75;
/// The first lane, the last lane of vectors of each width, and both ends of the ragged tail.
const PLACES: [usize; 8] = [0, 3, 7, 15, 31, 63, 64, LENGTH - 1];

/// Puts each value among ones, whose codes it must leave alone.
#[track_caller]
fn assert_casts(format: &str, dtype: Dtype, cases: &[(f32, u32)]) {
    let recipe = recipe(&format!("format: {format}"));
    let one = recipe.format().encode(1.0, Cast::SATURATING);
    for &(value, code) in cases {
        for place in PLACES {
            let mut values = [1.0; LENGTH];
            let mut wanted = [one; LENGTH];
            (values[place], wanted[place]) = (value, code);
            let input = Wide::from_values(dtype, &[LENGTH], &values);
            for backend in backends() {
                let codes = Setup::new(&recipe, backend)
                    .quantize(&input)
                    .codes(Part::Codes);
                assert_same_codes(
                    &codes,
                    &wanted,
                    &input.bits(),
                    format!("{dtype} to {format} on {backend}"),
                );
            }
        }
    }
}

#[test]
fn ties_go_to_the_even_code() {
    for &dtype in Dtype::ALL {
        assert_casts(
            "e2m1",
            dtype,
            &[
                (0.25, 0),
                (0.75, 2),
                (1.25, 2),
                (1.75, 4),
                (2.5, 4),
                (3.5, 6),
                (5.0, 6),
            ],
        );
        assert_casts("e5m2", dtype, &[(9.0, 0x48)]);
        assert_casts("int8", dtype, &[(2.5, 2), (3.5, 4), (-2.5, 0xfe)]);
    }
}

#[test]
fn rounding_carries_into_the_exponent() {
    for &dtype in Dtype::ALL {
        assert_casts("e4m3", dtype, &[(1.97, 0x40)]);
    }
}

#[test]
fn a_cast_rounds_once() {
    assert_casts(
        "e4m3",
        Dtype::F32,
        &[
            (f32::from_bits(0x3f88_0001), 0x39),
            (f32::from_bits(0x3f88_0000), 0x38),
        ],
    );
    // Only scalar casts take an f64. The nearest f32 is the tie at -432.
    assert_eq!(
        Format::E4M3.encode(-431.999_999_999_999_94, Cast::SATURATING),
        0xfd
    );
    assert_casts("e4m3", Dtype::F32, &[(-432.0, 0xfe)]);
}

#[test]
fn overflow_saturates() {
    for &dtype in Dtype::ALL {
        assert_casts(
            "e4m3",
            dtype,
            &[(464.0, 0x7e), (465.0, 0x7e), (3e10, 0x7e), (-3e10, 0xfe)],
        );
        assert_casts("e5m2", dtype, &[(61440.0, 0x7b)]);
    }
}

#[test]
fn underflow_gives_zero_however_long_the_shift() {
    for dtype in [Dtype::F32, Dtype::Bf16] {
        assert_casts("e4m3", dtype, &[(2.1e-22, 0)]);
    }
}

#[test]
fn negative_zero_does_not_become_the_fnuz_nan() {
    for &dtype in Dtype::ALL {
        assert_casts(
            "e4m3fnuz",
            dtype,
            &[(-1e-7, 0x00), (-0.0, 0x00), (f32::NAN, 0x80)],
        );
    }
}

#[test]
fn special_codes_decode_to_nan_and_infinity() {
    let ones = Wide::from_values(Dtype::F32, &[LENGTH], &[1.0; LENGTH]);
    for (format, code, bits) in [("e4m3", 0x7f, 0x7fff_ffff), ("e5m2", 0x7c, 0x7f80_0000)] {
        for backend in backends() {
            let setup = Setup::new(&recipe(&format!("format: {format}")), backend);
            for place in PLACES {
                let mut narrow = setup.quantize(&ones);
                let mut wanted = ones.bits();
                narrow.parts.as_mut_slices().take(Part::Codes).unwrap()[place] = code;
                wanted[place] = bits;
                assert_eq!(
                    setup.dequantize(&narrow, &ones, Dtype::F32).bits(),
                    wanted,
                    "{format} on {backend}"
                );
            }
        }
    }
}

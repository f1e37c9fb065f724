//! The bytes of densely packed codes.

use narrowcast::{Dtype, Packing, Part};

use crate::support::*;

/// Each of two rows holds nine groups of the eight `codes`, and then the first three, which pack
/// into `tail`.
#[track_caller]
fn assert_packs(format: &str, codes: [u8; 8], group: &[u8], tail: &[u8]) {
    let recipe = recipe(&format!("format: {format}"));
    let unpacked = [&codes.repeat(9), &codes[..3]].concat().repeat(2);
    let dense = [&group.repeat(9), tail].concat().repeat(2);
    let values: Vec<f32> = unpacked
        .iter()
        .map(|&code| recipe.format().decode(code.into()))
        .collect();
    for backend in backends() {
        for &dtype in Dtype::ALL {
            let input = Wide::from_values(dtype, &[2, 75], &values);
            for (packing, bytes) in [(Packing::Dense, &dense), (Packing::Unpacked, &unpacked)] {
                let setup = Setup {
                    packing,
                    ..Setup::new(&recipe, backend)
                };
                assert_eq!(
                    setup.quantize(&input).bytes(Part::Codes),
                    bytes,
                    "{dtype} with {setup:?}"
                );
                assert_eq!(setup.round_trip(&input), values, "{dtype} with {setup:?}");
            }
        }
    }
}

#[test]
fn a_row_is_a_little_endian_stream_of_bits() {
    assert_packs("uint2", [1, 2, 3, 0, 2, 3, 2, 1], &[0x39, 0x6e], &[0x39]);
    assert_packs(
        "uint3",
        [1, 2, 7, 0, 6, 3, 4, 2],
        &[0xd1, 0xe1, 0x51],
        &[0xd1, 0x01],
    );
    assert_packs(
        "uint4",
        [1, 2, 15, 0, 14, 3, 8, 5],
        &[0x21, 0x0f, 0x3e, 0x58],
        &[0x21, 0x0f],
    );
    assert_packs(
        "uint5",
        [1, 2, 31, 0, 30, 3, 16, 10],
        &[0x41, 0x7c, 0xe0, 0x07, 0x54],
        &[0x41, 0x7c],
    );
    assert_packs(
        "uint6",
        [1, 2, 63, 0, 62, 3, 32, 21],
        &[0x81, 0xf0, 0x03, 0xfe, 0x00, 0x56],
        &[0x81, 0xf0, 0x03],
    );
    assert_packs(
        "uint7",
        [1, 2, 127, 0, 126, 3, 64, 42],
        &[0x01, 0xc1, 0x1f, 0xe0, 0x1f, 0x00, 0x55],
        &[0x01, 0xc1, 0x1f],
    );
    assert_packs(
        "uint8",
        [1, 2, 255, 0, 254, 3, 128, 85],
        &[0x01, 0x02, 0xff, 0x00, 0xfe, 0x03, 0x80, 0x55],
        &[0x01, 0x02, 0xff],
    );
}

#[test]
fn the_first_fp4_code_is_the_low_nibble() {
    assert_packs(
        "e2m1",
        [0x1, 0x2, 0xf, 0x4, 0x9, 0x0, 0x7, 0xc],
        &[0x21, 0x4f, 0x09, 0xc7],
        &[0x21, 0x0f],
    );
}

#[test]
fn four_fp6_codes_fill_three_bytes() {
    let codes = [0x01, 0x02, 0x03, 0x04, 0x3f, 0x00, 0x2a, 0x15];
    for format in ["e2m3", "e3m2"] {
        assert_packs(
            format,
            codes,
            &[0x81, 0x30, 0x10, 0x3f, 0xa0, 0x56],
            &[0x81, 0x30, 0x00],
        );
    }
}

#[test]
fn a_negative_code_stays_within_its_width() {
    assert_packs(
        "int3",
        [7, 0, 4, 0, 7, 0, 0, 7],
        &[0x07, 0x71, 0xe0],
        &[0x07, 0x01],
    );
}

//! Plain casts: against golden vectors, and against the reference on every 16-bit input.

use narrowcast::{
    Cast, Dtype, Format, Layout, Overflow, Packing, Part, Parts, Rounding, RunOptions,
};
use safetensors::SafeTensors;

use crate::recipes::{CUSTOM_FORMATS, element_formats};
use crate::support::*;

const GOLDEN_FORMATS: [&str; 11] = [
    "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e3m4", "e2m3", "e3m2", "e2m1", "e8m0", "bf16", "f16",
];

fn golden(format: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/tests/golden/casts/{format}.safetensors",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn column(file: &SafeTensors, key: &str) -> Vec<u32> {
    let view = file.tensor(key).unwrap();
    let word = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u32::from(byte))
    };
    view.data()
        .chunks(view.dtype().bitsize() / 8)
        .map(word)
        .collect()
}

#[test]
fn golden_codes_hold() {
    let mut sweep = Sweep::new(1);
    for name in GOLDEN_FORMATS {
        let bytes = golden(name);
        let format = name.parse::<Format>().unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let inputs = column(&file, "input");
        let tensor = Wide::from_bits(Dtype::F32, &[inputs.len()], inputs.clone());
        let casts: Vec<_> = file
            .names()
            .into_iter()
            .filter_map(|key| Some((key, key.split_once('.')?)))
            .collect();
        assert_eq!(casts.len(), 10);
        for (key, (rounding, overflow)) in casts {
            let overflow = if overflow == "overflow" {
                Overflow::Ieee
            } else {
                Overflow::Saturate
            };
            let cast = Cast::new(rounding.parse().unwrap(), overflow);
            let wanted = column(&file, key);
            let scalar: Vec<u32> = inputs
                .iter()
                .map(|&bits| format.encode(f32::from_bits(bits).into(), cast))
                .collect();
            assert_same_codes(&scalar, &wanted, &inputs, format!("{name} {key}"));
            let recipe = recipe(&format!(
                "format: {name}, rounding: {rounding}, overflow: {overflow}"
            ));
            for backend in sweep.deal() {
                let codes = Setup::new(&recipe, backend)
                    .quantize(&tensor)
                    .codes(Part::Codes);
                assert_same_codes(
                    &codes,
                    &wanted,
                    &inputs,
                    format!("{name} {key} on {backend}"),
                );
            }
        }
    }
}

/// A tensor whose codes count up from zero, one in each byte or word, and the shape of its
/// original.
fn counting(setup: &Setup, count: usize) -> (Narrow, Wide) {
    let original = Wide::from_bits(Dtype::F32, &[count], vec![0; count]);
    let layout = Layout::new(&setup.recipe, Dtype::F32, &[count], setup.packing).unwrap();
    let size = layout.bytes(Part::Codes) / count;
    let codes = (0..count)
        .flat_map(|code| code.to_le_bytes().into_iter().take(size))
        .collect();
    (
        Narrow {
            layout,
            parts: Parts::new().with(Part::Codes, codes),
        },
        original,
    )
}

#[test]
fn golden_values_hold() {
    for name in &GOLDEN_FORMATS[..9] {
        let bytes = golden(name);
        let canonical = |bits: u32| {
            if f32::from_bits(bits).is_nan() {
                0x7fff_ffff
            } else {
                bits
            }
        };
        let wanted: Vec<u32> = column(&SafeTensors::deserialize(&bytes).unwrap(), "decode")
            .into_iter()
            .map(canonical)
            .collect();
        for backend in backends() {
            let setup = Setup {
                packing: Packing::Unpacked,
                ..Setup::new(&recipe(&format!("format: {name}")), backend)
            };
            let (narrow, original) = counting(&setup, wanted.len());
            let values = setup.dequantize(&narrow, &original, Dtype::F32).bits();
            assert_same_codes(&values, &wanted, &[], format!("{name} on {backend}"));
        }
    }
}

/// The `rounding` and `overflow` fields that make a difference to a format.
fn cast_fields(format: &str) -> Vec<String> {
    let (roundings, overflows): (&[Rounding], &[Overflow]) =
        match recipe(&format!("format: {format}")).format() {
            Format::Codebook(_) => (
                &[Rounding::NearestEven, Rounding::Stochastic],
                &[Overflow::Saturate],
            ),
            Format::Float(float) if float.nan_code().is_some() => (Rounding::ALL, Overflow::ALL),
            _ => (Rounding::ALL, &[Overflow::Saturate]),
        };
    let fields = |rounding| {
        overflows
            .iter()
            .map(move |overflow| format!("rounding: {rounding}, overflow: {overflow}"))
    };
    roundings.iter().flat_map(fields).collect()
}

fn check_every_input(dtype: Dtype) {
    let mut sweep = Sweep::new(7);
    let input = Wide::from_bits(dtype, &[256, 256], 0..=0xffff);
    for format in element_formats() {
        for cast in cast_fields(&format) {
            let setup = Setup::dealt(&recipe(&format!("format: {format}, {cast}")), &mut sweep);
            assert_quantizes_alike(&setup, &input);
        }
    }
}

#[test]
fn every_bf16_input_casts_as_in_the_reference() {
    check_every_input(Dtype::Bf16);
}

#[test]
fn every_f16_input_casts_as_in_the_reference() {
    check_every_input(Dtype::F16);
}

/// Every byte or word, so bits beyond a format's width too.
#[test]
fn every_code_decodes_as_in_the_reference() {
    let mut sweep = Sweep::new(2);
    for format in element_formats() {
        let recipe = recipe(&format!("format: {format}"));
        let setup = Setup {
            packing: Packing::Unpacked,
            ..Setup::dealt(&recipe, &mut sweep)
        };
        let (narrow, original) = counting(
            &setup,
            if recipe.format().bits() > 8 {
                1 << 16
            } else {
                1 << 8
            },
        );
        for &output in Dtype::ALL {
            assert_dequantizes_alike(&setup, &narrow, &original, output);
        }
    }
}

/// The 16-bit fast paths: each row has all finite bf16 values up to its amax, under one
/// power-of-two scale.
#[test]
fn every_bf16_input_casts_as_in_the_reference_under_powers_of_two() {
    let mut sweep = Sweep::new(5);
    let tops: [u32; 9] = [
        0x0080, 0x0480, 0x0580, 0x0900, 0x1000, 0x3f80, 0x43ff, 0x7e00, 0x7f7f,
    ];
    let row = |top: u32| (0..4096).map(move |step| top.saturating_sub(step) | (step % 3 / 2) << 15);
    let input = Wide::from_bits(
        Dtype::Bf16,
        &[tops.len(), 4096],
        tops.into_iter().flat_map(row),
    );
    for format in element_formats()
        .iter()
        .filter(|format| format.starts_with(['e', 'f']))
    {
        for rounding in Rounding::ALL {
            let scale = "scale: e8m0 = pow2_floor(amax) / pow2(format.emax)";
            let recipe = recipe(&format!(
                "tile: [1, *], format: {format}, rounding: {rounding}, {scale}"
            ));
            let setup = Setup {
                options: RunOptions::new().seed(7),
                ..Setup::dealt(&recipe, &mut sweep)
            };
            let narrow = assert_quantizes_alike(&setup, &input);
            if *rounding == Rounding::NearestEven {
                assert_dequantizes_alike(&setup, &narrow, &input, Dtype::Bf16);
            }
        }
    }
}

/// The same for f16, whose subnormals matter. The scale may also be far too large or too small.
#[test]
fn every_f16_input_casts_as_in_the_reference_under_powers_of_two() {
    let mut sweep = Sweep::new(5);
    let tops: [u32; 4] = [0x0001, 0x0400, 0x2bff, 0x7bff];
    let row =
        |top: u32| (0..0x7c00).map(move |step| top.saturating_sub(step) | (step % 3 / 2) << 15);
    let input = Wide::from_bits(
        Dtype::F16,
        &[tops.len(), 0x7c00],
        tops.into_iter().flat_map(row),
    );
    let formats = [
        "e4m3",
        "e5m2",
        "e4m3fnuz",
        CUSTOM_FORMATS[7],
        CUSTOM_FORMATS[8],
        CUSTOM_FORMATS[10],
    ];
    for (format, headroom) in formats
        .into_iter()
        .flat_map(|format| [-30, 0, 30].map(|headroom| (format, headroom)))
    {
        for rounding in Rounding::ALL {
            let scale = format!("scale: e8m0 = pow2_floor(amax) / pow2(format.emax + {headroom})");
            let recipe = recipe(&format!(
                "tile: [1, *], format: {format}, rounding: {rounding}, {scale}"
            ));
            assert_quantizes_alike(&Setup::dealt(&recipe, &mut sweep), &input);
        }
    }
}

/// The fast path to integers: ties and their neighbours, in rows that are within its bound, beyond
/// it, or not finite.
#[test]
fn values_beside_ties_round_to_integers_as_in_the_reference() {
    let mut sweep = Sweep::new(5);
    let halves = (-600..=600).map(|halves| halves as f32 / 2.0);
    let near: Vec<f32> = halves
        .flat_map(|tie| [tie.next_down(), tie, tie.next_up()])
        .collect();
    let leaders = [
        0.0,
        2_097_152.0,
        -2_097_151.5,
        4_194_305.0,
        -3e9,
        f32::MAX,
        f32::NEG_INFINITY,
        f32::NAN,
    ];
    let values = leaders
        .into_iter()
        .flat_map(|leader| [leader].into_iter().chain(near.iter().copied()));
    let input = Wide::from_bits(
        Dtype::F32,
        &[leaders.len(), 1 + near.len()],
        values.map(f32::to_bits),
    );
    let elements = [
        "x",
        "3 - x",
        "rint(round(x * 0.75, bf16)) + 7",
        "trunc(max(x, -9) + 8.5) - 8",
        "x * 1e38 * 0",
    ];
    for (format, element) in ["int8", "uint8", "int4", "uint2"]
        .into_iter()
        .flat_map(|own| elements.map(|it| (own, it)))
    {
        for rounding in Rounding::ALL {
            let fields = format!(
                "tile: [1, *], format: {format}, rounding: {rounding}, scale: f32 = amax, element: {element}"
            );
            assert_quantizes_alike(&Setup::dealt(&recipe(&fields), &mut sweep), &input);
        }
    }
}

/// The threshold fast path: every E4M3 scale, with the negative inputs of the 8 binades in which
/// its codes step.
#[test]
fn inputs_near_every_threshold_cast_as_in_the_reference() {
    let mut sweep = Sweep::new(1);
    let cases = [
        ("e2m1", Rounding::NearestEven, "x / (scale * 0.37) + 0"),
        ("e2m1", Rounding::NearestEven, "x / scale"),
        ("e2m1", Rounding::NearestAway, "x * (1 / scale) * 3"),
        ("e2m1", Rounding::NearestTowardZero, "x / scale"),
        ("e2m1", Rounding::TowardZero, "x / scale"),
        (CUSTOM_FORMATS[1], Rounding::NearestEven, "x / scale"),
        (CUSTOM_FORMATS[4], Rounding::NearestEven, "x / scale"),
    ];
    for dtype in [Dtype::Bf16, Dtype::F16] {
        let format = dtype.format();
        let mut bits = Vec::new();
        for scale in (1..=0x7e).map(|code| f64::from(Format::E4M3.decode(code))) {
            let [first, own, last] = [scale / 16.0, scale, scale * 16.0]
                .map(|value| format.encode(value, Cast::SATURATING));
            let negatives: Vec<u32> = (first..=last)
                .chain([0])
                .map(|magnitude| magnitude | 0x8000)
                .collect();
            // The one positive value of each tile sets its scale.
            bits.extend(
                negatives
                    .chunks(31)
                    .flat_map(|run| run.iter().copied().chain([own; 32]).take(32)),
            );
        }
        let input = Wide::from_bits(dtype, &[bits.len()], bits);
        for (format, rounding, element) in cases {
            let fields = format!(
                "tile: [1, 32], format: {format}, rounding: {rounding}, scale: e4m3 = tile.max, element: {element}"
            );
            assert_quantizes_alike(&Setup::dealt(&recipe(&fields), &mut sweep), &input);
        }
    }
}

/// Rewrites also see casts inside expressions, whose sources may be stored codes of any format.
#[test]
fn casts_of_stored_codes_match_the_reference() {
    let mut sweep = Sweep::new(2);
    for format in element_formats() {
        let recipe = recipe(&format!(
            "format: {format}, overflow: ieee, element: round(x, format), value: round(code, e2m1)"
        ));
        let setup = Setup {
            packing: Packing::Unpacked,
            ..Setup::dealt(&recipe, &mut sweep)
        };
        let (narrow, original) = counting(&setup, 1 << recipe.format().bits());
        assert_dequantizes_alike(&setup, &narrow, &original, Dtype::F32);

        let held: Vec<f32> = narrow
            .codes(Part::Codes)
            .into_iter()
            .map(|code| recipe.format().decode(code).next_up())
            .collect();
        assert_backends_agree(
            &setup,
            &Wide::from_values(Dtype::F32, &[held.len()], &held),
            Dtype::F32,
        );
    }
}

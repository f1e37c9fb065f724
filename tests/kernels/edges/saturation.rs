//! The way back saturates at the output type's largest value, if codes and scales are finite.

use narrowcast::{
    Backend, Cast, Dtype, Format, Kernel, Operation, Packing, Part, Parts, Recipe, RunOptions,
    TensorMut, f16,
};

use crate::support::*;

#[test]
fn a_value_that_rounds_up_past_its_type_comes_back_as_the_largest() {
    let cases = [
        ("search/mxfp4", Dtype::F16, 58000.0),
        ("torchao/mxfp4-rceil", Dtype::F16, 60000.0),
        ("torchao/mxfp8-e4m3-ceil", Dtype::F16, 65504.0),
        ("torchao/mxfp4-rceil", Dtype::Bf16, 3.3e38),
        ("torchao/mxfp8-e4m3-rceil", Dtype::F32, f32::MAX),
    ];
    let mut sweep = Sweep::new(1);
    for (name, dtype, large) in cases {
        let setup = Setup::dealt(&name.parse().unwrap(), &mut sweep);
        // Only some tiles of a panel saturate.
        let mut row = vec![1.0; 600];
        for place in [0, 300, 598] {
            row[place..place + 2].copy_from_slice(&[large, -large]);
        }
        let input = Wide::from_values(dtype, &[600], &row);
        assert_backends_agree(&setup, &input, dtype);
        let back = setup.fake_quantize(&input, dtype).values();
        let largest = dtype.format().max();
        for place in [0, 300, 598] {
            assert_eq!(back[place..place + 2], [largest, -largest], "{name}");
        }
        assert_eq!(back[100], 1.0, "{name}");
    }
}

#[test]
fn a_narrower_output_saturates_too() {
    let setup = Setup::new(&recipe("format: bf16"), Backend::Reference);
    let input = Wide::from_values(Dtype::F32, &[4], &[1e6, -65536.0, 65280.0, 2.0]);
    assert_backends_agree(&setup, &input, Dtype::F16);
    assert_eq!(
        setup.fake_quantize(&input, Dtype::F16).values(),
        [65504.0, -65504.0, 65280.0, 2.0]
    );
}

/// Each rotated value rounds up from 16000 to 20000, so the first element would come back as 80000.
#[test]
fn so_does_a_value_whose_rotation_is_undone() {
    let recipe = recipe("rotation: hadamard(16), format: e2m1, rounding: up, scale: f32 = 5000");
    let mut row = [0.0; 16];
    row[0] = 64000.0;
    let input = Wide::from_values(Dtype::F16, &[16], &row);
    for backend in backends() {
        let builder = Kernel::builder(&recipe, Operation::FakeQuantize, Dtype::F16);
        let kernel = builder.backend(backend).rotated(false).compile().unwrap();
        let mut back = [f16::ZERO; 16];
        let output = TensorMut::new(&mut back, &[16]).unwrap();
        kernel
            .fake_quantize_into(input.tensor(), output, &RunOptions::new())
            .unwrap();
        assert_eq!(back[0], f16::MAX, "{backend}");
    }
}

/// One row for each scale, each of which holds every byte.
fn every_code_under(recipe: &Recipe, scales: &[f32], original: &Wide) -> Narrow {
    let setup = Setup {
        packing: Packing::Unpacked,
        ..Setup::new(recipe, Backend::Reference)
    };
    let kernel = setup.kernel(Operation::Dequantize, original.dtype, original.dtype);
    let layout = kernel.layout(&original.shape).unwrap();
    let tiles = layout.part(Part::Scales).unwrap().columns();
    let scale_bytes = scales
        .iter()
        .flat_map(|scale| scale.to_le_bytes().repeat(tiles));
    let parts = Parts::new()
        .with(
            Part::Codes,
            scales.iter().flat_map(|_| 0..=u8::MAX).collect(),
        )
        .with(Part::Scales, scale_bytes.collect());
    Narrow { layout, parts }
}

/// The scales lie on both sides of each guard: the largest code just fits the output under one, and
/// not under the next.
#[test]
fn only_finite_codes_and_scales_saturate() {
    type Formula = fn(f32, f32) -> f32;
    let cases: [(Format, &str, Formula); 4] = [
        (Format::E5M2, "code * scale", |code, scale| code * scale),
        (Format::E4M3, "code / scale", |code, scale| code / scale),
        (Format::INT8, "code * scale + scale", |code, scale| {
            code * scale + scale
        }),
        (Format::INT8, "code * code * scale / 128", |code, scale| {
            code * code * scale / 128.0
        }),
    ];
    let mut sweep = Sweep::new(1);
    for (format, value, formula) in cases {
        let fields = format!("tile: [1, 32], format: {format}, scale: f32 = amax, value: {value}");
        let recipe = recipe(&fields);
        let largest_code = format.max().max(-format.min());
        for &output in Dtype::ALL {
            let wide = output.format();
            let step = wide.max() - wide.decode(wide.max_code() - 1);
            let overflowing = f64::from(wide.max()) + f64::from(step) / 2.0;
            let mut scales = vec![
                1.0,
                0.0,
                f32::MAX,
                1e-40,
                f32::INFINITY,
                f32::NEG_INFINITY,
                f32::NAN,
            ];
            for code in [largest_code, largest_code + 1.0].map(f64::from) {
                for edge in
                    [overflowing / code, code / overflowing].map(|edge| (edge as f32).to_bits())
                {
                    let near = (edge - 20..edge + 20).map(f32::from_bits);
                    scales.extend(near.flat_map(|scale| [scale, -scale]));
                }
            }

            let original =
                Wide::from_bits(output, &[scales.len(), 256], vec![0; scales.len() * 256]);
            let narrow = every_code_under(&recipe, &scales, &original);
            let setup = Setup {
                packing: Packing::Unpacked,
                ..Setup::dealt(&recipe, &mut sweep)
            };
            let back = assert_dequantizes_alike(&setup, &narrow, &original, output).bits();
            for (&scale, row) in scales.iter().zip(back.chunks(256)) {
                for (byte, &found) in row.iter().enumerate() {
                    let code = format.decode(byte as u32);
                    let saturates = code.is_finite() && scale.is_finite();
                    let cast = if saturates {
                        Cast::SATURATING
                    } else {
                        Cast::IEEE
                    };
                    let wanted = wide.encode(formula(code, scale).into(), cast);
                    assert_eq!(
                        found, wanted,
                        "{value} to {output}, for {code:e} and {scale:e}"
                    );
                }
            }
        }
    }
}

//! `xla/split-bf16` against XLA's `SplitToFpPair`.

use narrowcast::{Format, Part, Recipe};
use safetensors::SafeTensors;

use crate::presets::support::{backends, codes, quantize_row, read, values};

#[test]
fn high_and_low_parts_match_xla() {
    let file = read("ir/tests/golden/upstream/xla.safetensors");
    let golden = SafeTensors::deserialize(&file).unwrap();
    let column = |name: &str| {
        golden
            .tensor(&format!("split.f32.bf16.{name}"))
            .unwrap()
            .data()
    };
    let x = values(&Format::F32, column("x"));
    let pairs = codes(&Format::BF16, column("correct"));
    let is_plain = |&row: &usize| {
        column("zeros")[row] == 0
            && column("toward_zero")[row] == 0
            && !Format::BF16.decode(pairs[2 * row]).is_nan()
    };
    let rows: Vec<usize> = (0..x.len()).filter(is_plain).collect();
    assert!(rows.len() > 50, "only {} rows", rows.len());

    for backend in backends() {
        let quantized = quantize_row(&Recipe::preset("xla/split-bf16").unwrap(), backend, &x);
        let [high, low] = [Part::Codes, Part::Residuals]
            .map(|part| codes(&Format::BF16, quantized.part(part).unwrap()));
        let back = quantized.dequantize::<f32>().unwrap();
        for &row in &rows {
            assert_eq!(
                [high[row], low[row]],
                pairs[2 * row..][..2],
                "{:e} on {backend}",
                x[row]
            );
            let sum = Format::BF16.decode(high[row]) + Format::BF16.decode(low[row]);
            assert_eq!(
                back[row].to_bits(),
                sum.to_bits(),
                "{:e} on {backend}",
                x[row]
            );
        }
    }
}

#[test]
fn the_largest_value_comes_back_finite() {
    for backend in backends() {
        let quantized = quantize_row(
            &Recipe::preset("xla/split-bf16").unwrap(),
            backend,
            &[f32::MAX, f32::MIN],
        );
        let both_saturated = f32::from_bits(0x7f7f_ff00);
        assert_eq!(
            quantized.dequantize::<f32>().unwrap(),
            [both_saturated, -both_saturated]
        );
    }
}

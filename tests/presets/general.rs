//! Presets with outer tiles, stored fields, means or weighted searches, against their libraries'
//! results in `tests/golden/general` or against plainer recipes.

use std::collections::BTreeSet;

use narrowcast::{
    Backend, Dtype, Format, Kernel, Operation, Part, Preset, Quantized, Recipe, RunOptions, Tensor,
};
use safetensors::SafeTensors;

use crate::presets::support::{backends, bell_curve, quantize, quantize_row, read, values};

/// The golden results are for inputs in rows of this length.
const WIDTH: usize = 128;

/// An input, and what a library returned for it.
struct Case {
    label: String,
    dtype: Dtype,
    input: Vec<u8>,
    arrays: Vec<(String, Vec<u8>)>,
}

impl Case {
    fn all(preset: &str) -> Vec<Self> {
        let file = read(&format!("tests/golden/general/{preset}.safetensors"));
        let golden = SafeTensors::deserialize(&file).unwrap();
        let names = golden.names();
        let keys: BTreeSet<&str> = names
            .iter()
            .map(|name| name.split_once('.').unwrap().0)
            .collect();
        assert!(!keys.is_empty(), "{preset} has no golden tensors");
        let case = |key: &str| {
            let (dtype, tensors) = key.split_once('/').unwrap();
            let file = read(&format!("tests/golden/inputs/{dtype}.safetensors"));
            let inputs = SafeTensors::deserialize(&file).unwrap();
            let prefix = format!("{key}.");
            let arrays = names.iter().filter_map(|name| {
                let array = name.strip_prefix(&prefix)?.to_owned();
                Some((array, golden.tensor(name).unwrap().data().to_vec()))
            });
            Self {
                label: format!("{preset}: {key}"),
                dtype: *Dtype::ALL.iter().find(|own| own.name() == dtype).unwrap(),
                input: tensors
                    .split('+')
                    .flat_map(|tensor| inputs.tensor(tensor).unwrap().data().to_vec())
                    .collect(),
                arrays: arrays.collect(),
            }
        };
        keys.into_iter().map(case).collect()
    }

    fn number(&self, name: &str) -> f32 {
        let (_, bytes) = self.arrays.iter().find(|(own, _)| own == name).unwrap();
        values(&Format::F32, bytes)[0]
    }

    fn quantize(&self, recipe: &Recipe, backend: Backend) -> Quantized {
        let shape = [self.input.len() / self.dtype.size() / WIDTH, WIDTH];
        let tensor = Tensor::from_bytes(&self.input, self.dtype, &shape).unwrap();
        quantize(recipe, backend, tensor)
    }

    fn check(&self, recipe: &Recipe, backend: Backend) {
        let quantized = self.quantize(recipe, backend);
        for (name, expected) in &self.arrays {
            let label = format!("{}.{name} on {backend}", self.label);
            match name.as_str() {
                "mean" => {}
                // As numbers, since an integer code does not keep the sign of a zero.
                "values" => assert_eq!(
                    quantized.dequantize::<f32>().unwrap(),
                    values(&Format::F32, expected),
                    "{label}"
                ),
                _ => assert_eq!(stored(&quantized, name), &expected[..], "{label}"),
            }
        }
    }
}

fn stored<'a>(quantized: &'a Quantized, name: &str) -> &'a [u8] {
    let part = quantized.recipe().part(name).unwrap();
    quantized.part(part).unwrap()
}

fn replaced(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "the preset has no `{old}`");
    text.replace(old, new)
}

fn check_bits(preset: &str) {
    let recipe = Recipe::preset(preset).unwrap();
    for case in Case::all(preset) {
        backends().for_each(|backend| case.check(&recipe, backend));
    }
}

/// PyTorch sums in another order. So the field that holds the `mean` must be close, and with the
/// library's mean in its place, every bit must match.
fn check_but_for_mean(preset: &str, text: &str, mean: &str, field: &str) {
    let recipe = Recipe::parse(text).unwrap();
    for case in Case::all(preset) {
        let expected = case.number(field);
        for backend in backends() {
            let quantized = case.quantize(&recipe, backend);
            let found = values(&Format::F32, stored(&quantized, field))[0];
            assert!(
                (found - expected).abs() <= 1e-6 * expected,
                "{}.{field} on {backend} is {found:e}, not {expected:e}",
                case.label
            );
        }
        let given = replaced(text, mean, &format!("{:e}", case.number("mean")));
        let given = Recipe::parse(&given).unwrap();
        for backend in [Backend::Reference, Backend::Cranelift] {
            case.check(&given, backend);
        }
    }
}

#[test]
fn affine_codes_match_mlx() {
    check_bits("mlx/affine-4bit");
}

#[test]
fn tinygemm_matches_torchao() {
    check_bits("torchao/int4-tinygemm");
}

#[test]
fn mxint8_matches_gfloat() {
    check_bits("ocp/mxint8");
}

#[test]
fn mx9_matches_quark() {
    check_bits("microsoft/mx9");
}

#[test]
fn double_quantization_matches_bitsandbytes() {
    let preset = "bitsandbytes/nf4-double";
    let text = Preset::find(preset).unwrap().text();
    let text = replaced(text, "param rows = 1,", "param rows = 128,");
    let text = replaced(&text, "param columns = 16384,", "param columns = 128,");
    check_but_for_mean(preset, &text, "tensor.mean(amax)", "offset");
}

#[test]
fn ternary_weights_match_transformers() {
    let preset = "bitnet/absmean";
    let text = Preset::find(preset).unwrap().text();
    let mean = "tile.mean(abs(x) * pow2(-40)) * pow2(40)";
    check_but_for_mean(preset, text, mean, "scales");
}

/// One running sum would stop growing long before the end of this tensor's magnitudes.
#[test]
fn the_mean_of_a_large_tensor_is_accurate() {
    let mut tensor = bell_curve(1 << 20);
    tensor[0] = 1e8;
    let mean = tensor.iter().map(|&x| f64::from(x.abs())).sum::<f64>() / tensor.len() as f64;
    let quantized = quantize(
        &Recipe::preset("bitnet/absmean").unwrap(),
        Backend::Cranelift,
        Tensor::new(&tensor, &[1024, 1024]).unwrap(),
    );
    let scale = f64::from(values(&Format::F32, quantized.scales())[0]);
    assert!((scale * mean - 1.0).abs() < 1e-4, "{scale} for {mean}");
}

#[test]
fn a_range_that_overflows_saturates() {
    for preset in ["mlx/affine-4bit", "torchao/int4-tinygemm"] {
        let recipe = Recipe::preset(preset).unwrap();
        for backend in backends() {
            let back = quantize_row(&recipe, backend, &[3e38, -3e38])
                .dequantize::<f32>()
                .unwrap();
            assert!(
                back.iter().all(|x| x.is_finite()) && back[0] > back[1],
                "{preset} on {backend}: {back:?}"
            );
        }
    }
}

#[test]
fn each_row_with_its_own_outer_scale_is_nvfp4_of_that_row() {
    const COLUMNS: usize = 131;
    let magnitudes = [1.0_f32, 0.0, 1e-43, 1e-30, 0.02, 1e38];
    let mut tensor = bell_curve(magnitudes.len() * COLUMNS);
    for (index, x) in tensor.iter_mut().enumerate() {
        *x *= magnitudes[index / COLUMNS];
    }
    let shape = [magnitudes.len(), COLUMNS];
    let plain = Recipe::preset("modelopt/nvfp4").unwrap();
    let rows: Vec<Quantized> = tensor
        .chunks(COLUMNS)
        .map(|row| quantize_row(&plain, Backend::Reference, row))
        .collect();
    let restored: Vec<f32> = rows
        .iter()
        .flat_map(|row| row.dequantize::<f32>().unwrap())
        .collect();
    let recipe = Recipe::preset("modelopt/nvfp4-per-row").unwrap();
    for backend in backends() {
        let whole = quantize(&recipe, backend, Tensor::new(&tensor, &shape).unwrap());
        for (name, part) in [
            ("codes", Part::Codes),
            ("scales", Part::Scales),
            ("row_scales", Part::GlobalScale),
        ] {
            let expected: Vec<u8> = rows
                .iter()
                .flat_map(|row| row.part(part).unwrap().to_vec())
                .collect();
            assert_eq!(stored(&whole, name), &expected[..], "{name} on {backend}");
        }
        assert_eq!(whole.dequantize::<f32>().unwrap(), restored, "{backend}");
    }
}

/// Each tile's weighted squared error, in f64.
fn errors(quantized: &Quantized, tensor: &[f32], importance: &[f32]) -> Vec<f64> {
    let restored = quantized.dequantize::<f32>().unwrap();
    let terms: Vec<f64> = tensor
        .iter()
        .zip(restored)
        .zip(importance.iter().cycle())
        .map(|((&x, back), &weight)| (f64::from(back) - f64::from(x)).powi(2) * f64::from(weight))
        .collect();
    terms
        .chunks(quantized.recipe().tile().columns.size(importance.len()))
        .map(|tile| tile.iter().sum())
        .collect()
}

/// Each tile must have the error of the best plain recipe, of which there is one per candidate.
fn check_search(preset: &str, candidates: &str) {
    let shape = [16_usize, 256];
    let importance: Vec<f32> = (0..256_i32)
        .map(|column| 2.0_f32.powi(column * 7 % 11 - 5))
        .collect();
    let recipe = Recipe::preset(preset).unwrap();
    let text = Preset::find(preset).unwrap().text();
    let text = replaced(text, "input importance: f32 per column,", "");
    let search = format!("search top = [{candidates}] weighted by importance");
    let mut winners = BTreeSet::new();
    for magnitude in [1e-30_f32, 1.0, 1e30] {
        let tensor: Vec<f32> = bell_curve(shape[0] * shape[1])
            .into_iter()
            .map(|x| x * magnitude)
            .collect();
        let input = Tensor::new(&tensor, &shape).unwrap();
        let alone = |top: &str| {
            let plain = replaced(&text, &search, &format!("let top = {top}"));
            let quantized = quantize(&Recipe::parse(&plain).unwrap(), Backend::Reference, input);
            errors(&quantized, &tensor, &importance)
        };
        let each: Vec<Vec<f64>> = candidates.split(", ").map(alone).collect();
        for backend in backends() {
            let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32);
            let kernel = builder.backend(backend).compile().unwrap();
            let quantized = kernel
                .call()
                .input("importance", Tensor::new(&importance, &shape[1..]).unwrap())
                .quantize(input, &RunOptions::new())
                .unwrap();
            let found = errors(&quantized, &tensor, &importance);
            for (tile, found) in found.into_iter().enumerate() {
                // The kernel compares f32 sums.
                assert!(
                    each.iter().all(|own| found <= own[tile] * (1.0 + 1e-6)),
                    "{preset}: tile {tile} on {backend}"
                );
                winners.insert(each.iter().position(|own| own[tile] == found).unwrap());
            }
        }
    }
    assert!(winners.len() >= 4, "{preset}: only {winners:?} win");
}

#[test]
fn nvfp4_takes_the_least_weighted_error() {
    check_search("search/nvfp4-imatrix", "6, 4, 6.5, 5.5, 5, 4.5, 7, 3.6");
}

#[test]
fn int4_takes_the_least_weighted_error() {
    check_search("search/int4-imatrix", "7.5, 7, 8, 8.5, 9, 9.5, 10.25, 11");
}

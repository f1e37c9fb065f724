//! The bytes that each library returned; see `tests/golden/README.md`.

use narrowcast::{Backend, Dtype, Part, Preset, Quantized, Recipe, Tensor};
use safetensors::SafeTensors;

use crate::backends::backends_of_case;
use crate::presets::catalogue::names_under;
use crate::presets::support::{codes, format_of, quantize, read, values};

struct Case<'a> {
    label: String,
    input: Dtype,
    quantized: Quantized,
    golden: &'a SafeTensors<'a>,
    key: &'a str,
    value_formula: &'a str,
}

impl Case<'_> {
    fn expected(&self, part: Part) -> Option<&[u8]> {
        self.golden
            .tensor(&format!("{}.{part}", self.key))
            .ok()
            .map(|view| view.data())
    }

    fn check_part(&self, part: Part) {
        let label = format!("{}.{part}", self.label);
        assert_eq!(
            self.quantized.part(part).map(<[u8]>::len),
            self.expected(part).map(<[u8]>::len),
            "{label}"
        );
        let (Some(found), Some(expected)) = (self.quantized.part(part), self.expected(part)) else {
            return;
        };
        let format = format_of(self.quantized.recipe(), self.input, part);
        for (index, (found, expected)) in codes(format, found)
            .into_iter()
            .zip(codes(format, expected))
            .enumerate()
        {
            let agree = found == expected
                || (format.decode(found).is_nan() && format.decode(expected).is_nan());
            assert!(agree, "{label}[{index}] is {found:#x}, not {expected:#x}");
        }
    }

    fn check_values(&self) {
        let recipe = self.quantized.recipe();
        let layout = self.quantized.layout();
        let stored = |part| {
            self.expected(part).map_or(vec![], |bytes| {
                values(format_of(recipe, self.input, part), bytes)
            })
        };
        let [codes, scales, zero_points, global_scale] = [
            Part::Codes,
            Part::Scales,
            Part::ZeroPoints,
            Part::GlobalScale,
        ]
        .map(stored);
        let rows = layout.rows();
        let columns = layout.columns();
        let tile = recipe.tile();
        for (index, found) in self
            .quantized
            .dequantize::<f32>()
            .unwrap()
            .into_iter()
            .enumerate()
        {
            let tile = index / columns / tile.rows.size(rows) * tile.columns.count(columns)
                + index % columns / tile.columns.size(columns);
            let code = codes[index];
            let scale = scales[tile];
            let expected = match self.value_formula {
                "code * scale" | "codebook[code] * scale" => code * scale,
                "code / scale" => code / scale,
                "(code - zero_point) * scale" => (code - zero_points[tile]) * scale,
                "code * scale * global_scale" => code * scale * global_scale[0],
                "code * scale / global_scale" => code * scale / global_scale[0],
                "code * scale * global_scale / 2688" => match code * scale * global_scale[0] {
                    // The same two roundings, where the product alone is beyond f32's range.
                    product if product.is_infinite() => {
                        code * scale / 65536.0 * global_scale[0] / 2688.0 * 65536.0
                    }
                    product => product / 2688.0,
                },
                other => panic!("unknown formula {other}"),
            };
            let parts = [&code, &scale]
                .into_iter()
                .chain(zero_points.get(tile))
                .chain(&global_scale);
            let saturates = parts.copied().all(f32::is_finite);
            let expected = if saturates {
                expected.clamp(f32::MIN, f32::MAX)
            } else {
                expected
            };
            let agree =
                found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan());
            assert!(
                agree,
                "{}[{index}] comes back as {found:e}, not {expected:e}",
                self.label
            );
        }
    }
}

fn check_preset(name: &str, backend: Backend, inputs: &[(Dtype, Vec<u8>)]) {
    let recipe = Recipe::preset(name).unwrap();
    let file = read(&format!("tests/golden/recipes/{name}.safetensors"));
    let golden = SafeTensors::deserialize(&file).unwrap();
    let (_, header) = SafeTensors::read_metadata(&file).unwrap();
    let value_formula = &header.metadata().as_ref().unwrap()["value"];
    let keys: Vec<&str> = golden
        .names()
        .into_iter()
        .filter_map(|key| key.strip_suffix(".codes"))
        .collect();
    assert!(!keys.is_empty(), "{name} has no golden tensors");
    for key in keys {
        let (dtype, tensor) = key.split_once('/').unwrap();
        let (input, file) = inputs
            .iter()
            .find(|(input, _)| input.name() == dtype)
            .unwrap();
        let view = SafeTensors::deserialize(file)
            .unwrap()
            .tensor(tensor)
            .unwrap();
        let quantized = quantize(
            &recipe,
            backend,
            Tensor::from_bytes(view.data(), *input, view.shape()).unwrap(),
        );
        let label = format!("{name} on {backend}: {key}");
        let case = Case {
            label,
            input: *input,
            quantized,
            golden: &golden,
            key,
            value_formula,
        };
        Part::ALL.iter().for_each(|&part| case.check_part(part));
        case.check_values();
    }
}

macro_rules! libraries {
    ($($library:ident),*) => {
        const LIBRARIES: &[&str] = &[$(stringify!($library)),*];
        $(
            #[test]
            fn $library() {
                check_library(stringify!($library));
            }
        )*
    };
}

libraries!(
    bitsandbytes,
    compressed_tensors,
    gguf,
    modelopt,
    ocp,
    onnxruntime,
    torchao,
    transformer_engine,
    transformers
);

fn library_of(preset: &str) -> String {
    preset.split_once('/').unwrap().0.replace('-', "_")
}

/// `training.rs` and `general.rs` check the others.
fn has_golden_file(preset: &str) -> bool {
    ![
        "transformer-engine/nvfp4-inputs",
        "transformer-engine/nvfp4-gradients",
        "bitsandbytes/nf4-double",
        "modelopt/nvfp4-per-row",
        "ocp/mxint8",
        "torchao/int4-tinygemm",
    ]
    .contains(&preset)
}

fn check_library(library: &str) {
    let with_file = |&dtype| {
        (
            dtype,
            read(&format!("tests/golden/inputs/{dtype}.safetensors")),
        )
    };
    let inputs: Vec<_> = Dtype::ALL.iter().map(with_file).collect();
    for (number, name) in Preset::all().iter().map(Preset::name).enumerate() {
        if library_of(name) == library && has_golden_file(name) {
            for backend in backends_of_case(number, 1) {
                check_preset(name, backend, &inputs);
            }
        }
    }
}

#[test]
fn every_golden_file_is_checked() {
    let checked = Preset::all()
        .iter()
        .map(Preset::name)
        .filter(|name| LIBRARIES.contains(&&*library_of(name)) && has_golden_file(name));
    assert_eq!(
        names_under("tests/golden/recipes"),
        checked.map(str::to_owned).collect()
    );
}

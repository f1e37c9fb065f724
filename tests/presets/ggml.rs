//! The `ggml/*` presets against the blocks that ggml wrote; see `tests/golden/README.md`.

use std::ops::Range;

use narrowcast::{Backend, Dtype, Format, Kernel, Operation, Packing, Preset, Recipe};
use narrowcast::{RunOptions, Tensor};
use safetensors::SafeTensors;

use crate::backends::backends_of_case;
use crate::presets::support::{read, values};

/// One preset in so many goes to a slow back end.
const GAP: usize = 3;

/// One of ggml's blocks.
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    fn bytes(&self, range: Range<usize>) -> Vec<u8> {
        self.0[range].to_vec()
    }

    /// Numbers of `bits` bits. Each run of `run` bytes holds `run` of them in its lowest bits,
    /// the next `run` above those, and so on.
    fn planes(&self, range: Range<usize>, bits: usize, run: usize) -> Vec<u8> {
        let mut numbers = Vec::new();
        for bytes in self.0[range].chunks(run) {
            for shift in (0..8).step_by(bits) {
                numbers.extend(bytes.iter().map(|byte| byte >> shift & ((1 << bits) - 1)));
            }
        }
        numbers
    }

    /// The eight scales or offsets of Q4_K and Q5_K. The last four borrow their high bits from the
    /// bytes of the first four.
    fn six_bits(&self, first: usize, nibble: usize) -> Vec<u8> {
        let (early, late) = (&self.0[first..first + 4], &self.0[12..16]);
        let late = (early.iter().zip(late)).map(|(high, low)| high >> 6 << 4 | low >> nibble & 15);
        early.iter().map(|byte| byte & 63).chain(late).collect()
    }

    /// Each stored part, by its name in the preset, with a code in each byte.
    fn parts(&self, kind: &str) -> Vec<(&'static str, Vec<u8>)> {
        let half = |at: usize| self.bytes(at..at + 2);
        let nibbles = |at: usize, run| self.planes(at..self.0.len(), 4, run);
        let (scales, codes, mut fields) = match kind {
            "q4-0" | "iq4-nl" => (half(0), nibbles(2, 16), vec![]),
            "q4-1" => (half(0), nibbles(4, 16), vec![("minimum", half(2))]),
            "q5-0" => {
                let codes = joined(nibbles(6, 16), 4, self.planes(2..6, 1, 1));
                (half(0), codes, vec![])
            }
            "q5-1" => {
                let codes = joined(nibbles(8, 16), 4, self.planes(4..8, 1, 1));
                (half(0), codes, vec![("minimum", half(2))])
            }
            "q8-0" => (half(0), self.bytes(2..34), vec![]),
            "tq2-0" => (half(64), self.planes(0..64, 2, 32), vec![]),
            "q2-k" => {
                let [scales, offsets] =
                    [0, 16].map(|at| self.planes(0..16, 4, 16)[at..][..16].to_vec());
                let fields = vec![("offset", offsets), ("d", half(80)), ("dmin", half(82))];
                (scales, self.planes(16..80, 2, 32), fields)
            }
            "q3-k" => (
                joined(self.planes(96..104, 4, 8), 4, self.planes(104..108, 2, 4)),
                joined(self.planes(32..96, 2, 32), 2, self.planes(0..32, 1, 32)),
                vec![("d", half(108))],
            ),
            "q4-k" | "q5-k" => {
                let codes = match kind {
                    "q4-k" => nibbles(16, 32),
                    _ => joined(nibbles(48, 32), 4, self.planes(16..48, 1, 32)),
                };
                let offsets = self.six_bits(8, 4);
                let fields = vec![("offset", offsets), ("d", half(0)), ("dmin", half(2))];
                (self.six_bits(4, 0), codes, fields)
            }
            "q6-k" => (
                self.bytes(192..208),
                joined(self.planes(0..128, 4, 64), 4, self.planes(128..192, 2, 32)),
                vec![("d", half(208))],
            ),
            "iq4-xs" => (
                joined(self.planes(4..8, 4, 1), 4, self.planes(2..4, 2, 1)),
                nibbles(8, 16),
                vec![("d", half(0))],
            ),
            _ => panic!("the blocks of {kind} are not described"),
        };
        fields.extend([("scales", scales), ("codes", codes)]);
        fields
    }
}

fn joined(low: Vec<u8>, low_bits: usize, high: Vec<u8>) -> Vec<u8> {
    assert_eq!(low.len(), high.len());
    let join = |(low, high)| low | high << low_bits;
    std::iter::zip::<Vec<u8>, Vec<u8>>(low, high)
        .map(join)
        .collect()
}

fn check(preset: &str, backend: Backend, inputs: &SafeTensors) {
    let label = format!("{preset} on {backend}");
    let name = preset.strip_prefix("ggml/").unwrap();
    let (kind, suffix) = match name.strip_suffix("-imatrix") {
        Some(kind) => (kind, "_with_importance"),
        None => (name, ""),
    };
    let file = read(&format!("tests/golden/ggml/{kind}.safetensors"));
    let golden = SafeTensors::deserialize(&file).unwrap();
    let golden = |key: &str| golden.tensor(&format!("{key}{suffix}")).unwrap().data();
    let [input, importance] = ["input", "importance"].map(|key| inputs.tensor(key).unwrap());
    let [input, importance] = [&input, &importance]
        .map(|view| Tensor::from_bytes(view.data(), Dtype::F32, view.shape()).unwrap());

    let recipe = Recipe::preset(preset).unwrap();
    let kernel = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32)
        .packing(Packing::Unpacked)
        .backend(backend)
        .compile()
        .unwrap();
    let call = match suffix {
        "" => kernel.call(),
        _ => kernel.call().input("importance", importance),
    };
    let quantized = call.quantize(input, &RunOptions::new()).unwrap();

    let is_long = kind.ends_with("-k") || ["tq2-0", "iq4-xs"].contains(&kind);
    let count = quantized.codes().len() / if is_long { 256 } else { 32 };
    let blocks = golden("blocks");
    for (number, block) in blocks.chunks(blocks.len() / count).enumerate() {
        let parts = Block(block).parts(kind);
        assert_eq!(parts.len(), recipe.parts(Dtype::F32).count(), "{label}");
        for (name, expected) in parts {
            let found = quantized.part(recipe.part(name).unwrap()).unwrap();
            let found = found.chunks(found.len() / count).nth(number).unwrap();
            assert_eq!(found, expected, "{name} of block {number} in {label}");
        }
    }
    // As numbers, since the sign of a zero depends on the order of ggml's products.
    let restored = quantized.dequantize::<f32>().unwrap();
    assert!(
        restored == values(&Format::F32, golden("values")),
        "{label}"
    );
}

#[test]
fn codes_scales_and_fields_are_those_of_ggmls_blocks() {
    let file = read("tests/golden/ggml/input.safetensors");
    let inputs = SafeTensors::deserialize(&file).unwrap();
    let names = Preset::all().iter().map(Preset::name);
    let names: Vec<&str> = names.filter(|name| name.starts_with("ggml/")).collect();
    assert_eq!(names.len(), 24);
    for (number, name) in names.into_iter().enumerate() {
        for backend in backends_of_case(number, GAP) {
            check(name, backend, &inputs);
        }
    }
}

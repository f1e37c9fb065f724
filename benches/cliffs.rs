//! How a change of tile, rounding, type, shape, data or threads changes a kernel's speed on 256
//! MiB.
//!
//! Each figure is the speed with the change over that without it: the median ratio of two
//! neighbouring runs. An argument that ends in `.safetensors` gives real bf16 weights, and any
//! other keeps only the rows that contain it.

mod support;

use anyhow::{Context, Result, ensure};
use narrowcast::{Backend, Dtype, Kernel, Operation, Parts, Recipe, RunOptions, Tensor, bf16, f16};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;
use safetensors::SafeTensors;
use support::race;

const PRESETS: [&str; 4] = ["mxfp8", "mxfp4", "nvfp4", "torchao/float8-1x128"];
const SHAPE: [usize; 2] = [32768, 4096];
/// The data repeats after this many values, which are too many for a branch predictor to learn.
const PERIOD: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Setting<'a> {
    /// From the width of the preset's tile, the tile.
    tile: fn(usize) -> [usize; 2],
    fields: &'a str,
    dtype: Dtype,
    shape: [usize; 2],
    data: &'a [u8],
    threads: usize,
}

impl Setting<'_> {
    fn prepare(self, preset: &str, backend: Backend) -> Result<impl FnMut() -> Result<()>> {
        let plain = Recipe::preset(preset)?;
        let text = plain.to_string();
        let tile = plain.tile().to_string();
        let width = tile
            .trim_start_matches("[1, ")
            .trim_end_matches(']')
            .parse()?;
        let recipe = Recipe::parse(
            &text.replace(&tile, &format!("{:?}{}", (self.tile)(width), self.fields)),
        )?;
        let kernel = Kernel::builder(&recipe, Operation::Quantize, self.dtype)
            .backend(backend)
            .compile()?;
        let mut parts = Parts::allocate(&kernel.layout(&self.shape)?)?;
        Ok(move || {
            let input =
                Tensor::from_bytes(&self.data[..2 * self.values()], self.dtype, &self.shape)?;
            Ok(kernel.quantize_into(
                input,
                parts.as_mut_slices(),
                &RunOptions::new().threads(self.threads),
            )?)
        })
    }

    fn values(self) -> usize {
        self.shape[0] * self.shape[1]
    }
}

fn repeated(bytes: &[u8]) -> Vec<u8> {
    let size = 2 * SHAPE[0] * SHAPE[1];
    let mut whole = bytes.repeat(size.div_ceil(bytes.len()));
    whole.truncate(size);
    whole
}

/// Standard normal values, as `store` changes and encodes them.
fn generated(store: fn(f32, &mut Pcg64Mcg) -> [u8; 2]) -> Vec<u8> {
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    repeated(&Vec::from_iter(
        (0..PERIOD).flat_map(|_| store(rng.sample(StandardNormal), &mut rng)),
    ))
}

fn weights(path: &str) -> Result<Vec<u8>> {
    let file = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
    let mut tensors = SafeTensors::deserialize(&file)?.tensors();
    tensors.retain(|(_, tensor)| {
        tensor.dtype() == safetensors::Dtype::BF16 && tensor.shape().len() == 2
    });
    ensure!(!tensors.is_empty(), "{path} has no bf16 matrix");
    Ok(repeated(
        &Vec::from_iter(tensors.iter().map(|(_, tensor)| tensor.data())).concat(),
    ))
}

fn main() -> Result<()> {
    let arguments = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench");
    let (files, filters): (Vec<_>, Vec<_>) =
        arguments.partition(|argument| argument.ends_with(".safetensors"));
    let gaussian = generated(|x, _| bf16::from_f32(x).to_le_bytes());
    let halves = generated(|x, _| f16::from_f32(x).to_le_bytes());
    // A model's weights are about this small, so that some are subnormal in f16.
    let small_halves = generated(|x, _| f16::from_f32(0.02 * x).to_le_bytes());
    let outliers = generated(|x, rng| {
        bf16::from_f32(if rng.random_ratio(1, 32) {
            100.0 * x
        } else {
            x
        })
        .to_le_bytes()
    });
    let sparse =
        generated(|x, rng| bf16::from_f32(if rng.random() { 0.0 } else { x }).to_le_bytes());
    let real = files.first().map(|path| weights(path)).transpose()?;
    let tenfold = gaussian.repeat(10);

    let usual = Setting {
        tile: |width| [1, width],
        fields: "",
        dtype: Dtype::Bf16,
        shape: SHAPE,
        data: &gaussian,
        threads: 1,
    };
    let mut changes = vec![
        (
            "Column tiles",
            0.6,
            Setting {
                tile: |width| [width, 1],
                ..usual
            },
        ),
        (
            "Square tiles",
            0.6,
            Setting {
                tile: |width| [width, width],
                ..usual
            },
        ),
        (
            "Stochastic rounding",
            0.5,
            Setting {
                fields: ", rounding: stochastic",
                ..usual
            },
        ),
        (
            "f16 input",
            0.6,
            Setting {
                dtype: Dtype::F16,
                data: &halves,
                ..usual
            },
        ),
        (
            "f16 input, σ = 0.02",
            0.6,
            Setting {
                dtype: Dtype::F16,
                data: &small_halves,
                ..usual
            },
        ),
        (
            "4095 columns",
            0.85,
            Setting {
                shape: [SHAPE[0], 4095],
                ..usual
            },
        ),
        (
            "Outliers",
            0.7,
            Setting {
                data: &outliers,
                ..usual
            },
        ),
        (
            "Half zeros",
            0.7,
            Setting {
                data: &sparse,
                ..usual
            },
        ),
    ];
    changes.extend(
        real.as_deref()
            .map(|data| ("Real weights", 0.7, Setting { data, ..usual })),
    );
    changes.push((
        "Two threads",
        1.7,
        Setting {
            threads: 2,
            ..usual
        },
    ));
    changes.push((
        "Ten times the data",
        0.9,
        Setting {
            shape: [10 * SHAPE[0], SHAPE[1]],
            data: &tenfold,
            ..usual
        },
    ));
    changes.retain(|(name, ..)| {
        filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
    });

    let backends: &[Backend] = if cfg!(feature = "mlir") {
        &[Backend::Cranelift, Backend::Llvm]
    } else {
        &[Backend::Cranelift]
    };
    println!(
        "Each cell has {}.\n",
        Vec::from_iter(backends.iter().map(|own| format!("`{own}`"))).join(" / ")
    );
    println!(
        "| Change | Goal | `{}` |\n|---|--:|{}",
        PRESETS.join("` | `"),
        "--:|".repeat(PRESETS.len())
    );
    for (name, goal, changed) in changes {
        print!("| {name} | {goal} |");
        for preset in PRESETS {
            let ratio = |&backend: &Backend| {
                let [.., times] = race(
                    usual.prepare(preset, backend)?,
                    changed.prepare(preset, backend)?,
                )?;
                let speed = times * changed.values() as f64 / usual.values() as f64;
                Ok(if speed < goal {
                    format!("**{speed:.2}**")
                } else {
                    format!("{speed:.2}")
                })
            };
            print!(
                " {} |",
                backends
                    .iter()
                    .map(ratio)
                    .collect::<Result<Vec<_>>>()?
                    .join(" / ")
            );
        }
        println!();
    }
    Ok(())
}

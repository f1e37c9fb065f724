//! The code that is compiled for each chip, as the vendors' own tools see it. None of this needs a GPU.

mod amd;
mod fused;
mod nvidia;
mod sass;
#[path = "../common/tools.rs"]
mod tools;

use narrowcast::{Chip, Dtype, GpuBinary, Kernel, Operation, Preset, Recipe};
use rayon::prelude::*;

use crate::fused::Fused;

/// Every way that a tile can be scheduled, beyond the presets' tiles.
const TILES: &[&str] = &["*, 1", "32, 1", "128, 1", "1, 2", "1, 3", "1, 96", "3, 100", "2, *", "256, 256"];

fn compile(recipe: &str, operation: Operation, input: Dtype, chip: Chip) -> GpuBinary {
    let binary = Kernel::builder(&Recipe::load(recipe).unwrap(), operation, input).compile_for(chip);
    binary.unwrap_or_else(|error| panic!("{operation} {recipe} from {input} for {chip}: {error}"))
}

fn chips(prefix: &str) -> Vec<Chip> {
    Chip::ALL.iter().copied().filter(|chip| chip.name().starts_with(prefix)).collect()
}

/// Checks each fused kernel on the next in turn of the chips whose names start so, or on all.
fn check_fused(prefix: &str, check: impl Fn(&GpuBinary) -> Result<(), String> + Sync) {
    let (chips, runs_all) = (chips(prefix), std::env::var_os("NARROWCAST_TEST_ALL").is_some());
    let of_kernel = |(turn, fused): (usize, Fused)| {
        let own = if runs_all { &chips[..] } else { &chips[turn % chips.len()..][..1] };
        let fault = |&chip| {
            Some(format!("{} for {chip}: {}", fused.name, check(&fused.compile(Dtype::Bf16, chip)).err()?))
        };
        own.iter().filter_map(fault).collect::<Vec<_>>()
    };
    let faults: Vec<String> = Fused::all().into_par_iter().enumerate().flat_map(of_kernel).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Checks the kernels of every preset on the chips whose names start so. Each preset quantizes bf16 on each chip,
/// and has its other operations, with the other types in turn, on one. `NARROWCAST_TEST_ALL` asks for everything.
fn check_kernels(prefix: &str, check: impl Fn(&GpuBinary) -> Result<(), String> + Sync) {
    let chips = chips(prefix);
    let of_tile = |tile| format!("recipe r {{ tile: [{tile}], format: e4m3, scale: f32 = amax / 448 }}");
    let recipes = Preset::all().iter().map(|preset| (preset.name().to_owned(), true));
    let runs_all = std::env::var_os("NARROWCAST_TEST_ALL").is_some();
    let mut cases = Vec::new();
    for (number, (recipe, is_preset)) in
        recipes.chain(TILES.iter().map(|tile| (of_tile(tile), false))).enumerate()
    {
        for (turn, &operation) in (number..).zip(Operation::ALL) {
            for &input in Dtype::ALL {
                for &chip in &chips {
                    let is_usual = operation == Operation::Quantize && input == Dtype::Bf16 && is_preset;
                    let is_its_turn =
                        input == Dtype::ALL[turn % Dtype::ALL.len()] && chip == chips[turn / 3 % chips.len()];
                    cases.extend(
                        (runs_all || is_usual || is_its_turn)
                            .then(|| (recipe.clone(), operation, input, chip)),
                    );
                }
            }
        }
    }
    assert!(cases.len() > chips.len() * Preset::all().len());
    let faults: Vec<String> = cases
        .into_par_iter()
        .filter_map(|(recipe, operation, input, chip)| {
            let fault = check(&compile(&recipe, operation, input, chip)).err()?;
            Some(format!("{operation} {recipe} from {input} for {chip}: {fault}"))
        })
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

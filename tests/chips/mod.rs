//! The code that is compiled for each chip, as the vendors' own tools see it. None of this needs a
//! GPU.

mod amd;
mod fused;
mod nvidia;
mod sass;

use narrowcast::{Chip, Dtype, GpuBinary, Kernel, Operation, Preset, Recipe};
use rayon::prelude::*;

use crate::backends::{RUNS_ALL, half};
use crate::chips::fused::Fused;

/// Every way that a tile can be scheduled, beyond the presets' tiles.
const TILES: &[&str] = &[
    "*, 1", "32, 1", "128, 1", "1, 2", "1, 3", "1, 96", "3, 100", "2, *", "256, 256",
];

/// ggml's presets are much alike and take long to compile, so one in so many is checked.
const GGML_GAP: usize = 7;

fn compile(recipe: &str, operation: Operation, input: Dtype, chip: Chip) -> GpuBinary {
    let binary =
        Kernel::builder(&Recipe::load(recipe).unwrap(), operation, input).compile_for(chip);
    binary.unwrap_or_else(|error| panic!("{operation} {recipe} from {input} for {chip}: {error}"))
}

fn chips(prefix: &str) -> Vec<Chip> {
    Chip::ALL
        .iter()
        .copied()
        .filter(|chip| chip.name().starts_with(prefix))
        .collect()
}

/// The vendors share the slowest cases, and one starts with the second.
fn vendors_turn(prefix: &str) -> usize {
    usize::from(prefix == "gfx")
}

/// Checks a vendor's half of the fused kernels, each on the next in turn of the chips whose names start so.
/// `NARROWCAST_TEST_ALL` asks for everything.
fn check_fused(prefix: &str, check: impl Fn(&GpuBinary) -> Result<(), String> + Sync) {
    let chips = chips(prefix);
    let runs_all = *RUNS_ALL;
    let of_kernel = |(turn, fused): (usize, Fused)| {
        let own = if runs_all {
            &chips[..]
        } else {
            &chips[turn % chips.len()..][..1]
        };
        let fault = |&chip| {
            Some(format!(
                "{} for {chip}: {}",
                fused.name,
                check(&fused.compile(Dtype::Bf16, chip)).err()?
            ))
        };
        own.iter().filter_map(fault).collect::<Vec<_>>()
    };
    let faults: Vec<String> = Vec::from_iter(half(Fused::all(), vendors_turn(prefix)))
        .into_par_iter()
        .enumerate()
        .flat_map(of_kernel)
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Checks the kernels of every preset and tile on the chips whose names start so. Each recipe
/// gets one chip in turn. One vendor quantizes bf16 with it, and for half of the recipes the other has another operation or type.
/// `NARROWCAST_TEST_ALL` asks for everything.
fn check_kernels(prefix: &str, check: impl Fn(&GpuBinary) -> Result<(), String> + Sync) {
    let chips = chips(prefix);
    let of_tile =
        |tile| format!("recipe r {{ tile: [{tile}], format: e4m3, scale: f32 = amax / 448 }}");
    let runs_all = *RUNS_ALL;
    let (ggml, others): (Vec<_>, Vec<_>) = (Preset::all().iter())
        .map(|preset| preset.name().to_owned())
        .partition(|name| name.starts_with("ggml/"));
    let ggml = ggml
        .into_iter()
        .step_by(if runs_all { 1 } else { GGML_GAP });
    let presets = others.into_iter().chain(ggml);
    let recipes: Vec<String> = presets.chain(TILES.iter().map(of_tile)).collect();
    let usual = (Operation::Quantize, Dtype::Bf16);
    let with_types = |&operation| Dtype::ALL.iter().map(move |&input| (operation, input));
    let others: Vec<_> = Operation::ALL
        .iter()
        .flat_map(with_types)
        .filter(|&kind| kind != usual)
        .collect();

    let mut cases = Vec::new();
    for (turn, recipe) in recipes.iter().enumerate() {
        let mut add = |(operation, input), chip| cases.push((recipe, operation, input, chip));
        if runs_all {
            for &kind in others.iter().chain([&usual]) {
                chips.iter().for_each(|&chip| add(kind, chip));
            }
        } else {
            let is_usual = turn % 2 == vendors_turn(prefix);
            let kind = match turn / 2 % 2 {
                _ if is_usual => usual,
                0 => others[turn / 4 % others.len()],
                _ => continue,
            };
            // The kinds' count and the chips' may share a factor.
            add(
                kind,
                chips[(turn / 2 + turn / 2 / others.len()) % chips.len()],
            );
        }
    }
    assert!(cases.len() > Preset::all().len() / 2);
    let faults: Vec<String> = cases
        .into_par_iter()
        .filter_map(|(recipe, operation, input, chip)| {
            let fault = check(&compile(recipe, operation, input, chip)).err()?;
            Some(format!(
                "{operation} {recipe} from {input} for {chip}: {fault}"
            ))
        })
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

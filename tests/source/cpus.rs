//! Blocks and pieces against the reference, under compilers that fuse products with sums.

use std::fs;
use std::process::Command;

use narrowcast::{
    Cast, Chip, Dtype, Error, Extent, Format, Operation, Packing, Preset, Recipe, Tile,
};

use super::caller::{Caller, Header};
use super::{header, succeed};
use crate::backends::RUNS_ALL;
use crate::fusion::generate::seeded_recipe;
use crate::sample::{Array, Sample, Setting};
use crate::support::{Wide, recipe, seeds};
use crate::tools::is_installed;

const COMPILERS: [&str; 2] = ["gcc", "clang"];

/// A function of the library, and the call that it makes.
struct Run {
    symbol: String,
    setting: Setting,
    operation: Operation,
    shape: [usize; 2],
}

/// One C file with the headers of many recipes, as a program may have.
#[derive(Default)]
struct Library {
    text: String,
    runs: Vec<Run>,
}

impl Library {
    /// `turn` chooses the types, and whether to fake-quantize too.
    fn add(&mut self, recipe: &Recipe, chip: Option<Chip>, turn: usize) -> narrowcast::Result<()> {
        let [input, output] = [turn, turn / 3].map(|turn| Dtype::ALL[turn % Dtype::ALL.len()]);
        let packed = Setting::new(recipe, input, output);
        let unpacked = Setting {
            packing: Packing::Unpacked,
            ..packed.clone()
        };
        let operations = &Operation::ALL[..if turn.is_multiple_of(5) || *RUNS_ALL {
            3
        } else {
            2
        }];
        let name = format!("k{}", self.runs.len());
        let text = header(&name, &packed, chip, operations)?;
        let header = &Header::parse(&name, &text);
        self.text += &text;

        let ragged = |tile: Tile| tile.sides().map(|side| (side.size(20) * 2 + 3).min(300));
        let [rows, columns] = ragged(recipe.outermost_tile());
        let block = header.block();
        let stack = match block.rows {
            Extent::Fixed(height) => height * (600 / height / block.columns.size(columns)).max(2),
            _ => rows,
        };
        for &operation in operations {
            let has_pieces = operation == Operation::Dequantize
                || operation == Operation::Quantize && header.has_pieces();
            for by_pieces in [false].into_iter().chain(has_pieces.then_some(true)) {
                let (setting, shape) = match by_pieces {
                    true => (&unpacked, [rows, columns]),
                    false => (&packed, [stack, block.columns.size(columns)]),
                };
                let symbol = format!("run{}", self.runs.len());
                let caller = Caller {
                    header,
                    recipe,
                    arrays: &setting.arrays(operation),
                    shape,
                };
                self.text += &if by_pieces {
                    caller.by_pieces(&symbol, operation)
                } else {
                    caller.by_blocks(&symbol, operation)
                };
                self.runs.push(Run {
                    symbol,
                    setting: setting.clone(),
                    operation,
                    shape,
                });
            }
        }
        Ok(())
    }

    /// What differs from the reference.
    fn differences(&self, compiler: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let [source, object] = ["all.c", "all.so"].map(|name| folder.path().join(name));
        fs::write(&source, &self.text).unwrap();
        succeed(
            Command::new(compiler)
                .args([
                    "-std=c99",
                    "-pedantic",
                    "-Wall",
                    "-Wextra",
                    "-Werror",
                    "-Wno-unused-function",
                ])
                .args([
                    "-O2",
                    "-march=native",
                    "-ffp-contract=fast",
                    "-shared",
                    "-fPIC",
                    "-o",
                ])
                .args([&object, &source])
                .arg("-lm"),
        );
        // SAFETY: the library runs nothing when it is loaded.
        let library = unsafe { libloading::Library::new(&object) }.unwrap();
        let difference = |(run, seed): (&Run, u64)| {
            let wanted = run.setting.sample(run.operation, run.shape, seed);
            // SAFETY: that is the caller's signature.
            let function = unsafe { *library.get::<CFunction>(run.symbol.as_str()).unwrap() };
            let difference = wanted.difference(&call(function, &wanted))?;
            Some(format!(
                "{difference}: {} of {} {:?} under {compiler}, seed {seed}, {:?}",
                run.symbol, run.operation, run.shape, run.setting
            ))
        };
        let calls = self.runs.iter().flat_map(|run| [(run, 0), (run, 3)]);
        calls.filter_map(difference).collect()
    }

    fn check(&self, compiler: &str) {
        let differences = self.differences(compiler);
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }
}

type CFunction = unsafe extern "C" fn(*const *mut u8, *const *mut f32, *const u64);

fn call(function: CFunction, wanted: &Sample) -> Sample {
    /// No piece gives these bits, which are those of a NaN.
    const UNTOUCHED: u32 = 0x7fc1_2345;
    let mut got = wanted.unwritten();
    let floats_of = |array: &Array| {
        let values = array.wide().map_or(Vec::new(), |wide| wide.values());
        if array.is_written {
            vec![f32::from_bits(UNTOUCHED); values.len()]
        } else {
            values
        }
    };
    let mut floats = Vec::from_iter(got.arrays.iter().map(floats_of));
    let raw = Vec::from_iter(got.arrays.iter_mut().map(|array| array.bytes.as_mut_ptr()));
    let wide = Vec::from_iter(floats.iter_mut().map(|values| values.as_mut_ptr()));
    // SAFETY: the function was written for arrays of these sizes.
    unsafe { function(raw.as_ptr(), wide.as_ptr(), got.position.as_ptr()) };
    for (array, values) in got
        .arrays
        .iter_mut()
        .zip(floats)
        .filter(|own| own.0.is_written)
    {
        if let (Some(dtype), true) = (
            array.dtype(),
            values.iter().any(|value| value.to_bits() != UNTOUCHED),
        ) {
            let code = |&value: &f32| Format::from(dtype).encode(value.into(), Cast::IEEE);
            array.bytes = Wide::from_bits(dtype, &[values.len()], values.iter().map(code)).bytes;
        }
    }
    got
}

/// Of the two compilers, one gets a preset's portable header and the other a chip's.
fn check_presets(side: usize) {
    if !is_installed(COMPILERS[side]) {
        return;
    }
    let mut library = Library::default();
    for (number, preset) in Preset::all().iter().enumerate() {
        let chip = (number % 2 == side).then_some(Chip::ALL[number % Chip::ALL.len()]);
        library
            .add(&Recipe::parse(preset.text()).unwrap(), chip, number + side)
            .unwrap();
    }
    library.check(COMPILERS[side]);
}

#[test]
fn every_preset_matches_the_reference_under_gcc() {
    check_presets(0);
}

#[test]
fn every_preset_matches_the_reference_under_clang() {
    check_presets(1);
}

#[test]
fn reductions_of_reductions_match_the_reference() {
    let mut library = Library::default();
    for (number, fields) in [
        "tile: [1, 16], global_scale: f32 = max(tensor.max(amax / 6) / 448, f32.tiny), scale: e4m3 = amax / 6 / global_scale",
        "tile: [1, *], scale: f32 = amax + tensor.max(tile.min) - tensor.amax(x / amax)",
        "tile: [2, 4], tile b: [4, 8], scale: f32 = b.max(amax) / tensor.min(b.amax) + tensor.max(x - tensor.min)",
        "tile: [1, 8], scale: f32 = tile.sum(abs(x)) / tensor.max(amax) + tensor.peak",
    ].into_iter().enumerate() {
        library.add(&recipe(&format!("format: e2m1, {fields}")), None, number).unwrap();
    }
    if is_installed(COMPILERS[0]) {
        library.check(COMPILERS[0]);
    }
}

#[test]
fn random_recipes_match_the_reference() {
    for (side, compiler) in (0..).zip(COMPILERS).filter(|own| is_installed(own.1)) {
        let mut library = Library::default();
        for seed in seeds(16).filter(|seed| seed / 2 % 2 == side) {
            let chip = (seed % 3 == 0).then_some(Chip::ALL[seed as usize / 3 % Chip::ALL.len()]);
            if let Err(error) = library.add(&seeded_recipe(seed), chip, seed as usize) {
                assert!(
                    error.to_string().contains("another pass")
                        || matches!(error, Error::TooComplex(_)),
                    "{error}"
                );
            }
        }
        assert!(!library.runs.is_empty());
        library.check(compiler);
    }
}

/// Shows that the compilers' flags here do fuse, so that the other tests could fail.
#[cfg(target_arch = "x86_64")]
#[test]
fn without_the_guard_against_fusing_the_bytes_differ() {
    if !is_x86_feature_detected!("fma") {
        return crate::tools::say_skipped("this CPU has no fused multiply-add");
    }
    let mut library = Library::default();
    library
        .add(
            &recipe("format: f16, let third = x / 3, element: (third * 3 - x) * 1e6"),
            None,
            9,
        )
        .unwrap();
    library.text = library
        .text
        .replace("narrowcast_rounded(a) + narrowcast_rounded(b)", "a + b");
    for compiler in COMPILERS
        .into_iter()
        .filter(|compiler| is_installed(compiler))
    {
        assert!(!library.differences(compiler).is_empty(), "{compiler}");
    }
}

//! Random kernels against the reference.
//!
//! `NARROWCAST_TEST_SEEDS=A..B` takes other cases, and a failure names its seed.

use narrowcast::{Backend, Error};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::fusion::generate::{self, Piece};
use crate::support::seeds;

/// The most elements of a kernel's calls. A CPU's units and threads show only in the last.
const SIZES: [usize; 3] = [4_000, 60_000, 300_000];

/// The first seeds take each piece alone, twice. Later ones take any.
fn pieces(seed: u64, rng: &mut Pcg64) -> Vec<Piece> {
    let count = Piece::ALL.len();
    let share = [0.25, 0.5, 0.75][seed as usize % 3];
    match seed as usize {
        alone if alone < 2 * count => vec![Piece::ALL[alone % count]],
        _ => Piece::ALL
            .into_iter()
            .filter(|_| rng.random_bool(share))
            .collect(),
    }
}

/// The back ends take turns, and the `stream` gives each test other kernels.
fn check(backends: &[Backend], stream: u64, count: u64, sizes: &[usize]) {
    check_with(&[], backends, stream, count, sizes);
}

/// Every kernel has the `common` pieces.
fn check_with(common: &[Piece], backends: &[Backend], stream: u64, count: u64, sizes: &[usize]) {
    let suits_lines =
        |piece: &Piece| matches!(piece, Piece::Layout | Piece::Outside | Piece::Groups);
    for seed in seeds(count) {
        let backend = backends[seed as usize % backends.len()];
        let mut rng = Pcg64::seed_from_u64(stream << 32 | seed);
        let mut pieces = pieces(seed, &mut rng);
        if common.contains(&Piece::Lines) {
            pieces = Vec::from_iter(Piece::ALL.into_iter().filter(suits_lines));
            pieces.retain(|_| rng.random_bool(0.4));
        }
        let pieces = [common, &pieces].concat();
        let (mut case, reference) = loop {
            let case = generate::kernel(&pieces, &mut rng);
            match case.builder.clone().backend(Backend::Reference).compile() {
                Ok(reference) => break (case, reference),
                Err(Error::Choice(refusal)) => {
                    assert!(
                        refusal.contains("another pass") || refusal.contains("no column output"),
                        "{refusal}"
                    )
                }
                Err(error) => panic!("{error}"),
            }
        };
        // A stray access ends the process, with no other word of the case.
        eprintln!("seed {seed} on {backend}: {pieces:?}");
        let kernel = case.kernel(backend);
        for &size in sizes
            .iter()
            .filter(|&&size| size < SIZES[2] || seed % 4 == 0)
        {
            generate::call(&mut case, pieces.contains(&Piece::Groups), size, &mut rng);
            match (case.run(&kernel), case.run(&reference)) {
                (Ok(got), Ok(wanted)) => {
                    case.assert_same(&got, &wanted, format!("seed {seed} on {backend}"))
                }
                (Err(Error::Choice(got)), Err(Error::Choice(wanted)))
                    if got.contains("columns") =>
                {
                    assert_eq!(got, wanted)
                }
                (Err(Error::Groups(got)), Err(Error::Groups(wanted)))
                    if got.contains("DeepGEMM") =>
                {
                    assert_eq!(got, wanted)
                }
                (got, wanted) => panic!(
                    "seed {seed} on {backend}: {:?}, not {:?}",
                    got.err(),
                    wanted.err()
                ),
            }
        }
    }
}

#[test]
fn cranelift_matches_the_reference() {
    check(&[Backend::Cranelift], 0, 80, &SIZES);
}

#[test]
fn cranelift_undoes_rotations_as_the_reference_does() {
    check_with(&[Piece::Unrotation], &[Backend::Cranelift], 4, 28, &SIZES);
}

#[test]
fn cranelift_runs_nests_as_the_reference_does() {
    check_with(&[Piece::Nests], &[Backend::Cranelift], 7, 28, &SIZES);
}

const LINES: &[Piece] = &[Piece::Columns, Piece::Lines];
const PER_TILE: &[Piece] = &[Piece::Columns, Piece::PerTile];

#[test]
fn cranelift_gives_column_outputs_for_whole_lines_and_arrays_per_tile() {
    check_with(LINES, &[Backend::Cranelift], 10, 30, &SIZES);
    check_with(PER_TILE, &[Backend::Cranelift], 11, 16, &SIZES[..2]);
}

#[cfg(feature = "mlir")]
mod through_mlir {
    use narrowcast::Chip;

    use super::*;

    #[test]
    fn llvm_matches_the_reference() {
        check(&[Backend::Llvm], 1, 28, &SIZES);
    }

    #[test]
    fn emulated_chips_match_the_reference() {
        let chips = [
            Chip::Sm90,
            Chip::Gfx950,
            Chip::Sm100a,
            Chip::Gfx942,
            Chip::Sm75,
            Chip::Gfx90a,
            Chip::Sm120,
        ];
        check(&chips.map(Backend::Emulated), 2, 22, &SIZES[..2]);
    }

    #[test]
    fn llvm_and_emulated_chips_undo_rotations_as_the_reference_does() {
        let backends = [
            Backend::Emulated(Chip::Sm100a),
            Backend::Emulated(Chip::Gfx942),
            Backend::Llvm,
        ];
        check_with(&[Piece::Unrotation], &backends, 5, 12, &SIZES[..2]);
    }

    #[test]
    fn llvm_and_emulated_chips_run_nests_as_the_reference_does() {
        let backends = [
            Backend::Emulated(Chip::Sm90),
            Backend::Emulated(Chip::Gfx942),
            Backend::Llvm,
        ];
        check_with(&[Piece::Nests], &backends, 8, 12, &SIZES[..1]);
    }

    #[test]
    fn llvm_and_emulated_chips_give_column_outputs_for_whole_lines_and_arrays_per_tile() {
        let backends = [
            Backend::Emulated(Chip::Sm90),
            Backend::Emulated(Chip::Gfx942),
            Backend::Llvm,
        ];
        check_with(LINES, &backends, 12, 6, &SIZES[..2]);
        check_with(PER_TILE, &backends, 13, 3, &SIZES[..2]);
    }

    #[test]
    fn a_gpu_matches_the_reference() {
        let gpus: Vec<Backend> = crate::backends::backends()
            .filter(|backend| matches!(backend, Backend::Cuda | Backend::Hip))
            .collect();
        if gpus.is_empty() {
            return crate::tools::say_skipped("there is no GPU");
        }
        check(&gpus, 3, 100, &SIZES);
        check_with(&[Piece::Unrotation], &gpus, 6, 30, &SIZES);
        check_with(&[Piece::Nests], &gpus, 9, 60, &SIZES);
        check_with(LINES, &gpus, 14, 30, &SIZES);
        check_with(PER_TILE, &gpus, 15, 16, &SIZES);
    }
}

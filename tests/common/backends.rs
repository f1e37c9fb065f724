//! The back ends that the suite runs on, and how the slow ones share its large sweeps.
//!
//! The reference and Cranelift run every case. The back ends that go through MLIR take far longer
//! to compile a kernel, so of a sweep's cases they get every `gap`th, which goes to the next of
//! them in turn and to any real GPU. With `NARROWCAST_TEST_ALL` set, every back end runs every
//! case.

#![allow(dead_code, reason = "each test crate uses a part")]

use std::sync::LazyLock;

use narrowcast::{Backend, Chip, Dtype, Error, Kernel, Operation, Recipe};

const QUICK: [Backend; 2] = [Backend::Reference, Backend::Cranelift];

/// Their count is a prime, so that a sweep's inner loops do not give one of them the same kind of
/// case each time.
const TURNS: [Backend; 13] = [
    Backend::Llvm,
    Backend::Emulated(Chip::Sm90),
    Backend::Emulated(Chip::Gfx950),
    Backend::Emulated(Chip::Sm100a),
    Backend::Emulated(Chip::Gfx942),
    Backend::Llvm,
    Backend::Emulated(Chip::Sm80),
    Backend::Emulated(Chip::Gfx90a),
    Backend::Llvm,
    Backend::Emulated(Chip::Sm89),
    Backend::Emulated(Chip::Sm120),
    Backend::Emulated(Chip::Sm75),
    // It stands for `sm_120f` too: the emulator gets the same module for all of Blackwell.
    Backend::Emulated(Chip::Sm100f),
];
/// The first turns go to the back ends that also run whatever is not a sweep.
const MAIN_TURNS: usize = 3;
/// A sweep must reach at least so many turns.
const LEAST_TURNS: usize = 5;

pub static RUNS_ALL: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("NARROWCAST_TEST_ALL").is_some());

/// Every second of a slow test's cases, from the first or the second on, or else all.
pub fn half<T>(cases: impl IntoIterator<Item = T>, first: usize) -> impl Iterator<Item = T> {
    let is_taken = move |(number, _): &(usize, T)| *RUNS_ALL || number % 2 == first % 2;
    cases
        .into_iter()
        .enumerate()
        .filter(is_taken)
        .map(|(_, case)| case)
}

static GPUS: LazyLock<Vec<Backend>> = LazyLock::new(|| {
    let builder = Kernel::builder(
        &Recipe::preset("mxfp8").unwrap(),
        Operation::Quantize,
        Dtype::F32,
    );
    let is_present =
        |&backend: &Backend| match builder.clone().backend(backend).cached(false).compile() {
            Ok(_) => true,
            Err(Error::Unavailable { .. } | Error::NeedsMlir(_)) => false,
            Err(error) => panic!("{backend}: {error}"),
        };
    [Backend::Cuda, Backend::Hip]
        .into_iter()
        .filter(is_present)
        .collect()
});

fn with_turns(turns: &[Backend]) -> Vec<Backend> {
    let mut backends = QUICK.to_vec();
    let turns = if *RUNS_ALL { &TURNS } else { turns };
    if cfg!(feature = "mlir") && !turns.is_empty() {
        backends.extend(turns.iter().chain(&*GPUS));
    }
    backends.sort();
    backends.dedup();
    backends
}

/// The back ends of a test that is no sweep.
pub fn backends() -> impl Iterator<Item = Backend> {
    with_turns(&TURNS[..MAIN_TURNS]).into_iter()
}

/// For a test of what only a CPU's code does.
pub fn cpu_backends() -> Vec<Backend> {
    let llvm = cfg!(feature = "mlir").then_some(Backend::Llvm);
    [Backend::Cranelift].into_iter().chain(llvm).collect()
}

pub fn compiled_backends() -> impl Iterator<Item = Backend> {
    compiled(backends())
}

pub fn compiled(backends: impl IntoIterator<Item = Backend>) -> impl Iterator<Item = Backend> {
    backends
        .into_iter()
        .filter(|&backend| backend != Backend::Reference)
}

/// The back ends of the case with this number, where cases are numbered at random.
pub fn backends_of_case(case: usize, gap: usize) -> Vec<Backend> {
    with_turns(
        case.is_multiple_of(gap)
            .then_some(TURNS[case / gap % TURNS.len()])
            .as_slice(),
    )
}

/// Deals out the cases of one test.
pub struct Sweep {
    gap: usize,
    cases: usize,
}

impl Sweep {
    pub fn new(gap: usize) -> Self {
        Self { gap, cases: 0 }
    }

    /// The back ends of the next case.
    pub fn deal(&mut self) -> Vec<Backend> {
        self.cases += 1;
        backends_of_case(self.cases - 1, self.gap)
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        let reached_all = self.cases.div_ceil(self.gap) >= LEAST_TURNS;
        assert!(
            reached_all || std::thread::panicking(),
            "{} cases leave a back end out",
            self.cases
        );
    }
}

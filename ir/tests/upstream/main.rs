//! The scalar API against the golden vectors of the upstream headers; see `golden/README.md`.

mod ck;
mod cutlass;
mod faults;
mod golden;
mod properties;
mod transformer_engine;
mod xla;

use std::path::Path;

use golden::Golden;
use narrowcast_ir::scalar::{Float, convert};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/upstream");

/// For results whose NaN may be any NaN: gives it the bits that the files use.
fn any_nan<T: Float>(value: T) -> T {
    if convert::<f64>(value).is_nan() {
        convert(f64::NAN)
    } else {
        value
    }
}

macro_rules! libraries {
    ($($library:ident),*) => {
        mod matches_every_correct_column {
            $(
                #[test]
                fn $library() {
                    super::check_whole_file(stringify!($library), super::$library::check);
                }
            )*
        }

        #[test]
        fn every_file_has_a_test() {
            let entries = std::fs::read_dir(DIRECTORY).unwrap();
            let mut files: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
            files.sort();
            assert_eq!(files, [$(concat!(stringify!($library), ".safetensors")),*]);
        }
    };
}

libraries!(ck, cutlass, transformer_engine, xla);

fn check_whole_file(library: &str, check: fn(&Golden)) {
    let golden = Golden::open(&Path::new(DIRECTORY).join(format!("{library}.safetensors")));
    check(&golden);
    let unchecked = golden.unchecked();
    assert!(unchecked.is_empty(), "never compared: {unchecked:?}");
}

#[test]
#[should_panic(expected = "never compared: [\"from_amax.correct\"]")]
fn a_column_that_is_left_out_fails() {
    check_whole_file("transformer_engine", transformer_engine::from_types);
}

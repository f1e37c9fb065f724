//! Each target on any cases that are kept in `cases/`, and on a few seeded ones, of which enough
//! must get past its refusals.

use std::fs;
use std::path::Path;

use narrowcast_fuzz::mutate::mutate;
use narrowcast_fuzz::{files, gguf, kernels, manifests, recipes};

fn run(name: &str, fresh: fn(u64) -> Vec<u8>, check: fn(&[u8]) -> bool, seeds: u64) {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("cases")
        .join(name);
    for entry in fs::read_dir(kept).into_iter().flatten() {
        let path = entry.unwrap().path();
        eprintln!("{}", path.display());
        check(&fs::read(path).unwrap());
    }
    let changed = (0..seeds).filter_map(|seed| mutate(&fresh(seed), !seed, fresh));
    let accepted = changed.filter(|case| check(case)).count() as u64;
    assert!(
        accepted > seeds / 8,
        "only {accepted} of {seeds} cases were accepted"
    );
}

#[test]
fn kernels() {
    run("kernels", kernels::fresh, kernels::check, 40);
}

#[test]
fn recipes() {
    run("recipes", recipes::fresh, recipes::check, 500);
}

#[test]
fn files() {
    run("files", files::fresh, files::check, 200);
}

#[test]
fn manifests() {
    run("manifests", manifests::fresh, manifests::check, 200);
}

#[test]
fn gguf() {
    run("gguf", gguf::fresh, gguf::check, 300);
}

//! The programs and files that `scripts/test` installs for the tests.

#![allow(dead_code, reason = "each test crate uses a part")]

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn say_skipped(cause: &str) {
    #[allow(
        clippy::explicit_write,
        reason = "the test harness would hide `eprintln!`"
    )]
    writeln!(io::stderr(), "skipped a test: {cause}").unwrap();
}

/// Says that a test is skipped for want of something, or fails where `CI` is set.
pub fn miss(what: &str) {
    let cause = format!("cannot find {what}, which scripts/test installs");
    assert!(std::env::var_os("CI").is_none(), "{cause}");
    say_skipped(&cause);
}

pub fn is_installed(program: impl AsRef<Path>) -> bool {
    let program = program.as_ref();
    Command::new(program)
        .arg("--version")
        .output()
        .inspect_err(|_| miss(&program.to_string_lossy()))
        .is_ok()
}

/// A file of the Python environment that `scripts/test` makes. It links NVIDIA's toolkit there as
/// `cuda`.
pub fn in_environment(path: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("venv")
        .join(path)
}

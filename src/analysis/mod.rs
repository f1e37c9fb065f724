//! Finds out what recipes and kernels do, for the commands of the same names. Nothing here reads
//! arguments or prints.

#![warn(
    clippy::print_stdout,
    clippy::print_stderr,
    reason = "only `cli` prints"
)]

pub(crate) mod bench;
pub(crate) mod compare;
pub(crate) mod diff;
pub(crate) mod explain;
pub(crate) mod probe;
pub(crate) mod verify;

/// `1 tensor`, `2 tensors`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

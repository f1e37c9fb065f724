//! The `narrowcast` command, run as a user runs it.

mod bad_files;
mod bench;
mod checking_page;
mod checkpoint;
mod compare;
mod compare_html;
mod compare_weighted;
mod compile;
mod completions;
mod console;
mod cookbook_page;
mod diff;
mod explain;
mod fixtures;
mod fused;
mod gguf;
#[cfg(target_os = "linux")]
mod limits;
mod loops;
mod non_finite;
mod other_programs;
mod output;
mod recipes;
mod round_trip;
mod selection;
mod support;
mod tensors;
#[path = "../common/tools.rs"]
mod tools;
mod tutorial_page;
mod verify;

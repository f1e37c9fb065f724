//! The headers of `--emit c`, under the compilers that their users have. Python's tests have Triton.

mod caller;
mod cpus;
mod example;
mod text;

use std::process::Command;

use narrowcast::aot::{Builder, Language};
use narrowcast::{Chip, Operation};

use crate::sample::Setting;

fn header(
    name: &str,
    setting: &Setting,
    chip: Option<Chip>,
    operations: &[Operation],
) -> narrowcast::Result<String> {
    let builder = Builder::new(&setting.recipe, setting.input)
        .name(name)
        .output(setting.output);
    let builder = builder
        .packing(setting.packing)
        .operations(operations.iter().copied());
    let file = chip
        .into_iter()
        .fold(builder, |builder, chip| builder.target(chip.into()))
        .source(Language::C)?;
    Ok(String::from_utf8(file.bytes).unwrap())
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

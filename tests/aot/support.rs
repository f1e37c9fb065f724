//! Compiling kernels into a folder, and running other programs there.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use narrowcast::aot::Builder;
use narrowcast::{Backend, Dtype, Recipe};

pub const BACKENDS: &[Backend] = if cfg!(feature = "mlir") {
    &[Backend::Cranelift, Backend::Llvm]
} else {
    &[Backend::Cranelift]
};

pub const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];

/// A preset for bf16, under its short name.
pub fn preset(name: &str) -> Builder {
    Builder::new(&Recipe::preset(name).unwrap(), Dtype::Bf16).name(name)
}

pub fn write(folder: &Path, builder: &Builder) {
    for file in builder.compile().unwrap() {
        fs::write(folder.join(file.name), file.bytes).unwrap();
    }
}

pub fn succeeded(output: Output, what: &str) -> Vec<u8> {
    assert!(
        output.status.success(),
        "{what}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// What a program prints, which must succeed.
pub fn run(folder: &Path, program: &str, args: &[&str]) -> Vec<u8> {
    let output = Command::new(program)
        .args(args)
        .current_dir(folder)
        .output();
    succeeded(output.unwrap(), &format!("{program} {args:?}"))
}

pub fn llvm_tool(name: &str) -> String {
    format!("{}/bin/{name}", env!("MLIR_SYS_220_PREFIX"))
}

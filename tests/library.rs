//! The suites that can share a process. They are one binary, since each binary takes long to link
//! against MLIR.

#[cfg(feature = "cli")]
mod aot;
#[path = "common/backends.rs"]
mod backends;
#[cfg(feature = "mlir")]
mod chips;
mod embed;
#[path = "common/fenced.rs"]
mod fenced;
mod fusion;
mod kernels;
#[path = "common/patterns.rs"]
mod patterns;
mod presets;
mod recipe_macro;
#[path = "common/recipes.rs"]
mod recipes;
#[path = "common/sample.rs"]
mod sample;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod source;
#[path = "common/support.rs"]
mod support;
#[path = "common/tools.rs"]
mod tools;
mod upstream;

//! A compiler for quantization kernels: a short recipe goes in, and one fused, bit-exact kernel comes out.
//!
//! ```
//! # let weights: Vec<f32> = (0..256).map(|i| (i as f32).sin()).collect();
//! let recipe = narrowcast::Recipe::preset("mxfp8")?;
//! let quantized = narrowcast::quantize(&weights, &[4, 64], &recipe)?;
//! let restored: Vec<f32> = quantized.dequantize()?;
//!
//! assert_eq!((quantized.codes().len(), quantized.scales().len()), (256, 8));
//! assert!(weights.iter().zip(&restored).all(|(a, b)| (a - b).abs() <= 0.125));
//! # Ok::<(), narrowcast::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Pick a quantizer that matches a library | [`Recipe::preset`], [`Preset`] |
//! | Define your own | [`recipe!`], [`Recipe::parse`], [`Recipe::builder`] |
//! | Run it on a slice | [`quantize`], [`Quantized::dequantize`], [`fake_quantize`] |
//! | Run it on your own buffers, or choose threads, a seed or a back end | [`Kernel`], [`RunOptions`], [`Layout`] |
//! | Ship a kernel without the compiler, also from a build script | [`aot`] |
//! | Store a GPU kernel, or launch one on device memory | [`GpuBinary`], [`Kernel::launch_quantize`] |
//! | Put a quantizer into your own Cranelift or MLIR code generator | [`embed`] |
//! | Work with single values | [`Format`], [`scalar`] |

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command uses surveys and listings"))]

pub mod abi;
#[cfg(feature = "aot")]
pub mod aot;
mod backend;
#[cfg_attr(not(feature = "mlir"), allow(dead_code, reason = "most of the table is for the code generator"))]
mod chip;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod embed;
mod error;
#[cfg(feature = "cli")]
mod file;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod fuzzing;
mod layout;
#[cfg(feature = "aot")]
mod machine;
mod macros;
#[cfg(any(feature = "aot", feature = "gpu"))]
mod manifest;
mod name;
mod runtime;
mod schedule;

pub use backend::Backend;
pub use chip::Chip;
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use layout::{Layout, Packing, PartLayout, ScaleLayout};
#[doc(hidden)]
pub use macros::__private;
pub use narrowcast_ir::scalar;
pub use narrowcast_ir::{
    Cast, Codebook, Diagnostic, Dtype, Expr, Extent, Extra, FloatFormat, Format, FormatError, IntFormat,
    Operation, Outputs, Overflow, ParamValue, Part, Per, Preset, Recipe, RecipeBuilder, RecipeError,
    Rounding, Specials, Storage, Tile, UnknownName, random_bits,
};
pub use runtime::{
    Call, Element, Kernel, KernelBuilder, Parts, Quantized, RunOptions, Tensor, TensorMut, clear_cache,
    fake_quantize, quantize,
};
#[cfg(feature = "gpu")]
pub use runtime::{DeviceBuffer, DeviceCall, DeviceTensor, GpuBinary, Stream};

#[cfg(doctest)]
#[doc = include_str!("../docs/upstream.md")]
mod upstream_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/language.md")]
mod language_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/cookbook.md")]
mod cookbook_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/formats.md")]
mod formats_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/presets.md")]
mod presets_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/stochastic-rounding.md")]
mod stochastic_rounding_page {}

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../docs/launching.md")]
mod launching_page {}

#[cfg(all(doctest, feature = "mlir"))]
#[doc = include_str!("../docs/embedding.md")]
mod embedding_page {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

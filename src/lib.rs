//! A compiler for quantization kernels: a short recipe goes in, and one fused, bit-exact kernel
//! comes out.
//!
//! # Start with a preset
//!
//! A [`Preset`] gives the bytes of another library's quantizer. The first call compiles its kernel,
//! and later ones find that in a cache.
//!
//! ```
//! let weights: Vec<f32> = (0..256).map(|i| (i as f32).sin()).collect();
//! let quantized = narrowcast::quantize(&weights, &[4, 64], &narrowcast::Recipe::preset("mxfp8")?)?;
//! assert_eq!((quantized.codes().len(), quantized.scales().len()), (256, 8));
//!
//! let restored: Vec<f32> = quantized.dequantize()?;
//! assert!(weights.iter().zip(&restored).all(|(a, b)| (a - b).abs() <= 0.125));
//! # Ok::<(), narrowcast::Error>(())
//! ```
//!
//! # Write a recipe
//!
//! A recipe names the *tile* of values that share a scale, the format of their codes, and how the
//! scale follows from them. [`recipe!`] checks it when your crate compiles. [`Recipe::parse`] and
//! [`Recipe::builder`] make one at run time.
//!
//! ```
//! let largest_code = 4.0;
//! let recipe = narrowcast::recipe! {
//!     recipe small_integers {
//!         tile: [1, 2],
//!         format: int4,
//!         param top = 7,
//!         scale: f32 = amax / top,
//!     },
//!     top = largest_code,
//! };
//! let rounded = narrowcast::fake_quantize(&[8.0_f32, 2.5, -1.0, 0.3], &[4], &recipe)?;
//! assert_eq!(rounded, [8.0, 2.0, -1.0, 0.25]);
//! # Ok::<(), narrowcast::Error>(())
//! ```
//!
//! # Bring your own buffers
//!
//! A [`Kernel`] is one operation of one recipe for one input type, and serves any shape. Its
//! [`Layout`] gives the size of each [`Part`]. [`KernelBuilder`] chooses the [`Backend`], packing
//! and scale layout, and [`RunOptions`] the threads and the seed.
//!
//! ```
//! use narrowcast::{Dtype, Kernel, Operation, Part, Parts, Recipe, RunOptions, Tensor, bf16};
//!
//! let kernel = Kernel::new(&Recipe::preset("mxfp4")?, Operation::Quantize, Dtype::Bf16)?;
//! let layout = kernel.layout(&[1, 32])?;
//! let (mut codes, mut scales) = (vec![0; layout.bytes(Part::Codes)], vec![0; layout.bytes(Part::Scales)]);
//!
//! let parts = Parts::new().with(Part::Codes, &mut codes[..]).with(Part::Scales, &mut scales[..]);
//! kernel.quantize_into(Tensor::new(&[bf16::ONE; 32], &[1, 32])?, parts, &RunOptions::new().threads(1))?;
//! assert_eq!((codes, scales), (vec![0x66; 16], vec![125])); // Each value is 4 times 2^-2.
//! # Ok::<(), narrowcast::Error>(())
//! ```
//!
//! # Fuse the work around the cast
//!
//! A recipe can take more tensors, compute the values that it quantizes, and report what it saw. A
//! [`Call`] names them.
//!
//! ```
//! use narrowcast::{Dtype, Kernel, Operation, RunOptions, Tensor, TensorMut, recipe};
//!
//! let recipe = recipe! {
//!     recipe gated { input up per element, x: input * up, format: int8, output largest per tensor = tensor.amax }
//! };
//! let (kernel, mut largest) = (Kernel::new(&recipe, Operation::Quantize, Dtype::F32)?, [0.0_f32]);
//! let quantized = kernel
//!     .call()
//!     .input("up", Tensor::new(&[10.0_f32, 0.5], &[2])?)
//!     .output("largest", TensorMut::new(&mut largest, &[])?)
//!     .quantize(Tensor::new(&[1.5_f32, 6.0], &[2])?, &RunOptions::new())?;
//! assert_eq!((quantized.codes(), largest), (&[15, 3][..], [15.0]));
//! # Ok::<(), narrowcast::Error>(())
//! ```
//!
//! # Go further
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | Work with single values | [`Format`], [`scalar`] | |
//! | Run kernels at full speed in this process | [`Kernel`] | `jit` |
//! | Quantize a Hugging Face model folder | [`checkpoint::Conversion`] | `convert` |
//! | Quantize a GGUF model, as `llama-quantize` does | [`gguf::Conversion`] | `convert` |
//! | Put a quantizer into your own Cranelift or MLIR code generator | [`embed`] | `embed-mlir`, for MLIR |
//! | Put one into your own C, CUDA, HIP or Triton kernel | [`aot::Builder::source`] | `aot` |
//! | Ship a kernel without the compiler, also from a build script | [`aot`] | `aot` |
//! | Load a stored GPU kernel, and launch it on device memory | [`GpuBinary`], [`Kernel::launch_quantize`] | `gpu` |
//! | Compile for GPUs, or for the CPU's widest vectors | [`Backend`], [`KernelBuilder::compile_for`] | `mlir`, which needs MLIR 22 |
//!
//! The default feature `cli` is the `narrowcast` command, with `jit`, `convert`, `aot` and `gpu`.
//! `default-features = false` leaves them all out, and their dependencies; most programs then name
//! `jit`. The package's folder `docs` is the manual.

#![cfg_attr(
    not(feature = "cli"),
    allow(
        dead_code,
        reason = "only the command uses listings and piecewise reductions"
    )
)]
#![cfg_attr(
    not(feature = "jit"),
    allow(deprecated, reason = "the warnings are for users")
)]

pub mod abi;
#[cfg(feature = "cli")]
mod analysis;
#[cfg(feature = "aot")]
pub mod aot;
mod backend_name;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod bindings;
#[cfg(feature = "convert")]
pub mod checkpoint;
#[cfg_attr(
    not(feature = "mlir"),
    allow(dead_code, reason = "most of the table is for the code generator")
)]
mod chip;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod embed;
mod emit;
mod error;
#[cfg(feature = "convert")]
#[cfg_attr(
    not(feature = "cli"),
    allow(unused_imports, reason = "only the command quantizes single files")
)]
mod file;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "convert")]
pub mod gguf;
mod layout;
mod loops;
mod macros;
#[cfg(any(feature = "aot", feature = "gpu"))]
mod manifest;
mod name;
mod number;
mod runtime;
mod schedule;
mod spec;

pub use backend_name::Backend;
pub use chip::Chip;
pub use error::{Error, Result};
#[cfg(feature = "convert")]
pub use file::FileError;
pub use half::{bf16, f16};
pub use layout::{Layout, Packing, PartLayout, ScaleLayout};
#[doc(hidden)]
pub use macros::__private;
pub use narrowcast_ir::scalar;
pub use narrowcast_ir::{
    Cast, Codebook, Diagnostic, Dtype, Expr, Extent, Extra, FloatFormat, Format, FormatError,
    FunctionBuilder, IntFormat, LoopBuilder, Operation, Outputs, Overflow, ParamValue, Part, Per,
    Preset, Recipe, RecipeBuilder, RecipeError, Rounding, Specials, Storage, Tile, UnknownName,
    random_bits,
};
pub use runtime::{
    Call, Element, Kernel, KernelBuilder, Parts, Quantized, RunOptions, Tensor, TensorMut,
    clear_cache, fake_quantize, quantize,
};
#[cfg(feature = "gpu")]
pub use runtime::{DeviceBuffer, DeviceCall, DeviceTensor, GpuBinary, Stream};

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
mod tutorial_page {}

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

#[cfg(all(doctest, feature = "convert"))]
#[doc = include_str!("../docs/checkpoints.md")]
mod checkpoints_page {}

#[cfg(all(doctest, feature = "convert"))]
#[doc = include_str!("../docs/gguf.md")]
mod gguf_page {}

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../docs/launching.md")]
mod launching_page {}

#[cfg(all(doctest, feature = "mlir"))]
#[doc = include_str!("../docs/embedding.md")]
mod embedding_page {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

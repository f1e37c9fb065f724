//! Exact operations on single numbers.
//!
//! The functions take any [`Float`], and all but [`sqrt`] are `const`. What `f32`, `f64` and the
//! `half` crate already get right, such as arithmetic, comparisons, classification and limits, is
//! not repeated here. Like Rust's own arithmetic, and unlike a kernel, they need the default
//! floating-point mode.
//!
//! | Topic | Items |
//! |---|---|
//! | Conversion with one rounding | [`convert`], [`from_integer`] |
//! | What `half` lacks | [`abs`], [`sqrt`] |
//! | Exponents and spacing | [`logb`], [`scaleb`], [`ulp`], [`distance`] |
//! | Fewer bits, and two floats for one | [`round_to_precision`], [`split`], [`split_ln_2`] |
//! | Two bf16 in a word | [`pack_bf16`], [`unpack_bf16`] |
//! | Scales | [`scale_from_amax`], [`scale_from_formats`], [`E8M0`] |
//! | Codes of FP8, FP6, FP4 and other formats | The methods of [`FloatFormat`](crate::FloatFormat) |
//!
//! ```
//! use half::bf16;
//! use narrowcast_ir::{Rounding, scalar};
//!
//! const PI: (bf16, bf16) = scalar::split(std::f32::consts::PI, 0, Rounding::NearestEven).unwrap();
//! assert_eq!(PI.0.to_f32(), 3.140625);
//! assert_eq!(scalar::distance(PI.0.to_f32() + PI.1.to_f32(), std::f32::consts::PI), Some(5));
//! ```

mod arithmetic;
mod codes;
mod convert;
mod float;
mod precision;
mod scale;
mod spacing;

pub use arithmetic::{abs, sqrt};
pub use convert::{convert, from_integer, pack_bf16, unpack_bf16};
pub use float::Float;
pub use precision::{round_to_precision, split, split_ln_2};
pub use scale::{E8M0, scale_from_amax, scale_from_formats};
pub use spacing::{distance, logb, scaleb, ulp};

//! Formats, scalar numerics and the recipe language of narrowcast, with no code generator.
//!
//! Most programs use the `narrowcast` crate, which compiles recipes and re-exports these types.

#![deny(unsafe_code)]

#[allow(missing_docs, reason = "internal")]
mod definition;
mod exp;
mod extra;
#[allow(missing_docs, reason = "internal")]
mod float_mode;
mod format;
#[allow(missing_docs, reason = "internal")]
mod kernel;
#[allow(missing_docs, reason = "internal")]
mod loops;
#[allow(missing_docs, reason = "internal")]
mod math;
mod named;
mod part;
mod random;
mod recipe;
#[allow(missing_docs, reason = "internal")]
mod reference;
#[allow(missing_docs, reason = "internal")]
mod rotation;
pub mod scalar;
#[allow(missing_docs, reason = "internal")]
mod scope;
mod spare_stack;
#[allow(missing_docs, reason = "internal")]
mod sum;
mod text;
mod tile;

pub use extra::{Extra, Per};
pub use format::{
    Cast, Codebook, Dtype, FloatFormat, Format, FormatError, IntFormat, Overflow, Rounding,
    Specials,
};
pub use kernel::{Operation, Outputs};
pub use named::UnknownName;
pub use part::Part;
pub use random::random_bits;
pub use recipe::{
    Diagnostic, Expr, FunctionBuilder, LoopBuilder, ParamValue, Preset, Recipe, RecipeBuilder,
    RecipeError, Storage,
};
pub use tile::{Extent, Tile};

/// What narrowcast's own crates share. It is no part of the public interface, and changes in any
/// release.
#[doc(hidden)]
pub mod internal {
    pub use crate::definition::fits::{
        Fit, Fits, Handed, MAX_FITS, MAX_HANDED, MAX_HANDED_FOR_TENSOR,
    };
    pub use crate::definition::{
        Binding, Definition, Formula, MAX_ROW_SUMS, Node, NodeId, Stored, Watch, reachable,
    };
    pub use crate::float_mode::DefaultFloatMode;
    pub use crate::kernel::*;
    pub use crate::loops::{Carried, Loop, LoopKind, LoopSet, Variable, find_rounds};
    pub use crate::math::{Binary, Extreme, Level, Reduction};
    pub use crate::recipe::{CallSite, MAX_DEPTH, edit};
    pub use crate::reference::{Evaluator, Matrix, Place, Source, rotate};
    pub use crate::rotation::Rotation;
    pub use crate::scope::{Scope, Tiling};
    pub use crate::spare_stack::on_spare_stack;
    pub use crate::sum::RUNNING_SUMS;
    pub use crate::text::{Escaped, decode_text, is_control};
}

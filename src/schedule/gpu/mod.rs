//! How a GPU runs a lane program.
//!
//! A thread takes a few *chunks*, each as many neighbouring elements of a row as fill 16 bytes. The threads whose
//! chunks lie in one tile are a *team*.

#[cfg(feature = "mlir")]
mod arrangement;
mod footprint;
#[cfg(feature = "mlir")]
mod kernel;
mod plan;
#[cfg(feature = "mlir")]
mod tiled;
#[cfg(feature = "mlir")]
mod work;

#[cfg(feature = "mlir")]
pub(crate) use arrangement::{Arrangement, SUMMING, SUMMING_THREADS, Team};
pub(crate) use footprint::{Across, Footprint, Takes};
#[cfg(any(feature = "aot", feature = "mlir"))]
pub(crate) use footprint::{MAX_GRID_HEIGHT, MAX_LOOPING_BLOCKS, Walk};
#[cfg(feature = "mlir")]
pub(crate) use kernel::{Operand, Request, Schedule};
pub(crate) use plan::*;
#[cfg(feature = "mlir")]
pub(crate) use {
    tiled::{Tiled, Unrotation},
    work::{MAX_UNROLLED_OPERATIONS, Tiers, Work, loads},
};

//! The GPU schedule: which threads take which elements, the functions that they run, and how a host
//! launches those.
//!
//! A thread takes a few *chunks*, each 4, 8 or 16 neighbouring elements of a row. The threads
//! whose chunks lie in one tile are a *team*, and the rectangle of the tensor that a block of
//! threads takes is a *unit*.

mod arrangement;
mod footprint;
mod handed;
mod kernel;
mod launches;
mod limits;
mod passes;
mod plan;
mod tiled;
mod work;

pub(crate) use footprint::{Across, Footprint, Takes};
#[cfg(feature = "aot")]
pub(crate) use kernel::GpuKernel;
pub(crate) use launches::*;
pub(crate) use plan::*;

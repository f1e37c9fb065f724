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
pub(crate) use arrangement::{Arrangement, Team};
#[cfg(feature = "aot")]
pub(crate) use footprint::Walk;
pub(crate) use footprint::{Across, Footprint};
#[cfg(feature = "mlir")]
pub(crate) use kernel::Schedule;
pub(crate) use plan::*;

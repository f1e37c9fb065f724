//! The CPU schedule: the functions that a kernel has on a CPU, whichever back end compiles them.

pub(crate) mod args;
mod bytes;
pub(crate) mod entry;
mod fit;
mod fused;
pub(crate) mod inline;
mod kernel;
#[cfg(feature = "jit")]
mod narrow;
mod packing;
mod plain;
mod reducer;
mod stack;
mod target;
mod transpose;

#[cfg(feature = "jit")]
pub(crate) use kernel::CpuKernel;
#[cfg(feature = "jit")]
pub(crate) use narrow::MOST_COLUMNS as NARROW_COLUMNS;
#[cfg(feature = "jit")]
pub(crate) use plain::Joinable;
pub(crate) use stack::Frames;
#[cfg(feature = "aot")]
pub(crate) use stack::StackUse;
pub(crate) use target::CpuTarget;

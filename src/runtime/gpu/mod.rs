//! GPU kernels for those who hold device memory, or ship no compiler. `docs/launching.md` is the
//! guide.

mod binary;
mod launch;
mod manifest;
mod memory;
mod plan_check;

pub use binary::GpuBinary;
pub use launch::DeviceCall;
pub use memory::{DeviceBuffer, DeviceTensor, Stream};

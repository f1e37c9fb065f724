//! The safe interface to kernels: it checks every buffer before a back end sees it.

mod cache;
mod call;
mod extras;
#[cfg(feature = "gpu")]
mod gpu;
mod kernel;
mod options;
mod parts;
#[cfg(feature = "cli")]
mod ports;
mod quantized;
mod tensor;

pub use cache::clear_cache;
pub use call::Call;
#[cfg(feature = "gpu")]
pub use gpu::{DeviceBuffer, DeviceCall, DeviceTensor, GpuBinary, Stream};
pub use kernel::{Kernel, KernelBuilder};
pub use options::RunOptions;
pub use parts::Parts;
#[cfg(feature = "cli")]
pub(crate) use ports::PortBytes;
pub use quantized::{Quantized, fake_quantize, quantize};
pub use tensor::{Element, Tensor, TensorMut};

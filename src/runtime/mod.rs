//! Runs kernels. The public calls check every buffer, and hand it to an *engine*: machine code on
//! threads, a GPU's driver, the emulator or the reference evaluator.

mod borrowed;
mod cache;
mod call;
mod choice;
mod decoded;
#[cfg(feature = "gpu")]
pub(crate) mod driver;
#[cfg(feature = "mlir")]
mod emulator;
mod engine;
mod extras;
#[cfg(feature = "gpu")]
mod gpu;
mod groups;
mod kernel;
#[cfg(feature = "jit")]
mod native;
mod options;
mod outputs;
mod parts;
#[cfg(feature = "convert")]
mod ports;
mod quantized;
mod reference;
mod tensor;

pub use call::Call;
#[cfg(feature = "convert")]
pub(crate) use engine::TensorReduction;
#[cfg(feature = "gpu")]
pub use gpu::{DeviceBuffer, DeviceCall, DeviceTensor, GpuBinary, Stream};
pub use kernel::clear_cache;
pub use kernel::{Kernel, KernelBuilder};
pub use options::RunOptions;
pub use parts::Parts;
#[cfg(feature = "convert")]
pub(crate) use ports::PortBytes;
pub use quantized::{Quantized, fake_quantize, quantize};
pub use tensor::{Element, Tensor, TensorMut};

//! What CUDA's driver and HIP's do differently.

use std::ffi::c_uint;

use libloading::Library;

use crate::{Chip, Error, Result};

/// A driver's pointer to something of its own or to a device's memory, or HIP's number for a
/// device.
pub(super) type Handle = usize;
/// A driver's result code; 0 is success.
pub(super) type DriverStatus = c_uint;

/// What a driver says of a device.
#[derive(Clone, Debug)]
pub(crate) struct Description {
    pub name: String,
    /// The architecture in the vendor's words, such as `sm_86`.
    pub architecture: String,
    /// The chips whose kernels the device runs, best first.
    pub chips: Vec<Chip>,
}

/// What the vendors do differently. A *context* is CUDA's, or a device of HIP's.
pub(super) trait Api: Send + Sync {
    fn explain(&self, status: DriverStatus) -> String;

    /// What this thread is bound to, for [`bind`](Self::bind) to restore.
    fn bound(&self) -> Result<Handle>;

    /// # Safety
    ///
    /// The context must be live, or what [`bound`](Self::bound) gave.
    unsafe fn bind(&self, context: Handle) -> Result<()>;

    /// This thread's context, or else the first device's.
    fn current(&self) -> Result<Handle>;

    /// The context that the vendor's runtime uses for the device of this number.
    fn primary(&self, number: i32) -> Result<Handle>;

    /// The bound context's device.
    fn describe(&self) -> Result<Description>;

    /// Loads a module into the bound context.
    ///
    /// # Safety
    ///
    /// The code must be our compiler's, and outlive the module.
    unsafe fn load(&self, code: &[u8]) -> Result<Handle>;

    fn check(&self, call: &str, status: DriverStatus) -> Result<()> {
        if status == 0 {
            Ok(())
        } else {
            Err(Error::Device(format!("{call}: {}", self.explain(status))))
        }
    }
}

/// A function of a library that is never unloaded.
///
/// # Safety
///
/// `F` must be the function's type.
pub(super) unsafe fn function<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for the type.
    let symbol = unsafe { library.get::<F>(name) };
    symbol
        .map(|symbol| *symbol)
        .map_err(|_| format!("the driver lacks `{name}`, so it is too old"))
}

/// A string that a driver wrote into a buffer.
pub(super) fn text_in(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default())
        .trim()
        .to_owned()
}

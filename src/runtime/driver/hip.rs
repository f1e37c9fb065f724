//! What is particular to AMD's HIP runtime: finding it, its devices and its code objects.

use std::ffi::{CStr, c_char, c_int};

use libloading::Library;

use super::api::{Api, Description, DriverStatus, Handle, function, text_in};
use crate::{Chip, Result};

const LIBRARIES: [&str; 5] = [
    "libamdhip64.so",
    "libamdhip64.so.7",
    "libamdhip64.so.6",
    "libamdhip64.so.5",
    "/opt/rocm/lib/libamdhip64.so",
];

/// `hipDeviceProp_t` as HIP 5 has it. Later runtimes keep it for the symbol
/// `hipGetDeviceProperties`, and their headers rename calls to another.
#[repr(C, align(8))]
struct Properties {
    name: [u8; 256],
    _limits: [u8; 140],
    /// `gcnArchName`, such as `gfx942:sramecc+:xnack-`.
    architecture: [u8; 256],
    /// Ample room for the struct's remaining 140 bytes.
    _rest: [u8; 1024],
}

struct Hip {
    error_name: unsafe extern "C" fn(DriverStatus) -> *const c_char,
    get_device: unsafe extern "C" fn(&mut c_int) -> DriverStatus,
    set_device: unsafe extern "C" fn(c_int) -> DriverStatus,
    get_properties: unsafe extern "C" fn(&mut Properties, c_int) -> DriverStatus,
    load_module: unsafe extern "C" fn(&mut Handle, *const u8) -> DriverStatus,
}

pub(super) fn open() -> Result<(&'static Library, Box<dyn Api>), String> {
    // SAFETY: loading the runtime runs only its own initializers.
    let load = |name| unsafe { Library::new(name) }.ok();
    let library = LIBRARIES
        .into_iter()
        .find_map(in_use)
        .or_else(|| LIBRARIES.into_iter().find_map(load));
    let library =
        library.ok_or("AMD's HIP runtime is not installed: libamdhip64.so was not found")?;
    let library = &*Box::leak(Box::new(library));
    // SAFETY: the fields have the types of hip_runtime_api.h.
    let hip = unsafe {
        Hip {
            error_name: function(library, "hipGetErrorName")?,
            get_device: function(library, "hipGetDevice")?,
            set_device: function(library, "hipSetDevice")?,
            get_properties: function(library, "hipGetDeviceProperties")?,
            load_module: function(library, "hipModuleLoadData")?,
        }
    };
    Ok((library, Box::new(hip)))
}

/// The library, if the process has loaded it. The caller's streams mean nothing to a second copy of
/// HIP.
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
fn in_use(name: &str) -> Option<Library> {
    use libloading::os::unix;
    const RTLD_NOLOAD: c_int = 4;
    // SAFETY: nothing is loaded, so no initializer runs.
    unsafe { unix::Library::open(Some(name), unix::RTLD_LAZY | RTLD_NOLOAD) }
        .ok()
        .map(Library::from)
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
fn in_use(_: &str) -> Option<Library> {
    None
}

impl Api for Hip {
    fn explain(&self, status: DriverStatus) -> String {
        // SAFETY: the runtime gives a static string for any status.
        unsafe { CStr::from_ptr((self.error_name)(status)) }
            .to_string_lossy()
            .into_owned()
    }

    fn bound(&self) -> Result<Handle> {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        self.check("hipGetDevice", unsafe { (self.get_device)(&mut device) })?;
        Ok(device as Handle)
    }

    unsafe fn bind(&self, device: Handle) -> Result<()> {
        // SAFETY: the runtime checks the number.
        self.check("hipSetDevice", unsafe {
            (self.set_device)(device as c_int)
        })
    }

    fn current(&self) -> Result<Handle> {
        self.bound()
    }

    fn primary(&self, number: i32) -> Result<Handle> {
        Ok(number as Handle)
    }

    fn describe(&self) -> Result<Description> {
        let device = self.bound()? as c_int;
        let mut properties = Properties {
            name: [0; _],
            _limits: [0; _],
            architecture: [0; _],
            _rest: [0; _],
        };
        // SAFETY: the struct is at least as large as the runtime's.
        self.check("hipGetDeviceProperties", unsafe {
            (self.get_properties)(&mut properties, device)
        })?;
        let architecture = text_in(&properties.architecture)
            .split(':')
            .next()
            .unwrap_or_default()
            .to_owned();
        let chips = Chip::ALL
            .iter()
            .copied()
            .filter(|chip| chip.name() == architecture)
            .collect();
        Ok(Description {
            name: text_in(&properties.name),
            architecture,
            chips,
        })
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Handle> {
        let mut module = 0;
        // SAFETY: the code is a whole ELF file, which states its own length, and it outlives the
        // module.
        self.check("hipModuleLoadData", unsafe {
            (self.load_module)(&mut module, code.as_ptr())
        })?;
        Ok(module)
    }
}

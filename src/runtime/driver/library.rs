//! A vendor's driver, found at run time. The calls that CUDA and HIP declare alike are one table.

use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;

use super::api::{Api, DriverStatus, Handle, function};
use super::{cuda, hip};
use crate::chip::Vendor;
use crate::{Backend, Error, Result};

macro_rules! calls {
    ($($call:ident = $cuda:literal | $hip:literal ($($argument:ident: $type:ty),*);)*) => {
        pub(super) struct Driver {
            pub vendor: Vendor,
            pub api: Box<dyn Api>,
            $($call: unsafe extern "C" fn($($type),*) -> DriverStatus,)*
        }

        impl Driver {
            fn new(vendor: Vendor, library: &'static Library, api: Box<dyn Api>) -> Result<Self, String> {
                // SAFETY: the types are those of both vendors' headers.
                unsafe { Ok(Self { vendor, api, $($call: function(library, spelling(vendor, $cuda, $hip))?,)* }) }
            }

            $(
                /// # Safety
                ///
                /// As the vendor documents, with the right context bound.
                #[allow(clippy::too_many_arguments, reason = "the driver's own")]
                pub unsafe fn $call(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the caller's promise.
                    self.api.check(spelling(self.vendor, $cuda, $hip), unsafe { (self.$call)($($argument),*) })
                }
            )*
        }
    };
}

calls! {
    initialize = "cuInit" | "hipInit" (flags: c_uint);
    count_devices = "cuDeviceGetCount" | "hipGetDeviceCount" (count: &mut i32);

    memory = "cuMemGetInfo_v2" | "hipMemGetInfo" (free: &mut usize, total: &mut usize);
    allocate = "cuMemAlloc_v2" | "hipMalloc" (address: &mut Handle, bytes: usize);
    free = "cuMemFree_v2" | "hipFree" (address: Handle);
    upload = "cuMemcpyHtoD_v2" | "hipMemcpyHtoD" (to: Handle, from: *const u8, bytes: usize);
    download = "cuMemcpyDtoH_v2" | "hipMemcpyDtoH" (to: *mut u8, from: Handle, bytes: usize);
    copy = "cuMemcpyDtoDAsync_v2" | "hipMemcpyDtoDAsync" (to: Handle, from: Handle, bytes: usize, stream: Handle);
    fill = "cuMemsetD8Async" | "hipMemsetD8Async" (to: Handle, byte: u8, bytes: usize, stream: Handle);

    find_function = "cuModuleGetFunction" | "hipModuleGetFunction"
        (function: &mut Handle, module: Handle, name: *const std::ffi::c_char);
    unload = "cuModuleUnload" | "hipModuleUnload" (module: Handle);
    launch = "cuLaunchKernel" | "hipModuleLaunchKernel" (
        function: Handle,
        blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void
    );

    create_stream = "cuStreamCreate" | "hipStreamCreateWithFlags" (stream: &mut Handle, flags: c_uint);
    destroy_stream = "cuStreamDestroy_v2" | "hipStreamDestroy" (stream: Handle);
    synchronize = "cuStreamSynchronize" | "hipStreamSynchronize" (stream: Handle);

    begin_capture = "cuStreamBeginCapture_v2" | "hipStreamBeginCapture" (stream: Handle, mode: c_uint);
    end_capture = "cuStreamEndCapture" | "hipStreamEndCapture" (stream: Handle, graph: &mut Handle);
    destroy_graph = "cuGraphDestroy" | "hipGraphDestroy" (graph: Handle);
    instantiate = "cuGraphInstantiateWithFlags" | "hipGraphInstantiateWithFlags"
        (instance: &mut Handle, graph: Handle, flags: u64);
    launch_instance = "cuGraphLaunch" | "hipGraphLaunch" (instance: Handle, stream: Handle);
    destroy_instance = "cuGraphExecDestroy" | "hipGraphExecDestroy" (instance: Handle);
}

fn spelling(vendor: Vendor, cuda: &'static str, hip: &'static str) -> &'static str {
    if vendor == Vendor::Nvidia { cuda } else { hip }
}

impl Driver {
    /// The vendor's driver, if it has a device. The first answer stands for the life of the
    /// process.
    pub fn get(vendor: Vendor) -> Result<&'static Self> {
        static DRIVERS: [OnceLock<Result<Driver, String>>; 2] = [const { OnceLock::new() }; 2];
        let driver = DRIVERS[vendor as usize].get_or_init(|| Self::start(vendor));
        driver
            .as_ref()
            .map_err(|reason| unavailable(vendor, reason.clone()))
    }

    fn start(vendor: Vendor) -> Result<Self, String> {
        let (library, api) = if vendor == Vendor::Nvidia {
            cuda::open()?
        } else {
            hip::open()?
        };
        let driver = Self::new(vendor, library, api)?;
        let mut count = 0;
        // SAFETY: the flags must be 0, and neither call needs a context.
        match unsafe {
            driver
                .initialize(0)
                .and_then(|()| driver.count_devices(&mut count))
        } {
            Ok(()) if count > 0 => Ok(driver),
            Err(Error::Device(cause)) => {
                Err(format!("the driver finds no GPU that it can use ({cause})"))
            }
            _ => Err("the driver finds no GPU".to_owned()),
        }
    }
}

pub(crate) fn backend_of(vendor: Vendor) -> Backend {
    if vendor == Vendor::Nvidia {
        Backend::Cuda
    } else {
        Backend::Hip
    }
}

pub(super) fn unavailable(vendor: Vendor, reason: String) -> Error {
    Error::Unavailable {
        backend: backend_of(vendor),
        reason,
    }
}

//! What is particular to NVIDIA's driver: contexts, compute capabilities and the JIT.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use libloading::Library;

use super::api::{Api, Description, DriverStatus, Handle, function, text_in};
use crate::chip::Reach;
use crate::{Chip, Error, Result};

/// The name under which the driver installs itself. A plain `libcuda.so` may be the toolkit's stub
/// for linkers.
const LIBRARY: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};
const LOG_BYTES: usize = 4096;

// The numbers of cuda.h.
const CUDA_ERROR_STUB_LIBRARY: DriverStatus = 34;
const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_uint = 75;
const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_uint = 76;
const CU_JIT_ERROR_LOG_BUFFER: c_uint = 5;
const CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_uint = 6;

/// Declares the driver's functions, and finds them by their names.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case, reason = "the driver's own names")]
        struct CudaFunctions {
            $($name: unsafe extern "C" fn($($argument),*) -> DriverStatus,)*
        }

        impl CudaFunctions {
            fn find(library: &'static Library) -> Result<Self, String> {
                // SAFETY: the types are those of cuda.h.
                unsafe { Ok(Self { $($name: function(library, stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    cuGetErrorName(DriverStatus, &mut *const c_char);
    cuGetErrorString(DriverStatus, &mut *const c_char);
    cuCtxGetCurrent(&mut Handle);
    cuCtxSetCurrent(Handle);
    cuCtxGetDevice(&mut c_int);
    cuDeviceGet(&mut c_int, c_int);
    cuDeviceGetAttribute(&mut c_int, c_uint, c_int);
    cuDeviceGetName(*mut u8, c_int, c_int);
    cuDevicePrimaryCtxRetain(&mut Handle, c_int);
    cuModuleLoadDataEx(&mut Handle, *const u8, c_uint, *mut c_uint, *mut *mut u8);
}

struct Cuda {
    functions: CudaFunctions,
    /// The primary contexts that were needed, by their devices' numbers. None is ever released.
    primaries: Mutex<BTreeMap<i32, Handle>>,
}

pub(super) fn open() -> Result<(&'static Library, Box<dyn Api>), String> {
    // SAFETY: loading the driver runs only its own initializers.
    let library = unsafe { Library::new(LIBRARY) }
        .map_err(|_| format!("NVIDIA's driver is not installed: {LIBRARY} was not found"))?;
    let library = &*Box::leak(Box::new(library));
    Ok((
        library,
        Box::new(Cuda {
            functions: CudaFunctions::find(library)?,
            primaries: Mutex::default(),
        }),
    ))
}

macro_rules! call {
    ($cuda:ident.$function:ident($($argument:expr),*)) => {
        $cuda.check(stringify!($function), ($cuda.functions.$function)($($argument),*))
    };
}

impl Api for Cuda {
    fn explain(&self, status: DriverStatus) -> String {
        let texts = [
            self.functions.cuGetErrorName,
            self.functions.cuGetErrorString,
        ]
        .map(|explain| {
            let mut text = ptr::null();
            // SAFETY: on success the driver points to a static string.
            unsafe {
                (explain(status, &mut text) == 0).then(|| CStr::from_ptr(text).to_string_lossy())
            }
        });
        match texts {
            _ if status == CUDA_ERROR_STUB_LIBRARY => {
                format!(
                    "{LIBRARY} is a link to the toolkit's stub: take its folder off the library path"
                )
            }
            [Some(name), Some(meaning)] => format!("{name}, {meaning}"),
            _ => format!("error {status}"),
        }
    }

    fn bound(&self) -> Result<Handle> {
        let mut context = 0;
        // SAFETY: the call only writes the handle.
        unsafe { call!(self.cuCtxGetCurrent(&mut context))? };
        Ok(context)
    }

    unsafe fn bind(&self, context: Handle) -> Result<()> {
        // SAFETY: the context is live, or null, which unbinds the thread.
        unsafe { call!(self.cuCtxSetCurrent(context)) }
    }

    fn current(&self) -> Result<Handle> {
        let bound = self.bound()?;
        if bound == 0 {
            self.primary(0)
        } else {
            Ok(bound)
        }
    }

    fn primary(&self, number: i32) -> Result<Handle> {
        let mut retained = self
            .primaries
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(&context) = retained.get(&number) {
            return Ok(context);
        }
        let mut device = 0;
        let mut context = 0;
        // SAFETY: the calls only write those two.
        unsafe {
            call!(self.cuDeviceGet(&mut device, number))?;
            call!(self.cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        Ok(*retained.entry(number).or_insert(context))
    }

    fn describe(&self) -> Result<Description> {
        let [mut device, mut major, mut minor] = [0; 3];
        let mut name = [0_u8; 256];
        // SAFETY: the pointers are to locals, and the length is the name's.
        unsafe {
            call!(self.cuCtxGetDevice(&mut device))?;
            call!(self.cuDeviceGetAttribute(
                &mut major,
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                device
            ))?;
            call!(self.cuDeviceGetAttribute(
                &mut minor,
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                device
            ))?;
            call!(self.cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device))?;
        }
        let chips = Chip::ALL
            .iter()
            .rev()
            .copied()
            .filter(|&chip| runs(chip, major * 10 + minor))
            .collect();
        Ok(Description {
            name: text_in(&name),
            architecture: format!("sm_{major}{minor}"),
            chips,
        })
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Handle> {
        let ptx = [code, &[0]].concat();
        let mut log = vec![0_u8; LOG_BYTES];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // A number is passed in place of a pointer.
        let mut values = [log.as_mut_ptr(), ptr::without_provenance_mut(LOG_BYTES)];
        let mut module = 0;
        // SAFETY: the text ends in a zero, and the log is as long as the second option says.
        let loaded = unsafe {
            call!(self.cuModuleLoadDataEx(
                &mut module,
                ptx.as_ptr(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
        };
        match (loaded, text_in(&log)) {
            (Err(Error::Device(cause)), log) if !log.is_empty() => Err(Error::Device(format!(
                "{cause}. The driver's compiler says:\n{log}"
            ))),
            (loaded, _) => loaded.map(|()| module),
        }
    }
}

/// Whether a device runs a chip's PTX: `sm_90` from 9.0 on, `sm_100f` on any 10.x, and `sm_100a`
/// only on 10.0.
fn runs(chip: Chip, capability: i32) -> bool {
    chip.ptx_target().is_some_and(|(own, reach)| match reach {
        Reach::AllLater => capability >= own,
        Reach::Family => capability >= own && capability / 10 == own / 10,
        Reach::Exact => capability == own,
    })
}

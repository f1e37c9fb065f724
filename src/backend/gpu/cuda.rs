//! What is particular to NVIDIA's driver: contexts, compute capabilities and the JIT.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute, CUjit_option};
use libloading::Library;

use super::api::{Api, Description, Handle, Status, function, text_in};
use crate::chip::Vendor;
use crate::{Chip, Error, Result};

/// What this file calls through cudarc, which panics if one is missing.
const SYMBOLS: [&str; 8] = [
    "cuCtxGetCurrent",
    "cuCtxSetCurrent",
    "cuCtxGetDevice",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDeviceGetName",
    "cuDevicePrimaryCtxRetain",
    "cuModuleLoadDataEx",
];
const LOG_BYTES: usize = 4096;

/// Declared here because it takes any status, and cudarc's enum only those that it knows.
type Explain = unsafe extern "C" fn(Status, &mut *const c_char) -> Status;

struct Cuda {
    name_and_meaning: [Explain; 2],
    /// The primary contexts that were needed, by their devices' numbers. None is ever released.
    primaries: Mutex<BTreeMap<i32, Handle>>,
}

pub(super) fn open() -> Result<(&'static Library, Box<dyn Api>), String> {
    // SAFETY: loading the driver runs only its own initializers.
    let library = unsafe { sys::is_culib_present().then(|| sys::culib()) }
        .ok_or("NVIDIA's driver is not installed: libcuda.so.1 was not found")?;
    for name in SYMBOLS {
        // SAFETY: the pointer is not used.
        unsafe { function::<*const c_void>(library, name)? };
    }
    // SAFETY: both have this type in cuda.h.
    let name_and_meaning =
        unsafe { [function(library, "cuGetErrorName")?, function(library, "cuGetErrorString")?] };
    Ok((library, Box::new(Cuda { name_and_meaning, primaries: Mutex::default() })))
}

macro_rules! call {
    ($cuda:ident.$function:ident($($argument:expr),*)) => {
        $cuda.check(stringify!($function), sys::$function($($argument),*) as Status)
    };
}

impl Api for Cuda {
    fn explain(&self, status: Status) -> String {
        let texts = self.name_and_meaning.map(|explain| {
            let mut text = ptr::null();
            // SAFETY: on success the driver points to a static string.
            unsafe { (explain(status, &mut text) == 0).then(|| CStr::from_ptr(text).to_string_lossy()) }
        });
        match texts {
            _ if status == sys::CUresult::CUDA_ERROR_STUB_LIBRARY as Status => {
                "the toolkit's stub of libcuda.so was loaded: take its folder off the library path".to_owned()
            }
            [Some(name), Some(meaning)] => format!("{name}, {meaning}"),
            _ => format!("error {status}"),
        }
    }

    fn bound(&self) -> Result<Handle> {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(self.cuCtxGetCurrent(&mut context))? };
        Ok(context as Handle)
    }

    unsafe fn bind(&self, context: Handle) -> Result<()> {
        // SAFETY: the context is live, or null, which unbinds the thread.
        unsafe { call!(self.cuCtxSetCurrent(context as sys::CUcontext)) }
    }

    fn current(&self) -> Result<Handle> {
        let bound = self.bound()?;
        if bound == 0 { self.primary(0) } else { Ok(bound) }
    }

    fn primary(&self, number: i32) -> Result<Handle> {
        let mut retained = self.primaries.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&context) = retained.get(&number) {
            return Ok(context);
        }
        let (mut device, mut context) = (0, ptr::null_mut());
        // SAFETY: the pointers are to locals.
        unsafe {
            call!(self.cuDeviceGet(&mut device, number))?;
            call!(self.cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        Ok(*retained.entry(number).or_insert(context as Handle))
    }

    fn describe(&self) -> Result<Description> {
        use CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
        };
        let (mut device, mut major, mut minor, mut name) = (0, 0, 0, [0_u8; 256]);
        // SAFETY: the pointers are to locals, and the length is the name's.
        unsafe {
            call!(self.cuCtxGetDevice(&mut device))?;
            call!(self.cuDeviceGetAttribute(&mut major, MAJOR, device))?;
            call!(self.cuDeviceGetAttribute(&mut minor, MINOR, device))?;
            call!(self.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        }
        let chips = Chip::ALL.iter().rev().copied().filter(|&chip| runs(chip, major * 10 + minor)).collect();
        Ok(Description { name: text_in(&name), architecture: format!("sm_{major}{minor}"), chips })
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Handle> {
        let (ptx, mut log, mut module) = ([code, &[0]].concat(), vec![0_u8; LOG_BYTES], ptr::null_mut());
        let mut options =
            [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // A number is passed in place of a pointer.
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES)];
        let (image, options, values) = (ptx.as_ptr().cast(), options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the text ends in a zero, and the log is as long as the second option says.
        let loaded = unsafe { call!(self.cuModuleLoadDataEx(&mut module, image, 2, options, values)) };
        match (loaded, text_in(&log)) {
            (Err(Error::Device(cause)), log) if !log.is_empty() => {
                Err(Error::Device(format!("{cause}. The driver's compiler says:\n{log}")))
            }
            (loaded, _) => loaded.map(|()| module as Handle),
        }
    }
}

/// PTX for `sm_90` compiles for any device from 9.0 on, and PTX for `sm_100a` only for 10.0.
fn runs(chip: Chip, capability: i32) -> bool {
    let target = chip.capabilities().processor.trim_start_matches("sm_");
    let is_enough = |own: i32| if target.ends_with('a') { capability == own } else { capability >= own };
    chip.vendor() == Vendor::Nvidia && target.trim_end_matches('a').parse().is_ok_and(is_enough)
}

//! A GPU in one context, and the kernels that are loaded on it. Any thread may use them: each call
//! binds the context, and then restores the thread's own.

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;

use super::api::{Description, Handle};
use super::library::{Driver, backend_of, unavailable};
use super::{ChipCode, GpuEngine, Module};
use crate::chip::Vendor;
use crate::schedule::gpu::{Entry, Launch, LaunchArgs};
use crate::{Chip, Error, Result};

/// The markers of `hipModuleLaunchKernel`'s `extra`, from `HIP_LAUNCH_PARAM_BUFFER_POINTER` on.
const HIP_MARKERS: [*mut c_void; 3] = [
    ptr::without_provenance_mut(1),
    ptr::without_provenance_mut(2),
    ptr::without_provenance_mut(3),
];

#[derive(Clone, Copy)]
pub(crate) struct Device {
    driver: &'static Driver,
    context: Handle,
}

impl Device {
    /// The device of this thread's context, or else the first.
    pub fn current(vendor: Vendor) -> Result<Self> {
        let driver = Driver::get(vendor)?;
        let context = driver
            .api
            .current()
            .map_err(|error| unavailable(vendor, error.to_string()))?;
        Ok(Self { driver, context })
    }

    /// The device that the vendor's runtime knows by this number, in the context that the runtime
    /// uses.
    pub fn numbered(vendor: Vendor, number: i32) -> Result<Self> {
        let driver = Driver::get(vendor)?;
        let context = driver
            .api
            .primary(number)
            .map_err(|error| unavailable(vendor, error.to_string()))?;
        Ok(Self { driver, context })
    }

    /// Runs `work` with this device as the [current](Self::current) one.
    pub fn while_bound<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.enter(|_| work())
    }

    /// A number that tells one vendor's contexts apart.
    pub fn id(&self) -> usize {
        self.context
    }

    pub fn describe(&self) -> Result<Description> {
        self.enter(|driver| driver.api.describe())
    }

    /// The chip whose kernels suit the device best.
    pub fn chip(&self) -> Result<Chip> {
        let vendor = self.driver.vendor;
        let Description {
            name,
            architecture,
            chips,
        } = self.describe()?;
        chips.first().copied().ok_or_else(|| {
            let known = names(Chip::ALL.iter().filter(|chip| chip.vendor() == vendor));
            unavailable(
                vendor,
                format!("{name} is an {architecture}, and there are kernels only for {known}"),
            )
        })
    }

    pub fn free_bytes(&self) -> Result<usize> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the call only writes the two numbers.
        self.enter(|driver| unsafe { driver.memory(&mut free, &mut total) })?;
        Ok(free)
    }

    pub fn load(self, binary: &ChipCode) -> Result<GpuEngine> {
        let Description {
            name,
            architecture,
            chips,
        } = self.describe()?;
        if !chips.contains(&binary.chip) {
            let chip = binary.chip;
            let best = self.chip()?;
            let reason = format!(
                "the kernel is for {chip}, which {name} ({architecture}) cannot run: compile it for {best}"
            );
            return Err(Error::Unavailable {
                backend: backend_of(self.driver.vendor),
                reason,
            });
        }
        // SAFETY: a binary is our compiler's, and `Loaded` keeps its code.
        let module = self.enter(|driver| unsafe { driver.api.load(&binary.code) })?;
        let mut loaded = Loaded {
            device: self,
            module,
            functions: Vec::new(),
            words: binary.plan.words(),
            _code: binary.code.clone(),
        };
        for entry in binary.plan.entries() {
            let symbol = CString::new(entry.symbol()).unwrap_or_default();
            let mut function = 0;
            // Finding a function also ends a driver's lazy loading, which must not happen in a
            // launch.
            // SAFETY: the module is loaded, and the name ends in a zero.
            self.enter(|driver| unsafe {
                driver.find_function(&mut function, module, symbol.as_ptr())
            })?;
            loaded.functions.push((entry, function));
        }
        Ok(GpuEngine {
            plan: binary.plan.clone(),
            module: Box::new(loaded),
        })
    }

    pub(super) fn enter<T>(&self, work: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        let api = &self.driver.api;
        let previous = self.driver.api.bound()?;
        if previous == self.context {
            return work(self.driver);
        }
        // SAFETY: a context outlives the kernels in it, as `Backend::Cuda` asks of its users.
        unsafe { api.bind(self.context)? };
        let result = work(self.driver);
        // SAFETY: the thread was bound to it just now.
        let restored = unsafe { api.bind(previous) };
        result.and_then(|value| restored.map(|()| value))
    }
}

fn names<'a>(chips: impl Iterator<Item = &'a Chip>) -> String {
    chips.map(|chip| chip.name()).collect::<Vec<_>>().join(", ")
}

struct Loaded {
    device: Device,
    module: Handle,
    functions: Vec<(Entry, Handle)>,
    /// How many parameters each takes.
    words: usize,
    _code: Arc<[u8]>,
}

impl Module for Loaded {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the call only writes the address.
        let allocate = |driver: &Driver| unsafe { driver.allocate(&mut address, bytes) };
        self.device.enter(allocate)?;
        Ok(address as u64)
    }

    unsafe fn free(&self, address: u64) {
        // A device that fails here has failed the call that used the memory too.
        // SAFETY: the memory is ours, and the wait ends its use, which CUDA does not promise of
        // freeing.
        let _ = self
            .device
            .enter(|driver| unsafe { driver.synchronize(0).and(driver.free(address as Handle)) });
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the device's side.
        self.device
            .enter(|driver| unsafe { driver.upload(to as Handle, from.as_ptr(), from.len()) })
    }

    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: the caller vouches for the device's side.
        self.device
            .enter(|driver| unsafe { driver.download(to.as_mut_ptr(), from as Handle, to.len()) })
    }

    unsafe fn launch(&self, launch: &Launch, stream: usize) -> Result<()> {
        let Launch {
            entry,
            blocks: [x, y, z],
            threads,
            args,
        } = *launch;
        let found = self.functions.iter().find(|(own, _)| *own == entry);
        let &(_, function) =
            found.ok_or_else(|| Error::Device(format!("there is no {}", entry.symbol())))?;

        let mut words = args.words();
        let mut bytes = size_of_val(&words[..self.words]);
        let first = words.as_mut_ptr();
        let mut each: [_; LaunchArgs::WORDS] =
            std::array::from_fn(|index| first.wrapping_add(index).cast());
        let [buffer, size, end] = HIP_MARKERS;
        let mut packed = [buffer, first.cast(), size, (&raw mut bytes).cast(), end];
        // HIP documents only the second way to pass parameters.
        let (parameters, extra) = match self.device.driver.vendor {
            Vendor::Nvidia => (each.as_mut_ptr(), ptr::null_mut()),
            Vendor::Amd => (ptr::null_mut(), packed.as_mut_ptr()),
        };
        // SAFETY: the caller vouches for the launch, and the driver copies the parameters before it
        // returns.
        self.device.enter(|driver| unsafe {
            driver.launch(
                function, x, y, z, threads, 1, 1, 0, stream, parameters, extra,
            )
        })
    }

    unsafe fn zero(&self, address: u64, bytes: usize, stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the memory and the stream.
        self.device
            .enter(|driver| unsafe { driver.fill(address as Handle, 0, bytes, stream) })
    }

    fn device(&self) -> Option<Device> {
        Some(self.device)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and whoever launched it has waited for it.
        let _ = self
            .device
            .enter(|driver| unsafe { driver.unload(self.module) });
    }
}

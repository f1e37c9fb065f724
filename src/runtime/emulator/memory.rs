//! The emulated device's global memory.

use std::cell::UnsafeCell;
use std::sync::Arc;

/// The bits of an offset. Higher ones number the allocation, so a stray access hits no other.
const OFFSET_BITS: u32 = 40;
/// Every allocation soon crosses a multiple of 2^32, where a sum of 32 bits would lose its carry.
const FIRST_OFFSET: u64 = (1 << 33) - LINE as u64;
/// The host's code uses the alignment that an access claims, so the host's addresses need it too.
const LINE: usize = 256;

/// Bytes that kernels read and write through pointers.
pub(super) struct Allocation {
    /// The backing memory, a line larger than `bytes` so that the start can be aligned.
    storage: Box<[UnsafeCell<u8>]>,
    bytes: usize,
}

// SAFETY: as on a device, it is for the callers of `Module` to keep two threads off the same bytes.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// A zeroed allocation. The system maps a large one only where it is touched.
    pub fn zeroed(bytes: usize) -> Result<Self, String> {
        let storage = bytemuck::try_zeroed_slice_box(bytes.saturating_add(LINE));
        storage
            .map(|storage| Self { storage, bytes })
            .map_err(|()| format!("no memory for {bytes} bytes"))
    }

    pub fn junk(bytes: usize) -> Result<Self, String> {
        let mut allocation = Self::zeroed(bytes)?;
        allocation.spoil();
        Ok(allocation)
    }

    /// Fills the allocation with varying bytes, huge as floats and integers, that win any
    /// reduction.
    pub fn spoil(&mut self) {
        for (index, byte) in self.storage.iter_mut().enumerate() {
            *byte.get_mut() = 0x7b - (index % 3) as u8;
        }
    }

    /// The host's address of `bytes` bytes from `offset` on, if they are all inside.
    pub fn find(&self, offset: u64, bytes: usize) -> Option<*mut u8> {
        let offset = usize::try_from(offset).ok()?;
        let start = UnsafeCell::raw_get(self.storage.as_ptr());
        let padding = start.addr().wrapping_neg() % LINE;
        (offset.checked_add(bytes)? <= self.bytes).then(|| start.wrapping_add(padding + offset))
    }
}

#[derive(Clone, Default)]
pub(super) struct Memory(Vec<Option<Arc<Allocation>>>);

impl Memory {
    /// Returns the device's address of the allocation.
    pub fn insert(&mut self, allocation: Allocation) -> u64 {
        let index = self
            .0
            .iter()
            .position(Option::is_none)
            .unwrap_or(self.0.len());
        self.0.resize(self.0.len().max(index + 1), None);
        self.0[index] = Some(Arc::new(allocation));
        (index as u64) << OFFSET_BITS | FIRST_OFFSET
    }

    pub fn remove(&mut self, address: u64) {
        self.0[(address >> OFFSET_BITS) as usize] = None;
    }

    /// Translates the device's address of `bytes` bytes to the host's.
    pub fn find(&self, address: u64, bytes: usize) -> Result<*mut u8, String> {
        let Some(Some(allocation)) = self.0.get((address >> OFFSET_BITS) as usize) else {
            return Err(format!("address {address:#x} is outside every allocation"));
        };
        let offset = (address % (1 << OFFSET_BITS)).wrapping_sub(FIRST_OFFSET);
        allocation.find(offset, bytes).ok_or_else(|| {
            let offset = offset.cast_signed();
            let size = allocation.bytes;
            format!("{bytes} bytes at offset {offset} are outside an allocation of {size}")
        })
    }
}

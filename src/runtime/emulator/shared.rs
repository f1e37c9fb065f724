//! A block's shared memory, and who has touched each byte of it since the last barrier.

use super::memory::Allocation;

/// The bits of an offset. An address's higher bits number its array.
const OFFSET_BITS: u32 = 24;

/// One of a kernel's arrays in shared memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct SharedArray {
    pub bytes: usize,
    pub alignment: u64,
}

impl SharedArray {
    /// The array's offset, which has the declared alignment and no more.
    fn offset(self) -> u64 {
        (1 << (OFFSET_BITS - 1)) + self.alignment
    }

    /// The array's address, if it is the kernel's array number `index`.
    pub fn address(self, index: usize) -> u64 {
        (index as u64) << OFFSET_BITS | self.offset()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Touch {
    Read,
    /// A write, atomic or not. If several threads write one byte, their order decides it.
    Write,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Threads {
    #[default]
    None,
    One(u32),
    Several,
}

#[derive(Clone, Copy, Default)]
struct History {
    interval: u64,
    readers: Threads,
    writers: Threads,
}

pub(super) struct Shared {
    arrays: Vec<(SharedArray, Allocation, Vec<History>)>,
    /// Counts the barriers, so that passing one need not clear the histories.
    interval: u64,
}

impl Shared {
    pub fn new(arrays: &[SharedArray]) -> Result<Self, String> {
        let with_state = |&array: &SharedArray| {
            Ok((
                array,
                Allocation::zeroed(array.bytes)?,
                vec![History::default(); array.bytes],
            ))
        };
        Ok(Self {
            arrays: arrays
                .iter()
                .map(with_state)
                .collect::<Result<_, String>>()?,
            interval: 0,
        })
    }

    pub fn start_block(&mut self) {
        self.arrays
            .iter_mut()
            .for_each(|(_, allocation, _)| allocation.spoil());
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.interval += 1;
    }

    /// The host's address of an access, unless the access is out of bounds or races with another
    /// thread's.
    pub fn touch(
        &mut self,
        thread: u32,
        touch: Touch,
        address: u64,
        bytes: usize,
    ) -> Result<*mut u8, String> {
        let Some((array, allocation, histories)) =
            self.arrays.get_mut((address >> OFFSET_BITS) as usize)
        else {
            return Err(format!(
                "address {address:#x} is outside every shared array"
            ));
        };
        let offset = (address % (1 << OFFSET_BITS)).wrapping_sub(array.offset());
        let pointer = allocation.find(offset, bytes).ok_or_else(|| {
            let offset = offset.cast_signed();
            let size = array.bytes;
            format!("{bytes} bytes at offset {offset} are outside a shared array of {size}")
        })?;
        let is_alone = |threads| threads == Threads::None || threads == Threads::One(thread);
        for history in &mut histories[offset as usize..][..bytes] {
            if history.interval != self.interval {
                *history = History {
                    interval: self.interval,
                    ..History::default()
                };
            }
            let (own, opposed, verb) = match touch {
                Touch::Read => (&mut history.readers, history.writers, "wrote"),
                Touch::Write => (&mut history.writers, history.readers, "read"),
            };
            if !is_alone(opposed) {
                return Err(format!(
                    "another thread {verb} shared offset {offset} with no barrier since"
                ));
            }
            *own = if is_alone(*own) {
                Threads::One(thread)
            } else {
                Threads::Several
            };
        }
        Ok(pointer)
    }
}

//! What a running GPU thread can ask of the host.

use std::cell::RefCell;

use corosensei::Yielder;

use super::memory::Memory;
use super::shared::{Shared, Touch};

/// The most operands that an instruction has, its site included.
pub(super) const OPERANDS: usize = 5;

/// Stands in for an instruction. Operands and the result are bits, extended with zeros.
pub(super) type Host = extern "C" fn(&EmulatedThread, u64, u64, u64, u64, u64) -> u64;

/// A [`Host`], written as a closure over the thread and the leading operands.
macro_rules! host {
    (|$thread:pat_param $(, $operand:pat_param)*| $body:expr) => {{
        extern "C" fn host(thread: &EmulatedThread, a: u64, b: u64, c: u64, d: u64, e: u64) -> u64 {
            let $thread = thread;
            let [$($operand,)* ..] = [a, b, c, d, e];
            $body
        }
        host as Host
    }};
}
pub(super) use host;

/// Why a thread has stopped. A site tells one instruction of the module from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The thread offers a value to its warp, and waits for that of the lane `source`.
    Shuffle {
        site: u64,
        value: u32,
        source: u32,
    },
    /// The thread waits for a mask of the lanes that vote yes.
    Vote {
        site: u64,
        yes: bool,
    },
    Barrier {
        site: u64,
    },
    Finished,
    /// The thread never resumes, and [`Block::fault`] says why.
    Faulted,
}

/// What the threads of a block have in common.
pub(super) struct Block<'a> {
    pub warp: u32,
    pub memory: &'a Memory,
    pub shared: RefCell<Shared>,
    pub fault: RefCell<String>,
}

pub(super) struct EmulatedThread<'a> {
    pub index: u32,
    pub block_index: [u32; 3],
    pub block: &'a Block<'a>,
    pub yielder: &'a Yielder<u64, Stop>,
}

impl EmulatedThread<'_> {
    pub fn lane(&self) -> u32 {
        self.index % self.block.warp
    }

    /// Lets the other threads run until this one has its answer.
    pub fn wait(&self, stop: Stop) -> u64 {
        self.yielder.suspend(stop)
    }

    /// Ends the launch. The thread's stack is abandoned, so callers should hold nothing that needs
    /// dropping.
    pub fn fail(&self, fault: String) -> ! {
        self.block.fault.replace(fault);
        loop {
            self.wait(Stop::Faulted);
        }
    }

    fn checked(&self, address: u64, alignment: u64, found: Result<*mut u8, String>) -> u64 {
        let pointer = found.unwrap_or_else(|fault| self.fail(fault));
        // A shared array's copy on the host is aligned differently.
        let host = pointer.expose_provenance() as u64;
        if !(address | host).is_multiple_of(alignment) {
            self.fail(format!(
                "an access claims an alignment of {alignment}, which {address:#x} may lack"
            ));
        }
        host
    }
}

/// Takes an access's address, size and claimed alignment, and gives the host's address.
pub(super) fn global_access() -> Host {
    host!(|thread, address, bytes, alignment| {
        thread.checked(
            address,
            alignment,
            thread.block.memory.find(address, bytes as usize),
        )
    })
}

/// As [`global_access`], for shared memory. A further operand says whether the access writes.
pub(super) fn shared_access() -> Host {
    host!(|thread, address, bytes, alignment, writes| {
        let touch = if writes == 0 {
            Touch::Read
        } else {
            Touch::Write
        };
        let found =
            thread
                .block
                .shared
                .borrow_mut()
                .touch(thread.index, touch, address, bytes as usize);
        thread.checked(address, alignment, found)
    })
}

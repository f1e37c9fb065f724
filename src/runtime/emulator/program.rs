//! One entry of a GPU module, compiled for the host.

use std::ptr::{self, NonNull};

use super::rewrite;
use super::shared::SharedArray;
use super::thread::EmulatedThread;
use crate::emit::mlir::jit::{Jit, WRAPPER};
use crate::emit::mlir::pipeline::{Session, on_large_stack};
use crate::schedule::gpu::LaunchArgs;
use crate::{Chip, Result};

/// The entry's wrapper, which takes its arguments in an array.
type Packed = unsafe extern "C" fn(*const u64);

pub(super) struct HostCode {
    pub most_threads: u32,
    pub shared: Vec<SharedArray>,
    /// The stack that one thread needs.
    pub stack_bytes: usize,
    function: Packed,
    _code: Jit,
}

impl HostCode {
    pub fn compile(text: &str, lowering: &str, symbol: &str, chip: Chip) -> Result<Self> {
        on_large_stack(|| Self::compile_here(text, lowering, symbol, chip))
    }

    fn compile_here(text: &str, lowering: &str, symbol: &str, chip: Chip) -> Result<Self> {
        let session = Session::new();
        let mut module = session.parse(text)?;
        session.run(&mut module, lowering)?;
        let hosted = rewrite::for_host(&session, &module, symbol, chip)?;
        let code = Jit::new(&session, &hosted.module, Some(symbol))?;
        let address = code.function(WRAPPER)?;
        code.frames()?;
        Ok(Self {
            most_threads: hosted.most_threads,
            shared: hosted.shared,
            // Unoptimized code may give every value a place in its frame. The rest is for the
            // host's functions.
            stack_bytes: 64 * hosted.operations + (128 << 10),
            // SAFETY: the wrapper has this type.
            function: unsafe { std::mem::transmute::<NonNull<()>, Packed>(address) },
            _code: code,
        })
    }

    /// Runs one thread, on a stack of at least `stack_bytes`.
    pub fn call(&self, words: &[u64; LaunchArgs::WORDS], thread: &EmulatedThread) {
        let mut arguments = [ptr::from_ref(thread) as u64; LaunchArgs::WORDS + 1];
        arguments[..LaunchArgs::WORDS].copy_from_slice(words);
        // SAFETY: the rewrite has checked the parameters, added the thread as the last, and put a
        // check before every access.
        unsafe { (self.function)(arguments.as_ptr()) }
    }
}

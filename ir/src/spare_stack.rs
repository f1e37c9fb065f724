//! Large stacks that the library keeps for its own use, so that it asks little of its caller's.
//! musl gives a thread 128 KiB.
//!
//! Parsing and compiling recurse on one. They are also the JIT's workspace, where a large kernel
//! has its blocks and the registers that its code generator spills.

cfg_select! {
    any(all(windows, target_arch = "x86_64"), all(unix, any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"))) => {
        use std::sync::{Mutex, PoisonError};

        use corosensei::stack::DefaultStack;

        /// The size of a main thread's stack. Only the pages that are touched take memory.
        const BYTES: usize = 8 << 20;

        /// Runs `work` on this thread, but on a spare stack. A new one is mapped only if all are in
        /// use.
        pub fn on_spare_stack<T>(work: impl FnOnce() -> T) -> T {
            static IDLE: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());
            let idle = || IDLE.lock().unwrap_or_else(PoisonError::into_inner);

            let reused = idle().pop();
            // If the process is out of addresses, the thread's own stack is the last chance.
            let Some(mut stack) = reused.or_else(|| DefaultStack::new(BYTES).ok()) else { return work() };
            let result = corosensei::on_stack(&mut stack, work);
            idle().push(stack);
            result
        }
    }
    _ => {
        /// Runs `work` where it stands, since this system cannot switch stacks.
        pub fn on_spare_stack<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
    }
}

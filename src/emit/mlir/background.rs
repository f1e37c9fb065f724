//! Compiles beside the program, which may meanwhile fork or exit.
//!
//! A child of `fork` would inherit LLVM's locks while they are held, and `exit` destroys LLVM's
//! statics. So both wait for the compilations that are under way.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

struct State {
    compilations: usize,
    is_exiting: bool,
}

static STATE: Mutex<State> = Mutex::new(State {
    compilations: 0,
    is_exiting: false,
});
static ENDED: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A compilation that is under way.
pub(super) struct Compilation(());

impl Compilation {
    pub fn begin() -> Self {
        #[cfg(unix)]
        forks::guard();
        state().compilations += 1;
        Self(())
    }
}

impl Drop for Compilation {
    fn drop(&mut self) {
        state().compilations -= 1;
        ENDED.notify_all();
    }
}

/// Whether `exit` would now have to wait.
#[cfg(all(feature = "cli", unix))]
pub(crate) fn is_busy() -> bool {
    state().compilations > 0
}

/// Runs a compilation on a new thread, unless none can be started or the program is exiting.
pub(crate) fn spawn(compile: impl FnOnce() + Send + 'static) {
    let compilation = Compilation::begin();
    if state().is_exiting {
        return;
    }
    exits::guard();
    _ = std::thread::Builder::new()
        .name("narrowcast-llvm".into())
        .spawn(move || {
            compile();
            drop(compilation);
        });
}

#[cfg(unix)]
mod forks {
    use std::cell::Cell;
    use std::sync::{MutexGuard, Once};

    use super::{ENDED, State, state};

    unsafe extern "C" {
        safe fn pthread_atfork(
            before: extern "C" fn(),
            in_parent: extern "C" fn(),
            in_child: extern "C" fn(),
        ) -> i32;
    }

    thread_local! {
        static HELD: Cell<Option<MutexGuard<'static, State>>> = const { Cell::new(None) };
    }

    pub fn guard() {
        extern "C" fn before() {
            // No compilation begins until the lock is released.
            let idle = ENDED.wait_while(state(), |state| state.compilations > 0);
            _ = HELD.try_with(|held| held.set(idle.ok()));
        }
        extern "C" fn after() {
            _ = HELD.try_with(|held| held.set(None));
        }
        static ONCE: Once = Once::new();
        ONCE.call_once(|| _ = pthread_atfork(before, after, after));
    }
}

mod exits {
    use std::time::Duration;

    use super::{ENDED, state};

    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }

    /// Gives up in the end, since it may be LLVM itself that exits after a fatal error.
    fn wait_until_idle() {
        drop(
            ENDED.wait_timeout_while(state(), Duration::from_secs(30), |state| {
                state.compilations > 0
            }),
        );
    }

    /// Handlers run newest first, so this one precedes the destructors of all statics that earlier
    /// compilations have made.
    pub fn guard() {
        extern "C" fn wait() {
            let is_first = !std::mem::replace(&mut state().is_exiting, true);
            if is_first {
                wait_until_idle();
            }
        }
        atexit(wait);
    }

    /// The statics that a compilation makes while it runs would still go first. Only the exiting
    /// thread's own destructors precede them, so the thread that loads this code, which is usually
    /// the main one, is given one.
    #[used]
    #[cfg_attr(
        target_vendor = "apple",
        unsafe(link_section = "__DATA,__mod_init_func")
    )]
    #[cfg_attr(
        all(unix, not(target_vendor = "apple")),
        unsafe(link_section = ".init_array")
    )]
    static ON_LOAD: extern "C" fn() = {
        struct Waits;

        impl Drop for Waits {
            fn drop(&mut self) {
                wait_until_idle();
            }
        }

        extern "C" fn on_load() {
            thread_local!(static WAITS: Waits = const { Waits });
            WAITS.with(|_| {});
        }
        on_load
    };
}

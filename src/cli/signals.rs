//! Puts off Ctrl-C and its like until a job has removed its temporary files.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::file::FileError;

#[cfg(unix)]
const STOPPING: [c_int; 3] = [SIGINT, SIGTERM, signal_hook::consts::SIGHUP];
#[cfg(not(unix))]
const STOPPING: [c_int; 2] = [SIGINT, SIGTERM];

struct Handlers {
    /// The signal's number, or zero.
    caught: Arc<AtomicUsize>,
    /// Between jobs a signal ends the process at once.
    is_idle: Arc<AtomicBool>,
}

impl Handlers {
    fn install() -> io::Result<Self> {
        let caught = Arc::default();
        let is_idle = Arc::new(AtomicBool::new(true));
        for signal in STOPPING.into_iter().filter(|&signal| !is_ignored(signal)) {
            flag::register_conditional_default(signal, Arc::clone(&is_idle))?;
            flag::register_usize(signal, Arc::clone(&caught), signal as usize)?;
        }
        // With any handler, a write past `ulimit -f` fails as on a full disk.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        Ok(Self { caught, is_idle })
    }
}

/// Runs a job that makes temporary files, and gives it a function that says whether to go on. A
/// signal that comes meanwhile ends the process once the job has returned.
pub(super) fn deferred<T>(
    job: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> Result<T, FileError>,
) -> Result<T> {
    static HANDLERS: LazyLock<io::Result<Handlers>> = LazyLock::new(Handlers::install);
    let Handlers { caught, is_idle } = HANDLERS
        .as_ref()
        .map_err(|error| anyhow!("cannot handle signals: {error}"))?;
    is_idle.store(false, Ordering::SeqCst);
    let result = job(&|| caught.load(Ordering::SeqCst) == 0);
    is_idle.store(true, Ordering::SeqCst);
    if let signal @ 1.. = caught.load(Ordering::SeqCst) {
        low_level::emulate_default_handler(signal as c_int)?;
    }
    Ok(result?)
}

/// `nohup`, and a script's `&`, start a job with some signals ignored so that it outlives them.
#[cfg(unix)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only writes the
    // present one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(not(unix))]
fn is_ignored(_: c_int) -> bool {
    false
}

//! The kernels that were used most recently.

use std::num::NonZeroUsize;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use super::Kernel;
use crate::spec::Spec;
use crate::{Backend, Result};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// The last is a GPU's context.
type Key = (Spec, Backend, Option<usize>);

fn lock() -> MutexGuard<'static, LruCache<Key, Kernel>> {
    static CACHE: LazyLock<Mutex<LruCache<Key, Kernel>>> =
        LazyLock::new(|| Mutex::new(LruCache::new(CAPACITY)));
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn get(key: &Key) -> Option<Kernel> {
    lock().get(key).cloned()
}

/// Compiles outside the lock, so that one slow recipe does not hold up the others.
pub(super) fn get_or_compile(key: Key, compile: impl FnOnce(Key) -> Result<Kernel>) -> Result<Kernel> {
    if let Some(kernel) = get(&key) {
        return Ok(kernel);
    }
    let kernel = compile(key.clone())?;
    Ok(lock().get_or_insert(key, || kernel).clone())
}

/// Empties the cache of the 256 most recently used kernels. A kernel's code is freed once neither the cache
/// nor a [`Kernel`] holds it.
pub fn clear_cache() {
    lock().clear();
}

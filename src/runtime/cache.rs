//! A cache of the values that were used most recently, which threads share.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use crate::Result;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(super) struct Cache<K, V>(Mutex<LruCache<K, V>>);

impl<K: Clone + Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(CAPACITY)))
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.lock().get(key).cloned()
    }

    /// Compiles outside the lock, so that one slow recipe does not hold up the others.
    pub fn get_or_compile(&self, key: K, compile: impl FnOnce(K) -> Result<V>) -> Result<V> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let value = compile(key.clone())?;
        Ok(self.lock().get_or_insert(key, || value).clone())
    }

    pub fn clear(&self) {
        self.lock().clear();
    }
}

//! The one function that LLVM takes from glibc 2.36. With this one, the module loads on 2.34.

use std::hash::{BuildHasher, RandomState};

/// LLVM names its temporary files with it.
// SAFETY: it has the type and the meaning of glibc's.
#[unsafe(no_mangle)]
extern "C" fn arc4random() -> u32 {
    RandomState::new().hash_one(()) as u32
}

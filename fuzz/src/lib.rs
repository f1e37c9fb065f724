//! What the fuzzer runs. `scripts/fuzz` starts it, and `tests/cases.rs` runs seeded and kept cases.
//!
//! A case is text, and then perhaps a zero byte and more bytes. Each target has a `fresh` case for
//! any seed, and a `check` that panics on a fault and tells whether the case got past the first
//! refusals.

pub mod files;
pub mod gguf;
pub mod kernels;
pub mod manifests;
pub mod mutate;
pub mod recipes;

#[allow(
    dead_code,
    unused_imports,
    missing_docs,
    reason = "the test suites' own, of which this crate uses a part"
)]
#[path = "../../tests"]
mod suites {
    #[path = "common/backends.rs"]
    pub mod backends;
    #[path = "fusion/call.rs"]
    pub mod call;
    #[path = "common/fenced.rs"]
    pub mod fenced;
    #[path = "fusion/generate.rs"]
    pub mod generate;
    #[path = "fusion/nests.rs"]
    pub mod nests;
    #[path = "common/patterns.rs"]
    pub mod patterns;
    #[path = "common/recipes.rs"]
    pub mod plain;
    #[path = "common/support.rs"]
    pub mod support;
}

use suites::{backends, call, fenced, generate, patterns, plain, support};

/// A case's text and bytes.
fn split(case: &[u8]) -> (String, &[u8]) {
    let mut halves = case.splitn(2, |&byte| byte == 0);
    (
        String::from_utf8_lossy(halves.next().unwrap_or_default()).into_owned(),
        halves.next().unwrap_or_default(),
    )
}

fn join(text: &str, bytes: &[u8]) -> Vec<u8> {
    [text.as_bytes(), &[0], bytes].concat()
}

/// Makes the module of this name libFuzzer's target.
#[macro_export]
macro_rules! libfuzzer_target {
    ($target:ident) => {
        libfuzzer_sys::fuzz_target!(|case: &[u8]| {
            $crate::$target::check(case);
        });

        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
            match $crate::mutate::mutate(&data[..size], seed.into(), $crate::$target::fresh) {
                Some(case) if case.len() <= most => {
                    data[..case.len()].copy_from_slice(&case);
                    case.len()
                }
                _ => libfuzzer_sys::fuzzer_mutate(data, size, most),
            }
        });
    };
}

//! A library without `half`, whose kernel has the name of another recipe's in the program that uses
//! it.

#![deny(
    missing_docs,
    missing_debug_implementations,
    unreachable_pub,
    unsafe_code
)]
#![deny(clippy::pedantic, clippy::undocumented_unsafe_blocks)]

/// NVFP4.
pub mod same_name {
    include!(concat!(env!("OUT_DIR"), "/same_name.rs"));
}

/// Submodules, which must pass these lints too.
pub mod both {
    include!(concat!(env!("OUT_DIR"), "/both.rs"));
}

macro_rules! unused {
    ($($module:ident = $name:literal),*) => {$(
        mod $module {
            include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
        }
    )*};
}

unused!(
    a = "Plain0",
    b = "Plain1",
    c = "Plain2",
    d = "_random0",
    e = "_random1",
    f = "_random2"
);

//! The `recipe!` macro. Use it through the `narrowcast` crate.

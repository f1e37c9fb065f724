//! Finds out what recipes and kernels do.

pub(crate) mod compare;

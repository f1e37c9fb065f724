//! What the Python package needs beyond the public interface. It changes in any release.

#![allow(missing_docs, reason = "internal")]

pub mod arrays;
pub mod files;
pub mod reports;

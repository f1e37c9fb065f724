//! The `narrowcast` command, run as a user runs it.

mod recipes;
mod support;

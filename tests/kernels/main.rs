//! One suite for kernels, run against every back end.

mod api;
mod auto;
#[path = "../common/backends.rs"]
mod backends;
mod casts;
mod differential;
mod division;
mod edges;
#[path = "../common/fenced.rs"]
mod fenced;
mod gpu;
mod limits;
mod patterns;
mod recipes;
mod stochastic;
mod support;

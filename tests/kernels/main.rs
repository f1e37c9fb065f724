//! One suite for kernels, run against every back end.

mod api;
mod casts;
mod differential;
mod edges;
mod limits;
mod recipes;
mod stochastic;
mod support;

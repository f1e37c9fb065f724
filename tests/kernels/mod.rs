//! One suite for kernels, run against every back end.

mod api;
mod auto;
mod casts;
mod differential;
mod division;
mod edges;
mod gpu;
mod limits;
mod stochastic;

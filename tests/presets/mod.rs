//! Every preset against the library that it copies, and on the inputs that no library handles.

mod catalogue;
mod docs;
mod extremes;
mod general;
mod ggml;
mod golden;
mod imports;
mod layouts;
mod search;
mod split;
mod support;
mod training;

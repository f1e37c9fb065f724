//! Every preset against the library that it copies, and on the inputs that no library handles.

mod catalogue;
mod docs;
mod extremes;
mod golden;
mod split;
mod support;

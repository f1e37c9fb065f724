//! Values and shapes that quantizers often get wrong, with the right results written out.

mod elements;
mod packing;
mod saturation;
mod scales;
mod shapes;

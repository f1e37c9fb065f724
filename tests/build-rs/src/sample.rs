//! The tensor that the build script gives to the reference, and the program to the kernels.

/// Ragged for every tile, and a whole number of MXFP8's in all.
pub const SHAPE: [usize; 3] = [2, 16, 37];
pub const ENDS: [u32; 3] = [7, 7, 32];
pub const SEED: u64 = 5;
pub const ORIGIN: (u64, u64) = (3, 1000);

/// Each is exact in every input type.
pub fn values() -> impl Iterator<Item = f32> {
    (0..SHAPE.iter().product::<usize>())
        .map(|i| ((i * 89 % 401) as f32 - 200.0) / (1 << (i / 40 % 9)) as f32)
}

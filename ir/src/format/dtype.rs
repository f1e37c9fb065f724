//! The types of unquantized tensors.

use super::{FloatFormat, Format};
use crate::named_enum;

named_enum! {
    /// The type of a wide tensor: what is quantized, and what comes back.
    #[non_exhaustive]
    pub enum Dtype as "tensor type" {
        /// IEEE single precision.
        F32 = "f32",
        /// bfloat16.
        Bf16 = "bf16",
        /// IEEE half precision.
        F16 = "f16",
    }
}

impl Dtype {
    /// The type as a float format.
    pub const fn format(self) -> FloatFormat {
        match self {
            Self::F32 => FloatFormat::F32,
            Self::Bf16 => FloatFormat::BF16,
            Self::F16 => FloatFormat::F16,
        }
    }

    /// The size of one value in bytes.
    pub const fn size(self) -> usize {
        self.format().bits() as usize / 8
    }
}

impl From<Dtype> for Format {
    fn from(dtype: Dtype) -> Self {
        Self::Float(dtype.format())
    }
}

//! ggml's tensor types.

use std::fmt;

use crate::file::{FileError, Result};
use crate::{Dtype, Preset};

macro_rules! tensor_types {
    ($($name:ident = $number:literal, $elements:literal in $bytes:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types, reason = "they are ggml's names")]
        pub(crate) enum TensorType {
            $($name = $number,)*
        }

        impl TensorType {
            const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The elements and the bytes of a block.
            fn block(self) -> (usize, usize) {
                match self {
                    $(Self::$name => ($elements, $bytes),)*
                }
            }
        }
    };
}

tensor_types! {
    F32 = 0, 1 in 4;
    F16 = 1, 1 in 2;
    Q4_0 = 2, 32 in 18;
    Q4_1 = 3, 32 in 20;
    Q5_0 = 6, 32 in 22;
    Q5_1 = 7, 32 in 24;
    Q8_0 = 8, 32 in 34;
    Q8_1 = 9, 32 in 36;
    Q2_K = 10, 256 in 84;
    Q3_K = 11, 256 in 110;
    Q4_K = 12, 256 in 144;
    Q5_K = 13, 256 in 176;
    Q6_K = 14, 256 in 210;
    Q8_K = 15, 256 in 292;
    IQ2_XXS = 16, 256 in 66;
    IQ2_XS = 17, 256 in 74;
    IQ3_XXS = 18, 256 in 98;
    IQ1_S = 19, 256 in 50;
    IQ4_NL = 20, 32 in 18;
    IQ3_S = 21, 256 in 110;
    IQ2_S = 22, 256 in 82;
    IQ4_XS = 23, 256 in 136;
    I8 = 24, 1 in 1;
    I16 = 25, 1 in 2;
    I32 = 26, 1 in 4;
    I64 = 27, 1 in 8;
    F64 = 28, 1 in 8;
    IQ1_M = 29, 256 in 56;
    BF16 = 30, 1 in 2;
    TQ1_0 = 34, 256 in 54;
    TQ2_0 = 35, 256 in 66;
    MXFP4 = 39, 32 in 17;
    NVFP4 = 40, 64 in 36;
    Q1_0 = 41, 128 in 18;
}

impl TensorType {
    pub fn of_number(number: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&own| own as u32 == number)
    }

    /// The type of this name, in any letter case, if tensors can be converted to it.
    pub fn target(name: &str) -> Result<Self> {
        let is_target = |own: &Self| own.wide().is_some() || own.preset(false).is_some();
        let targets = Self::ALL.iter().copied().filter(is_target);
        let mut found = targets
            .clone()
            .filter(|own| own.name().eq_ignore_ascii_case(name.trim()));
        found.next().ok_or_else(|| {
            let names = Vec::from_iter(targets.map(Self::name)).join(", ");
            FileError::Choice(format!(
                "cannot write the tensor type `{name}`; the choices are {names}"
            ))
        })
    }

    pub fn block_elements(self) -> usize {
        self.block().0
    }

    pub fn is_quantized(self) -> bool {
        self.block_elements() > 1
    }

    /// Whether rows of this length are whole blocks.
    pub fn fits(self, columns: usize) -> bool {
        columns.is_multiple_of(self.block_elements())
    }

    /// The size of so many elements, which are whole blocks.
    pub fn bytes(self, elements: usize) -> usize {
        elements / self.block_elements() * self.block().1
    }

    /// The same type, if kernels take it.
    pub fn wide(self) -> Option<Dtype> {
        match self {
            Self::F32 => Some(Dtype::F32),
            Self::F16 => Some(Dtype::F16),
            Self::BF16 => Some(Dtype::Bf16),
            _ => None,
        }
    }

    /// The preset that is named after the type, or its twin that takes importance.
    pub fn preset(self, takes_importance: bool) -> Option<&'static Preset> {
        let suffix = if takes_importance { "-imatrix" } else { "" };
        let name = format!(
            "ggml/{}{suffix}",
            self.name().to_lowercase().replace('_', "-")
        );
        Preset::all().iter().find(|preset| preset.name() == name)
    }

    /// What takes the type's place in rows that are not whole blocks of it.
    pub fn fallback(self, columns: usize) -> Self {
        let smaller = match self {
            _ if self.fits(columns) => return self,
            Self::Q2_K | Self::Q3_K | Self::TQ2_0 => Self::Q4_0,
            Self::Q4_K => Self::Q5_0,
            Self::Q5_K => Self::Q5_1,
            Self::Q6_K => Self::Q8_0,
            Self::IQ4_XS => Self::IQ4_NL,
            _ => Self::F16,
        };
        smaller.fallback(columns)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

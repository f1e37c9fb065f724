//! The arrays that make up a quantized tensor.

use crate::math::Level;
use crate::named_enum;

named_enum! {
    /// One array of a quantized tensor. Its name is the suffix that it has in files.
    #[non_exhaustive]
    pub enum Part as "part" {
        /// One value for the whole tensor.
        GlobalScale = "global_scale",
        /// One value for each tile.
        Scales = "scales",
        /// One code for each tile, in the elements' format.
        ZeroPoints = "zero_points",
        /// One code for each element. Every recipe has these.
        Codes = "codes",
        /// A second code for each element, for what the first left out.
        Residuals = "residuals",
    }
}

impl Part {
    #[doc(hidden)]
    pub const COUNT: usize = Self::ALL.len();

    #[doc(hidden)]
    pub fn level(self) -> Level {
        match self {
            Self::GlobalScale => Level::Tensor,
            Self::Scales | Self::ZeroPoints => Level::Tile,
            Self::Codes | Self::Residuals => Level::Element,
        }
    }

    /// What expressions call the part's stored value.
    #[doc(hidden)]
    pub fn variable(self) -> &'static str {
        match self {
            Self::GlobalScale => "global_scale",
            Self::Scales => "scale",
            Self::ZeroPoints => "zero_point",
            Self::Codes => "code",
            Self::Residuals => "residual",
        }
    }

    /// The recipe field that computes the part.
    #[doc(hidden)]
    pub fn field(self) -> &'static str {
        if self == Self::Codes { "element" } else { self.variable() }
    }
}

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
        /// `GlobalScale` of the column [output](crate::Outputs).
        ColumnGlobalScale = "column_global_scale",
        /// `Scales` of the column output.
        ColumnScales = "column_scales",
        /// `ZeroPoints` of the column output.
        ColumnZeroPoints = "column_zero_points",
        /// `Codes` of the column output.
        ColumnCodes = "column_codes",
        /// `Residuals` of the column output.
        ColumnResiduals = "column_residuals",
    }
}

impl Part {
    #[doc(hidden)]
    pub const COUNT: usize = Self::ALL.len();

    /// The parts that a recipe names.
    #[doc(hidden)]
    pub const OF_ROWS: &[Self] = Self::ALL.split_at(Self::COUNT / 2).0;

    /// The row output's counterpart: `Scales` for `ColumnScales`, and for itself.
    pub fn of_rows(self) -> Self {
        Self::OF_ROWS[self as usize % Self::OF_ROWS.len()]
    }

    /// The column output's counterpart: `ColumnScales` for `Scales`, and for itself.
    pub fn of_columns(self) -> Self {
        Self::ALL[self.of_rows() as usize + Self::OF_ROWS.len()]
    }

    #[doc(hidden)]
    pub fn level(self) -> Level {
        match self.of_rows() {
            Self::GlobalScale => Level::Tensor,
            Self::Scales | Self::ZeroPoints => Level::Tile,
            _ => Level::Element,
        }
    }

    /// What expressions call the part's stored value.
    #[doc(hidden)]
    pub fn variable(self) -> &'static str {
        match self.of_rows() {
            Self::GlobalScale => "global_scale",
            Self::Scales => "scale",
            Self::ZeroPoints => "zero_point",
            Self::Codes => "code",
            _ => "residual",
        }
    }

    /// The recipe field that computes the part.
    #[doc(hidden)]
    pub fn field(self) -> &'static str {
        if self == Self::Codes {
            "element"
        } else {
            self.variable()
        }
    }
}

//! The arrays that make up a quantized tensor.

use crate::named_enum;
use crate::scope::Scope;

named_enum! {
    /// One array of a quantized tensor. Its name is the suffix that it has in files, unless the
    /// recipe [names it](crate::Recipe::part).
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
        /// The recipe's first `store`.
        Field0 = "field_0",
        /// The recipe's second `store`.
        Field1 = "field_1",
        /// The recipe's third `store`.
        Field2 = "field_2",
        /// The recipe's fourth `store`.
        Field3 = "field_3",
        /// The recipe's fifth `store`.
        Field4 = "field_4",
        /// The recipe's sixth `store`.
        Field5 = "field_5",
        /// The recipe's seventh `store`.
        Field6 = "field_6",
        /// The recipe's eighth `store`.
        Field7 = "field_7",
    }
}

impl Part {
    #[doc(hidden)]
    pub const COUNT: usize = Self::ALL.len();

    /// The parts that have a field of their own in recipes.
    #[doc(hidden)]
    pub const OF_ROWS: &[Self] = Self::ALL.split_at(Self::ColumnGlobalScale as usize).0;

    /// The parts that `store` gives, in order.
    pub const FIELDS: &[Self] = Self::ALL.split_at(Self::Field0 as usize).1;

    /// The part's place among the [`FIELDS`](Self::FIELDS), if it is one.
    #[doc(hidden)]
    pub fn field_number(self) -> Option<usize> {
        (self as usize).checked_sub(Self::Field0 as usize)
    }

    /// The row output's counterpart: `Scales` for `ColumnScales`, and for itself.
    pub fn of_rows(self) -> Self {
        match self.field_number() {
            Some(_) => self,
            None => Self::OF_ROWS[self as usize % Self::OF_ROWS.len()],
        }
    }

    /// The column output's counterpart: `ColumnScales` for `Scales`, and for itself. A recipe with a
    /// `store` has no column output, so those parts stay as they are.
    pub fn of_columns(self) -> Self {
        match self.field_number() {
            Some(_) => self,
            None => Self::ALL[self.of_rows() as usize + Self::OF_ROWS.len()],
        }
    }

    /// The scope of a part that has a field of its own.
    pub(crate) fn scope(self) -> Scope {
        match self.of_rows() {
            Self::GlobalScale => Scope::Tensor,
            Self::Scales | Self::ZeroPoints => Scope::Tile,
            _ => Scope::Element,
        }
    }

    /// What expressions call the part's stored value.
    pub(crate) fn variable(self) -> &'static str {
        match self.of_rows() {
            Self::GlobalScale => "global_scale",
            Self::Scales => "scale",
            Self::ZeroPoints => "zero_point",
            Self::Codes => "code",
            Self::Residuals => "residual",
            field => field.name(),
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

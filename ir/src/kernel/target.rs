//! What the rewrites and the legalizer know of a machine. It decides speed, and never a result.

use crate::FloatFormat;

/// Where a machine keeps a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Registers {
    /// In a vector, which holds more lanes the narrower they are.
    #[default]
    Vectors,
    /// In a vector, where no table spares small tiles their own work: in embedded code, in
    /// short columns and in narrow tensors.
    VectorsWithoutTables,
    /// In a 32-bit word of its own, on a machine with fused multiply-add and with subnormals at
    /// full speed.
    Words,
    /// In a word of its own, in source code for any machine. It gets no guards and no fused
    /// multiply-add.
    Portable,
}

/// Instructions between f32 and a format. They round to nearest even and keep subnormals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversion {
    pub format: FloatFormat,
    pub excess: Excess,
}

/// What a conversion makes of a number beyond its format's largest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    Saturates,
    /// Rounds, and then becomes infinite, as in IEEE. Such a conversion also makes some NaN of a
    /// NaN.
    Overflows,
    /// Nothing to rely on.
    Unspecified,
}

#[derive(Clone, Debug, Default)]
pub struct Target {
    pub registers: Registers,
    pub conversions: Vec<Conversion>,
    /// Whether vectors have fused multiply-add.
    pub has_vector_fma: bool,
}

impl Target {
    pub(super) fn conversion(&self, format: FloatFormat) -> Option<Conversion> {
        self.conversions
            .iter()
            .copied()
            .find(|conversion| conversion.format == format)
    }
}

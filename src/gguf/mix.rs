//! llama.cpp's mixes: a type for most weights, and rules that give some of them more bits.

use super::header::TensorInfo;
use super::model::{Model, Role};
use super::types::TensorType::{self, Q3_K, Q4_1, Q4_K, Q5_1, Q5_K, Q6_K, Q8_0};
use crate::file::{FileError, Result};

macro_rules! mixes {
    ($($name:ident = $number:literal of $usual:ident,)*) => {
        /// A mix's number is its `general.file_type`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(non_camel_case_types, reason = "they are llama.cpp's names")]
        pub(super) enum Mix {
            $($name = $number,)*
        }

        impl Mix {
            const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The type of most weights.
            pub fn usual(self) -> TensorType {
                match self {
                    $(Self::$name => TensorType::$usual,)*
                }
            }
        }
    };
}

mixes! {
    TQ2_0 = 37 of TQ2_0,
    Q2_K_S = 21 of Q2_K,
    Q2_K = 10 of Q2_K,
    Q3_K_S = 11 of Q3_K,
    Q3_K_M = 12 of Q3_K,
    Q3_K_L = 13 of Q3_K,
    IQ4_XS = 30 of IQ4_XS,
    IQ4_NL = 25 of IQ4_NL,
    Q4_0 = 2 of Q4_0,
    Q4_1 = 3 of Q4_1,
    Q4_K_S = 14 of Q4_K,
    Q4_K_M = 15 of Q4_K,
    Q5_0 = 8 of Q5_0,
    Q5_1 = 9 of Q5_1,
    Q5_K_S = 16 of Q5_K,
    Q5_K_M = 17 of Q5_K,
    Q6_K = 18 of Q6_K,
    Q8_0 = 7 of Q8_0,
    F16 = 1 of F16,
    BF16 = 32 of BF16,
    F32 = 0 of F32,
}

impl Mix {
    /// Takes a name in any letter case, one without its `_M`, or a number.
    pub fn find(text: &str) -> Result<Self> {
        let name = text.trim().to_uppercase();
        let is_meant = |mix: &&Self| {
            mix.name() == name
                || mix.name().strip_suffix("_M") == Some(&name)
                || name.parse() == Ok(**mix as u32)
        };
        Self::ALL.iter().find(is_meant).copied().ok_or_else(|| {
            let names = Vec::from_iter(Self::ALL.iter().map(|mix| mix.name())).join(", ");
            FileError::Choice(format!(
                "cannot write the type `{text}`; the choices are {names}"
            ))
        })
    }

    /// Whether a weight of this role and type would be garbage without importance.
    pub fn needs_importance(self, role: Role, kind: TensorType) -> bool {
        self == Self::Q2_K_S
            && kind == TensorType::Q2_K
            && !matches!(role, Role::Embedding | Role::Output)
    }
}

/// A tensor's number among so many of its kind.
#[derive(Clone, Copy)]
struct Place {
    number: u64,
    count: u64,
}

impl Place {
    fn is_in_first(self, fraction: u64) -> bool {
        self.number < self.count / fraction
    }

    /// Whether it is in the first eighth, in the last, or is every third in between.
    fn is_favoured(self) -> bool {
        self.is_in_first(8)
            || self.number >= 7 * self.count / 8
            || (self.number - self.count / 8) % 3 == 2
    }
}

/// Applies a quantized mix's rules to a model's weights, which must come in the output's order.
pub(super) struct Rules<'a> {
    mix: Mix,
    model: &'a Model,
    has_imatrix: bool,
    /// The user's choice for the output, which holds for a tied embedding too.
    output_type: Option<TensorType>,
    values_seen: u64,
    downs_seen: u64,
}

impl<'a> Rules<'a> {
    pub fn new(
        mix: Mix,
        model: &'a Model,
        has_imatrix: bool,
        output_type: Option<TensorType>,
    ) -> Self {
        Self {
            mix,
            model,
            has_imatrix,
            output_type,
            values_seen: 0,
            downs_seen: 0,
        }
    }

    /// The next weight's type, whether or not its rows are whole blocks of that.
    pub fn next(&mut self, tensor: &TensorInfo) -> TensorType {
        let model = self.model;
        let special = match Role::of(&tensor.name) {
            Role::Embedding if !model.is_tied => (self.mix == Mix::TQ2_0).then_some(Q4_K),
            Role::Embedding | Role::Output => Some(self.output(tensor)),
            Role::Values | Role::Keys if model.experts == 8 => Some(Q8_0),
            Role::Values => {
                let number = self.values_seen;
                self.values_seen += 1;
                Some(self.values(Place {
                    number,
                    count: model.value_tensors,
                }))
            }
            Role::Down => {
                // A layer with experts may have several such tensors.
                let layer = tensor.layer().filter(|_| model.experts > 1);
                let number = layer.unwrap_or(self.downs_seen);
                self.downs_seen += 1;
                self.down(Place {
                    number,
                    count: model.layers,
                })
            }
            Role::AttentionOutput => self.attention_output(),
            Role::Keys | Role::Other => None,
        };
        special.unwrap_or(self.mix.usual())
    }

    fn output(&self, tensor: &TensorInfo) -> TensorType {
        let usual = self.mix.usual();
        let takes_eight_bits =
            self.model.is_falcon || usual == Q8_0 || !usual.fits(tensor.columns());
        self.output_type
            .unwrap_or(if takes_eight_bits { Q8_0 } else { Q6_K })
    }

    fn values(&self, place: Place) -> TensorType {
        let is_grouped = self.model.has_grouped_heads;
        let kind = match self.mix {
            Mix::Q2_K | Mix::Q2_K_S if is_grouped => Q4_K,
            Mix::Q2_K => Q3_K,
            Mix::Q3_K_M if place.number >= 2 => Q4_K,
            Mix::Q3_K_M | Mix::Q3_K_L => Q5_K,
            Mix::IQ4_NL | Mix::IQ4_XS if is_grouped => Q5_K,
            Mix::Q4_K_S if place.number < 4 => Q5_K,
            Mix::Q4_K_M | Mix::Q5_K_M if place.is_favoured() => Q6_K,
            other => other.usual(),
        };
        match kind {
            Q3_K | Q4_K if self.model.is_70b => Q5_K,
            other => other,
        }
    }

    fn down(&self, place: Place) -> Option<TensorType> {
        let is_falcon = self.model.is_falcon;
        let is_early = place.is_in_first(8);
        Some(match self.mix {
            Mix::Q2_K => Q3_K,
            Mix::Q2_K_S if is_early => Q4_K,
            Mix::Q3_K_M if place.is_in_first(16) => Q5_K,
            Mix::Q3_K_M if !is_falcon || place.is_favoured() => Q4_K,
            Mix::Q3_K_L if is_falcon => Q4_K,
            Mix::Q3_K_L => Q5_K,
            Mix::IQ4_NL | Mix::IQ4_XS if is_early && !self.has_imatrix => Q5_K,
            Mix::Q4_0 if is_early && self.has_imatrix => Q4_1,
            Mix::Q5_0 if is_early && self.has_imatrix => Q5_1,
            Mix::Q4_K_S if is_early && !is_falcon => Q5_K,
            Mix::Q4_K_M if is_falcon && place.is_favoured() && !place.is_in_first(16) => Q5_K,
            Mix::Q4_K_M | Mix::Q5_K_M if place.is_favoured() => Q6_K,
            _ => return None,
        })
    }

    fn attention_output(&self) -> Option<TensorType> {
        use Mix::{IQ4_NL, IQ4_XS, Q2_K, Q3_K_L, Q3_K_M, Q3_K_S, Q4_K_M, Q4_K_S};
        match self.mix {
            mix if self.model.is_falcon => (mix == Q3_K_L).then_some(Q4_K),
            mix if self.model.experts == 8 => matches!(
                mix,
                Q2_K | Q3_K_S | Q3_K_M | IQ4_NL | IQ4_XS | Q4_K_S | Q4_K_M
            )
            .then_some(Q5_K),
            Q2_K => Some(Q3_K),
            Q3_K_M => Some(Q4_K),
            Q3_K_L => Some(Q5_K),
            _ => None,
        }
    }
}

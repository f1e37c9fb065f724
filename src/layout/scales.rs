//! The orders in which matrix kernels want their scales. Each is a table, which every back end
//! reads.

use narrowcast_ir::named_enum;

use crate::number::Number;

named_enum! {
    /// Where the scale in row `r` and column `c` of the grid of scales goes, with `c` along the
    /// axis that a product contracts. The grid is padded with zeros. Matrix kernels mostly read a
    /// scale for each row of the tensor, and then a tile of several rows repeats its scale in each.
    /// `docs/formats.md` has the formulas.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum ScaleLayout as "scale layout" {
        /// Row by row, without padding.
        #[default]
        RowMajor = "row-major",
        /// In blocks of 128 by 4, for cuBLASLt and CUTLASS.
        Blocked128x4 = "128x4",
        /// Column by column, with four one-byte scales of a row in each word, for DeepGEMM.
        DeepGemm = "deepgemm",
        /// In blocks of 32 by 8, for AMD's aiter.
        Amd = "amd",
    }
}

/// One term of an entry's position: `index / divisor % count * weight`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digit {
    pub divisor: usize,
    /// `None` for the highest digit.
    pub count: Option<usize>,
    pub weight: usize,
    /// Whether the weight is also multiplied by the padded length of the other axis.
    pub spans: bool,
}

const fn digit(divisor: usize, count: usize, weight: usize) -> Digit {
    Digit {
        divisor,
        count: Some(count),
        weight,
        spans: false,
    }
}

const fn highest(divisor: usize, weight: usize, spans: bool) -> Digit {
    Digit {
        divisor,
        count: None,
        weight,
        spans,
    }
}

/// An entry's position is the sum of its row's digits and its column's. Each pair is for rows and
/// for columns.
///
/// In `128x4`, the position of row `r` and column `c` within its block of 512 has these bits:
///
/// ```text
///  8      4  3         2  1     0
/// | r % 32 | r / 32 % 4 | c % 4 |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    /// What the grid's sides are padded to a multiple of.
    pub padding: [usize; 2],
    pub digits: [&'static [Digit]; 2],
}

impl ScaleLayout {
    /// Whether its consumers read a scale for each row of the tensor, however many rows a tile has.
    pub(crate) fn is_by_rows(self, entry_bits: u32) -> bool {
        match self {
            Self::RowMajor => false,
            Self::Blocked128x4 | Self::Amd => true,
            Self::DeepGemm => entry_bits == 8,
        }
    }

    pub(crate) fn order(self, entry_bits: u32, is_padded: bool) -> Order {
        const ROW_MAJOR: Order = Order {
            padding: [1, 1],
            digits: [&[highest(1, 1, true)], &[highest(1, 1, false)]],
        };
        const BLOCKED: Order = Order {
            padding: [128, 4],
            digits: [
                &[digit(1, 32, 16), digit(32, 4, 4), highest(128, 128, true)],
                &[digit(1, 4, 1), highest(4, 512, false)],
            ],
        };
        const WORDS_BY_COLUMN: Order = Order {
            padding: [4, 4],
            digits: [
                &[highest(1, 4, false)],
                &[digit(1, 4, 1), highest(4, 4, true)],
            ],
        };
        const BY_COLUMN: Order = Order {
            padding: [4, 1],
            digits: [&[highest(1, 1, false)], &[highest(1, 1, true)]],
        };
        const AMD: Order = Order {
            padding: [256, 8],
            digits: [
                &[digit(1, 16, 4), digit(16, 2, 1), highest(32, 32, true)],
                &[digit(1, 4, 64), digit(4, 2, 2), highest(8, 256, false)],
            ],
        };
        let order = match self {
            Self::RowMajor => ROW_MAJOR,
            Self::Blocked128x4 => BLOCKED,
            Self::DeepGemm if entry_bits == 8 => WORDS_BY_COLUMN,
            Self::DeepGemm => BY_COLUMN,
            Self::Amd => AMD,
        };
        if is_padded {
            order
        } else {
            Order {
                padding: [1, 1],
                ..order
            }
        }
    }
}

impl Order {
    pub fn padded<N: Number<usize>>(self, grid: [N; 2]) -> [N; 2] {
        [0, 1].map(|axis| grid[axis].pieces_of(self.padding[axis]) * self.padding[axis])
    }

    /// The padded grid as bands along its outermost digit: how many there are, and the entries in
    /// each.
    #[cfg(feature = "convert")]
    pub fn bands(self, grid: [usize; 2]) -> [usize; 2] {
        let padded = self.padded(grid);
        let outermost =
            |axis: usize| Some((axis, self.digits[axis].iter().find(|digit| digit.spans)?));
        let count = (0..2)
            .find_map(outermost)
            .map_or(1, |(axis, digit)| padded[axis] / digit.divisor);
        [count, padded[0] * padded[1] / count.max(1)]
    }

    /// How many entries come before the one at `index`.
    pub fn position<N: Number<usize>>(self, grid: [N; 2], index: [N; 2]) -> N {
        self.share(grid, 0, index[0]) + self.share(grid, 1, index[1])
    }

    /// What an entry's row (axis 0) or its column adds to its position.
    pub fn share<N: Number<usize>>(self, grid: [N; 2], axis: usize, index: N) -> N {
        self.digits[axis].iter().fold(
            index.constant(0),
            |sum,
             &Digit {
                 divisor,
                 count,
                 weight,
                 spans,
             }| {
                let term = count.map_or(index / divisor, |count| index / divisor % count) * weight;
                sum + if spans {
                    term * self.padded(grid)[1 - axis]
                } else {
                    term
                }
            },
        )
    }
}

//! The shape of a unit of work.

use narrowcast_ir::{Extent, Tile};

/// The input of a one-row panel whose tiles are reduced. Memory idles meanwhile, and what has been
/// prefetched bridges a pause of this length.
const REDUCED_BYTES: usize = 4096;

/// How a round of the element loop finds its tile's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    /// The panel is one tile.
    Single,
    /// Each round lies within one tile of this width, or takes a few whole ones.
    PerRound(usize),
    /// Tiles are one column wide, so their values line up with the lanes.
    PerLane,
    /// Rounds straddle tiles of this width, whose values are first repeated for each column of a
    /// strip.
    Repeated(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Panel {
    /// Whether anything changes from tile to tile. If not, the extents below only size the units.
    pub has_tiles: bool,
    pub height: Extent,
    pub tile_width: Extent,
    /// How many tiles lie side by side in a full panel.
    pub tiles: usize,
    pub spread: Spread,
    /// How many elements one round of the element loop takes. Panels start at multiples of it, so
    /// on a byte.
    pub round: usize,
}

impl Panel {
    /// The fewest lanes that fill the narrowest register with bytes.
    pub const MIN_ROUND: usize = 16;
    /// The width of a strip under [`Spread::Repeated`].
    pub const STRIP: usize = 128;

    /// Chooses a panel's shape. `tile` is `None` if nothing changes from tile to tile.
    /// `reduced_bits` is the width of the input if tiles reduce it. The counts bound code size and
    /// stack use.
    pub(super) fn new(
        tile: Option<Tile>,
        (register_bytes, most_columns): (usize, usize),
        reduced_bits: Option<usize>,
        element_operations: usize,
        tile_values: usize,
    ) -> Self {
        let Tile {
            rows: height,
            columns: tile_width,
            ..
        } = tile.unwrap_or(Tile::new(1, 8192));
        let has_tiles = tile.is_some();
        // A round fills one register with bytes, or two if it has little to do. Very long programs
        // keep to the least.
        let (full_round, longest_round) = match element_operations {
            ..=64 => (register_bytes, 2 * register_bytes),
            65..=160 => (register_bytes, register_bytes.max(2 * Self::MIN_ROUND)),
            161..=640 => (register_bytes, register_bytes),
            _ => (Self::MIN_ROUND, Self::MIN_ROUND),
        };
        let Extent::Fixed(width) = tile_width else {
            return Self {
                has_tiles,
                height,
                tile_width,
                tiles: 1,
                spread: Spread::Single,
                round: longest_round,
            };
        };

        // A panel of one row stays in the first-level cache. A tall one is read fastest in long
        // rows, even if it then needs the last level. Whole columns stay in no cache, and narrower
        // panels make more units of them.
        let columns = match height {
            Extent::Fixed(rows @ 2..) => ((1 << 20) / rows).clamp(512, 4096),
            Extent::Fixed(1) if let Some(bits) = reduced_bits => 8 * REDUCED_BYTES / bits,
            _ => 64 * register_bytes.min(32),
        };
        let most_tiles = (if width == 1 { 16384 } else { 1024 }) / (tile_values + 1);
        let tiles = (columns.min(most_columns) / width).min(most_tiles).max(1);
        let whole_vectors = tiles.next_multiple_of(Self::MIN_ROUND);
        let dividing_round = longest_round.min(1 << width.trailing_zeros());
        let straddles = dividing_round < Self::MIN_ROUND;
        let round = if straddles && width > 1 {
            full_round
        } else if width.is_power_of_two() {
            longest_round
        } else {
            dividing_round
        };
        let (tiles, spread) = match width {
            1 => (tiles.next_multiple_of(round), Spread::PerLane),
            _ if straddles => (tiles.next_multiple_of(round), Spread::Repeated(width)),
            _ if tiles == 1 => (1, Spread::Single),
            _ => (
                if tiles > 4 { whole_vectors } else { tiles },
                Spread::PerRound(width),
            ),
        };
        Self {
            has_tiles,
            height,
            tile_width,
            tiles,
            spread,
            round,
        }
    }

    /// The rows and columns of a full panel.
    pub fn extents(&self) -> Tile {
        let Extent::Fixed(width) = self.tile_width else {
            return Tile::new(self.height, Extent::Whole);
        };
        Tile::new(self.height, width * self.tiles)
    }

    /// Whether rounds find values by the tile, and tiles are so small that their own work counts.
    pub fn has_many_small_tiles(&self) -> bool {
        matches!((self.height, self.spread), (Extent::Fixed(rows), Spread::PerRound(columns)) if rows * columns <= 256)
    }

    /// How many rows a reduction takes in one round. Rows past the panel's end repeat its last.
    pub fn rows_at_once(&self) -> usize {
        let rows = if let Extent::Fixed(rows) = self.height {
            rows
        } else {
            usize::MAX
        };
        let for_width = if let Extent::Fixed(width) = self.tile_width {
            128 / width
        } else {
            1
        };
        rows.min(for_width).clamp(1, 4)
    }

    /// How many tiles the tile stage takes at once.
    pub fn tile_lanes(&self) -> usize {
        if self.tiles <= 4 { 4 } else { Self::MIN_ROUND }
    }
}

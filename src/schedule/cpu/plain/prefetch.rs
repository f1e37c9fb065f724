//! Fetches the arrays of the element loop into the cache before the loop gets there.
//!
//! Hardware follows a stream of addresses only within a page, and one stream keeps too few requests
//! in flight to use up the memory's speed. So an array is fetched a *window* ahead, in four places at
//! once. A window is four pages, or four rows where the rows have gaps between them.
//!
//! ```text
//! The order of reading, in one window:    | 0 1 2 3 | 4 5 6 7 | 8 9 a b | c d e f |
//! The order of fetching, in the next:     | 0 4 8 c | 1 5 9 d | 2 6 a e | 3 7 b f |
//! ```

use std::mem::offset_of;

use narrowcast_ir::Extent;
use narrowcast_ir::internal::Port;

use super::context::{Context, PanelBounds};
use crate::loops::{CACHE_LINE, I64, Value};
use crate::schedule::cpu::args::PhaseArgs;

const PLACES: usize = 4;
const PAGE: usize = 4096;
const WINDOW: usize = PLACES * PAGE;
/// The bytes that one burst of prefetches takes of the widest array.
pub(super) const BURST_BYTES: usize = 512;
/// With fewer elements, the window past an array's end would cost more than the others save.
const FEWEST_ELEMENTS: usize = 1 << 16;
/// Gaps between rows of this many bytes are too rare to matter.
const LONG_ROW: usize = 2 * WINDOW;

/// How a phase fetches one array.
#[derive(Clone, Copy)]
pub(super) struct Prefetcher<'b> {
    cx: Context<'b>,
    port: Port,
    pub is_wanted: Value<'b>,
    by_pages: Value<'b>,
    /// The bits of a position that lie within a window. By rows those are all, since each row is
    /// given four times the address that it starts fetching at.
    window_mask: Value<'b>,
    /// The bytes from one place of a window to the next.
    gap: Value<'b>,
}

/// What is fetched while a row of a panel is read.
#[derive(Clone, Copy)]
pub(super) struct RowAhead<'b> {
    prefetcher: Prefetcher<'b>,
    /// Grows by a byte for each that is read, while each place moves on by a quarter of that.
    position: Value<'b>,
}

impl<'b> Prefetcher<'b> {
    pub fn new(cx: Context<'b>, port: Port) -> Self {
        let schedule = cx.schedule;
        let [rows, columns] = cx.shape();
        let stride = cx.stride(port);
        let is_wanted = if schedule.takes_blocks {
            (cx.field(I64, offset_of!(PhaseArgs, scratch_ports)) >> port.index() & 1).is(0)
        } else {
            (rows * columns).is_at_least(FEWEST_ELEMENTS)
        };
        let is_flat = schedule.panel.height == Extent::Fixed(1);
        let width = if is_flat {
            columns
        } else {
            columns.side(schedule.panel.extents().columns).min(columns)
        };
        let row_bytes = (width * schedule.bits(port)).div_ceil(8);
        let by_pages = rows.is(1) | stride.is(row_bytes) | row_bytes.is_at_least(LONG_ROW);
        Self {
            cx,
            port,
            is_wanted,
            by_pages,
            window_mask: by_pages.select(cx.b.word(WINDOW - 1), -1),
            gap: by_pages.select(cx.b.word(PAGE), stride),
        }
    }

    /// Reducing a panel does little but wait for memory, so its input is fetched while the one
    /// before is encoded. Otherwise it is the rows just ahead that are late.
    pub fn row(self, bounds: PanelBounds<'b>, [row, left]: [Value<'b>; 2]) -> RowAhead<'b> {
        let Self { cx, port, .. } = self;
        let schedule = cx.schedule;
        let bytes = |entries: Value<'b>| entries * schedule.bits(port) / 8;
        let columns = || cx.shape()[1];
        let is_reduced = port == Port::Input && !schedule.tile.reductions.is_empty();
        let to_next_panel = match schedule.panel.height {
            Extent::Fixed(height @ 2..) if is_reduced => {
                let to_next_band = cx.stride(port) * height - bytes(bounds.left);
                Some(
                    (columns() - (bounds.left + bounds.width))
                        .select(bytes(bounds.width), to_next_band),
                )
            }
            _ => None,
        };
        let by_pages = || {
            let lead = to_next_panel.unwrap_or_else(|| {
                if is_reduced {
                    bytes(bounds.width)
                } else {
                    cx.b.word(0)
                }
            });
            vec![cx.entry(port, row, left).cast(I64) + lead + WINDOW]
        };
        let by_rows = || {
            let (first, width) = match schedule.panel.height {
                Extent::Fixed(1) => (cx.b.word(0), columns()),
                _ => (bounds.left, bounds.width),
            };
            let lead = to_next_panel.unwrap_or_else(|| cx.stride(port) * PLACES);
            let window = cx.entry(port, row.round_down(PLACES), first).cast(I64) + lead;
            vec![window * PLACES + bytes(row % PLACES * width + (left - first))]
        };
        RowAhead {
            prefetcher: self,
            position: cx.b.branch(self.by_pages, by_pages, by_rows)[0],
        }
    }
}

impl<'b> RowAhead<'b> {
    /// Fetches as many bytes as the `count` entries from `index` on have.
    pub fn fetch(self, index: Value<'b>, count: usize, bits: usize) {
        let Prefetcher {
            cx,
            window_mask,
            gap,
            ..
        } = self.prefetcher;
        let position = self.position.pointer().entry(index, bits).cast(I64);
        let within = position & window_mask;
        let first = (position - within + within / PLACES).pointer();
        (0..PLACES).fold(first, |place, _| {
            cx.prefetch(place, (count * bits / 8 / PLACES).max(CACHE_LINE));
            place + gap
        });
    }
}

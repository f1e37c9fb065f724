//! The arrays that a step reads and writes.

use narrowcast_ir::internal::lane::{Op, Program};
use narrowcast_ir::internal::{Level, Port};
use narrowcast_ir::{Extent, Tile};

use super::panel::Panel;
use crate::loops::Value;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PortAccess {
    pub port: Port,
    pub level: Level,
    pub is_written: bool,
    /// The bits from one entry to the next.
    pub bits: usize,
    /// How many tiles, or elements, share an entry.
    pub span: Tile,
}

pub(super) fn accesses(
    program: &Program,
    bits: &dyn Fn(Port) -> usize,
    span: &dyn Fn(Port) -> Tile,
) -> Vec<PortAccess> {
    let loads = program
        .values()
        .filter_map(|value| match program[value].op {
            Op::Load(port, level, _) => Some((port, level, false, value)),
            _ => None,
        });
    let stores = program
        .stores
        .iter()
        .map(|store| (store.port, store.level, true, store.value));
    loads
        .chain(stores)
        .map(|(port, level, is_written, value)| PortAccess {
            port,
            level,
            is_written,
            bits: match port {
                Port::Keys(_) => program[value].ty.bits() as usize,
                _ => bits(port),
            },
            span: span(port),
        })
        .collect()
}

/// When contiguous rows may be seen as one long row, which fills panels however narrow the tensor
/// is.
#[derive(Clone, Debug)]
pub(crate) struct Joinable {
    /// The arrays that must be contiguous, each with the bits of an entry and the columns that
    /// share one.
    pub arrays: Vec<(Port, usize, usize)>,
    /// What the columns must be a multiple of.
    pub multiple: usize,
}

impl Joinable {
    pub(super) fn new(accesses: &[PortAccess], panel: Panel) -> Option<Self> {
        let Panel {
            has_tiles,
            height: Extent::Fixed(1),
            tile_width: Extent::Fixed(width),
            ..
        } = panel
        else {
            return None;
        };
        let columns_of = |access: &PortAccess| {
            let span = access
                .span
                .columns
                .fixed()
                .filter(|_| access.span.rows == Extent::Fixed(1))?;
            Some((
                access.port,
                access.bits,
                if access.level == Level::Tile {
                    span * width
                } else {
                    1
                },
            ))
        };
        let arrays = accesses.iter().filter(|access| access.level >= Level::Tile);
        let arrays: Vec<_> = arrays.map(columns_of).collect::<Option<_>>()?;
        let least = if has_tiles { width } else { 1 };
        Some(Self {
            multiple: arrays.iter().map(|array| array.2).fold(least, usize::max),
            arrays,
        })
    }

    /// The rows and columns that a phase is given: one long row if the arrays allow that.
    pub fn shape<'b>(
        &self,
        [rows, columns]: [Value<'b>; 2],
        stride: impl Fn(Port) -> Value<'b>,
    ) -> [Value<'b>; 2] {
        let is_contiguous = |&(port, bits, span): &(Port, usize, usize)| {
            (stride(port) * 8).is(columns / span * bits)
        };
        let joins = self
            .arrays
            .iter()
            .fold((columns % self.multiple).is(0), |joins, array| {
                joins & is_contiguous(array)
            });
        [joins.select(1, rows), joins.select(rows * columns, columns)]
    }
}

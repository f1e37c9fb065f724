//! Moves a window's scales between row-major order in scratch memory and the caller's layout.

use narrowcast_ir::internal::{Axis, Port, Step};
use narrowcast_ir::{Extent, Part};

use super::block_shape::Window;
use super::writer::{PhaseWriter, Strided};
use crate::layout::{Digit, Order};
use crate::loops::{Type, Value};

type Interval<'b> = (Value<'b>, Value<'b>);
/// The first scale's address in scratch memory, and the bytes to the next along the layout's rows
/// and its columns.
type Plain<'b> = (Value<'b>, [Value<'b>; 2]);

/// A window's scales in a layout. Each pair holds the layout's rows, then its columns.
#[derive(Clone, Copy)]
pub(super) struct LaidOut<'b> {
    order: Order,
    entry_bytes: usize,
    start: Value<'b>,
    /// The sides of the tensor's grid.
    sides: [Value<'b>; 2],
    /// The window's share of the grid.
    spans: [Interval<'b>; 2],
    /// Whether the layout's rows are the step's columns.
    is_turned: bool,
    /// As [`Placement::repeats`](crate::layout::Placement::repeats).
    repeats: Extent,
}

impl<'b> PhaseWriter<'b> {
    pub fn laid_out(&self, axis: Axis, window: Window<'b>) -> LaidOut<'b> {
        let spec = &self.blocks.spec;
        let port = Port::Part(axis.part(Part::Scales));
        let is_turned = axis == Axis::Columns;
        let tensor = if axis == Axis::Transposed {
            self.tensor.turned()
        } else {
            self.tensor
        };
        let placement = spec.placement(port).expect("the step has scales");
        let [own, all] = [window, tensor].map(|window| {
            let both = [
                window.in_units_of(self.unit_of(Step::Main(axis), port)),
                window,
            ];
            let [tiles, elements] = both.map(|grid| if is_turned { grid.turned() } else { grid });
            if placement.is_repeated() {
                Window {
                    top: elements.top,
                    rows: elements.rows,
                    ..tiles
                }
            } else {
                tiles
            }
        });
        LaidOut {
            order: placement.order(),
            entry_bytes: placement.entry_bits as usize / 8,
            start: self.callers(port).start,
            sides: [all.rows, all.columns],
            spans: [
                (own.top, own.top + own.rows),
                (own.left, own.left + own.columns),
            ],
            is_turned,
            repeats: placement.repeats,
        }
    }
}

impl<'b> LaidOut<'b> {
    pub fn read(&self, to: Strided<'b>) {
        self.by_tiles(to, |mut share, plain| {
            if self.repeats != Extent::Fixed(1) {
                share.spans[0].1 = share.spans[0].0 + 1;
            }
            share.pair_up(plain, |plain, laid, ty| plain.store(laid.load(ty)));
        });
    }

    pub fn write(&self, from: Strided<'b>) {
        self.by_tiles(from, |share, plain| {
            share.pair_up(plain, |plain, laid, ty| laid.store(plain.load(ty)));
        });
        self.pad();
    }

    /// Hands `body` the window with its plain scales, or, where scales repeat, each of its rows of
    /// tiles in turn.
    fn by_tiles(&self, plain: Strided<'b>, body: impl FnOnce(Self, Plain<'b>)) {
        let b = plain.start.b;
        let mut strides = [plain.stride, b.word(self.entry_bytes)];
        if self.is_turned {
            strides.reverse();
        }
        let (top, bottom) = self.spans[0];
        let height = match self.repeats {
            Extent::Fixed(1) => return body(*self, (plain.start, strides)),
            Extent::Fixed(height) => b.word(height),
            _ => self.sides[0],
        };
        b.range(top, bottom, height)
            .fold(&[plain.start], |top, start| {
                let spans = [(top, (top + height).min(bottom)), self.spans[1]];
                body(Self { spans, ..*self }, (start[0], [b.word(0), strides[1]]));
                vec![start[0] + strides[0]]
            });
    }

    /// Zeroes the padding beside a window at the grid's edge.
    pub fn pad(&self) {
        let [below, right] = [0, 1].map(|axis| {
            let side = self.sides[axis];
            let end = self.spans[axis].1;
            (
                end,
                end.is(side)
                    .select(side.round_up(self.order.padding[axis]), end),
            )
        });
        for (rows, columns) in [(below, self.spans[1]), ((self.spans[0].0, below.1), right)] {
            self.each(rows, columns, 1, None, |_, laid| {
                laid.store(laid.b.value(Type::of_bytes(self.entry_bytes), 0))
            });
        }
    }

    /// Hands `pair` the two addresses and the type of each few bytes. The columns of one period
    /// have fixed offsets, so they share a loop.
    fn pair_up(&self, plain @ (_, strides): Plain<'b>, pair: impl Fn(Value<'b>, Value<'b>, Type)) {
        let [rows, (left, right)] = self.spans;
        let size = self.entry_bytes;
        let period = self.order.padding[1];
        let plain = Some(plain);
        let offset = |column| self.order.position([1, period], [0, column]) * size;
        let is_unbroken = |count: &usize| {
            !self.is_turned && count * size <= 8 && offset(count - 1) == (count - 1) * size
        };
        let together = [8, 4, 2]
            .into_iter()
            .filter(|&count| count <= period)
            .find(is_unbroken)
            .unwrap_or(1);

        let middle = (left % period).select(left, right.round_down(period));
        self.each(rows, (left, middle), period, plain, |plain, laid| {
            for column in (0..period).step_by(together) {
                let apart = if self.is_turned {
                    strides[1] * column
                } else {
                    plain.b.word(size * column)
                };
                pair(
                    plain + apart,
                    laid + offset(column),
                    Type::of_bytes(together * size),
                );
            }
        });
        self.each(rows, (middle, right), 1, plain, |plain, laid| {
            pair(plain, laid, Type::of_bytes(size))
        });
    }

    /// Visits every `step`th column of these rows. Positions are evenly spaced within the lowest
    /// digit of the row.
    fn each(
        &self,
        (top, bottom): Interval<'b>,
        (left, right): Interval<'b>,
        step: usize,
        plain: Option<Plain<'b>>,
        visit: impl FnOnce(Value<'b>, Value<'b>),
    ) {
        let b = top.b;
        let Digit { count, weight, .. } = self.order.digits[0][0];
        let (start, [down, across]) = plain.unwrap_or((b.word(0), [b.word(0); 2]));
        let run = count.map_or(bottom, |count| b.word(count));
        let apart = weight * self.entry_bytes;
        b.when(left.is_below(right) & top.is_below(bottom), || {
            b.range(top.round_down(run), bottom, run).each(|run_start| {
                let first = run_start.max(top);
                let end = (run_start + run).min(bottom);
                let laid = self.start + self.offset(0, first);
                let bytes = (end - first) * apart;
                let plain = start + (first - self.spans[0].0) * down;
                b.range(left, right, step).each(|column| {
                    let laid = laid + self.offset(1, column);
                    let plain = plain + (column - self.spans[1].0) * across;
                    b.range(laid, laid + bytes, apart)
                        .fold(&[plain], |laid, plain| {
                            visit(plain[0], laid);
                            vec![plain[0] + down]
                        });
                });
            });
        });
    }

    /// The bytes that a row (axis 0) or a column adds to an entry's offset.
    fn offset(&self, axis: usize, index: Value<'b>) -> Value<'b> {
        self.order.share(self.sides, axis, index) * self.entry_bytes
    }
}

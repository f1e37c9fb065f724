//! Moves a window's scales between row-major order in scratch memory and the caller's layout.

use narrowcast_ir::internal::{Axis, Level, Port, Step};
use narrowcast_ir::{Extent, Part};

use super::driver::{Array, Driver};
use super::geometry::Window;
use crate::backend::routine::Word;
use crate::layout::{Digit, Order};

type Span<'w> = (Word<'w>, Word<'w>);
/// The first scale's address in scratch memory, and the bytes to the next along the layout's rows and its columns.
type Plain<'w> = (Word<'w>, [Word<'w>; 2]);

/// Each pair is for the layout's rows and its columns.
#[derive(Clone, Copy)]
pub(super) struct LaidOut<'w> {
    order: Order,
    entry_bytes: usize,
    start: Word<'w>,
    /// The sides of the tensor's grid.
    sides: [Word<'w>; 2],
    /// The window's share of them.
    spans: [Span<'w>; 2],
    /// Whether the layout's rows are the step's columns.
    is_turned: bool,
    /// As [`Placement::repeats`](crate::layout::Placement::repeats).
    repeats: Extent,
}

impl<'w> Driver<'w> {
    pub fn laid_out(&self, axis: Axis, level: Level, window: Window<'w>) -> LaidOut<'w> {
        let (spec, port, is_turned) =
            (&self.blocks.spec, Port::Part(axis.part(Part::Scales)), axis == Axis::Columns);
        let tensor = if axis == Axis::Transposed { self.tensor.turned() } else { self.tensor };
        let placement = spec.placement(port).expect("the step has scales");
        let [own, all] = [window, tensor].map(|window| {
            let both = [self.grid(Step::Main(axis), level, window), window];
            let [tiles, elements] = both.map(|grid| if is_turned { grid.turned() } else { grid });
            if placement.is_repeated() {
                Window { top: elements.top, rows: elements.rows, ..tiles }
            } else {
                tiles
            }
        });
        LaidOut {
            order: placement.order(),
            entry_bytes: placement.entry_bits as usize / 8,
            start: self.callers(port).start,
            sides: [all.rows, all.columns],
            spans: [(own.top, own.top + own.rows), (own.left, own.left + own.columns)],
            is_turned,
            repeats: placement.repeats,
        }
    }
}

impl<'w> LaidOut<'w> {
    pub fn read(&self, to: Array<'w>) {
        self.by_tiles(to, |mut share, plain| {
            if self.repeats != Extent::Fixed(1) {
                share.spans[0].1 = share.spans[0].0 + 1;
            }
            share.pair_up(plain, |plain, (laid, offset), bytes| {
                plain.store(0, bytes, laid.load_bytes(offset, bytes))
            });
        });
    }

    pub fn write(&self, from: Array<'w>) {
        self.by_tiles(from, |share, plain| {
            share.pair_up(plain, |plain, (laid, offset), bytes| {
                laid.store(offset, bytes, plain.load_bytes(0, bytes))
            });
        });
        self.pad();
    }

    /// Hands `body` the window with its plain scales, or, where scales repeat, each of its rows of tiles in turn.
    fn by_tiles(&self, plain: Array<'w>, body: impl FnOnce(Self, Plain<'w>)) {
        let w = plain.start.w;
        let mut strides = [plain.stride, w.word(self.entry_bytes)];
        if self.is_turned {
            strides.reverse();
        }
        let (top, bottom) = self.spans[0];
        let height = match self.repeats {
            Extent::Fixed(1) => return body(*self, (plain.start, strides)),
            Extent::Fixed(height) => w.word(height),
            _ => self.sides[0],
        };
        w.fold((top, bottom, height), &[plain.start], |top, start| {
            let spans = [(top, (top + height).min(bottom)), self.spans[1]];
            body(Self { spans, ..*self }, (start[0], [w.word(0), strides[1]]));
            vec![start[0] + strides[0]]
        });
    }

    /// A window at the grid's edge zeroes the padding beside it.
    pub fn pad(&self) {
        let [below, right] = [0, 1].map(|axis| {
            let (side, end) = (self.sides[axis], self.spans[axis].1);
            (end, end.is(side).select(side.round_up(self.order.padding[axis]), end))
        });
        for (rows, columns) in [(below, self.spans[1]), ((self.spans[0].0, below.1), right)] {
            self.each(rows, columns, 1, None, |_, laid| laid.store(0, self.entry_bytes, 0));
        }
    }

    /// Hands `pair` the two addresses of each few bytes. The columns of one period have fixed offsets, so they share a loop.
    fn pair_up(&self, plain @ (_, strides): Plain<'w>, pair: impl Fn(Word<'w>, (Word<'w>, usize), usize)) {
        let ([rows, (left, right)], size, period) = (self.spans, self.entry_bytes, self.order.padding[1]);
        let plain = Some(plain);
        let offset = |column| self.order.position([1, period], [0, column]) * size;
        let is_unbroken =
            |count: &usize| !self.is_turned && count * size <= 8 && offset(count - 1) == (count - 1) * size;
        let together = [8, 4, 2].into_iter().filter(|&count| count <= period).find(is_unbroken).unwrap_or(1);

        let middle = (left % period).select(left, right.round_down(period));
        self.each(rows, (left, middle), period, plain, |plain, laid| {
            for column in (0..period).step_by(together) {
                let apart = if self.is_turned { strides[1] * column } else { plain.w.word(size * column) };
                pair(plain + apart, (laid, offset(column)), together * size);
            }
        });
        self.each(rows, (middle, right), 1, plain, |plain, laid| pair(plain, (laid, 0), size));
    }

    /// Visits every `step`th column of these rows. Positions are evenly spaced within the lowest digit of the row.
    fn each(
        &self,
        (top, bottom): Span<'w>,
        (left, right): Span<'w>,
        step: usize,
        plain: Option<Plain<'w>>,
        visit: impl FnOnce(Word<'w>, Word<'w>),
    ) {
        let (w, Digit { count, weight, .. }) = (top.w, self.order.digits[0][0]);
        let (start, [down, across]) = plain.unwrap_or((w.word(0), [w.word(0); 2]));
        let (run, apart) = (count.map_or(bottom, |count| w.word(count)), weight * self.entry_bytes);
        w.when(left.is_below(right) & top.is_below(bottom), || {
            w.repeat((top.round_down(run), bottom, run), |run_start| {
                let (first, end) = (run_start.max(top), (run_start + run).min(bottom));
                let (laid, bytes) = (self.start + self.offset(0, first), (end - first) * apart);
                let plain = start + (first - self.spans[0].0) * down;
                w.repeat((left, right, step), |column| {
                    let (laid, plain) =
                        (laid + self.offset(1, column), plain + (column - self.spans[1].0) * across);
                    w.fold((laid, laid + bytes, apart), &[plain], |laid, plain| {
                        visit(plain[0], laid);
                        vec![plain[0] + down]
                    });
                });
            });
        });
    }

    /// One axis's share of [`Order::position`], in bytes.
    fn offset(&self, axis: usize, index: Word<'w>) -> Word<'w> {
        self.order.digits[axis].iter().fold(
            index.w.word(0),
            |sum, &Digit { divisor, count, weight, spans }| {
                let digit = count.map_or(index / divisor, |count| index / divisor % count);
                let term = digit * (weight * self.entry_bytes);
                sum + if spans {
                    term * self.sides[1 - axis].round_up(self.order.padding[1 - axis])
                } else {
                    term
                }
            },
        )
    }
}

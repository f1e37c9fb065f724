//! Cuts a tensor on which two recipes differ down to the few values that it takes.

use std::cmp::Reverse;
use std::ops::Range;

use super::pair::Pair;
use crate::Result;
use crate::analysis::probe::CodeGrid;

/// Shrinking stops once it has tried this many elements, or eight times a larger tensor's. Only
/// unlike, very large tiles get there.
const BUDGET: usize = 1 << 22;

pub(crate) struct Example {
    pub input: CodeGrid,
    /// The element whose results differ. It is never changed, so that shrinking does not drift to
    /// another cause.
    pub element: [usize; 2],
    /// One port of both recipes, and the element's entry in it.
    pub results: [CodeGrid; 2],
    pub position: [usize; 2],
}

impl Example {
    /// `None` if the recipes agree on `input`.
    pub fn shrink(pair: &Pair, input: &CodeGrid) -> Result<Option<Self>> {
        let results = pair.run(input)?;
        // A code says the most, unless it stands for something else in each recipe. Then the value
        // does.
        let rank = |[a, b]: &[CodeGrid; 2]| Reverse((a.format == b.format, a.per.level()));
        let mut order: Vec<usize> = (0..results.len()).collect();
        order.sort_by_key(|&port| rank(&results[port]));
        let first_difference = |port: usize| {
            let [a, b] = &results[port];
            let differs = |&element: &[usize; 2]| {
                let position = a.entry_of(element);
                a.code(position) != b.code(position)
            };
            Some((port, input.positions().find(differs)?))
        };
        let Some((port, element)) = order.into_iter().find_map(first_difference) else {
            return Ok(None);
        };

        let position = results[port][0].entry_of(element);
        let best = Self {
            input: input.clone(),
            element,
            results: results[port].clone(),
            position,
        };
        let mut shrinker = Shrinker {
            pair,
            port,
            best,
            budget: BUDGET.max(8 * input.count()),
            tried: 0,
            changed: true,
        };
        while std::mem::take(&mut shrinker.changed) {
            shrinker.remove(0)?;
            shrinker.remove(1)?;
            shrinker.zero()?;
            shrinker.gather()?;
        }
        Ok(Some(shrinker.best))
    }
}

/// Ranges that cover `0..length` in halves, then quarters, and so on. They are powers of two, as
/// most tiles are, and go from right to left, so that removing one moves none that is still to come
/// at its size.
fn pieces(length: usize) -> impl Iterator<Item = Range<usize>> {
    let sizes = (0..length.next_power_of_two().ilog2())
        .rev()
        .map(|power| 1 << power);
    sizes.flat_map(move |size| {
        (0..length)
            .step_by(size)
            .rev()
            .map(move |start| start..start + size)
    })
}

struct Shrinker<'a> {
    pair: &'a Pair,
    /// An index into [`Pair::ports`].
    port: usize,
    best: Example,
    budget: usize,
    tried: usize,
    changed: bool,
}

impl Shrinker<'_> {
    /// Keeps a smaller tensor if the element's results still differ in it.
    fn offer(&mut self, shape: [usize; 2], codes: Vec<u32>, element: [usize; 2]) -> Result<()> {
        self.tried += codes.len();
        let input = CodeGrid::input(self.pair.input, shape, codes);
        let results = self.pair.run(&input)?.swap_remove(self.port);
        let position = results[0].entry_of(element);
        if results[0].code(position) != results[1].code(position) {
            (self.best, self.changed) = (
                Example {
                    input,
                    element,
                    results,
                    position,
                },
                true,
            );
        }
        Ok(())
    }

    /// Removes rows (axis 0) or columns (axis 1).
    fn remove(&mut self, axis: usize) -> Result<()> {
        for piece in pieces(self.best.input.shape[axis]) {
            let Example {
                ref input,
                mut element,
                ..
            } = self.best;
            let piece = piece.start..piece.end.min(input.shape[axis]);
            if piece.is_empty() || piece.contains(&element[axis]) || self.tried > self.budget {
                continue;
            }
            let mut shape = input.shape;
            shape[axis] -= piece.len();
            element[axis] -= if piece.start < element[axis] {
                piece.len()
            } else {
                0
            };
            let kept = input
                .positions()
                .filter(|position| !piece.contains(&position[axis]));
            self.offer(
                shape,
                kept.map(|position| input.code(position)).collect(),
                element,
            )?;
        }
        Ok(())
    }

    /// Turns other elements into zeros, where they are needed only to keep the rest in their tiles.
    fn zero(&mut self) -> Result<()> {
        let shape = self.best.input.shape;
        let element = self.best.element;
        let own = element[0] * shape[1] + element[1];
        let mut codes = self.codes();
        for piece in pieces(codes.len()) {
            let is_cleared = |index: usize| piece.contains(&index) && index != own;
            let has_effect = piece
                .clone()
                .any(|index| is_cleared(index) && codes.get(index) > Some(&0));
            if has_effect && self.tried <= self.budget {
                let cleared = codes
                    .iter()
                    .enumerate()
                    .map(|(index, &code)| if is_cleared(index) { 0 } else { code });
                self.offer(shape, cleared.collect(), element)?;
                codes = self.codes();
            }
        }
        Ok(())
    }

    /// Puts the nonzero values side by side in one row.
    fn gather(&mut self) -> Result<()> {
        let Example {
            ref input, element, ..
        } = self.best;
        let kept: Vec<_> = input
            .positions()
            .filter(|&at| at == element || input.code(at) != 0)
            .collect();
        if input.shape != [1, kept.len()] {
            let column = kept.partition_point(|&at| at < element);
            self.offer(
                [1, kept.len()],
                kept.iter().map(|&at| input.code(at)).collect(),
                [0, column],
            )?;
        }
        Ok(())
    }

    fn codes(&self) -> Vec<u32> {
        self.best
            .input
            .positions()
            .map(|position| self.best.input.code(position))
            .collect()
    }
}

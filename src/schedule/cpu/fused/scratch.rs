//! The memory in which a phase's steps leave their results for each other.

use std::cell::RefCell;

use crate::loops::CACHE_LINE;

/// Named pieces, each with room for its largest use. The piece that is named first lies first.
///
/// Offsets are final only once every use has been seen, so a phase is written twice with the same
/// layout.
#[derive(Default)]
pub(super) struct ScratchLayout(RefCell<Vec<(String, usize)>>);

impl ScratchLayout {
    pub fn offset(&self, name: String, bytes: usize) -> usize {
        let mut pieces = self.0.borrow_mut();
        let number = pieces
            .iter()
            .position(|piece| piece.0 == name)
            .unwrap_or_else(|| {
                pieces.push((name, 0));
                pieces.len() - 1
            });
        pieces[number].1 = pieces[number].1.max(bytes.next_multiple_of(CACHE_LINE));
        pieces[..number].iter().map(|piece| piece.1).sum()
    }

    pub fn bytes(&self) -> usize {
        self.0.borrow().iter().map(|piece| piece.1).sum()
    }
}

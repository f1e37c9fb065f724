//! Buffers that lie flush against an inaccessible page, so that a stray read or write ends the
//! process.

use region::{Allocation, Protection};

#[derive(Clone, Copy, Debug)]
pub enum Flush {
    Start,
    End,
    /// One byte short of the start, so that no value is aligned.
    Almost,
}

/// Bytes between two inaccessible pages.
pub struct Fenced {
    pages: Allocation,
    start: usize,
    length: usize,
}

impl Fenced {
    pub fn new(bytes: &[u8], flush: Flush) -> Self {
        let page = region::page::size();
        let inside = (bytes.len() + 1).next_multiple_of(page);
        let pages = region::alloc(inside + 2 * page, Protection::NONE).unwrap();
        // SAFETY: the range lies within this new allocation, to which nothing refers yet.
        unsafe {
            region::protect(
                pages.as_ptr::<u8>().add(page),
                inside,
                Protection::READ_WRITE,
            )
        }
        .unwrap();
        let start = match flush {
            Flush::Start => page,
            Flush::Almost => page + 1,
            Flush::End => page + inside - bytes.len(),
        };
        let mut fenced = Self {
            pages,
            start,
            length: bytes.len(),
        };
        fenced.bytes().copy_from_slice(bytes);
        fenced
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range lies within the accessible pages, which are initialized and borrowed
        // with `self`.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.pages.as_mut_ptr::<u8>().add(self.start),
                self.length,
            )
        }
    }
}

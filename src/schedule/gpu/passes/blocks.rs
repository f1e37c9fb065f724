//! The launch that packs ggml's blocks from the parts in the workspace, or unpacks them into it.
//! Each thread takes one block at a time.

use super::thread::{Words, argument, shape, words_of};
use crate::layout::{BLOCKS, BlockLayout};
use crate::loops::{GLOBAL, I64};
use crate::schedule::blocks::{pack, unpack};
use crate::schedule::gpu::plan::{Plan, SETUP_THREADS};

/// The bytes of a thread's widest integer.
const WORD: usize = 8;

pub(super) fn entry(plan: &Plan, layout: &BlockLayout, words: &Words) {
    let b = words[0].b;
    let writes = plan
        .blocks
        .as_ref()
        .is_some_and(|blocks| blocks.are_written);
    let transfer = if writes { pack } else { unpack };
    let [rows, columns] = shape(words);
    let blocks = words[words_of(BLOCKS)[0]].cast(GLOBAL);
    let first = b.block_index(0).unsigned(I64) * SETUP_THREADS + b.thread_index().unsigned(I64);
    let count = rows * (columns / layout.elements);
    b.range(first, count, argument!(words, grid.column_leap))
        .rolled()
        .each(|block| {
            let members = layout.members.iter().enumerate();
            let members =
                Vec::from_iter(members.map(|(number, member)| {
                    words.block_part(plan, number) + block * member.bytes()
                }));
            transfer(layout, blocks + block * layout.bytes(), &members, WORD);
        });
}

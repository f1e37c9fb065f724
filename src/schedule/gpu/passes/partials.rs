//! A tensor-wide reduction without atomics. Each block of its pass writes its own greatest key, and
//! each warp of the next pass takes the greatest of those. Keys are in unsigned order.

use super::thread::{Thread, argument};
use crate::loops::{GLOBAL, I32, I64, Value};
use crate::schedule::gpu::launches::partials_start;
use crate::schedule::gpu::plan::{PARTIAL_BYTES, PARTIALS};

/// The keys of one load.
const LOADED: u64 = 4;

fn start<'a>(thread: &Thread<'a>, reduction: usize) -> Value<'a> {
    let workspace = argument!(thread.words, call.workspace);
    partials_start(workspace, thread.tiled.first_slot + reduction).cast(GLOBAL)
}

/// Writes a key that all threads of the block have. If there are fewer blocks than places, each
/// fills several, so that readers need no count.
pub(super) fn write<'a>(thread: &Thread<'a>, reduction: usize, key: Value<'a>) {
    let [block, blocks, threads] = thread.words.launch();
    let first = block + thread.number.unsigned(I64) * blocks;
    let places = thread.b.range(first, PARTIALS, threads * blocks);
    places.rolled().each(|place| {
        (start(thread, reduction) + place * PARTIAL_BYTES)
            .store_aligned(key, PARTIAL_BYTES as usize)
    });
}

/// The tensor's key. The whole warp must take part.
pub(super) fn read<'a>(thread: &Thread<'a>, reduction: usize) -> Value<'a> {
    let warp = thread.kernel.warp();
    let bytes = LOADED * PARTIAL_BYTES;
    let own = start(thread, reduction) + (thread.number & (warp - 1)) * bytes;
    let load =
        |turn| (own + turn * warp * bytes).load_aligned(I32.by(LOADED as usize), bytes as usize);
    let keys = Value::concat((0..PARTIALS / (warp * LOADED)).map(load));
    (0..warp.ilog2()).fold(keys.halve(1, Value::max), |key, step| {
        key.max(key.of_partner(1 << step))
    })
}

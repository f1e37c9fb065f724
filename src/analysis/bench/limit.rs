//! Plain loops that move as many bytes as a kernel does and compute next to nothing: the memory
//! limit.
//!
//! Each writes the running exclusive or of the lines that it has read, so no load or store can be
//! left out.

use std::fmt;
use std::hint::black_box;

use rayon::prelude::*;

use crate::analysis::counted;

/// A loop takes this many lines of the larger buffer at a time.
const STEP: usize = 8;
/// How many lines ahead a loop prefetches.
const AHEAD: usize = 16;

/// A cache line.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(64))]
pub(super) struct Line([u64; 8]);

// SAFETY: a line is 64 bytes of integers, with no padding.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Line {}

impl Line {
    #[inline(always)]
    fn xor(self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] ^ other.0[word]))
    }
}

#[derive(Clone, Copy)]
pub(super) struct CopyLoop {
    vectors: &'static str,
    streams: bool,
    prefetches: bool,
    /// How many places of each buffer the loop works at.
    ways: usize,
    threads: usize,
    /// The loop itself, which needs only instructions that this CPU has.
    body: unsafe fn(&[Line], &mut [Line]),
}

impl CopyLoop {
    /// The loops for this CPU. Like a kernel, they may leave threads idle, which pays for small
    /// tensors.
    pub fn all(threads: usize) -> Vec<Self> {
        let mut loops = vec![Self {
            vectors: "portable",
            streams: false,
            prefetches: false,
            ways: 1,
            threads: 1,
            body: |source, target| {
                sweep::<1, _>(source, target, Line::default(), Line::xor, |line, sum| {
                    *line = sum
                });
            },
        }];
        #[cfg(target_arch = "x86_64")]
        loops.extend(x86::loops());
        if threads > 1 {
            loops.extend(
                loops
                    .clone()
                    .into_iter()
                    .map(|single| Self { threads, ..single }),
            );
        }
        loops
    }

    pub fn run(self, source: &[Line], target: &mut [Line]) {
        // SAFETY: a loop is made only after its instructions are detected.
        let body = |(source, target)| unsafe { (self.body)(source, target) };
        let pieces = self.threads.min(source.len()).min(target.len());
        if pieces <= 1 {
            return body((black_box(source), black_box(target)));
        }
        shares(source, target, pieces)
            .collect::<Vec<_>>()
            .into_par_iter()
            .for_each(body);
    }
}

impl fmt::Display for CopyLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stores = if self.streams {
            "streaming"
        } else {
            "ordinary"
        };
        let prefetch = if self.prefetches { ", prefetch" } else { "" };
        let ways = if self.ways > 1 {
            format!(", {} places at once", self.ways)
        } else {
            String::new()
        };
        let threads = counted(self.threads as u64, "thread");
        write!(
            f,
            "{} loop, {stores} stores{prefetch}{ways}, {threads}",
            self.vectors
        )
    }
}

/// Splits both buffers into `count` shares of about equal size.
fn shares<'a>(
    mut source: &'a [Line],
    mut target: &'a mut [Line],
    count: usize,
) -> impl Iterator<Item = (&'a [Line], &'a mut [Line])> {
    (1..=count).rev().map_while(move |left| {
        let reads = ..source.len() / left;
        let writes = ..target.len() / left;
        source.split_off(reads).zip(target.split_off_mut(writes))
    })
}

/// Goes through `WAYS` shares of both buffers at once. In each it takes [`STEP`] lines of the
/// larger buffer, then as many of the smaller as make the two end together.
#[inline(always)]
fn sweep<const WAYS: usize, V: Copy>(
    source: &[Line],
    target: &mut [Line],
    mut sum: V,
    read: impl Fn(V, &Line) -> V,
    write: impl Fn(&mut Line, V),
) {
    let reads = source.len() / WAYS;
    let writes = target.len() / WAYS;
    let mut shares = shares(source, target, WAYS);
    let mut ways: [_; WAYS] = std::array::from_fn(|_| shares.next().unwrap_or_default());

    // The smaller buffer's lines for each step are counted in units of 2^-32.
    let smaller = reads.min(writes);
    let larger = reads.max(writes);
    let pace = (((smaller * STEP) as u128) << 32).div_ceil(larger.max(1) as u128) as u64;
    let mut owed = 0;
    let mut few = || {
        owed = u64::from(owed as u32) + pace;
        ..(owed >> 32) as usize
    };
    if reads >= writes {
        for _ in 0..reads / STEP {
            let few = few();
            for (source, target) in &mut ways {
                let Some((step, rest)) = source.split_first_chunk::<STEP>() else {
                    break;
                };
                (sum, *source) = (step.iter().fold(sum, &read), rest);
                target
                    .split_off_mut(few)
                    .into_iter()
                    .flatten()
                    .for_each(|line| write(line, sum));
            }
        }
    } else {
        for _ in 0..writes / STEP {
            let few = few();
            for (source, target) in &mut ways {
                sum = source
                    .split_off(few)
                    .unwrap_or_default()
                    .iter()
                    .fold(sum, &read);
                let Some(step) = target.split_off_mut(..STEP) else {
                    break;
                };
                step.iter_mut().for_each(|line| write(line, sum));
            }
        }
    }
    for (source, target) in ways {
        sum = source.iter().fold(sum, &read);
        target.iter_mut().for_each(|line| write(line, sum));
    }
    black_box(sum);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{AHEAD, CopyLoop, Line, sweep};

    macro_rules! loops_with {
        ($feature:literal, $vector:ty, $xor:ident, $stream:ident) => {{
            type LineVectors = [$vector; size_of::<Line>() / size_of::<$vector>()];

            #[target_feature(enable = $feature)]
            fn body<const STREAMS: bool, const PREFETCHES: bool, const WAYS: usize>(
                source: &[Line],
                target: &mut [Line],
            ) {
                // SAFETY: both types are 64 bytes of integers.
                let vectors = |line: &Line| unsafe { transmute::<Line, LineVectors>(*line) };
                let prefetch = |line: *const Line| {
                    if PREFETCHES {
                        _mm_prefetch::<_MM_HINT_T0>(line.wrapping_add(AHEAD).cast());
                    }
                };
                let read = |mut sum: LineVectors, line: &Line| {
                    prefetch(line);
                    sum.iter_mut()
                        .zip(vectors(line))
                        .for_each(|(sum, next)| *sum = $xor(*sum, next));
                    sum
                };
                let write = |line: &mut Line, sum: LineVectors| {
                    if !STREAMS {
                        prefetch(line);
                    }
                    for (index, vector) in sum.into_iter().enumerate() {
                        let place = (&raw mut *line).cast::<$vector>().wrapping_add(index);
                        // SAFETY: the place is an aligned part of the line, and the fence below
                        // comes before any other access to it.
                        unsafe {
                            if STREAMS {
                                $stream(place, vector)
                            } else {
                                place.write(vector)
                            }
                        }
                    }
                };
                sweep::<WAYS, _>(source, target, vectors(&Line::default()), read, write);
                if STREAMS {
                    _mm_sfence();
                }
            }

            fn new<const STREAMS: bool, const PREFETCHES: bool, const WAYS: usize>() -> CopyLoop {
                let body = body::<STREAMS, PREFETCHES, WAYS>;
                CopyLoop {
                    vectors: $feature,
                    streams: STREAMS,
                    prefetches: PREFETCHES,
                    ways: WAYS,
                    threads: 1,
                    body,
                }
            }

            // Working at several places keeps more requests to memory in flight.
            [
                new::<false, false, 1>(),
                new::<false, true, 1>(),
                new::<true, false, 1>(),
                new::<true, true, 1>(),
                new::<false, false, 4>(),
                new::<false, true, 4>(),
                new::<true, false, 4>(),
                new::<true, true, 4>(),
            ]
        }};
    }

    /// The loops with the widest vectors that this CPU has.
    pub fn loops() -> [CopyLoop; 8] {
        if is_x86_feature_detected!("avx512f") {
            loops_with!("avx512f", __m512i, _mm512_xor_si512, _mm512_stream_si512)
        } else if is_x86_feature_detected!("avx2") {
            loops_with!("avx2", __m256i, _mm256_xor_si256, _mm256_stream_si256)
        } else {
            loops_with!("sse2", __m128i, _mm_xor_si128, _mm_stream_si128)
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    const UNWRITTEN: Line = Line([1; 8]);

    fn random_lines(count: usize) -> Vec<Line> {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(0);
        (0..count).map(|_| Line(rng.random())).collect()
    }

    #[test]
    fn every_loop_writes_every_line() {
        for plain in CopyLoop::all(3) {
            for (reads, writes) in [(1, 1), (2, 70), (64, 33), (33, 64), (100, 100), (1001, 2)] {
                let mut target = vec![UNWRITTEN; writes];
                plain.run(&random_lines(reads), &mut target);
                assert!(!target.contains(&UNWRITTEN), "{plain}: {reads} to {writes}");
            }
        }
    }

    #[test]
    fn every_loop_reads_every_line() {
        for plain in CopyLoop::all(1) {
            for (reads, writes) in [(128, 66), (67, 129), (100, 100), (101, 13)] {
                let written = |source: &[Line]| {
                    let mut target = vec![UNWRITTEN; writes];
                    plain.run(source, &mut target);
                    target
                };
                let source = random_lines(reads);
                for index in 0..reads {
                    let mut changed = source.clone();
                    changed[index].0[index % 8] ^= 1;
                    assert!(
                        written(&changed) != written(&source),
                        "{plain}: line {index} of {reads}"
                    );
                }
            }
        }
    }

    #[test]
    fn reads_and_writes_keep_in_step() {
        for plain in CopyLoop::all(1).into_iter().filter(|plain| plain.ways == 1) {
            for (reads, writes) in [(640, 330), (331, 641), (500, 500), (1001, 130)] {
                let source = random_lines(reads);
                let mut target = vec![UNWRITTEN; writes];
                plain.run(&source, &mut target);
                let sums: Vec<Line> = (0..=reads)
                    .map(|count| source[..count].iter().fold(Line::default(), Line::xor))
                    .collect();
                let read_before = |line: &Line| sums.iter().position(|sum| sum == line).unwrap();
                for (index, line) in target.iter().enumerate() {
                    assert!(
                        read_before(line).abs_diff(index * reads / writes) <= 2 * STEP,
                        "{plain}"
                    );
                }
                assert_eq!(read_before(&target[writes - 1]), reads, "{plain}");
            }
        }
    }
}

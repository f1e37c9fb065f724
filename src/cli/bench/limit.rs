//! Plain loops that move as many bytes as a kernel does and compute next to nothing: the memory limit.
//!
//! Each writes the running exclusive or of the lines that it has read, so no load or store can be left out.

use std::fmt;
use std::hint::black_box;

use rayon::prelude::*;

use crate::cli::progress::counted;

/// A loop takes this many lines of the larger buffer, then its share of the smaller one.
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
pub(super) struct Loop {
    vectors: &'static str,
    streams: bool,
    prefetches: bool,
    threads: usize,
    /// It needs only instructions that this CPU has.
    body: unsafe fn(&[Line], &mut [Line]),
}

impl Loop {
    /// The loops for this CPU. Like a kernel, they may leave threads idle, which pays for small tensors.
    pub fn all(threads: usize) -> Vec<Self> {
        let mut loops = vec![Self {
            vectors: "portable",
            streams: false,
            prefetches: false,
            threads: 1,
            body: |source, target| {
                sweep(source, target, Line::default(), Line::xor, |line, sum| *line = sum);
            },
        }];
        #[cfg(target_arch = "x86_64")]
        loops.extend(x86::loops());
        if threads > 1 {
            loops.extend(loops.clone().into_iter().map(|single| Self { threads, ..single }));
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
        let (mut source, mut target, mut shares) = (source, target, Vec::with_capacity(pieces));
        for left in (1..=pieces).rev() {
            let (reads, writes) = (..source.len() / left, ..target.len() / left);
            shares.extend(source.split_off(reads).zip(target.split_off_mut(writes)));
        }
        shares.into_par_iter().for_each(body);
    }
}

impl fmt::Display for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stores = if self.streams { "streaming" } else { "ordinary" };
        let prefetch = if self.prefetches { ", prefetch" } else { "" };
        let threads = counted(self.threads as u64, "thread");
        write!(f, "{} loop, {stores} stores{prefetch}, {threads}", self.vectors)
    }
}

/// Goes through both buffers at once, each at the pace that makes them end together.
#[inline(always)]
fn sweep<V: Copy>(
    mut source: &[Line],
    mut target: &mut [Line],
    mut sum: V,
    read: impl Fn(V, &Line) -> V,
    write: impl Fn(&mut Line, V),
) {
    // The smaller buffer's lines for each step are counted in units of 2^-32.
    let (smaller, larger) = (source.len().min(target.len()), source.len().max(target.len()));
    let pace = (((smaller * STEP) as u128) << 32).div_ceil(larger.max(1) as u128) as u64;
    let mut owed = 0;
    let mut share = || {
        owed = u64::from(owed as u32) + pace;
        ..(owed >> 32) as usize
    };
    if source.len() >= target.len() {
        let steps;
        (steps, source) = source.as_chunks::<STEP>();
        for step in steps {
            sum = step.iter().fold(sum, &read);
            target.split_off_mut(share()).into_iter().flatten().for_each(|line| write(line, sum));
        }
    } else {
        let steps;
        (steps, target) = target.as_chunks_mut::<STEP>();
        for step in steps {
            sum = source.split_off(share()).unwrap_or_default().iter().fold(sum, &read);
            step.iter_mut().for_each(|line| write(line, sum));
        }
    }
    sum = source.iter().fold(sum, &read);
    target.iter_mut().for_each(|line| write(line, sum));
    black_box(sum);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{AHEAD, Line, Loop, sweep};

    macro_rules! loops_with {
        ($feature:literal, $vector:ty, $xor:ident, $stream:ident) => {{
            type Vectors = [$vector; size_of::<Line>() / size_of::<$vector>()];

            #[target_feature(enable = $feature)]
            fn body<const STREAMS: bool, const PREFETCHES: bool>(source: &[Line], target: &mut [Line]) {
                // SAFETY: both types are 64 bytes of integers.
                let vectors = |line: &Line| unsafe { transmute::<Line, Vectors>(*line) };
                let prefetch = |line: *const Line| {
                    if PREFETCHES {
                        _mm_prefetch::<_MM_HINT_T0>(line.wrapping_add(AHEAD).cast());
                    }
                };
                let read = |mut sum: Vectors, line: &Line| {
                    prefetch(line);
                    sum.iter_mut().zip(vectors(line)).for_each(|(sum, next)| *sum = $xor(*sum, next));
                    sum
                };
                let write = |line: &mut Line, sum: Vectors| {
                    if !STREAMS {
                        prefetch(line);
                    }
                    for (index, vector) in sum.into_iter().enumerate() {
                        let place = (&raw mut *line).cast::<$vector>().wrapping_add(index);
                        // SAFETY: the place is an aligned part of the line, and the fence below comes
                        // before any other access to it.
                        unsafe { if STREAMS { $stream(place, vector) } else { place.write(vector) } }
                    }
                };
                sweep(source, target, vectors(&Line::default()), read, write);
                if STREAMS {
                    _mm_sfence();
                }
            }

            let new =
                |streams, prefetches, body| Loop { vectors: $feature, streams, prefetches, threads: 1, body };
            [
                new(false, false, body::<false, false>),
                new(false, true, body::<false, true>),
                new(true, false, body::<true, false>),
                new(true, true, body::<true, true>),
            ]
        }};
    }

    /// The loops with the widest vectors that this CPU has.
    pub fn loops() -> [Loop; 4] {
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
        for plain in Loop::all(3) {
            for (reads, writes) in [(1, 1), (2, 70), (64, 33), (33, 64), (100, 100), (1001, 2)] {
                let mut target = vec![UNWRITTEN; writes];
                plain.run(&random_lines(reads), &mut target);
                assert!(!target.contains(&UNWRITTEN), "{plain}: {reads} to {writes}");
            }
        }
    }

    #[test]
    fn every_loop_reads_all_lines_in_step_with_its_writes() {
        for plain in Loop::all(1) {
            for (reads, writes) in [(640, 330), (331, 641), (500, 500), (1001, 130)] {
                let (source, mut target) = (random_lines(reads), vec![UNWRITTEN; writes]);
                plain.run(&source, &mut target);
                let sums: Vec<Line> = (0..=reads)
                    .map(|count| source[..count].iter().fold(Line::default(), Line::xor))
                    .collect();
                let read_before = |line: &Line| sums.iter().position(|sum| sum == line).unwrap();
                for (index, line) in target.iter().enumerate() {
                    assert!(read_before(line).abs_diff(index * reads / writes) <= 2 * STEP, "{plain}");
                }
                assert_eq!(read_before(&target[writes - 1]), reads, "{plain}");
            }
        }
    }
}

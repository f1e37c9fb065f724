//! Which threads take which elements, for a tile of any shape.

use super::footprint::{Across, Footprint, MIN_ACROSS, Strip, Walk};
use super::plan::Pass;

const THREADS: u64 = 128;
/// The most threads in a block. More would leave each too few registers.
const MOST_THREADS: u64 = 512;
/// The most threads where each lane has its own keys. More would need too much shared memory.
const MOST_THREADS_BY_LANE: u64 = 256;
/// A strip's threads read 256 bytes at a time, and fill a cache line with one-byte codes.
const STRIP_THREADS: u64 = 16;
/// Four chunks keep enough bytes in flight. Eight let a block hold a large tile, or share a tile's
/// work out further.
const FEW_CHUNKS: u64 = 4;
const MANY_CHUNKS: u64 = 8;
/// A small tensor takes as long as one thread does, so each gets at most 16 elements.
const SMALL_CHUNKS: u64 = 2;
/// The elements of a chunk that counts as two: its loads take 32 bytes.
pub(super) const LONG_CHUNK: u64 = 16;

/// The side of a thread's part of a square, in chunks and elements. It transposes that alone.
pub(super) const SQUARE_CHUNK: u64 = 8;
const SQUARE_THREADS: u64 = 16;
const SQUARE: Footprint = Footprint {
    walk: Walk::Down,
    chunks: SQUARE_CHUNK,
    threads: SQUARE_THREADS * SQUARE_THREADS,
    across: Across::Fixed(SQUARE_THREADS),
    band: None,
    strip: None,
};
/// How many threads share a row's running sums.
pub(crate) const SUMMING_THREADS: u64 = 32;
pub(crate) const SUMMING: Footprint = Footprint {
    walk: Walk::Across,
    chunks: FEW_CHUNKS,
    threads: THREADS,
    across: Across::Fixed(SUMMING_THREADS),
    band: None,
    strip: None,
};

/// The shared memory that a fit's block aims at, and the most that every chip gives a block.
const FIT_BYTES: u64 = 24 << 10;
const MOST_FIT_BYTES: u64 = 48 << 10;
/// The most operations on tiles in one thread. More would spill, and compile slowly.
const MAX_TILE_OPERATIONS: u64 = 512;

/// The threads that combine their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Team {
    /// A thread's chunks lie in several tiles, each shared with this many neighbours in its warp.
    Apart { across: u64 },
    /// A thread's chunks lie in the same tiles, shared with a rectangle of threads. `None` is the
    /// block's width.
    Together { across: Option<u64>, down: u64 },
    /// The whole block.
    Block,
}

impl Team {
    /// The team for a tile's share of a square.
    pub fn in_square(tile: [Option<u64>; 2]) -> Self {
        let [height, width] = tile.map(|side| side.unwrap_or(SQUARE_THREADS * SQUARE_CHUNK));
        let across = width.div_ceil(SQUARE_CHUNK);
        match height / SQUARE_CHUNK {
            0 => Self::Apart { across },
            down => Self::Together {
                across: Some(across),
                down,
            },
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrangement {
    pub pass: Pass,
    pub footprint: Footprint,
    pub team: Team,
}

impl Arrangement {
    /// The footprint for small tensors, if the teams stay the same with fewer chunks.
    pub(super) fn small(self, chunk: u64) -> Option<Footprint> {
        let Footprint {
            walk,
            chunks,
            across,
            strip,
            ..
        } = self.footprint;
        let is_reducible = match self.team {
            Team::Apart { .. } | Team::Block => true,
            Team::Together { across, .. } => across.is_none() || self.pass == Pass::Streamed,
        };
        let is_usual = matches!(self.pass, Pass::Reduce | Pass::Held | Pass::Streamed);
        let least = match across {
            Across::AtLeast(least) => least,
            Across::Row { .. } => 1,
            Across::Fixed(_) => return None,
        };
        let fewer = halved_if_long(SMALL_CHUNKS, chunk);
        (is_reducible && is_usual && walk == Walk::Across && chunks > fewer).then(|| Footprint {
            chunks: fewer,
            threads: THREADS.max(least),
            strip: strip.map(|Strip { threads, .. }| Strip {
                threads,
                columns: threads * fewer * chunk,
            }),
            ..self.footprint
        })
    }
}

/// A count of chunks, or of threads with one each, that takes the same bytes if chunks are long.
fn halved_if_long(count: u64, chunk: u64) -> u64 {
    if chunk == LONG_CHUNK {
        count / 2
    } else {
        count
    }
}

/// A tile on a chip.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub height: Option<u64>,
    pub width: Option<u64>,
    pub chunk: u64,
    pub warp: u64,
    /// How many neighbours in a warp must hold the chunks of one run, to rotate it.
    pub run_threads: u64,
    pub joins_rows: bool,
    /// The lane operations for each tile.
    pub tile_operations: u64,
}

fn free(walk: Walk, chunks: u64, least_across: u64) -> Footprint {
    let across = Across::AtLeast(least_across.max(MIN_ACROSS));
    Footprint {
        walk,
        chunks,
        threads: THREADS.max(least_across),
        across,
        band: None,
        strip: None,
    }
}

/// The threads in a block of a fit, each of which keeps this many words in shared memory.
pub(super) fn fit_threads(words: usize, warp: u64) -> u64 {
    let fitting = |bytes: u64| bytes / (4 * words.max(1) as u64);
    // Small blocks leave less of a chip's shared memory unused, but a block should fill a warp.
    let threads = fitting(FIT_BYTES)
        .clamp(warp, THREADS)
        .min(fitting(MOST_FIT_BYTES));
    1 << threads.ilog2()
}

/// The greatest power of two that divides `count`, up to `most`.
fn even_share(count: u64, most: u64) -> u64 {
    most.min(1 << count.trailing_zeros())
}

impl Geometry {
    /// Makes room for sums over rows. If blocks can go along whole rows, each sums its own and then
    /// finds them in the cache. Otherwise the sums get a pass of their own.
    pub fn add_sums(self, arrangements: &mut Vec<Arrangement>) {
        let goes_along = |own: &Arrangement| {
            own.footprint.walk == Walk::Across && (own.pass != Pass::Gather || self.width.is_none())
        };
        if !arrangements.iter().all(goes_along) {
            return arrangements.insert(
                0,
                Arrangement {
                    pass: Pass::Sums,
                    footprint: SUMMING,
                    team: Team::Block,
                },
            );
        }
        for Arrangement { footprint, .. } in arrangements {
            match &mut footprint.across {
                Across::Row { least, .. } => *least = SUMMING_THREADS.max(*least),
                // More threads for a row would leave too few loads in flight while the first ones
                // sum it, and fewer would keep too many rows in the cache.
                &mut Across::AtLeast(least) => {
                    footprint.across = Across::Fixed(least.max(2 * SUMMING_THREADS))
                }
                Across::Fixed(_) => {}
            }
        }
    }

    /// With partial keys there are few blocks, so each is large.
    pub fn tensor_reduction(self, in_squares: bool, has_partials: bool) -> Arrangement {
        let along_rows = Footprint {
            threads: if has_partials {
                MOST_THREADS
            } else {
                2 * THREADS
            },
            ..self.along_rows(FEW_CHUNKS, self.warp)
        };
        Arrangement {
            pass: Pass::Reduce,
            footprint: if in_squares { SQUARE } else { along_rows },
            team: Team::Block,
        }
    }

    pub fn stage(self, in_squares: bool) -> Arrangement {
        Arrangement {
            pass: Pass::Stage,
            footprint: if in_squares {
                SQUARE
            } else {
                self.along_rows(FEW_CHUNKS, 1)
            },
            team: Team::Block,
        }
    }

    /// Every other pass that some shape needs.
    pub fn operation(self, in_squares: bool, reduces_tiles: bool) -> Vec<Arrangement> {
        if in_squares {
            let tile = [self.height, self.width];
            let passes: &[Pass] = if reduces_tiles && tile.contains(&None) {
                &[Pass::Gather, Pass::Streamed]
            } else {
                &[Pass::Held]
            };
            let arrangement = |&pass| Arrangement {
                pass,
                footprint: SQUARE,
                team: Team::in_square(tile),
            };
            return passes.iter().map(arrangement).collect();
        }
        let held = reduces_tiles.then(|| self.held()).flatten();
        let is_always_held = held.is_some() && self.width.is_some();
        let gather = (reduces_tiles && !is_always_held).then(|| self.gather());
        [held, gather, (!is_always_held).then(|| self.streamed())]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The footprint for work that is the same along a row: neighbouring threads take neighbouring
    /// chunks, `least_across` or more at a time.
    fn along_rows(self, chunks: u64, least_across: u64) -> Footprint {
        let threads = least_across
            .max(halved_if_long(STRIP_THREADS, self.chunk))
            .max(self.run_threads);
        let strip = Some(Strip {
            threads,
            columns: threads * chunks * self.chunk,
        });
        Footprint {
            strip,
            ..free(Walk::Across, chunks, threads)
        }
    }

    /// How many chunks, up to `wanted`, a thread can take if `sharers` split their tiles' work.
    fn affordable(self, wanted: u64, sharers: u64) -> u64 {
        let per_chunk = self.tile_operations
            * if self.chunks_across().is_some() {
                1
            } else {
                self.chunk
            };
        let own = (MAX_TILE_OPERATIONS / per_chunk.max(1)).max(1);
        wanted.min(sharers << own.ilog2())
    }

    /// How many chunks a tile's row has, if it has whole ones.
    fn chunks_across(self) -> Option<u64> {
        self.width
            .filter(|width| width.is_multiple_of(self.chunk))
            .map(|width| width / self.chunk)
    }

    /// The `Held` pass, if a block can hold whole tiles and no chunk straddles two.
    fn held(self) -> Option<Arrangement> {
        let (footprint, team) = match (self.height?, self.width) {
            (1, None) => {
                let across = Across::Row {
                    warp: self.warp,
                    least: self.run_threads.max(MIN_ACROSS),
                    most: MOST_THREADS,
                };
                (
                    Footprint {
                        across,
                        ..free(Walk::Across, MANY_CHUNKS, 1)
                    },
                    Team::Together {
                        across: None,
                        down: 1,
                    },
                )
            }
            (_, None) => return None,
            (height, Some(width)) => {
                let chunks = if self.chunk.is_multiple_of(width) {
                    1
                } else {
                    self.chunks_across()?
                };
                if height == 1 {
                    self.held_rows(width, chunks)?
                } else {
                    self.held_band(height, width, chunks)?
                }
            }
        };
        let keeps_runs = footprint
            .strip
            .is_none_or(|strip| strip.columns.is_multiple_of(self.run_threads * self.chunk));
        (keeps_runs || self.run_threads == 1).then_some(Arrangement {
            pass: Pass::Held,
            footprint,
            team,
        })
    }

    fn held_rows(self, columns: u64, chunks: u64) -> Option<(Footprint, Team)> {
        if chunks.is_power_of_two() && chunks <= self.warp {
            // Rows that cannot be joined may be too short for many chunks.
            let each = if self.joins_rows && chunks > 1 && self.chunk != LONG_CHUNK {
                MANY_CHUNKS
            } else {
                FEW_CHUNKS
            };
            return Some((
                self.along_rows(self.affordable(each, chunks), chunks),
                Team::Apart { across: chunks },
            ));
        }
        let each = if chunks <= FEW_CHUNKS * THREADS {
            FEW_CHUNKS
        } else {
            MANY_CHUNKS
        };
        let threads = chunks
            .div_ceil(each)
            .next_power_of_two()
            .max(self.run_threads);
        let strip = Some(Strip { threads, columns });
        let footprint = Footprint {
            strip,
            ..free(Walk::Across, chunks.div_ceil(threads), threads)
        };
        (threads <= MOST_THREADS).then_some((
            footprint,
            Team::Together {
                across: Some(threads),
                down: 1,
            },
        ))
    }

    fn held_band(self, height: u64, columns: u64, chunks: u64) -> Option<(Footprint, Team)> {
        let down = height.div_ceil(MANY_CHUNKS).next_power_of_two();
        let team_across = chunks.next_power_of_two();
        let least = if down <= 16 {
            STRIP_THREADS
        } else {
            STRIP_THREADS / 2
        };
        let across = team_across
            .max(THREADS / down)
            .max(least)
            .max(self.run_threads);
        let footprint = Footprint {
            walk: Walk::Down,
            chunks: height.div_ceil(down),
            threads: across * down,
            across: Across::Fixed(across),
            band: Some(height),
            strip: (team_across != chunks).then_some(Strip {
                threads: team_across,
                columns,
            }),
        };
        let most = if columns < self.chunk {
            MOST_THREADS_BY_LANE
        } else {
            MOST_THREADS
        };
        (footprint.threads <= most).then_some((
            footprint,
            Team::Together {
                across: Some(team_across),
                down,
            },
        ))
    }

    /// How many rows a thread can take and stay in one tile, if that is worth walking down for.
    fn run_of_rows(self) -> Option<u64> {
        let rows = self
            .height
            .map_or(MANY_CHUNKS, |height| even_share(height, MANY_CHUNKS));
        (rows >= FEW_CHUNKS).then_some(rows)
    }

    fn streamed(self) -> Arrangement {
        let alone = Team::Together {
            across: Some(1),
            down: 1,
        };
        let (footprint, team) = match self.run_of_rows() {
            Some(rows) => (free(Walk::Down, rows, self.run_threads), alone),
            None if self.width.is_none() => (self.along_rows(FEW_CHUNKS, 1), alone),
            None => (
                self.along_rows(self.affordable(FEW_CHUNKS, 1), 1),
                Team::Apart { across: 1 },
            ),
        };
        Arrangement {
            pass: Pass::Streamed,
            footprint,
            team,
        }
    }

    /// The `Gather` pass. Teams are as large as tiles allow, since each makes one atomic update.
    fn gather(self) -> Arrangement {
        const ACROSS: u64 = 32;
        const DOWN: u64 = 8;
        let across = self.width.map(|_| {
            self.chunks_across()
                .map_or(1, |chunks| even_share(chunks, ACROSS))
        });
        let (footprint, team) = match (self.run_of_rows(), across) {
            (Some(rows), _) => (
                Footprint {
                    threads: ACROSS * DOWN,
                    across: Across::Fixed(ACROSS),
                    ..free(Walk::Down, rows, 1)
                },
                Team::Together {
                    across,
                    down: self
                        .height
                        .map_or(DOWN, |height| even_share(height / rows, DOWN)),
                },
            ),
            (None, None) => (
                free(Walk::Across, FEW_CHUNKS, self.run_threads),
                Team::Together { across, down: 1 },
            ),
            (None, Some(across)) => (
                free(Walk::Across, FEW_CHUNKS, across.max(self.run_threads)),
                Team::Apart { across },
            ),
        };
        Arrangement {
            pass: Pass::Gather,
            footprint,
            team,
        }
    }
}

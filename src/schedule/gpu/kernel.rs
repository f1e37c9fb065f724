//! A kernel's steps, the passes that run them, and the plan that says so to a host.

use std::cell::Cell;

use narrowcast_ir::internal::lane::Program;
use narrowcast_ir::internal::{Axis, Level, Port, Step};
use narrowcast_ir::{Extent, Per};

use super::arrangement::{Arrangement, Geometry, LONG_CHUNK, SQUARE_CHUNK, fit_threads};
use super::footprint::{Across, Takes};
use super::handed::{HandedArray, upright};
use super::limits::ProgramSize;
use super::plan::{BlockParts, Demand, FitGrid, Keys, Pass, Plan, Sweep, alignment};
use super::tiled::Tiled;
use super::work::ElementWork;
use crate::layout::{BlockLayout, Placement};
use crate::schedule::stage::{loads, uses_coordinates};
use crate::spec::{Spec, common_multiple};
use crate::{Chip, Result, ScaleLayout};

/// One of the operation's arrays.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortArray {
    pub port: Port,
    pub placement: Placement,
    pub is_written: bool,
}

#[derive(Debug)]
pub(crate) struct GpuKernel {
    pub chip: Chip,
    pub arrays: Vec<PortArray>,
    pub handed: Vec<HandedArray>,
    /// ggml's blocks, if the caller has those in place of the parts among `arrays`.
    pub block_layout: Option<&'static BlockLayout>,
    /// The terms of each sum over a row.
    pub terms: Vec<ElementWork>,
    pub prepare: Option<ElementWork>,
    pub outputs: Vec<Tiled>,
    pub observed: Option<Tiled>,
    /// Whether blocks take squares, which they can transpose.
    pub has_squares: bool,
    /// After a group's first row, the groups' table has the sum of `ceil(rows * ratio)` over the
    /// groups before it.
    pub ratios: Vec<(usize, usize)>,
    pub arrangements: Vec<Arrangement>,
    pub plan: Plan,
    #[cfg_attr(
        not(feature = "mlir"),
        allow(dead_code, reason = "only MLIR's side reads it")
    )]
    pub size: ProgramSize,
}

impl GpuKernel {
    pub fn new(spec: &Spec, chip: Chip) -> Result<Self> {
        let blocks = BlockParts::of(spec);
        let &(ref spec, block_layout) = &spec.apart_from_blocks();
        let &Spec {
            ref signature,
            is_grouped,
            ..
        } = spec;
        let array = |port| {
            Some(PortArray {
                port,
                placement: spec.placement(port)?,
                is_written: spec.writes(port),
            })
        };
        let arrays: Vec<PortArray> = spec.ports().into_iter().filter_map(array).collect();
        let has_squares = spec.needs_squares();
        let warp = chip.capabilities().warp;
        let sizes = Cell::new(ProgramSize::default());
        let program_of = &|step| {
            let program = spec.stages(step, &chip.target())?.legalized;
            sizes.update(|most| most.with(&program));
            Ok(program)
        };
        let mut terms = Vec::new();
        let mut prepare = None;
        let mut outputs = Vec::new();
        let mut observed = None;
        let mut tensor_keys = Keys::default();
        for step in signature.steps() {
            match step {
                Step::RowTerm(_) => terms.push(ElementWork::new(program_of(step)?)),
                Step::Prepare => prepare = Some(ElementWork::new(program_of(step)?)),
                Step::Main(_) | Step::Observe => {
                    let tiled = Tiled::new(signature, step, tensor_keys.count.into(), program_of)?;
                    let own = tiled.keys(&tiled.tensor);
                    tensor_keys.count += own.count;
                    tensor_keys.is_ordered |= own.is_ordered;
                    if step == Step::Observe {
                        observed = Some(tiled)
                    } else {
                        outputs.push(tiled)
                    }
                }
                // `Tiled` takes these along with its cast.
                _ => {}
            }
        }

        let before_x = || terms.iter().chain(&prepare).map(|work| &work.program);
        let nests = || {
            outputs
                .iter()
                .flat_map(|tiled| tiled.fits.iter().map(|nest| (tiled.axis, nest)))
        };
        let casts = || outputs.iter().chain(&observed).map(|tiled| &tiled.program);
        let programs = || {
            before_x()
                .chain(casts())
                .chain(nests().map(|(_, nest)| &nest.program))
        };
        let handed = HandedArray::all(spec);
        let accessed: Vec<PortArray> = arrays
            .iter()
            .copied()
            .filter(|own| own.is_written || programs().any(|program| reads(program, own.port)))
            .collect();
        let first: &Tiled = &outputs[0];
        let [height, width] = first.size;
        let run = signature.run(Axis::Rows).unwrap_or(1) as u64;
        // A slot has room for the positions in a last chunk of eight.
        let is_plain = prepare.is_none() && handed.is_empty() && !tensor_keys.is_ordered;
        let chunk = if has_squares || run > 1 {
            SQUARE_CHUNK
        } else if is_plain && takes_long_chunks(first, &accessed) {
            LONG_CHUNK
        } else {
            chunk_length(&accessed, width)
        };

        // Rows differ in more than their elements if a result depends on a row's number, sum or
        // columns.
        let is_in_order = |own: &PortArray| {
            own.placement.per != Per::Column && own.placement.scale_layout == ScaleLayout::RowMajor
        };
        let sees_rows = is_grouped
            || !terms.is_empty()
            || before_x().any(|program| reads(program, Port::RowLength))
            || !accessed
                .iter()
                .filter(|own| is_source(own.port, before_x()))
                .all(is_in_order);
        let joins_rows = height == Some(1)
            && handed.is_empty()
            && signature.definition().tiling.outer.is_empty()
            && !(sees_rows || has_squares || uses_coordinates(&first.program))
            && accessed.iter().all(is_in_order);

        let tile_keys = first.keys(&first.tile);
        let run_threads = run.div_ceil(chunk);
        let tile_operations = first.tile_operations();
        let geometry = Geometry {
            height,
            width,
            chunk,
            warp,
            run_threads,
            joins_rows,
            tile_operations,
        };
        let turns = has_squares && outputs.iter().any(|tiled| tiled.rotation.is_some());
        let reduces_tensor = outputs
            .iter()
            .any(|tiled| !tiled.tensor.reductions.is_empty());
        // The other kernels have further launches anyway, or no whole warp to read partial keys.
        let has_partials = reduces_tensor
            && !(is_grouped || tensor_keys.is_ordered || observed.is_some())
            && nests().next().is_none();
        let mut arrangements =
            Vec::from_iter(reduces_tensor.then(|| geometry.tensor_reduction(turns, has_partials)));
        let stages_x = handed.iter().any(|own| own.port == Port::Input);
        arrangements.extend(stages_x.then(|| geometry.stage(has_squares)));
        arrangements.extend(geometry.operation(has_squares, tile_keys.count > 0));
        if !terms.is_empty() {
            geometry.add_sums(&mut arrangements);
        }
        let stores_sums = arrangements[0].pass == Pass::Sums;

        let sweep = |&arrangement: &Arrangement| {
            let Arrangement {
                pass, footprint, ..
            } = arrangement;
            let along = |is_one_tile| {
                if is_one_tile {
                    Takes::Several
                } else {
                    Takes::One
                }
            };
            let mut takes = match pass {
                Pass::Sums => [Takes::One, Takes::All],
                Pass::Reduce => [along(!is_grouped), Takes::Several],
                Pass::Gather if !has_squares => [
                    along(height.is_none() && !is_grouped),
                    along(width.is_none()),
                ],
                Pass::Stage | Pass::Gather | Pass::Held | Pass::Streamed => [Takes::One; 2],
            };
            if !terms.is_empty() && !stores_sums && !matches!(footprint.across, Across::Row { .. })
            {
                takes[1] = Takes::All;
            }
            let joins = match (pass, width) {
                (Pass::Reduce, _) if !sees_rows && !turns => run,
                (Pass::Gather | Pass::Held | Pass::Streamed, Some(width)) if joins_rows => {
                    common_multiple(width as usize, run as usize) as u64
                }
                _ => 0,
            };
            Sweep {
                pass,
                footprint,
                small: arrangement.small(chunk).filter(|_| terms.is_empty()),
                takes,
                joins,
            }
        };
        let demand = |port| {
            let own = accessed.iter().find(|own| own.port == port);
            Demand {
                element_bits: own
                    .filter(|own| own.placement.follows_rows())
                    .map_or(0, |own| own.placement.entry_bits),
                alignment: own.map_or(1, |own| wanted_alignment(own.placement, chunk, is_grouped)),
                is_source: is_source(port, before_x()),
            }
        };
        let tile = match first.axis {
            Axis::Transposed => [width, height],
            _ => [height, width],
        };
        let gathers_both =
            outputs.len() > 1 && arrangements.iter().any(|own| own.pass == Pass::Gather);
        let ratios = if is_grouped {
            ratios(&arrays, &tile[..=usize::from(gathers_both)])
        } else {
            Vec::new()
        };
        let is_transposed = outputs.iter().any(|tiled| tiled.axis == Axis::Transposed);
        let plan = Plan {
            chunk,
            tile,
            gathers_both,
            demands: Port::all().map(demand).collect(),
            aligned_rows: if is_transposed && !is_grouped {
                chunk
            } else {
                1
            },
            unpadded: unpadded(&arrays),
            zeroes_padding: !is_grouped,
            tensor_keys,
            has_partials,
            tile_keys,
            row_sums: if stores_sums { terms.len() as u8 } else { 0 },
            group_words: if is_grouped {
                1 + ratios.len() as u8
            } else {
                0
            },
            finishes: observed.is_some(),
            sweeps: arrangements.iter().map(sweep).collect(),
            fits: nests()
                .map(|(axis, nest)| FitGrid {
                    tile: upright(axis, nest.tiling.shape(nest.scope)),
                    threads: fit_threads(nest.words, warp),
                })
                .collect(),
            handed: handed
                .iter()
                .map(|own| upright(own.axis, own.placement.tile))
                .collect(),
            blocks,
        };
        let size = sizes.get();
        Ok(Self {
            chip,
            size,
            arrays,
            handed,
            block_layout,
            terms,
            prepare,
            outputs,
            observed,
            has_squares,
            ratios,
            arrangements,
            plan,
        })
    }

    /// The threads that run in step.
    pub fn warp(&self) -> u64 {
        self.chip.capabilities().warp
    }

    /// The number of the workspace's array that stands at a port of an output's steps, if one does.
    pub fn handed_number(&self, axis: Axis, port: Port) -> Option<usize> {
        self.handed
            .iter()
            .position(|own| (own.axis, own.port) == (axis, port))
    }

    pub fn placement(&self, port: Port) -> Placement {
        self.arrays
            .iter()
            .find(|own| own.port == port)
            .expect("a step's port is the operation's")
            .placement
    }
}

fn reads(program: &Program, port: Port) -> bool {
    [Level::Tensor, Level::Tile, Level::Element]
        .into_iter()
        .flat_map(|level| loads(program, level))
        .any(|(own, _)| own == port)
}

fn is_source<'a>(port: Port, mut before_x: impl Iterator<Item = &'a Program>) -> bool {
    port == Port::Input || before_x.any(|program| reads(program, port))
}

/// Whether a cast of 16-bit values to codes of 4 bits or fewer suits long chunks. They double the
/// size of its stores, and NVFP4's tiles then need no shuffles.
fn takes_long_chunks(tiled: &Tiled, accessed: &[PortArray]) -> bool {
    let is_short_row = |width: u64| width.is_power_of_two() && (LONG_CHUNK..=256).contains(&width);
    let is_narrow = |own: &PortArray| {
        let sizes: &[u32] = if own.is_written { &[1, 2, 4] } else { &[16] };
        own.placement.per.level() != Level::Element || sizes.contains(&own.placement.entry_bits)
    };
    matches!(tiled.size, [Some(1), Some(width)] if is_short_row(width))
        && tiled.hot.is_some()
        && accessed.iter().all(is_narrow)
}

/// A chunk's elements. Eight fill whole bytes under any packing. Four are better for f32, and for
/// tile widths that eight does not divide.
fn chunk_length(accessed: &[PortArray], tile_width: Option<u64>) -> u64 {
    let mut bits = accessed
        .iter()
        .filter(|own| own.placement.follows_rows())
        .map(|own| own.placement.entry_bits);
    let prefers_four = bits.clone().any(|bits| bits == 32)
        || tile_width.is_some_and(|width| width > 4 && width % 8 == 4);
    if prefers_four && bits.all(|bits| bits.is_multiple_of(2)) {
        4
    } else {
        8
    }
}

fn wanted_alignment(placement: Placement, chunk: u64, is_grouped: bool) -> u64 {
    let entries = if placement.per.level() == Level::Element {
        chunk
    } else {
        1
    };
    // A group's size decides where its transposed rows start, so each access looks for itself.
    if entries > 1 && placement.is_transposed && is_grouped {
        return 1;
    }
    alignment(entries * u64::from(placement.entry_bits) / 8)
}

/// The [ratios](crate::layout::Placement::ratio) by which arrays, and the slots of tiles with these
/// heights, grow with rows.
fn ratios(arrays: &[PortArray], heights: &[Option<u64>]) -> Vec<(usize, usize)> {
    let of_arrays = arrays.iter().filter_map(|own| own.placement.ratio());
    let mut ratios: Vec<_> = of_arrays
        .chain(heights.iter().flatten().map(|&height| (1, height as usize)))
        .collect();
    ratios.retain(|&ratio| ratio != (1, 1));
    ratios.sort();
    ratios.dedup();
    ratios
}

/// See [`Plan::unpadded`].
fn unpadded(arrays: &[PortArray]) -> [u64; 2] {
    let mut multiples = [1; 2];
    for PortArray { placement, .. } in arrays.iter().filter(|own| own.is_written) {
        let sides = [placement.tile.rows, placement.tile.columns];
        for (axis, padding) in placement
            .order()
            .padding
            .into_iter()
            .enumerate()
            .filter(|&(_, padding)| padding > 1)
        {
            let own = if let Extent::Fixed(side) = sides[axis] {
                side as u64 * padding as u64
            } else {
                0
            };
            // Two outputs have tiles whose sides are powers of two or whole.
            let multiple = &mut multiples[axis ^ usize::from(placement.is_transposed)];
            *multiple = if own == 0 || *multiple == 0 {
                0
            } else {
                own.max(*multiple)
            };
        }
    }
    multiples
}

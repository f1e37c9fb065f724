//! Tensors too large for the reference evaluator. They repeat a band of rows, and so do their
//! results.

use bytesize::ByteSize;
use narrowcast_ir::internal::Axis;

use super::case::{Content, TestCase};
use super::check::KernelCheck;
use super::tally::Tally;
use crate::analysis::probe::{CodeGrid, DevicePlacement, Frame, Resident, ValueKind};
use crate::spec::Spec;
use crate::{Extent, Result, Rounding, RunOptions, ScaleLayout, Stream};

/// One width for whole, aligned chunks and one for ragged rows. With their odd factors no band
/// divides a power of two, so an offset that wraps around finds other values.
pub(crate) const WIDTHS: [usize; 2] = [33 * 128, 4099];
const MIN_BAND_ROWS: usize = 32;
const MAX_BAND_ROWS: usize = 4096;

/// Checks a GPU kernel on tensors of more than so many elements.
pub(crate) fn run(
    check: &KernelCheck,
    elements: usize,
    seed: u64,
    options: &RunOptions,
) -> Result<Tally> {
    let rows = match band_rows(check.kernel.spec()) {
        Ok(rows) => rows,
        Err(reason) => return Ok(Tally::skipped(reason)),
    };
    WIDTHS
        .into_iter()
        .try_fold(Tally::default(), |tally, columns| {
            let block = check
                .kernel
                .spec()
                .block_layout()
                .map_or(1, |own| own.elements);
            let columns = columns.next_multiple_of(block);
            let content = Content::Values(ValueKind::Outliers);
            let band = TestCase {
                content,
                shape: [rows, columns],
                seed,
                origin: [0, 0],
                launch: None,
            };
            // The last band lies wholly beyond `elements`.
            Ok(tally.merge(run_bands(
                check,
                band,
                elements.div_ceil(rows * columns) + 1,
                options,
            )?))
        })
}

/// The height of a band whose bytes repeat in every array, or why there is none.
fn band_rows(spec: &Spec) -> Result<usize, String> {
    let down = spec
        .signature
        .outputs
        .axes()
        .iter()
        .filter(|&&axis| axis != Axis::Rows);
    let mut units: Vec<usize> = down
        .filter_map(|&axis| Some(spec.signature.rotation(axis)?.size))
        .collect();
    for (_, placement) in spec.placements() {
        if placement.is_transposed || placement.scale_layout == ScaleLayout::DeepGemm {
            return Err("one of its arrays does not follow the order of the rows".to_owned());
        }
        if let Extent::Fixed(height) = placement.tile.rows {
            units.push(height * placement.order().padding[0]);
        }
    }
    units.extend(
        spec.signature
            .outputs
            .axes()
            .iter()
            .map(|&axis| spec.signature.tile(axis).rows.size(1)),
    );
    let fits = |rows: &usize| units.iter().all(|&unit| rows.is_multiple_of(unit));
    (MIN_BAND_ROWS..=MAX_BAND_ROWS)
        .find(fits)
        .ok_or_else(|| format!("its tiles and padding do not repeat within {MAX_BAND_ROWS} rows"))
}

fn run_bands(
    check: &KernelCheck,
    mut band: TestCase,
    bands: usize,
    options: &RunOptions,
) -> Result<Tally> {
    let kernel = &check.kernel;
    let [rows, columns] = band.shape;
    let input = band.tensor(kernel.recipe(), kernel.signature().input);
    let answer_for =
        |band: &TestCase| check.answer(band, Frame::whole(band.shape), &input, options);
    let mut answer = answer_for(&band)?;

    let grids = || answer.read(&input).into_iter().chain(&answer.expected);
    let needed = bands * grids().map(|grid| grid.bytes.len()).sum::<usize>();
    if let Some(free) = kernel
        .launcher()?
        .module
        .device()
        .map(|device| device.free_bytes())
        .transpose()?
        && needed + needed / 8 > free
    {
        let [needed, free] = [needed, free].map(|bytes| ByteSize(bytes as u64));
        return Ok(Tally::skipped(format!(
            "it needs {needed}, and the device has {free} free"
        )));
    }

    let frame = Frame::whole([bands * rows, columns]);
    let resident = Resident::new(kernel, &frame, DevicePlacement::default())?;
    // A grid whose tiles are as tall as the tensor does not repeat.
    let place = |grid: &CodeGrid, index: usize| {
        let array = resident.array(grid.port);
        (index * grid.bytes.len() < array.bytes())
            .then(|| (&array.buffer, array.start + index * grid.bytes.len()))
    };
    let mut found = answer.wrong_in_every_bit();
    for grid in answer.read(&input).into_iter().chain(&found) {
        (0..bands)
            .map_while(|index| place(grid, index))
            .try_for_each(|(to, at)| to.write(at, &grid.bytes))?;
    }
    // SAFETY: the stream is the default one.
    unsafe { resident.launch(Stream::DEFAULT, &band.options(options))? };

    // Random bits do not repeat, so each band would need the reference evaluator.
    let is_random =
        kernel.recipe().cast().rounding == Rounding::Stochastic && answer.stored.is_empty();
    let mut tally = Tally::default();
    for index in (0..bands).filter(|&index| !is_random || index == 0 || index == bands - 1) {
        band.origin[0] = (index * rows) as u64;
        if is_random {
            answer = answer_for(&band)?;
        }
        for (expected, found) in answer.expected.iter().zip(&mut found) {
            let Some((from, at)) = place(found, index) else {
                continue;
            };
            from.read(at, &mut found.bytes)?;
            let case = format_args!(
                "the band from row {} of {} x {columns}",
                index * rows,
                bands * rows
            );
            tally.compare(expected, found, &case, |at| {
                check.cause(expected, at, &input, &answer)
            });
        }
        // One wrong band shows the fault, and counting the rest could take minutes.
        if !tally.is_clean() {
            break;
        }
    }
    Ok(tally)
}

//! What a stored plan must satisfy, so that launching from it neither panics nor asks a driver for
//! nonsense. That it is the plan of its code is the checksums' business.

use narrowcast_ir::internal::{Extreme, MAX_FITS, MAX_HANDED, Port};

use crate::Chip;
use crate::schedule::KEYS;
use crate::schedule::gpu::{Across, BlockParts, Demand, Footprint, Pass, Plan, Sweep, Takes};
use crate::spec::Spec;

/// The most threads in a block, and a generous bound on a thread's chunks and on a chunk's
/// elements.
const MAX_COUNT: u64 = 1024;
const MAX_UNIT: u64 = 1 << 32;
/// Each of two outputs has its own, and one for `x`.
const MAX_HANDED_ARRAYS: usize = 2 * (MAX_HANDED + 1);

pub(super) fn check(plan: &Plan, spec: &Spec, chip: Chip) -> Result<(), String> {
    let require = |holds: bool, what: &str| {
        if holds {
            Ok(())
        } else {
            Err(format!("its plan has {what}"))
        }
    };
    require(
        is_count(plan.chunk) && is_count(plan.aligned_rows),
        "an impossible chunk",
    )?;
    require(
        plan.tile.into_iter().flatten().all(is_extent),
        "an impossible tile",
    )?;

    require(
        plan.blocks == BlockParts::of(spec),
        "other blocks than its packing",
    )?;
    let spec = &spec.apart_from_blocks().0;
    let ports = spec.ports();
    let fits = |(
        port,
        &Demand {
            element_bits,
            alignment,
            ..
        },
    ): (Port, &Demand)| {
        let is_own = ports.contains(&port) && [0, spec.entry_bits(port)].contains(&element_bits);
        (element_bits, alignment) == (0, 1) || (is_own && [1, 2, 4, 8, 16].contains(&alignment))
    };
    let has_all = plan.demands.len() == Port::COUNT
        || plan.demands.len() == Port::COUNT_BEFORE_FIELDS
            && spec.signature.recipe.fields().next().is_none();
    require(
        has_all && Port::all().zip(&plan.demands).all(fits),
        "arrays that the operation has not",
    )?;
    let keys = [plan.tensor_keys, plan.tile_keys].map(|keys| usize::from(keys.count));
    require(
        keys[0] <= KEYS && keys[1] <= Extreme::ALL.len(),
        "too many reductions",
    )?;

    let is_tile = |tile: &[Option<u64>; 2]| tile.iter().flatten().copied().all(is_extent);
    let has_sane_fits = plan.fits.len() <= MAX_FITS
        && plan
            .fits
            .iter()
            .all(|fit| is_count(fit.threads) && is_tile(&fit.tile));
    require(
        has_sane_fits && plan.handed.len() <= MAX_HANDED_ARRAYS && plan.handed.iter().all(is_tile),
        "an impossible fit",
    )?;
    let keeps_groups = |sweep: &Sweep| sweep.joins == 0 && sweep.takes[0] == Takes::One;
    let suits_groups = plan.group_words > 0 && plan.sweeps.iter().all(keeps_groups);
    require(
        if spec.is_grouped {
            suits_groups
        } else {
            plan.group_words == 0
        },
        "the wrong kind of groups",
    )?;

    let count = |wanted| {
        plan.sweeps
            .iter()
            .filter(|sweep| sweep.pass == wanted)
            .count()
    };
    require(
        plan.sweeps.iter().all(|sweep| count(sweep.pass) == 1),
        "a pass twice",
    )?;
    let holds_any_shape = |Sweep {
                               pass, footprint, ..
                           }: &Sweep| {
        *pass == Pass::Held && !matches!(footprint.across, Across::Row { .. })
    };
    let streams =
        count(Pass::Streamed) == 1 && (plan.tile_keys.count == 0 || count(Pass::Gather) == 1);
    let reduces_tensor =
        plan.finishes || (plan.tensor_keys.count > 0) == (count(Pass::Reduce) == 1);
    let sums = (plan.row_sums > 0) == (count(Pass::Sums) == 1);
    require(
        sums && reduces_tensor && (streams || plan.sweeps.iter().any(holds_any_shape)),
        "a pass missing",
    )?;
    let has_sane_blocks = |sweep: &Sweep| {
        let mut footprints = sweep.small.iter().chain([&sweep.footprint]);
        footprints.all(|footprint| is_sane(sweep.pass, footprint, chip))
    };
    require(
        plan.sweeps.iter().all(has_sane_blocks),
        "an impossible block",
    )
}

fn is_count(count: u64) -> bool {
    (1..=MAX_COUNT).contains(&count)
}

fn is_extent(extent: u64) -> bool {
    (1..=MAX_UNIT).contains(&extent)
}

fn is_sane(pass: Pass, footprint: &Footprint, chip: Chip) -> bool {
    let Footprint {
        chunks,
        threads,
        across,
        band,
        strip,
        ..
    } = *footprint;
    let is_across_sane = match across {
        Across::Fixed(across) => is_count(across),
        Across::AtLeast(least) => (1..=threads).contains(&least),
        Across::Row { warp, least, most } => {
            pass == Pass::Held
                && warp == chip.capabilities().warp
                && is_count(most)
                && (1..=most).contains(&least)
        }
    };
    let narrowest = match across {
        Across::Fixed(across) => across,
        Across::AtLeast(least) => 1 << least.max(1).ilog2(),
        Across::Row { .. } => 1,
    };
    let is_unit_sane = band.is_none_or(is_extent)
        && strip.is_none_or(|strip| {
            (1..=narrowest).contains(&strip.threads) && is_extent(strip.columns)
        });
    is_count(chunks) && is_count(threads) && is_across_sane && is_unit_sane
}

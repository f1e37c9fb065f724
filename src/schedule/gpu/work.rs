//! Work on elements that a thread does where it stands: before the cast, and to undo a rotation.

use narrowcast_ir::internal::lane::{Program, Tier};
use narrowcast_ir::internal::{Level, Value};

use crate::schedule::stage::element_operations;

/// The most operations on an element that are unrolled. Longer work hides the memory's latency
/// anyway, and would take long to compile.
pub(crate) const MAX_UNROLLED_OPERATIONS: usize = 256;

/// A chunk takes the hot tier, and then the cold one if a guard failed.
#[derive(Debug)]
pub(crate) struct HotAndCold {
    pub hot: Tier,
    pub cold: Option<Tier>,
    /// How many operations both tiers take for each element.
    pub operations: usize,
}

impl HotAndCold {
    pub fn of(program: &mut Program) -> Self {
        let mut tiers = program.tiers();
        let hot = tiers.remove(0);
        let cold = tiers.pop();
        let operations = cold
            .iter()
            .chain([&hot])
            .map(|tier| operations(program, tier))
            .sum();
        Self {
            hot,
            cold,
            operations,
        }
    }
}

/// A step without reductions. Its first store, to `Output`, stays in registers.
#[derive(Debug)]
pub(crate) struct ElementWork {
    pub program: Program,
    pub tiers: HotAndCold,
}

impl ElementWork {
    pub fn new(mut program: Program) -> Self {
        Self {
            tiers: HotAndCold::of(&mut program),
            program,
        }
    }
}

/// What a tier must compute for each element.
pub(super) fn results(program: &Program, tier: &Tier) -> Vec<Value> {
    let guard_masks = tier
        .guard_masks
        .iter()
        .copied()
        .filter(|&mask| program[mask].level == Level::Element);
    tier.stores
        .iter()
        .map(|store| store.value)
        .chain(guard_masks)
        .collect()
}

pub(super) fn operations(program: &Program, tier: &Tier) -> usize {
    element_operations(program, results(program, tier))
}

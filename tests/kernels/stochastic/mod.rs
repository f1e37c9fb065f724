//! Stochastic rounding, as `docs/stochastic-rounding.md` describes it.

mod bits;
mod seeds;
mod statistics;

use narrowcast::Recipe;

fn stochastic(format: &str) -> Recipe {
    crate::support::recipe(&format!("format: {format}, rounding: stochastic"))
}

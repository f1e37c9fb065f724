//! The table of the tensors that come back worst.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use indicatif::HumanCount;
use maud::{Markup, html};

use super::ranking::Entrant;
use super::{badge, names};
use crate::cli::compare::report::decibels;
use crate::file::{self, Input, Score};

/// Vectors are listed apart: they are often the worst, and seldom quantized. A group has more rows than this only if
/// that is needed to show each recipe's worst.
const GROUPS: [(&str, RangeInclusive<usize>, usize); 2] =
    [("Matrices", 2..=usize::MAX, 10), ("Vectors and scalars", 0..=1, 3)];
/// A cell gets a darker shade at each of these distances below its recipe's SQNR for the whole file.
const SHADES_DB: [f64; 3] = [1.0, 3.0, 6.0];

pub(super) fn section(entrants: &[Entrant], input: &Input) -> Markup {
    let tensors: Vec<_> = file::measured_tensors(input).collect();
    let groups = GROUPS.map(|(name, dimensions, rows)| {
        let members: Vec<_> =
            (0..tensors.len()).filter(|&tensor| dimensions.contains(&tensors[tensor].1.len())).collect();
        (name, members.len() as u64, worst(entrants, &members, rows))
    });
    html! {
        section #worst {
            h2 { "The worst tensors" }
            @if groups.iter().all(|(.., worst)| worst.is_empty()) {
                p.empty { "No tensor has an error to show." }
            } @else {
                p.lead {
                    "SQNR in dB, with each recipe's worst in bold. A tensor far below the rest may deserve a wider format."
                }
                div.scrolls { table #tensors {
                    thead { tr {
                        th.name { "tensor" }
                        th { "shape" }
                        @for entrant in entrants { th.recipe { (badge(entrant)) (heading(&entrant.row.recipe)) } }
                    } }
                    tbody {
                        tr {
                            th.name scope="row" { "All tensors" }
                            td {}
                            @for entrant in entrants { td { (decibels(entrant.row.score())) } }
                        }
                        @for (name, count, worst) in groups.iter().filter(|(.., worst)| !worst.is_empty()) {
                            tr.group {
                                th.name { (name) ": " (worst.len()) " of " (HumanCount(*count)) }
                                td colspan=(entrants.len() + 1) {}
                            }
                            @for &tensor in worst { (row(entrants, tensor, tensors[tensor], worst)) }
                        }
                    }
                } }
                p.key {
                    "Shaded: at least "
                    @for (shade, distance) in (1..).zip(SHADES_DB) { span.{ "shade" (shade) } { (distance) " dB" } " " }
                    "below the recipe's figure for all tensors."
                }
            }
        }
    }
}

/// A recipe's name, with its library on a line of its own.
fn heading(name: &str) -> Markup {
    html! { @for piece in names::shortened(name, 48).split_inclusive('/') { bdi { (piece) } } }
}

fn row(entrants: &[Entrant], tensor: usize, (name, shape): (&str, &[usize]), shown: &[usize]) -> Markup {
    let extents: Vec<_> = shape.iter().map(usize::to_string).collect();
    html! {
        tr {
            th.name scope="row" { bdi { @for piece in names::shown(name).split_inclusive('.') { (piece) wbr; } } }
            td.shape { @if shape.is_empty() { "scalar" } @else { (names::shortened(&extents.join("×"), 32)) } }
            @for entrant in entrants {
                @let scores = &entrant.profile.scores;
                @let own = standing(scores[tensor]);
                @let is_worst = own.is_some_and(|own| {
                    shown.iter().filter_map(|&other| standing(scores[other])).all(|other| own <= other)
                });
                @let shade = SHADES_DB.iter().filter(|&&step| shortfall(entrant, tensor) >= step).count();
                td.{ "shade" (shade) }.worst[is_worst] { (decibels(scores[tensor])) }
            }
        }
    }
}

/// What tensors are ordered by, for those that have an error. Losing values is worse than any noise.
fn standing(score: Score) -> Option<f64> {
    if score.has_lost {
        Some(f64::NEG_INFINITY)
    } else {
        Some(score.sqnr_db).filter(|&sqnr| sqnr < f64::INFINITY)
    }
}

/// How far a tensor lies below the whole file, in dB.
fn shortfall(entrant: &Entrant, tensor: usize) -> f64 {
    match standing(entrant.profile.scores[tensor]) {
        None => f64::NEG_INFINITY,
        Some(f64::NEG_INFINITY) => f64::INFINITY,
        Some(sqnr) => entrant.row.sqnr_db - sqnr,
    }
}

/// Each recipe's worst tensor, then each one's second worst, and so on; in the order of their greatest shortfall.
fn worst(entrants: &[Entrant], tensors: &[usize], rows: usize) -> Vec<usize> {
    let mut ranks = BTreeMap::new();
    for entrant in entrants {
        let with_standing = |&tensor: &usize| Some((standing(entrant.profile.scores[tensor])?, tensor));
        let mut order: Vec<_> = tensors.iter().filter_map(with_standing).collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (rank, &(_, tensor)) in order.iter().take(rows).enumerate() {
            ranks.entry(tensor).and_modify(|best| *best = rank.min(*best)).or_insert(rank);
        }
    }
    let greatest =
        |tensor| entrants.iter().map(|entrant| shortfall(entrant, tensor)).fold(f64::NEG_INFINITY, f64::max);
    let by_shortfall = |a: &usize, b: &usize| greatest(*b).total_cmp(&greatest(*a));
    let mut chosen: Vec<_> = ranks.keys().copied().collect();
    chosen.sort_by(|a, b| ranks[a].cmp(&ranks[b]).then(by_shortfall(a, b)));
    chosen.truncate(rows.max(ranks.values().filter(|&&rank| rank == 0).count()));
    chosen.sort_by(by_shortfall);
    chosen
}

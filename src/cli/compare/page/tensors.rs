//! The table of the tensors that come back worst.

use maud::{Markup, html};

use super::ranking::Entrant;
use super::{badge, names};
use crate::cli::compare::report::decibels;
use crate::cli::progress::counted;
use crate::file::{self, Input, Score};

/// There are more only if that is needed to show each recipe's worst.
const ROWS: usize = 10;
/// A cell gets a darker shade at each of these distances below its recipe's SQNR for the whole file.
const SHADES_DB: [f64; 3] = [1.0, 3.0, 6.0];

pub(super) fn section(entrants: &[Entrant], input: &Input) -> Markup {
    let tensors: Vec<_> = file::measured_tensors(input).collect();
    let worst = worst(entrants, tensors.len());
    html! {
        section #worst {
            h2 { "The worst tensors" }
            @if worst.is_empty() {
                p.empty { "No tensor has an error to show." }
            } @else {
                p.lead {
                    "SQNR in dB for " (worst.len()) " of " (counted(tensors.len() as u64, "tensor"))
                    ", with each recipe's worst in bold. A tensor far below the rest may deserve a wider format."
                }
                div.scrolls { table #tensors {
                    thead { tr {
                        th.name { "tensor" }
                        th { "shape" }
                        @for entrant in entrants { th.recipe { (badge(entrant)) " " (heading(&entrant.row.recipe)) } }
                    } }
                    tbody {
                        tr.whole {
                            th.name scope="row" { "All tensors" }
                            td {}
                            @for entrant in entrants { td { (decibels(entrant.row.score())) } }
                        }
                        @for &tensor in &worst { (row(entrants, tensor, tensors[tensor], &worst)) }
                    }
                } }
                p.key {
                    "Below the figure for all tensors by "
                    @for (shade, distance) in (1..).zip(SHADES_DB) { span.{ "shade" (shade) } { (distance) " dB" } " " }
                    "or more."
                }
            }
        }
    }
}

/// A recipe's name, with a chance to break the line after its library.
fn heading(name: &str) -> Markup {
    html! { bdi { @for piece in names::shortened(name, 48).split_inclusive('/') { (piece) wbr; } } }
}

fn row(entrants: &[Entrant], tensor: usize, (name, shape): (&str, &[usize]), shown: &[usize]) -> Markup {
    let extents: Vec<_> = shape.iter().map(usize::to_string).collect();
    html! {
        tr {
            th.name scope="row" { bdi { (names::shown(name)) } }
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
fn worst(entrants: &[Entrant], tensors: usize) -> Vec<usize> {
    let mut ranks = vec![usize::MAX; tensors];
    for entrant in entrants {
        let scores = entrant.profile.scores.iter().enumerate();
        let mut order: Vec<_> =
            scores.filter_map(|(tensor, &score)| Some((standing(score)?, tensor))).collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (rank, &(_, tensor)) in order.iter().take(ROWS).enumerate() {
            ranks[tensor] = ranks[tensor].min(rank);
        }
    }
    let greatest =
        |tensor| entrants.iter().map(|entrant| shortfall(entrant, tensor)).fold(f64::NEG_INFINITY, f64::max);
    let by_shortfall = |a: &usize, b: &usize| greatest(*b).total_cmp(&greatest(*a));
    let mut chosen: Vec<_> = (0..tensors).filter(|&tensor| ranks[tensor] < ROWS).collect();
    chosen.sort_by(|a, b| ranks[*a].cmp(&ranks[*b]).then(by_shortfall(a, b)));
    chosen.truncate(ROWS.max(ranks.iter().filter(|&&rank| rank == 0).count()));
    chosen.sort_by(by_shortfall);
    chosen
}

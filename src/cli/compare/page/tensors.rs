//! The table of the tensors that come back worst.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use indicatif::HumanCount;
use maud::{Markup, html};

use super::ranking::Entrant;
use super::{badge, names};
use crate::analysis::compare::{Score, measured_tensors};
use crate::cli::compare::report::decibels;
use crate::file::TensorFile;

/// Vectors are listed apart: they are often the worst, and seldom quantized. A group has more rows
/// than this only if that is needed to show each recipe's worst.
const GROUPS: [(&str, RangeInclusive<usize>, usize); 2] = [
    ("Matrices", 2..=usize::MAX, 10),
    ("Vectors and scalars", 0..=1, 3),
];
/// A cell gets a darker shade at each of these distances below its group's median. The SQNR of the
/// whole file would not do: one tensor of large values can decide it.
const SHADES_DB: [f64; 3] = [1.0, 3.0, 6.0];

/// Tensors that are compared with each other.
struct TensorGroup<'a> {
    name: &'static str,
    count: u64,
    columns: Vec<Column<'a>>,
    worst: Vec<usize>,
}

/// A group under one recipe.
struct Column<'a> {
    scores: &'a [Score],
    /// The tensors that have an error, from the worst, each with its [`standing`].
    order: Vec<(f64, usize)>,
    /// The median of the finite standings; NaN if there are none.
    median_db: f64,
}

impl<'a> Column<'a> {
    fn new(scores: &'a [Score], members: &[usize]) -> Self {
        let mut order: Vec<_> = members
            .iter()
            .filter_map(|&tensor| Some((standing(scores[tensor])?, tensor)))
            .collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        let finite = &order[order.partition_point(|(sqnr, _)| sqnr.is_infinite())..];
        let median_db = match finite.len() {
            0 => f64::NAN,
            count => finite[(count - 1) / 2].0.midpoint(finite[count / 2].0),
        };
        Self {
            scores,
            order,
            median_db,
        }
    }

    /// How far a tensor lies below the median, in dB.
    fn shortfall(&self, tensor: usize) -> f64 {
        match standing(self.scores[tensor]) {
            None => f64::NEG_INFINITY,
            Some(f64::NEG_INFINITY) => f64::INFINITY,
            Some(sqnr) => self.median_db - sqnr,
        }
    }

    fn is_worst(&self, tensor: usize) -> bool {
        self.order
            .first()
            .is_some_and(|&(least, _)| standing(self.scores[tensor]) == Some(least))
    }
}

pub(super) fn section(entrants: &[Entrant], input: &TensorFile) -> Markup {
    let tensors: Vec<_> = measured_tensors(input).collect();
    let groups = GROUPS.map(|(name, dimensions, rows)| {
        let members: Vec<_> = (0..tensors.len())
            .filter(|&tensor| dimensions.contains(&tensors[tensor].1.len()))
            .collect();
        let columns: Vec<_> = entrants
            .iter()
            .map(|entrant| Column::new(&entrant.profile.scores, &members))
            .collect();
        TensorGroup {
            name,
            count: members.len() as u64,
            worst: worst(&columns, rows),
            columns,
        }
    });
    let groups: Vec<_> = groups
        .into_iter()
        .filter(|group| !group.worst.is_empty())
        .collect();
    html! {
        section #worst {
            h2 { "The worst tensors" }
            @if groups.is_empty() {
                p.empty { "No tensor has an error to show." }
            } @else {
                p.lead {
                    (entrants[0].row.score_name())
                    " in dB, with each recipe's worst in bold. A tensor far below the rest may deserve a wider format."
                }
                div.scrolls { table #tensors {
                    thead { tr {
                        th.name { "tensor" }
                        th.shape { "shape" }
                        @for entrant in entrants { th.recipe { (badge(entrant)) (heading(&entrant.row.recipe)) } }
                    } }
                    tbody {
                        tr {
                            th.name scope="row" { "All tensors" }
                            td.shape {}
                            @for entrant in entrants { td { (decibels(entrant.row.score())) } }
                        }
                        @for TensorGroup { name, count, columns, worst } in &groups {
                            tr.group {
                                th.name { (name) ": " (worst.len()) " of " (HumanCount(*count)) }
                                td.shape {}
                                td colspan=(entrants.len()) {}
                            }
                            @for &tensor in worst { (row(columns, tensor, tensors[tensor])) }
                            tr.median {
                                th.name scope="row" { "Median tensor" }
                                td.shape {}
                                @for column in columns {
                                    td { (decibels(Score { sqnr_db: column.median_db, has_lost: false })) }
                                }
                            }
                        }
                    }
                } }
                p.key {
                    "Shaded: at least "
                    @for (shade, distance) in (1..).zip(SHADES_DB) { span.{ "shade" (shade) } { (distance) " dB" } " " }
                    "below the median."
                    @if entrants.iter().any(|entrant| entrant.row.lost_values > 0) {
                        " A * marks a tensor in which finite values came back as NaN or infinity."
                    }
                }
            }
        }
    }
}

/// A recipe's name, with its library on a line of its own.
fn heading(name: &str) -> Markup {
    html! { @for piece in names::shortened(name, 48).split_inclusive('/') { bdi { (piece) } } }
}

fn row(columns: &[Column], tensor: usize, (name, shape): (&str, &[usize])) -> Markup {
    let extents: Vec<_> = shape.iter().map(usize::to_string).collect();
    html! {
        tr {
            th.name scope="row" {
                @if name.is_empty() { i { "no name" } }
                bdi { @for piece in names::shown(name).split_inclusive('.') { (piece) wbr; } }
            }
            td.shape { @if shape.is_empty() { "scalar" } @else { (names::shortened(&extents.join("×"), 32)) } }
            @for column in columns {
                @let shade = SHADES_DB.iter().filter(|&&step| column.shortfall(tensor) >= step).count();
                td.{ "shade" (shade) }.worst[column.is_worst(tensor)] { (decibels(column.scores[tensor])) }
            }
        }
    }
}

/// What tensors are ordered by, for those that have an error. Losing values is worse than any
/// noise.
fn standing(score: Score) -> Option<f64> {
    if score.has_lost {
        Some(f64::NEG_INFINITY)
    } else {
        Some(score.sqnr_db).filter(|&sqnr| sqnr < f64::INFINITY)
    }
}

/// Each recipe's worst tensor, then each one's second worst, and so on; in the order of their
/// greatest shortfall.
fn worst(columns: &[Column], rows: usize) -> Vec<usize> {
    let mut ranks = BTreeMap::new();
    for column in columns {
        for (rank, &(_, tensor)) in column.order.iter().take(rows).enumerate() {
            ranks
                .entry(tensor)
                .and_modify(|best| *best = rank.min(*best))
                .or_insert(rank);
        }
    }
    let greatest = |tensor| {
        columns
            .iter()
            .map(|column| column.shortfall(tensor))
            .fold(f64::NEG_INFINITY, f64::max)
    };
    let by_shortfall = |a: &usize, b: &usize| greatest(*b).total_cmp(&greatest(*a));
    let mut chosen: Vec<_> = ranks.keys().copied().collect();
    chosen.sort_by(|a, b| ranks[a].cmp(&ranks[b]).then(by_shortfall(a, b)));
    chosen.truncate(rows.max(ranks.values().filter(|&&rank| rank == 0).count()));
    chosen.sort_by(by_shortfall);
    chosen
}

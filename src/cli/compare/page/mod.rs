//! The page of `--html`: one file, with its styles and charts inside and no scripts.

mod chart;
mod labels;
mod names;
mod ranges;
mod ranking;
mod tensors;
mod tradeoff;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use ranking::{Entrant, Standing};

use super::report::CompareReport;
use crate::Recipe;
use crate::analysis::compare::Profile;
use crate::analysis::counted;
use crate::file::TensorFile;

pub(super) fn render(
    report: &CompareReport,
    recipes: &[Recipe],
    profiles: &[Profile],
    input: &TensorFile,
) -> Result<String> {
    let entrants = ranking::rank(&report.recipes, recipes, profiles);
    let source = names::shown(&report.source());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "narrowcast compare: " (source) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { (counted(entrants.len() as u64, "quantization recipe")) ", measured" }
                    p { (source) }
                }
                main {
                    section #tradeoff {
                        h2 { "Error against size" }
                        p.lead {
                            "Up and to the left is better. Filled points are on the frontier: no other recipe has "
                            "less error for as few bits, or as little for fewer."
                        }
                        (tradeoff::figure(&entrants)?)
                        (table(&report.headings(), &entrants))
                        ul.notes { @for note in report.notes() { li { (names::shown(&note)) } } }
                    }
                    (tensors::section(&entrants, input))
                    (ranges::section(&entrants, report.values)?)
                }
                footer {
                    "Made by narrowcast " (env!("CARGO_PKG_VERSION")) ". These are errors in the values; "
                    "only an evaluation shows what they do to a model's results."
                }
            }
        }
    };
    Ok(page.into_string())
}

fn table(headings: &[&str], entrants: &[Entrant]) -> Markup {
    html! {
        div.scrolls { table #recipes {
            thead { tr {
                th.name { (headings[0]) }
                @for column in &headings[1..] { th { (column) } }
                th.standing { "standing" }
            } }
            tbody { @for entrant in entrants { tr {
                th.name scope="row" { a href={ "#recipe-" (entrant.number) } { (title(entrant)) } }
                @for (_, cell) in &entrant.row.cells()[1..] { td { (cell) } }
                td.standing {
                    @match entrant.standing {
                        Standing::Frontier => strong { "frontier" },
                        Standing::BeatenBy(other) => { "beaten by " (title(&entrants[other])) },
                        Standing::LosesValues => "loses values",
                        Standing::NoSignal => "no signal",
                    }
                }
            } } }
        } }
    }
}

/// A recipe's number and name.
fn title(entrant: &Entrant) -> Markup {
    html! { (badge(entrant)) " " bdi { (names::shown(&entrant.row.recipe)) } }
}

fn badge(entrant: &Entrant) -> Markup {
    html! { span.badge.frontier[entrant.standing == Standing::Frontier] { (entrant.number) } }
}

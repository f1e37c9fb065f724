//! The chart of error against size.

use std::cell::Cell;
use std::collections::HashSet;

use anyhow::Result;
use maud::{Markup, html};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::chart::{self, ACCENT, Chart, ChartAxis, INK, MUTED};
use super::labels::{Area, Board, FONT_SIZE, LabelPlace, Pixel};
use super::names;
use super::ranking::{Entrant, Standing};

/// The style sheet shows the one that suits the window, so that text keeps its size.
const WIDTHS: [(&str, u32); 3] = [("wide", 1072), ("medium", 680), ("narrow", 340)];
const LONGEST_NAME: usize = 36;
/// With more recipes than this, names would hide the points.
const MOST_NAMES: usize = 16;
/// How far a label may be from its point, in pixels.
const REACH: i32 = 90;
const RADIUS: i32 = 5;

/// A recipe, at its place on the axes.
struct ChartPoint<'a> {
    entrant: &'a Entrant<'a>,
    at: (f64, f64),
}

pub(super) fn figure(entrants: &[Entrant]) -> Result<Markup> {
    let plotted: Vec<_> = entrants
        .iter()
        .filter(|entrant| entrant.row.score().sqnr_db > f64::NEG_INFINITY)
        .collect();
    if plotted.is_empty() {
        return Ok(
            html! { p.empty { "There is no signal to plot: every value is zero, NaN or infinite, or came back so." } },
        );
    }
    let height = (300 + 8 * plotted.len() as u32).min(720);
    Ok(html! {
        figure {
            @for (class, width) in WIDTHS {
                div.(class) { (scatter(&plotted, (width, height))?) }
            }
        }
    })
}

fn scatter(entrants: &[&Entrant], size: (u32, u32)) -> Result<Markup> {
    let (x, to_x) = size_axis(entrants, size.0);
    let (y, exact) = error_axis(entrants);
    let place = |entrant: &Entrant| {
        (
            to_x(entrant.row.bits_per_value),
            entrant.row.score().sqnr_db.min(exact),
        )
    };
    let points: Vec<_> = entrants
        .iter()
        .map(|entrant| ChartPoint {
            entrant,
            at: place(entrant),
        })
        .collect();
    let (best, others): (Vec<_>, Vec<_>) = points
        .iter()
        .partition(|point| point.entrant.standing == Standing::Frontier);

    // Steps, since no recipe lies between two points: each level is the best that so many bits can
    // have.
    let ends = best
        .iter()
        .skip(1)
        .map(|next| next.at.0)
        .chain([x.range.end]);
    let steps: Vec<_> = best
        .iter()
        .zip(ends)
        .flat_map(|(point, end)| [point.at, (end, point.at.1)])
        .collect();
    let floor = best
        .first()
        .map(|first| [(x.range.end, y.range.start), (first.at.0, y.range.start)]);

    let is_numbered = Cell::new(false);
    let svg = chart::draw(size, x, y, &|chart| {
        let area = chart.plotting_area();
        if let Some(floor) = floor {
            area.draw(&Polygon::new(
                [&steps[..], &floor].concat(),
                ACCENT.mix(0.05),
            ))?;
            area.draw(&PathElement::new(
                steps.clone(),
                ACCENT.mix(0.45).stroke_width(2),
            ))?;
        }
        is_numbered.set(draw_labels(chart, &points, &steps)?);
        for point in &others {
            area.draw(&Circle::new(point.at, RADIUS - 1, WHITE.filled()))?;
            area.draw(&Circle::new(point.at, RADIUS - 1, MUTED.stroke_width(2)))?;
        }
        Ok(best
            .iter()
            .try_for_each(|point| area.draw(&Circle::new(point.at, RADIUS, ACCENT.filled())))?)
    })?;
    Ok(html! {
        div role="img" aria-label="SQNR against bits per value. The table below has the figures." { (svg) }
        @if is_numbered.get() { p.key { "The points carry the numbers of the table's rows." } }
    })
}

fn extent(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    values
        .map(|value| (value, value))
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// The axis, and the way from bits to places on it. It is logarithmic if wide recipes would crowd
/// the narrow ones.
fn size_axis(entrants: &[&Entrant], width: u32) -> (ChartAxis, fn(f64) -> f64) {
    let (low, high) =
        extent(entrants.iter().map(|entrant| entrant.row.bits_per_value)).unwrap_or_default();
    if high < 3.0 * low {
        let margin = (0.16 * (high - low)).max(0.5);
        return (
            ChartAxis::round(
                low - margin..high + margin,
                width as usize / 80 + 2,
                "bits per value",
            ),
            |bits| bits,
        );
    }
    let range = low.log2() - 0.4..high.log2() + 0.4;
    let bits = (0..8).flat_map(|octave| [2, 3].map(|first| f64::from(first << octave)));
    let ticks = bits
        .map(|bits| (bits.log2(), chart::number(bits)))
        .filter(|tick| range.contains(&tick.0));
    (
        ChartAxis {
            ticks: ticks.collect(),
            range,
            title: "bits per value (logarithmic)",
        },
        f64::log2,
    )
}

/// The axis, and the place above all others where results without error go.
fn error_axis(entrants: &[&Entrant]) -> (ChartAxis, f64) {
    let is_weighted = entrants
        .iter()
        .any(|entrant| entrant.row.weighted_sqnr_db.is_some());
    let title = if is_weighted {
        "Weighted SQNR in dB"
    } else {
        "SQNR in dB"
    };
    let decibels = || entrants.iter().map(|entrant| entrant.row.score().sqnr_db);
    let Some((low, high)) = extent(decibels().filter(|sqnr| sqnr.is_finite())) else {
        return (
            ChartAxis {
                range: 0.0..1.0,
                ticks: vec![(0.8, "exact".to_owned())],
                title,
            },
            0.8,
        );
    };
    let margin = (0.12 * (high - low)).max(1.0);
    let mut axis = ChartAxis::round(low - margin..high + margin, 9, title);
    let exact = high + 2.0 * margin;
    if decibels().any(f64::is_infinite) {
        axis.ticks.push((exact, "exact".to_owned()));
        axis.range.end = exact + margin;
    }
    (axis, exact)
}

/// Names if all of them fit and differ, and else the recipes' numbers. Returns whether it drew
/// numbers.
fn draw_labels(chart: &Chart, points: &[ChartPoint], frontier: &[(f64, f64)]) -> Result<bool> {
    let area = chart.plotting_area();
    let (x, y) = area.get_pixel_range();
    let (left, top) = area.get_base_pixel();
    let pixel = |at: &(f64, f64)| area.map_coordinate(at);
    let lines = frontier
        .windows(2)
        .map(|ends| [pixel(&ends[0]), pixel(&ends[1])])
        .collect();
    let board = Board::new(
        Area { x, y },
        points.iter().map(|point| pixel(&point.at)).collect(),
        lines,
    );
    let spots: Vec<_> = points
        .iter()
        .map(|point| (pixel(&point.at), point.entrant))
        .collect();
    let names = named(board.clone(), &spots);
    let is_numbered = names.is_none();
    let labels = names.unwrap_or_else(|| numbered(board, &spots));

    let screen = area.strip_coord_spec();
    let local = |(x, y): Pixel| (x - left, y - top);
    for leader in labels.iter().filter_map(|label| label.placed.leader) {
        screen.draw(&PathElement::new(leader.map(local), MUTED.mix(0.7)))?;
    }
    for Label {
        text,
        placed,
        is_on_frontier,
    } in labels
    {
        let style = chart::font(
            "monospace",
            FONT_SIZE,
            if is_on_frontier { ACCENT } else { INK },
        );
        let centred = style.pos(Pos::new(HPos::Center, VPos::Center));
        screen.draw_text(&text, &centred, local(placed.area.centre()))?;
    }
    Ok(is_numbered)
}

struct Label {
    text: String,
    placed: LabelPlace,
    is_on_frontier: bool,
}

fn named(mut board: Board, spots: &[(Pixel, &Entrant)]) -> Option<Vec<Label>> {
    let mut seen = HashSet::new();
    let mut spots = (spots.len() <= MOST_NAMES).then(|| spots.to_vec())?;
    spots.sort_by_key(|(_, entrant)| entrant.standing != Standing::Frontier);
    let label = |(pixel, Entrant { row, standing, .. }): (Pixel, &Entrant)| {
        let text = names::shortened(&row.recipe, LONGEST_NAME)
            + if row.lost_values > 0 { "*" } else { "" };
        let placed = seen
            .insert(text.clone())
            .then(|| board.place(pixel, &text, REACH))??;
        Some(Label {
            text,
            placed,
            is_on_frontier: *standing == Standing::Frontier,
        })
    };
    spots.into_iter().map(label).collect()
}

/// Neighbours in the table that are also neighbours here share a label, such as `4–9`.
fn numbered(mut board: Board, spots: &[(Pixel, &Entrant)]) -> Vec<Label> {
    let is_on_frontier = |entrant: &Entrant| entrant.standing == Standing::Frontier;
    let runs = spots.chunk_by(|&(a, first), &(b, second)| {
        (a.0 - b.0).abs().max((a.1 - b.1).abs()) <= 2
            && first.number + 1 == second.number
            && is_on_frontier(first) == is_on_frontier(second)
    });
    let label = |run: &[(Pixel, &Entrant)]| {
        let (pixel, first) = run[0];
        let text = match run.len() {
            1 => first.number.to_string(),
            length => format!("{}–{}", first.number, first.number + length - 1),
        };
        Some(Label {
            placed: board.place(pixel, &text, REACH)?,
            text,
            is_on_frontier: is_on_frontier(first),
        })
    };
    runs.filter_map(label).collect()
}

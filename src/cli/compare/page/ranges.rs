//! Each recipe's histogram of elements, over the range of its format.

use anyhow::Result;
use maud::{Markup, html};
use plotters::prelude::*;

use super::chart::{self, ChartAxis, INK, MUTED};
use super::ranking::Entrant;
use super::title;
use crate::Format;
use crate::analysis::compare::{Bins, ElementFate, Histogram};
use crate::analysis::counted;
use crate::cli::compare::report::{decibels, percent};

const SIZE: (u32, u32) = (320, 170);
/// From the bottom of a bar to its top.
const LAYERS: [(ElementFate, &str, RGBColor); 4] = [
    (ElementFate::Normal, "normal", RGBColor(0x7f, 0xa6, 0xdf)),
    (
        ElementFate::Subnormal,
        "subnormal",
        RGBColor(0xf0, 0xb4, 0x4c),
    ),
    (ElementFate::Flushed, "flushed", RGBColor(0x5b, 0x3f, 0x94)),
    (ElementFate::Clipped, "clipped", RGBColor(0xd6, 0x3f, 0x3a)),
];
/// The fates that would hide the shape of the rest, or have no place on the axis.
const UNDRAWN: [(ElementFate, &str); 2] = [
    (ElementFate::Zero, "zero to begin with"),
    (ElementFate::Nan, "NaN"),
];
/// The share of the axis that a character of a tick's label takes.
const CHARACTER_SHARE: f64 = 0.026;

pub(super) fn section(entrants: &[Entrant], values: u64) -> Result<Markup> {
    Ok(html! {
        section #ranges {
            h2 { "How each recipe uses its format" }
            p.lead {
                "Each histogram counts " (counted(values, "value")) ", after scaling and before rounding. Marks under the "
                "bars are the values that the format has, and grey is beyond its range. The outermost bars also hold "
                "all that lies farther out. A recipe that rounds in its own formula has bars only at the marks."
            }
            div.cards { @for entrant in entrants { (card(entrant, values)?) } }
        }
    })
}

fn card(entrant: &Entrant, values: u64) -> Result<Markup> {
    let Entrant { recipe, row, .. } = entrant;
    let histogram = &entrant.profile.histogram;
    let share = |fate| percent(histogram.total(fate) as f64 / values as f64);
    let is_float = matches!(recipe.format(), Format::Float(_));
    let layers = LAYERS
        .iter()
        .filter(|(fate, ..)| is_float || *fate != ElementFate::Subnormal);
    Ok(html! {
        article #{ "recipe-" (entrant.number) } {
            h3 { (title(entrant)) }
            p.facts {
                (format_name(recipe.format())) " · " (format!("{:.2}", row.bits_per_value)) " bits · " (row.score_name()) " "
                (decibels(row.score())) @if row.score().sqnr_db.is_finite() { " dB" }
            }
            div role="img" aria-label="A histogram. Its shares follow." { (bars(histogram, recipe.format(), values)?) }
            dl {
                @for &(fate, name, RGBColor(red, green, blue)) in layers {
                    div style={ "--colour: rgb(" (red) " " (green) " " (blue) ")" } {
                        dt { @if is_float || fate != ElementFate::Normal { (name) } @else { "in range" } }
                        dd { (share(fate)) }
                    }
                }
            }
            @for (fate, name) in UNDRAWN {
                @if histogram.total(fate) > 0 { p.facts { "Not drawn: " (share(fate)) " " (name) "." } }
            }
            details { summary { "Recipe text" } pre { (recipe) } }
        }
    })
}

fn format_name(format: &Format) -> String {
    match format {
        Format::Codebook(codebook) => format!("codebook of {}", codebook.values().len()),
        _ => format.to_string(),
    }
}

fn bars(histogram: &Histogram, format: &Format, values: u64) -> Result<Markup> {
    let bins = &histogram.bins;
    let height = |fate, bin: usize| 100.0 * histogram.counts(fate)[bin] as f64 / values as f64;
    let totals =
        (0..bins.count).map(|bin| LAYERS.iter().map(|&(fate, ..)| height(fate, bin)).sum());
    let top = 1.05 * totals.fold(1.0, f64::max);
    // The marks of the format's values stand below zero.
    let foot = -0.08 * top;
    let mut y = ChartAxis::round(0.0..top, 4, "");
    y.ticks.iter_mut().for_each(|(_, label)| label.push('%'));
    y.range.start = foot;
    let whole = bins.span(0..bins.count);
    let (least, greatest) = ends(bins, format);

    chart::draw(SIZE, value_axis(bins, format), y, &|chart| {
        let area = chart.plotting_area();
        for (from, to) in [
            (whole.start, bins.place(least)),
            (bins.place(greatest), whole.end),
        ] {
            area.draw(&Rectangle::new(
                [(from, top), (to, foot)],
                MUTED.mix(0.12).filled(),
            ))?;
        }
        for bin in 0..bins.count {
            let span = bins.span(bin..bin + 1);
            let mut base = 0.0;
            for &(fate, _, colour) in &LAYERS {
                let corners = [(span.start, base + height(fate, bin)), (span.end, base)];
                if area.map_coordinate(&corners[0]).1 < area.map_coordinate(&corners[1]).1 {
                    area.draw(&Rectangle::new(corners, colour.filled()))?;
                }
                base = corners[0].1;
            }
        }
        let mut marks: Vec<_> = (0..1 << format.bits())
            .map(|code| bins.place(format.decode(code)))
            .filter(|place| place.is_finite())
            .collect();
        marks.sort_by(f64::total_cmp);
        marks.dedup_by_key(|place| area.map_coordinate(&(*place, 0.0)));
        let colour = INK.mix(if marks.len() > 64 { 0.4 } else { 0.8 });
        for place in marks {
            area.draw(&PathElement::new(
                [(place, 0.25 * foot), (place, foot)],
                colour,
            ))?;
        }
        Ok(())
    })
}

/// The format's first and last value along the axis.
fn ends(bins: &Bins, format: &Format) -> (f32, f32) {
    match format {
        Format::Float(float) if bins.is_logarithmic => {
            (float.decode(float.has_zero().into()), float.max())
        }
        _ => (format.min(), format.max()),
    }
}

/// An axis whose ticks are the format's landmarks, as many as have room.
fn value_axis(bins: &Bins, format: &Format) -> ChartAxis {
    let range = bins.span(0..bins.count);
    let (least, greatest) = ends(bins, format);
    let (landmarks, title) = match format {
        Format::Float(float) if bins.is_logarithmic => (
            vec![greatest, least, float.min_normal(), 1.0, 16.0],
            "magnitude (logarithmic)",
        ),
        _ => (
            vec![
                greatest,
                least,
                0.0,
                (greatest / 2.0).round(),
                (least / 2.0).round(),
            ],
            "value",
        ),
    };
    let reach = |label: &str| {
        (label.chars().count() + 1) as f64 * CHARACTER_SHARE * (range.end - range.start) / 2.0
    };
    let mut ticks: Vec<(f64, String)> = Vec::new();
    for value in landmarks
        .into_iter()
        .filter(|value| (least..=greatest).contains(value))
    {
        let place = bins.place(value);
        let label = chart::number(value.into());
        if ticks
            .iter()
            .all(|(other, own)| (place - other).abs() > reach(&label) + reach(own))
        {
            ticks.push((place, label));
        }
    }
    ChartAxis {
        range,
        ticks,
        title,
    }
}

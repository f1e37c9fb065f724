//! What the charts share: colours, axes, and the way from plotters to inline SVG.

use std::ops::Range;

use anyhow::Result;
use maud::{Markup, PreEscaped};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

pub(super) const INK: RGBColor = RGBColor(0x1c, 0x25, 0x33);
pub(super) const MUTED: RGBColor = RGBColor(0x5b, 0x66, 0x77);
pub(super) const FAINT: RGBColor = RGBColor(0xa9, 0xb2, 0xc0);
pub(super) const GRID: RGBColor = RGBColor(0xec, 0xef, 0xf3);
pub(super) const ACCENT: RGBColor = RGBColor(0x1f, 0x5f, 0xc4);

/// plotters divides a font's size by this.
const FONT_SCALE: f64 = 1.24;

pub(super) type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<ChartAxis, ChartAxis>>;

/// A linear axis whose ticks, and their labels, are given.
#[derive(Clone)]
pub(super) struct ChartAxis {
    pub range: Range<f64>,
    pub ticks: Vec<(f64, String)>,
    pub title: &'static str,
}

impl ChartAxis {
    /// An axis with at most `count` ticks, at round numbers.
    pub fn round(range: Range<f64>, count: usize, title: &'static str) -> Self {
        let places = RangedCoordf64::from(range.clone()).key_points(count);
        Self {
            range,
            ticks: places
                .into_iter()
                .map(|place| (place, number(place)))
                .collect(),
            title,
        }
    }
}

impl Ranged for ChartAxis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks
            .iter()
            .map(|(place, _)| *place)
            .filter(|_| !hint.weight().allow_light_points())
            .collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for ChartAxis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(place, _)| place == value);
        tick.map(|(_, label)| label.clone()).unwrap_or_default()
    }
}

/// A tick's label.
pub(super) fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        0.001..1e5 => format!("{value:.3}")
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
        _ => format!("{value:.1e}"),
    }
    .replace('-', "−")
}

pub(super) fn font(family: &'static str, pixels: f64, colour: RGBColor) -> TextStyle<'static> {
    (family, pixels * FONT_SCALE).into_font().color(&colour)
}

/// Draws the axes and their grid, and lets `fill` draw the rest.
pub(super) fn draw(
    size: (u32, u32),
    x: ChartAxis,
    y: ChartAxis,
    fill: &dyn Fn(&mut Chart) -> Result<()>,
) -> Result<Markup> {
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let titles = (x.title, y.title);
        let mut chart = ChartBuilder::on(&root)
            .margin_top(8)
            .margin_right(8)
            .x_label_area_size(40)
            .y_label_area_size(if y.title.is_empty() { 42 } else { 54 })
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .axis_style(FAINT)
            .set_all_tick_mark_size(4)
            .label_style(font("sans-serif", 11.0, MUTED))
            .axis_desc_style(font("sans-serif", 12.0, MUTED))
            .x_desc(titles.0)
            .y_desc(titles.1)
            .draw()?;
        fill(&mut chart)?;
        root.present()?;
    }
    // plotters escapes the text that it draws.
    Ok(PreEscaped(svg))
}

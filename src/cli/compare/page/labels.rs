//! Finds places for the labels of points, so that none covers another or a point. All lengths are
//! in pixels.

use std::ops::Range;

pub(super) type Pixel = (i32, i32);

/// Labels are monospaced, so their widths are known without a font.
pub(super) const FONT_SIZE: f64 = 12.0;
const CHARACTER_WIDTH: f64 = 0.61 * FONT_SIZE;
const HEIGHT: i32 = 15;
/// From a point's centre to the nearest that a label comes.
const CLEARANCE: i32 = 8;
/// A label that is farther from its point gets a line to it.
const NEAR: i32 = 11;
const STEP: usize = 4;
/// The distance that a label would rather go than cross a line, or stand by another point than its
/// own.
const DETOUR: i32 = 60;

#[derive(Clone)]
pub(super) struct Area {
    pub x: Range<i32>,
    pub y: Range<i32>,
}

impl Area {
    fn around((x, y): Pixel, reach: i32) -> Self {
        Self {
            x: x - reach..x + reach,
            y: y - reach..y + reach,
        }
    }

    fn meets(&self, other: &Self) -> bool {
        let meet = |a: &Range<i32>, b: &Range<i32>| a.start < b.end && b.start < a.end;
        meet(&self.x, &other.x) && meet(&self.y, &other.y)
    }

    fn holds(&self, other: &Self) -> bool {
        let holds = |a: &Range<i32>, b: &Range<i32>| a.start <= b.start && b.end <= a.end;
        holds(&self.x, &other.x) && holds(&self.y, &other.y)
    }

    fn is_crossed_by(&self, [from, to]: [Pixel; 2]) -> bool {
        let span = |a: i32, b: i32| a.min(b)..a.max(b) + 1;
        let side = |(x, y): Pixel| {
            ((to.0 - from.0) * (y - from.1) - (to.1 - from.1) * (x - from.0)).signum()
        };
        let Self { x, y } = self;
        let corners = [
            (x.start, y.start),
            (x.end, y.start),
            (x.start, y.end),
            (x.end, y.end),
        ];
        self.meets(&Self {
            x: span(from.0, to.0),
            y: span(from.1, to.1),
        }) && corners.map(side).iter().sum::<i32>().abs() < 4
    }

    /// The point of the edge where a line from `point` arrives.
    fn nearest_to(&self, (x, y): Pixel) -> Pixel {
        let middle = self.y.start.midpoint(self.y.end);
        if self.x.contains(&x) {
            (x, y.clamp(self.y.start, self.y.end))
        } else {
            (x.clamp(self.x.start, self.x.end), middle)
        }
    }

    pub fn centre(&self) -> Pixel {
        (
            self.x.start.midpoint(self.x.end),
            self.y.start.midpoint(self.y.end),
        )
    }
}

fn distance(a: Pixel, b: Pixel) -> i32 {
    ((a.0 - b.0).pow(2) + (a.1 - b.1).pow(2)).isqrt()
}

pub(super) struct LabelPlace {
    pub area: Area,
    /// The line from the point, if the label is not next to it.
    pub leader: Option<[Pixel; 2]>,
}

/// A chart's plotting area, and what is on it.
#[derive(Clone)]
pub(super) struct Board {
    bounds: Area,
    points: Vec<Pixel>,
    lines: Vec<[Pixel; 2]>,
    labels: Vec<Area>,
}

impl Board {
    pub fn new(bounds: Area, points: Vec<Pixel>, lines: Vec<[Pixel; 2]>) -> Self {
        Self {
            bounds,
            points,
            lines,
            labels: Vec::new(),
        }
    }

    /// Takes the best free place within `reach` of the point, if there is one.
    pub fn place(&mut self, point: Pixel, text: &str, reach: i32) -> Option<LabelPlace> {
        // Other scripts come from other fonts, whose letters may be twice as wide.
        let cells: u32 = text
            .chars()
            .map(|c| {
                if c.is_ascii() || "…–".contains(c) {
                    1
                } else {
                    2
                }
            })
            .sum();
        let width = (f64::from(cells) * CHARACTER_WIDTH).ceil() as i32 + 4;
        let steps = |end: i32| (0..end).step_by(STEP);
        let beside = steps(reach).flat_map(|gap| [CLEARANCE + gap, -CLEARANCE - gap - width]);
        let lefts = beside
            .chain([-width / 2, -CLEARANCE, CLEARANCE - width])
            .map(|left| point.0 + left);
        let areas = lefts.flat_map(|left| {
            let tops = steps(reach)
                .flat_map(|shift| [-shift, shift])
                .map(|shift| point.1 + shift - HEIGHT / 2);
            tops.map(move |top| Area {
                x: left..left + width,
                y: top..top + HEIGHT,
            })
        });
        let area = areas
            .filter(|area| self.is_free(area))
            .min_by_key(|area| self.cost(point, area))?;
        let end = area.nearest_to(point);
        let leader = (distance(point, end) > NEAR || self.is_ambiguous(point, &area))
            .then_some([point, end]);
        self.lines.extend(leader);
        self.labels.push(area.clone());
        Some(LabelPlace { area, leader })
    }

    fn is_free(&self, area: &Area) -> bool {
        self.bounds.holds(area)
            && !self.labels.iter().any(|label| label.meets(area))
            && !self
                .points
                .iter()
                .any(|&point| Area::around(point, CLEARANCE).meets(area))
    }

    /// Whether another point lies about as close to the label.
    fn is_ambiguous(&self, point: Pixel, area: &Area) -> bool {
        let gap = |point| distance(point, area.nearest_to(point));
        self.points
            .iter()
            .any(|&other| distance(other, point) > 2 && gap(other) <= gap(point) + 1)
    }

    fn cost(&self, point: Pixel, area: &Area) -> i32 {
        let leader = [point, area.nearest_to(point)];
        let others = self
            .points
            .iter()
            .filter(|&&other| distance(other, point) > CLEARANCE / 2);
        let faults = self
            .lines
            .iter()
            .filter(|&&line| area.is_crossed_by(line))
            .count()
            + self
                .labels
                .iter()
                .filter(|label| label.is_crossed_by(leader))
                .count()
            + others
                .filter(|&&other| Area::around(other, CLEARANCE / 2).is_crossed_by(leader))
                .count();
        let doubt = if self.is_ambiguous(point, area) {
            DETOUR / 4
        } else {
            0
        };
        // A label reads best beside its point.
        let stacked = if area.x.contains(&point.0) {
            CLEARANCE / 2
        } else {
            0
        };
        distance(point, leader[1]) + DETOUR * faults as i32 + doubt + stacked
    }
}

//! Where a recipe's elements lie in its format's range, and what becomes of them.
//!
//! A kernel finds both: a recipe that is derived from the user's stores a *mark* as each element's residual.

use std::ops::Range;

use super::{Result, derived};
use crate::{Format, Recipe, f16};

/// A mark is `fate * MAX_BINS + bin`, stored as f16, which holds every integer up to 2048.
const MAX_BINS: usize = 256;
/// The most bins across a format's range on a linear axis, and across all of a logarithmic one.
const LINEAR_BINS: f64 = 64.0;
const LOGARITHMIC_BINS: f64 = 96.0;
/// A float with more exponent bits has too many octaves for a linear axis.
const LINEAR_EXPONENT_BITS: u32 = 2;

/// What becomes of an element: the first of these that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It lies beyond the format's range.
    Clipped,
    /// It is NaN, or its code stands for NaN.
    Nan,
    /// `x` is zero.
    Zero,
    /// Its code stands for zero.
    Flushed,
    /// Its code is a subnormal float.
    Subnormal,
    Normal,
}

const FATES: usize = Fate::Normal as usize + 1;

/// Bins of equal width along an axis. The first and the last also take all that lies beyond them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bins {
    /// Whether the axis is log2 of the magnitude, and not the value itself.
    pub is_logarithmic: bool,
    start: f64,
    width: f64,
    pub count: usize,
}

impl Bins {
    /// The format's range, with room on both sides for what it clips or flushes.
    fn around(format: &Format) -> Self {
        let (min, max) = (f64::from(format.min()), f64::from(format.max()));
        match format {
            Format::Float(float) if float.exponent_bits() > LINEAR_EXPONENT_BITS => {
                let least = f64::from(float.min_normal()) * f64::from(float.epsilon());
                let (start, end) = (least.log2().round() - 3.0, max.log2().floor() + 2.0);
                let width = pow2_ceil((end - start) / LOGARITHMIC_BINS).max(0.25);
                Self { is_logarithmic: true, start, width, count: ((end - start) / width).ceil() as usize }
            }
            _ => {
                let width = pow2_ceil((max - min) / LINEAR_BINS).max(f32::from_bits(2).into());
                let margin = (max - min) / 6.0;
                let (first, last) = (((min - margin) / width).floor(), ((max + margin) / width).ceil());
                // A float's fates change at round numbers. In other formats, elements pile up on them.
                let centred = usize::from(!matches!(format, Format::Float(_)));
                let (start, count) =
                    ((first - centred as f64 / 2.0) * width, (last - first) as usize + centred);
                Self { is_logarithmic: false, start, width, count }
            }
        }
    }

    /// The stretch of the axis that some bins cover.
    pub fn span(&self, bins: Range<usize>) -> Range<f64> {
        let edge = |bin: usize| self.start + bin as f64 * self.width;
        edge(bins.start)..edge(bins.end)
    }

    /// Where a value lies on the axis.
    pub fn place(&self, value: f32) -> f64 {
        if self.is_logarithmic { f64::from(value).abs().log2() } else { value.into() }
    }

    /// The expression for the bin of the value called `name`.
    fn expression(&self, name: &str) -> String {
        let (start, width, last) = (self.start as f32, self.width as f32, self.count - 1);
        let place = if self.is_logarithmic {
            // The exponent of the significand's fourth power counts quarters of an octave.
            let significand = format!("(abs({name}) / pow2_floor(abs({name})))");
            let quarters = format!("logb({})", [significand.as_str(); 4].join(" * "));
            format!("(logb({name}) + select({name} != 0 && is_finite({name}), {quarters} / 4, 0))")
        } else {
            // The format's greatest value belongs to the bin within its range, as its least does.
            format!("{name} * (1 - pow2(-18))")
        };
        format!("select(is_nan({name}), 0, clamp(floor(({place} - ({start:?})) / {width:?}), 0, {last}))")
    }
}

fn pow2_ceil(value: f64) -> f64 {
    value.log2().ceil().exp2()
}

/// How many elements of each fate lie in each bin.
pub(crate) struct Histogram {
    pub bins: Bins,
    counts: [Vec<u64>; FATES],
}

impl Histogram {
    pub fn counts(&self, fate: Fate) -> &[u64] {
        &self.counts[fate as usize]
    }

    pub fn total(&self, fate: Fate) -> u64 {
        self.counts(fate).iter().sum()
    }
}

/// A histogram in the making.
pub(super) struct Tally {
    bins: Bins,
    /// By the code of the mark.
    counts: Vec<u64>,
}

impl Tally {
    pub fn new(format: &Format) -> Self {
        Self { bins: Bins::around(format), counts: vec![0; 1 << u16::BITS] }
    }

    /// The recipe whose residuals are the marks.
    pub fn probe(&self, recipe: &Recipe) -> Result<Recipe> {
        let text = recipe.to_string();
        let mut names =
            (0_usize..).map(|number| format!("probed{number}")).filter(|name| !text.contains(name));
        let [element, value] = [(); 2].map(|()| names.next().unwrap_or_default());
        let is_subnormal = match recipe.format() {
            Format::Float(_) => "code != 0 && abs(code) < format.tiny",
            _ => "false",
        };
        let tests = [
            (Fate::Clipped, derived::is_clipped(&element)),
            (Fate::Nan, format!("is_nan({element}) || is_nan({value})")),
            (Fate::Zero, "x == 0".to_owned()),
            (Fate::Flushed, format!("{value} == 0")),
            (Fate::Subnormal, is_subnormal.to_owned()),
        ];
        let fate = tests.iter().rfold((Fate::Normal as usize).to_string(), |otherwise, (fate, test)| {
            format!("select({test}, {}, {otherwise})", *fate as usize)
        });
        let fields = [
            format!("let {element} = {},", derived::element(recipe)),
            format!("let {value} = {},", derived::value_of_code(recipe)),
            format!("residual: f16 = {fate} * {MAX_BINS} + {},", self.bins.expression(&element)),
        ];
        derived::probe(recipe, &fields.join(" "))
    }

    pub fn add(&mut self, marks: &[u8]) {
        for &code in marks.as_chunks().0 {
            self.counts[usize::from(u16::from_le_bytes(code))] += 1;
        }
    }

    pub fn finish(self) -> Histogram {
        let count = |mark: usize| self.counts[usize::from(f16::from_f32(mark as f32).to_bits())];
        let of_fate = |fate| (0..self.bins.count).map(|bin| count(fate * MAX_BINS + bin)).collect();
        Histogram { bins: self.bins, counts: std::array::from_fn(of_fate) }
    }
}

//! Where a recipe's elements lie in its format's range, and what becomes of them.
//!
//! A kernel finds both: a recipe that is derived from the user's stores a *mark* as each element's
//! residual.

use std::ops::Range;

use narrowcast_ir::internal::edit;

use crate::file::{Result, derived};
use crate::{Dtype, Expr, Format, Recipe, f16};

/// A mark is `fate * MAX_BINS + bin`, stored as f16, which holds every integer up to 2048.
const MAX_BINS: usize = 256;
/// The most bins across a format's range on a linear axis, and across all of a logarithmic one.
const LINEAR_BINS: f64 = 64.0;
const LOGARITHMIC_BINS: f64 = 96.0;
/// A float with more exponent bits has too many octaves for a linear axis.
const LINEAR_EXPONENT_BITS: u32 = 2;

/// What becomes of an element: the first of these that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ElementFate {
    /// The element lies beyond the format's range.
    Clipped,
    /// The element is NaN, or its code stands for NaN.
    Nan,
    /// `x` is zero.
    Zero,
    /// The code stands for zero.
    Flushed,
    /// The code is a subnormal float.
    Subnormal,
    Normal,
}

const FATES: usize = ElementFate::Normal as usize + 1;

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
        let min = f64::from(format.min());
        let max = f64::from(format.max());
        match format {
            Format::Float(float) if float.exponent_bits() > LINEAR_EXPONENT_BITS => {
                let least = f64::from(float.min_normal()) * f64::from(float.epsilon());
                let start = least.log2().round() - 3.0;
                let end = max.log2().floor() + 2.0;
                let width = pow2_ceil((end - start) / LOGARITHMIC_BINS).max(0.25);
                Self {
                    is_logarithmic: true,
                    start,
                    width,
                    count: ((end - start) / width).ceil() as usize,
                }
            }
            _ => {
                let width = pow2_ceil((max - min) / LINEAR_BINS).max(f32::from_bits(2).into());
                let margin = (max - min) / 6.0;
                let first = ((min - margin) / width).floor();
                let last = ((max + margin) / width).ceil();
                // A float's fates change at round numbers. In other formats, elements pile up on
                // them.
                let centred = usize::from(!matches!(format, Format::Float(_)));
                let start = (first - centred as f64 / 2.0) * width;
                let count = (last - first) as usize + centred;
                Self {
                    is_logarithmic: false,
                    start,
                    width,
                    count,
                }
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
        if self.is_logarithmic {
            f64::from(value).abs().log2()
        } else {
            value.into()
        }
    }

    /// The number of the bin that has `value`, as a recipe computes it.
    fn number_of(&self, value: &Expr) -> Expr {
        let value = || value.clone();
        let place = if self.is_logarithmic {
            // The exponent of the significand's fourth power counts quarters of an octave.
            let significand = || value().abs() / value().abs().pow2_floor();
            let quarters = call(
                "logb",
                significand() * significand() * significand() * significand(),
            );
            let has_significand = !value().equals(0.0) & call("is_finite", value());
            call("logb", value()) + has_significand.select(quarters / 4.0, 0.0)
        } else {
            // The format's greatest value belongs to the bin within its range, as its least does.
            value() * (1.0 - call("pow2", -18.0))
        };
        let bin = call("floor", (place - self.start as f32) / self.width as f32);
        call("is_nan", value()).select(0.0, bin.clamp(0.0, (self.count - 1) as f32))
    }
}

fn call(function: &str, argument: impl Into<Expr>) -> Expr {
    Expr::call(function, [argument.into()])
}

/// Whether an element lies beyond the format's range. A scale that maps amax to the end of the
/// range overshoots by a few f32 steps, which does not count.
pub(super) fn is_clipped(element: Expr) -> Expr {
    let slack = |end| Expr::name(end).abs() * call("pow2", -20.0);
    element
        .clone()
        .greater_than(Expr::name("format.max") + slack("format.max"))
        | element.less_than(Expr::name("format.min") - slack("format.min"))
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
    pub fn counts(&self, fate: ElementFate) -> &[u64] {
        &self.counts[fate as usize]
    }

    pub fn total(&self, fate: ElementFate) -> u64 {
        self.counts(fate).iter().sum()
    }
}

/// A histogram in the making.
pub(super) struct MarkCounts {
    bins: Bins,
    /// How often each mark occurred, by its f16 code.
    counts: Vec<u64>,
}

impl MarkCounts {
    pub fn new(format: &Format) -> Self {
        Self {
            bins: Bins::around(format),
            counts: vec![0; 1 << u16::BITS],
        }
    }

    /// The recipe whose residuals are the marks.
    pub fn probe(&self, recipe: &Recipe) -> Result<Recipe> {
        let bindings = &recipe.definition(Dtype::F32).bindings;
        let is_free = |name: &String| {
            bindings.iter().all(|binding| binding.name != *name)
                && recipe
                    .extras(Dtype::F32)
                    .iter()
                    .all(|extra| extra.name != *name)
        };
        let mut free_names = (0_usize..)
            .map(|number| format!("probed{number}"))
            .filter(is_free);
        let names = [(); 2].map(|()| free_names.next().unwrap_or_default());
        let [element, value] = names.each_ref().map(|name| Expr::name(name));
        let is_subnormal = match recipe.format() {
            Format::Float(_) => {
                !Expr::code().equals(0.0) & Expr::code().abs().less_than(Expr::name("format.tiny"))
            }
            _ => false.into(),
        };
        let tests = [
            (ElementFate::Clipped, is_clipped(element.clone())),
            (
                ElementFate::Nan,
                call("is_nan", element.clone()) | call("is_nan", value.clone()),
            ),
            (ElementFate::Zero, Expr::x().equals(0.0)),
            (ElementFate::Flushed, value.equals(0.0)),
            (ElementFate::Subnormal, is_subnormal),
        ];
        let number = |fate: ElementFate| Expr::from(f32::from(fate as u8));
        let fate = tests
            .into_iter()
            .rfold(number(ElementFate::Normal), |otherwise, (fate, test)| {
                test.select(number(fate), otherwise)
            });
        let mark = fate * MAX_BINS as f32 + self.bins.number_of(&element);
        derived::probe(recipe, |builder| {
            let builder = builder.define(&names[0], edit::element(recipe));
            builder
                .define(&names[1], edit::value_of_code(recipe))
                .residual(Format::F16, mark)
        })
    }

    pub fn add(&mut self, marks: &[u8]) {
        for &code in marks.as_chunks().0 {
            self.counts[usize::from(u16::from_le_bytes(code))] += 1;
        }
    }

    pub fn finish(self) -> Histogram {
        let count = |mark: usize| self.counts[usize::from(f16::from_f32(mark as f32).to_bits())];
        let of_fate = |fate| {
            (0..self.bins.count)
                .map(|bin| count(fate * MAX_BINS + bin))
                .collect()
        };
        Histogram {
            bins: self.bins,
            counts: std::array::from_fn(of_fate),
        }
    }
}

//! Seeded tensors of ordinary and awkward values.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use super::CodeGrid;
use crate::{Cast, Dtype, FloatFormat, Format, Tile};

narrowcast_ir::named_enum! {
    /// What a test tensor holds. The kinds go from ordinary to strange.
    pub enum ValueKind as "kind of values" {
        Gaussian = "gaussian",
        /// Gaussian, with one value in 32 up to 2^14 times larger.
        Outliers = "outliers",
        /// Each tile is positive, negative or constant.
        OneSign = "one sign",
        /// On and beside the midpoints between codes, under a scale that is a power of two.
        Ties = "ties",
        /// Each tile's largest magnitude lies on or beside a value at which scale rules step, with
        /// either sign.
        ScaleSteps = "scale steps",
        /// Zeros of both signs, among other values and as whole tiles.
        Zeros = "zeros",
        /// Gaussian, with each tile anywhere in the input type's range.
        ManyScales = "many scales",
        Subnormals = "subnormals",
        Huge = "huge",
        Infinities = "infinities",
        Nan = "NaN",
        RandomBits = "random bits",
    }
}

impl ValueKind {
    /// A tensor for a recipe with this tile and element format. In a third of the seeds, one
    /// magnitude serves all tiles, which is what tries a tensor-wide scale.
    pub fn tensor(
        self,
        tile: Tile,
        format: &Format,
        dtype: Dtype,
        shape: [usize; 2],
        seed: u64,
    ) -> CodeGrid {
        let mut source = ValueGenerator {
            input: dtype.format(),
            format,
            rng: Pcg64Mcg::seed_from_u64(seed),
        };
        let [rows, columns] = shape;
        let height = tile.rows.size(rows);
        let width = tile.columns.size(columns);
        let shared = seed.is_multiple_of(3).then(|| source.magnitude(self));
        let mut codes = vec![0; rows * columns];
        for top in (0..rows).step_by(height) {
            for left in (0..columns).step_by(width) {
                let height = height.min(rows - top);
                let width = width.min(columns - left);
                let magnitude = shared.unwrap_or_else(|| source.magnitude(self));
                for (index, code) in source
                    .tile(self, magnitude, height * width)
                    .into_iter()
                    .enumerate()
                {
                    codes[(top + index / width) * columns + left + index % width] = code;
                }
            }
        }
        CodeGrid::input(dtype, shape, codes)
    }
}

struct ValueGenerator<'a> {
    input: FloatFormat,
    format: &'a Format,
    rng: Pcg64Mcg,
}

impl ValueGenerator<'_> {
    /// The power of two that a tile's values are multiplied by.
    fn magnitude(&mut self, values: ValueKind) -> f64 {
        let normal = self.input.min_exponent();
        let highest = self.input.max_exponent();
        let lowest = normal - self.input.mantissa_bits() as i32;
        let exponents = match values {
            ValueKind::Gaussian => 0..=0,
            // Without a scale, only these are ties.
            ValueKind::Ties if self.rng.random() => 0..=0,
            ValueKind::ManyScales => lowest..=highest,
            ValueKind::Subnormals => lowest..=normal + 2,
            ValueKind::Huge => highest - 3..=highest,
            _ => -12..=4,
        };
        2_f64.powi(self.rng.random_range(exponents))
    }

    fn tile(&mut self, values: ValueKind, magnitude: f64, count: usize) -> Vec<u32> {
        let style = self.rng.random_range(0..4);
        let constant = self.normal();
        let max = f64::from(self.format.max());
        let step = *[1.0, 1.5, 1.75, 1.875, 1.9375, max]
            .choose(&mut self.rng)
            .unwrap_or(&max)
            * magnitude;
        let mut codes: Vec<u32> = (0..count)
            .map(|_| {
                let value = match values {
                    ValueKind::RandomBits => {
                        return self.rng.random::<u32>() >> (32 - self.input.bits());
                    }
                    ValueKind::Ties => return self.tie(magnitude),
                    ValueKind::ScaleSteps => return self.below(step),
                    ValueKind::Outliers if self.rng.random_ratio(1, 32) => {
                        self.normal() * 2_f64.powi(self.rng.random_range(4..=14))
                    }
                    ValueKind::OneSign if style == 0 => constant,
                    ValueKind::OneSign => self.normal().copysign(constant),
                    ValueKind::Zeros if style == 0 => 0_f64.copysign(constant),
                    ValueKind::Zeros if style == 1 || self.rng.random() => self.signed(0.0),
                    _ => self.normal(),
                };
                self.encode(value * magnitude)
            })
            .collect();

        let special = match values {
            ValueKind::Ties => self.encode(max * magnitude),
            ValueKind::ScaleSteps => self.beside(step),
            ValueKind::Huge if style == 0 => self.input.max_code(),
            ValueKind::Infinities if style < 2 => self.input.max_code() + 1,
            ValueKind::Nan if style < 2 => {
                self.input.max_code()
                    + 1
                    + self.rng.random_range(1..1 << self.input.mantissa_bits())
            }
            _ => return codes,
        };
        for _ in 0..self.rng.random_range(1..=2) {
            let sign = u32::from(self.rng.random::<bool>()) << (self.input.bits() - 1);
            codes[self.rng.random_range(0..count)] = special ^ sign;
        }
        codes
    }

    fn normal(&mut self) -> f64 {
        self.rng.sample(StandardNormal)
    }

    fn signed(&mut self, value: f64) -> f64 {
        if self.rng.random() { -value } else { value }
    }

    fn encode(&self, value: f64) -> u32 {
        self.input.encode(value, Cast::SATURATING)
    }

    fn below(&mut self, bound: f64) -> u32 {
        let value = self.rng.random_range(-0.95..0.95) * bound;
        self.encode(value)
    }

    /// The code of `value`, or half of the time a finite neighbour's.
    fn beside(&mut self, value: f64) -> u32 {
        let offset = *[-1, 0, 0, 1].choose(&mut self.rng).unwrap_or(&0);
        let magnitude = self
            .encode(value.abs())
            .saturating_add_signed(offset)
            .min(self.input.max_code());
        magnitude | u32::from(value < 0.0) << (self.input.bits() - 1)
    }

    fn tie(&mut self, magnitude: f64) -> u32 {
        let code = self.rng.random_range(1..1_u32 << self.format.bits());
        let middle =
            f64::from(self.format.decode(code - 1)).midpoint(self.format.decode(code).into());
        self.beside(if middle.is_finite() {
            middle * magnitude
        } else {
            0.0
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(values: ValueKind, dtype: Dtype) -> Vec<f32> {
        let grid = values.tensor(Tile::new(1, 32), &Format::E2M1, dtype, [40, 70], 1);
        grid.positions()
            .map(|position| grid.value(position))
            .collect()
    }

    #[test]
    fn each_kind_holds_what_its_name_says() {
        for &dtype in Dtype::ALL {
            let format = dtype.format();
            let has =
                |values, test: &dyn Fn(f32) -> bool| sample(values, dtype).into_iter().any(test);
            assert!(has(ValueKind::Outliers, &|x| x.abs() > 1000.0));
            assert!(has(ValueKind::Ties, &|x| x == 2.5) && has(ValueKind::Ties, &|x| x == -0.25));
            assert!(has(ValueKind::Ties, &|x| x == 2.5 + 2.0 * format.epsilon()));
            assert!(
                has(ValueKind::Zeros, &|x| x.to_bits() == 0)
                    && has(ValueKind::Zeros, &|x| x.to_bits() == 1 << 31)
            );
            assert!(has(ValueKind::Subnormals, &|x| x > 0.0
                && x < format.min_normal()));
            assert!(has(ValueKind::Huge, &|x| x == -format.max()));
            assert!(has(ValueKind::Infinities, &|x| x == f32::NEG_INFINITY));
            assert!(has(ValueKind::Nan, &f32::is_nan));
            for &values in ValueKind::ALL
                .iter()
                .filter(|&&values| values < ValueKind::Infinities)
            {
                assert!(!has(values, &|x| !x.is_finite()), "{values} in {dtype}");
            }
        }
    }
}

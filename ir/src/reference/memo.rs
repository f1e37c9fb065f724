//! Values that are kept for the instances of a scope within a rectangle.

use std::ops::Range;

use super::Place;

/// A rectangle of elements: its rows and its columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Area(pub [Range<usize>; 2]);

impl Area {
    /// The cell that holds a place, when a tensor is cut into cells of these sides.
    pub fn around(place: Place, sides: [usize; 2], shape: [usize; 2]) -> Self {
        Self([0, 1].map(|axis| {
            let start = place[axis] / sides[axis] * sides[axis];
            start..shape[axis].min(start + sides[axis])
        }))
    }

    /// The first place of each cell of these sides, in row-major order.
    pub fn cells(self, sides: [usize; 2]) -> impl Iterator<Item = Place> {
        let [rows, columns] = self.0;
        let cells = move |row| {
            columns
                .clone()
                .step_by(sides[1])
                .map(move |column| [row, column])
        };
        rows.step_by(sides[0]).flat_map(cells)
    }
}

/// A value for some of the cells of one area.
#[derive(Clone, Default)]
pub(super) struct Memo {
    area: Area,
    /// A cell's height and width.
    unit: [usize; 2],
    across: usize,
    values: Vec<Option<f32>>,
}

impl Memo {
    pub fn get(&self, place: Place) -> Option<f32> {
        let [rows, columns] = &self.area.0;
        let is_inside = rows.contains(&place[0]) && columns.contains(&place[1]);
        is_inside.then(|| self.values[self.index(place)])?
    }

    /// Forgets all values of another area.
    pub fn set(&mut self, area: Area, unit: [usize; 2], place: Place, value: f32) {
        if self.area != area {
            let [down, across] = [0, 1].map(|axis| area.0[axis].len().div_ceil(unit[axis]));
            self.values.clear();
            self.values.resize(down * across, None);
            self.area = area;
            self.unit = unit;
            self.across = across;
        }
        let index = self.index(place);
        self.values[index] = Some(value);
    }

    pub fn clear(&mut self) {
        self.area = Area::default();
    }

    fn index(&self, place: Place) -> usize {
        if self.values.len() == 1 {
            return 0;
        }
        let [row, column] =
            [0, 1].map(|axis| (place[axis] - self.area.0[axis].start) / self.unit[axis]);
        row * self.across + column
    }
}

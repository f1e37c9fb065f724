//! Makes vectors, and moves their lanes.

use super::{Builder, Value};
use crate::loops::nodes::Op;
use crate::loops::types::Type;

impl Builder {
    /// A constant whose lanes are the low bits of what `lane` gives for their positions.
    pub fn vector(&self, ty: Type, lane: impl Fn(usize) -> i64) -> Value<'_> {
        let lanes: Vec<i64> = (0..ty.lanes)
            .map(|position| ty.wrap(lane(position)))
            .collect();
        if lanes.iter().all(|&lane| lane == lanes[0]) {
            return self.value(ty, lanes[0]);
        }
        self.op(Op::Vector(lanes), &[], ty)
    }

    /// The vector 0, 1, 2 and so on.
    pub fn iota(&self, ty: Type) -> Value<'_> {
        self.vector(ty, |position| position as i64)
    }
}

impl<'b> Value<'b> {
    /// Repeats a scalar. A vector stays as it is.
    pub fn splat(self, lanes: usize) -> Self {
        match self.operand().constant() {
            _ if self.ty.lanes > 1 || lanes == 1 => self,
            Some(number) => self.b.value(self.ty.by(lanes), number),
            None => self.b.op(Op::Splat, &[self], self.ty.by(lanes)),
        }
    }

    /// One lane of a vector. A scalar stays as it is.
    pub fn lane(self, position: usize) -> Self {
        if self.ty.lanes == 1 {
            self
        } else {
            self.permute([position])
        }
    }

    /// Each lane as a scalar.
    pub fn lanes(self) -> impl Iterator<Item = Self> {
        (0..self.ty.lanes).map(move |position| self.lane(position))
    }

    /// The lanes at these positions of this vector and then `second`, which has the same type.
    pub fn shuffle(self, second: Self, positions: impl IntoIterator<Item = usize>) -> Self {
        let positions: Vec<usize> = positions.into_iter().collect();
        if positions.iter().copied().eq(0..self.ty.lanes) {
            return self;
        }
        let ty = self.ty.by(positions.len());
        self.b.op(Op::Shuffle(positions), &[self, second], ty)
    }

    /// The lanes at these positions.
    pub fn permute(self, positions: impl IntoIterator<Item = usize>) -> Self {
        self.shuffle(self, positions)
    }

    /// Takes `lanes` lanes from `first` on, wrapping around at the end.
    pub fn slice(self, first: usize, lanes: usize) -> Self {
        match self.ty.lanes {
            1 => self.splat(lanes),
            own => self.permute((first..first + lanes).map(|position| position % own)),
        }
    }

    /// Cuts a value into pieces of `lanes` lanes. A short last piece wraps around to the start.
    pub fn pieces(self, lanes: usize) -> Vec<Self> {
        (0..self.ty.lanes)
            .step_by(lanes)
            .map(|first| self.slice(first, lanes))
            .collect()
    }

    /// One vector from scalars of one type, or from vectors of one type.
    pub fn concat(pieces: impl IntoIterator<Item = Self>) -> Self {
        Self::concat_slice(&Vec::from_iter(pieces))
    }

    fn concat_slice(pieces: &[Self]) -> Self {
        let first = pieces[0];
        let ty = first.ty.by(first.ty.lanes * pieces.len());
        if pieces.len() == 1 {
            return first;
        }
        if first.ty.lanes == 1 {
            return first.b.op(Op::FromLanes, pieces, ty);
        }
        let (front, back) = pieces.split_at(pieces.len().div_ceil(2));
        let front = Self::concat_slice(front);
        front.shuffle(
            Self::concat_slice(back).slice(0, front.ty.lanes),
            0..ty.lanes,
        )
    }

    /// Combines the two halves of a vector until `lanes` are left. Both counts are powers of two.
    pub fn halve(mut self, lanes: usize, combine: impl Fn(Self, Self) -> Self) -> Self {
        while self.ty.lanes > lanes {
            let half = self.ty.lanes / 2;
            self = combine(self.slice(0, half), self.slice(half, half));
        }
        self
    }

    /// See [`Op::JoinPairs`].
    pub fn join_pairs(self, bits: usize) -> Self {
        self.b.op(
            Op::JoinPairs(bits),
            &[self],
            Type::int(2 * self.ty.bits()).by(self.ty.lanes / 2),
        )
    }
}

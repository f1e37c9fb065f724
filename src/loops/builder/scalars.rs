//! Arithmetic, comparisons and memory accesses on values. Division, `>>`, `min` and `max` are
//! unsigned.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Not, Rem, Shl, Shr, Sub};

use narrowcast_ir::Extent;
use narrowcast_ir::internal::lane::{self, FloatOp};

use super::{IntoValue, Value};
use crate::loops::nodes::{Binary, Comparison, Op};
use crate::loops::types::{BOOL, I32, I64, POINTER, Type};
use crate::number::Number;

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: IntoValue> $trait<T> for Value<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);

impl Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}

macro_rules! methods {
    ($how:ident: $($name:ident $op:expr),*) => {$(
        pub fn $name(self, other: impl IntoValue) -> Self {
            self.$how($op, other)
        }
    )*};
}

impl<'b> Value<'b> {
    methods!(binary: min Binary::Min, max Binary::Max, signed_min Binary::MinSigned, signed_max Binary::MaxSigned);
    methods!(binary: signed_shr Binary::ShiftRightSigned);
    methods!(compare: is Comparison::Equal, is_not Comparison::Unequal);
    methods!(compare: is_below Comparison::Below, is_at_least Comparison::AtLeast);
    methods!(compare: is_less Comparison::LessSigned, is_greater Comparison::GreaterSigned);

    /// Adds a binary operation. Easy cases are folded here, as Cranelift's optimizer is off.
    fn binary(self, op: Binary, other: impl IntoValue) -> Self {
        use Binary::*;
        let other = self.b.value(
            if self.ty.is_pointer() {
                I64
            } else {
                self.ty.by(1)
            },
            other,
        );
        let ty = self.ty.by(self.ty.lanes.max(other.ty.lanes));
        let folded = match (op, self.bits_if_constant(), other.bits_if_constant()) {
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight, _, Some(0))
            | (Mul | Div, _, Some(1)) => {
                return self.splat(ty.lanes);
            }
            (Add | Or, Some(0), _) | (Mul, Some(1), _) if other.ty == ty => return other,
            (And, Some(1), _) if ty == BOOL => return other,
            (And, _, Some(1)) if ty == BOOL => return self,
            (Mul | And, Some(0), _) | (Mul | And, _, Some(0)) | (Rem, _, Some(1)) => 0,
            (Add, Some(x), Some(y)) => x.wrapping_add(y),
            (Sub, Some(x), Some(y)) => x.wrapping_sub(y),
            (Mul, Some(x), Some(y)) => x.wrapping_mul(y),
            (Div, Some(x), Some(y @ 1..)) => x / y,
            (And, Some(x), Some(y)) => x & y,
            (Min, Some(x), Some(y)) => x.min(y),
            (Max, Some(x), Some(y)) => x.max(y),
            _ => return self.b.op(Op::Binary(op), &[self, other], ty),
        };
        self.b.value(ty, folded)
    }

    fn compare(self, comparison: Comparison, other: impl IntoValue) -> Self {
        let other = self.b.value(self.ty.by(1), other);
        let ty = BOOL.by(self.ty.lanes.max(other.ty.lanes));
        let holds = match (
            comparison,
            self.bits_if_constant(),
            other.bits_if_constant(),
        ) {
            (Comparison::Equal, Some(x), Some(y)) => x == y,
            (Comparison::Unequal, Some(x), Some(y)) => x != y,
            (Comparison::Below, Some(x), Some(y)) => x < y,
            (Comparison::Below, _, Some(0)) => false,
            _ => return self.b.op(Op::Compare(comparison), &[self, other], ty),
        };
        self.b.value(ty, u32::from(holds))
    }

    /// The value's bits, if it is a constant.
    pub(super) fn bits_if_constant(self) -> Option<u64> {
        self.operand()
            .constant()
            .map(|number| self.ty.unsigned(number))
    }

    /// Whether an integer is not zero. A condition stays as it is.
    pub fn is_set(self) -> Self {
        if self.ty.bits() == 1 {
            self
        } else {
            self.is_not(0)
        }
    }

    /// `if_set` if this value is not zero, else `if_zero`. Two plain numbers give an `i64`.
    pub fn select(self, if_set: impl IntoValue, if_zero: impl IntoValue) -> Self {
        let ty = if_set.ty().or(if_zero.ty()).unwrap_or(I64).by(1);
        let args = [
            self.is_set(),
            self.b.value(ty, if_set),
            self.b.value(ty, if_zero),
        ];
        let lanes = Self::most_lanes(&args);
        match args[0].bits_if_constant() {
            Some(holds) => args[if holds != 0 { 1 } else { 2 }].splat(lanes),
            None => self.b.op(Op::Select, &args, ty.by(lanes)),
        }
    }

    /// This value, or `other` if it is 0.
    pub fn or_else(self, other: impl IntoValue) -> Self {
        self.select(self, other)
    }

    /// Divides, rounding up. `self + divisor` must not overflow.
    pub fn div_ceil(self, divisor: impl IntoValue) -> Self {
        (self + (self.b.value(self.ty, divisor) - 1)) / divisor
    }

    pub fn round_down(self, multiple: impl IntoValue) -> Self {
        self / multiple * multiple
    }

    pub fn round_up(self, multiple: impl IntoValue) -> Self {
        self.div_ceil(multiple) * multiple
    }

    /// How many tiles of this extent cover this length, as in [`Extent::count`].
    pub fn count(self, extent: Extent) -> Self {
        if let Extent::Fixed(size) = extent {
            self.div_ceil(size)
        } else {
            self.is_set().unsigned(self.ty)
        }
    }

    /// Which tile of this extent holds the element at this place.
    pub fn index(self, extent: Extent) -> Self {
        extent
            .fixed()
            .map_or(self.b.value(self.ty, 0), |size| self / size)
    }

    /// The side of a tile of this extent along this length, as in [`Extent::size`].
    pub fn side(self, extent: Extent) -> Self {
        if let Extent::Fixed(size) = extent {
            self.b.value(self.ty, size)
        } else {
            self
        }
    }

    /// Truncates each lane, or extends it with zeros.
    pub fn unsigned(self, to: Type) -> Self {
        self.resize(to, false)
    }

    /// Truncates each lane, or extends its sign.
    pub fn signed(self, to: Type) -> Self {
        self.resize(to, true)
    }

    fn resize(self, to: Type, is_signed: bool) -> Self {
        let to = to.by(self.ty.lanes);
        match self.operand().constant() {
            _ if to == self.ty => self,
            Some(number) if is_signed || number >= 0 => self.b.value(to, number),
            _ => self.b.op(Op::Resize { is_signed }, &[self], to),
        }
    }

    /// The same bits in lanes of the scalar type of `to`, however many that makes.
    pub fn cast(self, to: Type) -> Self {
        let to = to.by(self.ty.bits() * self.ty.lanes / to.bits());
        if to == self.ty {
            self
        } else {
            self.b.op(Op::Bitcast, &[self], to)
        }
    }

    /// The sum of two values that hold the bits of f32s.
    pub fn add_floats(self, other: Self) -> Self {
        Self::lanewise(lane::Op::Float(FloatOp::Add), &[self, other], I32)
    }

    /// An operation of the lane program. `ty` is that of one lane of its result.
    pub fn lanewise(op: lane::Op, args: &[Self], ty: Type) -> Self {
        args[0]
            .b
            .op(Op::Lane(op), args, ty.by(Self::most_lanes(args)))
    }

    fn most_lanes(values: &[Self]) -> usize {
        values.iter().map(|value| value.ty.lanes).max().unwrap_or(1)
    }

    /// An `i64` that holds one of the host's addresses, as a pointer. A pointer stays as it is.
    pub fn pointer(self) -> Self {
        if self.ty.is_pointer() {
            self
        } else {
            self.cast(POINTER)
        }
    }

    /// The address of entry `index` of the array at this address, with entries of `bits` bits. That
    /// entry must start on a byte.
    pub fn entry(self, index: Self, bits: usize) -> Self {
        let group = 8 >> bits.trailing_zeros().min(3);
        self + index / group * (group * bits / 8)
    }

    /// Loads from this address, which may have any alignment.
    pub fn load(self, ty: Type) -> Self {
        self.load_aligned(ty, 1)
    }

    pub fn load_aligned(self, ty: Type, alignment: usize) -> Self {
        self.b.op(Op::Load { alignment }, &[self.pointer()], ty)
    }

    /// Stores to this address, which may have any alignment. A number is stored as an `i64`.
    pub fn store(self, value: impl IntoValue) {
        self.store_aligned(self.b.word(value), 1);
    }

    pub fn store_aligned(self, value: Self, alignment: usize) {
        self.b
            .effect(Op::Store { alignment }, &[self.pointer(), value]);
    }

    /// Loads the `i64` at an offset from this address.
    pub fn field(self, offset: usize) -> Self {
        (self + offset).load(I64)
    }

    /// Stores an `i64` at an offset from this address.
    pub fn set_field(self, offset: usize, value: impl IntoValue) {
        (self + offset).store(value);
    }

    /// Loads the entries from `index` on, of the array at this address.
    pub fn load_entries(self, ty: Type, index: Self) -> Self {
        self.entry(index, ty.bits()).load(ty)
    }

    /// Stores entries from `index` on, in the array at this address.
    pub fn store_entries(self, index: Self, entries: Self) {
        self.entry(index, entries.ty.bits()).store(entries);
    }
}

impl<K: IntoValue + From<u8> + Sub<Output = K>> Number<K> for Value<'_> {
    fn constant(self, number: K) -> Self {
        self.b.value(self.ty, number)
    }

    fn known(self, holds: bool) -> Self {
        self.b.value(BOOL, u32::from(holds))
    }

    fn equals(self, other: Self) -> Self {
        self.is(other)
    }

    fn is_below(self, other: Self) -> Self {
        Value::is_below(self, other)
    }

    fn select(self, if_set: Self, if_zero: Self) -> Self {
        Value::select(self, if_set, if_zero)
    }

    fn log2_up(self) -> Self {
        self.b.value(self.ty, self.ty.bits()) - self.b.op(Op::LeadingZeros, &[self - 1], self.ty)
    }

    fn exp2(self) -> Self {
        self.b.value(self.ty, 1) << self
    }

    fn smaller(self, other: Self) -> Self {
        self.min(other)
    }

    fn larger(self, other: Self) -> Self {
        self.max(other)
    }
}

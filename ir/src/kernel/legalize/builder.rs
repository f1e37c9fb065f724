//! Shorthands for writing lane programs. An operand may be a plain number, which takes the other's
//! type.

use crate::kernel::Value;
use crate::kernel::lane::{FloatOp, FloatUnary, IntOp, Op, Program, Shift, Type};

pub(super) const SIGN: u32 = 0x8000_0000;
pub(super) const EXPONENT: u32 = 0x7f80_0000;
pub(super) const MANTISSA: u32 = 0x007f_ffff;

pub(super) trait LaneOperand: Copy {
    fn value(self, program: &mut Program, ty: Type) -> Value;
}

impl LaneOperand for Value {
    fn value(self, _: &mut Program, _: Type) -> Value {
        self
    }
}

impl LaneOperand for u32 {
    fn value(self, program: &mut Program, ty: Type) -> Value {
        program.push(Op::Const(ty, self & (u32::MAX >> (32 - ty.bits()))), &[])
    }
}

impl LaneOperand for i32 {
    fn value(self, program: &mut Program, ty: Type) -> Value {
        (self as u32).value(program, ty)
    }
}

impl LaneOperand for f32 {
    fn value(self, program: &mut Program, ty: Type) -> Value {
        self.to_bits().value(program, ty)
    }
}

macro_rules! binary_shorthands {
    ($method:ident, $ops:ident: $($name:ident $op:ident),*) => {$(
        pub(super) fn $name(&mut self, a: Value, b: impl LaneOperand) -> Value {
            let b = b.value(self, self[a].ty);
            self.$method($ops::$op, a, b)
        }
    )*};
}

impl Program {
    binary_shorthands!(int, IntOp: add Add, sub Sub, mul Mul, and And, and_not AndNot, or Or, xor Xor, smin MinSigned,
        smax MaxSigned, umin MinUnsigned, usub_sat SubSaturating, uavg Average, eq Equal, sgt Greater);
    binary_shorthands!(float, FloatOp: fadd Add, fsub Sub, fmul Mul, fdiv Div, flesser Lesser, fgreater Greater,
        feq Eq, fne Ne, flt Lt, fle Le);

    pub(super) fn constant(&mut self, ty: Type, number: impl LaneOperand) -> Value {
        number.value(self, ty)
    }

    pub(super) fn as_constant(&self, value: Value) -> Option<u32> {
        if let Op::Const(_, bits) = self[value].op {
            Some(bits)
        } else {
            None
        }
    }

    fn int(&mut self, op: IntOp, a: Value, b: Value) -> Value {
        let ty = self[a].ty;
        let ones = u32::MAX >> (32 - ty.bits());
        let top_bit = 1 << (ty.bits() - 1);
        let inner = &self[a].args;
        match (op, self.as_constant(b), &self[a].op) {
            (IntOp::Add | IntOp::Sub | IntOp::Or | IntOp::Xor | IntOp::AndNot, Some(0), _) => a,
            (IntOp::And, Some(mask), _) if mask == ones => a,
            (IntOp::Or | IntOp::Add, _, Op::Const(_, 0)) => b,
            (IntOp::Add, Some(second), Op::Int(IntOp::Add))
                if let Some(first) = self.as_constant(inner[1]) =>
            {
                self.add(inner[0], first.wrapping_add(second))
            }
            // The top bit of `0 > v` is the top bit of `v`.
            (IntOp::And, Some(mask), Op::Int(IntOp::Greater))
                if mask == top_bit && self.as_constant(inner[0]) == Some(0) =>
            {
                self.and(inner[1], b)
            }
            // Masking a widened value is cheaper before it is widened.
            (IntOp::And, Some(mask), Op::Join) if self.as_constant(inner[0]) == Some(0) => {
                let zero = inner[0];
                let high = inner[1];
                let high = self.and(high, mask >> (ty.bits() / 2));
                self.join(zero, high)
            }
            _ => self.push(Op::Int(op), &[a, b]),
        }
    }

    pub(super) fn float(&mut self, op: FloatOp, a: Value, b: Value) -> Value {
        self.push(Op::Float(op), &[a, b])
    }

    pub(super) fn float_unary(&mut self, op: FloatUnary, a: Value) -> Value {
        self.push(Op::FloatUnary(op), &[a])
    }

    fn shift(&mut self, shift: Shift, a: Value, amount: u32) -> Value {
        if amount == 0 {
            a
        } else {
            self.push(Op::Shift(shift, amount), &[a])
        }
    }

    pub(super) fn shl(&mut self, a: Value, amount: u32) -> Value {
        self.shift(Shift::Left, a, amount)
    }

    pub(super) fn ushr(&mut self, a: Value, amount: u32) -> Value {
        self.shift(Shift::RightUnsigned, a, amount)
    }

    pub(super) fn sshr(&mut self, a: Value, amount: u32) -> Value {
        self.shift(Shift::RightSigned, a, amount)
    }

    /// Signed `a < b`.
    pub(super) fn slt(&mut self, a: Value, b: impl LaneOperand) -> Value {
        let b = b.value(self, self[a].ty);
        self.sgt(b, a)
    }

    pub(super) fn not(&mut self, mask: Value) -> Value {
        self.xor(mask, -1)
    }

    pub(super) fn is_nan(&mut self, a: Value) -> Value {
        self.fne(a, a)
    }

    pub(super) fn abs(&mut self, a: Value) -> Value {
        self.and(a, !SIGN)
    }

    pub(super) fn select(
        &mut self,
        mask: Value,
        if_set: impl LaneOperand,
        if_clear: impl LaneOperand,
    ) -> Value {
        let ty = self[mask].ty;
        let args = [mask, if_set.value(self, ty), if_clear.value(self, ty)];
        self.push(Op::Select, &args)
    }

    pub(super) fn guard(&mut self, guard_mask: Value, fast: Value, slow: Value) -> Value {
        match self.as_constant(guard_mask) {
            Some(0) => fast,
            Some(_) => slow,
            None => self.push(Op::Guard, &[guard_mask, fast, slow]),
        }
    }

    pub(super) fn join(&mut self, low: Value, high: Value) -> Value {
        let half = self[low].ty.bits();
        match (self.as_constant(low), self.as_constant(high)) {
            (Some(low), Some(high)) => self.constant(Type::holding(2 * half), high << half | low),
            _ => self.push(Op::Join, &[low, high]),
        }
    }

    pub(super) fn lookup(&mut self, table: [u8; 16], index: Value) -> Value {
        if table == [0; 16] {
            self.constant(Type::I8, 0)
        } else {
            self.push(Op::Lookup(table), &[index])
        }
    }

    /// Narrows a signed integer with saturation, which keeps its sign and whether it is zero.
    pub(super) fn snarrow(&mut self, mut a: Value, ty: Type) -> Value {
        while self[a].ty > ty {
            a = self.push(Op::NarrowSigned, &[a]);
        }
        a
    }

    /// A guard mask as bytes. A complement is taken last, when it has the fewest registers.
    pub fn narrowed_mask(&mut self, mask: Value) -> Value {
        let ones = self.constant(self[mask].ty, -1);
        match (&self[mask].op, &self[mask].args[..]) {
            (Op::Int(IntOp::Xor), &[condition, other]) if other == ones => {
                let narrow = self.snarrow(condition, Type::I8);
                self.not(narrow)
            }
            _ => self.snarrow(mask, Type::I8),
        }
    }

    /// Where the top bit is set, as a mask of type `ty`. Narrowing first leaves fewer registers to
    /// compare.
    pub(super) fn is_negative(&mut self, a: Value, ty: Type) -> Value {
        let narrow = self.snarrow(a, ty);
        self.slt(narrow, 0)
    }

    /// Narrows a signed integer, saturating to the unsigned range.
    pub(super) fn unarrow(&mut self, a: Value, ty: Type) -> Value {
        if self[a].ty <= ty {
            return a;
        }
        let twice_as_wide = self.snarrow(a, Type::holding(ty.bits() * 2));
        self.push(Op::NarrowUnsigned, &[twice_as_wide])
    }

    /// Widens an unsigned integer.
    pub(super) fn zero_extend(&mut self, mut a: Value, ty: Type) -> Value {
        while self[a].ty < ty {
            let zero = self.constant(self[a].ty, 0);
            a = self.join(a, zero);
        }
        a
    }

    /// Widens to 32 bits, with the value in the top ones.
    pub(super) fn left_align(&mut self, mut a: Value) -> Value {
        while self[a].ty < Type::I32 {
            let zero = self.constant(self[a].ty, 0);
            a = self.join(zero, a);
        }
        a
    }

    /// The top half of an `I32`.
    pub(super) fn high_half(&mut self, a: Value) -> Value {
        if self[a].op == Op::Join {
            return self[a].args[1];
        }
        if let Some(bits) = self.as_constant(a) {
            return self.constant(Type::I16, bits >> 16);
        }
        let shifted = self.sshr(a, 16);
        self.snarrow(shifted, Type::I16)
    }

    /// Converts a condition to lanes of another width.
    pub(super) fn mask(&mut self, mut mask: Value, ty: Type) -> Value {
        if let Some(bits) = self.as_constant(mask) {
            return self.constant(ty, -i32::from(bits != 0));
        }
        // A narrowed mask is never wider than what it came from.
        while self[mask].ty < ty && self[mask].op == Op::NarrowSigned {
            mask = self[mask].args[0];
        }
        while self[mask].ty < ty {
            mask = self.join(mask, mask);
        }
        self.snarrow(mask, ty)
    }
}

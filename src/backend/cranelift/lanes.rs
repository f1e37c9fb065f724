//! Turns lane operations into vector instructions.
//!
//! A value of `count` lanes takes as many registers, its *parts*, as its type needs. Parts are emitted on demand
//! and depth first, which keeps few of them live at a time.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I8X16, I16X8, I32, I32X4};
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::Value;
use narrowcast_ir::internal::lane::{FloatOp, FloatUnary, IntOp, Op, Program, Shift, Type};

use super::emitter::{Address, Emitter, VECTOR};
use super::packing;

pub(super) fn vector_type(ty: Type) -> ir::Type {
    match ty {
        Type::I8 => I8X16,
        Type::I16 => I16X8,
        Type::I32 | Type::Pair => I32X4,
    }
}

/// Where a value that is not computed here comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    /// An array with an entry for each lane.
    Array(Address),
    /// The same, with entries of fewer than 8 bits.
    Packed(Address, usize),
    /// One entry for all lanes.
    Splat(Address),
    /// A vector whose lanes are all equal.
    Splatted(Address),
    /// One entry for all lanes, which stays the same throughout a hot loop.
    Invariant(Address),
    /// The low 32 bits of this scalar in the first lane, and one more in each next.
    Counter(ir::Value),
}

/// How much of a value one register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sameness {
    /// All its lanes, in every step of the loop.
    Invariant,
    /// All its lanes, which are equal.
    Uniform,
    /// One part.
    Varying,
}

#[derive(Clone, Copy)]
struct Register {
    value: ir::Value,
    sameness: Sameness,
}

pub(super) struct Lanes<'a> {
    program: &'a Program,
    count: usize,
    sources: HashMap<Value, Source>,
    /// By part; a value that is not `Varying` has only part 0.
    registers: HashMap<(Value, usize), Register>,
}

impl<'a> Lanes<'a> {
    pub fn new(
        program: &'a Program,
        count: usize,
        sources: impl IntoIterator<Item = (Value, Source)>,
    ) -> Self {
        Self { program, count, sources: sources.into_iter().collect(), registers: HashMap::new() }
    }

    pub fn source(&self, value: Value) -> Option<Source> {
        self.sources.get(&value).copied()
    }

    pub fn part_count(&self, value: Value) -> usize {
        (self.count * self.program[value].ty.bytes_per_lane()).div_ceil(VECTOR)
    }

    /// Hands `take` every part of every root, with the root's position and the part's. It goes through the
    /// lanes in order for all roots together, so that what they share is soon dead.
    pub fn interleave(
        &mut self,
        e: &mut Emitter,
        roots: &[Value],
        mut take: impl FnMut(&mut Emitter, usize, usize, ir::Value),
    ) {
        let mut order: Vec<(usize, usize)> = (0..roots.len())
            .flat_map(|root| (0..self.part_count(roots[root])).map(move |part| (root, part)))
            .collect();
        order.sort_by_key(|&(root, part)| {
            let lanes = VECTOR / self.program[roots[root]].ty.bytes_per_lane();
            ((part + 1) * lanes, lanes)
        });
        for (root, part) in order {
            let register = self.part(e, roots[root], part);
            take(e, root, part, register);
        }
    }

    /// One part, in the vector type of the value's lanes.
    pub fn part(&mut self, e: &mut Emitter, value: Value, part: usize) -> ir::Value {
        // An explicit stack, since a recipe's longest chain of operations is up to its author.
        let mut pending = vec![(value, part)];
        while let Some(&(value, part)) = pending.last() {
            let operands = self.operands(value, part);
            if self.is_ready(value, part) {
                pending.pop();
            } else if let Some(&missing) = operands.iter().find(|&&(value, part)| !self.is_ready(value, part))
            {
                pending.push(missing);
            } else {
                let register = self.emit(e, value, part, &operands);
                self.registers
                    .insert((value, if register.sameness == Sameness::Varying { part } else { 0 }), register);
            }
        }
        self.operand(e, (value, part), vector_type(self.program[value].ty))
    }

    fn known(&self, value: Value, part: usize) -> Option<Register> {
        let whole = self.registers.get(&(value, 0)).filter(|register| register.sameness != Sameness::Varying);
        whole.or_else(|| self.registers.get(&(value, part))).copied()
    }

    fn is_ready(&self, value: Value, part: usize) -> bool {
        matches!(self.program[value].op, Op::Const(..)) || self.known(value, part).is_some()
    }

    fn operands(&self, value: Value, part: usize) -> Vec<(Value, usize)> {
        let inst = &self.program[value];
        match inst.op {
            _ if self.sources.contains_key(&value) => Vec::new(),
            Op::NarrowSigned | Op::NarrowUnsigned => {
                let last = self.part_count(inst.args[0]) - 1;
                vec![(inst.args[0], 2 * part), (inst.args[0], last.min(2 * part + 1))]
            }
            Op::Ramp(_) if part == 0 => vec![(inst.args[1], 0)],
            Op::Ramp(_) => vec![(value, part - 1)],
            Op::Join => inst.args.iter().map(|&arg| (arg, part / 2)).collect(),
            _ => inst.args.iter().map(|&arg| (arg, part)).collect(),
        }
    }

    fn operand(&self, e: &mut Emitter, (value, part): (Value, usize), ty: ir::Type) -> ir::Value {
        match (self.known(value, part), &self.program[value].op) {
            (Some(register), _) => e.cast(register.value, ty),
            (None, &Op::Const(own, bits)) => {
                let constant = e.constant_lanes(vector_type(own), |_| bits.into());
                e.cast(constant, ty)
            }
            (None, op) => unreachable!("`{op}` is used before it is emitted"),
        }
    }

    fn emit(&self, e: &mut Emitter, value: Value, part: usize, operands: &[(Value, usize)]) -> Register {
        let inst = &self.program[value];
        if let Some(source) = self.source(value) {
            return fetch(e, source, vector_type(inst.ty), part);
        }
        if let Op::Ramp(stride) = inst.op {
            return Register {
                value: self.ramp(e, inst.args[0], stride, part, operands[0]),
                sameness: Sameness::Varying,
            };
        }
        let of_operands = operands.iter().filter_map(|&(value, part)| self.known(value, part));
        let sameness = of_operands.map(|register| register.sameness).max().unwrap_or(Sameness::Invariant);
        let value = e.hoisted(sameness == Sameness::Invariant, |e| {
            let ty = match inst.op {
                Op::FloatUnary(FloatUnary::FromInt) => I32X4,
                Op::Float(_) | Op::FloatUnary(_) => F32X4,
                Op::Join => I8X16,
                Op::WeighHalves(..) | Op::LowHalfExcess(_) => I16X8,
                _ => vector_type(self.program[inst.args[0]].ty),
            };
            let args: Vec<ir::Value> = operands.iter().map(|&operand| self.operand(e, operand, ty)).collect();
            instruction(e, &inst.op, inst.ty, &args, part)
        });
        Register { value, sameness }
    }

    /// Multiplies once for each step, and in a scalar. `previous` is the start, or else the part before.
    fn ramp(
        &self,
        e: &mut Emitter,
        column: Value,
        stride: u32,
        part: usize,
        previous: (Value, usize),
    ) -> ir::Value {
        let times_stride = |columns: usize| u64::from(stride.wrapping_mul(columns as u32));
        if part > 0 {
            let (previous, step) =
                (self.operand(e, previous, I32X4), e.constant_lanes(I32X4, |_| times_stride(8)));
            return e.ins().iadd(previous, step);
        }
        let Some(Source::Counter(column)) = self.source(column) else {
            unreachable!("a ramp follows the column")
        };
        let starts = e.hoisted(true, |e| {
            let (start, steps) =
                (self.operand(e, previous, I32X4), e.constant_lanes(I32X4, |pair| times_stride(2 * pair)));
            e.ins().iadd(start, steps)
        });
        let product = e.mul(column, stride as i32 as usize);
        let product = e.ins().ireduce(I32, product);
        let product = e.ins().splat(I32X4, product);
        e.ins().iadd(product, starts)
    }
}

fn fetch(e: &mut Emitter, source: Source, ty: ir::Type, part: usize) -> Register {
    let splat = |e: &mut Emitter, address| {
        let lane = e.load(ty.lane_type(), address);
        e.ins().splat(ty, lane)
    };
    let (value, sameness) = match source {
        Source::Array(address) => (e.load(ty, address.plus(part * VECTOR)), Sameness::Varying),
        Source::Packed(address, bits) => {
            (packing::load(e, address.plus(part * 2 * bits), bits), Sameness::Varying)
        }
        Source::Splatted(address) => (e.load(ty, address), Sameness::Uniform),
        Source::Splat(address) => (splat(e, address), Sameness::Uniform),
        Source::Invariant(address) => (e.hoisted(true, |e| splat(e, address)), Sameness::Invariant),
        Source::Counter(first) => {
            let first = e.add(first, 4 * part);
            let first = e.ins().ireduce(I32, first);
            let (first, steps) = (e.ins().splat(I32X4, first), e.constant_lanes(I32X4, |lane| lane as u64));
            (e.ins().iadd(first, steps), Sameness::Varying)
        }
    };
    Register { value, sameness }
}

/// The table from lane operations to instructions.
fn instruction(e: &mut Emitter, op: &Op, ty: Type, args: &[ir::Value], part: usize) -> ir::Value {
    let a = args[0];
    match *op {
        Op::Int(op) => integer(e, op, a, args[1]),
        Op::Float(op) => float(e, op, a, args[1]),
        Op::Shift(shift, amount) => {
            let amount = e.ins().iconst(I32, i64::from(amount));
            match shift {
                Shift::Left => e.ins().ishl(a, amount),
                Shift::RightUnsigned => e.ins().ushr(a, amount),
                Shift::RightSigned => e.ins().sshr(a, amount),
            }
        }
        Op::FloatUnary(FloatUnary::Sqrt) => e.ins().sqrt(a),
        Op::FloatUnary(FloatUnary::Rint) => e.ins().nearest(a),
        Op::FloatUnary(FloatUnary::Trunc) => e.ins().trunc(a),
        Op::FloatUnary(FloatUnary::Floor) => e.ins().floor(a),
        Op::FloatUnary(FloatUnary::Ceil) => e.ins().ceil(a),
        Op::FloatUnary(FloatUnary::FromInt) => e.ins().fcvt_from_sint(F32X4, a),
        Op::Select => e.ins().bitselect(a, args[1], args[2]),
        Op::NarrowSigned => e.ins().snarrow(a, args[1]),
        Op::NarrowUnsigned => e.ins().unarrow(a, args[1]),
        Op::Join => e.zip(a, args[1], ty.bytes_per_lane() / 2, part % 2 == 1),
        Op::Share | Op::Split => a,
        Op::WeighHalves(low, high) => weigh_halves(e, a, low, high),
        Op::LowHalfExcess(limit) => low_half_excess(e, a, limit),
        Op::Lookup(table) => {
            let table = e.constant(I8X16, table);
            e.ins().swizzle(table, a)
        }
        Op::Const(..) | Op::Load(..) | Op::Coordinate(_) | Op::Ramp(_) | Op::Reduce(..) | Op::Guard => {
            unreachable!("the schedule supplies or resolves `{op}`")
        }
    }
}

fn integer(e: &mut Emitter, op: IntOp, a: ir::Value, b: ir::Value) -> ir::Value {
    match op {
        IntOp::Add => e.ins().iadd(a, b),
        IntOp::Sub => e.ins().isub(a, b),
        IntOp::Mul => e.ins().imul(a, b),
        IntOp::And => e.ins().band(a, b),
        IntOp::AndNot => e.ins().band_not(a, b),
        IntOp::Or => e.ins().bor(a, b),
        IntOp::Xor => e.ins().bxor(a, b),
        IntOp::MinSigned => e.ins().smin(a, b),
        IntOp::MaxSigned => e.ins().smax(a, b),
        IntOp::MinUnsigned => e.ins().umin(a, b),
        IntOp::SubSaturating => e.ins().usub_sat(a, b),
        IntOp::Average => e.ins().avg_round(a, b),
        IntOp::Equal => e.ins().icmp(IntCC::Equal, a, b),
        IntOp::Greater => e.ins().icmp(IntCC::SignedGreaterThan, a, b),
    }
}

fn float(e: &mut Emitter, op: FloatOp, a: ir::Value, b: ir::Value) -> ir::Value {
    match op {
        FloatOp::Add => e.ins().fadd(a, b),
        FloatOp::Sub => e.ins().fsub(a, b),
        FloatOp::Mul => e.ins().fmul(a, b),
        FloatOp::Div => e.ins().fdiv(a, b),
        FloatOp::Eq => e.ins().fcmp(FloatCC::Equal, a, b),
        FloatOp::Ne => e.ins().fcmp(FloatCC::NotEqual, a, b),
        FloatOp::Lt => e.ins().fcmp(FloatCC::LessThan, a, b),
        FloatOp::Le => e.ins().fcmp(FloatCC::LessThanOrEqual, a, b),
        // In this shape, one `minps` or `maxps`.
        FloatOp::Lesser | FloatOp::Greater => {
            let (left, right) = if op == FloatOp::Lesser { (a, b) } else { (b, a) };
            let takes_a = e.ins().fcmp(FloatCC::LessThan, left, right);
            let takes_a = e.cast(takes_a, F32X4);
            e.ins().bitselect(takes_a, a, b)
        }
    }
}

pub(super) fn low_half_excess(e: &mut Emitter, halves: ir::Value, limit: u16) -> ir::Value {
    let limits = e.constant_lanes(I16X8, |lane| [limit, u16::MAX][lane % 2].into());
    e.ins().usub_sat(halves, limits)
}

/// In this shape, one `pmaddwd`.
pub(super) fn weigh_halves(e: &mut Emitter, halves: ir::Value, low: i16, high: i16) -> ir::Value {
    let weights = e.constant_lanes(I16X8, |lane| [low, high][lane % 2] as u64);
    let [low_halves, low_weights] = [halves, weights].map(|vector| e.ins().swiden_low(vector));
    let [high_halves, high_weights] = [halves, weights].map(|vector| e.ins().swiden_high(vector));
    let (first, second) = (e.ins().imul(low_halves, low_weights), e.ins().imul(high_halves, high_weights));
    e.ins().iadd_pairwise(first, second)
}

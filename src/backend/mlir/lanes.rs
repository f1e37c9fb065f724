//! The table from lane operations to MLIR, for a CPU's vectors and a GPU thread's chunk alike.

use std::collections::HashMap;

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::Value as Lane;
use narrowcast_ir::internal::lane::{self, FloatOp, FloatUnary, IntOp, Op, Program, Shift};

use super::text::{Builder, F32, I16, I32, Scalar, Type, Value};

/// The lane operations that MLIR has no portable form of. Operands are scalars or vectors of any length.
pub(super) trait Machine {
    fn lookup(&self, b: &mut Builder, table: [u8; 16], index: Value) -> Value;

    /// `bits` in each of so many `I32` lanes whose place in its run is among `places`, and else 0.
    fn pattern(&self, b: &mut Builder, count: usize, (run, places): (usize, u128), bits: u32) -> Value {
        b.numbers(I32.by(count), |lane| if places >> (lane % run) & 1 == 1 { bits.into() } else { 0 })
    }

    /// For each lane of a vector of `I32`s, that of the element whose place differs by just this bit.
    fn partners(&self, b: &mut Builder, a: Value, distance: usize) -> Value {
        b.shuffle(a, a, (0..a.ty.lanes).map(|lane| lane ^ distance))
    }

    /// From f32s to codes, one in each lane.
    fn to_format(&self, b: &mut Builder, format: FloatFormat, floats: Value) -> Value {
        ieee_to_format(b, format, floats)
    }

    /// From codes, one in each lane, to f32s.
    fn to_f32(&self, b: &mut Builder, format: FloatFormat, codes: Value) -> Value {
        ieee_to_f32(b, format, codes)
    }

    /// The bits of an instruction's result, if the machine computes it in a way of its own.
    fn own_form(&self, _: &mut Builder, _: &Program, _: Lane, _args: &[Value]) -> Option<Value> {
        None
    }
}

pub(super) fn ieee_to_format(b: &mut Builder, format: FloatFormat, floats: Value) -> Value {
    let narrow = b.convert("arith.truncf", floats, ieee_type(format));
    b.cast(narrow, I16)
}

pub(super) fn ieee_to_f32(b: &mut Builder, format: FloatFormat, codes: Value) -> Value {
    let narrow = b.cast(codes, ieee_type(format));
    b.convert("arith.extf", narrow, F32)
}

fn ieee_type(format: FloatFormat) -> Type {
    Type::of(if format == FloatFormat::BF16 { Scalar::Bf16 } else { Scalar::F16 })
}

pub(super) fn scalar_type(ty: lane::Type) -> Type {
    Type::int(ty.bits() as usize)
}

/// The values of a lane program for so many lanes, emitted when they are first asked for. A value that is the same
/// in all lanes may be a scalar. Inside a region, work on a clone, so that nothing outside uses what it emits.
#[derive(Clone)]
pub(super) struct Lanes<'a> {
    program: &'a Program,
    machine: &'a dyn Machine,
    pub count: usize,
    known: HashMap<Lane, Value>,
}

impl<'a> Lanes<'a> {
    pub fn new(program: &'a Program, machine: &'a dyn Machine, count: usize) -> Self {
        Self { program, machine, count, known: HashMap::new() }
    }

    /// Supplies a value. Loads, reductions and coordinates must be supplied.
    pub fn set(&mut self, lane: Lane, value: Value) {
        self.known.insert(lane, value);
    }

    pub fn get(&mut self, b: &mut Builder, root: Lane) -> Value {
        let needed =
            self.program.reachable(
                [root],
                |lane, inst| {
                    if self.known.contains_key(&lane) { &[] } else { &inst.args[..] }
                },
            );
        for lane in needed {
            if !self.known.contains_key(&lane) {
                let value = self.emit(b, lane);
                self.set(lane, value);
            }
        }
        self.known[&root]
    }

    /// As [`get`](Self::get), with every lane spelled out.
    pub fn vector(&mut self, b: &mut Builder, root: Lane) -> Value {
        let value = self.get(b, root);
        b.splat(value, self.count)
    }

    /// A GPU negates an operand for free, but only if LLVM sees a float's negation.
    fn as_float(&self, b: &mut Builder, lane: Lane) -> Value {
        let inst = &self.program[lane];
        let flips_sign =
            inst.op == Op::Int(IntOp::Xor) && self.program[inst.args[1]].op == Op::Const(inst.ty, 1 << 31);
        let Some(&negated) = flips_sign.then(|| self.known.get(&inst.args[0])).flatten() else {
            return b.cast(self.known[&lane], F32);
        };
        let negated = b.cast(negated, F32);
        b.op(negated.ty, format_args!("arith.negf {negated} : {}", negated.ty))
    }

    fn emit(&self, b: &mut Builder, lane: Lane) -> Value {
        let inst = &self.program[lane];
        let (ty, args): (Type, Vec<Value>) =
            (scalar_type(inst.ty), inst.args.iter().map(|arg| self.known[arg]).collect());
        if let Some(result) = self.machine.own_form(b, self.program, lane, &args) {
            return b.cast(result, ty);
        }
        let floats = |b: &mut Builder| inst.args.iter().map(|&arg| self.as_float(b, arg)).collect::<Vec<_>>();
        let result = match inst.op {
            Op::Const(_, bits) => b.number(ty, bits),
            Op::Int(op) => integer(b, op, args[0], args[1]),
            Op::Shift(Shift::Left, amount) => b.shl(args[0], amount),
            Op::Shift(Shift::RightUnsigned, amount) => b.ushr(args[0], amount),
            Op::Shift(Shift::RightSigned, amount) => b.sshr(args[0], amount),
            Op::FloatUnary(op) => float_unary(b, op, args[0]),
            Op::Float(op) => {
                let floats = floats(b);
                float(b, op, floats[0], floats[1])
            }
            Op::MulAdd => {
                let floats = floats(b);
                let floats = b.alike([floats[0], floats[1], floats[2]]);
                b.llvm("fma", &floats)
            }
            Op::Select => {
                let is_set = b.compare("slt", args[0], 0);
                b.select(is_set, args[1], args[2])
            }
            Op::NarrowSigned => narrow(b, args[0], ty, -1 << (ty.bits() - 1)),
            Op::NarrowUnsigned => narrow(b, args[0], ty, 0),
            Op::Truncate(_) => b.unsigned(args[0], ty),
            Op::Join => {
                let [low, high] = [args[0], args[1]].map(|half| b.unsigned(half, ty));
                let high = b.shl(high, ty.bits() / 2);
                b.or(low, high)
            }
            Op::Share => b.lane(args[0], 0),
            Op::Ramp(stride) => {
                let [column, start] = [args[0], args[1]].map(|arg| b.lane(arg, 0));
                let (first, steps) = (
                    b.mul(column, stride),
                    b.numbers(I32.by(self.count / 2), |pair| 2 * pair as i64 * i64::from(stride)),
                );
                let first = b.add(first, start);
                b.add(first, steps)
            }
            Op::Split => b.splat(args[0], self.count / 2),
            Op::WeighHalves(low, high) => {
                let (low_half, high_half) = (b.unsigned(args[0], I16), b.sshr(args[0], 16));
                let low_half = b.signed(low_half, I32);
                let (low, high) = (b.mul(low_half, i32::from(low)), b.mul(high_half, i32::from(high)));
                b.add(low, high)
            }
            Op::LowHalfExcess(limit) => {
                let (low_half, limit) = (b.and(args[0], 0xffff), b.number(I32, u32::from(limit)));
                integer(b, IntOp::SubSaturating, low_half, limit)
            }
            Op::Pattern { run, places, bits } => self.machine.pattern(b, self.count, (run, places), bits),
            Op::Butterfly(distance) => {
                let a = b.splat(args[0], self.count);
                let partners = self.machine.partners(b, a, distance);
                // Adding the negation is subtracting, in every bit.
                let seconds =
                    (0..2 * distance).filter(|place| place & distance != 0).map(|place| 1 << place).sum();
                let signs = self.machine.pattern(b, self.count, (2 * distance, seconds), 1 << 31);
                let signed = b.xor(a, signs);
                let [x, y] = [partners, signed].map(|bits| b.cast(bits, F32));
                float(b, FloatOp::Add, x, y)
            }
            Op::Lookup(table) => self.machine.lookup(b, table, args[0]),
            Op::ToFormat(format) => {
                let floats = floats(b);
                self.machine.to_format(b, format, floats[0])
            }
            Op::FromFormat(format) => self.machine.to_f32(b, format, args[0]),
            Op::Load(..) | Op::Coordinate(_) | Op::Reduce(..) | Op::Guard => {
                unreachable!("the schedule supplies or resolves `{}`", inst.op)
            }
        };
        b.cast(result, ty)
    }
}

pub(super) fn narrow(b: &mut Builder, a: Value, to: Type, least: i64) -> Value {
    let raised = b.smax(a, least);
    let clamped = b.smin(raised, least + (1 << to.bits()) - 1);
    b.unsigned(clamped, to)
}

fn mask(b: &mut Builder, predicate: &str, x: Value, y: Value) -> Value {
    let holds = b.compare(predicate, x, y);
    b.signed(holds, Type::int(x.ty.bits()))
}

fn integer(b: &mut Builder, op: IntOp, x: Value, y: Value) -> Value {
    match op {
        IntOp::Add => b.add(x, y),
        IntOp::Sub => b.sub(x, y),
        IntOp::Mul => b.mul(x, y),
        IntOp::And => b.and(x, y),
        IntOp::AndNot => {
            let kept = b.xor(y, -1);
            b.and(x, kept)
        }
        IntOp::Or => b.or(x, y),
        IntOp::Xor => b.xor(x, y),
        IntOp::MinSigned => b.smin(x, y),
        IntOp::MaxSigned => b.smax(x, y),
        IntOp::MinUnsigned => b.umin(x, y),
        IntOp::SubSaturating => {
            let args = b.alike([x, y]);
            b.llvm("usub.sat", &args)
        }
        IntOp::Average => {
            let [wide_x, wide_y] = [x, y].map(|narrow| b.unsigned(narrow, Type::int(2 * x.ty.bits())));
            let sum = b.add(wide_x, wide_y);
            let sum = b.add(sum, 1);
            let half = b.ushr(sum, 1);
            b.unsigned(half, x.ty)
        }
        IntOp::Equal => mask(b, "eq", x, y),
        IntOp::Greater => mask(b, "sgt", x, y),
    }
}

/// By name, since MLIR's GPU passes would turn its own operations into calls of the vendors' libraries.
fn float_unary(b: &mut Builder, op: FloatUnary, bits: Value) -> Value {
    let name = match op {
        FloatUnary::FromInt => return b.convert("arith.sitofp", bits, F32),
        FloatUnary::Sqrt => "sqrt",
        FloatUnary::Rint => "roundeven",
        FloatUnary::Trunc => "trunc",
        FloatUnary::Floor => "floor",
        FloatUnary::Ceil => "ceil",
    };
    let x = b.cast(bits, F32);
    b.intrinsic(&format!("llvm.{name}"), &[x], x.ty)
}

fn float(b: &mut Builder, op: FloatOp, x: Value, y: Value) -> Value {
    match op {
        FloatOp::Add => b.binary("arith.addf", x, y),
        FloatOp::Sub => b.binary("arith.subf", x, y),
        FloatOp::Mul => b.binary("arith.mulf", x, y),
        FloatOp::Div => b.binary("arith.divf", x, y),
        FloatOp::Lesser | FloatOp::Greater => {
            let takes_x = b.compare(if op == FloatOp::Lesser { "olt" } else { "ogt" }, x, y);
            b.select(takes_x, x, y)
        }
        FloatOp::Eq => mask(b, "oeq", x, y),
        FloatOp::Ne => mask(b, "une", x, y),
        FloatOp::Lt => mask(b, "olt", x, y),
        FloatOp::Le => mask(b, "ole", x, y),
    }
}

//! The table from pure operations to CLIF, for one piece at a time.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I8X16, I16X8, I32, I32X4, I64X2};
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::lane::{self, FloatOp, FloatUnary, IntOp, Shift};
use target_lexicon::Architecture;

use super::registers::{byte_sources, scalar_type, vector_type};
use super::{Computed, Storage, Translator};
use crate::loops::{BLOCK, Binary, Comparison, Inst, Op, Type};

impl Translator<'_, '_> {
    /// One piece of the result, from the pieces that it needs.
    pub(super) fn instruction(
        &mut self,
        inst: &Inst,
        form: Storage,
        args: &[Computed],
    ) -> Computed {
        let ty = inst.results[0].ty;
        match (&inst.op, form) {
            (Op::Binary(Binary::Add), _) if ty.is_pointer() => {
                let offset = inst.args[1]
                    .constant()
                    .and_then(|bytes| args[0].offset.checked_add(bytes.try_into().ok()?));
                match offset {
                    Some(offset) => Computed { offset, ..args[0] },
                    None => Computed {
                        value: self.b.ins().iadd(args[0].value, args[1].value),
                        ..args[0]
                    },
                }
            }
            (Op::Load { .. }, Storage::Scalar) => self.load(scalar_type(ty), args[0]).into(),
            (Op::Load { .. }, Storage::Register(register)) => {
                let skipped = register * BLOCK;
                self.load_register(args[0].plus(skipped), BLOCK.min(ty.bytes() - skipped))
                    .into()
            }
            _ => {
                let args: Vec<ir::Value> = args.iter().map(|&arg| self.with_offset(arg)).collect();
                self.on_values(inst, form, &args).into()
            }
        }
    }

    fn on_values(&mut self, inst: &Inst, form: Storage, args: &[ir::Value]) -> ir::Value {
        let ty = inst.results[0].ty;
        // A vector register may have any lane type, so cast it to the operation's.
        let typed = |t: &mut Self, position: usize, lanes: Type| {
            let is_vector = t.b.func.dfg.value_type(args[position]).is_vector();
            if is_vector {
                t.cast(args[position], vector_type(lanes))
            } else {
                args[position]
            }
        };
        match (&inst.op, form) {
            (&Op::Binary(op), _) => {
                let [x, y] = [0, 1].map(|position| typed(self, position, ty));
                self.binary(
                    op,
                    x,
                    y,
                    inst.args[1].constant().filter(|_| form == Storage::Scalar),
                )
            }
            (&Op::Compare(comparison), _) => {
                let [x, y] = [0, 1].map(|position| typed(self, position, inst.args[0].ty));
                self.b.ins().icmp(condition_code(comparison), x, y)
            }
            (Op::Select, _) => {
                let [condition, x, y] = [0, 1, 2].map(|position| typed(self, position, ty));
                let is_lanewise = inst.args[0].ty.lanes > 1;
                if is_lanewise {
                    self.b.ins().bitselect(condition, x, y)
                } else {
                    self.b.ins().select(condition, x, y)
                }
            }
            (&Op::Resize { is_signed }, Storage::Scalar) => match scalar_type(ty) {
                to if ty.bits() < inst.args[0].ty.bits() => self.b.ins().ireduce(to, args[0]),
                to if is_signed => self.b.ins().sextend(to, args[0]),
                to => self.b.ins().uextend(to, args[0]),
            },
            (Op::Bitcast, Storage::Scalar) if inst.args[0].ty.lanes > 1 => {
                self.extract(args[0], ty, 0)
            }
            (Op::Bitcast | Op::Splat, _) => args[0],
            (Op::Shuffle(_), Storage::Scalar) => {
                let first_byte = byte_sources(self, inst, form).1[0];
                self.extract(args[0], ty, first_byte / ty.bytes())
            }
            (Op::Shuffle(_) | Op::Resize { is_signed: false }, _) => {
                let bytes = byte_sources(self, inst, form).1;
                self.gather(args, &bytes)
            }
            (Op::FromLanes, _) => {
                let first = self.b.ins().splat(vector_type(ty), args[0]);
                (1..).zip(&args[1..]).fold(first, |lanes, (lane, &scalar)| {
                    self.b.ins().insertlane(lanes, scalar, lane)
                })
            }
            (Op::Lane(op), _) => {
                let wanted = match op {
                    lane::Op::FloatUnary(FloatUnary::FromInt) => I32X4,
                    lane::Op::Float(_) | lane::Op::FloatUnary(_) | lane::Op::MulAdd => F32X4,
                    lane::Op::WeighHalves(..) | lane::Op::LowHalfExcess(_) => I16X8,
                    _ => vector_type(inst.args[0].ty),
                };
                let args: Vec<ir::Value> = args.iter().map(|&arg| self.cast(arg, wanted)).collect();
                self.lane(op, &args)
            }
            (Op::LookUpBlocks, _) => {
                let [table, indices] = [0, 1].map(|position| typed(self, position, ty));
                // `swizzle` would first make x86's instruction safe for indices from 16 on.
                if self.is_x86() {
                    self.b.ins().x86_pshufb(table, indices)
                } else {
                    self.b.ins().swizzle(table, indices)
                }
            }
            (&Op::JoinPairs(bits), _) => self.join_pairs(args[0], ty, bits),
            (Op::ReduceMax, _) => self.reduce_max(args, inst.args[0].ty),
            (Op::Static, _) => self
                .linker
                .as_ref()
                .expect("lasting data needs a module")
                .static_address(self.b),
            (op, _) => unreachable!("no schedule for this target writes `{op}`"),
        }
    }

    /// Emits a binary operation. `constant` is the value of `y`, if that is a scalar constant.
    fn binary(
        &mut self,
        op: Binary,
        x: ir::Value,
        y: ir::Value,
        constant: Option<i64>,
    ) -> ir::Value {
        if let (Binary::Mul | Binary::Div | Binary::Rem, Some(power @ 1..)) =
            (op, constant.filter(|n| n.count_ones() == 1))
        {
            let (op, operand) = match op {
                Binary::Mul => (Binary::ShiftLeft, power.ilog2().into()),
                Binary::Div => (Binary::ShiftRight, power.ilog2().into()),
                _ => (Binary::And, power - 1),
            };
            let ty = self.b.func.dfg.value_type(x);
            let operand = self.b.ins().iconst(ty, operand);
            return self.binary(op, x, operand, None);
        }
        let ins = self.b.ins();
        match op {
            Binary::Add => ins.iadd(x, y),
            Binary::Sub => ins.isub(x, y),
            Binary::Mul => ins.imul(x, y),
            Binary::Div => ins.udiv(x, y),
            Binary::Rem => ins.urem(x, y),
            Binary::And => ins.band(x, y),
            Binary::Or => ins.bor(x, y),
            Binary::Xor => ins.bxor(x, y),
            Binary::ShiftLeft => ins.ishl(x, y),
            Binary::ShiftRight => ins.ushr(x, y),
            Binary::ShiftRightSigned => ins.sshr(x, y),
            Binary::Min => ins.umin(x, y),
            Binary::Max => ins.umax(x, y),
            Binary::MinSigned => ins.smin(x, y),
            Binary::MaxSigned => ins.smax(x, y),
        }
    }

    fn is_x86(&self) -> bool {
        self.architecture() == Some(Architecture::X86_64)
    }

    fn shift(&mut self, op: Binary, x: ir::Value, amount: usize) -> ir::Value {
        let amount = self.b.ins().iconst(I32, amount as i64);
        self.binary(op, x, amount, None)
    }

    fn lane(&mut self, op: &lane::Op, args: &[ir::Value]) -> ir::Value {
        use lane::Op::*;
        let x = args[0];
        match *op {
            Int(op) => self.integer(op, x, args[1]),
            Float(op) => self.float(op, x, args[1]),
            Shift(self::Shift::Left, amount) => self.shift(Binary::ShiftLeft, x, amount as usize),
            Shift(self::Shift::RightUnsigned, amount) => {
                self.shift(Binary::ShiftRight, x, amount as usize)
            }
            Shift(self::Shift::RightSigned, amount) => {
                self.shift(Binary::ShiftRightSigned, x, amount as usize)
            }
            FloatUnary(self::FloatUnary::Sqrt) => self.b.ins().sqrt(x),
            FloatUnary(self::FloatUnary::Rint) => self.b.ins().nearest(x),
            FloatUnary(self::FloatUnary::Trunc) => self.b.ins().trunc(x),
            FloatUnary(self::FloatUnary::Floor) => self.b.ins().floor(x),
            FloatUnary(self::FloatUnary::Ceil) => self.b.ins().ceil(x),
            FloatUnary(self::FloatUnary::FromInt) => self.b.ins().fcvt_from_sint(F32X4, x),
            Select => self.b.ins().bitselect(x, args[1], args[2]),
            MulAdd => self.b.ins().fma(x, args[1], args[2]),
            NarrowSigned => self.b.ins().snarrow(x, args[1]),
            NarrowUnsigned => self.b.ins().unarrow(x, args[1]),
            // Only scalars are joined by a lane operation, so either half of the register will do.
            Join => {
                let size = self.b.func.dfg.value_type(x).lane_bits() as usize / 8;
                self.shuffle(x, args[1], |byte| {
                    byte / size % 2 * BLOCK + byte / (2 * size) * size + byte % size
                })
            }
            WeighHalves(low, high) => self.weigh_halves(x, low, high),
            LowHalfExcess(limit) => self.low_half_excess(x, limit),
            Lookup(table) => {
                let table = self.constant_lanes(I8X16, |index| table[index].into());
                self.b.ins().swizzle(table, x)
            }
            _ => unreachable!("a schedule expands `{op}`, or this target does not ask for it"),
        }
    }

    fn integer(&mut self, op: IntOp, x: ir::Value, y: ir::Value) -> ir::Value {
        let ins = self.b.ins();
        match op {
            IntOp::Add => ins.iadd(x, y),
            IntOp::Sub => ins.isub(x, y),
            IntOp::Mul => ins.imul(x, y),
            IntOp::And => ins.band(x, y),
            IntOp::AndNot => ins.band_not(x, y),
            IntOp::Or => ins.bor(x, y),
            IntOp::Xor => ins.bxor(x, y),
            IntOp::MinSigned => ins.smin(x, y),
            IntOp::MaxSigned => ins.smax(x, y),
            IntOp::MinUnsigned => ins.umin(x, y),
            IntOp::SubSaturating => ins.usub_sat(x, y),
            IntOp::Average => ins.avg_round(x, y),
            IntOp::Equal => ins.icmp(IntCC::Equal, x, y),
            IntOp::Greater => ins.icmp(IntCC::SignedGreaterThan, x, y),
        }
    }

    fn float(&mut self, op: FloatOp, x: ir::Value, y: ir::Value) -> ir::Value {
        let ins = self.b.ins();
        match op {
            FloatOp::Add => ins.fadd(x, y),
            FloatOp::Sub => ins.fsub(x, y),
            FloatOp::Mul => ins.fmul(x, y),
            FloatOp::Div => ins.fdiv(x, y),
            FloatOp::Eq => ins.fcmp(FloatCC::Equal, x, y),
            FloatOp::Ne => ins.fcmp(FloatCC::NotEqual, x, y),
            FloatOp::Lt => ins.fcmp(FloatCC::LessThan, x, y),
            FloatOp::Le => ins.fcmp(FloatCC::LessThanOrEqual, x, y),
            // Cranelift matches this pattern to one `minps` or `maxps`.
            FloatOp::Lesser | FloatOp::Greater => {
                let (left, right) = if op == FloatOp::Lesser {
                    (x, y)
                } else {
                    (y, x)
                };
                let takes_x = ins.fcmp(FloatCC::LessThan, left, right);
                let takes_x = self.cast(takes_x, F32X4);
                self.b.ins().bitselect(takes_x, x, y)
            }
        }
    }

    pub(super) fn low_half_excess(&mut self, halves: ir::Value, limit: u16) -> ir::Value {
        let limits = self.constant_lanes(I16X8, |lane| [limit, u16::MAX][lane % 2].into());
        self.b.ins().usub_sat(halves, limits)
    }

    /// The weighted sum of each pair of 16-bit lanes, in a pattern that becomes one `pmaddwd`.
    fn weigh_halves(&mut self, halves: ir::Value, low: i16, high: i16) -> ir::Value {
        let weights = self.constant_lanes(I16X8, |lane| [low, high][lane % 2].into());
        let [low_halves, low_weights] =
            [halves, weights].map(|vector| self.b.ins().swiden_low(vector));
        let [high_halves, high_weights] =
            [halves, weights].map(|vector| self.b.ins().swiden_high(vector));
        let first = self.b.ins().imul(low_halves, low_weights);
        let second = self.b.ins().imul(high_halves, high_weights);
        self.b.ins().iadd_pairwise(first, second)
    }

    /// Emits [`Op::JoinPairs`] for one register. `to` is the type of the joined lanes.
    fn join_pairs(&mut self, register: ir::Value, to: Type, bits: usize) -> ir::Value {
        let pairs = self.cast(register, if to.bits() == 64 { I64X2 } else { I16X8 });
        match (to.bits(), bits) {
            // The instruction's weights are signed bytes, so 2^7 is too large.
            (16, ..7) if self.is_x86() => {
                let weights = self.constant_lanes(I8X16, |lane| 1 << (lane % 2 * bits));
                let codes = self.cast(register, I8X16);
                self.b.ins().x86_pmaddubsw(weights, codes)
            }
            // The product has both nibbles of a pair in its high byte.
            (16, 4) => {
                let factor = self.constant_lanes(I16X8, |_| 0x0110);
                let product = self.b.ins().imul(pairs, factor);
                self.shift(Binary::ShiftRight, product, 8)
            }
            // The second lane counts 256 times, and should count 2^bits times.
            (16, _) => {
                let gap = self.constant_lanes(I16X8, |_| 256 - (1 << bits));
                let seconds = self.shift(Binary::ShiftRight, pairs, 8);
                let excess = self.b.ins().imul(seconds, gap);
                self.b.ins().isub(pairs, excess)
            }
            (32, _) => self.weigh_halves(pairs, 1, 1 << bits),
            _ => {
                let low_mask = self.constant_lanes(I64X2, |_| u32::MAX.into());
                let firsts = self.b.ins().band(pairs, low_mask);
                let seconds = self.shift(Binary::ShiftRight, pairs, 32);
                let seconds = self.shift(Binary::ShiftLeft, seconds, bits);
                self.b.ins().bor(firsts, seconds)
            }
        }
    }

    /// The greatest lane of a vector whose length is a power of two, in every lane.
    fn reduce_max(&mut self, registers: &[ir::Value], ty: Type) -> ir::Value {
        let max = |t: &mut Self, x, y| {
            let [x, y] = [x, y].map(|register| t.cast(register, vector_type(ty)));
            t.b.ins().smax(x, y)
        };
        let bytes = ty.bytes().min(BLOCK);
        let first = if bytes < BLOCK {
            self.shuffle(registers[0], registers[0], |byte| byte % bytes)
        } else {
            registers[0]
        };
        let merged = registers[1..]
            .iter()
            .fold(first, |so_far, &next| max(self, so_far, next));
        (1..=(8 * bytes / ty.bits()).ilog2()).fold(merged, |so_far, round| {
            let swapped = self.shuffle(so_far, so_far, |byte| byte ^ (bytes >> round));
            max(self, so_far, swapped)
        })
    }
}

fn condition_code(comparison: Comparison) -> IntCC {
    match comparison {
        Comparison::Equal => IntCC::Equal,
        Comparison::Unequal => IntCC::NotEqual,
        Comparison::Below => IntCC::UnsignedLessThan,
        Comparison::AtLeast => IntCC::UnsignedGreaterThanOrEqual,
        Comparison::LessSigned => IntCC::SignedLessThan,
        Comparison::GreaterSigned => IntCC::SignedGreaterThan,
    }
}

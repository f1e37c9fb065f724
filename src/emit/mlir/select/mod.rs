//! Selects instructions for the operations that MLIR lacks: portable ones, or a CPU's or a chip's
//! own.

mod cpu;
mod gpu;
mod lanes;

use narrowcast_ir::internal::lane::{self, IntOp};

use super::cpu::Instructions;
use crate::Chip;
use crate::loops::{Builder, F32, I32, I64, Inst, Op, Operand, Type, Value};

/// The instruction set that code is printed for.
#[derive(Clone, Copy)]
pub(super) enum Isa {
    Cpu(Instructions),
    Gpu(Chip),
}

pub(super) struct Selector<'f> {
    pub isa: Isa,
    /// Whether the code goes into a block of the caller's. It then has no blocks of its own, and
    /// the caller's settings compile it.
    pub is_fragment: bool,
    /// The function's [definitions](crate::loops::Function::definitions).
    pub definitions: Vec<Option<&'f Inst>>,
}

/// An instruction that MLIR or LLVM knows by this name.
fn native<'b>(name: &str, args: &[Value<'b>], ty: Type) -> Value<'b> {
    args[0].b.op(Op::Native(name.to_owned()), args, ty)
}

/// The same instruction on each lane. Scalars are repeated if any operand is a vector.
fn lanewise<'b>(name: &str, args: &[Value<'b>], ty: Type) -> Value<'b> {
    let lanes = args.iter().map(|arg| arg.ty.lanes).max().unwrap_or(1);
    native(
        name,
        &Vec::from_iter(args.iter().map(|arg| arg.splat(lanes))),
        ty.by(lanes),
    )
}

impl Selector<'_> {
    pub fn is_needed(op: &Op) -> bool {
        matches!(
            op,
            Op::Lane(_) | Op::NarrowBlocks { .. } | Op::LookUpBlocks | Op::JoinPairs(_) | Op::Vote
        )
    }

    /// The instruction's result, from others that [need](Self::is_needed) no selection.
    pub fn select<'b>(&self, b: &'b Builder, inst: &Inst) -> Value<'b> {
        let args: Vec<Value> = inst.args.iter().map(|&arg| b.adopt(arg)).collect();
        let ty = inst.results[0].ty;
        let result = match (&inst.op, self.isa) {
            // AVX-512's comparisons give a mask register, under which it adds in one instruction.
            (Op::Lane(lane::Op::Int(IntOp::Sub)), Isa::Cpu(Instructions::Avx512))
                if ty.lanes > 1
                    && let Some(&[x, y]) = self.operands_of(args[1], IntOp::Greater) =>
            {
                let count = args[0].splat(ty.lanes);
                b.adopt(x).is_greater(b.adopt(y)).select(count + 1, count)
            }
            (Op::Lane(op), isa) => {
                let own = match isa {
                    Isa::Cpu(instructions) => {
                        cpu::lane(instructions, op, &args, self.is_nibble(args[0]))
                    }
                    Isa::Gpu(chip)
                        if self.is_fragment
                            && let Some(own) = gpu::unfused(chip, op, &args) =>
                    {
                        Some(own)
                    }
                    Isa::Gpu(chip) => gpu::lane(chip, op, &args, || self.as_float(args[0])),
                };
                own.unwrap_or_else(|| lanes::portable(op, &args, ty, |arg| self.as_float(arg)))
            }
            (&Op::NarrowBlocks { is_signed }, Isa::Cpu(instructions)) => {
                cpu::narrow_blocks(instructions, [args[0], args[1]], is_signed)
            }
            (Op::LookUpBlocks, Isa::Cpu(instructions)) => {
                cpu::look_up_blocks(instructions, args[0], args[1])
            }
            (&Op::JoinPairs(bits), _) => cpu::join_pairs(self.instructions(), args[0], bits),
            (Op::Vote, Isa::Gpu(chip)) => gpu::vote(chip, args[0]),
            (op, _) => unreachable!("no schedule for this target writes `{op}`"),
        };
        result.cast(ty)
    }

    /// Whether any bit is set in the scalars among the masks, and whether in the vectors.
    pub fn tests_for_bits<'b>(&self, b: &'b Builder, masks: &[Operand]) -> Vec<Value<'b>> {
        let (scalars, vectors): (Vec<Value>, Vec<Value>) = masks
            .iter()
            .map(|&mask| b.adopt(mask))
            .partition(|mask| mask.ty.lanes == 1);
        let in_scalars = scalars
            .into_iter()
            .map(|mask| mask.unsigned(I32))
            .reduce(|x, y| x | y);
        let least_words = vectors
            .iter()
            .map(|mask| mask.ty.bytes() / 8)
            .min()
            .unwrap_or(1);
        let in_vectors = vectors
            .into_iter()
            .flat_map(|mask| mask.cast(I64).pieces(least_words))
            .reduce(|x, y| x | y);
        let in_vectors = in_vectors.map(|words| cpu::any(self.instructions(), words));
        in_scalars
            .map(Value::is_set)
            .into_iter()
            .chain(in_vectors)
            .collect()
    }

    /// A run on a GPU takes the portable form of what only CPUs have instructions for.
    fn instructions(&self) -> Instructions {
        match self.isa {
            Isa::Cpu(instructions) => instructions,
            Isa::Gpu(_) => Instructions::Portable,
        }
    }

    /// The operands of the lane program's integer operation that gives this value, if it is that
    /// operation.
    fn operands_of(&self, value: Value, op: IntOp) -> Option<&[Operand]> {
        let inst = self
            .definitions
            .get(value.operand().variable()?)
            .copied()??;
        (inst.op == Op::Lane(lane::Op::Int(op))).then_some(&inst.args)
    }

    /// Whether bytes are masked to less than 16.
    fn is_nibble(&self, bytes: Value) -> bool {
        let is_small = |mask: &Operand| mask.constant().is_some_and(|mask| (0..16).contains(&mask));
        self.operands_of(bytes, IntOp::And)
            .is_some_and(|operands| operands.iter().any(is_small))
    }

    /// Bits as f32s. A GPU negates for free, but only if LLVM sees a float negation.
    fn as_float<'b>(&self, bits: Value<'b>) -> Value<'b> {
        match self.operands_of(bits, IntOp::Xor) {
            Some(&[negated, sign]) if sign.constant() == Some(i32::MIN.into()) => {
                lanewise("arith.negf", &[bits.b.adopt(negated).cast(F32)], F32)
            }
            _ => bits.cast(F32),
        }
    }
}

//! Evaluates the values of a lane program in vector registers.
//!
//! A value of `count` lanes takes as many registers, its *parts*, as its type needs. Parts are emitted on demand
//! and depth first, which keeps few of them live at a time. Long chains of float operations would wait for each result,
//! so there a few parts go abreast.

use cranelift_codegen::ir::types::{I32, I32X4};
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::Value;
use narrowcast_ir::internal::lane::{Op, Program, Type};
use rustc_hash::FxHashMap;

use super::emitter::{Address, Emitter, VECTOR};
use super::instructions::{instruction, operand_type, vector_type};
use super::packing;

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

#[derive(Clone)]
pub(super) struct Lanes<'a> {
    program: &'a Program,
    count: usize,
    abreast: usize,
    sources: FxHashMap<Value, Source>,
    /// By part; a value that is not `Varying` has only part 0.
    registers: FxHashMap<(Value, usize), Register>,
}

impl<'a> Lanes<'a> {
    pub fn new(
        program: &'a Program,
        count: usize,
        sources: impl IntoIterator<Item = (Value, Source)>,
    ) -> Self {
        Self {
            program,
            count,
            abreast: 1,
            sources: sources.into_iter().collect(),
            registers: FxHashMap::default(),
        }
    }

    /// Emits each 32-bit operation for so many parts in a row.
    pub fn abreast(self, abreast: usize) -> Self {
        Self { abreast, ..self }
    }

    /// Gives a value all its parts.
    pub fn supply(&mut self, value: Value, parts: &[ir::Value]) {
        for (part, &register) in parts.iter().enumerate() {
            self.registers.insert((value, part), Register { value: register, sameness: Sameness::Varying });
        }
    }

    /// Gives a value a register whose lanes are all equal.
    pub fn supply_uniform(&mut self, value: Value, register: ir::Value) {
        self.registers.insert((value, 0), Register { value: register, sameness: Sameness::Uniform });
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
                if self.program[value].ty == Type::I32 && (part + 1) % self.abreast != 0 {
                    pending.push((value, (part + 1).min(self.part_count(value) - 1)));
                }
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
            Op::Butterfly(distance @ 4..) => {
                [part & !(distance / 4), part | (distance / 4)].map(|part| (inst.args[0], part)).into()
            }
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
        if let Op::Pattern { run, places, bits } = inst.op {
            let lane =
                |lane: usize| if places >> ((4 * part + lane) % run) & 1 == 1 { bits.into() } else { 0 };
            return Register { value: e.constant_lanes(I32X4, lane), sameness: Sameness::Varying };
        }
        let of_operands = operands.iter().filter_map(|&(value, part)| self.known(value, part));
        let sameness = of_operands.map(|register| register.sameness).max().unwrap_or(Sameness::Invariant);
        let value = e.hoisted(sameness == Sameness::Invariant, |e| {
            let ty = operand_type(&inst.op, self.program[inst.args[0]].ty);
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
    let (value, sameness) = match source {
        Source::Array(address) => (e.load(ty, address.plus(part * VECTOR)), Sameness::Varying),
        Source::Packed(address, bits) => {
            (packing::load(e, address.plus(part * 2 * bits), bits), Sameness::Varying)
        }
        Source::Splatted(address) => (e.load(ty, address), Sameness::Uniform),
        Source::Splat(address) => (e.load_splat(ty, address), Sameness::Uniform),
        Source::Invariant(address) => (e.hoisted(true, |e| e.load_splat(ty, address)), Sameness::Invariant),
        Source::Counter(first) => {
            let first = e.add(first, 4 * part);
            let first = e.ins().ireduce(I32, first);
            let (first, steps) = (e.ins().splat(I32X4, first), e.constant_lanes(I32X4, |lane| lane as u64));
            (e.ins().iadd(first, steps), Sameness::Varying)
        }
    };
    Register { value, sameness }
}

//! Work on single registers: their types, constants, shuffles, loads and stores.

use cranelift_codegen::ir::types::{F32X4, I8, I8X16, I16, I32, I64};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData};

use super::{Computed, Storage, Translator};
use crate::loops::{self, Atom, BLOCK, Inst, Op, Operand, Type};

/// How many of x86's 16 registers a hot loop's constants may take.
const KEPT_CONSTANTS: usize = 8;

pub(super) fn scalar_type(ty: Type) -> ir::Type {
    ir::Type::int(ty.bits().max(8) as u16).expect("a CPU's lanes have 8, 16, 32 or 64 bits")
}

pub(super) fn vector_type(ty: Type) -> ir::Type {
    vector_of(scalar_type(ty))
}

fn vector_of(lane: ir::Type) -> ir::Type {
    lane.by(BLOCK as u32 / lane.bytes())
        .expect("every integer has a 128-bit vector")
}

pub(super) fn register_count(ty: Type) -> usize {
    ty.bytes().div_ceil(BLOCK).max(1)
}

/// The registers that hold a value. Lanes past a vector's end may hold anything.
pub(crate) fn clif_types(ty: Type) -> Vec<ir::Type> {
    let register = if ty.by(1) == loops::F32 {
        F32X4
    } else {
        vector_type(ty)
    };
    if ty.lanes == 1 {
        vec![scalar_type(ty)]
    } else {
        vec![register; register_count(ty)]
    }
}

/// For a piece of a shuffle or a resize: the registers that it reads, and for each of its bytes
/// which of their bytes that is.
pub(super) fn byte_sources(
    t: &Translator,
    inst: &Inst,
    form: Storage,
) -> (Vec<(Operand, Storage)>, Vec<usize>) {
    let ty = inst.results[0].ty;
    let from = inst.args[0].ty;
    let size = ty.bits() / 8;
    let first = if let Storage::Register(register) = form {
        register * BLOCK
    } else {
        0
    };
    let mut registers: Vec<(Operand, Storage)> = Vec::new();
    let source = |byte: usize| {
        let (operand, at) = match &inst.op {
            Op::Shuffle(positions) => {
                let position = positions[byte / size];
                (
                    inst.args[position / from.lanes],
                    position % from.lanes * size + byte % size,
                )
            }
            _ if 8 * (byte % size) < from.bits() => {
                (inst.args[0], byte / size * from.bits() / 8 + byte % size)
            }
            // These are the zeros that an unpack instruction would take.
            _ => (
                Operand {
                    atom: Atom::Constant(0),
                    ty: loops::I8,
                },
                (byte / size * from.bits() / 8 + byte % (from.bits() / 8)) % BLOCK,
            ),
        };
        let register = (
            operand,
            t.key(operand, Storage::Register(at / BLOCK))
                .map_or(Storage::Register(at / BLOCK), |key| key.1),
        );
        let number = registers
            .iter()
            .position(|&own| own == register)
            .unwrap_or_else(|| {
                registers.push(register);
                registers.len() - 1
            });
        number * BLOCK + at % BLOCK
    };
    let bytes = (first..ty.bytes().min(first + BLOCK)).map(source).collect();
    (registers, bytes)
}

impl Computed {
    pub(super) fn plus(self, bytes: usize) -> Self {
        Self {
            offset: self.offset + bytes as i32,
            ..self
        }
    }
}

impl Translator<'_, '_> {
    pub(super) fn cast(&mut self, value: ir::Value, ty: ir::Type) -> ir::Value {
        if self.b.func.dfg.value_type(value) == ty {
            return value;
        }
        self.b.ins().bitcast(
            ty,
            MemFlagsData::new().with_endianness(Endianness::Little),
            value,
        )
    }

    pub(super) fn extract(&mut self, register: ir::Value, ty: Type, lane: usize) -> ir::Value {
        let lanes = self.cast(register, vector_type(ty));
        self.b.ins().extractlane(lanes, lane as u8)
    }

    /// A constant with `lane(i)` in lane `i`. It is loaded once before a hot loop that has room for
    /// it, and else at each use, which costs less than having it spilled.
    pub(super) fn constant_lanes(
        &mut self,
        ty: ir::Type,
        lane: impl Fn(usize) -> i64,
    ) -> ir::Value {
        let size = ty.lane_type().bytes() as usize;
        let bytes: [u8; BLOCK] =
            std::array::from_fn(|byte| lane(byte / size).to_le_bytes()[byte % size]);
        if let Some(&kept) = self.hot.as_ref().and_then(|hot| hot.constants.get(&bytes)) {
            return self.cast(kept, ty);
        }
        let handle = self.b.func.dfg.constants.insert(bytes.as_slice().into());
        if self.is_hoisting
            || self
                .hot
                .as_ref()
                .is_none_or(|hot| hot.constants.len() == KEPT_CONSTANTS)
        {
            return self.b.ins().vconst(ty, handle);
        }
        let value = self.in_preheader(|t| t.b.ins().vconst(ty, handle));
        self.hot
            .as_mut()
            .map(|hot| hot.constants.insert(bytes, value));
        value
    }

    /// The bytes of `a` and then `b`, picked by `source`.
    pub(super) fn shuffle(
        &mut self,
        a: ir::Value,
        b: ir::Value,
        source: impl Fn(usize) -> usize,
    ) -> ir::Value {
        let mask = self
            .b
            .func
            .dfg
            .immediates
            .push((0..BLOCK).map(|byte| source(byte) as u8).collect());
        let first = self.cast(a, I8X16);
        let second = if a == b { first } else { self.cast(b, I8X16) };
        self.b.ins().shuffle(first, second, mask)
    }

    /// Gathers `bytes` from any number of registers into one. Fewer than 16 are repeated.
    pub(super) fn gather(&mut self, registers: &[ir::Value], bytes: &[usize]) -> ir::Value {
        if bytes.iter().copied().eq(0..bytes.len()) {
            return registers[0];
        }
        let source = |byte: usize| bytes[byte % bytes.len()];
        let first = self.shuffle(
            registers[0],
            registers[registers.len().min(2) - 1],
            |byte| source(byte) % (2 * BLOCK),
        );
        (2..registers.len()).fold(first, |so_far, number| {
            let merged = |byte: usize| {
                if source(byte) / BLOCK == number {
                    BLOCK + source(byte) % BLOCK
                } else {
                    byte
                }
            };
            self.shuffle(so_far, registers[number], merged)
        })
    }

    /// Loads the first 1 to 16 bytes of a vector register.
    pub(super) fn load_register(&mut self, from: Computed, bytes: usize) -> ir::Value {
        if bytes == BLOCK {
            // As bytes, because RISC-V needs wider lanes to be aligned.
            return self.load(I8X16, from);
        }
        // Cranelift cannot start a vector from a byte.
        let mut register = (bytes == 1).then(|| self.constant_lanes(I8X16, |_| 0));
        for (ty, offset) in scalar_accesses(bytes) {
            let scalar = self.load(ty, from.plus(offset));
            register = Some(match register {
                None => self.b.ins().scalar_to_vector(vector_of(ty), scalar),
                Some(register) => {
                    let lanes = self.cast(register, vector_of(ty));
                    self.b
                        .ins()
                        .insertlane(lanes, scalar, (offset / ty.bytes() as usize) as u8)
                }
            });
        }
        register.expect("there is a byte to load")
    }

    pub(super) fn load(&mut self, ty: ir::Type, from: Computed) -> ir::Value {
        self.b.ins().load(
            ty,
            MemFlagsData::new().with_notrap(),
            from.value,
            from.offset,
        )
    }

    /// Stores a scalar, or the first 1 to 16 bytes of a vector register.
    pub(super) fn store(&mut self, value: ir::Value, to: Computed, bytes: usize) {
        let is_vector = self.b.func.dfg.value_type(value).is_vector();
        if !is_vector || bytes == BLOCK {
            let value = if is_vector {
                self.cast(value, I8X16)
            } else {
                value
            };
            self.b.ins().store(
                MemFlagsData::new().with_notrap(),
                value,
                to.value,
                to.offset,
            );
            return;
        }
        for (ty, offset) in scalar_accesses(bytes) {
            let scalar = self.extract(
                value,
                Type::int(ty.bits() as usize),
                offset / ty.bytes() as usize,
            );
            self.store(scalar, to.plus(offset), 0);
        }
    }
}

/// The accesses that cover fewer than 16 bytes, with their offsets.
fn scalar_accesses(bytes: usize) -> impl Iterator<Item = (ir::Type, usize)> {
    let needed = [I64, I32, I16, I8]
        .into_iter()
        .filter(move |ty| bytes & ty.bytes() as usize != 0);
    needed.map(move |ty| (ty, bytes & !(2 * ty.bytes() as usize - 1)))
}

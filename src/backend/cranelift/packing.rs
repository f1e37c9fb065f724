//! Moves codes of 2 to 7 bits between bytes in a register and a dense little-endian stream.
//!
//! Sixteen codes of `bits` bits take `2 * bits` bytes, and no access goes beyond those.

use cranelift_codegen::ir::types::{I8, I8X16, I16, I16X8, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, Type, Value};

use super::emitter::{Address, Emitter, VECTOR};
use super::instructions::weigh_halves;

/// Stores registers of codes whose spare bits are zero.
pub(super) fn store(e: &mut Emitter, registers: &[Value], to: Address, bits: usize) {
    if bits == 4 {
        return store_nibbles(e, registers, to);
    }
    for (part, &codes) in registers.iter().enumerate() {
        let packed = pack(e, codes, bits);
        store_bytes(e, packed, to.plus(part * 2 * bits), 2 * bits);
    }
}

/// Stores the first `count` entries of any width, and zeros in the spare bits of their last byte.
pub(super) fn store_exactly(e: &mut Emitter, registers: &[Value], to: Address, bits: usize, count: usize) {
    let per_register = 8 * VECTOR / bits.max(8);
    let (full, rest, register_bytes) = (count / per_register, count % per_register, per_register * bits / 8);
    if bits < 8 {
        store(e, &registers[..full], to, bits);
    } else {
        (0..full).for_each(|part| e.store(registers[part], to.plus(part * VECTOR)));
    }
    if rest > 0 {
        let mut last = registers[full];
        if bits < 8 {
            let kept = e.constant_lanes(I8X16, |lane| if lane < rest { 0xff } else { 0 });
            let codes = e.ins().band(last, kept);
            last = pack(e, codes, bits);
        }
        store_bytes(e, last, to.plus(full * register_bytes), (rest * bits).div_ceil(8));
    }
}

/// Stores the first 1 to 15 bytes of a register.
fn store_bytes(e: &mut Emitter, register: Value, to: Address, bytes: usize) {
    for (ty, offset) in pieces(bytes) {
        let lanes = e.cast(register, vector_of(ty));
        let piece = e.ins().extractlane(lanes, (offset / ty.bytes() as usize) as u8);
        e.store(piece, to.plus(offset));
    }
}

fn store_nibbles(e: &mut Emitter, registers: &[Value], to: Address) {
    for (position, pair) in registers.chunks(2).enumerate() {
        let bytes: Vec<Value> = pair.iter().map(|&codes| nibbles_to_bytes(e, codes)).collect();
        let packed = e.ins().unarrow(bytes[0], bytes[bytes.len() - 1]);
        let to = to.plus(position * VECTOR);
        if pair.len() == 2 {
            e.store(packed, to);
        } else {
            let halves = e.cast(packed, I64X2);
            e.store_first(halves, to);
        }
    }
}

/// The product has both nibbles of a pair in its high byte.
fn nibbles_to_bytes(e: &mut Emitter, codes: Value) -> Value {
    let (pairs, factor) = (e.cast(codes, I16X8), e.constant_lanes(I16X8, |_| 0x0110));
    let product = e.ins().imul(pairs, factor);
    e.shr(product, 8)
}

/// Joins neighbours in ever wider lanes until each lane holds whole bytes, and then closes the gaps.
fn pack(e: &mut Emitter, codes: Value, bits: usize) -> Value {
    let (pairs, gap) = (e.cast(codes, I16X8), e.constant_lanes(I16X8, |_| 256 - (1 << bits)));
    let odd = e.shr(pairs, 8);
    let excess = e.ins().imul(odd, gap);
    let twos = e.ins().isub(pairs, excess);
    let mut joined = weigh_halves(e, twos, 1, 1 << (2 * bits));
    let mut lane_bytes = 4;
    if bits % 2 == 1 {
        let (fours, low_mask) = (e.cast(joined, I64X2), e.constant_lanes(I64X2, |_| u32::MAX.into()));
        let (low, high) = (e.ins().band(fours, low_mask), e.shr(fours, 32));
        let high = e.shl(high, 4 * bits);
        (joined, lane_bytes) = (e.ins().bor(low, high), 8);
    }
    let used = lane_bytes * bits / 8;
    e.shuffle(joined, joined, |byte| (byte / used * lane_bytes + byte % used) % VECTOR)
}

/// Loads 16 codes, each into the low bits of a byte. The bits above them are arbitrary.
pub(super) fn load(e: &mut Emitter, from: Address, bits: usize) -> Value {
    let stream = load_bytes(e, from, 2 * bits);
    unpack(e, stream, bits)
}

/// As [`load`], for so many codes of any width. The last register has zeros after them.
pub(super) fn load_exactly(e: &mut Emitter, from: Address, bits: usize, count: usize) -> Vec<Value> {
    let (bytes, register_bytes) = ((count * bits).div_ceil(8), VECTOR.min(2 * bits));
    let load_register = |start: usize| {
        let stream = load_bytes(e, from.plus(start), register_bytes.min(bytes - start));
        if bits < 8 { unpack(e, stream, bits) } else { stream }
    };
    (0..bytes).step_by(register_bytes).map(load_register).collect()
}

/// Loads the first 1 to 16 bytes of a register.
fn load_bytes(e: &mut Emitter, from: Address, bytes: usize) -> Value {
    if bytes == VECTOR {
        return e.load(I8X16, from);
    }
    // Cranelift cannot start a vector from a byte.
    let mut stream = (bytes == 1).then(|| e.constant(I8X16, [0; VECTOR]));
    for (ty, offset) in pieces(bytes) {
        let piece = e.load(ty, from.plus(offset));
        stream = Some(match stream {
            None => e.ins().scalar_to_vector(vector_of(ty), piece),
            Some(stream) => {
                let lanes = e.cast(stream, vector_of(ty));
                e.ins().insertlane(lanes, piece, (offset / ty.bytes() as usize) as u8)
            }
        });
    }
    stream.expect("there is a byte to load")
}

fn unpack(e: &mut Emitter, stream: Value, bits: usize) -> Value {
    if bits == 4 {
        let words = e.cast(stream, I16X8);
        let high_nibbles = e.shr(words, 4);
        return e.zip(stream, high_nibbles, 1, false);
    }
    // Each 16-bit lane gets the two bytes that hold its code, and a factor that lifts the code to the high one.
    let [first, second] = [0, 8].map(|first_code| {
        let windows = e.shuffle(stream, stream, |byte| (first_code + byte / 2) * bits / 8 + byte % 2);
        let (windows, factors) =
            (e.cast(windows, I16X8), e.constant_lanes(I16X8, |code| 256 >> (code * bits % 8)));
        let lifted = e.ins().imul(windows, factors);
        e.shr(lifted, 8)
    });
    let codes = e.ins().unarrow(first, second);
    e.cast(codes, I8X16)
}

/// The scalar accesses that cover fewer than 16 bytes, with their offsets.
fn pieces(bytes: usize) -> impl Iterator<Item = (Type, usize)> {
    let is_needed = move |ty: &Type| bytes & ty.bytes() as usize != 0;
    [I64, I32, I16, I8]
        .into_iter()
        .filter(is_needed)
        .map(move |ty| (ty, bytes & !(2 * ty.bytes() as usize - 1)))
}

fn vector_of(lane: Type) -> Type {
    match lane {
        I64 => I64X2,
        I32 => I32X4,
        I16 => I16X8,
        _ => I8X16,
    }
}

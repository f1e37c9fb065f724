//! Moves codes of 2 to 7 bits between bytes in a register and a dense little-endian stream.
//!
//! Sixteen codes of `bits` bits take `2 * bits` bytes, and no access goes beyond those.

use cranelift_codegen::ir::types::{I8X16, I16, I16X8, I32, I32X4, I64, I64X2};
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
        for (ty, offset) in pieces(2 * bits) {
            let lanes = e.cast(packed, vector_of(ty));
            let piece = e.ins().extractlane(lanes, (offset / ty.bytes() as usize) as u8);
            e.store(piece, to.plus(part * 2 * bits + offset));
        }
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
    let mut stream = None;
    for (ty, offset) in pieces(2 * bits) {
        let piece = e.load(ty, from.plus(offset));
        stream = Some(match stream {
            None => e.ins().scalar_to_vector(vector_of(ty), piece),
            Some(stream) => {
                let lanes = e.cast(stream, vector_of(ty));
                e.ins().insertlane(lanes, piece, (offset / ty.bytes() as usize) as u8)
            }
        });
    }
    let stream = stream.expect("16 codes take at least 4 bytes");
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

/// The scalar accesses that cover an even number of bytes below 16, with their offsets.
fn pieces(bytes: usize) -> impl Iterator<Item = (Type, usize)> {
    let is_needed = move |ty: &Type| bytes & ty.bytes() as usize != 0;
    [I64, I32, I16].into_iter().filter(is_needed).map(move |ty| (ty, bytes & !(2 * ty.bytes() as usize - 1)))
}

fn vector_of(lane: Type) -> Type {
    match lane {
        I64 => I64X2,
        I32 => I32X4,
        _ => I16X8,
    }
}

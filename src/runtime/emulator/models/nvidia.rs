//! PTX instructions.

use super::float::{E2M1, E2M3, E3M2, E4M3, E5M2, F16, Float};
use super::{EmulatedThread, Host, Stop, barrier, block_index, float, host, thread_index};
use crate::Chip;

/// The count of an instruction's operands, and its model.
pub(super) fn instruction(chip: Chip, name: &str) -> Option<(usize, Host)> {
    let has_fp6_and_fp4 = matches!(
        chip,
        Chip::Sm100f | Chip::Sm100a | Chip::Sm120f | Chip::Sm120
    );
    let has_fp8 = has_fp6_and_fp4 || matches!(chip, Chip::Sm89 | Chip::Sm90);
    Some(
        match name.trim_start_matches("llvm.").strip_prefix("nvvm.")? {
            "read.ptx.sreg.tid.x" => thread_index(),
            name if let Some(axis) = name.strip_prefix("read.ptx.sreg.ctaid.") => {
                block_index(axis)?
            }
            "barrier0" => barrier(),
            "shfl.sync.bfly" => (
                4,
                host!(|t, mask, a, b, c, site| shuffle(
                    t,
                    mask,
                    a,
                    butterfly(t.lane(), b, c),
                    site
                )),
            ),
            "shfl.sync.idx" => (
                4,
                host!(|t, mask, a, b, c, site| shuffle(t, mask, a, indexed(t.lane(), b, c), site)),
            ),
            "vote.any.sync" => (
                2,
                host!(
                    |t, mask, a, site| (join(t, mask, Stop::Vote { site, yes: a != 0 }) != 0)
                        .into()
                ),
            ),
            "add.rn.f" => (2, host!(|_, a, b| (float(a) + float(b)).to_bits().into())),
            "mul.rn.f" => (2, host!(|_, a, b| (float(a) * float(b)).to_bits().into())),
            "prmt" => (3, host!(|_, a, b, c| permute(a, b, c))),
            "ff.to.e4m3x2.rn" if has_fp8 => (2, host!(|_, a, b| narrow(E4M3, a, b))),
            "ff.to.e5m2x2.rn" if has_fp8 => (2, host!(|_, a, b| narrow(E5M2, a, b))),
            "ff.to.e2m3x2.rn.satfinite" if has_fp6_and_fp4 => {
                (2, host!(|_, a, b| narrow(E2M3, a, b)))
            }
            "ff.to.e3m2x2.rn.satfinite" if has_fp6_and_fp4 => {
                (2, host!(|_, a, b| narrow(E3M2, a, b)))
            }
            "ff.to.e2m1x2.rn.satfinite" if has_fp6_and_fp4 => {
                (2, host!(|_, a, b| narrow(E2M1, a, b)))
            }
            "e4m3x2.to.f16x2.rn" if has_fp8 => (1, host!(|_, a| widen(E4M3, a))),
            "e5m2x2.to.f16x2.rn" if has_fp8 => (1, host!(|_, a| widen(E5M2, a))),
            "e2m3x2.to.f16x2.rn" if has_fp6_and_fp4 => (1, host!(|_, a| widen(E2M3, a))),
            "e3m2x2.to.f16x2.rn" if has_fp6_and_fp4 => (1, host!(|_, a| widen(E3M2, a))),
            "e2m1x2.to.f16x2.rn" if has_fp6_and_fp4 => (1, host!(|_, a| widen(E2M1, a))),
            _ => return None,
        },
    )
}

fn join(thread: &EmulatedThread, members: u64, stop: Stop) -> u64 {
    if members != u64::from(u32::MAX) {
        thread.fail(format!("the mask {members:#x} leaves some of the warp out"));
    }
    thread.wait(stop)
}

fn shuffle(thread: &EmulatedThread, members: u64, value: u64, source: u32, site: u64) -> u64 {
    join(
        thread,
        members,
        Stop::Shuffle {
            site,
            value: value as u32,
            source,
        },
    )
}

/// The mask of the lane's segment, which operand `c` of `shfl.sync` holds in its second byte.
fn segment_mask(c: u64) -> u32 {
    (c >> 8) as u32 % 32
}

/// A lane whose source is past the clamp in `c` reads from itself.
fn clamped(lane: u32, source: u32, c: u64) -> u32 {
    let last = lane & segment_mask(c) | (c as u32 % 32) & !segment_mask(c);
    if source <= last { source } else { lane }
}

fn butterfly(lane: u32, b: u64, c: u64) -> u32 {
    clamped(lane, lane ^ (b as u32 % 32), c)
}

fn indexed(lane: u32, b: u64, c: u64) -> u32 {
    clamped(
        lane,
        lane & segment_mask(c) | (b as u32 % 32) & !segment_mask(c),
        c,
    )
}

/// `prmt.b32 d, a, b, c`: each nibble of `c` picks one of `a`'s and then `b`'s bytes, or that
/// byte's sign.
pub(super) fn permute(a: u64, b: u64, c: u64) -> u64 {
    let bytes = (b << 32 | a).to_le_bytes();
    let pick = |selector: u64| match bytes[selector as usize % 8] {
        byte if selector & 8 == 0 => byte,
        byte => (byte.cast_signed() >> 7).cast_unsigned(),
    };
    u32::from_le_bytes([0, 4, 8, 12].map(|shift| pick(c >> shift))).into()
}

/// Codes of 6 bits are padded to a byte.
fn field_bits(format: Float) -> u32 {
    format.bits.next_power_of_two()
}

/// `cvt.rn.satfinite.*x2.f32 d, a, b`: `a` goes to the upper field.
pub(super) fn narrow(format: Float, a: u64, b: u64) -> u64 {
    let convert = |x: f32| match x.is_nan() {
        true => format.awkward_nan().unwrap_or(format.greatest()),
        false => format.nearest(x, format.greatest()),
    };
    (convert(float(a)) << field_bits(format) | convert(float(b))).into()
}

/// `cvt.rn.f16x2.*x2 d, a`: the upper field goes to the upper half.
pub(super) fn widen(format: Float, a: u64) -> u64 {
    let convert = |field: u32| match field % (1 << field_bits(format)) {
        // The manual asks for zeros in the padding.
        code if code >> format.bits != 0 => F16.overflowing(f32::NAN),
        code => F16.overflowing(format.widen(code)),
    };
    (convert(a as u32 >> field_bits(format)) << 16 | convert(a as u32)).into()
}

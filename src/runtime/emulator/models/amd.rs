//! CDNA instructions.

use super::float::{E2M1, E4M3, E4M3_FNUZ, E5M2, E5M2_FNUZ, Float};
use super::{EmulatedThread, Host, Stop, barrier, block_index, float, host, thread_index};
use crate::Chip;

/// The count of an instruction's operands, and its model.
pub(super) fn instruction(chip: Chip, name: &str) -> Option<(usize, Host)> {
    Some(
        match (
            name.strip_prefix("rocdl.")
                .or(name.strip_prefix("llvm.amdgcn."))?,
            chip,
        ) {
            ("workitem.id.x", _) => thread_index(),
            (name, _) if let Some(axis) = name.strip_prefix("workgroup.id.") => block_index(axis)?,
            ("barrier", _) => barrier(),
            ("mbcnt.lo", _) => (2, host!(|thread, mask, sum| count_below(thread, mask, sum))),
            ("mbcnt.hi", _) => (
                2,
                host!(|thread, mask, sum| count_below(thread, mask << 32, sum)),
            ),
            ("ds_bpermute", _) => (
                2,
                host!(|thread, address, value, site| gather(thread, address, value, site)),
            ),
            ("ds_swizzle", _) => (
                2,
                host!(|thread, value, pattern, site| swizzle(thread, value, pattern, site)),
            ),
            ("permlane16.swap", Chip::Gfx950) => {
                (2, host!(|thread, a, b, site| swap(thread, 16, a, b, site)))
            }
            ("permlane32.swap", Chip::Gfx950) => {
                (2, host!(|thread, a, b, site| swap(thread, 32, a, b, site)))
            }
            ("ballot", _) => (
                1,
                host!(|thread, a, site| thread.wait(Stop::Vote { site, yes: a != 0 })),
            ),
            ("perm", _) => (3, host!(|_, s0, s1, s2| permute(s0, s1, s2))),
            ("cvt.pk.fp8.f32", Chip::Gfx942) => (
                4,
                host!(|_, s0, s1, old, at| narrow(E4M3_FNUZ, s0, s1, old, at)),
            ),
            ("cvt.pk.bf8.f32", Chip::Gfx942) => (
                4,
                host!(|_, s0, s1, old, at| narrow(E5M2_FNUZ, s0, s1, old, at)),
            ),
            ("cvt.pk.fp8.f32", Chip::Gfx950) => {
                (4, host!(|_, s0, s1, old, at| narrow(E4M3, s0, s1, old, at)))
            }
            ("cvt.pk.bf8.f32", Chip::Gfx950) => {
                (4, host!(|_, s0, s1, old, at| narrow(E5M2, s0, s1, old, at)))
            }
            ("cvt.pk.f32.fp8", Chip::Gfx942) => (2, host!(|_, s0, at| widen(E4M3_FNUZ, s0, at))),
            ("cvt.pk.f32.bf8", Chip::Gfx942) => (2, host!(|_, s0, at| widen(E5M2_FNUZ, s0, at))),
            ("cvt.pk.f32.fp8", Chip::Gfx950) => (2, host!(|_, s0, at| widen(E4M3, s0, at))),
            ("cvt.pk.f32.bf8", Chip::Gfx950) => (2, host!(|_, s0, at| widen(E5M2, s0, at))),
            ("cvt.scalef32.pk.fp4.f32", Chip::Gfx950) => (
                5,
                host!(|thread, old, s0, s1, scale, at| unscaled(
                    thread,
                    scale,
                    narrow(E2M1, s0, s1, old, at)
                )),
            ),
            ("cvt.scalef32.pk.f32.fp4", Chip::Gfx950) => (
                3,
                host!(|thread, s0, scale, at| unscaled(thread, scale, widen(E2M1, s0, at))),
            ),
            _ => return None,
        },
    )
}

/// `V_MBCNT_*`: adds the count of the mask's bits below the thread's lane.
fn count_below(thread: &EmulatedThread, mask: u64, sum: u64) -> u64 {
    sum + u64::from((mask % (1 << thread.lane())).count_ones())
}

/// `DS_BPERMUTE_B32`: the source lane is given as the address of a word.
fn gather(thread: &EmulatedThread, address: u64, value: u64, site: u64) -> u64 {
    thread.wait(Stop::Shuffle {
        site,
        value: value as u32,
        source: address as u32 / 4 % 64,
    })
}

/// `DS_SWIZZLE_B32` with three masks, which apply to a lane's number within its 32.
fn swizzle(thread: &EmulatedThread, value: u64, pattern: u64, site: u64) -> u64 {
    if pattern >> 15 != 0 {
        thread.fail(format!("the swizzle {pattern:#x} is not modelled"));
    }
    let [and, or, xor] = [0, 5, 10].map(|shift| (pattern >> shift) as u32 % 32);
    thread.wait(Stop::Shuffle {
        site,
        value: value as u32,
        source: (thread.lane() & (32 | and) | or) ^ xor,
    })
}

/// `V_PERMLANE*_SWAP_B32`: the odd runs of lanes of `first` change places with the even runs of
/// `second`.
fn swap(thread: &EmulatedThread, run: u32, first: u64, second: u64, site: u64) -> u64 {
    let trade = |value: u64| {
        thread.wait(Stop::Shuffle {
            site,
            value: value as u32,
            source: thread.lane() ^ run,
        })
    };
    if thread.lane() & run == 0 {
        trade(second) << 32 | first
    } else {
        second << 32 | trade(first)
    }
}

/// `V_PERM_B32`: each byte of `s2` picks one of `s1`'s and then `s0`'s bytes, a half's sign, or a
/// constant.
pub(super) fn permute(s0: u64, s1: u64, s2: u64) -> u64 {
    let bytes = (s0 << 32 | s1).to_le_bytes();
    let pick = |selector: u8| match usize::from(selector) {
        index @ 0..8 => bytes[index],
        index @ 8..12 => (bytes[2 * (index - 8) + 1].cast_signed() >> 7).cast_unsigned(),
        12 => 0,
        _ => 0xff,
    };
    u32::from_le_bytes((s2 as u32).to_le_bytes().map(pick)).into()
}

fn unscaled(thread: &EmulatedThread, scale: u64, result: u64) -> u64 {
    if float(scale) != 1.0 {
        thread.fail(format!(
            "a conversion is modelled only for a scale of 1, not {}",
            float(scale)
        ));
    }
    result
}

/// Replaces pair number `at` of the codes in `old`, with `s0` in the lower one.
pub(super) fn narrow(format: Float, s0: u64, s1: u64, old: u64, at: u64) -> u64 {
    // Past the greatest number, a mode decides. This code is neither that number nor a special one.
    let awkward = format.greatest() / 3;
    let convert = |x: f32| match x.abs() {
        _ if x.is_nan() => format.awkward_nan().unwrap_or(awkward),
        magnitude if magnitude > format.widen(format.greatest()) => awkward,
        _ => format.nearest(x, format.greatest()),
    };
    let pair = convert(float(s1)) << format.bits | convert(float(s0));
    let shift = pair_shift(format, at);
    (old as u32 & !(((1 << (2 * format.bits)) - 1) << shift) | pair << shift).into()
}

/// Pair number `at` of the codes in `s0`, as two f32s with the lower code first.
pub(super) fn widen(format: Float, s0: u64, at: u64) -> u64 {
    let pair = s0 as u32 >> pair_shift(format, at);
    let convert = |code| u64::from(format.widen(code).to_bits());
    convert(pair >> format.bits) << 32 | convert(pair)
}

fn pair_shift(format: Float, at: u64) -> u32 {
    (at as u32 % 4) * 2 * format.bits % 32
}

//! What the vendors' instructions do, after their manuals. docs/emulation.md lists the sources.
//!
//! Nothing here uses the compiler's formats, casts or table of chips, so that agreement with them
//! means something. Where a manual leaves a result open, or a mode decides it, a model gives one
//! that no kernel would expect.

mod amd;
mod float;
mod nvidia;
#[cfg(test)]
mod tests;

use self::float::{BF16, F16};
use super::thread::{EmulatedThread, Host, Stop, host};
use crate::Chip;
use crate::chip::Vendor;

pub(super) struct Model {
    /// How many operands the instruction has. Its site is passed after them.
    pub operands: usize,
    pub host: Host,
}

/// The model of an operation or an intrinsic, if the chip has the instruction.
pub(super) fn instruction(chip: Chip, name: &str) -> Option<Model> {
    let (operands, host) = match chip.vendor() {
        Vendor::Nvidia => nvidia::instruction(chip, name),
        Vendor::Amd => amd::instruction(chip, name),
    }?;
    Some(Model { operands, host })
}

/// A conversion between two of LLVM's types.
pub(super) fn ieee(from: &str, to: &str) -> Option<Host> {
    Some(match (from, to) {
        ("f32", "f16") => host!(|_, x| F16.overflowing(float(x)).into()),
        ("f32", "bf16") => host!(|_, x| BF16.overflowing(float(x)).into()),
        ("f16", "f32") => host!(|_, code| F16.widen(code as u32).to_bits().into()),
        ("bf16", "f32") => host!(|_, code| BF16.widen(code as u32).to_bits().into()),
        _ => return None,
    })
}

fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn thread_index() -> (usize, Host) {
    (0, host!(|thread| thread.index.into()))
}

fn block_index(axis: &str) -> Option<(usize, Host)> {
    let host = match axis {
        "x" => host!(|thread| thread.block_index[0].into()),
        "y" => host!(|thread| thread.block_index[1].into()),
        "z" => host!(|thread| thread.block_index[2].into()),
        _ => return None,
    };
    Some((0, host))
}

fn barrier() -> (usize, Host) {
    (0, host!(|thread, site| thread.wait(Stop::Barrier { site })))
}

//! Calls whole kernels in a caller's module.

use std::mem::transmute;

use narrowcast::abi::{Args, Buffer, Status};
use narrowcast::embed::Functions;
use narrowcast::{Backend, Dtype, KernelBuilder, Operation, Part, Recipe, RunOptions, ScaleLayout};
use rand::SeedableRng;
use rand_pcg::Pcg64;

use crate::embed::cases::kernel;
use crate::patterns::patterned;
use crate::support::{Setup, UNWRITTEN};

const LAYOUT: ScaleLayout = ScaleLayout::Blocked128x4;
pub const BAD_NAMES: [&str; 6] = ["", "1st", "two words", "a\"(", "größe", "static"];

/// Two kernels and their names, for one module. A scale layout makes them call their steps block by
/// block.
pub fn kernels() -> [(&'static str, KernelBuilder); 2] {
    [
        ("narrow", Operation::Quantize),
        ("widen", Operation::Dequantize),
    ]
    .map(|(name, operation)| {
        (
            name,
            kernel("nvfp4", operation, Dtype::Bf16).scale_layout(LAYOUT),
        )
    })
}

/// Quantizes by ranges of units, and dequantizes in one call.
///
/// # Safety
///
/// `address` must give the live code of the functions of [`kernels`].
pub unsafe fn check<F>(
    [quantize, dequantize]: &[Functions<F>; 2],
    address: impl Fn(&F) -> *const u8,
) {
    type Count = extern "C" fn(&Args, i32) -> i64;
    type Range = extern "C" fn(&Args, i32, i64, i64) -> i32;
    // SAFETY: these are the documented signatures.
    let (bytes, units, range, run) = unsafe {
        (
            transmute::<*const u8, Count>(address(&quantize.bytes)),
            transmute::<*const u8, Count>(address(&quantize.units)),
            transmute::<*const u8, Range>(address(&quantize.range)),
            transmute::<*const u8, extern "C" fn(&Args) -> i32>(address(&dequantize.run)),
        )
    };
    let input = patterned(Dtype::Bf16, &[7, 2085], &mut Pcg64::seed_from_u64(3));
    let [(_, quantizer), _] = kernels();
    let wanted = quantizer
        .backend(Backend::Reference)
        .compile()
        .unwrap()
        .quantize(input.tensor(), &RunOptions::new().seed(0))
        .unwrap();
    let reference = Setup::new(&Recipe::preset("nvfp4").unwrap(), Backend::Reference);

    let mut args = Args::default();
    (args.rows, args.columns, args.input) =
        (input.shape[0], input.shape[1], input.bytes.as_ptr().cast());
    assert_eq!(run(&args), Status::NullPointer as i32);
    let size = |buffer: Buffer| usize::try_from(bytes(&args, buffer as i32)).unwrap();
    let mut parts = [Buffer::Codes, Buffer::Scales, Buffer::GlobalScale]
        .map(|part| vec![UNWRITTEN; size(part)]);
    let mut workspace = vec![0_u64; size(Buffer::Workspace).div_ceil(8)];
    let mut output = vec![0; input.bytes.len()];
    [args.codes, args.scales, args.global_scale] =
        parts.each_mut().map(|part| part.as_mut_ptr().cast());
    (args.workspace, args.output) = (workspace.as_mut_ptr().cast(), output.as_mut_ptr().cast());

    assert_eq!((quantize.phases, dequantize.phases), (3, 1));
    let calls = || {
        for phase in 0..quantize.phases as i32 {
            for unit in (0..units(&args, phase)).rev() {
                assert_eq!(range(&args, phase, unit, unit + 1), Status::Ok as i32);
            }
        }
        assert_eq!(run(&args), Status::Ok as i32);
    };
    cfg_select! {
        target_arch = "x86_64" => crate::embed::float_mode::in_hostile_mode(calls),
        _ => calls(),
    };
    assert_eq!(
        parts,
        [Part::Codes, Part::Scales, Part::GlobalScale].map(|part| wanted.part(part).unwrap())
    );
    assert_eq!(output, reference.fake_quantize(&input, Dtype::Bf16).bytes);
}

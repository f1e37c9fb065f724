//! What becomes of the caller's function.

use narrowcast::embed::cranelift::Quantizer;
use narrowcast::embed::cranelift::codegen::ir::condcodes::IntCC;
use narrowcast::embed::cranelift::codegen::ir::types::{F32X4, I16X8, I32};
use narrowcast::embed::{Run, Scope};
use narrowcast::{Backend, Dtype, Error, Kernel, Operation, Outputs, Part, Recipe, ScaleLayout};

use super::*;
use crate::embed::cases::kernel;
use crate::support::{Setup, Wide, recipe, varied};

#[test]
fn variables_and_an_unsealed_loop_survive_every_tier() {
    const TILES: usize = 4;
    // The second tile has a subnormal code, and the third a NaN.
    let mut values = varied(32 * TILES);
    (values[40], values[70]) = (0.0001, f32::NAN);
    let input = Wide::from_values(Dtype::Bf16, &[TILES, 32], &values);
    let wanted = Setup::new(&Recipe::preset("mxfp8").unwrap(), Backend::Reference).quantize(&input);

    for isa in OPT_LEVELS.map(host) {
        let quantizer =
            Quantizer::new(&kernel("mxfp8", Operation::Quantize, Dtype::Bf16), &*isa).unwrap();
        let function = function(&*isa, |b, [from, codes, scales, total]| {
            let [tile, sum, untouched] = [0, 0, 1000].map(|first| {
                let variable = b.declare_var(I64);
                let first = b.ins().iconst(I64, first);
                b.def_var(variable, first);
                variable
            });
            let body = b.create_block();
            let after = b.create_block();
            b.ins().jump(body, &[]);
            b.switch_to_block(body);
            let index = b.use_var(tile);
            let [from, codes, scale] =
                [(from, 64), (codes, 32), (scales, 1)].map(|(start, size)| {
                    let offset = b.ins().imul_imm_u(index, size);
                    b.ins().iadd(start, offset)
                });
            let values = [0, 16, 32, 48].map(|offset| b.ins().load(I16X8, UNALIGNED, from, offset));
            let next = b.ins().iadd_imm_u(index, 1);
            b.def_var(tile, next);

            let run = Run::new(32)
                .values(&values)
                .part(Part::Codes, codes)
                .part(Part::Scales, scale);
            quantizer.emit(b, &run).unwrap();

            let so_far = b.use_var(sum);
            let next = b.use_var(tile);
            let more = b.ins().iadd(so_far, next);
            b.def_var(sum, more);
            let has_more = b
                .ins()
                .icmp_imm_u(IntCC::UnsignedLessThan, next, TILES as i64);
            b.ins().brif(has_more, body, &[], after, &[]);
            b.seal_block(body);
            b.switch_to_block(after);
            b.seal_block(after);
            let sum = b.use_var(sum);
            let untouched = b.use_var(untouched);
            let result = b.ins().iadd(sum, untouched);
            b.ins().store(UNALIGNED, result, total, 0);
        });
        assert!(
            function
                .layout
                .blocks()
                .any(|block| function.layout.is_cold(block))
        );
        assert!(function.sized_stack_slots.is_empty());

        let mut jit = Jit::new(isa);
        let mut codes = [0; 32 * TILES];
        let mut scales = [0; TILES];
        let mut total = 0;
        type Fused = extern "C" fn(*const u8, *mut u8, *mut u8, *mut u64);
        // SAFETY: that is the function's signature.
        let fused = unsafe { std::mem::transmute::<*const u8, Fused>(jit.compile(function)) };
        fused(
            input.bytes.as_ptr(),
            codes.as_mut_ptr(),
            scales.as_mut_ptr(),
            &raw mut total,
        );
        assert_eq!(
            (&codes[..], &scales[..], total),
            (wanted.bytes(Part::Codes), wanted.bytes(Part::Scales), 1010)
        );
    }
}

#[test]
fn wrong_operands_are_refused_and_add_nothing() {
    let isa = host("none");
    let quantizer =
        |preset, operation| Quantizer::new(&kernel(preset, operation, Dtype::F32), &*isa).unwrap();
    let [quantize, dequantize, fake_quantize] = [
        Operation::Quantize,
        Operation::Dequantize,
        Operation::FakeQuantize,
    ]
    .map(|op| quantizer("mxfp8", op));
    let [nvfp4, square] =
        ["nvfp4", "transformers/fp8-128x128"].map(|name| quantizer(name, Operation::FakeQuantize));
    let dither = Kernel::builder(
        &recipe("format: int8, rounding: stochastic"),
        Operation::FakeQuantize,
        Dtype::F32,
    );
    let search = quantizer("search/nvfp4-four-over-six", Operation::FakeQuantize);
    let fused = Kernel::builder(
        &recipe("input step per tensor, rotation: hadamard(16), format: int8, scale: f32 = step"),
        Operation::FakeQuantize,
        Dtype::F32,
    );
    let [dither, fused] = [dither, fused].map(|kernel| Quantizer::new(&kernel, &*isa).unwrap());

    function(&*isa, |b, [address]| {
        let [floats, halves, word] =
            [F32X4, I16X8, I32].map(|ty| b.ins().load(ty, UNALIGNED, address, 0));
        let run = |length: usize| Run::new(length).values(&vec![floats; length.div_ceil(4)]);
        let stored = |length| {
            run(length)
                .part(Part::Codes, address)
                .part(Part::Scales, address)
        };
        let before = b.func.clone();
        let refusals = [
            (&quantize, stored(0), "a run has 1 to 256 elements, not 0"),
            (&dither, run(257), "a run has 1 to 256 elements, not 257"),
            (
                &quantize,
                stored(48),
                "a run of 48 elements must fit in a tile of [1, 32]. Only complete tiles",
            ),
            (
                &quantize,
                stored(64).summary(Scope::Tile, &[floats]),
                "must fit in a tile",
            ),
            (&square, run(256), "must fit in a tile"),
            (
                &fused,
                run(24),
                "must be whole runs of the rotation, which takes 16",
            ),
            (
                &fused,
                run(16),
                "the input `step` must be f32x4, but got nothing",
            ),
            (
                &search,
                run(8),
                "the recipe has a `search` over a tile of [1, 16], so a run must hold complete tiles",
            ),
            (
                &quantize,
                stored(32).values(&[halves; 4]),
                "32 values of f32 must be 8 of f32x4, but got 4 of i16x8",
            ),
            (
                &quantize,
                stored(32).values(&[floats; 7]),
                "must be 8 of f32x4, but got 7 of f32x4",
            ),
            (
                &quantize,
                stored(32).part(Part::Scales, word),
                "`scales` must be i64, but got i32",
            ),
            (
                &quantize,
                stored(32).part(Part::Codes, Value::from_u32(999)),
                "a value of another function",
            ),
            (
                &quantize,
                stored(16),
                "the summary of a tile of [1, 32] must be i32x4, but got nothing",
            ),
            (
                &quantize,
                stored(32).summary(Scope::Tile, &[halves]),
                "must be i32x4, but got i16x8",
            ),
            (
                &quantize,
                stored(32).summary(Scope::Tensor, &[halves]),
                "must be nothing, but got i16x8",
            ),
            (
                &square,
                run(128),
                "the summary of a tile of [128, 128] must be",
            ),
            (
                &nvfp4,
                run(16),
                "the summary of the tensor must be i32x4, but got nothing",
            ),
            (
                &dither,
                run(16),
                "the position, which stochastic rounding needs, must be 3 of i64, but got nothing",
            ),
            (
                &dither,
                run(16).position(address, word, address),
                "but got i64, i32, i64",
            ),
            (&dequantize, stored(32), "dequantizing takes no values"),
            (
                &fake_quantize,
                stored(32),
                "`scales` is no operand of fake-quantize",
            ),
        ];
        for (quantizer, run, wanted) in refusals {
            let error = quantizer.emit(b, &run).unwrap_err();
            assert!(
                matches!(&error, Error::Embed(message) if message.contains(wanted)),
                "{error}"
            );
        }
        let missing = run(32).part(Part::Codes, address);
        let extra = stored(32).part(Part::ZeroPoints, address);
        assert!(matches!(
            quantize.emit(b, &missing),
            Err(Error::MissingPart(Part::Scales))
        ));
        assert!(matches!(
            quantize.emit(b, &extra),
            Err(Error::UnexpectedPart(Part::ZeroPoints))
        ));
        assert!(matches!(
            quantize.summarize(b, Scope::Tile, &run(32), &[]),
            Err(Error::Embed(_))
        ));
        assert!(matches!(
            quantize.merge(b, Scope::Tile, &[floats], &[floats]),
            Err(Error::Embed(_))
        ));
        let misnamed = fused
            .emit(b, &run(16).input("stop", &[floats]))
            .unwrap_err();
        assert_eq!(misnamed.to_string(), "`stop` is no input of this kernel");
        assert_eq!(*b.func, before);

        // Only a tile's runs are bound to its width.
        let empty = nvfp4.empty_summary(b, Scope::Tensor).unwrap();
        assert!(nvfp4.summarize(b, Scope::Tile, &run(64), &empty).is_err());
        assert!(nvfp4.summarize(b, Scope::Tensor, &run(64), &empty).is_ok());
    });
}

#[test]
fn each_refusal_names_its_one_cause() {
    let own = |fields| {
        Kernel::builder(
            &recipe(&format!("format: int8, {fields}")),
            Operation::Quantize,
            Dtype::F32,
        )
    };
    let mxfp8 = || kernel("mxfp8", Operation::Quantize, Dtype::F32);
    for (kernel, cause) in [
        (mxfp8().outputs(Outputs::Columns), "has no column output"),
        (
            mxfp8().scale_layout(ScaleLayout::ALL[1]),
            "has no scale layout",
        ),
        (mxfp8().grouped(true), "has no groups"),
        (own("x: rms_norm(input, 1e-6)"), "sums whole rows"),
        (
            own("scale: f32 = tensor.mean(abs(x))"),
            "takes a sum over the tensor",
        ),
        (
            own("tile: [1, 512], scale: f32 = tile.sum(x * x)"),
            "takes a sum over a tile of [1, 512]",
        ),
        (
            own("tile: [4, 4], search f = [1, 2], scale: f32 = amax * f"),
            "has a `search` over a tile of [4, 4]",
        ),
        (
            own("tile: [1, *], scale: f32 = tile.amax(x - tile.min)"),
            "takes two passes over a tile of [1, *]",
        ),
    ] {
        let error = Quantizer::new(&kernel, &*host("none")).unwrap_err();
        assert!(
            matches!(&error, Error::Choice(message) if message.contains(cause)),
            "{error}"
        );
    }
}

#[test]
fn a_builder_outside_an_open_block_is_refused() {
    let quantizer = Quantizer::new(
        &kernel("mxfp8", Operation::Quantize, Dtype::F32),
        &*host("none"),
    )
    .unwrap();
    let mut function = Function::new();
    let mut context = FunctionBuilderContext::new();
    let b = &mut FunctionBuilder::new(&mut function, &mut context);
    assert!(matches!(
        quantizer.empty_summary(b, Scope::Tile),
        Err(Error::Embed(_))
    ));
    let block = b.create_block();
    b.switch_to_block(block);
    assert!(quantizer.empty_summary(b, Scope::Tile).is_ok());
    b.ins().return_(&[]);
    assert!(matches!(
        quantizer.empty_summary(b, Scope::Tile),
        Err(Error::Embed(_))
    ));
}

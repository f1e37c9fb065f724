//! Runs that [`Quantizer::for_chip`] puts into a `gpu.func` of someone else's.

use melior::dialect::llvm::{LoadStoreOptions, store};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Location, RegionLike, Value};

use super::super::*;
use crate::embed::Run;
use crate::embed::mlir::Quantizer;
use crate::emit::mlir::pipeline::{Session, on_large_stack};
use crate::schedule::gpu::LaunchArgs;
use crate::{
    Backend, Dtype, Kernel, KernelBuilder, Operation, Part, Recipe, RunOptions, Tensor, TensorMut,
};

const THREADS: usize = 32;
const LENGTH: usize = 32;

/// Each thread takes a run of f32s, and overwrites it with its codes or its new values.
fn module(session: &Session, kernel: &KernelBuilder, chip: Chip) -> String {
    let words = Vec::from_iter((0..LaunchArgs::WORDS).map(|word| format!("%word{word}: i64")));
    let limit = match chip.vendor() {
        Vendor::Nvidia => format!("nvvm.maxntid = array<i32: {THREADS}, 1, 1>"),
        Vendor::Amd => format!("rocdl.flat_work_group_size = \"1,{THREADS}\""),
    };
    let workspace = std::mem::offset_of!(LaunchArgs, call.workspace) / 8;
    let text = format!(
        "module attributes {{gpu.container_module}} {{ gpu.module @narrowcast {{
           gpu.func @narrowcast_setup({}) kernel attributes {{{limit}}} {{
             %index = gpu.thread_id x
             %thread = arith.index_cast %index : index to i32
             %all = llvm.inttoptr %word{workspace} : i64 to !llvm.ptr<1>
             %own = llvm.getelementptr %all[%thread] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<{LENGTH}xf32>
             %run = llvm.load %own : !llvm.ptr<1> -> vector<{LENGTH}xf32>
             gpu.return
         }} }} }}",
        words.join(", ")
    );
    let module = session.parse(&text).unwrap();
    let outer = module
        .body()
        .first_operation()
        .unwrap()
        .first_region()
        .unwrap();
    let function = outer.first_block().unwrap().first_operation().unwrap();
    let block = function.first_region().unwrap().first_block().unwrap();
    let operations = Vec::from_iter(std::iter::successors(
        block.first_operation(),
        OperationLike::next_in_block,
    ));
    let [address, values] = [3, 4].map(|at| Value::from(operations[at].result(0).unwrap()));
    let location = Location::unknown(&session.context);

    let quantizer = Quantizer::for_chip(kernel, chip).unwrap();
    let emitted = quantizer
        .emit(&block, &Run::new(LENGTH).values(&[values]), location)
        .unwrap();
    let result = emitted
        .parts
        .get(Part::Codes)
        .or(emitted.values.first())
        .unwrap();
    block.insert_operation_before(
        operations[5],
        store(
            &session.context,
            *result,
            address,
            location,
            LoadStoreOptions::new(),
        ),
    );
    module.as_operation().to_string()
}

fn emulate(text: String, chip: Chip, values: &[f32]) -> Result<Vec<u8>> {
    let lowering = format!("convert-scf-to-cf,{}", gpu::lowering(chip));
    let emulator = Emulator::new(chip, lowering, Box::new(move |_| Ok(text.clone())));
    let mut bytes = bytemuck::cast_slice(values).to_vec();
    let mut args = LaunchArgs::default();
    args.call.workspace = emulator.allocate(bytes.len())?;
    let launch = Launch {
        entry: Entry::Setup,
        blocks: [1; 3],
        threads: THREADS as u32,
        args,
    };
    // SAFETY: the emulator checks every access, and nothing else uses the allocation.
    unsafe {
        emulator.upload(args.call.workspace, &bytes)?;
        emulator.launch(&launch, 0)?;
        emulator.download(&mut bytes, args.call.workspace)?;
    }
    Ok(bytes)
}

/// The reference's codes or values for each run.
fn reference(kernel: KernelBuilder, values: &[f32]) -> Result<Vec<Vec<u8>>> {
    let kernel = kernel.backend(Backend::Reference).compile()?;
    let options = &RunOptions::new();
    let of_run = |run: &[f32]| {
        let input = Tensor::new(run, &[LENGTH])?;
        if kernel.signature().operation == Operation::Quantize {
            return Ok(kernel.quantize(input, options)?.codes().to_vec());
        }
        let mut output = vec![0; LENGTH * kernel.signature().output.size()];
        kernel.fake_quantize_into(
            input,
            TensorMut::from_bytes(&mut output, kernel.signature().output, &[LENGTH])?,
            options,
        )?;
        Ok(output)
    };
    values.chunks(LENGTH).map(of_run).collect()
}

#[test]
fn runs_on_a_chip_give_the_references_bytes_and_compile_without_fusing() {
    // Each run has a magnitude of its own, and a few have special values.
    let value =
        |at: usize| (at as f32 * 0.7).sin() * 2_f32.powi((at / LENGTH) as i32 * 8 - 125) / 512.0;
    let mut values = Vec::from_iter((0..THREADS * LENGTH).map(value));
    (values[500], values[540], values[580]) = (f32::NAN, f32::INFINITY, -0.0);
    let searched =
        "recipe r { tile: [1, 16], format: e2m1, search top = [6, 4], scale: e4m3 = amax / top }";
    for (chip, recipe, operation, instruction) in [
        (Chip::Sm90, "mxfp8", Operation::Quantize, "satfinite.e4m3x2"),
        (
            Chip::Sm100a,
            searched,
            Operation::Quantize,
            "satfinite.e2m1x2",
        ),
        (
            Chip::Gfx950,
            "mxfp4",
            Operation::Quantize,
            "v_cvt_scalef32_pk_fp4_f32",
        ),
        (
            Chip::Gfx942,
            "gguf/q8-0",
            Operation::FakeQuantize,
            "v_cvt_f16_f32",
        ),
    ] {
        let kernel = Kernel::builder(&recipe.parse::<Recipe>().unwrap(), operation, Dtype::F32)
            .output(Dtype::F16);
        let [text, compiled] = on_large_stack(|| {
            let session = Session::new();
            let text = module(&session, &kernel, chip);
            let own = chip.capabilities();
            let target = match own.vendor {
                Vendor::Nvidia => format!(
                    "nvvm-attach-target{{chip={} features={} O=3}}",
                    own.processor, own.features
                ),
                Vendor::Amd => format!("rocdl-attach-target{{chip={} O=3}}", own.processor),
            };
            let mut module = session.parse(&text)?;
            let passes = format!(
                "{target},convert-scf-to-cf,{},gpu-module-to-binary{{format=isa}}",
                gpu::lowering(chip)
            );
            session.run(&mut module, &passes)?;
            Ok([text, module.as_operation().to_string()])
        })
        .unwrap();
        assert!(compiled.contains(instruction), "{chip}");
        assert!(
            !["add.rn.f32x2", "v_fma_mix", ".local"]
                .iter()
                .any(|fault| compiled.contains(fault)),
            "{chip}"
        );

        let got = emulate(text, chip, &values).unwrap();
        for (got, wanted) in got
            .chunks(4 * LENGTH)
            .zip(reference(kernel, &values).unwrap())
        {
            assert_eq!(got[..wanted.len()], wanted, "{chip}");
        }
    }
}

//! A tiny expression compiler that ends its loop with an MXFP8 quantizer, so that its f32 results
//! never reach memory: `cargo run --example fuse_cranelift`.

use anyhow::{Result, anyhow, ensure};
use cranelift_jit::{JITBuilder, JITModule};
use narrowcast::embed::Run;
use narrowcast::embed::cranelift::Quantizer;
use narrowcast::embed::cranelift::codegen::ir::condcodes::IntCC;
use narrowcast::embed::cranelift::codegen::ir::types::{F32X4, I64};
use narrowcast::embed::cranelift::codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Value};
use narrowcast::embed::cranelift::codegen::settings;
use narrowcast::embed::cranelift::frontend::{FunctionBuilder, FunctionBuilderContext};
use narrowcast::embed::cranelift::module::{Module, default_libcall_names};
use narrowcast::{
    Backend, Dtype, Kernel, KernelBuilder, Operation, Part, Recipe, RunOptions, Tensor,
};

const TILE: usize = 32;
/// The elements in one round of the loop. One tile would do, but several share the work on their
/// scales.
const RUN: usize = 4 * TILE;

enum Expr {
    Input(usize),
    Number(f32),
    Add(&'static Expr, &'static Expr),
    Mul(&'static Expr, &'static Expr),
}

/// `a * b + 1`.
const PROGRAM: Expr = Expr::Add(
    &Expr::Mul(&Expr::Input(0), &Expr::Input(1)),
    &Expr::Number(1.0),
);

impl Expr {
    fn evaluate(&self, inputs: [f32; 2]) -> f32 {
        match self {
            Self::Input(number) => inputs[*number],
            Self::Number(number) => *number,
            Self::Add(x, y) => x.evaluate(inputs) + y.evaluate(inputs),
            Self::Mul(x, y) => x.evaluate(inputs) * y.evaluate(inputs),
        }
    }

    /// Four results, from the inputs that lie `offset` bytes past these addresses.
    fn emit(&self, b: &mut FunctionBuilder, inputs: [Value; 2], offset: i32) -> Value {
        match self {
            Self::Input(number) => {
                b.ins()
                    .load(F32X4, MemFlagsData::new(), inputs[*number], offset)
            }
            Self::Number(number) => {
                let number = b.ins().f32const(*number);
                b.ins().splat(F32X4, number)
            }
            Self::Add(x, y) | Self::Mul(x, y) => {
                let x = x.emit(b, inputs, offset);
                let y = y.emit(b, inputs, offset);
                if matches!(self, Self::Add(..)) {
                    b.ins().fadd(x, y)
                } else {
                    b.ins().fmul(x, y)
                }
            }
        }
    }
}

/// Takes both inputs, the codes, the scales and the number of runs, which is at least 1.
type Fused = unsafe extern "C" fn(*const f32, *const f32, *mut u8, *mut u8, usize);

fn compile(program: &Expr, kernel: &KernelBuilder) -> Result<Fused> {
    let isa = cranelift_native::builder()
        .map_err(|reason| anyhow!(reason))?
        .finish(settings::Flags::new(settings::builder()))?;
    let mut module = JITModule::new(JITBuilder::with_isa(isa, default_libcall_names()));
    let quantizer = Quantizer::new(kernel, module.isa())?;

    let mut context = module.make_context();
    let mut variables = FunctionBuilderContext::new();
    context.func.signature.params = vec![AbiParam::new(I64); 5];
    let mut b = FunctionBuilder::new(&mut context.func, &mut variables);
    let [entry, body, exit] = [(); 3].map(|()| b.create_block());
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let [first, second, codes, scales, runs] = b.block_params(entry).try_into()?;
    let zero = b.ins().iconst(I64, 0);
    let run = b.append_block_param(body, I64);
    b.ins().jump(body, &[zero.into()]);

    b.switch_to_block(body);
    let [first, second, codes, scales] = [
        (first, 4 * RUN),
        (second, 4 * RUN),
        (codes, RUN),
        (scales, RUN / TILE),
    ]
    .map(|(start, bytes_per_run)| {
        let offset = b.ins().imul_imm_u(run, bytes_per_run as i64);
        b.ins().iadd(start, offset)
    });
    let results: Vec<Value> = (0..RUN as i32 / 4)
        .map(|at| program.emit(&mut b, [first, second], 16 * at))
        .collect();

    quantizer.emit(
        &mut b,
        &Run::new(RUN)
            .values(&results)
            .part(Part::Codes, codes)
            .part(Part::Scales, scales),
    )?;

    let next = b.ins().iadd_imm_u(run, 1);
    let has_more = b.ins().icmp(IntCC::UnsignedLessThan, next, runs);
    b.ins().brif(has_more, body, &[next.into()], exit, &[]);
    b.switch_to_block(exit);
    b.ins().return_(&[]);
    b.seal_all_blocks();
    b.finalize(module.target_config());

    let id = module.declare_anonymous_function(&context.func.signature)?;
    module.define_function(id, &mut context)?;
    module.finalize_definitions()?;
    // SAFETY: the function has this signature, and a `JITModule` that is dropped keeps its code.
    Ok(unsafe { std::mem::transmute::<*const u8, Fused>(module.get_finalized_function(id)) })
}

fn main() -> Result<()> {
    let kernel = Kernel::builder(&Recipe::preset("mxfp8")?, Operation::Quantize, Dtype::F32);
    let fused = compile(&PROGRAM, &kernel)?;

    let tiles = 256;
    let a: Vec<f32> = (0..tiles * TILE).map(|at| (at as f32).sin()).collect();
    let mut b: Vec<f32> = (0..tiles * TILE)
        .map(|at| (at as f32 / 100.0).exp())
        .collect();
    (b[100], b[200]) = (f32::NAN, f32::INFINITY);
    let mut codes = vec![0; tiles * TILE];
    let mut scales = vec![0; tiles];
    // SAFETY: each buffer holds that many runs.
    unsafe {
        fused(
            a.as_ptr(),
            b.as_ptr(),
            codes.as_mut_ptr(),
            scales.as_mut_ptr(),
            a.len() / RUN,
        )
    };

    let wide: Vec<f32> = a
        .iter()
        .zip(&b)
        .map(|(&a, &b)| PROGRAM.evaluate([a, b]))
        .collect();
    let reference = kernel.backend(Backend::Reference).compile()?;
    let wanted = reference.quantize(Tensor::new(&wide, &[tiles, TILE])?, &RunOptions::new())?;
    ensure!(
        codes == wanted.codes() && scales == wanted.scales(),
        "the fused loop differs from the reference"
    );
    println!("a * b + 1 and MXFP8 in one Cranelift loop: {tiles} tiles match the reference");
    Ok(())
}

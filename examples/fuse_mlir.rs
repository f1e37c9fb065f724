//! A tiny expression compiler that ends its loop with an MXFP8 quantizer, so that its f32 results
//! never reach memory: `cargo run --features mlir --example fuse_mlir`.

use std::{env, fs, process};

use anyhow::{Context as _, Result, ensure};
use narrowcast::embed::Run;
use narrowcast::embed::mlir::Quantizer;
use narrowcast::embed::mlir::melior::dialect::{DialectRegistry, arith, memref};
use narrowcast::embed::mlir::melior::ir::operation::{OperationBuilder, OperationLike};
use narrowcast::embed::mlir::melior::ir::{
    self, Attribute, BlockLike, BlockRef, Location, Module, RegionLike, Value,
};
use narrowcast::embed::mlir::melior::pass::PassManager;
use narrowcast::embed::mlir::melior::{Context, ExecutionEngine, utility};
use narrowcast::{
    Backend, Dtype, Kernel, KernelBuilder, Operation, Part, Recipe, RunOptions, Tensor,
};

const TILES: usize = 256;
const TILE: usize = 32;

/// The loop, whose body the compiler finishes.
const LOOP: &str = "
func.func @fused(%a: memref<256x32xf32>, %b: memref<256x32xf32>, %codes: memref<256x32xi8>, %scales: memref<256xi8>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %tiles = arith.constant 256 : index
  scf.for %tile = %zero to %tiles step %one {
    %0 = vector.load %a[%tile, %zero] : memref<256x32xf32>, vector<32xf32>
    %1 = vector.load %b[%tile, %zero] : memref<256x32xf32>, vector<32xf32>
  }
  return
}";

type Fused = unsafe extern "C" fn(*const f32, *const f32, *mut u8, *mut u8);

const LOWERING: &str = "builtin.module(convert-scf-to-cf,convert-vector-to-llvm,\
    convert-func-to-llvm{use-bare-ptr-memref-call-conv},convert-to-llvm,reconcile-unrealized-casts)";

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

    /// A tile of results.
    fn emit<'c, 'a>(
        &self,
        context: &'c Context,
        body: BlockRef<'c, 'a>,
        inputs: [Value<'c, 'a>; 2],
    ) -> Result<Value<'c, 'a>> {
        let location = Location::unknown(context);
        let emit = |operand: &Self| operand.emit(context, body, inputs);
        let operation = match self {
            Self::Input(number) => return Ok(inputs[*number]),
            Self::Number(number) => {
                let numbers = Attribute::parse(
                    context,
                    &format!("dense<{:#x}> : vector<32xf32>", number.to_bits()),
                );
                arith::constant(context, numbers.context("no constant")?, location)
            }
            Self::Add(x, y) => arith::addf(emit(x)?, emit(y)?, location),
            Self::Mul(x, y) => arith::mulf(emit(x)?, emit(y)?, location),
        };
        Ok(add(body, operation)?.result(0)?.into())
    }
}

fn add<'c, 'a>(
    body: BlockRef<'c, 'a>,
    operation: ir::Operation<'c>,
) -> Result<ir::OperationRef<'c, 'a>> {
    Ok(body.insert_operation_before(body.terminator().context("no terminator")?, operation))
}

/// The block of an operation that has one, and the operations in it.
fn inside<'c, 'a>(
    operation: ir::OperationRef<'c, 'a>,
) -> Result<(BlockRef<'c, 'a>, Vec<ir::OperationRef<'c, 'a>>)> {
    let block = operation.region(0)?.first_block().context("no block")?;
    Ok((
        block,
        std::iter::successors(block.first_operation(), |operation| {
            operation.next_in_block()
        })
        .collect(),
    ))
}

fn build<'c>(context: &'c Context, program: &Expr, kernel: &KernelBuilder) -> Result<Module<'c>> {
    let module = Module::parse(context, LOOP).context("no loop")?;
    let location = Location::unknown(context);
    let (function, outer) = inside(module.body().first_operation().context("no function")?)?;
    let (body, loads) = inside(outer[3])?;
    let results = program.emit(
        context,
        body,
        [loads[0].result(0)?.into(), loads[1].result(0)?.into()],
    )?;

    let mut parts = Quantizer::new(kernel)?
        .emit(&body, &Run::new(TILE).values(&[results]), location)?
        .parts;

    let (codes, scale) = parts
        .take(Part::Codes)
        .zip(parts.take(Part::Scales))
        .context("no parts")?;
    let tile = body.argument(0)?.into();
    let zero = outer[0].result(0)?.into();
    let store = OperationBuilder::new("vector.store", location);
    add(
        body,
        store
            .add_operands(&[codes, function.argument(2)?.into(), tile, zero])
            .build()?,
    )?;
    add(
        body,
        memref::store(scale, function.argument(3)?.into(), &[tile], location),
    )?;
    Ok(module)
}

fn compile(program: &Expr, kernel: &KernelBuilder) -> Result<ExecutionEngine> {
    let registry = DialectRegistry::new();
    utility::register_all_dialects(&registry);
    utility::register_all_passes();
    let context = Context::new_with_registry(&registry, false);
    context.load_all_available_dialects();
    utility::register_all_llvm_translations(&context);

    let mut module = build(&context, program, kernel)?;
    let passes = PassManager::new(&context);
    ensure!(module.as_operation().verify(), "the module is not valid");
    utility::parse_pass_pipeline(passes.as_operation_pass_manager(), LOWERING)?;
    passes.run(&mut module)?;

    // Where LLVM is built with support for `perf`, the engine would leave a file in the home
    // folder.
    let dumps = env::temp_dir().join(format!("fuse_mlir-{}", process::id()));
    fs::create_dir(&dumps)?;
    // SAFETY: the program has one thread.
    unsafe { env::set_var("JITDUMPDIR", &dumps) };
    let engine = ExecutionEngine::new(&module, 3, &[], false, false);
    fs::remove_dir_all(dumps)?;
    Ok(engine)
}

fn main() -> Result<()> {
    let kernel = Kernel::builder(&Recipe::preset("mxfp8")?, Operation::Quantize, Dtype::F32);
    let engine = compile(&PROGRAM, &kernel)?;

    let a: Vec<f32> = (0..TILES * TILE).map(|at| (at as f32).sin()).collect();
    let mut b: Vec<f32> = (0..TILES * TILE)
        .map(|at| (at as f32 / 100.0).exp())
        .collect();
    (b[100], b[200]) = (f32::NAN, f32::INFINITY);
    let mut codes = vec![0_u8; TILES * TILE];
    let mut scales = vec![0_u8; TILES];
    // SAFETY: the function has this signature, and each buffer has the size of its memref.
    unsafe {
        let fused = std::mem::transmute::<*mut (), Option<Fused>>(engine.lookup("fused"))
            .context("no code")?;
        fused(
            a.as_ptr(),
            b.as_ptr(),
            codes.as_mut_ptr(),
            scales.as_mut_ptr(),
        );
    }

    let wide: Vec<f32> = a
        .iter()
        .zip(&b)
        .map(|(&a, &b)| PROGRAM.evaluate([a, b]))
        .collect();
    let reference = kernel.backend(Backend::Reference).compile()?;
    let wanted = reference.quantize(Tensor::new(&wide, &[TILES, TILE])?, &RunOptions::new())?;
    ensure!(
        codes == wanted.codes() && scales == wanted.scales(),
        "the fused loop differs from the reference"
    );
    println!("a * b + 1 and MXFP8 in one MLIR loop: {TILES} tiles match the reference");
    Ok(())
}

//! What becomes of the caller's block and context.

use narrowcast::embed::mlir::Quantizer;
use narrowcast::embed::mlir::melior::ir::operation::{WalkOrder, WalkResult};
use narrowcast::embed::mlir::melior::ir::{Block, Type, Value};
use narrowcast::embed::{Run, Scope};
use narrowcast::{Dtype, Error, Operation, Part};

use super::*;
use crate::embed::cases::kernel;

fn block<'c, const N: usize>(context: &'c Context, types: [&str; N]) -> Block<'c> {
    Block::new(&types.map(|ty| {
        (
            Type::parse(context, ty).unwrap(),
            Location::unknown(context),
        )
    }))
}

fn arguments<'c, 'a, const N: usize>(block: &'a Block<'c>) -> [Value<'c, 'a>; N] {
    std::array::from_fn(|at| block.argument(at).unwrap().into())
}

#[test]
fn a_bare_context_gets_portable_operations_with_the_callers_location() {
    drop(context());
    let context = Context::new_with_threading(false);
    let block = block(&context, ["vector<32xbf16>"]);
    let location = Location::new(&context, "model.py", 7, 1);
    let quantizer = Quantizer::new(&kernel("mxfp4", Operation::Quantize, Dtype::Bf16)).unwrap();
    quantizer
        .emit(
            &block,
            &Run::new(32).values(&arguments::<1>(&block)),
            location,
        )
        .unwrap();

    let mut names = Vec::new();
    for operation in std::iter::successors(block.first_operation(), |operation| {
        operation.next_in_block()
    }) {
        operation.walk(WalkOrder::PreOrder, |inner| {
            assert_eq!(inner.location(), location);
            names.push(inner.name().as_string_ref().as_str().unwrap().to_owned());
            WalkResult::Advance
        });
    }
    assert!(names.contains(&"scf.if".to_owned()));
    let is_documented = |name: &String| {
        ["arith.", "llvm.", "scf.", "vector."]
            .iter()
            .any(|d| name.starts_with(d))
    };
    assert!(names.iter().all(is_documented), "{names:?}");
    assert!(!block.to_string().contains("llvm.x86") && !block.to_string().contains("llvm.aarch64"));
}

#[test]
fn wrong_operands_are_refused_and_add_nothing() {
    let other_context = context();
    let context = context();
    let other_block = block(&other_context, ["vector<32xf32>"]);
    let block = block(
        &context,
        [
            "vector<32xf32>",
            "vector<32xi8>",
            "vector<16xi8>",
            "i8",
            "index",
        ],
    );
    let [floats, unpacked, codes, scale, index] = arguments(&block);
    let location = Location::unknown(&context);
    let [quantize, dequantize] = [Operation::Quantize, Operation::Dequantize]
        .map(|operation| Quantizer::new(&kernel("mxfp4", operation, Dtype::F32)).unwrap());
    let wide = || Run::new(32).values(&[floats]);
    let narrow = || Run::new(32).part(Part::Codes, codes);
    let refusals = [
        (
            &quantize,
            wide().values(&[unpacked]),
            "32 values of f32 must be vector<32xf32>, but got vector<32xi8>",
        ),
        (
            &quantize,
            wide().values(&arguments::<1>(&other_block)),
            "a value of another context",
        ),
        (
            &quantize,
            wide().part(Part::Scales, scale),
            "`scales` is no operand of quantize",
        ),
        (
            &quantize,
            wide().summary(Scope::Tile, &[index]),
            "must be i32, but got index",
        ),
        (
            &dequantize,
            narrow().part(Part::Scales, index),
            "`scales` must be i8, but got index",
        ),
        (
            &dequantize,
            narrow()
                .part(Part::Scales, scale)
                .part(Part::Codes, unpacked),
            "must be vector<16xi8>",
        ),
    ];
    for (quantizer, run, wanted) in refusals {
        let error = quantizer.emit(&block, &run, location).unwrap_err();
        assert!(
            matches!(&error, Error::Embed(message) if message.contains(wanted)),
            "{error}"
        );
    }
    assert!(matches!(
        dequantize.emit(&block, &narrow(), location),
        Err(Error::MissingPart(Part::Scales))
    ));
    assert!(matches!(
        quantize.summarize(&block, Scope::Tile, &wide(), &[], location),
        Err(Error::Embed(_))
    ));
    assert!(matches!(
        quantize.merge(&block, Scope::Tile, &[scale], &[scale], location),
        Err(Error::Embed(_))
    ));
    assert!(block.first_operation().is_none());
}

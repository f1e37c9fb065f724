//! The recipe language against the golden vectors of the upstream headers, on every back end.

mod conversions;
#[allow(dead_code, reason = "only the scalar tests cover whole files")]
#[path = "../../ir/tests/upstream/golden.rs"]
mod golden;
mod numerics;
mod scales;

use std::fmt::Debug;
use std::path::Path;

use crate::backends::{Sweep, backends, compiled};
use golden::{Entry, Golden};
use narrowcast::scalar::convert;
use narrowcast::{
    Backend, Element, Kernel, Operation, Packing, Quantized, Recipe, RunOptions, Tensor,
};

fn open(library: &str) -> Golden {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("ir/tests/golden/upstream");
    Golden::open(&directory.join(format!("{library}.safetensors")))
}

fn recipe(fields: &str) -> Recipe {
    Recipe::parse(&format!("recipe test {{ {fields} }}")).unwrap()
}

fn quantize<T: Element>(backend: Backend, recipe: &Recipe, x: &[T]) -> Quantized {
    let builder = Kernel::builder(recipe, Operation::Quantize, T::DTYPE);
    let kernel = builder
        .backend(backend)
        .packing(Packing::Unpacked)
        .compile()
        .unwrap();
    kernel
        .quantize(
            Tensor::new(x, &[x.len()]).unwrap(),
            &RunOptions::new().seed(0),
        )
        .unwrap()
}

fn entries<T: Entry>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks(size_of::<T>()).map(T::read).collect()
}

/// The f32 value of an expression of `v` for each of `x`, as the scale of a tile of one element.
fn evaluate<T: Element>(backend: Backend, expression: &str, x: &[T]) -> Vec<f32> {
    let fields =
        format!("tile: [1, 1], format: e4m3, let v = tile.peak, scale: f32 = {expression}");
    entries(quantize(backend, &recipe(&fields), x).scales())
}

/// As [`evaluate`], for an expression whose value is always a `T`.
fn evaluate_as<T: Narrow>(backend: Backend, expression: &str, x: &[impl Element]) -> Vec<T> {
    let narrow = |value: f32| {
        assert_eq!(
            convert::<f32>(convert::<T>(value)).to_bits(),
            value.to_bits(),
            "{expression}"
        );
        convert(value)
    };
    evaluate(backend, expression, x)
        .into_iter()
        .map(narrow)
        .collect()
}

/// `f32`, `bf16` or `f16`.
trait Narrow: Element + Entry + narrowcast::scalar::Float {}

impl<T: Element + Entry + narrowcast::scalar::Float> Narrow for T {}

/// As [`by_arguments`], for floats that must agree bit for bit.
fn floats_by_arguments<X: Copy, A: PartialEq, R: Entry>(
    sweep: &mut Sweep,
    x: &[X],
    arguments: impl IntoIterator<Item = A>,
    run: impl Fn(Backend, &A, &[X]) -> Vec<R>,
) -> Vec<R> {
    let as_bytes = |backend, arguments: &A, x: &[X]| {
        run(backend, arguments, x)
            .into_iter()
            .map(R::bytes)
            .collect()
    };
    entries(&by_arguments(sweep, x, arguments, as_bytes).concat())
}

/// Runs the rows that share their scalar arguments as one tensor, and returns the results in the
/// rows' order. Each such tensor is a case of the sweep, on which its back ends must agree.
fn by_arguments<X: Copy, A: PartialEq, R: Clone + PartialEq + Debug>(
    sweep: &mut Sweep,
    x: &[X],
    arguments: impl IntoIterator<Item = A>,
    run: impl Fn(Backend, &A, &[X]) -> Vec<R>,
) -> Vec<R> {
    let arguments = Vec::from_iter(arguments);
    let mut results = vec![None; x.len()];
    while let Some(first) = results.iter().position(Option::is_none) {
        let rows: Vec<usize> = (0..x.len())
            .filter(|&row| arguments[row] == arguments[first])
            .collect();
        let x: Vec<X> = rows.iter().map(|&row| x[row]).collect();
        let batch = run(Backend::Reference, &arguments[first], &x);
        for backend in compiled(sweep.deal()) {
            assert_eq!(
                run(backend, &arguments[first], &x),
                batch,
                "on {backend}, from row {first}"
            );
        }
        assert_eq!(batch.len(), rows.len());
        rows.into_iter()
            .zip(batch)
            .for_each(|(row, result)| results[row] = Some(result));
    }
    results.into_iter().flatten().collect()
}

//! A wrong call is an error that names its cause, and writes nothing.

use narrowcast::{
    Backend, Dtype, Error, Kernel, Operation, Part, Parts, Recipe, Result, RunOptions, Tensor,
    TensorMut, bf16,
};

use crate::support::*;

const SHAPE: [usize; 2] = [3, 40];
const EVERY_PART: &str =
    "tile: [1, 16], format: uint4, global_scale: f32 = tensor.amax, scale: f16 = 0.125,
    zero_point: 8, residual: bf16 = x - (code - zero_point) * scale * global_scale";
const SIZES: [(Part, usize); 5] = [
    (Part::GlobalScale, 4),
    (Part::Scales, 18),
    (Part::ZeroPoints, 9),
    (Part::Codes, 60),
    (Part::Residuals, 240),
];

macro_rules! assert_fails {
    ($result:expr, $($pattern:tt)+) => {
        match $result {
            Err($($pattern)+) => {}
            other => panic!("{other:?} is not {}", stringify!($($pattern)+)),
        }
    };
}

/// Arguments that suit a bf16 kernel of [`EVERY_PART`], until a test spoils one.
struct Call {
    backend: Backend,
    recipe: Recipe,
    input: Wide,
    parts: Parts<Vec<u8>>,
    output: Wide,
}

fn unwritten(dtype: Dtype, shape: &[usize]) -> Wide {
    Wide {
        dtype,
        shape: shape.to_vec(),
        bytes: vec![UNWRITTEN; shape.iter().product::<usize>() * dtype.size()],
    }
}

impl Call {
    fn new(backend: Backend) -> Self {
        Self {
            backend,
            recipe: recipe(EVERY_PART),
            input: Wide::from_values(Dtype::Bf16, &SHAPE, &varied(120)),
            parts: SIZES.iter().fold(Parts::new(), |parts, &(part, size)| {
                parts.with(part, vec![UNWRITTEN; size])
            }),
            output: unwritten(Dtype::Bf16, &SHAPE),
        }
    }

    /// Also checks that the call writes if and only if it succeeds.
    #[track_caller]
    fn on_kernel(mut self, compiled: Operation, called: Operation) -> Result<()> {
        let kernel =
            Setup::new(&self.recipe, self.backend).kernel(compiled, Dtype::Bf16, Dtype::Bf16);
        let before = (self.parts.clone(), self.output.clone());
        let options = RunOptions::new();
        let output = TensorMut::from_bytes(
            &mut self.output.bytes,
            self.output.dtype,
            &self.output.shape,
        )
        .unwrap();
        let result = match called {
            Operation::Quantize => {
                kernel.quantize_into(self.input.tensor(), self.parts.as_mut_slices(), &options)
            }
            Operation::Dequantize => {
                kernel.dequantize_into(self.parts.as_slices(), output, &options)
            }
            _ => kernel.fake_quantize_into(self.input.tensor(), output, &options),
        };
        assert_eq!(
            (self.parts, self.output) != before,
            result.is_ok(),
            "{called} gave {result:?}"
        );
        result
    }

    #[track_caller]
    fn to(self, operation: Operation) -> Result<()> {
        self.on_kernel(operation, operation)
    }
}

fn calls_with_parts() -> impl Iterator<Item = (Backend, Operation)> {
    backends().flat_map(|backend| {
        [
            (backend, Operation::Quantize),
            (backend, Operation::Dequantize),
        ]
    })
}

#[test]
fn a_kernel_does_only_its_own_operation() {
    for backend in backends() {
        for &own in Operation::ALL {
            Call::new(backend).to(own).unwrap();
            for &other in Operation::ALL.iter().filter(|&&other| other != own) {
                let Err(Error::WrongOperation {
                    compiled, called, ..
                }) = Call::new(backend).on_kernel(own, other)
                else {
                    panic!("a kernel to {own} did not refuse to {other}");
                };
                assert_eq!((compiled, called), (own, other));
            }
        }
    }
}

#[test]
fn a_part_of_the_wrong_size_is_refused() {
    for (backend, operation) in calls_with_parts() {
        for (wrong, size) in SIZES {
            for length in [0, size - 1, size + 1] {
                let mut call = Call::new(backend);
                call.parts = call.parts.with(wrong, vec![UNWRITTEN; length]);
                let Err(Error::WrongPartSize {
                    part,
                    expected,
                    found,
                    ..
                }) = call.to(operation)
                else {
                    panic!("{operation} did not refuse {length} bytes of {wrong}");
                };
                assert_eq!((part, expected, found), (wrong, size, length));
            }
        }
    }
}

#[test]
fn a_missing_part_is_refused() {
    for (backend, operation) in calls_with_parts() {
        for missing in [
            Part::GlobalScale,
            Part::Scales,
            Part::ZeroPoints,
            Part::Codes,
            Part::Residuals,
        ] {
            let mut call = Call::new(backend);
            call.parts.take(missing);
            assert!(
                matches!(call.to(operation), Err(Error::MissingPart(part)) if part == missing),
                "{missing}"
            );
        }
    }
}

#[test]
fn a_part_that_the_recipe_does_not_store_is_refused_unless_it_is_empty() {
    for (backend, operation) in calls_with_parts() {
        for &extra in Part::ALL.iter().filter(|&&part| part != Part::Codes) {
            let call = |length: usize| {
                let parts = Parts::new()
                    .with(Part::Codes, vec![UNWRITTEN; 60])
                    .with(extra, vec![UNWRITTEN; length]);
                Call {
                    recipe: recipe("format: uint4"),
                    parts,
                    ..Call::new(backend)
                }
                .to(operation)
            };
            assert!(
                matches!(call(1), Err(Error::UnexpectedPart(part)) if part == extra),
                "{extra}"
            );
            call(0).unwrap();
        }
    }
}

#[test]
fn a_tensor_of_another_type_is_refused_even_if_it_has_the_same_size() {
    for backend in backends() {
        for dtype in [Dtype::F16, Dtype::F32] {
            let reading = || Call {
                input: unwritten(dtype, &SHAPE),
                ..Call::new(backend)
            };
            let writing = || Call {
                output: unwritten(dtype, &SHAPE),
                ..Call::new(backend)
            };
            for result in [
                reading().to(Operation::Quantize),
                reading().to(Operation::FakeQuantize),
                writing().to(Operation::Dequantize),
                writing().to(Operation::FakeQuantize),
            ] {
                let is_named = matches!(result, Err(Error::WrongType { expected: Dtype::Bf16, found, .. }) if found == dtype);
                assert!(is_named, "{result:?}");
            }
        }
    }
}

#[test]
fn an_output_of_another_shape_is_refused() {
    for backend in backends() {
        for shape in [&[40, 3][..], &[120], &[2, 40], &[4, 40]] {
            let call = || Call {
                output: unwritten(Dtype::Bf16, shape),
                ..Call::new(backend)
            };
            assert_fails!(
                call().to(Operation::FakeQuantize),
                Error::ShapeMismatch { .. }
            );
            assert_fails!(
                call().to(Operation::Dequantize),
                Error::WrongPartSize { .. }
            );
        }
    }
}

#[test]
fn data_must_fill_its_shape() {
    let recipe = recipe("format: e4m3");
    assert_fails!(
        Tensor::new(&[0_f32; 5], &[2, 3]),
        Error::WrongLength {
            expected: 24,
            found: 20,
            ..
        }
    );
    assert_fails!(
        Tensor::new(&[0_f32; 1], &[0, 3]),
        Error::WrongLength {
            expected: 0,
            found: 4,
            ..
        }
    );
    assert_fails!(
        Tensor::new::<f32>(&[], &[]),
        Error::WrongLength {
            expected: 4,
            found: 0,
            ..
        }
    );
    assert_fails!(
        Tensor::from_bytes(&[0; 13], Dtype::F16, &[6]),
        Error::WrongLength {
            expected: 12,
            found: 13,
            ..
        }
    );
    assert_fails!(
        TensorMut::new(&mut [bf16::ZERO; 7], &[2, 3]),
        Error::WrongLength {
            expected: 12,
            found: 14,
            ..
        }
    );
    assert_fails!(
        TensorMut::from_bytes(&mut [0; 12], Dtype::F32, &[6]),
        Error::WrongLength { expected: 24, .. }
    );
    assert_fails!(
        narrowcast::quantize(&[0_f32; 5], &[6], &recipe),
        Error::WrongLength { .. }
    );
    assert_fails!(
        narrowcast::fake_quantize(&[0_f32; 7], &[6], &recipe),
        Error::WrongLength { .. }
    );
}

#[test]
fn strided_rows_must_fit_and_not_overlap() {
    let mut values = [0_f32; 13];
    assert_fails!(
        Tensor::strided(&values, &[3, 3], 2),
        Error::ShortStride {
            stride: 2,
            columns: 3,
            ..
        }
    );
    assert_fails!(
        TensorMut::strided(&mut values, &[3, 3], 0),
        Error::ShortStride {
            stride: 0,
            columns: 3,
            ..
        }
    );
    assert_fails!(
        Tensor::strided(&values[1..], &[3, 3], 5),
        Error::WrongLength {
            expected: 52,
            found: 48,
            ..
        }
    );
    assert_fails!(
        TensorMut::strided(&mut values, &[3, 3], 6),
        Error::WrongLength {
            expected: 60,
            found: 52,
            ..
        }
    );
    for stride in [3, 4, 5] {
        Tensor::strided(&values, &[3, 3], stride).unwrap();
    }
}

#[test]
fn sizes_that_overflow_are_refused() {
    const HALF: usize = 1 << (usize::BITS / 2);
    const QUARTER: usize = 1 << (usize::BITS - 2);
    let recipe = recipe(EVERY_PART);
    let kernel = Kernel::new(&recipe, Operation::Quantize, Dtype::F32).unwrap();
    // With wrapping arithmetic, all but the last would fit an empty buffer.
    for shape in [
        &[HALF, HALF][..],
        &[HALF, HALF, 1],
        &[QUARTER],
        &[QUARTER, 1],
        &[usize::MAX, usize::MAX],
    ] {
        assert_fails!(Tensor::new::<f32>(&[], shape), Error::TooLarge(_));
        assert_fails!(TensorMut::new::<f32>(&mut [], shape), Error::TooLarge(_));
        assert_fails!(kernel.layout(shape), Error::TooLarge(_));
        assert_fails!(
            narrowcast::quantize::<f32>(&[], shape, &recipe),
            Error::TooLarge(_)
        );
    }
    for stride in [QUARTER, usize::MAX] {
        assert_fails!(
            Tensor::strided(&[0_f32; 8], &[2, 2], stride),
            Error::TooLarge(_)
        );
        assert_fails!(
            TensorMut::strided(&mut [0_f32; 8], &[2, 2], stride),
            Error::TooLarge(_)
        );
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn parts_that_no_memory_could_hold_are_an_error() {
    let kernel = Kernel::new(&recipe("format: e4m3"), Operation::Quantize, Dtype::F32).unwrap();
    assert_fails!(
        Parts::allocate(&kernel.layout(&[1 << 28, 1 << 29]).unwrap()),
        Error::TooLarge(_)
    );
}

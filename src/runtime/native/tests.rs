//! What the shared suites cannot reach: kernels for other CPUs than this one, and the moment at which
//! a kernel gets other code.

use std::time::Duration;

use narrowcast_ir::internal::{Port, Signature};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::successor::Successor;
use super::{Compiler, GENERAL, NARROW_ROWS_TO_COMPILE, Native};
use crate::Dtype::{Bf16, F16, F32};
use crate::Operation::{Dequantize, FakeQuantize, Quantize};
use crate::emit::mlir::cpu::Instructions;
use crate::runtime::engine::{Engine, Job};

use crate::loops::CACHE_LINE;
use crate::schedule::cpu::CpuTarget;
use crate::spec::Spec;
use crate::{Backend, Cast, Dtype, Kernel, Layout, Operation, Outputs, Part, ScaleLayout};

const SEED: u64 = 5;
const ORIGIN: (u64, u64) = (3, 6);
/// Between them they take every spread, reduction, packing and tier, the table and the palette.
const KERNELS: [(&str, Operation, Dtype); 14] = [
    ("mxfp8", Quantize, Bf16),
    ("nvfp4", Quantize, Bf16),
    ("mxfp6", Quantize, F32),
    ("gguf/q4-0", Quantize, F16),
    ("torchao/float8-1x128", FakeQuantize, F16),
    ("torchao/float8-per-row", Quantize, F32),
    ("mxfp8", Dequantize, Bf16),
    ("mxfp4", Dequantize, F32),
    ("nvfp4", Dequantize, Bf16),
    ("mxfp6", Dequantize, F16),
    (
        "recipe r { tile: [1, 8], format: e2m1, rounding: stochastic, scale: e8m0 = amax / 4 }",
        Quantize,
        Bf16,
    ),
    (
        "recipe r { tile: [*, 1], format: int3, rounding: stochastic, scale: f16 = amax / 3 }",
        Quantize,
        F32,
    ),
    (
        "recipe r { tile: [2, 5], format: int2, scale: bf16 = tile.peak }",
        Quantize,
        Bf16,
    ),
    (
        "recipe r { tile: [3, 48], format: int5, scale: e4m3 = amax }",
        Dequantize,
        F32,
    ),
];

/// Between them they take every shuffle, sum and copy of the fused phases, and a kept table and
/// palette.
const FUSED: [((&str, Operation, Dtype), Outputs, ScaleLayout); 5] = [
    (
        ("mxfp8", Quantize, Bf16),
        Outputs::Transposed,
        ScaleLayout::RowMajor,
    ),
    (
        ("transformer-engine/nvfp4-inputs", Quantize, Bf16),
        Outputs::RowsAndTransposed,
        ScaleLayout::Blocked128x4,
    ),
    (("mxfp4", Dequantize, Bf16), Outputs::Rows, ScaleLayout::Amd),
    (
        ("search/mxfp4", Quantize, F32),
        Outputs::Transposed,
        ScaleLayout::DeepGemm,
    ),
    (
        (
            "recipe r { x: rms_norm(input, 1e-6), rotation: hadamard(128), tile: [4, 8], format: int4, \
             search top = [7, 6], scale: f32 = amax / top }",
            Quantize,
            F32,
        ),
        Outputs::Rows,
        ScaleLayout::RowMajor,
    ),
];

type Buffers = [Vec<u8>; Port::COUNT];

struct Case {
    spec: Spec,
    layout: Layout,
    strides: [usize; Port::COUNT],
    reads: Buffers,
    /// How the outputs start.
    writes: Buffers,
}

impl Case {
    fn new(spec: &Spec, shape: [usize; 2]) -> Self {
        let Signature {
            operation,
            input: dtype,
            ..
        } = spec.signature.clone();
        let mut rng = Pcg64::seed_from_u64(SEED);
        let layout = spec.layout(&shape, None).unwrap();
        let spec = spec.clone();
        let mut strides = [0; Port::COUNT];
        let mut reads = Buffers::default();
        let mut writes = Buffers::default();
        let mut noise = |bytes: usize| (0..bytes).map(|_| rng.random()).collect::<Vec<u8>>();
        for (part, grid) in layout.parts().filter(|_| operation != FakeQuantize) {
            let port = Port::Part(part).index();
            let buffers = if operation == Quantize {
                &mut writes
            } else {
                &mut reads
            };
            (strides[port], buffers[port]) = (grid.row_bytes(), noise(grid.bytes()));
        }
        let count = shape[0] * shape[1];
        let row_bytes = shape[1] * dtype.size();
        if operation != Quantize {
            (strides[Port::Output.index()], writes[Port::Output.index()]) =
                (row_bytes, noise(shape[0] * row_bytes));
        }
        if operation != Dequantize {
            // Some steps pass every guard, tiny elements fail those of others, and tiny tiles those
            // of the rest.
            let value = |index: usize| {
                let exponent = if index % 701 > 600 {
                    -125
                } else if index % 301 == 7 {
                    -15
                } else {
                    index as i32 / 50 % 5
                };
                let code = dtype.format().encode(
                    rng.random_range(-1.0..1.0) * 2_f64.powi(exponent),
                    Cast::SATURATING,
                );
                code.to_le_bytes().into_iter().take(dtype.size())
            };
            (strides[Port::Input.index()], reads[Port::Input.index()]) =
                (row_bytes, (0..count).flat_map(value).collect());
        }
        Self {
            spec,
            layout,
            strides,
            reads,
            writes,
        }
    }

    fn run(&self, engine: &dyn Engine) -> Buffers {
        self.run_at(engine, 1, 0)
    }

    /// The outputs start `offset` bytes into a cache line.
    fn run_at(&self, engine: &dyn Engine, threads: usize, offset: usize) -> Buffers {
        let mut outputs = self.writes.each_ref().map(|bytes| {
            let mut placed = Vec::<u8>::with_capacity(bytes.len() + 2 * CACHE_LINE);
            placed.resize(placed.as_ptr().align_offset(CACHE_LINE) + offset, 0);
            let start = placed.len();
            placed.extend(bytes);
            (placed, start)
        });
        let reads = self.reads.each_ref().map(|bytes| bytes[..].into());
        let writes = outputs
            .each_mut()
            .map(|(bytes, start)| (&mut bytes[*start..]).into());
        let job = Job {
            layout: &self.layout,
            reads,
            writes,
            strides: self.strides,
            seed: SEED,
            origin: ORIGIN,
            threads: Some(threads),
            groups: None,
        };
        engine.run(job, None).unwrap();
        outputs.map(|(mut bytes, start)| bytes.split_off(start))
    }

    fn expected(&self) -> Buffers {
        self.run(&*Backend::Reference.compile(&self.spec).unwrap())
    }
}

fn assert_matches_the_reference(instructions: Instructions, target: CpuTarget) {
    let builder = |(recipe, operation, dtype): (&str, _, _)| {
        Kernel::builder(&recipe.parse().unwrap(), operation, dtype)
    };
    let plain = KERNELS.map(|kernel| (builder(kernel), [[4, 4352], [5, 2251], [2, 3]]));
    let fused = FUSED.map(|(kernel, outputs, layout)| {
        (
            builder(kernel).outputs(outputs).scale_layout(layout),
            [[4, 4352], [277, 139], [2, 3]],
        )
    });
    let mut offsets = [0, 0, 16, 1].into_iter().cycle();
    for (kernel, shapes) in plain.into_iter().chain(fused) {
        let cases = shapes.map(|shape| Case::new(kernel.spec(), shape));
        let engine =
            Native::new(&cases[0].spec, Compiler::Llvm(instructions, target.clone())).unwrap();
        for (case, offset) in cases.iter().zip(offsets.by_ref()) {
            assert!(
                case.run_at(&engine, 1, offset) == case.expected(),
                "{kernel:?} on {target:?}, {} columns",
                case.layout.columns()
            );
        }
    }
}

#[test]
fn streaming_stores_write_the_same_bytes_at_any_alignment() {
    assert_matches_the_reference(
        Instructions::of_host(),
        CpuTarget {
            streams_from: Some(0),
            ..Instructions::of_host().target()
        },
    );
}

#[test]
fn loops_for_64_byte_registers_match_the_reference() {
    assert_matches_the_reference(
        Instructions::of_host(),
        CpuTarget {
            register_bytes: 64,
            streams_from: Some(0),
            ..Instructions::of_host().target()
        },
    );
}

#[test]
fn portable_instructions_match_the_reference() {
    assert_matches_the_reference(Instructions::Portable, Instructions::Portable.target());
}

#[test]
fn sse_instructions_match_the_reference() {
    if Instructions::of_host().are_x86() {
        assert_matches_the_reference(Instructions::Sse41, Instructions::Sse41.target());
    }
}

#[test]
fn transposed_rows_are_the_same_whether_streamed_or_not() {
    let target = CpuTarget {
        streams_from: Some(0),
        ..Instructions::of_host().target()
    };
    for recipe in ["mxfp8", "mxfp4"] {
        let spec = spec_of(recipe, Quantize, Outputs::Transposed);
        let engine = Native::new(
            &spec,
            Compiler::Llvm(Instructions::of_host(), target.clone()),
        )
        .unwrap();
        let case = Case::new(&spec, [256, 100]);
        let expected = case.expected();
        for offset in [0, 16] {
            assert!(
                case.run_at(&engine, 1, offset) == expected,
                "{recipe} at {offset}"
            );
        }
    }
}

fn spec_of(recipe: &str, operation: Operation, outputs: Outputs) -> Spec {
    let builder = Kernel::builder(&recipe.parse().unwrap(), operation, Bf16);
    builder.outputs(outputs).spec().clone()
}

/// An engine that moves from Cranelift's code for `first` to LLVM's for `second` after one piece.
fn switching(first: &Spec, second: Spec) -> Native {
    let mut engine = Native::new(first, Compiler::Cranelift).unwrap();
    engine.general.successor = Some(Successor::new(
        Duration::ZERO,
        Box::new(move |cell| {
            cell.get_or_init(|| Compiler::llvm().code(&second, GENERAL).unwrap().unwrap());
        }),
    ));
    engine
}

#[test]
fn a_call_that_moves_to_llvm_halfway_gives_the_same_bytes() {
    let cases = [
        ("mxfp4", Dequantize, Outputs::Rows, [1, 1_000_003], 1),
        (
            "torchao/float8-128x128",
            Quantize,
            Outputs::Rows,
            [130, 9001],
            2,
        ),
        (
            "torchao/float8-per-row",
            FakeQuantize,
            Outputs::Rows,
            [301, 3001],
            1,
        ),
        // These move while they reduce the tensor.
        ("nvfp4", Quantize, Outputs::Rows, [400, 3001], 1),
        (
            "search/nvfp4-four-over-six",
            Quantize,
            Outputs::Transposed,
            [1100, 1100],
            1,
        ),
    ];
    for (recipe, operation, outputs, shape, threads) in cases {
        let spec = spec_of(recipe, operation, outputs);
        let case = Case::new(&spec, shape);
        let expected = case.run(&Native::new(&spec, Compiler::Cranelift).unwrap());
        let engine = switching(&spec, spec.clone());
        assert!(case.run_at(&engine, threads, 0) == expected, "{recipe}");
        assert!(engine.has_moved_to_llvm());
    }
}

#[test]
fn the_rest_of_a_call_runs_on_the_new_code() {
    let [ones, twos] = [1, 2].map(|code| {
        let recipe = format!("recipe r {{ format: int8, element: x * 0 + {code} }}");
        spec_of(&recipe, Quantize, Outputs::Rows)
    });
    let outputs = Case::new(&ones, [1, 1 << 20]).run(&switching(&ones, twos));
    let mut codes = outputs[Port::Part(Part::Codes).index()].clone();
    codes.dedup();
    assert_eq!(codes, [1, 2]);
}

#[test]
fn code_for_narrow_tensors_is_compiled_once_enough_rows_have_come() {
    for (recipe, has_code) in [
        ("mxfp4", true),
        ("recipe r { format: e2m1, rounding: stochastic }", false),
    ] {
        let spec = spec_of(recipe, Quantize, Outputs::Rows);
        let engine = Native::new(&spec, Compiler::Cranelift).unwrap();
        let case = Case::new(&spec, [NARROW_ROWS_TO_COMPILE / 2, 1]);
        let first = case.run(&engine);
        assert!(engine.narrow.get().is_none());
        assert!(case.run(&engine) == first);
        assert_eq!(engine.narrow.get().is_some(), has_code, "{recipe}");
    }
}

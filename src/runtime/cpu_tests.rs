//! Kernels for other CPUs than this one, against the reference evaluator. The shared suites check
//! this one's.

use narrowcast_ir::internal::{Port, Signature};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::engine::{Engine, Job};
use super::native::Native;
use crate::Dtype::{Bf16, F16, F32};
use crate::Operation::{Dequantize, FakeQuantize, Quantize};
use crate::emit::mlir::cpu::Instructions;
use crate::emit::mlir::host::jit;
use crate::schedule::cpu::CpuTarget;
use crate::spec::Spec;
use crate::{Backend, Cast, Dtype, Kernel, Layout, Operation, Outputs, ScaleLayout};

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
const FUSED: [((&str, Operation, Dtype), Outputs, ScaleLayout); 4] = [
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
        let mut outputs = self.writes.clone();
        let reads = self.reads.each_ref().map(|bytes| bytes[..].into());
        let writes = outputs.each_mut().map(|bytes| bytes.as_mut_slice().into());
        let job = Job {
            layout: &self.layout,
            reads,
            writes,
            strides: self.strides,
            seed: SEED,
            origin: ORIGIN,
            threads: Some(1),
            groups: None,
        };
        engine.run(job, None).unwrap();
        outputs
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
    for (kernel, shapes) in plain.into_iter().chain(fused) {
        let cases = shapes.map(|shape| Case::new(kernel.spec(), shape));
        let engine = Native::new(&cases[0].spec, &target, |functions, wanted| {
            jit(functions, wanted, instructions)
        })
        .unwrap();
        for case in cases {
            assert!(
                case.run(&engine) == case.expected(),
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

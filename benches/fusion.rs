//! What a scale layout costs, and what fusing gains, on one thread and 256 MiB of bf16.
//!
//! Both sides run in turns, and each figure is the median ratio of two neighbouring runs. An
//! argument keeps only the rows that contain it.

mod support;

use std::collections::HashMap;

use anyhow::{Result, ensure};
use narrowcast::{
    Backend, Dtype, Kernel, KernelBuilder, Operation, Outputs, Part, Parts, Per, Recipe,
    RunOptions, ScaleLayout, Tensor, TensorMut, bf16,
};
use rand::{RngExt, SeedableRng};
use support::race;

const SHAPE: [usize; 2] = [32768, 4096];

const LAYOUTS: [(&str, ScaleLayout); 7] = [
    ("mxfp8", ScaleLayout::Blocked128x4),
    ("nvfp4", ScaleLayout::Blocked128x4),
    ("mxfp8", ScaleLayout::DeepGemm),
    ("torchao/float8-1x128", ScaleLayout::DeepGemm),
    ("mxfp8", ScaleLayout::Amd),
    ("mxfp4", ScaleLayout::Blocked128x4),
    ("mxfp4", ScaleLayout::Amd),
];
const BOTH_WAYS: [(&str, Outputs); 7] = [
    ("mxfp8", Outputs::Columns),
    ("mxfp8", Outputs::Transposed),
    ("torchao/float8-1x128", Outputs::Transposed),
    ("torchao/float8-128x128", Outputs::Transposed),
    ("transformer-engine/nvfp4-16x16", Outputs::Transposed),
    ("transformer-engine/nvfp4-inputs", Outputs::Transposed),
    ("transformer-engine/nvfp4-gradients", Outputs::Transposed),
];
const RMS_NORM: &str = "input skip per element, input weight per column, output hidden per element = input + skip, \
    x: rms_norm(hidden, 1e-6) * weight";
/// A name, the fields, and the preset that they are added to.
const BEFORE_THE_CAST: [(&str, &str, &str); 8] = [
    (
        "silu(gate) * up",
        "input up per element, x: silu(input) * up",
        "mxfp8",
    ),
    ("gelu_tanh", "x: gelu_tanh(input)", "torchao/float8-1x128"),
    (
        "smoothing",
        "input smoothing per column, x: input * smoothing",
        "torchao/int8-per-row",
    ),
    ("residual, rms_norm", RMS_NORM, "torchao/float8-rowwise"),
    (
        "hadamard(16)",
        "rotation: hadamard(+++-+------+-+--)",
        "torchao/nvfp4-one-level",
    ),
    (
        "hadamard(16)",
        "rotation: hadamard(+++-+------+-+--)",
        "nvfp4",
    ),
    ("hadamard(32)", "rotation: hadamard(32)", "mxfp4"),
    (
        "hadamard(128)",
        "rotation: hadamard(128)",
        "torchao/float8-1x128",
    ),
];

/// A kernel with buffers for all that it writes.
struct Work {
    kernel: Kernel,
    parts: Parts<Vec<u8>>,
    outputs: HashMap<String, Vec<bf16>>,
}

/// The input, and the values of any other.
type Data<'a> = (&'a [u8], &'a [bf16]);

impl Work {
    fn new(builder: KernelBuilder, backend: Backend) -> Result<Self> {
        let kernel = builder.backend(backend).compile()?;
        let outputs = kernel
            .recipe()
            .extras(Dtype::Bf16)
            .iter()
            .filter(|extra| extra.is_output);
        let outputs = outputs
            .map(|extra| (extra.name.clone(), vec![bf16::ZERO; SHAPE[0] * SHAPE[1]]))
            .collect();
        Ok(Self {
            parts: Parts::allocate(&kernel.layout(&SHAPE)?)?,
            kernel,
            outputs,
        })
    }

    fn run(&mut self, (input, other): Data) -> Result<()> {
        let mut call = self.kernel.call();
        for extra in self
            .kernel
            .recipe()
            .extras(Dtype::Bf16)
            .iter()
            .filter(|extra| !extra.is_output)
        {
            let shape = if extra.per == Per::Element {
                &SHAPE[..]
            } else {
                &SHAPE[1..]
            };
            call = call.input(
                &extra.name,
                Tensor::new(&other[..shape.iter().product()], shape)?,
            );
        }
        for (name, values) in &mut self.outputs {
            call = call.output(name, TensorMut::new(values, &SHAPE)?);
        }
        let input = Tensor::from_bytes(input, Dtype::Bf16, &SHAPE)?;
        Ok(call.quantize_into(
            input,
            self.parts.as_mut_slices(),
            &RunOptions::new().threads(1).seed(0),
        )?)
    }

    fn part(&self, part: Part) -> &[u8] {
        self.parts.get(part).map_or(&[], |bytes| bytes)
    }
}

fn quantizer(recipe: &Recipe) -> KernelBuilder {
    Kernel::builder(recipe, Operation::Quantize, Dtype::Bf16)
}

fn layout(preset: &str, layout: ScaleLayout, backend: Backend, data: Data) -> Result<[f64; 3]> {
    let builder = quantizer(&Recipe::preset(preset)?);
    let mut laid_out = Work::new(builder.clone().scale_layout(layout), backend)?;
    let mut plain = Work::new(builder, backend)?;
    let times = race(|| laid_out.run(data), || plain.run(data))?;
    ensure!(
        laid_out.part(Part::Codes) == plain.part(Part::Codes),
        "the codes differ"
    );
    Ok(times)
}

fn both_ways(preset: &str, second: Outputs, backend: Backend, data: Data) -> Result<[f64; 3]> {
    let both = if second == Outputs::Columns {
        Outputs::RowsAndColumns
    } else {
        Outputs::RowsAndTransposed
    };
    let work = |outputs| {
        Work::new(
            quantizer(&Recipe::preset(preset)?).outputs(outputs),
            backend,
        )
    };
    let mut fused = work(both)?;
    let mut rows = work(Outputs::Rows)?;
    let mut columns = work(second)?;
    let times = race(
        || fused.run(data),
        || rows.run(data).and_then(|()| columns.run(data)),
    )?;
    let is_same =
        |part: &Part| [rows.part(*part), columns.part(*part)].contains(&fused.part(*part));
    ensure!(Part::ALL.iter().all(is_same), "the parts differ");
    Ok(times)
}

fn before_the_cast(fields: &str, preset: &str, backend: Backend, data: Data) -> Result<[f64; 3]> {
    let work = |text: &str| Work::new(quantizer(&Recipe::parse(text)?), backend);
    let cast = Recipe::preset(preset)?.to_string();
    let mut fused = work(&cast.replacen('{', &format!("{{ {fields},"), 1))?;
    let mut wide = work(&format!(
        "recipe wide {{ {fields}, format: bf16, overflow: ieee }}"
    ))?;
    let mut cast = work(&cast)?;
    let separate = || {
        wide.run(data)
            .and_then(|()| cast.run((wide.part(Part::Codes), data.1)))
    };
    let times = race(|| fused.run(data), separate)?;
    ensure!(fused.parts == cast.parts, "the parts differ");
    Ok(times)
}

fn main() -> Result<()> {
    let mut random = rand_pcg::Pcg64::seed_from_u64(0);
    let mut normal = || bf16::from_f32(random.sample(rand_distr::StandardNormal));
    // The same few MiB over and over: making them all would take longer than a row's runs.
    let [input, other] = [(); 2].map(|()| {
        (0..512 * SHAPE[1])
            .map(|_| normal())
            .collect::<Vec<_>>()
            .repeat(SHAPE[0] / 512)
    });
    let data = (bytemuck::cast_slice(&input), &other[..]);
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with("--"))
        .collect();

    println!(
        "{:<72} {:>9} {:>12} {:>6}",
        "", "Fused, ms", "Without, ms", "Ratio"
    );
    for &backend in
        &[Backend::Cranelift, Backend::Llvm][..if cfg!(feature = "mlir") { 2 } else { 1 }]
    {
        let row = |name: String, measure: &dyn Fn() -> Result<[f64; 3]>| -> Result<()> {
            let name = format!("{backend:<10} {name}");
            if wanted.iter().all(|word| name.contains(word)) {
                let [fused, without, ratio] = measure()?;
                println!("{name:<72} {fused:>9.1} {without:>12.1} {ratio:>6.2}");
            }
            Ok(())
        };
        for (preset, order) in LAYOUTS {
            row(format!("layout {order}, {preset}"), &|| {
                layout(preset, order, backend, data)
            })?;
        }
        for (preset, second) in BOTH_WAYS {
            row(format!("rows+{second}, {preset}"), &|| {
                both_ways(preset, second, backend, data)
            })?;
        }
        for (name, fields, preset) in BEFORE_THE_CAST {
            row(format!("{name}, then {preset}"), &|| {
                before_the_cast(fields, preset, backend, data)
            })?;
        }
    }
    Ok(())
}

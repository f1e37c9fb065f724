//! The JSON beside a CPU's object. `docs/manifest.md` describes the format.

use narrowcast_ir::Extent;
use narrowcast_ir::internal::{Port, Signature};
use serde::Serialize;

use super::header::format_of;
use crate::abi::{self, Buffer};
use crate::emit::machine::{Machine, X86Level};
use crate::emit::standalone::Standalone;
use crate::manifest::{ExtraEntry, Fingerprint, VERSION, signed};
use crate::schedule::cpu::args::{MIN_ELEMENTS_PER_TASK, PhaseKind};
use crate::schedule::cpu::entry::{Exports, MAX_REDUCE_UNITS, Scheduled};
use crate::spec::Spec;

#[derive(Serialize)]
struct Manifest {
    version: u64,
    recipe: String,
    input: &'static str,
    output: &'static str,
    packing: &'static str,
    scale_layout: &'static str,
    outputs: &'static str,
    grouped: bool,
    extras: Vec<ExtraEntry>,
    target: String,
    code: Fingerprint,
    /// The fields that only a CPU target has.
    cpu: Cpu,
}

#[derive(Serialize)]
struct Cpu {
    name: String,
    backend: &'static str,
    arguments: Vec<Argument>,
    buffers: Vec<Array>,
    #[serde(flatten)]
    lowest: Level,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    higher_levels: Vec<Level>,
}

#[derive(Serialize)]
struct Level {
    level: Option<&'static str>,
    features: Vec<&'static str>,
    operations: Vec<Operation>,
}

#[derive(Serialize)]
struct Argument {
    name: &'static str,
    #[serde(rename = "type")]
    c_type: String,
    offset: usize,
}

#[derive(Serialize)]
struct Array {
    name: String,
    number: i32,
    format: String,
    entry_bits: u32,
    /// The rows and columns of the elements that share an entry.
    covers: [Option<usize>; 2],
    transposed: bool,
    /// The multiples to which the array's rows and columns are padded.
    padding: [usize; 2],
}

#[derive(Serialize)]
struct Operation {
    operation: &'static str,
    function: String,
    buffers: Vec<String>,
    phases: Vec<Phase>,
}

#[derive(Serialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
enum Phase {
    Reduce {
        least_elements: usize,
        most_units: usize,
    },
    Combine,
    Main {
        unit: [Option<usize>; 2],
        joins_rows_at: Option<usize>,
    },
    Groups,
}

pub(super) fn write(kernel: &Standalone, object: &[u8]) -> String {
    let operations = &kernel.exports().operations;
    let machine = kernel.machine();
    let specs: Vec<&Spec> = operations.iter().map(|operation| operation.spec).collect();
    let spec = specs[0];
    let Signature {
        recipe,
        input,
        output,
        outputs,
        ..
    } = &specs[0].signature;
    let argument = |field: &abi::Field| Argument {
        name: field.name,
        c_type: format!("{}{}", field.c_type.trim_end(), field.c_suffix()),
        offset: machine.platform().width().offset(field.offset),
    };
    signed(Manifest {
        version: VERSION,
        recipe: recipe.to_string(),
        input: input.name(),
        output: output.name(),
        packing: spec.packing.name(),
        scale_layout: spec.scale_layout.name(),
        outputs: outputs.name(),
        grouped: spec.is_grouped,
        extras: ExtraEntry::list(recipe.extras_for(*input, *outputs)),
        target: machine.triple.to_string(),
        code: Fingerprint::of(object),
        cpu: Cpu {
            name: kernel.exports().name.to_string(),
            backend: kernel.generator.backend().name(),
            arguments: abi::FIELDS.iter().map(argument).collect(),
            buffers: Spec::ports_of(&specs)
                .into_iter()
                .filter_map(array)
                .collect(),
            lowest: level((kernel.exports(), machine)),
            higher_levels: kernel
                .levels
                .iter()
                .zip(kernel.machines)
                .skip(1)
                .map(level)
                .collect(),
        },
    })
}

fn level((exports, machine): (&Exports, &Machine)) -> Level {
    Level {
        level: machine.processor.x86_level().map(X86Level::name),
        features: machine.features(),
        operations: exports.operations.iter().map(operation).collect(),
    }
}

/// An extent's size, or `None` for the whole dimension.
fn size(extent: Extent) -> Option<usize> {
    if let Extent::Fixed(size) = extent {
        Some(size)
    } else {
        None
    }
}

/// A stored field goes by its own name.
fn name_of(spec: &Spec, port: Port) -> String {
    match port {
        Port::Part(part) => spec.signature.recipe.part_name(part).to_owned(),
        _ => port.to_string(),
    }
}

fn array((port, spec): (Port, &Spec)) -> Option<Array> {
    let placement = spec.placement(port)?;
    Some(Array {
        name: name_of(spec, port),
        number: Buffer::of(port) as i32,
        format: match spec.block_layout() {
            Some(layout) if placement.is_blocks => layout.name.to_owned(),
            _ => format_of(spec, port)?.to_string(),
        },
        entry_bits: placement.entry_bits,
        covers: placement.covers().map(size),
        transposed: placement.is_transposed,
        padding: placement.order().padding,
    })
}

fn operation(scheduled: &Scheduled) -> Operation {
    let Scheduled {
        spec,
        kernel,
        function,
        ..
    } = scheduled;
    let phase = |kind: &PhaseKind| match kind {
        PhaseKind::Reduce => Phase::Reduce {
            least_elements: MIN_ELEMENTS_PER_TASK,
            most_units: MAX_REDUCE_UNITS,
        },
        PhaseKind::Combine => Phase::Combine,
        PhaseKind::Main => Phase::Main {
            unit: [kernel.unit().rows, kernel.unit().columns].map(size),
            joins_rows_at: kernel.joinable().map(|joinable| joinable.multiple),
        },
    };
    Operation {
        operation: spec.signature.operation.name(),
        function: function.clone(),
        buffers: spec
            .ports()
            .into_iter()
            .map(|port| name_of(spec, port))
            .collect(),
        phases: if spec.is_grouped {
            vec![Phase::Groups]
        } else {
            kernel.phases().iter().map(phase).collect()
        },
    }
}

//! The JSON beside a CPU's object. `docs/manifest.md` describes the format.

use narrowcast_ir::Extent;
use narrowcast_ir::internal::{Port, Signature};
use serde::Serialize;

use super::header::format_of;
use crate::abi::{self, Buffer};
use crate::backend::Spec;
use crate::backend::entry::{MAX_SURVEY_UNITS, Scheduled};
use crate::backend::native::{MIN_ELEMENTS_PER_TASK, PhaseKind, joinable};
use crate::backend::standalone::Standalone;
use crate::machine::Processor;
use crate::manifest::{Fingerprint, VERSION, signed};

#[derive(Serialize)]
struct Manifest {
    version: u64,
    recipe: String,
    input: &'static str,
    output: &'static str,
    packing: &'static str,
    target: String,
    code: Fingerprint,
    /// All that only a CPU target has.
    cpu: Cpu,
}

#[derive(Serialize)]
struct Cpu {
    name: String,
    backend: &'static str,
    level: Option<&'static str>,
    features: Vec<&'static str>,
    arguments: Vec<Argument>,
    buffers: Vec<Array>,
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
    Reduce { least_elements: usize, most_units: usize },
    Combine,
    Main { unit: [Option<usize>; 2], joins_rows_at: Option<usize> },
}

pub(super) fn write(kernel: &Standalone, object: &[u8]) -> String {
    let (operations, machine) = (&kernel.exports.operations, kernel.machine);
    let spec = operations[0].spec;
    let Signature { recipe, input, output, .. } = &spec.signature;
    let ports =
        Port::all().filter(|port| operations.iter().any(|operation| operation.spec.ports().contains(port)));
    let argument = |field: &abi::Field| Argument {
        name: field.name,
        c_type: format!("{}{}", field.c_type.trim_end(), field.c_suffix()),
        offset: field.offset,
    };
    signed(Manifest {
        version: VERSION,
        recipe: recipe.to_string(),
        input: input.name(),
        output: output.name(),
        packing: spec.packing.name(),
        target: machine.triple.to_string(),
        code: Fingerprint::of(object),
        cpu: Cpu {
            name: kernel.exports.name.to_string(),
            backend: kernel.generator.backend().name(),
            level: if let Processor::X86(level) = machine.processor { Some(level.name()) } else { None },
            features: machine.features(),
            arguments: abi::FIELDS.iter().map(argument).collect(),
            buffers: ports.filter_map(|port| array(spec, port)).collect(),
            operations: operations.iter().map(operation).collect(),
        },
    })
}

/// `None` is the whole extent.
fn size(extent: Extent) -> Option<usize> {
    if let Extent::Fixed(size) = extent { Some(size) } else { None }
}

fn array(spec: &Spec, port: Port) -> Option<Array> {
    use narrowcast_ir::internal::Level;
    let tile = spec.signature.recipe.tile();
    Some(Array {
        name: port.to_string(),
        number: Buffer::of(port) as i32,
        format: format_of(spec, port)?.to_string(),
        entry_bits: spec.entry_bits(port),
        covers: match port.level() {
            Level::Element => [Some(1); 2],
            Level::Tile => [tile.rows, tile.columns].map(size),
            Level::Tensor | Level::Constant => [None; 2],
        },
    })
}

fn operation(scheduled: &Scheduled) -> Operation {
    let (Scheduled { spec, schedule, function }, panel) = (scheduled, scheduled.schedule.panel);
    let phase = |kind: &PhaseKind| match kind {
        PhaseKind::Reduce => {
            Phase::Reduce { least_elements: MIN_ELEMENTS_PER_TASK, most_units: MAX_SURVEY_UNITS }
        }
        PhaseKind::Combine => Phase::Combine,
        PhaseKind::Main => Phase::Main {
            unit: [size(panel.height), size(panel.tile_width).map(|width| width * panel.tiles)],
            joins_rows_at: joinable(spec, schedule).map(|(_, multiple)| multiple),
        },
    };
    Operation {
        operation: spec.signature.operation.name(),
        function: function.clone(),
        buffers: spec.ports().iter().map(Port::to_string).collect(),
        phases: scheduled.phases().iter().map(phase).collect(),
    }
}

//! A kernel's C header.

use std::fmt::{Display, Write};

use narrowcast_ir::internal::Port;
use narrowcast_ir::{Format, Operation, Per};

use crate::abi::Width;
use crate::emit::machine::Processor;
use crate::emit::standalone::{Generator, Standalone};
use crate::manifest::direction;
use crate::name::Name;
use crate::schedule::cpu::StackUse;
use crate::schedule::cpu::args::MIN_ELEMENTS_PER_TASK;
use crate::schedule::cpu::entry::MAX_PLACES;
use crate::spec::Spec;
use crate::{Recipe, ScaleLayout, abi};

/// What every kernel's header has around its own `includes` and `declarations`. `specs` is not
/// empty.
pub(super) fn header(
    name: &Name,
    target: impl Display,
    width: Width,
    specs: &[&Spec],
    includes: &str,
    declarations: &str,
) -> String {
    // Canonical recipe text has no backslash, so each of its lines stays within its comment.
    let recipe: String = specs[0]
        .signature
        .recipe
        .to_string()
        .lines()
        .map(|line| format!("//     {line}\n"))
        .collect();
    let ports = Spec::ports_of(specs);
    let buffer = |&(port, spec): &(Port, &Spec)| {
        let field = abi::member(port);
        format!("//     {field:<21}{}\n", content(spec, port))
    };
    let buffers: String = ports.iter().map(buffer).collect();
    let extras = extra_numbers(name, specs) + &field_numbers(name, &specs[0].signature.recipe);
    let groups = if specs[0].is_grouped {
        "//\n// `groups` and `group_ends` may cut the rows into groups. Each is quantized as a tensor of its own, and in\n\
         // every buffer they follow each other. All share an input per column.\n"
    } else {
        ""
    };
    format!(
        "// {name}: a kernel for {target}, written by narrowcast {version} from this recipe.\n//\n{recipe}//\n\
         // Its buffers are little-endian, and row-major unless a layout is named. None may overlap one that is written.\n\
         //\n{buffers}{groups}\n\
         #ifndef NARROWCAST_KERNEL_{name}\n#define NARROWCAST_KERNEL_{name}\n\n{includes}{abi}\n{extras}\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{declarations}\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n",
        version = env!("CARGO_PKG_VERSION"),
        abi = abi::c_declarations_for(width),
    )
}

fn extra_numbers(name: &Name, specs: &[&Spec]) -> String {
    let extras = specs
        .iter()
        .map(|spec| spec.signature.extras())
        .find(|extras| !extras.is_empty());
    extras.map_or_else(String::new, |extras| {
        let numbers = extras.iter().enumerate();
        let lines: Vec<_> = numbers.map(|(number, extra)| format!("    {name}_extra_{} = {number}", extra.name)).collect();
        format!(
            "// Places in `extras` and `extra_strides`. To ask for a size, add NARROWCAST_EXTRA_0.\nenum {{\n{}\n}};\n\n",
            lines.join(",\n")
        )
    })
}

fn field_numbers(name: &Name, recipe: &Recipe) -> String {
    let lines = Vec::from_iter(
        recipe
            .fields()
            .zip(0..)
            .map(|((field, _), number)| format!("    {name}_field_{field} = {number}")),
    );
    if lines.is_empty() {
        return String::new();
    }
    format!(
        "// Places in `fields`. To ask for a size, add NARROWCAST_FIELD_0.\nenum {{\n{}\n}};\n\n",
        lines.join(",\n")
    )
}

pub(super) fn format_of(spec: &Spec, port: Port) -> Option<Format> {
    match port {
        Port::Input => Some(spec.signature.input.into()),
        Port::Output => Some(spec.signature.output.into()),
        Port::Part(part) => spec
            .signature
            .definition()
            .part(part.of_rows())
            .map(|stored| stored.format.clone()),
        Port::Extra(number) => spec
            .signature
            .extras()
            .get(number)
            .map(|extra| extra.dtype.into()),
        Port::Handed(_) | Port::Keys(_) | Port::RowLength => None,
    }
}

/// What a port of the operation holds.
pub(super) fn content(spec: &Spec, port: Port) -> String {
    let Some(placement) = spec.placement(port) else {
        return String::new();
    };
    if let Some(layout) = spec.block_layout().filter(|_| placement.is_blocks) {
        let (name, bytes, elements) = (layout.name, layout.bytes(), layout.elements);
        return format!("ggml's {name} in {bytes} bytes for each {elements} elements of a row");
    }
    let bits = placement.entry_bits;
    let [rows, columns] = placement.covers();
    let owner = match placement.per {
        Per::Tile => format!("each {rows} x {columns} tile"),
        Per::Tensor if spec.is_grouped => "each group".to_owned(),
        Per::Tensor => "the tensor".to_owned(),
        other => format!("each {other}"),
    };
    let mut order = String::new();
    if placement.is_transposed && placement.per != Per::Tensor {
        order += ", transposed";
    }
    if placement.scale_layout != ScaleLayout::RowMajor {
        _ = write!(order, ", in the layout {}", placement.scale_layout);
    }
    if bits < 8 {
        order += ", low bits first, with each row starting on a byte";
    }
    let title = match port {
        Port::Extra(number) => {
            let extra = &spec.signature.extras()[number];
            format!("the {} `{}`: ", direction(extra), extra.name)
        }
        Port::Part(part) if part.field_number().is_some() => {
            format!("the field `{}`: ", spec.signature.recipe.part_name(part))
        }
        _ => String::new(),
    };
    let format = match format_of(spec, port) {
        Some(Format::Codebook(_)) | None => "a code".to_owned(),
        Some(format) => format.to_string(),
    };
    format!("{title}{format} in {bits} bits for {owner}{order}")
}

/// The header of a CPU kernel. `stacks` has an entry for each operation.
pub(super) fn for_cpu(kernel: &Standalone, stacks: &[StackUse]) -> String {
    let name = kernel.exports().name;
    let operations = &kernel.exports().operations;
    let machine = kernel.machine();
    let higher = kernel.machines[1..]
        .iter()
        .filter_map(|own| own.processor.x86_level());
    let target = higher.fold(machine.to_string(), |text, level| {
        format!("{text} or {level}")
    });
    let level = if machine.processor.x86_level().is_some() {
        format!(
            "// The level whose code runs on this CPU, such as 3 for x86-64-v3, or NARROWCAST_ERROR_UNSUPPORTED_CPU. It is the\n\
             // best that both the kernel and the CPU have. Units and the workspace's size may depend on it.\n\
             int {name}_x86_level(void);\n\n"
        )
    } else {
        String::new()
    };
    let mut text = format!(
        "// A call runs in the default floating-point mode, and then restores the thread's. So flushing subnormals to zero,\n\
         // as a program does that is linked with -Ofast or -ffast-math, changes no byte.\n\n\
         // NARROWCAST_OK if this CPU can run the kernel, and else NARROWCAST_ERROR_UNSUPPORTED_CPU. A call that would run\n\
         // the kernel makes this check itself.\n\
         int {name}_check_cpu(void);\n\n{level}\
         // The size of a buffer, such as NARROWCAST_CODES, for the shape, the groups and its own stride in `args`. It is 0\n\
         // if the kernel has no such buffer, and negative for an error.\n\
         int64_t {name}_bytes(const narrowcast_args *args, int buffer);\n\n\
         // An operation's first function does all of it on the calling thread. To share it among your own threads, set\n\
         // `workspace`, and take the phases in turn: `_units` counts a phase's units, or is negative for an error, and\n\
         // `_range` runs those from `begin` up to `end`. Ranges of one phase may run at once and in any order, with the same\n\
         // `args`. All must return before the next phase starts.\n\
         //\n\
         // A call takes at most `_stack_bytes` of its thread's stack. If `workspace` is set, a fused kernel keeps its blocks\n\
         // there, and takes at most `_stack_bytes_with_workspace`. The workspace then has room for one call for each\n\
         // {MIN_ELEMENTS_PER_TASK} elements, up to {MAX_PLACES}, and further calls that share it wait their turn.\n"
    );
    if machine.processor == Processor::Riscv64 && kernel.generator != Generator::Cranelift {
        text += "// Both leave out spilled vector registers, whose size depends on the CPU.\n";
    }
    for (
        operation,
        StackUse {
            without_workspace,
            with_workspace,
        },
    ) in operations.iter().zip(stacks)
    {
        let function = &operation.function;
        let phases = operation.phase_count();
        let summary = match operation.spec.signature.operation {
            Operation::Quantize => "From `input` to the quantized buffers",
            Operation::Dequantize => "From the quantized buffers to `output`",
            _ => "From `input` to `output`, as if quantized and dequantized",
        };
        _ = write!(
            text,
            "\n// {summary}.\n\
             int {function}(const narrowcast_args *args);\n\
             enum {{ {function}_phases = {phases} }};\n\
             enum {{ {function}_stack_bytes = {without_workspace} }};\n\
             enum {{ {function}_stack_bytes_with_workspace = {with_workspace} }};\n\
             int64_t {function}_units(const narrowcast_args *args, int phase);\n\
             int {function}_range(const narrowcast_args *args, int phase, int64_t begin, int64_t end);\n"
        );
    }
    let specs: Vec<&Spec> = operations.iter().map(|operation| operation.spec).collect();
    header(name, target, machine.platform().width(), &specs, "", &text)
}

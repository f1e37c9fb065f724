//! C that loads a GPU kernel and launches it through the vendor's driver. `docs/launching.md` is
//! the guide.

mod rules;

use crate::chip::Vendor;
use crate::emit::source::c;
use crate::name::Name;
use crate::schedule::gpu::MAX_LAUNCHES;
use crate::{GpuBinary, Result};

/// The parts of a launcher that differ between vendors.
struct DriverCalls {
    calls: &'static str,
    /// The struct that a stream points to. Declaring it avoids including the vendor's header.
    stream: &'static str,
    stream_names: &'static str,
    /// The vendor's word for what a module is loaded into.
    place: &'static str,
}

const CUDA: DriverCalls = DriverCalls {
    calls: include_str!("cuda.c"),
    stream: "CUstream_st",
    stream_names: "CUstream or a cudaStream_t",
    place: "context",
};
const HIP: DriverCalls = DriverCalls {
    calls: include_str!("hip.c"),
    stream: "ihipStream_t",
    stream_names: "hipStream_t",
    place: "device",
};

pub(super) fn header(name: &Name, binary: &GpuBinary) -> String {
    let DriverCalls {
        stream,
        stream_names,
        place,
        ..
    } = driver(binary);
    let own = [
        ("STREAM", stream),
        ("STREAM_NAMES", stream_names),
        ("PLACE", place),
    ];
    let declarations = fill(include_str!("interface.h"), name, binary, &own);
    super::header::header(
        name,
        binary.chip(),
        crate::abi::Width::Bits64,
        &[binary.spec()],
        "",
        &declarations,
    )
}

pub(super) fn source(name: &Name, binary: &GpuBinary) -> Result<String> {
    let [sizes, work] = rules::functions(binary.plan(), binary.spec())?;
    let symbols: String = binary
        .plan()
        .entries()
        .map(|entry| format!("    \"{}\",\n", entry.symbol()))
        .collect();
    let own = [
        ("WORDS", &*binary.plan().words().to_string()),
        ("MOST_LAUNCHES", &MAX_LAUNCHES.to_string()),
        ("SYMBOLS", &symbols),
        ("DRIVER", driver(binary).calls),
        (
            "RULES",
            &format!("{}\n{}", c::on_words(&sizes)?, c::on_words(&work)?),
        ),
        ("EXTENSION", binary.code_extension()),
        ("CODE", &words(binary.code())),
    ];
    Ok(fill(include_str!("launcher.c"), name, binary, &own))
}

fn driver(binary: &GpuBinary) -> DriverCalls {
    match binary.chip().vendor() {
        Vendor::Nvidia => CUDA,
        Vendor::Amd => HIP,
    }
}

/// Replaces each `@KEY@`, and drops any carriage returns that a checkout added.
fn fill(template: &str, name: &Name, binary: &GpuBinary, own: &[(&str, &str)]) -> String {
    let function = name.function(binary.spec().signature.operation);
    let name = name.to_string();
    let functions = binary.plan().entries().count().to_string();
    let shared = [
        ("NAME", &*name),
        ("FUNCTION", &function),
        ("FUNCTIONS", &functions),
    ];
    let replace =
        |text: String, (key, value): &(&str, &str)| text.replace(&format!("@{key}@"), value);
    shared
        .iter()
        .chain(own)
        .fold(template.to_owned(), replace)
        .replace('\r', "")
}

/// The code as C word literals, with at least one zero byte to end PTX. Words take half the text
/// that bytes do, and compilers limit a string's length.
fn words(code: &[u8]) -> String {
    const WORDS_IN_LINE: usize = 6;
    let mut padded = code.to_vec();
    padded.resize((code.len() + 1).next_multiple_of(8), 0);
    let literal = |&bytes: &[u8; 8]| match u64::from_le_bytes(bytes) {
        0 => "0,".to_owned(),
        word => format!("{word:#x},"),
    };
    let line = |words: &[[u8; 8]]| words.iter().map(literal).collect::<String>() + "\n";
    padded
        .as_chunks()
        .0
        .chunks(WORDS_IN_LINE)
        .map(line)
        .collect()
}

//! C that loads a GPU kernel and launches it through the vendor's driver. `docs/launching.md` is the guide.
//!
//! `rules.c` has the rules of [`Plan`](crate::schedule::gpu::Plan) once more, and `buffers.c` the sizes and checks of
//! [`DeviceCall`](crate::DeviceCall). `tests/drivers/launcher_rules.rs` holds the two together.

mod plan;

use crate::GpuBinary;
use crate::chip::Vendor;
use crate::name::Name;

/// What the vendors' launchers differ in.
struct Driver {
    calls: &'static str,
    /// The struct that a stream points to. Naming it spares the header the vendor's own.
    stream: &'static str,
    stream_names: &'static str,
    /// What code is loaded into.
    place: &'static str,
}

const CUDA: Driver = Driver {
    calls: include_str!("cuda.c"),
    stream: "CUstream_st",
    stream_names: "CUstream or a cudaStream_t",
    place: "context",
};
const HIP: Driver = Driver {
    calls: include_str!("hip.c"),
    stream: "ihipStream_t",
    stream_names: "hipStream_t",
    place: "device",
};

pub(super) fn header(name: &Name, binary: &GpuBinary) -> String {
    let Driver { stream, stream_names, place, .. } = driver(binary);
    let functions = plan::FUNCTIONS.to_string();
    let own =
        [("FUNCTIONS", &*functions), ("STREAM", stream), ("STREAM_NAMES", stream_names), ("PLACE", place)];
    let declarations = fill(include_str!("interface.h"), name, binary, &own);
    super::header::header(name, binary.chip(), &[binary.spec()], "", &declarations)
}

pub(super) fn source(name: &Name, binary: &GpuBinary) -> String {
    let (plan, code) = (plan::constants(binary.plan(), binary.spec()), words(binary.code()));
    let (calls, extension) = (driver(binary).calls, binary.code_extension());
    let own = [
        ("PLAN", &*plan),
        ("DRIVER", calls),
        ("RULES", include_str!("rules.c")),
        ("BUFFERS", include_str!("buffers.c")),
        ("EXTENSION", extension),
        ("CODE", &code),
    ];
    fill(include_str!("launcher.c"), name, binary, &own)
}

fn driver(binary: &GpuBinary) -> Driver {
    match binary.chip().vendor() {
        Vendor::Nvidia => CUDA,
        Vendor::Amd => HIP,
    }
}

/// Replaces each `@KEY@`. A checkout's line ends do not reach the output.
fn fill(template: &str, name: &Name, binary: &GpuBinary, own: &[(&str, &str)]) -> String {
    let (function, name) = (name.function(binary.spec().signature.operation), name.to_string());
    let shared = [("NAME", &*name), ("FUNCTION", &function)];
    let replace = |text: String, (key, value): &(&str, &str)| text.replace(&format!("@{key}@"), value);
    shared.iter().chain(own).fold(template.to_owned(), replace).replace('\r', "")
}

/// The code and at least one zero, which ends PTX. Words take half the text that bytes do, and compilers limit a
/// string's length.
fn words(code: &[u8]) -> String {
    const WORDS_IN_LINE: usize = 6;
    let mut padded = code.to_vec();
    padded.resize((code.len() + 1).next_multiple_of(8), 0);
    let literal = |&bytes: &[u8; 8]| match u64::from_le_bytes(bytes) {
        0 => "0,".to_owned(),
        word => format!("{word:#x},"),
    };
    let line = |words: &[[u8; 8]]| words.iter().map(literal).collect::<String>() + "\n";
    padded.as_chunks().0.chunks(WORDS_IN_LINE).map(line).collect()
}

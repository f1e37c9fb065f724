//! Each command, when what it prints has nowhere to go.

use std::io::{self, PipeWriter};

use safetensors::Dtype;

use crate::checkpoint::model::{DOWN, Model};
use crate::gguf::model::Gguf;
use crate::support::Sandbox;
use crate::tensors::TensorFile;

/// In an order that works. Most also print a note or a warning.
const RUNS: [&str; 13] = [
    "quantize wide -o narrow -r warned",
    "dequantize narrow -o back",
    "checkpoint in -o out -r fp8",
    "gguf model.gguf -o small.gguf -t q8_0",
    "compare wide -r warned --html page",
    "recipes warned",
    "compile -r warned --input f32 --emit ir -o .",
    "devices",
    "bench -r warned --size 8KiB --threads 1",
    "verify -r warned --exhaustive --backend reference",
    "diff warned warned",
    "explain -r warned 1",
    "completions bash",
];

/// Only the Python package's command can do this, so here it fails.
const CALIBRATE: &str = "calibrate in --text warned -o stats";
/// This needs a GPU or the emulator, so here it fails too.
const SELFTEST: &str = "selftest --backend cranelift";

fn sandbox() -> Sandbox {
    let sandbox = Model::empty("unheard-of").layer(DOWN, [2, 2]).in_sandbox();
    sandbox.write(
        "wide",
        TensorFile::small()
            .with_bytes("f64", Dtype::F64, &[], &[0; 8])
            .bytes(),
    );
    sandbox.write("model.gguf", Gguf::small().bytes());
    sandbox.write(
        "warned",
        "recipe r { tile: [1, 32], format: e4m3, scale: f32 = amax, element: x / scale }",
    );
    sandbox
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn closed_pipe() -> PipeWriter {
    io::pipe().unwrap().1
}

#[test]
fn every_command_has_a_run() {
    let help = Sandbox::new().succeeds(&["--help"]);
    let listed = help
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = Vec::from_iter(listed.filter(|word| {
        word.starts_with(char::is_alphabetic)
            && !["help", words(CALIBRATE)[0], words(SELFTEST)[0]].contains(word)
    }));
    assert_eq!(commands, RUNS.map(|run| words(run)[0]));
}

#[test]
fn closed_pipes_change_neither_the_work_nor_the_status() {
    let sandbox = sandbox();
    let status = |run| {
        sandbox
            .command(&words(run))
            .stdout(closed_pipe())
            .stderr(closed_pipe())
            .status()
            .unwrap()
            .code()
    };
    for run in RUNS {
        assert_eq!(status(run), Some(0), "{run}");
    }
    assert_eq!(
        sandbox.listing(""),
        [
            "back",
            "in",
            "model.gguf",
            "narrow",
            "out",
            "page",
            "r.ir",
            "small.gguf",
            "warned",
            "wide"
        ]
    );
    let failures = [
        "dequantize wide -o back",
        "diff mxfp4 mxfp8",
        "recipes nvpf4",
        "quantize",
        CALIBRATE,
        SELFTEST,
    ];
    assert_eq!(failures.map(status), [1, 1, 2, 2, 1, 2].map(Some));
}

#[test]
fn a_closed_pipe_gets_no_message() {
    for run in ["recipes", "explain -r mxfp4 1", "--help"] {
        let output = Sandbox::new()
            .command(&words(run))
            .stdout(closed_pipe())
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), output.stderr),
            (Some(0), vec![]),
            "{run}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_under_standard_output_is_an_error() {
    let sandbox = sandbox();
    for run in RUNS {
        let full = std::fs::File::options()
            .write(true)
            .open("/dev/full")
            .unwrap();
        let output = sandbox.command(&words(run)).stdout(full).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(
            stderr.contains("error: cannot write to standard output: No space left"),
            "{run}: {stderr}"
        );
        assert_eq!(output.status.code(), Some(1), "{run}");
    }
}

#[test]
fn control_characters_in_names_stay_text() {
    const NAME: &str = "a\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}z";
    let layer = DOWN.replace("mlp", NAME);
    let sandbox = Model::empty(NAME).layer(&layer, [2, 2]).in_sandbox();
    sandbox.write(
        "nan",
        TensorFile::default()
            .with(NAME, &[2], &[1.0, f32::NAN])
            .bytes(),
    );
    for args in [
        &["checkpoint", "in", "-o", "out", "-r", "fp8", "--dry-run"][..],
        &[
            "checkpoint",
            "in",
            "-o",
            "out",
            "-r",
            "fp8",
            "--ignore",
            "nothing",
        ],
        &["quantize", "nan", "-o", "out", "-r", "nvfp4"],
        &["dequantize", NAME, "-o", "out"],
        &["recipes", "nvfp4", NAME],
    ] {
        let output = sandbox
            .command(args)
            .env("CLICOLOR_FORCE", "1")
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(printed.contains("2J"), "{printed:?}");
        assert!(
            !printed.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']),
            "{printed:?}"
        );
    }
}

#[test]
#[cfg(unix)]
fn json_keeps_a_name_with_control_characters() {
    const NAME: &str = "a\u{1b}\u{9b}\n";
    let sandbox = Sandbox::new();
    sandbox.write(NAME, TensorFile::small().bytes());
    let json = sandbox.succeeds(&["compare", NAME, "-r", "mxfp4", "--json"]);
    assert!(!json.contains('\u{9b}'), "{json:?}");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&json).unwrap()["file"],
        NAME
    );
}

#[test]
fn text_that_powershell_saved_reads() {
    let sandbox = sandbox();
    let save = |name, text: &str| {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        sandbox.write(
            name,
            Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
        );
    };
    save("mine.recipe", &sandbox.succeeds(&words("recipes nvfp4")));
    sandbox.succeeds(&words("diff mine.recipe nvfp4"));
    save(
        "in/config.json",
        &std::fs::read_to_string(sandbox.path("in/config.json")).unwrap(),
    );
    sandbox.succeeds(&words("checkpoint in -o out -r fp8"));

    let stored = format!(
        "{}/tests/drivers/fixtures/v1/quantize_sm_90",
        env!("CARGO_MANIFEST_DIR")
    );
    save(
        "k.json",
        &std::fs::read_to_string(format!("{stored}.json")).unwrap(),
    );
    sandbox.write("k.ptx", std::fs::read(format!("{stored}.ptx")).unwrap());
    sandbox.succeeds(&words(
        "bench --kernel k.json --backend cranelift --size 16KiB --threads 1",
    ));
}

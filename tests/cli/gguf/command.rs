//! What the command prints and writes.

use std::fs;
use std::ops::ControlFlow;

use narrowcast::FileError;
use narrowcast::gguf::Conversion;

use super::model::{F16, F32, Gguf};
use crate::support::Sandbox;

pub fn holding(model: &Gguf) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.gguf", model.bytes());
    sandbox.write("imatrix.gguf", model.imatrix().bytes());
    sandbox
}

pub fn command<'a>(mix: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    [&["gguf", "in.gguf", "-o", "out.gguf", "--type", mix], flags].concat()
}

fn output(sandbox: &Sandbox) -> Vec<u8> {
    fs::read(sandbox.path("out.gguf")).unwrap()
}

#[test]
fn a_dry_run_lists_what_a_run_writes() {
    let sandbox = holding(&Gguf::small());
    let flags = [
        "--imatrix",
        "imatrix.gguf",
        "--tensor-type",
        "blk.0.ffn=Q8_0",
    ];
    let listed = sandbox.succeeds(
        &[
            &["gguf", "in.gguf", "-t", "q4_k_m", "--dry-run"],
            &flags[..],
        ]
        .concat(),
    );
    insta::assert_snapshot!(listed);
    assert_eq!(sandbox.listing("."), ["imatrix.gguf", "in.gguf"]);

    let printed = sandbox.succeeds(&command("Q4_K_M", &flags));
    let (_, totals) = listed.split_once("would write ").unwrap();
    let (sizes, types) = totals.split_once('\n').unwrap();
    assert!(
        printed.starts_with(&format!("wrote out.gguf as {sizes} (")),
        "{printed}"
    );
    assert!(printed.ends_with(types), "{printed}");
}

#[test]
fn each_flag_is_its_method() {
    let sandbox = holding(&Gguf::small().tensor("output.weight", &[256, 3], F16));
    let plain = || Conversion::new(sandbox.path("in.gguf"), "Q4_K_M");
    let imatrix = sandbox.path("imatrix.gguf");
    let choices: [(&[&str], _); 7] = [
        (&[], plain()),
        (&["--pure"], plain().pure(true)),
        (
            &["--leave-output-tensor"],
            plain().leave_output_tensor(true),
        ),
        (
            &["--imatrix", imatrix.to_str().unwrap()],
            plain().imatrix(&imatrix),
        ),
        (
            &["--output-tensor-type=q8_0"],
            plain().output_tensor_type("q8_0"),
        ),
        (
            &["--token-embedding-type=q8_0"],
            plain().token_embedding_type("q8_0"),
        ),
        (
            &["--tensor-type=attn=q8_0"],
            plain().tensor_type("attn", "q8_0"),
        ),
    ];
    let mut files = Vec::new();
    for (flags, conversion) in choices {
        sandbox.succeeds(&command("Q4_K_M", flags));
        let file = output(&sandbox);
        conversion.run(sandbox.path("out.gguf")).unwrap();
        assert!(
            file == output(&sandbox) && !files.contains(&file),
            "{flags:?}"
        );
        files.push(file);
    }
}

#[test]
fn back_ends_and_threads_change_no_byte() {
    let sandbox = holding(&Gguf::small());
    let run = |flags: &[&str]| {
        sandbox.succeeds(&command(
            "Q5_0",
            &[&["--imatrix=imatrix.gguf"], flags].concat(),
        ));
        output(&sandbox)
    };
    let wanted = run(&["--backend=reference", "--threads=1"]);
    assert!(run(&["--backend=cranelift", "--threads=7"]) == wanted);
    if cfg!(feature = "mlir") {
        assert!(run(&["--backend=llvm"]) == wanted);
    }
}

#[test]
fn any_shard_stands_for_the_whole_model() {
    let model = Gguf::small();
    let sandbox = holding(&model);
    sandbox.succeeds(&command("Q8_0", &[]));
    let wanted = output(&sandbox);
    let shards = model.split("my model", 3);
    shards
        .iter()
        .for_each(|(name, shard)| sandbox.write(name, shard.bytes()));
    for (name, _) in &shards {
        sandbox.succeeds(&["gguf", name, "-o", "out.gguf", "-t", "Q8_0"]);
        assert!(output(&sandbox) == wanted, "{name}");
    }
}

/// llama-quantize copies the key but pads to 32 bytes, and so writes a file that it cannot read.
#[test]
fn another_alignment_is_kept() {
    let file = |file_type| {
        let mut model = Gguf::of("llama", 1, [8, 8]).number("general.alignment", 128);
        model.keys.retain(|(name, _)| name != "general.file_type");
        model.alignment = Some(128);
        let model = model
            .number("general.quantization_version", 2)
            .number("general.file_type", file_type);
        model
            .tensor("a.weight", &[5, 3], F32)
            .tensor("b.weight", &[7], F32)
    };
    let sandbox = holding(&file(1));
    sandbox.succeeds(&command("F32", &[]));
    assert!(output(&sandbox) == file(0).bytes());
}

#[test]
fn surprises_get_a_warning() {
    let model = Gguf::small().tensor("blk.0.ffn_up.weight", &[96, 2], F16);
    let sandbox = holding(&model.clone().tensor("blk.1.ffn_up.weight", &[48, 2], F16));
    sandbox.write("imatrix.gguf", Gguf::small().imatrix().bytes());
    let warnings = |mix, flags: &[&str]| sandbox.exits(0, &command(mix, flags)).stderr;
    let flags = [
        "--imatrix=imatrix.gguf",
        "--tensor-type=ffn_gate=q8_0",
        "--leave-output-tensor",
    ];
    insta::assert_snapshot!(warnings("Q4_K_M", &flags));
    assert!(warnings("F16", &["--tensor-type=ffn=q8_0"]).contains("takes no patterns"));
    assert!(warnings("Q8_0", &[]).contains("\"blk.1.ffn_up.weight\" is F16"));
    assert!(warnings("Q2_K_S", &["--dry-run"]).contains("Q2_K_S needs an imatrix"));

    let tied = holding(&Gguf::small());
    let warnings = |flags: &[&str]| tied.exits(0, &command("Q4_K_M", flags)).stderr;
    assert_eq!(warnings(&["--output-tensor-type=q8_0"]), "");
    assert!(
        warnings(&["--output-tensor-type=q8_0", "--pure"])
            .contains("no output tensor to make Q8_0")
    );
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let sandbox = holding(&Gguf::small().tensor("\x1b[2J.weight", &[48, 2], F32));
    let printed = sandbox.exits(0, &command("Q4_K_M", &["--dry-run"]));
    for text in [printed.stdout, printed.stderr] {
        assert!(
            text.contains("[2J.weight") && !text.contains('\x1b'),
            "{text}"
        );
    }
}

#[test]
fn progress_adds_up_and_can_stop_the_job() {
    let model = Gguf::small();
    let sandbox = holding(&model);
    let conversion = || Conversion::new(sandbox.path("in.gguf"), "Q8_0");
    let mut last = (0, 0);
    let count = |done, total| {
        last = (done, total);
        ControlFlow::Continue(())
    };
    conversion()
        .progress(count)
        .run(sandbox.path("out.gguf"))
        .unwrap();
    let bytes: usize = model.tensors.iter().map(|own| own.data.len()).sum();
    assert_eq!(last, (bytes as u64, bytes as u64));

    sandbox.write("out.gguf", "old");
    let stop = |done, _| {
        if done > 0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let stopped = conversion().progress(stop).run(sandbox.path("out.gguf"));
    assert!(matches!(stopped, Err(FileError::Interrupted)));
    assert_eq!(output(&sandbox), b"old");
    assert_eq!(
        sandbox.listing("."),
        ["imatrix.gguf", "in.gguf", "out.gguf"]
    );
}

/// A model with a tensor of 512 MiB, which takes no room on disk.
#[cfg(unix)]
fn with_large_tensor(sandbox: Sandbox) -> Sandbox {
    let model =
        Gguf::of("llama", 1, [8, 8]).raw("blk.0.ffn_up.weight", &[4096, 1 << 16], F16, Vec::new());
    sandbox.write_sparse("in.gguf", &model.bytes(), 512 << 20);
    sandbox
}

#[cfg(target_os = "linux")]
#[test]
fn a_tensor_is_streamed() {
    let sandbox = with_large_tensor(Sandbox::new().after("ulimit -d 100000"));
    let flags = [
        "gguf",
        "in.gguf",
        "-o",
        "/dev/null",
        "-t",
        "Q8_0",
        "--threads=2",
        "--backend=cranelift",
    ];
    assert!(sandbox.succeeds(&flags).contains("536.9 MB -> 285.2 MB"));
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_nothing_behind() {
    let sandbox = with_large_tensor(Sandbox::new());
    let signal = sandbox.stop(&command("Q4_K_M", &["--threads=1"]), ".", libc::SIGINT);
    assert_eq!(signal, Some(libc::SIGINT));
    assert_eq!(sandbox.listing("."), ["in.gguf"]);
}

#[cfg(unix)]
#[test]
fn the_output_is_as_private_as_its_inputs() {
    use std::os::unix::fs::PermissionsExt;

    for private in ["in.gguf", "imatrix.gguf"] {
        let sandbox = holding(&Gguf::small());
        fs::set_permissions(sandbox.path(private), fs::Permissions::from_mode(0o600)).unwrap();
        sandbox.succeeds(&command("Q8_0", &["--imatrix=imatrix.gguf"]));
        let mode = fs::metadata(sandbox.path("out.gguf"))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{private}");
    }
}

//! Where the output goes, and what is left when it cannot.

use std::fs;

use crate::tensors::TensorFile;

fn quantize_to(output: &str) -> [&str; 6] {
    ["quantize", "in", "-o", output, "--recipe", "mxfp8"]
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn the_input_is_never_replaced() {
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.fails(1, &quantize_to("./in"), "it is the input");
    assert_eq!(TensorFile::load(&sandbox, "in"), TensorFile::small());

    sandbox.succeeds(&quantize_to("narrow"));
    let narrow = TensorFile::load(&sandbox, "narrow");
    sandbox.fails(
        1,
        &["dequantize", "narrow", "-o", "./narrow"],
        "it is the input",
    );
    assert_eq!(TensorFile::load(&sandbox, "narrow"), narrow);
}

#[test]
fn a_recipe_is_never_replaced() {
    const RECIPE: &str = "recipe k { format: int8 } // An afternoon's work";
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.write("k.ir", RECIPE);
    for command in [
        "quantize in -o k.ir",
        "compare in --html k.ir",
        "compile --input f32 --emit ir -o .",
    ] {
        let args = Vec::from_iter(command.split(' ').chain(["-r", "k.ir"]));
        sandbox.fails(1, &args, "k.ir: it holds a recipe");
    }
    assert_eq!(fs::read_to_string(sandbox.path("k.ir")).unwrap(), RECIPE);
}

#[test]
fn a_file_of_another_kind_is_never_replaced() {
    let sandbox = TensorFile::small().in_sandbox();
    for name in ["config.json", "Makefile", "notes.txt"] {
        sandbox.write(name, "{}");
        sandbox.fails(1, &quantize_to(name), "safetensors file");
        sandbox.fails(1, &["compare", "in", "--html", name], "web page");
        assert_eq!(fs::read(sandbox.path(name)).unwrap(), b"{}");
    }
    for (name, contents) in [("empty", ""), ("cut.safetensors", "{")] {
        sandbox.write(name, contents);
        sandbox.succeeds(&quantize_to(name));
    }
}

#[test]
fn a_name_that_promises_another_format_is_refused() {
    let sandbox = TensorFile::small().in_sandbox();
    for name in ["q.gguf", "q.PT", "q.npz"] {
        sandbox.fails(1, &quantize_to(name), "end its name in .safetensors");
    }
    sandbox.fails(
        1,
        &words("compare in --html page.pdf"),
        "end its name in .html",
    );
    assert_eq!(sandbox.listing(""), ["in"]);
}

#[test]
fn a_folder_is_no_output() {
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.fails(1, &quantize_to("missing/out"), "missing does not exist");
    sandbox.fails(1, &quantize_to("missing/"), "it names a folder");
    sandbox.fails(1, &quantize_to("."), "it is a folder");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    use std::process::Command;

    use libc::{SIGHUP, SIGINT};
    use serde_json::json;

    use super::*;
    use crate::checkpoint::model::Model;
    use crate::support::Sandbox;
    use crate::tensors::{ramp, with_header};

    const WRITERS: [&str; 4] = [
        "quantize in -o narrow -r mxfp8",
        "dequantize narrow -o wide",
        "compare in -r mxfp8 --html page",
        "compile -r mxfp8 --input f32 --emit ir --name k -o .",
    ];

    fn mode(sandbox: &Sandbox, name: &str) -> u32 {
        fs::metadata(sandbox.path(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    }

    fn set_mode(sandbox: &Sandbox, name: &str, mode: u32) {
        fs::set_permissions(sandbox.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn an_output_is_no_more_open_than_its_inputs() {
        let sandbox = TensorFile::small().in_sandbox().after("umask 022");
        // The first round makes new files, and the others replace them.
        for (input, expected) in [(0o750, 0o640), (0o400, 0o600), (0o644, 0o600)] {
            set_mode(&sandbox, "in", input);
            WRITERS[..3]
                .iter()
                .for_each(|command| _ = sandbox.succeeds(&words(command)));
            assert_eq!(
                ["narrow", "wide", "page"].map(|name| mode(&sandbox, name)),
                [expected; 3]
            );
        }
        sandbox.write(
            "more",
            TensorFile::default().with("gain", &[], &[2.0_f32]).bytes(),
        );
        set_mode(&sandbox, "more", 0o600);
        let recipe = "recipe r { format: int8, input gain per tensor, scale: f32 = gain }";
        sandbox.succeeds(&[
            "quantize",
            "in",
            "-o",
            "out",
            "-r",
            recipe,
            "--with",
            "gain=more",
        ]);
        assert_eq!(mode(&sandbox, "out"), 0o600);
    }

    #[test]
    fn a_model_is_no_more_open_than_its_folders_and_files() {
        let sandbox = Model::llama().in_sandbox().after("umask 022");
        fs::create_dir(sandbox.path("in/code")).unwrap();
        sandbox.write("in/code/layers.py", "code");
        for (name, mode) in [
            ("", 0o750),
            ("code", 0o700),
            ("model.safetensors", 0o600),
            ("config.json", 0o644),
        ] {
            set_mode(&sandbox, &format!("in/{name}"), mode);
        }
        sandbox.succeeds(&words("checkpoint in -o out -r fp8"));
        let names = [
            "",
            "code",
            "code/layers.py",
            "model.safetensors",
            "config.json",
        ];
        let modes = names.map(|name| mode(&sandbox, &format!("out/{name}")));
        assert_eq!(modes, [0o750, 0o700, 0o600, 0o600, 0o640]);
    }

    #[test]
    fn a_write_protected_file_is_not_replaced() {
        let sandbox = TensorFile::small().in_sandbox();
        WRITERS
            .iter()
            .for_each(|command| _ = sandbox.succeeds(&words(command)));
        for (command, name) in WRITERS.iter().zip(["narrow", "wide", "page", "k.ir"]) {
            set_mode(&sandbox, name, 0o444);
            sandbox.fails(1, &words(command), "it is write-protected");
        }
    }

    #[test]
    fn the_file_behind_standard_output_keeps_its_lines() {
        let sandbox = TensorFile::small().in_sandbox().after("exec >>log.html");
        sandbox.write("log.html", "<!doctype html>\n");
        symlink("/dev/stdout", sandbox.path("alias")).unwrap();
        for path in ["/dev/stdout", "/dev/fd/1", "alias"] {
            sandbox.fails(
                1,
                &["compare", "in", "--html", path],
                "it is an open stream",
            );
            sandbox.fails(1, &quantize_to(path), "it is an open stream");
        }
        assert_eq!(
            fs::read(sandbox.path("log.html")).unwrap(),
            b"<!doctype html>\n"
        );
        sandbox.succeeds(&quantize_to("/dev/null"));
    }

    #[test]
    fn a_rerun_removes_what_a_killed_run_left_but_not_the_work_of_a_live_one() {
        let sandbox = zeros(1 << 30);
        sandbox.write("small", TensorFile::small().bytes());
        let rerun = || {
            sandbox.succeeds(&words("quantize small -o out -r mxfp8"));
            sandbox
                .listing("")
                .iter()
                .filter(|name| name.starts_with('.'))
                .count()
        };
        let mut slow = sandbox.command(&QUANTIZE_SLOWLY).spawn().unwrap();
        while !sandbox
            .path(&sandbox.listing("")[0])
            .join("partial")
            .exists()
        {
            assert_eq!(slow.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let beside_a_live_run = rerun();
        slow.kill().unwrap();
        slow.wait().unwrap();
        assert_eq!([beside_a_live_run, rerun()], [1, 0]);
    }

    #[test]
    fn permissions_are_those_of_any_new_file_or_of_the_old_one() {
        let sandbox = TensorFile::small().in_sandbox();
        let mode = |name| mode(&sandbox, name);
        sandbox.succeeds(&quantize_to("out"));
        assert_eq!(mode("out"), mode("in"));
        set_mode(&sandbox, "out", 0o640);
        sandbox.succeeds(&quantize_to("out"));
        assert_eq!(mode("out"), 0o640);
    }

    #[test]
    fn a_link_is_replaced_and_what_it_leads_to_stays() {
        let sandbox = TensorFile::small().in_sandbox();
        sandbox.write("blob", TensorFile::small().bytes());
        set_mode(&sandbox, "blob", 0o444);
        symlink("blob", sandbox.path("out")).unwrap();
        sandbox.succeeds(&quantize_to("out"));
        assert!(
            TensorFile::load(&sandbox, "out")
                .tensors
                .contains_key("w.codes")
        );
        assert_eq!(TensorFile::load(&sandbox, "blob"), TensorFile::small());
        assert_eq!(mode(&sandbox, "out") & 0o200, 0o200);
        symlink("in", sandbox.path("alias")).unwrap();
        sandbox.fails(1, &quantize_to("alias"), "it is the input");
    }

    #[test]
    fn a_pipe_is_refused_and_not_replaced() {
        let sandbox = TensorFile::small().in_sandbox();
        assert!(
            Command::new("mkfifo")
                .arg(sandbox.path("pipe"))
                .status()
                .unwrap()
                .success()
        );
        sandbox.fails(1, &quantize_to("pipe"), "it is a pipe");
        assert!(
            fs::metadata(sandbox.path("pipe"))
                .unwrap()
                .file_type()
                .is_fifo()
        );
        sandbox.fails(
            1,
            &["dequantize", "pipe", "-o", "out"],
            "pipe is a pipe or a device",
        );
    }

    #[test]
    fn a_full_disk_leaves_the_old_files_and_no_others() {
        let sandbox = TensorFile::default()
            .with("w", &[64, 64], &ramp(4096))
            .in_sandbox();
        sandbox.succeeds(&quantize_to("narrow"));
        sandbox.succeeds(&words("compare in -r mxfp4 --html page"));
        sandbox.succeeds(&words(
            "compile -r mxfp4 --input f32 --backend cranelift --name k -o .",
        ));
        sandbox.write("out", TensorFile::small().bytes());
        let sandbox = sandbox.after("ulimit -f 1");
        let read = |name: String| (fs::read(sandbox.path(&name)).ok(), name);
        let contents = || Vec::from_iter(sandbox.listing("").into_iter().map(read));
        let before = contents();
        for (command, file) in [
            ("quantize in -o out -r mxfp8", "out"),
            ("dequantize narrow -o out", "out"),
            ("compare in -r mxfp8 --html page", "page"),
            (
                "compile -r mxfp8 --input f32 --backend cranelift --name k -o .",
                "./k.o",
            ),
        ] {
            sandbox.fails(
                1,
                &Vec::from_iter(command.split(' ')),
                &format!("cannot write {file}: File too large"),
            );
            assert!(contents() == before, "{command}");
        }
    }

    const QUANTIZE_SLOWLY: [&str; 6] = [
        "quantize",
        "in",
        "-o",
        "out",
        "--recipe=mxfp8",
        "--backend=reference",
    ];

    /// Sparse files, of so many values: `in`, and the quantized `narrow`.
    fn zeros(values: u64) -> Sandbox {
        let tensor =
            |dtype, bytes| json!({ "dtype": dtype, "shape": [values], "data_offsets": [0, bytes] });
        let manifest = json!({
            "version": 1,
            "schemes": [{ "recipe": "recipe r { format: e4m3 }", "packing": "dense" }],
            "tensors": { "w": { "dtype": "f32", "shape": [values], "scheme": 0 } },
        });
        let narrow = json!({ "__metadata__": { "narrowcast": manifest.to_string() }, "w.codes": tensor("U8", values) });
        let sandbox = Sandbox::new();
        sandbox.write_sparse(
            "in",
            &with_header(&json!({ "w": tensor("F32", 4 * values) }).to_string()),
            4 * values,
        );
        sandbox.write_sparse("narrow", &with_header(&narrow.to_string()), values);
        sandbox
    }

    #[test]
    fn ctrl_c_leaves_the_old_output_and_no_temporary_file() {
        // The reference evaluator would take minutes.
        let sandbox = zeros(1 << 30);
        let dequantize = ["dequantize", "narrow", "-o", "out", "--backend=reference"];
        sandbox.write("out", TensorFile::small().bytes());
        for (args, signal) in [
            (&QUANTIZE_SLOWLY[..], SIGINT),
            (&dequantize, SIGINT),
            (&dequantize, SIGHUP),
        ] {
            assert_eq!(sandbox.stop(args, "", signal), Some(signal));
            assert_eq!(sandbox.listing(""), ["in", "narrow", "out"]);
            assert_eq!(TensorFile::load(&sandbox, "out"), TensorFile::small());
        }
    }

    #[test]
    fn a_job_under_nohup_outlives_its_terminal() {
        let sandbox = zeros(1 << 21).after("trap '' HUP");
        assert_eq!(sandbox.stop(&QUANTIZE_SLOWLY, "", SIGHUP), None);
        assert_eq!(sandbox.listing(""), ["in", "narrow", "out"]);
    }
}

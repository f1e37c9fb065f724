//! Where the output goes, and what is left when it cannot.

use std::fs;

use crate::tensors::TensorFile;

fn quantize_to(output: &str) -> [&str; 6] {
    ["quantize", "in", "-o", output, "--recipe", "mxfp8"]
}

#[test]
fn the_input_is_never_replaced() {
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.fails(1, &quantize_to("./in"), "it is the input");
    assert_eq!(TensorFile::load(&sandbox, "in"), TensorFile::small());

    sandbox.succeeds(&quantize_to("narrow"));
    let narrow = TensorFile::load(&sandbox, "narrow");
    sandbox.fails(1, &["dequantize", "narrow", "-o", "./narrow"], "it is the input");
    assert_eq!(TensorFile::load(&sandbox, "narrow"), narrow);
}

#[test]
fn a_recipe_is_never_replaced() {
    const RECIPE: &str = "recipe k { format: int8 } // An afternoon's work";
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.write("k.ir", RECIPE);
    for command in ["quantize in -o k.ir", "compare in --html k.ir", "compile --input f32 --emit ir -o ."] {
        let args = Vec::from_iter(command.split(' ').chain(["-r", "k.ir"]));
        sandbox.fails(1, &args, "k.ir: it holds a recipe");
    }
    assert_eq!(fs::read_to_string(sandbox.path("k.ir")).unwrap(), RECIPE);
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
    use crate::support::Sandbox;
    use crate::tensors::{ramp, with_header};

    #[test]
    fn permissions_are_those_of_any_new_file_or_of_the_old_one() {
        let sandbox = TensorFile::small().in_sandbox();
        let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
        sandbox.succeeds(&quantize_to("out"));
        assert_eq!(mode("out"), mode("in"));
        fs::set_permissions(sandbox.path("out"), fs::Permissions::from_mode(0o640)).unwrap();
        sandbox.succeeds(&quantize_to("out"));
        assert_eq!(mode("out"), 0o640);
    }

    #[test]
    fn links_are_followed() {
        let sandbox = TensorFile::small().in_sandbox();
        sandbox.write("target", "old");
        symlink("target", sandbox.path("out")).unwrap();
        sandbox.succeeds(&quantize_to("out"));
        assert!(TensorFile::load(&sandbox, "target").tensors.contains_key("w.codes"));
        symlink("in", sandbox.path("alias")).unwrap();
        sandbox.fails(1, &quantize_to("alias"), "it is the input");
    }

    #[test]
    fn a_pipe_is_refused_and_not_replaced() {
        let sandbox = TensorFile::small().in_sandbox();
        assert!(Command::new("mkfifo").arg(sandbox.path("pipe")).status().unwrap().success());
        sandbox.fails(1, &quantize_to("pipe"), "it is a pipe");
        assert!(fs::metadata(sandbox.path("pipe")).unwrap().file_type().is_fifo());
        sandbox.fails(1, &["dequantize", "pipe", "-o", "out"], "pipe is a pipe or a device");
    }

    #[test]
    fn a_full_disk_leaves_the_old_files_and_no_others() {
        let sandbox = TensorFile::default().with("w", &[64, 64], &ramp(4096)).in_sandbox();
        sandbox.succeeds(&quantize_to("narrow"));
        let (sandbox, old) = (sandbox.after("ulimit -f 1"), ["k.h", "k.json", "k.o", "out"]);
        old.iter().for_each(|name| sandbox.write(name, "old"));
        let before = sandbox.listing("");
        for (command, file) in [
            ("quantize in -o out -r mxfp8", "out"),
            ("dequantize narrow -o out", "out"),
            ("compare in -r mxfp8 --html out", "out"),
            ("compile -r mxfp8 --input f32 --backend cranelift --name k -o .", "./k.o"),
        ] {
            sandbox.fails(
                1,
                &Vec::from_iter(command.split(' ')),
                &format!("cannot write {file}: File too large"),
            );
            assert_eq!(sandbox.listing(""), before);
            assert!(old.iter().all(|name| fs::read(sandbox.path(name)).unwrap() == b"old"), "{command}");
        }
    }

    const QUANTIZE_SLOWLY: [&str; 6] =
        ["quantize", "in", "-o", "out", "--recipe=mxfp8", "--backend=reference"];

    /// Sparse files, of so many values: `in`, and the quantized `narrow`.
    fn zeros(values: u64) -> Sandbox {
        let tensor = |dtype, bytes| json!({ "dtype": dtype, "shape": [values], "data_offsets": [0, bytes] });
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
        let (sandbox, dequantize) =
            (zeros(1 << 30), ["dequantize", "narrow", "-o", "out", "--backend=reference"]);
        sandbox.write("out", "old");
        for (args, signal) in [(&QUANTIZE_SLOWLY[..], SIGINT), (&dequantize, SIGINT), (&dequantize, SIGHUP)] {
            assert_eq!(sandbox.stop(args, "", signal), Some(signal));
            assert_eq!(sandbox.listing(""), ["in", "narrow", "out"]);
            assert_eq!(fs::read(sandbox.path("out")).unwrap(), b"old");
        }
    }

    #[test]
    fn a_job_under_nohup_outlives_its_terminal() {
        let sandbox = zeros(1 << 21).after("trap '' HUP");
        assert_eq!(sandbox.stop(&QUANTIZE_SLOWLY, "", SIGHUP), None);
        assert_eq!(sandbox.listing(""), ["in", "narrow", "out"]);
    }
}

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
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;
    use crate::support::Sandbox;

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
    fn ctrl_c_leaves_the_old_output_and_no_temporary_file() {
        // A sparse file, which would take the reference evaluator minutes.
        const BYTES: u64 = 1 << 32;
        let header =
            format!(r#"{{"w":{{"dtype":"F32","shape":[{}],"data_offsets":[0,{BYTES}]}}}}"#, BYTES / 4);
        let sandbox = Sandbox::new();
        sandbox.write("in", [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
        let input = fs::File::options().write(true).open(sandbox.path("in")).unwrap();
        input.set_len(8 + header.len() as u64 + BYTES).unwrap();
        sandbox.write("out", "old");

        let files = || fs::read_dir(sandbox.path("")).unwrap().count();
        let mut child = sandbox.command(&quantize_to("out")).arg("--backend=reference").spawn().unwrap();
        while files() == 2 {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(2));
        assert_eq!((files(), fs::read(sandbox.path("out")).unwrap()), (2, b"old".to_vec()));
    }
}

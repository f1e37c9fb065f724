use std::fs;

use crate::support::Sandbox;

fn compile<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&["compile", "--recipe", "mxfp4", "--input", "bf16", "-o", "new/folder"], flags].concat()
}

#[test]
fn what_this_version_cannot_do_is_wrong_usage() {
    let sandbox = Sandbox::new();
    sandbox.fails(2, &compile(&[]), "add `--emit ir`");
    sandbox.fails(2, &compile(&["--emit", "mlir"]), "ir, clif, asm");
    sandbox.fails(2, &compile(&["--emit", "ir", "--target", "sm_90"]), "only for `--target host`");
    for name in ["../up", "4bit", ""] {
        sandbox.fails(2, &compile(&["--emit", "ir", "--name", name]), "a C identifier has");
    }
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

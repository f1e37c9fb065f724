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

#[test]
fn each_listing_is_written_under_the_kernels_name() {
    let sandbox = Sandbox::new();
    let listing = |file: &str, flags: &[&str]| {
        assert!(sandbox.succeeds(&compile(flags)).trim_end().ends_with(file));
        fs::read_to_string(sandbox.path("new/folder").join(file)).unwrap()
    };
    assert!(listing("ocp_mxfp4.ir", &["--emit", "ir"]).contains("e2m1"));
    assert!(listing("k.asm", &["--emit", "asm", "--name", "k", "--target", "host"]).contains("ret"));

    let clif = |flag| listing("ocp_mxfp4.clif", &["--emit", "clif", flag]);
    let quantize = clif("--op=quantize");
    assert!(quantize.contains("block0"));
    assert_ne!(clif("--op=dequantize"), quantize);
    assert_ne!(clif("--unpacked"), quantize);
}

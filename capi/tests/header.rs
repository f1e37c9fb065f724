//! The committed header is what the sources give. `NARROWCAST_UPDATE_HEADER=1` rewrites it.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

fn cbindgen_declarations() -> String {
    let output = Command::new(env!("CARGO"))
        .args([
            "run",
            "--quiet",
            "--locked",
            "--package",
            "narrowcast-cbindgen",
        ])
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_header_is_up_to_date() {
    let header = format!(
        "// The C API of narrowcast's JIT. A call that returns `int` returns a status: NARROWCAST_OK, or a negative\n\
         // error that narrowcast_last_error explains.\n\
         //\n\
         // Generated from the Rust sources with cbindgen. Do not edit.\n\n\
         #ifndef NARROWCAST_H\n#define NARROWCAST_H\n\n#define NARROWCAST_VERSION \"{}\"\n\n{}\n{}\n\n#endif\n",
        env!("CARGO_PKG_VERSION"),
        narrowcast::abi::c_declarations(),
        cbindgen_declarations().trim(),
    );
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("include/narrowcast.h");
    if env::var_os("NARROWCAST_UPDATE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == header,
        "{} is stale: run `NARROWCAST_UPDATE_HEADER=1 cargo test --test header`",
        path.display()
    );
}

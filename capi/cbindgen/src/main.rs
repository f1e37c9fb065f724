//! Prints the C declarations of the crate in the parent folder.

use std::error::Error;
use std::io;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml"))?;
    let builder = cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("../src/lib.rs"));
    builder.generate()?.write(io::stdout());
    Ok(())
}

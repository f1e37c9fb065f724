//! What the fuzzer needs beyond the public interface. It changes in any release.

use std::path::Path;

use crate::file::{self, Settings, TensorFile, Wanted};
use crate::{Backend, RunOptions};

/// `narrowcast dequantize`, without the threads and signal handlers that a process can set up only
/// once.
pub fn dequantize_file(
    input: &Path,
    output: &Path,
    from_columns: bool,
    backend: Backend,
) -> anyhow::Result<()> {
    let settings = Settings::new(backend, RunOptions::new().threads(1), &|_| true);
    let wanted = Wanted {
        from_columns,
        ..Wanted::default()
    };
    file::dequantize(&TensorFile::open(input)?, output, wanted, &settings)?;
    Ok(())
}

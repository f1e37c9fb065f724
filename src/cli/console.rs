//! Standard output and standard error, either of which may be a closed pipe or a file on a full disk.

use std::fmt::Display;
use std::io::{self, Write};

/// Standard output, with errors that name it.
pub(super) struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).map_err(named)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(named)
    }
}

fn named(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
}

/// Writes a line to standard error. A job goes on if nobody reads that, where `eprintln!` would panic.
pub(super) fn tell(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

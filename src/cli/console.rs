//! Standard output and standard error, either of which may be a closed pipe or a file on a full
//! disk.
//!
//! Names from files and arguments reach both, so neither passes on a control character that a
//! terminal would obey. Line ends pass, so a name that is printed without `{:?}` goes through
//! [`Escaped`](narrowcast_ir::internal::Escaped) too.

use std::fmt::Display;
use std::io::{self, Write};

use narrowcast_ir::internal::is_control;

/// Standard output, with errors that name it.
pub(super) struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout()
            .write_all(inert(&String::from_utf8_lossy(bytes)).as_bytes())
            .map_err(named)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(named)
    }
}

fn named(error: io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot write to standard output: {error}"),
    )
}

/// Writes a line to standard error. A job goes on if nobody reads that, where `eprintln!` would
/// panic.
pub(super) fn tell(line: impl Display) {
    _ = writeln!(io::stderr(), "{}", inert(&line.to_string()));
}

/// Spells out control characters as JSON does, so that `--json` keeps its meaning.
fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let is_layout = matches!(character, '\n' | '\t') || text[at..].starts_with("\r\n");
        if is_control(character) && !is_layout {
            shown += &format!("\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}
